"""A restricted Boltzmann machine, trained by contrastive divergence."""

from typing import Annotated, Literal

from pydantic import Field

from bitkiln.graph.tracing import Step, Tensor, where
from bitkiln.schema import Spec


class RbmSettings(Spec):
    visible: Literal["binary", "gaussian"] = "binary"
    sigma: Annotated[float, Field(ge=1e-3, le=1e3)] = 1.0
    gibbs_steps: Annotated[int, Field(ge=1, le=25)] = 1
    corruption: Literal["none", "zeroing", "gaussian", "salt_and_pepper"] = "none"
    corruption_level: Annotated[float, Field(ge=0, le=1)] = 0.05
    initial_scale: Annotated[float, Field(ge=0, le=1e3)] | None = None


def rbm(step: Step, hidden: int, settings: RbmSettings, weight_cost: float) -> None:
    """Equation 3 of Jiang et al. Hidden states are sampled; the statistics use probabilities."""
    gaussian = settings.visible == "gaussian"
    scale = settings.initial_scale
    if scale is None:
        scale = 0.01 if gaussian else 0.1  # linear units do not saturate, so they start gently
    w = step.state("weight", (step.features, hidden), normal=scale)
    visible_bias = step.state("visible_bias", (1, step.features), "bias", like=w)
    hidden_bias = step.state("hidden_bias", (1, hidden), "bias", like=w)
    precision = 1 / (settings.sigma * settings.sigma) if gaussian else 1.0

    def up(v: Tensor, name: str) -> Tensor:
        total = (v @ w + hidden_bias) * precision
        return total.quantize(f"{name}_input", "preactivation").apply("sigmoid", name)

    def down(h: Tensor, name: str) -> Tensor:
        total = h @ w.T + visible_bias
        if gaussian:
            return total.quantize(name, "visible", like=step.x)
        return total.quantize(f"{name}_input", "preactivation").apply("sigmoid", name)

    v0 = _corrupted(step, settings)
    h0 = h = up(v0, "hidden0")
    for k in range(1, settings.gibbs_steps + 1):
        sample = where(step.random(f"sample{k}", h.shape) < h, 1, 0)
        v = down(sample, f"visible{k}")
        h = up(v, f"hidden{k}")

    rate = step.coefficient("rate", step.learning_rate / step.batch)
    momentum = step.coefficient("momentum", step.momentum) if step.momentum.any() else None

    def ascend(parameter: Tensor, name: str, change: Tensor) -> None:
        if momentum is None:
            change = change.quantize(f"{name}_update", "update", like=parameter)
        else:
            velocity = step.state(f"{name}_velocity", parameter.shape, "velocity", like=parameter)
            change = velocity.update(change + momentum * velocity)
        parameter.update(parameter + change)

    change = rate * (v0.T @ h0 - v.T @ h)
    if weight_cost:
        change -= step.coefficient("decay", step.learning_rate * weight_cost) * w
    ascend(w, "weight", change)
    ascend(visible_bias, "visible_bias", rate * (v0 - v).sum(0))
    ascend(hidden_bias, "hidden_bias", rate * (h0 - h).sum(0))

    features = h0 if v0 is step.x else up(step.x, "features")
    step.output("features", features)
    step.output("reconstruction", down(features, "reconstruction"))


def _corrupted(step: Step, settings: RbmSettings) -> Tensor:
    """The input of the denoising network (dDN)."""
    x, level = step.x, settings.corruption_level
    match settings.corruption:
        case "none":
            return x
        case "zeroing":
            return where(step.random("noise", x.shape) < level, 0, x)
        case "salt_and_pepper":
            draw = step.random("noise", x.shape)
            return where(draw < level / 2, 0, where(draw < level, 1, x))
        case "gaussian":
            # Three uniforms add up to a bell of variance 1/4, and need no table in hardware.
            a, b, c = (step.random(f"noise{n}", x.shape) for n in range(3))
            return (x + (a + b + c - 1.5) * (2 * level)).quantize("corrupted", "visible", like=x)
