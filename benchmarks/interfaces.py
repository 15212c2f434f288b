"""Files and reports."""

import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from seg_lightning_metrics import (
    Report,
    SegmentationMetrics,
    Study,
    compare,
    evaluate,
    evaluate_files,
)
from seg_lightning_metrics.engine.processes import ALONE
from seg_lightning_metrics.kernels.cpu.jit.threads import threads
from seg_lightning_metrics.report.study.study_page import all_rankings

from .release import both_packages, same_scalars
from .timing import against, best_of, heading, peak_bytes, row, times
from .workloads import DATA, head_neck, hippocampus, logits_for, organs


def write_folders(root, workload, copies):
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
            "head_neck": lambda root: DATA / "head_neck" if DATA else write_folders(root, head_neck(), 5),
            "1,000 small cases": lambda root: write_folders(root, hippocampus(), 1000),
            "10,000 small cases": lambda root: write_folders(root, hippocampus(), 10_000),
            "one 512×512×2000 volume": lambda root: write_folders(root, organs((2000, 512, 512), 20, (1, 0.8, 0.8)), 1),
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
            "A study of ten such models, with Dice, IoU and HD95: its 13,635 tests and its table": Study.to_latex,
            "Its 12 rankings, with their stability": all_rankings,
            "Its figures, page and files": lambda study: study.save(folder),
        }
        start = time.perf_counter()
        study = Study(models)
        for name, step in steps.items():  # a study keeps its results, so each step is timed once
            step(study)
            row(name, 1000 * (time.perf_counter() - start))
            start = time.perf_counter()


def saving():
    """Each step runs once, after a warm-up on a few cases."""
    heading("100,000 cases of 20 classes, ms", "Step", "Ours", "0.1.0", "Ratio")
    workload = organs((32, 40), 20, (1, 1), cases=500)
    by_step = {"Save": [], "Load": []}
    found = []
    for package in both_packages():
        metrics = package.SegmentationMetrics()
        for _ in range(200):
            metrics.update(*workload)
        report = metrics.report()
        with tempfile.TemporaryDirectory() as folder:
            package.evaluate(*workload[:2]).save(Path(folder, "few"))
            start = time.perf_counter()
            report.save(folder)
            saved = time.perf_counter()
            loaded = package.Report.load(folder)
            by_step["Save"].append(1000 * (saved - start))
            by_step["Load"].append(1000 * (time.perf_counter() - saved))
        found.append(loaded.scalars)
    same_scalars(*found)
    for step, (own, old) in by_step.items():
        row(step, own, old, against(old / own, at_least=4))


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
