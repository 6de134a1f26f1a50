"""The sequencers. Each starts its jobs at fixed values of the cycle counter, and walks them.

A walker's first request comes `LAUNCH` cycles after the counter had the launch value.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Module, Mux, Signal

from bitkiln.hardware.rtl.parts import (
    any_of,
    counter_shape,
    flag,
    one_of,
    register,
    submodule,
    table,
    wire,
)
from bitkiln.hardware.timing import LAUNCH, Run, Walk


@dataclass(frozen=True)
class Request:
    """For the elements from `(row, column)` on. A write covers `count` of them."""

    valid: Any
    slot: Any
    row: Any
    column: Any
    count: Any = 1


@dataclass(frozen=True)
class Tile:
    """`first` and `last` mark the ends of the `active` cycles of the tile at `(row, column)`."""

    active: Any
    first: Any
    last: Any
    job: Any
    row: Any
    column: Any


@dataclass(frozen=True)
class Piece:
    """Part of a row of a tile. `next_job` is the request's slot, a cycle early."""

    request: Request
    next_job: Any
    tile_row: Any
    group: Any


def _tiles(
    m: Module,
    now: Signal,
    runs: Mapping[int, Run],
    begins: Callable[[Run], int],
    work: Callable[[Walk, int], int],
) -> Tile:
    """`work` gives the active cycles of a tile of some height."""
    due = {
        n: wire(m, f"launch_{run.job.label}", now == begins(run) - LAUNCH)
        for n, run in runs.items()
    }
    launch = flag(m, "launch", any_of(list(due.values())))
    launched = register(m, "launched", one_of([(due[n], n) for n in due]), counter_shape(max(runs)))
    settings = {}
    for n, run in runs.items():
        w = run.walk
        settings[n] = {
            "work": work(w, w.height) - 1,
            "last_work": work(w, w.last_height) - 1,
            "period": w.period(w.height) - 1,
            "last_period": w.period(w.last_height) - 1,
            "last_row": (w.row_tiles - 1) * w.height,
            "last_column": (w.column_tiles - 1) * w.groups * w.lanes,
            "height": w.height if w.row_tiles > 1 else 0,
            "width": w.groups * w.lanes,
            "row_tiles": w.row_tiles - 1,
        }
    given = table(m, "next", launched, settings) | {"job": launched}
    held = {key: Signal(value.shape(), name=key, reset_less=True) for key, value in given.items()}

    def counter(name: str, *keys: str) -> Signal:
        largest = max(setting[key] for setting in settings.values() for key in keys)
        return Signal(counter_shape(largest), name=name, reset_less=True)

    phase, row = counter("phase", "period"), counter("row", "last_row")
    column, below = counter("column", "last_column"), counter("tiles_below", "row_tiles")
    busy, active = Signal(name="busy"), Signal(name="active")
    lowest = Signal(name="lowest", reset_less=True)
    last = wire(m, "last", phase == Mux(lowest, held["last_work"], held["work"]))
    m.d.sync += phase.eq(phase + 1)
    with m.If(last):
        m.d.sync += active.eq(0)
    with m.If(launch):
        m.d.sync += [held[key].eq(value) for key, value in given.items()]
        m.d.sync += [busy.eq(1), active.eq(1), phase.eq(0), row.eq(0), column.eq(0)]
        m.d.sync += [below.eq(given["row_tiles"]), lowest.eq(given["row_tiles"] == 0)]
    with m.Elif(phase == Mux(lowest, held["last_period"], held["period"])):
        more = busy & ~(lowest & (column == held["last_column"]))
        m.d.sync += [phase.eq(0), busy.eq(more), active.eq(more)]
        with m.If(lowest):
            m.d.sync += [row.eq(0), column.eq(column + held["width"])]
            m.d.sync += [below.eq(held["row_tiles"]), lowest.eq(held["row_tiles"] == 0)]
        with m.Else():
            m.d.sync += [row.eq(row + held["height"]), below.eq(below - 1), lowest.eq(below == 1)]
    return Tile(
        flag(m, "tile_active", active),
        register(m, "tile_first", phase == 0),
        register(m, "tile_last", active & last),
        register(m, "tile_job", held["job"]),
        register(m, "tile_row", row),
        register(m, "tile_column", column),
    )


