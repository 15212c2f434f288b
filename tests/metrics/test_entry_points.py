"""Objects through the callback, the metric classes, files and the command, and the table of them."""

import brute
import brute_objects
import lightning.pytorch as L
import nibabel
import numpy as np
import pandas as pd
import pytest
import scenes
import tifffile
import torch
from monai.data import MetaTensor
from pytest import approx
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.utils.data import DataLoader

from seg_lightning_metrics import (
    InputError,
    Report,
    SegmentationCallback,
    SegmentationMetrics,
    evaluate,
    evaluate_files,
)
from seg_lightning_metrics.cli import main
from seg_lightning_metrics.report.html import page_tables

IDS = {"instances": "ids", "classes": ["cell"], "metrics": "dice pq aji instance_hd95 cell_ap_pooled cc_dice"}
NAMES = ["a", "b", "c"]
AFFINE = np.array([[0, -0.5, 0, 10], [0.8, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def id_maps(shape):
    cases = [brute_objects.cells(seed, shape, count=14, ids=2**31 - 1) for seed in range(3)]
    return np.array(cases).swapaxes(0, 1)


def validate(items, **options):
    callback = SegmentationCallback(**options)
    L.Trainer(callbacks=[callback], **scenes.BARE).validate(scenes.Module(), DataLoader(items, 2), verbose=False)
    return callback.report


def as_items(pred, reference):
    cases = zip(pred, reference, NAMES, strict=True)
    return [{"image": torch.tensor(own), "label": torch.tensor(true), "case_id": name} for own, true, name in cases]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(20, 31), (5, 12, 17)])
def test_the_callback_scores_and_saves_id_maps(shape, tmp_path):
    pred, reference = id_maps(shape)
    reference[..., :3] = -1
    options = IDS | {"ignore_index": -1}
    report = validate(as_items(pred, reference), save_predictions=tmp_path / "saved", **options)
    brute.assert_same_report(report, evaluate(pred, reference, case_id=NAMES, **options))
    for name, ids in zip(NAMES, pred, strict=True):
        (path,) = (tmp_path / "saved").glob(f"{name}.*")
        np.testing.assert_array_equal(tifffile.imread(path) if ids.ndim == 2 else nibabel.load(path).dataobj, ids)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ids", "scores"])
def test_stacked_slices_have_the_objects_of_the_volume(kind):
    if kind == "ids":
        pred, reference = id_maps((5, 12, 17))
        options = IDS
    else:
        pred, reference = brute_objects.lesion_probabilities(3, 3, (5, 30, 37))
        options = {"metrics": "lesion_ap froc instance_f1", "match_iou": 0.1, "pred_type": "probabilities"}
    slices = [
        item | {"image": item["image"][None, index], "label": item["label"][None, index], "slice": index}
        for item in as_items(pred, reference)
        for index in range(5)
    ]
    expected = evaluate(pred[:, None], reference[:, None], case_id=NAMES, **options)
    assert len(expected.objects) > 5
    brute.assert_same_report(validate(slices[::-1], slice_key="slice", **options), expected, rtol=1e-12)


def test_the_metric_class_pools_over_its_updates():
    probabilities, references = brute_objects.lesion_probabilities(0, 9, (6, 14, 17))
    metric = SegmentationMetrics(preset="picai", threshold=0.5)
    for pred, target in zip(torch.tensor(probabilities).split(2), torch.tensor(references).split(2), strict=True):
        metric.update(pred[:, None], target[:, None])
    expected = evaluate(probabilities[:, None], references[:, None], preset="picai", threshold=0.5)
    brute.assert_same_report(metric.report(), expected)
    assert metric.compute()["lesion_ap/mean"].item() == approx(expected.scalars["lesion_ap/mean"])


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "dtype"), [(".tif", np.uint32), (".nii.gz", np.int32), (".npy", np.int64)])
def test_the_command_scores_folders_of_id_maps(suffix, dtype, tmp_path):
    sides = id_maps((20, 31))
    for side, cases in zip(("pred", "reference"), sides.astype(dtype), strict=True):
        (tmp_path / side).mkdir()
        for name, ids in zip(NAMES, cases, strict=True):
            path = tmp_path / side / f"{name}{suffix}"
            if suffix == ".nii.gz":
                nibabel.save(nibabel.Nifti1Image(ids.T, np.eye(4)), path)
            else:
                {".tif": tifffile.imwrite, ".npy": np.save}[suffix](path, ids)
    flags = [
        "--instances",
        "ids",
        "--metrics",
        "cell_ap,aji",
        "--match-iou",
        "0.3,0.5",
        "--out",
        tmp_path / "report",
    ]
    assert main(list(map(str, ["evaluate", tmp_path / "pred", tmp_path / "reference", *flags]))) == 0
    expected = evaluate(*sides, instances="ids", metrics="cell_ap aji", match_iou=[0.3, 0.5])
    assert Report.load(tmp_path / "report").scalars == expected.scalars
    assert pd.read_csv(tmp_path / "report/objects.csv")["id"].tolist() == expected.objects["id"].tolist()


