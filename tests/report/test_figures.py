"""The pictures of the worst cases, and the size of the figures."""

import brute
import numpy as np
import pytest
from pytest import approx

from seg_lightning_metrics import evaluate


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", range(3))
def test_a_picture_shows_the_slice_with_the_most_errors(backend, axis, order):
    target = np.zeros((2, 9, 10, 70), np.uint8)
    target[:, 3:6, 3:7, 4:8] = 1
    stray_voxel = (8, 9, 66)
    pred = target.copy()
    pred[1].swapaxes(0, axis)[5] = 0
    pred[1][stray_voxel] = 1
    spacing = [1.0, 0.8, 0.9]
    spacing[axis] = 3.0
    pred = np.asarray(pred, order=order)
    target = np.asarray(target, order=order)

    report = evaluate(pred, target, spacing=spacing, worst_cases=2, metrics="hd", backend=backend)
    (picture,) = report.results.pictures
    assert picture.case == "1"
    assert picture.where == f"slice 5 of axis {axis}"
    assert picture.pixel == tuple(np.delete(spacing, axis))
    assert picture.masks.sum(axis=(1, 2, 3)).tolist() == [0, target[1].take(5, axis).sum()]
    assert picture.mark == tuple(np.delete(stray_voxel, axis))
    assert picture.mark_offset == stray_voxel[axis] - 5
    assert picture.mark_distance == approx(report.cases["hd"][1])


@pytest.mark.slow
def test_figures_of_117_classes_stay_small():
    target = np.arange(118).repeat(6).reshape(1, 12, 59)
    report = evaluate(brute.noisy_logits(0, target, 118, 4), target, worst_cases=1)
    assert len(report.figures) == 7
    assert max(max(image.size) for image in report.figures.values()) < 2500
