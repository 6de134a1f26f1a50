import numpy as np
import pytest

from bitkiln.arithmetic import random
from bitkiln.training.run import prepare


@pytest.mark.parametrize("start", [0, 3, 130])
@pytest.mark.parametrize("schedule", ["constant", "linear", "exponential"])
def test_every_step_has_its_epochs_shuffle_and_rate(schedule, start):
    train = {"batch": 500, "epochs": 120, "rate_schedule": schedule, "rate_decay_epochs": 7}
    trainer = prepare({"seed": 5, "data": {"source": "digits"}, "train": train})
    (stage,), step = trainer.stages, start
    for feed in stage.feeds(trainer.training_data(0, []), start, 239):
        assert feed.first_step == step
        for rows in feed.rows:
            epoch, half = divmod(step, 2)  # 1,258 rows fill two batches
            order = random.permutation(5, "shuffle", epoch, 1258)
            np.testing.assert_array_equal(rows, order[500 * half :][:500])
            assert feed.coefficients == stage.program.coefficients(epoch)
            step += 1
    assert step == 239
