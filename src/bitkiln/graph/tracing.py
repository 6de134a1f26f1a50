"""What a learning rule is written against: a `Step`, and the `Tensor`s that it hands out."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Literal, NoReturn, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bitkiln.errors import InputError, suggestion
from bitkiln.graph import nodes
from bitkiln.graph.nodes import FunctionName, Graph, Initial, Node, Shape, Signal
from bitkiln.graph.numerics import Numerics

MAX_ELEMENTS = 1 << 27
_PACKAGE = Path(__file__).parents[1]
_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")


def _refuse(problem: str) -> NoReturn:
    """Blame the line of the user's rule, if one is being traced."""
    frame, place = inspect.currentframe(), ""
    while frame is not None and frame.f_code is not trace.__code__:
        if not place and _PACKAGE not in Path(frame.f_code.co_filename).parents:
            place = f"{frame.f_code.co_filename}, line {frame.f_lineno}: "
        frame = frame.f_back
    raise InputError(place + problem)


def _size(shape: Shape) -> str:
    return f"{shape[0]}×{shape[1]}"


@dataclass(frozen=True)
class Less:
    """The condition `a < b`, for `where`."""

    a: Tensor | float
    b: Tensor | float

    def __bool__(self) -> bool:
        _refuse("A rule cannot branch on a tensor. Use where(a < b, x, y).")


