"""A finished search."""

from __future__ import annotations

import html
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from bitkiln.errors import InputError
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import Program, bind
from bitkiln.graph.storage import graph_from_json
from bitkiln.studies import statistics
from bitkiln.studies.folder import Place, find_study
from bitkiln.studies.store import Store
from bitkiln.studies.wording import Units, count, known
from bitkiln.training.experiment import Experiment
from bitkiln.training.results import StageResult, json_safe

EXPERIMENT_FILE = "experiment.toml"


@dataclass(frozen=True, eq=False, repr=False)
class Search:
    """`experiment` has the formats that were found, and is ready for `train` and `build`."""

    folder: Path
    experiment: Experiment
    content: dict[str, Any]
    reused: int = 0

    @classmethod
    def load(cls, place: Place) -> Search:
        folder, _, content = find_study(place, ("search",))
        try:
            found = cls(folder, Experiment.model_validate(content["experiment"]), content)
            found.summary()
        except (LookupError, TypeError, ValueError):
            raise InputError(f"{folder / 'search.json'} is damaged. Search again.") from None
        return found

    @property
    def units(self) -> Units:
        return Units(self.content["classifies"])

    @property
    def winner(self) -> dict[str, Any]:
        """The last trial: the confirmation on fresh seeds."""
        return dict(self.content["trials"][self.content["winner"]])

    @property
    def confirmed(self) -> bool:
        return bool(self.winner["passed"])

    @property
    def tolerance(self) -> float:
        return float(self.content["tolerance"])

    @property
    def weight_bits(self) -> int:
        return int(self.content["weight_bits"])

    @property
    def numerics(self) -> dict[str, Any]:
        return self.experiment.numerics.model_dump(mode="json", exclude_unset=True)

    @property
    def cost_unit(self) -> str:
        return "stored bits" if self.experiment.search.cost == "bits" else "LUTs of area"

    def errors(self, kind: str) -> list[float]:
        """The test errors by seed, for "fixed" or "float". Empty without test rows."""
        errors = self.content["final"][kind]["errors"]
        if all(error is None for error in self.content["final"]["float"]["errors"]):
            return []
        return [math.inf if error is None else error for error in errors]

    @property
    def test_error(self) -> float | None:
        """The mean over fresh seeds."""
        return _mean(self.errors("fixed"))

    @property
    def float_test_error(self) -> float | None:
        return _mean(self.errors("float"))

    @property
    def test_difference(self) -> statistics.Estimate:
        return statistics.paired_difference(self.errors("fixed"), self.errors("float"))

    @cached_property
    def trials(self) -> pl.DataFrame:
        """In the order tried. `excess` is the mean validation error above float's."""
        return pl.DataFrame(self.content["trials"], infer_schema_length=None)

    @property
    def front(self) -> pl.DataFrame:
        """The trials that no cheaper one beats."""
        measured = self.trials.drop_nulls(["cost", "excess"]).sort("cost", "excess")
        best = pl.col("excess").cum_min()
        return measured.filter(pl.col("excess") < best.shift(fill_value=math.inf))

    @property
    def programs(self) -> dict[str, Program]:
        """The fixed-point stages, by name. They are stored as data, so no rule's code runs."""
        return {
            name: bind(graph_from_json(graph), Numerics.model_validate(numerics))
            for name, (graph, numerics) in self.content["programs"].items()
        }

    def stages(self, kind: str) -> dict[int, list[StageResult]]:
        """The final runs by seed, for "fixed" or "float"."""
        final = self.content["final"]
        return Store(self.folder.resolve().parent).stages(final[kind]["key"], final["seeds"])

    @property
    def headline(self) -> str:
        within = f"within {self.units.gap(self.tolerance, '')} of float"
        if not self.confirmed:
            return f"No formats were confirmed {within}"
        missed = self.test_difference.value > self.tolerance
        only = " on the validation rows, but not on the test rows" * missed
        return f"{self.weight_bits}-bit weights train {within}{only}"

    @property
    def answer(self) -> str:
        """The result in a few sentences."""
        if not self.confirmed:
            return f"{self.headline}. Raise --tolerance, or search.seeds if the runs are noisy."
        text, units = f"{self.headline}.", self.units
        if errors := self.errors("fixed"):
            gap = self.test_difference
            text += (
                f" Test error {units.error(self.test_error)} against float's "
                f"{units.error(self.float_test_error)} on {count(len(errors), 'fresh seed')}"
            )
            if known(gap.low):
                text += f": {units.interval(*gap)}{' points' * units.percent}"
            text += "."
        return text

    def summary(self) -> dict[str, Any]:
        """What `bitkiln search --json` prints."""
        finetuning = self.experiment.train.numerics
        content = {
            "confirmed": self.confirmed,
            "answer": self.answer,
            "numerics": self.numerics,
            **({"finetuning_numerics": finetuning} if finetuning else {}),
            "weight_bits": self.weight_bits,
            "test_error": self.test_error,
            "float_test_error": self.float_test_error,
            "test_difference": self.test_difference._asdict(),
            "test_seeds": len(self.errors("fixed")),
            "tolerance": self.tolerance,
            "validation_excess": self.winner["excess"],
            "float_validation_error": self.content["float_validation_error"],
            "cost": self.winner["cost"],
            "given_cost": self.content["given_cost"],
            "cost_unit": self.cost_unit,
            "trials": len(self.content["trials"]),
            "runs": self.content["runs"],
            "reused": self.reused,
            "experiment": str(self.folder / EXPERIMENT_FILE),
            "folder": str(self.folder),
        }
        return json_safe(content)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<Search {self.experiment.name}: {self.headline}>"

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{html.escape(key)}</th><td>{html.escape(str(value))}</td></tr>"
            for key, value in self.numerics.items()
        )
        name, answer = html.escape(self.experiment.name), html.escape(self.answer)
        return f"<p><b>{name}</b>: {answer}</p><table>{rows}</table>"


def _mean(errors: list[float]) -> float | None:
    return sum(errors) / len(errors) if errors else None


def load_search(folder: Place) -> Search:
    """Open a finished search. This trains nothing and executes no rule's code."""
    return Search.load(folder)
