"""From the colours and palettes of a bitmap to its labels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...errors import InputError

_MOST_TINT = 24  # of 255: how far lossy compression moves the red, green and blue of a grey apart


class ColourError(InputError):
    """The bitmap is in colour, as a photograph or a preview is."""


class Greys(NamedTuple):
    array: np.ndarray
    lossy: bool = False
    palette: tuple[int, ...] = ()


def from_colours(array: np.ndarray, has_alpha: bool) -> Greys:
    """The last axis of `array` holds a grey or red, green and blue, and then perhaps alpha."""
    colours = array[..., :-1] if has_alpha else array
    grey = colours[..., 0]
    if any((colours[..., index] != grey).any() for index in range(1, colours.shape[-1])):
        if array.dtype == np.uint8 and grey.max() > 127 and np.ptp(colours, axis=-1).max() <= _MOST_TINT:
            return Greys(colours[..., 1], lossy=True)
        raise ColourError("It is in colour, so its labels are unknown. Save it as grey levels or with a palette.")
    if has_alpha and np.ptp(array[..., -1]) and not np.ptp(grey):
        raise InputError("Its mask is in the alpha channel alone. Save it as grey levels.")
    return Greys(grey)


def from_palette(indices: np.ndarray, palette: np.ndarray) -> Greys:
    """With a palette of colours, the indices are the labels. With a palette of greys, the greys are the labels.

    Programs renumber a palette of greys when they save it, so its indices mean nothing.
    """
    greys = palette[:, 0]
    if (palette != greys[:, None]).any() or indices.max() >= len(palette):
        return Greys(indices)
    used = np.flatnonzero(np.bincount(indices.ravel()))
    if len(set(greys[used])) < len(used):  # the greys do not tell the labels apart
        return Greys(indices)
    return Greys(greys.astype(np.uint8)[indices], palette=tuple(dict.fromkeys(greys.tolist())))
