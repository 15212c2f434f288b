"""From a file's name to its case's."""

from __future__ import annotations

import re
import unicodedata
from pathlib import PurePath

_ENDING = re.compile(r"(\.seg)?\.(nii\.gz|nii|nrrd|nhdr|mha|mhd|png|bmp|gif|jpe?g|tiff?|npy|npz|dcm)$", re.IGNORECASE)
_GENERIC = {"label", "labels", "seg", "segmentation", "mask", "gt", "truth", "reference", "pred", "prediction"}


def is_image(path: PurePath) -> bool:
    return bool(_ENDING.search(path.name))


def stem(path: PurePath) -> str:
    return unicodedata.normalize("NFC", _ENDING.sub("", path.name))


def is_generic(path: PurePath) -> bool:
    """Whether the name tells only what the file is, as in `case_00001/segmentation.nii.gz`."""
    return stem(path).lower() in _GENERIC


def case_name(path: PurePath) -> str:
    return stem(path.parent if is_generic(path) and path.parent.name else path)
