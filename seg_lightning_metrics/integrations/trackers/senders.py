"""Each tracker's own media. Figures go under `figures/`, so that no key is a folder of a scalar's."""

from __future__ import annotations

import re
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...metrics.columns import ratio
from ...report.names import key_names
from ...report.render import tables
from ...report.report import Report
from ..lightning.history import LoaderHistory

if TYPE_CHECKING:
    import pandas as pd
    from PIL.Image import Image

_MOST_ROWS = 10_000  # of the case table that a tracker gets
_MOST_TEXT_ROWS = 500
_laid_out: weakref.WeakSet[Any] = weakref.WeakSet()


class Media(NamedTuple):
    report: Report
    figures: dict[str, Image]
    tables: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, report: Report, history: LoaderHistory | None) -> Media:
        from ...report.render.figures import draw_history
        from ...report.render.page import worst_rows

        figures = {"history": draw_history(report, **history)} if history else {}
        cases = worst_rows(report, _MOST_ROWS)
        return cls(report, figures | report.figures, {"cases": cases, "summary": report.summary})


def lay_out_tensorboard(writer: Any, metrics: list[str]) -> None:
    """One chart for all classes of a metric. A writer takes one layout only, so it covers both stages."""
    if writer not in _laid_out:
        _laid_out.add(writer)
        writer.add_custom_scalars(
            {
                stage: {metric: ["Multiline", [f"^{stage}/(.*/)?{re.escape(metric)}/[^/]+$"]] for metric in metrics}
                for stage in ("val", "test")
            }
        )


def _to_tensorboard(logger: Any, prefix: str, media: Media, step: int) -> None:
    from ...report.render.page import worst_rows

    writer, report = logger.experiment, media.report
    for name, image in media.figures.items():
        writer.add_image(f"{prefix}/figures/{name}", np.asarray(image), step, dataformats="HWC")
    keys = dict(zip(report.classes, key_names(tuple(report.classes)), strict=True))
    for name, curve in report.curves["dice_threshold"].groupby("class") if "dice_threshold" in report.curves else ():
        tp, fp, tn, fn = curve[["tp", "fp", "tn", "fn"]].to_numpy(float).T
        precision, recall = ratio(tp, tp + fp, 1.0), tp / (tp + fn)
        writer.add_pr_curve_raw(f"{prefix}/pr/{keys[name]}", tp, fp, tn, fn, precision, recall, step, len(tp))
    for metric, values in report.results.values.items():
        if not report.results.metrics[metric].pooled and len(finite := values[np.isfinite(values)]):
            writer.add_histogram(f"{prefix}/spread/{metric}", finite, step, bins=30)
    cases = worst_rows(report, _MOST_TEXT_ROWS)
    metrics = [report.results.metrics[name] for name in cases.columns[2:]]
    rows = [[*row[:2], *map(tables.number, row[2:], metrics)] for row in cases.itertuples(index=False)]
    headings = ["case", "class", *(tables.heading(report, metric) for metric in cases.columns[2:])]
    writer.add_text(f"{prefix}/tables/cases", tables.markdown([headings, *rows], left=2), step)
    writer.add_text(f"{prefix}/tables/summary", report.to_markdown(), step)
    writer.flush()


def _to_wandb(logger: Any, prefix: str, media: Media, step: int) -> None:
    """Through the logger: W&B drops a direct entry whose step is lower than its own count."""
    import wandb

    entries: dict[str, Any] = {f"{prefix}/figures/{name}": wandb.Image(image) for name, image in media.figures.items()}
    entries |= {f"{prefix}/tables/{name}": wandb.Table(dataframe=table) for name, table in media.tables.items()}
    logger.log_metrics(entries, step)


def _to_mlflow(logger: Any, prefix: str, media: Media, step: int) -> None:
    client, run = logger.experiment, logger.run_id
    for name, image in media.figures.items():
        client.log_image(run, image, key=f"{prefix}/figures/{name}", step=step, synchronous=True)
    for name, table in media.tables.items():  # log_table appends, so each table has a file of its own
        client.log_table(run, table, f"{prefix}/tables/{name}/step_{step}_{time.time_ns()}.json")


def _to_comet(logger: Any, prefix: str, media: Media, step: int) -> None:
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


BY_LOGGER: dict[str, Callable[[Any, str, Media, int], None]] = {
    "TensorBoardLogger": _to_tensorboard,
    "WandbLogger": _to_wandb,
    "MLFlowLogger": _to_mlflow,
    "CometLogger": _to_comet,
}
