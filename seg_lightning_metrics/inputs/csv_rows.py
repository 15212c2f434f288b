"""The rows of a CSV file, as people and spreadsheets save it. Every cell stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError

DELIMITERS = ",;\t|"


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not text in UTF-8. Save it as UTF-8; in a spreadsheet, choose 'CSV UTF-8'.")
    return text


def column_key(heading: str) -> str:
    """`Case ID` and `case_id` are the same heading."""
    return re.sub(r"[\s_-]+", "", heading).casefold()


def split_rows(text: str, delimiter: str) -> list[Row]:
    """The rows that are not empty. Raises csv.Error for a quote that is not closed."""
    text = re.sub(rf'"[ ]+(?={re.escape(delimiter)}|$)', '"', text, flags=re.MULTILINE)  # strict mode refuses these
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [row for row in rows if any(row.cells)]


def find_table(path: Path, text: str, is_header: Callable[[list[str]], bool]) -> tuple[list[str], list[Row]] | None:
    """The headings, and the rows below them with one cell for each heading. Lines above the header are titles.

    `is_header` gets the `column_key` of each cell. The delimiter is the one under which there is such a row.
    """
    lines = text.split("\n")
    for start, line in enumerate(lines):
        for delimiter in DELIMITERS:
            if is_header([column_key(cell.strip().strip('"')) for cell in line.split(delimiter)]):
                return _table(path, "\n" * start + "\n".join(lines[start:]), delimiter)
    return None


def _table(path: Path, text: str, delimiter: str) -> tuple[list[str], list[Row]]:
    try:
        header, *rows = split_rows(text, delimiter)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Check that every quote is closed.") from None
    headings = header.cells
    keys = [column_key(heading) for heading in headings if heading]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}. Rename one.")
    rows = [row for row in rows if row.cells != headings]  # joined files repeat the header
    for row in rows:
        if any(row.cells[len(headings) :]):
            raise InputError(
                f"{path}, line {row.line}: there are more cells than headings. "
                f"Put quotes around a cell that contains {delimiter!r}."
            )
    return headings, [Row(row.line, (row.cells + [""] * len(headings))[: len(headings)]) for row in rows]
