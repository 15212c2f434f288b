"""Saving and loading, in today's format and in those of earlier releases."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import brute
import numpy as np
import pandas as pd
import pytest
import scenes
from pytest import approx
from sample_reports import ODD_IDS, rich_report

from seg_lightning_metrics import InputError, Report
from seg_lightning_metrics.engine.records import GEOMETRY, METADATA, object_array
from seg_lightning_metrics.engine.tables import CaseTable
from seg_lightning_metrics.report.storage import to_json

FORMAT_1 = Path(__file__).with_name("format_1.json")


def reopened(report, folder):
    """As `save` and `load`, without the time for the figures."""
    (folder / "report.json").write_text(to_json(report))
    return Report.load(folder)


def read_csv(path):
    return pd.read_csv(path, dtype={"case": str, "class": str}, float_precision="round_trip")


@pytest.mark.slow
def test_a_saved_report_comes_back_whole(tmp_path):
    report = rich_report()
    report.notes.append("A note.")
    folder = report.save(tmp_path / "new")
    assert {path.name for path in folder.iterdir()} == {"cases.csv", "report.html", "report.json", "summary.csv"}
    json.loads((folder / "report.json").read_text(), parse_constant=pytest.fail)
    for copy in (Report.load(folder), pickle.loads(pickle.dumps(report))):
        brute.assert_same_report(copy, report)
        assert copy.protocol == report.protocol
        assert repr(copy) == repr(report)
        assert copy.scalars["hd95/mean"] == np.inf
        assert all(np.array_equal(copy.figures[name], figure) for name, figure in report.figures.items())
    cells = pd.read_csv(folder / "cases.csv", dtype=str, keep_default_na=False)
    assert cells.loc[1, ["case", "class"]].tolist() == ["'" + ODD_IDS[0], "'=肝\x1b"]
    assert cells["volume_error"].astype(float).min() < 0  # a negative number is not a formula


def test_format_2_keeps_what_merging_needs(tmp_path):
    items = scenes.cases(3)
    report = scenes.expected(items)
    records = report.results.records
    sites = CaseTable({"site": object_array(["007", None, 3])}, by_class=False)
    report = Report(replace(report.results, records=replace(records, tables=records.tables | {METADATA: sites})))

    copy = reopened(report, tmp_path)
    geometry = copy.results.records.columns(GEOMETRY)
    assert geometry["shape"].tolist() == [[6, 10, 13]] * 3
    assert geometry["spacing"].tolist() == [item["spacing"].tolist() for item in items]
    for label, histogram in enumerate(copy.results.histograms, start=1):
        np.testing.assert_array_equal(histogram, report.results.histograms[label - 1])
        assert histogram[:, 2].sum() == sum((item["label"] == label).sum() for item in items)
    assert json.loads(to_json(report))["metrics"]["iou"]["description"] == "TP / (TP + FP + FN)"
    assert copy.sources == report.sources
    assert "softmax logits" in copy.sources["prediction"]
    assert copy.metadata["site"].tolist() == ["007", None, 3]


def test_a_report_of_format_1_opens():
    report = Report.load(FORMAT_1)
    expected = {"dice/mean": 0.4, "dice/liver": 0.4, "auc/mean": 0.75, "auc/liver": 0.75, "cases": 2}
    assert report.scalars == approx(expected)
    assert {"roc", "worst_cases"} < report.figures.keys()


def test_format_1_opens_with_a_metric_that_is_not_declared(tmp_path):
    stored = json.loads(FORMAT_1.read_text())
    stored["values"] |= {"my_score": [[0.25], [0.75]], "my_score_pooled": [[0.6]]}
    (tmp_path / "report.json").write_text(json.dumps(stored))
    report = Report.load(tmp_path)
    for copy in (report, reopened(report, tmp_path)):
        assert copy.scalars["my_score/liver"] == 0.5
        assert copy.scalars["my_score_pooled/mean"] == 0.6
        assert "my_score_pooled" in copy.to_markdown()


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ["callback", "lesions", "organs"])
def test_reports_of_the_first_release_open_whole(data, tmp_path, name, saved_again):
    folder = data.parent / "released" / "format_1" / name
    if not folder.is_dir():
        pytest.skip("needs the folder `released` beside SEG_METRICS_DATA")
    report = Report.load(folder)
    if saved_again:
        report = reopened(report, tmp_path)

    pd.testing.assert_frame_equal(report.cases, read_csv(folder / "cases.csv"), check_exact=True)
    pd.testing.assert_frame_equal(report.summary, read_csv(folder / "summary.csv"), rtol=1e-12)
    stored = json.loads((folder / "report.json").read_text())
    assert {kind: curve.to_dict("list") for kind, curve in report.curves.items()} == stored["curves"]
    assert [picture.case for picture in report.results.pictures] == [one["case"] for one in stored["pictures"]]
    if stored["confusion"] is not None:
        assert report.confusion.to_numpy().ravel().tolist() == np.ravel(stored["confusion"]).tolist()


@pytest.mark.parametrize(
    ("text", "words"), [('{"format_version": 99}', "Upgrade"), ('{"format_ver', "damaged"), ("[]", "damaged")]
)
def test_a_file_that_is_no_report_is_refused(tmp_path, text, words):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(InputError, match=words):
        Report.load(tmp_path)
