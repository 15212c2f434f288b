"""Whole calls on CUDA tensors, from the first launch to the numbers on the host."""

import statistics

import torch

from seg_lightning_metrics import evaluate
from seg_lightning_metrics.kernels import cuda
from seg_lightning_metrics.kernels.types import DecisionRule

from . import peers
from .timing import agree, best_of, heading, row, times
from .workloads import FURTHER, HEADLINE, organs


def timed(work):
    return best_of(work, 0.3, torch.cuda.synchronize)


def extra_bytes(work):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def label_maps():
    heading(
        f"Dice and HD95 on {torch.cuda.get_device_name()}, ms",
        "Workload",
        "Ours",
        "exacta",
        "MONAI",
        "Ratio",
        "Bytes a voxel",
    )
    ratios = []
    for name, make in (HEADLINE | FURTHER).items():
        workload = make()
        pred, target = (torch.from_numpy(one).cuda() for one in workload[:2])

        def ours(pred=pred, target=target, spacing=workload.spacing):
            report = evaluate(pred, target, spacing=spacing, metrics=["dice", "hd95"])
            return report.scalars and report.results.values

        (own, values) = timed(ours)
        theirs = []
        for peer in (peers.exacta, peers.monai):
            if peer is peers.monai and name not in HEADLINE:
                theirs.append(float("nan"))
                continue
            time, found = timed(peer(workload, "cuda"))
            agree(values["dice"], found[0])
            agree(values["hd95"], found[1])
            theirs.append(time)
        ratios.append(min(theirs) / own)
        row(name, own, *theirs, times(ratios[-1]), extra_bytes(ours) / target.numel())
    print(f"\nGeometric mean of the first six: {times(statistics.geometric_mean(ratios[: len(HEADLINE)]))}")


def logits():
    import exacta.functional

    workload = organs((200, 512, 512), 13, (2.5, 0.8, 0.8))
    pred, target = (torch.from_numpy(one).cuda() for one in workload[:2])
    members = tuple((label,) for label in range(1, 14))
    reference = cuda.select_masks(cuda.pack_labels(target[:, None]), members, exclusive=True)
    rule = DecisionRule(softmax=True, logits=True)
    options = {"spacing": workload.spacing, "include_background": False}
    heading("14-class logits of a 512×512×200 CT, ms", "Work", "float32", "float16", "bfloat16")
    columns = []
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        scores = torch.randn(1, 14, *pred.shape[1:], device="cuda", generator=torch.Generator("cuda").manual_seed(0))
        scores = scores.scatter_add_(1, pred[:, None].long(), torch.full_like(scores[:, :1], 10)).to(dtype)
        works = {
            "One read of the logits": scores.amax,
            "Fused pass: labels": lambda scores=scores: cuda.apply_rule(scores, rule),
            "Fused pass: labels and histograms": lambda scores=scores: cuda.apply_rule(
                scores, rule, members, reference
            ),
            "Dice and HD95": lambda scores=scores: evaluate(
                scores, target, metrics="dice hd95", **options
            ).results.values["hd95"],
            "exacta: Dice and HD95": lambda scores=scores: exacta.functional.evaluate(
                scores.argmax(1), target, num_classes=14, metrics=["dice", "hd95"], **options
            )["hd95"],
            "Dice, IoU, HD95 and AUC": lambda scores=scores: evaluate(scores, target, **options).results.values["auc"],
            "exacta: binned AUC alone": lambda scores=scores: exacta.functional.auroc(
                scores, target, from_logits=True, include_background=False, bins=1000
            ),
        }
        column = {name: timed(work) for name, work in works.items()}
        agree(column["Dice and HD95"][1], column["exacta: Dice and HD95"][1])
        agree(column["Dice, IoU, HD95 and AUC"][1], column["exacta: binned AUC alone"][1], 0.05)
        memory = extra_bytes(works["Dice, IoU, HD95 and AUC"]) / target.numel()
        columns.append({name: time for name, (time, _) in column.items()} | {"Bytes a voxel for all four": memory})
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


if __name__ == "__main__":
    label_maps()
    logits()
