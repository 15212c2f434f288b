"""The callback in a real Trainer, on one process."""

import gc
import importlib
import logging
import sys
import tracemalloc
import warnings
import weakref

import brute
import lightning.pytorch as L
import numpy as np
import pandas as pd
import pytest
import scenes
import torch
import yaml
from monai.data import MetaTensor, list_data_collate
from torch.utils.data import DataLoader

from seg_lightning_metrics import InputError, Report, SegmentationCallback, evaluate

CASES, NAMED = scenes.cases(), scenes.with_ids(scenes.cases())


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def validate(items, step=scenes.image_of, collate=None, batch_size=2, trainer=(), **options):
    callback = SegmentationCallback(**{"classes": scenes.CLASSES} | options)
    loader = DataLoader(items, batch_size=batch_size, collate_fn=collate)
    L.Trainer(callbacks=[callback], **{"fast_dev_run": 999} | scenes.BARE | dict(trainer)).validate(
        scenes.Module(step), loader, verbose=False
    )
    return callback.report


def fit(callbacks, items=CASES, module=None, ckpt_path=None, **settings):
    trainer = L.Trainer(callbacks=callbacks, **{"max_epochs": 2} | scenes.BARE | settings)
    trainer.fit(module or scenes.Module(), DataLoader(CASES), DataLoader(items, batch_size=2), ckpt_path=ckpt_path)
    return trainer


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_fit_validate_and_test_with_monitors_and_no_warning(package, tmp_path, capsys, caplog):
    lightning = importlib.import_module(package)

    class Module(scenes.Playback, lightning.LightningModule):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val/hd95/mean"}}

    callback, expected = SegmentationCallback(classes=scenes.CLASSES), scenes.expected(CASES)
    best = lightning.callbacks.ModelCheckpoint(monitor="val/dice/mean", mode="max")
    stopper = lightning.callbacks.EarlyStopping("val/dice/liver", mode="max", patience=2)
    trainer = lightning.Trainer(callbacks=[callback, best, stopper], max_epochs=9, log_every_n_steps=1, **scenes.QUIET)
    loader = DataLoader(CASES, batch_size=2)
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.INFO):
        trainer.fit(Module(), loader, loader)
        assert callback.report.results.pictures  # though it stopped early
        learning_rate = trainer.optimizers[0].param_groups[0]["lr"]
        validated = trainer.validate(Module(), loader, verbose=False)
        tested = trainer.test(Module(), loader, ckpt_path="best", verbose=False)
    assert [str(warning.message) for warning in caught] == []
    assert (trainer.current_epoch, best.best_model_score) == (3, expected.scalars["dice/mean"])
    assert learning_rate < 0.01
    for stage, logged in (("val", validated), ("test", tested)):
        assert logged == [{f"{stage}/{key}": value for key, value in expected.scalars.items()}]
        brute.assert_same_report(Report.load(tmp_path / "lightning_logs/version_0/reports" / stage), expected)
    assert capsys.readouterr().out.count(repr(expected)) == 2


@pytest.mark.slow
def test_a_second_validation_keeps_the_first_report(tmp_path):
    trainer = L.Trainer(callbacks=[SegmentationCallback(figures_every=0)], **scenes.BARE)
    for count in (2, 3):
        trainer.validate(scenes.Module(), DataLoader(CASES[:count]))
    assert Report.load(tmp_path / "seg_metrics/reports/earlier/1/val").scalars["cases"] == 2
    assert Report.load(tmp_path / "seg_metrics/reports/val").scalars["cases"] == 3


def as_tuples(*keys):
    return [tuple(item[key] for key in keys) for item in NAMED]


def with_affines():
    turn = torch.tensor([[0.0, -1, 0], [0.6, 0, -0.8], [0.8, 0, 0.6]], dtype=torch.float64)
    return [
        {
            "image": item["image"],
            "label": MetaTensor(
                item["label"],
                torch.block_diag(turn * item["spacing"], torch.ones(1, 1)),
                {"filename_or_obj": f"/private/{item['case_id']}/label.nii.gz"},
            ),
        }
        for item in NAMED
    ]


