"""The multiply-accumulate array. Lane `(r, c)` sums `left[r] * right[c]` over a tile's cycles."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from amaranth.hdl import Module, Mux, Signal

from bitkiln.hardware.rtl.datapath import datapath
from bitkiln.hardware.rtl.parts import Library, choose, register, shape_of, wire
from bitkiln.hardware.units import Arithmetic, Unit


def array(
    m: Module,
    library: Library,
    unit: Unit,
    left: Sequence[Any],
    right: Sequence[Any],
    controls: dict[str, Any],
) -> list[Signal]:
    """One row of the last finished tile.

    A cycle before a product is ready, `first` says that it starts a tile, `last` that it ends one,
    and `largest` that it is compared and not added. The row `row` comes out a cycle later.
    """
    maxima = [product for product in unit.products if product.largest]
    in_first_column = any(product.left.node for product in maxima)
    in_first_row = any(product.right.node for product in maxima)
    totals = []
    for c, operand in enumerate(right):
        comparing = len(left) if c == 0 and in_first_column else int(in_first_row)
        kind = f"{unit.name}_column" + (f"_with_{comparing}_max" if comparing else "")
        inputs = {f"left{r}": word for r, word in enumerate(left)} | {"right": operand} | controls
        define = partial(_column, library, unit, len(left), comparing)
        totals.append(library.place(m, f"column{c}", kind, define, inputs)["total"])
    return totals


def _column(
    library: Library, unit: Unit, rows: int, comparing: int, m: Module, ports: dict[str, Signal]
) -> dict[str, Any]:
    assert unit.arithmetic
    timed = {name: register(m, f"{name}_now", ports[name]) for name in ("first", "last", "largest")}
    shared = {"first": timed["first"], "finished": register(m, "finished", timed["last"])}
    totals = []
    for r in range(rows):
        inputs = {"left": ports[f"left{r}"], "right": ports["right"], **shared}
        if r < comparing:
            inputs["largest"] = timed["largest"]
        kind = f"{unit.name}_lane" + ("_with_max" if r < comparing else "")
        lane = library.place(m, f"lane{r}", kind, partial(_lane, unit.arithmetic), inputs)
        totals.append(lane["total"])
    return {"total": register(m, "chosen", choose(ports["row"], totals))}


def _lane(arithmetic: Arithmetic, m: Module, ports: dict[str, Signal]) -> dict[str, Any]:
    shape, factors = shape_of(arithmetic.total), (ports["left"], ports["right"])
    (product,) = datapath(m, arithmetic.multiplier, factors.__getitem__)
    running, held = (Signal(shape, name=name, reset_less=True) for name in ("running", "held"))
    following = Mux(ports["first"], 0, running) + product
    if "largest" in ports:
        candidate = wire(m, "candidate", product, shape)
        larger = Mux(ports["first"] | (running < candidate), candidate, running)
        following = Mux(ports["largest"], larger, following)
    m.d.sync += running.eq(following)
    with m.If(ports["finished"]):
        m.d.sync += held.eq(running)
    return {"total": held}
