"""The base of every table in an experiment file."""

from pydantic import BaseModel, ConfigDict


class Spec(BaseModel):
    """Frozen, hashable settings that refuse unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=False
    )