def lesions():
    """In (x, y, z): one found, one missed and one false."""
    reference = np.zeros((20, 14, 6), np.uint8)
    reference[2:6, 3:5, 1:3] = 1
    reference[12:15, 9, 4] = 1
    probabilities = np.zeros(reference.shape, np.float32)
    probabilities[2:5, 3:5, 1:3] = 0.75
    probabilities[2, 3, 1] = 0.875
    probabilities[18, 1, 0] = 0.625
    return probabilities, reference


@pytest.mark.parametrize("source", ["files", "tensors"])
def test_the_table_has_each_lesions_size_place_and_scores(source, tmp_path):
    sides = lesions()
    metrics = ["instance_hd95", "instance_nsd", "lesion_f1"]
    if source == "files":
        paths = [tmp_path / "pred.nii", tmp_path / "reference.nii"]
        for values, path in zip(sides, paths, strict=True):
            nibabel.save(nibabel.Nifti1Image(values, AFFINE), path)
        report = evaluate_files(*paths, metrics=metrics)
    else:
        report = evaluate(*([MetaTensor(values[None], affine=AFFINE)] for values in sides), metrics=metrics)
    objects = report.objects
    assert objects.attrs == {"volume_unit": "mL", "matched_as": "instance_hd95"}
    assert objects["status"].tolist() == ["found", "missed", "false"]
    assert objects["volume"].tolist() == approx(np.array([16, 3, 1]) * 1.2 / 1000)
    centres = [*ndimage.center_of_mass(sides[1], ndimage.label(sides[1])[0], [1, 2]), (18, 1, 0)]
    np.testing.assert_allclose(objects[["centre_i", "centre_j", "centre_k"]], centres, atol=1e-6)
    positions = nibabel.affines.apply_affine(AFFINE, centres)
    np.testing.assert_allclose(objects[["centre_x", "centre_y", "centre_z"]], positions, atol=1e-5)
    found = brute.scores(sides[0][:9] > 0, sides[1][:9] > 0, (0.8, 0.5, 3))
    expected = [[*(found[name] for name in ("iou", "dice", "hd95", "nsd")), 0.875], [0, 0] + [np.nan] * 3]
    expected.append([0, 0, np.nan, np.nan, 0.625])
    np.testing.assert_allclose(objects[["iou", "dice", "hd95", "nsd", "confidence"]], expected, rtol=1e-6)


def test_the_table_follows_the_first_metric_and_a_selection():
    pred = np.array([[[1, 0, 1, 0, 0, 0, 0, 2]], [[0, 0, 0, 0, 2, 2, 0, 0]]])
    reference = np.array([[[1, 1, 1, 0, 0, 0, 0, 0]], [[0, 0, 0, 0, 2, 2, 0, 0]]])
    report = evaluate(pred, reference, metrics="dice lesion_f1 pq")
    assert report.objects["status"].tolist() == ["found", "false", "found"]
    assert report.select(metrics="pq", classes="1").objects["status"].tolist() == ["missed", "false", "false"]
    assert report.select(cases="1").objects[["case", "class", "status"]].values.tolist() == [["1", "2", "found"]]
    assert report.select(metrics="dice").objects.empty
    assert evaluate(0 * pred, 0 * pred, metrics="pq").objects.empty


