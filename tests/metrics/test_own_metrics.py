"""Statistics and metrics that users declare."""

import pickle

import brute
import numpy as np
import pandas as pd
import pytest
import scenes
from pytest import approx
from scipy import ndimage

from seg_lightning_metrics import InputError, Report, SegmentationMetrics, compare, evaluate, metric, ratio, statistic

TARGET = np.stack([brute.blobs(seed, (5, 9, 12)) for seed in range(3)])
PRED = brute.noisy_logits(0, TARGET, signal=2.5).argmax(1)
SPACING = (2.5, 0.7, 1.1)


@pytest.mark.slow
def test_a_statistic_with_an_option_on_two_ranks_saved_loaded_and_compared(tmp_path):
    """This process never declares it."""
    scenes.torchrun(2, scenes.PROGRAMS / "own_statistic.py", tmp_path, cwd=tmp_path)
    default, wide = (Report.load(tmp_path / name) for name in ("default", "wide"))
    found = []
    sizes = []
    for case in scenes.cases():
        reference = case["label"][0].numpy() == 1
        rim = reference & (ndimage.distance_transform_edt(reference, sampling=case["spacing"].numpy()) <= 2.6)
        found.append((rim & (case["image"].argmax(0).numpy() == 1)).sum())
        sizes.append(rim.sum())
    assert wide.scalars["rim_recall/liver"] == approx(np.mean(np.divide(found, sizes)))
    assert wide.scalars["rim_recall_pooled/liver"] == approx(sum(found) / sum(sizes))
    assert wide.summary[["ci_low", "ci_high"]].notna().all(axis=None)
    pd.testing.assert_frame_equal(wide.summary, pd.read_csv(tmp_path / "wide/summary.csv"), check_dtype=False)
    assert "The rim is 2.6 mm wide." in (wide.save(tmp_path / "again") / "report.html").read_text("utf-8")
    assert wide.results.metrics["rim_recall"].description == "The share of the reference's rim that is predicted."
    assert compare(wide, Report.load(tmp_path / "again"))["difference"].tolist() == [0, 0, 0]
    with pytest.raises(InputError, match="rim_width"):
        compare(default, wide)


@pytest.mark.parametrize("beside", [[], ["hd95"], ["assd"]])
def test_a_distance_metric_does_not_depend_on_the_other_metrics(backend, beside):
    @metric("distances", unit="distance", better=-1, percentile=50)
    def mean_plus_median(distances):
        return ratio(distances.sum.sum(axis=-1), distances.weight.sum(axis=-1)) + distances.percentile(50).max(axis=-1)

    options = {"spacing": SPACING, "missing_distance": 99, "backend": backend}
    scalars = evaluate(PRED[:1], TARGET[:1], metrics=["mean_plus_median", *beside], **options).scalars
    expected = brute.scores(PRED[0] == 1, TARGET[0] == 1, SPACING)
    assert scalars["mean_plus_median/1"] == approx(expected["assd"] + expected["hd50"])
    assert evaluate(0 * PRED, TARGET, metrics=["mean_plus_median"], **options).scalars["mean_plus_median/1"] == 99


def test_a_column_that_was_not_computed_is_an_error():
    @metric("distances", needs=[])
    def reads_too_much(distances):
        return distances.sum.sum(axis=-1)

    with pytest.raises(InputError, match="reads the column 'sum'.*`needs`"):
        evaluate(PRED, TARGET, metrics=["reads_too_much"])


def test_declaring_again_replaces_the_formula_and_the_statistic():
    def declare_statistic(factor):
        @statistic()
        def size(pair):
            return {"voxels": factor * pair.reference.sum()}

    def declare_metric(offset):
        @metric("size", perfect=None)
        def shifted_size(size):
            return size.voxels + offset

    def value():
        return evaluate([[[1, 1, 0]]], [[[1, 1, 0]]], metrics=["shifted_size"]).scalars["shifted_size/1"]

    declare_statistic(1)
    declare_metric(0)
    assert value() == 2
    declare_metric(5)
    assert value() == 7
    declare_statistic(10)
    assert value() == 25


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("cut", [np.s_[:1], np.s_[:1, 2]], ids=["3D", "2D"])
def test_a_statistic_sees_the_masks_in_the_users_order(backend, order, cut):
    pred, target = (np.asarray(labels[cut], order=order) for labels in (PRED, TARGET))
    spacing = SPACING[4 - pred.ndim :]
    pairs = []

    @statistic()
    def spy(pair, *, tolerance):
        pairs.append(pair)
        return {"tolerance": tolerance}

    @metric(spy, perfect=None)
    def seen_tolerance(spy):
        return spy.tolerance

    options = {"spacing": spacing, "tolerance": {"1": 3, "2": 4}, "case_id": ["a"], "backend": backend}
    assert evaluate(pred, target, metrics=["seen_tolerance"], **options).cases["seen_tolerance"].tolist() == [3, 4]
    for label, pair in enumerate(pairs, start=1):
        assert (pair.case_id, pair.class_name, pair.spacing) == ("a", str(label), spacing)
        assert np.array_equal(pair.pred, pred[0] == label)
        assert np.array_equal(pair.reference, target[0] == label)
        components, count = ndimage.label(pair.pred, np.ones((3,) * len(spacing)))
        assert len(set(zip(components.ravel(), pair.pred_components.ravel(), strict=True))) == count + 1
        assert pair.pred_components.max() == count
        (box,) = ndimage.find_objects((pair.pred | pair.reference).astype(int))
        assert np.array_equal(pair.cropped(), [pair.pred[box], pair.reference[box]])


