"""The images in a folder and in the folders below it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..case_names import ending, is_image, name_key, stem
from ..formats.dicom import dicom_kind, holds_structures
from ..read import may_be_dicom, visible

_DEEPEST = 6  # folders below the given one. The limit also ends a cycle of links


class Entry(NamedTuple):
    """An image file, or a folder that is one DICOM series."""

    path: Path
    folders: tuple[str, ...]  # between the given folder and the entry
    name: str  # without the ending
    ending: str


def is_entry(path: Path) -> bool:
    return is_image(path) or (may_be_dicom(path) and dicom_kind(path) is not None)


def _has_slices(children: Sequence[Path]) -> bool:
    return any(may_be_dicom(path) and dicom_kind(path) == "image" for path in children)


def is_series(path: Path) -> bool:
    """Whether the path is a folder that holds one image as DICOM slices, and no image in another format."""
    children = visible(path) if path.is_dir() else []
    return _has_slices(children) and all(may_be_dicom(child) for child in children if is_image(child))


def without_companions(paths: Sequence[Path]) -> list[Path]:
    """The paths without the `.npz` files of probabilities that nnU-Net saves beside its label files."""
    if not any(path.suffix == ".npz" for path in paths):
        return list(paths)
    counts = Counter((path.parent, name_key(stem(path))) for path in paths)
    return [path for path in paths if path.suffix != ".npz" or counts[path.parent, name_key(stem(path))] == 1]


def entries_in(folder: Path, folders: tuple[str, ...] = ()) -> Iterator[Entry]:
    """All images in and below `folder`. `folders` are the names on the way to it from the user's folder."""
    children = visible(folder)
    files = [path for path in children if is_image(path)]
    if _has_slices(children):
        files = [path for path in files if not may_be_dicom(path)]
        if folders:
            yield Entry(folder, folders[:-1], folders[-1], "")
    else:
        files = [path for path in files if not may_be_dicom(path) or dicom_kind(path) != "other"]
        others = [path for path in children if not is_image(path) and may_be_dicom(path)]
        files += [path for path in others if holds_structures(dicom_kind(path))]
    for path in without_companions(files):
        yield Entry(path, folders, stem(path), ending(path))
    for path in subfolders([path for path in children if not is_image(path)]) if len(folders) < _DEEPEST else ():
        yield from entries_in(path, (*folders, stem(path)))


def subfolders(paths: Sequence[Path]) -> list[Path]:
    """The paths that are folders. The folder of a saved report is left out, because its figures are not masks."""
    return [path for path in paths if path.is_dir() and not (path / "report.json").exists()]


def with_case_field(name: str, case: str) -> str:
    """`case_1-seg` becomes `{case}-seg`, and `case_10-seg` stays as it is."""
    if name_key(case) not in name_key(name):
        return name
    return re.sub(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])", "{case}", name, count=1, flags=re.IGNORECASE)


def without_case_field(name: str) -> str:
    """`{case}-seg` becomes `seg`."""
    return name.replace("{case}", "").strip("-_. ")


def skeleton(name: str) -> str:
    """The name without its numbers: `slice_12` becomes `slice_#`."""
    return re.sub(r"\d+", "#", name)


def merged_pattern(root: Path, templates: Sequence[tuple[str, ...]]) -> str:
    """One pattern for paths that are given as folders, name and ending. Where the paths differ, the pattern has `*`."""
    patterns = []
    for length in sorted(set(map(len, templates))):
        columns = zip(*(template for template in templates if len(template) == length), strict=True)
        *folders, names, endings = (sorted(set(column)) for column in columns)
        parts = [choices[0] if len(choices) == 1 else "*" for choices in (*folders, names)]
        parts[-1] += endings[0] if len(endings) == 1 else "" if parts[-1] == "*" else ".*"
        patterns.append(str(root.joinpath(*parts)))
    return " and ".join(patterns) or str(root)
