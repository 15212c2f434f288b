"""Each argument that the built-in statistics give to `statistic` works for a user's statistic too."""

import brute
import numpy as np
import pytest
from pytest import approx
from scipy import ndimage
from scipy.special import softmax

from seg_lightning_metrics import (
    Columns,
    InputError,
    MaskPair,
    Report,
    SegmentationMetrics,
    compare,
    evaluate,
    metric,
    ratio,
    statistic,
)
from seg_lightning_metrics.report.text.methods import methods

TARGET = np.stack([brute.blobs(seed, (5, 9, 12)) for seed in range(3)])
LOGITS = brute.noisy_logits(0, TARGET, signal=2.5)
PRED = LOGITS.argmax(1)


def by_case_and_class(function):
    return [function(case, label) for case in range(3) for label in (1, 2)]


def test_a_batched_statistic_gets_all_masks_and_its_metrics(backend):
    asked = []

    @statistic(batched=True, poolable=True)
    def unions(batch, metrics):
        asked.append([(one.name, one.may_read("costly")) for one in metrics])
        pairs = MaskPair.of_batch(batch)
        return {"size": np.array([[(pair.pred | pair.reference).sum() for pair in own] for own in pairs])}

    @metric(unions, perfect=None, needs=[])
    def union_size(unions):
        return unions.size

    report = evaluate(PRED, TARGET, spatial_dims=3, metrics="dice union_size", backend=backend)
    expected = by_case_and_class(lambda case, label: ((PRED[case] == label) | (TARGET[case] == label)).sum())
    assert report.cases["union_size"].tolist() == expected
    assert asked == [[("union_size", False)]]


@pytest.mark.parametrize(
    ("arguments", "result", "words"),
    [
        ({}, {"size": np.zeros((2, 3))}, "by case and class"),
        ({}, {"size": 1}, "by case and class"),
        ({"rows": "object"}, {"size": np.zeros(4)}, "by case and class"),
        ({"rows": "pooled"}, [{}], "by case and class"),
        ({"rows": "object", "lists_objects": True}, {"case": np.zeros(1), "class": np.zeros(1)}, "'status' as a 2D"),
    ],
)
def test_a_result_of_the_wrong_form_is_refused(arguments, result, words):
    @statistic(batched=True, **arguments)
    def misshapen(batch, metrics):
        return result

    @metric(misshapen)
    def of_misshapen(misshapen):
        return misshapen.size

    with pytest.raises(InputError, match=words):
        evaluate(PRED, TARGET, spatial_dims=3, metrics="of_misshapen")


def test_a_statistic_in_threads():
    @statistic(in_threads=True)
    def threaded(pair):
        return {"size": pair.pred.sum()}

    @metric(threaded, perfect=None)
    def threaded_size(threaded):
        return threaded.size

    labels = np.random.default_rng(0).integers(3, size=(3, 40, 60, 70))
    report = evaluate(labels, labels, spatial_dims=3, metrics="threaded_size")
    assert report.cases["threaded_size"].tolist() == by_case_and_class(lambda case, one: (labels[case] == one).sum())


@pytest.mark.parametrize("rows", ["case", "pooled"])
def test_a_statistic_of_scores(backend, rows):
    @statistic(rows=rows, poolable=True, needs_scores=True)
    def soft_size(pair):
        probability, voxels, _ = pair.histogram.T
        return {"sum": probability @ voxels} if rows == "case" else [[0, probability @ voxels]]

    @metric(soft_size, perfect=None)
    def expected_size(soft):
        return soft.sum if rows == "case" else np.array([own[0, 1] for own in soft])

    report = evaluate(LOGITS, TARGET, metrics="expected_size expected_size_pooled", backend=backend)
    expected = softmax(LOGITS, axis=1)[:, 1:].sum(axis=(2, 3, 4))
    assert report.cases["expected_size"].tolist() == approx(expected.ravel(), rel=1e-3)
    assert report.scalars["expected_size_pooled/2"] == approx(expected[:, 1].sum(), rel=1e-3)
    with pytest.raises(InputError, match="expected_size needs logits or probabilities"):
        evaluate(PRED, TARGET, spatial_dims=3, metrics="expected_size")


