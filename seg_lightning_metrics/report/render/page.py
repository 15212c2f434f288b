"""One HTML file that needs no network."""

from __future__ import annotations

import base64
import io
from importlib import resources
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from PIL.Image import Image

from ... import __version__
from ...metrics import find_metric
from . import tables

if TYPE_CHECKING:
    import pandas as pd

    from ..report import Report

MOST_ROWS = 5000  # of the case table; a browser slows down with more
_SURFACES = {
    "monai": "between the centres of boundary voxels; a percentile is the larger of the two directed ones, as in MONAI",
    "medpy": "between the centres of boundary voxels; a percentile is taken over both directions together, as in MedPy",
    "deepmind": "between surface elements, weighted by area, as in DeepMind's surface-distance",
    "simpleitk": "between all foreground voxels, as in SimpleITK; a percentile is the larger of the two directed ones",
}


def methods(report: Report) -> str:
    """A paragraph for a paper."""
    protocol, metrics = report.protocol, [find_metric(name) for name in report.metrics]
    weighted = len(set(protocol["class_weights"].values())) > 1
    sentences = [
        f"{len(report.results.cases)} cases were scored with seg_lightning_metrics {__version__}"
        + (f", under the preset {protocol['preset']}." if protocol["preset"] else "."),
        "A class's score is the mean over the cases in which it is defined, and the overall score is the "
        + (f"mean over classes with the weights {protocol['class_weights']}." if weighted else "mean over classes."),
        "A class that is in neither mask "
        + ("is left out." if protocol["both_empty"] == "skip" else "scores as perfect."),
    ]
    if any(metric.statistic == "distances" or metric.unit == "distance" for metric in metrics):
        missing = protocol["missing_distance"]
        sentences += [
            f"Distances are in {protocol['unit']}, measured {_SURFACES[protocol['convention']]}.",
            f"Where one mask is empty, the distance is {'the image diagonal' if missing == 'diagonal' else missing}.",
        ]
    if "nsd" in report.metrics:
        sentences.append(f"The NSD tolerance, in {protocol['unit']}, is {protocol['tolerance']}.")
    if "lesion_dilation" in protocol:
        sentences.append(
            f"Lesions are matched as in BraTS 2023, with {protocol['lesion_dilation']} dilations; those of at most "
            f"{protocol['lesion_min_volume']} {'mm³' if protocol['unit'] == 'mm' else 'voxels'} are left out."
        )
    if any(metric.statistic == "histograms" for metric in metrics):
        sentences.append("Scores of probabilities are voxel-wise, for each class against the rest.")
    if "sigmoid" in report.results.reading and "labels" not in report.results.reading:
        sentences.append(f"A probability above {protocol['threshold']} is foreground.")
    if protocol["smooth"]:
        sentences.append(f"{protocol['smooth']} is added to the numerator and denominator of Dice and IoU.")
    if protocol["ignore_index"] is not None:
        sentences.append(f"Voxels with the reference label {protocol['ignore_index']} are left out of both masks.")
    return " ".join([*sentences, "Intervals are 95% expanded percentile intervals of a bootstrap over cases."])


def worst_rows(report: Report, most: int) -> pd.DataFrame:
    """The rows of `Report.cases`, or the `most` with the lowest Dice if there are more."""
    counts = report.results.counts
    either = (counts.predicted + counts.reference).ravel()
    dice = np.where(either > 0, 2 * counts.tp.ravel() / np.maximum(either, 1), 2)
    return report.cases.iloc[np.sort(np.argsort(dice, kind="stable")[:most])]


def _data_url(image: Image) -> str:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=2)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def page_of(report: Report) -> str:
    template = (resources.files(__package__) / "page.html").read_text("utf-8")
    cases = worst_rows(report, MOST_ROWS)
    metrics = list(cases.columns[2:])
    return jinja2.Template(template, autoescape=True).render(
        summary=tables.grid(report, intervals=True),
        remarks=tables.remarks(report),
        figures={name: _data_url(image) for name, image in report.figures.items()},
        headings=["case", "class", *(tables.heading(report, metric) for metric in metrics)],
        rows=[
            (case, name, [(value, tables.number(value, metric)) for value, metric in zip(values, metrics, strict=True)])
            for case, name, *values in cases.itertuples(index=False)
        ],
        all_rows=len(report.cases),
        methods=methods(report),
    )
