"""Once training has begun, the callback loses no step, and shows no old or flattering value."""

import math
import re
import warnings

import lightning.pytorch as L
import numpy as np
import pytest
import scenes
import SimpleITK as sitk
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils.data import DataLoader

from seg_lightning_metrics import InputError, Report, SegmentationCallback, evaluate, metric, statistic
from seg_lightning_metrics.engine import stream

CASES = scenes.with_ids(scenes.cases())
LESIONS = [case | {"image": case["image"][1:2] - 1, "label": (case["label"] == 1).long()} for case in CASES]
NO_CLASS = torch.tensor([0, -99.0, -99]).view(3, 1, 1, 1)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Changing(scenes.Module):
    """Its step takes the batch and the epoch, which is -1 in the sanity check."""

    def validation_step(self, batch, batch_idx):
        return self.step(batch, -1 if self.trainer.sanity_checking else self.current_epoch)

    test_step = validation_step


class Watcher(L.Callback):
    """Sees what a monitor sees."""

    def __init__(self):
        self.runs = []

    def on_train_epoch_end(self, trainer, module):
        self.runs.append({key: value.item() for key, value in trainer.callback_metrics.items()})


def fit(step, items=CASES, epochs=3, batch_size=2, others=(), resume=None, trainer=(), **options):
    callback = SegmentationCallback(**{"figures_every": 0, "worst_cases": 0} | options)
    watcher = Watcher()
    has_checkpoints = any(isinstance(other, ModelCheckpoint) for other in others)
    settings = scenes.BARE | {"enable_checkpointing": has_checkpoints} | dict(trainer)
    trainer = L.Trainer(callbacks=[*others, callback, watcher], max_epochs=epochs, **settings)
    loader = DataLoader(items, batch_size)
    trainer.fit(Changing(step), loader, loader, ckpt_path=resume)
    return callback, watcher.runs, trainer


def dice_of(items, change=lambda logits: logits, **options):
    changed = [item | {"image": change(item["image"])} for item in items]
    return scenes.expected(changed, **{"classes": None} | options).scalars["dice/mean"]


def with_nan(batch, case="case3"):
    logits = batch["image"].clone()
    logits[[name == case for name in batch["case_id"]], 0, 2, 3, 4] = torch.nan
    return logits


@pytest.mark.parametrize("form", [lambda logits: logits, lambda logits: logits.softmax(1)])
@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_a_case_with_nan_is_a_miss_of_every_class(form, batch_size, tmp_path):
    items = [case | {"label": case["label"] % 2} if case is CASES[3] else case for case in CASES]  # it has no tumour
    options = {"classes": scenes.CLASSES, "metrics": "dice hd95 auc specificity brier lesion_f1"}
    with pytest.warns(UserWarning, match="miss of every class: case3. The prediction holds NaN"):
        callback, runs, _ = fit(
            lambda batch, epoch: form(with_nan(batch) if epoch > 0 else batch["image"]), items, 2, batch_size, **options
        )
    assert [run["val/failures"] for run in runs] == [0, 1]
    healthy = scenes.expected([item | {"image": form(item["image"][None])[0]} for item in items], **options).cases
    diagonal = np.linalg.norm(np.array([6, 10, 13]) * items[3]["spacing"].numpy())
    worst = {"dice": 0, "hd95": diagonal, "auc": 0, "specificity": 0, "brier": 1, "lesion_f1": 0}
    for report in (callback.report, Report.load(callback.report.save(tmp_path / "saved"))):
        assert list(report.failures) == ["case3"]
        has_failed = report.cases["case"] == "case3"
        for name, value in worst.items():
            assert report.cases[name][has_failed].tolist() == pytest.approx([value] * 2)
            assert report.cases[name][~has_failed].tolist() == pytest.approx(healthy[name][~has_failed].tolist())


@pytest.mark.parametrize("sanity_steps", [0, 2])
def test_a_diverged_model_is_never_the_best(sanity_steps):
    best = [
        ModelCheckpoint(monitor=key, mode=mode, filename=mode + "{epoch}")
        for key, mode in (("val/dice/mean", "max"), ("val/hd95/mean", "min"))
    ]
    with warnings.catch_warnings(action="ignore"):
        _, runs, _ = fit(
            lambda batch, epoch: batch["image"] * (1 if epoch in (-1, 1) else torch.nan),
            others=best,
            trainer={"num_sanity_val_steps": sanity_steps},
        )
    assert [run["val/failures"] for run in runs] == [5, 0, 5]
    assert [run["val/dice/mean"] for run in runs] == [0, dice_of(CASES), 0]
    assert all(saver.best_model_path.endswith("epoch=1.ckpt") for saver in best)


