"""Which kind of DICOM object a file holds. This module works without the `dicom` extra."""

from __future__ import annotations

import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ...classes import class_name
from ...errors import InputError
from ..case_names import name_key

Kind = Literal["image", "DICOM SEG", "RTSTRUCT", "other"]
_HEADER_BYTES = 2048
_STORAGE_CLASS = re.compile(rb"1\.2\.840\.10008\.(?:5\.1\.4\.1\.1\.([\d.]+)|1\.3\.10)")  # the second is a DICOMDIR
_KINDS: dict[str, Kind] = {"66.4": "DICOM SEG", "66.7": "DICOM SEG", "481.3": "RTSTRUCT"}
# A DICOMDIR, presentation states, registrations and surfaces, reports, and RT doses, plans and records.
_OTHER = re.compile(r"|11\.\d+|66(\.[12356])?|88\.\d+|481\.[24-9]")


def dicom_kind(path: Path) -> Kind | None:
    """None if the file is not DICOM. The first storage class counts, because later ones describe other files."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    if start[128:132] != b"DICM" and path.suffix.lower() != ".dcm":
        return None
    found = _STORAGE_CLASS.search(start)
    if not found:
        return "image"
    number = (found[1] or b"").decode()
    return _KINDS.get(number, "other" if _OTHER.fullmatch(number) else "image")


def holds_structures(kind: str | None) -> bool:
    return kind in ("DICOM SEG", "RTSTRUCT")


def require_extra(kind: Kind) -> None:
    if not (find_spec("pydicom") and find_spec("highdicom")):
        raise InputError(f"To read this {kind} file, install the extra [dicom], or run: pip install highdicom pydicom")


def numbers_by_name(names: Iterable[tuple[int, str]]) -> dict[str, list[int]]:
    """Segments of one name, such as several lesions, are one structure. A segment without a name gets its number."""
    spellings: dict[str, str] = {}
    numbers: dict[str, list[int]] = {}
    for number, text in names:
        name = class_name(text.strip() or number)
        name = spellings.setdefault(name_key(name), name)
        numbers.setdefault(name, []).append(number)
    return numbers


def joined_note(numbers: list[int]) -> tuple[str, ...]:
    return ("Segments that have the same name were joined",) if len(numbers) > 1 else ()
