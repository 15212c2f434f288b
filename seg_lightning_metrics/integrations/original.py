"""Scoring against the reference's file, on the grid it had before any transform."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..engine.evaluator import Scorer, naming
from ..errors import InputError
from ..files.align import Aligned, index_map, resample
from ..files.formats.pillow import large_pictures
from ..files.read import read_volume
from ..inputs.arrays import permuted, plain
from ..inputs.geometry import NO_SPACING, Spacing, parse_spacing
from ..inputs.packing import make_pair
from .adapter import Found


def _restored(values: Any, mapping: np.ndarray, shape: tuple[int, ...]) -> Aligned:
    """MONAI's and TorchIO's axes are the reverse of a file's. Turned round, they are a saved prediction's."""
    values = plain(values, "prediction")
    values = values.reshape(-1, *values.shape[-len(shape) :])
    return resample(permuted(values, (0, *range(len(shape), 0, -1))), mapping, shape)


def update_on_original_grid(scorer: Scorer, found: Found, order: Sequence[int], distinct: bool) -> None:
    if found.files is None or found.affines is None or found.ids is None:
        raise InputError(
            "space='original' needs the reference's file name and affine. Load it with MONAI's LoadImaged or with "
            "TorchIO, and keep its metadata in the batch."
        )
    for row, (file, affine) in enumerate(zip(found.files, found.affines, strict=True)):
        ids, place = found.ids[row : row + 1], order[row : row + 1]
        with naming(ids, place), large_pictures():
            reference = read_volume(Path(file))
            grid, dims = reference.grid, len(reference.grid.shape)
            if found.pred[row].shape[-dims:] != found.target[row].shape[-dims:]:
                raise InputError(
                    "The prediction's size is not the loaded reference's, so its place is unknown. Resize it."
                )
            backwards, stored = [*reversed(range(dims)), -1], grid.affine
            if found.original_affines is not None:  # MONAI's own reading of the header, in its own units
                stored = found.original_affines[row][:, backwards if grid.ordered else [*range(dims), -1]]
            mapping = index_map(affine[:, backwards], stored)
            spacing = NO_SPACING if grid.spacing is None else Spacing(grid.spacing[None])
            if scorer.options.spacing is not None:
                spacing = parse_spacing(np.flip(scorer.options.spacing) if grid.ordered else scorer.options.spacing, 1)
            batch = _restored(found.pred[row], mapping, grid.shape).batch(
                reference.values, spacing, scorer.reading, scorer.options
            )
            scan = None
            if found.image is not None and scorer.worst_cases:
                scan = batch.geometry.arrange(_restored(found.image[row], mapping, grid.shape).values[None])
            scorer.add([scorer.record(make_pair(batch, scorer.options), batch.reading, ids, place, distinct, scan)])
