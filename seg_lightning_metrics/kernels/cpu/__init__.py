"""The back end in Numba. One pass packs the labels into bits, and later work grows with the masks, not the image.

A word is an int64 that holds 64 neighbouring voxels of one row, with the first voxel in the lowest bit.

Kernels use plain loops in place of NumPy's functions, which take Numba much longer to compile.
"""

from .distances.distance_summaries import distances
from .masks.class_masks import select_masks, to_host
from .masks.counts import confusion, overlap
from .masks.packing import checksums, ignored_voxels, pack_labels
from .scores.deciding import apply_rule
from .scores.value_summary import summarize_values
