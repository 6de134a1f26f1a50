"""A third party's AXI models drive a small core."""

import json

import numpy as np
import pytest
from hardware.trainers import needs_icarus, program_of, write_trainer

from bitkiln.graph.tracing import Step
from bitkiln.hardware.registers import RegisterMap


def oja(step):
    w = step.state("weight", (step.features, 3), uniform=1.0)
    h = (step.x @ w).quantize("hidden", "activation")
    residue = (step.x - h @ w.T).quantize("residue", "gradient")
    w.update(w + step.coefficient("rate", step.learning_rate) * (residue.T @ h))
    step.output("features", h)


def words(*arrays):
    return (np.concatenate([array.ravel() for array in arrays]) % 2**32).tolist()


@needs_icarus
def test_cocotbext_axi_trains_and_predicts(tmp_path):
    pytest.importorskip("cocotbext.axi")
    from cocotb_tools.runner import get_results, get_runner

    step = Step(batch=4, features=5, learning_rate=0.9)
    program = program_of(oja, step, default="Q4.8", weight="Q1.6 stochastic")
    planned, golden = write_trainer(tmp_path, program, lanes=(2, 2))
    registers, feed = RegisterMap(planned.design), golden.feed
    assert golden.overflows["weight"] > 0 == golden.overflows["hidden"]
    case = {
        "seed": feed.seed,
        "initial": words(golden.initial["weight"]),
        "batches": [words(feed.data["x"][rows]) for rows in feed.rows],
        "expected": words(golden.expected["weight"]),
        "overflows": [(at, golden.overflows[name]) for name, at in registers.counters.items()],
        "predictions": words(golden.predictions["features"]),
        "coefficient": (registers.coefficients["rate"], int(feed.coefficients["rate"])),
    }
    (tmp_path / "case.json").write_text(json.dumps(case))
    runner = get_runner("icarus")
    runner.build(sources=[tmp_path / "core.v"], hdl_toplevel="core", build_dir=tmp_path)
    results = runner.test("hardware.axi_bench", "core", test_dir=tmp_path)
    assert get_results(results) == (1, 0)
