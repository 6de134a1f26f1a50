"""Starting weights. The oracle is a forward pass in NumPy, in PyTorch's layout."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import bitkiln
from bitkiln import InputError
from bitkiln.data import DataSpec

RNG = np.random.default_rng(0)
ROWS = RNG.normal(20, 8, (60, 4))
DATA = bitkiln.from_arrays(ROWS, np.array(["a", "b", "c"] * 20))
# Square layers, so that a wrong transpose or order would still fit. 10 sorts before 2 as text.
LAYERS = {"0": (4, 4), "2": (4, 4), "10": (4, 4), "12": (3, 4)}
TORCH = {
    f"net.{layer}.{kind}": RNG.normal(0.1, 0.7, shape if kind == "weight" else shape[0]).astype(
        "f4"
    )
    for layer, shape in LAYERS.items()
    for kind in ("weight", "bias")
}
OURS = {
    f"{kind}{number}": np.ascontiguousarray(TORCH[f"net.{layer}.{kind}"].T)
    for number, layer in enumerate(LAYERS, start=1)
    for kind in ("weight", "bias")
}
EXPERIMENT = {
    "model": {"hidden": [4, 4, 4], "activation": "relu"},
    "start": {"offset": 20, "divisor": [8, 4, 8, 16]},
    "train": {"steps": 0},
}


def expected(tensors=TORCH):
    x = (ROWS - 20) / [8, 4, 8, 16]
    for layer in LAYERS:
        z = x @ tensors[f"net.{layer}.weight"].T + tensors.get(f"net.{layer}.bias", 0)
        x = np.maximum(z, 0)
    return np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)


def started(weights, data=DATA, **overrides):
    if isinstance(weights, dict):
        np.savez("weights.npz", **weights)
        weights = "weights.npz"
    changes = {key.replace("__", "."): value for key, value in overrides.items()}
    changes["model.weights"] = weights
    return bitkiln.train(EXPERIMENT, overrides=changes, data=data, engine="reference")


def probabilities(run):
    return bitkiln.predict(run, ROWS).values


def write_onnx(style="Gemm", between=("Relu",) * 3, first="Flatten", last="Softmax"):
    onnx = pytest.importorskip("onnx")
    helper, nodes, constants = onnx.helper, [], []

    def add(op, *tensors, **attributes):
        names = [f"c{len(constants) + n}" for n in range(len(tensors))]
        constants.extend(map(onnx.numpy_helper.from_array, tensors, names))
        inputs = [f"v{len(nodes)}", *names]
        nodes.append(helper.make_node(op, inputs, [f"v{len(nodes) + 1}"], **attributes))

    add(first, *([np.ones(4, "f4")] if first == "Sub" else []))
    for layer, function in zip(LAYERS, (*between, last), strict=True):
        weight, bias = TORCH[f"net.{layer}.weight"], TORCH[f"net.{layer}.bias"]
        if style == "Gemm":
            add("Gemm", weight, bias, transB=1)
        elif style == "scaled":
            add("Gemm", weight.T / 2, bias * 4, alpha=2.0, beta=0.25)
        else:
            add("MatMul", weight.T)
            add("Add", bias)
        add(function)
    ends = [[helper.make_tensor_value_info(f"v{n}", 1, None)] for n in (0, len(nodes))]
    onnx.save(helper.make_model(helper.make_graph(nodes, "mlp", *ends, constants)), "mlp.onnx")
    return "mlp.onnx"


@pytest.mark.parametrize("tensors", [TORCH, OURS], ids=["pytorch", "bitkiln"])
def test_either_layout_gives_the_model_that_was_saved(tensors):
    save_file(tensors, "weights.safetensors")
    for weights in ("weights.safetensors", tensors):
        np.testing.assert_allclose(probabilities(started(weights)), expected(), atol=1e-12)


@pytest.mark.parametrize("style", ["Gemm", "scaled", "MatMul"])
def test_onnx_gives_the_model_that_was_saved(style):
    np.testing.assert_allclose(probabilities(started(write_onnx(style))), expected(), atol=1e-12)


def test_bfloat16_and_layers_without_bias_are_read():
    halves = {k: (v.view("u4") >> 16).astype("<u2") for k, v in TORCH.items() if "weight" in k}
    header, body = {}, b""
    for name, values in halves.items():
        ends = [len(body), len(body := body + values.tobytes())]
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": ends}
    text = json.dumps(header).encode()
    Path("w.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + body)
    cut = {name: (TORCH[name].view("u4") & 0xFFFF0000).view("f4") for name in halves}
    np.testing.assert_allclose(probabilities(started("w.safetensors")), expected(cut), atol=1e-12)


def test_a_float_model_goes_on_learning_in_fixed_point():
    run = started(TORCH, numerics__default="Q6.13")
    np.testing.assert_allclose(probabilities(run), expected(), atol=0.02)
    curve = started(TORCH, numerics__default="Q6.13", train__steps=40).stages[0].curve
    assert curve[0]["train_loss"] == run.metrics["train_loss"] > curve[-1]["train_loss"]


@pytest.mark.parametrize("source", ["folder", "npz", "run"])
def test_a_run_continues_on_new_data_with_its_own_scaling(source):
    tables = {"model": {"hidden": [4], "gradient": "combined"}, "train": {"steps": 9}}
    first = bitkiln.train(tables, data=DATA, out="first", engine="reference")
    start = {"folder": "first", "npz": bitkiln.export(first, to="npz").files[0], "run": first}
    drifted = bitkiln.from_arrays(ROWS * 2 + 5, np.array(["a", "b", "c"] * 20))
    plain = {"model": {"hidden": [4]}, "train": {"steps": 0}}
    second = bitkiln.train(plain, data=drifted, start=start[source], engine="reference")
    np.testing.assert_array_equal(probabilities(second), probabilities(first))
    renamed = bitkiln.from_arrays(ROWS, np.array(["a", "b", "B2"] * 20))
    with pytest.raises(InputError, match="trained on other classes: number 1 was 'a'"):
        bitkiln.train(plain, data=renamed, start=start[source])


def test_regression_targets_keep_the_models_units():
    data = bitkiln.from_arrays(ROWS, ROWS[:, 0], spec=DataSpec(source="rows", task="regression"))
    weights = {"weight": np.eye(1, 4), "bias": np.zeros(1)}
    run = started(weights, data, model__hidden=[], start__target_offset=20, start__target_divisor=8)
    assert run.metrics["test_rmse"] < 1e-12


def without(name):
    return {key: values for key, values in TORCH.items() if name not in key}


@pytest.mark.parametrize(
    ("weights", "overrides", "message"),
    [
        (TORCH, {"start": None}, "does not say how its inputs were scaled"),
        (TORCH, {"model__activation": None}, "does not say which activation"),
        (TORCH, {"start__offset": [1, 2]}, "one for each of the 4 columns"),
        (TORCH, {"data__scaling": "peak"}, "both give the scaling"),
        (TORCH, {"model__hidden": [9]}, r"Set model.hidden = \[4, 4, 4\]"),
        (OURS, {"model__hidden": [4]}, r"Set model.hidden = \[4, 4, 4\]"),
        (TORCH, {"numerics__default": "Q1.13"}, r'weight\d runs from .* = "Q\d.13"'),
        (TORCH, {"numerics__default": "Q3.9 wrap", "start": {"scaling": "none"}}, "numerics.input"),
        (without("net.2."), {}, r"Set model.hidden = \[4, 4\]"),
        (without("net.0.weight"), {}, "net.0.bias .* is not the weight or bias of a linear"),
        (TORCH | {"norm.weight": np.ones(4)}, {}, "norm.weight .* Fold normalisation"),
        (TORCH | {"norm.num_batches_tracked": np.array(3)}, {}, "holds int64 values"),
        (TORCH | {"net.0.bias": np.full(4, np.nan)}, {}, "holds NaN"),
        (TORCH | {"net.12.weight": np.ones((4, 3))}, {}, "must be outputs × inputs"),
        (TORCH | {"net.12.weight": np.ones((2, 4))}, {}, "needs 3 outputs"),
        (without("net.0.") | {"first.weight": np.eye(4)}, {}, "their names give no order"),
        (OURS | {"weight4": np.ones((3, 4))}, {}, "weight4 is 3×4.* Transpose it"),
        (OURS | {"gain": np.ones(4)}, {}, "holds 'gain', but the model has no such tensor"),
        ({"bias1": np.ones(4)}, {}, "lacks weight1, weight2"),
        ({"weight1": np.array([{}])}, {}, "npz file of plain arrays"),
        ("absent.onnx", {}, "Cannot read .*absent.onnx"),
        (None, {}, "Set model.weights"),
    ],
)
def test_what_would_change_the_model_is_refused(weights, overrides, message):
    with pytest.raises(InputError, match=message):
        started(weights, **overrides)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"between": ["Sigmoid"] * 3}, 'Set model.activation = "sigmoid"'),
        ({"between": ["Relu", "Sigmoid", "Relu"]}, "followed by Relu, Sigmoid, Relu"),
        ({"between": ["Relu", "Identity", "Relu"]}, "followed by Relu, nothing, Relu"),
        ({"between": ["Tanh"] * 3}, "has a Tanh"),
        ({"last": "Sigmoid"}, "ends in a Sigmoid"),
        ({"first": "Sub"}, "start.offset"),
    ],
)
def test_an_onnx_model_of_another_kind_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        started(write_onnx(**options))


def test_a_pickle_is_never_opened():
    Path("model.pt").touch()
    with pytest.raises(InputError, match=r"is a pickle.*save_file"):
        started("model.pt")


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz", "mlp.onnx"])
@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.binary(max_size=3), st.integers(0, 3))
def test_a_damaged_file_loads_or_is_refused(name, place, inserted, removed):
    from bitkiln.training.run import prepare

    save_file(TORCH, "w.safetensors")
    np.savez_compressed("w.npz", **TORCH)
    content = Path(write_onnx() if name == "mlp.onnx" else name).read_bytes()
    at = int(place * len(content))
    Path(name).write_bytes(content[:at] + inserted + content[at + removed :])
    try:
        assert prepare(EXPERIMENT, data=DATA, start=name).start.keys() >= {"weight1", "weight4"}
    except InputError as error:
        assert name in str(error)
