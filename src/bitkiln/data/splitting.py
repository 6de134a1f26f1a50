"""Dividing rows into training, validation and test sets."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bitkiln.arithmetic.random import permutation
from bitkiln.data.dataset import Dataset, Layout, Split
from bitkiln.data.labels import decide_task, encode
from bitkiln.data.rows import Rows, chunks
from bitkiln.data.scaling import fit_features, fit_targets
from bitkiln.data.spec import DataSpec
from bitkiln.errors import InputError

DEFAULT_TEST_FRACTION = 0.3


class Counts(NamedTuple):
    """How many rows of the pool go where."""

    test: int
    validation: int
    unused: int
    train: int


def count_rows(spec: DataSpec, rows: int, given_test_rows: int) -> Counts:
    """A given test set joins the pool only if a test fraction is set."""
    if spec.test_fraction is not None:
        rows += given_test_rows
        test = _share(spec.test_fraction, rows)
    else:
        test = 0 if given_test_rows else _share(DEFAULT_TEST_FRACTION, rows)
    validation = _share(spec.validation_fraction, rows - test)
    available = rows - test - validation
    if available < 1:
        raise InputError(
            f"Of {rows:,} rows, none is left for training. "
            "Add rows, or lower data.test_fraction or data.validation_fraction."
        )
    train = spec.rows or available
    if train > available:
        raise InputError(
            f"data.rows is {train:,}, but there are only {available:,} training rows. Lower it."
        )
    return Counts(test, validation, available - train, train)


def _share(fraction: float, rows: int) -> int:
    return max(1, round(fraction * rows)) if fraction else 0


def assemble(spec: DataSpec, rows: Rows, given_test: Rows | None, unit_interval: bool) -> Dataset:
    features, width = rows.features, rows.features.shape[1]
    if given_test and given_test.features.shape[1] != width:
        raise InputError(
            f"{given_test.origin} has {given_test.features.shape[1]:,} features, "
            f"but {rows.origin} has {width:,}. Give both the same columns."
        )
    task = decide_task(rows, spec)
    label_names, targets, test_targets = encode(task, rows, given_test)
    test = Split(given_test.features, test_targets) if given_test else None
    counts = count_rows(spec, len(features), len(test or ()))
    if test and spec.test_fraction is not None:
        features = np.concatenate([features, test.features])
        if targets is not None and test.targets is not None:
            targets = np.concatenate([targets, test.targets])
        test = None

    classes = targets if task == "classification" else None
    parts = _choose(counts, classes, spec.split_seed)
    carved_test, validation, train = _carve(Split(features, targets), *parts)
    target_scaling = None
    if task == "regression" and train.targets is not None:
        target_scaling = fit_targets(train.targets, spec.scaling)
    return Dataset(
        train=train,
        validation=validation or None,
        test=test or carved_test or None,
        scaling=fit_features(train.features, spec.scaling, rows.full_scale, unit_interval),
        target_scaling=target_scaling,
        task=task,
        label_names=label_names,
        feature_names=rows.feature_names,
        layout=Layout(width, len(label_names), task, len(train)),
    )


def _choose(counts: Counts, classes: NDArray[Any] | None, seed: int) -> list[NDArray[np.intp]]:
    """Ascending row numbers for test, validation and training.

    The rows are put in one order and cut, so the test rows do not depend on the later cuts, and
    a smaller `rows` keeps a subset of a larger.
    """
    total = sum(counts)
    if counts.train == total:
        order = np.arange(total)
    else:
        order = np.asarray(permutation(seed, "split", 0, total), dtype=np.intp)
        if classes is not None:
            order = order[_interleave(classes[order])]
    test, validation, _, train = np.split(order, np.cumsum(counts[:3]))
    return [np.sort(part) for part in (test, validation, train)]


def _interleave(classes: NDArray[Any]) -> NDArray[np.intp]:
    """An order in which every stretch has the classes in proportion.

    One row of each class comes at the very end, where the training rows are cut from.
    """
    sizes = np.bincount(classes)
    rank = np.empty(len(classes))
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    rank[np.argsort(classes, kind="stable")] = np.arange(len(classes)) - starts
    size = sizes[classes]
    return np.argsort(np.where(rank == size - 1, 1.0, (rank + 0.5) / size), kind="stable")


def _carve(
    pool: Split, test: NDArray[np.intp], validation: NDArray[np.intp], train: NDArray[np.intp]
) -> tuple[Split, Split, Split]:
    """The three parts. Training rows move up within the pool, so that no second copy is made."""

    def targets(part: NDArray[np.intp]) -> NDArray[Any] | None:
        return None if pool.targets is None else pool.targets[part]

    features = pool.features
    held_out = [Split(features[part], targets(part)) for part in (test, validation)]
    if 2 * len(train) < len(features):
        features = features[train]  # lets go of the pool
    elif len(train) < len(features):
        for at in chunks(features, len(train)):
            features[at] = features[train[at]]
    return held_out[0], held_out[1], Split(features[: len(train)], targets(train))
