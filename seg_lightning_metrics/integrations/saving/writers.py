"""Writes labels in a format that keeps their place in space."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
from PIL import Image

from ...files.volume import LPS_TO_RAS, Grid
from ...inputs.space.affines import affine_fits
from ...inputs.space.geometry import Geometry
from ...inputs.space.image_metadata import ImageMetadata
from ...inputs.space.spacing import Unit

_ITK_ENDINGS = {".nrrd": ".nrrd", ".nhdr": ".nrrd", ".mha": ".mha", ".mhd": ".mha"}  # each as a single file


class Origin(NamedTuple):
    """What is known of a case's reference."""

    metadata: ImageMetadata | None = None
    file_grid: Grid | None = None  # if the case is scored on the grid of the reference's file


def write_labels(labels: np.ndarray, stem: Path, origin: Origin, geometry: Geometry, row: int) -> Path:
    """`labels` is `(channels, *spatial)`. The format decides the ending of the path that is returned."""
    if origin.file_grid is not None and origin.metadata is not None:
        return _write_like(labels, stem, Path(str(origin.metadata.file)), origin.file_grid)
    if labels.ndim == 3 and geometry.unit != Unit.MM:
        was_transposed = origin.metadata is not None and origin.metadata.file is not None  # by MONAI or TorchIO
        return _write_without_position(labels.transpose(0, 2, 1) if was_transposed else labels, stem)
    spacing = geometry.spacing[row, geometry.user_order][-geometry.array_dims :]
    return _write_nifti(np.moveaxis(labels, 0, -1), stem, _tensor_affine(origin.metadata, labels.shape[1:], spacing))


def _write_like(labels: np.ndarray, stem: Path, file: Path, grid: Grid) -> Path:
    """Here the spatial axes are (z, y, x), as in a `Grid`."""
    if file.name.lower().endswith((".nii", ".nii.gz")):
        return _write_nifti(labels.T, stem, header=nibabel.load(file).header)
    if not grid.ordered:
        return _write_numpy(labels, stem)
    if not grid.placed or grid.affine is None:
        return _write_without_position(labels, stem)
    affine = _square(grid.affine[:3, -2::-1], grid.affine[:3, -1])
    ending = _ITK_ENDINGS.get(file.suffix.lower())
    if ending and len(labels) == 1:
        return _write_itk(labels[0], stem.with_suffix(ending), affine)
    return _write_nifti(labels.T, stem, affine)


def _tensor_affine(metadata: ImageMetadata | None, shape: tuple[int, ...], spacing: np.ndarray) -> np.ndarray:
    """The reference's affine, if it has the spacing that was scored with."""
    if metadata and metadata.affine is not None and affine_fits(metadata, shape):
        matrix = metadata.affine[:-1] * metadata.mm_per_unit
        columns = matrix[:, : len(shape)]
        if np.allclose(np.linalg.norm(columns, axis=0), spacing, rtol=1e-4):
            return _square(columns, matrix[:, -1])
    return _square(np.diag(spacing), np.zeros(len(shape)))


def _square(columns: np.ndarray, position: np.ndarray) -> np.ndarray:
    """A 4 by 4 affine from the step along each of two or three axes, and the position of the first voxel."""
    affine = np.eye(4)
    affine[: len(columns), : columns.shape[1]] = columns
    affine[: len(position), 3] = position
    if columns.shape[1] == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return affine


def _write_nifti(
    labels: np.ndarray, stem: Path, affine: np.ndarray | None = None, header: nibabel.Nifti1Header | None = None
) -> Path:
    """`labels` is `(x, y, z, channels)` or `(x, y, channels)`."""
    if labels.shape[-1] == 1:
        labels = labels[..., 0]
    elif labels.ndim == 3:
        labels = labels[:, :, None]
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(labels, affine, header, dtype=labels.dtype)
    image.header["cal_min"] = image.header["cal_max"] = 0  # a scan's display range would hide the labels
    path = stem.with_suffix(".nii.gz")
    nibabel.save(image, path)
    return path


def _write_itk(labels: np.ndarray, path: Path, affine: np.ndarray | None = None) -> Path:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(labels)
    if affine is not None:
        matrix = (LPS_TO_RAS[:, None] * affine[:3])[: labels.ndim]  # the same signs lead back
        spacing = np.linalg.norm(matrix[:, : labels.ndim], axis=0)
        image.SetSpacing(spacing.tolist())
        image.SetDirection((matrix[:, : labels.ndim] / spacing).ravel().tolist())
        image.SetOrigin(matrix[:, 3].tolist())
    try:
        sitk.WriteImage(image, str(path), useCompression=True)
    except RuntimeError as error:  # SimpleITK has no other kind of error
        raise OSError(str(error)) from None
    return path


def _write_without_position(labels: np.ndarray, stem: Path) -> Path:
    if len(labels) > 1 or labels.itemsize > 4:
        return _write_numpy(labels, stem)
    if labels.ndim == 4 or labels.itemsize > 2:  # a PNG holds 16 bits
        return _write_itk(labels[0], stem.with_suffix(".tif"))
    path = stem.with_suffix(".png")
    Image.fromarray(np.ascontiguousarray(labels[0])).save(path)
    return path


def _write_numpy(labels: np.ndarray, stem: Path) -> Path:
    path = stem.with_suffix(".npy")
    np.save(path, labels[0] if len(labels) == 1 else labels)
    return path
