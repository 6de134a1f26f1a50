"""Starting weights. The model must compute what it did where it was trained, or be refused."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bitkiln.arithmetic.formats import Fixed, Format
from bitkiln.data import Dataset, Scaling
from bitkiln.data.cells import folded
from bitkiln.errors import InputError
from bitkiln.graph.program import Arrays, Program
from bitkiln.training import weight_files
from bitkiln.training.experiment import Experiment
from bitkiln.training.results import Run
from bitkiln.training.weight_files import Weights
from bitkiln.training.weight_layouts import has_pytorch_names, matched

Start = Run | Mapping[str, Any] | str | os.PathLike[str] | None


def begin(
    experiment: Experiment, program: Program, dataset: Dataset, start: Start
) -> tuple[Arrays, Dataset]:
    """The starting weights' real values by state, and the data scaled as they expect it.

    `start` takes the place of `model.weights`.
    """
    start = experiment.model.weights if start is None else start
    if not start:
        if experiment.start.given:
            raise InputError("[start] describes starting weights. Set model.weights, or remove it.")
        return {}, dataset
    if experiment.model.kind == "dbn":
        raise InputError('A DBN starts from its RBMs. For starting weights, use kind = "mlp".')
    if isinstance(start, Run):
        weights, foreign = weight_files.of_run(start), False
    elif isinstance(start, Mapping):
        weights = weight_files.of_mapping("start", start)
        foreign = experiment.model.kind == "mlp" and has_pytorch_names(weights)
    else:
        weights = weight_files.read_weights(Path(start))
        foreign = weights.origin is None
    values = matched(weights, program)
    _check_activation(experiment, weights, foreign)
    _check_columns(weights, dataset)
    dataset = _rescaled(experiment, weights, dataset, foreign)
    for name, tensor in values.items():
        _check_fit(f"{weights.source}: {name}", name, tensor, program.formats[name])
    for name, (raw, scaling) in dataset.training_values().items():
        if name in program.formats:
            ends = scaling.ends(raw)
            what = f"Scaled as the weights expect, the training data's {name}"
            _check_fit(what, "input" if name == "x" else "target", ends, program.formats[name])
    return values, dataset


def starting_state(weights: Arrays, program: Program) -> Arrays:
    """The codes for the values that `begin` gave."""
    return {name: program.encode(name, values) for name, values in weights.items()}


def _check_activation(experiment: Experiment, weights: Weights, foreign: bool) -> None:
    model = experiment.model
    if model.rule or model.kind != "mlp" or not model.widths:
        return
    if weights.activation not in (None, model.activation):
        raise InputError(
            f"{weights.source} was trained with {weights.activation}, but the model has "
            f'{model.activation}. Set model.activation = "{weights.activation}".'
        )
    if foreign and not weights.activation and "activation" not in model.model_fields_set:
        raise InputError(
            f"{weights.source} does not say which activation it was trained with. "
            'Set model.activation = "relu" or "sigmoid".'
        )


def _check_columns(weights: Weights, dataset: Dataset) -> None:
    if weights.origin is None:
        return
    pairs = {"features": (weights.origin.feature_names, dataset.feature_names)}
    if dataset.task == "classification" and "weight1" in weights.tensors:
        pairs["classes"] = (weights.origin.label_names, dataset.label_names)
    for kind, (theirs, ours) in pairs.items():
        for number, (old, new) in enumerate(zip(theirs or (), ours or (), strict=False), start=1):
            if folded(str(old)) != folded(new):
                raise InputError(
                    f"{weights.source} was trained on other {kind}: number {number} was {old!r}, "
                    f"and is {new!r} in this data. Give the same {kind} in the same order."
                )


def _rescaled(experiment: Experiment, weights: Weights, dataset: Dataset, foreign: bool) -> Dataset:
    spec, layout = experiment.start, dataset.layout
    if not spec.given and foreign:
        raise InputError(
            f"{weights.source} does not say how its inputs were scaled. Set start.offset and "
            'start.divisor for (raw - offset) / divisor, or start.scaling = "none" for raw '
            'values, or start.scaling = "data" if it was the scaling of [data].'
        )
    if spec.scaling == "data" or not (spec.given or weights.origin):
        return dataset
    if spec.given:
        inputs = _affine("", spec.offset, spec.divisor, layout.features)
        targets = _affine("target_", spec.target_offset, spec.target_divisor, layout.outputs)
        if experiment.data.scaling != "auto":
            raise InputError("data.scaling and [start] both give the scaling. Keep one of them.")
        if dataset.target_scaling is None and (spec.target_offset or spec.target_divisor):
            raise InputError("start.target_offset and target_divisor are for regression only.")
    else:
        assert weights.origin is not None
        inputs, targets = weights.origin.scaling, weights.origin.target_scaling or Scaling()
    return replace(dataset, scaling=inputs, target_scaling=dataset.target_scaling and targets)


def _affine(
    prefix: str, offset: tuple[float, ...] | None, divisor: tuple[float, ...] | None, columns: int
) -> Scaling:
    given = {"offset": offset or (0.0,), "divisor": divisor or (1.0,)}
    for key, numbers in given.items():
        if len(numbers) not in (1, columns):
            raise InputError(
                f"start.{prefix}{key} has {len(numbers)} numbers. "
                f"Give one, or one for each of the {columns} columns."
            )
    size = max(map(len, given.values()))
    offset, divisor = (numbers * (size // len(numbers)) for numbers in given.values())
    return Scaling(offset, divisor)


def _check_fit(what: str, key: str, values: Any, chosen: Format) -> None:
    """Refuse values that the format would change by more than rounding does."""
    ends = np.array([values.min(), values.max()])
    if not isinstance(chosen, Fixed):
        if np.abs(ends).max() > np.finfo(chosen.name).max:
            raise InputError(f"{what} is beyond the range of {chosen}. Rescale it.")
    elif np.abs(chosen.deterministic.quantize(ends) - ends).max() > chosen.step:
        int_bits = Fixed.fitting(np.abs(ends).max() + chosen.step, 32, signed=True).int_bits
        raise InputError(
            f"{what} runs from {ends[0]:.4g} to {ends[1]:.4g}, outside {chosen.describe()}. "
            f'Set numerics.{key} = "Q{int_bits}.{min(chosen.frac_bits, 32 - int_bits)}".'
        )
