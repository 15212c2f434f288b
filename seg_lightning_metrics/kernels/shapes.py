"""Measures of the shape of masks in host memory. Importing this module imports Numba."""

from .bands import band_overlap
from .cpu.masks.centres import centres_of_mass
from .cpu.morphology.thinning import skeleton_shares
from .cpu.morphology.topology import count_cavities, count_components, euler_number

__all__ = ["band_overlap", "centres_of_mass", "count_cavities", "count_components", "euler_number", "skeleton_shares"]
