"""Each feature at one size and at ten times that size.

A feature's function gets the size and an empty folder. It prepares its input, and returns the work that is timed.
"""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from PIL import Image
from torchmetrics import MetricCollection

import seg_lightning_metrics as seg

from . import dicom
from .objects import as_masks, balls
from .timing import best_of, heading, peak_bytes, row, times
from .workloads import logits_for, organs, with_islands

_CLEANING = ["largest_component", "fill_holes", {"remove_small": 20}]


def _volume(slices, classes=6):
    return organs((slices, 150, 170), classes, (2.0, 0.9, 0.8))


def _noise(slices, classes):
    """Logits as from an untrained network, and a reference of organs."""
    target = organs((slices, 60, 70), classes - 1, 1).target
    return np.random.default_rng(4).standard_normal((1, classes, *target.shape[1:]), np.float32), target


def _small_cases(cases, classes=8):
    return organs((36, 44), classes, (1.0, 1.2), cases)


def _report(cases, classes=8, shift=0):
    pred, target, spacing = _small_cases(cases, classes)
    return seg.evaluate(np.roll(pred, shift, axis=1), target, spacing=spacing, case_id=range(cases))


def _scoring(pred, target, spacing=1, **options):
    return lambda: seg.evaluate(pred, target, spacing=spacing, **options).scalars


def cleaning_organs(slices, folder):
    return _scoring(*with_islands(_volume(slices, classes=40)), postprocess=_CLEANING)


def cleaning_noise(slices, folder):
    return _scoring(*_noise(slices, 5), postprocess=_CLEANING, metrics=["dice"])


def noise_by_voxels(slices, folder):
    return _scoring(*_noise(slices, 5))


def noise_by_classes(classes, folder):
    return _scoring(*_noise(24, classes))


def _logits_of_organs(slices):
    pred, target, _ = _volume(slices, classes=13)
    return torch.from_numpy(logits_for(pred, 14)), torch.from_numpy(target)


def _one_epoch(metric, batch):
    metric.reset()
    metric.update(*batch)
    return metric.compute()


def collection(slices, folder):
    metrics = MetricCollection([seg.Dice(), seg.IoU(), seg.HD95(), seg.AUC()])
    batch = _logits_of_organs(slices)
    return lambda: _one_epoch(metrics, batch)


def one_class_for_all(slices, folder):
    metrics = seg.SegmentationMetrics(metrics=["dice", "iou", "hd95", "auc"])
    batch = _logits_of_organs(slices)
    return lambda: _one_epoch(metrics, batch)


