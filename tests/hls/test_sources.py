"""What the emitted files say, what is refused, and what `verify` makes of an edit."""

import re

import pytest

from bitkiln.deploy import build, verify
from bitkiln.errors import InputError
from bitkiln.hls.toolchain import find_compiler, find_headers

AWKWARD_RULE = """
def rule(step, hidden):
    weight = step.state("class", (step.features, step.outputs), uniform=0.5)
    total = (step.x @ weight).quantize("total", "preactivation")
    size = (total + step.random("i", total.shape)).quantize("size", "activation")
    step.output("prediction", size)
    errno = (size - step.y).quantize("errno", "gradient")
    scaled = (step.coefficient("seed", 0.01) * errno).quantize("size_t", "gradient")
    weight.update(weight - (step.x.T @ scaled).quantize("class_next", "update"))
"""


@pytest.fixture
def sources(tmp_path):
    overrides = {"hardware.lanes": [5, 16], "hardware.device": "xc7z020"}
    built = build("digits-v2", overrides=overrides, out=tmp_path, to="hls")
    assert built.summary()["cycles_per_step"] is None
    return {name: (tmp_path / name).read_text() for name in built.files if "/" not in name}


def test_signals_and_kernels_keep_their_names(sources):
    assert "typedef ap_fixed<19, 6, AP_RND_CONV, AP_SAT> weight1_t;" in sources["types.h"]
    assert "static void kernel_update_weight1(" in sources["kernels.h"]
    assert "set_top mlp_trainer" in sources["run_hls.tcl"]
    assert "set_part {xc7z020clg400-1}" in sources["run_hls.tcl"]


def test_pragmas_follow_the_lanes(sources):
    banks = re.findall(r"array_partition variable=(x|weight2) (.*)", sources["trainer.cpp"])
    assert sorted(banks) == [
        ("weight2", "type=cyclic factor=16 dim=2"),  # although it is also read transposed
        ("x", "type=cyclic factor=5 dim=1"),
        ("x", "type=cyclic factor=5 dim=2"),
    ]
    assert " total[5][16];" in sources["kernels.h"]


def test_chosen_lanes_keep_the_unrolled_products_within_the_budget():
    # One layer has two products: forward, which prediction shares, and the update. Their tails
    # and the softmax multiply a little too.
    overrides = {"model.hidden": [], "hardware.max_dsp": 100}
    rows, columns = build("digits-v0", overrides=overrides, to="hls").summary()["lanes"]
    assert 25 <= 2 * rows * min(columns, 10) <= 100


def test_prediction_reuses_the_forward_pass(sources):
    assert sources["trainer.cpp"].count("kernel_preactivation1(") == 2


def test_the_design_has_no_construct_that_cannot_be_synthesized(sources):
    for name in ("trainer.h", "trainer.cpp", "kernels.h", "functions.h", "support.h", "types.h"):
        code = re.sub(r"//.*", "", sources[name])
        assert not re.search(r"\b(new|malloc|while|std|float|double|printf|virtual)\b", code)


def test_an_edit_is_checked_as_it_is_on_disk(compiler, tmp_path):
    (tmp_path / "rule.py").write_text(AWKWARD_RULE)
    experiment = {
        "data": {"source": "digits"},
        "model": {"rule": "rule.py:rule"},
        "numerics": {"default": "Q4.12"},
        "hardware": {"lanes": [3, 3]},
    }
    build(experiment, out="out", to="hls")
    top = tmp_path / "out/trainer.cpp"
    original = top.read_text()
    top.write_text(original.replace("first_step + step;", "first_step + step + (step == 12);"))
    checked = verify(experiment, out="out", to="hls")
    assert (checked.mismatch.step, checked.mismatch.tensor) == (13, "class")
    assert checked.edited == ("trainer.cpp",)

    top.write_text("#include <no_such_header.h>")
    assert "no_such_header.h" in verify(experiment, out="out", to="hls").problem


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({}, {"synth": True}, "run_hls.tcl"),
        ({"hardware.device": "ecp5-25f"}, {}, "an AMD part"),
        ({"numerics.sigmoid": "exact", "numerics.default": "Q6.24"}, {}, '"pla1" or "table"'),
        ({"numerics.gradient": "Q1.0 symmetric"}, {}, "holds only 0"),
    ],
)
def test_refusals_leave_no_folder(overrides, options, message, tmp_path):
    overrides = overrides | {"hardware.lanes": [1, 1], "model.hidden": [3]}
    with pytest.raises(InputError, match=message):
        build("digits-v0", overrides=overrides, out="out", to="hls", **options)
    assert not (tmp_path / "out").exists()


def test_headers_come_from_the_named_folder_or_else_from_vitis(tmp_path, monkeypatch):
    for folder in (tmp_path / "vitis/include", tmp_path / "named"):
        folder.mkdir(parents=True)
        (folder / "ap_fixed.h").touch()
        (folder / "hls_stream.h").touch()
    monkeypatch.setenv("XILINX_HLS", str(tmp_path / "vitis"))
    assert find_headers() == tmp_path.resolve() / "vitis/include"
    assert find_headers(tmp_path / "named") == tmp_path.resolve() / "named"
    with pytest.raises(InputError, match="--headers"):
        find_headers(tmp_path)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(InputError, match="No C\\+\\+ compiler"):
        find_compiler()
