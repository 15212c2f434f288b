"""The operations on masks in host memory, against NumPy and SciPy on dense arrays."""

import pickle

import brute
import numpy as np
import pytest
from scipy import ndimage

from seg_lightning_metrics.kernels import host
from seg_lightning_metrics.kernels.backend import cpu_backend
from seg_lightning_metrics.kernels.cpu.distances import object_distances
from seg_lightning_metrics.kernels.cpu.morphology.dilation import dilate
from seg_lightning_metrics.kernels.objects import (
    components,
    dense_objects,
    join_nearby,
    linked_percentiles,
    object_overlaps,
)
from seg_lightning_metrics.kernels.types import EDGES, DistanceRequest

SPACING = np.array([2.5, 0.7, 1.1])
FULL = np.ones((3, 3, 3))
# Rows that end inside a word, at its end, and just before the margin needs one more word.
every_shape = pytest.mark.parametrize("shape", [(7, 19, 150), (1, 45, 128), (9, 30, 51), (1, 1, 700)])


def packed(labels, classes):
    backend = cpu_backend()
    members = tuple((label,) for label in range(1, classes + 1))
    return backend.select_masks(backend.pack_labels(labels[:, None]), members)


def mask_of(dense):
    return host.split_masks(packed(dense[None], 1))[0]


def specks(seed, shape, share=0.01):
    """Small objects, some at the image's corners."""
    dense = np.random.default_rng(seed).random(shape) < share
    dense[0, 0, 0] = dense[-1, -1, -1] = True
    return dense


