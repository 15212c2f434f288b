"""Two models on the same cases: the numbers, and which pairs of reports are accepted."""

import brute
import lightning.pytorch as L
import nibabel
import numpy as np
import pandas as pd
import pytest
import scenes
import torch
from pytest import approx
from sample_reports import dice_of, released, with_dice, with_values
from scipy import stats

from seg_lightning_metrics import (
    InputError,
    Report,
    SegmentationCallback,
    SegmentationMetrics,
    compare,
    evaluate,
    evaluate_files,
)

TARGET = np.stack([brute.blobs(seed, (6, 10, 10)) for seed in range(4)])
PRED = np.roll(TARGET, 1, axis=2)


def test_cases_are_paired_by_id_and_p_values_are_corrected():
    random = np.random.default_rng(1)
    ids = [f"p{index}" for index in range(14)]
    hits = random.integers(4, 14, (14, 2))
    better = hits + random.integers([0, -3], [6, 4], (14, 2))
    a = with_dice(hits, ids)
    table = compare(a, with_dice(better[::-1], ids[::-1]))

    assert list(table) == ["class", "metric", "difference", "ci_low", "ci_high", "p_value", "n", "p_raw"]
    differences = dice_of(better) - dice_of(hits)
    differences = np.column_stack([differences, differences.mean(axis=1)])
    assert table["difference"].tolist() == approx(differences.mean(axis=0))
    raw = [stats.wilcoxon(column).pvalue for column in differences.T]
    assert table["p_raw"].tolist() == approx(raw)
    assert raw[0] < raw[2] < raw[1]
    assert table["p_value"].tolist() == approx([3 * raw[0], max(raw[1], 2 * raw[2]), max(3 * raw[0], 2 * raw[2])])
    highest_rate = stats.binomtest(0, 14, alternative="less").proportion_ci(0.96).high  # of misses, as none was seen
    seen = (1 - highest_rate) * differences.mean(axis=0)[:2]
    assert table["ci_low"][:2].tolist() == approx(seen - highest_rate * dice_of(hits).mean(axis=0))
    assert table["ci_high"][:2].tolist() == approx(seen + highest_rate * dice_of(better).mean(axis=0))
    assert compare(a, a)[["difference", "p_value", "n"]].values.tolist() == [[0, 1, 14]] * 3


def test_with_many_cases_the_interval_of_a_difference_is_the_t_interval():
    first, second = np.random.default_rng(0).integers(4, 21, (2, 1000, 1))
    expected = stats.ttest_1samp(dice_of(second) - dice_of(first), 0).confidence_interval()
    np.testing.assert_allclose(compare(with_dice(first), with_dice(second))[["ci_low", "ci_high"]][:1].T, expected, 0.1)


def test_many_cases_with_undefined_values_get_scipys_p_values():
    random = np.random.default_rng(2)
    target = random.integers(0, 4, (120, 1, 30))
    target[:40][target[:40] == 2] = 0
    target[:100][target[:100] == 3] = 0
    a, b = (evaluate(target * (random.random(target.shape) < 0.8), target, metrics="dice") for _ in range(2))
    differences = (b.cases["dice"] - a.cases["dice"]).groupby(a.cases["class"])
    expected = [stats.wilcoxon(own.dropna()).pvalue for _, own in differences]
    assert compare(a, b)["p_raw"][:3].tolist() == approx(expected)


@pytest.mark.parametrize("cases", [2, 5, 7, 14, 30])
def test_few_cases_with_ties_get_scipys_p_values(cases):
    first, second = np.random.default_rng(cases).integers(0, 5, (2, cases, 3))
    second[0] = 9  # so that no class is without a difference
    method = stats.PermutationMethod() if cases <= 13 else "auto"  # as newer SciPy chooses by itself
    expected = [stats.wilcoxon(column, method=method).pvalue for column in (second - first).T]
    table = compare(with_dice(first, metrics="tp"), with_dice(second, metrics="tp"))
    assert table["p_raw"][:3].tolist() == approx(expected)


