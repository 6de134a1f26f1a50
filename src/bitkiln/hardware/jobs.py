"""Kernels as the hardware sees them: products for an array, and a netlist with ports."""

from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bitkiln.arithmetic.approximations import ComputedSigmoid, Table
from bitkiln.arithmetic.interval import Interval
from bitkiln.errors import InputError
from bitkiln.graph import nodes
from bitkiln.graph.lowering import Kernel, Term, lower
from bitkiln.graph.nodes import Node
from bitkiln.graph.program import Program
from bitkiln.graph.tails import Draw, expand, term_shift
from bitkiln.hardware.gates import Builder, Netlist, hull

MAX_KERNELS = 1000
MAX_TABLE_ENTRIES = 1 << 16


@dataclass(frozen=True)
class Operand:
    """A `vertical` operand is read a piece of a column at a time. Without a node it is all ones."""

    node: Node | None
    vertical: bool = False


@dataclass(frozen=True, eq=False)
class Product:
    """`scale * sum(left[i, k] * right[k, j] for k in range(depth))`, or the largest product."""

    left: Operand
    right: Operand
    depth: int
    scale: int
    largest: bool


@dataclass(frozen=True, eq=False)
class Job:
    """One kernel of the training step or of the prediction pass.

    The inputs of `netlist` are `("total", 0)`, `("coefficient", n)`, `("draw", n)`, and for
    `loads[n]` either `("load", n)` or, if all lanes get the same element, `("broadcast", n)`. Its
    outputs are a value for each of `stores`, then an overflow flag for each of `counters`.
    """

    name: str
    kernel: Kernel
    training: bool
    products: tuple[Product, ...]
    depth: int
    netlist: Netlist
    loads: tuple[Node, ...]
    coefficients: tuple[str, ...]
    streams: tuple[str, ...]
    stores: tuple[Node, ...]
    counters: tuple[str, ...]
    after: tuple[str, ...]

    @property
    def label(self) -> str:
        """The name, as an identifier."""
        return self.name.replace(".", "_")


def jobs(program: Program) -> list[Job]:
    """The jobs of a training step, then those of a prediction."""
    if program.float_format:
        raise InputError(
            f"Hardware needs fixed point, but numerics.default is {program.float_format}. "
            'Set it to a format such as "Q6.13", with sigmoid = "pla1".'
        )
    if not program.graph.updates:
        raise InputError("This rule updates no state, so there is no trainer to build.")
    modes = {True: program.training(), False: program.inference()}
    kernels = {training: lower(mode.graph) for training, mode in modes.items()}
    if (count := sum(map(len, kernels.values()))) > MAX_KERNELS:
        raise InputError(
            f"This rule has {count:,} kernels, and a trainer at most {MAX_KERNELS:,}. "
            "Use fewer layers."
        )
    alike: dict[Hashable, list[Kernel]] = {}
    for training, mode in modes.items():
        for kernel in kernels[training]:
            _check_functions(mode, kernel)
            alike.setdefault(_outline(mode, kernel), []).append(kernel)
    ranges: dict[Kernel, list[Interval]] = {}
    for group in alike.values():
        ranges |= dict.fromkeys(group, _ranges(program, group))
    found = []
    for training, mode in modes.items():
        writer: dict[Node, str] = {}
        readers: dict[Node, list[str]] = {}
        for kernel in kernels[training]:
            after = [writer[node] for node in kernel.reads if node in writer]
            after += [name for state, _ in kernel.updates for name in readers.get(state, ())]
            widened = _widened(mode, kernel, ranges[kernel])
            found.append(job := _job(widened, kernel, training, tuple(dict.fromkeys(after))))
            writer |= dict.fromkeys(kernel.stores, job.name)
            for node in kernel.reads:
                readers.setdefault(node, []).append(job.name)
    return found


def _values(kernel: Kernel) -> list[Node]:
    return [*([kernel.total] if kernel.total else []), *kernel.loads, *kernel.tail]


