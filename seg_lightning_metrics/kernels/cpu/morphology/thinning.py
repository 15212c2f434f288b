"""The skeleton of a 3D mask, by the thinning of Lee, Kashyap and Chu (1994), voxel for voxel as scikit-image gives it.

A voxel's neighbourhood is a number of 27 bits. The neighbour at (z, y, x), each from 0 to 2, is bit `9 z + 3 y + x`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..jit.compiling import helper, kernel
from ..jit.memory import scratch
from ..jit.simd import lowest_bit, popcount, window
from ..masks.bit_layout import BitLayout, count_set_bits, first_voxel, layout_of
from ..masks.single_masks import Mask

_OFFSETS = np.indices((3, 3, 3)).reshape(3, 27) - 1


def _bits_where(chosen: np.ndarray) -> int:
    return sum(1 << int(bit) for bit in np.flatnonzero(chosen))


_CENTRE, _FACES, _EDGES, _CORNERS = (_bits_where(np.abs(_OFFSETS).sum(axis=0) == steps) for steps in range(4))
_STRIDES = (9, 3, 1)
_MIDDLES = tuple(_bits_where(along == 0) for along in _OFFSETS)  # for each axis, the plane through the centre


@helper
def _neighbours(volume: np.ndarray, position: int, plane: int, row: int) -> int:
    neighbours = 0
    for z in range(3):
        for y in range(3):
            three = window(volume, (z - 1) * plane + (y - 1) * row, position - 1) & 7
            neighbours |= three << (9 * z + 3 * y)
    return neighbours & ~_CENTRE


@helper
def _keeps_euler_number(neighbours: int) -> bool:
    """Removing a voxel keeps the mask's Euler number if the touched part of its surface has the Euler number 1."""
    touched = neighbours
    for axis in range(3):  # a neighbour that touches a face also touches its edges, and their corners
        middle = touched & _MIDDLES[axis]
        touched |= (middle << _STRIDES[axis]) | (middle >> _STRIDES[axis])
    return popcount(touched & _CORNERS) - popcount(touched & _EDGES) + popcount(touched & _FACES) == 1


@helper
def _are_connected(neighbours: int) -> bool:
    reached = neighbours & -neighbours
    while reached != neighbours:
        grown = reached
        for axis in range(3):
            stride = _STRIDES[axis]
            middle = grown & _MIDDLES[axis]
            grown |= (
                (middle << stride) | (middle >> stride) | (((grown << stride) | (grown >> stride)) & _MIDDLES[axis])
            )
        grown &= neighbours
        if grown == reached:
            return False
        reached = grown
    return True


@helper
def _peel(volume: np.ndarray, words: np.ndarray, side: int, plane: int, row: int, marked: np.ndarray) -> bool:
    """Remove one layer from the side that lies `side` bits away. The result is whether any voxel went.

    The voxels that could go are marked first. They then go in order, unless that would now split their neighbours.
    """
    for index in range(len(words)):
        word = words[index]
        exposed = volume[word] & ~window(volume, word, side)
        marked[index] = 0
        while exposed:
            neighbours = _neighbours(volume, 64 * word + lowest_bit(exposed), plane, row)
            is_tip = popcount(neighbours) == 1
            if not is_tip and _keeps_euler_number(neighbours) and _are_connected(neighbours):
                marked[index] |= exposed & -exposed
            exposed &= exposed - 1
    changed = False
    for index in range(len(words)):
        word = words[index]
        waiting = marked[index]
        while waiting:
            if _are_connected(_neighbours(volume, 64 * word + lowest_bit(waiting), plane, row)):
                volume[word] &= ~(waiting & -waiting)
                changed = True
            waiting &= waiting - 1
    return changed


@kernel
def _thin(volume: np.ndarray, words: np.ndarray, sides: np.ndarray, plane: int, row: int) -> None:
    """Peel the sides in turn, until nothing changes. `words` lists the words that are not 0, and is overwritten."""
    marked = np.empty(len(words), np.int64)
    count = len(words)
    changed = True
    while changed:
        changed = False
        for side in sides:
            changed |= _peel(volume, words[:count], side, plane, row, marked)
        kept = 0
        for index in range(count):  # later rounds skip the words that are now empty
            words[kept] = words[index]
            kept += volume[words[index]] != 0
        count = kept


@kernel
def _draw_transposed(
    volume: np.ndarray, words: np.ndarray, layout: BitLayout, origin: int, strides: np.ndarray, drawn: np.ndarray
) -> int:
    """Draw voxel (z, y, x) at the bit position `origin + (z, y, x) · strides`.

    The words that get a voxel are listed in `drawn`, and the result is their number.
    """
    count = 0
    for index in range(len(words)):
        z, y, x = first_voxel(words[index, 0] - layout.origin, layout.plane, layout.row)
        start = origin + z * strides[0] + y * strides[1] + x * strides[2]
        bits = words[index, 1]
        while bits:
            position = start + lowest_bit(bits) * strides[2]
            if not volume[position >> 6]:
                drawn[count] = position >> 6
                count += 1
            volume[position >> 6] |= 1 << (position & 63)
            bits &= bits - 1
    return count


def _transposed(mask: Mask, axes: Sequence[int]) -> Mask:
    if list(axes) == [0, 1, 2]:
        return mask
    layout = layout_of(*(mask.shape[axis] for axis in axes))
    strides = np.empty(3, np.int64)
    strides[list(axes)] = (64 * layout.plane, 64 * layout.row, 1)
    drawn = np.empty(min(64 * len(mask.words), layout.size), np.int64)
    with scratch(layout.size) as volume:
        count = _draw_transposed(volume, mask.words, mask.layout, 64 * layout.origin, strides, drawn)
        words = np.sort(drawn[:count])
        transposed = Mask(np.stack([words, volume[words]], axis=1), layout.shape)
        volume[words] = 0
    return transposed


def _share_inside(mask: Mask, other: Mask, sides: np.ndarray) -> float:
    layout = mask.layout
    words, bits = mask.words.T
    with scratch(layout.size) as volume:
        volume[words] = bits
        _thin(volume, words.copy(), sides, layout.plane, layout.row)
        if not volume[words].any():  # thinning can remove a small block whole
            volume[words] = bits
        voxels = count_set_bits(volume[words]).sum()
        inside = count_set_bits(volume[other.words[:, 0]] & other.words[:, 1]).sum()
        volume[words] = 0
    return float(inside / voxels)


def skeleton_shares(pred: Mask, reference: Mask, axes: Sequence[int]) -> tuple[float, float]:
    """The share of each mask's skeleton that lies in the other mask. No mask is empty, and no axis has length 1.

    The sides are peeled in a fixed order, so the order of the axes matters. `axes` is given as for `np.transpose`.
    """
    pred = _transposed(pred, axes)
    reference = _transposed(reference, axes)
    layout = pred.layout
    sides = [-64 * layout.row, 64 * layout.row, 1, -1]
    end_words = np.concatenate([mask.words[[0, -1], 0] for mask in (pred, reference)])
    if np.ptp(layout.voxel_of(64 * end_words)[0]):  # masks within one plane are thinned only within it
        sides += [64 * layout.plane, -64 * layout.plane]
    return _share_inside(pred, reference, np.array(sides)), _share_inside(reference, pred, np.array(sides))
