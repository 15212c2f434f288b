"""Writing files safely."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")  # how a cell starts that a spreadsheet would run
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_ROWS_AT_ONCE = 2000  # the cells of so many rows fit in the processor's cache


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace the file in one step, so that neither a reader nor a crash can find half a file."""
    write_together({path: content if isinstance(content, bytes) else content.encode(errors="backslashreplace")})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Replace each file in one step, and none until all are written. A full disk thus changes nothing."""
    drafts = {path: path.with_name(f".{path.name}.{uuid.uuid4().hex}") for path in contents}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[path])
        for path, draft in drafts.items():
            os.replace(draft, path)
    finally:
        for draft in filter(os.path.exists, drafts.values()):
            draft.unlink()


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """A copy with an apostrophe before each name that a spreadsheet would run as a formula."""
    safe = table.copy(deep=False)
    for column in {"case", "class"}.intersection(table):
        safe[column] = table[column].map(_not_a_formula)
    return safe


def to_csv(table: pd.DataFrame) -> str:
    """pandas's own writer is several times slower, and leaves a carriage return without quotes."""
    endings = [","] * (len(table.columns) - 1) + ["\n"]
    columns = [_coded_cells(column, ending) for (_, column), ending in zip(table.items(), endings, strict=True)]
    pieces = [",".join(map(_text_cell, table.columns)) + "\n"]
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = np.column_stack([cells[codes[start : start + _ROWS_AT_ONCE]] for codes, cells in columns])
        pieces.append("".join(rows.ravel().tolist()))
    return "".join(pieces)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_whole(path, to_csv(table))


def _coded_cells(column: pd.Series, ending: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the distinct cells, and their texts. NaN has the place -1, whose cell is empty."""
    codes, values = pd.factorize(column)
    as_text = repr if pd.api.types.is_numeric_dtype(column) else _text_cell
    return codes, np.array([*map(as_text, values.tolist()), ""], object) + ending


def _not_a_formula(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def _text_cell(value: object) -> str:
    if not isinstance(value, str):
        return str(value)
    text = _not_a_formula(value)
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text
