"""Writing files safely."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

import pandas as pd


def write_whole(path: Path, text: str) -> None:
    """Replace the file in one step, so that neither a reader nor a crash can find half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(text.encode(errors="backslashreplace"))
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before each name that a spreadsheet would run as a formula."""
    safe = table.copy(deep=False)
    for column in {"case", "class"}.intersection(table):
        is_formula = table[column].str.match(r"\s*[=+@-]|[\t\r]")
        safe[column] = table[column].mask(is_formula, "'" + table[column])
    return safe


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_whole(path, spreadsheet_safe(table).to_csv(index=False, lineterminator="\n"))
