"""Group a graph into kernels: one pass over one shape each, in an order that is safe in place."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from bitkiln.graph import nodes
from bitkiln.graph.nodes import Graph, Matmul, Named, Node, Quantize, Reduce, Shape, State

_STORED_SOURCES = (nodes.Input, nodes.Coefficient, State)


@dataclass(frozen=True)
class Term:
    """A contraction, added to or subtracted from a kernel's total. Its operands are in memory."""

    node: Matmul | Reduce
    sign: int


@dataclass(frozen=True, eq=False)
class Kernel:
    """An optional sum of contractions, an elementwise tail, and stores.

    `total` is the node that the `terms` add up to: one `Reduce`, or any number of `Matmul`s.
    `tail` lists, arguments first, the nodes to compute from it and from the `loads`, which are in
    memory and may broadcast. `stores` go to memory of their own. `updates` overwrite a state in
    place: the kernel reads such a state only at the element that it writes, and no later kernel
    reads it.
    """

    name: str
    shape: Shape
    total: Node | None
    terms: tuple[Term, ...]
    loads: tuple[Node, ...]
    tail: tuple[Node, ...]
    stores: tuple[Node, ...]
    updates: tuple[tuple[State, Quantize], ...]

    @property
    def operands(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(arg for term in self.terms for arg in term.node.args))

    @property
    def reads(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys((*self.operands, *self.loads)))


@dataclass(eq=False)
class _Group:
    shape: Shape
    total: Node | None = None
    roots: list[Node] = field(default_factory=list)
    tail: dict[Node, None] = field(default_factory=dict)
    loads: dict[Node, None] = field(default_factory=dict)
    updates: list[tuple[State, Quantize]] = field(default_factory=list)
    after: dict[_Group, None] = field(default_factory=dict)

    @property
    def operands(self) -> list[Node]:
        return [arg for term in _terms(self.total) for arg in term.node.args]

    @property
    def reads(self) -> list[Node]:
        return [*self.operands, *self.loads]

    def follows(self, other: _Group) -> bool:
        seen, stack = {self}, [self]
        while stack:
            fresh = stack.pop().after.keys() - seen
            seen |= fresh
            stack += fresh
        return other in seen


def lower(graph: Graph) -> tuple[Kernel, ...]:
    """The kernels of one step, in an order in which they may run."""
    totals, roots = _find_roots(graph)
    home: dict[Node, _Group] = {}
    groups: list[_Group] = []
    for root in (node for node in graph.nodes if node in roots):
        own = _Group(root.shape, roots=[root])
        _gather(root, own, totals, roots)
        own.after = {home[node]: None for node in own.reads if node in home}
        home[root] = _merge(own, home) or own
        if home[root] is own:
            groups.append(own)
    for state, new in graph.updates.items():
        _place_update(state, new, home[new], groups)
    wanted = {*graph.outputs.values(), *(node for group in groups for node in group.reads)}
    order = TopologicalSorter({group: group.after for group in groups}).static_order()
    kernels: list[Kernel] = []
    for group in order:
        kernels.append(
            Kernel(
                _name(group, {kernel.name for kernel in kernels}),
                group.shape,
                group.total,
                tuple(_terms(group.total)),
                tuple(group.loads),
                tuple(group.tail),
                tuple(root for root in group.roots if root in wanted),
                tuple(group.updates),
            )
        )
    return tuple(kernels)


def _find_roots(graph: Graph) -> tuple[set[Node], set[Node]]:
    """The sums of contractions, and the values that may have to be in memory."""
    readers = Counter(arg for node in graph.nodes for arg in node.args)
    totals: set[Node] = set()
    roots: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node, Matmul | Reduce):
            totals.add(node)
            roots.update(node.args)
        elif isinstance(node, nodes.Add | nodes.Sub) and all(
            arg in totals
            and not isinstance(arg, Reduce)
            and readers[arg] == 1
            and arg.shape == node.shape
            for arg in node.args
        ):
            totals = totals - set(node.args) | {node}
        if isinstance(node, Quantize) or (node.args and readers[node] > 1):
            roots.add(node)
        if not isinstance(node, Matmul | Reduce):
            roots.update(
                arg
                for arg in node.args
                if arg.shape != node.shape and not isinstance(arg, nodes.Const)
            )
    # A kernel has one accumulator, so where two totals meet, all but one go through memory.
    carries: set[Node] = set()
    for node in graph.nodes:
        inflows = [arg for arg in node.args if arg in carries and arg not in roots]
        roots.update(inflows[1:])
        if node in totals or inflows:
            carries.add(node)
    return totals, {root for root in roots if not isinstance(root, _STORED_SOURCES)}


def _terms(total: Node | None, sign: int = 1) -> list[Term]:
    if total is None:
        return []
    if isinstance(total, Matmul | Reduce):
        return [Term(total, sign)]
    left, right = total.args
    return _terms(left, sign) + _terms(right, -sign if isinstance(total, nodes.Sub) else sign)


def _gather(node: Node, group: _Group, totals: set[Node], roots: set[Node]) -> None:
    """Collect the expression of a group's root, back to the values that are in memory."""
    if isinstance(node, _STORED_SOURCES) or (node in roots and node not in group.roots):
        group.loads[node] = None
    elif node in totals:
        group.total = node
    else:
        for arg in node.args:
            _gather(arg, group, totals, roots)
        group.tail[node] = None


def _merge(own: _Group, home: dict[Node, _Group]) -> _Group | None:
    """Append an elementwise group to the tail of one that feeds it, if that delays nothing."""
    if own.total is not None:
        return None
    for host in own.after:
        if host.shape == own.shape and all(host.follows(other) for other in own.after):
            host.roots += own.roots
            host.tail |= own.tail
            host.loads |= {node: None for node in own.loads if home.get(node) is not host}
            return host
    return None


def _place_update(state: State, new: Quantize, writer: _Group, groups: list[_Group]) -> None:
    """Write in place after every other reader, or else by a copy that waits for them all."""
    readers = [group for group in groups if state in group.reads and group is not writer]
    if state in writer.operands or any(reader.follows(writer) for reader in readers):
        readers.append(writer)
        writer = _Group(state.shape, loads={new: None})
        groups.append(writer)
    writer.updates.append((state, new))
    writer.after |= dict.fromkeys(readers)


def _name(group: _Group, taken: set[str]) -> str:
    named = [root.name for root in group.roots if isinstance(root, Named)]
    if group.updates:
        name = f"update_{group.updates[-1][0].name}"
    elif named:
        name = named[0]
    elif isinstance(group.total, Reduce):
        name = f"{'row' if group.total.axis else 'column'}_{group.total.kind}"
    else:
        name = "product" if group.total else "elementwise"
    candidates = (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3)))
    return next(candidate for candidate in candidates if candidate not in taken)
