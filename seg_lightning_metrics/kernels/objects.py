"""Objects, such as lesions and cells, and how two masks' objects meet. Importing this module imports Numba."""

from .cpu.distances.object_distances import linked_distances, linked_percentiles
from .cpu.masks.valued_spans import ValuedSpans, peaks_along_spans, spans_of_ids, stack_spans
from .cpu.objects.assignment import greedy_pairs, optimal_pairs
from .cpu.objects.components import (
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
from .cpu.objects.territories import voxels_by_nearest_object
