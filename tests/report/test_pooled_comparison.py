"""Paired differences, tests and rankings by pooled metrics."""

import brute_objects
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sample_reports import reopened, with_dice
from scipy import stats

from seg_lightning_metrics import InputError, Study, compare, evaluate
from seg_lightning_metrics.cli import main
from seg_lightning_metrics.report.stats import ranking
from seg_lightning_metrics.report.stats.patients import draws
from seg_lightning_metrics.report.study import study_figures
from seg_lightning_metrics.report.study.study_page import page_of

IDS = [f"c{index}" for index in range(30)]
HITS = np.random.default_rng(0).integers(6, 15, (30, 2))
NOISE = np.random.default_rng(1).integers(-3, 4, (30, 2))
MODELS = {"weak": HITS - 4 + NOISE // 2, "close": HITS + NOISE, "best": HITS + (np.arange(30) % 4 == 0)[:, None]}
STUDIES = 1000


def report_of(hits, ids=IDS, metrics="dice_pooled fn_pooled"):
    return with_dice(hits, ids, metrics=metrics)


def pooled_dice(hits):
    """By class, along axis -2."""
    return 2 * hits.sum(axis=-2) / (hits + 20).sum(axis=-2)


def of_uneven_structures(sizes, found):
    """A report in which each class is one simulated study. Both arrays are voxels by case and class."""
    target = (np.arange(sizes.max()) < sizes[..., None]) * np.arange(1, sizes.shape[1] + 1, dtype=np.int16)[:, None]
    return evaluate(target * (np.arange(sizes.max()) < found[..., None]), target, metrics="sensitivity_pooled")


def test_the_difference_is_that_of_the_scores_and_the_test_agrees_with_a_plain_bootstrap():
    table = compare(report_of(MODELS["close"]), report_of(MODELS["best"]), metrics="dice_pooled")

    def difference(cases):
        by_class = pooled_dice(MODELS["best"][cases]) - pooled_dice(MODELS["close"][cases])
        return np.append(by_class, by_class.mean())

    random = np.random.default_rng(2)
    deviations = np.std([difference(random.integers(30, size=30)) for _ in range(10_000)], axis=0)
    t = abs(difference(slice(None))) / (deviations * np.sqrt(30 / 29))
    assert table["difference"].tolist() == approx(difference(slice(None)))
    assert table["p_raw"].tolist() == approx(2 * stats.t.sf(t, 29), rel=0.1)
    assert table["n"].tolist() == [30, 30, 30]


def test_where_a_pooled_score_is_a_mean_the_test_is_the_paired_t_test():
    first, second = (report_of(MODELS[name], metrics="sensitivity_pooled") for name in ("close", "best"))
    expected = stats.ttest_rel(MODELS["close"], MODELS["best"]).pvalue
    assert compare(first, second)["p_raw"][:2].tolist() == approx(expected, rel=0.1)


def test_neither_the_order_of_cases_nor_saving_changes_the_result(tmp_path):
    first, second = report_of(MODELS["close"]), report_of(MODELS["best"])
    backwards = reopened(report_of(MODELS["close"][::-1], IDS[::-1]), tmp_path)
    pd.testing.assert_frame_equal(compare(backwards, second), compare(first, second))


def test_the_slices_of_a_patient_count_once():
    patients = pd.DataFrame({"case": range(120), "patient": np.arange(30).repeat(4)})
    first, second = (report_of(MODELS[name].repeat(4, axis=0), None, "dice_pooled") for name in ("close", "best"))
    whole = compare(report_of(MODELS["close"]), report_of(MODELS["best"]), metrics="dice_pooled")
    slices = compare(first, second.with_metadata(patients))
    pd.testing.assert_frame_equal(slices.drop(columns="n"), whole.drop(columns="n"))


def test_resamples_that_are_all_the_same_give_no_interval_and_no_test():
    first, second = (report_of([[hits]] * 4, None, "dice_pooled") for hits in (5, 9))
    assert first.summary["ci_low"].isna().all()
    assert compare(first, second)[["ci_low", "p_raw"]].isna().all(axis=None)


def test_the_interval_and_the_test_come_from_one_standard_error():
    table = compare(report_of(MODELS["close"]), report_of(MODELS["best"]))
    errors = (table["ci_high"] - table["ci_low"]) / (2 * stats.t.ppf(0.975, 29))
    assert table["p_raw"].tolist() == approx(2 * stats.t.sf(table["difference"].abs() / errors, 29))
    assert compare(report_of(MODELS["close"]), report_of(MODELS["best"]), test="wilcoxon").equals(table)


def test_the_table_marks_the_models_that_are_not_significantly_worse():
    study = Study({model: report_of(hits) for model, hits in MODELS.items()})
    means = study.summary.query("`class` == 'mean'")
    assert means["best"].tolist() == [False, False, True] * 2
    assert means["not_worse"].tolist() == [False, True, False] * 2
    for metric in study.metrics:
        assert study.significance(metric).to_numpy().tolist() == [[0, 0, 0], [1, 0, 0], [1, 0, 0]]
    assert "two-sided paired bootstrap tests" in study.to_markdown()


def test_each_resample_ranks_the_scores_of_its_cases(monkeypatch):
    monkeypatch.setattr(ranking, "RESAMPLES", 50)
    seeds = [MODELS["close"], MODELS["close"] - NOISE // 3]
    study = Study({"seeds": [report_of(hits) for hits in seeds], "best": report_of(MODELS["best"])})
    seeds_win = []
    for counts in np.vstack(list(draws(30, 50))).astype(int):
        of_seeds = np.mean([pooled_dice(hits.repeat(counts, axis=0))[1] for hits in seeds])
        seeds_win.append(of_seeds >= pooled_dice(MODELS["best"].repeat(counts, axis=0))[1])
    assert 0 < np.mean(seeds_win) < 1
    assert study.stability("dice_pooled", classes=2)["rank_1"][0] == approx(np.mean(seeds_win))
    by_model = study.ranking("fn_pooled").set_index("model")
    assert by_model["statistic"].to_dict() == approx(study.table.set_index("model")["fn_pooled/mean"].to_dict())
    assert by_model["statistic"].is_monotonic_increasing


@pytest.mark.slow
def test_detection_is_compared_ranked_and_drawn(tmp_path):
    probabilities, references = brute_objects.lesion_probabilities(0, 40, (7, 16, 21))
    blind = np.where(np.arange(40)[:, None, None, None] % 2, probabilities, 0)
    options = {"metrics": "detection_score lesion_ap dice", "match_iou": 0.1}
    reports = [evaluate(pred[:, None], references[:, None], **options) for pred in (blind, probabilities)]
    study = Study({"blind": reports[0], "full": reports[1]})
    row = study.pairs.query("metric == 'lesion_ap'").iloc[0]
    assert row["difference"] == approx(reports[1].scalars["lesion_ap/1"] - reports[0].scalars["lesion_ap/1"])
    assert row["p_value"] < 0.05
    rankings = pd.read_csv(study.save(tmp_path) / "rankings.csv").query("metric == 'detection_score'")
    assert rankings[["method", "model", "rank"]].to_numpy().tolist() == [["mean", "full", 1], ["mean", "blind", 2]]
    assert list(study.figures) == ["scores", "differences", "stability", "significance"]


def test_a_metric_that_keeps_no_cases_is_shown_but_not_compared(tmp_path, capsys):
    scores = np.random.default_rng(0).random((4, 1, 5, 6))
    report = evaluate(scores, scores > 0.3, metrics="auc_pooled dice_pooled")
    assert set(compare(report, report)["metric"]) == {"dice_pooled"}
    study = Study({"a": report, "b": report})
    assert "Not tested: auc_pooled." in repr(study)
    for refused in (lambda: compare(report, report, metrics="auc_pooled"), lambda: study.ranking("auc_pooled")):
        with pytest.raises(InputError, match="no values by case to pair: auc_pooled"):
            refused()
    reopened(report, tmp_path)
    assert main(["compare", str(tmp_path), str(tmp_path), "--metrics", "auc_pooled,dice_pooled"]) == 2
    assert "no values by case to pair: auc_pooled" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("cases", [2, 3, 5, 10, 30, 100])
def test_equal_models_rarely_differ_and_intervals_cover_the_true_difference(cases):
    """Structures differ in size, so a few of them decide a pooled score. One in twenty is missed."""
    random = np.random.default_rng(cases)
    shape = (cases, STUDIES)
    sizes = np.clip(random.lognormal(3, 0.8, shape), 5, 120).astype(int)

    def model(miss_rate):
        found = random.binomial(sizes, random.beta(8, 2, shape)) * (random.random(shape) > miss_rate)
        return of_uneven_structures(sizes, found)

    first = model(0.05)
    assert (compare(first, model(0.05))["p_raw"][:-1] <= 0.05).mean() <= 0.07
    table = compare(first, model(0))[:-1].dropna(subset="ci_low")
    assert len(table) > 0.9 * STUDIES
    assert ((table["ci_low"] <= 0.8 * 0.05) & (table["ci_high"] >= 0.8 * 0.05)).mean() >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("cases", [5, 10, 30, 100])
def test_equal_models_rarely_differ_where_most_cases_have_only_false_positives(cases):
    random = np.random.default_rng(cases)
    shape = (cases, STUDIES, 5)
    labels = np.arange(1, STUDIES + 1, dtype=np.int16)[:, None]
    lesions = random.random(shape) < 0.05

    def model(found_rate):
        predicted = random.random(shape) < np.where(lesions, found_rate, 0.15)
        return evaluate(predicted * labels, lesions * labels, metrics="sensitivity_pooled", classes=STUDIES + 1)

    p_values = compare(model(0.5), model(0.5))["p_raw"][:-1].dropna()
    assert len(p_values) > 0.25 * STUDIES
    assert (p_values <= 0.05).mean() <= 0.07


def test_a_score_that_rests_on_one_case_with_a_lesion_has_no_interval_and_no_test():
    probabilities = np.linspace(0.55, 0.95, 8).reshape(8, 1, 1, 1)
    options = {"metrics": "detection_score", "pred_type": "probabilities"}
    for lesions, has_interval in (([3], False), ([3, 5], True)):
        references = np.isin(range(8), lesions).reshape(8, 1, 1, 1)
        first, second = (evaluate(own, references, **options) for own in (probabilities, probabilities[::-1]))
        assert first.summary["ci_low"].notna().all() == has_interval
        assert compare(first, second)[["ci_low", "p_raw"]].notna().to_numpy().tolist() == [[has_interval] * 2] * 2


def test_the_interval_of_seeds_holds_their_mean_although_one_never_finds_a_class():
    collapsed = MODELS["close"] * [1, 0]
    study = Study({"seeds": [report_of(hits, metrics="dice_pooled") for hits in (MODELS["best"], collapsed)]})
    row = study.summary.query("`class` == '2'").iloc[0]
    cases = np.random.default_rng(0).integers(30, size=(2000, 30))
    error = np.std(pooled_dice(MODELS["best"][cases])[:, 1] / 2) * np.sqrt(30 / 29)
    low, high = stats.t.interval(0.95, 29, row["mean"], error)
    assert row["mean"] == approx(pooled_dice(MODELS["best"])[1] / 2)
    assert [row["ci_low"], row["ci_high"]] == approx([low, high], abs=0.03 * (high - low))


def test_the_order_of_the_seeds_changes_nothing():
    with_misses = MODELS["close"] * (np.arange(30) > 5)[:, None]
    reports = [report_of(hits, metrics="dice dice_pooled") for hits in (MODELS["weak"], MODELS["best"], with_misses)]
    one, other = (Study({"a": reports[0], "b": seeds}) for seeds in (reports[1:], reports[:0:-1]))
    pd.testing.assert_frame_equal(one.pairs, other.pairs)
    pd.testing.assert_frame_equal(one.summary, other.summary)


def with_a_stray_label():
    """A poor model, a good one, and the good one with one voxel of a class that no reference has."""
    target = np.ones((20, 1, 10), int)
    poor, good = (target * (np.arange(10) < hits + np.arange(20)[:, None, None] % 2) for hits in (5, 8))
    stray = good.copy()
    stray[0, 0, -1] = 2
    return [evaluate(pred, target, metrics="dice_pooled") for pred in (poor, good, stray)]


def test_the_difference_of_means_counts_a_class_that_only_one_model_predicts():
    poor, _, stray = with_a_stray_label()
    table = compare(poor, stray)
    assert table["difference"][1] == -1  # rightly absent beats spurious
    row = table.iloc[-1]
    assert row["difference"] == approx(stray.scalars["dice_pooled/mean"] - poor.scalars["dice_pooled/mean"])
    assert row["difference"] < 0 and row["p_raw"] > 0.05  # one voxel of one case decides it


def test_the_ranking_of_seeds_is_by_the_score_in_the_table():
    poor, good, stray = with_a_stray_label()
    study = Study({"poor": poor, "seeds": [good, stray]})
    scores = study.table.set_index("model")
    assert scores.loc["seeds", "dice_pooled/mean"] == approx(good.scalars["dice_pooled/1"] / 2)
    ranked = study.ranking("dice_pooled").set_index("model")["statistic"]
    assert ranked.to_dict() == approx(scores["dice_pooled/mean"].to_dict())


@pytest.mark.slow
def test_an_infinite_distance_counts_in_every_resample_that_draws_it(monkeypatch):
    target = np.tile([1, 1, 0, 0, 0, 0, 2, 2, 0], (20, 1, 1))
    misses = np.where((np.arange(20) < 10)[:, None, None] & (target == 1), 0, target)
    options = {"metrics": "lesion_hd95_pooled lesion_hd95 dice iou fn", "missing_distance": "inf"}
    study = Study(
        {
            "moved": evaluate(np.roll(target, 1, axis=2), target, **options),
            "misses": evaluate(misses, target, **options),
        }
    )
    assert study.stability("lesion_hd95_pooled")["rank_1"].tolist() == [1, 0]
    assert "An infinite difference has no interval and no t-test." in page_of(study, {}, None)
    for table in (study.summary.query("model == 'misses'"), study.pairs):  # all resamples are infinite
        assert table.query("metric == 'lesion_hd95_pooled' and `class` == 'mean'")["ci_high"].isna().all()
    one_miss = evaluate(misses[9:], target[9:], **options).summary.query("metric == 'lesion_hd95_pooled'").iloc[0]
    assert one_miss[["ci_low", "ci_high"]].isna().all()

    captions = []
    monkeypatch.setattr(study_figures, "to_image", lambda figure: captions.append(figure.texts[0].get_text()))
    study_figures.draw(study)
    assert "Not shown: 10 infinite values, 2 infinite means, 1 other metric." in " ".join(captions[0].split())
    assert "Not shown: 2 infinite differences." in " ".join(captions[1].split())
    assert "The figures leave out fn." in page_of(study, {}, None)
