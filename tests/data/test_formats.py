import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import scipy.sparse

from bitkiln.data import DataSpec, from_arrays, limits, load, read_rows
from bitkiln.errors import InputError

X = np.random.default_rng(0).standard_normal((12, 3))
Y = np.arange(12) % 3
COLUMNS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": Y}
EXPECTED = from_arrays(X, Y).digest
BY_NAME = DataSpec(source="arrays", label="Y")

WRITERS = {
    "t.parquet": (lambda path: pl.DataFrame(COLUMNS).write_parquet(path), {"label": "y"}),
    "t [1].PARQUET": (lambda path: pl.DataFrame(COLUMNS).write_parquet(path), {"label": "y"}),
    "pandas.csv": (lambda path: pd.DataFrame(COLUMNS).to_csv(path), {"label": "y"}),
    "savetxt.txt": (lambda path: np.savetxt(path, np.c_[Y, X]), {"label": "1"}),
    "grid.npy": (lambda path: np.save(path, np.c_[X, Y].astype(">f8", "F")), {"label": "-1"}),
    "fields.npy": (
        lambda path: np.save(path, pd.DataFrame(COLUMNS).to_records(index=False)),
        {"label": "y"},
    ),
    "usual.npz": (lambda path: np.savez_compressed(path, X=X, y=Y, notes=[1]), {}),
    "own.npz": (lambda path: np.savez(path, v=X, w=Y, t=Y), {"array": "v", "label": "w"}),
    "one.npz": (lambda path: np.savez(path, np.c_[X, Y]), {"label": "4"}),
    "rows.mat": (lambda path: scipy.io.savemat(path, {"X": X, "y": Y}), {}),
    "columns.mat": (lambda path: scipy.io.savemat(path, {"m": X.T, "k": Y}), {"label": "k"}),
    "sparse.mat": (
        lambda path: scipy.io.savemat(path, {"X": scipy.sparse.csc_array(X), "y": Y}),
        {},
    ),
    "cells.mat": (
        lambda path: scipy.io.savemat(path, {"X": X, "y": Y.astype(str).astype(object)}),
        {},
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_data(tmp_path, name):
    write, keys = WRITERS[name]
    write(tmp_path / name)
    spec = DataSpec(source=tmp_path / name, **keys)
    data = load(spec)
    assert data.digest == EXPECTED
    rows = read_rows(spec.source, feature_names=data.feature_names, features=3, spec=spec)
    assert np.array_equal(rows, X)


@pytest.mark.parametrize("name", ["t.parquet", "grid.npy", "usual.npz", "rows.mat"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.9])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    write, keys = WRITERS[name]
    write(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="damaged"):
        load(DataSpec(source=path, **keys))


def test_an_archive_may_bring_its_test_set(tmp_path):
    np.savez(path := tmp_path / "k.npz", x_train=X, y_train=Y, x_test=X[:2], y_test=Y[:2])
    assert load(DataSpec(source=path)).digest == from_arrays(X, Y, test=(X[:2], Y[:2])).digest


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("o.npy", lambda path: np.save(path, np.array([{}])), "pickled"),
        ("o.npz", lambda path: np.savez(path, x=X, y=Y.astype(object)), "pickled"),
        ("two.npz", lambda path: np.savez(path, p=X, q=Y), "it has 'p', 'q'"),
        ("short.npz", lambda path: np.savez(path, x=X, y=Y[:5]), "one label for each row"),
        ("c.npy", lambda path: np.save(path, X * 1j), "real numbers"),
        ("e.npy", lambda path: np.save(path, X[:0]), "no rows"),
        ("s.mat", lambda path: scipy.io.savemat(path, {"s": {"x": X}}), "MATLAB struct"),
        ("h.mat", lambda path: path.write_bytes(b"MATLAB 7.3 MAT-file"), "-v7"),
        ("b.xlsx", lambda path: path.write_bytes(b"PK"), "Save it as CSV"),
        ("absent.csv", lambda path: None, "not a file"),
    ],
)
def test_unusable_files_are_named(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(InputError, match=message):
        load(DataSpec(source=tmp_path / name))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames(library):
    frame = library.DataFrame(COLUMNS)
    data = from_arrays(frame, spec=BY_NAME)
    assert (data.digest, data.feature_names) == (EXPECTED, ("a", "b", "c"))
    assert from_arrays(frame[["a", "b", "c"]], frame["y"]).digest == EXPECTED
    assert from_arrays(frame, frame["y"], spec=BY_NAME).digest == EXPECTED
    assert np.array_equal(read_rows(frame, feature_names=["C", "a"], features=2), X[:, [2, 0]])
    with pytest.raises(InputError, match="no column 'd'"):
        read_rows(frame, feature_names=["d"], features=1)


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"a": [1, 2], "b": [1, None]}),
        pl.DataFrame({"a": [1, 2], "b": [True, None]}),
        pl.DataFrame({"a": [1, 2], "b": ["1", "one"]}),
        pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], dtype="Int64")}),
        pd.DataFrame({"a": [1, 2], "b": pd.array([True, None], dtype="boolean")}),
    ],
)
def test_a_bad_cell_of_a_frame_is_located(frame):
    with pytest.raises(InputError, match="row 2, column 'b'"):
        from_arrays(frame)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([[1, 2], [np.nan, 3]], "row 2, column 1"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), "row 2, column 2"),
        ([[1, 2], [3]], "equal length"),
        (None, "no rows"),
        (pd.DataFrame({"t": pd.to_datetime(["2024-01-01", "2024-01-02"])}), "date or time"),
    ],
)
def test_bad_arrays_are_named(features, message):
    with pytest.raises(InputError, match=message):
        from_arrays(features)


def test_the_callers_array_is_neither_changed_nor_shared():
    mine = X.copy()
    data = from_arrays(mine, Y)
    assert np.array_equal(mine, X) and not np.shares_memory(mine, data.train.features)


@pytest.mark.parametrize(
    ("value", "dtype"), [(255, "u1"), (-1, "i2"), (0.5, "f4"), (0.1, "f8"), (2**24 + 1, "f8")]
)
def test_features_are_stored_compactly_and_exactly(value, dtype):
    rows = read_rows([0, value], feature_names=None, features=2)
    assert (rows.dtype, rows.tolist()) == (dtype, [[0, value]])


def test_new_rows_must_have_the_width():
    with pytest.raises(InputError, match="has 3 features, but the model was trained on 4"):
        read_rows(X, feature_names=None, features=4)


def test_sizes_beyond_the_limits_are_refused_before_allocating(tmp_path):
    with pytest.raises(InputError, match="limit is 2,000,000,000"):
        from_arrays(np.broadcast_to(0.0, (10**7, 10**5)))
    with (path := tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (5, 10**12)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="limit is 1,000,000"):
        load(DataSpec(source=path))


@pytest.mark.parametrize("name", WRITERS)
def test_every_reader_keeps_to_the_limits(tmp_path, monkeypatch, name):
    write, keys = WRITERS[name]
    write(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_CELLS", 20)
    with pytest.raises(InputError, match="limit is 20"):
        load(DataSpec(source=tmp_path / name, **keys))


def test_loading_makes_no_second_copy(tmp_path):
    features = np.random.default_rng(0).standard_normal((250_000, 64))
    np.savez(path := tmp_path / "large.npz", x=features, y=np.arange(len(features)) % 5)
    tracemalloc.start()
    try:
        load(DataSpec(source=path))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert features.nbytes < peak < 1.9 * features.nbytes
