"""What docs/migrating.md says about other scorers, against the values that they gave."""

import re

import numpy as np
import pandas as pd
import pytest
import scenes
import stored
from pytest import approx

from seg_lightning_metrics import evaluate_files

NNUNET_COLUMNS = {"dice": "Dice", "iou": "IoU", "tp": "TP", "fp": "FP", "fn": "FN", "tn": "TN"}
NNUNET_SETS = {
    "brain_mets": ("brain_mets", {"classes": {"(1, 2, 3)": [1, 2, 3], "(1, 3)": [1, 3], "(3,)": 3}}),
    "whole_body": ("whole_body", {"classes": 118}),
    "head_neck": ("head_neck", {"classes": 22}),
    "post_treatment": ("generated/post_treatment", {"classes": {"1": 1, "2": 2, "3": 3, "ignore": 4}}),
}


@pytest.mark.slow
@pytest.mark.parametrize("dataset", NNUNET_SETS)
def test_nnunet(data, dataset):
    table = pd.read_csv(data / "expected/nnunet.csv").query("dataset == @dataset").set_index(["case", "class"])
    expected = table[list(NNUNET_COLUMNS.values())].set_axis(list(NNUNET_COLUMNS), axis=1)
    by_case = expected.drop("ALL", level="case")
    folder, options = NNUNET_SETS[dataset]
    sides = data / folder / "prediction", data / folder / "reference"
    report = evaluate_files(*sides, metrics=list(NNUNET_COLUMNS), **options)
    report = report.select(cases=list(by_case.index.unique("case")))
    np.testing.assert_allclose(report.cases.set_index(["case", "class"]).loc[by_case.index], by_case, rtol=1e-8)

    means = report.summary.pivot(index="class", columns="metric", values="mean")[list(NNUNET_COLUMNS)]
    by_class = expected.loc["ALL"].drop("foreground_mean")
    np.testing.assert_allclose(means.loc[by_class.index], by_class, rtol=1e-8)
    is_present = by_class["dice"].notna()  # our mean leaves out a class that is in no mask, even from the counts
    np.testing.assert_allclose(means.loc["mean"], by_class[is_present].mean(), rtol=1e-8)
    of_all_classes = means.loc[by_class.index].mean(skipna=False)
    np.testing.assert_allclose(of_all_classes, expected.loc["ALL", "foreground_mean"])


def test_cityscapes(data):
    expected = pd.read_csv(data / "expected/cityscapes.csv")
    folder = data / "generated/post_treatment"
    options = {"metrics": "iou_pooled", "classes": 4, "include_background": True, "ignore_index": 4}
    scalars = evaluate_files(folder / "prediction", folder / "reference", **options).scalars
    assert [scalars[f"iou_pooled/{name}"] for name in expected["class"]] == approx(expected["iou"].tolist(), rel=1e-8)


@pytest.mark.slow
def test_transunet(data):
    expected = pd.read_csv(data / "expected/transunet.csv")
    options = {"metrics": "dice hd95 reference_volume", "convention": "medpy", "spacing": 1, "missing_distance": 0}
    found = stored.scores_for(expected, data, **options)
    np.testing.assert_allclose(found["hd95"], expected["hd95_voxels"], rtol=1e-8)

    spurious = found["reference_volume"] == 0
    np.testing.assert_allclose(found["dice"][~spurious], expected["dice"][~spurious], rtol=1e-8)
    assert found["dice"][spurious].tolist() == [0]
    assert expected["dice"][spurious].tolist() == [1]


@pytest.mark.slow
@pytest.mark.parametrize("convention", ["monai", "medpy", "deepmind", "simpleitk"])
def test_the_stated_gaps_to_mesh_distances(data, convention):
    mesh = pd.read_csv(data / "expected/meshmetrics.csv").rename(columns={"nsd_2.0": "nsd"})
    digits = {"hd": 2, "hd95": 2, "assd": 2, "nsd": 3}
    found = stored.scores_for(mesh, data, metrics=list(digits), convention=convention, tolerance=2)
    gaps = found[list(digits)] - mesh[list(digits)]

    page = (scenes.ROOT / "docs/migrating.md").read_text("utf-8").replace("−", "-")
    (means,) = re.findall(r"^\| The mesh's mean .*", page, re.MULTILINE)
    (row,) = re.findall(rf"^\| `{convention}` .*", page, re.MULTILINE)
    stated_means, stated_gaps = (list(map(float, re.findall(r"-?\d+\.\d+", line))) for line in (means, row))
    assert stated_means == [round(mesh[name].mean(), places) for name, places in digits.items()]
    assert stated_gaps == [
        round(gap, places) for name, places in digits.items() for gap in (gaps[name].mean(), gaps[name].abs().max())
    ]
