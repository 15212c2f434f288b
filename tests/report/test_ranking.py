"""Rankings against challengeR, and their stability against ranking each resample the slow way."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sample_reports import with_dice, with_values
from scipy import stats

from seg_lightning_metrics import InputError, Study
from seg_lightning_metrics.report.stats import ranking
from seg_lightning_metrics.report.stats.patients import draws

CHALLENGER_METHODS = {
    "mean_then_rank": ("mean", "none"),
    "median_then_rank": ("median", "none"),
    "rank_then_mean": ("mean_rank", "none"),
    "test_then_rank": ("significance", "none"),
    "test_then_rank_holm": ("significance", "holm"),
}


def study_of(values, metric="dice", **options):
    """`values` is `(models, cases)`."""
    return Study({f"m{model}": with_values({metric: own[:, None]}) for model, own in enumerate(values)}, **options)


def tied_values(models=4, cases=25):
    """In sixteenths, so that there are many exact ties."""
    random = np.random.default_rng(3)
    return (random.integers(0, 8, (models, cases)) + np.arange(models)[:, None]) / 16


def slow_statistic(values, method):
    if method == "mean":
        return values.mean(axis=1)
    if method == "median":
        return np.median(values, axis=1)
    if method == "mean_rank":
        return -stats.rankdata(-values, "min", axis=0).mean(axis=1)
    beaten = np.zeros(len(values))
    for first, second in itertools.permutations(range(len(values)), 2):
        test = stats.wilcoxon(values[first], values[second], alternative="greater", correction=True, method="approx")
        beaten[first] += test.pvalue <= 0.05
    return beaten


def test_challengers_rankings_are_reproduced(data):
    reports = {}
    for model, rows in pd.read_csv(data / "expected/ranking_scores.csv").groupby("model"):
        values = {metric: rows[[metric]].to_numpy() for metric in ("dice", "hd95")}
        reports[model] = with_values(values, ids=rows["case"].tolist())
    study = Study(reports)
    rankings = pd.read_csv(data / "expected/ranking_challenger.csv").groupby(["metric", "method"])
    assert len(rankings) == 10
    for (metric, name), expected in rankings:
        method, correction = CHALLENGER_METHODS[name]
        found = study.ranking(metric, method, correction=correction).set_index("model").loc[expected["model"]]
        assert found["statistic"].tolist() == approx(expected["statistic"].tolist()), (metric, name)
        assert found["rank"].tolist() == expected["rank"].tolist(), (metric, name)


@pytest.mark.parametrize("method", ["mean", "median", "mean_rank", "significance"])
def test_stability_equals_ranking_each_resample(method, monkeypatch):
    monkeypatch.setattr(ranking, "RESAMPLES", 41)
    values = tied_values()
    (drawn,) = draws(25, 41)
    resamples = [values.repeat(counts.astype(int), axis=1) for counts in drawn]
    ranks = np.array([stats.rankdata(-slow_statistic(one, method), "min") for one in resamples])
    overall = stats.rankdata(-slow_statistic(values, method), "min")
    assert ranks.std(axis=0).any()

    study = study_of(values)
    found = study.ranking("dice", method)
    assert list(found) == ["model", "statistic", "rank", "rank_low", "rank_high"]
    assert found["rank"].is_monotonic_increasing
    found = found.sort_values("model")
    assert found["rank"].tolist() == overall.tolist()
    assert found["rank_low"].tolist() == np.sort(ranks, axis=0)[1].tolist()
    assert found["rank_high"].tolist() == np.sort(ranks, axis=0)[-2].tolist()
    stability = study.stability("dice", method)
    assert stability["median_rank"].tolist() == np.median(ranks, axis=0).tolist()
    assert stability["rank_2"].tolist() == approx((ranks == 2).mean(axis=0))
    taus = [stats.kendalltau(overall, one).statistic for one in ranks]
    assert stability.attrs["kendall_tau"] == approx(np.nanmean(taus))


@pytest.mark.parametrize("method", ["mean", "median", "mean_rank", "significance"])
def test_rankings_resample_patients(method):
    values = tied_values()
    patients = pd.DataFrame({"case": range(100), "patient": np.arange(25).repeat(4)})
    slices = study_of(values.repeat(4, axis=1), metadata=patients)
    pd.testing.assert_frame_equal(slices.stability("dice", method), study_of(values).stability("dice", method))


@pytest.mark.parametrize("method", ["mean", "median", "mean_rank", "significance"])
def test_an_infinite_or_undefined_distance_is_ranked(method):
    values = np.arange(1.0, 4)[:, None] + np.linspace(0, 1, 12)
    values[2, :2] = np.inf
    values[1, 5] = np.nan
    assert study_of(values, "hd95").ranking("hd95", method)["model"].tolist() == ["m0", "m1", "m2"]


def test_several_classes_combine_by_their_mean_rank():
    hits = {"a": [20, 1, 1], "b": [3, 3, 3], "c": [2, 2, 2]}
    study = Study({model: with_dice([own, own]) for model, own in hits.items()})
    assert study.ranking("dice")["model"].tolist() == ["a", "b", "c"]
    assert study.ranking("dice", classes=2)["model"].tolist() == ["b", "c", "a"]
    combined = study.ranking("dice", classes=study.classes)
    assert combined[["model", "rank"]].values.tolist() == [["b", 1], ["a", 2], ["c", 2]]
    assert combined["statistic"].tolist() == approx([4 / 3, 7 / 3, 7 / 3])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"method": "meen"}, "Did you mean 'mean'"),
        ({"correction": "holm"}, "makes no tests"),
        ({"metric": "volume_error"}, "better in neither direction"),
        ({"metric": "dice_pooled", "method": "median"}, "no values by case"),
        ({"classes": "liver"}, "no class 'liver'"),
    ],
)
def test_a_ranking_that_cannot_be_made_is_refused(arguments, words):
    metrics = ["dice", "volume_error", "dice_pooled"]
    with pytest.raises(InputError, match=words):
        Study({"a": with_dice([[5]], metrics=metrics)}, metrics=metrics).ranking(**arguments)
