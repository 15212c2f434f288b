"""From the files of a prediction or a reference to one volume, or to one mask for each structure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..errors import InputError, listed
from .case_names import name_key
from .grids import relations
from .grids.align import is_blank
from .layout.case_files import CaseFiles, Parts
from .read import read_image, read_masks, structure_kind
from .volume import Grid, KnownGrid, Structures, Volume, check_size

Masks = Volume | Structures


def _stacked(parts: Parts) -> Volume:
    parts = tuple(sorted(parts, key=lambda part: part.slice or 0))
    steps = np.diff([part.slice or 0 for part in parts])
    if len(set(steps)) > 1:
        after = parts[int(steps.argmax())]
        raise InputError(f"Slices are missing after {after.path.name}. Add them, even if they are empty.")
    slices: list[Volume] = []
    for part in parts:
        volume = read_image(part.path)
        if sum(size > 1 for size in volume.grid.shape) > 2:
            raise InputError(f"{part.path.name} is given as a slice, but is 3D. Leave `{{slice}}` out of the pattern.")
        if slices and volume.array.shape != slices[0].array.shape:
            raise InputError(f"The slices {parts[0].path.name} and {part.path.name} differ in size. Save them alike.")
        slices.append(volume)
        check_size([len(parts), *volume.array.shape])
    shape = slices[0].grid.shape
    plane = [size for size in shape if size > 1] if len(shape) > 2 else shape
    array = np.stack([volume.array.reshape(len(volume.array), *plane) for volume in slices], axis=1)
    grid = Grid(array.shape[1:], placed=False)
    return replace(slices[0], array=array, grid=grid, lossy=any(volume.lossy for volume in slices))


def _one_structure(name: str, parts: Parts, known: KnownGrid | None) -> Volume:
    if parts[0].slice is not None:
        return _stacked(parts)
    masks = read_masks(parts[0].path, known)
    if isinstance(masks, Volume):
        return masks
    readers = [read for own, read in masks.items() if len(masks) == 1 or name_key(own) == name_key(name)]
    if not readers:
        raise InputError(
            f"{parts[0].path.name} should be the mask of {name}, but holds the structures {listed(masks)}. "
            "Give it with a pattern that has no `{class}`."
        )
    return readers[0]()


def _joined(parts: Parts, known: KnownGrid | None) -> Structures:
    """The structures of several files that name their own structures, as DICOM SEG files do."""
    structures: Structures = {}
    for part in parts:
        masks = read_masks(part.path, known)
        if isinstance(masks, Volume) or not set(map(name_key, masks)).isdisjoint(map(name_key, structures)):
            names = listed(one.path.name for one in parts)
            raise InputError(f"Several of these files show the same structure: {names}. Choose one with a pattern.")
        structures |= masks
    return structures


def read_parts(parts: Parts, known: KnownGrid | None = None) -> Masks:
    if all(part.structure for part in parts):
        by_name: dict[str, Parts] = {}
        for part in parts:
            by_name[str(part.structure)] = (*by_name.get(str(part.structure), ()), part)
        return {name: partial(_one_structure, name, own, known) for name, own in by_name.items()}
    if parts[0].slice is not None:
        return _stacked(parts)
    return read_masks(parts[0].path, known) if len(parts) == 1 else _joined(parts, known)


def _grid_of(masks: Masks) -> KnownGrid | None:
    volumes = [masks] if isinstance(masks, Volume) else (read() for read in masks.values())
    return next((KnownGrid(volume.grid, is_scan=False) for volume in volumes if not is_blank(volume)), None)


def _grid_of_scans(images: Sequence[Path]) -> KnownGrid:
    first, *others = (read_image(path).grid for path in images)
    for other in others:
        place = relations.placement(other, first) if first.placed and other.placed else None
        if not (place and place.covers(first)):
            raise InputError(
                f"Its scans lie on different grids: {listed(path.name for path in images)}. "
                "Give `images` as a pattern that fits only the scan on which the masks were drawn."
            )
    return KnownGrid(first, is_scan=True)


def _need_for_a_grid(parts: Parts) -> int:
    """2 for an RTSTRUCT, which always needs the grid of another file, and 1 for a DICOM SEG, which sometimes does."""
    kinds = {structure_kind(part.path) for part in parts}
    return 2 if "RTSTRUCT" in kinds else 1 if "DICOM SEG" in kinds else 0


def _check_slice_numbers(case: CaseFiles) -> None:
    """Refuse sides with different slice numbers. A missing slice at one end would shift all other slices."""
    predicted = {part.slice for part in case.pred}
    reference = {part.slice for part in case.reference}
    if predicted and None not in predicted | reference and predicted != reference:
        raise InputError(
            f"Only one side has the slices {listed(sorted(map(str, predicted ^ reference)), 5)}. "
            "Give both sides the same numbers, and save empty slices too."
        )


def read_both(case: CaseFiles) -> tuple[Masks | None, Masks, KnownGrid | None]:
    """The prediction, the reference and the grid of the scan. The scan is read only for a DICOM SEG or an RTSTRUCT."""
    _check_slice_numbers(case)
    pred_need = _need_for_a_grid(case.pred)
    reference_need = _need_for_a_grid(case.reference)
    scan = _grid_of_scans(case.images) if case.images and (pred_need or reference_need) else None
    if not case.pred:
        return None, read_parts(case.reference, scan), scan
    if reference_need > pred_need:
        pred = read_parts(case.pred, scan)
        return pred, read_parts(case.reference, scan or _grid_of(pred)), scan
    reference = read_parts(case.reference, scan)
    known = scan or (_grid_of(reference) if pred_need else None)
    return read_parts(case.pred, known), reference, scan
