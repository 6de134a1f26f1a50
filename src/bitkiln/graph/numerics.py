"""The `[numerics]` table: which format each role or signal has."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from bitkiln.arithmetic import functions
from bitkiln.arithmetic.approximations import RealFunction
from bitkiln.arithmetic.formats import Float, Format, parse_format
from bitkiln.arithmetic.rounding import Overflow, Rounding
from bitkiln.errors import InputError, suggestion
from bitkiln.graph.nodes import FunctionName, Signal
from bitkiln.schema import Spec

# These may be set even when a rule does not use them, so that one table serves several rules.
STANDARD_ROLES = (
    "input",
    "target",
    "weight",
    "bias",
    "preactivation",
    "activation",
    "gradient",
    "update",
    "velocity",
    "predictor",
    "coefficient",
)

Segment = tuple[float, float, float]


class Numerics(Spec):
    """Any further key is a role or a signal's name, and its value is a format."""

    model_config = ConfigDict(extra="allow")

    default: str = "float64"
    rounding: Rounding = "half_even"
    overflow: Overflow = "saturate"
    sigmoid: Literal["exact", "pla1", "pla2", "table", "segments"] = "exact"
    sigmoid_table_size: Annotated[int, Field(ge=4, le=1 << 16)] = 1024
    sigmoid_segments: Annotated[tuple[Segment, ...], Field(max_length=32)] = ()
    softmax_table_bits: Annotated[int, Field(ge=0, le=12)] = 6
    random_bits: Annotated[int, Field(ge=1, le=32)] = 16
    coefficient_bits: Annotated[int, Field(ge=2, le=31)] = 14

    def __hash__(self) -> int:
        return hash((*self.__dict__.values(), *sorted(self.formats.items())))

    @property
    def formats(self) -> dict[str, str]:
        return dict(self.model_extra or {})

    @property
    def default_format(self) -> Format:
        return self.parse(self.default)

    def parse(self, text: str) -> Format:
        return parse_format(text, self.rounding, self.overflow)

    def chosen(self, signal: Signal) -> Format | None:
        """The format that this table sets for a signal, short of the default."""
        for key in (signal.name, signal.role):
            if key in self.formats:
                return self.parse(self.formats[key])
        return self.chosen(signal.like) if signal.like else None

    def function(self, name: FunctionName) -> RealFunction:
        if name != "sigmoid":
            return functions.exp if name == "exp" else functions.reciprocal
        choices: dict[str, RealFunction] = {
            "exact": functions.sigmoid,
            "pla1": functions.PLA1,
            "pla2": functions.PLA2,
            "table": functions.SampledSigmoid(self.sigmoid_table_size),
            "segments": functions.PiecewiseSigmoid(self.sigmoid_segments),
        }
        return choices[self.sigmoid]

    @model_validator(mode="after")
    def _check_formats(self) -> Self:
        default = self.default_format
        for key, text in self.formats.items():
            known = [*type(self).model_fields, *STANDARD_ROLES]
            try:
                chosen = self.parse(text if isinstance(text, str) else repr(text))
            except InputError as error:
                hint = suggestion(key, known)
                if key not in known and hint.startswith("Did") and not key[-1:].isdigit():
                    raise InputError(f"Unknown key {key!r}. {hint}") from None
                raise InputError(f"{key}: {error}") from None
            if chosen != default and Float in (type(chosen), type(default)):
                raise InputError(
                    f"{key} is {chosen} but default is {default}. A step is all fixed point or "
                    'all one float type; set default to a format such as "Q6.13".'
                )
        return self

    @model_validator(mode="after")
    def _check_sigmoid(self) -> Self:
        if self.sigmoid_table_size & self.sigmoid_table_size - 1:
            raise InputError("sigmoid_table_size must be a power of two.")
        if (self.sigmoid == "segments") != bool(self.sigmoid_segments):
            raise InputError(
                'sigmoid = "segments" and sigmoid_segments = [[limit, slope, offset], ...] '
                "go together. Set both or neither."
            )
        limits = [0.0, *(segment[0] for segment in self.sigmoid_segments)]
        for (start, end), (_, slope, offset) in zip(
            pairwise(limits), self.sigmoid_segments, strict=True
        ):
            if not start < end <= 1024:
                raise InputError("The limits in sigmoid_segments must rise from above 0 to 1024.")
            if abs(slope) > 1024 or not all(0 <= slope * x + offset <= 2 for x in (start, end)):
                raise InputError(f"The segment that ends at {end} strays from a sigmoid's range.")
        return self
