"""The methods paragraph: how a report's numbers were made, in sentences for a paper."""

from __future__ import annotations

import re
from collections import defaultdict

from ...metrics import METRICS, MetricInfo
from ...options import DEFAULT_THRESHOLD
from ..report_data import ReportData
from ..stats.means import given_weights
from . import remarks, tabulation
from .method_names import on_means
from .words import counted, joined

_SKIPPED_WITHOUT_REFERENCE = "Where the reference lacks a class, only its false positives are counted."


def methods(report: ReportData) -> list[str]:
    protocol = report.protocol
    cases = len(report.results.cases)
    preset = f", under the preset {protocol['preset']}" if protocol["preset"] else ""
    metrics = [_in_words(report, metric) for metric in report.results.metrics.values()]
    absent = "is left out" if protocol["both_empty"] == "skip" else "scores as perfect"
    scores_spurious = protocol.get("empty_reference") != "skip"
    sentences = [
        f"{counted(cases, 'case')} {'was' if cases == 1 else 'were'} scored with seg_lightning_metrics "
        f"{report.results.version}{preset}.",
        *remarks.footnotes(report, intervals=False),
        f"The {'metric is' if len(metrics) == 1 else 'metrics are'} {joined(metrics)}.",
        f"{_class_score(report)}, and the overall score is the mean over classes{_weights(report)}.",
        f"A class that is in neither mask {absent}." if scores_spurious else _SKIPPED_WITHOUT_REFERENCE,
        *report.results.methods,
        *_on_input(report),
    ]
    if cases > 1:
        sentences.append(on_means(report.results))
    return sentences


def _in_words(report: ReportData, metric: MetricInfo) -> str:
    """Such as "the 95th percentile of the Hausdorff distance (hd95, in mm)"."""
    unit = tabulation.unit(report, metric.name)
    details = [f"in {unit}"] if unit else []
    if metric.pooled:
        details.append("pooled")
    if metric.long_name:
        details.insert(0, metric.name)
    elif metric.description:
        description = metric.description.partition(". ")[0].rstrip(".").replace("`", "")
        details.insert(0, _within_a_sentence(description))
    name = metric.long_name or metric.name
    return f"{name} ({', '.join(details)})" if details else name


def _within_a_sentence(text: str) -> str:
    """The text with a small first letter, unless its first word is an abbreviation or is in a metric's long name."""
    word = text.partition(" ")[0]
    is_name = len(word) > 1 and any(word in metric.long_name.split() for metric in METRICS.values())
    return text[0].lower() + text[1:] if re.match(r"[A-Z][a-z ]", text) and not is_name else text


def _class_score(report: ReportData) -> str:
    pooled = {metric.pooled for metric in report.results.metrics.values()}
    parts = []
    if False in pooled:
        parts.append("a class's score is the mean over the cases in which it is defined")
    if True in pooled:
        parts.append("a pooled score is computed from all cases together")
    return ", ".join(parts).capitalize()


def _weights(report: ReportData) -> str:
    by_weight = defaultdict(list)
    for name, weight in zip(report.classes, given_weights(report.protocol).tolist(), strict=True):
        by_weight[weight].append(name)
    if len(by_weight) < 2:
        return ""
    groups = [f"{weight:g} for {joined(names)}" for weight, names in by_weight.items() if weight != 1]
    if 1 in by_weight:
        groups.append("1 for any other class")
    return f", with a weight of {'; '.join(groups)}"


def _on_input(report: ReportData) -> list[str]:
    protocol = report.protocol
    sentences = []
    prediction = report.results.prediction_format
    if ("sigmoid" in prediction and "labels" not in prediction) or protocol["threshold"] != DEFAULT_THRESHOLD:
        sentences.append(f"A probability above {protocol['threshold']} is foreground.")
    smoothed = [one.long_name or one.name for one in report.results.metrics.values() if "smooth" in one.options]
    if protocol["smooth"] and smoothed:
        names = joined(list(dict.fromkeys(smoothed)))
        sentences.append(f"{protocol['smooth']} is added to the numerator and denominator of {names}.")
    ignored = protocol["ignore_index"]
    if ignored is not None:
        labels = " or ".join(map(str, ignored)) if isinstance(ignored, list | tuple) else ignored
        sentences.append(f"Voxels with the reference label {labels} are left out of both masks.")
    return sentences
