"""`evaluate` beside the peers, on the CPU."""

import statistics
from functools import partial

import numpy as np
import torch

from seg_lightning_metrics import SegmentationMetrics, evaluate

from . import peers
from .release import both_packages, same_scalars
from .timing import against, agree, best_of, best_of_each, heading, one_read, peak_bytes, row, times
from .workloads import FURTHER, HEADLINE, brain_mets, head_neck, logits_for, noise, organs

NAN = float("nan")


def ours(workload, metrics, **options):
    """A whole call, up to the scalars. It gives the values by case and class."""

    def run():
        report = evaluate(workload.pred, workload.target, spacing=workload.spacing, metrics=metrics, **options)
        return report.scalars and list(report.results.values.values())

    return run


def _beside_the_release(workload, metrics):
    """Our time and that of release 0.1.0."""

    def scalars(package):
        return package.evaluate(workload.pred, workload.target, spacing=workload.spacing, metrics=metrics).scalars

    both_times, found = best_of_each([partial(scalars, package) for package in both_packages()])
    same_scalars(*found)
    return both_times


def _dice_and_hd95(title, workloads, others):
    peer_names = [peer.__name__ for peer in others]
    heading(title, "Workload", "Ours", *peer_names, "Ratio", "Ours / 0.1.0", "One read", "Our MB", "exacta's MB")
    ratios = []
    for name, make in workloads.items():
        workload = make()
        theirs = []
        own, values = best_of(ours(workload, ["dice", "hd95"]))
        new, old = _beside_the_release(workload, ["dice", "hd95"])
        for peer in others:
            time, found = best_of(run) if (run := peer(workload)) else (NAN, values)
            agree(values[0], found[0])
            if peer is not peers.mikan:  # which has another surface at the image's border, and another percentile
                agree(values[1], found[1])
            theirs.append(time)
        ratios.append(np.nanmin(theirs) / own)
        memory = (peak_bytes(run) / 1e6 for run in (ours(workload, ["dice", "hd95"]), peers.exacta(workload)))
        targets = against(ratios[-1], at_least=8), against(new / old, at_most=1)
        row(name, own, *theirs, *targets, one_read(*workload[:2]), *memory)
    print(f"\nGeometric mean: {times(statistics.geometric_mean(ratios))}")


def headline():
    _dice_and_hd95("Dice and HD95, ms", HEADLINE, [peers.exacta, peers.mikan, peers.monai])


def further():
    _dice_and_hd95("Dice and HD95 on further inputs, ms", FURTHER, [peers.exacta, peers.mikan])


def cldice():
    heading("clDice, ms", "Workload", "Ours", "0.1.0", "Ratio")
    own, old = _beside_the_release(head_neck(), ["cldice"])
    row("head_neck", own, old, against(old / own, at_least=3))


def counts():
    heading("Dice and IoU from label maps, ms", "Workload", "Ours", "One read", "Ours / read")
    for name, make in HEADLINE.items():
        workload = make()
        own = best_of(ours(workload, ["dice", "iou"]))[0]
        read = one_read(*workload[:2])
        row(name, own, read, times(own / read))


def auc():
    import exacta.functional
    from torchmetrics.functional.classification import multiclass_auroc

    heading("Labels and AUC from logits, ms", "Workload", "Ours", "exacta, binned", "torchmetrics", "Ratio")
    for name, workload in {
        "4×96×128×128": organs((96, 128, 128), 3, 1),
        "14×64×160×160": organs((64, 160, 160), 13, 1),
        "64 images of 4×128×160": organs((128, 160), 3, 1, cases=64),
    }.items():
        classes = workload.classes
        target = torch.from_numpy(workload.target).long()
        logits = torch.from_numpy(logits_for(workload.pred, classes))
        own, (_, values) = best_of(
            ours(workload._replace(pred=logits, target=target), ["dice", "auc"], include_background=True)
        )

        def binned(logits=logits, target=target):
            return logits.max(1), exacta.functional.auroc(logits, target, from_logits=True, bins=1000)

        def exact(logits=logits, target=target, classes=classes):
            cases = zip(logits[:, None], target[:, None], strict=True)
            return logits.max(1), torch.stack(
                [multiclass_auroc(*case, classes, None, validate_args=False) for case in cases]
            )

        (first, rough) = best_of(binned)
        (second, found) = best_of(exact)
        present = np.isfinite(values)
        agree(values[present], rough[1][present], 0.02)
        agree(values[present], found[1][present], 1e-4)
        row(name, own, first, second, times(min(first, second) / own))


def deepmind():
    import exacta.functional
    import surface_distance

    heading("DeepMind's HD95 and NSD, ms", "Workload", "Ours", "exacta", "surface-distance", "Ratio")
    for name, make in HEADLINE.items():
        workload = make()
        own, values = best_of(ours(workload, ["hd95", "nsd"], convention="deepmind", tolerance=1.7))
        pred, target, classes = peers.compact(workload, "cpu")

        def with_exacta(pred=pred, target=target, classes=classes, spacing=workload.spacing):
            metrics = {"hd95": {"surface": "surfels"}, "nsd": {"surface": "surfels", "tolerance": 1.7}}
            return exacta.functional.evaluate(
                pred, target, metrics=metrics, num_classes=classes, include_background=False, spacing=spacing
            ).values()

        def with_the_original(pred=pred, target=target, classes=classes, spacing=workload.spacing):
            pred = pred[0].numpy()
            target = target[0].numpy()
            found = np.full((2, classes - 1), NAN)
            for label in range(1, classes):
                if (masks := (target == label, pred == label))[0].any() and masks[1].any():
                    distances = surface_distance.compute_surface_distances(*masks, spacing)
                    found[0, label - 1] = surface_distance.compute_robust_hausdorff(distances, 95)
                    found[1, label - 1] = surface_distance.compute_surface_dice_at_tolerance(distances, 1.7)
            return found

        with_the_original.needs_no_warm_up = True
        theirs = []
        for peer in (with_exacta, with_the_original):
            time, found = best_of(peer)
            for mine, other in zip(values, found, strict=True):
                agree(mine, other)
            theirs.append(time)
        row(name, own, *theirs, times(min(theirs) / own))


