"""The emitted C++ against the model, on real data. No size divides its number of lanes."""

import re
import subprocess
from pathlib import Path

import pytest

from bitkiln.deploy import build, verify

TUTORIAL = Path(__file__).parents[2] / "docs/examples/feedback_alignment.toml"
SMALL = {"train.batch": 5, "hardware.lanes": [2, 4]}
MIXED = {
    "numerics.weight": "Q1.11 stochastic",
    "numerics.preactivation": "Q1.7 half_away wrap",
    "numerics.activation": "UQ1.6 half_up",
    "numerics.gradient": "Q-1.12 toward_zero symmetric",
}
MLP = SMALL | MIXED | {"model.hidden": [7, 5], "train.learning_rate": 3}
RBM = SMALL | {
    "data.source": "digits",
    "model.hidden": [7],
    "numerics.weight": "Q0.9 stochastic",
    "numerics.preactivation": "Q1.6 floor zero",
    "numerics.activation": "UQ0.7 stochastic",
}
# The widest formats: a sum of products needs more than 64 bits.
WIDE = {"numerics.default": "Q4.28", "numerics.weight": "Q0.32 stochastic wrap"}
RULES = {
    "rbm": ("mnist-rbm", RBM | {"numerics.sigmoid": "exact"}),
    "denoising": (
        "mnist-rbm",
        RBM | WIDE | {"model.corruption": "zeroing", "numerics.sigmoid": "pla2"},
    ),
    "v0": ("digits-v0", MLP | {"train.momentum": 0.5, "numerics.sigmoid": "table"}),
    "v1": ("digits-v1", MLP | {"model.hidden": [7]}),
    "v2": ("digits-v2", MLP),
    "tutorial": (TUTORIAL, MLP),
}


def overflows(folder):
    counts = (folder / "vectors/overflows.hex").read_text()
    return sum(int(word, 16) for word in re.findall(r"^\w+", counts, re.MULTILINE))


@pytest.mark.parametrize("rule", RULES)
def test_identical_bits(rule, compiler, tmp_path):
    experiment, overrides = RULES[rule]
    checked = verify(experiment, overrides=overrides, out=tmp_path, to="hls", steps=30)
    assert checked.problem is None
    assert checked.summary()["identical"] is True
    assert overflows(tmp_path) > 0
    assert "dither<" in (tmp_path / "kernels.h").read_text()


@pytest.fixture(scope="module")
def bench(compiler, tmp_path_factory):
    """A folder, with its test bench compiled by the command in its README."""
    folder = tmp_path_factory.mktemp("bench")
    build("mnist-rbm", overrides=RBM, out=folder, to="hls")
    sources = ["trainer.cpp", "testbench.cpp"]
    subprocess.run([*compiler, *sources, "-o", "testbench"], cwd=folder, check=True)
    return folder


def run(bench):
    return subprocess.run([bench / "testbench"], cwd=bench, capture_output=True, text=True)


def test_the_test_bench_passes(bench):
    done = run(bench)
    assert (done.returncode, done.stdout[:4]) == (0, "PASS")


@pytest.mark.parametrize(
    ("file", "corrupt", "message"),
    [
        ("expected/weight.hex", "flip", "weight[63, 6] is"),
        ("initial/hidden_bias.hex", "flip", "FAIL"),
        ("predictions/reconstruction.hex", "flip", "reconstruction[9, 63] is"),
        ("overflows.hex", "flip", "the overflow count of"),
        ("seed.hex", "flip", "FAIL"),
        ("batches/x.hex", "cut", "wrong length"),
        ("expected/weight.hex", "garble", "bad value"),
    ],
)
def test_a_corrupted_vector_fails_the_test_bench(bench, file, corrupt, message):
    path = bench / "vectors" / file
    original = path.read_text()
    *lines, last = original.splitlines()
    changed = {"flip": [f"{int(last.split()[0], 16) ^ 16:x}"], "cut": [], "garble": ["0x?"]}
    path.write_text("\n".join(lines + changed[corrupt]))
    try:
        done = run(bench)
    finally:
        path.write_text(original)
    assert done.returncode == 1
    assert message in done.stdout
