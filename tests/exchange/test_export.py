import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import bitkiln
from bitkiln import InputError

WIDTHS = {"weight": (19, 13), "bias": (7, 4)}


def values(words, name):
    bits, frac_bits = WIDTHS[name.rstrip("0123456789")]
    assert {len(word) for word in words} == {-(-bits // 4)}
    codes = [int(word, 16) for word in words]
    assert max(codes) < 2**bits
    return [(code - (code >> bits - 1 << bits)) / 2**frac_bits for code in codes]


def test_array_files_hold_the_real_values(run):
    bitkiln.export(run, to=["safetensors", "NPZ"], out="out")
    for found in (load_file("out/weights.safetensors"), np.load("out/weights.npz")):
        for name, tensor in run.weights.items():
            np.testing.assert_array_equal(found[name], tensor)


def test_memory_images_hold_the_codes_row_by_row(run):
    bitkiln.export(run.folder, to=["mem", "coe", "mif"], out="out")
    for name, tensor in run.weights.items():
        mem, coe, mif = (Path(f"out/{name}.{end}").read_text() for end in ("mem", "coe", "mif"))
        vector = re.fullmatch(
            r";.*\nmemory_initialization_radix=16;\nmemory_initialization_vector=\n([^;]*);\n", coe
        )
        addresses, words = zip(*re.findall(r"^(\w+) : (\w+);$", mif, re.M), strict=True)
        assert [int(address, 16) for address in addresses] == list(range(tensor.size))
        assert f"DEPTH={tensor.size};" in mif and mif.endswith("END;\n")
        for found in (mem.splitlines()[1:], vector[1].split(",\n"), words):
            assert values(found, name) == tensor.ravel().tolist()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("default", ["Q6.13", "float32"])
def test_the_header_compiles_and_gives_the_same_numbers(experiment, default):
    run = bitkiln.train(experiment, overrides={"numerics": {"default": default}})
    bitkiln.export(run, out="weights.h")
    scale = "(1 << BITKILN_WEIGHT1_FRAC_BITS)" if default == "Q6.13" else "1"
    Path("main.c").write_text(f"""
        #include <stdio.h>
        #include "weights.h"
        int main(void) {{
            for (int i = 0; i < 3; i++) puts(bitkiln_labels[i]);
            for (int i = 0; i < 4; i++) printf("%.17g\\n", bitkiln_input_divisor[i]);
            for (int i = 0; i < 20; i++)
                printf("%.17g\\n", (double) bitkiln_weight1[i / 5][i % 5] / {scale});
        }}""")
    subprocess.run(["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "main.c"], check=True)
    lines = subprocess.check_output(["./a.out"]).decode().splitlines()
    assert tuple(lines[:3]) == run.model.label_names
    expected = [*run.model.scaling.divisor, *run.weights["weight1"].ravel()]
    assert list(map(float, lines[3:])) == expected


def test_a_dbn_has_images_of_its_fixed_point_layers(experiment):
    settings = {"model.kind": "dbn", "pretrain.epochs": 1, "train.epochs": 1}
    written = bitkiln.export(bitkiln.train(experiment, overrides=settings), to="mem", out="out")
    assert Path("out/rbm1_weight.mem") in written.files
    assert written.left_out == ("bias1", "bias2", "weight1", "weight2")


def test_exporting_again_is_harmless_and_an_edit_is_kept(run):
    formats = ["npz", "safetensors", "c", "mem"]
    assert bitkiln.export(run, to=formats, out="out") == bitkiln.export(run, to=formats, out="out")
    Path("out/weights.h").write_text("mine")
    with pytest.raises(InputError, match=r"weights\.h exists"):
        bitkiln.export(run, to=["coe", "c"], out="out")
    assert Path("out/weights.h").read_text() == "mine"
    assert not list(Path("out").glob("*.coe"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "safetensor"}, "Did you mean 'safetensors'"),
        ({"to": "npz", "out": "model.onnx"}, "cannot hold npz"),
        ({"out": "weights.mem"}, "Name a folder"),
        ({"out": "taken/below"}, "not a folder"),
    ],
)
def test_bad_requests_are_explained(run, options, message):
    Path("taken").touch()
    with pytest.raises(InputError, match=message):
        bitkiln.export(run, **options)


def test_a_float_run_has_no_memory_image(experiment):
    run = bitkiln.train(experiment, overrides={"numerics": {"default": "float32"}})
    with pytest.raises(InputError, match="this run is in floating point"):
        bitkiln.export(run, to="mem", out="out")