BATCHES = {
    "tuple": lambda: validate(
        as_tuples("image", "label", "spacing", "case_id"), lambda batch: batch[0], spacing_key="2"
    ),
    "tuple of the step": lambda: validate(NAMED, lambda batch: (batch["image"], batch["label"][:, 0])),
    "loss first": lambda: validate(NAMED, lambda batch: (torch.tensor(0.5), batch["image"])),
    "dict of the step": lambda: validate(NAMED, lambda batch: {"loss": torch.tensor(0.5), "logits": batch["image"]}),
    "collated spacing": lambda: validate(
        [item | {"spacing": tuple(item["spacing"].tolist())} for item in NAMED], batch_size=3
    ),
    "a class label beside the mask": lambda: validate([item | {"label": 1, "mask": item["label"]} for item in NAMED]),
    "list of cases": lambda: validate(NAMED, lambda batch: [item["image"] for item in batch], collate=list),
    "decollated prediction": lambda: validate(NAMED, lambda batch: list(batch["image"])),
    "oblique affines": lambda: validate(with_affines(), collate=list_data_collate),
    "metadata lost in the step": lambda: validate(
        with_affines(), lambda batch: (batch["image"], batch["label"].as_tensor()), list_data_collate
    ),
    "keys": lambda: validate(
        [
            {
                "x": item["image"],
                "truth": {"full": item["label"]},
                "info": {"mm": item["spacing"], "id": f"/private/{item['case_id']}.nii"},
            }
            for item in NAMED
        ],
        lambda batch: {"heads": [None, batch["x"]]},
        pred_key="heads.1",
        target_key="truth.full",
        spacing_key="info.mm",
        case_id_key="info.id",
    ),
}


@pytest.mark.parametrize("form", BATCHES)
def test_the_parts_of_a_batch_are_found(form):
    brute.assert_same_report(BATCHES[form](), scenes.expected(NAMED), rtol=1e-12)


def test_a_bare_metatensor_has_no_spacing():
    report = validate(
        [{"image": item["image"], "label": MetaTensor(item["label"])} for item in CASES], collate=list_data_collate
    )
    assert report.protocol["unit"] == "voxels"


@pytest.mark.parametrize(("axis", "spacing"), [(0, (0.7, 0.9)), (1, (2.5, 0.9)), (2, (2.5, 0.7))])
def test_a_slice_has_its_own_two_of_the_three_spacings(axis, spacing):
    item, meta = CASES[0], {"spatial_shape": np.array([6, 10, 13])}
    image, label = (item[key].select(1 + axis, 3) for key in ("image", "label"))
    sliced = {"image": image, "label": MetaTensor(label, torch.diag(torch.tensor([2.5, 0.7, 0.9, 1])), meta)}
    expected = evaluate(image[None], label[None], spacing=spacing, classes=scenes.CLASSES).scalars
    assert validate([sliced], collate=list_data_collate).scalars == pytest.approx(expected)
    assert evaluate([image], [sliced["label"]], classes=scenes.CLASSES).scalars == pytest.approx(expected)


def test_a_stale_affine_is_not_trusted():
    with pytest.raises(InputError, match="affine no longer holds"):
        validate(
            with_affines(),
            lambda batch: (batch["image"][..., ::2, :, :], batch["label"][..., ::2, :, :]),
            list_data_collate,
        )


def test_a_loader_with_more_batches_than_its_sampler_loses_no_case():
    class Twice(DataLoader):
        def __iter__(self):
            return iter([*super().__iter__()] * 2)

        def __len__(self):
            return 2 * super().__len__()

    callback = SegmentationCallback(figures_every=0)
    L.Trainer(callbacks=[callback], **scenes.BARE).validate(scenes.Module(), Twice(CASES, batch_size=2))
    assert callback.report.scalars["cases"] == 10


def test_items_that_share_an_id_all_count():
    report = validate([item | {"case_id": "patient"} for item in CASES[:3]])
    assert report.results.cases == ["patient", "patient#2", "patient#3"]


