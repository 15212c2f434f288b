"""The ways in which the files of one side can be grouped into cases, and what each file is within its case."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...classes import class_name
from ...errors import InputError
from ..case_names import is_role_word, name_key
from ..read import structure_kind
from .case_files import FoundCases, PartFile, require_distinct
from .listing import Entry, merged_pattern, skeleton, with_case_field, without_case_field
from .masks_among_scans import FEW_KINDS, Samples

_LAST_NUMBER = re.compile(r"\d+(?=\D*$)")
_LIKE_A_CASE = re.compile(r"(c|p|s|id|case|patient|sub|subject|img|image)?[-_ ]?\d+", re.IGNORECASE)


class SeveralPatternsError(InputError):
    """The files can be read in several ways."""

    def __init__(self, cause: str, patterns: Sequence[str]) -> None:
        lines = "".join(f"\n  {pattern}" for pattern in patterns)
        super().__init__(f"{cause} Give the one that you mean in place of the folder, in quotes:{lines}")


@dataclass
class Grouping:
    """Files by case. At `depth` 0, each file is a case. Otherwise each folder at that depth is a case."""

    root: Path
    cases: dict[str, list[Entry]]
    depth: int

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.cases.values() for entry in entries]

    def in_own_folder(self, entry: Entry) -> bool:
        return 0 < self.depth <= len(entry.folders)

    @cached_property
    def inner_names(self) -> dict[str, list[str]]:
        """For the cases that are folders: the names of their files, with `{case}` for the name of the case."""
        folders = {case: entries for case, entries in self.cases.items() if self.in_own_folder(entries[0])}
        return {case: [with_case_field(entry.name, case) for entry in entries] for case, entries in folders.items()}

    @cached_property
    def is_numbered(self) -> bool:
        """Whether the files in the folder of a case differ only in their last number."""
        groups = list(self.inner_names.values())
        if not any(len(names) > 1 for names in groups):
            return False
        forms = [{_LAST_NUMBER.sub("\0", name) for name in names} for names in groups]
        return all(len(own) == 1 and "\0" in own.pop() for own in forms)

    @property
    def names_repeat(self) -> bool:
        """Whether several cases have a file of the same name, as they do for structures and slices."""
        counts = Counter(name_key(name) for names in self.inner_names.values() for name in set(names))
        return max(counts.values(), default=0) > 1

    @property
    def fullest(self) -> list[Entry]:
        return max((self.cases[case] for case in self.inner_names), key=len)

    def holds_slices(self, samples: Samples) -> bool:
        return self.is_numbered and samples.content(self.fullest[0].path).is_flat

    def pattern(self, names: dict[Path, str] | None = None) -> str:
        """The pattern of the files. `names` gives the form of each file's name, which is by default the name itself."""
        templates = []
        for case, entries in self.cases.items():
            for entry in entries:
                if names is not None and entry.path not in names:
                    continue
                folders = list(entry.folders)
                name = "{case}"
                if self.in_own_folder(entry):
                    if name_key(folders[self.depth - 1]) == name_key(case):
                        folders[self.depth - 1] = "{case}"
                    name = names[entry.path] if names else with_case_field(entry.name, case)
                templates.append((*folders, name, entry.ending))
        return merged_pattern(self.root, templates)


def _by_folder(root: Path, entries: Sequence[Entry], depth: int) -> Grouping:
    """Each folder at `depth` is a case. A file above that depth is a case of its own."""
    folders = {entry.folders[:depth] for entry in entries if len(entry.folders) >= depth}
    levels = [depth - 1]
    if len({own[-1] for own in folders}) < len(folders):  # as in sub-01/ses-1 and sub-02/ses-1
        levels = [level for level in range(depth) if len({own[level] for own in folders}) > 1]
    groups = defaultdict(list)
    spellings: dict[str, str] = {}
    for entry in entries:
        name = "_".join(entry.folders[level] for level in levels) if len(entry.folders) >= depth else entry.name
        groups[spellings.setdefault(name_key(name), name)].append(entry)
    return Grouping(root, dict(groups), depth)


def groupings(root: Path, entries: Sequence[Entry]) -> Iterator[Grouping]:
    """All ways to group the files into cases, with the preferred way first."""
    deepest = max((len(entry.folders) for entry in entries), default=0)
    for depth in range(1, max(deepest, 1) + 1):
        names = [entry.folders[depth - 1] for entry in entries if len(entry.folders) >= depth]
        if depth == 1 or not all(map(is_role_word, names)):
            yield _by_folder(root, entries, depth)
    if deepest and len({name_key(entry.name) for entry in entries}) == len(entries):
        yield Grouping(root, {entry.name: [entry] for entry in entries}, 0)


def files_are_cases(grouping: Grouping, classes: Collection[str], samples: Samples) -> bool:
    """Whether the folders only collect cases, as the folders of patients or of hospitals do."""
    groups = grouping.inner_names
    if not any(len(names) > 1 for names in groups.values()) or _names_a_class(grouping, classes):
        return False
    if grouping.holds_slices(samples):
        numbers = [sorted(map(_slice_number, names)) for names in groups.values()]
        if any(own != list(range(own[0], own[0] + len(own))) for own in numbers):
            return True
        if len(groups) == 1 or grouping.names_repeat:
            return False
        by_file = merged_pattern(grouping.root, [(*one.folders, "{case}", one.ending) for one in grouping.entries])
        patterns = [grouping.pattern(_slice_forms(grouping)), by_file]
        raise SeveralPatternsError(f"The files in {grouping.root} could be slices, or 2D cases.", patterns)
    if len(groups) > 1 and not grouping.names_repeat:
        return True
    forms = [set(map(skeleton, names)) for names in groups.values()]
    return all(len(own) == 1 and "{case}" in own.pop() for own in forms)


