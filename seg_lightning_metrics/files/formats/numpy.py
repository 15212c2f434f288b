"""NumPy's `.npy` and `.npz`."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from ...errors import InputError, listed
from ..volume import Grid, Volume, check_size


def _only_array(path: Path) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if len(names) != 1:
            raise InputError(f"It holds the arrays {listed(names)}. Save one array in each file.")
        check_size([archive.getinfo(names[0]).file_size // 8 + 1])
        return np.lib.format.read_array(archive.open(names[0]))


def read_numpy(path: Path) -> Volume:
    """The axes stay as they are. The shape of the other file tells later which axis is which."""
    try:
        if path.suffix.lower() == ".npy":
            check_size(np.load(path, mmap_mode="r").shape)
            array = np.load(path)
        else:
            array = _only_array(path)
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise InputError("It holds Python objects, which are not safe to load. Save the mask alone.") from None
    if not 2 <= array.ndim <= 4:
        raise InputError(f"Its shape is {array.shape}. Give a 2D or 3D image, with channels first if it has any.")
    array = array if array.ndim == 4 else array[None]
    return Volume(array, Grid(array.shape[1:], placed=False, ordered=False))
