"""Lesion AP, FROC and case AUC."""

import brute_objects
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import average_precision_score, roc_auc_score

from seg_lightning_metrics import InputError, Report, evaluate
from seg_lightning_metrics.engine.formulas import values_of

METRICS = ["lesion_ap", "froc", "case_auc"]
OPTIONS = {"metrics": METRICS, "match_iou": 0.1}
PROBABILITIES, REFERENCES = brute_objects.lesion_probabilities(0, 24, (7, 16, 21))


def means(report):
    return [report.scalars[f"{name}/mean"] for name in METRICS]


@settings(max_examples=20)
@given(seed=st.integers(0, 2**16), shape=st.sampled_from([(6, 14, 17), (25, 40)]), least=st.sampled_from([0.1, 0.4]))
def test_against_scikit_learn(seed, shape, least):
    probabilities, references = brute_objects.lesion_probabilities(seed, 30, shape)
    by_case = [brute_objects.candidates(*case, least) for case in zip(probabilities, references, strict=True)]
    right, wrong, lesions = (np.hstack(part) for part in zip(*by_case, strict=True))
    ap = average_precision_score([1] * len(right) + [0] * len(wrong), [*right, *wrong]) * len(right) / lesions.sum()
    sensitivities = [
        max([0] + [(right >= cut).sum() for cut in right if (wrong >= cut).sum() <= 2.0**power * 30]) / lesions.sum()
        for power in range(-3, 4)
    ]
    highest = [own[own > 0.5].max(initial=0) for own in probabilities]
    report = evaluate(probabilities[:, None], references[:, None], metrics=METRICS, match_iou=least)
    assert means(report) == approx([ap, np.mean(sensitivities), roc_auc_score(lesions > 0, highest)])

    curves = report.curves
    assert (curves["lesion_pr"]["recall"].diff() * curves["lesion_pr"]["precision"]).sum() == approx(ap)
    assert curves["froc"].iloc[-1, 2:].tolist() == approx([len(wrong) / 30, len(right) / lesions.sum()])
    roc = curves["case_roc"]
    assert (roc["fpr"].diff() * roc["tpr"].rolling(2).mean()).sum() == approx(report.scalars["case_auc/1"])


@pytest.mark.parametrize("form", ["sigmoid", "softmax", "softmax probabilities", "region", "Fortran order", "half"])
def test_every_form_of_scores_gives_the_same_confidences(form, backend):
    probabilities = np.clip(PROBABILITIES[:6, None], 0.01, 0.99)
    probabilities[probabilities == 0.5] = 0.4
    logits = np.log(probabilities / (1 - probabilities))
    pred, options = {
        "sigmoid": (logits, {}),
        "softmax": (np.hstack([logits * 0 + 3, logits + 3]), {}),
        "softmax probabilities": (np.hstack([1 - probabilities, probabilities]), {}),
        "region": (
            np.hstack([logits * 0, logits, logits - 30]),
            {"classes": {"background": 0, "lesion": [1, 2]}, "activation": "softmax"},
        ),
        "Fortran order": (np.asfortranarray(logits), {}),
        "half": (torch.tensor(logits).half(), {}),
    }[form]
    expected = evaluate(probabilities, REFERENCES[:6], **OPTIONS).objects
    found = evaluate(pred, REFERENCES[:6], backend=backend, **OPTIONS, **options).objects
    assert expected["confidence"].count() > 5
    np.testing.assert_allclose(found["confidence"], expected["confidence"], rtol=1e-3 if form == "half" else 1e-9)


def test_candidates_keep_their_order_where_probabilities_round_to_1():
    logits = np.array([[[[40.5, -5, 50]]], [[[45, -5, -5]]]])
    assert evaluate(logits, [[[0, 0, 1]], [[0, 0, 0]]], metrics=METRICS).scalars["lesion_ap/1"] == 1


