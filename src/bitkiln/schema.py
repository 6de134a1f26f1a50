"""The base of every table in an experiment file, and its errors in plain words."""

import re
import reprlib
from typing import Any, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from bitkiln.errors import InputError, suggestion

_IN_TOML_TERMS = {
    "dict_type": "It should be a table",
    "model_type": "It should be a table",
    "list_type": "It should be a list",
    "tuple_type": "It should be a list",
    "string_type": "It should be text in quotes",
}


class Spec(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _numpy_as_plain(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {k: v.tolist() if _from_numpy(v) else v for k, v in table.items()}

    @field_validator("*", mode="wrap")
    @classmethod
    def _no_truth_value_as_number(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        checked = handler(value)
        if _became_number(value, checked):
            raise InputError("Give a number, not true or false.")
        return checked


def _from_numpy(value: Any) -> bool:
    return type(value).__module__ == "numpy" and hasattr(value, "tolist")


def _became_number(given: Any, checked: Any) -> bool:
    if isinstance(given, list | tuple) and isinstance(checked, list | tuple):
        return any(map(_became_number, given, checked))
    return isinstance(given, bool) and not isinstance(checked, bool)


def _other_table(key: str, root: type[BaseModel]) -> str:
    """A suggestion for a key that exists, but not where it was put."""
    homes = [
        f"{name}.{key}"
        for name, field in root.model_fields.items()
        if key in getattr(field.annotation, "model_fields", ())
    ]
    if key in root.model_fields:
        return "Put it at the top, above all tables."
    return f"Did you mean {' or '.join(map(repr, reversed(homes)))}?" if homes else ""


def explain(error: ValidationError, root: type[BaseModel]) -> str:
    """The first problem, with the key that has it."""
    # A misspelt key is the likelier cause of a missing one.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    table = root
    keys: list[str] = []
    for part in map(str, problem["loc"]):
        if problem["type"] == "extra_forbidden" and part not in table.model_fields:
            hint = _other_table(part, root) or suggestion(part, table.model_fields)
            return f"Unknown key {'.'.join([*keys, part])}. {hint}"
        if part not in table.model_fields:
            break
        keys.append(part)
        kind = table.model_fields[part].annotation
        for option in (kind, *get_args(kind)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                table = option
    key = ".".join(keys)
    if problem["type"] == "missing":
        return f"{'data.source' if key == 'data' else key} is missing. Add it to the experiment."
    if problem["type"] == "value_error":
        return f"{key + ': ' if key else ''}{str(problem['ctx']['error']).rstrip('.')}.".replace(
            "?.", "?"
        )
    wanted = _IN_TOML_TERMS.get(problem["type"], problem["msg"]).replace(" after validation", "")
    wanted = re.sub(r"^(Input|Tuple|List|String|Dictionary)\b", "It", wanted)
    given, in_list = problem["input"], any(isinstance(part, int) for part in problem["loc"])
    shown = str(given).lower() if isinstance(given, bool) else reprlib.repr(given)
    return f"{key} {'holds' if in_list else 'is'} {shown}. {wanted}."
