import numpy as np
import pydantic
import pytest

from bitkiln.data import DataSpec, from_arrays, load
from bitkiln.errors import InputError

CLASSES = np.repeat([0, 1, 2, 3], [700, 200, 99, 1])


def split(targets=CLASSES, **keys):
    """Each row's one feature is its number."""
    return from_arrays(np.arange(len(targets)), targets, spec=DataSpec(source="arrays", **keys))


def numbers(part):
    return set(part.features[:, 0].tolist())


def test_digits_are_split_as_in_the_thesis():
    data = load(DataSpec(source="digits"))
    assert (len(data.train), data.validation, len(data.test)) == (1258, None, 539)


def test_splits_and_scaling_are_the_same_bits_everywhere():
    assert load(DataSpec(source="digits")).digest[:16] == "a2f6bce7704483f3"
    table = (np.arange(3000).reshape(-1, 3) ** 3 % 1009 + 1) / np.arange(7, 1007)[:, None]
    assert from_arrays(table[:, :2], table[:, 2]).digest[:16] == "16a75d8d8cc0014e"


def test_parts_are_disjoint_stratified_and_keep_their_labels():
    data = split(validation_fraction=0.2)
    parts = (data.train, data.validation, data.test)
    assert [len(part) for part in parts] == [560, 140, 300]
    assert set.union(*map(numbers, parts)) == set(range(1000))
    for part in parts:
        assert part.targets.dtype == np.int32 and part.features.flags.c_contiguous
        assert np.array_equal(part.targets, CLASSES[part.features[:, 0]])
        expected = np.bincount(CLASSES) * len(part) / 1000
        assert np.abs(np.bincount(part.targets, minlength=4) - expected).max() <= 1
    assert 3 in data.train.targets


def test_only_the_seed_moves_the_test_rows():
    test = numbers(split().test)
    assert numbers(split(validation_fraction=0.3, rows=50).test) == test
    assert numbers(split(split_seed=1).test) != test


def test_fewer_rows_are_a_subset_with_every_class():
    few, more = split(rows=8).train, split(rows=80).train
    assert len(few) == 8 and numbers(few) < numbers(more)
    assert set(few.targets) == {0, 1, 2, 3}
    with pytest.raises(InputError, match="only 700 training rows"):
        split(rows=701)


def test_the_digest_follows_the_content():
    others = [split(CLASSES[::-1]), split(scaling="none"), split(validation_fraction=0.1), split()]
    assert len({data.digest for data in others}) == 4
    assert split().digest == others[-1].digest


@pytest.mark.parametrize(
    ("targets", "task"),
    [
        (["b", "a"] * 5, "classification"),
        ([True, False] * 5, "classification"),
        ([-1.0, 1.0] * 2, "classification"),
        ([10, 20, 30] * 5, "classification"),
        (list(range(26)) * 5, "classification"),
        (np.arange(100) / 7, "regression"),
        (np.arange(100) ** 2, "regression"),
        (np.arange(100).reshape(-1, 2), "regression"),
    ],
)
def test_an_evident_task_is_found(targets, task):
    assert split(targets).task == task


@pytest.mark.parametrize(
    "targets", [list(range(18, 80)) * 9, [0.5, 1.0, 1.5] * 9, [3, 17, 40, 41], range(100)]
)
def test_a_doubtful_task_is_asked_for(targets):
    with pytest.raises(InputError, match="classes or quantities"):
        split(targets)
    assert split(targets, task="regression").layout.outputs == 1
    assert split(targets, task="classification").layout.outputs == len(set(targets))


@pytest.mark.parametrize(
    ("targets", "keys", "message"),
    [
        (np.eye(3)[[0, 1, 2, 0]], {}, "one-hot"),
        (["a"] * 4, {}, "only one class"),
        (["Cat", "cat", "dog"], {}, "Both 'Cat' and 'cat'"),
        ([f"{n} kg" for n in range(30)], {}, "hardly classes"),
        (["1", "2", "3x", "1"], {}, "row 3, column 1: '3x' is not a number"),
        (["a", None, "b"], {}, "row 2, column 1: the value is missing"),
        ([0, 1, np.nan], {}, "row 3, column 1: the value is missing"),
        (["a", "b"], {"task": "regression"}, "'a' is not a number"),
        (range(10_001), {"task": "classification"}, "limit is 10,000"),
    ],
)
def test_bad_labels_are_named(targets, keys, message):
    with pytest.raises(InputError, match=message):
        split(targets, **keys)


def test_numbered_classes_sort_by_value():
    assert split(["10", "9", "-1"] * 4).label_names == ("-1", "9", "10")


def test_given_test_rows_share_the_class_numbers():
    data = from_arrays(np.eye(3), ["a", "b", "c"], test=(np.eye(3)[:2], ["c", "b"]))
    assert (len(data.train), data.test.targets.tolist()) == (3, [2, 1])
    with pytest.raises(InputError, match="the class 'd'"):
        from_arrays(np.eye(3), ["a", "b", "c"], test=(np.eye(3)[:1], ["d"]))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"test": "t.csv", "test_fraction": 0.2}, "Keep one"),
        ({"encoding": "x"}, "unknown encoding"),
    ],
)
def test_contradictory_keys_are_refused(keys, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        DataSpec(source="a.csv", **keys)
