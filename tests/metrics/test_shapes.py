"""Betti errors, boundary IoU, the distance between centres and clDice, against plain answers and stored ones."""

import itertools

import brute
import numpy as np
import pandas as pd
import pytest
import stored
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import ndimage
from skimage.morphology import skeletonize

from seg_lightning_metrics import evaluate

BETTI = ["betti0_error", "betti1_error", "betti2_error"]
SHAPE = [*BETTI, "boundary_iou", "centre_distance"]


@st.composite
def mask_pairs(draw):
    """Noise or blobs in 2D or 3D, in any memory order. The long axis ends near the end of a packed word."""
    short_axes = draw(st.lists(st.sampled_from([1, 2, 3, 7, 16]), min_size=1, max_size=2))
    in_memory = (*short_axes, draw(st.sampled_from([1, 2, 9, 51, 52, 63, 64, 65, 130])))
    seed = draw(st.integers(0, 2**16))
    density = draw(st.sampled_from([0.05, 0.3, 0.6, 0.85, 0.995, None]))
    if density:
        masks = np.random.default_rng(seed).random((2, *in_memory)) < density
    else:
        masks = np.stack([brute.blobs(seed + side, in_memory, 2, 2.5) == 1 for side in range(2)])
    masks.reshape(2, -1)[:, seed % masks[0].size] = True
    axes = draw(st.permutations(range(len(in_memory))))
    return [mask.transpose(axes) for mask in masks]


def scores(pred, reference, metrics, **options):
    report = evaluate(pred[None], reference[None], metrics=metrics, spatial_dims=pred.ndim, classes=2, **options)
    return report.cases[metrics].iloc[0].tolist()


def betti_numbers(mask):
    """The Euler number is counted on the corners, edges, faces and cubes of the voxels."""
    mask = np.pad(np.atleast_3d(mask), 1)
    components = ndimage.label(mask, np.ones((3, 3, 3)))[1]
    cavities = ndimage.label(~mask)[1] - 1
    euler_number = 0
    for between in itertools.product([False, True], repeat=3):
        cells = mask
        for axis in np.flatnonzero(between):
            cells = cells | np.roll(cells, 1, axis)
        euler_number += (-1) ** (3 - sum(between)) * cells.sum()
    return np.array([components, components + cavities - euler_number, cavities])


def boundary_iou(pred, reference, width):
    masks = [np.atleast_1d(mask.squeeze()) for mask in (pred, reference)]
    edges = [mask & ~ndimage.binary_erosion(mask) for mask in masks]
    bands = [mask & (ndimage.distance_transform_edt(~edge) < width) for mask, edge in zip(masks, edges, strict=True)]
    return (bands[0] & bands[1]).sum() / (bands[0] | bands[1]).sum()


def cldice(pred, reference):
    """With scikit-image's skeletons, in the box that holds both masks."""
    masks = np.stack([np.atleast_2d(mask.squeeze()) for mask in (pred, reference)])
    (box,) = ndimage.find_objects(masks.any(axis=0).astype(int))
    masks = [np.ascontiguousarray(mask[box]) for mask in masks]
    skeletons = [skeleton if (skeleton := skeletonize(mask)).any() else mask for mask in masks]
    precision = masks[1][skeletons[0]].mean()
    recall = masks[0][skeletons[1]].mean()
    return 2 * precision * recall / (precision + recall) if precision + recall else 0


@settings(max_examples=150)
@given(mask_pairs())
def test_betti_errors_of_random_masks(masks):
    pred, reference = masks
    assert scores(pred, reference, BETTI) == np.abs(betti_numbers(pred) - betti_numbers(reference)).tolist()
    assert scores(pred, np.zeros_like(pred), BETTI) == betti_numbers(pred).tolist()


@settings(max_examples=150)
@given(mask_pairs(), st.sampled_from([1, 2, 3, 4, 6]))
def test_boundary_iou_of_random_masks(masks, width):
    assert scores(*masks, ["boundary_iou"], boundary_width=width) == [boundary_iou(*masks, width)]


@given(mask_pairs())
def test_centre_distance_of_random_masks(masks):
    spacing = (2.5, 0.7, 1.1)[: masks[0].ndim]
    offset = np.subtract(*map(ndimage.center_of_mass, masks)) * spacing
    assert scores(*masks, ["centre_distance"], spacing=spacing) == approx([np.linalg.norm(offset)])


@settings(max_examples=150)
@given(mask_pairs())
def test_cldice_of_random_masks(masks):
    assert scores(*masks, ["cldice"]) == approx([cldice(*masks)], rel=1e-12)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("reference_plane", [1, slice(1, 3)], ids=["the same plane", "two planes"])
