"""The back end in Triton. Volumes stay on the device, and each step is one launch for all cases and classes.

A program is one instance of a kernel, and works on one block of voxels or points. Arguments in capitals are fixed at
compile time, and so is whether an argument is None.
"""

from .class_masks import select_masks, to_host
from .counts import confusion, ignored_voxels, overlap
from .deciding import apply_rule
from .distance_summaries import distances
from .packing import checksums, pack_labels
from .value_summary import summarize_values
