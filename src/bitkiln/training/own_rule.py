"""Loading a learning rule from a user's file."""

import sys
import traceback
import types
from collections.abc import Callable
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
            _function(path, source, name)(step, model.widths, **model.options)
        except InputError:
            raise
        except SyntaxError as error:
            raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None
        except Exception as error:  # the user's code can raise anything
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == path]
            place = f"line {lines[-1]}" if lines else f"calling {name}(step, hidden, **options)"
            raise InputError(f"{path}, {place}: {type(error).__name__}: {error}") from None

    return rule


@lru_cache(maxsize=16)
def _function(path: str, source: str, name: str) -> Callable[..., None]:
    module = sys.modules["bitkiln_rule"] = types.ModuleType("bitkiln_rule")
    module.__file__ = path
    exec(compile(source, path, "exec"), vars(module))
    functions = {k: v for k, v in vars(module).items() if isinstance(v, types.FunctionType)}
    if name not in functions:
        raise InputError(f"{path} has no function {name!r}. {suggestion(name, functions)}")
    return functions[name]