@pytest.mark.slow
def test_saving_removes_the_objects_of_an_earlier_report_but_no_other_file(tmp_path):
    table = evaluate([[[1]]], [[[1]]], metrics="pq").save(tmp_path) / "objects.csv"
    assert table.exists()
    report = evaluate([[[1]]], [[[1]]], metrics="dice")
    report.save(tmp_path)
    assert not table.exists()
    table.write_text("a user's own")
    report.save(tmp_path)
    assert table.exists()


def test_reports_that_list_other_things_about_objects_merge():
    pred, reference = id_maps((20, 31))
    first = evaluate(pred[:1], reference[:1], case_id="a", instances="ids", metrics="dice pq instance_hd95")
    second = evaluate(pred[1:2], reference[1:2], case_id="b", instances="ids", metrics="dice pq")
    third = evaluate(pred[2:], reference[2:], case_id="c", instances="ids", metrics="dice sq", match_iou=[0.1, 0.2])
    assert len(Report.merge([first, second]).objects) == len(first.objects) + len(second.objects)
    merged = Report.merge([first, third])
    assert merged.objects.empty
    assert any("the table of objects is left out" in note for note in merged.notes)


def test_post_processing_follows_the_connectivity_and_refuses_to_reshape_ids():
    pred = np.array([[[1, 1, 0], [0, 0, 1]]])
    options = {"metrics": "tp", "postprocess": "largest_component"}
    assert evaluate(pred, pred, **options).scalars["tp/1"] == 3
    across_faces = evaluate(pred, pred, connectivity=4, **options)
    assert across_faces.scalars["tp/1"] == 2
    assert across_faces.results.methods[0].endswith("These components are 4-connected.")
    assert evaluate(0.0 * pred, pred, instances="ids", **options).scalars["tp/1"] == 0
    with pytest.raises(InputError, match="the prediction is a map of ids"):
        evaluate(pred, pred, instances="ids", **options)


def without_small_cells(pred, least_voxels):
    cleaned = pred.copy()
    for id_map in cleaned:
        ids, sizes = np.unique(id_map, return_counts=True)
        id_map[np.isin(id_map, ids[sizes < least_voxels])] = 0
    assert 0 < np.count_nonzero(cleaned) < np.count_nonzero(pred)
    return cleaned


@pytest.mark.parametrize("options", [{}, {"ignore_index": 5}, {"include_background": True}])
@pytest.mark.parametrize("order", ["C", "F"])
def test_small_cells_are_removed_whole_even_where_they_touch_others(options, order, backend):
    pred, reference = id_maps((20, 71))
    if "ignore_index" in options:  # it cuts through cells, whose whole size must still decide
        reference[:, 8:12] = 5
    options = IDS | {"spacing": (0.5, 3)} | options
    steps = [{"remove_small": 30}, {"remove_small": 3}]
    found = evaluate(np.array(pred, order=order), reference, postprocess=steps, backend=backend, **options)
    expected = evaluate(without_small_cells(pred, 20), reference, **options)
    assert found.scalars == approx(expected.scalars)
    pd.testing.assert_frame_equal(found.objects, expected.objects)
    assert "objects of less than 30 mm³" in found.results.methods[0]


@pytest.mark.slow
def test_stacked_ids_are_cleaned_as_a_volume_and_saved_so(tmp_path):
    pred, reference = id_maps((5, 20, 31))[:, :1]
    slices = [{"image": pred[0, z], "label": reference[0, z], "case_id": "a", "slice": z} for z in range(5)]
    report = validate(slices, slice_key="slice", postprocess={"remove_small": 60}, save_predictions="saved", **IDS)
    cleaned = without_small_cells(pred, 60)
    assert report.scalars == approx(evaluate(cleaned, reference, **IDS).scalars)
    (path,) = (tmp_path / "saved").rglob("a.*")
    np.testing.assert_array_equal(nibabel.load(path).get_fdata(), cleaned[0])


def separate_cells():
    """Six cells as ids, and the same as a mask of 0 and 1 with a speck."""
    ids = np.zeros((1, 9, 31), np.uint8)
    for cell in range(6):
        ids[0, 1:4, 5 * cell : 5 * cell + 3] = cell + 1
    mask = (ids > 0).astype(np.uint8)
    mask[0, 7, 7] = 1
    return ids, mask


