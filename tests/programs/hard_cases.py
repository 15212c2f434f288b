"""Awkward loaders and faults, in one set of processes. Each scene's report or error message is pickled."""

import os
import pickle
import sys
import warnings
from pathlib import Path

import lightning.pytorch as L
import scenes
import torch
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, default_collate

from seg_lightning_metrics import HD95, Dice, InputError, SegmentationCallback, SegmentationMetrics
from seg_lightning_metrics.engine import collector
from seg_lightning_metrics.engine.processes import close_group

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICES = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
CASES, NAMED = scenes.cases(), scenes.with_ids(scenes.cases())
OWN_SAMPLER = {"use_distributed_sampler": False}


def run(loader, module=None, fit=False, options=(), **settings):
    callback = SegmentationCallback(**{"classes": scenes.CLASSES, **dict(options)})
    trainer = L.Trainer(
        callbacks=[callback], devices=DEVICES, num_nodes=RANKS // DEVICES, max_epochs=2, **scenes.BARE | settings
    )
    if fit:
        trainer.fit(module or scenes.Module(), DataLoader(CASES), loader)
    else:
        trainer.validate(module or scenes.Module(), loader, verbose=False)
    logged = {key.removeprefix("val/"): value.item() for key, value in trainer.callback_metrics.items()}
    assert logged.pop("failures", 0) == len(callback.report.failures)
    assert str(logged) == str({key: float(value) for key, value in callback.report.scalars.items()})
    return callback.report


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def padded_batches():
    own = list(DistributedSampler(CASES, RANKS, RANK, shuffle=False))
    return [own[start : start + 2] for start in range(0, len(own), 2)]


def crops(items):
    return [
        [item | {"image": item["image"][:, half], "label": item["label"][:, half]} for half in (slice(3), slice(3, 6))]
        for item in items
    ]


def flattened(items):
    return default_collate([crop for item in items for crop in item])


def a_rank_without_batches():
    module = scenes.Module()
    module.allow_zero_length_dataloader_with_multiple_devices = True
    return run(DataLoader(NAMED if RANK == 0 else []), module, fit=True, **OWN_SAMPLER)


def nan_in_one_case():
    return run(
        DataLoader(
            [item | {"image": item["image"] * (torch.nan if index == 4 else 1)} for index, item in enumerate(CASES)]
        )
    )


def ranks_that_disagree():
    return run(
        DataLoader(
            [item | {"image": item["image"].softmax(0)} if index % 3 == 1 else item for index, item in enumerate(CASES)]
        )
    )


def young_on_one_rank(**options):
    """The logits of some ranks lie between 0 and 1."""
    items = [item | {"image": item["image"][1:2], "label": item["label"] == 1} for item in NAMED]
    items = [item | {"image": 0.7 * item["image"].sigmoid()} if index % 3 else item for index, item in enumerate(items)]
    return run(DataLoader(items), options={"classes": None} | options)


def collapsed_on_one_rank():
    nothing = torch.tensor([0, -99.0, -99]).view(3, 1, 1, 1)
    items = [item | {"image": item["image"] + nothing * bool(index % 3)} for index, item in enumerate(NAMED)]
    return run(DataLoader(items), scenes.Module(lambda batch: (batch["image"], batch["image"].argmax(1))), fit=True)


def failing_in_fit():
    items = [item | {"image": item["image"] * (torch.nan if item is NAMED[0] else 1)} for item in NAMED]
    return run(DataLoader(items), fit=True, num_sanity_val_steps=0)


def stopping_in_fit():
    items = [item | {"label": item["label"] + 7 * (item is NAMED[4])} for item in NAMED]
    folder = {"enable_checkpointing": True, "default_root_dir": Path(sys.argv[1], "stopped")}
    return run(DataLoader(items), fit=True, num_sanity_val_steps=0, **folder)


def metric_class(items, metric=None):
    metric = metric or SegmentationMetrics(classes=scenes.CLASSES)
    for item in items:
        metric.update(item["image"][None], item["label"][None], item["spacing"], item["case_id"])
    return metric


