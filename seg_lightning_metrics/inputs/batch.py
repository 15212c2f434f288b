"""A batch of predictions beside their references, with each statistic computed once, on first use."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..classes import Plan
from ..errors import InputError
from ..kernels.cpu.masks import Masks
from ..kernels.types import CORNERS, EDGES, IGNORED, VOXELS, Histograms, Request
from ..metrics import Metric
from ..metrics.lesions import Components, Lesions
from ..metrics.shapes import match_components, match_lesions, skeletons_inside
from ..metrics.surfaces import Surfaces
from ..options import Options
from .geometry import Geometry

MOST_CONFUSED_CLASSES = 1024
_POINTS = {"monai": EDGES, "medpy": EDGES, "deepmind": CORNERS, "simpleitk": VOXELS}
_TIE = 1 + 1e-6  # a distance this close to the tolerance is a tie, as 3 x 0.1 is with 0.3, or a float32 spacing


@dataclass
class Pair:
    """The properties are the statistics that metrics name. Scans and masks are the kernels' own."""

    kernels: Any
    pred: Any
    reference: Any
    ignored: Any
    plan: Plan
    geometry: Geometry
    options: Options
    histograms: Histograms | None = None
    reference_masks: Any = None

    @cached_property
    def masks(self) -> tuple[Any, Any]:
        select, plan = self.kernels.select, self.plan
        reference = self.reference_masks or select(self.reference, plan.reference, self.ignored, plan.exclusive)
        return select(self.pred, plan.pred, self.ignored, plan.exclusive), reference

    @cached_property
    def host_masks(self) -> tuple[Masks, Masks]:
        return self.kernels.host_masks(self.masks[0]), self.kernels.host_masks(self.masks[1])

    @cached_property
    def overlap(self) -> np.ndarray:
        return self.kernels.overlap(*self.masks)

    @cached_property
    def voxels(self) -> np.ndarray:
        voxels = np.full((len(self.geometry.spacing), 1), math.prod(self.geometry.shape))
        return voxels if self.ignored is None else voxels - self.ignored.voxels[:, None]

    @property
    def missing_distance(self) -> np.ndarray:
        distance = self.options.missing_distance
        return self.geometry.diagonal if distance == "diagonal" else np.full(self.voxels.shape, distance)

    @property
    def can_confuse(self) -> bool:
        return self.plan.exclusive and len(self.plan.pred) <= MOST_CONFUSED_CLASSES

    @cached_property
    def confusion(self) -> np.ndarray:
        """Voxels by case, reference class and predicted class. Index 0 is the background, then the others."""
        if not self.can_confuse:
            raise InputError(
                f"pixel_accuracy and the confusion matrix need at most {MOST_CONFUSED_CLASSES} classes that exclude "
                "each other. For regions and sigmoid channels, use `accuracy`."
            )
        plan = self.plan
        foreground = [index for index, labels in enumerate(plan.classes.labels) if 0 not in labels]
        indexes = np.zeros((2, IGNORED + 1), np.int16)
        for place, index in enumerate(foreground, start=1):
            indexes[0, plan.pred[index]] = indexes[1, plan.reference[index]] = place
        table = self.kernels.confusion(self.pred, self.reference, indexes, len(foreground) + 1, self.ignored)
        table[:, 0, 0] += self.voxels[:, 0] - table.sum(axis=(1, 2))
        return table

    def _request(self, metrics: list[Metric], percents: tuple[float, ...]) -> Request:
        needs, points = {metric.needs for metric in metrics}, _POINTS[self.options.convention]
        return Request(
            points,
            tuple(percent / 100 for percent in percents),
            pooled=self.options.convention == "medpy",
            sums="sums" in needs,
            tolerance=self.options.by_class("tolerance", self.plan.classes.names) * _TIE
            if "tolerance" in needs
            else None,
            areas=self.geometry.areas() if points == CORNERS else None,
        )

    @cached_property
    def distances(self) -> Surfaces:
        metrics = [metric for metric in self.options.metrics_for(False) if metric.statistic == "distances"]
        percents = tuple(metric.parameter for metric in metrics if metric.parameter)
        request = self._request(metrics, percents)
        return Surfaces(self.kernels.distances(*self.masks, self.geometry.spacing, request), percents)

    @cached_property
    def lesions(self) -> Lesions:
        wants_distance = any(metric.statistic == "lesions" and metric.needs for metric in self.options.named_metrics)
        request = self._request([], (95,)) if wants_distance else None
        return match_lesions(*self.host_masks, self.geometry, self.options, request, self.missing_distance)

    @cached_property
    def components(self) -> Components:
        return match_components(*self.host_masks)

    @cached_property
    def skeletons(self) -> np.ndarray:
        return skeletons_inside(*self.host_masks, self.geometry)
