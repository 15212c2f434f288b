"""Which cases get a picture, what it holds, and how it is drawn."""

import io
import pickle
from pathlib import Path

import brute
import numpy as np
import pytest
import torch
from pytest import approx
from sample_reports import reopened, with_dice

from seg_lightning_metrics import Dice, Report, evaluate
from seg_lightning_metrics.engine.evaluator import Evaluator
from seg_lightning_metrics.engine.worst_cases.picture import GREYS
from seg_lightning_metrics.inputs.array_batch import ArrayBatch
from seg_lightning_metrics.options import Settings
from seg_lightning_metrics.report.figures.drawing import picture_caption, picture_image
from seg_lightning_metrics.report.figures.style import styled, to_image
from seg_lightning_metrics.report.figures.worst_case_figure import worst_cases_figure

SPACING = (2.5, 0.8, 1.1)
SHAPE = (20, 60, 90)


def cells(report):
    return {(picture.case, picture.class_name) for picture in report.results.pictures}


def only_picture(pred, target, **options):
    options = {"spacing": SPACING[-pred.ndim :], "worst_cases": 1} | options
    (picture,) = evaluate(pred[None], target[None], **options).results.pictures
    return picture


def organ(shape=SHAPE):
    labels = np.zeros(shape, np.uint8)
    labels[4:12, 10:30, 20:36] = 1
    return labels


def random_cases(seed, count=14, classes=3):
    """Boxes that are shifted, missed or invented, with many ties."""
    random = np.random.default_rng(seed)
    pred = np.zeros((count, 7, 12 * classes), np.uint8)
    target = pred.copy()
    for case, label in np.ndindex(count, classes):
        for side in (pred, target):
            start = 12 * label + random.integers(3)
            side[case, 1:4, start : start + random.choice([0, 4, 6, 9])] = label + 1
    return pred, target, [f"case{number}" for number in random.permutation(count)]


def scored_in_batches(pred, target, ids, batches, count):
    settings = Settings.of({"metrics": "dice hd95", "worst_cases": count, "spacing": SPACING[1:]})
    evaluator = Evaluator(settings)
    for rows in batches:
        evaluator.update(ArrayBatch.of_arguments(pred[rows], target[rows], None, [ids[row] for row in rows], settings))
        assert len(evaluator.collector.worst.pictures) <= 2 * count * 3
    return Report(evaluator.results())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("count", [1, 3])
def test_each_class_keeps_its_worst_cases_by_dice_and_by_distance(seed, count):
    pred, target, ids = random_cases(seed)
    report = scored_in_batches(pred, target, ids, [range(14)], count)
    rows = report.cases.assign(
        shown=[cell in cells(report) for cell in zip(report.cases["case"], report.cases["class"], strict=True)],
        missed=report.results.counts.predicted.ravel() == 0,
        spurious=report.results.counts.reference.ravel() == 0,
    ).query("dice < 1")
    assert rows["shown"].sum() == len(report.results.pictures)
    for _, own in rows.groupby("class"):
        shown = own[own["shown"]]
        assert len(shown) <= 2 * count
        assert sorted(shown["dice"])[:count] == sorted(own["dice"])[:count]
        found = "not missed and not spurious"
        assert sorted(shown.query(found)["hd95"])[-count:] == sorted(own.query(found)["hd95"])[-count:]
        assert shown["missed"].any() == own["missed"].any()
        assert count == 1 or shown["spurious"].any() == own["spurious"].any()
    dice = [picture.dice for picture in report.results.pictures]
    assert dice == sorted(dice)


@pytest.mark.parametrize("seed", range(6))
def test_the_pictures_do_not_depend_on_order_batches_repeats_or_folds(seed):
    pred, target, ids = random_cases(seed)
    by_id = sorted(range(14), key=lambda row: int(ids[row][4:]))
    whole = scored_in_batches(pred, target, ids, [by_id], 2)
    folds = [scored_in_batches(pred, target, ids, [rows], 2) for rows in np.array_split(np.arange(14), 3)]
    brute.assert_same_pictures(Report.merge(folds), whole)
    one_by_one = [[row] for row in range(14)]
    with_repeats = [[*range(end), *range(end)] for end in range(1, 15)]
    for batches in (one_by_one, one_by_one[::-1], with_repeats):
        assert cells(scored_in_batches(pred, target, ids, batches, 2)) == cells(whole)


