"""FreeSurfer's `.mgz` and `.mgh`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from isal import igzip
from nibabel.freesurfer import mghformat

from ..volume import Grid, Volume, affine_of, check_size
from .nifti import with_one_channel_axis

_CHUNK = 1 << 20


def read_mgh(path: Path) -> Volume:
    with igzip.open(path) if path.suffix.lower() == ".mgz" else path.open("rb") as file:
        start = file.read(mghformat.DATA_OFFSET)
        header = mghformat.MGHHeader(start[: mghformat.header_dtype.itemsize])
        shape = tuple(map(int, header.get_data_shape()))[::-1]
        check_size(shape)
        stored = np.frombuffer(file.read(int(header.get_data_size())), header.get_data_dtype()).reshape(shape)
        while file.read(_CHUNK):  # gzip checks its checksum only at the end
            pass
    array = with_one_channel_axis(stored.astype(stored.dtype.newbyteorder("=")))
    matrix = header.get_affine()
    return Volume(array, Grid(array.shape[1:], affine_of(matrix[:3, :3], matrix[:3, 3])))
