"""NumPy and MATLAB files, which may hold several arrays."""

import warnings
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from bitkiln.data.arrays import check_shape, memory_rows, with_labels
from bitkiln.data.columns import Names, Wanted
from bitkiln.data.rows import Rows, reading
from bitkiln.errors import InputError

_NUMPY_FAILURES = (ValueError, EOFError, TokenError, SyntaxError, TypeError, OverflowError)
_FEATURES = ("x", "features", "data", "images", "inputs")
_LABELS = ("y", "labels", "label", "targets", "target")

Fetch = Callable[[str], Any]


def read_npy(path: Path, wanted: Wanted) -> Rows:
    with reading(path, "an npy file", *_NUMPY_FAILURES), path.open("rb") as file:
        array = _read_array(str(path), file)
    return memory_rows(str(path), array, wanted, owned=True)


def read_npz(path: Path, wanted: Wanted) -> tuple[Rows, Rows | None]:
    failures = (*_NUMPY_FAILURES, zipfile.BadZipFile, zlib.error, RuntimeError)

    def fetch(name: str) -> NDArray[Any]:
        with reading(path, "an npz file", *failures), archive.open(f"{name}.npy") as file:
            return _read_array(f"{path}[{name}]", file)

    with reading(path, "an npz file", *failures):
        archive = zipfile.ZipFile(path)
    with archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        return _pick(Names(str(path), names, "array"), fetch, wanted)


def _read_array(origin: str, file: IO[bytes]) -> NDArray[Any]:
    npy = np.lib.format
    header = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    shape, _, dtype = header(file)
    if dtype.hasobject:
        raise InputError(
            f"{origin} holds pickled objects, which bitkiln never loads. "
            "Save it with .astype(float) or .astype(str)."
        )
    check_shape(origin, shape)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def read_matlab(path: Path, wanted: Wanted) -> tuple[Rows, Rows | None]:
    from scipy.io import loadmat, whosmat

    def call(reader: Callable[..., Any], **options: Any) -> Any:
        # SciPy raises almost anything on a damaged file.
        with reading(path, "a MATLAB file", Exception), path.open("rb") as file:
            if file.read(10) == b"MATLAB 7.3":
                raise InputError(f"{path} is a version 7.3 file. Save it again with '-v7'.")
            with warnings.catch_warnings(action="ignore"):
                return reader(file, **options)

    def fetch(name: str) -> Any:
        shape, kind = variables[name]
        if kind in ("struct", "object", "opaque", "function", "unknown"):
            raise InputError(
                f"{path}[{name}] is a MATLAB {kind}. Save plain matrices, or use writetable."
            )
        check_shape(f"{path}[{name}]", tuple(sorted(shape, reverse=True)))
        array = call(loadmat, variable_names=[name]).get(name, ())
        if hasattr(array, "check_format"):  # sparse: SciPy trusts the stored indices
            with reading(path, "a MATLAB file", ValueError):
                array.check_format()
        if kind == "cell":
            found = [np.ravel(cell) for cell in array.ravel()]
            cells = [cell[0] if len(cell) == 1 else None for cell in found]
            array = np.array(cells, dtype=object).reshape(array.shape)
        return array

    variables = {name: (shape, kind) for name, shape, kind in call(whosmat)}
    return _pick(Names(str(path), list(variables), "array"), fetch, wanted, by_column=True)


def _pick(
    names: Names, fetch: Fetch, wanted: Wanted, *, by_column: bool = False
) -> tuple[Rows, Rows | None]:
    """The rows, and the test rows where the names say so (x_train, y_train, x_test, y_test)."""
    spec = wanted.spec

    def usual(words: tuple[str, ...], part: str) -> str | None:
        forms = [
            f"{a}{gap}{b}" for w in words for a, b in ((w, part), (part, w)) for gap in ("_", "")
        ]
        found = {at for form in forms for at in names.matches(form)}
        return names.all[found.pop()] if len(found) == 1 else None

    # With one array, data.label can only mean one of its columns.
    label, columns = spec.label, not isinstance(spec.label, str) or len(names.all) == 1
    if isinstance(label, str) and not columns and not label.lstrip("-").isdecimal():
        lacking = not wanted.labelled and not names.matches(label)
        labels = None if lacking else names.all[names.find(label, "data.label")]
        wanted = replace(wanted, spec=spec.model_copy(update={"label": None}))
    else:
        labels = None if label else usual(_LABELS, "train") or usual(_LABELS, "")
    others = [name for name in names.all if name != labels]
    if spec.array is not None and (wanted.width is None or names.matches(spec.array)):
        features = names.all[names.find(spec.array, "data.array")]
    elif len(others) == 1:
        features = others[0]
    elif found := usual(_FEATURES, "train") or usual(_FEATURES, ""):
        features = found
    else:
        raise InputError(
            f"Cannot tell which array of {names.origin} holds the features: it has "
            f"{names.listed()}. Name them in data.array and data.label."
        )

    def read(features: str, labels: str | None) -> Rows:
        x, y = fetch(features), fetch(labels) if labels else None
        if by_column and y is not None:
            x, y = _samples_first(x, y)
        rows = memory_rows(f"{names.origin}[{features}]", x, wanted, owned=True)
        if y is None or not wanted.labelled:
            return rows
        return with_labels(rows, f"{names.origin}[{labels}]", y, spec.task)

    test_features, test_labels = usual(_FEATURES, "test"), usual(_LABELS, "test")
    if test_features in (None, features) or wanted.width is not None:
        return read(features, labels), None
    if (spec.array and features != usual(_FEATURES, "train")) or (
        labels not in (None, usual(_LABELS, "train"), usual(_LABELS, ""))
    ):
        return read(features, labels), None  # the usual test arrays belong to other ones
    assert test_features is not None
    return read(features, labels), read(test_features, labels and test_labels)


def _samples_first(x: Any, y: Any) -> tuple[Any, Any]:
    """MATLAB code often keeps one sample per column. The count of labels shows it."""
    if y.ndim == 2 and len(y) == 1:
        y = y.T
    if x.shape[0] != y.shape[0]:
        if x.shape[-1] == y.shape[-1] and y.ndim == 2 and y.shape[1] > 1:
            y = y.T
        if x.shape[-1] == y.shape[0]:
            x = x.T if x.ndim == 2 else np.moveaxis(x, -1, 0)
    return x, y
