"""The routines that multiply packed operands, a tile at a time in registers.

A *word* is what one lane multiplies at a time: a float, or two 16-bit integers that are neighbours
along the product's depth. Wider integers are cut into 16-bit limbs and multiplied limb by limb.
A tile can skip the words at which all its rows of the left operand are zero.
"""

from dataclasses import dataclass
from functools import cache, reduce
from operator import or_
from typing import Literal, TypeVar

from bitkiln.native.assembly import I16, I32, I64, Code, Routine, Type, Value
from bitkiln.native.routines import lanes_below

SPILL_BITS = 16
_PREFETCH_WORDS = 8
SUM_ROOM = (1 << 31) - (1 << SPILL_BITS)  # what a 32-bit sum can take on top of its kept low bits

Size = TypeVar("Size", int, Value)


@dataclass(frozen=True)
class Tile:
    """How `multiply` works.

    `sums` is `"plain"` for floats and for totals that are proved to fit 32 bits, `"guarded"` if
    they fit while `left peak * right peak <= budget`, and `"spilled"` if the bits above
    `SPILL_BITS` move to a second plane as often as those peaks demand.
    """

    word: Type
    width: int
    rows: int
    vectors: int
    left_transposed: bool
    sums: Literal["plain", "guarded", "spilled"]
    fresh: bool  # start from zero, and not from what the planes hold
    subtract: bool = False  # floats only; integers are negated as they are packed
    listed: bool = False  # visit only the words that `list_words` found
    unpacked: bool = False  # the right operand is a 16-bit matrix, whose rows are paired here

    @property
    def across(self) -> int:
        """Words in a row of a panel of the left operand."""
        return self.width if self.left_transposed or self.word.is_float else self.width // 2

    def left_at(self, code: Code, row: Value, k: Value) -> Value:
        """The address of the left operand's word `k` for a row of the result."""
        down, along = (k, row) if self.left_transposed else (row, k)
        panel, within = along >> self.across.bit_length() - 1, along & self.across - 1
        inside = (down * self.across + within) * self.word.bytes
        return code["left"] + panel * code["left_jump"] + inside


def list_bytes(depth: Size) -> Size:
    """Room for one tile's list: a count, the words, and one that is written past them."""
    return (depth + 2) * I32.bytes


@cache
def list_words(tile: Tile) -> Routine:
    """For each tile, list the words of the depth at which the left operand is not all zeros."""
    code, word = Code(), Type(tile.word.bits)
    together = 1 if tile.left_transposed else tile.across
    with code.loop(code["rows"], tile.rows, [code["lists"]]) as tiles:
        (words,) = tiles.carried
        with code.loop(code["depth"], together, [code.constant(I64, 0)]) as depth:
            (count,), left = depth.carried, tile.left_at(code, tiles.index, depth.index)
            if tile.left_transposed:
                used = left.load(word.times(tile.rows)).differs(0).any()
            else:
                row = word.times(together)
                merged = reduce(or_, (left.load(row, r * row.bytes) for r in range(tile.rows)))
                used = merged.differs(0) & lanes_below(depth.index, code["depth"], together)
            bits = used.cast("bitcast", Type(together)).resized(64, signed=False)
            for n in range(together):  # a zero word's entry is overwritten, which needs no branch
                words.store((depth.index + n).resized(32), (count + 1) * I32.bytes)
                count += bits >> n & 1
            depth.carried = [count]
        (count,) = depth.carried
        words.store(count.resized(32))
        words.store(code.constant(I32, 0), (count + 1) * I32.bytes)  # an empty list is read once
        tiles.carried = [words + list_bytes(code["depth"])]
    return code.finish()


@cache
def multiply(tile: Tile) -> Routine:
    """Add `depth` words of products to `rows` rows of one panel of sums."""
    code = Code()
    vector = tile.word.times(tile.width // 2)
    zero = code.constant(vector, 0)
    places = [(2 * r + v) * vector.bytes for r in range(tile.rows) for v in range(tile.vectors)]
    failed = None
    if tile.sums != "plain":
        largest = code["left_peak"].load(I64) * code["right_peak"].load(I64)
        if tile.sums == "guarded":
            failed = largest > code["budget"]
        else:
            safe_depth = code.constant(I32, SUM_ROOM // 2) // largest.max(1).resized(32)
            safe_depth = safe_depth.resized(64).max(1)

    with code.loop(code["rows"], tile.rows, [code["lists"]]) as tiles:
        (words,) = tiles.carried
        depth = words.load(I32).resized(64) if tile.listed else code["depth"]
        offset = tiles.index * (2 * vector.bytes)
        low = code["low"] + offset
        sums = [zero if tile.fresh else low.load(vector, place) for place in places]
        if tile.sums != "spilled":
            sums = _accumulate(code, tile, tiles.index, words, 0, depth, sums)
        else:
            high = code["high"] + offset
            for place in places if tile.fresh else ():
                high.store(zero, place)
            with code.loop(depth, safe_depth, sums) as runs:
                stop = (runs.index + safe_depth).min(depth)
                sums = _accumulate(code, tile, tiles.index, words, runs.index, stop, runs.carried)
                for place, total in zip(places, sums, strict=True):
                    high.store(high.load(vector, place) + (total >> SPILL_BITS), place)
                runs.carried = [total & (1 << SPILL_BITS) - 1 for total in sums]
            sums = runs.carried
        for place, total in zip(places, sums, strict=True):
            low.store(total, place)
        tiles.carried = [words + list_bytes(code["depth"])]
    if failed is not None:
        with code.when(failed):
            code["alarm"].store(code.constant(I64, 1))
    return code.finish(failed)


def _accumulate(
    code: Code,
    tile: Tile,
    row: Value,
    words: Value,
    start: Value | int,
    stop: Value,
    sums: list[Value],
) -> list[Value]:
    vector, size, across = tile.word.times(tile.width // 2), tile.word.bytes, tile.across
    with code.loop(stop, carried=sums, start=start) as depth:
        k = depth.index
        if tile.listed:
            k = words.load(I32, (k + 1) * I32.bytes).resized(64)
        left = tile.left_at(code, row, k)
        right = code["right"] + k * (2 * vector.bytes)
        if tile.left_transposed:  # every step is on a new cache line
            left.prefetch(_PREFETCH_WORDS * across * size)
        columns = [right.load(vector, v * vector.bytes) for v in range(2)]
        if tile.unpacked:
            even, odd = (row.cast("bitcast", I16.times(tile.width)) for row in columns)
            columns = [half.cast("bitcast", vector) for half in even.zipped(odd)]
        columns = columns[: tile.vectors]
        if tile.subtract:
            columns = [-column for column in columns]
        previous, depth.carried = iter(depth.carried), []
        for r in range(tile.rows):
            word = left.load(tile.word, r * size * (1 if tile.left_transposed else across))
            spread = word.splat(vector.lanes)
            depth.carried += [_multiply_add(spread, column, next(previous)) for column in columns]
    return depth.carried


def _multiply_add(a: Value, b: Value, total: Value) -> Value:
    if total.type.is_float:
        return a.intrinsic("fmuladd", b, total)
    # LLVM turns this portable form into pmaddwd or vpdpwssd on x86, and smlal on Arm.
    halves = I16.times(2 * total.type.lanes)
    products = a.cast("bitcast", halves).resized(32) * b.cast("bitcast", halves).resized(32)
    even, odd = (products.shuffle(range(first, halves.lanes, 2)) for first in (0, 1))
    return total + (even + odd)
