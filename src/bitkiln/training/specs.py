"""The `[model]`, `[train]` and `[pretrain]` tables."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, field_validator, model_validator

from bitkiln.errors import InputError
from bitkiln.rules.mlp import MlpSettings
from bitkiln.rules.rbm import RbmSettings
from bitkiln.schema import Spec

MAX_LAYERS = 64
MAX_WIDTH = 1 << 16
MAX_EPOCHS = 1_000_000
MAX_STEPS = (1 << 32) - 1  # the random streams count steps in 32 bits

Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]
Share = Annotated[float, Field(ge=0, lt=1)]


class ModelSpec(MlpSettings, RbmSettings):
    kind: Literal["mlp", "rbm", "dbn"] = "mlp"
    hidden: Annotated[tuple[Width, ...], Field(max_length=MAX_LAYERS)] | None = None
    weights: str | None = None
    """A file of starting weights."""
    rule: str | None = None
    """`file.py:function`, in place of the built-in rule."""
    options: dict[str, JsonValue] = Field(default={})
    """Keyword arguments for that function."""
    rule_source: str | None = Field(default=None, repr=False)
    """The file's text, read when the experiment is loaded, so that it travels with it."""

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_width_as_list(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int) else value

    @property
    def widths(self) -> tuple[int, ...]:
        if self.hidden is not None:
            return self.hidden
        return (128,) if self.kind == "rbm" else (128, 64)

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        mlp_keys, rbm_keys = set(MlpSettings.model_fields), set(RbmSettings.model_fields)
        foreign = {"mlp": rbm_keys - mlp_keys, "rbm": mlp_keys - rbm_keys, "dbn": {"activation"}}
        unused = mlp_keys | rbm_keys if self.rule else foreign[self.kind] | {"options"}
        for key in sorted(unused):
            if getattr(self, key) != type(self).model_fields[key].default:
                owner = "a rule of your own" if self.rule else f"kind = {self.kind!r}"
                raise InputError(f"{key} has no effect on {owner}. Remove it.")
        if self.kind == "rbm" and len(self.widths) != 1:
            raise InputError('An RBM has one hidden layer. For a stack, set kind = "dbn".')
        if self.kind == "dbn" and (self.rule or self.weights or not self.widths):
            raise InputError("A DBN needs a hidden layer, and takes neither rule nor weights.")
        return self


class TrainSpec(Spec):
    """What is left unset gets a default that suits the model; see `stages.resolved`."""

    method: Literal["sgd", "cg"] | None = None
    batch: Annotated[int, Field(ge=1, le=1 << 16)] | None = None
    epochs: Annotated[int, Field(ge=0, le=MAX_EPOCHS)] | None = None
    steps: Annotated[int, Field(ge=0, le=MAX_STEPS)] | None = None
    learning_rate: Annotated[float, Field(ge=0, le=1e6)] | None = None
    rate_schedule: Literal["constant", "linear", "exponential"] = "constant"
    rate_decay: Annotated[float, Field(gt=0, le=1)] = 0.9
    rate_decay_epochs: Annotated[int, Field(ge=1)] = 1
    momentum: Share | None = None
    initial_momentum: Share | None = None
    initial_momentum_epochs: Annotated[int, Field(ge=0)] = 5
    weight_cost: Annotated[float, Field(ge=0, le=1)] | None = None
    early_stop: bool | None = None
    patience: Annotated[int, Field(ge=1)] = 10
    line_searches: Annotated[int, Field(ge=1, le=1000)] = 3
    top_layer_epochs: Annotated[int, Field(ge=0)] = 5
    evaluate_every: Annotated[int, Field(ge=0)] | None = None
    """Steps between points of the curves. Unset: each epoch. 0: only at the start and the end."""
    numerics: dict[str, JsonValue] = Field(default={})
    """Keys of `[numerics]` that differ in this stage."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise InputError("epochs and steps both give the length. Keep one of them.")
        return self

    def learning_rates(self, epochs: int) -> NDArray[np.float64]:
        assert self.learning_rate is not None
        epoch = np.arange(1 if self.rate_schedule == "constant" else epochs)
        if self.rate_schedule == "exponential":
            # Repeated products are the same on every machine; pow() need not be.
            decays = (epoch % self.rate_decay_epochs == 0) & (epoch > 0)
            return np.asarray(
                self.learning_rate * np.cumprod(np.where(decays, self.rate_decay, 1.0))
            )
        return np.asarray(self.learning_rate * (1 - epoch / epochs))

    def momenta(self, epochs: int) -> NDArray[np.float64]:
        early = 0 if self.initial_momentum is None else min(self.initial_momentum_epochs, epochs)
        return np.array([self.initial_momentum] * early + [self.momentum], np.float64)
