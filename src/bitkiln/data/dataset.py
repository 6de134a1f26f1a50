"""A data set as training sees it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data.scaling import Scaling
from bitkiln.data.spec import Task


@dataclass(frozen=True)
class Layout:
    """The sizes that a model is built for."""

    features: int
    outputs: int
    """Classes, regression targets, or 0 without labels."""
    task: Task
    train_rows: int


@dataclass(frozen=True, eq=False)
class Split:
    """Rows in the order of their source."""

    features: NDArray[Any]
    """(rows, features), unscaled, C-contiguous, in a compact dtype."""
    targets: NDArray[Any] | None
    """int32 class indices (rows,), or unscaled float64 (rows, outputs), or None."""

    def __len__(self) -> int:
        return len(self.features)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Raw rows, and the scaling that was fitted on the training rows."""

    train: Split
    validation: Split | None
    test: Split | None
    scaling: Scaling
    target_scaling: Scaling | None
    task: Task
    label_names: tuple[str, ...]
    """The classes in index order, or the target columns."""
    feature_names: tuple[str, ...] | None
    layout: Layout

    def training_values(self) -> dict[str, tuple[NDArray[Any], Scaling]]:
        """The raw values that training scales: the features `x`, and a regression's targets `y`."""
        found = {"x": (self.train.features, self.scaling)}
        if self.train.targets is not None and self.target_scaling is not None:
            found["y"] = self.train.targets, self.target_scaling
        return found

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the rows in each split, the scalings and the label names."""
        scalings = [each and each.to_json() for each in (self.scaling, self.target_scaling)]
        digest = hashlib.sha256(json.dumps([self.task, self.label_names, scalings]).encode())
        for split in (self.train, self.validation, self.test):
            for array in (None, None) if split is None else (split.features, split.targets):
                if array is None:
                    digest.update(b"absent")
                    continue
                stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
                digest.update(f"{stored.dtype.str}{stored.shape}".encode())
                digest.update(stored.data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        splits = {"training": self.train, "validation": self.validation, "test": self.test}
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items() if split)
        return f"<Dataset: {self.task}, {self.layout.features:,} features; {sizes} rows>"
