import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

import bitkiln
from bitkiln import InputError


def test_a_stored_run_names_the_classes_of_raw_rows(run, table):
    path, rows, labels = table
    prediction = bitkiln.predict(run.folder, path)
    assert (prediction.labels == labels).mean() > 0.9
    np.testing.assert_array_equal(prediction.values, bitkiln.predict(run, rows).values)


def test_predictions_give_the_reported_test_error():
    from bitkiln.data import DataSpec, load

    run = bitkiln.train("digits-v0", overrides={"train.steps": 200, "model.hidden": [8]})
    test = load(DataSpec(source="digits")).test
    assert (bitkiln.predict(run, test.features).labels != test.targets).mean() == run.test_error


def test_columns_are_matched_by_name(run, table):
    frame = pd.DataFrame(table[1], columns=list("ABCD")).assign(note="x")
    shuffled = bitkiln.predict(run, frame[["note", "D", "B", "A", "C"]])
    np.testing.assert_array_equal(shuffled.values, bitkiln.predict(run, table[1]).values)


def test_a_row_does_not_depend_on_its_neighbours(run, table):
    whole = bitkiln.predict(run, table[1])
    np.testing.assert_array_equal(bitkiln.predict(run, table[1][7]).values, whole.values[7:8])


def test_regression_is_in_the_targets_units(table):
    rows = table[1]
    targets = 500 + rows[:, 1]
    data = bitkiln.from_arrays(rows, targets)
    run = bitkiln.train({"model": {"hidden": []}, "numerics": {"default": "Q6.13"}}, data=data)
    prediction = bitkiln.predict(run, rows)
    assert prediction.labels is None
    assert np.abs(prediction.values[:, 0] - targets).mean() < 0.1 * targets.std()


def test_an_rbm_gives_features_or_raw_reconstructions(table):
    rows = table[1]
    run = bitkiln.train({"model": {"kind": "rbm", "hidden": 3}}, data=bitkiln.from_arrays(rows))
    assert bitkiln.predict(run, rows).values.shape == (90, 3)
    again = bitkiln.predict(run, rows, output="reconstruction").values
    assert (np.abs(again.mean(axis=0) - rows.mean(axis=0)) < rows.std(axis=0)).all()


def test_names_stay_text_in_a_spreadsheet_and_a_page(run, table):
    prediction = bitkiln.predict(run, table[1])
    lines = list(csv.reader(io.StringIO(prediction.to_csv().decode())))
    assert {line[0] for line in lines[1:]} == {"'=1+1", 'say "hi" */ ??/', "größer"}
    assert "=1+1" in json.loads(json.dumps(prediction.summary()))["labels"]
    assert "<table" in prediction._repr_html_()


def test_no_file_is_overwritten(run, table, tmp_path):
    for _ in range(2):
        bitkiln.predict(run, table[1], out="result.csv")
    before = (tmp_path / "result.csv").read_bytes()
    with pytest.raises(InputError, match="exists, with other content"):
        bitkiln.predict(run, table[1][:5], out="result.csv")
    assert (tmp_path / "result.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.zeros((2, 3)), {}, "has 3 features, but the model was trained on 4"),
        ([[1, 2, np.nan, 4]], {}, "row 1"),
        ("absent.csv", {}, "not a file"),
        (np.zeros((2, 4)), {"output": "predictions"}, "Did you mean 'prediction'"),
        (np.zeros((2, 4)), {"out": "result.xlsx"}, r"end in \.csv"),
    ],
)
def test_bad_input_is_explained(run, rows, options, message):
    with pytest.raises(InputError, match=message):
        bitkiln.predict(run, rows, **options)
