"""Dilating a mask within the image, with the 18-neighbour element."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import inlined, kernel
from ..jit.memory import scratch
from ..jit.simd import equal_bits, lowest_bit
from ..masks.bit_layout import first_voxel
from ..masks.single_masks import Mask

_LAST_BIT = -(2**63)
_MOST_WORDS_REACHED = 19  # from one word: nine rows, and the words before and after it in five of them


@inlined
def _draw(volume: np.ndarray, flags: np.ndarray, word: int, bits: int) -> None:
    volume[np.uint64(word)] |= bits  # an unsigned index needs no test for its sign
    flags[np.uint64(word >> 6)] = 1


@kernel
def _dilated(words: np.ndarray, layout: tuple[int, ...], volume: np.ndarray) -> np.ndarray:
    """`volume` is scratch memory of whole blocks of 64 words. Only the blocks that get a flag are read again."""
    depth, height, width, row_words, plane_words, origin, size = layout
    flags = np.zeros(len(volume) // 64, np.uint8)
    for row in range(len(words)):
        bits = words[row, 1]
        z, y, x = first_voxel(words[row, 0] - origin, plane_words, row_words)
        in_image = -1 if width - x >= 64 else (1 << (width - x)) - 1
        wider = (bits | bits << 1 | (bits >> 1 & ~_LAST_BIT)) & in_image
        reaches_back = bits & 1 and x > 0
        reaches_on = bits < 0 and x + 64 < width
        for z_step in range(-1, 2):
            for y_step in range(-1, 2):
                if not (0 <= z + z_step < depth and 0 <= y + y_step < height):
                    continue
                word = words[row, 0] + z_step * plane_words + y_step * row_words
                if z_step and y_step:  # the element has no corners
                    _draw(volume, flags, word, bits)
                    continue
                _draw(volume, flags, word, wider)
                if reaches_back:
                    _draw(volume, flags, word - 1, _LAST_BIT)
                if reaches_on:
                    _draw(volume, flags, word + 1, 1)

    grown = np.empty((min(_MOST_WORDS_REACHED * len(words), size), 2), np.int64)
    made = 0
    for block in range(len(flags)):
        used = ~equal_bits(volume, 64 * block, 0) if flags[block] else 0
        while used:
            word = 64 * block + lowest_bit(used)
            used &= used - 1
            grown[made, 0] = word
            grown[made, 1] = volume[word]
            volume[word] = 0
            made += 1
    return grown[:made]


def dilate(mask: Mask, times: int) -> Mask:
    layout = mask.layout
    words = mask.words
    with scratch(64 * (layout.size // 64 + 1)) as volume:
        for _ in range(times):
            words = _dilated(words, tuple(layout), volume)
    return Mask(words, mask.shape)