@pytest.mark.parametrize("precision", ["bf16-true", "16-true"])
def test_true_half_precision_rounds_neither_spacing_nor_labels(precision):
    label = torch.zeros(1, 4, 9)
    label[0, 1, 1] = 2049
    item = {"image": label.roll(3, 2).long(), "label": label, "spacing": torch.tensor([1.0, 0.7], dtype=torch.float64)}
    report = validate([item], classes=None, trainer={"precision": precision})
    assert report.scalars["hd95/2049"] == pytest.approx(2.1, rel=1e-12)


@pytest.mark.parametrize(
    ("step", "items", "words"),
    [
        (lambda batch: None, CASES, r"returns None. To give it one:\s+- End it with `return logits`"),
        (lambda batch: {"loss": torch.tensor(1.0)}, CASES, "a dict of loss"),
        (lambda batch: batch["image"][..., 1:], CASES, r"\(2, 3, 6, 10, 12\) and the reference \(2, 1, 6, 10, 13\)"),
        (lambda batch: batch["image"] / 0 * 0, NAMED, "Case case0: The prediction holds NaN"),
        (lambda batch: [batch["image"]] * 3, CASES, "pred_key"),
        (scenes.image_of, [item | {"label": item["label"] * 2} for item in CASES], "unknown labels: 4"),
        (scenes.image_of, [item | {"spacing": -item["spacing"]} for item in CASES], "positive size"),
        (
            scenes.image_of,
            [{"image": item["image"], "drawn": item["label"]} for item in CASES],
            "a dict of image, drawn.*target_key",
        ),
        (scenes.image_of, [item | {"mask": item["label"] > 0} for item in CASES], "label, mask.*target_key"),
    ],
)
def test_bad_input_fails_before_training(step, items, words):
    module = scenes.Module(step)
    with pytest.raises(InputError, match=words):
        fit([SegmentationCallback(classes=scenes.CLASSES)], items, module)
    assert module.weight == 1


def test_the_sanity_check_leaves_no_trace_and_limits_hold():
    callback = SegmentationCallback(classes=scenes.CLASSES)
    fit([callback])  # an earlier run, as of another fold
    fit([callback], limit_val_batches=2, val_check_interval=2)
    assert callback.history["val"]["epochs"] == pytest.approx([0.4, 0.8, 1.4, 1.8])
    brute.assert_same_report(callback.report, scenes.expected(CASES[:4]))


@pytest.mark.parametrize("interval", [1.0, 2])
@pytest.mark.slow
def test_resuming_keeps_the_history_and_scores_whole_runs(interval):
    def callbacks():
        return [
            SegmentationCallback(),
            SegmentationCallback(name="again"),
            L.callbacks.ModelCheckpoint(monitor="val/cases", save_top_k=-1),
        ]

    settings = {"enable_checkpointing": True, "val_check_interval": interval}
    whole, resumed = callbacks(), callbacks()
    fit(whole, max_epochs=3, **settings)
    checkpoint = sorted(whole[2].best_k_models)[0]
    assert torch.load(checkpoint, weights_only=True)["callbacks"][whole[0].state_key]["format_version"] == 2
    with warnings.catch_warnings():  # of a folder in use, and of resuming within an epoch
        warnings.simplefilter("ignore")
        fit(resumed, ckpt_path=checkpoint, max_epochs=3, **settings)
    assert resumed[0].history == whole[0].history
    assert list(resumed[1].history) == ["val/again"]


class Interrupted(scenes.Module):
    def validation_step(self, batch, batch_idx):
        if (self.current_epoch, batch_idx) == (1, 2):
            raise RuntimeError("interrupted")
        return batch["image"]


def test_resuming_in_the_middle_of_a_validation_scores_all_cases(tmp_path):
    def callbacks():
        return [SegmentationCallback(figures_every=0), L.callbacks.OnExceptionCheckpoint(tmp_path)]

    with pytest.raises(RuntimeError, match="interrupted"):
        fit(callbacks(), module=Interrupted(), enable_checkpointing=True)
    resumed = callbacks()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit(resumed, ckpt_path=tmp_path / "on_exception.ckpt", max_epochs=3, enable_checkpointing=True)
    assert set(resumed[0].history["val"]["scalars"]["cases"]) == {5}
    assert resumed[0].history["val"]["epochs"] == [1, 2, 3]


