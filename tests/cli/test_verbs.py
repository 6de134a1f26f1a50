import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bitkiln.cli import main

QUICK = ("digits-v0", "--set", "train.steps=50", "--set", "model.hidden=[8]")


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return ended.value.code, *capsys.readouterr()

    return run


def test_train_predict_and_export(command):
    status, out, _ = command("train", *QUICK, "--json")
    result = json.loads(out)
    assert status == 0 and result["steps"] == 50
    assert result.keys() >= {"train_seconds", "weights_sha256", "test_error"}
    folder = result["folder"]
    assert f"Stored in {folder}" in command("train", *QUICK, "--resume")[1]

    np.savetxt("rows.csv", np.eye(3, 64) * 16, delimiter=",")
    lines = command("predict", folder, "rows.csv")[1].splitlines()
    labels = json.loads(command("predict", folder, "rows.csv", "--json")[1])["labels"]
    assert [line.split(",")[0] for line in lines] == ["label", *map(str, labels)]
    assert command("predict", folder, "rows.csv", "--out", "result.csv")[0] == 0
    assert Path("result.csv").read_text().splitlines() == lines

    files = json.loads(command("export", folder, "--to", "c", "--to", "mem", "--json")[1])["files"]
    assert sorted(map(Path, files)) == sorted(Path(folder, "export").iterdir())
    assert len(files) == 5


def test_an_example_can_be_saved_and_inspected(command):
    assert "digits-v2" in command("examples")[1]
    Path("mine.toml").write_text(command("examples", "digits-v0")[1], "utf-8")
    signals = json.loads(command("inspect", "mine.toml", *QUICK[1:], "--json")[1])["signals"]
    assert {"name": "weight1", "format": "Q6.13"}.items() <= next(
        signal for signal in signals if signal["name"] == "weight1"
    ).items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train", "digits-v3"), "Did you mean"),
        (("train", "."), "neither a file nor an example"),
        (("train", *QUICK, "--threads", "0"), "threads is 0"),
        (("train", *QUICK, "--engine", "gpu"), "gpu"),
        (("train", *QUICK, "--set", "numerics.default=Q40.1"), "41 bits"),
        (("predict", "nowhere", "rows.csv"), "not a run's folder"),
        (("export", "."), "not a bitkiln run"),
        (("fly",), "fly"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(command, arguments, message):
    status, out, err = command(*arguments)
    assert (status, out) == (2, "") and err.startswith("error: ") and message in err
    assert not list(Path().iterdir())


def test_a_full_disk_is_named(command, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    status, _, err = command("train", *QUICK)
    assert status == 2 and "Free some space" in err


def test_help_imports_nothing_heavy():
    code = "import sys, bitkiln.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic", "polars", "llvmlite", "sklearn"} & set(loaded)
