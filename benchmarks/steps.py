"""Time a training step against the same step in JAX, on one core, from trained weights.

    python benchmarks/steps.py [headline|widths|modes|shapes|floats]... [--only REGEX]

Needs the `bench` extra and MNIST. Contenders take turns, and each one's best turn counts.
"""

import argparse
import re
import time
from functools import partial

import one_core  # noqa: F401

# isort: split
import numpy as np
import peak
import peers

import bitkiln
from bitkiln.arithmetic.rounding import ROUNDINGS
from bitkiln.graph import nodes
from bitkiln.graph.engine import Feed
from bitkiln.native import NativeEngine
from bitkiln.training.run import prepare

TURNS = 5
TURN_SECONDS = 0.12
TRAINED_EPOCHS = {"mnist-rbm": 8, "mnist-v2": 2, "digits-v2": 25}


def three(label, **numerics):
    settings = {f"numerics.{key}": value for key, value in numerics.items()}
    return [(f"{name}, {label}", name, settings) for name in TRAINED_EPOCHS]


def dense(features, hidden, classes, batch, kind="mlp"):
    """Data with no zeros and no structure to exploit."""
    shape = "-".join(map(str, (features, *hidden, *([classes] if kind == "mlp" else []))))
    settings = {"model.hidden": hidden, "train.batch": batch, "train.learning_rate": 0.02}
    name = "mnist-rbm" if kind == "rbm" else "mnist-v2"
    return [
        (
            f"{kind} {shape}, batch {batch}, {default}",
            name,
            settings | {"numerics.default": default},
            (features, classes),
        )
        for default in ("Q6.13", "Q3.16", "Q6.19", "Q6.26")
    ]


CASES = {
    "headline": three("Q6.13"),
    "widths": [
        *three("Q3.5 stochastic", default="Q3.5", rounding="stochastic"),
        *three("Q4.8", default="Q4.8"),
        *three("Q4.8 stochastic", default="Q4.8", rounding="stochastic"),
        *three("Q5.11", default="Q5.11"),
        *three("Q6.19", default="Q6.19"),
        *three("Q6.9, Q8.17 weights", default="Q6.9", weight="Q8.17"),
        *three("Q6.26", default="Q6.26"),
    ],
    "modes": [
        *(c for mode in ROUNDINGS if mode != "half_even" for c in three(mode, rounding=mode)),
        *(c for mode in ("symmetric", "zero", "wrap") for c in three(mode, overflow=mode)),
        *(c for name in ("exact", "pla2", "table") for c in three(name, sigmoid=name)),
        ("mnist-rbm, denoising", "mnist-rbm", {"model.corruption": "zeroing"}),
    ],
    "shapes": [
        *dense(561, [333, 77], 6, 7),
        *dense(561, [333, 77], 6, 1),
        *dense(561, [333, 77], 6, 1000),
        *dense(13, [9], 3, 4),
        *dense(2048, [2048], 10, 64),
        *dense(561, [333], 6, 7, "rbm"),
        *dense(2048, [2048], 6, 128, "rbm"),
    ],
    "floats": [
        *three("float64", default="float64", sigmoid="exact"),
        *three("float32", default="float32", sigmoid="exact"),
    ],
}


def contenders(group, name, settings, synthetic=None):
    dataset = None
    if synthetic:
        rng = np.random.default_rng(0)
        x = rng.random((3000, synthetic[0]), np.float32)
        dataset = bitkiln.from_arrays(x, x[:, : synthetic[1]].argmax(1), unit_interval=True)
    trainer = prepare(name, settings, data=dataset)
    stage = trainer.stages[0]
    program = stage.program.training()
    codes = {name: rows[:] for name, rows in trainer.training_data(0, []).items()}
    engine, state = NativeEngine(program), trainer.initial_state(0, [])
    trained = (
        min(stage.steps_per_epoch, 50)
        if synthetic
        else TRAINED_EPOCHS[name] * stage.steps_per_epoch
    )
    for feed in stage.feeds(codes, 0, trained):
        state = engine.run(state, feed).state

    def real(arrays):
        dtype = program.float_format.name if program.float_format else "float64"
        return {n: program.formats[n].decode(values).astype(dtype) for n, values in arrays.items()}

    arguments = real(state), {n: float(v) for n, v in real(feed.coefficients).items()}, real(codes)
    step = peers.mlp_step
    if stage.kind == "rbm":
        step = partial(peers.rbm_step, zeroing=0.05 if "model.corruption" in settings else 0)
    scan, steps = peers.jax_runners(step, stage.numerics, *arguments)
    found = {
        "bitkiln": lambda rows: engine.run(state, Feed(codes, rows, feed.coefficients)),
        "JAX": scan,
        "JAX, no scan": steps,
    }
    hidden = trainer.experiment.model.widths
    if group == "headline":
        found["NumPy"] = peers.numpy_runner(step, stage.numerics, *arguments)
        found["scikit-learn"] = peers.scikit_learn_mlp_runner(hidden, arguments[2])
    if stage.kind == "rbm" and group == "headline":
        found["scikit-learn"] = peers.scikit_learn_rbm_runner(hidden[0], arguments[2])
    widest = stage.numerics.default == "Q6.26" and not synthetic
    if stage.kind == "rbm" and (group == "headline" or widest):
        found["APyTypes"] = peers.apytypes_rbm_runner(stage.numerics.default_format, *arguments)
    macs = sum(p.shape[0] * p.shape[1] * p.depth for p in program.graph.all(nodes.Matmul))
    return found, stage, macs


def seconds_per_step(runners, stage):
    """Each runner's best, and the processor's peak meanwhile."""
    rng = np.random.default_rng(0)

    def timed(run, steps):
        rows = rng.integers(0, stage.layout.train_rows, (steps, stage.batch))
        started = time.process_time()
        run(rows)
        return (time.process_time() - started) / steps

    lengths = {}
    for name, run in runners.items():
        timed(run, 4)  # compiles
        lengths[name] = 1 << max(int(np.log2(2 * TURN_SECONDS / timed(run, 4))), 2)
        if name == "bitkiln":  # four steps mostly measure the call
            lengths[name] = max(int(TURN_SECONDS / timed(run, lengths[name])), 4)
    turns, peaks = [], []
    for _ in range(TURNS):
        peaks.append(peak.macs_per_second())
        turns.append({name: timed(run, lengths[name]) for name, run in runners.items()})
    best = {name: min(turn[name] for turn in turns) for name in runners}
    best["JAX"] = min(best["JAX"], best.pop("JAX, no scan"))
    return best, max(peaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("groups", nargs="*", default=["headline"], help=", ".join(CASES))
    parser.add_argument("--only", default="", help="a regular expression for the labels to run")
    options = parser.parse_args()
    for group in options.groups:
        for label, *case in CASES[group]:
            if re.search(options.only, label):
                runners, stage, macs = contenders(group, *case)
                best, most = seconds_per_step(runners, stage)
                ours = best.pop("bitkiln")
                others = ", ".join(
                    f"{n} {t * 1e6:,.0f} µs ({t / ours:.1f}x)" for n, t in best.items()
                )
                share = f"{macs / ours / most:.0%} of {most / 1e9:.0f} GMAC/s"
                print(f"{label}: {ours * 1e6:,.1f} µs, {share}; {others}", flush=True)


if __name__ == "__main__":
    main()
