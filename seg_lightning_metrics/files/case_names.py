"""From the name of a file to the name of its case."""

from __future__ import annotations

import re
import unicodedata
from pathlib import PurePath

_ENDING = re.compile(
    r"(\.seg|\.ome)?\.(nii\.gz|nii|nrrd|nhdr|mha|mhd|mg[hz]|img\.gz|img|hdr|png|bmp|gif|jpe?g|tiff?|npy|npz|dcm)$",
    re.IGNORECASE,
)
# Words that tell what a file is for, and not which case or structure it shows.
ROLE_WORD = r"d?seg|segmentations?|pred|predictions?|masks?|labels?|gt|truth|ref|reference"
_ROLE = re.compile(ROLE_WORD, re.IGNORECASE)
_ROLE_SUFFIX = re.compile(rf"[-_. ]({ROLE_WORD})$", re.IGNORECASE)


def ending(path: PurePath) -> str:
    """The ending of a known format, such as `.nii.gz`. For any other file, the ending is empty."""
    found = _ENDING.search(path.name)
    return found[0] if found else ""


def is_image(path: PurePath) -> bool:
    """Whether the file has a known format. Of an Analyze image's two files, only the `.img` file counts."""
    return ending(path).lower() not in ("", ".hdr")


def stem(path: PurePath) -> str:
    return unicodedata.normalize("NFC", _ENDING.sub("", path.name))


def is_role_word(text: str) -> bool:
    return bool(_ROLE.fullmatch(text))


def without_role(name: str) -> str:
    """`case_1-seg` becomes `case_1`."""
    return _ROLE_SUFFIX.sub("", name)


def case_name(path: PurePath) -> str:
    """The name of the file, or the name of its folder for a path such as `case_00001/segmentation.nii.gz`."""
    return stem(path.parent if is_role_word(stem(path)) and path.parent.name else path)


def name_key(name: str) -> str:
    """The form in which names of cases and structures are compared. `Liver` and `liver` have one key."""
    return unicodedata.normalize("NFC", name).casefold()
