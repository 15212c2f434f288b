"""Which files belong to which case, in folders as they are downloaded, in patterns and in manifests."""

from pathlib import Path

import numpy as np
import pytest
from label_files import boxes, new_path, scan, square, write, write_picture, write_series

from seg_lightning_metrics import InputError
from seg_lightning_metrics.files.layout.manifest import read_manifest
from seg_lightning_metrics.files.layout.pairing import pair_files
from seg_lightning_metrics.files.layout.scan_finding import add_images


def make(masks="", scans="", label_maps="", cases="12"):
    """Write files for each case. `#` in a path stands for the case."""
    for paths, flat, volume in (
        (masks, square() * 255, boxes()),
        (scans, (scan((40, 50)) % 256).astype(np.uint8), scan()),
        (label_maps, square() * 2, boxes(labels=(1, 2))),
    ):
        for path in {path.replace("#", case) for path in paths.split() for case in cases}:
            write_picture(path, flat) if path.endswith((".png", ".jpg")) else write(path, volume)


def paired(pred="pred", reference="ref", missing="error", classes=()):
    return pair_files(Path(pred), Path(reference), missing, classes)


# The masks, the scans, the two patterns that must be found, and the name of the first case.
LAYOUTS = {
    "BraTS": (
        "pred/B-0#.nii.gz ref/B-0#/B-0#-seg.nii.gz",
        "ref/B-0#/B-0#-t1c.nii.gz ref/B-0#/B-0#-t2f.nii.gz",
        "pred/{case}.nii.gz ref/{case}/{case}-seg.nii.gz B-01",
    ),
    "ACDC": (
        "pred/p#_frame01.nii pred/p#_frame1#.nii ref/p#/p#_frame01_gt.nii ref/p#/p#_frame1#_gt.nii",
        "ref/p#/p#_frame01.nii ref/p#/p#_frame1#.nii ref/p#/p#_4d.nii",
        "pred/{case}.nii ref/*/{case}_gt.nii p1_frame01",
    ),
    "ACDC on both sides": (
        "pred/p#/p#_frame01.nii pred/p#/p#_frame12.nii ref/p#/p#_frame01_gt.nii ref/p#/p#_frame12_gt.nii",
        "ref/p#/p#_frame01.nii ref/p#/p#_frame12.nii",
        "pred/*/{case}.nii ref/*/{case}_gt.nii p1_frame01",
    ),
    "KiTS": (
        "pred/prediction_0#.nii ref/case_0#/segmentation.nii ref/case_0#/instances/kidney_1.nii",
        "ref/case_0#/imaging.nii",
        "pred/prediction_{case}.nii ref/case_{case}/segmentation.nii 01",
    ),
    "BIDS": (
        "pred/sub-0#_pred.nii ref/sub-0#/anat/sub-0#_T1w_label-lesion_seg.nii",
        "",
        "pred/{case}_pred.nii ref/{case}/anat/{case}_T1w_label-lesion_seg.nii sub-01",
    ),
    "BIDS with sessions": (
        "pred/sub-#/ses-1/anat/sub-#_ses-1_desc-unet_dseg.nii pred/sub-#/ses-2/anat/sub-#_ses-2_desc-unet_dseg.nii "
        "ref/sub-#/ses-1/anat/sub-#_ses-1_dseg.nii ref/sub-#/ses-2/anat/sub-#_ses-2_dseg.nii",
        "",
        "pred/*/*/anat/{case}_desc-unet_dseg.nii ref/*/*/anat/{case}_dseg.nii sub-1_ses-1",
    ),
    "sessions that only the folders name": (
        "pred/s#/t1/pred.nii pred/s#/t2/pred.nii ref/s#/t1/mask.nii ref/s#/t2/mask.nii",
        "",
        "pred/*/*/pred.nii ref/*/*/mask.nii s1_t1",
    ),
    "numbered structures": (
        "pred/ann/rib_#.nii pred/bob/rib_#.nii ref/ann/rib_#.nii ref/bob/rib_#.nii",
        "",
        "pred/{case}/{class}.nii ref/{case}/{class}.nii ann",
    ),
    "MONAI": ("pred/a#/a#_trans.nii ref/a#.nii", "", "pred/{case}/{case}_trans.nii ref/{case}.nii a1"),
    "MONAI after nnU-Net's names": (
        "pred/a#_0000/a#_0000_seg.nii ref/a#.nii",
        "",
        "pred/{case}_0000/{case}_0000_seg.nii ref/{case}.nii a1",
    ),
    "TotalSegmentator": (
        "pred/s#/liver.nii pred/s#/rib_1.nii pred/s#/preview_total.png ref/s#/segmentations/liver.nii",
        "ref/s#/ct.nii",
        "pred/{case}/{class}.nii ref/{case}/segmentations/{class}.nii s1",
    ),
    "structures beside the scan": (
        "pred/s#/s#_liver.nii pred/s#/s#_lung.nii ref/s#/liver.nii ref/s#/lung.nii",
        "ref/s#/ct.nii",
        "pred/{case}/{case}_{class}.nii ref/{case}/{class}.nii s1",
    ),
    "BTCV": ("pred/img000#.nii ref/label000#.nii", "", "pred/img{case}.nii ref/label{case}.nii 0001"),
    "LiTS": (
        "pred/volume-#.nii ref/segmentation-#.nii",
        "ref/volume-#.nii",
        "pred/volume-{case}.nii ref/segmentation-{case}.nii 1",
    ),
    "Decathlon": (
        "pred/c_#.nii ref/labelsTr/c_#.nii",
        "ref/imagesTr/c_#.nii",
        "pred/{case}.nii ref/labelsTr/{case}.nii c_1",
    ),
    "pictures": ("pred/x#.png ref/masks/x#.jpg", "ref/images/x#.jpg", "pred/{case}.png ref/masks/{case}.jpg x1"),
    "hospitals": ("pred/c#.nii pred/d#.nii ref/a/c#.nii ref/b/d#.nii", "", "pred/{case}.nii ref/*/{case}.nii c1"),
    "slices": (
        "pred/c#/0.png pred/c#/1.png ref/c#/z0_gt.png ref/c#/z1_gt.png",
        "",
        "pred/{case}/{slice}.png ref/{case}/z{slice}_gt.png c1",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_pattern_is_found_and_gives_the_same_cases_when_typed(layout):
    masks, scans, expected = LAYOUTS[layout]
    make(masks, scans)
    found = paired()
    assert [found.pred_source, found.reference_source, found.cases[0].name] == expected.split()
    assert paired(found.pred_source, found.reference_source).cases == found.cases


def test_one_label_map_in_each_folder_is_no_structure():
    make(label_maps="pred/s#/mri/aseg.nii ref/s#/mri/aseg.nii")
    assert [part.structure for part in paired().cases[0].reference] == [None]


def test_a_folder_whose_files_are_named_after_the_classes_is_one_case():
    make("pred/liver.nii pred/lung.nii ref/segmentations/liver.nii ref/segmentations/lung.nii", "ref/ct.nii")
    (case,) = paired(classes=["liver", "lung"]).cases
    assert [part.structure for part in (*case.pred, *case.reference)] == ["liver", "lung"] * 2


def test_a_slice_gets_its_whole_number():
    make("pred/a/x_1#.png ref/a/y1#.png")
    (case,) = paired("pred/{case}/*{slice}.png", "ref/{case}/*{slice}.png").cases
    assert [part.slice for part in case.reference] == [11, 12]


def test_what_was_passed_over_is_named():
    make("pred/c#.nii pred/c9.nii ref/c#/c#_seg.nii", "ref/c#/c#_t1.nii ref/c7/c7_t1.nii")
    notes = " ".join(paired().notes)
    assert all(name in notes for name in ("c1_t1.nii", "left out: c7", "left out: c9.nii"))


@pytest.mark.parametrize(
    ("masks", "label_maps", "patterns"),
    [
        ("pred/c#.nii ref/c#_rater1.nii ref/c#_rater2.nii", "", ["ref/{case}_rater1.nii", "ref/{case}_rater2.nii"]),
        ("pred/c#.nii ref/a/c#.nii ref/b/c#.nii", "", ["ref/a/{case}.nii", "ref/b/{case}.nii"]),
        ("pred/c#_a.nii pred/c#_b.nii ref/c#.nii", "", ["pred/{case}_a.nii", "pred/{case}_b.nii"]),
        ("pred/c#.nii", "ref/c#/ann.nii ref/c#/bob.nii", ["ref/{case}/ann.nii", "ref/{case}/bob.nii"]),
        ("pred/c#.nii ref/c#/mask1.nii ref/c#/mask2.nii", "", ["ref/{case}/mask1.nii", "ref/{case}/mask2.nii"]),
        ("pred/c#.nii ref/c#.nii ref/c#_gt.nii", "", ["ref/{case}.nii", "ref/{case}_gt.nii"]),
        ("pred/c/a/#.png pred/c/b/#.png ref/c/a/#.png ref/c/b/#.png", "", ["ref/{case}/{class}/*{slice}.png"]),
        ("pred/lung/c#.nii pred/rib/c#.nii ref/lung/c#.nii ref/rib/c#.nii", "", ["ref/{class}/{case}.nii"]),
    ],
)
@pytest.mark.parametrize("missing", ["error", "skip"])
def test_several_patterns_are_shown_to_choose_from(masks, label_maps, patterns, missing):
    make(masks, label_maps=label_maps)
    with pytest.raises(InputError) as caught:
        paired(missing=missing)
    assert [pattern for pattern in patterns if pattern not in str(caught.value)] == []


@pytest.mark.parametrize(
    "masks",
    [
        "pred/scan_1.nii ref/scan_2.nii",
        "pred/p_a.nii ref/p_b.nii",
        "pred/a_01.nii pred/b_01.nii ref/a_02.nii ref/b_02.nii",
        "pred/a_1.nii ref/b_1.nii",
        "pred/site1_#.nii ref/site2_#.nii",
        "pred/test_#.nii ref/train_#.nii",
        "pred/test-volume-#.nii ref/segmentation-#.nii",
    ],
)
def test_other_cases_are_never_paired(masks):
    make(masks)
    with pytest.raises(InputError, match="no prediction"):
        paired(missing="skip")


def test_a_scan_never_stands_in_for_a_missing_prediction():
    make("pred/c1_pred.nii ref/c#.nii", "pred/c#.nii")
    with pytest.raises(InputError, match="1 of 2 references have no prediction: c2"):
        paired()


def test_two_patterns_that_each_fit_one_file_still_pair_by_name():
    make("pred/c1.nii ref/c2.nii")
    with pytest.raises(InputError, match="no prediction"):
        paired("pred/*.nii", "ref/*.nii")


def test_a_file_called_mask_is_not_preferred_to_another_mask():
    make("pred/c#/c#_tumour.nii ref/c#/c#_mask.nii ref/c#/c#_tumour.nii")
    with pytest.raises(InputError, match=r"ref/{case}/{case}_tumour.nii"):
        paired()


def test_no_reference_is_dropped_to_make_a_pattern_fit():
    make("pred/train_#.nii ref/train_#.nii ref/test_#.nii")
    with pytest.raises(InputError, match="2 of 4 references have no prediction: test_1, test_2"):
        paired()


def test_names_with_several_separators_are_split_alike():
    make("pred/case_0#_left_lung.nii pred/case_0#_liver.nii ref/case_0#_left_lung.nii ref/case_0#_liver.nii")
    case = paired("pred/{case}_{class}.*", "ref/{case}_{class}.nii").cases[1]
    assert case.name == "case_02"
    assert [part.structure for part in case.pred] == ["left_lung", "liver"]


def test_both_sides_in_one_folder():
    make("all/c#.nii all/c#_pred.nii")
    assert [case.name for case in paired("all/{case}_pred.nii", "all/{case}.nii").cases] == ["c1", "c2"]


def test_a_pattern_may_match_folders_and_series():
    make("pred/c#/out/liver.nii pred/c#/out/lung.nii")
    for case in ("c1", "c2"):
        write_series(f"ref/{case}/mask", boxes())
    case = paired("pred/{case}/out", "ref/{case}/mask").cases[0]
    assert [part.structure for part in case.pred] == ["liver", "lung"]
    assert [part.path for part in case.reference] == [Path("ref/c1/mask")]


def test_a_folder_with_braces_in_its_name_is_no_pattern():
    make("{run}/c#.nii ref/c#.nii")
    assert len(paired("{run}").cases) == len(paired("{run}/{case}.nii").cases) == 2


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("ref/{caes}.nii", "Did you mean '{case}'"),
        ("ref/{case}.nrrd", "No file fits.*c1_a.nii"),
        ("ref/{case}_*.nii", "one case twice"),
    ],
)
def test_a_wrong_pattern(pattern, words):
    make("pred/c#.nii ref/c#_a.nii ref/c#_b.nii")
    with pytest.raises(InputError, match=words):
        paired(reference=pattern)


