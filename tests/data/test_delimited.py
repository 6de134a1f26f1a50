import contextlib
import gzip
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bitkiln.data import DataSpec, delimited, load, read_rows
from bitkiln.errors import InputError

HEADER = "length,width,mass kg,kind\n"
BODY = "5.1,3.5,1200.25,a\n4.9,-3,980.5,a\n7,0.125,15000,b.c\n6.4,2.5,1100,b.c\n"
CLEAN = HEADER + BODY
VALUES = [[5.1, 3.5, 1200.25], [4.9, -3, 980.5], [7, 0.125, 15000], [6.4, 2.5, 1100]]
NAMES = ("length", "width", "mass kg")


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


def in_small_pieces():
    """Send even a tiny file through Polars, about a line at a time."""
    return mock.patch.multiple(delimited, _WORTH_POLARS=0, _PIECE_CHARACTERS=12)


@pytest.fixture(params=["csv", "polars"])
def read(request, tmp_path):
    def read(content, label="kind", name="table.csv", **keys):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        keys = {"test_fraction": 0} | keys
        return load(DataSpec(source=tmp_path / name, label=label, **keys))

    with in_small_pieces() if request.param == "polars" else contextlib.nullcontext():
        yield read


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("b,c", "b.c"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n,,,\n",
    "no last line end": CLEAN.rstrip(),
    "title": "Bench log, March\n\n" + CLEAN,
    "padded title": "Bench log,,,\nRate,100,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": "size,,,class\n" + CLEAN,
    "units": HEADER + "cm,cm,kg,\n" + BODY,
    "letter case": HEADER.upper() + BODY,
    "padding": CLEAN.replace(",", " , "),
    "quotes": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "quotes after spaces": each_line(lambda line: ", ".join(f'"{c}"' for c in line.split(","))),
    "trailing separator": each_line(lambda line: line + ","),
    "savetxt": "# " + CLEAN,
    "pandas index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "typographic minus": CLEAN.replace("-", "−"),
    "aligned": each_line(
        lambda line: "  " + line.replace("mass kg", '"mass kg"').replace(",", "   ")
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(read, form):
    data = read(SAVED_AS[form])
    assert data.train.features.tolist() == VALUES
    assert (data.label_names, data.train.targets.tolist()) == (("a", "b.c"), [0, 0, 1, 1])
    assert tuple(name.lower() for name in data.feature_names) == NAMES


@pytest.mark.parametrize("form", SAVED_AS)
def test_they_also_serve_for_prediction(tmp_path, form):
    (path := tmp_path / "new.csv").write_bytes(SAVED_AS[form].encode())
    rows = read_rows(path, feature_names=("width", "length"), features=2)
    assert rows.tolist() == [[width, length] for length, width, _ in VALUES]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("4.9", ""), "line 3, column 'length': the value is missing"),
        (CLEAN.replace("3.5", "n/a"), r"line 2, column 'width': the value is missing \('n/a'\)"),
        (CLEAN.replace("5.1,3.5,1200.25", "NA,NA,NA"), "line 2, column 'length'"),
        ("Title\n\n" + CLEAN.replace("\n7,", "\n\n7x,"), "line 7, column 'length': '7x' is not"),
        (CLEAN.replace("2.5", "inf"), "line 5, column 'width': 'inf' is too large"),
        (CLEAN.replace("2.5", "NaN"), "line 5, column 'width': the value is missing"),
        (CLEAN.replace("2.5", "2024-01-02"), "date or time"),
        (CLEAN.replace("1200.25", '"1,200.25"'), "thousands separator"),
        (CLEAN.replace("980.5,a", "980.5,"), "line 3, column 'kind': the value is missing"),
        (CLEAN.replace("-3,", ""), "line 3: .* has 3 fields where the table has 4"),
        (CLEAN.replace("4.9", "4,9"), "line 3: .* has 5 fields"),
        (CLEAN.replace("1100,", '1100,"'), "line 5: check the quotes"),
        (CLEAN.replace("width", "length"), "several columns named 'length'"),
        (CLEAN.replace("width", ""), "column 2 has values but no name"),
        (CLEAN.replace("kind", "kinds"), "no column 'kind' .* Did you mean 'kinds'"),
        ("x;y;kind\n1,5;2,5;a\n1,5;1.234;b\n", "line 3, column 'y': '1.234'"),
        ("x\tkind\n1,234\ta\n987\tb\n", "Set data.decimal"),
        ("x\tkind\n1.234\ta\n987\tb\n", "Set data.decimal"),
        ("x;kind\n1.234;a\n987;b\n", "Set data.decimal"),
        ("Id,x,kind\n1,5,a\n2,4,a\n3,6,b\n", "only numbers the rows"),
        (BODY, "columns have no names"),
        (HEADER, "no rows of data"),
        ("", "is empty"),
        (CLEAN.encode("utf-16"), "data.encoding"),
        (CLEAN.replace("kg", "µg").encode("cp1252"), "data.encoding"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_keys_settle_what_is_ambiguous(read):
    assert read("x\tkind\n1,234\ta\n987\tb\n", decimal=",").train.features[0, 0] == 1.234
    assert read(CLEAN.encode("utf-16"), encoding="utf-16").digest == read(CLEAN).digest
    assert read("Log\n" + BODY, label="-1", skip_lines=1).digest == read(CLEAN).digest
    numbered = "0,1,2\n5,6,7\n8,9,1\n"
    with pytest.raises(InputError, match=r"data\.header"):
        read(numbered, label=None)
    assert [len(read(numbered, None, header=header).train) for header in (True, False)] == [2, 3]


@pytest.mark.parametrize(
    "first", ["5.1,oops,1,a\n", "#N/A,1,1,a\n", "NA,NA,NA,a\n", "Log\n", ",3,,a\n"]
)
def test_a_damaged_first_row_does_not_pass_for_a_header(read, first):
    with pytest.raises(InputError, match="line 1"):
        read(first + BODY, label="4")


def test_ignored_columns_may_hold_anything(read):
    notes = iter(["note", '"two\nlines, here"', "", '5" pipe', "1"])
    content = each_line(lambda line: f"{line},{next(notes)}")
    assert read(content, ignore="Note").digest == read(CLEAN).digest
    with pytest.raises(InputError, match="has 4 fields"):
        read("x,y,kind,z,note\n1,2,1,4,\n1,2,0,4\n1,2,1,4,\n", ignore="note")


def test_truth_values_compression_and_several_targets(read):
    assert read("on,kind\nTRUE,a\nfalse,b\n").train.features.tolist() == [[1], [0]]
    assert read(gzip.compress(CLEAN.encode()), name="t.csv.gz").digest == read(CLEAN).digest
    data = read(CLEAN, label=("mass kg", "width"), ignore="kind")
    assert (data.task, data.label_names) == ("regression", ("mass kg", "width"))
    assert data.train.targets.tolist() == [[mass, width] for _, width, mass in VALUES]


def test_a_test_file_is_matched_by_name(read, tmp_path):
    (test := tmp_path / "test.tsv").write_text(
        "Kind\textra\tMass kg\twidth\tlength\nb.c\t?\t3\t2\t1"
    )
    data = read(CLEAN, test=test, test_fraction=None)
    assert len(data.train) == 4
    assert (data.test.features.tolist(), data.test.targets.tolist()) == ([[1, 2, 3]], [1])


def test_a_training_files_title_costs_a_new_file_no_rows(tmp_path):
    (path := tmp_path / "new.csv").write_text("1,2,3\n4,5,6\n")
    spec = DataSpec(source="old.csv", label="kind", skip_lines=1, header=True)
    assert len(read_rows(path, feature_names=NAMES, features=3, spec=spec)) == 2


def outcome(path, **keys):
    try:
        return load(DataSpec(source=path, test_fraction=0, **keys)).digest
    except InputError as error:
        return str(error).partition(": ")[0]  # the place; the cell may be quoted as parsed


SCRAPS = st.sampled_from([*'0123456789,,,;;\t\n\n\r".. -eEa#_\0é', "nan", '""', "kind", "1e999"])
EDITS = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2), SCRAPS), max_size=3)


@settings(deadline=None, max_examples=250)
@given(st.sampled_from(list(SAVED_AS.values())), EDITS, st.sampled_from([(), ("width",)]))
def test_any_edit_gives_data_or_a_clear_error_and_both_readers_agree(
    tmp_path_factory, content, edits, ignore
):
    for position, removed, scrap in edits:
        position %= len(content)
        content = content[:position] + scrap + content[position + removed :]
    (path := tmp_path_factory.getbasetemp() / "edited.csv").write_bytes(content.encode())
    expected = outcome(path, label="kind", ignore=ignore)
    with in_small_pieces():
        assert outcome(path, label="kind", ignore=ignore) == expected


def test_a_large_file_is_read_exactly_and_its_faults_located(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_PIECE_CHARACTERS", 1 << 17)
    table = np.random.default_rng(0).standard_normal((20_000, 3))
    table[:12_000] = np.abs(table[:12_000]).round()  # the dtype has to widen on the way
    np.savetxt(path := tmp_path / "large.csv", table, delimiter=",", fmt="%.17g")
    assert np.array_equal(load(DataSpec(source=path, test_fraction=0)).train.features, table)
    with path.open("a") as file:
        file.write("\n1,x,3\n")
    assert "line 20002, column 2" in outcome(path)
