"""An option that no chosen metric reads is accepted, with one warning that names it."""

import subprocess
import sys
import warnings
from contextlib import contextmanager
from typing import get_args

import label_files
import lightning.pytorch as L
import pytest
import scenes
import torch
from torch.utils.data import DataLoader

from seg_lightning_metrics import (
    Dice,
    InputError,
    SegmentationCallback,
    SegmentationMetrics,
    compare,
    evaluate,
    evaluate_files,
    metric,
)
from seg_lightning_metrics.options.declarations import Preset

PRED = torch.tensor([[[0, 1, 1, 1]]])
TARGET = torch.tensor([[[0, 0, 1, 1]]])


@metric("counts", perfect=None)
def raised_tp(counts, *, bonus=0):
    return counts.tp + bonus


# An option, a value, metrics that do not read it, and a metric that does.
UNREAD = [
    ("tolerance", 2, "dice hd95 instance_hd95", "nsd"),
    ("convention", "medpy", "dice lesion_f1 pq", "hd95"),
    ("missing_distance", 9, "dice nsd lesion_f1", "centre_distance"),
    ("smooth", 1, "precision", "iou"),
    ("no_overlap", "miss", "dice centre_distance", "nsd"),
    ("boundary_width", 2, "dice", "boundary_iou"),
    ("connectivity", 4, "dice", "aji"),
    ("lesion_dilation", 2, "dice", "lesion_f1"),
    ("lesion_min_volume", 1, "pq", "lesion_f1"),
    ("match_iou", 0.3, "dice lesion_f1", "pq"),
    ("matching", "greedy", "dice", "pq"),
    ("instance_means", "large", "pq", "instance_dice"),
    ("large_volume", 1, "pq instance_dice", "large_instance_f1"),
    ("unmatched_distance", 5, "instance_dice", "instance_hd95"),
    ("statistic_options", {"bonus": 1}, "dice", "raised_tp"),
]


@contextmanager
def warns_once_of(*names):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    found = [one for one in caught if "none of the chosen metrics" in str(one.message)]
    assert len(found) == bool(names)
    for name in names:
        assert f"`{name}` is set" in str(found[0].message)
        assert found[0].filename == __file__


@pytest.mark.parametrize(("option", "value", "others", "reader"), UNREAD)
def test_each_option_warns_only_if_it_is_not_read(option, value, others, reader):
    plain = evaluate(PRED, TARGET, metrics=others)
    for _ in range(2):  # the second call finds the plan in the cache
        with warns_once_of("bonus" if option == "statistic_options" else option):
            report = evaluate(PRED, TARGET, metrics=others, **{option: value})
    assert report.scalars == plain.scalars
    assert not compare(report, plain)["difference"].any()
    with warns_once_of():
        evaluate(PRED, TARGET, metrics=f"{others} {reader}", **{option: value})


@pytest.mark.parametrize(
    "options",
    [
        {"tolerance": 1.0},
        {"connectivity": 4, "postprocess": "largest_component"},
        {"metrics": "instance_dice", "instance_means": "large", "large_volume": 1},
        *({"preset": preset, "metrics": "dice"} for preset in get_args(Preset)),
    ],
    ids=str,
)
def test_no_warning_for_defaults_presets_and_options_that_are_read(options):
    with warns_once_of():
        SegmentationMetrics(**options)


def test_a_name_that_no_metric_has_is_a_typing_error():
    with pytest.raises(InputError, match="'bonsu'.*Did you mean 'bonus'"):
        Dice(statistic_options={"bonsu": 1})


def test_a_metric_class_warns_once():
    with warns_once_of("tolerance", "match_iou", "bonus"):
        dice = Dice(tolerance=2, match_iou=0.3, statistic_options={"bonus": 1})
        for _ in range(2):
            dice(PRED, TARGET)
            assert dice.clone().compute() == 0.8
            dice.reset()


def test_the_callback_warns_once():
    loader = DataLoader(scenes.cases(2))
    with warns_once_of("match_iou"):
        callback = SegmentationCallback(metrics="dice", match_iou=0.3, figures_every=0)
        L.Trainer(callbacks=[callback], max_epochs=2, **scenes.BARE).fit(scenes.Module(), loader, loader)


def test_training_batches_get_the_statistic_options():
    class Training(scenes.Module):
        def training_step(self, batch, batch_idx):
            return {"loss": self.weight.square().sum(), "pred": batch["image"]}

    (case,) = scenes.cases(1)
    with warns_once_of():
        callback = SegmentationCallback(metrics="raised_tp", statistic_options={"bonus": 1000}, train=True)
        trainer = L.Trainer(callbacks=[callback], max_epochs=1, limit_val_batches=0, **scenes.BARE)
        trainer.fit(Training(), DataLoader([case]))
    tp = ((case["image"].argmax(0) == 1) & (case["label"][0] == 1)).sum()
    assert trainer.callback_metrics["train/raised_tp/1"] == tp + 1000


@pytest.fixture
def folders(tmp_path):
    for case in "ab":
        label_files.write(tmp_path / "pred" / f"{case}.nii.gz", label_files.boxes(1))
        label_files.write(tmp_path / "reference" / f"{case}.nii.gz", label_files.boxes())
    return tmp_path / "pred", tmp_path / "reference"


def test_files_warn_once(folders):
    with warns_once_of("match_iou"):
        assert evaluate_files(*folders, metrics="dice", match_iou=0.3).scalars["dice/1"] == 0.9


@pytest.mark.slow
def test_the_command_warns_once(folders):
    command = [sys.executable, "-m", "seg_lightning_metrics", "evaluate", *folders, "--match-iou", "0.3"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert printed.stderr.count("`match_iou` is set") == 1