def test_listed_objects_that_are_prepared_and_may_be_absent(tmp_path):
    def add_up(rows):
        return Columns({"found": rows.sum(rows.status[:, 0] == 0), "objects": rows.count()})

    @statistic(rows="object", lists_objects=True, prepare=add_up, is_absent=lambda sums: sums.objects == 0)
    def wide_parts(pair):
        parts = [box for box in ndimage.find_objects(pair.reference_components) if pair.reference[box].size > 1]
        return {
            "status": np.array([not pair.pred[box].any() for box in parts], int).reshape(-1, 1),
            "iou": np.zeros((len(parts), 1)),
            "centre": np.array([[0, box[1].start, np.nan] for box in parts]).reshape(-1, 3),
            "volume": np.array([pair.reference[box].size for box in parts], float),
            "log_odds": np.full(len(parts), np.nan),
        }

    @metric(wide_parts, value_range=(0, 1))
    def wide_recall(sums):
        return ratio(sums.found, sums.objects, 0.0)

    pred = [[[1, 0, 0, 0, 0, 0]], [[0, 0, 0, 0, 0, 0]]]
    target = [[[1, 1, 0, 1, 1, 1]], [[0, 1, 0, 0, 0, 0]]]
    report = evaluate(pred, target, metrics="wide_recall wide_recall_pooled", both_empty="perfect")
    assert report.cases["wide_recall"].tolist() == [0.5, 1]
    assert report.scalars["wide_recall_pooled/1"] == 0.5
    assert sorted(zip(report.objects["volume"], report.objects["status"], strict=True)) == [(2, "found"), (3, "missed")]
    assert Report.load(report.save(tmp_path)).scalars == report.scalars


def test_a_statistic_that_is_undefined_without_overlap():
    @statistic(is_miss=lambda counts, protocol: counts.tp == 0)
    def first_shared(pair):
        return {"column": (pair.pred & pair.reference).argmax()}

    @metric(first_shared, unit="distance", better=-1)
    def first_column(first):
        return first.column

    report = evaluate(
        [[[0, 1, 1]], [[1, 0, 0]]], [[[0, 0, 1]], [[0, 0, 1]]], metrics="first_column", missing_distance=9
    )
    assert report.cases["first_column"].tolist() == [2, 9]


def test_an_option_that_a_metric_does_not_read():
    @statistic(unread_options=lambda reader, protocol: [] if reader.may_read("padded") else ["padding"])
    def sizes(pair, *, padding=0):
        return {"plain": pair.pred.sum(), "padded": pair.pred.sum() + padding}

    @metric(sizes, needs=[])
    def plain_size(sizes):
        return sizes.plain

    with pytest.warns(UserWarning, match="`padding` is set"):
        padded = evaluate(PRED, TARGET, spatial_dims=3, metrics="plain_size", statistic_options={"padding": 2})
    assert not compare(padded, evaluate(PRED, TARGET, spatial_dims=3, metrics="plain_size"))["difference"].any()


def test_a_metric_may_need_confidences_or_the_confusion_matrix():
    @metric("instances", needs=["log_odds", "confusion"], perfect=None)
    def confident_objects(rows):
        return rows.sum(rows.log_odds > 0)

    assert evaluate(LOGITS, TARGET, metrics="confident_objects").results.confusion.sum() == TARGET.size
    with pytest.raises(InputError, match="confident_objects needs logits or probabilities"):
        SegmentationMetrics(metrics="confident_objects", spatial_dims=3).update(PRED, TARGET)


def test_the_methods_paragraph_follows_from_the_declarations():
    @metric("counts")
    def my_overlap(counts, *, smooth):
        """Dice without the factor 2."""
        return ratio(counts.tp + smooth, counts.predicted + counts.reference + smooth)

    @metric("counts")
    def my_hits(counts):
        """Voxels in both masks."""
        return counts.tp

    text = " ".join(methods(evaluate(PRED, TARGET, spatial_dims=3, metrics="iou my_overlap my_hits", smooth=1)))
    assert "my_overlap (Dice without the factor 2) and my_hits (voxels in both masks)" in text
    assert "denominator of the intersection over union and my_overlap." in text
