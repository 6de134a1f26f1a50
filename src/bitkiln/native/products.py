"""Planning a kernel's sum of matrix products: limbs, planes of sums, and calls for each block."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Literal

from bitkiln.arithmetic.interval import Interval
from bitkiln.graph.integer import Expr, lift, make
from bitkiln.graph.lowering import Kernel
from bitkiln.graph.nodes import Matmul, Node
from bitkiln.graph.program import Program
from bitkiln.graph.tails import term_shift
from bitkiln.native.assembly import I32, Type
from bitkiln.native.product_routines import SPILL_BITS, Limb
from bitkiln.native.tail_routines import Plane

_INT16 = Interval.of_bits(16, signed=True)
_INT32 = Interval.of_bits(32, signed=True)
_GUESSED_TOTAL = 1 << 30  # leaves a tail room to add to it in 32 bits
_SPILL_COST = 1.5  # in multiply-adds; limbs rarely reach their worst case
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
    """Products that share a scale, and so share planes."""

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
    by_scale: dict[int, list[list[Product]]] = {}
    whole = Interval(0, 0)
    for term in kernel.terms:
        assert isinstance(term.node, Matmul)
        left, right = (known[arg] for arg in term.node.args)
        left, shift = left if term.sign > 0 else -left, term_shift(program, kernel, term)
        whole += (left * right).summed(term.node.depth) << shift
        for part in _products(term.node, left, right, term.sign < 0):
            groups = by_scale.setdefault(shift + part.left.shift + part.right.shift, [[]])
            if sum(p.stop - p.start for p in [*groups[-1], part]) > WORDS_PER_PLANE:
                groups.append([])
            groups[-1].append(part)

    sums, total = [], lift(0)
    for scale, groups in by_scale.items():
        for group in groups:
            interval = sum((p.interval for p in group), Interval(0, 0))
            low, high = Plane(I32), Plane(I32)
            if interval in _INT32:
                sums.append(Sum(tuple(group), "plain", low))
                value = make("leaf", interval, data=low)
            elif guess_narrow:
                sums.append(Sum(tuple(group), "guarded", low))
                value = make("leaf", Interval(-_GUESSED_TOTAL, _GUESSED_TOTAL), data=low)
            else:
                sums.append(Sum(tuple(group), "spilled", low, high))
                value = make("leaf", interval >> SPILL_BITS, data=high) << SPILL_BITS
                value += make("leaf", Interval.of_bits(SPILL_BITS, signed=False), data=low)
            total += value << scale
    return sums, total.within(whole)


def _products(node: Matmul, left: Interval, right: Interval, negated: bool) -> Iterator[Product]:
    words = -(-node.depth // 2)

    def cost(cuts: tuple[list[tuple[Limb, Interval]], ...]) -> float:
        largest = max((a * b).magnitude for (_, a), (_, b) in product(*cuts))
        safe_words = ((1 << 31) - (1 << SPILL_BITS)) // (2 * largest or 1)
        count = len(cuts[0]) * len(cuts[1])
        if not safe_words:
            return float("inf")
        return 1 if count == 1 else count * (1 + _SPILL_COST / safe_words)

    lefts, rights = min(product(_cuts(left, negated), _cuts(right, False)), key=cost)
    for (a, a_range), (b, b_range) in product(lefts, rights):
        for start in range(0, words, WORDS_PER_PLANE):
            stop = min(start + WORDS_PER_PLANE, words)
            terms = min(2 * stop, node.depth) - 2 * start
            yield Product(node, a, b, start, stop, (a_range * b_range).summed(terms))


def _cuts(interval: Interval, negated: bool) -> Iterator[list[tuple[Limb, Interval]]]:
    """The fewest limbs that hold an operand, and one more: narrower limbs spill less often."""
    bits = interval.signed_bits - 1
    fewest = 1 if interval in _INT16 else -(-bits // 15)
    for count in (fewest, fewest + 1):
        size = max(-(-bits // count), 1)
        low = Interval.of_bits(size, signed=False)
        top = size * (count - 1)
        limbs = [(Limb(shift, size, negated), low) for shift in range(0, top, size)]
        yield [*limbs, (Limb(top, 0, negated), interval >> top)]
