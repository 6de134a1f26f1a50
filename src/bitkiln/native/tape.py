"""One thread's share of a step, as a flat list of calls with all their arguments worked out."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from bitkiln.graph.engine import Observed
from bitkiln.native.assembly import Routine, Type
from bitkiln.native.memory import Block, round_up
from bitkiln.native.tail_routines import WATCH_SLOT, Watch

_CELL = 64  # a cache line each, so that threads do not contend


class Cells:
    """Named 64-bit variables that the host and the routines share."""

    def __init__(self) -> None:
        self._blocks: dict[Hashable, tuple[Block, Any]] = {}

    def address(self, name: Hashable) -> int:
        if name not in self._blocks:
            block = Block(_CELL)
            self._blocks[name] = block, block.bytes.view(np.int64)
        return self._blocks[name][0].address

    def __getitem__(self, name: Hashable) -> Any:
        self.address(name)
        return self._blocks[name][1]


class Tape:
    def __init__(self, watches: int) -> None:
        self.calls: list[tuple[Routine, list[int]]] = []
        self.statistics = Statistics(watches)
        self._pool: dict[Hashable, Block] = {}
        self._allocated: list[Block] = []  # earlier calls still point into outgrown blocks
        self._owners: dict[str, dict[Hashable, int]] = {}

    def call(self, routine: Routine, **arguments: int) -> None:
        """Arguments that the routine does not read are ignored."""
        self.calls.append((routine, [arguments[name] for name in routine.parameters]))

    def next_kernel(self) -> None:
        """Later kernels reuse the scratch memory, which keeps it in the cache."""
        self._owners.clear()

    def scratch(self, owner: Hashable, purpose: str, size: int) -> int:
        owners = self._owners.setdefault(purpose, {})
        key = purpose, owners.setdefault(owner, len(owners))
        if key not in self._pool or len(self._pool[key].bytes) < size:
            self._pool[key] = Block(round_up(size, 1 << 14))
            self._allocated.append(self._pool[key])
        return self._pool[key].address

    def assembled(self, addresses: Mapping[Routine, int]) -> Block:
        words: list[int] = []
        for routine, arguments in self.calls:
            words += [addresses[routine], 8 * (len(arguments) + 2), *arguments]
        return Block.holding(np.array(words, np.int64))


class Statistics:
    """The vectors of all watches in one array, so that a call reads them in a few operations."""

    _SLOTS = 5

    def __init__(self, capacity: int) -> None:
        self._block = Block(capacity * self._SLOTS * WATCH_SLOT)
        self._cleared = np.zeros((capacity, self._SLOTS, WATCH_SLOT), np.uint8)
        self._rows: dict[Watch, int] = {}
        self._by_type: dict[Type, list[Watch]] = {}

    def address(self, watch: Watch) -> int:
        if watch not in self._rows:
            row = self._rows[watch] = len(self._rows)
            self._by_type.setdefault(watch.element, []).append(watch)
            dtype = watch.element.dtype
            most = np.inf if watch.element.is_float else np.iinfo(dtype).max
            self._cleared[row, :2].view(dtype)[:] = [[most], [-most - 1]]
        return self._block.address + self._rows[watch] * self._SLOTS * WATCH_SLOT

    def clear(self) -> None:
        self._block.bytes[:] = self._cleared.ravel()

    def read(self) -> list[tuple[Watch, Observed]]:
        """With ranges in codes. A watch that saw nothing is left out."""
        found = []
        table = self._block.bytes.reshape(self._cleared.shape)
        for element, watches in self._by_type.items():
            rows = table[[self._rows[watch] for watch in watches]]
            ends = rows[:, :2].view(element.dtype)
            counts = rows[:, 2:].view(np.uint32).sum(axis=2, dtype=np.int64).tolist()
            lows, highs = ends[:, 0].min(axis=1).tolist(), ends[:, 1].max(axis=1).tolist()
            for watch, low, high, (overflows, offered, kept) in zip(
                watches, lows, highs, counts, strict=True
            ):
                if low <= high:
                    found.append((watch, Observed(low, high, overflows, offered, offered - kept)))
        return found
