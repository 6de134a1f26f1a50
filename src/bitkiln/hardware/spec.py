"""The `[hardware]` table: the device, the budget, and the array if it is set by hand."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from bitkiln.errors import InputError, suggestion
from bitkiln.hardware.devices import DEVICES, FAMILIES, Device, Family
from bitkiln.schema import Spec

MAX_SIDE = 128

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Limit = Annotated[int, Field(ge=0)] | None


class HardwareSpec(Spec):
    """A `max_*` replaces the device's own number, so it describes a budget or an unlisted part.

    `lanes` is the rows and columns of multiply-accumulate lanes in each engine. With two
    `engines`, the kernels that touch a state of the role `predictor` run on the second.
    """

    device: str = "xczu9eg"
    max_dsp: Limit = None
    max_bram36: Limit = None
    max_lut: Limit = None
    max_ff: Limit = None
    lanes: tuple[Side, Side] | None = None
    engines: Literal[1, 2] = 1
    clock_mhz: Annotated[float, Field(ge=1, le=2000)] | None = None

    @field_validator("device")
    @classmethod
    def _known_device(cls, name: str) -> str:
        if name.lower() not in DEVICES:
            raise InputError(
                f"Unknown device {name!r}. {suggestion(name, DEVICES)} For another part, name one "
                "of its family and set max_dsp, max_bram36, max_lut and max_ff."
            )
        return name.lower()

    @field_validator("lanes", mode="before")
    @classmethod
    def _rows_and_columns(cls, lanes: Any) -> Any:
        if lanes is not None and not (isinstance(lanes, list | tuple) and len(lanes) == 2):
            raise InputError("lanes is [rows, columns], such as [10, 16].")
        return lanes

    @property
    def target(self) -> Device:
        return DEVICES[self.device]

    @property
    def family(self) -> Family:
        return FAMILIES[self.target.family]

    @property
    def budget(self) -> dict[str, int]:
        limits = {name: getattr(self, f"max_{name}") for name in ("dsp", "bram36", "lut", "ff")}
        return {name: getattr(self.target, name) if n is None else n for name, n in limits.items()}