def _names_a_class(grouping: Grouping, classes: Collection[str]) -> bool:
    names = {name_key(without_case_field(name)) for own in grouping.inner_names.values() for name in own}
    return not names.isdisjoint(map(name_key, classes))


def _slice_number(name: str) -> int:
    return int(_LAST_NUMBER.findall(name)[0])


def _named_entries(grouping: Grouping) -> Iterator[tuple[Entry, str]]:
    """Each file in the folder of a case, with its name from `inner_names`."""
    for case, names in grouping.inner_names.items():
        yield from zip(grouping.cases[case], names, strict=True)


def _slice_forms(grouping: Grouping) -> dict[Path, str]:
    forms = {entry.path: _LAST_NUMBER.sub("{slice}", name) for entry, name in _named_entries(grouping)}
    return forms if len(set(forms.values())) == 1 else dict.fromkeys(forms, "*{slice}")


def _is_one_label_file(grouping: Grouping, classes: Collection[str], samples: Samples) -> bool:
    """Whether each folder holds one file with all labels, and not the mask of one structure."""
    if any(len(names) > 1 for names in grouping.inner_names.values()) or _names_a_class(grouping, classes):
        return False
    names = [names[0] for names in grouping.inner_names.values()]
    if all("{case}" in name or is_role_word(name) for name in names):
        return True
    if len(names) > 1 and not grouping.names_repeat and all("#" in skeleton(name) for name in names):
        return True  # each file is named after its case in some other way
    return samples.content(grouping.fullest[0].path).is_label_map


def _require_folders_of_cases(grouping: Grouping) -> None:
    """Refuse `liver/case_1.nii` and `spleen/case_1.nii`, where the files and not the folders look like cases."""
    entry = grouping.fullest[0]
    has_named_folders = len(grouping.cases) > 1 and not any("#" in skeleton(case) for case in grouping.cases)
    if grouping.is_numbered and has_named_folders and _LIKE_A_CASE.fullmatch(entry.name):
        forms = (f"{{case}}/{{class}}{entry.ending}", f"{{class}}/{{case}}{entry.ending}")
        patterns = [str(grouping.root / form) for form in forms]
        raise SeveralPatternsError(f"The folders in {grouping.root} could be cases, or structures.", patterns)


def _require_slices_of_cases(grouping: Grouping) -> None:
    """Refuse `case_1/liver/0.png` and `case_1/spleen/0.png`, where the inner folders look like structures."""
    inner = {entry.folders[-1] for entry in grouping.entries if len(entry.folders) > 1}
    if len(inner) > 1 and not any("#" in skeleton(name) for name in inner):
        above = ["*"] * (len(grouping.fullest[0].folders) - 2)
        name = f"*{{slice}}{grouping.fullest[0].ending}"
        forms = (("{case}", "{class}"), ("*", "{case}"))
        patterns = [str(grouping.root.joinpath(*above, *form, name)) for form in forms]
        raise SeveralPatternsError(f"The folders of slices in {grouping.root} could be structures, or cases.", patterns)


def _require_structures(grouping: Grouping, samples: Samples) -> None:
    """Refuse folders whose files are other versions of one mask, such as those of two raters."""
    fullest = grouping.fullest
    if len(fullest) == 1 or all(structure_kind(entry.path) for entry in fullest):
        return
    case = next(case for case, entries in grouping.cases.items() if entries is fullest)
    names = [without_case_field(name) for name in grouping.inner_names[case]]
    only_roles = any(is_role_word(re.sub(r"[\W\d_]", "", name)) for name in names)  # such as mask1 and mask2
    in_one_folder = len({entry.folders for entry in fullest}) == 1
    has_a_label_map = len(fullest) <= FEW_KINDS and any(samples.content(one.path).is_label_map for one in fullest)
    if in_one_folder and all(names) and not only_roles and not has_a_label_map:
        return
    patterns = [Grouping(grouping.root, {case: [entry]}, grouping.depth).pattern() for entry in fullest[:FEW_KINDS]]
    raise SeveralPatternsError(f"Several patterns fit the files in {grouping.root}.", patterns)


def layout_of(grouping: Grouping, classes: Collection[str], samples: Samples) -> FoundCases:
    """Decide for all cases alike whether a file in the folder of a case is a label map, a structure or a slice."""
    parts = {entry.path: PartFile(entry.path) for entry in grouping.entries}
    forms = dict.fromkeys(parts, "{case}")
    if not grouping.inner_names or _is_one_label_file(grouping, classes, samples):
        forms |= {entry.path: name for entry, name in _named_entries(grouping)}
    elif not _names_a_class(grouping, classes) and grouping.holds_slices(samples):
        _require_slices_of_cases(grouping)
        forms |= _slice_forms(grouping)
        parts |= {one.path: PartFile(one.path, slice=_slice_number(name)) for one, name in _named_entries(grouping)}
    else:
        if not _names_a_class(grouping, classes):
            _require_folders_of_cases(grouping)
            _require_structures(grouping, samples)
        for entry, name in _named_entries(grouping):
            structure = without_case_field(name)
            forms[entry.path] = name
            if structure_kind(entry.path):  # the file names its own structures
                forms[entry.path] = "*"
            elif structure and not is_role_word(structure):
                parts[entry.path] = PartFile(entry.path, class_name(structure))
                forms[entry.path] = "{class}".join(name.rsplit(structure, 1))
    cases = {case: tuple(parts[entry.path] for entry in entries) for case, entries in grouping.cases.items()}
    for case, own in cases.items():
        require_distinct(case, own)
    return FoundCases(grouping.pattern(forms), cases)
