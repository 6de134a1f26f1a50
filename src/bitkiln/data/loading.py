"""From a [data] table, or from arrays in Python, to a data set."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from bitkiln.data import archives, idx, named
from bitkiln.data.arrays import memory_rows, with_labels
from bitkiln.data.cells import folded, is_number
from bitkiln.data.columns import Wanted
from bitkiln.data.dataset import Dataset, Layout
from bitkiln.data.delimited import read_delimited
from bitkiln.data.frames import read_parquet
from bitkiln.data.rows import Rows, reading
from bitkiln.data.spec import NAMED_SOURCES, DataSpec
from bitkiln.data.splitting import assemble, count_rows
from bitkiln.errors import InputError

_IN_MEMORY = DataSpec(source="arrays")
_UNSUPPORTED = (
    *(".xls", ".xlsx", ".xlsm", ".ods", ".json", ".jsonl", ".h5", ".hdf5", ".zip"),
    *(".pkl", ".pickle", ".pt", ".pth", ".feather", ".arrow"),
)


def load(spec: DataSpec, *, unit_interval: bool = False) -> Dataset:
    """Read and split the data, and fit its scaling on the training rows.

    With `unit_interval`, "auto" scaling gives [0, 1], as binary visible units need.
    """
    wanted = Wanted(spec, labelled=spec.task != "unlabelled")
    if spec.source in NAMED_SOURCES:
        _refuse_column_keys(spec)
        rows, test = (named.read_digits(), None) if spec.source == "digits" else named.read_mnist()
    else:
        rows, test = _read_path(spec.source, wanted)
    _refuse_row_numbers(rows)
    if spec.test is not None:
        test = _read_test_file(spec.test, _like(rows, wanted))
    return assemble(spec, rows, test, unit_interval)


def describe(spec: DataSpec) -> Layout:
    """The layout that `load` gives. Digits and MNIST need no file for it; others are read."""
    sizes = named.SIZES.get(spec.source)
    if sizes is None:
        return load(spec).layout
    _refuse_column_keys(spec)
    task = "classification" if spec.task == "auto" else spec.task
    outputs = {"classification": sizes.classes, "regression": 1, "unlabelled": 0}[task]
    counts = count_rows(spec, sizes.rows, sizes.test_rows or int(spec.test is not None))
    return Layout(sizes.features, outputs, task, counts.train)


def from_arrays(
    features: Any,
    targets: Any = None,
    *,
    spec: DataSpec | None = None,
    test: Any = None,
    unit_interval: bool = False,
) -> Dataset:
    """A data set from arrays, or pandas or Polars frames, which are copied and left unchanged.

    Labels are `targets`, or else the columns that `spec.label` names. `test` is a pair
    `(features, targets)`, or features alone. `spec.source` is not used.
    """
    spec = spec or _IN_MEMORY
    if test is not None and (spec.test is not None or spec.test_fraction):
        raise InputError("Test rows are given, so leave data.test and data.test_fraction unset.")

    def read(origin: str, x: Any, y: Any, wanted: Wanted) -> Rows:
        if y is None or not wanted.labelled:
            return memory_rows(f"{origin}features", x, wanted)
        rows = memory_rows(f"{origin}features", x, _without_label(wanted, x))
        return with_labels(rows, f"{origin}targets", y, wanted.spec.task)

    wanted = Wanted(spec, labelled=spec.task != "unlabelled")
    rows, given = read("", features, targets, wanted), None
    if test is not None:
        x, y = test if isinstance(test, tuple) and len(test) == 2 else (test, None)
        given = read("test ", x, y, _like(rows, wanted))
        spec = spec.model_copy(update={"test_fraction": None})
    elif spec.test is not None:
        given = _read_test_file(spec.test, _like(rows, wanted))
    return assemble(spec, rows, given, unit_interval)


def read_rows(
    source: Any,
    *,
    feature_names: Sequence[str] | None,
    features: int,
    spec: DataSpec | None = None,
) -> NDArray[Any]:
    """Raw rows to predict on, from a path, an array or a frame.

    Columns are matched by name where both sides have names, and other columns are passed over.
    `spec` is the one used in training, and says how files are written and which is the label.
    """
    spec = spec or _IN_MEMORY
    names = None if feature_names is None else tuple(feature_names)
    # A title or a header that only the training file has must not cost this file its first rows.
    header = spec.header and (all(map(is_number, names or ())) or None)
    spec = spec.model_copy(update={"skip_lines": 0, "header": header})
    wanted = Wanted(spec, names, labelled=False, width=features)
    if isinstance(source, str | os.PathLike):
        rows = _read_test_file(os.fspath(source), wanted)
    else:
        rows = memory_rows("The data", source, wanted)
    if (found := rows.features.shape[1]) != features:
        raise InputError(
            f"{rows.origin} has {found:,} features, but the model was trained on {features:,}. "
            "Give it the same columns."
        )
    return rows.features


def _read_path(source: str, wanted: Wanted) -> tuple[Rows, Rows | None]:
    """The rows in a file or folder, and the test rows if it has its own."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path.expanduser can raise
    suffix = path.suffix.lower()
    with reading(path, "a path", ValueError):
        is_folder, is_file = path.is_dir(), path.is_file()
    if not is_folder and not is_file:
        raise InputError(
            f"{path} is not a file or a folder. Check the path"
            + (', or use "digits" or "mnist".' if wanted.width is None and not suffix else ".")
        )
    if suffix in _UNSUPPORTED and is_file:
        raise InputError(
            f"{path}: bitkiln reads no {suffix} files. Save it as CSV, Parquet or npz."
        )
    match suffix if is_file else None:
        case ".npz":
            return archives.read_npz(path, wanted)
        case ".mat":
            return archives.read_matlab(path, wanted)
        case ".npy":
            return archives.read_npy(path, wanted), None
        case ".parquet" | ".pq":
            return read_parquet(path, wanted), None
    if is_file and (suffix in (".csv", ".tsv", ".txt") or not idx.is_idx_name(path)):
        return read_delimited(path, wanted), None
    if wanted.width is None:
        _refuse_column_keys(wanted.spec)
    if is_folder:
        return idx.read_idx_folder(path)
    return idx.read_idx_file(path, labelled=wanted.labelled), None


