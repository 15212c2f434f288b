"""Two models on the same cases: the numbers, and which pairs of reports are accepted."""

import warnings

import brute
import lightning.pytorch as L
import nibabel
import numpy as np
import pandas as pd
import pytest
import scenes
import torch
from pytest import approx
from sample_reports import LIMITS, dice_of, jackknife, released, reopened, with_dice, with_patients, with_values
from scipy import stats

from seg_lightning_metrics import (
    InputError,
    Report,
    SegmentationCallback,
    SegmentationMetrics,
    compare,
    evaluate,
    evaluate_files,
    metric,
    ratio,
)

TARGET = np.stack([brute.blobs(seed, (6, 10, 10)) for seed in range(4)])
PRED = np.roll(TARGET, 1, axis=2)


def test_cases_are_paired_by_id_and_each_metric_has_two_families_of_tests():
    multipletests = pytest.importorskip("statsmodels.stats.multitest").multipletests
    random = np.random.default_rng(1)
    ids = [f"p{index}" for index in range(14)]
    hits = random.integers(4, 14, (14, 3))
    better = hits + random.integers([0, -3, -2], [6, 4, 5], (14, 3))
    table = compare(with_dice(hits, ids, metrics="dice fn"), with_dice(better[::-1], ids[::-1], metrics="dice fn"))

    assert list(table) == ["class", "metric", "difference", "ci_low", "ci_high", "p_value", "n", "p_raw"]
    for name, differences in (("dice", dice_of(better) - dice_of(hits)), ("fn", hits - better)):
        rows = table[table["metric"] == name]
        differences = np.column_stack([differences, differences.mean(axis=1)])
        test = stats.ttest_1samp(differences, 0)
        np.testing.assert_allclose(rows["difference"], differences.mean(axis=0), rtol=1e-10)
        np.testing.assert_allclose(rows[LIMITS].T, test.confidence_interval(), rtol=1e-10)
        np.testing.assert_allclose(rows["p_raw"], test.pvalue, rtol=1e-10)
        assert rows["p_value"].tolist() == approx([*multipletests(test.pvalue[:3], method="holm")[1], test.pvalue[3]])


@pytest.mark.parametrize("test", ["t", "wilcoxon"])
def test_a_model_does_not_differ_from_itself(test):
    report = with_dice([[3], [9], [20]], metrics="dice dice_pooled")
    assert compare(report, report, test=test)[["difference", *LIMITS, "p_value"]].values.tolist() == [[0, 0, 0, 1]] * 4


def test_a_model_that_wins_every_case_has_an_interval_above_0():
    hits = np.random.default_rng(0).integers(70, 90, (30, 1))
    gains = np.random.default_rng(1).integers(5, 9, (30, 1))
    assert (compare(with_dice(hits, size=100), with_dice(hits + gains, size=100))["ci_low"] > 0.03).all()


