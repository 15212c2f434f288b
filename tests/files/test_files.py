"""From files in each format to a report, and what happens to files that are damaged."""

import gzip
import json

import brute
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from label_files import (
    LOGITS,
    PRED,
    SPACING,
    TARGET,
    assert_scores,
    image_of,
    write,
    write_nifti,
    write_segments,
    write_series,
)
from PIL import Image
from pytest import approx
from scipy.special import softmax

from seg_lightning_metrics import IncompleteError, InputError, evaluate, evaluate_files


@pytest.mark.parametrize("ending", ["nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd"])
def test_each_format_with_a_header_scores_as_its_array(ending):
    report = evaluate_files(write("pred/a.nii.gz", PRED), write(f"ref/a.{ending}", TARGET))
    assert_scores(report)
    assert report.notes == []


@pytest.mark.parametrize("ending", [".dcm", ""])
def test_a_dicom_series(tmp_path, ending):
    assert_scores(evaluate_files(write("a.nrrd", PRED), write_series("ref", TARGET, ending)))
    (tmp_path / f"ref/1{ending}").unlink()
    with pytest.raises(InputError, match="missing slices"):
        evaluate_files("a.nrrd", "ref")


def test_spacing_follows_the_axes_in_a_file():
    pred, target = np.zeros((2, 4, 5, 6), np.uint8)
    pred[0, 1, 1] = 1
    target[2, 1, 1] = 1
    paths = [write(f"{name}.nii.gz", values, spacing=(5, 1, 1)) for name, values in (("p", pred), ("r", target))]
    assert evaluate_files(*paths, metrics="hd").scalars["hd/1"] == 10


@pytest.mark.parametrize("turned", [False, True])
def test_numpy_files_in_either_axis_order(turned):
    np.save("pred/a.npy", PRED.T if turned else PRED)
    np.savez_compressed("b.npz", TARGET.T if turned else TARGET)
    assert_scores(evaluate_files("pred/a.npy", write("ref/a.nrrd", TARGET)))
    assert_scores(evaluate_files("pred/a.npy", "b.npz"), spacing=None)
    np.save("cube.npy", PRED[:, :6, :6])
    with pytest.raises(InputError, match="SimpleITK's axis order or in nibabel's"):
        evaluate_files("cube.npy", write("cube.nrrd", TARGET[:, :6, :6]))


def test_units_become_millimetres(tmp_path):
    write_nifti("ref/a.nii", TARGET, np.diag([*np.multiply(SPACING[::-1], 1000), 1]), xyzt_units=3)
    assert_scores(evaluate_files(write_nifti("pred/a.nii", PRED), "ref/a.nii"))
    in_cm = image_of(TARGET, tuple(np.divide(SPACING, 10)), (1, -2, 3))
    for name, before, line in (
        ("b.nrrd", b"encoding", b'space units: "cm" "cm" "cm"\n'),
        ("b.mha", b"DimSize", b"DistanceUnits = cm\n"),
    ):
        path = tmp_path / write(name, in_cm)
        path.write_bytes(path.read_bytes().replace(before, line + before, 1))
        assert_scores(evaluate_files(write("p.nrrd", PRED), path))


def test_scaled_labels_are_whole_numbers_again():
    labels = np.arange(8.0).repeat(3).reshape(2, 3, 4)
    scaled = nibabel.Nifti1Image(labels, np.eye(4))
    scaled.set_data_dtype(np.uint8)
    nibabel.save(scaled, "scaled.nii.gz")
    assert nibabel.load("scaled.nii.gz").get_fdata().flat[3] == approx(0.988, abs=1e-3)
    report = evaluate_files(write_nifti("p.nii.gz", labels.T.astype(np.uint8), np.eye(4)), "scaled.nii.gz")
    assert (report.classes, report.scalars["dice/mean"]) == (list("1234567"), 1)


def test_a_sheared_header_is_scored():
    affine = np.diag([*SPACING[::-1], 1])
    affine[0, 1] = 0.01 * SPACING[1]
    report = evaluate_files(write_nifti("p.nii", PRED, affine), write_nifti("r.nii", TARGET, affine))
    assert_scores(report, spacing=np.linalg.norm(affine[:3, :3], axis=0)[::-1])


def test_header_rounding_is_the_same_grid():
    pred = write("p.nrrd", PRED, spacing=(2.5009, 0.7491, 1.25), origin=(10.001, -20.001, 30))
    assert_scores(evaluate_files(pred, write("r.nrrd", TARGET)))


@pytest.mark.parametrize("orientation", ["RAS", "LPI", "SAR", "PIL"])
def test_another_orientation_is_undone(orientation):
    report = evaluate_files(write("p.nii.gz", sitk.DICOMOrient(image_of(PRED), orientation)), write("r.nrrd", TARGET))
    assert_scores(report)
    assert report.notes == []


