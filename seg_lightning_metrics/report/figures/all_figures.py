"""All figures of a report, as images. They stay readable from 2 classes to more than a hundred.

Each image has a description in `info["description"]`, which a page uses as its alt text.
"""

from __future__ import annotations

from collections.abc import Mapping

from matplotlib.figure import Figure
from PIL.Image import Image

from ..report_data import ReportData
from ..text.choice import worst_classes_first
from ..text.size_bins import reference_lesions
from .agreement_figure import agreement_figure
from .confusion_figure import confusion_figure
from .curve_figures import CURVES, curve_figure
from .history_figure import history_figure
from .lesion_sizes import sensitivity_by_size_figure
from .spread import spread_figures
from .style import styled, to_image
from .worst_case_figure import worst_cases_figure


def draw(report: ReportData) -> dict[str, Image]:
    with styled():
        return {name: to_image(figure) for name, figure in figures_of(report).items()}


def figures_of(report: ReportData) -> dict[str, Figure]:
    figures = spread_figures(report)
    lesions = reference_lesions(report)
    if len(lesions):
        figures["sensitivity_by_size"] = sensitivity_by_size_figure(report, lesions)
    for kind in CURVES:
        if kind in report.curves and len(report.curves[kind]):
            figures[kind] = curve_figure(report, kind)
    if (matrix := report.results.confusion) is not None:
        figures["confusion"] = confusion_figure(report, matrix)
    has_volumes = any(metric.unit == "volume" for metric in report.results.metrics.values())
    if has_volumes and worst_classes_first(report):
        figures["agreement"] = agreement_figure(report)
    if report.results.pictures:
        figures["worst_cases"] = worst_cases_figure(report)
    return figures


def draw_history(
    report: ReportData, epochs: list[float], scalars: Mapping[str, list[float]], axis: str = "epoch"
) -> Image:
    """Each class's means over the epochs. `report` is the report of the latest epoch."""
    with styled():
        return to_image(history_figure(report, epochs, scalars, axis))
