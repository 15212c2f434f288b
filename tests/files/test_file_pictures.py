"""The pictures of files: turned as in a viewer, with the file's own index, and over the scan only on request."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import viewer
from label_files import boxes, new_path, square, write, write_picture
from monai.transforms import LoadImage

from seg_lightning_metrics import evaluate, evaluate_files
from seg_lightning_metrics.engine.worst_cases.picture import GREYS
from seg_lightning_metrics.files.scoring import case_scorer
from seg_lightning_metrics.report.figures.drawing import picture_caption


def saved(path, values, codes):
    nibabel.save(viewer.stored_as(values, codes), new_path(path))
    return path


@pytest.mark.parametrize("codes", ["RAS", "LPS", "SLA", "PIR"])
@pytest.mark.parametrize("ending", ["nii", "nrrd"])
def test_a_file_is_shown_as_in_a_viewer(codes, ending):
    reference = write(f"r.{ending}", sitk.ReadImage(saved("stored.nii", viewer.TARGET, codes)))
    report = evaluate_files(saved("p.nii", viewer.PRED, "LAI"), reference, metrics="hd")
    picture = viewer.assert_shown_as_in_a_viewer(report)
    assert picture.voxel == viewer.stray_voxel_in(codes)
    assert f"voxel {tuple(picture.voxel)}, RAS (-15.8, 30.8, 120.0) mm" in picture_caption(picture, "mm")


def test_the_scan_lies_under_the_masks_whatever_its_axes():
    scan = saved("scan.nii", 500 * viewer.TARGET.astype(np.int16), "ASL")
    report = evaluate_files(saved("p.nii", 0 * viewer.PRED, "RAS"), saved("r.nii", viewer.TARGET, "PIR"), images=scan)
    for plane in report.results.pictures[0].planes:
        assert plane.reference.any()
        np.testing.assert_array_equal(plane.scan, plane.reference * (GREYS - 1))


def test_structures_in_files_of_their_own_are_shown_alike():
    saved("pred/a/gland.nii", viewer.PRED, "LPS")
    saved("ref/a/gland.nii", viewer.TARGET, "LPS")
    report = evaluate_files("pred/{case}/{class}.nii", "ref/{case}/{class}.nii", metrics="hd")
    assert viewer.assert_shown_as_in_a_viewer(report).voxel == viewer.stray_voxel_in("LPS")


def test_the_index_is_the_references_even_if_its_grid_was_extended():
    pred = viewer.PRED.copy()
    pred[0] = pred[1]
    nibabel.save(viewer.stored_as(viewer.TARGET, "RAS").slicer[1:, 1:, 1:], "r.nii")
    report = evaluate_files(saved("p.nii", pred, "RAS"), "r.nii", metrics="hd")
    assert "extended" in " ".join(report.notes)
    assert report.results.pictures[0].voxel == [index - 1 for index in viewer.STRAY]


def test_a_png_has_x_first_and_a_numpy_file_its_own_order():
    pred = square()
    pred[37, 3] = 1
    np.save("p.npy", pred)
    np.save("r.npy", square())
    for paths, words in (
        ((write_picture("p.png", pred), write_picture("r.png", square())), "pixel (3, 37)."),
        (("p.npy", "r.npy"), "index (37, 3)."),
    ):
        (picture,) = evaluate_files(*paths, metrics="hd").results.pictures
        assert picture_caption(picture, "voxels").endswith(words)
        (plane,) = picture.planes
        assert plane.letters == ""
        np.testing.assert_array_equal(viewer.trimmed(plane.pred, plane.pred), viewer.trimmed(pred, pred))


def test_only_the_scans_of_pictures_are_read_and_the_masks_are_those_that_were_scored(monkeypatch):
    pred = boxes(1)
    pred[11, 20:, 20:] = 1
    for name, values in (("a", pred), ("b", boxes())):
        write(f"pred/{name}.nii", values)
        write(f"ref/{name}.nii", boxes())
        write(f"scans/{name}.nii", 100 * boxes())
    read = []
    read_image = case_scorer.read_image
    monkeypatch.setattr(case_scorer, "read_image", lambda path: read.append(path.name) or read_image(path))
    report = evaluate_files("pred", "ref", images="scans", postprocess="largest_component")
    (picture,) = report.results.pictures
    assert read == ["a.nii"]
    assert picture.dice == 0.9
    assert max(plane.pred.sum() for plane in picture.planes) == 60
    assert all(plane.scan is None for plane in evaluate_files("pred", "ref").results.pictures[0].planes)


def test_a_header_without_an_orientation_gives_no_letters_and_no_position():
    for name, values in (("p", viewer.PRED), ("r", viewer.TARGET)):
        image = nibabel.Nifti1Image(values, None)
        image.header.set_zooms((1, 2, 3))
        nibabel.save(image, f"{name}.nii")
        header = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: {' '.join(map(str, values.shape))}\nspacings: 1 2 3\n"
        Path(f"{name}.nrrd").write_bytes(f"{header}encoding: raw\n\n".encode() + values.astype(np.uint8).tobytes("F"))
    loaded = [[LoadImage(ensure_channel_first=True)(name)] for name in ("p.nii", "r.nii")]
    reports = [evaluate_files(f"p.{ending}", f"r.{ending}") for ending in ("nii", "nrrd")]
    for report in (*reports, evaluate(*loaded, worst_cases=1)):
        picture = report.results.pictures[0]
        assert picture.world is None and picture.in_mm
        assert not any(plane.letters for plane in picture.planes)