def specks():
    """5,000 small lesions."""
    target = np.zeros((1, 120, 160, 200), np.uint8)
    for z, y, x in np.ndindex(3, 3, 3):
        target[0, 4 + z :: 12, 2 + y :: 8, 2 + x :: 8] = 3
    return noise()._replace(pred=np.roll(target, 1, axis=3), target=target, spacing=(1.0, 1.0, 1.0))


def lesions():
    import exacta.lesions

    heading("BraTS lesion-wise Dice and HD95, ms", "Workload", "Ours", "exacta", "Ratio")
    small = (155, 240, 240)
    workloads = {
        "00132": brain_mets("00132", small),
        "00217": brain_mets("00217", small),
        "01325": brain_mets(),
        "5,000 lesions": specks(),
    }
    for name, workload in workloads.items():
        own, values = best_of(ours(workload, ["lesion_dice", "lesion_hd95"], preset="brats2023-met"))
        regions = [exacta.lesions.brats_regions(torch.from_numpy(labels)) for labels in workload[:2]]

        def peer(regions=regions, spacing=workload.spacing):
            return exacta.lesions.brats2023(*regions, spacing=spacing, challenge="MET")

        peer.needs_no_warm_up = True
        time, found = best_of(peer)
        agree(values[0], found.lesion_dice)
        agree(values[1], found.lesion_hd95)
        row(name, own, time, against(time / own, at_least=10))


def forms():
    """One pair in the forms that users bring, and other features on it."""
    workload = head_neck()
    heading("Other forms and features, on head_neck unless named", "Input", "ms", "Extra bytes a voxel")

    def hot(labels):
        return np.stack([labels == label for label in range(workload.classes)], axis=1)

    def through_the_class():
        metrics = SegmentationMetrics(metrics=["dice", "hd95"])
        metrics.update(*workload)
        return metrics.compute()

    def changed(pred=lambda labels: labels, target=lambda labels: labels, metrics=("dice", "hd95"), **options):
        return lambda: ours(
            workload._replace(pred=pred(workload.pred), target=target(workload.target)), metrics, **options
        )

    for name, make in {
        "uint8 labels": changed(),
        "SegmentationMetrics": lambda: through_the_class,
        "float32 labels": changed(*[lambda labels: labels[:, None].astype(np.float32)] * 2),
        "float16 labels": changed(*[lambda labels: torch.from_numpy(labels[:, None]).half()] * 2),
        "C order against Fortran order": changed(np.asfortranarray),
        "one-hot masks, 22 channels": changed(hot, hot),
        "regions": changed(classes={"all": range(1, 22), "head": range(1, 9), "brain": [1, 2]}),
        "ignore_index": changed(ignore_index=9),
        "with the background": changed(include_background=True),
        "hd, assd and nsd, medpy": changed(metrics="hd assd nsd", convention="medpy"),
        "hd and masd, simpleitk": changed(metrics="hd masd", convention="simpleitk"),
        "pq": changed(metrics="pq"),
        "cldice": changed(metrics="cldice"),
        "a worst-case picture": changed(worst_cases=1),
    }.items():
        run = make()
        row(name, best_of(run, 0.3)[0], peak_bytes(run) / workload.target.size)
    small = organs((64, 160, 160), 13, (2, 1, 1))
    logits = torch.from_numpy(logits_for(small.pred, 14))
    for name, other in {
        "14×64×160×160 logits, with AUC": small._replace(pred=logits),
        "the same in bfloat16": small._replace(pred=logits.bfloat16()),
        "the same, channels last": small._replace(pred=logits.contiguous(memory_format=torch.channels_last_3d)),
        "20,000×20,000 slide": organs((20_000, 20_000), 5, (0.25, 0.25)),
    }.items():
        run = ours(other, None)
        row(name, best_of(run, 0.3)[0], peak_bytes(run) / other.target.size)


def growth():
    heading(
        "At ten times the size: Dice, IoU, HD95 and the summary",
        "What grows",
        "ms before",
        "ms after",
        "Time",
        "Memory",
    )
    for name, (before, after) in {
        "voxels, 3 M to 31 M": [organs(shape, 10, 1) for shape in ((74, 200, 210), (160, 430, 450))],
        "classes, 20 to 200": [organs((100, 200, 210), classes, 1) for classes in (20, 200)],
        "classes of noise, 20 to 200": [noise((40, 100, 100), classes) for classes in (20, 200)],
        "cases, 300 to 3,000": [organs((64, 80), 5, 1, cases) for cases in (300, 3000)],
    }.items():
        runs = [lambda one=one: evaluate(one.pred, one.target, spacing=1).summary for one in (before, after)]
        first, second = (best_of(run, 0.3)[0] for run in runs)
        row(
            name,
            first,
            second,
            times(second / first),
            " to ".join(f"{peak_bytes(run) / 1e6:.0f}" for run in runs) + " MB",
        )
