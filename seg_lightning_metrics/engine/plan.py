"""Which statistics to measure for the chosen metrics, and with which options."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ..errors import InputError, listed
from ..inputs.reader import Needs
from ..metrics import METRICS, STATISTICS, Metric, Statistic, find_metric
from ..metrics.registry import ON_CHANGE
from ..options import OPTIONS, Settings
from ..options.checks import plain_data
from ..options.postprocess import measures_volumes
from .records import COUNTS

DEFAULT_METRICS = ("dice", "iou", "hd95", "auc")  # a metric of scores is left out if there are none
_CONFUSION = "confusion"


class Measurement(NamedTuple):
    statistic: Statistic
    metrics: tuple[Metric, ...]  # those that read it
    options: Mapping[str, object]


class Plan(NamedTuple):
    metrics: tuple[Metric, ...]
    measurements: tuple[Measurement, ...]
    protocol: Mapping[str, object]  # the options that belong to the protocol
    needs: Needs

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
    statistics += [STATISTICS[name] for statistic in statistics for name in statistic.also_keep]
    if with_confusion or not settings.metrics:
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
    _refuse_unread_options(settings, read)
    _refuse_unused_large_volume(settings, metrics)
    protocol = {name: settings.options.get(name) for name in OPTIONS if _is_in_protocol(name, settings, read)}
    of_scores = [metric.name for metric in metrics if metric.statistic.needs_scores]
    of_confidence = [metric.name for metric in metrics if metric.statistic.needs_confidence]
    must_have_scores = of_scores + of_confidence if settings.metrics else []
    if settings.classes:
        settings.check_postprocessed_classes(settings.classes.names)
    removes_by_volume = settings.postprocess is not None and measures_volumes(settings.postprocess)
    needs = Needs(
        histograms=bool(of_scores),
        scores_for=must_have_scores[0] if must_have_scores else None,
        spacing=removes_by_volume or any(metric.uses_spacing for metric in metrics),
        peaks=any(metric.statistic.lists_objects for metric in metrics),
    )
    return Plan(metrics, measurements, protocol | own_options, needs)


ON_CHANGE.append(plan_for.cache_clear)


def _is_in_protocol(name: str, settings: Settings, read: set[str]) -> bool:
    option = OPTIONS[name]
    if option.protocol == "if set":
        return settings.options.get(name) != option.default
    return option.protocol == "always" or (option.protocol == "if read" and name in read)


def _refuse_unread_options(settings: Settings, read: set[str]) -> None:
    has_objects = "connectivity" in read  # then a user may well think that the options of lesions apply
    for name in sorted(settings.chosen - read):
        if OPTIONS[name].must_be_read or (has_objects and OPTIONS[name].protocol == "if read"):
            readers = [metric.name for metric in METRICS.values() if name in metric.options]
            raise InputError(
                f"`{name}` is set, but none of the metrics reads it. Leave it out, or add to `metrics` one of "
                f"{listed(readers)}."
            )


def _refuse_unused_large_volume(settings: Settings, metrics: tuple[Metric, ...]) -> None:
    """A user who sets it expects small objects to be left out, but a mean over the matched pairs takes them all."""
    if "large_volume" not in settings.chosen or settings.options["instance_means"] == "large":
        return
    if all("instance_means" in metric.options for metric in metrics if "large_volume" in metric.options):
        raise InputError(
            "`large_volume` is set, but the means are over all matched pairs, whatever their size. Set "
            "instance_means='large' to leave small objects out, or leave `large_volume` out."
        )


def _own_options(settings: Settings, metrics: tuple[Metric, ...]) -> dict[str, object]:
    """The values of the options that users' statistics and metrics declare."""
    given = settings.options["statistic_options"] or {}
    values: dict[str, object] = {}
    for metric in metrics:
        for name, default in [*metric.statistic.options.items(), *metric.formula_options.items()]:
            if default is inspect.Parameter.empty:
                continue
            value = given[name] if name in given else plain_data(default)
            if values.setdefault(name, value) != value:
                raise InputError(f"The option {name!r} is declared with two defaults. Set it in `statistic_options`.")
    unread = [name for name in given if name not in values]
    if unread:
        raise InputError(
            f"`statistic_options` has {listed(unread)}, which none of the metrics reads. They read: "
            f"{listed(values) or 'nothing'}. Correct the name, or add the metric to `metrics`."
        )
    return values
