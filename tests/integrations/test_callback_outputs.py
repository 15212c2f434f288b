"""What the callback leaves on disk, shows and warns of, and that it fits into other people's projects."""

import subprocess
import sys
import warnings

import lightning.pytorch as L
import pandas as pd
import pytest
import scenes
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils.data import DataLoader

from seg_lightning_metrics import InputError, Report, SegmentationCallback

CASES = scenes.cases()
EXPECTED = scenes.expected(CASES).scalars
LOADER = DataLoader(CASES, batch_size=2)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def metrics(**options):
    return SegmentationCallback(**{"classes": scenes.CLASSES, "figures_every": 0, "worst_cases": 0} | options)


@pytest.mark.slow
def test_the_newest_report_has_the_documented_path_and_names_its_weights():
    best = ModelCheckpoint(monitor="val/dice/mean", mode="max", filename="best", save_weights_only=True)
    trainer = L.Trainer(callbacks=[metrics(), best], max_epochs=2, logger=False, **scenes.QUIET)
    trainer.fit(scenes.Module(), LOADER, LOADER)
    of_fit = Report.load("seg_metrics/reports/val")
    assert of_fit.sources["prediction"] == "output (softmax logits), at step 6"

    trainer = L.Trainer(callbacks=[metrics()], **scenes.BARE)
    trainer.validate(scenes.Module(), DataLoader(CASES[:2]), ckpt_path=best.best_model_path)
    newest = Report.load("seg_metrics/reports/val")
    assert newest.sources["prediction"] == "output (softmax logits), from best.ckpt at step 3"
    assert newest.scalars["cases"] == 2
    assert Report.load("seg_metrics/reports/earlier/1/val").scalars == EXPECTED


@pytest.mark.slow
def test_a_fit_that_fails_leaves_its_last_report():
    class Failing(scenes.Module):
        def on_train_epoch_start(self):
            if self.current_epoch:
                raise MemoryError

    with pytest.raises(MemoryError):
        L.Trainer(callbacks=[metrics()], max_epochs=3, **scenes.BARE).fit(Failing(), LOADER, LOADER)
    assert Report.load("seg_metrics/reports/val").scalars == EXPECTED


@pytest.mark.slow
def test_two_callbacks_with_no_name_keep_both_reports():
    L.Trainer(callbacks=[metrics(metrics="dice"), metrics(metrics="iou")], **scenes.BARE).test(scenes.Module(), LOADER)
    assert "dice/mean" in Report.load("seg_metrics/reports/test").scalars
    assert "iou/mean" in Report.load("seg_metrics/reports/test-2").scalars


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({}, ["dice/mean"]),
        ({"prog_bar": ["hd95/liver", "val/iou/mean", "test/auc/mean"], "verbose": False}, ["hd95/liver", "iou/mean"]),
        ({"prog_bar": False}, []),
    ],
)
def test_the_progress_bar_and_the_table(options, keys, capsys):
    trainer = L.Trainer(callbacks=[metrics(**options)], **scenes.BARE)
    trainer.validate(scenes.Module(), LOADER, verbose=False)
    assert trainer.progress_bar_metrics == {f"val/{key}": EXPECTED[key] for key in keys}
    assert ("tumour" in capsys.readouterr().out) == options.get("verbose", True)


@pytest.mark.slow
def test_a_monitor_in_the_wrong_direction_gives_a_warning():
    class WithPlateau(scenes.Module):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val/iou/mean"}}

    monitors = [
        ModelCheckpoint(monitor="val/dice/mean"),
        EarlyStopping("val/hd95/liver", mode="max"),
        EarlyStopping("val/hd95/mean"),
        EarlyStopping("val/cases"),
    ]
    trainer = L.Trainer(callbacks=[metrics(), *monitors], max_epochs=1, logger=False, **scenes.QUIET)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.fit(WithPlateau(), LOADER, LOADER)
    assert sorted(str(warning.message) for warning in caught if " monitors " in str(warning.message)) == [
        "EarlyStopping monitors 'val/hd95/liver' with mode='max', but lower is better for hd95. Set mode='min'.",
        "ModelCheckpoint monitors 'val/dice/mean' with mode='min', but higher is better for dice. Set mode='max'.",
        "ReduceLROnPlateau monitors 'val/iou/mean' with mode='min', but higher is better for iou. Set mode='max'.",
    ]


@pytest.mark.slow
def test_training_scores_reach_the_logger_and_do_not_change_the_training():
    class Normalising(scenes.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm3d(3)

        def training_step(self, batch, batch_idx):
            self.log("loss", 1.0, on_step=False, on_epoch=True)
            overflow = torch.nan if batch_idx == 2 else 0
            return 0 * self.weight.sum() + overflow

    def predict(module, batch, output):
        module.norm(batch["image"])
        return batch["image"] + output["loss"]

    module = Normalising()
    callback = metrics(train=True, predict=predict)
    L.Trainer(callbacks=[callback], max_epochs=1, logger=L.loggers.CSVLogger("."), **scenes.QUIET).fit(module, LOADER)
    logged = pd.read_csv("lightning_logs/version_0/metrics.csv").groupby("step").max().dropna()
    assert logged["train/dice/mean"].to_dict() == {2: pytest.approx(scenes.expected(CASES[:4]).scalars["dice/mean"])}
    assert module.norm.training
    assert module.norm.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pred_from": "net", "predict": print}, "only one can apply"),
        ({"predict": "no_such_file.predict"}, "cannot be imported"),
        ({"prog_bar": ["nsd/mean"]}, "not a key of this callback"),
        ({"pred_from": "network"}, "not a submodule of Module. Did you mean 'net'"),
    ],
)
def test_an_argument_that_cannot_apply_is_refused(options, message):
    module = scenes.Module()
    module.net = torch.nn.Conv3d(3, 3, 1)
    with pytest.raises(InputError, match=message):
        L.Trainer(callbacks=[metrics(**options)], **scenes.BARE).validate(module, LOADER)


def test_the_new_arguments_leave_the_key_in_checkpoints_as_it_was():
    plain = SegmentationCallback(classes=3)
    assert SegmentationCallback(classes=3, pred_from="net", train=True, verbose=False).state_key == plain.state_key


@pytest.mark.slow
def test_options_may_come_from_hydra():
    from omegaconf import OmegaConf

    options = {
        "classes": {"background": 0, "liver": [1], "tumour": [2]},
        "metrics": ["dice", "nsd"],
        "spacing": [2.5, 0.7, 0.9],
        "tolerance": {"liver": 2, "tumour": 1},
        "class_weights": [1, 3],
        "ignore_index": [7, 8],
        "postprocess": {"liver": ["fill_holes", {"remove_small": 9}]},
    }
    config = OmegaConf.create(options | {"metadata_keys": ["site"], "prog_bar": ["nsd/mean"]})
    callback = metrics(**config)
    loader = DataLoader([case | {"site": "north"} for case in CASES])
    L.Trainer(callbacks=[callback], **scenes.BARE).validate(scenes.Module(), loader, verbose=False)
    assert Report.load("seg_metrics/reports/val").scalars == scenes.expected(CASES, **options).scalars
    assert callback.report.metadata["site"].tolist() == ["north"] * 5


@pytest.mark.slow
def test_a_project_may_have_its_own_package_named_lightning(tmp_path):
    (tmp_path / "lightning").mkdir()
    (tmp_path / "lightning/__init__.py").write_text("from seg_lightning_metrics import SegmentationCallback")
    program = "import lightning, pytorch_lightning as pl; pl.Trainer(callbacks=[lightning.SegmentationCallback()])"
    subprocess.run([sys.executable, "-c", program], check=True)
