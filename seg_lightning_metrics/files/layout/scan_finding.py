"""Finding the scan of each case."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from ...engine.results import Note
from ...errors import InputError, listed
from ..case_names import name_key
from ..read import structure_kind
from .affixes import best_affixes
from .case_files import CaseList, note
from .listing import entries_in, is_series
from .patterns import is_pattern, pattern_layout


def _phrases(name: str) -> Iterator[str]:
    """Each part of the name that starts and ends with a whole word."""
    words = list(re.finditer(r"[^-_. ]+", name))
    for first, last in itertools.combinations_with_replacement(words, 2):
        yield name[first.start() : last.end()]


def _by_case(names: dict[Path, tuple[str, ...]], cases: Collection[str]) -> dict[str, list[Path]]:
    """A scan belongs to the case with the longest name that occurs in its path, as `c_1` does in `c_1_0000`."""
    keys = set(map(name_key, cases))
    found = defaultdict(list)
    for path, own in names.items():
        occurring = [phrase for name in own for phrase in _phrases(name_key(name)) if phrase in keys]
        if occurring:
            found[max(occurring, key=len)].append(path)
    if not found and names:  # such as img0001 for the case 0001
        affixes, _ = best_affixes([own[-1] for own in names.values()], list(cases), trim_references=False)
        for path, own in names.items():
            found[name_key(affixes.remove(own[-1]))].append(path)
    return found


def add_images(found: CaseList, images: Path) -> None:
    """Give each case its scans, from a pattern, a folder or, for one case, a file."""
    cases = [case.name for case in found.cases]
    masks = {part.path for case in found.cases for part in (*case.pred, *case.reference) if part.path.is_file()}
    names: dict[Path, tuple[str, ...]]
    if is_pattern(images):
        layout = pattern_layout(images, other_cases=cases)
        names = {part.path: (name,) for name, parts in layout.cases.items() for part in parts}
    elif not images.exists():
        raise InputError(f"There is no file or folder {images} for `images`. Check the path.")
    elif images.is_file() or is_series(images):
        names = {images: (images.name,)}
    else:
        names = {entry.path: (*entry.folders, entry.name) for entry in entries_in(images)}
    names = {path: own for path, own in names.items() if not structure_kind(path)}
    names = {path: own for path, own in names.items() if path not in masks} or names
    by_case = _by_case(names, cases)
    if len(cases) == 1 and len(names) == 1 and "{case}" not in str(images):
        by_case = {name_key(cases[0]): list(names)}
    found.cases = [case._replace(images=tuple(by_case.get(name_key(case.name), ()))) for case in found.cases]
    lacking = [case.name for case in found.cases if not case.images]
    if len(lacking) == len(cases):
        raise InputError(
            f"No image in {images} has the name of a case ({listed(cases, 3)}). "
            "Give `images` as a pattern, such as 'scans/{case}_ct.nii.gz'."
        )
    found.notes += map(Note.on_figures, note("these cases have no file in `images`", lacking))
