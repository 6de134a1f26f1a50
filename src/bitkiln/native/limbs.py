"""Cutting a product of wide integers into the fewest products of 16-bit limbs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from bitkiln.arithmetic.interval import Interval
from bitkiln.native.packing import Limb
from bitkiln.native.product_routines import SUM_ROOM

_INT16 = Interval.of_bits(16, signed=True)
_SPILL_COST = 1.5  # in multiply-adds; limbs rarely reach their worst case
_WIDEST_HALF = 13  # beyond this, folded limbs spill so often that four products are quicker
_WORTH_FOLDING = 4  # uses of an operand's element, to pay for packing a third limb

Places = tuple[tuple[int, int], ...]  # each scale, and sign, with which a sum enters the total
_Cut = list[tuple[Limb, Interval]]


@dataclass(frozen=True)
class LimbPair:
    left: Limb
    right: Limb
    interval: Interval  # of one product
    places: Places


def common_half(operands: Iterable[Interval]) -> int:
    """Where to cut all operands that take two limbs, so that their products share scales."""
    halves = (_size(operand, 2) for operand in operands if operand not in _INT16)
    return max((half for half in halves if half <= _WIDEST_HALF), default=0)


def limb_pairs(left: Interval, right: Interval, half: int, uses: int) -> list[LimbPair]:
    halved = [operand not in _INT16 and _size(operand, 2) <= half for operand in (left, right)]
    if all(halved) and uses >= _WORTH_FOLDING:
        return _karatsuba(left, right, half)
    lefts, rights = (
        [_cut(operand, 2, half)] if in_two else _cuts(operand)
        for operand, in_two in zip((left, right), halved, strict=True)
    )
    return min((_schoolbook(*cuts) for cuts in product(lefts, rights)), key=_cost)


def _schoolbook(left: _Cut, right: _Cut) -> list[LimbPair]:
    return [
        LimbPair(a, b, x * y, ((a.shift + b.shift, 1),)) for (a, x), (b, y) in product(left, right)
    ]


def _karatsuba(left: Interval, right: Interval, half: int) -> list[LimbPair]:
    """The two cross products are the product of the limbs' sums, less the other two products."""
    ((low, x0), (high, x1)), ((_, y0), (_, y1)) = _cut(left, 2, half), _cut(right, 2, half)
    folded = Limb(half, folded=True)
    return [
        LimbPair(folded, folded, (x0 + x1) * (y0 + y1), ((half, 1),)),
        LimbPair(low, low, x0 * y0, ((0, 1), (half, -1))),
        LimbPair(high, high, x1 * y1, ((2 * half, 1), (half, -1))),
    ]


def _cost(pairs: list[LimbPair]) -> float:
    safe_words = SUM_ROOM // (2 * max(pair.interval.magnitude for pair in pairs) or 1)
    if not safe_words:
        return float("inf")
    return 1 if len(pairs) == 1 else len(pairs) * (1 + _SPILL_COST / safe_words)


def _cuts(interval: Interval) -> Iterator[_Cut]:
    """The fewest limbs that hold an operand, and one more: narrower limbs spill less often."""
    fewest = 1 if interval in _INT16 else -(-(interval.signed_bits - 1) // 15)
    return (_cut(interval, count, _size(interval, count)) for count in (fewest, fewest + 1))


def _size(interval: Interval, count: int) -> int:
    return max(-(-(interval.signed_bits - 1) // count), 1)


def _cut(interval: Interval, count: int, size: int) -> _Cut:
    top, low = size * (count - 1), Interval.of_bits(size, signed=False)
    return [
        *((Limb(shift, size), low) for shift in range(0, top, size)),
        (Limb(top), interval >> top),
    ]
