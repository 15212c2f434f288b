"""Pairing predictions with references by the names of their cases."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, listed
from ..case_names import case_name, ending, name_key, stem, without_role
from ..read import visible
from .affixes import Affixes, best_affixes, shared_role_suffix
from .case_files import CaseFiles, CaseList, FoundCases, MissingChoice, PartFile, apply_missing, note
from .groupings import Grouping, SeveralPatternsError, files_are_cases, layout_of
from .listing import Entry, skeleton, subfolders
from .masks_among_scans import FEW_KINDS, Samples, masks_among, on_both_sides
from .sides import Candidate, Side, no_images_error, open_side, with_folders_opened


class Pairing(NamedTuple):
    """One way to group each side, and what to remove from the names."""

    pred: Candidate
    reference: Candidate
    pred_affixes: Affixes
    reference_affixes: Affixes
    paired_files: int  # reference files and not cases, because groupings differ in their number of cases


def _pairing(pred: Candidate, reference: Candidate) -> Pairing:
    # The user has said what {case} is in a pattern, so no affix is removed from those names.
    may_trim = [isinstance(side, Grouping) or "{case}" not in side.pattern for side in (pred, reference)]
    pred_affixes, affixes = best_affixes(list(pred.cases), list(reference.cases), *may_trim)
    keys = {name_key(pred_affixes.remove(name)) for name in pred.cases}
    paired = sum(len(files) for name, files in reference.cases.items() if name_key(affixes.remove(name)) in keys)
    return Pairing(pred, reference, pred_affixes, affixes, paired)


def _best_pairings(pred: Side, reference: Side, classes: Collection[str], samples: Samples) -> list[Pairing]:
    """The pairings that pair the most reference files, with the preferred pairing first."""
    pairings = list(itertools.starmap(_pairing, itertools.product(pred.candidates, reference.candidates)))

    def has_folders(pairing: Pairing) -> bool:
        return isinstance(pairing.reference, Grouping) and bool(pairing.reference.inner_names)

    if any(pairing.paired_files and not has_folders(pairing) for pairing in pairings):
        pairings = [
            pairing
            for pairing in pairings
            if not isinstance(pairing.reference, Grouping)
            or not (pairing.paired_files and files_are_cases(pairing.reference, classes, samples))
        ]
    most = max(pairing.paired_files for pairing in pairings)
    return [pairing for pairing in pairings if pairing.paired_files == most]


def _layout(candidate: Candidate, affixes: Affixes, classes: Collection[str], samples: Samples) -> FoundCases:
    layout = candidate if isinstance(candidate, FoundCases) else layout_of(candidate, classes, samples)
    pattern = layout.pattern.replace("{case}", f"{affixes.prefix}{{case}}{affixes.suffix}")
    return FoundCases(pattern, {affixes.remove(name): parts for name, parts in layout.cases.items()})


def _layouts(pairings: Sequence[Pairing], classes: Collection[str], samples: Samples) -> tuple[FoundCases, FoundCases]:
    """The layouts of the first pairing whose folders can be read in only one way."""
    errors = []
    for pairing in pairings:
        try:
            reference = _layout(pairing.reference, pairing.reference_affixes, classes, samples)
            return _layout(pairing.pred, pairing.pred_affixes, classes, samples), reference
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _subsets(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """The files that share a folder, a first word, their last words or an ending."""
    partitions: dict[object, dict[object, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        words = re.split(r"[-_. ]", entry.name)
        last_words = [tuple(words[-count:]) for count in (1, 2, 3)]
        keys = [entry.ending, skeleton(entry.name), words[0], *last_words, *entry.folders]
        for place, key in enumerate(keys):
            partitions[place][key].append(entry)
    subsets = [own for partition in partitions.values() if len(partition) <= FEW_KINDS for own in partition.values()]
    subsets = [own for own in subsets if len(own) < len(entries)]
    yield from {tuple(own): own for own in subsets}.values()


def _narrower_sides(side: Side, other: Side, classes: Collection[str], samples: Samples) -> dict[str, Side]:
    """The subsets of `side` that pair with the most files of `other`, each under its pattern."""
    found = []
    for subset in _subsets(side.masks) if side.is_plain_folder else ():
        narrower = side.with_masks(subset)
        try:
            pairings = _best_pairings(narrower, other, classes, samples)
            if pairings[0].paired_files:
                found.append((pairings[0].paired_files, _layouts(pairings, classes, samples)[0].pattern, narrower))
        except InputError:
            continue
    most = max((paired for paired, _, _ in found), default=0)
    return {pattern: narrower for paired, pattern, narrower in found if paired == most}


def _choose(pred: Side, reference: Side, classes: Collection[str], samples: Samples) -> tuple[Side, list[Pairing]]:
    """The predictions that are used, and the best ways to pair them."""
    pairings = _best_pairings(pred, reference, classes, samples)
    if pred.is_plain_folder and len(pred.masks) < len(pred.entries):  # the seeming scans may be probabilities
        everything = pred.with_masks(pred.entries)
        others = _best_pairings(everything, reference, classes, samples)
        if others[0].paired_files == len(pred.entries) > pairings[0].paired_files:
            return everything, others
    if pairings[0].paired_files:
        return pred, pairings
    narrower = _narrower_sides(pred, reference, classes, samples)
    if len(narrower) > 1:
        raise SeveralPatternsError(f"Several patterns fit the predictions in {pred.path}.", list(narrower))
    if narrower:
        pred = narrower.popitem()[1]
        return pred, _best_pairings(pred, reference, classes, samples)
    if narrower := _narrower_sides(reference, pred, classes, samples):
        cause = (
            f"{reference.path} holds several kinds of masks. If each is one structure, write {{class}} for its name."
        )
        raise SeveralPatternsError(cause, list(narrower))
    return pred, pairings[:1]


def _passed_over(side: Side, role: str) -> list[str]:
    kept = {entry.path for entry in side.masks}
    others = [entry for entry in side.entries if entry.path not in kept]
    if not others:
        return []
    names = listed(dict.fromkeys(entry.path.name for entry in others), 5)
    return [f"Passed over as scans, previews or other files beside the {role} ({len(others)} in all): {names}."]


def _folders_without_masks(side: Side, layout: FoundCases) -> list[str]:
    used = {(*entry.folders, entry.name)[0] for entry in side.masks}
    below = layout.pattern.removeprefix(str(side.path)).strip("/\\")
    is_by_folder = len(Path(below).parts) > 1 and re.search(r"\{case\}|\*", Path(below).parts[0])
    if not (side.is_plain_folder and is_by_folder):
        return []
    return [path.name for path in subfolders(visible(side.path)) if used.isdisjoint([case_name(path), path.name])]


def _shows_only_structures(side: Side, classes: Collection[str]) -> bool:
    """Whether a plain folder is one case, because its files are named after declared classes."""
    names = {name_key(entry.name) for entry in side.masks if not entry.name.isdecimal()}
    in_one_folder = {entry.folders for entry in side.masks} in ({()}, {("segmentations",)})
    return side.is_plain_folder and in_one_folder and not names.isdisjoint(map(name_key, classes))


def _as_one_case(side: Side, classes: Collection[str], samples: Samples) -> FoundCases:
    name = without_role(case_name(side.path.absolute()))
    parts = with_folders_opened({name: (PartFile(side.path),)}, classes, samples)[name]
    first = parts[0]
    form = "*{slice}" if first.slice is not None else "{class}" if first.structure else stem(first.path)
    pattern = first.path.with_name(form + ending(first.path))
    return FoundCases(str(pattern), {name: parts})


def _one_case(side: Side, other: Side, classes: Collection[str], samples: Samples) -> FoundCases:
    """The files of `side`, when a single case is scored. A folder must then hold the files of that case."""
    first = side.candidates[0]
    if isinstance(first, FoundCases) and len(first.cases) == 1:
        return first
    names = {name_key(without_role(name)) for candidate in side.candidates for name in candidate.cases}
    wanted = name_key(next(iter(other.candidates[0].cases)))
    if isinstance(first, FoundCases) or wanted in names:
        raise InputError(f"{other.path} is one case, but {side.path} holds cases. Give two files or two folders.")
    return _as_one_case(side, classes, samples)


def _without_the_other_side(layout: FoundCases, other: FoundCases) -> FoundCases:
    """Remove the other side's files. In one folder, `{case}.nii.gz` also fits the files of `{case}_pred.nii.gz`."""
    theirs = set(other.cases.values())
    if theirs < set(layout.cases.values()):
        return layout._replace(cases={name: parts for name, parts in layout.cases.items() if parts not in theirs})
    return layout


