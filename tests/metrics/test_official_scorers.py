"""The output of challenges' own scorers and of peers, on real and generated cases."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from pytest import approx
from stored import BRATS_REGIONS, read_case, read_volume

from seg_lightning_metrics import evaluate, evaluate_files

pytestmark = pytest.mark.slow

STARDIST = {
    "instance_tp": "tp",
    "instance_fp": "fp",
    "instance_fn": "fn",
    "instance_precision": "precision",
    "instance_recall": "recall",
    "instance_f1": "f1",
    "cell_ap": "cell_ap",
    "sq": "sq",
    "pq": "pq",
}
BRATS = {
    "dice": "global_dsc",
    "instance_tp": "all_instance_tp",
    "instance_fp": "all_instance_fp",
    "instance_fn": "all_instance_fn",
    "instance_recall": "all_instance_rec",
    "instance_f1": "all_instance_f1",
    "instance_dice": "lesionwise_dsc_mean",
}
BRATS_DISTANCES = {"instance_hd95": "lesionwise_hd95_mean", "instance_nsd": "lesionwise_nsd_mean"}


def table(data, name):
    return pd.read_csv(data / f"expected/{name}.csv", dtype={"class": str})


def masks_of(data, dataset, case, name):
    """The prediction, the reference, and the options that say how to read them."""
    generated = data / "generated" / dataset
    if dataset.startswith("cells"):
        id_maps = [tifffile.imread(generated / side / f"{case}.tif") for side in ("prediction", "reference")]
        return *id_maps, {"instances": "ids"}
    if dataset == "detection":
        reference, spacing = read_volume(generated / f"reference/{case}.nii.gz")
        return read_volume(generated / f"probability/{case}.nii.gz")[0] > 0.5, reference, {"spacing": spacing}
    pred, reference, spacing = read_case(data, dataset, case)
    labels = BRATS_REGIONS.get(name) or int(name)
    return np.isin(pred, labels), np.isin(reference, labels), {"spacing": spacing}


def assert_reproduced(data, expected, columns, **options):
    """`columns` maps our metrics to the table's."""
    for row in expected.to_dict("records"):
        pred, reference, own = masks_of(data, row["dataset"], row["case"], row["class"])
        report = evaluate(pred[None], reference[None], spatial_dims=pred.ndim, **own | options)
        found = report.cases.iloc[0][list(columns)].tolist()
        assert found == approx([row[column] for column in columns.values()], abs=1e-5, nan_ok=True), row


def test_stardist_at_every_threshold(data):
    expected = table(data, "instances_stardist").query("n_true > 0 and n_pred > 0 and ~case.str.startswith('ALL')")
    for (dataset, case, name), rows in expected.groupby(["dataset", "case", "class"]):
        pred, reference, options = masks_of(data, dataset, case, name)
        options |= {"metrics": list(STARDIST), "spatial_dims": pred.ndim}
        columns = rows[list(STARDIST.values())].to_numpy()
        for threshold, values in zip(rows["threshold"], columns, strict=True):
            report = evaluate(pred[None], reference[None], match_iou=threshold, **options)
            assert report.cases.iloc[0, 2:].tolist() == approx(values, abs=1e-5), (case, threshold)
        averaged = evaluate(pred[None], reference[None], match_iou=rows["threshold"].tolist(), **options)
        assert averaged.cases.iloc[0, 2:].tolist() == approx(columns.mean(axis=0), abs=1e-5)


def test_stardist_over_a_folder_with_empty_images(data):
    folder = data / "generated/cells"
    metrics = [f"{name}_pooled" for name in STARDIST]
    for row in table(data, "instances_stardist").query("case == 'ALL_pooled'").to_dict("records"):
        options = {"instances": "ids", "match_iou": row["threshold"], "worst_cases": 0}
        report = evaluate_files(folder / "prediction", folder / "reference", metrics=metrics, **options)
        assert [report.scalars[f"{name}/mean"] for name in metrics] == approx([row[one] for one in STARDIST.values()])


def test_hover_nets_aji_and_panoptic_quality(data):
    columns = {"aji": "aji", "instance_f1": "rq", "sq": "sq", "pq": "pq"}
    assert_reproduced(data, table(data, "instances_aji"), columns, metrics=list(columns))


