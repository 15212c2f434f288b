"""Structures that are known by name: from file names, from Slicer, from DICOM, and from tables in headers."""

import numpy as np
import pytest
from dicom_files import PATIENT_ID, PATIENT_NAME, rectangle, write_rtstruct, write_seg
from label_files import assert_scores, boxes, scan, write, write_nifti, write_segments, write_series

from seg_lightning_metrics import IncompleteError, InputError, Report, evaluate_files

ORGANS = {"liver": 1, "spleen": 2}
PRED = boxes(1, (1, 2))
TARGET = boxes(0, (1, 2))
METRICS = {"metrics": ["dice", "hd95", "specificity"]}


def write_organs(folder, labels, names=ORGANS):
    for name, label in names.items():
        write_nifti(f"{folder}/{name}.nii.gz", (labels == label).astype(np.uint8))


def contours_of_target():
    columns = {"liver": (2, 8), "spleen": (10, 16)}
    return {name: [rectangle(index, 4, 14, *own) for index in range(2, 8)] for name, own in columns.items()}


@pytest.mark.parametrize("in_one_file", [False, True])
def test_a_name_in_another_letter_case_is_the_same_class(in_one_file):
    for case, name in (("a", "Liver"), ("b", "liver")):
        for side, labels in (("pred", boxes(1)), ("ref", boxes())):
            if in_one_file:
                write_segments(f"{side}/{case}.seg.nrrd", [labels], [(name, 0, 1)])
            else:
                write(f"{side}/{case}/{name}.nii.gz", labels)
    report = evaluate_files("pred", "ref")
    assert (report.classes, report.cases["dice"].tolist()) == (["Liver"], pytest.approx([0.9, 0.9]))


@pytest.mark.parametrize("both_empty", ["skip", "perfect"])
def test_a_structure_that_was_not_annotated_has_no_value(both_empty):
    for case in "ab":
        write_organs(f"pred/{case}", PRED)
    write_organs("ref/a", TARGET)
    write_organs("ref/b", TARGET, {"liver": 1})
    assert evaluate_files("pred", "ref").scalars["dice/spleen"] == pytest.approx(0.45)
    options = {"metrics": ["dice", "hd95", "fp", "accuracy", "dice_pooled", "lesion_f1"], "both_empty": both_empty}
    report = evaluate_files("pred", "ref", missing_structure="skip", **options)
    only_a = evaluate_files("pred/a/{class}.nii.gz", "ref/a/{class}.nii.gz", **options)
    for own in (report, Report.load(report.save("saved"))):
        assert own.scalars == pytest.approx(only_a.scalars | {"cases": 2})
        assert own.cases.query("case == 'b' and `class` == 'spleen'")[["dice", "fp", "accuracy"]].isna().all(axis=None)
    assert "Left out where the reference does not have them: spleen." in report.notes


def test_missing_structure_is_refused_for_label_maps():
    with pytest.raises(InputError, match="these are label maps"):
        evaluate_files(write("p.nii", PRED), write("r.nii", TARGET), missing_structure="skip")


def test_a_headers_table_names_the_labels():
    names = {5: "liver", 1: "spleen", 7: "absent"}
    pred = write_nifti("pred/a.nii.gz", boxes(1, (5, 1)), names=names)
    write_organs("ref/a/segmentations", TARGET)
    assert_scores(evaluate_files("pred", "ref"), PRED, TARGET, classes=ORGANS)
    reference = write_nifti("r.nii.gz", TARGET, names={1: "liver", 2: "spleen"})
    assert_scores(evaluate_files(pred, reference), PRED, TARGET, classes=ORGANS)
    assert_scores(evaluate_files(pred, write_nifti("plain.nii", TARGET), classes=ORGANS), PRED, TARGET, classes=ORGANS)
    assert evaluate_files(reference, reference, classes=3).classes == ["1", "2"]


def test_a_structure_that_only_the_predictions_table_has_is_spurious():
    pred = write_nifti("p.nii", PRED, names={1: "liver", 2: "lung"})
    report = evaluate_files(pred, write_nifti("r.nii", TARGET, names={1: "liver", 2: "spleen"}), metrics="dice")
    assert report.scalars == pytest.approx(
        {"dice/mean": 0.3, "dice/liver": 0.9, "dice/spleen": 0, "dice/lung": 0, "cases": 1}
    )


def test_cases_with_and_without_a_table_need_classes():
    for case, names in (("a", {1: "liver"}), ("b", None)):
        write_nifti(f"pred/{case}.nii", boxes(1))
        write_nifti(f"ref/{case}.nii", boxes(), names=names)
    with pytest.raises(InputError, match="Some cases name their classes"):
        evaluate_files("pred", "ref")