def test_a_folder_of_other_formats_names_them():
    new_path("ref/a.h5").touch()
    with pytest.raises(InputError, match="Its files end in .h5"):
        paired()


@pytest.mark.parametrize("images", ["scans", "scans/{case}_0000.nii"])
def test_each_case_gets_its_own_scan(images):
    make("pred/c_#.nii ref/c_#.nii", "scans/c_#_0000.nii", cases=["1", "1_2", "10"])
    found = paired()
    add_images(found, Path(images))
    assert [[path.name for path in case.images] for case in found.cases] == [
        ["c_1_0000.nii"],
        ["c_1_2_0000.nii"],
        ["c_10_0000.nii"],
    ]


def manifest_of(text, missing="error"):
    make("set/p/#.nii set/r/#.nii")
    Path("set/cases.csv").write_bytes(text.encode())
    return read_manifest(Path("set/cases.csv"), missing)


@pytest.mark.parametrize(
    "text",
    [
        "case,prediction,reference,site\n007,p/1.nii,r/1.nii,NA\n1e3,p/2.nii,r/2.nii,01\n",
        '\ufeffStudy\r\n\r\nsite; Case ;Reference;Prediction;\r\nNA;007;r\\1.nii;p\\1.nii;\r\n;;;;\r\n"01";'
        "1e3;r/2.nii;p/2.nii;",
    ],
)
def test_a_manifest_keeps_its_text(text):
    cases = {case.name: case for case in manifest_of(text).cases}
    assert {name: case.metadata for name, case in cases.items()} == {"007": {"site": "NA"}, "1e3": {"site": "01"}}
    assert cases["007"].pred[0].path == Path("set/p/1.nii")


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("a,p/1.nii,r/1.nii\nA,p/2.nii,r/2.nii", "lines 2 and 3.*listed twice"),
        ("a,p/1.nii,r/1.nii\nb,p/1.nii,r/1.nii", "line 3.*the same files"),
        ("a,p/1.nii,r/3.nii", "line 2: the reference of 'a' is 'r/3.nii'"),
        ("a,p/3.nii,r/1.nii", "line 2: the prediction of 'a' is 'p/3.nii'"),
        ("a,,r/1.nii\nb,p/2.nii,r/2.nii", "1 of 2 references have no prediction: a"),
        (",p/1.nii,r/1.nii", "line 2: the case has no name"),
        ("", "a line for each case"),
    ],
)
def test_a_wrong_manifest_names_the_line(rows, words):
    with pytest.raises(InputError, match=words):
        manifest_of(f"case,prediction,reference\n{rows}")
