"""Files, the callback, the report and start-up."""

import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from seg_lightning_metrics import (
    Report,
    SegmentationCallback,
    SegmentationMetrics,
    Study,
    compare,
    evaluate,
    evaluate_files,
)
from seg_lightning_metrics.engine.processes import ALONE
from seg_lightning_metrics.kernels.cpu.runtime import threads
from seg_lightning_metrics.report.render.study_page import all_rankings

from .timing import best_of, heading, peak_bytes, row, times
from .workloads import DATA, head_neck, hippocampus, logits_for, organs


def _folders(root, workload, copies):
    for side, labels in (("prediction", workload.pred), ("reference", workload.target)):
        (root / side).mkdir(parents=True)
        image = sitk.GetImageFromArray(labels[0])
        image.SetSpacing(workload.spacing[::-1])
        sitk.WriteImage(image, root / side / "0.nii.gz")
        for copy in range(1, copies):
            shutil.copy(root / side / "0.nii.gz", root / side / f"{copy}.nii.gz")
    return root


def files():
    heading(
        "A folder of files, ms",
        "Folder",
        "evaluate_files",
        "SimpleITK's reading",
        "Ours / reading",
        "MB",
        "The command",
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in {
            "head_neck": lambda root: DATA / "head_neck" if DATA else _folders(root, head_neck(), 5),
            "1,000 small cases": lambda root: _folders(root, hippocampus(), 1000),
            "10,000 small cases": lambda root: _folders(root, hippocampus(), 10_000),
            "one 512×512×2000 volume": lambda root: _folders(root, organs((2000, 512, 512), 20, (1, 0.8, 0.8)), 1),
        }.items():
            sides = [(root := make(Path(scratch, name))) / "prediction", root / "reference"]

            def read(paths=tuple(map(str, root.glob("*/*.nii.gz")))):  # noqa: B008
                with ThreadPoolExecutor(threads()) as pool:
                    return sum(pool.map(lambda path: sitk.ReadImage(path, imageIO="NiftiImageIO").GetWidth(), paths))

            def score(sides=sides):
                return evaluate_files(*sides).scalars

            command = [sys.executable, "-m", "seg_lightning_metrics", "evaluate", *sides, "--out", Path(scratch, "out")]
            own, reading = best_of(score)[0], best_of(read)[0]
            whole = best_of(lambda command=command: subprocess.run(command, capture_output=True, check=True))[0]
            row(name, own, reading, times(own / reading), peak_bytes(score) / 1e6, whole)


def callback():
    """The callback's hooks are timed within a real run, since two runs of the network differ by more than they cost."""
    import pytorch_lightning as pl
    from monai.networks.nets import SegResNet

    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)

    class Model(pl.LightningModule):
        def __init__(self, classes):
            super().__init__()
            self.network = SegResNet(init_filters=16, out_channels=classes)

        def training_step(self, batch, batch_idx):
            return 0 * self.network.conv_final[-1].conv.bias.sum()

        def validation_step(self, batch, batch_idx):
            logits = self.network(batch["image"])
            return batch.get("trained", logits)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    def run(classes, trained):
        workload, spent, drawing = organs((64, 96, 96), classes - 1, (2.0, 1.0, 1.0), cases=6), [], []
        cases = [
            {"image": torch.randn(1, 1, *labels.shape), "label": torch.from_numpy(labels[None]).long()}
            for labels in workload.target
        ]
        if trained:
            cases = [
                case | {"trained": torch.from_numpy(logits_for(labels[None], classes))}
                for case, labels in zip(cases, workload.pred, strict=True)
            ]

        class Timed(SegmentationCallback):
            def _draw(self, *arguments):
                start = time.perf_counter()
                super()._draw(*arguments)
                drawing.append(time.perf_counter() - start)

        class Clock(pl.Callback):
            """One before the callback and one after it, so each hook is timed whole, with its logging."""

            def on_validation_start(self, *_):
                spent.append([])

            def tick(self, *_):
                spent[-1].append(time.perf_counter())

            on_validation_epoch_start = on_validation_batch_end = on_validation_epoch_end = on_validation_end = tick

        with tempfile.TemporaryDirectory() as logs:
            settings = {
                "enable_progress_bar": False,
                "enable_model_summary": False,
                "enable_checkpointing": False,
                "num_sanity_val_steps": 0,
            }
            trainer = pl.Trainer(
                callbacks=[Clock(), Timed(spacing=workload.spacing), Clock()],
                max_epochs=4,
                limit_train_batches=1,
                default_root_dir=logs,
                accelerator="cpu",
                **settings,
            )
            trainer.fit(Model(classes), *[torch.utils.data.DataLoader(cases, batch_size=None)] * 2)
        # The time between the last two hooks is Lightning sending the callback's scalars to the logger.
        epochs = [
            (sum(ticks[1::2]) - sum(ticks[::2]) + ticks[-2] - ticks[-3], ticks[-1] - ticks[0])
            for ticks in spent
            if ticks
        ]
        own, whole = min(epochs[1:-1])
        every = own + (drawing[-1] + max(0, epochs[-1][0] - own)) / SegmentationCallback().figures_every
        row(
            f"{classes} classes, {'trained' if trained else 'untrained'}",
            1000 * (whole - own),
            1000 * own,
            1000 * drawing[-1],
            f"{every / (whole - own):.1%}",
        )

    heading(
        "The callback with TensorBoard, beside a 16-filter SegResNet on six 64×96×96 cases, ms",
        "Logits",
        "Epoch without",
        "Callback",
        "Figures",
        "Mean cost",
    )
    for classes in (3, 14, 117):
        for trained in (True, False):
            run(classes, trained)


