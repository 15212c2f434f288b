"""Telling the masks in a folder from the scans and previews that lie beside them."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ..case_names import ROLE_WORD, is_role_word, name_key
from ..formats.colours import ColourError
from ..read import read_image, structure_kind
from ..scoring.greys import has_several_labels, looks_like_a_scan
from .listing import Entry, skeleton, with_case_field, without_case_field

FEW_KINDS = 12
_MOST_STRUCTURES = 200
_ROLE_IN_NAME = re.compile(rf"(?<![a-z])(?:{ROLE_WORD})(?-i:(?![a-z]))", re.IGNORECASE)
_USUAL_SCAN_NAME = re.compile(r"ct|mri?|pet|t[12]\w*|flair|im(g|age|aging)|scan|volume", re.IGNORECASE)
_PREVIEW_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".bmp")


class Look(IntEnum):
    """What a file looks like. In a folder, only the files with the lowest `Look` are kept."""

    MASK = 0
    SCAN = 1
    COLOUR = 2


class Content(NamedTuple):
    look: Look = Look.MASK
    is_label_map: bool = False  # the file holds several labels, or names its labels
    is_flat: bool = False  # the image is 2D


class Samples:
    """Reads a file at most once, to see what it holds."""

    def __init__(self) -> None:
        self.content = cache(_content)


def _content(path: Path) -> Content:
    try:
        if structure_kind(path) or (path.is_dir() and any(map(structure_kind, path.iterdir()))):
            return Content(is_label_map=True)
        volume = read_image(path)
    except ColourError:
        return Content(Look.COLOUR, is_flat=True)
    except InputError:
        return Content()  # the file is kept, so that its error is shown with its case
    is_flat = sum(size > 1 for size in volume.grid.shape) <= 2
    if looks_like_a_scan(volume):
        return Content(Look.SCAN, is_flat=is_flat)
    return Content(Look.MASK, bool(volume.segments or volume.label_names) or has_several_labels(volume), is_flat)


def role_words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _ROLE_IN_NAME.findall(name))


def _inner_name(entry: Entry) -> str:
    """The name, with `{case}` for the name of a folder that it repeats."""
    name = entry.name
    for folder in reversed(entry.folders):
        name = name if is_role_word(folder) else with_case_field(name, folder)
    return name


def _without_case(entry: Entry) -> str:
    return without_case_field(_inner_name(entry))


def _named_as_the_masks(entries: Sequence[Entry]) -> list[Entry]:
    """In the folder of a case, prefer a folder `segmentations`, and then one file such as `segmentation.nii.gz`."""
    with_subfolder = {entry.folders[:-1] for entry in entries if entry.folders[1:][-1:] == ("segmentations",)}
    by_folder = defaultdict(list)
    for entry in entries:
        by_folder[entry.folders].append(entry)
    chosen = {}
    for folders, own in by_folder.items():
        whole = [entry for entry in own if is_role_word(entry.name) or entry.ending.lower() == ".seg.nrrd"]
        if folders and len(own) > 1 and not whole:  # such as {case}-seg beside {case}-t1c and {case}-t2f
            others = [entry for entry in own if not _USUAL_SCAN_NAME.fullmatch(_without_case(entry))]
            whole = others if all(is_role_word(_without_case(entry)) for entry in others) else []
        if folders and len(whole) == 1 and folders not in with_subfolder:
            chosen[folders] = whole[0]

    def is_kept(entry: Entry) -> bool:
        for depth in range(1, len(entry.folders) + 1):
            if entry.folders[:depth] in with_subfolder:
                return entry.folders[depth:] == ("segmentations",)
            if entry.folders[:depth] in chosen:
                return entry is chosen[entry.folders[:depth]]
        return True

    return list(filter(is_kept, entries))


def _without_previews(entries: Sequence[Entry]) -> list[Entry]:
    """In the folder of a case, a bitmap beside 3D images is only a preview."""
    with_volumes = {entry.folders for entry in entries if entry.ending.lower().startswith((".nii", ".nrrd", ".mh"))}
    with_volumes.discard(())
    return [one for one in entries if one.folders not in with_volumes or one.ending.lower() not in _PREVIEW_ENDINGS]


def _kinds(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Group the files whose paths differ only in their case, such as all `{case}-t1c.nii.gz`."""
    names = [skeleton(_inner_name(entry)) for entry in entries]
    # Cases may be named by words or codes. Then only words such as `mask` tell the kinds apart.
    at_top = {name for name, entry in zip(names, entries, strict=True) if not entry.folders}
    if len(at_top) > FEW_KINDS or len(set(names)) > _MOST_STRUCTURES:
        names = [" ".join(role_words(name)) for name in names]
    folders = [skeleton("/".join(entry.folders)) for entry in entries]
    if len(set(folders)) > FEW_KINDS // 2 or len(set(names)) > FEW_KINDS:
        folders = [f"{folder.count('/')} {role_words(folder)}" if folder else "" for folder in folders]
    kinds = defaultdict(list)
    for folder, name, entry in zip(folders, names, entries, strict=True):
        kinds[folder, name, entry.ending.lower()].append(entry)
    return list(kinds.values())


def without_scans(entries: Sequence[Entry], known: Collection[str], samples: Samples) -> list[Entry]:
    """If there are several kinds of files, read one or two of each kind, and leave out the scans.

    Files with the `known` names are kept without being read.
    """
    kinds = _kinds(entries)
    if len(kinds) < 2:
        return list(entries)
    known_keys = set(map(name_key, known))

    def look(kind: list[Entry]) -> Look:
        if name_key(_without_case(kind[0])) in known_keys or samples.content(kind[0].path).look == Look.MASK:
            return Look.MASK
        return min(samples.content(kind[0].path).look, samples.content(kind[-1].path).look)

    looks = [look(kind) for kind in kinds]
    best = min(looks)
    kept = {entry.path for kind, own in zip(kinds, looks, strict=True) if own == best for entry in kind}
    return [entry for entry in entries if entry.path in kept]


def structure_names(entries: Sequence[Entry]) -> set[str]:
    """The names in the folders of cases that could name structures."""
    by_folder = Counter(entry.folders for entry in entries)
    names = Counter(entry.name for entry in entries if entry.folders and by_folder[entry.folders] > 1)
    return {name for name, count in names.items() if count > 1 or not skeleton(name).endswith("#")}


def on_both_sides(references: Sequence[Entry], preds: Sequence[Entry]) -> set[str]:
    """The names that both sides have. These files are masks, so they need not be read to find out."""
    names = [{entry.name for entry in entries} for entries in (references, preds)]
    shared = {name for name in names[0] & names[1] if not _USUAL_SCAN_NAME.fullmatch(name)}
    if any(entry.folders for entry in references):
        return shared if len(structure_names(references) & shared) > FEW_KINDS else set()
    # If both folders held scans too, the name of a mask would start with its scan's name, or differ in a role word.
    ordered = sorted(shared)
    has_pairs = any(later.startswith(f"{name}_") for name, later in itertools.pairwise(ordered))
    return shared if names[0] == names[1] and not has_pairs and len(set(map(role_words, shared))) == 1 else set()


def masks_among(entries: Sequence[Entry], known: Collection[str], samples: Samples) -> list[Entry]:
    """The files of a plain folder without its scans and previews. `known` are the names of structures."""
    return without_scans(_without_previews(_named_as_the_masks(entries)), known, samples)
