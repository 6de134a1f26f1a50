"""The small routines: moving batches, drawing random bits, reducing, and running a tape."""

import math
from functools import cache
from typing import Literal

from bitkiln.arithmetic.random import threefry
from bitkiln.native.assembly import I32, I64, Code, Routine, Type, Value

_FLUSH_SUBNORMALS = 0x8040  # in x86's MXCSR
_SPINS_BEFORE_YIELD = 2000


def lanes_below(first: Value, stop: Value, lanes: int) -> Value:
    """Which of the lanes, numbered from `first`, lie below `stop`."""
    return first.code.vector(I32, range(lanes)) < (stop - first).resized(32).splat(lanes)


@cache
def gather_batch(source: Type, element: Type, width: int) -> Routine:
    """Copy this step's rows of the data into panels. Integers outside `low` to `high` fail."""
    code, vector = Code(), source.times(width)
    data, row_bytes = code["data"].load(I64), code["columns"] * source.bytes
    indices = code["indices"].load(I64) + code.step * code["rows"] * 8
    zero = code.constant(vector, 0)
    with code.loop(code["rows"], carried=[zero, zero]) as rows:
        row = data + indices.load(I64, rows.index * 8) * row_bytes
        # The indices hold one batch more than is run, so that the next is on its way to the cache.
        later = data + indices.load(I64, (rows.index + code["rows"]) * 8) * row_bytes
        target = code["target"] + rows.index * (width * element.bytes)
        with code.loop(code["columns"], width, rows.carried) as columns:
            offset = columns.index * source.bytes
            later.prefetch(offset)
            mask = lanes_below(columns.index, code["columns"], width)
            name = f"llvm.masked.load.{vector.suffix}.p0"
            values = code.call(vector, name, f"ptr {row.pointer(offset)}", "i32 1", mask, zero)
            stored = values if source.is_float else values.resized(element.bits)
            target.store(stored, (columns.index >> width.bit_length() - 1) * code["jump"])
            if not source.is_float:
                columns.carried = [columns.carried[0].min(values), columns.carried[1].max(values)]
        rows.carried = columns.carried
    if source.is_float:
        return code.finish()
    low, high = (
        v.across(how).resized(64) for v, how in zip(rows.carried, ("smin", "smax"), strict=True)
    )
    code["seen"].store(low)
    code["seen"].store(high, 8)
    return code.finish((low < code["low"]) | (high > code["high"]))


@cache
def emit_batch(element: Type, width: int) -> Routine:
    """Append a matrix to an output whose rows are `panels` panels long."""
    code, vector = Code(), element.times(width)
    row_bytes = code["panels"] * vector.bytes
    output = code["output"].load(I64) + code.step * code["rows"] * row_bytes
    with code.loop(code["rows"]) as rows, code.loop(code["panels"]) as panels:
        values = code["source"].load(
            vector, panels.index * code["jump"] + rows.index * vector.bytes
        )
        output.store(values, rows.index * row_bytes + panels.index * vector.bytes)
    return code.finish()


@cache
def draw_slots(slot_bits: int, width: int, lanes: int) -> Routine:
    """Fill `rows` rows of a panel with a stream's random slots, from the block `first` on."""
    code, per_row = Code(), width * slot_bits // 64

    def words(scalar: Value) -> Value:
        return scalar.resized(32).splat(lanes)

    key = words(code["seed"].load(I64)), words(code["stream"])
    step = words(code["first_step"].load(I64) + code.step)
    with code.loop(code["rows"] * per_row, lanes) as blocks:
        flat = words(blocks.index) + code.vector(I32, range(lanes))
        row, within = flat >> per_row.bit_length() - 1, flat & per_row - 1
        block = words(code["first"]) + row * words(code["blocks_per_row"]) + within
        low, high = threefry(key, (step, block), lambda word, by: word.intrinsic("fshl", word, by))
        for n, half in enumerate(low.zipped(high)):
            code["target"].store(half, blocks.index * 8 + n * half.type.bytes)
    return code.finish()