def _without_folder(side: Side, folder: Path) -> None:
    """Remove the files in `folder` from `side`. The predictions may lie in the references' folder, or the reverse."""
    if side.path.resolve() in folder.resolve().parents:
        inner = folder.resolve().relative_to(side.path.resolve()).parts
        side.entries = [entry for entry in side.entries if entry.folders[: len(inner)] != inner]


def _open_sides(pred: Path, reference: Path, classes: Collection[str], samples: Samples) -> tuple[Side, Side]:
    references = open_side(reference, classes, (), samples)
    listed_preds = open_side(pred, classes, (), samples) if pred.is_dir() else None
    known = set(classes)
    if references.is_plain_folder:
        known |= on_both_sides(references.entries, listed_preds.entries if listed_preds else [])
        _without_folder(references, pred)
        if not references.entries:
            raise no_images_error(reference)
        references = references.with_masks(masks_among(references.entries, known, samples))

    # A prediction of a structure is never a scan, even if it holds probabilities.
    structures = known | references.structure_names()
    cases = [name for candidate in references.candidates for name in candidate.cases]
    preds = listed_preds or open_side(pred, structures, cases, samples)
    if preds.is_plain_folder:
        _without_folder(preds, reference)
        if not preds.entries and (visible(pred) or references.is_one_case):
            raise no_images_error(pred)
        preds = preds.with_masks(masks_among(preds.entries, structures, samples))
    return preds, references