def _read_test_file(source: str, wanted: Wanted) -> Rows:
    rows, test = _read_path(source, wanted)
    if test is not None:
        raise InputError(f"{source} holds both training and test rows. Name one file in it.")
    return rows


def _like(rows: Rows, wanted: Wanted) -> Wanted:
    """Asks for the same features as `rows` has."""
    return replace(wanted, feature_names=rows.feature_names, width=rows.features.shape[1])


def _without_label(wanted: Wanted, features: Any) -> Wanted:
    """Where targets come apart, a column of the label's name must still not be a feature."""
    present = {folded(str(name)) for name in getattr(features, "columns", ())}
    labels = tuple(name for name in wanted.spec.label_columns if folded(name) in present)
    update = {"label": None, "ignore": wanted.spec.ignore + labels}
    return replace(wanted, spec=wanted.spec.model_copy(update=update))


def _refuse_column_keys(spec: DataSpec) -> None:
    for key in ("label", "ignore", "array"):
        if getattr(spec, key):
            raise InputError(f"{spec.source} has no named columns or arrays. Remove data.{key}.")


def _refuse_row_numbers(rows: Rows) -> None:
    """In a file sorted by class, a running number gives the label away and flatters the result."""
    for name, column in zip(rows.feature_names or (), rows.features.T, strict=False):
        suspect = folded(name).rstrip(".") in ("id", "index", "idx", "row", "no", "nr", "#")
        if suspect and len(column) > 2 and (column[1:] > column[:-1]).all():
            raise InputError(
                f"Column {name!r} of {rows.origin} only numbers the rows, which can give the "
                f'label away. Set data.ignore = ["{name}"], or rename it if it is a feature.'
            )