def computing_between_updates():
    metric = metric_class(NAMED[:1], HD95(classes=scenes.CLASSES))
    metric.compute()
    return metric_class(NAMED[1:] if RANK == RANKS - 1 else [], metric).compute().item()


def labels_found_on_one_rank():
    labels = [
        {"image": torch.tensor([[0, label, label]]), "label": torch.tensor([[0, 0, label]])} for label in (0, 7, 3, 7)
    ]
    return run(DataLoader(labels), options={"classes": None})


def with_early_pooling(items):
    metric = SegmentationMetrics(classes=scenes.CLASSES)
    metric.evaluator.collector.separate_limit = 1
    return metric_class(items, metric).report()


def shard(items, shuffle=False):
    return DistributedSampler(items, RANKS, RANK, shuffle=shuffle)


def without_ids(items, batch_size=2, collate=default_collate, shuffle=False, sampler=shard):
    metric = SegmentationMetrics(classes=scenes.CLASSES)
    for batch in DataLoader(items, batch_size, sampler=sampler(items, shuffle), collate_fn=collate):
        metric.update(batch["image"], batch["label"], batch["spacing"])
    return metric.report()


def with_rounding_errors(items):
    """As when another batch size changes a network's last bits."""
    return [item | {"image": item["image"] * (1 + 1e-6 * RANK)} for item in items]