def test_headers_that_disagree_are_ambiguous():
    paths = write("p.nii", PRED, spacing=(1, 1, 1), origin=(0, 0, 0)), write("r.nii", TARGET)
    with pytest.raises(
        InputError, match=r"(?s)spacing \[1.0, 1.0, 1.0\].*spacing \[1.25, 0.75, 2.5\].*'index'.*'physical'"
    ):
        evaluate_files(*paths)
    assert_scores(evaluate_files(*paths, geometry="index"))
    moved = write("moved.nii", PRED, origin=(11.25, -20, 30))
    both = np.pad(PRED, [(0, 0), (0, 0), (1, 0)]), np.pad(TARGET, [(0, 0), (0, 0), (0, 1)])
    assert_scores(evaluate_files(moved, "r.nii", geometry="physical"), *both)
    with pytest.raises(InputError, match="hardly overlap"):
        evaluate_files(write("far.nii", PRED[1:], origin=(500, 0, 0)), "r.nii")


def test_another_grid_is_resampled():
    fine = image_of(PRED.repeat(3, axis=2)[1:], (2.5, 0.75, 1.25 / 3), (10 - 1.25 / 3, -20, 32.5))
    report = evaluate_files(write("p.nrrd", fine), write("r.nrrd", TARGET))
    assert_scores(report, PRED * (np.arange(6) > 0)[:, None, None])
    assert report.notes == ["Resampled to the reference's grid by nearest neighbours: r."]


def test_channels_first_and_last():
    hot = brute.one_hot(PRED[None], 3)[0].astype(np.uint8)
    chances = softmax(LOGITS, axis=0)
    assert_scores(evaluate_files(write_nifti("hot.nii.gz", hot), write_nifti("r.nii.gz", TARGET)))
    assert_scores(evaluate_files(write("hot.nrrd", np.moveaxis(hot, 0, -1), vector=True), write("r.nrrd", TARGET)))
    assert_scores(evaluate_files(write_nifti("chances.nii.gz", chances), "r.nii.gz"), chances)
    assert_scores(evaluate_files(write("chances.nii", np.moveaxis(chances, 0, -1), vector=True), "r.nrrd"), chances)
    cropped = evaluate_files(write_nifti("cropped.nii.gz", chances[:, :4]), "r.nii.gz")
    chances[:, 4:] = np.array([1, 0, 0])[:, None, None, None]
    assert_scores(cropped, chances)


def test_each_kind_of_picture_scores_as_its_array():
    flat = TARGET[0]
    palette = Image.fromarray(flat).convert("P")
    palette.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    Image.fromarray(PRED[0]).save("p.png")
    for name, image in {
        "palette.png": palette,
        "rgb.png": Image.fromarray(flat).convert("RGB"),
        "alpha.png": Image.fromarray(flat).convert("LA"),
        "deep.png": Image.fromarray(flat.astype(np.uint16)),
        "lzw.tif": Image.fromarray(flat),
    }.items():
        image.save(name, dpi=(72, 72), compression="tiff_lzw")
        assert_scores(evaluate_files("p.png", name), PRED[0], flat, None)
    for name in ("sized.png", "sized.tif"):
        assert_scores(evaluate_files("p.png", write(name, flat, spacing=SPACING[1:])), PRED[0], flat, SPACING[1:])
    for image, name, words in (
        (palette.convert("RGB"), "colour.png", "in colour"),
        (Image.fromarray(flat), "lossy.jpg", "JPEG"),
    ):
        image.save(name)
        with pytest.raises(InputError, match=words):
            evaluate_files("p.png", name)


def test_an_imagej_stack_in_microns():
    import tifffile

    for name, values in (("p.tif", PRED), ("r.tif", TARGET)):
        tifffile.imwrite(
            name,
            values,
            imagej=True,
            resolution=(1 / 1.25, 1 / 0.75),
            metadata={"unit": "um", "spacing": 2.5, "axes": "ZYX"},
        )
    assert_scores(evaluate_files("p.tif", "r.tif"), spacing=np.divide(SPACING, 1000))


@pytest.mark.parametrize("classes", [None, ["background", "cell"]])
def test_a_mask_of_255_matches_a_mask_of_1(classes):
    mask = TARGET[0] == 1
    for name, values in (("a", mask), ("empty", mask & False)):
        Image.fromarray(values.astype(np.uint8) * 255).save(f"ref/{name}.png")
        Image.fromarray(mask).save(f"pred/{name}.png")
    assert evaluate_files("pred", "ref", classes=classes).cases["dice"].tolist() == [1, 0]


