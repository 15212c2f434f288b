"""Real networks train to the end with the default callback. `make test-trainings` runs many more of them."""

import os

import pytest
import trainings

COUNT = int(os.environ.get("SEG_METRICS_TRAININGS", 12))
TRAININGS = [trainings.Training.of(seed) for seed in range(COUNT)]


@pytest.mark.slow
@pytest.mark.parametrize("training", TRAININGS, ids=lambda one: "-".join(map(str, one)))
def test_each_epoch_has_the_dice_of_the_logits(training, tmp_path):
    logged, expected = trainings.dice_by_epoch(training, tmp_path)
    assert len(logged) == trainings.EPOCHS
    for epoch, dice in enumerate(expected):
        assert dice is None or logged[epoch] == pytest.approx(dice, abs=1e-12)
