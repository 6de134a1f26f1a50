import contextlib
import gzip
import io

import numpy as np
import pytest
from data.idx_files import CODES, idx_bytes, small_mnist
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bitkiln.data import DataSpec, load, read_rows
from bitkiln.data.idx import parse_idx
from bitkiln.errors import InputError

ARRAYS = arrays.arrays(st.sampled_from(list(CODES)), arrays.array_shapes(max_dims=4, max_side=3))
FILES = small_mnist()


def parse(content):
    return parse_idx(io.BytesIO(content), "file")


@pytest.fixture
def folder(tmp_path):
    for name, array in FILES.items():
        (tmp_path / name).write_bytes(idx_bytes(array))
    return tmp_path


@given(ARRAYS)
def test_every_type_and_shape_reads_back(array):
    np.testing.assert_array_equal(parse(idx_bytes(array)), array)


@given(ARRAYS, st.data())
def test_a_cut_or_extended_file_is_refused(array, data):
    content = idx_bytes(array)
    with pytest.raises(InputError, match=r"truncated|not an IDX"):
        parse(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(InputError, match="more data"):
        parse(content + b"\0")


@settings(deadline=None)
@given(ARRAYS, st.booleans(), st.lists(st.tuples(st.integers(0, 60), st.integers(0, 255))))
def test_a_damaged_file_gives_data_or_a_clear_error(tmp_path_factory, array, packed, changes):
    content = bytearray(gzip.compress(idx_bytes(array), mtime=0) if packed else idx_bytes(array))
    for position, byte in changes[:3]:
        content[position % len(content)] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.idx"
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        data = load(DataSpec(source=path, test_fraction=0))
        assert np.abs(data.scaling.apply(data.train.features)).max() <= 8


def test_a_huge_header_is_refused_before_allocating():
    with pytest.raises(InputError, match="limit is 100,000,000"):
        parse(b"\0\0\x08\x02" + b"\xff" * 8)


def test_a_folder_gives_its_own_test_set(folder):
    data = load(DataSpec(source=folder))
    images = FILES["train-images-idx3-ubyte"].reshape(30, 20)
    assert data.train.features.dtype == np.uint8
    assert np.array_equal(data.scaling.apply(data.train.features), images / 255)
    assert np.array_equal(data.test.targets, FILES["t10k-labels-idx1-ubyte"])
    assert data.label_names == ("0", "1", "2")


def test_other_names_and_packing_give_the_same_data(folder, tmp_path_factory):
    other = tmp_path_factory.mktemp("emnist")
    for name, array in FILES.items():
        renamed = f"EMNIST-{name.replace('t10k', 'Test').replace('-idx', '.idx')}.gz"
        (other / renamed).write_bytes(gzip.compress(idx_bytes(array)))
    (other / "._train-images-idx3-ubyte").write_bytes(b"left by macOS")
    assert load(DataSpec(source=other)).digest == load(DataSpec(source=folder)).digest


def test_single_files_find_their_labels(folder):
    train, test = (folder / f"{part}-images-idx3-ubyte" for part in ("train", "t10k"))
    assert load(DataSpec(source=train, test=test)).digest == load(DataSpec(source=folder)).digest
    assert read_rows(test, feature_names=None, features=20).shape == (9, 20)


def test_a_test_fraction_pools_both_sets(folder):
    data = load(DataSpec(source=folder, test_fraction=1 / 3))
    assert (len(data.train), len(data.test)) == (26, 13)


def test_images_alone_are_unlabelled(folder):
    for path in folder.glob("*labels*"):
        path.unlink()
    assert load(DataSpec(source=folder)).task == "unlabelled"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-labels-idx1-ubyte", idx_bytes(np.zeros(7, np.uint8)), "30 rows but 7 labels"),
        ("t10k-images-idx3-ubyte", idx_bytes(np.zeros((9, 3), np.uint8)), "has 3 features"),
        ("t10k-labels-idx1-ubyte", None, "needs labels"),
        ("train-images-idx3-ubyte", None, "no IDX file of training features"),
        ("more-images-idx3-ubyte", b"", "holds both"),
        (
            "train-images-idx3-ubyte",
            gzip.compress(bytes([0, 0, 8, 1] * 99), mtime=0)[:-9],
            "damaged",
        ),
    ],
)
def test_faults_in_a_folder_are_named(folder, name, content, message):
    (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(DataSpec(source=folder))
