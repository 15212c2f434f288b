"""The sparse confusion matrix of both back ends, against counting pairs with NumPy."""

import numpy as np
import pytest

from seg_lightning_metrics.kernels.backend import choose_backend

IGNORE = 9999


def assert_confusion(name, pred, reference, members):
    backend, *arrays = choose_backend(name, pred[:, None], reference[:, None])
    packed = [backend.pack_labels(array, IGNORE, background=(0,) in members) for array in arrays]
    ignored = backend.ignored_voxels(packed[1])
    cells = backend.confusion(*(backend.select_masks(side, members, ignored, exclusive=True) for side in packed))

    class_of = np.full(IGNORE + 1, -1)
    for index, labels in enumerate(members):
        class_of[list(labels)] = index
    voxels = np.stack([np.indices(pred.shape)[0], class_of[reference], class_of[pred]], axis=-1)
    counted = (reference != IGNORE) & (voxels[..., 1:].max(axis=-1) >= 0)
    expected = np.column_stack(np.unique(voxels[counted], axis=0, return_counts=True))
    assert (cells.dtype, cells.shape) == (np.int64, expected.shape)
    assert sorted(cells.tolist()) == expected.tolist()
    assert (np.diff(cells[:, 0]) >= 0).all()


@pytest.mark.parametrize("members", [((1,), (2,), (3,), (7,)), ((0,), (4, 2), (1,)), ((8,),)])
def test_regions_background_and_ignored_voxels(backend, members):
    pred, reference = np.random.default_rng(0).integers(0, 5, (2, 4, 2, 3, 70))
    reference[0, 1, :, 20:66] = IGNORE
    pred[1] = 0
    reference[2] = 0
    assert_confusion(backend, pred, reference, members)


@pytest.mark.parametrize("classes", [255, 256, 1000, 3000])
def test_many_classes(backend, classes):
    pred, reference = np.random.default_rng(1).integers(classes - 40, classes + 2, (2, 5, 1, 3, 67))
    assert_confusion(backend, pred, reference, tuple((label,) for label in range(1, classes + 1)))
