"""Saving and loading, in today's format and in those of earlier releases."""

import base64
import hashlib
import json
import pickle
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import brute
import numpy as np
import pandas as pd
import pytest
import scenes
from pytest import approx
from sample_reports import LIMITS, ODD_IDS, released, reopened, rich_report, with_dice, with_remarks, with_values

from seg_lightning_metrics import InputError, Report, __version__
from seg_lightning_metrics.engine.records import GEOMETRY
from seg_lightning_metrics.engine.results import Note
from seg_lightning_metrics.report.storage import to_json
from seg_lightning_metrics.report.storage.json_arrays import compress
from seg_lightning_metrics.report.text.methods import methods

FORMAT_1 = Path(__file__).with_name("format_1.json")


def read_csv(path):
    return pd.read_csv(path, dtype={"case": str, "class": str}, float_precision="round_trip")


@pytest.mark.slow
def test_a_saved_report_comes_back_whole(tmp_path):
    report = with_remarks(rich_report(), notes=["A note."])
    folder = report.save(tmp_path / "new")
    tables = {"cases.csv", "objects.csv", "summary.csv"}
    assert {path.name for path in folder.iterdir()} == {"report.html", "report.json", *tables}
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
    report = report.with_metadata(pd.DataFrame({"case": [0, 1, 2], "site": ["007", None, 3]}))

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


def test_a_report_of_format_2_opens():
    """Its two cases are [0.9, 0.6, 0.2, 0.1] against [1, 1, 1, 0], and [0.8, 0.3, 0.4, 0.7] against [1, 1, 0, 0]."""
    report = Report.load(Path(__file__).with_name("format_2.json"))
    assert report.cases["dice"].tolist() == [0.8, 0.5]
    assert report.cases["hd"].tolist() == [0.5, 1]
    assert report.scalars["auc_pooled/liver"] == approx(10 / 15)
    assert report.scalars["part_size_pooled/liver"] == approx(4 / 3)  # a user's metric, which is not declared here
    assert report.confusion.values.tolist() == [[2, 1], [2, 3]]
    assert report.curves["best_threshold"]["dice"].tolist() == approx([10 / 12])
    assert report.agreement[["bias", "unit"]].values.tolist() == [[-0.5, "mm²"]]
    assert [picture.case for picture in report.results.pictures] == ["b"]
    assert report.by("site")["Lima"].results.cases == ["007"]
    assert "Predicted parts were counted." in report.results.methods
    assert report.notes == ["These keep the bootstrap intervals of an earlier release: part_size_pooled."]


def test_a_report_of_format_4_opens():
    """`percent_recall` is a user's metric, which is not declared here. Its cases have 100 and 50 for the liver."""
    report = Report.load(Path(__file__).with_name("format_4.json"))
    metric = report.results.metrics["percent_recall"]
    assert (metric.value_range, metric.perfect, metric.long_name) == ((0, 100), 100, "the recall in percent")
    assert metric.one_empty == 0
    assert report.summary.loc[0, ["mean", *LIMITS]].tolist() == [75, 0, 100]
    assert report.scalars["fn/mean"] == report.scalars["fn/liver"] == 0.5  # no mask has the cyst


def test_a_note_keeps_its_kind_whatever_its_words(tmp_path):
    notes = [Note("Only on figures.", "figures"), Note("Curves and figures: general: 1 of 2 cases.")]
    folds = [reopened(with_remarks(with_dice([[5]], [case]), notes=notes), tmp_path) for case in "ab"]
    merged = Report.merge(folds)
    assert merged.notes == [note.text for note in notes]
    assert [note.text in merged.to_markdown() for note in notes] == [False, True]


