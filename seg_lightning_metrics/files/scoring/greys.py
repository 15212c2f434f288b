"""What the voxels of one file are: labels, a mask with stray greys, or the intensities of a scan."""

from __future__ import annotations

import numpy as np
from PIL import Image

from ..volume import Volume

_FEWEST_STRAY_GREYS = 3
_MOST_LABELS_IN_NOISE = 32
_MOST_SAMPLED_ROWS = 512


def _counts(array: np.ndarray) -> np.ndarray:
    """How often each of the 256 greys occurs. Pillow counts bytes several times faster than NumPy does."""
    rows = np.ascontiguousarray(array).reshape(-1, array.shape[-1])
    return np.array(Image.fromarray(rows).histogram()) if rows.size else np.zeros(256, int)


def is_grey_bitmap(volume: Volume) -> bool:
    """Whether the volume is a bitmap of one channel, with greys from 0 to 255."""
    return volume.is_bitmap and volume.array.dtype == np.uint8 and len(volume.array) == 1


def greys_in(volume: Volume) -> list[int]:
    return np.flatnonzero(_counts(volume.array)).tolist()


def stray_greys(volume: Volume) -> list[int]:
    """The greys that JPEG compression or anti-aliasing has left around a mask. Empty for a bitmap of labels.

    A label covers areas. A stray grey occurs in single pixels and in lines that are one pixel wide.
    """
    if not is_grey_bitmap(volume):
        return []
    array = volume.array[0]
    highest = array.max()
    if highest < 64 or np.count_nonzero(array) == np.count_nonzero(array == highest):
        return []
    counts = _counts(array)
    if np.count_nonzero(counts) < _FEWEST_STRAY_GREYS + 2:
        return []
    corner = array[..., :-1, :-1]
    starts_a_square = (corner == array[..., 1:, :-1]) & (corner == array[..., :-1, 1:])
    starts_a_square &= corner == array[..., 1:, 1:]
    in_squares = _counts(corner * starts_a_square)
    thin = [grey for grey in range(1, 255) if counts[grey] and in_squares[grey] < 0.1 * counts[grey]]
    is_stray = len(thin) >= _FEWEST_STRAY_GREYS and 2 * len(thin) > np.count_nonzero(counts) and max(thin) >= 32
    return thin if is_stray else []


def mask_label(array: np.ndarray) -> int | None:
    """1 or 255 for a mask of that label, 0 for an empty mask, and None for any other array."""
    if len(array) > 1:
        return None
    highest = array.max()
    if highest not in (0, 1, 255):
        return None
    if highest <= 1 and array.dtype.kind in "bu":
        return int(highest)
    return int(highest) if np.count_nonzero(array) == (np.count_nonzero(array == highest) if highest else 0) else None


def _some_rows(array: np.ndarray) -> np.ndarray:
    """Rows from all over the image in which some voxel is higher than the first."""
    rows = array.reshape(-1, array.shape[-1])
    varied = np.flatnonzero(rows.max(axis=1) != rows[:, 0])
    return rows[varied[:: max(1, len(varied) // _MOST_SAMPLED_ROWS)]]


def looks_like_a_scan(volume: Volume) -> bool:
    """In a mask, neighbours mostly have the same label. In a scan or a map of probabilities, they mostly differ."""
    rows = _some_rows(volume.array)
    levels, counts = np.unique(rows, return_counts=True)
    if len(levels) <= _MOST_LABELS_IN_NOISE:
        return False
    # The commonest value is the background, or the air around the patient. A white mask is left out too.
    counted = (rows != levels[counts.argmax()]) & (rows != 0) & (rows != 255)
    if volume.is_bitmap and np.count_nonzero(np.abs(rows - 127.5) < 96) < 0.25 * np.count_nonzero(rows >= 224):
        return False  # black and white with stray greys
    changes = (rows[:, 1:] != rows[:, :-1]) & counted[:, 1:]
    return bool(np.count_nonzero(changes) > 0.5 * np.count_nonzero(counted))


def has_several_labels(volume: Volume) -> bool:
    """Whether the file is a label map, and not the mask of one structure."""
    array = volume.array
    if volume.lossy or stray_greys(volume):
        return False
    highest = array.max()
    if len(array) > 1 or highest <= 1:
        return len(array) > 1
    return bool(np.count_nonzero(array != 0) > np.count_nonzero(array == highest))
