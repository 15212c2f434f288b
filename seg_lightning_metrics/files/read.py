"""From a path to a volume, or to one mask for each named structure."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from ..classes import class_name
from ..errors import InputError, listed
from .names import is_generic, is_image, stem
from .volume import Grid, Volume, check_size

Structures = dict[str, Callable[[], Volume]]  # each is read when its turn comes, to keep one in memory at a time
_READERS = {
    r"\.nii(\.gz)?": "formats.nifti.read_nifti",
    r"\.(nrrd|nhdr)": "formats.itk.read_nrrd",
    r"\.mh[ad]": "formats.itk.read_metaimage",
    r"\.dcm": "formats.itk.read_dicom",
    r"\.(png|bmp|gif|jpe?g|tiff?)": "formats.pillow.read_picture",
    r"\.np[yz]": "read.read_numpy",
}


def visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def is_series(folder: Path) -> bool:
    first = next(
        (path for path in visible(folder) if path.is_file() and path.suffix.lower() not in (".json", ".txt")), None
    )
    if first is None or is_image(first):
        return first is not None and first.suffix.lower() == ".dcm"
    with first.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_numpy(path: Path) -> Volume:
    """The axes stay as they are, and the other side's shape tells which of them is channels."""
    if path.suffix.lower() == ".npy":
        check_size(np.load(path, mmap_mode="r").shape)
        values = np.load(path)
    else:
        with zipfile.ZipFile(path) as archive:
            if len(names := archive.namelist()) != 1:
                raise InputError(f"It holds the arrays {listed(names)}. Save one array in each file.")
            check_size([archive.getinfo(names[0]).file_size // 8 + 1])
            values = np.lib.format.read_array(archive.open(names[0]))
    if not 2 <= values.ndim <= 4:
        raise InputError(f"Its shape is {values.shape}. Give a 2D or 3D image, with channels first if it has any.")
    values = values if values.ndim == 4 else values[None]
    return Volume(values, Grid(values.shape[1:], placed=False, ordered=False))


def read_volume(path: Path) -> Volume:
    """An error names the file, but not its folders: it may end up in a report."""
    reader = next((name for ending, name in _READERS.items() if re.search(f"{ending}$", path.name, re.IGNORECASE)), "")
    if not reader and not path.is_dir():
        raise InputError(f"{path.name} has no known format. Give NIfTI, NRRD, MetaImage, DICOM, PNG, TIFF or NumPy.")
    module, function = (reader or "formats.itk.read_series").rsplit(".", 1)
    read = getattr(import_module(f".{module}", __package__), function)
    try:
        return read(path)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except MemoryError:
        raise InputError(f"{path.name} does not fit in memory. Set SEG_METRICS_THREADS=1, or split it.") from None
    except Exception as error:  # each library has its own errors for a damaged file
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error).strip().split("\n")[-1]
        cause = re.sub(r"\S*[/\\]", "", cause.replace(str(path), path.name))[-160:]
        raise InputError(
            f"{path.name} cannot be read, and may be damaged or cut short ({cause}). Save it again."
        ) from None


def _segment(volume: Volume, name: str) -> Volume:
    channel, label = volume.segments[name]
    return Volume(volume.values[channel : channel + 1] == label, volume.grid)


def read_case(path: Path) -> Volume | Structures:
    if path.is_dir() and not is_series(path):
        path = next((inner for inner in visible(path) if inner.is_dir() and inner.name == "segmentations"), path)
        files = [file for file in visible(path) if is_image(file)]
        if len(whole := [file for file in files if is_generic(file) or file.name.lower().endswith(".seg.nrrd")]) == 1:
            return read_case(whole[0])
        structures: Structures = {class_name(stem(file)): partial(read_volume, file) for file in files}
        if len({name.casefold() for name in structures}) < len(files):
            raise InputError(
                f"{path.name} holds two files for one structure: {listed(file.name for file in files)}. Keep one."
            )
        return structures
    volume = read_volume(path)
    return {name: partial(_segment, volume, name) for name in volume.segments} or volume
