"""Measures of the shape of masks in host memory. Importing this module imports Numba."""

from .cpu.masks.bit_layout import count_set_bits
from .cpu.masks.centres import centres_of_mass
from .cpu.masks.single_masks import Mask
from .cpu.morphology.erosion import edge_of, erode
from .cpu.morphology.thinning import skeleton_shares
from .cpu.morphology.topology import count_cavities, count_components, euler_number
from .editing import difference


def band_overlap(pred: Mask, reference: Mask, width: int) -> tuple[int, int]:
    """The number of voxels in both masks' bands, and the number in either band."""
    pred_band = _band(pred, width)
    reference_band = _band(reference, width)
    only_in_pred = _voxels(difference(pred_band, reference_band))
    return _voxels(pred_band) - only_in_pred, _voxels(reference_band) + only_in_pred


def _band(mask: Mask, width: int) -> Mask:
    """The mask's voxels that are less than `width` voxels from its edge."""
    edge = edge_of(mask)
    if width == 1:
        return edge
    core = erode(difference(mask, edge), width)
    return difference(mask, core)


def _voxels(mask: Mask) -> int:
    return int(count_set_bits(mask.words[:, 1]).sum())
