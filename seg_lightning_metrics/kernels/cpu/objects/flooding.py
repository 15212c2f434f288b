"""Counting components by flooding them, a word at a time. On noise, that is several times faster than joining spans."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import helper, kernel
from ..jit.simd import lowest_bit
from ..masks.bit_layout import BitLayout


@helper
def _moved_down(bits: int, places: int) -> int:
    """A shift to the right. Unlike `>>`, this shift fills with zeros, not with the sign."""
    return int(np.int64(np.uint64(bits) >> np.uint64(places)))


@helper
def _spans_through(bits: int, seeds: int) -> int:
    """The spans of a word that hold one of the seeds."""
    reached = seeds | (bits & ~(bits + seeds))  # a carry travels up to the end of its span
    for step in range(6):  # and the way down is covered in steps that double
        reached |= bits & _moved_down(reached, 1 << step)
        bits &= _moved_down(bits, 1 << step)
    return reached


@helper
def _touched(bits: int, step: int, diagonal: bool) -> int:
    """The bits that some bits touch in a neighbouring word, which lies `step` words further along x."""
    if step < 0:
        return bits << 63
    if step > 0:
        return _moved_down(bits, 63)
    return bits | (bits << 1) | _moved_down(bits, 1) if diagonal else bits


@kernel
def _erase_components(
    volume: np.ndarray, fronts: np.ndarray, seeds: np.ndarray, queue: np.ndarray, rows: np.ndarray, diagonal: bool
) -> int:
    """`fronts` has the bits that the flood has reached but not yet erased. Each word with such bits waits in the queue.

    `rows` has the steps in words to the neighbouring rows, after a 0 for the row itself.
    """
    wrap = len(queue) - 1
    count = 0
    for seed in range(len(seeds)):
        first_word = seeds[seed, 0]
        while volume[first_word] & seeds[seed, 1]:
            count += 1
            fronts[first_word] = 1 << lowest_bit(volume[first_word] & seeds[seed, 1])
            queue[0] = first_word
            taken = 0
            added = 1
            while taken < added:
                word = queue[taken & wrap]
                taken += 1
                bits = _spans_through(volume[word], fronts[word])
                volume[word] &= ~bits
                fronts[word] = 0
                for step in range(-1, 2):
                    touched = _touched(bits, step, diagonal)
                    if not touched:
                        continue
                    for row in range(len(rows) if diagonal or step == 0 else 1):
                        neighbour = np.uint64(word + rows[row] + step)  # unsigned, which saves Numba a check
                        reached = volume[neighbour] & touched
                        if reached:
                            queue[added & wrap] = neighbour
                            added += not fronts[neighbour]
                            fronts[neighbour] |= reached
    return count


def erase_components(
    volume: np.ndarray, fronts: np.ndarray, seeds: np.ndarray, most_words: int, layout: BitLayout, diagonal: bool
) -> int:
    """Erase the components of a packed volume that hold a seed, and count them.

    Args:
        volume: The packed volume, in which at most `most_words` words are not 0.
        fronts: Scratch zeros of the volume's size, which are zeros again afterwards.
        seeds: Rows of (word, bits).
        diagonal: Whether voxels join across edges and corners, or only across faces.
    """
    planes = (0, -1, 1) if layout.depth > 1 else (0,)
    rows = [z * layout.plane + y * layout.row for z in planes for y in (0, -1, 1) if diagonal or not (z and y)]
    queue = np.empty(1 << most_words.bit_length(), np.int64)  # a ring, which always has a free place
    return _erase_components(volume, fronts, seeds, queue, np.array(rows), diagonal)
