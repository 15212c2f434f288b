"""Seeded random cases against brute force, and forms of one input that must all score alike."""

import brute
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import ndimage

from seg_lightning_metrics import evaluate
from seg_lightning_metrics.metrics import METRICS, find_metric

pytestmark = pytest.mark.filterwarnings("ignore:.*none of the chosen metrics reads")  # all metrics get the same options

GEOMETRIC = ["dice", "iou", "hd", "hd95", "hd50", "assd", "masd", "ahd", "nsd"]
EVERY_METRIC = [
    {"hdNN": "hd90", "f<beta>": "f2"}.get(name, name) for name, metric in METRICS.items() if metric.built_in
]

# Noise meets every lesion, and all of it is then part of one.
COUNTS_THAT_NOISE_KEEPS = ["lesion_tp", "lesion_fp", "lesion_fn", "lesion_precision", "lesion_recall", "lesion_f1"]
COUNTS_THAT_NOISE_KEEPS += ["fn_volume"]
NEED_A_HEALTHY_CASE = ["case_auc", "detection_score"]


def assert_like_brute_force(pred, target, spacing, metrics, backend, convention="monai", tolerance=1.3):
    options = {"convention": convention, "tolerance": tolerance, "backend": backend, "spatial_dims": len(spacing)}
    report = evaluate(pred[None], target[None], spacing=spacing, metrics=metrics, **options)
    for row in report.cases.to_dict("records"):
        masks = pred == int(row["class"]), target == int(row["class"])
        if all(mask.any() for mask in masks):
            expected = brute.scores(*masks, spacing, convention, tolerance)
            assert [row[name] for name in metrics] == approx(
                [expected[name] for name in metrics], rel=1e-9 if backend == "cpu" else 1e-6
            )
        else:
            assert row.get("dice", 0) == 0 or not any(mask.any() for mask in masks)


def test_small_random_cases(backend):
    @settings(max_examples=150 if backend == "cpu" or torch.cuda.is_available() else 12)
    @given(
        shape=st.one_of(
            st.tuples(st.integers(1, 12), st.sampled_from([1, 5, 51, 52, 63, 64, 65, 130])),
            st.tuples(st.integers(1, 5), st.integers(1, 7), st.sampled_from([1, 3, 20, 64, 66])),
        ),
        seed=st.integers(0, 2**16),
        density=st.sampled_from([0.02, 0.2, 0.9]),
        metrics=st.lists(st.sampled_from(GEOMETRIC), min_size=1, max_size=4, unique=True),
        convention=st.sampled_from(["monai", "medpy", "simpleitk"]),
    )
    def check(shape, seed, density, metrics, convention):
        random = np.random.default_rng(seed)
        pred, target = random.integers(1, 3, (2, *shape)) * (random.random((2, *shape)) < density)
        assert_like_brute_force(pred, target, random.uniform(0.3, 4, len(shape)), metrics, backend, convention)

    check()


def large_scene(kind, random):
    z, y, x = np.ogrid[:50, :70, :90]
    ball = (z - 24) ** 2 + (y - 33) ** 2 + (x - 46) ** 2
    return {
        "concentric": (ball < 8**2, ball < 23**2),
        "far apart": (np.roll(ball < 12**2, -30, 2), np.roll(ball < 10**2, 30, 2)),
        "noise around an organ": (random.random(ball.shape) < 0.3, ball < 9**2),
        "stray islands": ((ball < 15**2) | (random.random(ball.shape) < 4e-4), np.roll(ball < 15**2, 2, 1)),
        "blobs": tuple(brute.blobs(seed, ball.shape, 6, 4) for seed in (1, 2)),
        "slide": tuple(brute.blobs(seed, (300, 1100), 9, 25) for seed in (3, 4)),
    }[kind]


