"""Time what surrounds the steps: whole commands, code generation, threads and the machine's peak.

    python benchmarks/runs.py [commands|codegen|threads|peak]...

Needs MNIST and two idle cores.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import bitkiln
from bitkiln.native.assembly import I32
from bitkiln.native.machine import Machine, compiler_for
from bitkiln.native.memory import Block
from bitkiln.native.product_routines import Tile, multiply

FIRST_CALL = """
import sys
from bitkiln.training.engines import make_engine
from bitkiln.training.run import prepare
trainer = prepare(sys.argv[1], sys.argv[2:])
stage, state, seconds = trainer.stages[0], trainer.initial_state(0, []), 0
engine = make_engine(stage.program.training())
for feed in stage.feeds(trainer.training_data(0, []), 0, 2 * stage.steps_per_epoch):
    outcome = engine.run(state, feed)
    state, seconds = outcome.state, seconds + outcome.compile_seconds
print(seconds)
"""


def process(*arguments):
    """Seconds, peak megabytes and standard output of a new Python process."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.PIPE)
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, arguments
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, output


def commands():
    for command in ("--help", "inspect digits-v2", "train digits-v2", "train mnist-v2"):
        seconds, megabytes, _ = min(process("-m", "bitkiln", *command.split()) for _ in range(3))
        print(f"bitkiln {command}: {seconds:.2f} s, {megabytes:.0f} MB")


def codegen():
    """In a new process, over two epochs, so that code made again for wrong guesses counts."""
    for name in ("digits-v2", "mnist-rbm"):
        for default in ("Q6.13", "Q3.5 stochastic", "Q6.26"):
            seconds = float(process("-c", FIRST_CALL, name, f"numerics.default={default}")[2])
            print(f"code for {name} in {default}: {seconds:.2f} s")


def threads():
    for name, settings in (
        ("mnist-rbm", {"train.steps": 600}),
        ("mnist-v2", {"train.steps": 100, "train.batch": 100, "model.hidden": [1024, 1024]}),
    ):
        runs = [
            bitkiln.train(name, overrides=settings, threads=n) for _ in range(3) for n in (1, 2)
        ]
        assert len({run.weights_sha256 for run in runs}) == 1
        one, two = (min(run.train_seconds for run in runs[n::2]) for n in (0, 1))
        print(f"{name} with {settings}: two threads are {one / two:.2f}x one, with the same bits")


def peak():
    """The engine's innermost loop, on operands that stay in the caches."""
    machine = Machine.host()
    width, rows, depth, tiles = machine.vector_bits // 16, machine.accumulators // 2, 192, 500
    routine = multiply(Tile(I32, width, rows, 2, False, "plain", fresh=True))
    call = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int64, ctypes.c_int64)(
        compiler_for(machine).addresses([routine])[routine]
    )
    left, right, sums = (Block(size) for size in (1 << 22, depth * width * 4, 1 << 22))
    values = {"left": left.address, "left_jump": 0, "right": right.address, "low": sums.address}
    values |= {"rows": rows * tiles, "depth": depth}
    arguments = Block.holding(np.array([values[name] for name in routine.parameters]))
    times = []
    for _ in range(200):
        started = time.perf_counter()
        call(arguments.address, 0)
        times.append(time.perf_counter() - started)
    print(f"16-bit peak: {rows * tiles * width * 2 * depth / min(times) / 1e9:.0f} GMAC/s")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("commands", "codegen", "threads", "peak"):
        {f.__name__: f for f in (commands, codegen, threads, peak)}[name]()
