"""DICOM SEG, through highdicom: binary, fractional and label map. What DICOM calls a frame is a plane here."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import highdicom
import numpy as np
import pydicom

from ...errors import InputError
from ..volume import LPS_TO_RAS, Grid, KnownGrid, Structures, Volume, affine_of, check_size
from .dicom import joined_note, numbers_by_name

_ROUNDING = 0.05  # of a slice: how far a plane may lie from its place, because positions are stored as rounded text


def _items(dataset: pydicom.Dataset, name: str) -> list[pydicom.Dataset]:
    """A functional group is either shared by all planes, or given for each plane."""
    groups = [*dataset.get("SharedFunctionalGroupsSequence", []), *dataset.get("PerFrameFunctionalGroupsSequence", [])]
    return [group[name][0] for group in groups if group.get(name)]


def _divides(step: float, gaps: np.ndarray) -> bool:
    slices = gaps / step
    return bool((np.abs(slices - np.rint(slices)) <= _ROUNDING).all())


def _step_along(normal: np.ndarray, known: KnownGrid | None) -> float | None:
    """The distance between the slices of the known grid, if they are parallel to the SEG's planes."""
    if known is None or known.grid.spacing is None:
        return None
    steps = np.abs((normal * LPS_TO_RAS) @ known.grid.matrix[:3, :-1])
    parallel = steps > 0.999 * known.grid.spacing
    return float(steps[parallel][0]) if parallel.any() else None


def _slice_step(dataset: pydicom.Dataset, known: KnownGrid | None) -> float:
    """The distance between slices, for a file that does not state it.

    Empty slices have no plane, so the smallest gap between two planes may be several slices.
    """
    orientation = np.array(_items(dataset, "PlaneOrientationSequence")[0].ImageOrientationPatient, float)
    normal = np.cross(orientation[:3], orientation[3:])
    positions = np.array([item.ImagePositionPatient for item in _items(dataset, "PlanePositionSequence")], float)
    gaps = np.diff(np.sort(positions @ normal))
    gaps = gaps[gaps > 1e-3]
    thickness = float(_items(dataset, "PixelMeasuresSequence")[0].get("SliceThickness") or 0)
    other = _step_along(normal, known)
    if other and known and _divides(other, gaps):
        is_confirmed = abs(other - thickness) < thickness / 2 or (np.rint(gaps / other) == 1).any()
        if known.is_scan or is_confirmed or not len(gaps):
            return other
    if len(gaps) and gaps.min() < 1.5 * thickness:  # no slice fits between the nearest two planes
        return float(gaps.sum() / np.rint(gaps / gaps.min()).sum())
    if thickness and _divides(thickness, gaps) and not (len(gaps) and _divides(gaps.min(), gaps)):
        return thickness
    raise InputError("This DICOM SEG does not tell how far apart its slices are. Give its scan with `images`.")


def _open(path: Path, known: KnownGrid | None) -> highdicom.seg.Segmentation:
    dataset = pydicom.dcmread(path, force=True)
    if "PixelData" not in dataset:
        raise EOFError
    measures = _items(dataset, "PixelMeasuresSequence")
    if "TotalPixelMatrixRows" not in dataset:  # a slide is stored as tiles, which have no slice step
        if not (measures and _items(dataset, "PlanePositionSequence") and _items(dataset, "PlaneOrientationSequence")):
            raise InputError("It is a DICOM SEG whose frames have no position in space. Convert it to PNG or NIfTI.")
        if not measures[0].get("SpacingBetweenSlices"):
            step = _slice_step(dataset, known)
            for item in measures:
                item.SpacingBetweenSlices = f"{step:.9g}"
    return highdicom.seg.Segmentation.from_dataset(dataset, copy=False)


def _grid(segmentation: highdicom.seg.Segmentation) -> Grid:
    geometry = segmentation.get_volume_geometry(rtol=_ROUNDING)
    if geometry is None:
        raise InputError("It is a DICOM SEG whose frames are not evenly spaced. Resample it to a regular grid.")
    check_size(geometry.spatial_shape)
    matrix = LPS_TO_RAS[:, None] * geometry.affine[:3]
    return Grid(tuple(geometry.spatial_shape), affine_of(matrix[:, 2::-1], matrix[:, 3]), cropped=True)


def _from_planes(segmentation: highdicom.seg.Segmentation, numbers: list[int], grid: Grid) -> Volume:
    array = segmentation.get_volume(segment_numbers=numbers, rtol=_ROUNDING).array
    array = array[..., 0] if len(numbers) == 1 else array.max(axis=-1)
    fractional = segmentation.SegmentationType == "FRACTIONAL"
    return Volume(array[None], grid, fractional=fractional, notes=joined_note(numbers))


def _from_label_map(labels: np.ndarray, numbers: list[int], grid: Grid) -> Volume:
    mask = labels == numbers[0]
    for number in numbers[1:]:
        mask |= labels == number
    return Volume(mask[None], grid, notes=joined_note(numbers))


def _is_background(segment: pydicom.Dataset, dataset: pydicom.Dataset) -> bool:
    if dataset.SegmentationType != "LABELMAP":
        return False
    meanings = [segment.SegmentLabel, segment.SegmentedPropertyTypeCodeSequence[0].CodeMeaning]
    is_padding = segment.SegmentNumber == dataset.get("PixelPaddingValue")
    return is_padding or "background" in (str(meaning).lower() for meaning in meanings)


def _segment_numbers(dataset: pydicom.Dataset) -> dict[str, list[int]]:
    segments = [segment for segment in dataset.SegmentSequence if not _is_background(segment, dataset)]
    return numbers_by_name((int(segment.SegmentNumber), str(segment.SegmentLabel or "")) for segment in segments)


def structure_names(path: Path) -> list[str]:
    return list(_segment_numbers(pydicom.dcmread(path, stop_before_pixels=True, force=True)))


def read_structures(path: Path, known: KnownGrid | None) -> Structures:
    segmentation = _open(path, known)
    grid = _grid(segmentation)
    numbers = _segment_numbers(segmentation)
    # In one array of labels, a structure with the number 0 would also fill the slices that have no plane.
    if segmentation.SegmentationType != "LABELMAP" or any(0 in own for own in numbers.values()):
        return {name: partial(_from_planes, segmentation, own, grid) for name, own in numbers.items()}
    labels = segmentation.get_volume(combine_segments=True, rtol=_ROUNDING).array
    return {name: partial(_from_label_map, labels, own, grid) for name, own in numbers.items()}
