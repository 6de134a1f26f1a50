"""The processor's peak for 16-bit multiply-accumulates: the engine's innermost loop, alone."""

import ctypes

import numpy as np
from peers import timed

from bitkiln.native.assembly import I32
from bitkiln.native.machine import Machine, compiler_for
from bitkiln.native.memory import Block
from bitkiln.native.product_routines import Tile, multiply

DEPTH = 200_000  # words, for one call to take milliseconds


def macs_per_second():
    """The best of a few calls. Measure it beside the job, since a shared machine's peak varies."""
    machine = Machine.host()
    width, rows = machine.vector_bits // 16, machine.accumulators // 2
    routine = multiply(Tile(I32, width, rows, 2, False, "plain", fresh=True, listed=True))
    run = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int64, ctypes.c_int64)(
        compiler_for(machine).addresses([routine])[routine]
    )
    # The list names the first word over and over, so the operands stay in the nearest cache.
    operands, sums = Block.holding(np.ones(4096, np.int16)), Block(8192)
    words = Block.holding(np.array([DEPTH, *[0] * DEPTH], np.int32))
    values = {"left": operands.address, "right": operands.address, "left_jump": 0}
    values |= {"low": sums.address, "lists": words.address, "rows": rows, "depth": DEPTH}
    arguments = Block.holding(np.array([values[name] for name in routine.parameters], np.int64))
    seconds = min(timed(run, arguments.address, 0)[1] for _ in range(10))
    assert sums.bytes.view(np.int32)[0] == 2 * DEPTH
    return 2 * DEPTH * rows * width / seconds