def test_probabilities_for_each_structure():
    write_organs("ref/a", TARGET)
    noise = np.random.default_rng(0).uniform(0, 0.3, PRED.shape).astype(np.float32)
    for name, label in ORGANS.items():
        write_nifti(f"pred/a/{name}.nii.gz", noise + np.float32(0.6) * (label == PRED))
    assert_scores(evaluate_files("pred", "ref", threshold=0.4), PRED, TARGET, classes=ORGANS)


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP", "FRACTIONAL"])
def test_a_seg_against_a_label_map(kind):
    pred = PRED.copy()
    pred[10, 20:24, 3:9] = 1  # on a slice for which the reference has no frame
    share = 0.8 if kind == "FRACTIONAL" else 1
    write_seg("ref/a.dcm", [(name, (label == TARGET) * share) for name, label in ORGANS.items()], kind)
    write("pred/a.nii.gz", pred)
    assert_scores(evaluate_files("pred", "ref", classes=ORGANS, **METRICS), pred, TARGET, classes=ORGANS, **METRICS)
    with pytest.raises(InputError, match="--classes 'liver=1,spleen=2'"):
        evaluate_files("pred", "ref")


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
def test_a_segment_without_any_frame_is_empty(kind):
    reference = write_seg("r.dcm", [("liver", boxes()), ("spleen", 0 * boxes())], kind)
    assert_scores(evaluate_files(write("p.nii", PRED), reference, classes=ORGANS), PRED, boxes(), classes=ORGANS)


def test_one_structure_against_one_label_needs_no_classes():
    report = evaluate_files(write("p.nii", boxes(1) * 255), write_seg("r.dcm", [("liver", boxes())]))
    assert_scores(report, boxes(1), boxes(), classes={"liver": 1})


def test_a_seg_file_for_each_structure():
    for number, (name, label) in enumerate(ORGANS.items()):
        write_seg(f"ref/a/1-{number}.dcm", [(name, label == TARGET)])
    write("pred/a.nii", PRED)
    assert_scores(evaluate_files("pred", "ref", classes=ORGANS), PRED, TARGET, classes=ORGANS)


def test_the_grid_grows_for_each_file_that_reaches_beyond_it():
    maps = np.zeros((2, *TARGET.shape), np.uint8)
    for label, name in enumerate(["a", "b", "c"], start=1):  # each lies in other slices
        for side, labels, end in zip(["pred", "ref"], maps, [4 * label, 4 * label - 1], strict=True):
            labels[4 * label - 4 : end, 3:9, 2:7] = label
            write_seg(f"{side}/case/{name}.dcm", [(name, labels == label)])
    classes = {"a": 1, "b": 2, "c": 3}
    assert_scores(evaluate_files("pred", "ref", classes=classes), *maps, classes=classes)


def test_an_rtstruct_on_the_grid_of_the_other_file():
    reference = write_rtstruct("r.dcm", contours_of_target())
    assert_scores(evaluate_files(write("p.nii", PRED), reference, classes=ORGANS), PRED, TARGET, classes=ORGANS)
    assert_scores(evaluate_files(reference, "p.nii", classes=ORGANS), TARGET, PRED, classes=ORGANS)
    short = PRED.copy()
    short[6:] = 0  # so the contours reach beyond the frames of the SEG
    pred = write_seg("p.dcm", [(name, short == label) for name, label in ORGANS.items()])
    assert_scores(evaluate_files(pred, reference), short, TARGET, classes=ORGANS)


def test_two_rtstructs_on_the_grid_of_the_scan():
    contours = contours_of_target()
    write_rtstruct("ref/a.dcm", contours)
    write_rtstruct(
        "pred/a.dcm", {name: [np.add(points, (0, 1, 0)) for points in own] for name, own in contours.items()}
    )
    write_series("scans/a", scan())
    with pytest.raises(InputError, match="no grid of their own.*`images`"):
        evaluate_files("pred", "ref")
    report = evaluate_files("pred", "ref", images="scans", **METRICS)
    assert_scores(report, PRED, TARGET, classes=ORGANS, **METRICS)
    assert report.results.pictures[0].planes[0].scan is not None


@pytest.mark.parametrize("name", ["RS.dcm", "structures/1.2.840"])
def test_an_rtstruct_that_was_exported_with_its_scan(name):
    write_series("ref/a" if name == "RS.dcm" else "ref/a/CT", scan())
    write_rtstruct(f"ref/a/{name}", contours_of_target())
    write("pred/a.nii", PRED)
    assert_scores(evaluate_files("pred", "ref", classes=ORGANS), PRED, TARGET, classes=ORGANS)


def test_no_patient_name_or_id_enters_a_report():
    for case in "ab":
        write_seg(f"pred/{case}.dcm", [(name, label == PRED) for name, label in ORGANS.items()])
        path = write_rtstruct(f"ref/{case}.dcm", contours_of_target())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(IncompleteError) as caught:
        evaluate_files("pred", "ref")
    text = str(caught.value) + "".join(path.read_text("utf-8") for path in caught.value.report.save("saved").iterdir())
    assert "liver" in text
    assert PATIENT_ID not in text
    assert PATIENT_NAME.split("^")[0] not in text


@pytest.mark.parametrize(
    ("seg", "nrrd", "classes"),
    [
        ("liver", "liver_seg", None),
        ("sparse-labelmap-noppv", "sparse_labelmap_noppv_seg", None),
        ("partial_overlaps", "partial_overlaps-1", {"GREEN": 1, "LIGHT_BLUE": 4, "DARK_BLUE": 5}),
        ("partial_overlaps", "partial_overlaps-2", {"ORANGE": 2}),
        ("partial_overlaps", "partial_overlaps-3", {"PURPLE": 3}),
    ],
)
def test_real_seg_files_equal_their_nrrd_files(data, seg, nrrd, classes):
    paths = data / f"dicom/seg/{seg}.dcm", data / f"dicom/seg/{nrrd}.nrrd"
    for pred, reference in (paths, paths[::-1]):
        assert evaluate_files(pred, reference, classes=classes).scalars["dice/mean"] == 1