def test_one_slice_with_nan_fails_its_patient():
    slices = [
        {"image": case["image"][:, z], "label": case["label"][:, z], "case_id": case["case_id"], "z": z}
        for case in CASES
        for z in range(6)
    ]

    def step(batch, epoch):
        is_bad = torch.tensor([name == "case1" for name in batch["case_id"]]) & (batch["z"] == 4) & (epoch == 0)
        return torch.where(is_bad[:, None, None, None], torch.nan, batch["image"])

    with pytest.warns(UserWarning, match="miss of every class: case1"):
        callback, _, _ = fit(step, slices, epochs=1, batch_size=4, slice_key="z")
    expected = scenes.expected(CASES, classes=None).cases
    assert callback.report.cases["dice"].tolist() == expected["dice"].where(expected["case"] != "case1", 0).tolist()


def test_outside_training_nan_is_an_error():
    with pytest.raises(InputError, match="Case case3: The prediction holds NaN"):
        fit(lambda batch, epoch: with_nan(batch))
    _, _, trainer = fit(lambda batch, epoch: batch["image"], epochs=1)
    with pytest.raises(InputError, match="Case case3: The prediction holds NaN"):
        trainer.test(Changing(lambda batch, epoch: with_nan(batch)), DataLoader(CASES))


def young(logits):
    return logits.sigmoid() * 0.8


def test_logits_are_remembered_within_a_fit_and_across_resuming_but_not_in_test():
    def step(batch, epoch):
        return batch["image"] if epoch == -1 else young(batch["image"])

    saver = ModelCheckpoint(save_last=True)
    _, runs, trainer = fit(step, LESIONS, epochs=2, others=[saver])
    _, resumed, _ = fit(step, LESIONS, epochs=3, resume=saver.last_model_path)
    assert [run["val/dice/mean"] for run in runs + resumed] == [dice_of(LESIONS, young, pred_type="logits")] * 3
    (tested,) = trainer.test(Changing(step), DataLoader(LESIONS), verbose=False)
    assert tested["test/dice/mean"] == pytest.approx(dice_of(LESIONS, young, pred_type="probabilities"))


def test_slices_and_saved_predictions_follow_a_later_reading(tmp_path):
    items = [LESIONS[0] | {"image": young(LESIONS[0]["image"])}, *LESIONS[1:]]
    once = {"epochs": 1, "batch_size": 1, "trainer": {"num_sanity_val_steps": 0}}
    fit(lambda batch, epoch: batch["image"], items, save_predictions=tmp_path / "saved", **once)
    assert sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "saved" / "case0.nii.gz")).all()
    slices = [
        {"image": case["image"][:, z], "label": case["label"][:, z], "case_id": case["case_id"], "z": z}
        for case in items
        for z in range(6)
    ]
    _, (run,), _ = fit(lambda batch, epoch: batch["image"], slices, slice_key="z", **once)
    assert run["val/dice/mean"] == dice_of(items)


def test_regions_that_the_sanity_check_does_not_see():
    nested = [torch.cat([case["label"] > 0, (case["label"] > 1) & (index > 1)]) for index, case in enumerate(CASES)]
    items = [case | {"image": case["image"][1:], "label": label} for case, label in zip(CASES, nested, strict=True)]
    _, runs, _ = fit(lambda batch, epoch: batch["image"], items, epochs=1, batch_size=1)
    assert runs[0]["val/dice/mean"] == dice_of(items, activation="sigmoid")