@statistic(rows="object")
def predicted_pieces(pair):
    return {"size": np.bincount(pair.pred_components.ravel())[1:]}


@metric(predicted_pieces, better=0, perfect=None)
def mean_piece(pieces):
    return ratio(pieces.sum(pieces.size), pieces.count())


@statistic(rows="pooled")
def row_lengths(pair):
    return np.column_stack(np.unique(pair.reference.sum(axis=-1), return_counts=True))


@metric(row_lengths, better=0, perfect=None)
def commonest_length(histograms):
    return np.array([rows[1:, 0][rows[1:, 1].argmax()] for rows in histograms])


def test_rows_by_object_and_pooled_rows_survive_batches_repeats_and_saving(tmp_path):
    pred = PRED * (PRED != [[[[1]]], [[[0]]], [[[0]]]])  # the first case has no label 1 on either side
    target = TARGET * (TARGET != [[[[1]]], [[[0]]], [[[0]]]])
    metrics = SegmentationMetrics(metrics="mean_piece mean_piece_pooled commonest_length commonest_length_pooled")
    for rows in ([0], [1, 0], [2]):
        metrics.update(pred[rows], target[rows], (1, 1, 1), case_id=rows)
    sizes = [np.bincount(ndimage.label(case == 1, np.ones((3, 3, 3)))[0].ravel())[1:] for case in pred[1:]]
    lengths = [np.bincount((cases == 2).sum(axis=-1).ravel())[1:].argmax() + 1 for cases in (*target, target)]
    report = metrics.report()
    for one in (report, Report.load(report.save(tmp_path)), pickle.loads(pickle.dumps(metrics)).report()):
        assert one.scalars["mean_piece/1"] == approx(np.mean([own.mean() for own in sizes]))
        assert one.scalars["mean_piece_pooled/1"] == approx(np.concatenate(sizes).mean())
        assert [*one.cases["commonest_length"][1::2], one.scalars["commonest_length_pooled/2"]] == lengths
        pd.testing.assert_frame_equal(one.summary, report.summary)


def test_a_statistic_that_never_ran():
    scalars = evaluate(0 * PRED, 0 * TARGET, classes=2, metrics="mean_piece lesion_tp pq commonest_length").scalars
    assert np.isnan([scalars["mean_piece/1"], scalars["pq/1"]]).all()
    assert scalars["lesion_tp/1"] == scalars["commonest_length/1"] == 0


def dice(counts):
    return counts.tp


def takes_convention(pair, *, convention="mine"):
    return {}


def lacks_a_default(pair, *, depth):
    return {}


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: metric("counts")(dice), "'dice' is taken"),
        (lambda: metric("counts", "Mine")(dice), "lower-case"),
        (lambda: metric("count"), "Did you mean 'counts'"),
        (lambda: statistic()(takes_convention), "'convention' is taken"),
        (lambda: statistic()(lacks_a_default), "'depth' has no default"),
        (lambda: evaluate(PRED, TARGET, statistic_options={"depth": 2}), "no declared metric has"),
        (lambda: statistic(lists_objects=True), "needs 'object' rows"),
        (lambda: statistic(rows="pooled", is_absent=np.isnan), "need 'case' or 'object' rows"),
        (lambda: evaluate(PRED, TARGET, depth=2), "statistic_options"),
    ],
)
def test_mistakes_in_a_declaration(declare, words):
    with pytest.raises(InputError, match=words):
        declare()


@pytest.mark.parametrize("value_range", [(1, 0), (0, 0), (0, np.nan), 1, (0, 1, 2), ("0", "1")])
def test_a_range_is_two_rising_numbers(value_range):
    with pytest.raises(InputError, match="value_range"):
        metric("counts", value_range=value_range)
