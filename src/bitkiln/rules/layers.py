"""The parts of a feed-forward network, for the built-in rules and for users' own."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from numpy.typing import ArrayLike

from bitkiln.errors import InputError, suggestion
from bitkiln.graph.tracing import Step, Tensor, where

Activation = Literal["sigmoid", "relu"]


@dataclass(frozen=True)
class Dense:
    """Layer `number`, counted from 1: `z = x @ weight + bias`."""

    number: int
    x: Tensor
    weight: Tensor
    bias: Tensor
    z: Tensor


def dense(step: Step, number: int, x: Tensor, width: int, scale: float | None = None) -> Dense:
    """Weights start uniform within `±scale`, by default Glorot's `sqrt(6 / (inputs + width))`."""
    inputs = x.shape[1]
    limit = math.sqrt(6 / (inputs + width)) if scale is None else scale
    weight = step.state(f"weight{number}", (inputs, width), uniform=limit)
    bias = step.state(f"bias{number}", (1, width), "bias", like=weight)
    z = (x @ weight + bias).quantize(f"preactivation{number}", "preactivation")
    return Dense(number, x, weight, bias, z)


def activate(layer: Dense, activation: Activation) -> Tensor:
    name = f"activation{layer.number}"
    if _is_sigmoid(activation):
        return layer.z.apply("sigmoid", name)
    return where(layer.z > 0, layer.z, 0).quantize(name, "activation")


def through(activation: Activation, h: Tensor, gradient: Tensor) -> Tensor:
    """A gradient with respect to the activations `h`, taken back to their inputs."""
    return gradient * (h * (1 - h)) if _is_sigmoid(activation) else where(h > 0, gradient, 0)


def _is_sigmoid(activation: Activation) -> bool:
    if activation not in (known := get_args(Activation)):
        raise InputError(f"Unknown activation {activation!r}. {suggestion(str(activation), known)}")
    return activation == "sigmoid"


def softmax(z: Tensor) -> Tensor:
    powers, _, share = _softmax_parts(z)
    return (powers * share).quantize("probability", "activation")


def output_error(step: Step, z: Tensor) -> Tensor:
    """Output the prediction, and return the loss's gradient: log loss, or squared error."""
    if step.regression:
        step.output("prediction", z)
        return (z - step.y).quantize("error", "gradient")
    powers, total, share = _softmax_parts(z)
    step.output("prediction", (powers * share).quantize("probability", "activation"))
    # This is probability - y, arranged so that a row sums to zero even though the reciprocal is
    # coarse. Otherwise all scores would drift downwards together until they overflowed.
    return ((powers - step.y * total) * share).quantize("error", "gradient")


def _softmax_parts(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    powers = (z - z.max(1)).apply("exp", "exponential")
    total = powers.sum(1)
    return powers, total, total.apply("reciprocal", "normaliser")


class Descent:
    """Gradient descent on the mean over a batch, with the step's momentum.

    The rate scales the errors and not their outer product, so the update of a weight needs no
    multiplier. The mean's 1/batch is split into a shift and a factor near one that joins the rate.
    """

    def __init__(
        self,
        step: Step,
        name: str = "rate",
        learning_rate: ArrayLike | None = None,
        *,
        weight_cost: float = 0.0,
        with_momentum: bool = True,
    ) -> None:
        rate = step.learning_rate if learning_rate is None else learning_rate
        self._step = step
        self._shift = 0.5 ** (step.batch.bit_length() - 1)
        self._rate = step.coefficient(name, rate * (1 / (self._shift * step.batch)))  # type: ignore[operator]
        self._decay = self._momentum = None
        if weight_cost:
            self._decay = step.coefficient("decay", rate * weight_cost)  # type: ignore[operator]
        if with_momentum and step.momentum.any():
            self._momentum = step.coefficient("momentum", step.momentum)

    def layer(self, layer: Dense, delta: Tensor) -> None:
        """Update a layer from `delta`, the loss's gradient with respect to its `z`."""
        self.affine(f"step{layer.number}", delta, [(layer.x, layer.weight)], layer.bias)

    def affine(
        self, name: str, delta: Tensor, products: list[tuple[Tensor, Tensor]], bias: Tensor
    ) -> None:
        """Update the parameters of `sum(x @ weight for x, weight in products) + bias`."""
        scaled = (self._rate * delta).quantize(name, "gradient")
        for x, weight in products:
            change = (x.T @ scaled) * self._shift
            self._descend(weight, change if self._decay is None else change + self._decay * weight)
        self._descend(bias, scaled.sum(0) * self._shift)

    def _descend(self, parameter: Tensor, change: Tensor) -> None:
        name = parameter.name
        if self._momentum is None:
            change = change.quantize(f"{name}_update", "update", like=parameter)
        else:
            shape = parameter.shape
            velocity = self._step.state(f"{name}_velocity", shape, "velocity", like=parameter)
            change = velocity.update(change + self._momentum * velocity)
        parameter.update(parameter - change)
