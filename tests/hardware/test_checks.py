"""`build` and `verify` on real data, and that each check fails when it should."""

import re
import shutil
import subprocess

import pytest
from hardware.trainers import needs_icarus

from bitkiln.deploy.building import build
from bitkiln.deploy.verifying import verify
from bitkiln.errors import InputError

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")

EXPERIMENT = {
    "data": {"source": "digits"},
    "model": {"hidden": [3]},
    "train": {"batch": 3},
    "numerics": {"default": "Q4.9", "sigmoid": "pla1", "softmax_table_bits": 3},
    "hardware": {"lanes": [2, 2]},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return build(EXPERIMENT, out=tmp_path_factory.mktemp("build"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original.folder, tmp_path / "copy")


def bench(folder):
    subprocess.run(
        ["iverilog", "-o", "bench", "mlp_trainer_tb.v", "mlp_trainer.v"], cwd=folder, check=True
    )
    return subprocess.run(["vvp", "-n", "bench"], cwd=folder, capture_output=True, text=True)


def edit(path, pattern, replacement):
    text, edits = re.subn(pattern, replacement, path.read_text(), count=1)
    assert edits
    path.write_text(text)


def corrupt_the_verilog(folder):
    """A lane now subtracts its products."""
    lane = r"(?s)(module mlp_trainer_engine_lane\(.*?\$signed\(\w+\)) \+ "
    edit(folder / "mlp_trainer.v", lane, r"\1 - ")


def corrupt_a_vector(folder):
    path = folder / "vectors/expected/weight1.hex"
    lines = path.read_text().splitlines()
    lines[1 + 20 * 3 + 2] = f"{int(lines[1 + 20 * 3 + 2], 16) ^ 1:04x}"
    path.write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("simulator", ["cxxrtl", "verilator"])
def test_the_trainer_is_identical(simulator, original, folder):
    if simulator == "verilator" and not shutil.which("verilator"):
        pytest.skip("needs Verilator")
    result = verify(EXPERIMENT, out=folder, steps=30, simulator=simulator)
    assert result.identical, result.problem
    assert result.cycles_per_step == result.predicted_cycles_per_step == original.cycles_per_step


def test_verify_finds_corrupted_verilog(folder):
    corrupt_the_verilog(folder)
    found = verify(EXPERIMENT, out=folder).mismatch
    assert (found.step, found.tensor) == (1, "weight1")
    assert found.actual != found.expected


def test_verify_reports_verilog_that_does_not_compile(folder):
    edit(folder / "mlp_trainer.v", "endmodule", "")
    assert "syntax error" in verify(EXPERIMENT, out=folder).problem


@needs_icarus
def test_the_test_bench_passes_and_then_finds_each_corruption(folder, tmp_path):
    assert bench(folder).stdout == "PASS\n"
    other = shutil.copytree(folder, tmp_path / "other")
    corrupt_the_verilog(folder)
    corrupt_a_vector(other)
    for done, place in ((bench(folder), "weight1["), (bench(other), "weight1[20, 2] is")):
        assert done.returncode != 0
        assert done.stdout.startswith(place) and "FAIL" in done.stdout


def test_an_unknown_simulator(folder):
    with pytest.raises(InputError, match="Did you mean 'verilator'"):
        verify(EXPERIMENT, out=folder, simulator="verilater")


def test_a_second_build_gives_the_same_files(original, tmp_path):
    again = build(EXPERIMENT, out=tmp_path / "again")
    for name in original.files:
        assert (again.folder / name).read_bytes() == (original.folder / name).read_bytes()


def test_the_header_describes_the_streams(original, tmp_path):
    facts = [
        "MLP_TRAINER_STATE_WORDS == 64 * 3 + 3 + 3 * 10 + 10",
        "MLP_TRAINER_STATE_WEIGHT2_OFFSET == 64 * 3 + 3",
        "MLP_TRAINER_BATCH_Y_OFFSET == 64 && MLP_TRAINER_BATCH_X_FRAC_BITS == 9",
        "MLP_TRAINER_REG_COEFFICIENT_RATE == 0x40",
        f"MLP_TRAINER_CYCLES_PER_STEP == {original.cycles_per_step}",
    ]
    source = '#include "mlp_trainer.h"\n' + "".join(f'_Static_assert({f}, "");\n' for f in facts)
    command = ["g++", "-x", "c", "-Wall", "-Werror", "-fsyntax-only", f"-I{original.folder}", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.skipif(not shutil.which("verilator"), reason="needs Verilator")
def test_lint_is_clean(original):
    command = ["verilator", "--lint-only", "--top-module", "mlp_trainer", "mlp_trainer.v"]
    subprocess.run(command, cwd=original.folder, check=True)
