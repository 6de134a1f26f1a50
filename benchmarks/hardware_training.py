"""A whole training run inside the simulated Verilog, beside `bitkiln.train`.

    python benchmarks/hardware_training.py [EXAMPLE]

The accuracy is that of the simulated trainer's own predictions. It needs Verilator.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import bitkiln
from bitkiln.graph.engine import Feed
from bitkiln.hardware.emission import verilog
from bitkiln.hardware.plan import plan
from bitkiln.hardware.simulation import SimulatedTrainer
from bitkiln.hls.toolchain import find_compiler
from bitkiln.training.run import opening, prepare

BUDGET = {"hardware": {"max_dsp": 200, "max_lut": 38_000, "max_bram36": 109}}


def main(example="digits-v0"):
    prepared = prepare(example, BUDGET)
    (stage,), dataset = prepared.stages, prepared.dataset
    (start,) = opening(prepared.experiment, stage.steps)
    planned = plan(stage.program, prepared.experiment.hardware)
    with TemporaryDirectory() as scratch:
        trainer = SimulatedTrainer(
            planned.design,
            "trainer",
            verilog(planned.design, "trainer").encode(),
            Path(scratch),
            compiler=find_compiler(),
            simulator="verilator",
        )
        state, started = start.state, time.perf_counter()
        for feed in start.feeds:
            state, _ = trainer.train(state, feed)
        seconds = time.perf_counter() - started

        x = stage.program.encode("x", dataset.scaling.apply(dataset.test.features))
        rows = np.resize(np.arange(len(x)), (-(-len(x) // stage.batch), stage.batch))
        scores = trainer.predict(state, Feed({"x": x}, rows))["prediction"][: len(x)]

    run = bitkiln.train(example)
    identical = all(
        np.array_equal(stage.program.formats[name].decode(state[name]), weights)
        for name, weights in run.weights.items()
    )
    accuracy = np.mean(scores.argmax(axis=1) == dataset.test.targets)
    cycles = stage.steps * planned.cycles_per_step
    print(f"{example}: {stage.steps:,} steps, {cycles:,} cycles, simulated in {seconds:.0f} s")
    print(f"weights {'identical to' if identical else 'DIFFER from'} those of bitkiln.train")
    print(f"test accuracy {accuracy:.2%} in the trainer, {1 - run.test_error:.2%} in the model")
    return 0 if identical else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
