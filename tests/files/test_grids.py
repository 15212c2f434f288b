"""Predictions and references that lie on different grids."""

import numpy as np
import pytest
import SimpleITK as sitk
from label_files import SPACING, assert_scores, boxes, image_of, write, write_nifti, write_segments
from scipy import ndimage

from seg_lightning_metrics import InputError, evaluate_files

METRICS = {"metrics": ["dice", "hd95", "specificity"]}
BOX = np.s_[2:8, 4:14, 2:8]


def with_an_invented_tumour():
    pred = boxes()
    pred[5:11, 14:24, 18:24] = 1
    return pred


def cropped(values, block=BOX):
    """SimpleITK moves the origin when it crops."""
    return image_of(values)[block[::-1]]


def write_cropped_segment(path, values, block=BOX):
    return write_segments(path, [values[block]], [("tumour", 0, 1)], origin=cropped(values, block).GetOrigin())


@pytest.mark.parametrize("orientation", ["LPS", "SAR"])
@pytest.mark.parametrize("block", [BOX, np.s_[2:8, :, :]])
def test_predicted_voxels_outside_a_cropped_reference_count(orientation, block):
    pred = with_an_invented_tumour()
    turned = sitk.DICOMOrient(image_of(pred), orientation)
    report = evaluate_files(write("p.nii.gz", turned), write("r.nii.gz", cropped(boxes(), block)), **METRICS)
    assert_scores(report, pred, boxes(), **METRICS)
    assert report.scalars["dice/1"] == pytest.approx(2 / 3)
    assert "extended" in " ".join(report.notes)


def test_a_resampled_prediction_outside_a_cropped_reference():
    pred = with_an_invented_tumour()
    finer = image_of(pred.repeat(3, axis=2), (2.5, 0.75, 1.25 / 3), (10 - 1.25 / 3, -20, 30))
    report = evaluate_files(write("p.nrrd", finer), write("r.nrrd", cropped(boxes())), **METRICS)
    assert_scores(report, pred, boxes(), **METRICS)


def test_probabilities_outside_a_cropped_one_hot_reference():
    pred = with_an_invented_tumour()
    chances = np.stack([0.9 - 0.8 * pred, 0.1 + 0.8 * pred], axis=-1).astype(np.float32)
    one_hot = np.stack([1 - boxes(), boxes()], axis=-1)
    reference = image_of(one_hot, vector=True)[:, :, 1:8]
    report = evaluate_files(write("p.nrrd", chances, vector=True), write("r.nrrd", reference))
    assert_scores(report, np.moveaxis(chances, -1, 0), boxes())


def test_a_larger_prediction_with_nothing_outside_keeps_the_references_grid():
    block = np.s_[1:9, 2:20, :]
    report = evaluate_files(write("p.nii", boxes(1)), write("r.nii", cropped(boxes(), block)), **METRICS)
    assert_scores(report, boxes(1)[block], boxes()[block], **METRICS)


def test_slicers_smallest_extents():
    pred = with_an_invented_tumour()
    reference = write_cropped_segment("r.seg.nrrd", boxes())
    report = evaluate_files(write_segments("p.seg.nrrd", [pred], [("tumour", 0, 1)]), reference, **METRICS)
    assert_scores(report, pred, boxes(), classes={"tumour": 1}, **METRICS)
    # Both are cropped, have one size, and do not touch.
    apart = write_cropped_segment("apart.seg.nrrd", pred, np.s_[5:11, 14:24, 18:24])
    assert_scores(evaluate_files(apart, reference), pred - boxes(), boxes(), classes={"tumour": 1})


@pytest.mark.parametrize("segments", [[], [("tumour", 0, 1)]])
def test_slicers_empty_segmentation_is_one_voxel_anywhere(segments):
    blank = write_segments("blank.seg.nrrd", [np.zeros((1, 1, 1))], segments, spacing=(1, 1, 1), origin=(900, 0, 0))
    full = write_segments("full.seg.nrrd", [boxes()], [("tumour", 0, 1)])
    assert_scores(evaluate_files(full, blank), boxes(), 0 * boxes(), classes={"tumour": 1})
    assert_scores(evaluate_files(blank, full), 0 * boxes(), boxes(), classes={"tumour": 1})


def test_structures_that_are_each_cropped_in_their_own_way():
    labels = boxes(labels=(1, 2))
    for name, label, block in (("liver", 1, BOX), ("lung", 2, np.s_[2:8, 4:14, 10:16])):
        write_cropped_segment(f"ref/a/{name}.nrrd", (labels == label).astype(np.uint8), block)
        write(f"pred/a/{name}.nii.gz", (boxes(1, (1, 2)) == label).astype(np.uint8))
    report = evaluate_files("pred/{case}/{class}.nii.gz", "ref/{case}/{class}.nrrd", **METRICS)
    assert_scores(report, boxes(1, (1, 2)), labels, classes={"liver": 1, "lung": 2}, **METRICS)


@pytest.mark.parametrize("zoom", [2, 0.5, (1, 1.25, 1.25)])
@pytest.mark.parametrize("affine", [np.eye(4), None], ids=["default header", "the scan's header"])
def test_a_resized_prediction_with_a_wrong_header_is_refused(zoom, affine):
    labels = boxes(labels=(1, 2, 3))
    paths = write_nifti("p.nii", ndimage.zoom(labels, zoom, order=0), affine), write_nifti("r.nii", labels)
    with pytest.raises(InputError, match="seems to be resized"):
        evaluate_files(*paths)
    assert "different fields of view" in " ".join(evaluate_files(*paths, geometry="physical", classes=4).notes)


def test_a_true_resampling_to_1_mm_is_not_taken_for_a_default_header():
    reference = write_nifti("r.nii", boxes(), np.diag([3.0, 1, 1, 1]))
    pred = write_nifti("p.nii", boxes().repeat(3, axis=2)[..., 1:], np.eye(4))
    assert evaluate_files(pred, reference).scalars["dice/1"] == 1


def test_a_padded_prediction_with_the_scans_header_is_right():
    report = evaluate_files(write("p.nii", np.pad(boxes(1), [(0, 4), (0, 6), (0, 2)])), write("r.nii", boxes()))
    assert_scores(report, boxes(1), boxes(), SPACING)
