"""Cycles, resources and clock rates of the trainers in docs/hardware.md.

    python benchmarks/hardware.py                 # plan and generate every design
    python benchmarks/hardware.py --verify v0 v2  # also simulate, and measure the cycles
    python benchmarks/hardware.py --synth ecp5    # also run Yosys and, for an ECP5, nextpnr

The RBMs read MNIST. Synthesis takes minutes for each design.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import bitkiln
from bitkiln.hardware import synthesis
from bitkiln.hardware.emission import verilog
from bitkiln.hardware.plan import plan
from bitkiln.training.run import prepare

THESIS = {"hardware": {"max_dsp": 200, "max_lut": 38_000, "max_bram36": 109}}
DESIGNS = {
    "v0": ("digits-v0", THESIS),
    "v1": ("digits-v1", THESIS),
    "v2": ("digits-v2", THESIS),
    "v2-two-engines": ("digits-v2", {"hardware": {"lanes": [10, 8], "engines": 2}}),
    "rbm-256": ("mnist-rbm", {"model.hidden": [256], "hardware": {"max_dsp": 512}}),
    "rbm-784": ("mnist-rbm", {"numerics.weight": "Q8.17", "hardware": {}}),
    "ecp5": ("digits-v0", {"hardware": {"device": "ecp5-25f"}}),
    "zynq": (
        "digits-v0",
        {
            "model.hidden": [50],
            "train.momentum": 0.5,
            "numerics.default": "Q5.10",
            "numerics.weight": "Q3.7 stochastic",
            "numerics.sigmoid": "table",
            "hardware": {"device": "xc7z020", "max_dsp": 60},
        },
    ),
}


def central_pixels():
    """MNIST's middle 16×16 pixels, for an RBM with 256 visible units."""
    images = prepare("mnist-rbm").dataset.train.features[:2000].reshape(-1, 28, 28)
    return bitkiln.from_arrays(images[:, 6:22, 6:22].reshape(-1, 256) / 255)


def measure(name, check, synthesize):
    example, overrides = DESIGNS[name]
    data = central_pixels() if name == "rbm-256" else None
    prepared = prepare(example, overrides, data)
    stage, started = prepared.stages[0], time.perf_counter()
    planned = plan(stage.program, prepared.experiment.hardware)
    planning = time.perf_counter() - started
    source = verilog(planned.design, "trainer")
    generating = time.perf_counter() - started
    rows, columns = planned.lanes
    print(f"{name}: {planned.engines} × {rows}×{columns} lanes, {planned.utilisation:.0%} in use")
    print(f"  planned in {planning:.2f} s, generated in {generating:.1f} s")
    print(f"  predicted  {planned.cycles_per_step:,} cycles a step")
    if stage.kind == "rbm":
        updates = stage.layout.features * prepared.experiment.model.widths[0] * stage.batch
        print(f"  {updates / planned.cycles_per_step:.1f} connection updates a cycle")
    print(f"  estimated  {planned.resources.as_dict()}", flush=True)
    if check:
        result = bitkiln.verify(example, overrides=overrides, data=data, simulator="verilator")
        outcome = result.problem or f"identical over {result.steps} steps"
        print(f"  measured   {result.cycles_per_step or 0:,} cycles a step; {outcome}", flush=True)
    if synthesize:
        with TemporaryDirectory() as scratch:
            result = synthesis.synthesize(planned, "trainer", source, Path(scratch))
            print(f"  Yosys      {result.resources.as_dict()}", flush=True)
            if synthesis.can_route(planned):
                print(f"  routed at  {synthesis.route(planned, result):.1f} MHz", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", nargs="*", help=", ".join(DESIGNS))
    parser.add_argument("--verify", action="store_true")
    parser.add_argument("--synth", action="store_true")
    arguments = parser.parse_args()
    for design in arguments.designs or DESIGNS:
        measure(design, arguments.verify, arguments.synth)