def test_other_grey_levels_need_a_mapping():
    Image.fromarray(np.array([0, 128, 255], np.uint8)[TARGET[0]]).save("r.png")
    Image.fromarray(np.array([0, 127, 255], np.uint8)[TARGET[0]]).save("p.png")
    with pytest.raises(InputError, match=r"0, 128, 255, but the predictions 0, 127, 255.*--pred-labels 127=128"):
        evaluate_files("p.png", "r.png")
    assert evaluate_files("p.png", "r.png", pred_labels={127: 128}).scalars["dice/mean"] == 1


def test_renumbered_labels_and_soft_masks_are_errors():
    with pytest.raises(InputError, match="--pred-labels 4=2"):
        evaluate_files(write("p.nii", PRED * PRED), write("r.nii", TARGET))
    Image.fromarray((255 * softmax(LOGITS, axis=0)[1, 0]).astype(np.uint8)).save("soft.png")
    Image.fromarray((TARGET[0] == 1).astype(np.uint8) * 255).save("r.png")
    with pytest.raises(InputError, match="stray greys.*threshold=0.5.*pred_type='probabilities'"):
        evaluate_files("soft.png", "r.png")


def test_structures_by_name(tmp_path):
    regions = {"core": 2, "whole": [1, 2]}
    write_segments("ref/a.seg.nrrd", [TARGET > 0, 5 * (TARGET == 2)], [("whole", 0, 1), ("core", 1, 5)])
    (tmp_path / "pred/a").mkdir()
    write("pred/a/whole.nii.gz", (PRED > 0).astype(np.uint8) * 255)
    report = evaluate_files("pred", "ref")
    assert (report.scalars["dice/core"], report.notes) == (
        0,
        ["Scored as empty where the prediction does not have them: core."],
    )
    write("pred/a/Core.nrrd", sitk.DICOMOrient(image_of((PRED == 2).astype(np.uint8)), "SAR"))
    assert_scores(evaluate_files("pred", "ref"), classes=regions)
    assert_scores(evaluate_files(write("labels.nii", PRED), "ref/a.seg.nrrd", classes=regions), classes=regions)
    with pytest.raises(InputError, match="Name them alike"):
        evaluate_files("pred", "ref", classes={"Whole tumour": 1})
    with pytest.raises(InputError, match="Give `classes`"):
        evaluate_files("labels.nii", "ref/a.seg.nrrd")


def test_nnunets_dataset_json(tmp_path):
    labels = {"background": 0, "whole": [1, 2], "core": [2], "ignore": 3}
    (tmp_path / "dataset.json").write_text(
        json.dumps({"labels": labels, "file_ending": ".nii.gz"}, indent="\t"), "utf-8-sig"
    )
    target = np.where(np.arange(11) > 8, 3, TARGET).astype(np.uint8)
    report = evaluate_files(write("p.nii", PRED), write("r.nii", target), classes="dataset.json")
    assert_scores(report, target=target, classes={"whole": [1, 2], "core": 2}, ignore_index=3)
    (tmp_path / "twice.yaml").write_text("a: 1\nb: 2\na: 3\n")
    with pytest.raises(InputError, match="'a' is given twice"):
        evaluate_files("p.nii", "r.nii", classes="twice.yaml")


def test_cases_pair_across_endings_suffixes_and_letter_case(tmp_path):
    for pred, reference in (("CASE_10_pred.nrrd", "case_10-seg.nii.gz"), ("case_2_pred.mha", "case_2-seg.nii")):
        write(f"pred/{pred}", PRED)
        write(f"ref/{reference}", TARGET)
    for litter in (
        "pred/dataset.json",
        "pred/case_2_pred.npz",
        "pred/case_2_pred.pkl",
        "ref/._case_3-seg.nii.gz",
        "ref/.DS_Store",
    ):
        (tmp_path / litter).write_text("{}")
    assert evaluate_files("pred", "ref").results.cases == ["case_2", "case_10"]
    write("ref/case_3-seg.nii", TARGET)
    write("pred/case_4_pred.nii", PRED)
    with pytest.raises(
        InputError, match="1 of 3 references have no prediction: case_3.*case_4_pred.nii.*--missing empty"
    ):
        evaluate_files("pred", "ref")
    report = evaluate_files("pred", "ref", missing="empty")
    assert report.cases.query("case == 'case_3'")["dice"].tolist() == [0, 0]
    assert len(report.notes) == 2
    write("pred/case_2_pred.nii", PRED)
    with pytest.raises(InputError, match="one case twice"):
        evaluate_files("pred", "ref")


