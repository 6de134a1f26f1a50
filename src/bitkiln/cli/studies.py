"""The verbs `sweep`, `search`, `report` and `design`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from bitkiln.cli.deploy import To
from bitkiln.cli.shared import (
    ExperimentName,
    Json,
    Out,
    Settings,
    print_json,
    print_table,
    progress_bars,
    resumable,
    say,
)

if TYPE_CHECKING:
    from bitkiln.studies.searching import Search
    from bitkiln.studies.tables import Table

Workers = Annotated[int | None, Parameter(help="Processes to train in: by default one a core.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler to train on.")]
Tolerance = Annotated[
    float | None,
    Parameter(help="The error allowed above float's, as a fraction: by default 0.005."),
]

_MOST_ROWS = 60


def sweep(
    experiment: ExperimentName,
    /,
    *,
    settings: Settings = None,
    out: Out = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Train a grid of settings with the same seeds, and compare each with float."""
    from bitkiln.studies import sweeping, tables

    with resumable(), progress_bars() as progress:
        done = sweeping.sweep(
            experiment,
            overrides=settings,
            out=out,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    summary = done.summary()
    for crash in summary["crashes"][:5]:
        say(f"Crashed. {crash}")
    if as_json:
        print_json(summary)
    else:
        for table in (tables.configurations(done), *tables.comparisons(done)):
            _print(table)
        print(done.answer)
        counts = ", ".join(f"{summary[key]:,} {key}" for key in ("reused", "diverged", "failed"))
        print(f"{summary['runs']:,} runs ({counts}). Results are in {done.folder}")
    return 1 if summary["crashes"] else 0


def search(
    experiment: ExperimentName,
    /,
    *,
    settings: Settings = None,
    out: Out = None,
    tolerance: Tolerance = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Find the cheapest formats that train as well as float."""
    from bitkiln.studies import searching

    with resumable():
        found = searching.search(
            experiment,
            overrides=settings,
            out=out,
            tolerance=tolerance,
            workers=workers,
            scheduler=scheduler,
            status=say,
        )
    if as_json:
        print_json(found.summary())
    else:
        _print_search(found)
    return 0 if found.confirmed else 1


def report(
    folder: Annotated[Path, Parameter(help="A stored run, sweep, search or design.")],
    /,
    *,
    out: Annotated[
        Path | None, Parameter(help="Where to write it: by default beside them.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write one HTML page of stored results, with its figures also as PNG and SVG."""
    from bitkiln.studies import reporting

    written = reporting.report(folder, out=out)
    if as_json:
        print_json(written.summary())
    else:
        print(f"{written.answer}\nReport: {written.path}")


def design(
    experiment: ExperimentName,
    /,
    *,
    settings: Settings = None,
    out: Out = None,
    tolerance: Tolerance = None,
    to: To = "verilog",
    synth: Annotated[bool, Parameter(help="Count the Verilog's resources with Yosys.")] = False,
    steps: Annotated[int | None, Parameter(help="Training steps to verify.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """From data to the cheapest verified trainer: search, build, verify and report."""
    from bitkiln.studies import designing

    with resumable():
        done = designing.design(
            experiment,
            overrides=settings,
            out=out,
            tolerance=tolerance,
            to=to,
            synth=synth,
            steps=steps,
            workers=workers,
            scheduler=scheduler,
            status=say,
        )
    if as_json:
        print_json(done.summary())
    else:
        _print_search(done.search)
        print(f"Trainer: {done.build['folder']}\nReport: {done.report}\n{done.proof}")
    return 0 if done.identical and done.search.confirmed else 1


def _print(table: "Table") -> None:
    print(table.title)
    print_table(table.header, table.rows[:_MOST_ROWS], table.text_columns)
    if len(table.rows) > _MOST_ROWS:
        print(f"... and {len(table.rows) - _MOST_ROWS:,} more rows")
    print()


def _print_search(found: "Search") -> None:
    from bitkiln.studies import tables

    summary = found.summary()
    _print(tables.formats(found))
    print(found.answer)
    given = f", where the experiment's own formats take {summary['given_cost'] or 0:,}"
    print(f"Cost: {summary['cost']:,} {found.cost_unit}{given * bool(summary['given_cost'])}.")
    print(f"Experiment: {summary['experiment']}")
