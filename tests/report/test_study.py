"""Several models: folds and seeds, the table, and the paired differences."""

import copy
import html
import io
import pickle
import time

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sample_reports import compile_latex, dice_of, reopened, with_dice, with_remarks, with_values
from scipy import stats

from seg_lightning_metrics import InputError, Study, compare, evaluate
from seg_lightning_metrics.report.study.study_page import page_of

IDS = [f"c{index}" for index in range(20)]
HITS = np.random.default_rng(0).integers(6, 15, (20, 2))
NOISE = np.random.default_rng(1).integers(-3, 4, (20, 2))
MODELS = {"weak": HITS - 4, "close": HITS + NOISE, "best": HITS + (np.arange(20) % 4 == 0)[:, None]}


def three_models(metrics="dice fn", **options):
    return Study({model: with_dice(hits, IDS, metrics=metrics, **options) for model, hits in MODELS.items()})


def folds_of(hits):
    return [with_dice(hits[fold::4], IDS[fold::4]) for fold in range(4)]


def test_the_scores_are_those_of_each_models_report():
    study = three_models("dice hd95 iou_pooled pixel_accuracy")
    assert study.table["model"].tolist() == list(MODELS)
    for row, (model, hits) in enumerate(MODELS.items()):
        report = with_dice(hits, IDS, metrics=study.metrics)
        assert study.table.drop(columns="model").iloc[row].to_dict() | {"cases": 20} == report.scalars
        both = study.summary.query(f"model == {model!r}").merge(report.summary, on=["class", "metric"])
        assert len(both) == len(report.summary)
        np.testing.assert_allclose(both[["ci_low_x", "ci_high_x"]], both[["ci_low_y", "ci_high_y"]])


def test_folds_are_merged_and_may_be_folders(tmp_path):
    for number, fold in enumerate(folds_of(HITS)):
        reopened(fold, tmp_path / str(number))
    study = Study({"folds": tmp_path.iterdir(), "whole": with_dice(HITS, IDS)})
    assert not study.pairs["difference"].any()
    assert study.summary["seeds"].unique().tolist() == [1]


def test_seeds_are_averaged_by_case_and_their_spread_is_shown():
    seeds = np.array([HITS, HITS + NOISE, HITS - 2])
    by_case = dice_of(seeds).mean(axis=0)
    nested = [folds_of(hits) for hits in seeds]
    flat = [fold for folds in nested for fold in folds]
    for given in ([with_dice(hits, IDS) for hits in seeds], nested, flat):
        study = Study({"seeds": given, "averaged": with_values({"dice": by_case}, ids=IDS, size=20)})
        own, expected = study.summary.query("`class` == 'mean'").to_dict("records")
        assert own["mean"] == approx(by_case.mean())
        assert [own["ci_low"], own["ci_high"]] == approx([expected["ci_low"], expected["ci_high"]])
        spread = dice_of(seeds).mean(axis=(1, 2)).std(ddof=1)
        assert [own["seeds"], own["seed_std"]] == approx([3, spread])
        assert study.pairs["difference"].tolist() == approx([0, 0, 0])
        assert study.pairs["n"].tolist() == [20, 20, 20]
    assert f"± {spread:.4f}" in study.to_markdown()