def test_tests_and_intervals_are_over_patients():
    first, second = np.random.default_rng(0).integers(1, 21, (2, 15, 1))
    patients = pd.DataFrame({"case": range(60), "patient": np.arange(15).repeat(4)})
    slices = compare(with_dice(first.repeat(4, axis=0)), with_dice(second.repeat(4, axis=0)).with_metadata(patients))
    whole = compare(with_dice(first), with_dice(second))
    pd.testing.assert_frame_equal(slices.drop(columns="n"), whole.drop(columns="n"))


def test_only_scores_are_compared_unless_others_are_named():
    report = with_dice([[5], [6]], metrics="dice iou reference_volume volume_error dice_pooled")
    assert set(compare(report, report)["metric"]) == {"dice", "iou", "dice_pooled"}
    assert set(compare(report, report, metrics=["iou", "volume_error"])["metric"]) == {"iou", "volume_error"}
    with pytest.raises(InputError, match="Did you mean 'dice'"):
        compare(report, report, metrics="dise")


@pytest.mark.parametrize(
    ("metrics", "option", "words"),
    [
        ("dice hd95", {"convention": "medpy"}, "convention: monai against medpy.* leave out hd95"),
        ("nsd", {"tolerance": {"1": 1, "2": 3}}, "tolerance"),
        ("hd95", {"missing_distance": 100}, "missing_distance"),
        ("lesion_dice", {"lesion_dilation": 2}, "lesion_dilation"),
        ("dice", {"smooth": 1}, "smooth"),
        ("dice", {"both_empty": "perfect"}, "both_empty"),
        ("dice", {"class_weights": [1, 2]}, "class_weights"),
        ("hd95", {"spacing": None}, "unit: mm against voxels"),
        ("hd95", {"spacing": (1, 1, 1)}, "different spacings for the cases 0, 1, 2, 3"),
        ("nsd", {"spacing": (1, 2, 5)}, "5 × 2 × 1 on 6 × 10 × 10 voxels against 1 × 2 × 5"),
        ("hd95", {"spacing": (5, 1, 2)}, "different spacings"),
        ("dice", {"metrics": "iou"}, "share no score"),
        ("dice", {"case_id": ["0", "1", "2", "x"]}, "Only in a: 3. Only in b: x"),
        ("dice", {"case_id": ["1", "0", "2", "3"]}, "different references for the cases 0, 1,"),
    ],
)
def test_reports_that_measure_different_things_are_refused(metrics, option, words):
    shared = {"metrics": metrics, "spacing": (5, 2, 1)}
    with pytest.raises(InputError, match=words):
        compare(evaluate(PRED, TARGET, **shared), evaluate(PRED, TARGET, **shared | option))


