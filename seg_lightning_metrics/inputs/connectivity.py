"""Which voxels are neighbours within a component."""

from __future__ import annotations

from ..errors import InputError
from .space.geometry import Geometry

_DIAGONAL_AXES = {6: 1, 18: 2, 26: 3}
_SAME_IN_3D = {4: 6, 8: 26}


def diagonal_axes_of(connectivity: int, geometry: Geometry) -> int:
    """Along how many axes at once two neighbours may be a step apart."""
    if connectivity in _SAME_IN_3D and min(geometry.shape) > 1:
        raise InputError(f"connectivity={connectivity} is for 2D images, but these are 3D. Choose 6, 18 or 26.")
    return _DIAGONAL_AXES[as_in_3d(connectivity)]


def as_in_3d(connectivity: int) -> int:
    """6 for 4, and 26 for 8. On a 2D image they give the same components."""
    return _SAME_IN_3D.get(connectivity, connectivity)