def test_seeds_with_different_spurious_cases_score_as_each_seed_does():
    target = np.array([1, 1, 0, 0]).reshape(4, 1, 1)
    seeds = [evaluate(np.reshape(pred, (4, 1, 1)), target, metrics="dice") for pred in ([1, 1, 1, 0], [1, 1, 0, 1])]
    study = Study({"seeds": seeds})
    assert study.table["dice/mean"][0] == approx(2 / 3)
    assert study.ranking("dice")["statistic"][0] == approx(2 / 3)


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (lambda: [with_dice(HITS)], "by name"),
        (lambda: {"a": []}, "has no report"),
        (lambda: {"a": with_dice(HITS).summary["mean"][0]}, "is not a report"),
        (lambda: {"a": [*folds_of(HITS), *folds_of(HITS)[1:]]}, "neither folds nor whole seeds"),
        (lambda: {"a": folds_of(HITS), "b": folds_of(HITS)[1:]}, "Only in a: c0, c12"),
        (lambda: {"a": with_dice(HITS), "b": with_dice(HITS, smooth=1)}, "a and b differ in smooth"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(models, words):
    with pytest.raises(InputError, match=words):
        Study(models())


def test_the_best_is_bold_and_those_not_significantly_worse_are_marked():
    study = three_models()
    lines = study.to_markdown(classes="mean", digits=2, intervals=False).splitlines()
    weak, close, best = (dice_of(hits).mean() for hits in MODELS.values())
    weak_fn, close_fn, best_fn = ((20 - hits).mean() for hits in MODELS.values())
    assert lines[0] == "| model | dice, mean | fn, mean |"
    assert lines[2:5] == [
        f"| weak | {weak:.2f} | {weak_fn:.2f} |",
        f"| close | {close:.2f}† | {close_fn:.2f}† |",
        f"| best | **{best:.2f}** | **{best_fn:.2f}** |",
    ]
    latex = study.to_latex(metrics="dice", classes="mean", digits=2)
    assert rf"best & \textbf{{{best:.2f}}} \\" in latex
    assert rf"close & {close:.2f}$^\dagger$ \\" in latex
    table = pd.read_csv(io.StringIO(study.to_csv(metrics="dice", classes=[2], digits=3)))
    assert list(table) == ["model", "dice/2", "dice/2 ci_low", "dice/2 ci_high"]
    assert table["dice/2"].tolist() == [round(dice_of(hits)[:, 1].mean(), 3) for hits in MODELS.values()]


def test_all_pairs_have_differences_holms_correction_and_the_chance_of_a_false_win():
    multipletests = pytest.importorskip("statsmodels.stats.multitest").multipletests
    pairs = three_models("dice").pairs
    assert len(pairs) == 3 * 3
    for _, family in pairs.groupby(pairs["class"] == "mean"):
        assert family["p_value"].tolist() == approx(multipletests(family["p_raw"], method="holm")[1])
    for (a, b), rows in pairs.groupby(["model_a", "model_b"]):
        expected = compare(with_dice(MODELS[a], IDS), with_dice(MODELS[b], IDS))
        columns = ["difference", "ci_low", "ci_high", "p_raw", "n"]
        np.testing.assert_allclose(rows[columns], expected[columns])
        differences = dice_of(MODELS[b]) - dice_of(MODELS[a])
        test = stats.ttest_1samp(np.column_stack([differences, differences.mean(axis=1)]), 0)
        assert rows["false_win"].tolist() == approx(test.pvalue / 2)


@pytest.mark.parametrize("test", ["t", "wilcoxon"])
def test_the_marks_and_the_map_follow_the_tests_of_the_pairs(test):
    random = np.random.default_rng(0)
    hits = {f"m{gain}": random.integers(5, 12, (20, 4)) + gain for gain in range(4)}
    study = Study({model: with_dice(own, metrics="dice fn dice_pooled") for model, own in hits.items()}, test=test)
    is_significant = study.pairs["p_value"] <= 0.05
    assert 0.2 < is_significant.mean() < 0.8
    assert (is_significant != (study.pairs["p_raw"] <= 0.05)).any()
    for (metric, name), rows in study.pairs.groupby(["metric", "class"]):
        expected = pd.DataFrame(False, index=study.models, columns=study.models)
        for row in rows[rows["p_value"] <= 0.05].itertuples():
            b_wins = (row.difference > 0) == (metric != "fn")
            expected.loc[(row.model_b, row.model_a) if b_wins else (row.model_a, row.model_b)] = True
        pd.testing.assert_frame_equal(study.significance(metric, name), expected)
        marks = study.summary.query("metric == @metric and `class` == @name").set_index("model")
        assert marks["not_worse"].tolist() == (~expected[marks["best"]].any() & ~marks["best"]).tolist()


def test_wilcoxons_winner_is_that_of_the_ranks_and_not_that_of_the_mean():
    hits = np.random.default_rng(0).integers(10, 18, (40, 1))
    with_misses = np.where(np.arange(40)[:, None] < 3, 0, hits + 1)
    models = {"steady": with_dice(hits), "missing": with_dice(with_misses)}
    study = Study(models, test="wilcoxon")
    assert study.pairs["difference"][0] < 0
    assert study.significance("dice").to_numpy().tolist() == [[False, False], [True, False]]
    assert not Study(models).significance("dice").any(axis=None)


@pytest.mark.parametrize(("test", "name"), [("t", "paired t-tests"), ("wilcoxon", "Wilcoxon signed-rank tests")])
def test_the_table_and_the_methods_name_the_test(test, name):
    study = Study({model: with_dice(hits) for model, hits in MODELS.items()}, test=test)
    assert f"(two-sided {name}, Holm-corrected, 5%)" in study.to_markdown()
    assert f"paired t intervals and two-sided {name}, with" in page_of(study, {}, None).partition('id="methods"')[2]


def test_a_model_that_could_not_be_tested_is_not_marked_as_not_worse():
    finite = np.linspace(1, 2, 12)[:, None]
    infinite = np.where(finite > 1.8, np.inf, finite + 1)
    models = {"a": with_values({"hd95": finite}), "b": with_values({"hd95": infinite})}
    assert not Study(models).summary["not_worse"].any()
    assert "could not be tested: hd95/1." in Study(models).to_markdown()
    assert Study(models, test="wilcoxon").significance("hd95").loc["a", "b"]


def test_a_spurious_class_cannot_lower_a_models_mean_count():
    target = [[[1, 1, 0, 0, 0]]] * 2
    plain, stray = (evaluate([[[1, 1, 1, 1, last]]] * 2, target, metrics="fp") for last in (0, 2))
    study = Study({"plain": plain, "stray": stray})
    assert study.table["fp/mean"].tolist() == [1, 1.5]
    assert study.pairs["difference"].tolist() == [0, 1, 0.5]
    assert study.ranking("fp")["statistic"].tolist() == [1, 1.5]


def test_a_seed_in_which_a_class_is_rightly_absent_counts_as_perfect():
    target = [[[1]], [[0]]]
    right, wrong = (evaluate(pred, target, metrics="dice") for pred in (target, [[[1]], [[1]]]))
    assert Study({"a": right, "b": [right, right, wrong]}).pairs["difference"][0] == approx((0 - 1 / 3) / 2)


def test_models_may_differ_in_their_post_processing_and_the_methods_say_so():
    cleaned = with_dice(HITS, postprocess="largest_component")
    study = Study({"plain": with_dice(HITS), "cleaned": cleaned})
    assert f"cleaned: {cleaned.results.methods[0]}" in html.unescape(page_of(study, {}, None))
    assert study.notes == [f"cleaned: {cleaned.results.methods[0]}"]
    assert study.notes[0] in study.to_markdown()


def test_seeds_may_not_differ_in_their_post_processing():
    with pytest.raises(InputError, match=r"a \(run 1\) and a \(run 2\) differ in postprocess"):
        Study({"a": [with_dice(HITS), with_dice(HITS, postprocess="largest_component")]})


def test_metadata_without_patients_is_refused():
    with pytest.raises(InputError, match="only the column 'patient'.*'patient_id'"):
        Study({"a": with_dice(HITS, IDS)}, metadata=pd.DataFrame({"case": IDS, "patient_id": IDS}))


def test_false_positives_in_healthy_cases_count_in_the_tests_and_the_rankings():
    """The eager model overlaps a little better, but finds a tumour in every healthy case."""
    target = np.ones((30, 1, 20), int) * (np.arange(30) >= 15)[:, None, None]
    hits = np.random.default_rng(0).integers(14, 18, (30, 1, 1))
    careful = evaluate(target * (np.arange(20) < hits), target, metrics="dice")
    eager = evaluate(1 * (np.arange(20) <= hits), target, metrics="dice")
    study = Study({"careful": careful, "eager": eager})
    assert study.significance("dice", 1).to_numpy().tolist() == [[False, True], [False, False]]
    assert not study.summary["not_worse"].any()
    assert (study.pairs["ci_high"] < 0).all()
    for method in ("significance", "mean_rank"):
        assert study.ranking("dice", method)["statistic"].tolist() == (
            [1, 0] if method == "significance" else [1.5] * 2
        )
    assert "rightly absent counts as perfect against a spurious one" in page_of(study, {}, None)


def test_an_undefined_score_of_a_miss_does_not_count_as_perfect():
    missed = (np.arange(20) > 0)[:, None]
    finds = with_values({"precision": np.full((20, 1), 0.9)})
    misses = with_values({"precision": np.where(missed, np.nan, 0.9)}, missed)
    assert not Study({"finds": finds, "misses": misses}).significance("precision").loc["misses", "finds"]


def test_failures_and_stray_labels_are_named_under_the_table():
    target = np.ones((2, 1, 3), int)
    stray = evaluate([[[1, 1, 7]], [[1, 1, 1]]], target)
    clean = evaluate(target, target)
    stray, clean = (with_remarks(report, {"c9": "Damaged."}) for report in (stray, clean))
    study = Study({"stray": stray, "clean": clean})
    assert study.table["dice/mean"].tolist() == [stray.scalars["dice/mean"], 1]
    assert "Not scored: c9." in study.to_latex()
    assert "clean: Counted as absent from every case, as only other models have them: 7." in study.to_markdown()


@pytest.mark.slow
def test_the_latex_compiles_with_any_names(tmp_path):
    options = {"classes": ["background", "a_1 & 5%", r"\b{#}"], "metrics": "dice hd95 iou_pooled pixel_accuracy"}
    seeds = [with_dice(hits, missing_distance="inf", **options) for hits in (HITS, HITS - 6)]
    study = Study({"[u]_net^2 $": seeds, "*swin~{": with_dice(HITS + NOISE, missing_distance="inf", **options)})
    compile_latex(study.to_latex(classes=study.classes) + study.to_latex(intervals=False), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("metrics", ["dice hd95", "dice_pooled"])
@pytest.mark.parametrize("models", [1, 2])
def test_a_study_of_one_case_is_saved(tmp_path, models, metrics):
    study = Study({f"=m{model}": with_dice([[0]], metrics=metrics, missing_distance="inf") for model in range(models)})
    assert pd.read_csv(study.save(tmp_path) / "table.csv")["model"][0] == "'=m0"
    assert "=m0" in repr(study)


@pytest.mark.slow
def test_ten_models_of_1000_cases_and_100_classes_take_seconds():
    random = np.random.default_rng(0)
    reports = {f"m{model}": with_values({"dice": random.beta(8, 2, (1000, 100))}) for model in range(10)}
    start = time.process_time()
    study = Study(reports)
    study.to_latex()
    for method in ("mean", "median", "mean_rank", "significance"):
        study.ranking("dice", method)
    assert len(study.pairs) == 45 * 101
    assert time.process_time() - start < 45


def test_a_study_can_be_copied_and_pickled():
    study = Study({"a": with_remarks(with_dice([[5], [6]]), {"c9": "Damaged."}), "b": with_dice([[7], [9]])})
    for other in (copy.deepcopy(study), pickle.loads(pickle.dumps(study))):
        assert other.to_markdown() == study.to_markdown()
