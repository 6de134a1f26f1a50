"""Matching a file's tensors to a model's states. The names alone decide the layout.

bitkiln's `weightN` is inputs × outputs, and PyTorch's `NAME.weight` is outputs × inputs. Shapes
cannot tell them apart where a layer is square, so nothing is ever transposed to make it fit.
"""

import re
from itertools import count, pairwise, takewhile

import numpy as np

from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.nodes import Shape
from bitkiln.graph.program import Arrays, Program
from bitkiln.training.weight_files import Weights, not_real, predicting_states


def matched(weights: Weights, program: Program) -> Arrays:
    """Every tensor, under the name and in the shape of the state that it starts."""
    source, tensors = weights.source, dict(weights.tensors)
    states = {state.name: state for state in program.graph.all(nodes.State)}
    shapes = {name: state.shape for name, state in states.items()}
    for name in weights.origin.training_only if weights.origin else ():
        if name not in states:
            tensors.pop(name, None)
    for name, values in tensors.items():
        if values.dtype.kind != "f":
            raise not_real(source, name, values.dtype)
        if not np.isfinite(values).all():
            raise InputError(f"{source}: {name} holds NaN or infinity. Use a model that trained.")
    if has_pytorch_names(weights) and "weight1" in states:
        tensors = _from_pytorch(source, tensors, _layers(shapes))
    found = {name: np.atleast_2d(values).astype(np.float64) for name, values in tensors.items()}
    theirs = _layers({name: values.shape for name, values in found.items()})
    if theirs and _chains(theirs) and theirs != _layers(shapes) and "weight1" in states:
        raise _other_layers(source, theirs, _layers(shapes))
    for name, values in found.items():
        if name not in states:
            raise InputError(
                f"{source} holds {name!r}, but the model has no such tensor. It has "
                f"{', '.join(states)}; PyTorch's NAME.weight and NAME.bias are read too."
            )
        if values.shape != shapes[name]:
            turned = values.shape[::-1] == shapes[name]
            raise InputError(
                f"{source}: {name} is {_size(values.shape)}, but the model's is "
                f"{_size(shapes[name])}."
                + (" Transpose it: under this name it is inputs × outputs." if turned else "")
            )
    # A layer without a bias has one of zero, and that is how the model's start.
    needed = (name for name in predicting_states(program) if states[name].signal.role != "bias")
    if missing := sorted(set(needed) - found.keys()):
        raise InputError(f"{source} lacks {', '.join(missing)}. Give the weights of every layer.")
    return found


def has_pytorch_names(weights: Weights) -> bool:
    names = weights.tensors
    return "weight1" not in names and any(name.split(".")[-1] == "weight" for name in names)


def _from_pytorch(source: str, tensors: Arrays, wanted: list[tuple[int, ...]]) -> Arrays:
    """A state dict has no order that can be trusted, so layers are placed by shape, then number."""
    stems = [name.removesuffix("weight") for name in tensors if name.split(".")[-1] == "weight"]
    stems.sort(key=lambda stem: [_padded(part) for part in re.split(r"([0-9]+)", stem)])
    for name, values in tensors.items():
        is_weight = name.removesuffix("weight") in stems and values.ndim == 2
        if not is_weight and name.removesuffix("bias") not in stems:
            raise InputError(
                f"{source}: {name} ({_size(values.shape)}) is not the weight or bias of a linear "
                "layer. Fold normalisation into the layers; other kinds cannot be loaded."
            )
    shapes = {stem: tensors[f"{stem}weight"].shape[::-1] for stem in stems}
    if sorted(shapes.values()) != sorted(wanted):
        raise _other_layers(source, list(shapes.values()), wanted)
    found = {}
    for number, shape in enumerate(wanted, start=1):
        alike = [stem for stem in shapes if shapes[stem] == shape]
        if len({re.sub(r"[0-9]+", "0", stem) for stem in alike}) > 1:
            raise InputError(
                f"{source}: {' and '.join(f'{stem}weight' for stem in alike)} have the same shape, "
                "and their names give no order. Number them (fc1, fc2), or export to ONNX."
            )
        del shapes[alike[0]]
        found[f"weight{number}"] = tensors[f"{alike[0]}weight"].T
        if f"{alike[0]}bias" in tensors:
            found[f"bias{number}"] = tensors[f"{alike[0]}bias"]
    return found


def _padded(part: str) -> str:
    return part.zfill(20) if part.isdigit() else part


def _layers(shapes: dict[str, Shape] | dict[str, tuple[int, ...]]) -> list[tuple[int, ...]]:
    names = takewhile(shapes.__contains__, (f"weight{number}" for number in count(1)))
    return [shapes[name] for name in names]


def _chains(layers: list[tuple[int, ...]]) -> bool:
    matrices = all(len(shape) == 2 for shape in layers)
    return matrices and all(below[1] == above[0] for below, above in pairwise(layers))


def _other_layers(
    source: str, theirs: list[tuple[int, ...]], ours: list[tuple[int, ...]]
) -> InputError:
    def widths(layers: list[tuple[int, ...]]) -> str:
        return ", ".join(f"{inputs}→{outputs}" for inputs, outputs in layers)

    if not _chains(theirs):
        advice = "Set model.hidden to its widths; a NAME.weight must be outputs × inputs."
    elif (theirs[0][0], theirs[-1][1]) == (ours[0][0], ours[-1][1]):
        advice = f"Set model.hidden = {[outputs for _, outputs in theirs[:-1]]}."
    else:
        advice = f"The data has {ours[0][0]} features, and needs {ours[-1][1]} outputs."
    return InputError(
        f"{source} has the layers {widths(theirs)}, but the model has {widths(ours)}. {advice}"
    )


def _size(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) or "a scalar"
