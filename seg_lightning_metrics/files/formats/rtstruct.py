"""DICOM RTSTRUCT, through pydicom. It holds contours in mm and no grid, so the grid comes from another file."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pydicom

from ...errors import InputError
from ..grids.relations import padded
from ..volume import LPS_TO_RAS, Grid, KnownGrid, Structures, Volume
from .dicom import joined_note, numbers_by_name
from .polygons import fill_polygons

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_ROUNDING = 0.1  # of a slice: how far a contour may lie from the slice that it was drawn on
_GIVE_THE_SCAN = "Give the scan that they were drawn on with `images` (--images)."


def _points(contour: pydicom.Dataset) -> np.ndarray:
    """The points of a contour, as `(points, 3)` in RAS mm."""
    # The stored text is split here, because pydicom would make an object of every number, which is much slower.
    numbers = contour.get_item("ContourData").value
    points = np.array(numbers.rstrip(b"\0").split(b"\\") if isinstance(numbers, bytes) else numbers, float)
    if not np.isfinite(points).all() or len(points) != 3 * int(contour.NumberOfContourPoints):
        raise ValueError
    return points.reshape(-1, 3) * LPS_TO_RAS


def _closed_contours(dataset: pydicom.Dataset) -> dict[int, list[np.ndarray]]:
    """The points of each closed contour, by the number of the contour's structure."""
    closed = {}
    for item in dataset.ROIContourSequence:
        contours = item.get("ContourSequence") or []
        found = [_points(contour) for contour in contours if contour.ContourGeometricType in _CLOSED]
        # A contour that is stored twice would be a hole in itself.
        closed[int(item.ReferencedROINumber)] = list({points.tobytes(): points for points in found}.values())
    return closed


def _without_volume(dataset: pydicom.Dataset) -> set[int]:
    """The structures that have only points or open lines, such as markers."""
    drawn = [item for item in dataset.ROIContourSequence if item.get("ContourSequence")]
    return {
        int(item.ReferencedROINumber)
        for item in drawn
        if not any(contour.ContourGeometricType in _CLOSED for contour in item.ContourSequence)
    }


def _structure_numbers(dataset: pydicom.Dataset) -> dict[str, list[int]]:
    left_out = _without_volume(dataset)
    names = [(int(item.ROINumber), str(item.ROIName or "")) for item in dataset.StructureSetROISequence]
    return numbers_by_name((number, name) for number, name in names if number not in left_out)


def structure_names(path: Path) -> list[str]:
    return list(_structure_numbers(pydicom.dcmread(path, force=True)))


def _indices(points: np.ndarray, grid: Grid) -> np.ndarray:
    return np.linalg.solve(grid.matrix[:3, :3], (points - grid.matrix[:3, 3]).T).T


def _slice_axis(contours: list[np.ndarray], known: KnownGrid) -> int:
    """The axis of the grid across which the contours lie, each on one slice. `contours` are in indices."""
    distances = np.max([np.abs(points - np.rint(points[0])).max(axis=0) for points in contours], axis=0)
    axis = int(distances.argmin())
    if distances[axis] > _ROUNDING:
        other = "the image" if known.is_scan else "the other file"
        raise InputError(f"The contours of this RTSTRUCT do not lie on the slices of {other}. {_GIVE_THE_SCAN}")
    slices = np.unique([round(points[0, axis]) for points in contours])
    if not known.is_scan and len(slices) > 1 and np.diff(slices).min() > 1:
        raise InputError(
            f"The contours of this RTSTRUCT skip slices of the other file, which may be resampled. {_GIVE_THE_SCAN}"
        )
    return axis


def _grid_that_holds(contours: list[np.ndarray], grid: Grid) -> Grid:
    points = np.concatenate(contours)
    inside = ((points >= -0.5) & (points <= np.subtract(grid.shape, 0.5))).all(axis=1)
    low = np.ceil(points.min(axis=0) - _ROUNDING).astype(int)
    high = np.floor(points.max(axis=0) + _ROUNDING).astype(int)
    surrounds = (low < grid.shape).all() and (high >= 0).all()
    if not (inside.any() or surrounds or grid.cropped):
        raise InputError(f"The contours of this RTSTRUCT all lie outside the grid ({grid}). {_GIVE_THE_SCAN}")
    return padded(grid, np.maximum(-low, 0), np.maximum(high + 1 - grid.shape, 0))


def _mask(contours: dict[int, list[np.ndarray]], numbers: list[int], grid: Grid, axis: int, note: str) -> Volume:
    mask = np.zeros(grid.shape, bool)
    planes = np.moveaxis(mask, axis, 0)
    for number in numbers:
        by_slice = defaultdict(list)
        for points in contours.get(number, []):
            indices = _indices(points, grid)
            by_slice[round(indices[0, axis])].append(np.delete(indices, axis, axis=1))
        for index, polygons in by_slice.items():
            fill_polygons(planes[index], polygons)
    return Volume(mask[None], grid, notes=(*joined_note(numbers), *filter(None, [note])))


def read_structures(path: Path, known: KnownGrid | None) -> Structures:
    dataset = pydicom.dcmread(path, force=True)
    if "StructureSetROISequence" not in dataset or "ROIContourSequence" not in dataset:
        raise InputError("It is an RTSTRUCT that holds no structures. Export it again with its contours.")
    if known is None or not known.grid.placed or len(known.grid.shape) != 3:
        raise InputError(f"It is an RTSTRUCT, whose contours have no grid of their own. {_GIVE_THE_SCAN}")
    contours = _closed_contours(dataset)
    if len(contours) < len(dataset.StructureSetROISequence) and "RTROIObservationsSequence" not in dataset:
        raise EOFError  # pydicom reads a file that was cut short without an error
    numbers = _structure_numbers(dataset)
    note = "Points and open lines of an RTSTRUCT have no volume, and were left out" if _without_volume(dataset) else ""
    grid = known.grid
    axis = 0
    if as_indices := [_indices(points, grid) for own in contours.values() for points in own]:
        axis = _slice_axis(as_indices, known)
        grid = _grid_that_holds(as_indices, grid)
    return {name: partial(_mask, contours, own, grid, axis, note) for name, own in numbers.items()}
