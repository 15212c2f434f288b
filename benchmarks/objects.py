"""The metrics of objects beside their peers, on the CPU."""

import sys
from contextlib import redirect_stdout

import numpy as np
import torch
from scipy import ndimage

from .engine import ours
from .timing import against, agree, best_of, heading, peak_bytes, row
from .workloads import Workload, brain_mets

_BRATS_SHAPE = (155, 240, 240)


def balls(shape, count, radius=3.0, seed=0):
    """Lesions of many sizes. The prediction moves them, loses a tenth, and adds a tenth."""
    random = np.random.default_rng(seed)
    centres = random.uniform(0, shape, (count + count // 10, len(shape)))
    radii = radius * random.uniform(0.5, 1.5, len(centres))
    ids = 1 + random.choice(2**31 - 1, len(centres), replace=False)
    maps = np.zeros((2, 1, *shape), np.int32)
    moved = centres + random.normal(0, radius / 5, centres.shape)
    for id_map, own_centres, own in zip(maps[:, 0], (moved, centres), (np.s_[-count:], np.s_[:count]), strict=True):
        for centre, reach, value in zip(own_centres[own], radii[own], ids[own], strict=True):
            ends = np.clip([centre - reach, centre + reach + 1], 0, shape).astype(int)
            box = tuple(map(slice, *ends))
            squares = [(axis - middle) ** 2 for axis, middle in zip(np.ogrid[box], centre, strict=True)]
            id_map[box][sum(squares) < reach**2] = value
    return Workload(*maps, (1.0,) * len(shape))


def as_masks(workload):
    return Workload((workload.pred > 0).view(np.uint8), (workload.target > 0).view(np.uint8), workload.spacing)


def lesion_workloads():
    return {
        "brain_mets 00217": as_masks(brain_mets("00217", _BRATS_SHAPE)),
        "brain_mets 01325": as_masks(brain_mets()),
        "2,000 lesions": as_masks(balls((120, 160, 200), 2000)),
    }


def compare(name, own, peer_name, peer, error=1e-5):
    own_time, values = best_of(own, 0.3)
    peer.needs_no_warm_up = True
    peer_time, expected = best_of(peer, 0.3)
    agree([np.mean(one) for one in values], expected, error)
    row(name, peer_name, own_time, peer_time, against(peer_time / own_time, at_least=10))


def against_exacta(workloads):
    from exacta.lesions import evaluate

    for name, workload in workloads.items():
        masks = [torch.from_numpy(side[:, None] > 0) for side in workload[:2]]
        common = {"connectivity": 3, "input_format": "one-hot"}

        def lesions(masks=masks, common=common):
            found = evaluate(*masks, matching="overlap", dilation=1, dilation_connectivity=2, **common)
            return [found.f1.item(), found.lesion_dice.item()]

        def instances(masks=masks, common=common):
            found = evaluate(*masks, matching="greedy", threshold=0.2, **common)
            return [found.f1.item(), found.pq_iou.item()]

        compare(f"Lesion F1 and Dice, {name}", ours(workload, "lesion_f1 lesion_dice"), "exacta", lesions)
        own = ours(workload, "instance_f1 pq", matching="greedy", match_iou=0.2)
        compare(f"Instance F1 and PQ, {name}", own, "exacta", instances)


def against_stardist():
    from stardist.matching import matching

    levels = [0.5, 0.6, 0.7, 0.8, 0.9]
    for name, shape, count in [("300 cells in 2D", (520, 696), 300), ("3,000 cells in 3D", (64, 256, 256), 3000)]:
        workload = balls(shape, count, radius=12 if len(shape) == 2 else 5)
        # StarDist needs memory for every id up to the largest, so it gets small ones.
        small = [np.unique(side[0], return_inverse=True)[1].reshape(shape).astype(np.int32) for side in workload[:2]]

        def peer(pred=small[0], reference=small[1]):
            by_level = matching(reference, pred, thresh=levels)
            return np.mean([[one.accuracy, one.panoptic_quality] for one in by_level], axis=0)

        own = ours(workload, "cell_ap pq", instances="ids", match_iou=levels)
        compare(f"Cell AP and PQ at 5 levels, {name}", own, "StarDist", peer)


def against_picai():
    with redirect_stdout(sys.stderr):  # it prints a greeting
        from picai_eval import evaluate

    cases = [balls((20, 256, 256), 10 * (seed % 3 > 0) + 1, radius=6, seed=seed) for seed in range(20)]
    confidences = np.random.default_rng(0).random((len(cases), 100), np.float32)
    candidates = [ndimage.label(case.pred[0], np.ones((3, 3, 3)))[0] for case in cases]
    maps = np.stack([own[labels] * (labels > 0) for own, labels in zip(confidences, candidates, strict=True)])
    references = np.concatenate([case.target > 0 for case in cases]).astype(np.uint8)
    references[::3] = 0

    def peer():
        found = evaluate(maps, references, num_parallel_calls=2, verbose=0)
        return [found.AP, found.auroc]

    own = ours(Workload(maps[:, None], references, (3.0, 0.5, 0.5)), "lesion_ap case_auc", preset="picai")
    compare("Lesion AP and case AUC, 20 detection maps", own, "picai_eval", peer)


def against_monai(workloads):
    from monai.metrics import DiceMetric

    for name in ("brain_mets 00217", "2,000 lesions"):
        masks = [torch.from_numpy(np.stack([side == 0, side > 0], axis=1)).float() for side in workloads[name][:2]]

        def peer(masks=masks):
            return DiceMetric(include_background=False, per_component=True)(*masks)

        compare(f"CC-Dice, {name}", ours(workloads[name], "cc_dice"), "MONAI", peer, error=2e-3)


def growth():
    heading("Objects at growing sizes", "Work", "Voxels, millions", "Objects", "ms", "Extra MB")
    for count in (10_000, 100_000):
        side = round(20 * count**0.5)
        work = ours(balls((side, side), count, radius=9), "pq aji", instances="ids", match_iou=0.1)
        row("PQ and AJI of touching cells", side**2 / 1e6, count, best_of(work, 0.3)[0], peak_bytes(work) / 1e6)
    for count in (200, 2000):
        side = round(16 * count ** (1 / 3))
        lesions = as_masks(balls((side,) * 3, count, radius=2))
        noise = (np.random.default_rng(0).random(lesions.target.shape) < 0.3).view(np.uint8)
        found = ndimage.label(lesions.target[0], np.ones((3, 3, 3)))[1]
        for metric in ("hd95", "lesion_hd95"):
            work = ours(lesions._replace(pred=noise), metric)
            row(f"`{metric}` of noise", side**3 / 1e6, found, best_of(work, 0.3)[0], peak_bytes(work) / 1e6)


def table():
    heading("Objects, ms", "Work", "Peer", "Ours", "The peer's", "Ratio")
    workloads = lesion_workloads()
    against_exacta(workloads)
    against_stardist()
    against_picai()
    against_monai(workloads)
    growth()
