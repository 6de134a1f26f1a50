import numpy as np
import pytest

import bitkiln
from bitkiln import Fixed
from bitkiln.data import Scaling
from bitkiln.training import encoding, stages

BYTES = np.random.default_rng(0).integers(0, 200, (1500, 3)).astype(np.uint8)


@pytest.mark.parametrize("raw", [BYTES, BYTES[:50], BYTES.astype(np.float32)])
@pytest.mark.parametrize(
    "scaling", [Scaling((0.0,), (255.0,)), Scaling((9.0, 90.0, 0.0), (1.0, 7.0, 99.0))]
)
@pytest.mark.parametrize(
    "chosen", [Fixed(6, 13), Fixed(3, 15, overflow="wrap"), Fixed(8, 24, False)]
)
def test_every_route_gives_the_formats_own_codes(raw, scaling, chosen):
    codes = encoding.EncodedRows(raw, scaling.apply, chosen)
    expected = chosen.encode(scaling.apply(raw))
    np.testing.assert_array_equal(codes[:], expected)
    np.testing.assert_array_equal(codes[np.array([7, 3])], expected[[7, 3]])


def test_data_too_large_to_keep_encoded_trains_alike(monkeypatch):
    settings = {"train.epochs": 2, "model.hidden": [9]}
    kept = bitkiln.train("digits-v0", overrides=settings)
    monkeypatch.setattr(encoding, "_ALWAYS_KEPT_BYTES", 0)
    monkeypatch.setattr(stages, "_FEED_ELEMENTS", 5000)
    streamed = bitkiln.train("digits-v0", overrides=settings)
    assert (streamed.weights_sha256, streamed.metrics) == (kept.weights_sha256, kept.metrics)
