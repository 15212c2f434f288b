"""Overlap that is pooled by volume or over classes, and the negative predictive value."""

import brute
import numpy as np
import pandas as pd
import pytest
import stored
from pytest import approx
from sklearn import metrics as sk

from seg_lightning_metrics import Report, evaluate

POOLED = ["dice_aggregated", "dice_micro", "iou_micro"]
PRED, TARGET = (np.stack([brute.blobs(seed + case, (5, 9, 12), 4) for case in range(8)]) for seed in (0, 20))
PRED[:, 1:] = np.where(TARGET[:, 1:] == 1, 1, PRED[:, 1:])
TARGET[2][TARGET[2] == 3] = 0
PRED[5][PRED[5] == 2] = 0
SPACINGS = np.random.default_rng(0).uniform(0.4, 3, (8, 3))


def report_of(rows=range(8), **options):
    rows = list(rows)
    ids = [f"case{row}" for row in rows]
    return evaluate(PRED[rows], TARGET[rows], spacing=SPACINGS[rows], case_id=ids, **{"metrics": POOLED} | options)


def test_npv_is_the_precision_of_the_background():
    expected = [sk.precision_score(TARGET[0].ravel() != label, PRED[0].ravel() != label) for label in (1, 2, 3)]
    assert report_of([0], metrics="npv").cases["npv"].tolist() == approx(expected)


def test_npv_of_empty_and_full_masks():
    half, nothing, everything = [[1, 0]], [[0, 0]], [[1, 1]]
    report = evaluate([nothing, half, everything, nothing], [half, nothing, half, nothing], metrics="npv")
    assert report.cases["npv"].tolist() == approx([0.5, 1, 0, np.nan], nan_ok=True)


@pytest.mark.parametrize("first_label", [0, 1])
def test_micro_averages(backend, first_label):
    scalars = report_of(include_background=first_label == 0, backend=backend).scalars
    options = {"labels": range(first_label, 4), "average": "micro"}
    assert scalars["dice_micro/mean"] == approx(sk.f1_score(TARGET.ravel(), PRED.ravel(), **options))
    assert scalars["iou_micro/mean"] == approx(sk.jaccard_score(TARGET.ravel(), PRED.ravel(), **options))


def test_aggregated_dice_weighs_each_voxel_by_its_volume():
    weights = np.repeat(SPACINGS.prod(axis=1), TARGET[0].size)
    expected = sk.f1_score(TARGET.ravel(), PRED.ravel(), labels=[1, 2, 3], average=None, sample_weight=weights)
    scalars = report_of().scalars
    assert [scalars[f"dice_aggregated/{name}"] for name in (1, 2, 3, "mean")] == approx([*expected, expected.mean()])


def test_each_has_an_interval():
    summary = report_of().summary
    assert summary["metric"].tolist() == [*["dice_aggregated"] * 3, *POOLED]
    assert (summary["ci_low"] < summary["mean"]).all()
    assert (summary["mean"] < summary["ci_high"]).all()


def test_merging_selecting_and_saving(tmp_path):
    whole = report_of()
    brute.assert_same_report(Report.merge([report_of([0, 3, 4]), report_of([1, 2, 5, 6, 7])]), whole)
    brute.assert_same_report(whole.select(cases=["case1", "case2", "case5"]), report_of([1, 2, 5]))
    two_classes = report_of(classes={"background": [0, 2], "1": 1, "3": 3})
    assert whole.select(classes=["1", "3"]).scalars == approx(two_classes.scalars)
    whole.save(tmp_path)
    brute.assert_same_report(Report.load(tmp_path), whole)


def test_merging_reports_that_found_other_classes():
    pred = np.array([[[1, 1, 0, 0]], [[2, 1, 1, 0]]])
    target = np.array([[[1, 0, 0, 0]], [[2, 2, 1, 1]]])
    spacings = [(1, 1), (2, 3)]
    metrics = [*POOLED, "betti0_error", "boundary_iou", "centre_distance"]
    parts = [
        evaluate(pred[[row]], target[[row]], spacing=spacings[row], case_id=[str(row)], metrics=metrics)
        for row in range(2)
    ]
    whole = evaluate(pred, target, spacing=spacings, case_id=["0", "1"], metrics=metrics)
    brute.assert_same_report(Report.merge(parts), whole)


@pytest.mark.slow
def test_hecktors_stored_values(data):
    expected = pd.read_csv(data / "expected/dsc_agg.csv")
    by_case = expected.query("case != 'ALL'")
    as_hecktor = np.array([0, 0, 2, 1], np.uint8)
    reports = []
    for case in by_case["case"].unique():
        pred, reference, spacing = stored.read_case(data, "brain_mets", case)
        pair = as_hecktor[pred][None], as_hecktor[reference][None]
        reports.append(evaluate(*pair, spacing=spacing, case_id=[case], preset="hecktor22"))
    report = Report.merge(reports)
    aggregated = [report.scalars[f"dice_aggregated/{name}"] for name in ("GTVp", "GTVn", "mean")]
    assert aggregated == approx(expected.query("case == 'ALL'")["dice"].tolist(), rel=1e-8)
    assert report.cases["dice"].tolist() == approx(by_case["dice"].tolist(), rel=1e-8)
