"""The figures in docs/studies.md. Name the cases to run:

    python benchmarks/studies.py scaling grid store search exhaustive mnist design

`scaling` and `mnist` read MNIST. Every case starts from an empty folder.
"""

import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import bitkiln
from bitkiln.studies.searching import session
from bitkiln.studies.store import Record, Store


def command(*words):
    """The seconds that a command takes from start to end, and its JSON."""
    started = time.perf_counter()
    words = [sys.executable, "-m", "bitkiln", *map(str, words), "--json"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    return time.perf_counter() - started, json.loads(done.stdout)


def scaling(out):
    settings = ["--set", "sweep.seeds=8", "--set", "sweep.baseline=none"]
    one, two = (
        command("sweep", "mnist-v0", *settings, "--workers", n, "--out", out / str(n))[0]
        for n in (1, 2)
    )
    print(f"8 runs of mnist-v0: {one:.1f} s on one worker, {two:.1f} s on two: {one / two:.2f}x")


def grid(out):
    formats = json.dumps([f"Q6.{n}" for n in range(6, 16)])
    settings = ["--set", "sweep.seeds=40", "--set", f"sweep.grid.numerics.default={formats}"]
    for what in ("computed", "reused"):
        seconds, done = command("sweep", "digits-v2", *settings, "--workers", 2, "--out", out)
        print(
            f"{done['runs']} runs and {done['baseline']['runs']} in float {what}: {seconds:.1f} s"
        )


def store(out):
    """One real run, stored under 100 configurations and 1,000 seeds."""
    rates = json.dumps([n / 100 for n in range(1, 101)])
    settings = [f"sweep.grid.train.learning_rate={rates}", "sweep.baseline=none", "train.epochs=1"]
    first = bitkiln.sweep("digits-v2", overrides=[*settings, "sweep.seeds=1"], out=out)
    record = Record.of(bitkiln.train("digits-v2"))
    Store(out).add((c.key, seed, record) for c in first.configurations for seed in range(1000))
    flags = [word for each in [*settings, "sweep.seeds=1000"] for word in ("--set", each)]
    again, _ = command("sweep", "digits-v2", *flags, "--out", out)
    started = time.perf_counter()
    opened = bitkiln.load_sweep(out)
    print(
        f"{len(opened.results):,} runs in {len(opened.table)} configurations open in "
        f"{time.perf_counter() - started:.1f} s; the sweep runs again in {again:.1f} s"
    )


def search(out):
    seconds, done = command("search", "digits-v2", "--workers", 2, "--out", out)
    print(f"search digits-v2: {seconds:.0f} s, {done['runs']} runs. {done['answer']}")


def mnist(out):
    seconds, done = command("search", "mnist-v0", "--tolerance", 0.002, "--out", out)
    print(f"search mnist-v0: {seconds:.0f} s, {done['runs']} runs. {done['answer']}")


def design(out):
    seconds, done = command("design", "digits-v2", "--workers", 2, "--out", out)
    print(f"design digits-v2: {seconds:.0f} s, identical: {done['identical']}")


SMALL = {
    "data": {"source": "digits"},
    "model": {"hidden": [16]},
    "train": {"epochs": 20, "learning_rate": 0.7},
}
WIDTHS = {
    "weight": (6, 7, 8, 9),
    "input": (3, 4, 5),
    "preactivation": (5, 6, 7),
    "activation": (4, 5, 6),
    "gradient": (7, 8, 9, 10),
}


class Exhaustive:
    """Every combination of WIDTHS, held to the search's own standard.

    The cheapest that passes is the grid's best, so the dearer ones need not be trained.
    """

    def __init__(self, space, judge):
        widths = (dict(zip(WIDTHS, each, strict=True)) for each in product(*WIDTHS.values()))
        self.choices = [space.choice(each, "stochastic", "table") for each in widths]
        self.judge = judge

    def winner(self):
        judge, choices = self.judge, sorted(self.choices, key=self.judge.cost)
        print(f"grid: {len(choices) * len(judge.acceptable.seeds):,} runs of {len(choices)} points")
        for start in range(0, len(choices), 16):
            some = {f"point {start + n}": c for n, c in enumerate(choices[start : start + 16])}
            for trial in judge.race(some, judge.acceptable):
                if trial.passed and (best := judge.test("", trial.choice, judge.confirmed)).passed:
                    return best
        raise SystemExit("No point of the grid passes.")


def exhaustive(out):
    found = bitkiln.search(SMALL, out=out)
    with patch.object(session, "Strategy", Exhaustive):
        best = bitkiln.search(SMALL, overrides={"name": "grid"}, out=out)
    for name, each in (("search", found), ("grid", best)):
        widths = {role: each.winner[f"{role}_bits"] for role in WIDTHS}
        print(
            f"{name}: {each.winner['cost']:,} bits, {each.summary()['runs']} runs trained, {widths}"
        )
    print(f"the search's cost is {found.winner['cost'] / best.winner['cost']:.3f} of the grid's")


if __name__ == "__main__":
    cases = {f.__name__: f for f in (scaling, grid, store, search, exhaustive, mnist, design)}
    if not sys.argv[1:] or set(sys.argv[1:]) - set(cases):
        sys.exit(__doc__)
    for name in sys.argv[1:]:
        with TemporaryDirectory() as folder:
            cases[name](Path(folder))
