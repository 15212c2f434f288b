"""The cases to score, and the files of each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ...engine.ordering import natural
from ...engine.results import Note
from ...errors import InputError, listed
from ..case_names import name_key
from ..read import structure_kind

MissingChoice = Literal["error", "empty", "skip"]


class PartFile(NamedTuple):
    """One file, or one DICOM series, of a prediction or a reference."""

    path: Path
    structure: str | None = None  # set if the file shows only this structure
    slice: int | None = None  # set if the file is only this slice


Parts = tuple[PartFile, ...]


class FoundCases(NamedTuple):
    """One way to read the predictions, or the references, as cases."""

    pattern: str
    cases: dict[str, Parts]


class CaseFiles(NamedTuple):
    name: str
    pred: Parts  # empty if there is no prediction
    reference: Parts
    images: tuple[Path, ...] = ()
    metadata: Mapping[str, str] = {}


@dataclass
class CaseList:
    cases: list[CaseFiles]
    pred_source: str  # where the files came from, for `Report.sources`
    reference_source: str
    case_source: str
    notes: list[Note | str] = field(default_factory=list)


def note(text: str, names: Iterable[object]) -> list[str]:
    """A note for the report, or none if there is nothing to name."""
    names = list(names)
    return [f"{text}: {listed(names, 50)}."] if names else []


def require_distinct(name: str, parts: Parts) -> None:
    """Refuse two files for one slice, structure or case. DICOM SEG and RTSTRUCT are checked when they are read."""
    seen: dict[tuple[str, int | None], PartFile] = {}
    for part in parts:
        earlier = seen.setdefault((name_key(part.structure or ""), part.slice), part)
        if earlier is not part and not (structure_kind(part.path) and structure_kind(earlier.path)):
            what = "slice" if part.slice is not None else "structure" if part.structure else "case"
            raise InputError(
                f"{name}: the files hold one {what} twice: {earlier.path} and {part.path}. "
                "Keep one of them, or choose with a pattern such as 'folder/{case}.nii.gz'."
            )


def apply_missing(found: CaseList, missing: MissingChoice, advice: str = "") -> CaseList:
    """Deal with the references that have no prediction, and sort the cases by name."""
    cases = sorted(found.cases, key=lambda case: natural(case.name))
    lacking = [case.name for case in cases if not case.pred]
    start = f"{len(lacking)} of {len(cases)} references have no prediction"
    if len(lacking) == len(cases) and (advice or missing == "skip"):
        raise InputError(f"{start}: {listed(lacking, 5)}.{advice}")
    if lacking and missing == "error":
        raise InputError(
            f"{start}: {listed(lacking, 30)}.{advice} If the predictions are one fold, set missing='skip' "
            "(--missing skip). If the model failed on these cases, set missing='empty' (--missing empty)."
        )
    if missing == "skip":
        found.cases = [case for case in cases if case.pred]
        found.notes += note(f"{start}, and were left out", lacking)
    else:
        found.cases = cases
        found.notes += note("These cases have no prediction file and were scored as empty", lacking)
    return found