def test_a_metric_class_keeps_pictures_through_pickling():
    pred, target, ids = random_cases(0)
    metric = Dice(worst_cases=2)
    for row in range(14):
        metric = pickle.loads(pickle.dumps(metric))
        metric.update(pred[row : row + 1], target[row : row + 1], case_id=ids[row : row + 1])
    brute.assert_same_pictures(metric.report(), evaluate(pred, target, case_id=ids, metrics="dice", worst_cases=2))


def test_all_gives_a_picture_to_every_row_that_has_a_mask():
    pred, target, ids = random_cases(1)
    pred[0] = target[0]
    report = evaluate(pred, target, case_id=ids, worst_cases="all")
    rows = report.cases.dropna(subset="dice")
    assert cells(report) == set(zip(rows["case"], rows["class"], strict=True))
    assert len(rows) < len(report.cases)
    perfect = report.results.pictures[-1]
    assert perfect.dice == 1
    assert perfect.planes[0].reference[perfect.planes[0].mark]


def test_a_selection_keeps_the_pictures_of_its_cases_and_classes():
    pred, target, ids = random_cases(2)
    whole = evaluate(pred, target, case_id=ids, worst_cases=3)
    part = whole.select(cases=ids[3:9], classes=[3, 1])
    assert cells(part) == {(case, name) for case, name in cells(whole) if case in ids[3:9] and name != "2"} != set()


@pytest.mark.parametrize("order", "CF")
def test_a_missed_gland_beside_a_large_organ_shows_that_gland(order):
    target = organ()
    target[15:18, 45:50, 70:77] = 2
    pred = np.roll(organ(), 3, axis=1)
    sides = (np.asarray(side[None], order=order) for side in (pred, target))
    gland, _ = evaluate(*sides, spacing=SPACING, worst_cases=1).results.pictures
    assert gland.class_name == "2"
    assert target[tuple(gland.voxel)] == 2
    assert [plane.reference.sum() for plane in gland.planes] == [5 * 7, 3 * 7, 3 * 5]
    assert [plane.pixel for plane in gland.planes] == [(0.8, 1.1), (2.5, 1.1), (2.5, 0.8)]
    for plane in gland.planes:
        assert plane.reference[plane.mark]
        assert not plane.pred.any()
        assert max(np.multiply(plane.flags.shape, plane.pixel)) < 30


def test_tensors_on_either_back_end_give_the_pictures_of_arrays(backend):
    target = brute.blobs(0, (4, 7, 9))[None]
    pred = np.roll(target, 2, axis=3)
    options = {"spacing": SPACING, "metrics": "hd", "worst_cases": 1}
    scan = torch.tensor(20 * target, dtype=torch.bfloat16)
    report = evaluate(torch.tensor(pred), torch.tensor(target), image=scan, backend=backend, **options)
    assert len(report.results.pictures) == 2
    for picture, expected in zip(
        report.results.pictures, evaluate(pred, target, image=20 * target, **options).results.pictures, strict=True
    ):
        np.testing.assert_equal(picture.planes, expected.planes)


@pytest.mark.parametrize("seed", range(8))
def test_the_planes_are_the_masks_and_the_scan_around_the_place(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.permutation([6, 31, 260]))
    pred, target = (brute.blobs(2 * seed + side, shape, 2, smoothness=3) for side in range(2))
    order = random.permutation(3)  # of the axes in memory
    stored = (np.ascontiguousarray(side.transpose(order)).transpose(np.argsort(order)) for side in (pred, target))
    picture = only_picture(*stored, image=100.0 * target[None])
    for axis, plane in enumerate(picture.planes):
        steps = np.rint(np.divide(plane.pixel, np.delete(SPACING, axis))).astype(int)
        first = np.delete(picture.voxel, axis) - steps * plane.mark
        shown = np.ix_(*map(np.arange, first, first + steps * plane.flags.shape, steps))
        np.testing.assert_array_equal(plane.pred, pred.take(picture.voxel[axis], axis)[shown])
        np.testing.assert_array_equal(plane.reference, target.take(picture.voxel[axis], axis)[shown])
        np.testing.assert_array_equal(plane.scan, plane.reference * (GREYS - 1))
        assert max(plane.flags.shape) <= 88


