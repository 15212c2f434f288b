"""From closed contours in a plane to a mask."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_TIE = 1e-6  # pixels: a centre this close to a contour lies on it
_ROUNDING = 0.02  # pixels: how far rounded coordinates may lie from the centres that they stand for


def _snapped(points: np.ndarray) -> np.ndarray:
    """Some programs draw a contour through the centres of a mask's outer pixels. Undo the rounding of such points."""
    whole = np.rint(points)
    if np.abs(points - whole).max() <= _ROUNDING:
        return whole
    return np.where(np.abs(points - whole) <= _TIE, whole, points)


def _crossings(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column at which each edge crosses a row of centres. An edge includes only its upper end."""
    first_row = np.ceil(np.minimum(starts[:, 0], ends[:, 0])).astype(np.intp)
    counts = np.ceil(np.maximum(starts[:, 0], ends[:, 0])).astype(np.intp) - first_row
    edges = np.repeat(np.arange(len(starts)), counts)
    rows = first_row[edges] + np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]
    steps = (ends - starts)[edges]
    return rows, starts[edges, 1] + (rows - starts[edges, 0]) * steps[:, 1] / steps[:, 0]


def fill_polygons(plane: np.ndarray, polygons: Sequence[np.ndarray]) -> None:
    """Set the pixels of `plane` whose centre lies on a polygon, or inside an odd number of them.

    So a polygon inside another one is a hole. Each polygon is `(points, 2)` in rows and columns, within the plane.
    """
    polygons = [_snapped(points) for points in polygons]
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(points, -1, axis=0) for points in polygons])

    # Along a row, the crossings enter and leave the mask in turn.
    rows, columns = _crossings(starts, ends)
    order = np.lexsort((columns, rows))
    spans = [(rows[order][::2], columns[order][::2], columns[order][1::2])]

    # Corners and level edges can lie on a row without crossing it.
    on_a_row = starts[:, 0] == np.rint(starts[:, 0])
    other_end = np.where(starts[:, 0] == ends[:, 0], ends[:, 1], starts[:, 1])[on_a_row]
    corners = starts[on_a_row]
    spans.append((corners[:, 0], np.minimum(corners[:, 1], other_end), np.maximum(corners[:, 1], other_end)))

    for span_rows, lefts, rights in spans:
        firsts = np.ceil(lefts - _TIE).astype(np.intp).tolist()
        lasts = np.floor(rights + _TIE).astype(np.intp).tolist()
        for row, first, last in zip(span_rows.astype(np.intp).tolist(), firsts, lasts, strict=True):
            plane[row, first : last + 1] = True
