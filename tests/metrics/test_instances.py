"""Matching and the scores of objects, against brute force and against worked examples."""

import brute
import brute_objects
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linear_sum_assignment

from seg_lightning_metrics import InputError, compare, evaluate
from seg_lightning_metrics.kernels.cpu.distances import object_distances
from seg_lightning_metrics.kernels.objects import optimal_pairs

seeds = st.integers(0, 2**16)
shapes = st.sampled_from([(23, 70), (6, 11, 17), (1, 19, 33)])


def scores(pred, reference, **options):
    return evaluate(pred[None], reference[None], spatial_dims=reference.ndim, **options).cases.iloc[0, 2:].to_dict()


@given(seed=seeds, density=st.sampled_from([0.05, 0.2, 0.9]), tied=st.booleans())
def test_the_sparse_assignment_is_as_good_as_scipys(seed, density, tied):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 40, 2)
    gains = (random.integers(1, 4, shape) if tied else random.random(shape)) * (random.random(shape) < density)
    rows, columns = gains.nonzero()
    chosen = optimal_pairs(rows, columns, gains[rows, columns].astype(float))
    assert len(set(rows[chosen])) == len(set(columns[chosen])) == chosen.sum()
    assert gains[rows, columns][chosen].sum() == approx(gains[linear_sum_assignment(gains, maximize=True)].sum())


@given(
    seed=seeds,
    shape=shapes,
    least=st.sampled_from([0, 0.1, 0.3, 0.5, 0.7]),
    rule=st.sampled_from(["optimal", "greedy", "dice"]),
)
def test_id_maps_against_brute_force(seed, shape, least, rule):
    pred, reference = brute_objects.cells(seed, shape, count=9, ids=2**31)
    iou = brute_objects.iou_table(*map(brute_objects.masks_of, (reference, pred)))
    assume(rule == "greedy" or len(np.unique(iou[iou > 0])) == np.count_nonzero(iou))  # ties may go either way
    spacing = np.random.default_rng(seed).uniform(0.5, 2, len(shape))
    expected = brute_objects.instance_scores(pred, reference, spacing, least, rule, missing=99)
    options = {"match_iou": least, "matching": rule, "tolerance": 1.3, "missing_distance": 99, "spacing": spacing}
    assert scores(pred, reference, instances="ids", metrics=list(expected), **options) == approx(expected)
    expected = brute_objects.component_scores(pred, reference)
    assert scores(pred, reference, instances="ids", metrics=list(expected)) == approx(expected)


@given(seed=seeds, shape=shapes, connectivity=st.sampled_from([6, 18, 26]), order=st.sampled_from("CF"))
def test_components_against_brute_force(seed, shape, connectivity, order):
    random = np.random.default_rng(seed)
    reference = random.random(shape) < 0.06
    pred = (reference & (random.random(shape) < 0.8)) | (random.random(shape) < random.choice([0.01, 0.1]))
    id_maps = [brute_objects.components(mask, connectivity) for mask in (pred, reference)]
    expected = brute_objects.instance_scores(*id_maps, np.ones(len(shape)), 0.2, "greedy", missing=99)
    expected |= brute_objects.component_scores(*id_maps)
    options = {"match_iou": 0.2, "matching": "greedy", "tolerance": 1.3, "missing_distance": 99}
    masks = [np.asarray(mask, order=order) for mask in (pred, reference)]
    assert scores(*masks, metrics=list(expected), connectivity=connectivity, **options) == approx(expected)


def test_a_list_of_levels_gives_the_mean_over_them():
    pred, reference = brute_objects.cells(1, (40, 70), count=30)
    levels = [0.6, 0.05, 0.3]
    options = {"instances": "ids", "metrics": "instance_tp cell_ap sq instance_hd95 instance_nsd"}
    each = [list(scores(pred, reference, match_iou=level, **options).values()) for level in levels]
    assert list(scores(pred, reference, match_iou=levels, **options).values()) == approx(np.mean(each, axis=0))


def test_a_level_is_inclusive_but_the_default_is_not():
    pred, reference = np.array([[[1, 1, 0, 0, 0, 1, 1, 1, 0, 0]], [[1, 1, 1, 1, 0, 1, 1, 1, 1, 1]]])
    assert scores(pred, reference, metrics="instance_tp")["instance_tp"] == 1
    assert scores(pred, reference, metrics="instance_tp", match_iou=0.5)["instance_tp"] == 2
    levels = np.arange(0.5, 0.61, 0.05)
    assert levels[-1] > 3 / 5
    assert scores(pred, reference, metrics="instance_tp", match_iou=levels)["instance_tp"] == approx(4 / 3)


