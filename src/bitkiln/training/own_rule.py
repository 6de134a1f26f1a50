"""Loading a learning rule from a user's file."""

import re
import sys
import traceback
import types
from collections.abc import Callable
from contextlib import redirect_stdout
from copy import deepcopy
from functools import lru_cache

from bitkiln.errors import InputError, suggestion
from bitkiln.graph.tracing import Rule, Step
from bitkiln.training.specs import ModelSpec


def own_rule(model: ModelSpec) -> Rule:
    """The function that `model.rule` names, called as `function(step, hidden, **options)`."""
    assert model.rule is not None and model.rule_source is not None
    path, _, name = model.rule.rpartition(":")
    source = model.rule_source

    def rule(step: Step) -> None:
        try:
            with redirect_stdout(sys.stderr):  # a print() must not spoil --json
                _function(path, source, name)(step, model.widths, **deepcopy(model.options))
        except (Exception, SystemExit) as error:  # the user's code can raise anything
            raise _blame(error, path, source, name) from None

    return rule


def _blame(error: BaseException, path: str, source: str, name: str) -> InputError:
    """The error, with the innermost line of the user's file that led to it."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == path]
    problem = f"{type(error).__name__}: {error}".rstrip(": ")
    if isinstance(error, InputError):
        problem = re.sub(rf"^{re.escape(path)}, line \d+: ", "", str(error))
    elif isinstance(error, SyntaxError) and not lines:
        lines, problem = [error.lineno or 1], f"SyntaxError: {error.msg}."
    elif not lines:
        problem = f"{path}: calling {name}(step, hidden, **model.options) failed. {problem}"
    if not lines:
        return InputError(problem)
    code = "".join(source.split("\n")[lines[-1] - 1 : lines[-1]]).strip()
    return InputError(f"{path}, line {lines[-1]}: {problem}\n    {code:.200}")


@lru_cache(maxsize=16)
def _function(path: str, source: str, name: str) -> Callable[..., None]:
    module = sys.modules["bitkiln_rule"] = types.ModuleType("bitkiln_rule")
    module.__file__ = path
    exec(compile(source, path, "exec"), vars(module))
    functions: dict[str, Callable[..., None]] = {
        key: value for key, value in vars(module).items() if callable(value)
    }
    if name not in functions:
        own = [key for key, value in functions.items() if value.__module__ == module.__name__]
        advice = suggestion(name, own) if own else "Define it there."
        raise InputError(f"{path} has no function {name!r}. {advice}")
    return functions[name]
