"""Pairing predictions with references by case name."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from ..engine.ordering import natural
from ..errors import InputError, listed
from .names import case_name, is_image, stem
from .read import is_series, visible

_ROLE = re.compile(r"[-_. ](seg(mentation)?|pred(iction)?|mask|labels?|gt|ref(erence)?)$", re.IGNORECASE)


class Case(NamedTuple):
    name: str
    pred: Path | None
    reference: Path


def _entries(folder: Path) -> dict[str, Path]:
    """By name, the images and the folders of cases."""
    entries: dict[str, list[Path]] = {}
    for path in visible(folder):
        if is_image(path) or (path.is_dir() and not (path / "report.json").exists()):
            entries.setdefault(stem(path).casefold(), []).append(path)
    for paths in entries.values():
        if len(paths) > 1:  # nnU-Net leaves its probabilities beside the labels
            paths[:] = [path for path in paths if path.suffix != ".npz"]
        if len(paths) != 1:
            raise InputError(f"{folder} holds one case twice: {listed(path.name for path in paths)}. Keep one of them.")
    return {stem(paths[0]): paths[0] for paths in entries.values()}


def _suffixes(names: list[str]) -> list[int]:
    """The lengths of the endings that all names share and that could be no part of a case's name."""
    lengths = [0]
    for start in re.finditer(r"(?<=.)[-_. ]", names[0]) if names else ():
        suffix = names[0][start.start() :].casefold()
        shared = all(name.casefold().endswith(suffix) and len(name) > len(suffix) for name in names)
        numbered = re.match(r".(?!0000)\d", suffix)
        if shared and (_ROLE.fullmatch(suffix) or (len(names) > 1 and not numbered)):
            lengths.append(len(suffix))
    return sorted(lengths)


def _keys(names: list[str], suffix: int) -> list[str]:
    return [name[: len(name) - suffix].casefold() for name in names]


def match(pred: Path, reference: Path, missing: str) -> tuple[list[Case], list[str]]:
    """The cases, and the names of predictions that have no reference."""
    for path in (pred, reference):
        if not path.exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
    single = [path.is_file() or is_series(path) for path in (pred, reference)]
    if any(single):
        one, other = (pred, reference) if single[0] else (reference, pred)
        if not all(single) and _ROLE.sub("", stem(one)) in (_ROLE.sub("", stem(path)) for path in visible(other)):
            raise InputError(
                f"{pred} and {reference} are one case and a folder of cases. Give two files or two folders."
            )
        return [Case(_ROLE.sub("", case_name(reference.absolute())), pred, reference)], []
    preds, references = _entries(pred), _entries(reference)
    if not references:
        raise InputError(f"{reference} holds no label files. Give the folder of references as the second argument.")
    ours, theirs = list(preds), list(references)
    cuts = max(
        sorted(itertools.product(_suffixes(ours), _suffixes(theirs)), key=sum),
        key=lambda cut: len({*_keys(ours, cut[0])} & {*_keys(theirs, cut[1])}),
    )
    unpaired = dict(zip(_keys(ours, cuts[0]), preds.values(), strict=True))
    role = _ROLE.search(theirs[0])
    cut = cuts[1] or (len(role[0]) if role and len(role[0]) in _suffixes(theirs) else 0)
    cases = [
        Case(name[: len(name) - cut], unpaired.pop(key, None), references[name])
        for name, key in zip(theirs, _keys(theirs, cuts[1]), strict=True)
    ]
    if missing == "error" and (lacking := [case.name for case in cases if case.pred is None]):
        spare = (
            f" Predictions with no reference: {listed(path.name for path in unpaired.values())}." if unpaired else ""
        )
        raise InputError(
            f"{len(lacking)} of {len(cases)} references have no prediction: {listed(lacking, 30)}.{spare} "
            "Add them, or set missing='empty' (--missing empty) to score them as misses."
        )
    return sorted(cases, key=lambda case: natural(case.name)), [path.name for path in unpaired.values()]
