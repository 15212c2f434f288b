"""Which voxels of a file a loaded tensor stands for, from MONAI's record of its transforms.

The two affines do not tell. `Spacing` can end short of the centre of a file's last slice, as a crop does, and padding
can lie where a crop has left voxels out.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ..files.grids.align import Reach
from ..files.grids.relations import index_map
from ..inputs.space.affines import recorded_affine, rescales, spatial_operations
from ..inputs.space.image_metadata import ImageMetadata, Operation
from ..options.checks import as_lists

_SPACING = "SpatialResample"  # the name under which `Spacing` is recorded
_ROUNDING = 0.01  # voxels


class _Stage(NamedTuple):
    """The tensor before or after a transform."""

    size: tuple[int, ...]
    to_loaded: np.ndarray  # from its indices to the loaded tensor's


def reach_of(
    metadata: ImageMetadata, loaded_shape: tuple[int, ...], file_shape: tuple[int, ...], mapping: np.ndarray
) -> Reach | None:
    """None if the transforms cannot be followed. All but the metadata have their axes in the file's order."""
    operations = spatial_operations(metadata.operations)
    stages = _stages(metadata, operations, loaded_shape[::-1])
    if not operations or stages is None:
        return None

    # Until their size changes, the voxels are the file's own. What is left of them by then is all that counts.
    first_rescaled = next((place for place, one in enumerate(operations) if rescales(one)), len(operations))
    from_file = np.vstack([mapping, np.eye(mapping.shape[1])[-1]])
    kept = np.array([_edges(stage, from_file) for stage in stages[: first_rescaled + 1]])
    if not np.allclose(kept, kept.round(), atol=_ROUNDING):
        return None

    # After `Spacing`, a side that no crop has cut stands for the rest of the file's voxel, however thick that is.
    spacings = [place for place, one in enumerate(operations) if one.name == _SPACING]
    later_stages = stages[spacings[-1] + 1 :] if spacings else stages[-1:]
    later = np.array([_edges(stage, np.eye(len(from_file))) for stage in later_stages])
    unpadded = _shared_part(later)
    is_uncut = np.isclose(unpadded, later[0], atol=_ROUNDING) & bool(spacings)
    half_a_voxel = np.ceil(np.abs(mapping[:, :-1]).sum(axis=1) / 2).astype(int)
    rim = is_uncut * (half_a_voxel[:, None] + 1)

    reach = Reach(_block(unpadded, loaded_shape), rim, _block(_shared_part(kept), file_shape))
    return reach if all(part.start < part.stop for part in (*reach.source, *reach.target)) else None


def _stages(metadata: ImageMetadata, operations: list[Operation], size: tuple[int, ...]) -> list[_Stage] | None:
    """The input of each transform, and then the loaded tensor."""
    assert metadata.affine is not None
    dims = len(size)
    stages = [_Stage(size, np.eye(dims + 1))]
    for operation in reversed(operations):
        if len(operation.size) != dims:
            return None
        after = stages[0]
        if (recorded := recorded_affine(operation)) is not None:
            own_axes = np.ix_([*range(dims), -1], [*range(dims), -1])
            to_loaded = np.linalg.pinv(metadata.affine[own_axes]) @ recorded[own_axes]
        elif (step := _step_of(operation, after.size)) is not None:
            to_loaded = after.to_loaded @ step
        else:
            return None
        stages.insert(0, _Stage(operation.size, to_loaded))
    return stages


def _step_of(operation: Operation, size_after: tuple[int, ...]) -> np.ndarray | None:
    """From the indices before a transform that records no affine to those after it."""
    dims = len(operation.size)
    scale = np.ones(dims)
    shift = np.zeros(dims)
    if "Crop" in operation.name or "Pad" in operation.name:
        for cropped in operation.nested("cropped"):
            shift -= np.array(as_lists(cropped))[::2]
        for padded in operation.nested("padded"):
            before = np.array(as_lists(padded))[1:, 0]  # the first row is the channel axis
            shift[: len(before)] += before
    elif operation.name == "Resize":
        scale = np.divide(size_after, operation.size)
        shift = (scale - 1) / 2
    elif operation.name == "Flip":
        axes = operation.details.get("axes")
        scale[slice(None) if axes is None else np.array(axes)] = -1
        shift = np.where(scale < 0, np.subtract(operation.size, 1.0), 0)
    else:
        return None
    step = np.diag([*scale, 1])
    step[:-1, -1] = shift
    return step


def _edges(stage: _Stage, to_loaded: np.ndarray) -> np.ndarray:
    """The stage's start and stop along each axis of another grid. `to_loaded` is that grid's, in the file's order."""
    corners = np.array([[*corner, 1] for corner in itertools.product(*((-0.5, size - 0.5) for size in stage.size))])
    backwards = [*reversed(range(len(stage.size))), -1]
    indices = corners @ index_map(to_loaded, stage.to_loaded[backwards]).T
    return np.column_stack([indices.min(axis=0), indices.max(axis=0)]) + 0.5


def _shared_part(edges: np.ndarray) -> np.ndarray:
    return np.column_stack([edges[..., 0].max(axis=0), edges[..., 1].min(axis=0)])


def _block(edges: np.ndarray, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """All voxels that lie between the edges, even in part."""
    starts = np.floor(edges[:, 0] + _ROUNDING).clip(0, shape).astype(int)
    stops = np.ceil(edges[:, 1] - _ROUNDING).clip(0, shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))