@pytest.mark.parametrize("seed", range(12))
def test_no_interval_contradicts_its_uncorrected_test(seed):
    """With missed, spurious and absent classes, patients of several cases, and pooled metrics."""
    random = np.random.default_rng(seed)
    shape = (random.integers(2, 40), 40, 6)
    target = (random.random(shape) < 0.4) * (random.random((*shape[:2], 1)) < 0.8)
    preds = [np.where(random.random(shape) < noise, ~target, target) for noise in (0.05, 0.15)]
    labels = np.arange(1, 41)[:, None]
    a, b = (evaluate(pred * labels, target * labels, classes=41, metrics="dice fp iou_pooled") for pred in preds)
    if seed % 2:
        a = with_patients(a, random.permutation(shape[0]) % max(2, shape[0] // 3))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*favours the model with the worse mean")
        table = compare(a, b)
    assert table["p_raw"].isna().equals(table["ci_low"].isna())
    assert table["p_raw"].count() > 40
    assert (table["p_raw"] < 0.05).equals((table["ci_low"] > 0) | (table["ci_high"] < 0))


def test_uneven_patients_and_classes_have_the_jackknifes_test():
    random = np.random.default_rng(0)
    first, second = np.where(random.random((50, 2)) < [0.1, 0.6], np.nan, random.random((2, 50, 2)))
    patients = random.integers(15, size=50)
    table = compare(with_patients(with_values({"dice": first}), patients), with_values({"dice": second}))
    for row, weights in enumerate([[1, 0], [0, 1], [1, 1]]):
        mean, error, freedom = jackknife(second - first, patients, weights)
        assert table["p_raw"][row] == approx(2 * stats.t.sf(abs(mean) / error, freedom))


@pytest.mark.parametrize(("cases", "zeros"), [(2, 0), (7, 2), (14, 0), (30, 5), (60, 45), (120, 10)])
@pytest.mark.parametrize("ties", [False, True])
def test_wilcoxons_p_values_are_scipys_without_the_zeros(cases, zeros, ties):
    random = np.random.default_rng(cases)
    differences = random.choice([-2, -1, 1, 2, 3], (cases, 2)) / 8 if ties else random.normal(0.1, 0.2, (cases, 2))
    differences[:zeros] = 0
    a, b = (with_values({"relative_volume_error": values}) for values in (0 * differences, differences))
    table, by_t = (compare(a, b, metrics=a.metrics, test=test) for test in ("wilcoxon", "t"))
    columns = [*differences.T, differences.mean(axis=1)]
    assert table["p_raw"].tolist() == approx([stats.wilcoxon(own[own != 0]).pvalue for own in columns], rel=1e-10)
    assert table[LIMITS].equals(by_t[LIMITS])


def test_many_zeros_do_not_cost_the_exact_test():
    gains = np.maximum(np.arange(60) - 53, 0)[:, None]
    assert compare(with_dice(0 * gains + 5), with_dice(gains + 5), test="wilcoxon")["p_raw"][0] == 2 / 2**6


def test_an_unknown_test_is_refused():
    with pytest.raises(InputError, match="Did you mean 'wilcoxon'"):
        compare(with_dice([[5]]), with_dice([[6]]), test="wilcox")


@metric("counts", perfect=100)
def percent_dice(counts):
    return 100 * ratio(2 * counts.tp, counts.predicted + counts.reference)


def careful_and_inventive(**options):
    """The second overlaps a little better in the 6 cases with a tumour, but invents one in 4 of the 6 healthy ones."""
    target = np.ones((12, 1, 10), int) * (np.arange(12) < 6)[:, None, None]
    careful = target * (np.arange(10) < 8)
    inventive = target * (np.arange(10) < 9)
    inventive[8:, 0, 0] = 1
    return [evaluate(pred, target, **options) for pred in (careful, inventive)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "gain", "loss"),
    [
        ("dice", 18 / 19 - 16 / 18, -1),
        ("percent_dice", 100 * (18 / 19 - 16 / 18), -100),
        ("hd", -1, 50),
        ("lesion_dice", 18 / 19 - 16 / 18, -1),
    ],
)
def test_a_rightly_absent_class_beats_a_spurious_one(tmp_path, name, gain, loss):
    reports = careful_and_inventive(metrics=name, missing_distance=50 if name == "hd" else None)
    differences = [gain] * 6 + [loss] * 4
    for a, b in (reports, [reopened(report, tmp_path) for report in reports]):
        table = compare(a, b)
        assert table["difference"].tolist() == approx([np.mean(differences)] * 2)
        assert table["p_raw"].tolist() == approx([stats.ttest_1samp(differences, 0).pvalue] * 2)
        assert table["n"].tolist() == [10, 10]
        assert table.attrs["unpaired"] == 0
        assert compare(b, a)["difference"].tolist() == approx([-np.mean(differences)] * 2)


def test_a_spurious_class_stays_left_out_if_empty_references_are_skipped():
    table = compare(*careful_and_inventive(metrics="dice", empty_reference="skip"))
    assert table.loc[0, ["difference", "n"]].tolist() == approx([18 / 19 - 16 / 18, 6])


def test_a_reference_with_only_too_small_lesions_counts_as_absent():
    target = [[[1, 0, 0, 0, 0, 0, 0, 0, 0]]] * 2
    preds = [[[0] * 9]] * 2, [[[0, 0, 0, 0, 0, 0, 1, 1, 1]]] * 2
    a, b = (evaluate(pred, target, spacing=1, metrics="lesion_dice", lesion_min_volume=2) for pred in preds)
    assert compare(a, b)["difference"].tolist() == [-1, -1]


def test_a_difference_that_favours_the_worse_mean_has_a_warning():
    """The second model has no precision for the case that it misses, which is the first model's worst."""
    missed = np.array([[False], [False], [True]])
    a = with_values({"precision": np.array([[0.9], [0.9], [0.1]])})
    b = with_values({"precision": np.array([[0.8], [0.7], [np.nan]])}, missed)
    with pytest.warns(UserWarning, match="For precision/1, precision/mean, the paired difference favours"):
        table = compare(a, b)
    assert table["difference"].tolist() == approx([-0.15] * 2)
    assert table.attrs == {"unpaired": 1, "opposed": ["precision/1", "precision/mean"]}


@metric("counts", better=-1)
def false_cubic_mm(counts):
    return (counts.predicted - counts.tp) * counts.voxel_volume


def test_a_users_metric_needs_the_same_spacing_only_if_it_reads_it():
    a, b = (evaluate(PRED, TARGET, metrics="percent_dice false_cubic_mm", spacing=step) for step in (1, 2))
    assert not compare(a, b, metrics="percent_dice")["difference"].any()
    with pytest.raises(InputError, match="different spacings.*leave out false_cubic_mm"):
        compare(a, b)


@pytest.mark.parametrize("test", ["t", "wilcoxon"])
def test_tests_and_intervals_are_over_patients(test):
    first, second = np.random.default_rng(0).integers(1, 21, (2, 15, 1))
    patients = pd.DataFrame({"case": range(60), "patient": np.arange(15).repeat(4)})
    slices = compare(
        with_dice(first.repeat(4, axis=0)), with_dice(second.repeat(4, axis=0)).with_metadata(patients), test=test
    )
    whole = compare(with_dice(first), with_dice(second), test=test)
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
    ("name", "option"),
    [
        ("dice", {"convention": "medpy", "tolerance": 3, "missing_distance": 9, "spacing": None}),
        ("dice", {"spacing": (1, 1, 1), "lesion_dilation": 2}),
        ("hd95", {"tolerance": 3, "smooth": 1}),
        ("nsd", {"tolerance": {"1": 1, "2": 1}, "missing_distance": 9}),
        ("lesion_dice", {"convention": "medpy", "missing_distance": 9}),
        ("hd95", {"classes": {"2": 2, "1": 1}}),
    ],
)
def test_an_option_that_the_compared_metric_does_not_use_may_differ(name, option):
    shared = {"metrics": "dice hd95 nsd lesion_dice", "spacing": (5, 2, 1)}
    table = compare(evaluate(PRED, TARGET, **shared), evaluate(PRED, TARGET, **shared | option), metrics=name)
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
    for name, cases in (("hd95", "2"), ("specificity", "0, 1, 3"), ("pixel_accuracy", "0, 1, 2, 3")):
        with pytest.raises(InputError, match=f"different sizes for the cases {cases}, as"):
            compare(plain, padded, metrics=name)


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
