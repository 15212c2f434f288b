"""A report as one HTML file that needs no network."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from PIL.Image import Image

from ...metrics.columns import ratio
from ...version import __version__
from ..data import ReportData
from . import remarks, tables

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 5000  # of a table on a page; more would make a browser slow


def page_of(report: ReportData, figures: Mapping[str, Image]) -> str:
    cases = worst_rows(report, MOST_ROWS)
    metrics = [report.results.metrics[name] for name in cases.columns[2:]]
    rows = []
    for case, name, *values in cases.itertuples(index=False):
        cells = [(value, tables.number(value, metric)) for value, metric in zip(values, metrics, strict=True)]
        rows.append((case, name, cells))
    return template("page.html").render(
        summary=tables.grid(report, intervals=True),
        remarks=remarks.remarks(report) + remarks.on_intervals(report),
        agreement=_agreement_rows(report) if "agreement" in figures else [],
        figures={name: data_url(image) for name, image in figures.items()},
        headings=["case", "class", *(tables.heading(report, metric.name) for metric in metrics)],
        rows=rows,
        all_rows=len(report.cases),
        methods=" ".join(methods(report)),
    )


def methods(report: ReportData) -> list[str]:
    """The sentences of a paragraph for a paper."""
    protocol = report.protocol
    preset = f", under the preset {protocol['preset']}" if protocol["preset"] else ""
    is_weighted = len(set(report.weights.tolist())) > 1
    weights = f" with the weights {protocol['class_weights']}" if is_weighted else ""
    absent = "is left out" if protocol["both_empty"] == "skip" else "scores as perfect"
    sentences = [
        f"{len(report.results.cases)} cases were scored with seg_lightning_metrics {__version__}{preset}.",
        "A class's score is the mean over the cases in which it is defined, and the overall score is the mean over "
        f"classes{weights}.",
        f"A class that is in neither mask {absent}.",
        *report.results.methods,
    ]
    prediction = report.results.prediction_format
    if ("sigmoid" in prediction and "labels" not in prediction) or protocol["threshold"] != 0.5:
        sentences.append(f"A probability above {protocol['threshold']} is foreground.")
    if protocol["smooth"]:
        sentences.append(f"{protocol['smooth']} is added to the numerator and denominator of Dice and IoU.")
    if protocol["ignore_index"] is not None:
        sentences.append(f"Voxels with the reference label {protocol['ignore_index']} are left out of both masks.")
    sentences.append(
        f"The 95% intervals come from a bootstrap over {remarks.what_is_resampled(report)}, and each limit is the "
        "wider of a t limit and an expanded percentile. Where the score of a miss is known, the interval of a mean is "
        "widened to allow for as many misses as an exact binomial limit does."
    )
    return sentences


def worst_rows(report: ReportData, most: int) -> pd.DataFrame:
    """The rows of `Report.cases`. If there are more than `most`, those with the lowest Dice."""
    counts = report.results.counts
    dice = ratio(2 * counts.tp, counts.predicted + counts.reference)
    worst = np.argsort(dice.ravel(), kind="stable")[:most]  # absent classes are NaN, which sorts last
    return report.cases.iloc[np.sort(worst)]


def _agreement_rows(report: ReportData) -> tables.Grid:
    unit = report.agreement["unit"].iloc[0]
    rows = [["class", f"bias ({unit})", "lower limit", "upper limit", "ICC(2,1)", "n"]]
    for name, *values, cases, _ in report.agreement.itertuples(index=False):
        rows.append([name, *("–" if np.isnan(value) else f"{value:.3f}" for value in values), str(cases)])
    return rows


def template(name: str) -> jinja2.Template:
    return jinja2.Environment(loader=jinja2.PackageLoader(__name__, ""), autoescape=True).get_template(name)


def png_of(image: Image) -> bytes:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=2)
    return png.getvalue()


def data_url(image: Image) -> str:
    return "data:image/png;base64," + base64.b64encode(png_of(image)).decode()
