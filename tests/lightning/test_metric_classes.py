"""What torchmetrics users expect."""

import logging
import pickle
import warnings

import brute
import lightning.pytorch as L
import pytest
import scenes
import torch
from torch.utils.data import DataLoader, default_collate
from torchmetrics import MetricCollection

from seg_lightning_metrics import AUC, HD95, Dice, InputError, IoU, SegmentationMetrics

CASES = scenes.with_ids(scenes.cases())
EXPECTED = scenes.expected(CASES)


def arguments(items):
    batch = default_collate(items)
    return batch["image"], batch["label"], batch["spacing"], batch["case_id"]


@pytest.mark.parametrize("kind", [Dice, IoU, HD95, AUC])
@pytest.mark.parametrize("per_class", [False, True])
def test_forward_clone_pickle_cast_and_reset(kind, per_class):
    def expected(items):
        return torch.tensor(scenes.expected(items).means[kind.metric][per_class], dtype=torch.float64)

    metric = kind(per_class=per_class, classes=scenes.CLASSES)
    with torch.inference_mode():
        assert metric(*arguments(CASES[:2])).equal(expected(CASES[:2]))
    for copy in (metric.clone(), pickle.loads(pickle.dumps(metric)), metric.clone().to(torch.bfloat16)):
        assert copy(*arguments(CASES[2:])).equal(expected(CASES[2:]))
        assert copy.compute().equal(expected(CASES))
    assert metric.compute().equal(expected(CASES[:2]))
    metric.reset()
    with warnings.catch_warnings(action="ignore"):
        assert metric.compute().isnan().all()
    metric.update(*arguments(CASES[3:]))
    assert metric.compute().equal(expected(CASES[3:]))


def test_one_class_still_gives_a_vector():
    metric = Dice(per_class=True).clone()
    metric.update(torch.tensor([[[0, 1]]]), torch.tensor([[[1, 1]]]))
    assert metric.compute().shape == (1,)


def test_a_collection_keeps_metrics_apart():
    collection = MetricCollection({"fine": HD95(spacing=1), "coarse": HD95(spacing=5), "dice": Dice()})
    target = torch.tensor([[[1, 0, 0]]])
    for pred in (target, target.flip(2)):
        collection.update(pred, target)
    assert collection.compute() == {"fine": 1, "coarse": 5, "dice": 0.5}


def test_a_repeated_id_counts_once_and_a_shared_one_is_an_error():
    metrics = SegmentationMetrics(classes=scenes.CLASSES)
    metrics.update(*arguments(CASES[:3] + CASES[:1]))
    metrics.update(*arguments(CASES[2:]))
    with pytest.raises(InputError, match="different references have the id 'case1'"):
        metrics.update(*arguments([CASES[0] | {"case_id": "new"}, CASES[0] | {"case_id": "case1"}]))
    brute.assert_same_report(metrics.report(), EXPECTED)


def test_merge_state():
    first, second = (SegmentationMetrics(classes=scenes.CLASSES) for _ in range(2))
    first.update(*arguments(CASES[:3]))
    first.compute()
    second.update(*arguments(CASES[2:]))
    first.merge_state(second)
    brute.assert_same_report(first.report(), EXPECTED)


def test_a_failed_update_loses_nothing():
    metrics = SegmentationMetrics(classes=scenes.CLASSES)
    metrics.update(*arguments(CASES))
    with pytest.raises(InputError, match="NaN"):
        metrics.update([CASES[0]["image"], CASES[1]["image"] * torch.nan], [CASES[0]["label"], CASES[1]["label"]], 1.0)
    brute.assert_same_report(metrics.report(), EXPECTED)


def test_the_reading_is_stated_once(caplog):
    metrics = SegmentationMetrics()
    with caplog.at_level(logging.INFO, "seg_lightning_metrics"):
        metrics(*arguments(CASES[:2]))
        metrics(*arguments(CASES[2:]))
    assert caplog.messages == [
        "prediction: the argument `pred` (softmax logits); reference: the argument `target`; "
        "spacing: the argument `spacing`; ids: the argument `case_id`"
    ]


def test_log_and_log_dict():
    class Module(scenes.Module):
        def __init__(self):
            super().__init__()
            self.dice, self.all = Dice(), SegmentationMetrics(classes=scenes.CLASSES)
            self.some = MetricCollection([HD95(), AUC()], prefix="some/")

        def validation_step(self, batch, batch_idx):
            for metric in (self.dice, self.all, self.some):
                metric(batch["image"], batch["label"], spacing=batch["spacing"])
            self.log("dice", self.dice)
            self.log_dict(self.some)

        def on_validation_epoch_end(self):
            self.log_dict(self.all.compute())
            self.all.reset()

    trainer, loader = L.Trainer(max_epochs=2, **scenes.BARE), DataLoader(CASES, batch_size=2)
    trainer.fit(Module(), loader, loader)
    means = {"dice": "dice", "some/HD95": "hd95", "some/AUC": "auc"}
    expected = EXPECTED.scalars | {key: EXPECTED.scalars[f"{name}/mean"] for key, name in means.items()}
    assert {key: value.item() for key, value in trainer.callback_metrics.items()} == expected
