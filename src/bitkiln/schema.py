"""The base of every table in an experiment file, and its errors in plain words."""

from typing import get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from bitkiln.errors import suggestion


class Spec(BaseModel):
    """Frozen settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def explain(error: ValidationError, root: type[BaseModel]) -> str:
    """The first problem, with the key that has it."""
    # A misspelt key is the likelier cause of a missing one.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    table, keys = root, []
    for part in map(str, problem["loc"]):
        if problem["type"] == "extra_forbidden" and part not in table.model_fields:
            return f"Unknown key {'.'.join([*keys, part])}. {suggestion(part, table.model_fields)}"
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
    wanted = "Input should be a table" if problem["type"] == "model_type" else problem["msg"]
    return f"{key} is {problem['input']!r:.60}. {wanted.replace('Input', 'It', 1)}."
