"""A compiled plan, and the threads that play its tapes."""

import ctypes
import threading

import numpy as np

from bitkiln.graph.engine import Feed
from bitkiln.graph.program import Arrays
from bitkiln.native.machine import Machine, compiler_for
from bitkiln.native.memory import Block
from bitkiln.native.plan import Plan
from bitkiln.native.routines import run_tape

_ROUTINE = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int64, ctypes.c_int64)


class Player:
    def __init__(self, plan: Plan, machine: Machine) -> None:
        self.plan, driver = plan, run_tape(machine.is_x86)
        addresses = compiler_for(machine).addresses([driver, *plan.routines])
        self._run = _ROUTINE(addresses[driver])
        self._calls = [tape.assembled(addresses) for tape in plan.tapes if tape.calls]
        self._arguments = []
        for thread, calls in enumerate(self._calls):
            arguments = {
                "tape": calls.address,
                "end": calls.address + len(calls.bytes),
                "abort": plan.cells.address("abort"),
                "float_control": plan.cells.address(("float_control", thread)),
            }
            ordered = [arguments[name] for name in driver.parameters]
            self._arguments.append(Block.holding(np.array(ordered, np.int64)))

    def play(self, feed: Feed) -> Arrays | None:
        """The outputs for a feed that has been checked, or None if a guard failed."""
        cells, steps, padded = self.plan.cells, len(feed.rows), {}
        indices = np.empty((steps + 1, feed.rows.shape[1]), np.int64)
        indices[:-1], indices[-1] = feed.rows, 0  # the extra batch is only prefetched
        cells["indices"][0] = indices.ctypes.data
        cells["seed"][0] = feed.seed % (1 << 32)
        cells["first_step"][0] = feed.first_step % (1 << 32)
        cells["abort"][0] = cells["arrivals"][0] = 0
        for name, array in feed.data.items():
            cells["data", name][0] = array.ctypes.data
        for name, matrix in self.plan.outputs.items():
            shape = steps * matrix.shape[0], matrix.panels * matrix.width
            padded[name] = np.empty(shape, matrix.element.dtype)
            cells["output", name][0] = padded[name].ctypes.data
        for tape in self.plan.tapes:
            tape.statistics.clear()
        self._run_threads(steps, (feed, indices, padded))
        if cells["abort"][0]:
            return None
        return {name: padded[name][:, : m.shape[1]] for name, m in self.plan.outputs.items()}

    def _run_threads(self, steps: int, in_use: object) -> None:
        def play(arguments: Block, _keep_alive: object) -> None:
            self._run(arguments.address, steps)

        first, *others = self._arguments
        helpers = [threading.Thread(target=play, args=(each, in_use)) for each in others]
        try:
            for helper in helpers:
                helper.start()
            play(first, in_use)
        except BaseException:  # Ctrl-C must not leave helpers waiting at a barrier
            self.plan.cells["abort"][0] = 1
            raise
        finally:
            for helper in helpers:
                if helper.ident:
                    helper.join()
