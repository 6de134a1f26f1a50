"""Running a program natively: checking its arguments, and mending wrong guesses."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic.formats import Fixed
from bitkiln.arithmetic.interval import Interval
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed, Observed, Outcome, merged
from bitkiln.graph.lowering import lower
from bitkiln.graph.program import Arrays, Program
from bitkiln.native.assembly import Type
from bitkiln.native.machine import Machine
from bitkiln.native.plan import Plan
from bitkiln.native.player import Player
from bitkiln.native.speculation import Guesses

_COUNTER_ROOM = 1 << 31  # a lane of the statistics counts in 32 bits
_WORTH_REPLANNING = 1 << 21  # multiply-adds in a step


class NativeEngine:
    """Gives the reference interpreter's bits in fixed point, whatever the machine or threads."""

    def __init__(self, program: Program, threads: int = 1, machine: Machine | None = None) -> None:
        self._program, self._threads = program, threads
        self._machine = machine or Machine.host()
        self._kernels = lower(program.graph)
        graph = program.graph
        self._inputs = graph.all(nodes.Input)
        read = {arg for node in graph.nodes for arg in node.args}
        # A state that is only written still counts its changes, unless it is float.
        self._states = [s for s in graph.all(nodes.State) if s in read or not program.float_format]
        self._coefficients = graph.all(nodes.Coefficient)
        self._steps = {k: v.step for k, v in program.formats.items() if isinstance(v, Fixed)}
        self._guesses = Guesses(state.name for state in self._states)
        self._players: dict[tuple[Type, ...], Player] = {}  # by the types of the data
        self._lock = threading.Lock()  # a plan's memory serves one call at a time
        products = graph.all(nodes.Matmul)
        self._loose: list[nodes.Quantize] = []
        if self._steps and sum(math.prod(p.shape) * p.depth for p in products) > _WORTH_REPLANNING:
            self._loose = [a for p in products for a in p.args if isinstance(a, nodes.Quantize)]
        largest = max(math.prod(kernel.shape) for kernel in self._kernels)
        self._most_steps = max(_COUNTER_ROOM // largest, 1)

    def run(self, state: Arrays, feed: Feed) -> Outcome:
        if len(feed.rows) > self._most_steps:
            return self._in_halves(state, feed)
        with self._lock:
            feed = self._checked(feed)
            values: dict[nodes.Node, NDArray[Any]]
            values = {node: self._admitted(node, state) for node in self._states}
            values |= {node: self._admitted(node, feed.coefficients) for node in self._coefficients}
            types = {name: Type.of(array.dtype) for name, array in feed.data.items()}
            key, compiling = tuple(types.values()), 0.0
            while True:
                if key not in self._players:
                    started = time.perf_counter()
                    self._players[key] = Player(self._planned(types), self._machine)
                    compiling += time.perf_counter() - started
                plan = self._players[key].plan
                for node, codes in values.items():
                    plan.matrices[node].write(codes)
                if (outputs := self._players[key].play(feed)) is not None:
                    break
                self._widen_first_failure(plan)
            updated = {s.name: plan.matrices[s].read() for s in self._program.graph.updates}
            observed = self._observed(plan)
            self._tighten(observed)
            return Outcome(state | updated, outputs, observed, compiling)

    def _tighten(self, observed: dict[str, Observed]) -> None:
        """After the first call, drop the second limb of operands that are far from needing it."""
        while self._loose:
            node = self._loose.pop()
            seen, chosen = observed[node.name], self._program.fixed(node)
            if self._guesses.tighten(node.name, chosen, max(seen.high, -seen.low) / chosen.step):
                self._players.clear()

    def _planned(self, types: dict[str, Type]) -> Plan:
        return Plan(
            self._program, self._kernels, self._guesses, types, self._machine, self._threads
        )

    def _in_halves(self, state: Arrays, feed: Feed) -> Outcome:
        half = len(feed.rows) // 2
        first = self.run(state, replace(feed, rows=feed.rows[:half]))
        rest = replace(feed, rows=feed.rows[half:], first_step=feed.first_step + half)
        second = self.run(first.state, rest)
        return Outcome(
            second.state,
            {name: np.vstack([rows, second.outputs[name]]) for name, rows in first.outputs.items()},
            merged(first.observed, second.observed),
            first.compile_seconds + second.compile_seconds,
        )

    def _checked(self, feed: Feed) -> Feed:
        """Generated code trusts its addresses, so everything that makes one is checked here."""
        rows, data = np.asarray(feed.rows), {}
        if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "iu":
            raise InputError("rows must be a matrix of integers, with a row for each step.")
        for node in self._inputs:
            array = self._typed(node, feed.data)
            if array.ndim != 2 or (rows.shape[1], array.shape[1]) != node.shape:
                raise InputError(
                    f"{node.name} takes batches of shape {node.shape}, not {rows.shape[1]} rows "
                    f"from an array of shape {array.shape}."
                )
            if rows.min() < 0 or rows.max() >= len(array):
                raise InputError(f"rows must lie within the {len(array)} rows of {node.name}.")
            data[node.name] = np.ascontiguousarray(array)
        return replace(feed, data=data)

    def _typed(self, node: nodes.Named, arrays: Any) -> NDArray[Any]:
        if node.name not in arrays:
            raise InputError(f"No values were given for {node.name}.")
        array, real = np.asarray(arrays[node.name]), self._program.float_format
        if array.dtype.kind not in ("fiu" if real else "iu"):
            raise InputError(f"{node.name} must hold {'numbers' if real else 'integer codes'}.")
        if real:
            return real.encode(array)
        if array.dtype.kind == "u":
            return np.asarray(np.minimum(array, np.uint64(1 << 62)), np.int64)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def _admitted(self, node: nodes.Named, arrays: Any) -> NDArray[Any]:
        array = self._typed(node, arrays)
        if isinstance(node, nodes.Coefficient) and array.size == 1:
            array = array.reshape(1, 1)
        if array.shape != node.shape:
            raise InputError(f"{node.name} must have the shape {node.shape}, not {array.shape}.")
        if not self._program.float_format:
            self._admit_source(node, Interval(int(array.min()), int(array.max())))
        return array

    def _admit_source(self, node: nodes.Named, seen: Interval) -> bool:
        chosen = self._program.fixed(node)
        if seen not in chosen.codes:
            raise InputError(f"{node.name} holds codes that {chosen} cannot represent.")
        return self._admit(node, seen)

    def _admit(self, node: nodes.Named, seen: Interval) -> bool:
        held = self._guesses.admit(node.name, self._program.fixed(node), seen)
        if not held:
            self._players.clear()
        return held

    def _widen_first_failure(self, plan: Plan) -> None:
        """Only the first is to be believed: what follows it was computed from wrong values."""
        for source in self._inputs:
            if not self._admit_source(
                source, Interval(*plan.cells["seen", source.name][:2].tolist())
            ):
                return
        failures = {
            watch.node: Interval(int(seen.low), int(seen.high))
            for tape in plan.tapes
            for watch, seen in tape.statistics.read()
            if watch.guard and Interval(int(seen.low), int(seen.high)) not in watch.guard
        }
        for kernel in self._kernels:
            if plan.cells["alarm", kernel.name][0]:
                self._guesses.wide_totals.add(kernel.name)
                self._players.clear()
                return
            for node in kernel.tail:
                if isinstance(node, nodes.Quantize) and node in failures:
                    self._admit(node, failures[node])
                    return
        raise AssertionError("a guard failed, but every guess holds")

    def _observed(self, plan: Plan) -> dict[str, Observed]:
        observed: dict[str, Observed] = {}
        for tape in plan.tapes:
            found = {}
            for watch, seen in tape.statistics.read():
                step = self._steps.get(watch.node.name, 1.0)
                found[watch.node.name] = Observed(
                    seen.low * step, seen.high * step, seen.overflows, seen.offered, seen.vanished
                )
            observed = merged(observed, found)
        return observed