def _outline(program: Program, kernel: Kernel) -> tuple[Any, ...]:
    """Equal for kernels that do the same sums on values of different ranges."""
    places = {node: place for place, node in enumerate(_values(kernel))}
    return tuple(program.spans[node].frac_bits for node in places), *(
        (
            type(node),
            *(places[arg] for arg in node.args),
            program.fixed(node) if isinstance(node, nodes.Quantize) else None,
            node.value if isinstance(node, nodes.Const) else None,
            program.approximations.get(node),
        )
        for node in kernel.tail
    )


def _ranges(program: Program, alike: Sequence[Kernel]) -> list[Interval]:
    values = zip(*map(_values, alike), strict=True)
    return [hull([program.spans[node].codes for node in same]) for same in values]


def _widened(program: Program, kernel: Kernel, ranges: Sequence[Interval]) -> Program:
    """Otherwise a kernel whose sums are too short to saturate would need a tail of its own."""
    spans = {
        node: replace(program.spans[node], codes=codes)
        for node, codes in zip(_values(kernel), ranges, strict=True)
    }
    return replace(program, spans=ChainMap(spans, program.spans))  # type: ignore[arg-type]


def _check_functions(program: Program, kernel: Kernel) -> None:
    for node in (node for node in kernel.tail if isinstance(node, nodes.Apply)):
        function = program.approximations[node]
        long = isinstance(function, Table) and len(function.entries) > MAX_TABLE_ENTRIES
        if long or isinstance(function, ComputedSigmoid):
            sigmoid = node.function == "sigmoid"
            raise InputError(
                f"The {'exact sigmoid' if sigmoid else node.function} for {node.result.name} "
                f"cannot be built: its table would have over {MAX_TABLE_ENTRIES:,} entries. "
                + (
                    'Set numerics.sigmoid to "pla1", "pla2" or "table".'
                    if sigmoid
                    else "Lower numerics.softmax_table_bits."
                )
            )


def _job(program: Program, kernel: Kernel, training: bool, after: tuple[str, ...]) -> Job:
    tail, builder = expand(program, kernel), Builder()
    loads: dict[Node, int] = {}
    coefficients: dict[str, int] = {}
    streams: dict[str, int] = {}

    def port(source: Any) -> Hashable:
        if source is kernel.total:
            return "total", 0
        if isinstance(source, Draw):
            return "draw", streams.setdefault(source.stream, len(streams))
        if isinstance(source, nodes.Coefficient):
            return "coefficient", coefficients.setdefault(source.name, len(coefficients))
        kind = "broadcast" if source.shape[1] < kernel.shape[1] else "load"
        return kind, loads.setdefault(source, len(loads))

    written = {node: node for node in kernel.stores} | dict(kernel.updates)
    values = [builder.translate(tail.values[node], port) for node in written.values()]
    flags = {}
    for point in tail.points:
        limits = program.fixed(point.node).codes
        if point.rounded.interval not in limits:
            flags[point.node.name] = builder.outside(builder.translate(point.rounded, port), limits)
    products = tuple(_product(program, kernel, term) for term in kernel.terms)
    return Job(
        kernel.name if training else f"predict.{kernel.name}",
        kernel,
        training,
        products,
        sum(product.depth for product in products),
        builder.finish([*values, *flags.values()]),
        tuple(loads),
        tuple(coefficients),
        tuple(streams),
        tuple(written),
        tuple(flags),
        after,
    )


def _product(program: Program, kernel: Kernel, term: Term) -> Product:
    """A reduction is a product with a vector of ones."""
    node, ones = term.node, Operand(None)
    if isinstance(node, nodes.Matmul):
        left = Operand(node.args[0], node.form != "TN")
        right = Operand(node.args[1], node.form == "NT")
    elif node.axis == 0:
        left, right = ones, Operand(node.args[0])
    else:
        left, right = Operand(node.args[0], vertical=True), ones
    largest = isinstance(node, nodes.Reduce) and node.kind == "max"
    return Product(left, right, node.depth, term.sign << term_shift(program, kernel, term), largest)