def test_picai_takes_a_detection_map_as_it_is():
    maps = np.zeros((3, 1, 9))
    maps[0, 0, :2] = 0.2
    maps[1, 0, 4] = 0.1
    references = np.zeros((3, 1, 9), int)
    references[0, 0, :2] = 1
    report = evaluate(list(maps), list(references), preset="picai")
    assert report.objects["confidence"].tolist() == approx([0.2, 0.1])
    assert report.scalars["detection_score/mean"] == 1
    assert evaluate(maps, references, preset="picai", threshold=0.15).objects["status"].tolist() == ["found"]


@pytest.mark.parametrize(
    ("pred", "message"),
    [
        (PROBABILITIES * 0.9 + 0.01, "most of this prediction is above 0. Give `threshold`"),
        (PROBABILITIES * 20 - 10, "is sigmoid logits. Give `threshold`"),
        (REFERENCES, "needs logits or probabilities"),
    ],
)
def test_picai_refuses_what_is_no_detection_map(pred, message):
    with pytest.raises(InputError, match=message):
        evaluate(pred[:, None], REFERENCES, preset="picai")


def test_a_sample_of_the_bootstrap_scores_as_its_cases_would():
    results = evaluate(PROBABILITIES[:, None], REFERENCES, **OPTIONS).results
    drawn = np.random.default_rng(0).integers(24, size=(3, 24))
    weights = np.array([np.bincount(sample, minlength=24) for sample in drawn], float)
    found = np.hstack(
        [values_of(results.metrics[name], results.records, results.protocol, weights) for name in METRICS]
    )
    expected = [means(evaluate(PROBABILITIES[sample, None], REFERENCES[sample], **OPTIONS)) for sample in drawn]
    np.testing.assert_allclose(found, expected)


def test_saved_folds_merge_into_one_run(tmp_path):
    ids = [f"p{index}" for index in range(24)]
    whole = evaluate(PROBABILITIES[:, None], REFERENCES, case_id=ids, **OPTIONS)
    folds = [
        evaluate(PROBABILITIES[fold::2, None], REFERENCES[fold::2], case_id=ids[fold::2], **OPTIONS) for fold in (0, 1)
    ]
    merged = Report.merge([fold.save(tmp_path / str(place)) for place, fold in enumerate(folds)])
    assert merged.summary.equals(whole.summary)
    assert merged.summary["ci_low"].notna().all()
    assert merged.objects.equals(whole.objects)
    assert merged.curves["froc"].equals(whole.curves["froc"])
    assert whole.select(cases=ids[::2]).scalars == folds[0].scalars


def simulated_studies(seed, cases, studies):
    """Each class is one study. A case has up to three lesions, some of them missed, and up to three false ones."""
    random = np.random.default_rng(seed)
    shape = (cases, studies, 1, 3)
    lesions = random.random(shape) < 0.6 * (random.random((cases, studies, 1, 1)) < 0.6)
    logits = np.full((cases, studies, 1, 12), -9.0)
    logits[..., 0:6:2] = np.where(lesions, random.normal(3, 2, shape), -9)
    logits[..., 6::2] = random.normal(-1, 2, shape)
    references = np.zeros(logits.shape, bool)
    references[..., 0:6:2] = lesions
    return evaluate(logits, references, classes=studies, activation="sigmoid", metrics=METRICS)


@pytest.mark.slow
def test_the_intervals_cover_the_true_scores():
    truths = means(simulated_studies(0, 5000, 2))
    for cases, least in ((30, 0.85), (100, 0.9)):
        summary = simulated_studies(cases, cases, 300).summary.query("`class` != 'mean'").dropna(subset="ci_low")
        for name, truth in zip(METRICS, truths, strict=True):
            rows = summary[summary["metric"] == name]
            assert len(rows) > 150
            assert ((rows["ci_low"] <= truth) & (truth <= rows["ci_high"])).mean() >= least, (name, cases)
