"""A multilayer perceptron that learns from true (V0), synthetic (V1) or combined (V2) gradients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from bitkiln.graph.tracing import Step, Tensor
from bitkiln.rules.layers import Activation, Dense, Descent, activate, dense, output_error, through
from bitkiln.schema import Spec

FIRST_SUMS = "first_sums"


class MlpSettings(Spec):
    activation: Activation = "sigmoid"
    gradient: Literal["true", "synthetic", "combined"] = "true"
    combine: Literal["average", "sum"] = "average"
    predictor_target: Literal["true", "bootstrapped"] = "true"
    predictor_rate: Annotated[float, Field(ge=0, le=1e3)] | None = None
    initial_scale: Annotated[float, Field(ge=0, le=1e3)] | None = None


def forward(
    step: Step, hidden: Sequence[int], settings: MlpSettings, given_first_sums: bool = False
) -> list[Dense]:
    """With `given_first_sums`, the host supplies the first layer's `z`, as a state."""
    layers: list[Dense] = []
    for number, width in enumerate((*hidden, step.y.shape[1]), start=1):
        x = activate(layers[-1], settings.activation) if layers else step.x
        layers.append(dense(step, number, x, width, settings.initial_scale))
        if number == 1 and given_first_sums:
            given = step.state(FIRST_SUMS, layers[0].z.shape).quantize("given", "preactivation")
            layers[0] = replace(layers[0], z=given)
    return layers


def mlp(step: Step, hidden: Sequence[int], settings: MlpSettings, weight_cost: float) -> None:
    layers = forward(step, hidden, settings)
    descent = Descent(step, weight_cost=weight_cost)
    true_delta = synthetic_delta = output_error(step, layers[-1].z)
    descent.layer(layers[-1], true_delta)

    for layer, above in zip(layers[-2::-1], layers[:0:-1], strict=True):
        n, h = layer.number, above.x
        true = (true_delta @ above.weight.T).quantize(f"true_gradient{n}", "gradient")
        delta = true_delta = _delta(f"delta{n}", h, true, settings)
        if settings.gradient != "true":
            target = true
            if settings.predictor_target == "bootstrapped" and above is not layers[-1]:
                passed_down = synthetic_delta @ above.weight.T
                target = passed_down.quantize(f"bootstrapped_gradient{n}", "gradient")
            synthetic = _predict_gradient(step, layer, h, target, settings)
            delta = synthetic_delta = _delta(f"synthetic_delta{n}", h, synthetic, settings)
            if settings.gradient == "combined":
                both = (true + synthetic) * (0.5 if settings.combine == "average" else 1)
                delta = _delta(f"combined_delta{n}", h, both, settings)
        descent.layer(layer, delta)


def _delta(name: str, h: Tensor, gradient: Tensor, settings: MlpSettings) -> Tensor:
    return through(settings.activation, h, gradient).quantize(name, "gradient")


def _predict_gradient(
    step: Step, layer: Dense, h: Tensor, target: Tensor, settings: MlpSettings
) -> Tensor:
    """A linear guess at the loss's gradient from activations and label, which learns `target`."""
    n, width = layer.number, h.shape[1]
    m = step.state(f"predictor{n}", (width, width), "predictor", like=layer.weight)
    label = step.state(f"predictor_label{n}", (step.outputs, width), "predictor", like=m)
    bias = step.state(f"predictor_bias{n}", (1, width), "predictor", like=m)
    guess = (h @ m + step.y @ label + bias).quantize(f"synthetic_gradient{n}", "gradient")
    rate = settings.predictor_rate
    if rate is None:
        # Least squares is stable below 2 / |input|**2, and sigmoids keep that under width + 2.
        # ReLUs have no bound, so they get a wide margin.
        rate = (1.5 if settings.activation == "sigmoid" else 0.1) / (width + 2)
    descent = Descent(step, f"predictor_rate{n}", rate, with_momentum=False)
    descent.affine(f"predictor_step{n}", guess - target, [(h, m), (step.y, label)], bias)
    return guess


def loss_gradients(
    step: Step, hidden: Sequence[int], settings: MlpSettings, given_first_sums: bool = False
) -> None:
    """Leave the batch's summed gradient in `*_gradient` states, for an optimiser on the host."""
    layers = forward(step, hidden, settings, given_first_sums)
    step.output("scores", layers[-1].z)
    delta = output_error(step, layers[-1].z)
    for layer in reversed(layers):
        for parameter, gradient in ((layer.weight, layer.x.T @ delta), (layer.bias, delta.sum(0))):
            step.state(f"{parameter.name}_gradient", parameter.shape).update(gradient)
        if layer.number > 1:
            delta = _delta(f"delta{layer.number - 1}", layer.x, delta @ layer.weight.T, settings)


def first_sums(step: Step, hidden: Sequence[int], settings: MlpSettings) -> None:
    step.output("sums", forward(step, hidden, settings)[0].z)


def hidden_features(step: Step, hidden: Sequence[int], settings: MlpSettings) -> None:
    step.output("features", forward(step, hidden, settings)[-1].x)
