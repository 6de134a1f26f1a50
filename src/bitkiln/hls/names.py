"""C++ names for a rule's signals, which may be called `class`, `errno` or `total`."""

from collections.abc import Iterable
from itertools import chain, count

from bitkiln.graph import nodes
from bitkiln.graph.lowering import Kernel
from bitkiln.graph.nodes import Named, Node, Quantize, Random, Reduce, State
from bitkiln.graph.program import Program

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
"""
_MACROS = """
    complex errno half i386 linux math_errhandling sched_priority stderr stdin stdout unix
"""
_GENERATED = """
    ap_fixed ap_ufixed bitkiln c choose command counts d dither draw draws first_step from_word
    hls i in int8_t int16_t int32_t int64_t j k less out overflows quantize r receive run seed
    send std step steps to_word total total_t uint8_t uint16_t uint32_t uint64_t word_t
"""
_STEMS: dict[type[Node], str] = {
    nodes.Add: "sum",
    nodes.Sub: "difference",
    nodes.Mul: "product",
    nodes.Matmul: "product",
    nodes.Select: "choice",
}


class Names:
    """One name for each type, array, value and function, the same in training and prediction."""

    def __init__(self, program: Program, kernels: Iterable[Kernel]) -> None:
        self._taken = set(f"{_KEYWORDS} {_MACROS} {_GENERATED}".split())
        named = program.graph.all(Named)
        states = {node.name for node in program.graph.all(State)}
        self.types = {name: self.fresh(name, "_t") for name in dict.fromkeys(n.name for n in named)}
        self._values: dict[Node, str] = {}
        self._locals: dict[tuple[Node, str], str] = {}
        for node in named:
            is_update = isinstance(node, Quantize) and node.name in states
            self._values[node] = self.fresh(node.name + "_next" * is_update)
        self._values |= {draw: self.fresh(draw.stream) for draw in program.graph.all(Random)}
        for stored in (node for kernel in kernels for node in kernel.stores):
            self.of(stored)

    def fresh(self, stem: str, suffix: str = "") -> str:
        options = chain([stem + suffix], (f"{stem}_{n}{suffix}" for n in count(2)))
        name = next(option for option in options if option not in self._taken)
        self._taken.add(name)
        return name

    def of(self, node: Node) -> str:
        """An exact value has no name in the rule, so it is called after its operation."""
        if node not in self._values:
            if isinstance(node, Reduce):
                stem = f"{'row' if node.axis else 'column'}_{node.kind}"
            else:
                stem = _STEMS[type(node)]
            self._values[node] = self.fresh(stem)
        return self._values[node]

    def local(self, node: Node, purpose: str) -> str:
        """A further variable that belongs to a value."""
        if (node, purpose) not in self._locals:
            self._locals[node, purpose] = self.fresh(f"{self.of(node)}_{purpose}")
        return self._locals[node, purpose]
