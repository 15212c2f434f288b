"""The `Frame` of the grid on which a file was scored."""

from __future__ import annotations

import numpy as np

from ...inputs.space.coordinates import Frame, FrameOfCase
from ..volume import Grid
from .relations import index_map


def frame_on(grid: Grid, file_grid: Grid | None) -> FrameOfCase:
    """`file_grid` is the reference's own, of which `grid` may be an extension. None if no viewer would show it."""

    def frame_of(case: int) -> Frame:
        if not grid.ordered:
            return Frame()
        dims = len(grid.shape)
        to_index = np.eye(dims, dims + 1)
        if file_grid and file_grid.placed and file_grid.shape != grid.shape:
            to_index = index_map(file_grid.matrix, grid.matrix).round(6)
        in_patient = grid.placed and (file_grid or grid).oriented
        return Frame(to_index[::-1], grid.matrix[:3] if in_patient else None, in_file=file_grid is not None)

    return frame_of