def test_panoptica(data):
    columns = {"instance_tp": "tp", "instance_fp": "fp", "instance_f1": "rq", "sq": "sq", "instance_dice": "sq_dsc"}
    options = {"metrics": list(columns), "matching": "greedy", "match_iou": 0.5}
    assert_reproduced(data, table(data, "instances_panoptica"), columns, **options)


@pytest.mark.parametrize(
    ("preset", "name", "columns"),
    [
        (
            "isles22",
            "isles22",
            {
                "absolute_volume_error": "volume_difference_ml",
                "count_error": "count_difference",
                "lesion_f1": "lesion_f1",
            },
        ),
        ("autopet3", "autopet", {"fp_volume": "fp_volume_ml", "fn_volume": "fn_volume_ml"}),
    ],
)
def test_presets_of_one_mask(data, preset, name, columns):
    assert_reproduced(data, table(data, name), {"dice": "dice"} | columns, preset=preset)


def test_isles_2024_but_with_the_true_dice_where_no_lesion_is_matched(data):
    expected = table(data, "isles24")
    true_dice = table(data, "isles22")["dice"]
    is_wrong = ~np.isclose(expected["dice"], true_dice)
    assert expected[is_wrong][["dice", "lesion_f1"]].drop_duplicates().values.tolist() == [[0, 0]]
    columns = {"dice": "dice", "count_error": "count_difference", "instance_f1": "lesion_f1"}
    assert_reproduced(data, expected.assign(dice=true_dice), columns, preset="isles24")


def test_cc_dice(data):
    assert_reproduced(data, table(data, "cc_dice"), {"cc_dice": "cc_dice"}, metrics="cc_dice", both_empty="perfect")


@pytest.mark.parametrize("least_iou", [None, 0.5])
def test_picai(data, least_iou):
    folder = data / "generated/detection"
    options = {"preset": "picai", "threshold": 0.5, "match_iou": least_iou}
    report = evaluate_files(folder / "probability", folder / "reference", **options)
    summaries = table(data, "picai_summary").query("candidates == 'above_0.5' and spare_hits_ignored")
    expected = summaries[summaries["min_iou"] == (least_iou or 0.1)].iloc[0]
    found = [report.scalars[f"{name}/mean"] for name in ("lesion_ap", "case_auc", "detection_score", "froc")]
    assert found == approx([*expected[["ap", "case_auroc", "score"]], expected.filter(like="sens_at").mean()])
    if least_iou:
        return

    objects = report.objects
    lesions = table(data, "picai_lesions")
    found = [objects["case"], objects["status"] != "false", objects["confidence"].fillna(0).round(9), objects["iou"]]
    listed = [lesions[column] for column in ("case", "is_lesion", "confidence", "iou")]
    for own, theirs in zip(sorted(zip(*found, strict=True)), sorted(zip(*listed, strict=True)), strict=True):
        assert own == approx(theirs)
    steps = table(data, "picai_froc")[:-1]
    curve = report.curves["froc"].round({"threshold": 9}).set_index("threshold").loc[steps["threshold"]]
    np.testing.assert_allclose(curve[["fp_per_case", "sensitivity"]], steps[["fp_per_case", "sensitivity"]], atol=1e-6)


@pytest.mark.parametrize(("preset", "name"), [("brats2026-gli", "brats2026_gli"), ("brats2026-met", "brats2026_mets")])
def test_brats_2026(data, preset, name):
    """The scorer's two faults are repeated here, by giving it the spacings that it used."""
    by_size = {"large_instance_f1": "large_instance_f1", "small_instance_f1": "small_instance_f1"}
    for (dataset, case), rows in table(data, name).groupby(["dataset", "case"]):
        if dataset == "brain_mets":
            pred, reference, spacing = read_case(data, dataset, case)
        else:
            folder = data / "generated" / dataset
            pred, spacing = read_volume(folder / f"prediction/{case}.nii.gz")
            reference, _ = read_volume(folder / f"reference/{case}.nii.gz")
        for columns, options in [
            (BRATS | (by_size if preset.endswith("met") else {}), {"spacing": spacing}),
            (BRATS_DISTANCES, {"spacing": spacing[::-1]}),
            ({"hd95": "global_hd95", "nsd": "global_nsd"}, {"spacing": 1, "tolerance": 0.5}),
        ]:
            found = evaluate(pred[None], reference[None], preset=preset, **options).cases.set_index("class")
            np.testing.assert_allclose(found.loc[rows["class"], list(columns)], rows[list(columns.values())], atol=1e-5)
