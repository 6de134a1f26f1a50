"""Building an ONNX graph with Python's operators, and with the few names that `xp` needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitkiln.training.onnx_mlp import import_onnx

OPSET = 18
_IR_VERSION = 8  # the one that came with this opset, so that older runtimes read the file
_LEAST_POWER = -160  # below anything that functions.exp asks for


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. A plain number beside it takes its type."""

    graph: Builder
    name: str
    dtype: np.dtype[Any]

    def __add__(self, other: Any) -> Value:
        return self.graph.op("Add", self, other)

    def __sub__(self, other: Any) -> Value:
        return self.graph.op("Sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return self.graph.op("Sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return self.graph.op("Mul", self, other)

    def __truediv__(self, other: Any) -> Value:
        return self.graph.op("Div", self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return self.graph.op("Div", other, self)

    def __neg__(self) -> Value:
        return self.graph.op("Neg", self)

    def __lt__(self, other: Any) -> Value:
        return Value(self.graph, self.graph.op("Less", self, other).name, np.dtype(bool))

    __radd__ = __add__
    __rmul__ = __mul__

    def astype(self, dtype: Any) -> Value:
        to = self.graph.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return Value(self.graph, self.graph.op("Cast", self, to=to).name, np.dtype(dtype))


class Builder:
    def __init__(self, features: int, dtype: Any) -> None:
        self.onnx = import_onnx()
        self.input = Value(self, "rows", np.dtype(dtype))
        self._features = features
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._outputs: list[Any] = []
        self._tables: dict[bytes, Value] = {}

    def constant(self, values: Any, dtype: Any = None, name: str | None = None) -> Value:
        array = np.asarray(values, dtype)
        name = name or f"_c{len(self._constants)}"
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return Value(self, name, array.dtype)

    def table(self, entries: Any) -> Value:
        """A table of integers, stored once however many layers use it."""
        key = entries.tobytes()
        if key not in self._tables:
            short = np.array_equal(entries, entries.astype(np.int16))
            self._tables[key] = self.constant(entries, np.int16 if short else np.int64)
        return self._tables[key]

    def op(self, kind: str, *args: Any, **attributes: Any) -> Value:
        """The result has the type of the first argument that is a tensor of numbers."""
        dtype = min((a.dtype for a in args if isinstance(a, Value)), key=lambda t: t.kind == "b")
        names = [
            (arg if isinstance(arg, Value) else self.constant(arg, dtype)).name for arg in args
        ]
        result = Value(self, f"_v{len(self._nodes)}", dtype)
        self._nodes.append(self.onnx.helper.make_node(kind, names, [result.name], **attributes))
        return result

    def output(self, name: str, value: Value, width: int | None) -> None:
        self._nodes.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(self._described(name, value.dtype, width))

    def serialised(self, metadata: dict[str, str]) -> bytes:
        helper = self.onnx.helper
        rows = self._described(self.input.name, self.input.dtype, self._features)
        read = {name for node in self._nodes for name in node.input}
        constants = [tensor for tensor in self._constants if tensor.name in read]
        model = helper.make_model(
            helper.make_graph(self._nodes, "bitkiln", [rows], self._outputs, constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="bitkiln",
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _described(self, name: str, dtype: np.dtype[Any], width: int | None) -> Any:
        helper = self.onnx.helper
        shape = ["count"] if width is None else ["count", width]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    def where(self, condition: Value, then: Any, otherwise: Any) -> Value:
        return self.op("Where", condition, then, otherwise)

    # Runtimes lack Min, Max and Clip for some types, or get them wrong for large integers.
    def minimum(self, a: Value, b: Any) -> Value:
        return self.where(a < b, a, b)

    def maximum(self, a: Value, b: Any) -> Value:
        return self.where(a < b, b, a)

    def clip(self, a: Value, low: Any, high: Any) -> Value:
        return self.minimum(self.maximum(a, low), high)

    def abs(self, a: Value) -> Value:
        return self.op("Abs", a)

    def floor(self, a: Value) -> Value:
        return self.op("Floor", a)

    def rint(self, a: Value) -> Value:
        return self.op("Round", a)

    def int32(self, a: Value) -> Value:
        return a.astype(np.int32)

    def ldexp(self, a: Value, power: Value) -> Value:
        """For powers up to 0. A table is exact, where Pow need not be."""
        table = self.constant(np.ldexp(1.0, np.arange(_LEAST_POWER, 1)), a.dtype)
        return a * self.op("Gather", table, power - _LEAST_POWER)