def test_touching_cells_are_told_apart_only_by_their_ids():
    reference = np.array([[7, 7, 7, 2**31, 2**31, 2**31]])
    pred = np.array([[1, 1, 1, 1, 1, 1]])
    assert scores(pred, reference, metrics="dice pq", instances="ids") == {"dice": 1, "pq": 0}
    assert scores(pred, reference > 0, metrics="pq") == {"pq": 1}


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.uint32, np.uint64, np.float32, torch.int64])
def test_ids_of_any_type_and_back_end(dtype, backend):
    id_maps = brute_objects.cells(0, (5, 14, 19), count=12, ids=255)
    options = {"instances": "ids", "metrics": "dice pq aji instance_hd95"}
    typed = [torch.tensor(ids) if dtype is torch.int64 else np.asfortranarray(ids, dtype) for ids in id_maps]
    assert scores(*typed, backend=backend, **options) == approx(scores(*id_maps, **options))


def test_the_objects_of_scores_are_components_even_beside_ids():
    reference = np.array([[5, 5, 0, 9, 9, 8, 8]])
    logits = np.array([[[2.5, 3, -4, 1, 1, 1, -1]]])
    found = scores(logits, reference, instances="ids", metrics="instance_tp instance_fp instance_fn")
    assert list(found.values()) == [2, 0, 1]


@pytest.mark.parametrize("ignore", [-1, 1, 65535])
def test_ignored_voxels_are_in_no_object(ignore):
    pred, reference = (ids * 2 for ids in brute_objects.cells(2, (30, 41), count=15))
    options = {"instances": "ids", "metrics": "dice tn pq aji count_error"}
    expected = scores(pred[:, :25], reference[:, :25], **options)
    reference[:, 25:] = ignore
    assert scores(pred, reference, ignore_index=ignore, **options) == approx(expected)


@pytest.mark.parametrize(
    ("pred", "options", "message"),
    [
        ([[-1, 3]], {"instances": "ids"}, "holds the id -1.*ignore_index"),
        (np.float32([[2**24, 3]]), {"instances": "ids"}, "float32, which rounds them"),
        ([[2.5, 3]], {"instances": "ids"}, "nearest neighbours"),
        ([[np.nan, 3]], {"instances": "ids", "pred_type": "labels"}, "NaN"),
        ([[1, 1]], {"instances": "ids", "classes": ["background", "a", "b"]}, "all objects are one class"),
        ([[1, 1]], {"instances": "ids", "metrics": "lesion_f1"}, "use instance_f1"),
        ([[1, 1]], {"match_iou": 50, "metrics": "pq"}, "from 0 to 1"),
        ([[1, 1]], {"match_iou": [], "metrics": "pq"}, "from 0 to 1"),
        ([[1, 1]], {"connectivity": 3, "metrics": "pq"}, "connectivity=3 is not valid"),
        ([[70_000, 1]], {"metrics": "pq"}, "instances='ids'"),
    ],
)
def test_bad_input_is_refused_with_the_remedy(pred, options, message):
    with pytest.raises(InputError, match=message):
        scores(np.asarray(pred), np.array([[1, 1]]), **options)


def test_the_connectivities_of_2d_are_refused_in_3d():
    diagonal = np.eye(3, dtype=bool)
    assert scores(diagonal, diagonal, metrics="instance_tp", connectivity=4) == {"instance_tp": 3}
    assert scores(diagonal, diagonal, metrics="instance_tp", connectivity=8) == {"instance_tp": 1}
    assert scores(diagonal, diagonal, metrics="instance_tp", connectivity="4") == {"instance_tp": 3}  # quoted in YAML
    with pytest.raises(InputError, match="connectivity=8 is for 2D images"):
        scores(np.stack([diagonal] * 2), np.stack([diagonal] * 2), metrics="pq", connectivity=8)


@pytest.mark.parametrize(
    ("pred", "reference", "expected"),
    [
        ([0, 0, 0], [1, 1, 0], [0, 0, 0, 0, 9, 0, 0, 2, 0]),
        ([1, 1, 0], [0, 0, 0], [0, np.nan, 0, 0, 9, 0, 2, np.nan, 0]),
        ([1, 0, 0], [0, 0, 1], [0, 0, 0, 0, 9, 0, 1, 1, 0]),
        ([0, 0, 0], [0, 0, 0], [np.nan] * 6 + [0, np.nan, np.nan]),
    ],
    ids=["miss", "spurious", "no pair", "both empty"],
)
def test_the_rules_for_empty_masks(pred, reference, expected):
    metrics = "instance_precision instance_recall sq instance_dice instance_hd95 aji fp_volume fn_volume cc_dice"
    found = scores(np.array([pred]), np.array([reference]), metrics=metrics, missing_distance=9)
    assert list(found.values()) == approx(expected, nan_ok=True)


def test_a_tolerance_of_one_voxel_follows_each_cases_spacing(backend):
    target = np.stack([brute.blobs(seed, (7, 10), classes=2) for seed in (0, 1)])
    pred = np.roll(target, 1, axis=2)
    spacings = [(0.6, 0.9), (2, 1.4)]
    options = {"metrics": "nsd hd95 assd instance_nsd"}
    together = evaluate(pred, target, spacing=spacings, tolerance="voxel", backend=backend, **options)
    for case, spacing in enumerate(spacings):
        expected = scores(pred[case], target[case], spacing=spacing, tolerance=min(spacing), **options)
        assert together.cases.iloc[case, 2:].to_dict() == approx(expected)
    assert together.protocol["tolerance"] == "voxel"


