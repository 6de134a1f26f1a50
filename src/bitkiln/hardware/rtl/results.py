"""What leaves a unit's tails: values for the memories, and flags for the overflow counters."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Const, Module, Mux, Signal

from bitkiln.hardware.design import Design
from bitkiln.hardware.gates import hull
from bitkiln.hardware.jobs import Job
from bitkiln.hardware.rtl.parts import counter_shape, register, shape_of, submodule, table, tree
from bitkiln.hardware.rtl.storage import Storage
from bitkiln.hardware.rtl.walkers import Piece
from bitkiln.hardware.units import SharedTail, Unit

Outputs = dict[SharedTail, list[list[Signal]]]  # by tail, output and lane


def store(
    parent: Module, storage: Storage, design: Design, unit: Unit, storing: Piece, outputs: Outputs
) -> None:
    for n in range(max(len(job.stores) for job in unit.jobs)):
        m = submodule(parent, f"write_store{n}")
        wanted = {job: n for job in unit.jobs if n < len(job.stores)}
        shape = shape_of(hull([design.program.spans[job.stores[n]].codes for job in wanted]))
        words = _gathered(m, "word", unit, storing, outputs, wanted)
        chosen = [register(m, f"lane{lane}", word, shape) for lane, word in enumerate(words)]
        storage.write(m, (unit.name, f"store{n}"), storing.request, chosen)


def overflows(
    parent: Module, unit: Unit, storing: Piece, outputs: Outputs
) -> list[tuple[str, Any, Any]]:
    """Rounding points, each with a condition and the number to count when that holds."""
    m, request, amounts = submodule(parent, "overflows"), storing.request, []
    for n in range(max(len(job.counters) for job in unit.jobs)):
        wanted = {job: len(job.stores) + n for job in unit.jobs if n < len(job.counters)}
        flags = [
            register(m, f"point{n}_lane{lane}", request.valid & (lane < request.count) & raised)
            for lane, raised in enumerate(_gathered(m, f"point{n}", unit, storing, outputs, wanted))
        ]
        total = tree(lambda a, b: a + b, flags)
        amounts.append(register(m, f"{unit.name}_overflows{n}", total, counter_shape(len(flags))))
    slot, found = register(m, "slot", request.slot), []
    for index, job in enumerate(unit.jobs):
        if job.counters:
            current = register(m, f"counting_{job.label}", slot == index)
            found += [(name, current, amounts[n]) for n, name in enumerate(job.counters)]
    return found


def _gathered(
    m: Module, name: str, unit: Unit, storing: Piece, outputs: Outputs, wanted: Mapping[Job, int]
) -> list[Any]:
    """The `wanted` output of the job that is finishing now. A narrow tail's words repeat."""
    sources: dict[tuple[SharedTail, int], list[Job]] = {}
    for tail in sorted(outputs, key=lambda tail: len(outputs[tail][0])):
        for job in (job for job in tail.jobs if job in wanted):
            sources.setdefault((tail, tail.jobs[job][wanted[job]]), []).append(job)
    words = [outputs[tail][output] for tail, output in sources]
    if len(words) == 1:
        return words[0]
    rows = {
        unit.jobs.index(job): {f"from{n}": job in own for n, own in enumerate(sources.values())}
        for job in wanted
    }
    coming = table(m, f"{name}_next", storing.next_job, rows)
    merged: list[Any] = [Const(0)]
    for (key, value), own in zip(coming.items(), words, strict=True):
        chosen = register(m, f"{name}_{key}", value)
        merged = [merged[n % len(merged)] | Mux(chosen, word, 0) for n, word in enumerate(own)]
    return merged
