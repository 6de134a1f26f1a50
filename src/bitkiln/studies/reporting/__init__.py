"""`report`: one self-contained page for a run, a sweep, a search or a design."""

from pathlib import Path

from bitkiln.errors import InputError
from bitkiln.studies.designing import Design
from bitkiln.studies.folder import Place, find_study
from bitkiln.studies.reporting import contents
from bitkiln.studies.reporting.page import Report, publish
from bitkiln.studies.searching import Search
from bitkiln.studies.sweep_results import Sweep
from bitkiln.training.folder import MANIFEST, load_run
from bitkiln.training.results import Run

__all__ = ["Report", "report"]

Subject = Run | Sweep | Search | Design


def report(subject: Subject | Place, *, out: Place | None = None) -> Report:
    """Write `report.html` and `figures/` into `out`, by default the results' own folder.

    `subject` is a result or its folder. Of a folder with several studies, the latest is taken.
    """
    found = subject if isinstance(subject, Subject) else _load(Path(subject))
    folder = found.folder if out is None else Path(out)
    if folder is None:
        raise InputError("This run is stored nowhere. Name a folder for its report with out=.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder with --out.")
    match found:
        case Run():
            page = contents.of_run(found)
        case Sweep():
            page = contents.of_sweep(found)
        case Search():
            page = contents.of_search(found)
        case Design():
            page = contents.of_design(found)
    return publish(page, folder)


def _load(folder: Path) -> Subject:
    if (folder / MANIFEST).is_file():
        return load_run(folder)
    place, kind, _ = find_study(folder)
    if kind == "sweep":
        return Sweep.load(place)
    return Design.load(place) if (place / "design.json").is_file() else Search.load(place)