def _cases(pred: FoundCases, reference: FoundCases, keep_names: bool) -> tuple[list[CaseFiles], list[str]]:
    """The cases, and the predictions that have no reference."""
    unpaired = {name_key(name): name for name in pred.cases}
    role = Affixes(suffix="" if keep_names else shared_role_suffix(list(reference.cases)))
    cases = []
    for name, parts in reference.cases.items():
        pred_name = unpaired.pop(name_key(name), None)
        cases.append(CaseFiles(role.remove(name), pred.cases[pred_name] if pred_name else (), parts))
    spare = []
    for name in unpaired.values():
        first = pred.cases[name][0]
        spare.append(first.path.name if first == PartFile(first.path) else name)
    return cases, spare


def _refuse_two_references(cases: Sequence[CaseFiles], find_patterns: Callable[[], list[str]]) -> None:
    """Refuse `case_1` beside `case_1_gt`. The file with the prediction's name need not be the reference."""
    paired = {name_key(case.name) for case in cases if case.pred}
    for case in cases:
        if not case.pred and name_key(without_role(case.name)) in paired:
            cause = f"Both {without_role(case.name)} and {case.name} could be the reference of one case."
            raise SeveralPatternsError(cause, find_patterns())


def _advice(cases: Sequence[CaseFiles], spare: Sequence[str], find_patterns: Callable[[], list[str]]) -> str:
    """What may help if some references have no prediction."""
    advice = f" Predictions with no reference: {listed(spare)}." if spare else ""
    if all(case.pred for case in cases):
        return advice
    if any(case.pred for case in cases):
        patterns = find_patterns()
        if len(patterns) > 1:
            advice += f" To use only one kind of reference, give its pattern: {' or '.join(patterns)}."
    elif spare:
        advice += " If the names differ, show where the case is with patterns such as 'folder/img{case}_x.nii.gz'."
    return advice


def pair_files(pred: Path, reference: Path, missing: MissingChoice, classes: Collection[str] = ()) -> CaseList:
    """The cases of two files, folders or patterns. `classes` are the names that the user has declared."""
    samples = Samples()
    preds, references = _open_sides(pred, reference, classes, samples)
    if _shows_only_structures(references, classes):
        references = Side(reference, [_as_one_case(references, classes, samples)], is_one_case=True)
    if preds.is_one_case or references.is_one_case:
        pred_layout = _one_case(preds, references, classes, samples)
        layout = _one_case(references, preds, classes, samples)
        name, parts = next(iter(layout.cases.items()))
        case = CaseFiles(name, next(iter(pred_layout.cases.values())), parts)
        return CaseList([case], pred_layout.pattern, layout.pattern, "the name of the reference")

    preds, pairings = _choose(preds, references, classes, samples)
    pred_layout, layout = _layouts(pairings, classes, samples)
    layout = _without_the_other_side(layout, pred_layout)
    pred_layout = _without_the_other_side(pred_layout, layout)
    cases, spare = _cases(pred_layout, layout, keep_names="{case}" in str(reference))

    def find_patterns() -> list[str]:
        return list(_narrower_sides(references, preds, classes, samples))

    _refuse_two_references(cases, find_patterns)
    found = CaseList(cases, pred_layout.pattern, layout.pattern, "the paths")
    found.notes += _passed_over(references, "references") + _passed_over(preds, "predictions")
    found.notes += note("These folders hold no reference and were left out", _folders_without_masks(references, layout))
    found.notes += note("These predictions have no reference and were left out", spare)
    return apply_missing(found, missing, _advice(cases, spare, find_patterns if missing == "error" else list))
