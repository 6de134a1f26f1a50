"""`design`: search, build, verify and report in one go."""

from __future__ import annotations

import html
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bitkiln.data import Dataset
from bitkiln.errors import InputError
from bitkiln.studies.folder import REPORT_FILE, Place, find_study, write_study
from bitkiln.studies.searching import Search, search
from bitkiln.studies.searching.session import Status
from bitkiln.studies.wording import count
from bitkiln.training.experiment import ExperimentSource, Overrides


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """`build` and `verification` are the summaries of those two steps."""

    search: Search
    build: dict[str, Any]
    verification: dict[str, Any]

    @classmethod
    def load(cls, place: Place) -> Design:
        folder, _, content = find_study(place, ("design",))
        if not all(isinstance(content.get(key), dict) for key in ("build", "verification")):
            raise InputError(f"{folder / 'design.json'} is damaged. Run design again.")
        return cls(Search.load(folder), content["build"], content["verification"])

    @property
    def folder(self) -> Path:
        return self.search.folder

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE

    @property
    def identical(self) -> bool:
        return bool(self.verification["identical"])

    @property
    def proof(self) -> str:
        """What verification found, in a sentence."""
        checked = self.verification
        what = "The Verilog trainer" if checked["target"] == "verilog" else "The HLS C++ trainer"
        if not self.identical:
            return f"{what} FAILED verification: {checked['problem']}"
        cycles = checked.get("cycles_per_step")
        pace = f", at {cycles:,} cycles a step" if cycles else ""
        return f"{what} matches the model bit for bit over {count(checked['steps'], 'step')}{pace}."

    def summary(self) -> dict[str, Any]:
        """What `bitkiln design --json` prints."""
        resources = {"resources": self.build["resources"]} if "resources" in self.build else {}
        places = {"trainer": self.build["folder"], "report": str(self.report)}
        return self.verification | resources | self.search.summary() | places

    def __repr__(self) -> str:
        checked = "verified" if self.identical else "FAILED verification"
        return f"<Design {self.search.experiment.name}: {self.search.headline}; {checked}>"

    def _repr_html_(self) -> str:
        return f"{self.search._repr_html_()}<p>{html.escape(self.proof)}</p>"


def design(
    experiment: ExperimentSource,
    *,
    overrides: Overrides = None,
    out: Place | None = None,
    tolerance: float | None = None,
    to: str = "verilog",
    synth: bool = False,
    steps: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    data: Dataset | None = None,
    status: Status | None = None,
) -> Design:
    """Find the cheapest formats, write their trainer, prove it identical, and report on it all.

    `to` and `synth` are as in `build`, `steps` as in `verify`, and the rest as in `search`.
    """
    from bitkiln import deploy
    from bitkiln.deploy.target import load_target
    from bitkiln.studies.reporting import report

    load_target(to)
    found = search(
        experiment,
        overrides=overrides,
        out=out,
        tolerance=tolerance,
        workers=workers,
        scheduler=scheduler,
        data=data,
        status=status,
    )
    shared: dict[str, Any] = {"out": found.folder / to, "to": to, "data": data, "status": status}
    built = deploy.build(found.experiment, synth=synth, **shared)
    checked = deploy.verify(found.experiment, steps=steps, **shared)
    write_study(
        found.folder, "design", {"build": built.summary(), "verification": checked.summary()}
    )
    result = replace(Design.load(found.folder), search=found)
    report(result)
    return result
