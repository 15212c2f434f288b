"""From the path of one image to a volume, or to one mask for each named structure."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from ..errors import InputError, listed
from .case_names import ending
from .formats.dicom import Kind, dicom_kind, holds_structures, require_extra
from .volume import KnownGrid, Structures, Volume

# By ending: the format's name, and its reader. A reader is imported on first use, because some libraries load slowly.
_FORMATS = {
    r"\.nii(\.gz)?": ("NIfTI", "nifti:read_nifti"),
    r"\.(nrrd|nhdr)": ("NRRD", "itk:read_nrrd"),
    r"\.mh[ad]": ("MetaImage", "itk:read_metaimage"),
    r"\.mg[hz]": ("MGH", "mgh:read_mgh"),
    r"\.(img(\.gz)?|hdr)": ("Analyze", "analyze:read_pair"),
    r"\.tiff?": ("TIFF", "tiff:read_tiff"),
    r"\.(png|bmp|gif|jpe?g)": ("a picture", "pillow:read_bitmap"),
    r"\.np[yz]": ("NumPy", "numpy:read_numpy"),
}
_STRUCTURE_READERS = {"RTSTRUCT": ".formats.rtstruct", "DICOM SEG": ".formats.dicom_seg"}
_OTHER_ENDING = re.compile(r"\.(?!dcm$|ima$|dicom$)[a-z][a-z0-9]{0,4}", re.IGNORECASE)
FORMAT_NAMES = "NIfTI, NRRD, MetaImage, MGH, Analyze, DICOM, TIFF, PNG, BMP, GIF, JPEG or NumPy"
# What a file is, from its first bytes. Signatures are only for messages about files that have the wrong ending.
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, and not the image. Run `git lfs pull`",
    rb"\S*/annex/objects/": "a git-annex pointer, and not the image. Run `datalad get` or `git annex get`",
    rb"\s*<(!DOCTYPE html|html)": "a web page, and not the image. Download it again",
    rb"\x89HDF": "an HDF5 file, which is not supported. Convert it to NIfTI",
    rb"MATLAB": "a MATLAB file, which is not supported. Convert it to NIfTI",
}
_ENDINGS_BY_SIGNATURE = {
    rb".{344}n\+1\0|.{4}n\+2\0": ("uncompressed NIfTI", r"\.nii"),
    rb"\x1f\x8b\x08": ("compressed with gzip", r"\.nii\.gz|\.mgz|\.img\.gz"),
    rb"NRRD000": ("NRRD", r"\.nrrd|\.nhdr"),
    rb"\x89PNG": ("PNG", r"\.png"),
    rb"\xff\xd8\xff": ("JPEG", r"\.jpg|\.jpeg"),
    rb"II[*+]\0|MM\0[*+]": ("TIFF", r"\.tif|\.tiff"),
    rb"\x93NUMPY": ("a NumPy array", r"\.npy"),
    rb".{128}DICM": ("DICOM", r"\.dcm|^[^.]*"),
}


def visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith((".", "__MACOSX"))]


def may_be_dicom(path: Path) -> bool:
    """A DICOM file often has no ending, or a number in its place."""
    return not _OTHER_ENDING.fullmatch(path.suffix) and path.is_file()


def _dicom_files(folder: Path) -> dict[Path, Kind]:
    return {path: kind for path in visible(folder) if may_be_dicom(path) and (kind := dicom_kind(path))}


def _what_it_is(path: Path) -> str | None:
    """What a file is, if its first bytes show that it is not what its ending says."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(512)
    for signature, description in _SIGNATURES.items():
        if re.match(signature, start, re.IGNORECASE):
            return description
    for signature, (name, endings) in _ENDINGS_BY_SIGNATURE.items():
        if re.match(signature, start, re.DOTALL) and not re.search(f"({endings})$", path.name, re.IGNORECASE):
            right_ending = endings.split("|")[0].replace("\\", "")
            return f"{name}, which does not fit its ending. Rename it to end in {right_ending}"
    return None


