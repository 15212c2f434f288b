"""What the figures of scores show, and that their labels can be read."""

import itertools

import brute
import numpy as np
import pytest
from matplotlib.text import Text
from pytest import approx
from sample_reports import with_values
from scipy.integrate import trapezoid
from scipy.stats import binomtest

from seg_lightning_metrics import evaluate
from seg_lightning_metrics.report.figures.all_figures import figures_of
from seg_lightning_metrics.report.figures.history_figure import history_figure
from seg_lightning_metrics.report.figures.style import styled, to_image
from seg_lightning_metrics.report.html.page import page_of

METRICS = "dice hd95 auc specificity absolute_volume_error tn pixel_accuracy iou_pooled"


@pytest.fixture(autouse=True)
def in_style():
    with styled():
        yield


def noisy_report(classes, metrics=METRICS):
    """The last class is in no mask."""
    target = np.tile(np.arange(classes).repeat(400 // classes), (3, 40, 1))
    logits = brute.noisy_logits(0, target, classes + 1, 5)
    logits[:, -1] = -20
    names = ["background", *(f"WIDE_MUSCLE_OF_THE_ABDOMEN_{index}" for index in range(classes))]
    return evaluate(logits, target, classes=names, metrics=metrics, spacing=(9, 7))


def detection_report():
    """Eight cases. Six have a lesion of each of 1, 4 and 30 mm². Three more candidates are false."""
    target = np.zeros((8, 1, 12, 40), int)
    scores = np.zeros(target.shape, np.float32)
    for rows, columns, confidence, found in ((1, [1], 0.6, 1), (1, range(5, 9), 0.7, 4), (1, range(10, 40), 0.9, 6)):
        target[:6, 0, rows, columns] = 1
        scores[:found, 0, rows, columns] = confidence
    scores[5:, 0, 9, 3] = [0.65, 0.8, 0.95]
    return evaluate(scores, target, spacing=(2, 0.5), metrics="instance_f1 froc lesion_ap case_auc")


def history_of(report):
    scalars = {key: [value * 0.999, value] for key, value in report.scalars.items()}
    return history_figure(report, [1, 2], scalars, "epoch")


def titles(figure):
    return [axes.get_title() for axes in figure.axes]


def drawn_texts(figure, monkeypatch):
    """Each text that is really drawn, with its box. An axis also holds labels beyond its ends."""
    boxes = {}
    draw = Text.draw

    def recording(text, renderer):
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer).padded(-0.5)
        draw(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", recording)
        to_image(figure)
    return [(text.get_text(), box) for text, box in boxes.items()]


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "metrics"), [(2, METRICS), (10, "hd95"), (40, METRICS), (0, None)])
def test_no_label_overprints_another_or_leaves_its_figure(classes, metrics, monkeypatch):
    report = noisy_report(classes, metrics) if classes else detection_report()
    for name, figure in (figures_of(report) | {"history": history_of(report)}).items():
        texts = drawn_texts(figure, monkeypatch)
        assert len(texts) >= 5
        assert [text for text, box in texts if figure.bbox.count_contains(box.corners()) < 4] == [], name
        assert [(a, b) for (a, one), (b, other) in itertools.combinations(texts, 2) if one.overlaps(other)] == [], name


@pytest.mark.slow
def test_every_metric_has_its_history_and_spread():
    report = noisy_report(3)
    by_case = ["dice", "hd95 (mm)", "auc", "specificity", "absolute_volume_error (mm²)", "tn", "pixel_accuracy"]
    spreads = [figure for name, figure in figures_of(report).items() if name.startswith("spread")]
    assert [title for figure in spreads for title in titles(figure)] == by_case
    assert sorted(titles(history_of(report))) == sorted([*by_case, "iou_pooled"])


def test_the_spread_of_many_cases_keeps_the_extremes():
    values = np.random.default_rng(0).lognormal(size=(2000, 1))
    (axes,) = figures_of(with_values({"hd95": values}))["spread"].axes
    assert set(np.sort(values, axis=None)[-20:]) < set(axes.lines[0].get_xdata())


