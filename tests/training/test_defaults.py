import numpy as np
import pytest
from sklearn import datasets

import bitkiln


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
@pytest.mark.parametrize("name", ["wine", "breast_cancer"])
def test_a_raw_table_reaches_93_percent(name, activation):
    table = getattr(datasets, f"load_{name}")(as_frame=True)
    table.data.assign(kind=table.target_names[table.target]).to_csv("raw.csv", index=False)
    experiment = {"data": {"source": "raw.csv", "label": "kind"}, "numerics": {"default": "Q6.13"}}
    for seed in range(2):
        run = bitkiln.train(experiment, overrides={"seed": seed, "model.activation": activation})
        assert run.status == "ok" and run.test_error <= 0.07


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_a_regression_is_near_least_squares(activation):
    data = bitkiln.from_arrays(*datasets.load_diabetes(return_X_y=True))
    train, test = (np.c_[s.features, np.ones(len(s))] for s in (data.train, data.test))
    line = np.linalg.lstsq(train, data.train.targets)[0]
    least_squares = np.sqrt(np.square(test @ line - data.test.targets).mean())
    experiment = {"model": {"activation": activation}, "numerics": {"default": "Q6.13"}}
    assert bitkiln.train(experiment, data=data).metrics["test_rmse"] < 1.15 * least_squares


def test_arrays_reach_binary_units_within_0_and_1():
    rows = datasets.load_wine().data
    run = bitkiln.train({"model": {"kind": "rbm", "hidden": 4}}, data=bitkiln.from_arrays(rows))
    scaled = run.model.scaling.apply(rows)
    assert (scaled.min(), scaled.max()) == (0, 1)
