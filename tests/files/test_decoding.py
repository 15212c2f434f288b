"""What the values in files are taken to mean: greys, probabilities, channels, and labels that differ."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from label_files import SPACING, assert_scores, boxes, scan, square, write, write_nifti, write_picture
from PIL import Image

from seg_lightning_metrics import InputError, evaluate_files
from seg_lightning_metrics.files import read
from seg_lightning_metrics.files.scoring.case_loop import CaseLoop


def disc(shift=0):
    rows, columns = np.ogrid[:100, :120]
    return ((rows - 45) ** 2 + (columns - 50 - shift) ** 2 < 30**2).astype(np.uint8)


def test_two_disjoint_boolean_tiffs_score_0():
    tifffile.imwrite("p.tif", square(20) > 0)
    tifffile.imwrite("r.tif", square() > 0)
    assert evaluate_files("p.tif", "r.tif").scalars["dice/mean"] == 0


def test_the_channels_of_a_hyperstack_are_classes():
    metadata = {"axes": "ZCYX", "spacing": 2.5, "unit": "mm"}
    for name, shift in (("p.tif", 1), ("r.tif", 0)):
        labels = np.roll(boxes(labels=(1, 2)), shift, axis=0)
        stack = np.stack([labels == 1, labels == 2], axis=1).astype(np.uint8)
        tifffile.imwrite(name, stack, imagej=True, resolution=(1 / 1.25, 1 / 0.75), metadata=metadata)
    report = evaluate_files("p.tif", "r.tif", metrics=["hd"], classes={"a": 1, "b": 2})
    assert (report.scalars["hd/a"], report.scalars["hd/b"]) == (2.5, 2.5)


def test_tiff_pages_that_may_be_slices_or_channels():
    """tifffile calls the first of three axes channels in an ImageJ file, unless it is told otherwise."""
    for labels in ((1,), (1, 2)):
        for name, shift in (("p", 1), ("r", 0)):
            tifffile.imwrite(f"{name}{len(labels)}.tif", boxes(shift, labels), imagej=True)
    assert_scores(evaluate_files("p2.tif", "r2.tif"), boxes(1, (1, 2)), boxes(0, (1, 2)), None)
    assert_scores(evaluate_files("p1.tif", write("r.nrrd", boxes())), boxes(1), boxes())
    assert_scores(evaluate_files("p1.tif", "r1.tif", spatial_dims=3), boxes(1), boxes(), None)
    with pytest.raises(InputError, match="spatial_dims=2 if they are channels"):
        evaluate_files("p1.tif", "r1.tif")
    report = evaluate_files("p1.tif", "r1.tif", spatial_dims=2, activation="sigmoid")
    assert len(report.classes) == 12
    metadata = {"spacing": 2.5, "unit": "mm"}
    tifffile.imwrite("r.tif", boxes(), imagej=True, resolution=(1 / 1.25, 1 / 0.75), metadata=metadata)
    assert_scores(evaluate_files("p1.tif", "r.tif"), boxes(1), boxes())


def test_palettes_of_greys_in_different_orders():
    greys = np.array([0, 128, 255], np.uint8)
    for name, labels in (("a", (1, 2)), ("b", (2,))):
        write_picture(f"ref/{name}.gif", greys[boxes(0, labels)[3]])
        Image.fromarray(greys[boxes(1, labels)[3]]).quantize().save(f"pred/{name}.png")
    scalars = evaluate_files("pred", "ref").scalars
    assert (scalars["dice/128"], scalars["dice/255"]) == pytest.approx((0.9, 0.9))


def test_a_palette_of_greys_that_only_shows_the_declared_labels():
    shown = Image.fromarray(boxes(0, (1, 2))[3]).convert("P")
    shown.putpalette([0, 0, 0, 100, 100, 100, 200, 200, 200])
    shown.save("r.png")
    report = evaluate_files(write_picture("p.png", boxes(1, (1, 2))[3]), "r.png", classes=3)
    assert report.scalars["dice/mean"] == pytest.approx(0.9)


@pytest.mark.parametrize("classes", [None, ["background", "polyp"]])
@pytest.mark.parametrize("name", ["r.jpg", "r.png"])
@pytest.mark.parametrize("threshold", [0.5, 0.4])
def test_stray_greys_are_refused_until_a_threshold_is_given(name, classes, threshold):
    write_picture("r.jpg", np.dstack([disc() * 255] * 3), quality=95)
    Image.open("r.jpg").save("r.png")
    pred = write_picture("p.png", disc(3))
    with pytest.raises(InputError, match="reference has stray greys.*--threshold 0.5"):
        evaluate_files(pred, name, classes=classes)
    report = evaluate_files(pred, name, classes=classes, threshold=threshold)
    assert report.scalars["dice/mean"] == 2 * (disc() & disc(3)).sum() / (2 * disc().sum())
    assert report.protocol["threshold"] == threshold


def test_a_threshold_never_erases_small_labels():
    paths = write_picture("p.png", boxes(1, (1, 2))[3]), write_picture("r.png", boxes(0, (1, 2))[3])
    with pytest.raises(InputError, match="look like labels"):
        evaluate_files(*paths, threshold=0.5)
    assert evaluate_files(*paths, threshold=0.5, classes=3).scalars["dice/mean"] == pytest.approx(0.9)


@pytest.mark.parametrize("classes", [None, ["background", "vessel"]])
def test_8_bit_probabilities(classes):
    greys = np.random.default_rng(0).integers(0, 140, (40, 50), dtype=np.uint8) + square(2) * np.uint8(110)
    for name, reference in (("a", square() * 0), ("b", square())):
        write_picture(f"pred/{name}.png", greys)
        write_picture(f"ref/{name}.png", reference * 255)
    report = evaluate_files("pred", "ref", pred_type="probabilities", classes=classes)
    dice = 2 * (square() & (greys > 127)).sum() / (square().sum() + (greys > 127).sum())
    assert report.cases["dice"].tolist() == pytest.approx([0, dice])
    inside = greys[square() == 1, None]
    outside = greys[square() == 0]
    assert report.cases["auc"][1] == pytest.approx((inside > outside).mean() + (inside == outside).mean() / 2)


def test_masks_of_0_and_1_are_not_read_as_8_bit_probabilities():
    with pytest.raises(InputError, match="look like labels"):
        evaluate_files(write_picture("p.png", square()), write_picture("r.png", square()), pred_type="probabilities")


def write_1_against_255():
    for name, reference in (("a", square() * 0), ("b", square()), ("c", square()), ("d", square())):
        write_picture(f"pred/{name}.png", square(2))
        write_picture(f"ref/{name}.png", reference * 255)


def test_1_against_255_needs_no_second_pass(monkeypatch):
    write_1_against_255()
    opened = []
    read_image = read.read_image
    monkeypatch.setattr(read, "read_image", lambda path: opened.append(path) or read_image(path))
    report = evaluate_files("pred", "ref")
    assert (report.classes, report.cases["dice"].tolist()) == (["255"], pytest.approx([0, 0.9, 0.9, 0.9]))
    assert all(opened.count(Path(path)) == 1 for path in ("pred/a.png", "pred/b.png", "ref/c.png", "ref/d.png"))


def test_an_interrupted_run_on_1_against_255_saves_the_right_numbers(monkeypatch):
    write_1_against_255()
    add = CaseLoop._add

    def add_until_interrupted(run, order, outcome):
        if order == 2:
            raise KeyboardInterrupt
        add(run, order, outcome)

    monkeypatch.setattr(CaseLoop, "_add", add_until_interrupted)
    saved = []
    with pytest.raises(KeyboardInterrupt):
        evaluate_files("pred", "ref", keep=saved.append)
    assert saved[0].cases["dice"].tolist() == pytest.approx([0, 0.9])
    assert list(saved[0].failures) == ["c", "d"]


def test_references_that_mix_1_and_255():
    write_1_against_255()
    write_picture("ref/d.png", square())
    with pytest.raises(InputError, match="--classes background,foreground"):
        evaluate_files("pred", "ref")
    report = evaluate_files("pred", "ref", classes=["background", "foreground"])
    assert report.cases["dice"].tolist() == pytest.approx([0, 0.9, 0.9, 0.9])


def test_renumbered_labels_get_the_whole_mapping():
    paths = write("p.nii", boxes(1, (2, 1, 3))), write("r.nii", boxes(0, (1, 2, 4)))
    with pytest.raises(InputError, match="--pred-labels 1=2,2=1,3=4"):
        evaluate_files(*paths)
    assert evaluate_files(*paths, pred_labels={1: 2, 2: 1, 3: 4}).scalars["dice/mean"] == pytest.approx(0.9)


def test_swapped_labels_are_scored_with_a_note():
    report = evaluate_files(write("p.nii", boxes(1, (2, 1, 3))), write("r.nii", boxes(0, (1, 2, 3))))
    assert report.scalars["dice/1"] == 0
    assert "--pred-labels 1=2,2=1)" in report.notes[0]


def test_a_time_series_of_label_maps_is_named():
    cine = write_nifti("cine.nii.gz", np.stack([boxes(labels=(1, 2, 3))] * 5))
    with pytest.raises(InputError, match="5 volumes.*frames of a time series"):
        evaluate_files(cine, cine)


def test_a_scan_is_not_scored_as_labels():
    with pytest.raises(InputError, match="reference looks like a scan"):
        evaluate_files(write("p.nii", boxes()), write("r.nii", scan()))


def test_numbered_slices_are_one_volume():
    for case in "ab":
        for index in range(12):
            write_picture(f"pred/{case}/slice_{index}.png", boxes(1)[index] * 255)
            write_picture(f"ref/{case}/{index:03}.png", boxes()[index] * 255)
    report = evaluate_files("pred", "ref", spacing=SPACING, metrics=["dice", "hd"])
    assert report.scalars == pytest.approx(
        {"dice/mean": 0.9, "dice/255": 0.9, "hd/mean": 0.75, "hd/255": 0.75, "cases": 2}
    )
    assert_scores(evaluate_files("pred/a", write("r.nii", boxes())), boxes(1), boxes())
    Path("pred/a/slice_0.png").unlink()
    with pytest.raises(InputError, match="Only one side has the slices 0"):
        evaluate_files("pred", "ref")
    Path("pred/a/slice_5.png").unlink()
    with pytest.raises(InputError, match="missing after slice_4.png"):
        evaluate_files("pred/a", "r.nii")
