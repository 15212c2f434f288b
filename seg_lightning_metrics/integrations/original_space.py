"""Bring predictions back to the grid of the reference's file, as it was before any transform."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..files.formats.pillow import large_bitmaps
from ..files.grids.align import Aligned, resample
from ..files.grids.relations import frame_on, index_map
from ..files.read import read_volume
from ..files.volume import Grid, Volume
from ..inputs.array_batch import SPACING_OPTION, ArrayBatch, batch_array
from ..inputs.arrays import Images, permuted
from ..inputs.space.affines import affine_fits
from ..inputs.space.image_metadata import ImageMetadata
from ..inputs.space.spacing import NO_SPACING, Spacing, parse_spacing
from ..options import Settings
from .transform_history import reach_of


def on_original_grids(
    arrays: ArrayBatch,
    metadata: Sequence[ImageMetadata] | None,
    settings: Settings,
    in_voxels: bool = False,
    read: Callable[[Path], Volume] = read_volume,
) -> Iterator[tuple[ArrayBatch, Grid]]:
    """A batch for each case, with the reference as it is in its file, and that file's grid."""
    if not metadata or any(case.file is None or case.affine is None for case in metadata):
        raise InputError(
            "space='original' needs the reference's file name and affine. Load it with MONAI's LoadImaged or with "
            "TorchIO, keep its metadata in the batch, and do not resize it in the step."
        )
    for row in range(len(arrays.cases.ids)):
        case = arrays.take(slice(row, row + 1))
        with case.cases.naming_errors(), large_bitmaps():
            reference = read(Path(str(metadata[row].file)))
            restored = _on_original_grid(case, metadata[row], reference, settings)
        spacing = NO_SPACING if in_voxels else _spacing(reference.grid, settings)
        spacing = spacing._replace(frame_of=frame_on(reference.grid, reference.grid))
        yield restored._replace(spacing=spacing), reference.grid


def _on_original_grid(case: ArrayBatch, metadata: ImageMetadata, reference: Volume, settings: Settings) -> ArrayBatch:
    grid = reference.grid
    dims = len(grid.shape)
    loaded_dims = 3 if metadata.from_torchio else dims  # TorchIO gives a 2D image a third axis
    loaded_shape = tuple(batch_array(case.reference, "reference").shape[-loaded_dims:])
    if tuple(batch_array(case.pred, "prediction").shape[-loaded_dims:]) != loaded_shape:
        raise InputError("The prediction's size is not the loaded reference's, so its place is unknown. Resize it.")
    if not affine_fits(metadata, loaded_shape):
        raise InputError(
            "The reference was transposed or resized by an operation that does not update its affine, so the way "
            "back to its file is unknown. Use MONAI's Orientationd or Resized, or set space='current'."
        )
    mapping = _index_map(metadata, grid)
    reach = reach_of(metadata, loaded_shape[:dims][::-1], grid.shape, mapping)

    def restore(images: Images, role: str) -> Aligned:
        """MONAI's and TorchIO's axes are the reverse of a file's."""
        values = batch_array(images, role).reshape(-1, *loaded_shape[:dims])
        return resample(permuted(values, (0, *range(dims, 0, -1))), mapping, grid.shape, reach=reach)

    pred = restore(case.pred, "prediction")
    sources = case.cases.sources._replace(reference=f"the file of {case.cases.sources.reference}")
    return ArrayBatch(
        pred=pred.array[None],
        reference=_labels_of(reference, case, settings)[None],
        cases=case.cases._replace(sources=sources),
        image=None if case.image is None else restore(case.image, "image").array[None],
        spatial_dims=dims,
        outside=pred.outside,
    )


def _labels_of(reference: Volume, case: ArrayBatch, settings: Settings) -> np.ndarray:
    """A mask of 0 and 255 that was loaded as 0 and 1 is read in that way, unless an option gives 255 a meaning."""
    values = reference.array
    named_labels = {*settings.ignored_labels, *(settings.classes.all_labels if settings.classes else ())}
    if 255 in named_labels or values.max() != 255 or batch_array(case.reference, "reference").max() != 1:
        return values
    is_white = values == 255
    return is_white.view(np.uint8) if (is_white | (values == 0)).all() else values


def _index_map(metadata: ImageMetadata, grid: Grid) -> np.ndarray:
    """From the file's indices to the loaded tensor's.

    Both affines come from the library that loaded the file. Another may read the header otherwise: ITK can take the
    qform where nibabel takes the sform.
    """
    assert metadata.affine is not None
    if metadata.from_torchio:
        import torchio

        at_loading = torchio.LabelMap(metadata.file).affine
    else:  # a file with no header begins with the identity
        at_loading = np.eye(len(metadata.affine)) if metadata.file_affine is None else metadata.file_affine
    dims = len(grid.shape)
    backwards = [*reversed(range(dims)), -1]
    file_axes = backwards if grid.ordered else [*range(dims), -1]
    return index_map(metadata.affine[:, backwards], at_loading[:, file_axes])


def _spacing(grid: Grid, settings: Settings) -> Spacing:
    given = settings.options["spacing"]
    if given is not None:  # in the order of the loaded tensor's axes
        return parse_spacing(np.flip(given) if grid.ordered else given, 1, SPACING_OPTION)
    return NO_SPACING if grid.spacing is None else Spacing(grid.spacing[None], "the reference's header")
