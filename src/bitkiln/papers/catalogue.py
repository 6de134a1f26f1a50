"""The shipped study files. A file is named after its paper, and its first line describes it."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from bitkiln.errors import InputError, suggestion

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Study:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def group(self) -> str:
        return self.name.partition("-")[0]

    @property
    def description(self) -> str:
        return self.path.read_text("utf-8").partition("\n")[0].removeprefix("# ")

    def changes(self, setting: Literal["quick", "sample"]) -> dict[str, Any]:
        """The keys that a smaller setting changes."""
        tables = tomllib.loads((_HERE / f"{setting}.toml").read_text("utf-8"))
        return dict(tables.get(self.name, {}))


def studies(name: str | None = None) -> list[Study]:
    """The study of this name, all those of a group such as "thesis", or all there are."""
    shipped = [Study(path) for path in sorted((_HERE / "studies").glob("*.toml"))]
    if name is None:
        return shipped
    found = [study for study in shipped if name.lower() in (study.name, study.group)]
    if not found:
        known = sorted({word for study in shipped for word in (study.group, study.name)})
        raise InputError(f"{name} is neither a paper nor a study. {suggestion(name, known)}")
    return found
