"""Time a whole mnist-dbn run, and its fine-tuning in either precision, against JAX on one core.

    python benchmarks/dbn.py [float32|float64]... [--shorten 5]

Needs the `bench` extra and MNIST, and takes about 25 minutes at full length.
"""

import argparse
import time

import one_core  # noqa: F401

# isort: split
import dbn_peer
import jax.numpy as jnp
from peers import timed

import bitkiln
from bitkiln.training.run import prepare


def ours(settings):
    """The run, its seconds, and those of its fine-tuning."""
    ends = {}

    def progress(stage, *_):
        ends[stage] = time.process_time()

    run, seconds = timed(bitkiln.train, "mnist-dbn", overrides=settings, progress=progress)
    return run, seconds, ends["finetune"] - ends["rbm2"]


def their_pretraining(settings, run):
    """For as many epochs as bitkiln's early stop allowed."""
    trainer, layers = prepare("mnist-dbn", settings), []
    x = jnp.asarray(trainer.stages[0].numerics.default_format.quantize(jnp.arange(256.0) / 255))
    x = x[trainer.dataset.train.features]
    for stage, result in zip(trainer.stages[:-1], run.stages, strict=False):
        layer, x = dbn_peer.pretrain(stage, x, result.steps // result.steps_per_epoch)
        layers.append(layer)
    x.block_until_ready()
    return trainer, layers


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--shorten", type=int, default=1, choices=(1, 5), help="divide the epochs")
    parser.add_argument("dtypes", nargs="*", default=["float32", "float64"], help="of fine-tuning")
    options = parser.parse_args()
    lengths = {"pretrain.epochs": 50, "train.epochs": 30, "train.top_layer_epochs": 5}
    settings = {key: epochs // options.shorten for key, epochs in lengths.items()}
    pretraining = None
    for dtype in options.dtypes:
        run, whole, tuning = ours(settings | {"train.numerics.default": dtype})
        if pretraining is None:
            (trainer, layers), pretraining = timed(their_pretraining, settings, run)
        error, theirs = timed(dbn_peer.finetune, trainer.stages[-1], layers, trainer.dataset, dtype)
        print(f"fine-tuned in {dtype}: test error {run.test_error:.2%}, JAX {error:.2%}")
        for job, own, peer in (("whole", whole, pretraining + theirs), ("tuning", tuning, theirs)):
            print(f"  {job}: {own:.0f} s, JAX {peer:.0f} s ({peer / own:.2f}x)", flush=True)


if __name__ == "__main__":
    main()
