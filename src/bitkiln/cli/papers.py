"""The verb `reproduce`."""

from typing import Annotated

from cyclopts import Parameter

from bitkiln.cli.shared import (
    Json,
    Out,
    Settings,
    print_json,
    print_table,
    progress_bars,
    resumable,
    say,
)
from bitkiln.cli.studies import Scheduler, Workers


def reproduce(
    name: Annotated[
        str | None, Parameter(help="A paper, or one of its studies. Leave it out to list them.")
    ] = None,
    /,
    *,
    quick: Annotated[
        bool, Parameter(help="Fewer seeds, steps and configurations.", show_default=False)
    ] = False,
    sample: Annotated[
        bool, Parameter(help="The seeds and points that the manual reports.", show_default=False)
    ] = False,
    settings: Settings = None,
    out: Out = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Run a paper's experiments through sweep and report."""
    if name is None:
        _list(as_json)
        return 0
    from bitkiln.papers import reproducing

    with resumable(), progress_bars() as progress:
        done = reproducing.reproduce(
            name,
            quick=quick,
            sample=sample,
            overrides=settings,
            out=out,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
            status=say,
        )
    for crash in done.crashes[:5]:
        say(f"Crashed. {crash}")
    if as_json:
        print_json(done.summary())
    else:
        for key, written in done.reports.items():
            print(f"{key}: {written.answer}\nReport: {written.path}")
        for path in dict.fromkeys(page.path for page in done.claims.values()):
            print(f"Beside the paper: {path}")
    return 1 if done.crashes else 0


def _list(as_json: bool) -> None:
    from bitkiln.papers import catalogue

    studies = catalogue.studies()
    if as_json:
        print_json({s.name: {"description": s.description, "file": str(s.path)} for s in studies})
        return
    print_table(("Study", "Subject"), ((s.name, s.description) for s in studies), 2)
    print("\nName one study, or thesis or dbn for all of a paper's.")
    print(f"The files are in {studies[0].path.parent}")