def test_the_place_is_the_error_that_the_distance_metric_measures():
    pred = organ()
    pred[5:9, 45:51, 25:31] = 1  # large enough to decide HD95
    pred[19, 59, 89] = 1
    by_percentile = only_picture(pred, organ(), metrics="dice hd95")
    assert 45 <= by_percentile.voxel[1] < 51
    assert (
        by_percentile.to_surface
        >= by_percentile.distance
        == approx(brute.scores(pred > 0, organ() > 0, SPACING)["hd95"])
    )
    by_maximum = only_picture(pred, organ(), metrics="assd hd")
    assert by_maximum.voxel == [19, 59, 89]
    assert by_maximum.to_surface == approx(brute.scores(pred > 0, organ() > 0, SPACING)["hd"])
    for plane in by_maximum.planes:
        assert plane.pred[plane.mark]
        assert plane.outline.any()  # the planes miss the organ, but show where it is


def test_without_a_large_distance_the_place_is_the_main_error():
    pred = organ()
    pred[6:10, 14:20, 24:30] = 0
    pred[19, 59, 89] = 1
    picture = only_picture(pred, organ(), metrics="dice")
    assert (organ() > pred)[tuple(picture.voxel)]
    assert max(np.multiply(picture.planes[0].flags.shape, picture.planes[0].pixel)) < 50  # the stray voxel is outside


@pytest.mark.parametrize("shape", [(60, 90), (1, 60, 90), (60, 90, 1), (60, 1, 90)])
def test_a_flat_image_has_one_plane(shape):
    target = organ()[5].reshape(shape)
    picture = only_picture(np.zeros_like(target), target, spacing=None, spatial_dims=len(shape))
    (plane,) = picture.planes
    assert np.ptp(np.argwhere(plane.reference), axis=0).tolist() == [19, 15]
    assert target[tuple(picture.voxel)]


@pytest.mark.parametrize(
    ("tissue", "window", "grey"), [(-750, "lung", 0.4), (60, "soft tissue", 0.55), (850, "bone", 0.75)]
)
def test_a_ct_gets_the_window_of_the_structures_tissue(tissue, window, grey):
    scan = np.where(organ(), tissue, 30).astype(np.int16)
    scan[:, 50:] = -1000
    picture = only_picture(np.zeros(SHAPE, np.uint8), organ(), image=scan[None])
    assert window in picture_caption(picture, "mm")
    assert picture.planes[0].scan[picture.planes[0].mark] == int(grey * GREYS)


def test_another_scan_gets_its_own_range_whatever_its_outliers():
    scan = np.random.default_rng(0).uniform(2000, 3000, SHAPE)
    scan[6, 12, 22:25] = [1e9, np.nan, -np.inf]
    picture = only_picture(np.zeros(SHAPE, np.uint8), organ(), image=scan[None])
    assert len(np.unique(picture.planes[0].scan)) == GREYS
    assert "window" not in picture_caption(picture, "mm")


def coloured(image, channel):
    """The pixels above the key whose red (0) or blue (2) is much stronger than the other."""
    pixels = np.asarray(image.convert("RGB"), int)[:-28]
    return pixels[..., channel] - pixels[..., 2 - channel] > 100