@pytest.mark.slow
def test_a_changed_option_keeps_the_history():
    fit([SegmentationCallback(metrics="hd95"), SegmentationCallback(metrics="dice")]).save_checkpoint("last.ckpt")
    resumed = [SegmentationCallback(metrics="dice iou"), SegmentationCallback(metrics="hd95", worst_cases=1)]
    with warnings.catch_warnings():  # Lightning misses the callbacks of the checkpoint
        warnings.simplefilter("ignore")
        fit(resumed, ckpt_path="last.ckpt", max_epochs=3)
    overlap, distance = (callback.history["val"]["scalars"] for callback in resumed)
    assert np.isfinite([overlap["dice/mean"], distance["hd95/mean"]]).sum() == 6
    assert np.isnan(overlap["iou/mean"]).tolist() == [True, True, False]


def test_a_checkpoint_of_release_0_1_0_keeps_its_history():
    """The key and the state are those that 0.1.0 wrote for these arguments."""
    fit([]).save_checkpoint("old.ckpt")
    checkpoint = torch.load("old.ckpt", weights_only=False)
    old = {"val": {"epochs": [1.0, 2.0], "scalars": {"dice/mean": [0.25, 0.5], "cases": [5, 5]}}}
    checkpoint["callbacks"] = {"SegmentationCallback{'settings': 1797167023}": {"format_version": 1, "history": old}}
    torch.save(checkpoint, "old.ckpt")
    callback = SegmentationCallback(classes=scenes.CLASSES, metrics=["dice"], image_key="image")
    assert callback.state_key in checkpoint["callbacks"]
    fit([callback], ckpt_path="old.ckpt", max_epochs=3)
    assert callback.history["val"]["scalars"]["dice/mean"] == [0.25, 0.5, callback.report.scalars["dice/mean"]]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(CASES)


@pytest.mark.parametrize(("interval", "expected"), [(1.0, [1, 2]), (2, [2, 4, 7, 9])])
def test_the_history_of_a_training_set_without_a_length(interval, expected):
    callback = SegmentationCallback(figures_every=0)
    trainer = L.Trainer(callbacks=[callback], max_epochs=2, val_check_interval=interval, **scenes.BARE)
    trainer.fit(scenes.Module(), DataLoader(Stream()), DataLoader(CASES))
    assert callback.history["val"]["epochs"] == expected
    assert callback.history["val"].get("axis") == ("step" if interval == 2 else None)


def test_a_step_that_the_module_logs_is_used():
    class Module(scenes.Module):
        def on_validation_epoch_end(self):
            self.log("step", 100.0 + self.current_epoch)

    logger = L.loggers.CSVLogger(".")
    fit([SegmentationCallback(figures_every=0)], module=Module(), logger=logger)
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv").dropna(subset="val/dice/mean")
    assert logged["step"].tolist() == [100, 101]


@pytest.mark.slow
def test_a_key_that_is_too_long_for_mlflow_costs_no_scalar(tmp_path):
    logger = L.loggers.MLFlowLogger(tracking_uri=f"sqlite:///{tmp_path}/runs.db")
    names = ["background", "a" * 300, "a" * 301]
    fit([SegmentationCallback(classes=names, metrics="dice", figures_every=0)], logger=logger)
    logged = logger.experiment.get_run(logger.run_id).data.metrics
    expected = scenes.expected(CASES, metrics="dice").scalars | {"failures": 0}
    assert sorted(value for key, value in logged.items() if key.startswith("val/")) == sorted(expected.values())


def test_processes_that_torch_does_not_connect_are_refused():
    class Unconnected(L.strategies.SingleDeviceStrategy):
        """Several processes, but no torch.distributed, as under XLA."""

        def setup_environment(self):
            super().setup_environment()
            self.world_size = 8

    with pytest.raises(InputError, match="runs 8 processes.*devices=1"):
        validate(CASES, trainer={"strategy": Unconnected()})


def test_a_report_says_that_batches_were_limited():
    report = validate(CASES, trainer={"fast_dev_run": False, "limit_val_batches": 1}, figures_every=0)
    assert report.notes == ["limit_val_batches was set, so these may be only some of the cases."]


