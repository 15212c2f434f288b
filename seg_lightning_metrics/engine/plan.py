"""Which statistics to measure for the chosen metrics, and with which options."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ..errors import InputError, listed, suggestion
from ..inputs.reader import Needs
from ..metrics import METRICS, STATISTICS, Metric, Statistic, find_metric
from ..metrics.registry import ON_CHANGE
from ..options import OPTIONS, Settings
from ..options.checks import plain_data
from ..options.postprocess import measures_volumes
from .records import COUNTS

DEFAULT_METRICS = ("dice", "iou", "hd95", "auc")  # a metric of scores is left out if there are none
_CONFUSION = "confusion"
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Measurement(NamedTuple):
    statistic: Statistic
    metrics: tuple[Metric, ...]  # the chosen metrics of this statistic
    options: Mapping[str, object]


class Plan(NamedTuple):
    metrics: tuple[Metric, ...]
    measurements: tuple[Measurement, ...]
    protocol: Mapping[str, object]  # the options that belong to the protocol
    needs: Needs
    on_unread_options: str

    def warn_of_unread_options(self) -> None:
        """Each entry point calls this once. `plan_for` cannot warn, because it is cached and is called often."""
        if self.on_unread_options:
            warnings.warn(self.on_unread_options, stacklevel=2, skip_file_prefixes=(_PACKAGE_FOLDER,))

    @property
    def only_for_figures(self) -> list[str]:
        """The pooled statistics whose sum over the cases no metric reads."""
        return [
            statistic.name
            for statistic, metrics, _ in self.measurements
            if statistic.rows == "pooled" and not any(metric.pooled for metric in metrics)
        ]


@lru_cache(64)
def plan_for(settings: Settings, with_confusion: bool = False) -> Plan:
    """The default metrics come with the confusion matrix too."""
    metrics = tuple(map(find_metric, settings.metrics or DEFAULT_METRICS))
    statistics = [STATISTICS[COUNTS], *(metric.statistic for metric in metrics)]
    if with_confusion or not settings.metrics or any(metric.asks_for(_CONFUSION) for metric in metrics):
        statistics.append(STATISTICS[_CONFUSION])

    own_options = _own_options(settings, metrics)
    measurements = tuple(
        Measurement(
            statistic,
            tuple(metric for metric in metrics if metric.statistic is statistic),
            {name: settings.value(name) if name in OPTIONS else own_options[name] for name in statistic.options},
        )
        for statistic in dict.fromkeys(statistics)
    )
    read = {name for metric in metrics for name in metric.options}
    if settings.postprocess and settings.connectivity != OPTIONS["connectivity"].default:
        read.add("connectivity")
    protocol = {name: settings.options.get(name) for name in OPTIONS if _is_in_protocol(name, settings, read)}
    of_scores = [metric.name for metric in metrics if metric.statistic.needs_scores or metric.needs_confidence]
    if settings.classes:
        settings.check_postprocessed_classes(settings.classes.names)
    removes_by_volume = settings.postprocess is not None and measures_volumes(settings.postprocess)
    needs = Needs(
        histograms=any(statistic.needs_scores for statistic in statistics),
        scores_for=of_scores[0] if of_scores and settings.metrics else None,
        spacing=removes_by_volume or any(metric.uses_spacing for metric in metrics),
        peaks=any(metric.statistic.lists_objects for metric in metrics),
    )
    return Plan(metrics, measurements, protocol | own_options, needs, _on_unread_options(settings, metrics))


ON_CHANGE.append(plan_for.cache_clear)


def _is_in_protocol(name: str, settings: Settings, read: set[str]) -> bool:
    option = OPTIONS[name]
    if option.protocol == "if set":
        return settings.options.get(name) != option.default
    return option.protocol == "always" or (option.protocol == "if read" and name in read)


def _on_unread_options(settings: Settings, metrics: tuple[Metric, ...]) -> str:
    """The text of a warning about the options that the user has set, and that none of the metrics reads."""
    given = [name for name in sorted(settings.chosen) if OPTIONS[name].of_metrics]
    sentences = []
    for name in [*given, *(settings.options["statistic_options"] or ())]:
        if name == "connectivity" and settings.postprocess:
            continue
        if not any(_reads(metric, name, settings) for metric in metrics):
            readers = [metric.name for metric in METRICS.values() if _reads(metric, name, settings)]
            remedy = f", or choose a metric that reads it: {listed(readers, 6)}" if readers else ""
            sentences.append(f"`{name}` is set, but none of the chosen metrics reads it. Leave it out{remedy}.")
    return " ".join(sentences)


def _reads(metric: Metric, option: str, settings: Settings) -> bool:
    own_options = dict(_own_defaults(metric)) | dict(settings.options["statistic_options"] or {})
    return option in metric.options_read({**settings.options, **own_options})


def _own_defaults(metric: Metric) -> list[tuple[str, object]]:
    """The options that a user's metric and its statistic declare, with their defaults."""
    options = [*metric.statistic.options.items(), *metric.formula_options.items()]
    return [(name, default) for name, default in options if name not in OPTIONS]


def _own_options(settings: Settings, metrics: tuple[Metric, ...]) -> dict[str, object]:
    """The values of the options that users' statistics and metrics declare."""
    given = settings.options["statistic_options"] or {}
    values: dict[str, object] = {}
    for metric in metrics:
        for name, default in _own_defaults(metric):
            value = given[name] if name in given else plain_data(default)
            if values.setdefault(name, value) != value:
                raise InputError(f"The option {name!r} is declared with two defaults. Set it in `statistic_options`.")
    for name in given.keys() - values.keys():
        known = sorted({option for metric in METRICS.values() for option, _ in _own_defaults(metric)})
        if name not in known:
            remedy = suggestion(name, known) if known else "Declare the metric first, or correct the name."
            raise InputError(f"`statistic_options` has {name!r}, which no declared metric has. {remedy}")
    return values
