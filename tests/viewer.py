"""A case with one stray voxel, and what a viewer shows there, for the tests of the pictures' orientation."""

import brute
import nibabel
import numpy as np
from pytest import approx

# The axes run to the right, the front and the head.
AFFINE = nibabel.affines.from_matvec(np.diag([0.75, 1.25, 2.5]), [-30, 12, 100])
TARGET = np.zeros((22, 18, 10), np.uint8)
TARGET[1:-1, 1:-1, 1:-1] = brute.blobs(3, (20, 16, 8), 2)
TARGET[10:, 8:, 4:] = 0
STRAY = (19, 15, 8)
PRED = TARGET.copy()
PRED[STRAY] = 1
WORLD = nibabel.affines.apply_affine(AFFINE, STRAY)


def stored_as(values, codes):
    """The same patient in a file whose axes run in other directions, such as "LPS"."""
    turn = nibabel.orientations.ornt_transform(nibabel.io_orientation(AFFINE), nibabel.orientations.axcodes2ornt(codes))
    return nibabel.Nifti1Image(values, AFFINE).as_reoriented(turn)


def stray_voxel_in(codes):
    return np.argwhere(np.asarray(stored_as(PRED - TARGET, codes).dataobj))[0].tolist()


def assert_shown_as_in_a_viewer(report):
    """The patient's right is on the left, and the front is at the top or on the left."""
    (picture,) = report.results.pictures
    assert picture.world == approx(WORLD, abs=1e-4)
    x, y, z = STRAY
    expected = PRED[::-1, ::-1, z].T, PRED[::-1, y, ::-1].T, PRED[x, ::-1, ::-1].T
    outlines = (TARGET[::-1, ::-1, ::-1].any(axis).T for axis in (2, 1, 0))
    for plane, pred, outline in zip(picture.planes, expected, outlines, strict=True):
        shown = plane.pred | plane.outline
        np.testing.assert_array_equal(
            trimmed(plane.pred + 2 * plane.outline, shown), trimmed(pred + 2 * outline, pred | outline)
        )
        assert plane.pred[plane.mark]
    assert [(plane.title, plane.letters) for plane in picture.planes] == [
        ("axial", "RLAP"),
        ("coronal", "RLSI"),
        ("sagittal", "APSI"),
    ]
    np.testing.assert_allclose([plane.pixel for plane in picture.planes], [(1.25, 0.75), (2.5, 0.75), (2.5, 1.25)])
    return picture


def trimmed(values, kept):
    rows, columns = np.nonzero(kept)
    return values[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
