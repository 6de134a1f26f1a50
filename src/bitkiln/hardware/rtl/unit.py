"""A unit: operands flow through the array, totals and loads through a tail, and results back."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from amaranth.hdl import Const, Module, Signal

from bitkiln.graph.nodes import Coefficient
from bitkiln.hardware.design import Design
from bitkiln.hardware.rtl.array import array
from bitkiln.hardware.rtl.datapath import datapath
from bitkiln.hardware.rtl.draws import draws
from bitkiln.hardware.rtl.parts import (
    Library,
    choose,
    delayed,
    register,
    shape_of,
    submodule,
    table,
    wire,
)
from bitkiln.hardware.rtl.results import Outputs, overflows, store
from bitkiln.hardware.rtl.storage import Storage
from bitkiln.hardware.rtl.walkers import Piece, Request, operand_walker, piece_walker
from bitkiln.hardware.timing import DRAIN, READ, SCALE
from bitkiln.hardware.units import SharedTail, Unit


@dataclass(frozen=True)
class Settings:
    """What the control block tells the units."""

    now: Signal
    seed: Signal
    step: Signal
    coefficients: Mapping[str, Signal]


class UnitCircuit:
    """`overflows` lists, by rounding point, a condition and the number to count when it holds."""

    def __init__(
        self,
        parent: Module,
        library: Library,
        storage: Storage,
        design: Design,
        unit: Unit,
        settings: Settings,
    ) -> None:
        self._m = m = submodule(parent, unit.name)
        self._library, self._storage, self._design = library, storage, design
        self._unit, self._settings = unit, settings
        by_job = {run.job: run for run in design.timeline.runs}
        self._runs = runs = [by_job[job] for job in unit.jobs]
        now = settings.now
        loading = piece_walker(m, "load", now, runs, lambda r: r.loads.start)
        storing = piece_walker(m, "store", now, runs, lambda r: r.stores.start)
        outputs = self._tails(loading)
        store(m, storage, design, unit, storing, outputs)
        self.overflows = overflows(m, unit, storing, outputs)

    def _engine(self, loading: Piece) -> list[Signal]:
        m, unit = self._m, self._unit
        assert unit.arithmetic
        walker = submodule(m, "operand_walker")
        left, right, first, last = operand_walker(walker, self._settings.now, self._runs)
        operands = self._operands(0, left), self._operands(1, right)
        edge = submodule(m, "array")
        kinds = {n: {"largest": product.largest} for n, product in enumerate(unit.products)}
        controls = {"first": first, "last": last} | table(edge, "product", left.slot, kinds)
        wait = READ + SCALE + unit.arithmetic.multiplier.latency - 1
        controls = {name: delayed(edge, name, value, wait) for name, value in controls.items()}
        controls["row"] = delayed(edge, "row", loading.tile_row, READ - DRAIN)
        return array(edge, self._library, unit, *operands, controls)

    def _operands(self, axis: int, request: Request) -> list[Signal]:
        unit, side = self._unit, ("left", "right")[axis]
        assert unit.arithmetic
        words = self._storage.read(self._m, (unit.name, side), request)
        m = submodule(self._m, f"scale_{side}")
        variants: dict[tuple[str, int], int] = {}
        rows = {}
        for n, product in enumerate(unit.products):
            node = getattr(product, side).node
            source = node.name if isinstance(node, Coefficient) else "MEMORY" if node else "ONE"
            variant = source, unit.arithmetic.scales[product][axis]
            rows[n] = {"variant": variants.setdefault(variant, len(variants))}
        chosen = delayed(m, "variant", table(m, "product", request.slot, rows)["variant"], READ)
        shape, found = shape_of(getattr(unit.arithmetic, side)), []
        for lane in range(self._design.array[axis]):
            sources: dict[str, Any] = {**self._settings.coefficients, "ONE": Const(1)}
            sources["MEMORY"] = words[lane] if lane < len(words) else Const(0)
            options = []
            for source, scale in variants:
                shifted = sources[source].shift_left(scale.bit_length() - 1)
                options.append(-shifted if scale < 0 else shifted)
            found.append(register(m, f"{side}{lane}", choose(chosen, options), shape))
        return found

    def _tails(self, loading: Piece) -> Outputs:
        unit, design, settings = self._unit, self._design, self._settings
        totals = self._engine(loading) if unit.arithmetic else []
        loads = [
            self._storage.read(self._m, (unit.name, f"load{n}"), loading.request)
            for n in range(max(len(job.loads) for job in unit.jobs))
        ]
        times = settings.now, settings.seed, settings.step
        random = draws(self._m, self._library, design, self._runs, *times)
        m = submodule(self._m, "tails")
        group = delayed(m, "group", loading.group, READ - 1)
        job = delayed(m, "job", loading.request.slot, READ - 1)
        drained: dict[tuple[int, int], Signal] = {}

        def source(tail: SharedTail, lane: int, kind: str, n: int) -> Any:
            lanes = design.tail_lanes[tail]
            if kind == "total":
                if (lanes, lane) not in drained:
                    value = choose(group, totals[lane::lanes])
                    drained[lanes, lane] = register(m, f"total{lane}_of_{lanes}", value)
                return drained[lanes, lane]
            if kind == "draw":
                return random[tail][n][lane]
            return loads[n][lane % len(loads[n]) if kind == "load" else 0]

        outputs: Outputs = {}
        for number, tail in enumerate(unit.tails):
            name = f"tail{number}_{tail.name}"
            shapes = {
                gate.data: shape_of(gate.interval)
                for gate in tail.pipeline.netlist.gates
                if gate.op == "input"
            }
            shared = self._coefficients(m, name, tail, job)
            copies = []
            for lane in range(design.tail_lanes[tail]):
                inputs = {
                    f"{kind}{n}": wire(
                        m,
                        f"{name}_{kind}{n}_{lane}",
                        shared[n] if kind == "coefficient" else source(tail, lane, kind, n),
                        shape,
                    )
                    for (kind, n), shape in shapes.items()
                }
                define, kind = partial(_tail_lane, tail), f"{unit.name}_{name}"
                copies.append(self._library.place(m, f"{name}_{lane}", kind, define, inputs))
            outputs[tail] = [[copy[port] for copy in copies] for port in copies[0]]
        return outputs

    def _coefficients(self, m: Module, name: str, tail: SharedTail, job: Any) -> list[Signal]:
        """Jobs that share a tail may each have their own coefficients."""
        found = []
        for n in range(max(len(own.coefficients) for own in tail.jobs)):
            wanted = {own: own.coefficients[n] for own in tail.jobs if n < len(own.coefficients)}
            names = list(dict.fromkeys(wanted.values()))
            rows = {self._unit.jobs.index(j): {"choice": names.index(c)} for j, c in wanted.items()}
            label, values = f"{name}_coefficient{n}", self._settings.coefficients
            choice = table(m, label, job, rows)["choice"]
            found.append(register(m, label, choose(choice, [values[name] for name in names])))
        return found


def _tail_lane(tail: SharedTail, m: Module, ports: dict[str, Signal]) -> dict[str, Any]:
    values = datapath(m, tail.pipeline, lambda port: ports[f"{port[0]}{port[1]}"])
    return {f"result{n}": value for n, value in enumerate(values)}