def test_the_image_has_the_true_aspect_ratio_two_colours_and_a_true_scale_bar():
    target = np.zeros((40, 90), np.uint8)
    target[10:20, 20:60] = 1  # 30 mm high and 20 mm wide
    image = picture_image(only_picture(np.roll(target, 20, axis=1), target, spacing=(3, 0.5)), "mm")
    missed, extra = (np.argwhere(coloured(image, channel)) for channel in (2, 0))
    height, width = np.ptp(missed, axis=0) + 1
    assert height / width == approx(30 / 10, rel=0.02)
    assert len(extra) == approx(len(missed), rel=0.02)
    assert missed[:, 1].max() < extra[:, 1].min()
    bar = np.asarray(image.convert("L"))[-14, -100:] == 255
    assert bar.sum() == approx(5 * width / 10, abs=1.5)


def test_the_scale_bar_is_in_mm_even_if_another_case_has_no_spacing():
    target = organ()[None, 5]
    in_mm = evaluate(0 * target, target, spacing=(2, 3), case_id=["a"], metrics="dice", worst_cases=1)
    merged = Report.merge([in_mm, evaluate(target, target, case_id=["b"], metrics="dice")])
    assert merged.protocol["unit"] == "voxels"
    assert picture_image(merged.results.pictures[0], "voxels") == picture_image(in_mm.results.pictures[0], "mm")


def test_even_a_picture_with_the_most_pixels_of_a_noisy_scan_is_small():
    target = brute.blobs(0, (88, 88, 88), 2, smoothness=6)
    scan = np.random.default_rng(0).normal(100 * target, 8)
    picture = only_picture(np.roll(target, 2, axis=0), target, spacing=(1, 1, 1), image=scan[None])
    file = io.BytesIO()
    picture_image(picture, "mm").save(file, "PNG")
    assert file.tell() < 25_000


def test_the_caption_says_what_is_wrong_and_where():
    pred = organ()
    pred[19, 59, 89] = 1
    picture = only_picture(pred, organ(), metrics="hd", classes=["background", "肝 <b>"], case_id=["$1"])
    assert picture_caption(picture, "mm") == (
        "Class 肝 <b> in case $1: Dice 1.000, hd 67.1 mm. Voxels missed (blue): 0; extra (orange): 1. The ring marks a "
        "point 67.1 mm from the other mask's surface, at index (19, 59, 89)."
    )
    assert "missed (2,560 voxels)" in picture_caption(only_picture(0 * pred, organ()), "mm")
    assert "spurious (2,561 voxels)" in picture_caption(only_picture(pred, 0 * pred), "mm")


def test_the_figure_shows_the_weakest_classes_at_a_bounded_size():
    hits = np.full((4, 117), 19)
    hits[:, 40] = 10
    hits[2, 99] = 0
    names = ["background", *(f"$organ_{label}" for label in range(1, 118))]
    report = with_dice(hits, classes=names, worst_cases=3)
    with styled():
        figure = worst_cases_figure(report)
        assert max(to_image(figure).size) < 1500
    texts = [text.get_text() for text in figure.texts]
    assert texts[:2] == ["$organ_41 in case 0: Dice 0.667", "$organ_100 in case 2: missed (20 voxels)"]
    assert "6 of the report's 351 pictures" in texts[-1]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_pictures_of_every_format_are_shown_and_saved_again(version, tmp_path):
    report = Report.load(Path(__file__).with_name(f"format_{version}.json"))
    brute.assert_same_pictures(reopened(report, tmp_path), report)
    assert report.results.pictures
    for picture in report.results.pictures:
        row = report.cases.set_index(["case", "class"]).loc[picture.case, picture.class_name]
        assert picture.dice == approx(row["dice"])
        assert picture.case in picture_caption(picture, "mm")
        image = picture_image(picture, "mm")
        assert coloured(image, 2).any() == (picture.reference > picture.tp)
        assert coloured(image, 0).any() == (picture.predicted > picture.tp)


def test_a_scan_asks_for_pictures_unless_worst_cases_says_otherwise():
    arrays = {"pred": [[[1, 1, 0]]], "target": [[[0, 1, 1]]], "image": np.ones((1, 1, 3))}
    assert evaluate(**arrays).results.pictures[0].planes[0].scan is not None
    assert not evaluate(**arrays, worst_cases=0).results.pictures
