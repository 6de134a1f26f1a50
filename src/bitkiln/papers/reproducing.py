"""`reproduce`: a paper's study files, run through `sweep` and `report`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bitkiln.errors import InputError
from bitkiln.papers import catalogue, dbn, thesis
from bitkiln.studies.folder import Place
from bitkiln.studies.reporting import Report, report
from bitkiln.studies.reporting.page import publish
from bitkiln.studies.sweep_results import Sweep
from bitkiln.studies.sweeping import sweep
from bitkiln.training.experiment import Overrides, load_experiment
from bitkiln.training.run import ProgressCallback


@dataclass(frozen=True)
class Reproduction:
    """By the study's name. `claims` is a page that sets the results beside the paper's own."""

    sweeps: Mapping[str, Sweep]
    reports: Mapping[str, Report]
    claims: Mapping[str, Report]

    @property
    def crashes(self) -> list[str]:
        return [crash for each in self.sweeps.values() for crash in each.crashes]

    def summary(self) -> dict[str, Any]:
        """What `bitkiln reproduce NAME --json` prints."""
        studies: dict[str, dict[str, Any]] = {
            name: each.summary()
            | {"report": str(self.reports[name].path)}
            | {"claims": str(self.claims[name].path) if name in self.claims else None}
            for name, each in self.sweeps.items()
        }
        counts = ("runs", "reused", "failed")
        totals = {key: sum(each[key] for each in studies.values()) for key in counts}
        return totals | {"studies": studies}


def reproduce(
    name: str,
    *,
    quick: bool = False,
    sample: bool = False,
    overrides: Overrides = None,
    out: Place | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    status: Callable[[str], None] | None = None,
) -> Reproduction:
    """Sweep and report one shipped study, or all those of a paper: "thesis" or "dbn".

    `sample` takes the seeds and configurations that the manual reports, at full length. `quick`
    also shortens the runs. `overrides` apply after either, to every study. Runs that `out` already
    holds are not trained again.
    """
    if quick and sample:
        raise InputError("--quick and --sample are two settings of the same studies. Use one.")
    studies = catalogue.studies(name)
    if overrides is not None and not isinstance(overrides, Mapping | str):
        overrides = list(overrides)
    experiments = {
        study.name: load_experiment(
            load_experiment(study.path, _setting(study, quick, sample)), overrides
        )
        for study in studies
    }
    folder = Path("runs", f"{studies[0].group}-studies") if out is None else out
    sweeps, reports, claims = {}, {}, {}
    for number, (key, experiment) in enumerate(experiments.items(), start=1):
        if status:
            status(f"Study {number} of {len(experiments)}: {key}")
        done = sweep(
            experiment, out=folder, workers=workers, scheduler=scheduler, progress=progress
        )
        sweeps[key], reports[key] = done, report(done)
        if page := thesis.page(key, done):
            claims[key] = publish(page, done.folder / "claims")
    if page := dbn.page(sweeps):
        claims = dict.fromkeys(sweeps, publish(page, done.folder / "claims"))
    return Reproduction(sweeps, reports, claims)


def _setting(study: catalogue.Study, quick: bool, sample: bool) -> dict[str, Any]:
    return study.changes("quick" if quick else "sample") if quick or sample else {}
