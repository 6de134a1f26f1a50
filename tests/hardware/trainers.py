"""Small programs, and their trainers written out with golden vectors from the reference."""

import shutil
import subprocess
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from bitkiln.deploy import vectors
from bitkiln.deploy.verilog_files import companions
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed
from bitkiln.graph.numerics import Numerics
from bitkiln.graph.program import bind
from bitkiln.graph.reference import ReferenceEngine
from bitkiln.graph.tracing import Step, trace
from bitkiln.hardware.emission import verilog
from bitkiln.hardware.plan import plan
from bitkiln.hardware.spec import HardwareSpec
from bitkiln.rules.mlp import MlpSettings, mlp
from bitkiln.rules.rbm import RbmSettings, rbm

THESIS_BUDGET = HardwareSpec(max_dsp=200, max_lut=38_000, max_bram36=109)
needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")


def program_of(rule, step, **numerics):
    return bind(trace(rule, step), Numerics(**{"default": "Q6.13", "sigmoid": "pla1"} | numerics))


def mlp_program(sizes, batch, settings=None, *, momentum=0.0, rate=0.7, **numerics):
    rule = partial(mlp, hidden=sizes[1:-1], settings=MlpSettings(**settings or {}), weight_cost=0)
    step = Step(
        batch=batch, features=sizes[0], outputs=sizes[-1], learning_rate=rate, momentum=momentum
    )
    return program_of(rule, step, **numerics)


def rbm_program(sizes, batch, settings=None, **numerics):
    rule = partial(rbm, hidden=sizes[1], settings=RbmSettings(**settings or {}), weight_cost=2e-4)
    return program_of(rule, Step(batch=batch, features=sizes[0], momentum=0.5), **numerics)


def random_feed(program, steps=2, low=0.0, high=1.0):
    rng, data, batch = np.random.default_rng(0), {}, 1
    for node in program.graph.all(nodes.Input):
        batch, columns = node.shape
        values = rng.uniform(low, high, (20, columns))
        if node.one_hot:
            values = np.eye(columns)[values.argmax(axis=1)]
        data[node.name] = program.encode(node.name, values)
    return Feed(data, rng.integers(0, 20, (steps, batch)), program.coefficients(0), 2**32 - 3)


def reference(program):
    def train(state, feed):
        outcome = ReferenceEngine(program.training()).run(state, feed)
        return state | outcome.state, {k: seen.overflows for k, seen in outcome.observed.items()}

    def predict(state, feed):
        return ReferenceEngine(program.inference()).run(state, feed).outputs

    return SimpleNamespace(train=train, predict=predict)


def write_trainer(folder, program, feed=None, **hardware):
    """Write the module `core` and all that goes with it. Gives its plan and its golden vectors."""
    planned, feed = plan(program, HardwareSpec(**hardware)), feed or random_feed(program)
    golden = vectors.record(program, reference(program), program.initial_state(1), [feed])
    files = {"core.v": verilog(planned.design, "core")} | vectors.to_files(program, golden)
    for name, text in (files | companions(planned, "core", golden.steps, {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return planned, golden


def run_test_bench(folder, *sources):
    """What the self-checking bench prints under Icarus, which also tracks unknown bits."""
    command = ["iverilog", "-o", "bench", "-s", "core_tb", "core_tb.v", *(sources or ["core.v"])]
    subprocess.run(command, cwd=folder, check=True)
    done = subprocess.run(["vvp", "-n", "bench"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode == 0) == ("PASS" in done.stdout)
    return done.stdout
