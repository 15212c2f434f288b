"""Pairs of a `.hdr` and an `.img` file: Analyze, or NIfTI in two files."""

from __future__ import annotations

from pathlib import Path

import nibabel
import numpy as np
from nibabel.filename_parser import types_filenames
from nibabel.openers import ImageOpener

from ...errors import InputError
from ..volume import Grid, Volume, affine_of, check_size, grid_without_position
from .nifti import nifti_grid, scaled, with_one_channel_axis


def read_pair(path: Path) -> Volume:
    files = types_filenames(path, [("image", ".img"), ("header", ".hdr"), ("mat", ".mat")])
    for part in ("image", "header"):
        if not Path(files[part]).exists():
            raise InputError(f"An Analyze image is two files, and {Path(files[part]).name} is missing. Add it.")
    with ImageOpener(files["header"]) as file:
        start = file.read(nibabel.Nifti1Header.sizeof_hdr)
    is_nifti = nibabel.Nifti1Header.may_contain_header(start)
    kind = nibabel.nifti1.Nifti1PairHeader if is_nifti else nibabel.Spm2AnalyzeHeader
    header = kind(start, check=False)
    check_size(header.get_data_shape())
    with ImageOpener(files["image"]) as file:
        stored = np.array(header.raw_data_from_fileobj(file))
    array = scaled(with_one_channel_axis(stored.T), *header.get_slope_inter())
    shape = array.shape[1:]
    if is_nifti:
        return Volume(array, nifti_grid(header, shape))
    if Path(files["mat"]).exists():  # SPM keeps the position in this file
        matrix = nibabel.load(path).affine
        return Volume(array, Grid(shape, affine_of(matrix[:3, : len(shape)], matrix[:3, 3])))
    # Analyze itself has no reliable orientation or origin.
    sizes = np.abs(header["pixdim"][1 : 1 + len(shape)])
    return Volume(array, grid_without_position(shape, sizes.tolist() if sizes.all() else None))
