"""Time each feature through the command line and the Python API, on a small and a large table.

    python benchmarks/features.py [small|large]... [--only NAMES]

Needs the `bench` extra and a C++ compiler. Each figure is one run, in processor seconds with those
of child processes. The API's is its second call, so the difference is the cost of starting.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import one_core  # noqa: F401

# isort: split
import numpy as np
import peers
import polars as pl

import bitkiln
from bitkiln.data import load

# Rows, features, classes, hidden layers, batch and epochs.
SIZES = {"small": (600, 13, 3, [9], 4, 20), "large": (20_000, 561, 6, [333, 77], 7, 1)}
FILE = "table.toml"
JOBS = {
    "inspect": (f"inspect {FILE}", lambda out: bitkiln.inspect(FILE)),
    "train": (f"train {FILE} --out {{}}", lambda out: bitkiln.train(FILE, out=out)),
    "predict": (
        "predict run table.csv --out {}.csv",
        lambda out: bitkiln.predict("run", "table.csv", out=f"{out}.csv"),
    ),
    "export": (
        "export run --to mem --to c --out {}",
        lambda out: bitkiln.export("run", to=["mem", "c"], out=out),
    ),
    "report": ("report run --out {}", lambda out: bitkiln.report("run", out=out)),
    "build": (f"build {FILE} --out {{}}", lambda out: bitkiln.build(FILE, out=out)),
    "build hls": (
        f"build {FILE} --to hls --out {{}}",
        lambda out: bitkiln.build(FILE, to="hls", out=out),
    ),
    "verify": (f"verify {FILE} --out {{}}", lambda out: bitkiln.verify(FILE, out=out)),
    "search": (
        f"search {FILE} --workers 0 --out {{}}",
        lambda out: bitkiln.search(FILE, workers=0, out=out),
    ),
}
ONCE = ("verify", "search")  # too long for starting to matter, so the API's first call counts


def seconds(job, *arguments):
    before = sum(os.times()[:4])
    job(*arguments)
    return sum(os.times()[:4]) - before


def write_experiment(rows, features, classes, hidden, batch, epochs):
    """Overlapping clusters, with no zeros."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, classes, rows)
    centres = rng.normal(size=(classes, features)) * 3 / features**0.5
    table = pl.DataFrame((centres[labels] + rng.normal(size=(rows, features))).round(4))
    table.with_columns(kind=pl.Series(labels)).write_csv("table.csv")
    Path(FILE).write_text(
        bitkiln.load_experiment(
            {
                "data": {"source": "table.csv", "label": "kind"},
                "model": {"hidden": hidden},
                "train": {"batch": batch, "epochs": epochs},
                "numerics": {"default": "Q6.13", "sigmoid": "pla1"},
                "hardware": {"max_dsp": 100},
            }
        ).to_toml(defaults=False)
    )


def against_peers(run):
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import StandardScaler

    def their_loading():
        table = pl.read_csv("table.csv")
        x, y = table.drop("kind").to_numpy(), table["kind"].to_numpy()
        StandardScaler().fit(train_test_split(x, y, test_size=0.3, stratify=y)[0])

    rows = np.resize(load(run.experiment.data).train.features, (50_000, run.model.features))
    predictor = peers.jax_predictor(run.experiment.numerics, run.weights, run.model.scaling)
    for name, peer, *pair in (
        ("loading", "Polars and scikit-learn", lambda: load(run.experiment.data), their_loading),
        (
            "evaluating 50,000 rows",
            "JAX",
            lambda: run.model.output("prediction", rows),
            lambda: predictor(rows),
        ),
    ):
        ours, theirs = np.min([[peers.timed(job)[1] for job in pair] for _ in range(3)], 0)
        print(f"  {name}: {ours:.3f} s; {peer} {theirs:.3f} s ({theirs / ours:.1f}x)", flush=True)


def command(line):
    done = subprocess.run([sys.executable, "-m", "bitkiln", *line.split()], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help=", ".join(SIZES))
    parser.add_argument("--only", default="", help="features, separated by commas, or 'peers'")
    options = parser.parse_args()
    wanted = options.only.split(",") if options.only else ["peers", *JOBS]
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(size)
            write_experiment(*SIZES[size])
            run = bitkiln.train(FILE, out="run")
            if "peers" in wanted:
                against_peers(run)
            for number, name in enumerate(name for name in JOBS if name in wanted):
                line, call = JOBS[name]
                shell = seconds(command, line.format(f"shell{number}"))
                calls = [seconds(call, f"api{number}-{n}") for n in range(2 - (name in ONCE))]
                print(f"  {name}: command {shell:.2f} s, API {calls[-1]:.2f} s", flush=True)


if __name__ == "__main__":
    main()
