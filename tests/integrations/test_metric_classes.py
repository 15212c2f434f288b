"""What torchmetrics users expect."""

import logging
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import brute
import lightning.pytorch as L
import pytest
import scenes
import torch
from matplotlib.figure import Figure
from torch.utils.data import DataLoader, default_collate
from torchmetrics import ClasswiseWrapper, MetricCollection, MetricTracker
from torchmetrics.wrappers import Running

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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert metric.compute().isnan().all()
    metric.update(*arguments(CASES[3:]))
    assert metric.compute().equal(expected(CASES[3:]))


@pytest.mark.parametrize("names", [None, "auc auc_pooled pixel_accuracy"])
def test_compute_leaves_the_curves_for_the_report(names):
    metrics = SegmentationMetrics(classes=scenes.CLASSES, metrics=names)
    expected = scenes.expected(CASES, metrics=names)
    metrics(*arguments(CASES[:2]))
    metrics.update(*arguments(CASES[2:]))
    assert {key: value.item() for key, value in metrics.compute().items()} == expected.scalars
    assert metrics.report().curves["roc"].equals(expected.curves["roc"])
    assert metrics.report().confusion.equals(expected.confusion)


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


def test_the_sources_are_logged_once(caplog):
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
            self.dice = Dice()
            self.all = SegmentationMetrics(classes=scenes.CLASSES)
            self.some = MetricCollection([HD95(), AUC()], prefix="some/")

        def validation_step(self, batch, batch_idx):
            for metric in (self.dice, self.all, self.some):
                metric(batch["image"], batch["label"], spacing=batch["spacing"])
            self.log("dice", self.dice)
            self.log_dict(self.some)

        def on_validation_epoch_end(self):
            self.log_dict(self.all.compute())
            self.all.reset()

    trainer = L.Trainer(max_epochs=2, **scenes.BARE)
    loader = DataLoader(CASES, batch_size=2)
    trainer.fit(Module(), loader, loader)
    means = {"dice": "dice", "some/HD95": "hd95", "some/AUC": "auc"}
    expected = EXPECTED.scalars | {key: EXPECTED.scalars[f"{name}/mean"] for key, name in means.items()}
    assert {key: value.item() for key, value in trainer.callback_metrics.items()} == expected


def test_running_and_compute_groups_are_refused():
    grouped = MetricCollection([Dice(), IoU()], compute_groups=[["Dice", "IoU"]])
    for wrapper in (Running(Dice(), window=2), grouped):
        wrapper.update(*arguments(CASES[:2]))
        wrapper.update(*arguments(CASES[2:]))
        with pytest.raises(InputError, match="`Running` and `compute_groups` cannot copy"):
            wrapper.compute()


def test_the_wrappers_that_call_update_give_the_right_values():
    apart = MetricCollection([Dice(), IoU()], compute_groups=[["Dice"], ["IoU"]])
    by_class = ClasswiseWrapper(Dice(per_class=True), labels=["liver", "tumour"])
    tracker = MetricTracker(Dice(), maximize=True)
    tracker.increment()
    for wrapper in (apart, by_class, tracker):
        wrapper.update(*arguments(CASES[:2]))
        wrapper.update(*arguments(CASES[2:]))
    assert apart.compute() == {"Dice": EXPECTED.scalars["dice/mean"], "IoU": EXPECTED.scalars["iou/mean"]}
    assert by_class.compute()["dice_tumour"] == EXPECTED.scalars["dice/tumour"]
    assert tracker.compute_all().tolist() == [EXPECTED.scalars["dice/mean"]]


def test_a_cached_value_is_never_stale():
    metric = Dice(compute_with_cache=True, compute_on_cpu=True, dist_sync_fn=None, distributed_available_fn=None)
    other = metric.clone()
    other.update(*arguments(CASES[4:]))
    metric.update(*arguments(CASES[:2]))
    metric.compute()
    metric(*arguments(CASES[2:4]))
    assert metric.compute() == scenes.expected(CASES[:4]).scalars["dice/mean"]
    metric.merge_state(other)
    assert metric.compute() == EXPECTED.scalars["dice/mean"]


def test_a_sync_function_of_ones_own_joins_the_cases():
    sent = [None, None]
    barrier = Barrier(2, timeout=60)

    def work(rank):
        def all_gather(tensor, group=None):
            sent[rank] = tensor
            barrier.wait()
            received = list(torch.stack(sent))  # as most such functions do, it needs one shape
            barrier.wait()
            return received

        metrics = SegmentationMetrics(
            classes=scenes.CLASSES, dist_sync_fn=all_gather, distributed_available_fn=lambda: True
        )
        metrics.update(*arguments(CASES[3 * rank : 3 * rank + 3]))
        return metrics.compute()

    with ThreadPoolExecutor(2) as threads:
        for scalars in threads.map(work, range(2)):
            assert {key: value.item() for key, value in scalars.items()} == pytest.approx(EXPECTED.scalars)


@pytest.mark.parametrize("metric", [HD95(), Dice(per_class=True), SegmentationMetrics(metrics=["dice"])])
def test_plot(metric):
    values = [metric(*arguments(CASES[:2])), metric(*arguments(CASES[2:]))]
    _, axes = metric.plot(ax=Figure().subplots())
    computed = metric.compute()
    expected = list(computed.values()) if isinstance(computed, dict) else computed.reshape(-1)
    assert [line.get_ydata()[0] for line in axes.lines] == [value.item() for value in expected]
    _, axes = metric.plot(values, ax=Figure().subplots())
    assert len(axes.lines[0].get_ydata()) == 2


@pytest.mark.parametrize(("name", "ours"), [("miou", "iou_pooled"), ("Jaccard", "iou"), ("DSC", "dice")])
def test_other_libraries_names_get_a_suggestion(name, ours):
    with pytest.raises(InputError, match=f"Did you mean '{ours}'"):
        SegmentationMetrics(metrics=[name])
