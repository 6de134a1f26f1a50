import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from bitkiln.deploy.target import Generated
from bitkiln.graph.reference import ReferenceEngine


class Interpreted:
    """A trainer whose source is the text of a fault: `KIND STEP`, or `none 0`."""

    def __init__(self, trainer, folder, scratch, *, simulator):
        self.program = trainer.program
        self.fault, step = (folder / "source.txt").read_text().split()[:2]
        self.step = int(step)

    def train(self, state, feed):
        engine, overflows = ReferenceEngine(self.program.training()), {}
        for offset, rows in enumerate(feed.rows):
            step = feed.first_step + offset
            outcome = engine.run(state, replace(feed, rows=rows[None], first_step=step))
            state = {name: codes.copy() for name, codes in outcome.state.items()}
            for name, seen in outcome.observed.items():
                overflows[name] = overflows.get(name, 0) + seen.overflows
            if step + 1 == self.step and self.fault == "state":
                state["weight1"][5, 2] += 100
            if step + 1 == self.step and self.fault == "overflows":
                overflows["error"] += 1
        return state, overflows

    def predict(self, state, feed):
        outputs = ReferenceEngine(self.program.inference()).run(state, feed).outputs
        if self.fault == "prediction":
            outputs["prediction"][self.step, 4] += 1
        return outputs

    def finish(self):
        cycles = max(state.shape[0] for state in self.program.graph.updates)
        return {"cycles_per_step": cycles, "predicted_cycles_per_step": cycles}


def generate(trainer, *, synth):
    files = {"source.txt": "none 0"} | ({"synthesis/report.txt": "3 DSPs"} if synth else {})
    cycles = max(state.shape[0] for state in trainer.program.graph.updates)
    resources = {"resources": {"dsp": 100 - cycles, "lut": cycles}} if synth else {}
    return Generated(files, {"cycles_per_step": cycles, **resources})


@pytest.fixture(autouse=True)
def _a_target_that_needs_no_compiler(monkeypatch):
    target = SimpleNamespace(generate=generate, simulate=Interpreted)
    monkeypatch.setitem(sys.modules, "bitkiln.deploy.verilog", target)


@pytest.fixture
def small():
    return {
        "data": {"source": "digits"},
        "model": {"hidden": [3]},
        "train": {"batch": 100},
        "numerics": {"default": "Q6.13", "sigmoid": "pla1"},
    }
