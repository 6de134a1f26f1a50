"""Random draws in hardware: Threefry pipelines that the tails of a unit share."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Shape, Signal

from bitkiln.arithmetic import random
from bitkiln.hardware.design import Design
from bitkiln.hardware.rtl.parts import (
    Library,
    choose,
    delayed,
    low_bits,
    register,
    submodule,
    table,
)
from bitkiln.hardware.rtl.walkers import piece_walker
from bitkiln.hardware.timing import Run
from bitkiln.hardware.units import SharedTail

_WORD = Shape(32)


def draws(
    parent: Module,
    library: Library,
    design: Design,
    runs: Sequence[Run],
    now: Signal,
    seed: Signal,
    step: Signal,
) -> dict[SharedTail, list[list[Signal]]]:
    """For each tail, stream and lane, the draw that arrives together with the tail's loads."""
    unit, bits = runs[0].unit, design.program.numerics.random_bits
    if not design.generators(unit):
        return {}
    m, runs = submodule(parent, "random"), [run for run in runs if run.job.streams]
    piece = piece_walker(m, "draw", now, runs, lambda run: run.first_draw)
    request, slot_bits = piece.request, random.slot_bits(bits)
    place_bits = (64 // slot_bits - 1).bit_length()

    per_row = [random.blocks_per_row(run.job.kernel.shape[1], bits) for run in runs]
    stride = table(m, "row", request.slot, {n: {"blocks": b} for n, b in enumerate(per_row)})
    most = max(blocks * run.job.kernel.shape[0] for blocks, run in zip(per_row, runs, strict=True))
    row_start = Signal(most.bit_length(), name="row_start", reset_less=True)
    with m.If(request.valid & (piece.group == 0)):
        m.d.sync += row_start.eq(Mux(request.row == 0, 0, row_start + stride["blocks"]))
    job, column = register(m, "job", request.slot), register(m, "column", request.column)

    blocks = []
    for n in range(design.generators(unit)):
        rows = {}
        for index, run in enumerate(runs):
            stream, offset = divmod(n, random.blocks_per_row(run.walk.lanes, bits))
            name = run.job.streams[stream % len(run.job.streams)]
            rows[index] = {"key": random.stream_key(name), "offset": offset}
        own = table(m, f"generator{n}", job, rows)
        inputs = {
            "seed": seed,
            "step": step,
            "stream": register(m, f"stream{n}", own["key"], _WORD),
            "block": register(
                m, f"block{n}", row_start + column[place_bits:] + own["offset"], _WORD
            ),
        }
        blocks.append(library.place(m, f"generator{n}", "threefry", _threefry, inputs)["bits"])

    place = delayed(m, "place", low_bits(column, place_bits), random.ROUNDS + 1)
    found: dict[SharedTail, list[list[Signal]]] = {}
    for number, tail in enumerate(unit.tails):
        lanes, found[tail] = design.tail_lanes[tail], []
        each = random.blocks_per_row(lanes, bits)
        for stream in range(tail.streams):
            joined = Cat(blocks[stream * each : (stream + 1) * each])
            slots = [joined[low : low + bits] for low in range(0, len(joined), slot_bits)]
            which = place[(lanes - 1).bit_length() :]
            found[tail].append(
                [
                    register(m, f"tail{number}_draw{stream}_{n}", choose(which, slots[n::lanes]))
                    for n in range(lanes)
                ]
            )
    return found


def _threefry(m: Module, ports: dict[str, Signal]) -> dict[str, Any]:
    """A round a cycle. The seed holds still, but the stream may change with every block."""
    words: Any = (ports["step"], ports["block"])
    stream = ports["stream"]
    for n in range(random.ROUNDS):
        x, y = random.threefry_round(
            n, (ports["seed"], stream), words, lambda word, by: word[:32].rotate_left(by)
        )
        words = register(m, f"x{n}", x, _WORD), register(m, f"y{n}", y, _WORD)
        stream = register(m, f"stream{n}", stream)
    return {"bits": Cat(words)}