def boxes(shape):
    middle = np.s_[shape[0] // 2 :, shape[1] // 3 : 12 + shape[1] // 3, 3:]
    return [np.s_[:, :, :], np.s_[:, :, 9:47], middle, np.s_[:, :, 5:5]]


@every_shape
def test_masks_survive_splitting_pickling_and_joining(shape):
    labels = np.stack([brute.blobs(seed, shape) for seed in (0, 1)])
    batch = packed(labels, 3)
    masks = host.split_masks(batch)
    expected = [case == label for case in labels for label in (1, 2, 3)]
    assert [mask.is_empty for mask in masks] == [False, False, True] * 2
    assert host.present_masks(batch, packed(0 * labels, 3)).tolist() == [0, 1, 3, 4]
    for mask, dense in zip(masks, expected, strict=True):
        copy = pickle.loads(pickle.dumps(host.copy_mask(mask)))
        for box in boxes(shape):
            np.testing.assert_array_equal(host.dense_mask(copy, box), dense[box], strict=True)
    joined = host.join_masks([masks[4], None, masks[0]], shape)
    assert cpu_backend().overlap(joined, joined)[0].tolist() == [[expected[4].sum(), 0, expected[0].sum()]]


def test_stacked_slices_equal_the_volume():
    dense = brute.blobs(0, (5, 11, 70)) == 1
    dense[2] = False
    slices = [mask_of(plane[None]) if plane.any() else None for plane in dense]
    np.testing.assert_array_equal(host.dense_mask(host.stack_masks(slices, dense.shape)), dense)


def test_masks_of_another_shape_are_refused():
    mask = mask_of(np.ones((1, 4, 5), bool))
    other = mask_of(np.ones((1, 5, 4), bool))
    for call in (
        lambda: host.join_masks([mask], (1, 5, 4)),
        lambda: host.stack_masks([mask, other], (2, 4, 5)),
        lambda: host.stack_masks([mask], (2, 4, 5)),
        lambda: host.error_centre(mask, other),
        lambda: object_overlaps(components(mask), components(other)),
    ):
        with pytest.raises(ValueError, match="shape"):
            call()


@pytest.mark.parametrize("box", [np.s_[1:3, 2:9, 63:65], np.s_[0:1, 0:1, 0:64], np.s_[3:4, 4:6, 70:127]])
def test_corners_at_the_ends_of_words(box):
    dense = np.zeros((4, 9, 130), bool)
    dense[box] = True
    ((first, last),) = host.corner_voxels([mask_of(dense)])
    assert tuple(map(slice, first, last + 1)) == box


@every_shape
@pytest.mark.parametrize("share", [0.06, 0.3])
def test_components_equal_scipys(shape, share):
    dense = specks(0, shape, share)
    expected, count = ndimage.label(dense, FULL)
    objects = components(mask_of(dense))
    assert objects.count == count
    np.testing.assert_array_equal(objects.sizes, np.bincount(expected.ravel())[1:], strict=True)
    np.testing.assert_array_equal(dense_objects(objects), expected, strict=True)


@every_shape
@pytest.mark.parametrize("dilations", [0, 1, 3, 5])
def test_nearby_objects_are_joined_within_the_image(shape, dilations):
    dense = specks(1, shape, 0.002)
    element = ndimage.generate_binary_structure(3, 2)
    expected, count = ndimage.label(ndimage.binary_dilation(dense, element, dilations) if dilations else dense, FULL)
    own = components(mask_of(dense))
    holders, grown = join_nearby(mask_of(dense), own, dilations)
    assert grown.count == count
    np.testing.assert_array_equal(dense_objects(grown), expected)
    np.testing.assert_array_equal(np.append(0, holders + 1)[dense_objects(own)], expected * dense)
    np.testing.assert_array_equal(grown.sizes, np.bincount(expected.ravel())[1:])


@pytest.mark.parametrize("width", [63, 64, 65, 128, 130])
def test_dilation_crosses_words_but_not_the_images_edge(width):
    element = ndimage.generate_binary_structure(3, 2)
    for column in {0, 62, 63, 64, 127, 128, width - 1}.intersection(range(width)):
        dense = np.zeros((4, 5, width), bool)
        dense[1, 4, column] = dense[3, 0, column] = True
        grown = dilate(mask_of(dense), 2)
        np.testing.assert_array_equal(grown.words, mask_of(ndimage.binary_dilation(dense, element, 2)).words)


def test_an_empty_mask_has_no_objects():
    empty = mask_of(np.zeros((3, 4, 5), bool))
    some = components(mask_of(np.ones((3, 4, 5), bool)))
    for objects in (components(empty), join_nearby(empty, components(empty), 2)[1]):
        assert objects.count == len(objects.sizes) == 0
        assert not dense_objects(objects).any()
        links = object_overlaps(some, objects)
        assert linked_percentiles(objects, some, links, np.array([SPACING]), DistanceRequest(EDGES, (1.0,))) == [0]


@pytest.mark.parametrize("spans_at_once", [1 << 22, 20])
def test_overlaps_and_distances_of_linked_objects(monkeypatch, spans_at_once):
    monkeypatch.setattr(object_distances, "_MOST_SPANS_AT_ONCE", spans_at_once)
    sides = [brute.blobs(seed, (6, 25, 90), classes=12, smoothness=1) == 1 for seed in (0, 1)]
    pred_labels, reference_labels = (ndimage.label(side, FULL)[0] for side in sides)
    pred, reference = (components(mask_of(side)) for side in sides)
    both = sides[0] & sides[1]
    pairs, shared = np.unique([pred_labels[both] - 1, reference_labels[both] - 1], axis=1, return_counts=True)
    np.testing.assert_array_equal(object_overlaps(pred, reference), [*pairs, shared])

    expected = np.zeros(reference.count)
    for index in set(pairs[1]):
        union = np.isin(pred_labels, pairs[0, pairs[1] == index] + 1)
        expected[index] = brute.scores(union, reference_labels == index + 1, SPACING)["hd95"]
    assert 5 < np.count_nonzero(expected) < len(expected)
    links = object_overlaps(reference, pred)
    found = linked_percentiles(pred, reference, links, np.array([SPACING]), DistanceRequest(EDGES, (0.95,)))
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@every_shape
def test_corners_are_those_of_the_bounding_box(shape):
    random = np.random.default_rng(0)
    dense = [random.random(shape) < share for share in (0.004, 0.01, 0.5, 1)]
    dense.append(np.broadcast_to(np.arange(shape[2]) == min(63, shape[2] - 2), shape).copy())  # a word's sign bit
    *corners, of_nothing = host.corner_voxels([*map(mask_of, dense), mask_of(np.zeros(shape, bool))])
    for mask, (first, last) in zip(dense, corners, strict=True):
        assert first.tolist() == np.argwhere(mask).min(axis=0).tolist()
        assert last.tolist() == np.argwhere(mask).max(axis=0).tolist()
    assert of_nothing.tolist() == [list(shape), [-1, -1, -1]]


@every_shape
@pytest.mark.parametrize("seed", range(3))
def test_the_centre_of_the_errors_is_deep_in_them_and_its_planes_hold_many(shape, seed):
    pred, reference = (brute.blobs(2 * seed + side, shape, smoothness=4) == 1 for side in range(2))
    wrong = pred != reference
    depths = ndimage.distance_transform_cdt(np.pad(wrong.squeeze(), 1), "taxicab")
    depths = depths[(slice(1, -1),) * depths.ndim].reshape(shape)
    weights = depths.astype(float) ** 2
    for others in ((1, 2), (0, 2), (0, 1)):
        weights *= wrong.sum(axis=others, keepdims=True)
    assert weights[host.error_centre(mask_of(pred), mask_of(reference))] == weights.max() > 0
    assert reference[host.error_centre(mask_of(reference), mask_of(reference))]


@every_shape
@pytest.mark.parametrize("seed", range(4))
def test_planes_are_read_without_unpacking(shape, seed):
    random = np.random.default_rng(seed)
    pred, reference = (brute.blobs(2 * seed + side, shape, smoothness=4) == 1 for side in range(2))
    first = random.integers(0, np.add(shape, 2) // 3)
    step = random.integers(1, 4, 3)
    shown = list(map(range, first, random.integers(first, shape) + 1, step))
    voxel = np.array([random.choice(along) for along in shown])
    planes = host.planes_through(mask_of(pred), mask_of(reference), voxel, shown)
    for axis, plane in enumerate(planes):
        expected = host.IN_PREDICTION * pred.take(voxel[axis], axis)
        expected += host.IN_REFERENCE * reference.take(voxel[axis], axis)
        expected += host.IN_OUTLINE * reference.any(axis=axis)
        np.testing.assert_array_equal(plane, expected[np.ix_(*shown[:axis], *shown[axis + 1 :])])
    with pytest.raises(IndexError):
        host.planes_through(mask_of(pred), mask_of(reference), voxel, [range(size + 1) for size in shape])


@every_shape
@pytest.mark.parametrize("percent", [50, 95, 100])
def test_a_far_point_has_the_median_of_the_large_distances(shape, percent):
    dense = [brute.blobs(seed, shape, smoothness=4) == 1 for seed in (2, 3)]
    edges = [(mask.squeeze() & ~ndimage.binary_erosion(mask.squeeze())).reshape(shape) for mask in dense]
    there = np.where(edges[0], ndimage.distance_transform_edt(~edges[1], SPACING), np.nan)
    back = np.where(edges[1], ndimage.distance_transform_edt(~edges[0], SPACING), np.nan)
    least = np.nanpercentile([there, back], percent)
    large = np.sort(np.concatenate([there[there >= least - 1e-9], back[back >= least - 1e-9]]))

    voxel, distance = host.far_point(*map(mask_of, dense), SPACING, least)
    assert distance == pytest.approx(large[len(large) // 2])
    assert distance == pytest.approx(np.fmax(there, back)[tuple(voxel)])
    assert host.far_point(*map(mask_of, dense), SPACING, 1e6)[1] == pytest.approx(large[-1])