@pytest.mark.parametrize("options", [{"match_iou": 0.3}, {"connectivity": 6}, {"empty_reference": "skip"}])
def test_reports_of_other_rules_are_not_compared(options):
    masks = np.ones((2, 1, 3), int)
    with pytest.raises(InputError, match=f"differ in {next(iter(options))}"):
        compare(evaluate(masks, masks, metrics="pq"), evaluate(masks, masks, metrics="pq", **options))


@pytest.mark.parametrize(("in_2d", "in_3d"), [(4, 6), (8, 26)])
def test_both_names_of_a_connectivity_are_compared(in_2d, in_3d):
    masks = np.eye(3, 4, dtype=int)[None]
    reports = [evaluate(masks, masks, metrics="instance_tp", connectivity=name) for name in (in_2d, in_3d)]
    assert compare(*reports)["difference"].tolist() == [0, 0]


def test_large_volume_applies_to_the_f1_by_size_beside_means_of_matched_pairs():
    reference = np.array([[1, 1, 1, 0, 1]])
    pred = np.array([[1, 1, 1, 0, 0]])
    found = scores(pred, reference, metrics="instance_dice large_instance_f1 small_instance_f1", large_volume=3)
    assert found == {"instance_dice": 1, "large_instance_f1": 1, "small_instance_f1": 0}


@pytest.mark.slow
@pytest.mark.parametrize("convention", ["monai", "medpy", "deepmind", "simpleitk"])
@pytest.mark.parametrize(("shape", "density"), [((30, 41, 70), 0.3), ((30, 41, 70), 0.11), ((190, 230), 0.43)])
def test_lesions_in_noise_score_as_if_each_were_measured_alone(monkeypatch, convention, shape, density):
    random = np.random.default_rng(0)
    reference = brute.blobs(0, shape, classes=25, smoothness=1.5) == 1
    pred = random.random(shape) < density
    options = {"metrics": "lesion_hd95", "spacing": random.uniform(0.5, 2, len(shape)), "convention": convention}
    monkeypatch.setattr(object_distances, "_SPANS_WORTH_SHARING", 100)
    shared = evaluate(pred[None], reference[None], **options).objects
    monkeypatch.setattr(object_distances, "_SPANS_WORTH_SHARING", np.inf)
    alone = evaluate(pred[None], reference[None], **options).objects
    assert shared["hd95"].count() > 20
    np.testing.assert_allclose(shared["hd95"], alone["hd95"], rtol=1e-12)


@pytest.mark.slow
def test_a_slide_of_100_000_cells_in_one_chain_of_overlaps():
    """A table of all pairs would take 80 GB."""
    ids = np.random.default_rng(0).choice(2**31 - 1, (250, 400), replace=False) + 1
    reference = ids.repeat(6, axis=0).repeat(6, axis=1)
    pred = np.roll(reference, (1, 2), axis=(0, 1))
    found = scores(pred, reference, instances="ids", metrics="instance_tp sq", match_iou=0.01)
    assert found == approx({"instance_tp": 100_000, "sq": 20 / 52})


GRID_OF_CELLS = np.kron(np.arange(1, 10).reshape(3, 3), [[1, 0], [0, 0]])


def test_a_mask_beside_ids_has_components_if_it_is_boolean_and_is_else_refused():
    mask = GRID_OF_CELLS > 0
    options = {"instances": "ids", "metrics": "pq"}
    assert scores(mask, GRID_OF_CELLS, **options) == scores(GRID_OF_CELLS, mask, **options) == {"pq": 1}
    for values in (1 * mask, 255 * mask, 1.0 * mask):
        with pytest.raises(InputError, match="Case 0: The prediction has only the id .*, in 9 separate parts"):
            scores(values, GRID_OF_CELLS, **options)


def test_a_predicted_id_may_equal_the_ignore_label():
    reference = GRID_OF_CELLS + 10 * (GRID_OF_CELLS > 0)
    reference[-1] = 5
    assert scores(GRID_OF_CELLS, reference, instances="ids", ignore_index=5, metrics="pq") == {"pq": 1}


def test_id_maps_that_are_read_as_classes_get_a_note():
    reference = np.arange(1, 13).reshape(1, 3, 4)
    assert "set instances='ids'" in evaluate(reference[..., ::-1], reference, metrics="pq").notes[0]
    assert not evaluate(reference, reference, metrics="pq").notes


def test_a_negative_value_does_not_turn_ids_into_logits():
    with pytest.raises(InputError, match="holds the id -1"):
        evaluate([[[[-1.0, 2, 1]]]], [[[[0, 1, 2]]]], instances="ids", metrics="pq")


def test_no_overlap_is_a_miss_only_for_surfaces():
    options = {"metrics": "hd centre_distance", "no_overlap": "miss", "missing_distance": 99}
    assert scores(np.array([[1, 0, 0]]), np.array([[0, 0, 1]]), **options) == {"hd": 99, "centre_distance": 2}