@pytest.mark.parametrize("metrics", [["hd95"], ["hd"], ["hd50", "hd95", "nsd"], ["nsd"], GEOMETRIC], ids="+".join)
@pytest.mark.parametrize(
    "kind", ["concentric", "far apart", "noise around an organ", "stray islands", "blobs", "slide"]
)
@pytest.mark.slow
def test_distances_that_need_the_tree(fast_backend, kind, metrics):
    """Each set of metrics lets the search skip other points."""
    random = np.random.default_rng(0)
    pred, target = large_scene(kind, random)
    assert_like_brute_force(pred, target, random.uniform(0.4, 3, pred.ndim), metrics, fast_backend, tolerance=17.0)


def test_more_surface_points_than_fit_in_one_branch_of_the_tree(backend):
    target = np.random.default_rng(0).random((40, 90)) < 0.6
    pred = np.zeros_like(target)
    pred[::13, ::17] = True
    assert_like_brute_force(pred, target, (0.7, 1.9), ["hd95", "assd"], backend)


def test_noise_with_a_spacing_for_each_case(backend):
    pred, target = np.random.default_rng(0).random((2, 2, 5, 14, 19)) < 0.5
    target[1, :, :, :4] = False
    spacings = [(2.0, 0.8, 0.7), (0.5, 1.1, 3.0)]
    report = evaluate(pred, target, spacing=spacings, metrics="hd assd", backend=backend)
    expected = [brute.scores(*case) for case in zip(pred, target, spacings, strict=True)]
    np.testing.assert_allclose(report.cases[["hd", "assd"]], [[one["hd"], one["assd"]] for one in expected], rtol=1e-6)