@cache
def reduce_block(
    kind: Literal["sum", "max"], axis: int, element: Type, total: Type, width: int
) -> Routine:
    """Reduce `rows` rows of one panel (axis 0), or each of them across its `columns` (axis 1)."""
    code, row = Code(), element.times(width)
    least = -math.inf if total.is_float else -(1 << total.bits - 1)
    start = code.constant(total.times(width), 0 if kind == "sum" else least)

    def read(offset: Value) -> Value:
        values = code["source"].load(row, offset)
        return values if total.is_float else values.resized(total.bits)

    def combined(a: Value, b: Value) -> Value:
        return a + b if kind == "sum" else a.max(b)

    if axis == 0:
        with code.loop(code["rows"], carried=[start]) as rows:
            rows.carried = [combined(rows.carried[0], read(rows.index * row.bytes))]
        code["target"].store(rows.carried[0])
        return code.finish()
    with code.loop(code["rows"]) as rows:
        with code.loop(code["columns"], width, [start]) as columns:
            panel = columns.index >> width.bit_length() - 1
            values = read(panel * code["jump"] + rows.index * row.bytes)
            values = lanes_below(columns.index, code["columns"], width).choose(values, start)
            columns.carried = [combined(columns.carried[0], values)]
        result = columns.carried[0]
        while (half := result.type.lanes // 2) > 0:
            result = combined(result.shuffle(range(half)), result.shuffle(range(half, 2 * half)))
        code["target"].store(result.shuffle([0] * width), rows.index * start.type.bytes)
    return code.finish()


@cache
def barrier() -> Routine:
    """Wait until all `threads` have arrived, or one of them has raised `abort`."""
    code = Code()
    arrivals, abort = code["arrivals"].pointer(), code["abort"].pointer()
    arrived = code.emit(I64, f"atomicrmw add ptr {arrivals}, i64 1 acq_rel")
    goal = (arrived // code["threads"] + 1) * code["threads"]
    with code.repeat([code.constant(I64, 0)]) as spin:
        with code.when(spin.carried[0] > _SPINS_BEFORE_YIELD):
            code.call(I32, "sched_yield")
        aborted = code.emit(I64, f"load atomic i64, ptr {abort} acquire, align 8").differs(0)
        waiting = code.emit(I64, f"load atomic i64, ptr {arrivals} acquire, align 8") < goal
        spin.carried, spin.index = [spin.carried[0] + 1], waiting & (aborted ^ 1)
    return code.finish(aborted)


@cache
def run_tape(x86: bool) -> Routine:
    """Play the calls from `tape` to `end`, `step` times over, and stop at the first that fails.

    A call is a routine's address, the call's length in bytes, and the routine's arguments.
    """
    code = Code()
    if x86:  # decaying floats would otherwise take a hundred times as long
        control = code["float_control"]
        code.call_void("llvm.x86.sse.stmxcsr", f"ptr {control.pointer()}")
        control.store(control.load(I32) | _FLUSH_SUBNORMALS, 4)
        code.call_void("llvm.x86.sse.ldmxcsr", f"ptr {control.pointer(4)}")
    with code.repeat([code["tape"], code.constant(I64, 0)]) as calls:
        call, step = calls.carried
        routine = call.load(I64).pointer()
        failed = code.emit(Type(1), f"call zeroext i1 {routine}({call + 16}, {step})")
        following = call + call.load(I64, 8)
        finished = following.equals(code["end"])
        step += finished.resized(64, signed=False)
        calls.carried = [finished.choose(code["tape"], following), step]
        calls.index = (step < code.step) & (failed ^ 1)
    with code.when(failed):
        code.lines.append(f"store atomic i64 1, ptr {code['abort'].pointer()} release, align 8")
    if x86:
        code.call_void("llvm.x86.sse.ldmxcsr", f"ptr {control.pointer()}")
    return code.finish(failed)
