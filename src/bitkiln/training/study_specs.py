"""The `[sweep]` and `[search]` tables."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from bitkiln.arithmetic.rounding import Rounding
from bitkiln.errors import InputError, suggestion
from bitkiln.schema import Spec

MAX_CONFIGURATIONS = 10_000
MAX_RUNS = 1_000_000

Settings = dict[str, JsonValue]
Accuracy = Annotated[float, Field(gt=0, le=1)]


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `train.batch` as nested tables. An empty table stays a value."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _listed(value)


def _listed(value: Any) -> Any:
    return [_listed(item) for item in value] if isinstance(value, list | tuple | range) else value


class SweepSpec(Spec):
    seeds: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 5
    grid: dict[str, list[JsonValue]] = Field(default_factory=dict)
    """The values of each experiment key."""
    variants: dict[str, dict[str, Settings]] = Field(default_factory=dict)
    """Further axes. Each of an axis's named variants sets several keys at once."""
    baseline: Literal["float64", "float32", "none"] = "float64"
    compare: str | None = None
    """The axis whose values are the rules to compare. The first is the reference."""
    accuracies: Annotated[tuple[Accuracy, ...], Field(min_length=1, max_length=50)] | None = None

    @field_validator("grid", mode="before")
    @classmethod
    def _lists_by_dotted_key(cls, grid: Any) -> Any:
        if not isinstance(grid, Mapping):
            return grid
        flat = dict(_dotted(grid))
        for key, values in flat.items():
            if not isinstance(values, list) or not values:
                raise InputError(f"{key} needs a list of values, such as [1, 2].")
        return flat

    @field_validator("variants", mode="before")
    @classmethod
    def _settings_by_dotted_key(cls, axes: Any) -> Any:
        try:
            flat = {
                axis: {name: dict(_dotted(settings)) for name, settings in variants.items()}
                for axis, variants in axes.items()
            }
        except AttributeError:
            flat = {"": {}}
        if not all(flat.values()):
            raise InputError(
                "Write each axis as a table of named variants: [sweep.variants.rule], "
                'then V1 = { model.gradient = "synthetic" }.'
            )
        return flat

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sizes = [len(values) for values in (*self.variants.values(), *self.grid.values())]
        count = math.prod(sizes)
        if count > MAX_CONFIGURATIONS or count * self.seeds > MAX_RUNS:
            raise InputError(
                f"The grid has {count:,} configurations and {count * self.seeds:,} runs; the "
                f"limits are {MAX_CONFIGURATIONS:,} and {MAX_RUNS:,}. Split it into several sweeps."
            )
        axes = [*self.variants, *self.grid]
        if self.compare is not None and self.compare not in axes:
            hint = suggestion(self.compare, axes) if axes else "Add it to [sweep.grid]."
            raise InputError(f"compare is {self.compare!r}, which is no axis of the grid. {hint}")
        return self


class SearchSpec(Spec):
    tolerance: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The error allowed above float's. Unset: 0.005 for a classifier, else 2% of float's."""
    cost: Literal["bits", "device"] = "bits"
    seeds: Annotated[int, Field(ge=2, le=500)] | None = None
    """Unset: from 4 to 20, more for fewer validation rows."""
    roundings: Annotated[tuple[Rounding, ...], Field(min_length=1)] = ("stochastic", "half_even")
    """For what is stored between steps. The search starts from the first."""
    sigmoids: Annotated[tuple[Literal["table", "pla1", "pla2"], ...], Field(min_length=1)] = (
        "table",
        "pla1",
        "pla2",
    )
    refinements: Annotated[int, Field(ge=0, le=1000)] = 8
    """The most candidates to try in narrowing single roles and layers."""