@pytest.mark.parametrize("collapsed", [{-1}, {0}, {-1, 0, 1}, {1}])
def test_an_epoch_of_only_background_scores_0(collapsed):
    def step(batch, epoch):
        logits = batch["image"] + NO_CLASS * (epoch in collapsed)
        return logits, logits.argmax(1)

    _, runs, _ = fit(step)
    assert [run["val/dice/mean"] for run in runs] == [0 if epoch in collapsed else dice_of(CASES) for epoch in range(3)]


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
@pytest.mark.parametrize("returns", ["its prediction", "only the tumour"])
def test_the_steps_tensor_is_known_in_any_order(order, returns, monkeypatch):
    """The first cases have no tumour and an empty prediction, so both readings of the tensor fit them."""
    monkeypatch.setattr(stream, "HELD_BYTES", 0)
    healthy = [case | {"image": case["image"] + NO_CLASS, "label": case["label"] % 2} for case in CASES[:2]]
    items = healthy + CASES[2:]

    def step(batch, epoch):
        logits = batch["image"]
        return (logits, logits.argmax(1)) if returns == "its prediction" else (logits[:, ::2], batch["label"] == 2)

    _, (run,), _ = fit(step, items[order], epochs=1, batch_size=1)
    tumours = [item | {"image": item["image"][::2], "label": item["label"] // 2} for item in items]
    assert run["val/dice/mean"] == dice_of(items if returns == "its prediction" else tumours)


def test_a_key_that_a_run_lacks_is_nan_also_after_resuming():
    items = [case | {"label": case["label"] % 2} for case in CASES]

    def step(batch, epoch):
        return batch["image"].argmax(1) % (3 if epoch == 0 else 2)

    saver = ModelCheckpoint(save_last=True)
    _, runs, _ = fit(step, items, epochs=2, others=[saver])
    _, resumed, _ = fit(step, items, epochs=3, resume=saver.last_model_path)
    assert runs[0]["val/dice/2"] == 0
    assert math.isnan(runs[1]["val/dice/2"])
    assert math.isnan(resumed[0]["val/dice/2"])


def test_probabilities_that_collapse_to_zeros_keep_their_auc():
    _, runs, _ = fit(lambda batch, epoch: (batch["image"] - 40 * max(epoch, 0)).half().sigmoid(), LESIONS, epochs=2)
    assert runs[0]["val/auc/mean"] > 0.8
    assert runs[1]["val/auc/mean"] == 0.5


def weight_averaging():
    return pytest.importorskip("lightning.pytorch.callbacks.weight_averaging").WeightAveraging()


def with_a_bad_label(batch, epoch):
    if epoch == 1:
        batch["label"][0, 0, 0, 0, 0] = 7
    return batch["image"]


@pytest.mark.parametrize("others", [[], [weight_averaging], [lambda: EarlyStopping("val/dice/mean", mode="max")]])
def test_a_training_that_must_stop_goes_on_from_the_named_checkpoint(others):
    def callbacks():
        return [*(make() for make in others), ModelCheckpoint(every_n_epochs=100)]

    with pytest.raises(InputError, match="unknown labels: 7") as stopped:
        fit(with_a_bad_label, others=callbacks())
    path = re.search("ckpt_path='(.*)'", str(stopped.value))[1]
    assert torch.load(path, weights_only=True)["global_step"] == 6
    callback, _, resumed = fit(lambda batch, epoch: batch["image"], others=callbacks(), resume=path)
    assert callback.history["val"]["epochs"] == [1, 2, 3]
    assert callback.history["val"]["scalars"]["dice/mean"] == [dice_of(CASES)] * 3
    _, _, whole = fit(lambda batch, epoch: batch["image"], others=callbacks())
    assert resumed.global_step == whole.global_step == 9
    assert resumed.lightning_module.weight.item() == whole.lightning_module.weight.item()


def test_a_monitor_that_misses_our_key_does_not_hide_the_cause():
    monitor = EarlyStopping("val/dice/mean", mode="max", check_on_train_epoch_end=False)
    with pytest.raises(InputError, match=r"unknown labels: 7(.|\n)*stopped-step=3.ckpt"):
        fit(lambda batch, epoch: with_a_bad_label(batch, epoch + 1), others=[monitor, ModelCheckpoint()])


def test_a_bug_also_writes_a_checkpoint_unless_checkpointing_is_off(tmp_path):
    @statistic()
    def fragile(pair):
        raise ZeroDivisionError("a bug")

    @metric(fragile)
    def fragile_score(columns):
        return columns.value

    failing = {"metrics": "dice fragile_score", "trainer": {"num_sanity_val_steps": 0}}
    with pytest.raises(ZeroDivisionError):
        fit(lambda batch, epoch: batch["image"], **failing)
    assert not list(tmp_path.rglob("*.ckpt"))
    for name in ("stopped-step=3.ckpt", "stopped-step=3-v1.ckpt"):
        with pytest.raises(RuntimeError, match=f"a bug(.|\n)*{name}"), warnings.catch_warnings(action="ignore"):
            fit(lambda batch, epoch: batch["image"], others=[ModelCheckpoint(tmp_path / "kept")], **failing)
        assert (tmp_path / "kept" / name).exists()


@pytest.mark.parametrize("hook", ["validation_step", "on_validation_epoch_end"])
def test_a_key_that_the_module_also_logs_asks_for_a_name(hook):
    class Logging(scenes.Module):
        def validation_step(self, batch, batch_idx):
            self.log_in("validation_step")
            return batch["image"]

        def on_validation_epoch_end(self):
            self.log_in("on_validation_epoch_end")

        def log_in(self, current):
            if current == hook:
                self.log("val/dice/1", 0.125, batch_size=1)

    def trainer(**options):
        callback = SegmentationCallback(figures_every=0, verbose=False, **options)
        return L.Trainer(callbacks=[callback], max_epochs=1, **scenes.BARE)

    loader = DataLoader(CASES)
    with pytest.raises(InputError, match="log val/dice/1.*name='seg'"):
        trainer().validate(Logging(), loader, verbose=False)
    refused = trainer()
    with pytest.raises(InputError, match="log val/dice/1.*name='seg'"):
        refused.fit(Logging(), loader, loader)
    assert refused.global_step == 0
    (logged,) = trainer(name="seg").validate(Logging(), loader, verbose=False)
    assert (logged["val/dice/1"], logged["val/seg/dice/mean"]) == (0.125, pytest.approx(dice_of(CASES)))


def test_a_class_255_that_is_no_longer_predicted_does_not_end_the_training():
    labels = torch.tensor([0, 1, 255])
    items = [case | {"image": labels[case["image"].argmax(0)], "label": labels[case["label"]]} for case in CASES]
    _, runs, _ = fit(lambda batch, epoch: batch["image"][:, None] * (epoch < 1), items, epochs=2)
    expected = evaluate(*(torch.stack([item[key] for item in items]) for key in ("image", "label")))
    assert [run["val/dice/255"] for run in runs] == [expected.scalars["dice/255"], 0]
