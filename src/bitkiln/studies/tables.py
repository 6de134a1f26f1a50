"""Results as tables of text, for the command line and the report alike."""

from typing import NamedTuple

import polars as pl

from bitkiln.arithmetic.formats import Fixed, parse_format
from bitkiln.studies.arrival import shown
from bitkiln.studies.searching import Search
from bitkiln.studies.sweep_results import Sweep
from bitkiln.studies.wording import count, number


class Table(NamedTuple):
    """The first `text_columns` are aligned left and the rest right."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int


def _without_blank_columns(table: Table) -> Table:
    kept = [
        n
        for n in range(len(table.header))
        if n < table.text_columns or any(row[n] not in ("–", "0") for row in table.rows)
    ]
    rows = [[row[n] for n in kept] for row in table.rows]
    return table._replace(header=[table.header[n] for n in kept], rows=rows)


def configurations(sweep: Sweep) -> Table:
    units, counts = sweep.units, ("runs", "diverged", "stalled", "crashed", "stored_bits")
    header = [*sweep.axes, "median", "quartiles", "float"]
    header += [f"{'points ' * units.percent}above float (95%)"]
    header += [*(name.replace("_", " ") for name in counts), "cycles"]
    rows = [
        [
            *(str(row[axis]) for axis in sweep.axes),
            units.error(row["median"]),
            f"{units.error(row['lower_quartile'])} to {units.error(row['upper_quartile'])}",
            units.error(row.get("float_median")),
            units.interval(*(row.get(f"difference{end}") for end in ("", "_low", "_high"))),
            *(number(row.get(name)) for name in (*counts, "cycles_per_step")),
        ]
        for row in sweep.table.to_dicts()
    ]
    title = f"{sweep.metric.replace('_', ' ').capitalize()} over {count(len(sweep.seeds), 'seed')}"
    return _without_blank_columns(Table(title, header, rows, len(sweep.axes)))


def comparisons(sweep: Sweep) -> list[Table]:
    """One at equal learning rates, and one with the rates tuned if the grid has several."""
    if sweep.comparison is None:
        return []
    header = [*sweep.axes, "accuracy", "arrived", "median steps", "speed-up"]
    header += ["hardware ms", "speed-up in time"]
    milliseconds = sweep.comparison.with_columns(pl.col("^seconds.*$").cast(pl.Float64) * 1000)
    found = []
    for (rates,), frame in milliseconds.group_by("rates", maintain_order=True):
        rows = [
            [
                *(str(row[axis]) for axis in sweep.axes),
                f"{row['accuracy'] * 100:g}%",
                f"{row['arrived']} of {row['runs']}",
                shown(row, "steps", ",.0f", "never"),
                shown(row, "step_speedup", ".2f"),
                shown(row, "seconds", ",.2f", "never"),
                shown(row, "time_speedup", ".2f"),
            ]
            for row in frame.to_dicts()
        ]
        title = "at equal learning rates" if rates == "equal" else f"with each rate {rates} data"
        table = Table(f"Steps to an accuracy, {title}", header, rows, len(sweep.axes))
        found.append(_without_blank_columns(table))
    return found


def formats(search: Search) -> Table:
    rows = []
    for name, low, high, text in search.content["ranges"]:
        chosen = parse_format(text)
        assert isinstance(chosen, Fixed)
        spans = (f"{a:.3g} to {b:.3g}" for a, b in ((chosen.min, chosen.max), (low, high)))
        rows.append([name, chosen.name, str(chosen.bits), f"{chosen.step:.3g}", *spans])
    winner = search.winner
    title = f"Formats, with {winner['rounding'].replace('_', '-')} rounding of what is learnt"
    return Table(title, ["signal", "format", "bits", "step", "range", "seen in float"], rows, 2)


def trials(search: Search) -> Table:
    units = search.units
    rows = [
        [
            row["change"],
            "pass" if row["passed"] else "fail",
            number(row["cost"]),
            units.gap(row["excess"]),
            units.gap(row["standard_error"], ""),
            str(row["seeds"]),
        ]
        for row in search.content["trials"]
    ]
    header = ["candidate", "verdict", search.cost_unit, "above float", "standard error", "seeds"]
    return Table("Every trial, in order", header, rows, 2)
