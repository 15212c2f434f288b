"""The masks that are read from DICOM SEG and RTSTRUCT files."""

import numpy as np
import pytest
from dicom_files import rectangle, write_rtstruct, write_seg
from label_files import SHAPE, SPACING, boxes, write
from matplotlib.path import Path as Polygon

from seg_lightning_metrics import InputError
from seg_lightning_metrics.files.formats.polygons import fill_polygons
from seg_lightning_metrics.files.grids.align import on_grid
from seg_lightning_metrics.files.read import read_masks, read_volume
from seg_lightning_metrics.files.volume import KnownGrid


@pytest.fixture
def known():
    return KnownGrid(read_volume(write("grid.nrrd", boxes())).grid, is_scan=False)


def masks_on(known, path):
    return {name: on_grid(read(), known.grid).array[0] for name, read in read_masks(path, known).items()}


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP", "FRACTIONAL"])
@pytest.mark.parametrize("without", [(), ("SpacingBetweenSlices",)])
def test_a_seg_with_skipped_slices(known, kind, without):
    labels = boxes(labels=(1, 2))
    labels[[3, 5, 7]] = 0
    masks = masks_on(known, write_seg("a.dcm", [("liver", labels == 1), ("lung", labels == 2)], kind, without))
    np.testing.assert_equal(masks, {"liver": labels == 1, "lung": labels == 2})


def test_a_seg_never_guesses_the_distance_between_its_slices():
    labels = boxes()
    labels[[3, 5, 7]] = 0
    with pytest.raises(InputError, match="how far apart.*`images`"):
        read_masks(write_seg("a.dcm", [("liver", labels)], without=["SpacingBetweenSlices"]))
    labels[3:] = 0
    one_slice = read_masks(write_seg("b.dcm", [("liver", labels)], without=["SpacingBetweenSlices"]))
    assert one_slice["liver"]().grid.spacing == pytest.approx(SPACING)


def test_overlapping_segments_and_segments_of_one_name(known):
    labels = boxes(labels=(1, 2))
    path = write_seg("a.dcm", [("lesion", labels == 1), ("organ", boxes(1)), ("Lesion", labels == 2)])
    np.testing.assert_equal(masks_on(known, path), {"lesion": labels > 0, "organ": boxes(1)})


def test_an_rtstruct_with_a_hole_an_island_and_a_marker(known):
    ring = [
        rectangle(3, 2, 20, 4, 25),
        rectangle(3, 5, 15, 8, 20),
        rectangle(3, 7, 9, 10, 13),
        rectangle(4, 2, 5, 4, 9),
    ]
    path = write_rtstruct("a.dcm", {"ring": [*ring, ring[0]], "marker": [np.array([[1.3, 2, 3]])], "not drawn": []})
    expected = np.zeros(SHAPE, bool)
    expected[3, 2:20, 4:25] = True
    expected[3, 5:15, 8:20] = False
    expected[3, 7:9, 10:13] = True
    expected[4, 2:5, 4:9] = True
    np.testing.assert_equal(masks_on(known, path), {"ring": expected, "not drawn": np.zeros(SHAPE, bool)})


@pytest.mark.parametrize("seed", range(5))
def test_polygons_against_matplotlib(seed):
    random = np.random.default_rng(seed)
    angles = np.sort(random.uniform(0, 2 * np.pi, 30))
    points = [20, 25] + random.uniform(4, 19, (30, 1)) * np.stack([np.sin(angles), np.cos(angles)], axis=1)
    plane = np.zeros((40, 50), bool)
    fill_polygons(plane, [points])
    centres = np.argwhere(np.ones(plane.shape))
    np.testing.assert_array_equal(plane.ravel(), Polygon(points).contains_points(centres))

    # A contour through the centres of pixels includes these pixels, even after its points were rounded.
    plane[:] = False
    fill_polygons(plane, [np.rint(points) + random.uniform(-0.01, 0.01, points.shape)])
    corners = np.rint(points)
    expected = Polygon(corners).contains_points(centres)
    for start, end in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        lengths = np.linalg.norm(centres - start, axis=1) + np.linalg.norm(centres - end, axis=1)
        expected |= lengths < np.linalg.norm(end - start) + 1e-9
    np.testing.assert_array_equal(plane.ravel(), expected)


@pytest.mark.parametrize(
    ("slices", "words"),
    [([2.5, 3.5], "do not lie on the slices"), ([2, 4, 6], "skip slices"), ([50], "all lie outside")],
)
def test_an_rtstruct_on_a_grid_that_it_was_not_drawn_on(known, slices, words):
    path = write_rtstruct("a.dcm", {"liver": [rectangle(index, 4, 14, 2, 8) for index in slices]})
    with pytest.raises(InputError, match=f"{words}.*`images`"):
        read_masks(path, known)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
def test_a_file_that_was_cut_short_is_never_read_in_part(known, kind):
    labels = boxes(labels=(1, 2))
    expected = {"liver": labels == 1, "lung": labels == 2}
    if kind == "SEG":
        path = write_seg("a.dcm", list(expected.items()))
    else:
        columns = {"liver": (2, 8), "lung": (10, 16)}
        path = write_rtstruct(
            "a.dcm", {name: [rectangle(index, 4, 14, *own) for index in range(2, 8)] for name, own in columns.items()}
        )
    data = path.read_bytes()
    for length in range(len(data), 400, -41 if kind == "SEG" else -2):
        path.write_bytes(data[:length])
        try:
            np.testing.assert_equal(masks_on(known, path), expected)
        except InputError:
            assert length < len(data)


def test_without_the_extra_the_message_names_it(monkeypatch):
    path = write_seg("a.dcm", [("liver", boxes())])
    monkeypatch.setattr("seg_lightning_metrics.files.formats.dicom.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"DICOM SEG.*the extra \[dicom\]"):
        read_masks(path)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("liver", [107_098]),
        ("partial_overlaps", [9_602, 11_888, 10_743, 6_693, 4_713]),
        ("sparse-labelmap-noppv", [630]),
    ],
)
def test_the_voxels_of_real_seg_files(data, name, counts):
    assert [read().array.sum() for read in read_masks(data / f"dicom/seg/{name}.dcm").values()] == counts


def test_a_real_rtstruct_with_a_hole(data):
    """Its square runs from -51 to -27 mm, and its hole from -47 to -32 mm, less a corner."""
    known = KnownGrid(read_volume(data / "dicom/rtstruct/ct").grid, is_scan=True)
    mask = masks_on(known, data / "dicom/rtstruct/rt.dcm")["ROI-1"]
    y, x = np.meshgrid(*[-125 + 0.488281 * np.arange(512)] * 2, indexing="ij")
    outer = (np.minimum(x, y) > -51) & (np.maximum(x, y) < -27)
    hole = (np.minimum(x, y) > -47) & (np.maximum(x, y) < -32) & (x + y > -93)
    np.testing.assert_array_equal(mask, [outer & ~hole, np.zeros_like(outer)])