def test_the_notes_of_format_3_get_their_kinds_from_their_words(tmp_path):
    stored = json.loads(Path(__file__).with_name("format_3.json").read_text())
    del stored["checksum"]
    stored["notes"] = ["Curves and figures: left out.", "A selection: 2 of 4 cases.", "A selection: 1 of 2 classes."]
    stored["checksum"] = hashlib.sha256(json.dumps(stored).encode()).hexdigest()
    (tmp_path / "report.json").write_text(json.dumps(stored))
    assert [note.kind for note in Report.load(tmp_path).results.notes[:3]] == ["figures", "selection", "general"]


def test_a_report_cannot_be_edited():
    report = with_remarks(with_dice([[5]]), {"a": "Damaged."}, ["A note."])
    for part in (report.notes, report.failures, report.sources):
        part.clear()
    assert (report.notes, report.failures, len(report.sources)) == (["A note."], {"a": "Damaged."}, 4)
    with pytest.raises(TypeError):
        report.results.failures["b"] = "Damaged."
    with pytest.raises(AttributeError):
        report.results.notes = ()


def test_format_1_opens_with_a_metric_that_is_not_declared(tmp_path):
    stored = json.loads(FORMAT_1.read_text())
    stored["values"] |= {"my_score": [[0.25], [0.75]], "my_score_pooled": [[0.6]]}
    (tmp_path / "report.json").write_text(json.dumps(stored))
    report = Report.load(tmp_path)
    for copy in (report, reopened(report, tmp_path)):
        assert copy.scalars["my_score/liver"] == 0.5
        assert copy.scalars["my_score_pooled/mean"] == 0.6
        assert "my_score_pooled" in copy.to_markdown()


def assert_same_summary(report, folder):
    """Intervals are not stored. They are computed when they are read, by the method of the release that reads."""
    summary = read_csv(folder / "summary.csv").drop(columns=LIMITS)
    pd.testing.assert_frame_equal(report.summary[summary.columns], summary, rtol=1e-12)
    assert report.summary.query("metric in ('dice', 'hd95') and n > 1 and mean < inf")[LIMITS].notna().all(axis=None)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ["callback", "detection", "lesions", "organs"])
def test_reports_of_the_second_release_open_with_the_same_means(data, tmp_path, name, saved_again):
    """In `lesions`, the means of the counts include a class that is in no mask."""
    folder = released(data, name, version=3)
    report = Report.load(folder)
    if saved_again:
        report = reopened(report, tmp_path)
    pd.testing.assert_frame_equal(report.cases, read_csv(folder / "cases.csv"), check_exact=True)
    assert_same_summary(report, folder)
    assert report.notes == json.loads((folder / "report.json").read_text())["notes"]


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ["callback", "lesions", "organs"])
def test_reports_of_the_first_release_open_whole(data, tmp_path, name, saved_again):
    folder = released(data, name)
    report = Report.load(folder)
    if saved_again:
        report = reopened(report, tmp_path)

    pd.testing.assert_frame_equal(report.cases, read_csv(folder / "cases.csv"), check_exact=True)
    assert_same_summary(report, folder)
    stored = json.loads((folder / "report.json").read_text())
    assert {kind: curve.to_dict("list") for kind, curve in report.curves.items()} == stored["curves"]
    pictures = {(picture.case, picture.class_name): picture for picture in report.results.pictures}
    assert pictures.keys() == {(one["case"], name) for one in stored["pictures"] for name in one["classes"]}
    for one in stored["pictures"]:
        bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(one["masks"]["zlib"])), np.uint8))
        masks = bits[: np.prod(one["masks"]["shape"])].reshape(one["masks"]["shape"])
        for name, sizes in zip(one["classes"], masks.sum(axis=(2, 3)).T.tolist(), strict=True):
            (plane,) = pictures[one["case"], name].planes
            assert [plane.pred.sum(), plane.reference.sum()] == sizes
            assert (plane.scan is None) == (one["scan"] is None)
    if stored["confusion"] is not None:
        assert report.confusion.to_numpy().ravel().tolist() == np.ravel(stored["confusion"]).tolist()


