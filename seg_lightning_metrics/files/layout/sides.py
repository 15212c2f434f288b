"""The predictions, or the references, as the user gave them: a file, a folder or a pattern."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import InputError, listed
from ..case_names import case_name, ending, without_role
from ..read import FORMAT_NAMES
from .case_files import FoundCases, PartFile, Parts, require_distinct
from .groupings import Grouping, groupings, layout_of
from .listing import Entry, entries_in, is_series
from .masks_among_scans import Samples, masks_among, structure_names, without_scans
from .patterns import is_pattern, pattern_layout

Candidate = FoundCases | Grouping  # a Grouping becomes FoundCases by `layout_of`, once it is chosen


@dataclass
class Side:
    path: Path
    candidates: list[Candidate]
    is_one_case: bool = False
    entries: list[Entry] = field(default_factory=list)  # all images below a plain folder
    masks: list[Entry] = field(default_factory=list)  # the entries that are not scans

    @property
    def is_plain_folder(self) -> bool:
        return not self.candidates or isinstance(self.candidates[0], Grouping)

    def structure_names(self) -> set[str]:
        if self.is_plain_folder:
            return structure_names(self.masks)
        return {entry.name for entry in self.masks}

    def with_masks(self, masks: Sequence[Entry]) -> Side:
        return Side(self.path, list(groupings(self.path, masks)), False, self.entries, list(masks))


def no_images_error(folder: Path) -> InputError:
    endings = Counter("".join(path.suffixes[-2:]) for path in folder.rglob("[!.]*.*") if path.is_file())
    found = f" Its files end in {listed((ending for ending, _ in endings.most_common()), 5)}." if endings else ""
    return InputError(f"{folder} holds no label files.{found} Give a folder with files in {FORMAT_NAMES} format.")


def with_folders_opened(cases: dict[str, Parts], classes: Collection[str], samples: Samples) -> dict[str, Parts]:
    """Where a case is given as a folder, find its files as in a plain folder of cases."""
    folders = {
        name: parts[0].path
        for name, parts in cases.items()
        if len(parts) == 1 and parts[0] == PartFile(parts[0].path) and parts[0].path.is_dir()
    }
    folders = {name: folder for name, folder in folders.items() if not is_series(folder)}
    entries = [
        entry._replace(folders=(name, *entry.folders))
        for name, folder in folders.items()
        for entry in entries_in(folder)
    ]
    groups: dict[str, list[Entry]] = {}
    for entry in masks_among(entries, classes, samples):
        groups.setdefault(entry.folders[0], []).append(entry)
    opened: dict[str, Parts] = {}
    if groups:
        root = next(iter(folders.values())).parent
        opened = layout_of(Grouping(root, groups, 1), classes, samples).cases
    return {name: opened.get(name, ()) if name in folders else parts for name, parts in cases.items()}


def _from_pattern(path: Path, classes: Collection[str], other_cases: Collection[str], samples: Samples) -> Side:
    layout = pattern_layout(path, classes, other_cases)
    for name, parts in layout.cases.items():
        require_distinct(name, parts)
    cases = {name: parts for name, parts in with_folders_opened(layout.cases, classes, samples).items() if parts}
    if not cases:
        raise InputError(f"The folders that fit the pattern {path} hold no label files. Correct the pattern.")
    # `{class}` also fits a scan that lies among the structures.
    entries = [
        Entry(part.path, ("case",), part.structure, ending(part.path))
        for parts in layout.cases.values()
        for part in parts
        if part.structure
    ]
    masks = without_scans(entries, classes, samples)
    scans = {entry.path for entry in entries} - {entry.path for entry in masks}
    cases = {name: tuple(part for part in parts if part.path not in scans) for name, parts in cases.items()}
    cases = {name: parts for name, parts in cases.items() if parts}
    is_one_case = "{case}" not in str(path) and any(field in str(path) for field in ("{class}", "{slice}"))
    return Side(path, [FoundCases(layout.pattern, cases)], is_one_case, entries, masks)


def open_side(path: Path, classes: Collection[str], other_cases: Collection[str], samples: Samples) -> Side:
    """List the files of one side. A plain folder gets no candidates yet, because its scans must be left out first."""
    if is_pattern(path):
        return _from_pattern(path, classes, other_cases, samples)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    if not path.is_dir() or is_series(path):
        name = without_role(case_name(path.absolute()))
        return Side(path, [FoundCases(str(path), {name: (PartFile(path),)})], is_one_case=True)
    return Side(path, [], entries=list(entries_in(path)))
