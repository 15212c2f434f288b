"""The size of the figures."""

import brute
import numpy as np
import pytest

from seg_lightning_metrics import evaluate


@pytest.mark.slow
def test_figures_of_117_classes_stay_small():
    target = np.arange(118).repeat(6).reshape(1, 12, 59)
    report = evaluate(brute.noisy_logits(0, target, 118, 4), target, worst_cases=1)
    assert len(report.figures) == 7
    assert max(max(image.size) for image in report.figures.values()) < 2500