@pytest.mark.parametrize(
    ("text", "words"), [('{"format_version": 99}', "Upgrade"), ('{"format_ver', "damaged"), ("[]", "damaged")]
)
def test_a_file_that_is_no_report_is_refused(tmp_path, text, words):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(InputError, match=words):
        Report.load(tmp_path)


def test_many_values_are_compressed_and_come_back_exactly(tmp_path):
    values = np.random.default_rng(0).random((1001, 100))
    values[0, :2] = np.nan, np.inf
    copy = reopened(with_values({"hd95": values}), tmp_path)
    assert "zlib" in json.loads((tmp_path / "report.json").read_text())["values"]["hd95"]
    np.testing.assert_array_equal(copy.results.values["hd95"], values)


@pytest.mark.slow
def test_a_large_report_is_saved_on_two_threads_as_on_one(tmp_path, monkeypatch):
    serial = rich_report().save(tmp_path / "one" / "run")
    monkeypatch.setattr("seg_lightning_metrics.report.report._ROWS_WORTH_A_THREAD", 0)
    threaded = rich_report().save(tmp_path / "two" / "run")
    assert len(list(threaded.iterdir())) == 5
    for path in serial.iterdir():
        assert (threaded / path.name).read_bytes() == path.read_bytes()
    (tmp_path / "blocked" / "report.json").mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        rich_report().save(tmp_path / "blocked")


def test_equal_arrays_are_stored_as_equal_bytes_wherever_the_stack_lies():
    """Each process and each thread has its stack at another address, and some compressors' output depends on it."""
    arrays = list(np.random.default_rng(0).integers(4, size=(1000, 80), dtype=np.uint8))
    pools = [ThreadPoolExecutor(1) for _ in range(8)]
    stored = [pool.submit(compress, arrays).result() for pool in pools]
    for pool in pools:
        pool.shutdown()
    assert stored.count(stored[0]) == len(pools)


def edited(text, path, value, folder):
    """Load a saved report in which the entry at `path` has another value."""
    stored = json.loads(text)
    parent = stored
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    (folder / "report.json").write_text(json.dumps(stored, indent=2))
    return Report.load(folder)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["values", "hd95", 0, 0], 0.5),
        (["values", "dice"], [[0.4]]),
        (["cases"], ["b", "a"]),
        (["protocol", "unit"], "mm"),
        (["failures"], {}),
        (["checksum"], None),
    ],
)
def test_an_edited_report_is_refused(tmp_path, path, value):
    report = with_dice([[5], [6]], ["a", "b"], metrics="dice hd95")
    report = with_remarks(report, {"c": "The file is damaged."})
    assert edited(to_json(report), ["notes"], [], tmp_path).scalars == report.scalars  # only the white space differs
    with pytest.raises(InputError, match="was edited"):
        edited(to_json(report), path, value, tmp_path)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["values", "dice", 0, 0], 0.99),
        (["values", "auc"], [[0.75]]),
        (["values", "auc"], [[0.75, 0.75]]),
        (["counts", "tp", 0, 0], 10**6),
        (["cases"], ["a", "a"]),
        (["protocol", "class_weights"], {}),
        (["pictures", 0, "classes"], ["kidney"]),
        (["pictures", 0, "masks", "shape"], [2, 1, 150_000, 150_000]),
        (["pictures", 0, "masks", "zlib"], base64.b64encode(zlib.compress(bytes(30_000_000))).decode()),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_inconsistent_report_of_format_1_is_refused_in_little_memory(tmp_path, path, value):
    Report.load(FORMAT_1)  # imports what loading needs
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="damaged"):
            edited(FORMAT_1.read_text(), path, value, tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10_000_000


def test_the_methods_name_the_release_that_scored_the_cases(tmp_path):
    for report, version in [(Report.load(FORMAT_1), "0.1.0"), (rich_report(), __version__)]:
        assert f"scored with seg_lightning_metrics {version}" in methods(reopened(report, tmp_path))[0]
