"""From a `[sweep]` table to its configurations."""

import json
from collections.abc import Iterator
from itertools import product
from typing import Any

from bitkiln.data import Dataset
from bitkiln.errors import InputError
from bitkiln.studies.jobs import Setup, Setups
from bitkiln.training.experiment import Experiment, load_experiment
from bitkiln.training.stages import Stage
from bitkiln.training.study_specs import Settings, SweepSpec

Label = str | int | float | bool
Labels = dict[str, Label]
Axes = dict[str, dict[Label, Settings]]

_RESULT_COLUMNS = ("seed", "status", "steps", "runs", "median", "stage", "step", "epoch", "rates")


def seed_range(first: int, count: int) -> list[int]:
    return [(first + n) % (1 << 32) for n in range(count)]


def axes(spec: SweepSpec) -> Axes:
    """For each axis, what each of its labels sets."""
    found: Axes = {}
    for name, variants in spec.variants.items():
        if name in _RESULT_COLUMNS or not name.isidentifier():
            raise InputError(f"sweep.variants.{name} cannot name a column. Use another word.")
        found[name] = dict(variants.items())
    for key, values in spec.grid.items():
        if key in found:
            raise InputError(f"{key} is in both sweep.grid and sweep.variants. Rename the latter.")
        found[key] = {label: {key: v} for label, v in zip(_labels(values), values, strict=True)}
        if len(found[key]) < len(values):
            raise InputError(f"sweep.grid lists a value of {key} twice. Remove one.")
    owners: dict[str, str] = {}
    for axis, choices in found.items():
        for key in {key for settings in choices.values() for key in settings}:
            if key.partition(".")[0] in ("seed", "name", "sweep", "search"):
                fix = "Set sweep.seeds instead" if key == "seed" else "Remove it"
                raise InputError(f"A sweep cannot vary {key}. {fix}.")
            if owners.setdefault(key, axis) != axis:
                raise InputError(f"The axes {owners[key]} and {axis} both set {key}. Keep one.")
    return found


def _labels(values: list[Any]) -> list[Label]:
    """All of one type, so that they make a column."""
    kinds = set(map(type, values))
    if kinds == {int, float}:
        return [float(value) for value in values]
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        return values
    return [value if isinstance(value, str) else json.dumps(value) for value in values]


def describe(labels: Labels) -> str:
    return ", ".join(f"{axis} = {label}" for axis, label in labels.items())


def configurations(
    experiment: Experiment, data: Dataset | None
) -> Iterator[tuple[Labels, Setup, list[Stage]]]:
    found = axes(experiment.sweep)
    keys = {key for choices in found.values() for settings in choices.values() for key in settings}
    if data is not None and any(key.partition(".")[0] == "data" for key in keys):
        raise InputError("The grid varies [data], so it cannot take a ready data set as well.")
    base, setups = experiment.model_copy(update={"sweep": SweepSpec()}), Setups(data)
    for chosen in product(*found.values()):
        labels = dict(zip(found, chosen, strict=True))
        settings = {k: v for axis in found for k, v in found[axis][labels[axis]].items()}
        try:
            # A whole table goes first, or it would wipe out the keys that are set inside it.
            yield labels, *setups.prepare(load_experiment(base, dict(sorted(settings.items()))))
        except InputError as error:
            raise InputError(f"With {describe(labels)}: {error}" if labels else error) from None
