"""Paths with `{case}`, `{class}`, `{slice}` and `*` in them."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from ...classes import class_name
from ...errors import InputError, listed, suggestion
from ..case_names import case_name, ending, name_key, stem, without_role
from ..read import visible
from .case_files import FoundCases, PartFile, Parts
from .listing import is_entry, without_companions

_FIELDS = ("{case}", "{class}", "{slice}")
_TOKEN = re.compile(r"(\{[^{}]*\}|\*+)")
Fields = dict[str, str]  # the text that each field stands for


def is_pattern(path: Path) -> bool:
    """A path that exists is never a pattern, whatever characters it has."""
    return bool(_TOKEN.search(str(path))) and not path.exists()


def _fit(tokens: list[str], text: str, fields: Fields) -> Iterator[Fields]:
    """Every way in which one name fits one part of the pattern. A field that is used twice stands for one text."""
    if not tokens:
        if not text:
            yield fields
        return
    token, *rest = tokens
    if token in fields or not _TOKEN.fullmatch(token):
        literal = fields.get(token, token)
        if text.startswith(literal):
            yield from _fit(rest, text[len(literal) :], fields)
        return
    is_field = token in _FIELDS
    for length in range(int(is_field), len(text) + 1):
        if token == "*" and rest[:1] == ["{slice}"] and text[:length][-1:].isdecimal():
            continue  # the slice gets the whole number
        if token == "{slice}" and not text[:length].isdecimal():
            return
        if token == "{slice}" and text[length : length + 1].isdecimal():
            continue
        if rest and not _TOKEN.fullmatch(rest[0]) and not text.startswith(rest[0], length):
            continue
        yield from _fit(rest, text[length:], fields | {token: text[:length]} if is_field else fields)
        if token == "{slice}":
            return


def _fits_of(path: Path, tokens: list[str], choices: list[Fields]) -> list[Fields]:
    name = unicodedata.normalize("NFC", path.name)
    found = {tuple(fit.items()): fit for fields in choices for fit in _fit(tokens, name, fields)}
    fits = list(found.values())
    if len(fits) > 1 and (own_ending := ending(path)):  # in `{case}.*`, the case of `a.nii.gz` is `a`, not `a.nii`
        first_piece = "." + own_ending.split(".")[1]
        fits = [fit for fit in fits if not any(text.endswith(first_piece) for text in fit.values())] or fits
    return fits


def _walk(path: Path, parts: tuple[str, ...], choices: list[Fields]) -> Iterator[tuple[Path, list[Fields]]]:
    """Each path that fits, with all the ways in which it does. `case_1_left_lung` fits `{case}_{class}` in three."""
    if not parts:
        yield path, choices
    elif not _TOKEN.search(parts[0]) or (path / parts[0]).exists():
        if (path / parts[0]).exists() or (path / parts[0]).is_symlink():
            yield from _walk(path / parts[0], parts[1:], choices)
    elif path.is_dir():
        tokens = [token for token in _TOKEN.split(unicodedata.normalize("NFC", parts[0])) if token]
        for child in visible(path):
            if fits := _fits_of(child, tokens, choices):
                yield from _walk(child, parts[1:], fits)


def _matches(pattern: Path, classes: Collection[str], cases: Collection[str]) -> dict[Path, Fields]:
    """The images and the folders that fit the pattern, each with the text of its fields."""
    for part in pattern.parts:
        for token in _TOKEN.findall(part):
            if token not in (*_FIELDS, "*") and not any(part == parent.name for parent in _existing_parents(pattern)):
                raise InputError(f"The pattern {pattern} has the unknown field {token}. {suggestion(token, _FIELDS)}")
    choices = dict(_walk(Path(), pattern.parts, [{}]))
    paths = without_companions([path for path in choices if path.is_dir() or is_entry(path)])
    return dict(zip(paths, _choose_fields([choices[path] for path in paths], classes, cases), strict=True))


def _existing_parents(pattern: Path) -> list[Path]:
    return [parent for parent in pattern.parents if parent.exists()]


def _irregularity(chosen: list[Fields]) -> tuple[int, int]:
    """Lower is better: the right way to split the names gives each file its own place, in few cases and classes."""
    collisions = len(chosen) - len({tuple(fields.values()) for fields in chosen})
    return collisions, sum(len({fields.get(field) for fields in chosen}) for field in ("{case}", "{class}"))


def _choose_fields(choices: list[list[Fields]], classes: Collection[str], cases: Collection[str]) -> list[Fields]:
    """One way to split each path. The names of the `classes`, and the `cases` of the other side, decide first."""
    for field, names in (("{class}", classes), ("{case}", cases)):
        keys = set(map(name_key, names))
        choices = [[fit for fit in fits if name_key(fit.get(field, "")) in keys] or fits for fits in choices]
    # Otherwise, split every name at the same separator, counted from its start or from its end.
    most = max(map(len, choices), default=1)
    from_start = [[fits[min(index, len(fits) - 1)] for fits in choices] for index in range(most)]
    from_end = [[fits[max(len(fits) - 1 - index, 0)] for fits in choices] for index in range(most)]
    return min([*reversed(from_start), *from_end], key=_irregularity)


def _own_names(paths: list[Path]) -> list[str]:
    """Names for cases that have no `{case}`. If names repeat, folders go in front, as in sub-1_ses-1."""
    names = [case_name(path) for path in paths]
    if len(set(map(name_key, names))) == len(names):
        return names
    levels = [level for level in range(len(paths[0].parts) - 1) if len({path.parts[level] for path in paths}) > 1]
    with_file_name = len({stem(path) for path in paths}) > 1 or not levels
    return ["_".join([*(path.parts[level] for level in levels), *[stem(path)] * with_file_name]) for path in paths]


def _part_of(path: Path, fields: Fields) -> PartFile:
    structure = class_name(fields["{class}"]) if "{class}" in fields else None
    return PartFile(path, structure, int(fields["{slice}"]) if "{slice}" in fields else None)


def pattern_layout(pattern: Path, classes: Collection[str] = (), other_cases: Collection[str] = ()) -> FoundCases:
    """The cases of a pattern. Without `{case}`, `{class}` or `{slice}` makes one case, or else each match is a case."""
    matches = _matches(pattern, classes, other_cases)
    if not matches:
        folder = (_existing_parents(pattern) or [Path()])[0]
        names = listed((path.name for path in visible(folder)), 5) if folder.is_dir() else "nothing"
        raise InputError(f"No file fits the pattern {pattern}. The folder {folder} holds {names}. Correct the pattern.")
    cases: dict[str, list[PartFile]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for (path, fields), own_name in zip(matches.items(), _own_names(list(matches)), strict=True):
        if "{case}" in fields:
            name = fields["{case}"]
        elif fields and any("*" in part for part in pattern.parts[:-1]):
            raise InputError(f"The pattern {pattern} does not show where the case is. Put {{case}} in it.")
        elif fields:
            name = without_role(_existing_parents(pattern)[0].absolute().name)
        else:
            name = own_name
        cases[spellings.setdefault(name_key(name), name)].append(_part_of(path, fields))
    return FoundCases(str(pattern), {name: tuple(parts) for name, parts in cases.items()})


def pattern_parts(pattern: Path, classes: Collection[str] = ()) -> Parts:
    """The files of one case."""
    return tuple(_part_of(path, fields) for path, fields in _matches(pattern, classes, ()).items())
