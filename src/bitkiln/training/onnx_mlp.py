"""The layers of an MLP in an ONNX file, found by following the data from input to output."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bitkiln.data.rows import reading
from bitkiln.errors import InputError
from bitkiln.graph.program import Arrays

_ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid"}
_NO_EFFECT = ("Identity", "Dropout")
_FLATTENING = ("Flatten", "Reshape")


def import_onnx() -> Any:
    try:
        import onnx
    except ImportError:
        raise InputError("ONNX files need an extra: pip install 'bitkiln[onnx]'.") from None
    return onnx


def read_mlp(path: Path) -> tuple[Arrays, str | None]:
    """The tensors, under bitkiln's names and in its layout, and the hidden layers' activation."""
    onnx = import_onnx()
    # Protobuf, the checker and NumPy each have error classes of their own.
    with reading(path, "an ONNX model", Exception):
        graph = onnx.load(path).graph
        constants = _constants(graph, onnx)
        tensors: Arrays = {}
        after: list[str] = []  # the function that follows each layer
        for node, data in _chain(path, graph, constants):
            op, options = node.op_type, _attributes(node, onnx)
            others = [constants.get(name) for name in node.input if name and name != data]
            linear = bool(after) and not after[-1]
            if op in _NO_EFFECT or (op in _FLATTENING and not after):
                continue
            if any(other is None for other in others):
                raise _unsupported(path, node)
            if op in ("Gemm", "MatMul") and node.input[0] == data and not options.get("transA"):
                weight, *bias = (np.asarray(other, np.float64) for other in others)
                after.append("")
                weight = weight.T if options.get("transB") else weight
                tensors[f"weight{len(after)}"] = weight * options.get("alpha", 1)
                tensors[f"bias{len(after)}"] = np.zeros((1, weight.shape[1]))
                tensors[f"bias{len(after)}"] += sum(bias) * options.get("beta", 1)
            elif op == "Add" and linear and others:
                tensors[f"bias{len(after)}"] += np.asarray(others[0], np.float64)
            elif op in (*_ACTIVATIONS, "Softmax", "LogSoftmax") and linear:
                after[-1] = op
            else:
                raise _unsupported(path, node)
    return tensors, _activation(path, after)


def _activation(path: Path, after: list[str]) -> str | None:
    if not after:
        raise InputError(f"{path} has no linear layer, so it holds no weights to start from.")
    *hidden, last = after
    if last in _ACTIVATIONS:
        raise InputError(
            f"{path} ends in a {last}, but bitkiln's last layer is linear, with a softmax for "
            "classes. Export the model without it, with one output for each class."
        )
    if len(set(hidden)) > 1 or not set(hidden) <= _ACTIVATIONS.keys():
        found = ", ".join(op or "nothing" for op in hidden)
        raise InputError(
            f"The hidden layers of {path} are followed by {found}. "
            "bitkiln's MLP has Relu after all of them, or Sigmoid after all."
        )
    return _ACTIVATIONS[hidden[0]] if hidden else None


def _chain(path: Path, graph: Any, constants: Arrays) -> Iterator[tuple[Any, str]]:
    """Each node that the data passes through, and the name under which it reads the data."""
    readers = defaultdict(list)
    for node in graph.node:
        if node.op_type != "Shape":  # as in x.view(x.size(0), -1)
            for name in set(node.input):
                readers[name].append(node)
    inputs = [value.name for value in graph.input if value.name not in constants]
    if len(inputs) != 1 or len(graph.output) != 1:
        raise InputError(f"{path} must have one input and one output to be read as an MLP.")
    data = inputs[0]
    for _ in graph.node:
        if data == graph.output[0].name or len(readers[data]) != 1:
            break
        yield readers[data][0], data
        data = readers[data][0].output[0]
    if data != graph.output[0].name:
        raise InputError(
            f"{path} branches at {data!r}. Only a plain chain of linear layers with Relu or "
            "Sigmoid between them can be loaded."
        )


def _constants(graph: Any, onnx: Any) -> Arrays:
    found = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        options = _attributes(node, onnx)
        if node.op_type == "Constant" and "value" in options:
            found[node.output[0]] = onnx.numpy_helper.to_array(options["value"])
        elif node.op_type == "Identity" and node.input[0] in found:  # equal tensors are shared
            found[node.output[0]] = found[node.input[0]]
        elif node.op_type == "Transpose" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]].transpose(options.get("perm"))
    return found


def _attributes(node: Any, onnx: Any) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def _unsupported(path: Path, node: Any) -> InputError:
    advice = "Only linear layers with Relu or Sigmoid between them can be loaded."
    if node.op_type in ("Add", "Sub", "Mul", "Div"):
        advice = "If it scales the inputs, export without it and set start.offset and divisor."
    return InputError(f"{path} has a {node.op_type} that bitkiln's MLP lacks. {advice}")
