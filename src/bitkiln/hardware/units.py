"""Share the jobs out among units: engines, which have an array, and one for elementwise work."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from bitkiln.arithmetic.interval import Interval
from bitkiln.graph.nodes import State
from bitkiln.graph.program import Program
from bitkiln.hardware.devices import Family
from bitkiln.hardware.gates import Builder, fit_multipliers, hull, overlay
from bitkiln.hardware.jobs import Job, Operand, Product
from bitkiln.hardware.pipeline import Pipeline, pipeline

ENGINE, PREDICTOR_ENGINE, ELEMENTWISE = "engine", "predictor_engine", "elementwise"


@dataclass(frozen=True, eq=False)
class SharedTail:
    """One lane of the datapath that finishes each of `jobs`, with where each finds its outputs."""

    name: str
    jobs: dict[Job, tuple[int, ...]]
    pipeline: Pipeline

    @property
    def streams(self) -> int:
        return max(len(job.streams) for job in self.jobs)


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """What each lane of an array computes.

    `scales` splits a product's scale into factors for its left and right operand, which apply once
    at the array's edge. `left` and `right` hold every operand so scaled, and `total` every sum.
    """

    left: Interval
    right: Interval
    total: Interval
    scales: dict[Product, tuple[int, int]]
    multiplier: Pipeline


@dataclass(frozen=True, eq=False)
class Unit:
    name: str
    jobs: tuple[Job, ...]
    tails: tuple[SharedTail, ...]
    arithmetic: Arithmetic | None

    @property
    def products(self) -> list[Product]:
        return [product for job in self.jobs for product in job.products]


def units(
    program: Program, jobs: Sequence[Job], family: Family, engines: int, elementwise: bool
) -> tuple[Unit, ...]:
    """With `elementwise`, jobs that need no array get a unit of their own."""
    shares: dict[str, list[Job]] = {ENGINE: [], PREDICTOR_ENGINE: [], ELEMENTWISE: []}
    for job in jobs:
        if elementwise and not job.products:
            shares[ELEMENTWISE].append(job)
        else:
            shares[PREDICTOR_ENGINE if engines > 1 and is_predictor(job) else ENGINE].append(job)
    return tuple(
        Unit(name, tuple(own), _tails(own, family), _arithmetic(program, own, family))
        for name, own in shares.items()
        if own
    )


def is_predictor(job: Job) -> bool:
    touched = (*job.kernel.reads, *job.stores)
    return any(isinstance(node, State) and node.signal.role == "predictor" for node in touched)


def operand_codes(program: Program, operand: Operand) -> Interval:
    return program.spans[operand.node].codes if operand.node else Interval(1, 1)


def _tails(jobs: Sequence[Job], family: Family) -> tuple[SharedTail, ...]:
    """Jobs share a tail if they compute the same, or have a multiplier or a table in common."""
    whole, places = overlay([job.netlist for job in jobs])
    groups: list[tuple[set[Hashable], list[Job]]] = []
    for job, own in zip(jobs, places, strict=True):
        marks: set[Hashable] = {n for n in own if whole.gates[n].op in ("mul", "lookup")}
        marks.add(frozenset(own))
        met = [group for group in groups if group[0] & marks]
        groups = [group for group in groups if group not in met]
        groups.append((marks.union(*(m for m, _ in met)), [*(j for _, js in met for j in js), job]))
    tails = []
    for _, members in sorted(groups, key=lambda group: jobs.index(group[1][0])):
        netlist, places = overlay([job.netlist for job in members])
        outputs = {
            job: tuple(netlist.outputs.index(own[output]) for output in job.netlist.outputs)
            for job, own in zip(members, places, strict=True)
        }
        staged = pipeline(fit_multipliers(netlist, family.multiplier))
        tails.append(SharedTail(members[0].label, outputs, staged))
    return tuple(tails)


def _arithmetic(program: Program, jobs: Sequence[Job], family: Family) -> Arithmetic | None:
    products = [product for job in jobs for product in job.products]
    if not products:
        return None
    left = hull([operand_codes(program, product.left) for product in products])
    right = hull([operand_codes(program, product.right) for product in products])
    scales = {}
    for product in products:
        a, b = operand_codes(program, product.left), operand_codes(program, product.right)
        options = {
            (x, y): (left | a * Interval(x, x), right | b * Interval(y, y))
            for x, y in ((product.scale, 1), (1, product.scale))
        }
        scales[product] = min(options, key=lambda s: sum(side.signed_bits for side in options[s]))
        left, right = options[scales[product]]
    builder = Builder()
    factors = (builder.gate("input", side, data=n) for n, side in enumerate((left, right)))
    multiplier = builder.finish([builder.product(next(factors), next(factors), family.multiplier)])
    total = hull([program.spans[job.kernel.total].codes for job in jobs if job.kernel.total])
    return Arithmetic(left, right, total, scales, pipeline(multiplier))