def test_the_roc_is_logarithmic_and_has_points_in_every_decade():
    target = np.zeros((1, 300, 400), int)
    target[0, :20, :30] = 1
    report = evaluate(brute.noisy_logits(0, target, 2, 6), target, metrics="auc")
    (axes,) = figures_of(report)["roc"].axes
    assert axes.get_xscale() == "log"
    assert axes.get_xlim() == approx((1e-6, 1))
    assert np.histogram(axes.lines[-1].get_xdata(), [1e-4, 1e-3, 1e-2, 1e-1, 1])[0].min() > 5


def test_the_confusion_by_prediction_shows_false_positives():
    target = np.zeros((1, 100, 120), int)
    pred = target.copy()
    target[0, 0, :10] = 1
    pred[0, 0, :40] = 1
    by_reference, by_prediction = figures_of(evaluate(pred, target))["confusion"].axes
    assert by_reference.images[0].get_array()[:, 1].tolist() == approx([30 / 11990, 1])
    assert by_prediction.images[0].get_array()[:, 1].tolist() == approx([0.75, 0.25])


@pytest.mark.slow
def test_figures_say_what_they_leave_out():
    figures = figures_of(noisy_report(40, None))
    legend = [text.get_text().replace("\n", " ") for text in figures["pr"].axes[0].get_legend().get_texts()]
    assert legend[8:] == ["31 other classes; the named ones have the lowest Dice", "not drawn: 1 class in no reference"]
    assert "Not shown: 1 absent class." in figures["spread"].texts[0].get_text()
    assert "9 other classes" in figures["confusion"].texts[0].get_text().replace("\n", " ")
    assert figures["confusion"].axes[0].images[0].get_array().sum(axis=1).tolist() == approx([1] * 32)


def test_the_sensitivity_by_size_has_counts_and_exact_intervals():
    (axes,) = figures_of(detection_report())["sensitivity_by_size"].axes
    assert axes.get_xscale() == "log"
    assert axes.get_xticks().tolist() == [1, 2, 5, 10, 20, 50]
    assert [text.get_text() for text in axes.texts] == ["n=6", "n=6", "n=0", "n=0", "n=6"]
    assert axes.lines[0].get_ydata() == approx([1 / 6, 4 / 6, np.nan, np.nan, 1], nan_ok=True)
    limits = np.array(axes.collections[0].get_segments())[..., 1]
    assert limits == approx(np.array([binomtest(found, 6).proportion_ci(method="exact") for found in (1, 4, 6)]))


def test_the_curves_of_detection_are_steps_that_give_their_scores():
    report = detection_report()
    figures = figures_of(report)
    (axes,) = figures["froc"].axes
    assert [mark.get_text() for mark in axes.get_xticklabels()] == ["1/8", "1/4", "1/2", "1", "2", "4", "8"]
    rates, found = axes.lines[-1].get_data()
    at_marks = found[np.searchsorted(rates, axes.get_xticks(), "right") - 1]
    assert at_marks * 18 == approx([6, 10, 11, 11, 11, 11, 11])
    assert at_marks.mean() == approx(report.scalars["froc/mean"])
    for kind, metric in (("lesion_pr", "lesion_ap"), ("case_roc", "case_auc")):
        across, up = figures[kind].axes[0].lines[-1].get_data()
        assert trapezoid(up, across) == approx(report.scalars[f"{metric}/mean"])


def test_the_page_counts_the_lesions_and_shows_their_figures():
    report = detection_report()
    page = page_of(report, report.figures)
    assert "class 1 (7 of 18 missed, 3 false)" in page
    for name in ("sensitivity_by_size", "froc", "lesion_pr", "case_roc"):
        assert f'alt="{report.figures[name].info["description"]}"' in page


def test_a_logarithmic_axis_has_a_mark_among_the_values():
    report = with_values({"hd95": np.linspace(18, 45, 12)[:, None]})
    assert 30 in figures_of(report)["spread"].axes[0].get_xticks()


@pytest.mark.slow
def test_figures_of_117_classes_stay_small():
    target = np.arange(118).repeat(6).reshape(1, 12, 59)
    report = evaluate(brute.noisy_logits(0, target, 118, 4), target, worst_cases=1)
    assert len(report.figures) == 7
    assert max(max(image.size) for image in report.figures.values()) < 2500