def test_remove_small_does_not_take_a_mask_for_one_large_id():
    ids, mask = separate_cells()
    options = {"instances": "ids", "metrics": "dice", "postprocess": {"remove_small": 5}}
    with pytest.raises(InputError, match="looks like a mask"):
        evaluate(mask, ids, **options)
    assert evaluate(mask > 0, ids, **options).scalars["dice/1"] == 1


@pytest.mark.parametrize(
    ("label", "more"),
    [(np.uint8(1), {}), (np.uint8(255), {}), (np.float32(1), {}), (np.uint8(255), {"pred_labels": {255: 1}})],
)
def test_a_threshold_lets_a_file_with_a_mask_stand_beside_ids(tmp_path, label, more):
    ids, mask = separate_cells()
    for folder, values in (("ref", ids), ("pred", mask * label)):
        (tmp_path / folder).mkdir()
        tifffile.imwrite(tmp_path / folder / "a.tif", values[0])
    options = {"instances": "ids", "metrics": "instance_f1", "connectivity": 4}
    with pytest.raises(InputError, match="holds several ids. Leave `threshold` out"):
        evaluate_files("ref", "ref", threshold=0.5, **options)
    with pytest.raises(InputError, match="looks like a mask.*threshold=0.5"):
        evaluate_files("pred", "ref", **options)
    report = evaluate_files("pred", "ref", threshold=0.5, **options, **more)
    assert report.scalars["instance_f1/1"] == approx(12 / 13)
    assert report.results.methods[-1].endswith("which hold no ids, objects are 4-connected components.")
    assert "components" not in " ".join(evaluate_files("ref", "ref", **options).results.methods)
    assert "Distances" not in repr(report)


@pytest.mark.parametrize("degrees", range(10))
def test_a_lesion_of_exactly_the_limit_does_not_depend_on_the_scans_rotation(tmp_path, degrees):
    reference = np.zeros((8, 9, 12), np.uint8)
    reference[1:4, 1:4, 1:4] = reference[6, 7, 9:11] = 1
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", [degrees, 2 * degrees], degrees=True).as_matrix()
    (tmp_path / "ref").mkdir()
    nibabel.save(nibabel.Nifti1Image(reference, affine), tmp_path / "ref" / "a.nii")
    assert evaluate_files("ref", "ref", metrics="lesion_tp", lesion_min_volume=2).scalars["lesion_tp/1"] == 1
    assert evaluate_files("ref", "ref", metrics="dice", postprocess={"remove_small": 2}).scalars["dice/1"] == 1
    sizes = page_tables.lesions_by_size(evaluate_files("ref", "ref", metrics="lesion_tp"))
    assert sizes[1][1].startswith("0.002 to")


@pytest.mark.slow
def test_first_slices_of_only_0_and_1_are_still_scores():
    pred = np.zeros((4, 1, 3, 9))
    pred[1, 0, 0, :2] = 1
    pred[3, 0, 0, 4:6] = 0.8
    pred[3, 0, 2, 8] = 0.6
    ids = 7 * (pred == 1) + 9 * (pred == 0.8)
    slices = [{"image": pred[z], "label": ids[z], "case_id": "a", "slice": z} for z in range(4)]
    report = validate(slices, slice_key="slice", instances="ids", metrics="lesion_ap instance_tp")
    assert [report.scalars["lesion_ap/1"], report.scalars["instance_tp/1"]] == [1, 2]


def test_pooled_scores_of_no_cases_are_undefined():
    metrics = "lesion_ap pq_pooled lesion_f1_pooled instance_hd95_pooled cc_dice_pooled"
    scalars = SegmentationMetrics(metrics=metrics).report().scalars
    assert scalars.pop("cases") == 0
    assert np.isnan(list(scalars.values())).all()


def test_the_table_takes_2d_and_3d_cases_together():
    cases = [MetaTensor(np.ones((1, *shape), int), affine=np.diag([2.0, 2, 2, 1])) for shape in ((2, 3), (2, 3, 4))]
    objects = evaluate(cases, cases, metrics="pq").objects
    assert (objects["volume"].tolist(), objects.attrs["volume_unit"]) == ([6 * 4, 24 * 8], "mm³ (mm² in 2D)")
    with pytest.raises(InputError, match="Some cases are 2D and some 3D"):
        evaluate(cases, cases, metrics="reference_volume")
