"""Planning a kernel's sum of matrix products: which of them share a plane of sums."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from bitkiln.arithmetic.interval import Interval
from bitkiln.graph.integer import Expr, lift, make
from bitkiln.graph.lowering import Kernel
from bitkiln.graph.nodes import Matmul, Node
from bitkiln.graph.program import Program
from bitkiln.graph.tails import term_shift
from bitkiln.native.assembly import I32, Type
from bitkiln.native.limbs import LimbPair, Places, common_half, limb_pairs
from bitkiln.native.packing import Limb
from bitkiln.native.product_routines import SPILL_BITS
from bitkiln.native.tail_routines import Plane

_INT32 = Interval.of_bits(32, signed=True)
_GUESSED_TOTAL = 1 << 30  # leaves a tail room to add to it in 32 bits
WORDS_PER_PLANE = 1 << 15  # beyond this many spills the high plane could overflow


@dataclass(frozen=True)
class Product:
    """The product of one limb of each operand, over the words `start` to `stop` of the depth."""

    node: Matmul
    left: Limb
    right: Limb
    start: int
    stop: int
    interval: Interval


@dataclass(frozen=True)
class Sum:
    """Products that enter the total alike, and so share planes."""

    products: tuple[Product, ...]
    mode: Literal["plain", "guarded", "spilled"]
    low: Plane
    high: Plane | None = None

    @property
    def budget(self) -> int:
        """The largest product of two limbs that keeps a guarded sum within its guess."""
        return _GUESSED_TOTAL // sum(2 * (p.stop - p.start) for p in self.products)


def float_sum(kernel: Kernel, real: Type) -> Sum:
    products = (
        Product(t.node, Limb(negated=t.sign < 0), Limb(), 0, t.node.depth, Interval(0, 0))
        for t in kernel.terms
        if isinstance(t.node, Matmul)
    )
    return Sum(tuple(products), "plain", Plane(real))


def fixed_sums(
    program: Program, kernel: Kernel, known: Mapping[Node, Interval], guess_narrow: bool
) -> tuple[list[Sum], Expr]:
    """The sums, and the kernel's total as an expression of their planes."""
    half = common_half(known[arg] for term in kernel.terms for arg in term.node.args)
    by_places: dict[Places, list[list[Product]]] = {}
    whole = Interval(0, 0)
    for term in kernel.terms:
        assert isinstance(term.node, Matmul)
        left, right = (known[arg] for arg in term.node.args)
        left, shift = left if term.sign > 0 else -left, term_shift(program, kernel, term)
        whole += (left * right).summed(term.node.depth) << shift
        for pair in limb_pairs(left, right, half, min(kernel.shape)):
            places = tuple((shift + scale, sign) for scale, sign in pair.places)
            groups = by_places.setdefault(places, [[]])
            for part in _along_depth(term.node, pair, term.sign < 0):
                if sum(p.stop - p.start for p in [*groups[-1], part]) > WORDS_PER_PLANE:
                    groups.append([])
                groups[-1].append(part)

    sums: list[Sum] = []
    digits: dict[int, Expr] = {}
    for places, groups in by_places.items():
        for group in groups:
            planned, value = _sum(tuple(group), guess_narrow)
            sums.append(planned)
            for scale, sign in places:
                so_far = digits.get(scale, lift(0))
                digits[scale] = so_far + value if sign > 0 else so_far - value
    total = sum((digit << scale for scale, digit in digits.items()), lift(0))
    return sums, total.within(whole)


def _along_depth(node: Matmul, pair: LimbPair, negated: bool) -> Iterator[Product]:
    words, left = -(-node.depth // 2), replace(pair.left, negated=negated)
    for start in range(0, words, WORDS_PER_PLANE):
        stop = min(start + WORDS_PER_PLANE, words)
        terms = min(2 * stop, node.depth) - 2 * start
        yield Product(node, left, pair.right, start, stop, pair.interval.summed(terms))


def _sum(products: tuple[Product, ...], guess_narrow: bool) -> tuple[Sum, Expr]:
    interval = sum((p.interval for p in products), Interval(0, 0))
    low, high = Plane(I32), Plane(I32)
    if interval in _INT32:
        return Sum(products, "plain", low), make("leaf", interval, data=low)
    if guess_narrow:
        guess = Interval(-_GUESSED_TOTAL, _GUESSED_TOTAL)
        return Sum(products, "guarded", low), make("leaf", guess, data=low)
    value = make("leaf", interval >> SPILL_BITS, data=high) << SPILL_BITS
    value += make("leaf", Interval.of_bits(SPILL_BITS, signed=False), data=low)
    return Sum(products, "spilled", low, high), value
