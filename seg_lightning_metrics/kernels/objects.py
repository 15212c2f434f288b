"""Objects, such as lesions and cells, and how those of two masks meet. Importing this module imports Numba."""

from .cpu.assignment import greedy_pairs, optimal_pairs
from .cpu.object_distances import linked_distances, linked_percentiles
from .cpu.objects import (
    Links,
    Objects,
    components,
    dense_objects,
    in_order_of_axes,
    join_nearby,
    object_overlaps,
    objects_of_ids,
    peaks_of,
)
from .cpu.territories import voxels_by_nearest_object
from .cpu.valued_runs import ValuedRuns, peaks_along_runs, runs_of_ids, stack_runs

__all__ = [
    "Links",
    "Objects",
    "ValuedRuns",
    "components",
    "dense_objects",
    "greedy_pairs",
    "in_order_of_axes",
    "join_nearby",
    "linked_distances",
    "linked_percentiles",
    "object_overlaps",
    "objects_of_ids",
    "optimal_pairs",
    "peaks_along_runs",
    "peaks_of",
    "runs_of_ids",
    "stack_runs",
    "voxels_by_nearest_object",
]