def test_one_line_says_what_is_scored(caplog):
    with caplog.at_level(logging.INFO):
        validate(with_affines(), collate=list_data_collate)
    assert [line for line in caplog.messages if line.startswith("SegmentationCallback")] == [
        "SegmentationCallback: prediction: output (softmax logits); reference: batch['label']; "
        "spacing: the reference's affine; ids: file names"
    ]


def test_two_callbacks_may_not_share_keys():
    fit([SegmentationCallback(metrics="dice"), SegmentationCallback(metrics="hd95")])
    with pytest.raises(InputError, match="Give one of them a `name`"):
        fit([SegmentationCallback(metrics="dice"), SegmentationCallback(metrics="dice", classes=3)])


@pytest.mark.slow
def test_memory_stays_flat_and_no_input_is_kept():
    inputs, sizes = [], []

    def step(batch):
        assert not any(tensor() is not None for tensor in inputs[:-1])  # Lightning holds the last output
        inputs[:] = [*inputs[-1:], weakref.ref(logits := batch["image"].clone())]
        return logits

    class Watch(L.Callback):
        def on_train_epoch_end(self, trainer, module):
            if trainer.current_epoch in (49, 198):
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    fit([SegmentationCallback(), Watch()], CASES[:4], scenes.Module(step), max_epochs=200, limit_train_batches=1)
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 150 * 2000  # the history's few numbers an epoch


def slices(cases=2):
    return [
        item | {"image": item["image"][:, index], "label": item["label"][:, index], "slice": index}
        for item in NAMED[:cases]
        for index in range(6)
    ]


def test_stacked_slices_give_the_metrics_of_the_volume():
    options = {"metrics": "dice tn hd95 nsd lesion_f1 auc ap_pooled pixel_accuracy", "convention": "deepmind"}
    found = validate(slices()[::-1], slice_key="slice", batch_size=5, **options)
    brute.assert_same_report(found, scenes.expected(NAMED[:2], **options), rtol=1e-12)


@pytest.mark.parametrize(
    ("items", "settings", "words"),
    [
        (slices()[:8] + slices()[9:], {}, "Case case1: The slices 2 are missing"),
        (slices()[1:], {}, "Case case0: The slices 0 are missing"),
        (slices(), {"limit_val_batches": 2}, "limit_val_batches leaves slices out"),
        ([item | {"spacing": item["spacing"][1:]} for item in slices()], {}, "three values"),
    ],
)
def test_missing_slices_are_an_error(items, settings, words):
    with pytest.raises(InputError, match=words):
        validate(items, slice_key="slice", trainer={"fast_dev_run": False} | settings)


def test_scans_are_kept_only_on_request():
    assert all(plane.scan is None for picture in validate(CASES).results.pictures for plane in picture.planes)
    plane = validate(CASES, image_key="image").results.pictures[0].planes[0]
    assert plane.scan.shape == plane.flags.shape
    assert np.ptp(plane.scan) > 30


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_class_path_in_a_users_own_cli(package, tmp_path, monkeypatch):
    lightning = importlib.import_module(package)

    class Module(scenes.Playback, lightning.LightningModule):
        def __init__(self):
            super().__init__()

    def trainer_with(**options):
        entry = {"class_path": "seg_lightning_metrics.SegmentationCallback", "init_args": options}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({"trainer": {"callbacks": [entry]}}, sort_keys=False))
        return (
            importlib.import_module(f"{package}.cli")
            .LightningCLI(Module, run=False, args=["--config=config.yaml"])
            .trainer
        )

    monkeypatch.setattr(sys, "argv", ["program"])
    trainer = trainer_with(preset="brats2023-met", missing_distance="inf", tolerance={"WT": 2}, smooth=None)
    options = trainer.callbacks[0].settings.options
    assert (options["convention"], options["missing_distance"], options["tolerance"]) == ("deepmind", np.inf, {"WT": 2})
    classes = trainer_with(classes={"b": [1, 2], "a": 2}).callbacks[0].settings.classes
    assert (classes.names, classes.labels) == (("b", "a"), ((1, 2), (2,)))
    with pytest.raises(SystemExit):
        trainer_with(clases=3)
