"""Time what surrounds the steps: whole commands, code generation and threads.

    python benchmarks/runs.py [commands|codegen|threads]...

Needs MNIST and two idle cores.
"""

import os
import subprocess
import sys
import tempfile
import time

import bitkiln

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


if __name__ == "__main__":
    for name in sys.argv[1:] or ("commands", "codegen", "threads"):
        {f.__name__: f for f in (commands, codegen, threads)}[name]()