@contextmanager
def _naming_the_file(path: Path, format_name: str) -> Iterator[None]:
    """Turn any error into an InputError that names the file. Folders are left out, because reports show errors."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path.name}: {error}") from None
    except MemoryError:
        raise InputError(f"{path.name} does not fit in memory. Set SEG_METRICS_THREADS=1, or split it.") from None
    except (PermissionError, FileNotFoundError) as error:
        name = Path(error.filename or path).name
        raise InputError(f"{name} cannot be opened: {error.strerror}. Check the file, or where it links to.") from None
    except Exception as error:  # each library has its own errors for a damaged file
        if description := _what_it_is(path):
            raise InputError(f"{path.name} is {description}.") from None
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error).strip().split("\n")[-1]
        cause = re.sub(r"\S*[/\\]", "", cause.replace(str(path), path.name))[-160:]
        if holds_structures(format_name):  # pydicom's messages can quote the header, with the patient's name in it
            cause = type(error).__name__
        raise InputError(
            f"{path.name} cannot be read as {format_name}, and may be damaged or cut short ({cause}). Save it again."
        ) from None


@cache
def _reader_for(own_ending: str) -> tuple[str, Callable[[Path], Volume]] | None:
    for endings, (format_name, reader) in _FORMATS.items():
        if re.search(f"{endings}$", own_ending):
            return format_name, resolve_name(f"{__package__}.formats.{reader}")
    return None


def read_image(path: Path) -> Volume:
    """Read one file or one DICOM series as it is stored, whether it is a mask or a scan."""
    if path.is_dir():
        from .formats.itk import read_series

        with _naming_the_file(path, "a DICOM series"):
            return read_series(path, [file for file, kind in _dicom_files(path).items() if kind == "image"])
    if found := _reader_for(ending(path).lower()):
        format_name, read = found
        with _naming_the_file(path, format_name):
            return read(path)
    with _naming_the_file(path, "DICOM"):
        kind = dicom_kind(path)
        if kind == "image":
            from .formats.itk import read_dicom_image

            return read_dicom_image(path)
    if kind == "other":
        raise InputError(f"{path.name} is a DICOM object without masks, such as a plan or a report. Give the masks.")
    if kind:
        raise InputError(f"{path.name} is a {kind} file, which holds named structures. Give one image here.")
    if description := _what_it_is(path):
        raise InputError(f"{path.name} is {description}.")
    raise InputError(f"{path.name} has the unsupported format {path.suffix!r}. Convert it to {FORMAT_NAMES}.")


def read_volume(path: Path) -> Volume:
    """Read a file whose values must be exact labels."""
    volume = read_image(path)
    if volume.lossy:
        raise InputError(f"{path.name}: JPEG compression has changed its labels. Save the original mask as PNG.")
    return volume


def structure_kind(path: Path) -> Kind | None:
    """The kind of a DICOM SEG or RTSTRUCT file, and None for anything else."""
    if not may_be_dicom(path):
        return None
    with _naming_the_file(path, "DICOM"):
        kind = dicom_kind(path)
    return kind if holds_structures(kind) else None


def _read_dicom_structures(path: Path, kind: Kind, known: KnownGrid | None) -> Structures:
    with _naming_the_file(path, kind):
        require_extra(kind)
        structures = import_module(_STRUCTURE_READERS[kind], __package__).read_structures(path, known)
    # A mask is read later, so each function that reads one is wrapped to name the file in its errors.
    return {name: _naming_the_file(path, kind)(read) for name, read in structures.items()}


def _read_dicom_folder(folder: Path, known: KnownGrid | None) -> Volume | Structures:
    """A series is the mask itself, unless a DICOM SEG or RTSTRUCT lies beside its slices."""
    masks = {path: kind for path, kind in _dicom_files(folder).items() if holds_structures(kind)}
    if not masks:
        return read_image(folder)
    if len(masks) > 1:
        names = listed(path.name for path in masks)
        raise InputError(f"{folder.name} holds several files of masks: {names}. Choose one with a pattern.")
    if known is None or not known.is_scan:
        known = KnownGrid(read_image(folder).grid, is_scan=True)
    return _read_dicom_structures(*masks.popitem(), known)


def _segment(volume: Volume, name: str) -> Volume:
    channel, label = volume.segments[name]
    if volume.array.size == 1:  # Slicer's empty segmentation has one layer, whatever its segments say
        channel = 0
    return replace(volume, array=volume.array[channel : channel + 1] == label, segments={})


def read_masks(path: Path, known: KnownGrid | None = None) -> Volume | Structures:
    """Read one file or one DICOM series. `known` is a grid for the DICOM objects that need one."""
    if path.is_dir():
        return _read_dicom_folder(path, known)
    if kind := structure_kind(path):
        return _read_dicom_structures(path, kind, known)
    volume = read_image(path)
    return {name: partial(_segment, volume, name) for name in volume.segments} or volume


def stored_structure_names(path: Path) -> list[str]:
    """The names of the structures in a file, without reading its masks. A damaged file has no names here."""
    with suppress(InputError), _naming_the_file(path, "DICOM"):
        if path.is_dir():
            masks = [file for file, kind in _dicom_files(path).items() if holds_structures(kind)]
            return [name for file in masks for name in stored_structure_names(file)]
        if path.suffix.lower() in (".nrrd", ".nhdr"):
            from .formats.itk import segment_names

            return segment_names(path)
        if kind := structure_kind(path):
            return import_module(_STRUCTURE_READERS[kind], __package__).structure_names(path)
    return []
