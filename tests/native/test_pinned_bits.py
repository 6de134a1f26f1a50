"""The same bits on every machine: initial weights, shuffles, scaling and tables included.

The hashes come from the reference interpreter on x86-64. A change that moves one must also raise
`ARITHMETIC_VERSION`, or sweeps would reuse results that no longer hold.
"""

import numpy as np
import pytest

import bitkiln
from bitkiln.training.run import ARITHMETIC_VERSION

X = np.arange(60 * 9).reshape(60, 9) ** 2 % 101
PINNED = {
    "8e0203dabe6a8bda": {
        "model": {"hidden": [7, 5], "gradient": "combined"},
        "train": {"steps": 9, "momentum": 0.5, "rate_schedule": "exponential"},
        "numerics": {"default": "Q6.13", "weight": "Q2.9 stochastic"},
    },
    "ffe3f215ea339b05": {
        "model": {"kind": "dbn", "hidden": [6, 4], "corruption": "gaussian"},
        "pretrain": {"epochs": 3, "batch": 7},
        "train": {"steps": 3, "method": "sgd"},
        "numerics": {"default": "Q6.26", "rounding": "toward_zero"},
    },
}


@pytest.mark.parametrize("engine", ["reference", "native"])
@pytest.mark.parametrize("digest", PINNED)
def test_whole_runs_keep_their_bits(digest, engine):
    run = bitkiln.train(
        PINNED[digest], data=bitkiln.from_arrays(X, np.arange(60) % 3), engine=engine
    )
    assert (ARITHMETIC_VERSION, run.weights_sha256[:16]) == (1, digest)