@pytest.mark.parametrize(
    ("metric", "option"),
    [
        ("dice", {"convention": "medpy", "tolerance": 3, "missing_distance": 9, "spacing": None}),
        ("dice", {"spacing": (1, 1, 1), "lesion_dilation": 2}),
        ("hd95", {"tolerance": 3, "smooth": 1}),
        ("nsd", {"tolerance": {"1": 1, "2": 1}, "missing_distance": 9}),
        ("lesion_dice", {"convention": "medpy", "missing_distance": 9}),
        ("hd95", {"classes": {"2": 2, "1": 1}}),
    ],
)
def test_an_option_that_the_compared_metric_does_not_use_may_differ(metric, option):
    shared = {"metrics": "dice hd95 nsd lesion_dice", "spacing": (5, 2, 1)}
    table = compare(evaluate(PRED, TARGET, **shared), evaluate(PRED, TARGET, **shared | option), metrics=metric)
    assert table["difference"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("both_empty", ["skip", "perfect"])
def test_a_stray_label_counts_as_it_would_if_all_labels_were_declared(both_empty):
    stray = PRED.copy()
    stray[0, 0, 0, 0] = 3
    options = {"metrics": "dice hd95 fp tn lesion_fp", "both_empty": both_empty}
    found = compare(evaluate(PRED, TARGET, **options), evaluate(stray, TARGET, **options))
    declared = compare(evaluate(PRED, TARGET, classes=4, **options), evaluate(stray, TARGET, classes=4, **options))
    pd.testing.assert_frame_equal(found, declared)
    assert found.attrs == declared.attrs


def test_a_report_with_fewer_classes_is_compared_in_those():
    report = evaluate(PRED, TARGET)
    with pytest.raises(InputError, match="in the classes 2.*choose those with `classes`"):
        compare(report, report.select(classes=1))
    assert set(compare(report, report.select(classes=1), classes=1)["class"]) == {"1", "mean"}


def test_padding_matters_only_to_metrics_that_depend_on_the_size():
    pred = PRED.copy()
    pred[2] = 0
    padding = [(0, 0), (0, 9), (0, 0), (0, 0)]
    options = {"metrics": "dice nsd hd95 specificity pixel_accuracy", "spacing": (5, 2, 1)}
    plain = evaluate(pred, TARGET, **options)
    padded = evaluate(np.pad(pred, padding), np.pad(TARGET, padding), **options)
    assert not compare(plain, padded, metrics=["dice", "nsd"])["difference"].any()
    for metric, cases in (("hd95", "2"), ("specificity", "0, 1, 3"), ("pixel_accuracy", "0, 1, 2, 3")):
        with pytest.raises(InputError, match=f"different sizes for the cases {cases}, as"):
            compare(plain, padded, metrics=metric)


@pytest.mark.slow
@pytest.mark.parametrize("spacing", [(0.7, 0.9, 2.5), (1, 1, 1)])
def test_the_callback_and_files_agree_although_their_axes_are_in_another_order(tmp_path, spacing):
    from monai.data import DataLoader, Dataset
    from monai.transforms import LoadImaged

    items = []
    for index, target in enumerate(TARGET.transpose(0, 3, 2, 1)):
        item = {}
        for key, labels in (("image", np.roll(target, 1, axis=0)), ("label", target)):
            (tmp_path / key).mkdir(exist_ok=True)
            item[key] = tmp_path / key / f"case{index}.nii.gz"
            nibabel.save(nibabel.Nifti1Image(labels, np.diag([*spacing, 1])), item[key])
        items.append(item)
    metrics = "dice hd95 absolute_volume_error"
    callback = SegmentationCallback(metrics=metrics)
    loader = DataLoader(Dataset(items, LoadImaged(["image", "label"], ensure_channel_first=True, dtype=torch.uint8)))
    trainer = L.Trainer(callbacks=[callback], default_root_dir=tmp_path, **scenes.BARE)
    trainer.validate(scenes.Module(), loader, verbose=False)
    table = compare(callback.report, evaluate_files(tmp_path / "image", tmp_path / "label", metrics=metrics))
    assert table["difference"].tolist() == approx([0] * 9, abs=1e-6)


@pytest.mark.slow
def test_format_1_is_compared_by_its_voxel_volumes(data):
    old = Report.load(released(data, "lesions"))
    folder = data / "brain_mets"
    options = {"preset": "brats2023-met", "metrics": "dice hd95"}
    new = evaluate_files(folder / "prediction", folder / "reference", **options)
    assert compare(old, new)["difference"].tolist() == approx([0] * 8)
    new.results.records.columns("counts")["voxel_volume"] = np.full(3, 2.0)
    with pytest.raises(InputError, match="different spacings.* a voxel volume of 1"):
        compare(old, new)


def test_a_report_without_cases_is_refused_as_such_beside_one_in_mm():
    options = {"metrics": "dice reference_volume", "classes": 2, "spacing": (1, 2, 3)}
    labels = np.ones((1, 4, 5, 6), int)
    scored = evaluate(labels, labels, **options)
    empty = SegmentationMetrics(**options).report()
    with pytest.raises(InputError, match="a has no scored case"):
        compare(empty, scored)
    with pytest.raises(InputError, match="The reports differ in cases"):
        compare(scored, empty)


def test_infinite_differences_of_both_signs_leave_the_mean_undefined():
    distances = np.ones((2, 6, 2))
    distances[0, 0, 1] = distances[1, 1, 1] = np.inf
    table = compare(*(with_values({"hd95": own}, np.isinf(own), missing_distance="inf") for own in distances))
    np.testing.assert_array_equal(table["difference"], [0, np.nan, np.nan])
