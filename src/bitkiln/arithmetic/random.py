"""Counter-based random streams: a draw depends on seed, stream name, step and element alone.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., 2011). Its key is the seed and the
CRC-32 of the stream's name. Its counter is the step and a block number. Each row of a tensor starts
a new block, and a block's 64 bits are cut, lowest first, into slots of 8, 16 or 32 bits. A draw is
the low bits of its slot.
"""

import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

ROUNDS = 20
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
KEY_PARITY = 0x1BD11BDA

Word = TypeVar("Word", bound=Any)


def _rotate(word: Any, by: int) -> Any:
    return (word << by) | (word >> 32 - by)


def threefry_round(
    index: int,
    key: tuple[Word, Word],
    words: tuple[Word, Word],
    rotate: Callable[[Word, int], Word] = _rotate,
) -> tuple[Word, Word]:
    """One round, with the key injections that belong to it, on words that wrap at 32 bits."""
    x, y = words
    if index == 0:
        x, y = x + key[0], y + key[1]
    x = x + y
    y = rotate(y, ROTATIONS[index % 8]) ^ x
    if index % 4 == 3:
        keys, count = (*key, key[0] ^ key[1] ^ KEY_PARITY), index // 4 + 1
        x, y = x + keys[count % 3], y + (keys[(count + 1) % 3] + count)
    return x, y


def threefry(
    key: tuple[Word, Word],
    counter: tuple[Word, Word],
    rotate: Callable[[Word, int], Word] = _rotate,
) -> tuple[Word, Word]:
    for index in range(ROUNDS):
        counter = threefry_round(index, key, counter, rotate)
    return counter


def stream_key(stream: str) -> int:
    return zlib.crc32(stream.encode())


def slot_bits(bits: int) -> int:
    return 8 if bits <= 8 else 16 if bits <= 16 else 32


def blocks_per_row(columns: int, bits: int) -> int:
    return -(-columns * slot_bits(bits) // 64)


def draws(
    seed: int, stream: str, step: int | range, shape: tuple[int, int], bits: int
) -> NDArray[np.int64]:
    """Uniform integers below `2**bits`. Those of several steps come one below another."""
    rows, columns = shape
    per_row = blocks_per_row(columns, bits)
    key_low, key_high = np.array([[seed], [stream_key(stream)]]).astype(np.uint32)
    count = np.array(step).astype(np.uint32).reshape(-1, 1)
    words = threefry((key_low, key_high), (count, np.arange(rows * per_row, dtype=np.uint32)))
    slots = np.stack(words, axis=2).astype("<u4").view(f"<u{slot_bits(bits) // 8}")
    slots = slots.reshape(len(count) * rows, per_row * 64 // slot_bits(bits))
    return slots[:, :columns].astype(np.int64) & (1 << bits) - 1


def permutation(seed: int, stream: str, step: int | range, n: int) -> NDArray[np.int64]:
    """A shuffle of `range(n)` that no library version can change; for several steps, a row each."""
    # The index in the low bits makes the keys distinct, so any sort gives the same order.
    keys = draws(seed, stream, step, (1, n), 31) << 32 | np.arange(n)
    orders = np.asarray(np.sort(keys) & 0xFFFFFFFF)
    return orders if isinstance(step, range) else orders.ravel()


def uniform(seed: int, stream: str, shape: tuple[int, int]) -> NDArray[np.float64]:
    """Uniform in (-1, 1)."""
    return (draws(seed, stream, 0, shape, 32) + 0.5) / 2.0**31 - 1


def normal(seed: int, stream: str, shape: tuple[int, int]) -> NDArray[np.float64]:
    """Mean 0 and variance 1, as a sum of twelve uniforms: a logarithm would differ by machine."""
    total = sum(draws(seed, stream, term, shape, 16) for term in range(12))
    return np.asarray((total + 6) / 2.0**16 - 6)
