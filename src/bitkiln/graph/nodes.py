"""The operations of a step. Every value is a matrix of static shape.

Arithmetic is exact everywhere but in `Quantize` and `Apply`. Elementwise operations broadcast a
dimension of one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, int]
FunctionName = Literal["sigmoid", "exp", "reciprocal"]


@dataclass(frozen=True)
class Signal:
    """A rounding point. Its format goes by name, else role, else `like`, else the default."""

    name: str
    role: str
    like: Signal | None = None


@dataclass(frozen=True)
class Initial:
    """How a state starts: zeros, normal with deviation `scale`, or uniform within `±scale`."""

    distribution: Literal["zeros", "normal", "uniform"] = "zeros"
    scale: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    shape: Shape
    args: tuple[Node, ...]

    def __repr__(self) -> str:
        name = f" {self.signal.name}" if isinstance(self, Named) else ""
        return f"<{type(self).__name__}{name} {self.shape[0]}x{self.shape[1]}>"


@dataclass(frozen=True, eq=False, repr=False)
class Named(Node):
    """A value that has a format of its own."""

    signal: Signal

    @property
    def name(self) -> str:
        return self.signal.name


@dataclass(frozen=True, eq=False, repr=False)
class Input(Named):
    """A batch, one example a row."""

    one_hot: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Coefficient(Named):
    """A scalar that the host sets: a register in hardware. `schedule` has its value by epoch."""

    schedule: NDArray[np.float64]

    def at(self, epoch: int) -> float:
        return float(self.schedule[min(epoch, len(self.schedule) - 1)])


@dataclass(frozen=True, eq=False, repr=False)
class State(Named):
    """Kept between steps. Every read sees the value from the start of the step."""

    initial: Initial


@dataclass(frozen=True, eq=False, repr=False)
class Const(Node):
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Random(Node):
    """Uniform in [0, 1)."""

    stream: str


@dataclass(frozen=True, eq=False, repr=False)
class Matmul(Node):
    """`a @ b` (NN), `a @ b.T` (NT) or `a.T @ b` (TN)."""

    form: Literal["NN", "NT", "TN"]

    @property
    def depth(self) -> int:
        return self.args[0].shape[0 if self.form == "TN" else 1]


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Node):
    """The reduced axis stays, with length one."""

    kind: Literal["sum", "max"]
    axis: int

    @property
    def depth(self) -> int:
        return self.args[0].shape[self.axis]


class Add(Node):
    pass


class Sub(Node):
    pass


class Mul(Node):
    pass


class Select(Node):
    """`x if a < b else y`, for the arguments `a, b, x, y`."""


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Node):
    """A function whose only reader is the `Quantize` of `result`."""

    function: FunctionName
    result: Signal


class Quantize(Named):
    """Round, then handle overflow. Stochastic rounding draws from the stream of its name."""


NodeType = TypeVar("NodeType", bound=Node)


@dataclass(frozen=True, eq=False)
class Graph:
    """`updates` gives a state's next value: a `Quantize` that shares its signal."""

    updates: Mapping[State, Quantize]
    outputs: Mapping[str, Quantize]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Everything that the updates and outputs need, arguments first."""
        return ancestors([*self.outputs.values(), *self.updates.values(), *self.updates])

    def all(self, kind: type[NodeType]) -> list[NodeType]:
        return [node for node in self.nodes if isinstance(node, kind)]


def ancestors(roots: Iterable[Node]) -> tuple[Node, ...]:
    """`roots` and all that they read, arguments first. Deep networks rule out recursion."""
    done: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [arg for arg in stack[-1].args if arg not in done]
        if waiting:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return tuple(done)