def test_cldice_of_a_mask_within_one_plane(axis, reference_plane):
    masks = np.zeros((2, 4, 30, 41), bool)
    masks[0, 1] = brute.blobs(0, (30, 41), 2, 3)
    masks[1, reference_plane] = brute.blobs(1, (30, 41), 2, 3)
    masks = np.moveaxis(masks, 1, 1 + axis)
    assert scores(*masks, ["cldice"]) == approx([cldice(*masks)], rel=1e-12)


@pytest.mark.parametrize("shape", [(75, 90), (36, 40, 45)], ids=str)
@pytest.mark.parametrize("width", [15, 17, 1000])
def test_wide_bands(shape, width):
    """They reach further than the margin around a packed mask."""
    pred, reference = np.ones((2, *shape), bool)
    pred[..., :3] = False
    reference[..., 4, -5] = False
    assert scores(pred, reference, ["boundary_iou"], boundary_width=width) == [boundary_iou(pred, reference, width)]


@pytest.mark.parametrize("name", BETTI)
def test_each_betti_error_alone(backend, name):
    """One ball, against two hollow balls and three rings."""
    z, y, x = np.ogrid[-6:7, -6:7, -6:7]
    ball = z**2 + y**2 + x**2 < 30
    hollow = ball & (z**2 + y**2 + x**2 > 4)
    ring = ball & (y**2 + x**2 > 4)
    pred = np.concatenate([hollow, hollow, ring, ring, ring], axis=2)
    reference = np.pad(ball, [(0, 0), (0, 0), (0, 4 * 13)])
    assert scores(pred, reference, [name], backend=backend) == [dict(zip(BETTI, [4, 3, 2], strict=True))[name]]


def test_empty_masks():
    ring = np.pad([[1, 1, 1], [1, 0, 1], [1, 1, 1]], [(0, 0), (0, 5)])
    nothing = np.zeros_like(ring)
    diagonal = np.hypot(3 * 2, 8 * 1)
    assert scores(nothing, ring, SHAPE, spacing=(2, 1)) == [1, 1, 0, 0, diagonal]
    assert scores(ring, nothing, SHAPE, spacing=(2, 1), missing_distance=50) == [1, 1, 0, 0, 50]
    assert np.isnan(scores(nothing, nothing, SHAPE)).all()
    assert scores(nothing, nothing, SHAPE, both_empty="perfect") == [0, 0, 0, 1, 0]


def test_each_case_has_its_own_spacing_and_pooling_adds_up_the_bands():
    reference = np.zeros((2, 6, 9), int)
    reference[:, 1:4, 1:4] = 1
    pred = np.stack([np.roll(reference[0], 1, axis=0), np.roll(reference[1], 4, axis=1)])
    report = evaluate(pred, reference, spacing=[(2, 1), (1, 0.3)], metrics="centre_distance boundary_iou_pooled")
    assert report.cases["centre_distance"].tolist() == approx([2, 1.2])
    assert report.scalars["boundary_iou_pooled/1"] == approx(4 / (12 + 16))
    assert report.protocol["boundary_width"] == 1


@pytest.mark.slow
def test_stored_betti_errors(data):
    expected = pd.read_csv(data / "expected/betti.csv")
    found = stored.scores_for(expected, data, metrics=BETTI)
    np.testing.assert_array_equal(found[BETTI], expected[["b0_error", "b1_error", "b2_error"]])


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 2])
def test_stored_boundary_iou_and_centre_distance(data, width):
    expected = pd.read_csv(data / "expected/boundary_iou.csv")
    options = {"metrics": "boundary_iou centre_distance", "boundary_width": width, "missing_distance": 999}
    found = stored.scores_for(expected, data, **options)
    np.testing.assert_allclose(found["boundary_iou"], expected[f"boundary_iou_d{width}"], rtol=1e-5)
    np.testing.assert_allclose(found["centre_distance"], expected["centre_distance"].fillna(999), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0)], ids=["zyx", "xyz"])
def test_cldice_of_real_organs(data, axes):
    pred, reference = (labels.transpose(axes) for labels in stored.read_case(data, "whole_body", "example")[:2])
    labels = np.intersect1d(pred, reference)[1:]
    found = evaluate(pred[None], reference[None], metrics="cldice").cases.set_index("class")["cldice"]
    expected = [cldice(pred == label, reference == label) for label in labels]
    assert found[labels.astype(str)].tolist() == approx(expected, rel=1e-12)
