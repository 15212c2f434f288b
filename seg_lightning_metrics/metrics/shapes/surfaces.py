"""Metrics of the distances between two surfaces."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...errors import InputError
from ...inputs.case_batch import CaseBatch
from ...inputs.space.geometry import Geometry
from ...kernels.types import CORNERS, EDGES, VOXELS, DistanceRequest, DistanceSummaries
from ...options import PerClass
from ..columns import Columns, ratio
from ..declarations import NOT_NEGATIVE, SHARE, Metric, ScoringProtocol
from ..measuring import needed_columns
from ..registry import metric, statistic
from ..voxels.counts import Counts, one_is_empty
from .surface_areas import surface_areas

_POINTS = {"monai": EDGES, "medpy": EDGES, "deepmind": CORNERS, "simpleitk": VOXELS, "panoptica": EDGES}
_POOLED_PERCENTILES = ("medpy", "panoptica")
_IN_WORDS = {
    "monai": "between the centres of boundary voxels; a percentile is the larger of the two directed ones, as in MONAI",
    "medpy": "between the centres of boundary voxels; a percentile is taken over both directions together, as in MedPy",
    "deepmind": "between surface elements, weighted by area, as in DeepMind's surface-distance",
    "simpleitk": "between all foreground voxels, as in SimpleITK; a percentile is the larger of the two directed ones",
    "panoptica": "between the centres of boundary voxels; a percentile is taken over both directions together, and NSD "
    "is the mean of the two directed shares, as in panoptica",
}
# A distance up to this factor above the tolerance is a tie. Rounding puts 3 x 0.1 above 0.3, as float32 spacings do.
TIE = 1 + 1e-6


class Distances(Columns):
    """By case, class and direction: first from the prediction to the reference, then back."""

    weight: np.ndarray  # the number of surface points, or their area
    sum: np.ndarray  # of the distances, each times its weight
    within: np.ndarray  # the weight of the points within the tolerance

    @classmethod
    def of(cls, columns: Columns) -> Distances:
        return cls(vars(columns))

    def percentile(self, percent: float) -> np.ndarray:
        column = vars(self).get(_column_of(percent))
        if column is None:
            raise InputError(f"A metric reads the percentile {percent:g}. Declare it with percentile={percent:g}.")
        return column


def _column_of(percent: float) -> str:
    return f"percentile {float(percent)}"


def request_for(geometry: Geometry, convention: str, percents: Sequence[float]) -> DistanceRequest:
    """A request for some percentiles of the distances, as the convention defines them."""
    points = _POINTS[convention]
    areas = surface_areas(geometry) if points == CORNERS else None
    shares = tuple(percent / 100 for percent in percents)
    return DistanceRequest(points, shares, pooled=convention in _POOLED_PERCENTILES, areas=areas)


def describe_distances(protocol: ScoringProtocol) -> str:
    missing = protocol["missing_distance"]
    where = "the masks do not overlap" if protocol.get("no_overlap") == "miss" else "one mask is empty"
    return (
        f"Distances are in {protocol['unit']}, measured {_IN_WORDS[str(protocol['convention'])]}. "
        f"Where {where}, the distance is {'the image diagonal' if missing == 'diagonal' else f'{missing:g}'}."
    )


def describe_tolerance(protocol: ScoringProtocol) -> str:
    tolerance = protocol["tolerance"]
    if tolerance == "voxel":
        return "The NSD tolerance is each case's smallest voxel spacing."
    if isinstance(tolerance, dict):
        tolerance = ", ".join(f"{value:g} for {name}" for name, value in tolerance.items())
    return f"The NSD tolerance, in {protocol['unit']}, is {tolerance}."


def share_within(weight: np.ndarray, within: np.ndarray, convention: str) -> np.ndarray:
    """NSD, from the two directions along the last axis."""
    if convention == "panoptica":
        return ratio(within, weight).mean(axis=-1)
    return np.minimum(ratio(within.sum(axis=-1), weight.sum(axis=-1)), 1)


def unread_options(reader: Metric, protocol: ScoringProtocol) -> set[str]:
    """A statistic of distances takes the options of all its metrics, and one metric may need only some of them."""
    is_read = {
        "tolerance": reader.may_read("within"),
        "missing_distance": reader.may_read("hd95"),
        "convention": reader.needs != () or reader.percentile is not None,
    }
    return {name for name, read in is_read.items() if not read and name not in reader.formula_options}


def _is_miss(counts: Counts, protocol: ScoringProtocol) -> np.ndarray:
    return counts.tp == 0 if protocol.get("no_overlap") == "miss" else one_is_empty(counts, protocol)


@statistic(
    batched=True, prepare=Distances.of, is_miss=_is_miss, unread_options=unread_options, methods=describe_distances
)
def distances(
    batch: CaseBatch, metrics: Sequence[Metric], *, convention: str, tolerance: PerClass, no_overlap: str
) -> dict[str, np.ndarray]:
    """The less the metrics read, the fewer distances the kernels find exactly. `_is_miss` reads `no_overlap`."""
    percents = list(dict.fromkeys(reader.percentile for reader in metrics if reader.percentile))
    needed = needed_columns(metrics, "sum", "within")
    request = request_for(batch.geometry, convention, percents)
    if "sum" in needed:
        request = request._replace(sums=True)
    if "within" in needed:
        request = request._replace(tolerance=_tolerances(batch, tolerance) * TIE)
    if "within" in needed and tolerance.in_voxels:
        found = _in_smallest_steps(batch, request)
    else:
        found = batch.backend.distances(batch.pred, batch.reference, batch.geometry.spacing, request)

    columns = {_column_of(percent): found.percentiles[..., index] for index, percent in enumerate(percents)}
    if needed:
        columns["weight"] = found.weight
    for name in sorted(needed):
        columns[name] = getattr(found, name)
    return columns


def _in_smallest_steps(batch: CaseBatch, request: DistanceRequest) -> DistanceSummaries:
    """The kernels take one tolerance for all cases, so each case is measured in its own smallest spacing."""
    steps = batch.geometry.smallest_steps[:, None]
    found = batch.backend.distances(batch.pred, batch.reference, batch.geometry.spacing / steps, request)
    return found._replace(sum=found.sum * steps[..., None], percentiles=found.percentiles * steps[..., None, None])


def _tolerances(batch: CaseBatch, tolerance: PerClass) -> np.ndarray:
    """By class. A batch of empty masks has a placeholder class, which needs no tolerance."""
    is_placeholder = batch.mapping.discovered and not batch.overlap.any()
    return tolerance.for_classes(batch.classes.names, needed=() if is_placeholder else batch.classes.names)


_distance_metric = partial(metric, distances, unit="distance", better=-1, value_range=NOT_NEGATIVE)


@_distance_metric("hdNN", needs=(), percentile=100, long_name="the {ordinal} percentile of the Hausdorff distance")
def hausdorff(percent: float, distances: Distances) -> np.ndarray:
    """A percentile of the surface distances, as the name gives it. `hd` is their maximum."""
    directed = distances.percentile(percent)
    return np.maximum(directed[..., 0], directed[..., 1])  # many times faster than `max` along so short an axis


@_distance_metric(needs=["sum"], long_name="the average symmetric surface distance")
def assd(distances: Distances) -> np.ndarray:
    """The mean distance over both directions together."""
    return ratio(distances.sum.sum(axis=-1), distances.weight.sum(axis=-1))


@_distance_metric(needs=["sum"], long_name="the mean average surface distance")
def masd(distances: Distances) -> np.ndarray:
    """The mean of the two directed mean distances."""
    return ratio(distances.sum, distances.weight).mean(axis=-1)


@_distance_metric(needs=["sum"], long_name="the average Hausdorff distance")
def ahd(distances: Distances) -> np.ndarray:
    """The larger of the two directed mean distances."""
    return ratio(distances.sum, distances.weight).max(axis=-1)


@metric(
    distances,
    one_empty=0.0,
    needs=["within"],
    methods=describe_tolerance,
    value_range=SHARE,
    long_name="the normalised surface Dice",
)
def nsd(distances: Distances, *, convention: str) -> np.ndarray:
    """The share of both surfaces that lies within the tolerance of the other."""
    return share_within(distances.weight, distances.within, convention)
