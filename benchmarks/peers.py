"""Dice and HD95 from each peer, as a call that gives both by case and class.

Whatever a peer needs first (one-hot masks, labels without gaps) is prepared outside the timed call.
"""

import warnings
from importlib.util import find_spec

import numpy as np
import torch


def compact(workload, device):
    """The label maps with labels 0 to n - 1, and the labels that were."""
    labels = np.union1d(np.unique(workload.pred), np.unique(workload.target))
    table = np.zeros(workload.classes, workload.pred.dtype)
    table[labels] = range(len(labels))
    maps = [torch.from_numpy(np.empty_like(one)).copy_(torch.from_numpy(table[one])).to(device) for one in workload[:2]]
    return *maps, len(labels)


def exacta(workload, device="cpu"):
    import exacta.functional

    pred, target, classes = compact(workload, device)
    options = {"num_classes": classes, "include_background": False, "spacing": workload.spacing}
    return lambda: tuple(exacta.functional.evaluate(pred, target, metrics=["dice", "hd95"], **options).values())


def monai(workload, device="cpu"):
    from monai.metrics import compute_dice, compute_hausdorff_distance

    *maps, classes = compact(workload, device)
    pred, target = (torch.stack([one == label for label in range(1, classes)], dim=1) for one in maps)
    spacing = [float(step) for step in workload.spacing]

    def run():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            distances = compute_hausdorff_distance(pred, target, True, percentile=95, spacing=spacing)
            return compute_dice(pred, target, ignore_empty=False), distances

    run.needs_no_warm_up = True
    return run


def mikan(workload):
    """It takes 3D uint8 maps. It has no answer where a mask is empty."""
    if workload.pred.ndim != 4 or not find_spec("mikan"):
        return None
    import mikan

    *maps, classes = compact(workload, "cpu")
    pred, target = (np.ascontiguousarray(one[0].numpy(), np.uint8) for one in maps)
    shared = np.intersect1d(np.unique(pred), np.unique(target))[1:].tolist()

    def run():
        found = mikan.ArrayEvaluator(target, pred, workload.spacing[::-1]).labels(shared).metrics(["dice", "hd95"])
        found = found if len(shared) > 1 else {str(shared[0]): dict(zip(["dice", "hd95"], found, strict=True))}
        return [
            [found.get(str(label), {}).get(name, np.nan) for label in range(1, classes)] for name in ("dice", "hd95")
        ]

    run.needs_no_warm_up = True
    return run
