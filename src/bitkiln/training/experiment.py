"""An experiment: its tables, and how it is read from a file and changed from the command line."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from copy import deepcopy
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from bitkiln.data import DataSpec
from bitkiln.data.spec import NAMED_SOURCES
from bitkiln.errors import InputError, suggestion
from bitkiln.graph.numerics import Numerics
from bitkiln.hardware.spec import HardwareSpec
from bitkiln.schema import Spec, explain
from bitkiln.training.specs import ModelSpec, TrainSpec
from bitkiln.training.start_spec import StartSpec
from bitkiln.training.study_specs import SearchSpec, SweepSpec

_MAX_FILE_BYTES = 1 << 20
_EXAMPLES = files("bitkiln") / "experiments"
_PATH_KEY = re.compile(
    r"(?:sweep\.grid\.|sweep\.variants\..+\.)?(data\.(?:source|test)|model\.(?:weights|rule))"
)
_DEEPEST_PATH = 8
# Setting one of these keys takes the place of the other.
_RIVALS = {
    "model.rule": "rule_source",
    "pretrain.epochs": "steps",
    "pretrain.steps": "epochs",
    "train.epochs": "steps",
    "train.steps": "epochs",
}


class Experiment(Spec):
    name: Annotated[str, Field(max_length=200)] = "experiment"
    seed: Annotated[int, Field(ge=0, lt=1 << 32)] = 0
    data: DataSpec
    model: ModelSpec = ModelSpec()
    start: StartSpec = StartSpec()
    pretrain: TrainSpec = TrainSpec()
    train: TrainSpec = TrainSpec()
    numerics: Numerics = Numerics()
    hardware: HardwareSpec = HardwareSpec()
    sweep: SweepSpec = SweepSpec()
    search: SearchSpec = SearchSpec()

    def __hash__(self) -> int:
        return hash((self.name, self.seed, self.data, self.numerics))

    @model_validator(mode="after")
    def _only_a_dbn_pretrains(self) -> Self:
        if self.model.kind != "dbn" and self.pretrain.model_dump(exclude_defaults=True):
            raise InputError('[pretrain] is for model.kind = "dbn". Use [train] here.')
        return self

    def to_toml(self, *, defaults: bool = True) -> str:
        import tomli_w

        tables = self.model_dump(
            mode="json",
            exclude_none=True,
            exclude_defaults=not defaults,
            exclude={"model": {"rule_source"}} | ({} if self.model.kind == "dbn" else _PRETRAIN),
        )
        if self.model.weights and "activation" in self.model.model_fields_set:
            tables["model"]["activation"] = self.model.activation  # some weights need it said
        return tomli_w.dumps({key: value for key, value in tables.items() if value != {}})


_PRETRAIN: dict[str, Any] = {"pretrain": True}

ExperimentSource = Experiment | Mapping[str, Any] | str | os.PathLike[str]
Overrides = Mapping[str, Any] | Iterable[str] | None


def examples() -> dict[str, str]:
    """The text of each experiment shipped with the package, by name."""
    found = sorted(_EXAMPLES.iterdir(), key=lambda entry: entry.name.removesuffix(".toml"))
    return {
        entry.name.removesuffix(".toml"): entry.read_text("utf-8")
        for entry in found
        if entry.name.endswith(".toml")
    }


def load_experiment(source: ExperimentSource, overrides: Overrides = None) -> Experiment:
    """Read a TOML file, an example's name or a mapping, and apply `overrides`.

    Those are `{"train.batch": 20}` or `["train.batch=20"]`. Paths in a file are relative to that
    file, and all others to the working folder.
    """
    if isinstance(source, Experiment):
        if not overrides:
            return source
        tables = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        tables = deepcopy(dict(source))
    else:
        tables = _read(os.fspath(source))
    for key, value in _pairs(overrides):
        _assign(tables, key, value)
    _anchor(tables, Path.cwd())
    try:
        experiment = Experiment.model_validate(tables)
    except ValidationError as error:
        raise InputError(explain(error, Experiment)) from None
    model = experiment.model
    if model.rule and model.rule_source is None:
        model = model.model_copy(update={"rule_source": _text(Path(model.rule.rpartition(":")[0]))})
        experiment = experiment.model_copy(update={"model": model})
    return experiment


def _read(name: str) -> dict[str, Any]:
    path = Path(name)
    if path.is_file():
        text = _text(path)
    elif name in examples():
        text = examples()[name]
    else:
        raise InputError(f"{name} is neither a file nor an example. {suggestion(name, examples())}")
    try:
        tables = {"name": path.stem} | tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
        raise InputError(f"{name} is not valid TOML: {error}.") from None
    _anchor(tables, path.parent)
    return tables


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 MB, too long for an experiment or a rule.")
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _anchor(tables: dict[str, Any], base: Path, prefix: str = "") -> None:
    """Make paths absolute. Whatever has the wrong type is left for validation to explain."""
    for name, value in tables.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and key.count(".") < _DEEPEST_PATH:
            _anchor(value, base, f"{key}.")
        elif (found := _PATH_KEY.fullmatch(key)) and isinstance(value, list):
            tables[name] = [_anchored(found[1], item, base) for item in value]
        elif found:
            tables[name] = _anchored(found[1], value, base)


def _anchored(key: str, value: Any, base: Path) -> Any:
    if key == "model.rule" and callable(value):
        raise InputError('model.rule names a function in a file, like "my_rule.py:my_function".')
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    if "\0" in text:
        raise InputError(f"{key} holds a null character. Remove it.")
    if key == "model.rule" and not text.rpartition(":")[0].endswith(".py"):
        raise InputError(f'model.rule is {text!r}. Write it like "my_rule.py:my_function".')
    if not text or (key == "data.source" and text.lower() in NAMED_SOURCES):
        return text.lower()
    return os.path.abspath(base / os.path.expanduser(text))  # noqa: PTH100, PTH111


def _pairs(overrides: Overrides) -> Iterable[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for setting in [overrides] if isinstance(overrides, str) else overrides or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as train.epochs=5, not {setting!r}.")
        try:
            yield key.strip(), tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            yield key.strip(), text.strip()  # a bare word, such as Q6.13


def _assign(tables: dict[str, Any], key: str, value: Any) -> None:
    """A value of None removes the key."""
    # The keys of a sweep's grid hold dots themselves.
    *parents, last = key.split(".", 2 if key.startswith("sweep.grid.") else -1)
    for parent in parents:
        tables = tables.setdefault(parent, {})
        if not isinstance(tables, dict):
            raise InputError(f"Cannot set {key}: {parent} is not a table.")
    tables.pop(_RIVALS.get(key, ""), None)
    tables[last.strip('"')] = deepcopy(value)
    if value is None:
        del tables[last.strip('"')]