def operand_walker(
    m: Module, now: Signal, runs: Sequence[Run]
) -> tuple[Request, Request, Signal, Signal]:
    """The requests for the left and right operands, and whether they start and end a tile."""
    summing = {n: run for n, run in enumerate(runs) if run.job.products}
    tile = _tiles(m, now, summing, lambda run: run.start, lambda walk, _: walk.depth)
    products = runs[0].unit.products
    firsts = {n: {"product": products.index(run.job.products[0])} for n, run in summing.items()}
    slot = Signal(counter_shape(len(products) - 1), name="product", reset_less=True)
    k = Signal(counter_shape(max(p.depth for p in products) - 1), name="k", reset_less=True)
    rows = {
        n: {"last_k": p.depth - 1, "left": p.left.vertical, "right": p.right.vertical}
        for n, p in enumerate(products)
    }
    product = table(m, "product", slot, rows)
    first_product = table(m, "first", tile.job, firsts)["product"]
    with m.If(tile.first):
        m.d.sync += [slot.eq(first_product), k.eq(0)]
    with m.Elif(k == product["last_k"]):
        m.d.sync += [slot.eq(slot + 1), k.eq(0)]
    with m.Else():
        m.d.sync += k.eq(k + 1)
    name = runs[0].unit.name
    valid = flag(m, f"{name}_operand_valid", flag(m, "k_active", tile.active))
    asked = register(m, f"{name}_operand_slot", slot)
    requests = []
    for side, corner in (("left", tile.row), ("right", tile.column)):
        edge = register(m, f"{side}_edge", corner)
        row = register(m, f"{side}_row", Mux(product[side], edge, k))
        column = register(m, f"{side}_column", Mux(product[side], k, edge))
        requests.append(Request(valid, asked, row, column))
    first, last = flag(m, "starts", tile.first, 2), flag(m, "ends", tile.last, 2)
    return requests[0], requests[1], first, last


def piece_walker(
    parent: Module, kind: str, now: Signal, runs: Sequence[Run], begins: Callable[[Run], int]
) -> Piece:
    """The pieces of each job's result, in the order in which they pass through its tail."""
    m, name = submodule(parent, f"{kind}_walker"), f"{runs[0].unit.name}_{kind}"
    numbered = dict(enumerate(runs))
    tile = _tiles(m, now, numbered, begins, lambda walk, height: height * walk.groups)
    walks = [run.walk for run in runs]

    def counter(label: str, sizes: list[int]) -> Signal:
        return Signal(counter_shape(max(sizes) - 1), name=label, reset_less=True)

    group = counter("group", [w.groups for w in walks])
    tile_row = counter("row_in_tile", [w.height if w.depth else 1 for w in walks])
    row = counter("piece_row", [run.job.kernel.shape[0] for run in runs])
    column = counter("piece_column", [w.column_tiles * w.groups * w.lanes for w in walks])
    job = register(m, "piece_job", tile.job)
    rows = {
        n: {"last_group": w.groups - 1, "lanes": w.lanes, "columns": runs[n].job.kernel.shape[1]}
        for n, w in enumerate(walks)
    }
    early = table(m, "coming", tile.job, rows)
    own = {key: register(m, f"piece_{key}", value) for key, value in early.items()}
    with m.If(tile.first):
        m.d.sync += [group.eq(0), tile_row.eq(0), row.eq(tile.row), column.eq(tile.column)]
    with m.Elif(group == own["last_group"]):
        m.d.sync += [group.eq(0), tile_row.eq(tile_row + 1), row.eq(row + 1)]
        m.d.sync += column.eq(tile.column)
    with m.Else():
        m.d.sync += [group.eq(group + 1), column.eq(column + own["lanes"])]
    left = wire(m, "columns_left", own["columns"] - column)
    count = Mux(left < own["lanes"], left, own["lanes"])
    request = Request(
        flag(m, f"{name}_valid", flag(m, "piece_active", tile.active) & (column < own["columns"])),
        register(m, f"{name}_slot", job),
        register(m, f"{name}_row", row),
        register(m, f"{name}_column", column),
        register(m, f"{name}_count", count, own["lanes"].shape()),
    )
    return Piece(
        request, job, register(m, "drain_row", tile_row), register(m, "drain_group", group)
    )