@pytest.mark.parametrize(
    ("preds", "references"), [(["scan_1"], ["scan_2"]), (["p_a"], ["p_b"]), (["a_01", "b_01"], ["a_02", "b_02"])]
)
def test_other_cases_are_never_paired(preds, references):
    for pred, reference in zip(preds, references, strict=True):
        write(f"pred/{pred}.nii", PRED)
        write(f"ref/{reference}.nii", TARGET)
    with pytest.raises(InputError, match="no prediction"):
        evaluate_files("pred", "ref")


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_missing_prediction_among_probabilities(one_hot):
    write_nifti("pred/a.nii", softmax(LOGITS, axis=0))
    for name in "ab":
        write_nifti(f"ref/{name}.nii", brute.one_hot(TARGET[None], 3)[0].astype(np.uint8) if one_hot else TARGET)
    assert evaluate_files("pred", "ref", missing="empty").cases[["dice", "auc"]].values[2:].tolist() == [[0, 0.5]] * 2


def flipped(data):
    return data[:-40] + bytes([data[-40] ^ 16]) + data[-39:]


DAMAGE = {
    **{f"cut {ending}": (ending, lambda data: data[:-60]) for ending in ("nii", "nii.gz", "nrrd", "mha")},
    **{f"flipped {ending}": (ending, flipped) for ending in ("nii.gz", "nrrd", "mha")},
    "cut before compression": ("nii.gz", lambda data: gzip.compress(gzip.decompress(data)[:-60])),
    "empty": ("nii.gz", lambda data: b""),
    "text": ("nrrd", lambda data: b"not an image"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_other_cases_are_scored_when_a_file_is_damaged(tmp_path, damage):
    ending, spoil = DAMAGE[damage]
    for name in "abc":
        write(f"pred/{name}.{ending}", PRED, ending != "nii")
        write(f"ref/{name}.nrrd", TARGET)
    path = tmp_path / f"pred/b.{ending}"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(IncompleteError, match=f"1 of 3 cases.*\nb: b.{ending} cannot be read") as caught:
        evaluate_files(tmp_path / "pred", tmp_path / "ref")
    assert (caught.value.report.results.cases, list(caught.value.report.failures)) == (["a", "c"], ["b"])
    assert tmp_path.name not in repr(caught.value.report)


def test_nan_in_a_file_is_an_error():
    with pytest.raises(InputError, match="holds NaN"):
        evaluate_files(write_nifti("p.nii", np.where(PRED == 2, np.nan, PRED)), write_nifti("r.nii", TARGET))


@pytest.mark.parametrize(
    ("ending", "old", "new"), [("nrrd", b"11 9 6", b"90000 90000 900"), ("nii", b"\x0b\0\x09\0\x06\0", b"\xff\x7f" * 3)]
)
def test_a_header_that_claims_too_much(tmp_path, ending, old, new):
    path = tmp_path / write(f"huge.{ending}", TARGET, False)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match="the limit is 4,294,967,295"):
        evaluate_files(path, path)


@pytest.mark.slow
def test_real_organs_one_file_each(data):
    report = evaluate_files(data / "head_neck_organs/prediction", data / "head_neck_organs/reference")
    images = [
        sitk.ReadImage(data / f"head_neck_organs/{side}/0522c0251/Spinal-Canal.nrrd")
        for side in ("prediction", "reference")
    ]
    expected = brute.scores(
        *(sitk.GetArrayFromImage(image)[:, 200:400, 200:320] > 0 for image in images), images[1].GetSpacing()[::-1]
    )
    assert len(report.classes) == 21
    assert (report.scalars["dice/Spinal-Canal"], report.scalars["hd95/Spinal-Canal"]) == approx(
        (expected["dice"], expected["hd95"])
    )


def test_real_whole_body(data):
    paths = [data / f"whole_body/{side}/example.nii.gz" for side in ("prediction", "reference")]
    pred, target = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in paths)
    by_number = evaluate(pred[None], target[None], spacing=3)
    report = evaluate_files(*paths)
    assert list(report.scalars.values()) == approx(list(by_number.scalars.values()))
    assert report.scalars["dice/liver"] == by_number.scalars["dice/5"]


def test_real_axons(data):
    with pytest.raises(InputError, match="127=128"):
        evaluate_files(data / "axons/prediction", data / "axons/reference")
    pred, target = (
        np.asarray(Image.open(data / f"axons/{side}/demo.png").convert("L")) for side in ("prediction", "reference")
    )
    assert_scores(
        evaluate_files(data / "axons/prediction", data / "axons/reference", pred_labels={127: 128}),
        pred + (pred == 127),
        target,
        None,
    )
    with_alpha = data / "axons/sub-rat6_sample-data15_SEM_seg-axonmyelin-manual.png"
    assert evaluate_files(with_alpha, with_alpha).classes == ["127", "255"]


def test_real_slicer_files(data):
    report = evaluate_files(data / "slicer/Segmentation.seg.nrrd", data / "slicer/SegmentationOverlapping.seg.nrrd")
    assert (len(report.classes), report.scalars["dice/ribs"], report.scalars["dice/overlapping sphere"]) == (8, 1, 0)