@dataclass(frozen=True, eq=False)
class Tensor:
    """A matrix in a rule. `+`, `-`, `*` and `@` are exact; only `quantize` and `apply` round."""

    step: Step
    node: Node
    transposed: bool = False

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to this class

    def __post_init__(self) -> None:
        if math.prod(self.node.shape) > MAX_ELEMENTS:
            _refuse(
                f"A {_size(self.node.shape)} tensor is over the limit of {MAX_ELEMENTS:,} "
                "elements. Use narrower layers or a smaller batch."
            )

    @property
    def shape(self) -> Shape:
        rows, columns = self.node.shape
        return (columns, rows) if self.transposed else (rows, columns)

    @property
    def name(self) -> str:
        if not isinstance(self.node, nodes.Named):
            _refuse("Only a state, an input or the result of quantize() has a name.")
        return self.node.name

    @property
    def T(self) -> Tensor:
        """The transpose, for one side of `@`."""
        return Tensor(self.step, self.node, not self.transposed)

    def __matmul__(self, other: Tensor) -> Tensor:
        if not isinstance(other, Tensor):
            _refuse("Both sides of @ must be tensors. Keep a fixed matrix in step.state().")
        if self.transposed and other.transposed:
            _refuse("Only one side of @ may be transposed.")
        if self.shape[1] != other.shape[0]:
            _refuse(
                f"Cannot multiply {_size(self.shape)} by {_size(other.shape)}: "
                "the inner sizes differ. Is a .T missing?"
            )
        form: Literal["NN", "NT", "TN"] = (
            "TN" if self.transposed else "NT" if other.transposed else "NN"
        )
        shape = self.shape[0], other.shape[1]
        return Tensor(self.step, nodes.Matmul(shape, (self.node, other.node), form))

    def __add__(self, other: Tensor | float) -> Tensor:
        return _elementwise(nodes.Add, self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return _elementwise(nodes.Sub, self, other)

    def __rsub__(self, other: float) -> Tensor:
        return _elementwise(nodes.Sub, other, self)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return _elementwise(nodes.Mul, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Tensor:
        return 0 - self

    def __truediv__(self, other: float) -> Tensor:
        if not isinstance(other, Real) or other == 0:
            _refuse('Divide by a number other than 0, or multiply by x.apply("reciprocal", ...).')
        return self * (1 / other)

    def __lt__(self, other: Tensor | float) -> Less:
        return Less(self, other)

    def __gt__(self, other: Tensor | float) -> Less:
        return Less(other, self)

    def __bool__(self) -> bool:
        _refuse("A rule cannot branch on a tensor. Use where(a < b, x, y).")

    def __eq__(self, other: object) -> NoReturn:
        _refuse("Tensors compare with < and > only, as in where(a < b, x, y).")

    __le__ = __ge__ = __eq__
    __hash__ = object.__hash__

    def sum(self, axis: int) -> Tensor:
        return self._reduce("sum", axis)

    def max(self, axis: int) -> Tensor:
        return self._reduce("max", axis)

    def quantize(self, name: str, role: str, *, like: Tensor | None = None) -> Tensor:
        """Round here. With no format for the name or the role, use that of the signal `like`."""
        signal = self.step._declare(name, role, like)
        return Tensor(self.step, nodes.Quantize(self.shape, (_node(self),), signal))

    def apply(self, function: FunctionName, name: str, role: str = "activation") -> Tensor:
        """`"sigmoid"`, `"exp"` (of x <= 0) or `"reciprocal"` (of x >= 1), rounded as `name`."""
        if function not in (known := get_args(FunctionName)):
            _refuse(f"Unknown function {function!r}. {suggestion(str(function), known)}")
        signal = self.step._declare(name, role, None)
        applied = nodes.Apply(self.shape, (_node(self),), function, signal)
        return Tensor(self.step, nodes.Quantize(self.shape, (applied,), signal))

    def update(self, value: Tensor) -> Tensor:
        """Make `value`, rounded to this state's format, its next value, and return that."""
        state, new = self.node, _node(value)
        if not isinstance(state, nodes.State):
            _refuse("Only a tensor from step.state() can be updated.")
        if new.shape != state.shape:
            _refuse(f"{state.name} is {_size(state.shape)}, but its update is {_size(new.shape)}.")
        if state in self.step._updates:
            _refuse(f"{state.name} is updated twice. Add the changes up and update it once.")
        self.step._updates[state] = nodes.Quantize(state.shape, (new,), state.signal)
        return Tensor(self.step, self.step._updates[state])

    def _reduce(self, kind: Literal["sum", "max"], axis: int) -> Tensor:
        if axis not in (0, 1):
            _refuse(f"axis is {axis!r}; use 0 (over the rows) or 1 (over the columns).")
        shape = (1, self.shape[1]) if axis == 0 else (self.shape[0], 1)
        return Tensor(self.step, nodes.Reduce(shape, (_node(self),), kind, axis))


def where(condition: Less, then: Tensor | float, otherwise: Tensor | float) -> Tensor:
    """`then` where the condition holds, as in `where(z > 0, z, 0)`."""
    if not isinstance(condition, Less):
        _refuse("The condition of where() must be a < b or a > b, with a tensor on one side.")
    return _elementwise(nodes.Select, condition.a, condition.b, then, otherwise)


def _node(value: Tensor | float) -> Node:
    if isinstance(value, Tensor):
        if value.transposed:
            _refuse(".T is allowed only directly beside @.")
        return value.node
    if not isinstance(value, Real) or not abs(value) < 2.0**32:
        _refuse(
            "Expected a tensor or a number below 2**32. "
            "Pass a schedule, such as step.learning_rate, through step.coefficient()."
        )
    return nodes.Const((1, 1), (), float(value))


def _elementwise(kind: type[Node], *operands: Tensor | float) -> Tensor:
    args = tuple(_node(operand) for operand in operands)
    rows, columns = (max(arg.shape[axis] for arg in args) for axis in (0, 1))
    if any(arg.shape[0] not in (1, rows) or arg.shape[1] not in (1, columns) for arg in args):
        _refuse(f"Shapes {' and '.join(_size(arg.shape) for arg in args)} do not broadcast.")
    step = next(operand.step for operand in operands if isinstance(operand, Tensor))
    return Tensor(step, kind((rows, columns), args))


class Step:
    """One training step, as a rule describes it.

    `x` is the batch. `y` is its one-hot labels or its regression targets. `learning_rate` and
    `momentum` are arrays with a value for each epoch, to be passed through `coefficient`.
    """

    def __init__(
        self,
        *,
        batch: int,
        features: int,
        outputs: int = 0,
        regression: bool = False,
        learning_rate: ArrayLike = 0.1,
        momentum: ArrayLike = 0.0,
    ) -> None:
        self.batch, self.features, self.outputs = batch, features, outputs
        self.regression = regression
        self.learning_rate: NDArray[np.float64] = np.array(learning_rate, np.float64, ndmin=1)
        self.momentum: NDArray[np.float64] = np.array(momentum, np.float64, ndmin=1)
        self._names: set[str] = set()
        self._updates: dict[nodes.State, nodes.Quantize] = {}
        self._outputs: dict[str, nodes.Quantize] = {}
        self.x = Tensor(self, nodes.Input((batch, features), (), self._declare("x", "input", None)))
        target = self._declare("y", "target" if regression else "label", None)
        self._y = Tensor(self, nodes.Input((batch, outputs), (), target, not regression))

    @property
    def y(self) -> Tensor:
        if not self.outputs:
            _refuse("This rule needs labels, but the data has none. Set data.label.")
        return self._y

    def state(
        self,
        name: str,
        shape: Shape,
        role: str = "weight",
        *,
        normal: float | None = None,
        uniform: float | None = None,
        like: Tensor | None = None,
    ) -> Tensor:
        """A matrix kept between steps: zeros, or `normal` (deviation), or within `±uniform`."""
        if normal is not None and uniform is not None:
            _refuse("Give normal or uniform, not both.")
        initial = Initial()
        if normal is not None:
            initial = Initial("normal", normal)
        if uniform is not None:
            initial = Initial("uniform", uniform)
        signal = self._declare(name, role, like)
        return Tensor(self, nodes.State(self._checked(shape), (), signal, initial))

    def coefficient(self, name: str, value: ArrayLike) -> Tensor:
        """A number, or one for each epoch, that can change without new code or new hardware."""
        schedule = np.array(value, np.float64, ndmin=1)
        if schedule.ndim != 1 or not schedule.size or not (np.abs(schedule) < 2.0**32).all():
            _refuse(f"Coefficient {name} must be a number below 2**32, or one for each epoch.")
        signal = self._declare(name, "coefficient", None)
        return Tensor(self, nodes.Coefficient((1, 1), (), signal, schedule))

    def random(self, name: str, shape: Shape) -> Tensor:
        """Uniform in [0, 1), new at every step."""
        self._declare(name, "random", None)
        return Tensor(self, nodes.Random(self._checked(shape), (), name))

    def output(self, name: str, value: Tensor) -> None:
        """What the model gives when it predicts. Supervised rules output `"prediction"`."""
        node = _node(value)
        if not isinstance(node, nodes.Quantize) or node.shape[0] != self.batch:
            _refuse("An output must come from quantize() or apply(), with a row for each example.")
        self._outputs[self._valid(name)] = node

    def _checked(self, shape: Shape) -> Shape:
        sizes = shape if isinstance(shape, tuple | list) else ()
        if len(sizes) != 2 or not all(isinstance(n, int | np.integer) and n > 0 for n in sizes):
            _refuse(f"{shape!r} is not a shape. Give (rows, columns), such as (1, 10).")
        return int(shape[0]), int(shape[1])

    def _valid(self, name: str) -> str:
        # Names end up in Verilog, C++ and file names.
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            _refuse(f"{name!r} is not a valid name. Use lower-case letters, digits and _.")
        if name in Numerics.model_fields:
            _refuse(f"{name!r} is a setting in [numerics]. Choose another name.")
        return name

    def _declare(self, name: str, role: str, like: Tensor | None) -> Signal:
        if self._valid(name) in self._names:
            _refuse(f"The name {name!r} is taken. Give each signal its own.")
        self._names.add(name)
        if like is None:
            return Signal(name, self._valid(role))
        if not isinstance(like, Tensor) or not isinstance(like.node, nodes.Named):
            _refuse("like must be a state, an input or the result of quantize().")
        return Signal(name, self._valid(role), like.node.signal)


Rule = Callable[[Step], None]


def trace(rule: Rule, step: Step) -> Graph:
    rule(step)
    return Graph(dict(step._updates), dict(step._outputs))