def logged_by_the_module():
    class Module(scenes.Module):
        def __init__(self):
            super().__init__()
            self.dice = Dice()

        def validation_step(self, batch, batch_idx):
            self.dice(batch["image"], batch["label"])
            self.log("dice", self.dice)

    trainer = L.Trainer(devices=DEVICES, num_nodes=RANKS // DEVICES, **scenes.BARE)
    return trainer.validate(Module(), DataLoader(CASES[:4]), verbose=False)[0]["dice"]


def many_cases_on_every_rank():
    """With histograms that are added up long before the end."""
    default = collector.SEPARATE_BYTES
    collector.SEPARATE_BYTES = 1
    try:
        return run(DataLoader(CASES), **OWN_SAMPLER)
    finally:
        collector.SEPARATE_BYTES = default


def objects():
    metrics = "lesion_ap froc case_auc pq_pooled instance_hd95 lesion_f1 aji fp_volume cc_dice betti1_error dice_micro"
    return run(DataLoader(CASES, batch_size=2), options={"metrics": metrics, "match_iou": [0.1, 0.5]})


def two_ranks_for_each_shard():
    """As under tensor parallelism."""
    sampler = DistributedSampler(CASES, (RANKS + 1) // 2, RANK // 2, shuffle=False)
    return run(DataLoader(CASES, sampler=sampler), **OWN_SAMPLER)


def one_device_after_ddp():
    run(DataLoader(CASES), fit=True)
    if RANK > 0:
        return scenes.expected(CASES)
    callback = SegmentationCallback(classes=scenes.CLASSES)
    L.Trainer(callbacks=[callback], devices=1, **scenes.BARE).test(scenes.Module(), DataLoader(CASES), verbose=False)
    return callback.report


SCENES = {
    "plain": lambda: run(DataLoader(CASES, batch_size=2)),  # first, because it starts the process group
    "plain, metric class without ids": lambda: without_ids(CASES),
    "plain, metric class on ranks that all see the same cases": lambda: without_ids(CASES, sampler=lambda *_: None),
    "plain, on ranks that all see the same cases": many_cases_on_every_rank,
    "plain, two ranks for each shard": two_ranks_for_each_shard,
    "plain, one device after DDP": one_device_after_ddp,
    "objects": objects,
    **{f"no ids, {count} cases": lambda count=count: without_ids(scenes.cases(count)) for count in (1, 2, 3, 4, 6, 7)},
    "no ids, shuffled": lambda: without_ids(CASES[:4], shuffle=True).scalars,
    "no ids, rounding errors": lambda: without_ids(with_rounding_errors(CASES[:4])).scalars,
    "no ids, crops": lambda: without_ids(crops(CASES[:4]), 1, flattened).scalars,
    "no ids, one reference for all": lambda: (
        without_ids([item | {"label": CASES[0]["label"]} for item in scenes.cases(6)]).scalars
    ),
    "no ids, empty references": lambda: (
        without_ids([item | {"label": 0 * item["label"]} for item in CASES[:4]]).scalars
    ),
    "no ids, logged by the module": logged_by_the_module,
    "a data set for each rank": lambda: run(DataLoader(CASES[RANK:]), **OWN_SAMPLER),
    "plain, in fit": lambda: run(DataLoader(CASES), fit=True, val_check_interval=0.5),
    "plain, forked workers": lambda: run(DataLoader(CASES, num_workers=1, multiprocessing_context="fork"), fit=True),
    "plain, unbatched": lambda: run(DataLoader([default_collate([item]) for item in CASES], batch_size=None)),
    "plain, bf16-mixed": lambda: run(DataLoader(CASES), precision="bf16-mixed"),
    "named, shuffled": lambda: run(DataLoader(NAMED, batch_size=2, shuffle=True)),
    "named, batch sampler": lambda: run(DataLoader(NAMED, batch_sampler=padded_batches()), **OWN_SAMPLER),
    "named, unsharded stream": lambda: run(DataLoader(Stream(NAMED), batch_size=2)),
    "named, uneven batch counts": lambda: run(DataLoader(Stream(NAMED[RANK::RANKS])), fit=True),
    "named, cycling": lambda: run(
        CombinedLoader({"short": DataLoader(NAMED), "long": DataLoader(NAMED * 3)}, "max_size_cycle"),
        scenes.Module(lambda batch: batch["short"] | {"pred": batch["short"]["image"]}),
    ),
    "named, a rank without batches": a_rank_without_batches,
    "named, metric class": lambda: metric_class(
        [NAMED[index] for batch in padded_batches() for index in batch]
    ).report(),
    "named, metric class with idle ranks": lambda: metric_class(NAMED if RANK == RANKS - 1 else []).report(),
    "fewer cases than ranks": lambda: run(DataLoader(CASES[:1])),
    "crops": lambda: run(DataLoader(crops(NAMED), batch_size=2, collate_fn=flattened)),
    "crops with ids of their own": lambda: run(
        DataLoader(
            [
                [crop | {"case_id": f"{crop['case_id']}-{half}"} for half, crop in enumerate(item)]
                for item in crops(NAMED)
            ],
            batch_size=2,
            collate_fn=flattened,
        )
    ),
    "crops of one item a batch": lambda: run(DataLoader(crops(CASES), collate_fn=flattened)),
    "labels found on one rank": labels_found_on_one_rank,
    "computing between updates": computing_between_updates,
    "drop_last": lambda: run(DataLoader(scenes.cases(7), batch_size=2, drop_last=True)),
    "undecidable stream": lambda: run(DataLoader(Stream(CASES))),
    "undecidable batch sampler": lambda: run(DataLoader(CASES, batch_sampler=padded_batches()), **OWN_SAMPLER),
    "undecidable crops": lambda: run(DataLoader(crops(CASES), batch_size=2, collate_fn=flattened)),
    "young on one rank": young_on_one_rank,
    "young, with the type stated": lambda: young_on_one_rank(pred_type="logits"),
    "collapsed on one rank": collapsed_on_one_rank,
    "failing in fit": failing_in_fit,
    "stopping in fit": stopping_in_fit,
    "NaN": nan_in_one_case,
    "ranks that disagree": ranks_that_disagree,
    "repeats that were pooled": lambda: with_early_pooling(NAMED[RANK : RANK + 3]),
    "named, metric class on ranks that all see the same cases": lambda: with_early_pooling(NAMED),
}

warnings.simplefilter("ignore")
outcomes = {}
for name, scene in SCENES.items():
    try:
        outcomes[name] = scene() if name in sys.argv[2:] or len(sys.argv) == 2 else None
    except InputError as error:
        outcomes[name] = str(error)
Path(sys.argv[1], f"rank{RANK}.pickle").write_bytes(pickle.dumps(outcomes))
if torch.distributed.is_initialized():
    close_group()
