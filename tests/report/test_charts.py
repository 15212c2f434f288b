"""What the figures of scores show, and that their labels can be read."""

import itertools

import brute
import numpy as np
import pytest
from matplotlib.text import Text
from pytest import approx
from sample_reports import with_values

from seg_lightning_metrics import evaluate
from seg_lightning_metrics.report.render.figures import figures_of
from seg_lightning_metrics.report.render.history import history_figure
from seg_lightning_metrics.report.render.style import styled, to_image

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
@pytest.mark.parametrize(("classes", "metrics"), [(2, METRICS), (10, "hd95"), (40, METRICS)])
def test_no_label_overprints_another_or_leaves_its_figure(classes, metrics, monkeypatch):
    report = noisy_report(classes, metrics)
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
