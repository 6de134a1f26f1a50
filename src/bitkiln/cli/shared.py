"""Options and output that the verbs share. Nothing heavy is imported until a verb runs."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

ExperimentName = Annotated[str, Parameter(help="A TOML file, or the name of an example.")]
Settings = Annotated[
    list[str] | None,
    Parameter(
        name="--set",
        help="KEY=VALUE, such as numerics.default=Q4.10. May be repeated.",
        json_list=False,
    ),
]
Out = Annotated[Path | None, Parameter(help="The folder to write. By default, one under runs/.")]
Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object.", show_default=False)]


def say(text: str) -> None:
    """A line of progress. Standard output is kept for results."""
    print(text, file=sys.stderr, flush=True)


@contextmanager
def resumable(hint: str = "Finished runs are stored; run it again to continue.") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise KeyboardInterrupt(hint) from None


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def shown(value: Any) -> str:
    """A figure, a shape or a few named figures, on one line."""
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {shown(part)}" for key, part in value.items())
    if isinstance(value, list | tuple):
        return ("×" if all(type(n) is int for n in value) else ", ").join(
            map(shown, value)
        ) or "none"
    if type(value) in (int, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> None:
    """The first `text_columns` are aligned left and the rest right. No line is ever cut short."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if number < text_columns else cell.rjust(width)
            for number, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """A function of (label, done, total) that draws on standard error.

    Off a terminal it writes a line for each tenth of a job that takes a while.
    """
    if not sys.stderr.isatty():
        yield _progress_lines()
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    tasks: dict[str, TaskID] = {}
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:

        def update(label: str, done: int, total: int) -> None:
            if label not in tasks:
                tasks[label] = bars.add_task(escape(label))
            bars.update(tasks[label], completed=done, total=total)

        yield update


def _progress_lines() -> Callable[[str, int, int], None]:
    from time import monotonic

    last: tuple[str, int] | None = None
    written = monotonic()

    def update(label: str, done: int, total: int) -> None:
        nonlocal last, written
        position = label, 10 * done // max(total, 1)
        if position != last and monotonic() - written > 2:
            say(f"{label}: {done:,} of {total:,}")
            last, written = position, monotonic()

    return update
