import json
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bitkiln.data import DataSpec, Scaling, from_arrays
from bitkiln.errors import InputError

TABLES = arrays.arrays(
    np.float64, arrays.array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e150, 1e150)
)
NORMAL = np.random.default_rng(0).standard_normal((1000, 1))


def fitted(features, scaling="auto", **options):
    spec = DataSpec(source="arrays", test_fraction=0, scaling=scaling)
    return from_arrays(features, spec=spec, **options).scaling


@settings(deadline=None)
@given(TABLES, st.floats(-1e150, 1e150))
def test_auto_bounds_any_table_and_any_later_value(table, later):
    rows = np.vstack([table, np.full(table.shape[1], later)])
    assert np.abs(fitted(table).apply(rows)).max() <= 8
    unit = fitted(table, unit_interval=True).apply(rows)
    assert unit.min() >= 0 and unit.max() <= 1


@pytest.mark.parametrize("column", [NORMAL, 1e9 * NORMAL, 1.7e9 + NORMAL, 1e-12 * NORMAL])
@pytest.mark.parametrize("outliers", [0, 1, 50])
def test_auto_keeps_the_bulk_spread_out(column, outliers):
    table = np.vstack([column, np.full((outliers, 1), -1e15)])
    assert 0.7 < fitted(table).apply(column).std() < 1.1
    assert fitted(table, unit_interval=True).apply(column).std() > 0.1


def test_auto_keeps_the_levels_of_a_mostly_idle_signal_apart():
    levels = np.repeat([0.0, 100.0, 200.0], [700, 150, 150])[:, None]
    scaled = fitted(levels + NORMAL / 100).apply([[0], [100], [200]])
    assert np.diff(scaled[:, 0]).min() > 1


def test_constant_columns_and_rare_flags_stay_small():
    table = np.column_stack([np.full(1000, 0.1), np.arange(1000) == 7])
    scaled = fitted(table).apply(table)
    assert not scaled[:, 0].any()
    assert np.ptp(scaled[:, 1]) == pytest.approx(1)
    assert np.array_equal(fitted(table, unit_interval=True).apply(table)[:, 1], table[:, 1])


def test_compression_keeps_order_and_inverts():
    scaling = fitted(NORMAL)
    raw = np.array([-1e6, -50, -4.5, 0.3, 3.9, 4.1, 9, 1e3, 2e3])[:, None]
    assert np.diff(scaling.apply(raw)[:, 0]).min() > 2**-13
    np.testing.assert_allclose(scaling.invert(scaling.apply(raw)), raw, rtol=1e-12)


def test_the_plain_methods_do_what_they_say():
    values = [3.0, -8.0, 1.5, 4.0]
    table = np.array(values)[:, None]
    standard = (table - statistics.mean(values)) / statistics.pstdev(values)
    np.testing.assert_allclose(fitted(table, "standard").apply(table), standard)
    assert np.array_equal(fitted(table, "minmax").apply(table), (table + 8) / 12)
    assert np.array_equal(fitted(table, "peak").apply(table), table / 8)
    assert np.array_equal(fitted(table, "none").apply(table), table)


def test_byte_images_are_divided_by_white():
    images = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
    assert fitted(images) == Scaling(divisor=(255.0,))
    assert fitted(images % 2) == Scaling()


def test_the_order_of_rows_changes_no_bit():
    table = np.exp(3 * NORMAL)
    assert fitted(table) == fitted(table[::-1])


def test_held_out_rows_do_not_touch_the_scaling():
    table = np.exp(NORMAL)
    data = from_arrays(table, spec=DataSpec(source="arrays", validation_fraction=0.2))
    assert data.scaling == fitted(data.train.features) != fitted(table)


def test_targets_are_scaled_linearly_into_range():
    targets = np.vstack([5e6 + NORMAL, [[9e9]]])
    data = from_arrays(targets, targets, spec=DataSpec(source="arrays", test_fraction=0))
    scaled = data.target_scaling.apply(data.train.targets)
    assert data.target_scaling.tails == "keep"
    assert np.abs(scaled).max() == pytest.approx(8)
    np.testing.assert_allclose(data.target_scaling.invert(scaled), targets)


def test_json_keeps_every_bit():
    scaling = fitted(np.exp(NORMAL).reshape(-1, 4))
    assert Scaling.from_json(json.loads(json.dumps(scaling.to_json()))) == scaling
    for damaged in ({}, None, {**scaling.to_json(), "divisor": [0] * 4}):
        with pytest.raises(InputError, match="damaged"):
            Scaling.from_json(damaged)
