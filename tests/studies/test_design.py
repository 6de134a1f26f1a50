import json
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
import tomli_w
from sklearn.datasets import load_wine

import bitkiln
from bitkiln import InputError

RULE = Path(__file__).parents[2] / "docs/examples/feedback_alignment.py"


def figures_of(report):
    """The names of a report's figures, after checking that it needs no other file."""
    tags = []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

    Reader().feed(report.read_text())
    links = [found[key] for _, found in tags for key in ("src", "href") if key in found]
    assert all(link.startswith("data:image/svg+xml") for link in links)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    drawings = sorted((report.parent / "figures").glob("*.svg"))
    assert len(drawings) == len(links)
    for path in drawings:
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
        assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    return {path.stem for path in drawings}


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_a_users_table_and_rule_become_a_verified_trainer(command):
    wine = load_wine()
    pl.DataFrame(wine.data, wine.feature_names).with_columns(kind=wine.target).write_csv("wine.csv")
    shutil.copy(RULE, "rule.py")
    experiment = {
        "data": {"source": "wine.csv", "label": "kind"},
        "model": {"hidden": [4], "rule": "rule.py:feedback_alignment"},
        "train": {"epochs": 15, "batch": 4},
        "hardware": {"lanes": [2, 2]},
        "search": {"seeds": 4, "refinements": 2},
    }
    Path("wine.toml").write_text(tomli_w.dumps(experiment))
    status, out, _ = command("design", "wine.toml", "--tolerance", 0.04, "--workers", 0, "--json")
    done = json.loads(out)
    assert (status, done["identical"], done["confirmed"]) == (0, True, True)
    assert done["cycles_per_step"] == done["predicted_cycles_per_step"]
    assert done["test_error"] <= 0.07
    assert done["weight_bits"] <= 10
    assert "feedback" in done["numerics"]
    assert list(Path(done["trainer"]).rglob("*.v"))
    report = Path(done["report"])
    assert figures_of(report) == {
        *["front", "ranges", "errors", "curves", "sigmoid", "timing", "resources"]
    }

    page = report.read_text()
    assert page.index("-bit weights") < page.index("bit for bit") < page.index("<img")
    report.unlink()
    Path("rule.py").write_text("raise SystemExit('a report must not run this')")
    Path("wine.csv").unlink()
    assert command("report", "runs/wine-studies")[0] == 0
    assert report.read_text() == page

    stored = json.loads((report.parent / "design.json").read_text())
    stored["verification"] |= {"identical": False, "problem": "weight1 differs."}
    (report.parent / "design.json").write_text(json.dumps(stored))
    heading = bitkiln.report(report.parent).path.read_text().partition("<h1>")[2]
    assert heading.startswith("The Verilog trainer FAILED")


def test_a_run_has_a_report(small, command):
    run = bitkiln.train(small, out="run")
    status, out, _ = command("report", "run", "--json")
    written = json.loads(out)
    assert (status, f"{run.test_error:.2%}" in written["answer"]) == (0, True)
    assert figures_of(Path(written["report"])) == {
        *["curves", "ranges", "sigmoid", "timing", "resources"]
    }
    assert bitkiln.load_run("run").weights_sha256 == run.weights_sha256


def test_a_run_without_a_trainer_says_why(small):
    run = bitkiln.train(small, overrides={"hardware.max_lut": 10})
    with pytest.raises(InputError, match="stored nowhere"):
        bitkiln.report(run)
    assert "There is no trainer. Even the smallest" in bitkiln.report(run, out="a").path.read_text()


def test_a_report_replaces_nobodys_file(small, command):
    bitkiln.train(small, overrides={"numerics": None}, out="run")
    Path("run/report.html").write_text("mine")
    status, _, message = command("report", "run")
    assert (status, Path("run/report.html").read_text()) == (2, "mine")
    assert "was not written by bitkiln" in message
    assert "holds no stored results" in command("report", "nowhere")[2]
