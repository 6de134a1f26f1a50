"""Deciding what labels mean, and turning them into targets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data.cells import folded
from bitkiln.data.limits import MAX_CLASSES
from bitkiln.data.rows import Rows
from bitkiln.data.spec import DataSpec, Task
from bitkiln.errors import InputError

_CHOOSE = 'Set data.task = "classification" or "regression".'


def decide_task(rows: Rows, spec: DataSpec) -> Task:
    """The task that was asked for or is evident. Where either could be meant, refuse."""
    if spec.task == "unlabelled" or (spec.task == "auto" and rows.labels is None):
        return "unlabelled"
    if rows.labels is None:
        raise InputError(
            f"{spec.task.title()} needs labels. Name those of {rows.origin} in data.label."
        )
    text, columns = rows.labels.dtype == object, rows.labels.shape[1]
    if text and (spec.task == "regression" or columns > 1):
        raise InputError(f"Regression needs numbers, but {_subject(rows)} are text.")
    if columns > 1 and spec.task != "regression":
        one_hot = np.isin(rows.labels, (0, 1)).all() and (rows.labels.sum(axis=1) == 1).all()
        if one_hot or spec.task == "classification":
            raise InputError(
                f"Classes go in one column, but {_subject(rows)} have {columns}"
                f"{', one-hot' if one_hot else ''}. "
                'Give the class of each row, or set data.task = "regression".'
            )
        return "regression"
    if spec.task != "auto":
        return spec.task
    if text:
        _check_class_names(rows, rows.labels)
    return "classification" if text or rows.has_classes else _judge_numbers(rows, rows.labels)


def _judge_numbers(rows: Rows, labels: NDArray[Any]) -> Task:
    values, counts = np.unique(labels.astype(np.float64), return_counts=True)
    distinct, whole = len(values), bool((values == np.floor(values)).all())
    if whole:
        numbered = values[0] in (0, 1) and values[-1] - values[0] == distinct - 1
        if distinct <= 2 or (distinct <= 10 and len(labels) >= 3 * distinct):
            return "classification"
        if numbered and distinct <= 32 and counts.min() >= 5 and counts.max() <= 2 * counts.min():
            return "classification"
        if not numbered and distinct > 32 and len(labels) < 3 * distinct:
            return "regression"
    elif distinct > 32 or len(labels) < 2 * distinct:
        return "regression"
    raise InputError(
        f"Cannot tell whether {_subject(rows)} are classes or quantities: there are "
        f"{distinct:,} different values, from {_name(values[0])} to {_name(values[-1])}. {_CHOOSE}"
    )


def _check_class_names(rows: Rows, labels: NDArray[Any]) -> None:
    seen: dict[str, str] = {}
    names = sorted(set(labels[:, 0]))
    if len(names) > 20 and len(labels) < 2 * len(names):
        raise InputError(
            f"Most of {_subject(rows)} differ, such as {names[0][:40]!r}, so they are hardly "
            'classes. Write quantities as plain numbers, or set data.task = "classification".'
        )
    for name in names:
        key = folded(name).rstrip(".")
        if len(name) > 1 and seen.setdefault(key, name) != name:
            raise InputError(
                f"Both {seen[key]!r} and {name!r} are among {_subject(rows)}. "
                'Spell them alike, or set data.task = "classification" to keep them apart.'
            )


def encode(
    task: Task, train: Rows, test: Rows | None
) -> tuple[tuple[str, ...], NDArray[Any] | None, NDArray[Any] | None]:
    """The label names, and the targets of `train` and of `test`."""
    if task == "unlabelled" or train.labels is None:
        return (), None, None
    columns = train.labels.shape[1]
    if test and (test.labels is None or test.labels.shape[1] != columns):
        raise InputError(f"{test.origin} needs labels like those of {train.origin}.")
    if task == "regression":
        numbered = tuple(f"target {index + 1}" for index in range(columns))
        names = train.label_columns or numbered
        return names, _quantities(train), _quantities(test) if test else None
    names, targets = _classes(train)
    if len(names) < 2:
        raise InputError(
            f"Classification needs at least two classes, but {_subject(train)} are all "
            f"{names[0]!r}: there is only one class."
        )
    if test is None:
        return names, targets, None
    test_names, test_targets = _classes(test)
    index = {name: position for position, name in enumerate(names)}
    if unknown := [name for name in test_names if name not in index]:
        raise InputError(
            f"{test.origin} has the class {unknown[0]!r}, which no row of {train.origin} has. "
            "Correct its spelling or remove those rows."
        )
    return names, targets, np.array([index[name] for name in test_names], np.int32)[test_targets]


def _quantities(rows: Rows) -> NDArray[np.float64]:
    if rows.labels is None or rows.labels.dtype == object:
        raise InputError(f"Regression needs numbers, but {_subject(rows)} are text.")
    return rows.labels.astype(np.float64, order="C")


def _classes(rows: Rows) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """The sorted class names, and each row's index among them."""
    assert rows.labels is not None
    column = rows.labels[:, 0]
    if column.dtype == object:
        index = {name: position for position, name in enumerate(sorted(set(column)))}
        values, codes = list(index), np.fromiter(map(index.get, column), np.int32, len(column))
    else:
        distinct, inverse = np.unique(column, return_inverse=True)
        values, codes = distinct.tolist(), inverse.astype(np.int32)
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"There are {len(values):,} classes among {_subject(rows)}, and the limit is "
            f'{MAX_CLASSES:,}. Check data.label, or set data.task = "regression".'
        )
    return tuple(map(_name, values)), codes


def _name(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _subject(rows: Rows) -> str:
    column = f" {rows.label_columns[0]!r}" if len(rows.label_columns) == 1 else ""
    return f"the labels{column} of {rows.origin}"
