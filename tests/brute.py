"""Slow, plain answers, written from the definitions, and inputs to ask them about."""

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree


def blobs(seed, shape, classes=3, smoothness=1.5):
    """A label map of smooth random regions."""
    noise = np.random.default_rng(seed).normal(size=(classes, *shape))
    return np.stack([ndimage.gaussian_filter(channel, smoothness) for channel in noise]).argmax(0).astype(np.uint8)


def one_hot(labels, classes):
    return np.stack([labels == label for label in range(classes)], axis=1)


def noisy_logits(seed, labels, classes=3, signal=2.0):
    hot = one_hot(labels, classes)
    return (signal * hot + np.random.default_rng(seed).normal(size=hot.shape)).astype(np.float32)


def directed_distances(pred, reference, spacing, hollow=True):
    long_axes = [axis for axis, size in enumerate(pred.shape) if size > 1] or [pred.ndim - 1]
    points = []
    for mask in (pred, reference):
        mask = mask.reshape([mask.shape[axis] for axis in long_axes])
        points.append(
            np.argwhere(mask & ~ndimage.binary_erosion(mask) if hollow else mask) * np.take(spacing, long_axes)
        )
    return cKDTree(points[1]).query(points[0])[0], cKDTree(points[0]).query(points[1])[0]


def scores(pred, reference, spacing, convention="monai", tolerance=1.0):
    """Of two masks that are not empty."""
    there, back = directed_distances(pred, reference, spacing, hollow=convention != "simpleitk")
    both = np.concatenate([there, back])

    def percentile(percent):
        if convention == "medpy":
            return np.percentile(both, percent)
        return max(np.percentile(there, percent), np.percentile(back, percent))

    return {
        "dice": 2 * (pred & reference).sum() / (pred.sum() + reference.sum()),
        "iou": (pred & reference).sum() / (pred | reference).sum(),
        "hd": both.max(),
        "hd95": percentile(95),
        "hd50": percentile(50),
        "assd": both.mean(),
        "masd": (there.mean() + back.mean()) / 2,
        "ahd": max(there.mean(), back.mean()),
        "nsd": (both <= tolerance * (1 + 1e-6)).mean(),
    }


def lesion_scores(pred, reference, spacing, dilations, least_volume, missing):
    """BraTS 2023, with one full-size mask for each lesion."""
    full = np.ones((3,) * pred.ndim)
    element = ndimage.generate_binary_structure(pred.ndim, 2)
    grown = ndimage.binary_dilation(reference, element, dilations) if dilations else reference
    (lesions, count) = ndimage.label(grown, full)
    (parts, part_count) = ndimage.label(pred, full)
    claimed = set()
    dices = []
    distances = []
    found = 0
    for lesion in range(1, count + 1):
        own = set(np.unique(parts[lesions == lesion])) - {0}
        claimed |= own
        truth = reference & (lesions == lesion)
        union = np.isin(parts, list(own))
        if truth.sum() * np.prod(spacing) > least_volume:
            found += bool(own)
            score = scores(union, truth, spacing) if own else {"dice": 0, "hd95": missing}
            dices.append(score["dice"])
            distances.append(score["hd95"])
    false = part_count - len(claimed)
    return {
        "lesion_tp": found,
        "lesion_fp": false,
        "lesion_fn": len(dices) - found,
        "lesion_dice": np.mean(dices + [0] * false) if dices or false else np.nan,
        "lesion_hd95": np.mean(distances + [missing] * false) if dices or false else np.nan,
    }


def assert_same_pictures(report, expected):
    np.testing.assert_equal(*([picture.to_plain() for picture in one.results.pictures] for one in (report, expected)))


def assert_same_report(first, second, rtol=0.0):
    import pandas as pd

    exact = {"check_exact": True} if not rtol else {"check_exact": False, "rtol": rtol}
    assert list(first.scalars) == list(second.scalars)
    np.testing.assert_allclose(list(first.scalars.values()), list(second.scalars.values()), rtol=rtol)
    pd.testing.assert_frame_equal(first.cases, second.cases, **exact)
    pd.testing.assert_frame_equal(first.summary, second.summary, **(exact if rtol else {"rtol": 1e-12}))
    pd.testing.assert_frame_equal(first.objects, second.objects, **exact)
    assert first.curves.keys() == second.curves.keys()
    for kind, curve in first.curves.items():
        pd.testing.assert_frame_equal(curve, second.curves[kind], **exact)