def _study():
    """Ten models of five folds each, which lose different shares of the reference's voxels."""
    random = np.random.default_rng(0)
    target = np.arange(1, 101, dtype=np.uint8).repeat(40).reshape(1, 100, 40).repeat(1000, axis=0)
    models = {}
    for model in range(10):
        lost = random.random(target.shape) < random.beta(2, 8 + model / 10, (1000, 100, 1))
        pred = target * ~lost
        ids = np.arange(1000)
        folds = [slice(fold, None, 5) for fold in range(5)]
        models[f"model {model}"] = [evaluate(pred[rows], target[rows], case_id=ids[rows]) for rows in folds]

    row("Merge five folds of 200 cases and 100 classes", best_of(lambda: Report.merge(models["model 0"]))[0])
    with tempfile.TemporaryDirectory() as folder:
        steps = {
            "A study of ten such models, with Dice, IoU and HD95: its table": Study.to_latex,
            "Its 13,635 paired differences": lambda study: study.pairs,
            "Its 12 rankings, with their stability": all_rankings,
            "Its figures, page and files": lambda study: study.save(folder),
        }
        start = time.perf_counter()
        study = Study(models)
        for name, step in steps.items():  # a study keeps its results, so each step is timed once
            step(study)
            row(name, 1000 * (time.perf_counter() - start))
            start = time.perf_counter()


def reports():
    heading("Many 2D cases with 20 classes", "Step", "ms")
    workload, metrics = organs((32, 40), 20, (1, 1), cases=500), SegmentationMetrics()
    start = time.perf_counter()
    for _ in range(200):
        metrics.update(*workload)
    row("Score 100,000 label maps", 1000 * (time.perf_counter() - start))
    part = metrics.evaluator.collector.gather(ALONE)
    row("Pickle and unpickle their records", best_of(lambda: pickle.loads(pickle.dumps(part)))[0])
    row("Scalars", best_of(metrics.compute)[0])
    report = metrics.report()
    row("Summary, with intervals", best_of(lambda: Report(report.results).summary)[0])
    with tempfile.TemporaryDirectory() as folder:
        row("Save", best_of(lambda: report.save(folder))[0])
        row("Load", best_of(lambda: Report.load(folder))[0])
    small = evaluate(*workload[:2])
    row(
        "Compare two reports of 500 cases",
        best_of(lambda: compare(small, evaluate(workload.target, workload.target)))[0],
    )
    _study()
    scored, large = SegmentationMetrics(), organs((64, 96, 96), 20, 1, cases=2)
    scored.update(logits_for(large.pred, 21), large.target)
    print(f"\nRecords: {len(pickle.dumps(part[0])) / 100_000:.0f} bytes a case.", end=" ")
    histograms = scored.report().results.records.pooled["histograms"].to_plain()
    print(f"Pooled histograms: {len(pickle.dumps(histograms)) / 20e3:.0f} kB a class.")


def start_up():
    heading("In a new process", "Step", "s")
    program = """
import time, numpy as np
start = time.perf_counter()
from seg_lightning_metrics import evaluate
logits = np.random.default_rng(0).normal(size=(1, 3, 20, 30)).astype('f4')
evaluate(logits, np.arange(600).reshape(1, 20, 30) // 200).scalars
print(time.perf_counter() - start)"""
    with tempfile.TemporaryDirectory() as cache:
        for name in ("Import and first call, compiling", "Import and first call, from the cache"):
            row(
                name,
                float(
                    subprocess.check_output(
                        [sys.executable, "-c", program], env=os.environ | {"NUMBA_CACHE_DIR": cache}
                    )
                ),
            )
    command = [sys.executable, "-m", "seg_lightning_metrics", "--help"]
    row("--help", best_of(lambda: subprocess.run(command, capture_output=True, check=True))[0] / 1000)
