"""Small pieces of circuit, and the library that defines each repeated part once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from amaranth.back import rtlil
from amaranth.hdl import (
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    Instance,
    Module,
    Mux,
    Shape,
    Signal,
    Value,
)
from amaranth.lib.memory import Memory

from bitkiln.arithmetic.interval import Interval

IN_LOGIC = {"logic_block": 1}


def shape_of(interval: Interval) -> Shape:
    return Shape(interval.bits, interval.signed)


def counter_shape(largest: int) -> Shape:
    return Shape(max(largest.bit_length(), 1))


def submodule(parent: Module, name: str) -> Module:
    parent.submodules[name] = child = Module()
    return child


def wire(m: Module, name: str, value: Any, shape: Shape | None = None) -> Signal:
    signal = Signal(shape or Value.cast(value).shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def register(m: Module, name: str, value: Any, shape: Shape | None = None) -> Signal:
    """Data needs no reset."""
    signal = Signal(shape or Value.cast(value).shape(), name=name, reset_less=True)
    m.d.sync += signal.eq(value)
    return signal


def delayed(m: Module, name: str, value: Any, cycles: int) -> Any:
    for cycle in range(cycles):
        value = register(m, f"{name}_{cycle + 1}", value)
    return value


def flag(m: Module, name: str, value: Any, cycles: int = 1) -> Any:
    """A delayed control bit, which a reset clears."""
    for cycle in range(cycles):
        signal = Signal(name=name if cycles == 1 else f"{name}_{cycle + 1}")
        m.d.sync += signal.eq(value)
        value = signal
    return value


def low_bits(value: Any, bits: int) -> Any:
    """Exactly `bits` bits of an unsigned value."""
    value = Value.cast(value)
    return value[:bits] if len(value) >= bits else Cat(value, Const(0, bits - len(value)))


def choose(index: Any, options: Sequence[Any]) -> Any:
    """`options[index]`, as a tree. An index past the end gives any of them."""
    for bit in low_bits(index, (len(options) - 1).bit_length()):
        pairs = (options[n : n + 2] for n in range(0, len(options), 2))
        options = [pair[0] if pair[0] is pair[-1] else Mux(bit, pair[1], pair[0]) for pair in pairs]
    return options[0]


def tree(combine: Callable[[Any, Any], Any], values: Sequence[Any]) -> Any:
    if len(values) <= 1:
        return values[0] if values else Const(0)
    half = len(values) // 2
    return combine(tree(combine, values[:half]), tree(combine, values[half:]))


def any_of(values: Sequence[Any]) -> Any:
    return tree(lambda a, b: a | b, values)


def one_of(options: Sequence[tuple[Any, Any]]) -> Any:
    """The value whose condition holds, or 0. At most one may."""
    return any_of([Mux(condition, value, 0) for condition, value in options])


def below(value: Any, limit: int) -> Any:
    """`value < limit` from runs of bits, since a comparator would take a carry chain."""
    signed = value.shape().signed
    limit += signed << len(value) - 1  # inverting the sign bit makes both sides unsigned
    if not 0 < limit < 1 << len(value):
        return Const(limit > 0)
    bits = value.as_unsigned() ^ signed << len(value) - 1
    result: Any = Const(0)
    start = (limit & -limit).bit_length() - 1
    while start < len(value):
        stop, one = start + 1, limit >> start & 1
        while stop < len(value) and limit >> stop & 1 == one:
            stop += 1
        run = bits[start:stop]
        result, start = (~run.all() | result if one else ~run.any() & result), stop
    return result


def within(word: Any, codes: Interval) -> Any:
    """Whether a word of the host's, signed if `codes` are, is one of them."""
    value = word.as_signed() if codes.signed else word
    return ~below(value, codes.low) & below(value, codes.high + 1)


def table(
    m: Module, name: str, index: Any, rows: Mapping[int, Mapping[str, int]]
) -> dict[str, Any]:
    """The fields of `rows[index]`, which are not negative. A missing row reads as zeros."""
    widths = {key: max(row[key] for row in rows.values()).bit_length() for key in rows[min(rows)]}
    contents = [0] * (1 << len(index))
    for n, row in rows.items():
        for key, width in reversed(widths.items()):
            contents[n] = contents[n] << width | row[key]
    word: Any = Const(contents[0], sum(widths.values()))
    if len(set(contents)) > 1:
        rom = Memory(shape=len(word), depth=len(contents), init=contents, attrs=IN_LOGIC)
        m.submodules[f"{name}_table"] = rom
        port = rom.read_port(domain="comb")
        port.addr.name, port.data.name = f"{name}_index", f"{name}_entry"
        m.d.comb += port.addr.eq(index)
        word = port.data
    fields = {}
    for key, width in widths.items():
        fields[key] = wire(m, f"{name}_{key}", word[:width]) if width else Const(0)
        word = word[width:]
    return fields


def rotated(m: Module, name: str, words: Sequence[Any], amount: Any, count: int) -> list[Signal]:
    """`words[(amount + n) % len(words)]` for `n` below `count`, two cycles later."""
    size = len(words)
    bits = (size - 1).bit_length()
    fine, amount = bits // 2, low_bits(amount, bits)
    coarse = [
        register(m, f"coarse{n}", choose(amount[fine:], [*words[n:], *words[:n]][:: 1 << fine]))
        for n in range(min(count + (1 << fine) - 1, size))
    ]
    rest = register(m, "fine_amount", amount[:fine]) if fine else 0
    return [
        register(
            m, f"{name}_word{n}", choose(rest, [coarse[(n + k) % size] for k in range(1 << fine)])
        )
        for n in range(count)
    ]


Definition = Callable[[Module, dict[str, Signal]], Mapping[str, Any]]


class Library:
    """Amaranth would write a repeated part out each time, which slows every later tool."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.modules: list[str] = []
        self._kinds: dict[Hashable, tuple[str, dict[str, Shape]]] = {}

    def place(
        self, m: Module, name: str, kind: str, define: Definition, inputs: Mapping[str, Any]
    ) -> dict[str, Signal]:
        """Add a copy of the part `kind` to `m`, and give its outputs.

        The first time, `define` builds it from ports that have the shapes of `inputs`.
        """
        if kind not in self._kinds:
            self._define(kind, define, {port: value.shape() for port, value in inputs.items()})
        module, shapes = self._kinds[kind]
        outputs = {port: Signal(shape, name=f"{name}_{port}") for port, shape in shapes.items()}
        m.submodules[name] = Instance(
            module,
            ("i", "aclk", ClockSignal()),
            *(("i", port, value) for port, value in inputs.items()),
            *(("o", port, signal) for port, signal in outputs.items()),
        )
        return outputs

    def _define(self, kind: str, define: Definition, shapes: Mapping[str, Shape]) -> None:
        m = Module()
        m.domains.sync = domain = clock_domain(reset_less=True)
        inputs = {port: Signal(shape, name=port) for port, shape in shapes.items()}
        outputs = {port: wire(m, port, value) for port, value in define(m, inputs).items()}
        module = f"{self.prefix}_{kind}"
        self.add(module, m, {"aclk": domain.clk, **inputs, **outputs})
        self._kinds[kind] = module, {port: signal.shape() for port, signal in outputs.items()}

    def add(self, name: str, m: Module, ports: Mapping[str, Signal]) -> None:
        named = [(port, signal, None) for port, signal in ports.items()]
        self.modules.append(rtlil.convert(m, name, ports=named, emit_src=False))


def clock_domain(*, reset_less: bool) -> ClockDomain:
    domain = ClockDomain("sync", reset_less=reset_less)
    domain.clk.name = "aclk"
    return domain
