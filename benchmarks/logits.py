"""The default metrics from logits, beside one read of the input and release 0.1.0."""

from functools import partial

import numpy as np
import torch
from torchmetrics import MetricCollection

from seg_lightning_metrics import SegmentationMetrics, evaluate

from .release import both_packages, same_scalars
from .timing import against, best_of_each, heading, row, times
from .workloads import logits_for, organs

WITHOUT_AUC = ["dice", "iou", "hd95"]


def tensors(shape, classes, cases=1):
    """A trained network's logits and their references, as a validation step has them."""
    workload = organs(shape, classes - 1, None, cases)
    return torch.from_numpy(logits_for(workload.pred, classes)), torch.from_numpy(workload.target).long()


def untrained(scores):
    return torch.from_numpy(np.random.default_rng(4).standard_normal(scores.shape, np.float32))


def _scalars(package, scores, target, **options):
    return package.evaluate(scores, target, **options).scalars


def _reads(name, scores, target, is_organ_like=True):
    works = [partial(_scalars, package, scores, target) for package in both_packages()]
    works.append(lambda: evaluate(scores, target, metrics=WITHOUT_AUC).scalars)
    works.append(lambda: (scores.amax(), target.amax()))
    (own, old, without_auc, read), (found, expected, *_) = best_of_each(works)
    same_scalars(found, expected)
    lighter = against(without_auc / read, at_most=2.5) if is_organ_like else times(without_auc / read)
    row(name, read, own, against(own / read, at_most=7), lighter, times(old / read))


def logits():
    columns = "Logits", "One read, ms", "Ours, ms", "Reads", "Reads without AUC", "0.1.0's reads"
    heading("The default metrics from logits", *columns)
    for classes, shape in [(14, (64, 160, 160)), (41, (80, 112, 128)), (118, (64, 96, 96))]:
        scores, target = tensors(shape, classes)
        _reads("×".join(map(str, (classes, *shape))), scores, target)
        if classes != 41:
            _reads("the same in float16", scores.half(), target)
            _reads("the same in bfloat16", scores.bfloat16(), target)
            _reads("the same, channels last", scores.contiguous(memory_format=torch.channels_last_3d), target)
            _reads("the same as noise", untrained(scores), target, is_organ_like=False)


def few_classes():
    heading("The default metrics from logits of few classes, ms", "Logits", "Ours", "0.1.0", "Ratio")
    workloads = {f"{classes}×96×128×128": tensors((96, 128, 128), classes) for classes in (2, 3, 4)}
    scores, target = workloads["4×96×128×128"]
    workloads["the same as noise"] = untrained(scores), target
    workloads["64 images of 4×128×160"] = tensors((128, 160), 4, cases=64)
    workloads["16 images of 2×256×256"] = tensors((256, 256), 2, cases=16)
    workloads["32 images of 9×224×224"] = tensors((224, 224), 9, cases=32)
    workloads["16 images of 3×64×64"] = tensors((64, 64), 3, cases=16)
    for name, pair in workloads.items():
        (own, old), found = best_of_each([partial(_scalars, package, *pair) for package in both_packages()])
        same_scalars(*found)
        row(name, own, old, against(old / own, at_least=2))


def _epoch(metrics, scores, target):
    metrics.reset()
    for _ in range(4):
        metrics.update(scores, target)
    return metrics.compute()


def collection():
    title = "A MetricCollection of Dice, IoU, HD95 and AUC: four updates and compute, ms"
    heading(title, "Logits", "Ours", "0.1.0", "Ratio", "One SegmentationMetrics", "Collection / one")
    for name, pair in {
        "14×64×160×160": tensors((64, 160, 160), 14),
        "4×96×128×128": tensors((96, 128, 128), 4),
        "16 images of 4×128×160": tensors((128, 160), 4, cases=16),
    }.items():
        metrics = [
            MetricCollection([package.Dice(), package.IoU(), package.HD95(), package.AUC()])
            for package in both_packages()
        ]
        works = [partial(_epoch, one, *pair) for one in (*metrics, SegmentationMetrics())]
        (own, old, single), (found, expected, together) = best_of_each(works)
        same_scalars(found, expected)
        same_scalars(together, {f"{key.lower()}/mean": value for key, value in found.items()})
        row(name, own, old, times(old / own), single, times(own / single))