TARGET = np.stack([brute.blobs(seed, (4, 7, 9)) for seed in (0, 1)])
LOGITS = torch.tensor(brute.noisy_logits(2, TARGET, signal=3)).bfloat16().float().numpy()
PRED = LOGITS.argmax(1)
SPACINGS = [[2.5, 0.7, 1.1], [1.0, 1.3, 0.6]]
FORMS = {
    "int64 with a channel axis": lambda: (PRED[:, None].astype(np.int64), TARGET[:, None].astype(np.int64)),
    "float labels": lambda: (PRED.astype(np.float64), torch.tensor(TARGET[:, None]).half()),
    "big-endian": lambda: (PRED.astype(">i2"), TARGET.astype(">f4")),
    "Fortran order": lambda: (np.asfortranarray(PRED), np.asfortranarray(TARGET)),
    "mixed orders": lambda: (PRED, TARGET.transpose(0, 3, 2, 1).copy().transpose(0, 3, 2, 1)),
    "strided": lambda: (PRED.repeat(2, axis=2)[:, :, ::2], TARGET[..., ::-1].copy()[..., ::-1]),
    "one-hot": lambda: (brute.one_hot(PRED, 3), brute.one_hot(TARGET, 3).astype(np.float32)),
    "one-hot reference": lambda: (PRED, brute.one_hot(TARGET, 3)),
    "logits": lambda: (torch.tensor(LOGITS, requires_grad=True), torch.tensor(TARGET)),
    "bfloat16 logits": lambda: (torch.tensor(LOGITS).bfloat16(), TARGET),
    "float16 logits": lambda: (LOGITS.astype(np.float16), TARGET),
    "channels last": lambda: (torch.tensor(LOGITS).contiguous(memory_format=torch.channels_last_3d), TARGET),
    "cropped logits": lambda: (torch.nn.functional.pad(torch.tensor(LOGITS), (1, 2, 1, 0))[..., 1:, 1:-2], TARGET),
    "probabilities": lambda: (torch.tensor(LOGITS).double().softmax(1), TARGET),
    "lists": lambda: (list(LOGITS), list(TARGET[:, None])),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_the_same_scores(backend, form):
    options = {"spacing": SPACINGS, "metrics": "dice hd95 pixel_accuracy"}
    expected = evaluate(PRED, TARGET, **options)
    found = evaluate(*FORMS[form](), backend=backend, **options)
    brute.assert_same_report(found, expected, rtol=1e-6)
    assert found.confusion.equals(expected.confusion)


@pytest.mark.parametrize("convention", ["monai", "medpy", "deepmind", "simpleitk"])
@pytest.mark.parametrize("cut", [np.s_[:1], np.s_[:, 0]], ids=["3D", "2D"])
def test_memory_order_and_backend_change_no_metric(backend, convention, cut):
    logits, target = (LOGITS[cut], TARGET[cut]) if cut == np.s_[:1] else (LOGITS[:, :, 0], TARGET[cut])
    options = {"spacing": SPACINGS[0][4 - target.ndim :], "metrics": EVERY_METRIC, "convention": convention}
    found = evaluate(np.asfortranarray(logits), np.asfortranarray(target), backend=backend, **options)
    expected = evaluate(logits, target, **options)
    np.testing.assert_allclose(found.cases.iloc[:, 2:], expected.cases.iloc[:, 2:], rtol=1e-5)
    assert found.scalars == approx(expected.scalars, rel=1e-5, nan_ok=True)


@pytest.mark.parametrize("form", ["labels", "softmax", "sigmoid", "masks", "both in channels"])
def test_regions_are_unions_of_labels(backend, form):
    regions = {"whole": [1, 2], "core": 2}
    pred, target = (np.stack([labels > 0, labels == 2], axis=1) for labels in (PRED, TARGET))
    inputs = {
        "labels": (PRED, TARGET),
        "softmax": (LOGITS, TARGET),
        "sigmoid": (pred * 4.2 - 2.1, TARGET),
        "masks": (PRED, target),
        "both in channels": (pred, target),
    }[form]
    report = evaluate(*inputs, classes=regions, spacing=SPACINGS, metrics="dice hd95 lesion_tp", backend=backend)
    for row, (case, region) in zip(report.cases.to_dict("records"), np.ndindex(2, 2), strict=True):
        expected = brute.scores(pred[case, region], target[case, region], SPACINGS[case])
        assert (row["dice"], row["hd95"]) == approx((expected["dice"], expected["hd95"]))


def test_more_than_eight_overlapping_channels(backend):
    pred, target = np.random.default_rng(0).random((2, 1, 11, 5, 6)) < 0.5
    report = evaluate(pred, target, spacing=(1, 2), metrics="dice hd cldice", backend=backend)
    expected = [brute.scores(*masks, (1, 2)) for masks in zip(pred[0], target[0], strict=True)]
    np.testing.assert_allclose(report.cases[["dice", "hd"]], [[one["dice"], one["hd"]] for one in expected], rtol=1e-6)
    assert report.cases["cldice"].equals(evaluate(pred, target, spacing=(1, 2), metrics="cldice").cases["cldice"])


@pytest.mark.parametrize("ignore", [255, -1, -100])
@pytest.mark.parametrize("in_channels", [False, True])
def test_ignored_voxels_lie_outside_the_image(backend, ignore, in_channels):
    target = (brute.one_hot(TARGET, 3) if in_channels else TARGET).astype(np.int16)
    target[..., 6:] = ignore
    options = {"spacing": SPACINGS, "metrics": "dice tn hd assd auc brier pixel_accuracy", "include_background": True}
    found = evaluate(LOGITS, target, ignore_index=ignore, backend=backend, missing_distance=9, **options)
    expected = evaluate(LOGITS[..., :6], TARGET[..., :6], missing_distance=9, **options)
    np.testing.assert_allclose(found.cases.iloc[:, 2:], expected.cases.iloc[:, 2:], rtol=1e-5)


@pytest.mark.parametrize("name", EVERY_METRIC)
def test_each_metric_behaves_as_it_is_declared(name):
    metric = find_metric(name)
    target = np.stack([TARGET[0], 0 * TARGET[1]]) if name in NEED_A_HEALTHY_CASE else TARGET
    exact = brute.one_hot(target, 3) * 40.5 - 20

    def mean(pred, target, **options):
        return evaluate(pred, target, metrics=[name], spacing=SPACINGS, **options).scalars[f"{name}/mean"]

    nothing = np.zeros_like(target)
    blank = brute.one_hot(nothing, 3) * 40.5 - 20
    noisy = brute.noisy_logits(0, target, signal=0.5)
    if name in NEED_A_HEALTHY_CASE:  # noise would rank two cases rightly half of the time
        noisy = brute.noisy_logits(0, target[::-1], signal=8)
    if metric.better:
        gain = metric.better * (mean(exact, target) - mean(noisy, target))
        assert gain > 0 or (gain == 0 and name in COUNTS_THAT_NOISE_KEEPS)
    else:  # neither way is better, so the prediction must be able to move it both ways, or not at all
        too_much = np.zeros_like(exact) + np.array([-1.5, 1.5, 0]).reshape(3, 1, 1, 1)
        low, right, high = (mean(pred, target) for pred in (blank, exact, too_much))
        assert low == right == high if name == "reference_volume" else low < right < high
    if metric.perfect is not None:
        assert mean(exact, target) == approx(metric.perfect)
        assert mean(blank, nothing, both_empty="perfect") == metric.perfect
        assert np.isnan(mean(blank, nothing))
        assert np.isfinite(mean(blank, target))


@pytest.mark.parametrize("signal", [0, 1, 4, 40])
def test_every_metric_has_a_long_name_and_stays_in_its_range(signal):
    target = np.stack([*TARGET, 0 * TARGET[0], TARGET[1] % 2])
    logits = brute.noisy_logits(signal, target, signal=signal)
    logits[1, 2] = -99  # so a class is missed
    results = evaluate(logits, target, metrics=EVERY_METRIC, spacing=SPACINGS[0], both_empty="perfect").results
    for name, metric in results.metrics.items():
        lowest, highest = metric.value_range
        values = results.values[name]
        assert metric.long_name
        assert not ((values < lowest) | (values > highest + 1e-12)).any(), name


@given(
    seed=st.integers(0, 2**16),
    dims=st.sampled_from([2, 3]),
    dilations=st.integers(0, 5),
    least=st.sampled_from([0, 3.1]),
)
def test_lesions(seed, dims, dilations, least):
    random = np.random.default_rng(seed)
    shape = (9, 14, 70)[-dims:]
    pred, target = (
        ndimage.binary_dilation(random.random(shape) < 0.004) | (random.random(shape) < 0.004) for _ in range(2)
    )
    spacing = random.uniform(0.5, 2, dims)
    expected = brute.lesion_scores(pred, target, spacing, dilations, least, 99)
    options = {"lesion_dilation": dilations, "lesion_min_volume": least, "missing_distance": 99}
    found = evaluate(pred[None], target[None], spacing=spacing, metrics=list(expected), **options)
    assert found.cases.iloc[0, 2:].to_dict() == approx(expected, nan_ok=True)


def test_lesion_rates_and_panoptic_quality():
    target = [[[1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]]]
    pred = [[[1, 1, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1]]]
    found = evaluate(pred, target, metrics="lesion_precision lesion_recall lesion_f1 pq").cases.iloc[0, 2:]
    assert found.tolist() == approx([2 / 4, 2 / 3, 4 / 7, 0.75 / (1 + 3 / 2 + 2 / 2)])


def test_five_thousand_lesions():
    target = np.zeros((1, 60, 120, 150), np.uint8)
    target[0, 2::6, 2::6, 2::6] = 1
    found = evaluate(np.roll(target, 1, axis=3), target, spacing=(1, 1, 0.5), metrics="lesion_tp lesion_fp lesion_hd95")
    assert found.cases.iloc[0, 2:].tolist() == [5000, 0, 0.5]
