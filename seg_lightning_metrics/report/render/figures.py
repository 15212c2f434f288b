"""All figures of a report, as images. They stay readable from 2 classes to more than a hundred."""

from __future__ import annotations

from collections.abc import Mapping

from PIL.Image import Image

from ..data import ReportData
from .agreement import agreement_figure
from .choice import shown_metrics, worst_classes_first
from .confusion import confusion_figure
from .lines import CURVES, curve_figure, history_figure
from .spread import spread_figure
from .style import styled, to_image
from .worst_cases import worst_cases_figure


def draw(report: ReportData) -> dict[str, Image]:
    metrics = shown_metrics(report)
    figures = {}
    with styled():
        if metrics and report.results.cases:
            figures["spread"] = spread_figure(report, metrics)
        for kind in CURVES:
            if kind in report.curves:
                figures[kind] = curve_figure(report, kind)
        if report.confusion is not None:
            figures["confusion"] = confusion_figure(report, report.confusion)
        has_volumes = any(metric.unit == "volume" for metric in report.results.metrics.values())
        if has_volumes and worst_classes_first(report):
            figures["agreement"] = agreement_figure(report)
        if report.results.pictures:
            figures["worst_cases"] = worst_cases_figure(report)
        return {name: to_image(figure) for name, figure in figures.items()}


def draw_history(
    report: ReportData, epochs: list[float], scalars: Mapping[str, list[float]], axis: str = "epoch"
) -> Image:
    """Each class's scores over the epochs. `report` is that of the latest epoch."""
    with styled():
        return to_image(history_figure(report, epochs, scalars, axis))
