"""`val/loss` of our own module is the mean over the cases, each counted once."""

import json

import numpy as np
import pytest
import scenes

CASES_AND_BATCH_SIZES = [(5, 1), (3, 2), (5, 2), (4, 3), (1, 1)]  # the padding is a batch, a part of one, or absent


@pytest.mark.slow
def test_the_samplers_padding_does_not_count(tmp_path):
    scenes.torchrun(
        2, scenes.PROGRAMS / "validation_loss.py", tmp_path, json.dumps(CASES_AND_BATCH_SIZES), cwd=tmp_path
    )
    by_case = [np.mean((item["image"][0].numpy() - item["label"][0].numpy()) ** 2) for item in scenes.cases(5)]
    for rank in range(2):
        found = json.loads((tmp_path / f"{rank}.json").read_text())
        for cases, batch_size in CASES_AND_BATCH_SIZES:
            assert found[f"{cases} by {batch_size}"] == pytest.approx([np.mean(by_case[:cases])] * 2, rel=1e-6)
