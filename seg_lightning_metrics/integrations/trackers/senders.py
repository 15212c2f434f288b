"""How each tracker gets figures and tables.

The keys hold `figures/` or `tables/`, because some trackers cannot use the key of a scalar as a folder too.
"""

from __future__ import annotations

import re
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...metrics.columns import ratio
from ...report.report import Report
from ...report.safe_names import key_names
from ...report.text import status, tabulation
from ..lightning.history import LoaderHistory
from . import class_charts

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image
    from pytorch_lightning.loggers import CometLogger, MLFlowLogger, TensorBoardLogger, WandbLogger
    from torch.utils.tensorboard import SummaryWriter

_MOST_ROWS = 10_000  # of the case table that a tracker gets
_MOST_TEXT_ROWS = 500
_writers_with_layout: weakref.WeakSet[SummaryWriter] = weakref.WeakSet()


class Media(NamedTuple):
    """What is drawn once and then sent to every tracker."""

    report: Report
    figures: dict[str, Image]
    tables: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, report: Report, history: LoaderHistory | None) -> Media:
        from ...report.figures.all_figures import draw_history

        figures = {"history": draw_history(report, **history)} if history else {}
        cases = _worst_cases(report, _MOST_ROWS)
        return cls(report, figures | report.figures, {"cases": cases, "summary": report.summary})


def _worst_cases(report: Report, most: int) -> pd.DataFrame:
    """The rows of `Report.cases`. If there are more than `most`, each class's worst by every metric."""
    results = report.results
    rows = status.worst_rows(results, status.statuses(results, status.outliers(results)), most)
    return report.cases.iloc[np.sort(rows)]


def lay_out_tensorboard(logger: TensorBoardLogger, metrics: list[str]) -> None:
    """One chart for all classes of a metric. A writer accepts only one layout."""
    writer = logger.experiment
    if writer in _writers_with_layout:
        return
    _writers_with_layout.add(writer)
    start = f"^{class_charts.FOLDER}/val/(.*/)?"
    charts = {metric: ["Multiline", [f"{start}{re.escape(metric)}$"]] for metric in metrics}
    writer.add_custom_scalars({"val": charts})


def _to_tensorboard(logger: TensorBoardLogger, prefix: str, media: Media, step: int) -> None:
    writer = logger.experiment
    report = media.report
    for name, image in media.figures.items():
        writer.add_image(f"{prefix}/figures/{name}", np.asarray(image), step, dataformats="HWC")
    if "dice_threshold" in report.curves:
        _add_pr_curves(writer, prefix, report, step)
    for metric, values in report.results.values.items():
        finite = values[np.isfinite(values)]
        if len(finite) and not report.results.metrics[metric].pooled:
            writer.add_histogram(f"{prefix}/spread/{metric}", finite, step, bins=30)
    writer.add_text(f"{prefix}/tables/cases", _worst_cases_as_markdown(report), step)
    writer.add_text(f"{prefix}/tables/summary", report.to_markdown(), step)
    writer.flush()


def _add_pr_curves(writer: SummaryWriter, prefix: str, report: Report, step: int) -> None:
    keys = dict(zip(report.classes, key_names(tuple(report.classes)), strict=True))
    for name, curve in report.curves["dice_threshold"].groupby("class"):
        tp, fp, tn, fn = curve[["tp", "fp", "tn", "fn"]].to_numpy(float).T
        precision = ratio(tp, tp + fp, 1.0)
        recall = tp / (tp + fn)
        writer.add_pr_curve_raw(f"{prefix}/pr/{keys[name]}", tp, fp, tn, fn, precision, recall, step, len(tp))


def _worst_cases_as_markdown(report: Report) -> str:
    cases = _worst_cases(report, _MOST_TEXT_ROWS)
    names = cases.columns[2:]
    digits = [tabulation.digits_of(report, name) for name in names]
    headings = ["case", "class", *(tabulation.heading(report, name) for name in names)]
    rows = [[*row[:2], *map(tabulation.number, row[2:], digits)] for row in cases.itertuples(index=False)]
    return tabulation.markdown([headings, *rows], left=2)


def _to_wandb(logger: WandbLogger, prefix: str, media: Media, step: int) -> None:
    """The media go through the logger, because W&B drops a direct entry whose step is lower than its own count."""
    import wandb

    entries = {f"{prefix}/figures/{name}": wandb.Image(image) for name, image in media.figures.items()}
    entries |= {f"{prefix}/tables/{name}": wandb.Table(dataframe=table) for name, table in media.tables.items()}
    logger.log_metrics(entries, step)


def _to_mlflow(logger: MLFlowLogger, prefix: str, media: Media, step: int) -> None:
    client = logger.experiment
    run = str(logger.run_id)
    for name, image in media.figures.items():
        client.log_image(run, image, key=f"{prefix}/figures/{name}", step=step, synchronous=True)
    for name, table in media.tables.items():  # log_table appends, so each table has a file of its own
        client.log_table(run, table, f"{prefix}/tables/{name}/step_{step}_{time.time_ns()}.json")


def _to_comet(logger: CometLogger, prefix: str, media: Media, step: int) -> None:
    from ...report.writing import spreadsheet_safe

    experiment = logger.experiment
    for name, image in media.figures.items():
        experiment.log_image(image, name=f"{prefix}/figures/{name}", step=step)
    for name, table in media.tables.items():
        experiment.log_table(f"{prefix}/tables/{name}.csv".replace("/", "_"), spreadsheet_safe(table), index=False)


def to_folder(folder: str, media: Media) -> None:
    from ...report.writing import write_csv

    for name, image in media.figures.items():
        image.save(Path(folder, f"{name}.png"), compress_level=2)
    for name, table in (media.tables | {"cases": media.report.cases}).items():
        write_csv(Path(folder, f"{name}.csv"), table)


BY_LOGGER: dict[str, Callable[..., None]] = {
    "TensorBoardLogger": _to_tensorboard,
    "WandbLogger": _to_wandb,
    "MLFlowLogger": _to_mlflow,
    "CometLogger": _to_comet,
}
