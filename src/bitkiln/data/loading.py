"""From a [data] table, or from arrays in Python, to a data set."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data import idx, named
from bitkiln.data.dataset import Dataset, Layout
from bitkiln.data.rows import Rows, checked_numbers
from bitkiln.data.spec import DataSpec
from bitkiln.data.splitting import assemble, count_rows


def load(spec: DataSpec, *, unit_interval: bool = False) -> Dataset:
    if spec.source == "digits":
        return assemble(spec, named.read_digits(), None, unit_interval)
    pair = named.read_mnist() if spec.source == "mnist" else idx.read_idx_folder(Path(spec.source))
    return assemble(spec, *pair, unit_interval)


def describe(spec: DataSpec) -> Layout:
    sizes = named.SIZES.get(spec.source)
    if sizes is None:
        return load(spec).layout
    rows = count_rows(spec, sizes.rows, sizes.test_rows).train
    if spec.task == "unlabelled":
        return Layout(sizes.features, 0, "unlabelled", rows)
    return Layout(sizes.features, sizes.classes, "classification", rows)


def from_arrays(
    features: Any,
    targets: Any = None,
    *,
    spec: DataSpec | None = None,
    test: Any = None,
    unit_interval: bool = False,
) -> Dataset:
    def rows(x: Any, y: Any) -> Rows:
        labels = None if y is None else np.asarray(y).reshape(len(x), -1)
        return Rows("features", checked_numbers("features", np.asarray(x), copy=True), labels)

    return assemble(
        spec or DataSpec(source="arrays"),
        rows(features, targets),
        test and rows(*test),
        unit_interval,
    )


def read_rows(
    source: Any, *, feature_names: Sequence[str] | None, features: int, spec: DataSpec | None = None
) -> NDArray[Any]:
    return checked_numbers("rows", np.asarray(source))
