"""Choosing a table's feature and label columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from bitkiln.data.cells import folded, text
from bitkiln.data.spec import DataSpec
from bitkiln.errors import InputError


@dataclass(frozen=True)
class Wanted:
    """What a caller wants of a source."""

    spec: DataSpec
    feature_names: tuple[str, ...] | None = None
    """These features in this order; otherwise every column that has no other role."""
    labelled: bool = True
    """Read the labels; otherwise pass over them where they are present."""
    width: int | None = None
    """The number of features, where it is known."""


class Names:
    """The names of columns or arrays. Columns without names go by number: 1, 2, ... or -1."""

    def __init__(self, origin: str, names: Sequence[str] | int, noun: str = "column") -> None:
        self.origin, self.noun = origin, noun
        self.given = not isinstance(names, int)
        self.all = tuple(map(str, range(1, names + 1)) if isinstance(names, int) else names)
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.all):
            self._exact[name].append(position)
            self._loose[folded(name) if self.given else str(position - len(self.all))] += [position]

    def matches(self, name: str) -> list[int]:
        return self._exact.get(text(name)) or self._loose.get(folded(name), [])

    def find(self, name: str, role: str) -> int:
        found = self.matches(name)
        if len(found) > 1:
            raise self.repeated(name)
        if found:
            return found[0]
        if not self.given:
            hint = f'Its columns have no names: count from "1" to "{len(self.all)}", or use "-1".'
        elif close := get_close_matches(name, self.all, n=1):
            hint = f"Did you mean {close[0]!r}?"
        else:
            hint = f"It has {self.listed()}."
        raise InputError(f"{self.origin} has no {self.noun} {name!r} ({role}). {hint}")

    def listed(self) -> str:
        shown = [repr(name[:40]) for name in self.all if name]
        return ", ".join(shown if len(shown) <= 10 else [*shown[:6], "…", *shown[-3:]]) or "none"

    def repeated(self, name: str) -> InputError:
        return InputError(f"{self.origin} has several {self.noun}s named {name!r}. Rename them.")


def choose_columns(names: Names, wanted: Wanted) -> tuple[list[int], list[int]]:
    """The positions of the features and of the labels. Columns named "" are never chosen."""
    spec = wanted.spec
    first_reading = wanted.width is None
    labels = [names.find(name, "data.label") for name in spec.label_columns if wanted.labelled]
    if wanted.feature_names is not None and names.given:
        features = [names.find(name, "a feature in training") for name in wanted.feature_names]
        _refuse_repeats(names, (names.all[position] for position in features))
        return features, labels
    features = [position for position, name in enumerate(names.all) if name]
    if not labels and not names.given and len(features) == wanted.width:
        return features, labels

    if first_reading:
        for name in (*spec.ignore, *spec.label_columns):
            if not names.matches(name):
                names.find(name, "data.ignore" if name in spec.ignore else "data.label")
    others = {at for name in (*spec.ignore, *spec.label_columns) for at in names.matches(name)}
    features = [at for at in features if at not in others and not _is_index(names, at)]
    if not features:
        raise InputError(f"{names.origin} has no feature columns. Its columns: {names.listed()}.")
    _refuse_repeats(names, (names.all[position] for position in features))
    return features, labels


def _is_index(names: Names, position: int) -> bool:
    """What pandas calls its own row numbers, once they have been saved."""
    return names.all[position] in ("Unnamed: 0", "__index_level_0__")


def _refuse_repeats(names: Names, chosen: Iterable[str]) -> None:
    for name, count in Counter(chosen).items():
        if count > 1:
            raise names.repeated(name)
