"""A trained model as ONNX, from raw rows to what `predict` gives. It knows no learning rule."""

import json
from typing import Any

import numpy as np

from bitkiln.arithmetic import functions
from bitkiln.data import Scaling
from bitkiln.data.scaling import KNEE
from bitkiln.errors import InputError
from bitkiln.exchange.onnx_integers import encoded, run_program
from bitkiln.exchange.onnx_values import Builder, Value
from bitkiln.exchange.shared import classes, main_output
from bitkiln.graph import nodes
from bitkiln.graph.nodes import Graph, Node
from bitkiln.graph.program import Arrays, Program
from bitkiln.training.model import Model

_MAX_BYTES = (1 << 31) - (1 << 26)  # of a protobuf message, less room for the rest


def onnx_model(model: Model, *, exact: bool) -> bytes:
    """With `exact`, the model's own arithmetic. Otherwise float32, with nothing else rounded."""
    name = main_output(model)
    program = model.program.inference(name)
    _check_rows_are_independent(program.graph)
    constants = model.state | program.coefficients(epoch=-1)
    if sum(8 * constants[s.name].size for s in program.graph.all(nodes.State)) > _MAX_BYTES:
        raise InputError("The model is over ONNX's limit of 2 GB. Export --to safetensors.")
    graph = Builder(model.features, np.float64 if exact else np.float32)
    x = _scaled(graph.input, model.scaling)
    result = program.graph.outputs[name]
    if exact and not program.float_format:
        x = encoded(x, model.program.formats["x"].deterministic)  # type: ignore[arg-type]
        codes = run_program(program, constants, x, _contraction)[name]
        values = codes.astype(np.float64) * program.fixed(result).step
    else:
        precision = program.numerics.default_format.name if exact else "float32"
        values = _in_float(program, constants, x.astype(precision))[result].astype(x.dtype)
    width = result.shape[1]
    if name != "prediction":
        graph.output(name, values, width)
    elif (scaling := model.target_scaling) is not None:
        graph.output(name, values * scaling.divisor + scaling.offset, width)
    else:
        best = graph.op("ArgMax", values, axis=1, keepdims=0)
        names = classes(model)
        labels = graph.constant(names, object if names.dtype.kind == "U" else None)
        graph.output("label", graph.op("Gather", labels, best), None)
        graph.output("probabilities", values, width)
    about = {"feature_names": model.feature_names, "label_names": model.label_names}
    return graph.serialised({key: json.dumps(value) for key, value in about.items()})


def _scaled(raw: Value, scaling: Scaling) -> Value:
    """The steps of `Scaling.apply`."""
    graph = raw.graph
    rows = (raw - scaling.offset) / scaling.divisor
    if scaling.tails == "clip":
        return graph.clip(rows, 0, 1)
    if scaling.tails == "keep":
        return rows
    size = graph.maximum(graph.abs(rows), KNEE)
    far = 2 * KNEE - KNEE / graph.op("Sqrt", graph.op("Sqrt", size / KNEE))
    return graph.where(rows < -KNEE, -far, graph.where(-rows < -KNEE, far, rows))


def _contraction(node: Node, args: list[Value]) -> Value:
    graph = args[0].graph
    if isinstance(node, nodes.Matmul):
        left, right = (
            graph.op("Transpose", arg) if letter == "T" else arg
            for arg, letter in zip(args, node.form, strict=True)
        )
        return graph.op("MatMul", left, right)
    assert isinstance(node, nodes.Reduce)
    axes = graph.constant([node.axis], np.int64)
    if args[0].dtype.kind == "f":
        return graph.op(f"Reduce{node.kind.title()}", args[0], axes)
    # Runtimes do not all reduce 64-bit integers exactly.
    if node.kind == "max":
        place = graph.op("ArgMax", args[0].astype(np.float64), axis=node.axis)
        return graph.op("GatherElements", args[0], place, axis=node.axis)
    ones = np.ones((node.depth, 1) if node.axis else (1, node.depth))
    return graph.op("MatMul", *((args[0], ones) if node.axis else (ones, args[0])))


def _in_float(program: Program, constants: Arrays, x: Value) -> dict[Node, Value]:
    graph = x.graph
    values: dict[Node, Value] = {}
    for node in program.graph.nodes:
        args = [values[arg] for arg in node.args]
        match node:
            case nodes.Input():
                value = x
            case nodes.State() | nodes.Coefficient():
                real = program.formats[node.name].decode(constants[node.name])
                value = graph.constant(real.reshape(node.shape), x.dtype, node.name)
            case nodes.Const():
                value = graph.constant([[node.value]], x.dtype)
            case nodes.Matmul() | nodes.Reduce():
                value = _contraction(node, args)
            case nodes.Select():
                value = graph.where(args[0] < args[1], args[2], args[3])
            case nodes.Apply():
                value = _function(program.numerics.function(node.function), args[0])
            case nodes.Quantize():
                value = args[0]
            case _:
                value = graph.op(type(node).__name__, *args)
        values[node] = value
    return values


def _function(function: Any, x: Value) -> Value:
    """Other tools know Sigmoid and Exp, so these are not spelled out."""
    if function is functions.sigmoid:
        return x.graph.op("Sigmoid", x)
    if function is functions.exp:
        return x.graph.op("Exp", x.graph.minimum(x, 0))
    return function(x, x.graph, 8 * x.dtype.itemsize)  # type: ignore[no-any-return]


def _check_rows_are_independent(graph: Graph) -> None:
    """The exported model takes any number of rows, so none may depend on its place in a batch."""
    by_row: set[Node] = set()
    for node in graph.nodes:
        flows = [arg in by_row for arg in node.args]
        if isinstance(node, nodes.Matmul):
            mixes = flows[1] or (flows[0] and node.form == "TN")
        elif isinstance(node, nodes.Reduce):
            mixes = flows[0] and node.axis == 0
        else:
            mixes = any(flows) and any(a.shape[0] > 1 and a not in by_row for a in node.args)
        if mixes or isinstance(node, nodes.Random):
            raise InputError(
                "This rule's prediction draws random numbers or mixes the rows of a batch, which "
                "an ONNX model cannot repeat. Export the weights --to safetensors."
            )
        if any(flows) or isinstance(node, nodes.Input):
            by_row.add(node)
