"""A CSV file that lists the cases: their names, their files and their metadata."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection
from pathlib import Path

from ...errors import InputError
from ...inputs.csv_rows import Row, column_key, find_table, read_text
from ..case_names import name_key
from .case_files import CaseFiles, CaseList, MissingChoice, PartFile, Parts, apply_missing, require_distinct
from .masks_among_scans import Samples
from .patterns import is_pattern, pattern_parts
from .sides import with_folders_opened

_REQUIRED = ("case", "prediction", "reference")
_OTHER_SPELLINGS = {"caseid": "case", "pred": "prediction", "ref": "reference", "images": "image"}


def _roles(keys: list[str]) -> list[str]:
    """What each column is for. `pred` stands for `prediction` only if no column is headed `prediction`."""
    return [key if _OTHER_SPELLINGS.get(key) in keys else _OTHER_SPELLINGS.get(key, key) for key in keys]


def _parts(manifest: Path, cell: str, case: str, classes: Collection[str]) -> Parts:
    """The files that a cell names, if they exist. Paths start at the manifest's folder."""
    if not cell:
        return ()
    path = manifest.parent / Path(cell.replace("\\", "/").replace("{case}", case)).expanduser()
    if is_pattern(path):
        parts = pattern_parts(path, classes)
        require_distinct(case, parts)
        return parts
    return (PartFile(path),) if path.exists() else ()


def _rows_by_case(manifest: Path, rows: list[Row], column: int) -> dict[str, Row]:
    by_key: dict[str, Row] = {}
    for row in rows:
        name = row.cells[column]
        if not name:
            raise InputError(f"{manifest}, line {row.line}: the case has no name. Name it, or remove the line.")
        earlier = by_key.setdefault(name_key(name), row)
        if earlier is not row:
            raise InputError(
                f"{manifest}, lines {earlier.line} and {row.line}: the case {name!r} is listed twice. Give each case "
                "one line. For a file for each structure, write a pattern such as 'case_1/{class}.nii.gz'."
            )
    return {unicodedata.normalize("NFC", row.cells[column]): row for row in by_key.values()}


def read_manifest(manifest: Path, missing: MissingChoice, classes: Collection[str] = ()) -> CaseList:
    content = find_table(manifest, read_text(manifest), lambda keys: set(_REQUIRED) <= set(_roles(keys)))
    if content is None or not content[1]:
        raise InputError(
            f"{manifest} needs a header with the columns {', '.join(_REQUIRED)}, and a line for each case."
        )
    headings, all_rows = content
    roles = _roles([column_key(heading) for heading in headings])
    rows = _rows_by_case(manifest, all_rows, roles.index("case"))
    samples = Samples()

    def files(role: str, required: bool) -> dict[str, Parts]:
        cells = {name: row.cells[roles.index(role)] if role in roles else "" for name, row in rows.items()}
        found = {name: _parts(manifest, cell, name, classes) for name, cell in cells.items()}
        found = found if role == "image" else with_folders_opened(found, classes, samples)
        for name, cell in cells.items():
            if not found[name] and (required if cell else role == "reference"):
                raise InputError(
                    f"{manifest}, line {rows[name].line}: the {role} of {name!r} is {cell!r}, and there is no such "
                    "image. Give a path that is absolute, or that starts at the manifest's folder."
                )
        return found

    references = files("reference", required=True)
    preds = files("prediction", required=missing == "error")
    images = files("image", required=True)
    seen: dict[tuple[Parts, Parts], str] = {}
    cases = []
    for name, row in rows.items():
        earlier = seen.setdefault((preds[name], references[name]), name)
        if earlier != name:
            raise InputError(f"{manifest}, line {row.line}: {name!r} has the same files as {earlier!r}. Remove one.")
        cells = zip(headings, roles, row.cells, strict=True)
        metadata = {heading: cell for heading, role, cell in cells if heading and role not in (*_REQUIRED, "image")}
        scans = tuple(part.path for part in images[name])
        cases.append(CaseFiles(name, preds[name], references[name], scans, metadata))
    sources = [f"the column {role!r} of {manifest.name}" for role in ("prediction", "reference", "case")]
    return apply_missing(CaseList(cases, sources[0], sources[1], sources[2]), missing)
