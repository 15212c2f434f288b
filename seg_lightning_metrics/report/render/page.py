"""One HTML file that needs no network."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from PIL.Image import Image

from ...version import __version__
from ..data import ReportData
from . import tables

if TYPE_CHECKING:
    import pandas as pd


MOST_ROWS = 5000  # of the case table; a browser slows down with more


def methods(report: ReportData) -> str:
    """A paragraph for a paper."""
    protocol = report.protocol
    weighted = len(set(report.weights.tolist())) > 1
    sentences = [
        f"{len(report.results.cases)} cases were scored with seg_lightning_metrics {__version__}"
        + (f", under the preset {protocol['preset']}." if protocol["preset"] else "."),
        "A class's score is the mean over the cases in which it is defined, and the overall score is the "
        + (f"mean over classes with the weights {protocol['class_weights']}." if weighted else "mean over classes."),
        "A class that is in neither mask "
        + ("is left out." if protocol["both_empty"] == "skip" else "scores as perfect."),
    ]
    sentences += report.results.methods
    scores = report.results.prediction_format
    if ("sigmoid" in scores and "labels" not in scores) or protocol["threshold"] != 0.5:
        sentences.append(f"A probability above {protocol['threshold']} is foreground.")
    if protocol["smooth"]:
        sentences.append(f"{protocol['smooth']} is added to the numerator and denominator of Dice and IoU.")
    if protocol["ignore_index"] is not None:
        sentences.append(f"Voxels with the reference label {protocol['ignore_index']} are left out of both masks.")
    return " ".join([*sentences, "Intervals are 95% expanded percentile intervals of a bootstrap over cases."])


def worst_rows(report: ReportData, most: int) -> pd.DataFrame:
    """The rows of `Report.cases`, or the `most` with the lowest Dice if there are more."""
    counts = report.results.counts
    either = (counts.predicted + counts.reference).ravel()
    dice = np.where(either > 0, 2 * counts.tp.ravel() / np.maximum(either, 1), 2)
    return report.cases.iloc[np.sort(np.argsort(dice, kind="stable")[:most])]


def _data_url(image: Image) -> str:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=2)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def page_of(report: ReportData, figures: Mapping[str, Image]) -> str:
    template = (resources.files(__package__) / "page.html").read_text("utf-8")
    cases = worst_rows(report, MOST_ROWS)
    metrics = [report.results.metrics[name] for name in cases.columns[2:]]
    return jinja2.Template(template, autoescape=True).render(
        summary=tables.grid(report, intervals=True),
        remarks=tables.remarks(report),
        figures={name: _data_url(image) for name, image in figures.items()},
        headings=["case", "class", *(tables.heading(report, metric.name) for metric in metrics)],
        rows=[
            (case, name, [(value, tables.number(value, metric)) for value, metric in zip(values, metrics, strict=True)])
            for case, name, *values in cases.itertuples(index=False)
        ],
        all_rows=len(report.cases),
        methods=methods(report),
    )
