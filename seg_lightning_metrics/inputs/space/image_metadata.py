"""What MONAI and TorchIO record about an image, for each case of a batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from ...options.checks import as_lists

_MM_PER_NIFTI_UNIT = {1: 1e3, 3: 1e-3}  # metres and microns; every other code means mm
_MM_PER_NRRD_UNIT = {"m": 1e3, "cm": 10.0, "um": 1e-3, "µm": 1e-3, "micron": 1e-3, "microns": 1e-3, "nm": 1e-6}


class Operation(NamedTuple):
    """A transform that MONAI applied."""

    name: str
    size: tuple[int, ...]  # of its input
    details: Mapping[str, object]
    wrapper: str = ""  # the transform that called it, such as RandFlipd

    def nested(self, key: str) -> Iterator[object]:
        """The values under a key in the details, and in those of the transforms that this one is made of."""
        waiting = [self.details]
        while waiting:
            details = waiting.pop()
            if key in details:
                yield details[key]
            waiting.extend(value for value in details.values() if isinstance(value, Mapping))


class ImageMetadata(NamedTuple):
    affine: np.ndarray | None = None
    file_affine: np.ndarray | None = None  # as MONAI's reader gave it, before any transform
    file_shape: tuple[int, ...] = ()
    file: str | None = None
    mm_per_unit: float = 1.0
    patch: int | None = None  # which crop of the image this is
    operations: tuple[Operation, ...] = ()
    from_torchio: bool = False
    in_lps: bool = False  # the affine's x and y run as in DICOM, and not as in NIfTI
    follows_transforms: bool = True  # an old `*_meta_dict` does not
    oriented: bool = True  # false if the affine is only the reader's default, because a NIfTI header has none


def read_metadata(images: object, cases: int) -> list[ImageMetadata] | None:
    """Read a MetaTensor, a TorchIO image, an old `*_meta_dict`, or a list of those. None if there is no metadata."""
    if type(images) is np.ndarray:
        return None
    if isinstance(images, list | tuple):
        by_case = [read_metadata(image, 1) for image in images]
        found = [metadata[0] for metadata in by_case if metadata]
        return found if len(found) == cases else None
    entries = images if isinstance(images, Mapping) else getattr(images, "meta", None)
    if not isinstance(entries, Mapping):
        return None

    affines = _numbers_by_case(entries.get("affine"), 2, cases)
    file_affines = _numbers_by_case(entries.get("original_affine"), 2, cases)
    shapes = _numbers_by_case(entries.get("spatial_shape"), 1, cases)
    patches = _numbers_by_case(entries.get("patch_index"), 0, cases)
    files = _files_by_case(entries.get("filename_or_obj", entries.get("path")), cases)
    units = _mm_per_unit(entries, cases)
    operations = _operations_by_case(getattr(images, "applied_operations", []), cases)
    qform_codes = _numbers_by_case(entries.get("qform_code"), 0, cases)
    sform_codes = _numbers_by_case(entries.get("sform_code"), 0, cases)
    from_torchio = "stem" in entries or "path" in entries
    space = entries.get("space")
    in_lps = "LPS" in (space if isinstance(space, list | tuple) else [space])
    return [
        ImageMetadata(
            affine=affines[case],
            file_affine=file_affines[case],
            file_shape=() if (shape := shapes[case]) is None else tuple(shape.astype(int).tolist()),
            file=files[case],
            mm_per_unit=units[case],
            patch=None if (patch := patches[case]) is None else int(patch),
            operations=operations[case],
            from_torchio=from_torchio,
            in_lps=in_lps,
            follows_transforms=from_torchio or entries is not images,
            oriented=not qform_codes[case] == sform_codes[case] == 0,
        )
        for case in range(cases)
    ]


def _numbers_by_case(entry: object, ndim: int, cases: int) -> Sequence[np.ndarray | None]:
    """An entry that has `ndim` axes for one case. It counts as missing if it was collated for other cases."""
    try:
        values = np.array(as_lists(entry), float)
    except (TypeError, ValueError):
        return [None] * cases
    if entry is not None and values.ndim == ndim:
        return [values] * cases
    if values.ndim == ndim + 1 and len(values) in (1, cases):
        return list(values) * (cases // len(values))
    return [None] * cases


def _files_by_case(entry: object, cases: int) -> list[str | None]:
    entries = list(entry) if isinstance(entry, list | tuple) else [entry]
    files = [str(file) if file and isinstance(file, str | PurePath) else None for file in entries]
    return files if len(files) == cases else [None] * cases


def _mm_per_unit(entries: Mapping[str, object], cases: int) -> list[float]:
    """MONAI leaves an affine in its header's unit. ITK converts it to mm, and gives the unit's code as text."""
    codes = entries.get("xyzt_units")
    if hasattr(codes, "dtype"):
        by_case = _numbers_by_case(codes, 0, cases)
        return [1.0 if code is None else _MM_PER_NIFTI_UNIT.get(int(code) & 7, 1.0) for code in by_case]
    names = np.array(entries.get("space units", "mm"), object)
    if names.ndim < 2:  # one case, with a name for each axis
        return [_MM_PER_NRRD_UNIT.get(str(names.flat[0]), 1.0)] * cases
    return [_MM_PER_NRRD_UNIT.get(str(name), 1.0) for name in np.resize(names[0], cases)]


def _operations_by_case(records: Sequence[object], cases: int) -> list[tuple[Operation, ...]]:
    if all(isinstance(record, Mapping) for record in records):
        return [_operations(records)] * cases
    if len(records) != cases:
        return [()] * cases
    return [_operations(own) if isinstance(own, Sequence) else () for own in records]


def _operations(records: Sequence[object]) -> tuple[Operation, ...]:
    """A random or a dictionary transform wraps the one that did the work, which is the one that is kept."""
    operations = []
    for outer in records:
        if not isinstance(outer, Mapping) or not outer.get("do_transforms", True):
            continue
        record = outer
        while "class" in record.get("extra_info", {}):
            record = record["extra_info"]
        size = tuple(map(int, record.get("orig_size", ())))
        operations.append(Operation(str(record.get("class")), size, record.get("extra_info", {}), outer["class"]))
    return tuple(operations)
