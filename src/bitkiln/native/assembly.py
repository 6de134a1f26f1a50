"""Writing LLVM routines as text, with Python operators on their values.

Text is several times quicker to make than llvmlite's object tree, and doubles as the cache key.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Type(NamedTuple):
    """An integer or float of `bits`; a vector of them if `lanes` is not 0."""

    bits: int
    lanes: int = 0
    is_float: bool = False

    def __str__(self) -> str:
        element = {32: "float", 64: "double"}[self.bits] if self.is_float else f"i{self.bits}"
        return f"<{self.lanes} x {element}>" if self.lanes else element

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Type:
        return cls(8 * dtype.itemsize, is_float=dtype.kind == "f")

    def times(self, lanes: int) -> Type:
        return Type(self.bits, lanes, self.is_float)

    @property
    def bytes(self) -> int:
        return self.bits // 8 * max(self.lanes, 1)

    @property
    def dtype(self) -> str:
        return f"{'float' if self.is_float else 'int'}{self.bits}"

    @property
    def suffix(self) -> str:
        """How an intrinsic's name spells this type."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.is_float else 'i'}{self.bits}"


I8, I16, I32, I64 = Type(8), Type(16), Type(32), Type(64)


def _operator(
    integer: str, real: str = "", *, swap: bool = False
) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        return self.code.emit(self.type, f"{real if self.type.is_float else integer} {a}, {b.name}")

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """Integers are signed and wrap. Addresses are 64-bit integers."""

    code: Code
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = _operator("add", "fadd")
    __radd__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __rsub__ = _operator("sub", "fsub", swap=True)
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator("", "fdiv")
    __rtruediv__ = _operator("", "fdiv", swap=True)
    __floordiv__ = _operator("udiv")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr")

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __lt__(self, other: Value | float) -> Value:
        return self.compare("fcmp olt" if self.type.is_float else "icmp slt", other)

    def __gt__(self, other: Value | float) -> Value:
        return self.like(other) < self

    def differs(self, other: Value | int) -> Value:
        return self.compare("icmp ne", other)

    def equals(self, other: Value | int) -> Value:
        return self.compare("icmp eq", other)

    def compare(self, test: str, other: Value | float) -> Value:
        return self.code.emit(Type(1, self.type.lanes), f"{test} {self}, {self.like(other).name}")

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def choose(self, then: Value, otherwise: Value | float) -> Value:
        return self.code.emit(then.type, f"select {self}, {then}, {then.like(otherwise)}")

    def min(self, other: Value | float) -> Value:
        """A NaN in `self` stays."""
        if self.type.is_float:
            return (self > other).choose(self.like(other), self)
        return self.intrinsic("smin", other)

    def max(self, other: Value | float) -> Value:
        if self.type.is_float:
            return (self < other).choose(self.like(other), self)
        return self.intrinsic("smax", other)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        return self.code.call(
            self.type, f"llvm.{name}.{self.type.suffix}", self, *map(self.like, others)
        )

    def across(self, operation: str) -> Value:
        """Combine the lanes of an integer vector."""
        name = f"llvm.vector.reduce.{operation}.{self.type.suffix}"
        return self.code.call(self.type.times(0), name, self)

    def any(self) -> Value:
        return self.across("or")

    def resized(self, bits: int, *, signed: bool = True) -> Value:
        if bits == self.type.bits:
            return self
        if bits < self.type.bits and self.type.bytes > 64:
            # One permutation narrows two registers; LLVM spends three instructions on a `trunc`.
            parts = self.type.bits // bits
            pieces = self.cast("bitcast", Type(bits, self.type.lanes * parts))
            return pieces.shuffle(range(0, pieces.type.lanes, parts))
        how = "trunc" if bits < self.type.bits else "sext" if signed else "zext"
        return self.cast(how, Type(bits, self.type.lanes))

    def cast(self, how: str, target: Type) -> Value:
        return self.code.emit(target, f"{how} {self} to {target}")

    def splat(self, lanes: int) -> Value:
        single = self.type.times(1)
        first = self.code.emit(single, f"insertelement {single} poison, {self}, i32 0")
        return first.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        mask = self.code.vector(I32, picks)
        return self.code.emit(
            self.type.times(len(picks)), f"shufflevector {self}, {other or self}, {mask}"
        )

    def zipped(self, other: Value) -> list[Value]:
        """The lanes of this vector and `other` in turn, as two vectors."""
        size = self.type.lanes
        picks = [n // 2 + n % 2 * size for n in range(2 * size)]
        return [self.shuffle(picks[:size], other), self.shuffle(picks[size:], other)]

    def load(self, kind: Type, offset: Value | int = 0) -> Value:
        """Read at this address plus `offset` bytes."""
        return self.code.emit(kind, f"load {kind}, ptr {self.pointer(offset)}, align 1")

    def store(self, value: Value, offset: Value | int = 0) -> None:
        self.code.lines.append(f"store {value}, ptr {self.pointer(offset)}, align 1")

    def prefetch(self, offset: Value | int) -> None:
        self.code.call_void(
            "llvm.prefetch.p0", f"ptr {self.pointer(offset)}", "i32 0", "i32 3", "i32 1"
        )

    def pointer(self, offset: Value | int = 0) -> str:
        base = self.code.emit(I64, f"inttoptr {self} to ptr").name
        return self.code.emit(I64, f"getelementptr i8, ptr {base}, {self.like(offset)}").name


@dataclass
class Loop:
    """Assign to `carried` in the body; after the loop it holds the final values."""

    index: Value
    carried: list[Value]


@dataclass(frozen=True)
class Routine:
    """`i1 routine(i64 arguments, i64 step)`, true if one of its guards failed.

    `arguments` is the address of one 64-bit integer for each of `parameters`.
    """

    body: str
    declarations: frozenset[str]
    parameters: tuple[str, ...]


class Code:
    """A routine being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.step = Value(self, I64, "%step")
        self._parameters: dict[str, Value] = {}
        self._block, self._count = "entry", 0

    def __getitem__(self, parameter: str) -> Value:
        if parameter not in self._parameters:
            self._parameters[parameter] = Value(self, I64, f"%p{len(self._parameters)}")
        return self._parameters[parameter]

    def finish(self, failed: Value | None = None) -> Routine:
        prologue = ["entry:", "%arguments = inttoptr i64 %address to ptr"]
        for n in range(len(self._parameters)):
            prologue += [
                f"%a{n} = getelementptr i64, ptr %arguments, i64 {n}",
                f"%p{n} = load i64, ptr %a{n}",
            ]
        body = "\n".join([*prologue, *self.lines, f"ret {failed or 'i1 false'}"])
        return Routine(body, frozenset(self.declarations), tuple(self._parameters))

    def emit(self, kind: Type, instruction: str) -> Value:
        name = f"%{self._fresh()}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, kind, name)

    def call(self, kind: Type, function: str, *args: Value | str) -> Value:
        """An argument given as text starts with its type."""
        types = (str(a.type) if isinstance(a, Value) else a.rpartition(" ")[0] for a in args)
        self.declarations.add(f"declare {kind} @{function}({', '.join(types)})")
        return self.emit(kind, f"call {kind} @{function}({', '.join(map(str, args))})")

    def call_void(self, function: str, *args: str) -> None:
        types = ", ".join(arg.rpartition(" ")[0] for arg in args)
        self.declarations.add(f"declare void @{function}({types})")
        self.lines.append(f"call void @{function}({', '.join(args)})")

    def constant(self, kind: Type, number: float) -> Value:
        if kind.is_float:
            text = "0x" + struct.pack(">d", np.dtype(kind.dtype).type(number)).hex()
        else:
            half = 1 << kind.bits - 1
            text = str((int(number) + half) % (2 * half) - half)
        return Value(self, kind, f"splat ({kind.times(0)} {text})" if kind.lanes else text)

    def vector(self, element: Type, numbers: Sequence[int]) -> Value:
        listed = ", ".join(f"i{element.bits} {number}" for number in numbers)
        return Value(self, element.times(len(numbers)), f"<{listed}>")

    @contextmanager
    def loop(
        self,
        stop: Value,
        step: Value | int = 1,
        carried: Sequence[Value] = (),
        start: Value | int = 0,
    ) -> Iterator[Loop]:
        """Count from `start` while below `stop`. The body always runs at least once."""
        with self.repeat([stop.like(start), *carried]) as outer:
            loop = Loop(outer.carried[0], outer.carried[1:])
            yield loop
            following = loop.index + step
            outer.carried, outer.index = [following, *loop.carried], following < stop

    @contextmanager
    def repeat(self, carried: Sequence[Value] = ()) -> Iterator[Loop]:
        """Run the body again while the condition that it assigns to `index` holds."""
        before, body = self._block, self._fresh()
        self.lines.append(f"br label %{body}")
        self._begin(body)
        place = len(self.lines)
        phis = [Value(self, value.type, f"%{self._fresh()}") for value in carried]
        loop = Loop(self.constant(Type(1), 0), list(phis))
        yield loop
        self.lines[place:place] = [
            f"{phi.name} = phi {phi.type} [{first.name}, %{before}], [{last.name}, %{self._block}]"
            for phi, first, last in zip(phis, carried, loop.carried, strict=True)
        ]
        after = self._fresh()
        self.lines.append(f"br {loop.index}, label %{body}, label %{after}")
        self._begin(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self._fresh(), self._fresh()
        self.lines.append(f"br {condition}, label %{then}, label %{after}")
        self._begin(then)
        yield
        self.lines.append(f"br label %{after}")
        self._begin(after)

    def _begin(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self._block = block

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"