def objects(count, folder):
    pred, target, spacing = as_masks(balls((count // 20, 150, 170), count))
    return lambda: seg.evaluate(pred, target, spacing=spacing, metrics=["instance_f1", "instance_hd95"]).objects


def pictures_by_classes(classes, folder):
    return _scoring(*_volume(40, classes), worst_cases=3)


def pictures_by_cases(cases, folder):
    return _scoring(*_small_cases(cases, classes=2), worst_cases="all")


class _GivenLabels(pl.LightningModule):
    def test_step(self, batch, batch_idx):
        return batch["pred"]


def saving_predictions(slices, folder):
    pred, target, spacing = with_islands(organs((slices, 300, 320), 40, (2.0, 0.9, 0.8)))
    loader = torch.utils.data.DataLoader([{"pred": pred, "label": target}])

    def run():
        callback = seg.SegmentationCallback(spacing=spacing, metrics=["dice"], save_predictions=True, verbose=False)
        trainer = pl.Trainer(
            callbacks=[callback], default_root_dir=folder, accelerator="cpu", logger=False, enable_progress_bar=False
        )
        trainer.test(_GivenLabels(), loader, verbose=False)

    return run


def _scoring_files(folder, **options):
    return lambda: seg.evaluate_files(folder / "prediction", folder / "reference", **options).scalars


def png_pairs(cases, folder):
    pred, target, _ = organs((240, 320), 3, 1, cases)
    for side, maps in (("prediction", pred), ("reference", target)):
        (folder / side).mkdir()
        for number, labels in enumerate(maps):
            Image.fromarray(labels).save(folder / side / f"{number}.png")
    return _scoring_files(folder)


def dicom_seg(slices, folder):
    pred, target, spacing = _volume(slices)
    dicom.write_seg(folder / "prediction" / "case.dcm", pred[0], spacing)
    dicom.write_seg(folder / "reference" / "case.dcm", target[0], spacing)
    return _scoring_files(folder)


def dicom_rtstruct(slices, folder):
    pred, target, spacing = _volume(slices)
    dicom.write_seg(folder / "prediction" / "case.dcm", pred[0], spacing)
    dicom.write_rtstruct(folder / "reference" / "case.dcm", target[0], spacing)
    dicom.write_scan(folder / "images" / "case.nii.gz", target[0], spacing)
    return _scoring_files(folder, images=folder / "images")


def merging(count, folder):
    pred, target, _ = _small_cases(20)
    reports = [seg.evaluate(pred, target, case_id=range(20 * part, 20 * part + 20)) for part in range(count)]
    return lambda: seg.Report.merge(reports).scalars


def groups(cases, folder):
    report = _report(cases)
    sites = pd.DataFrame({"case": report.results.cases, "site": np.arange(cases) // 20})
    return lambda: [group.scalars for group in report.with_metadata(sites).by("site").values()]


def study(cases, folder):
    reports = {f"model {model}": _report(cases, shift=model) for model in range(3)}
    return lambda: seg.Study(reports).save(folder)


def _saving(report, folder):
    return lambda: seg.Report(report.results).save(folder)  # a report keeps its tables and figures


def page_by_cases(cases, folder):
    return _saving(_report(cases), folder)


def page_by_classes(classes, folder):
    return _saving(seg.evaluate(*organs((90, 110), classes, 1, cases=20)[:2]), folder)


FEATURES = {  # the function, the smaller size, and what it counts
    "Post-processing of 40 organs with stray islands": (cleaning_organs, 30, "slices"),
    "Post-processing of noise": (cleaning_noise, 20, "slices"),
    "Noise as logits, 5 classes": (noise_by_voxels, 20, "slices"),
    "Noise as logits, 24 slices": (noise_by_classes, 12, "classes"),
    "A MetricCollection of the four classes": (collection, 8, "slices"),
    "The same four in SegmentationMetrics": (one_class_for_all, 8, "slices"),
    "Instances and their table": (objects, 400, "objects"),
    "Pictures of one case": (pictures_by_classes, 8, "classes"),
    "Pictures of all cases": (pictures_by_cases, 30, "cases"),
    "A Trainer's test that saves predictions": (saving_predictions, 40, "slices"),
    "PNG pairs": (png_pairs, 30, "cases"),
    "Two DICOM SEG files": (dicom_seg, 20, "slices"),
    "A DICOM SEG against an RTSTRUCT": (dicom_rtstruct, 20, "slices"),
    "Merging reports of 20 cases": (merging, 20, "reports"),
    "A report for each 20 cases": (groups, 300, "cases"),
    "A study of three models, saved": (study, 100, "cases"),
    "A report of 8 classes, saved with its page": (page_by_cases, 300, "cases"),
    "A report of 20 cases, saved with its page": (page_by_classes, 12, "classes"),
}


def _measure(feature, size):
    """The time in ms, and the extra memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        work = feature(size, Path(folder))
        return best_of(work, 0.2)[0], peak_bytes(work) / 1e6


def table():
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    heading("Each feature, and at ten times the size", "Feature", "Size", "ms", "ms at 10×", "Growth", "Extra MB")
    for name, (feature, size, counted) in FEATURES.items():
        small_time, small_memory = _measure(feature, size)
        large_time, large_memory = _measure(feature, 10 * size)
        memory = f"{small_memory:.0f} to {large_memory:.0f}"
        row(name, f"{size} {counted}", small_time, large_time, times(large_time / small_time), memory)
