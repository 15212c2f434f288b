"""What is known about the cases besides the metrics, such as the site or the patient."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from ..engine.ordering import natural
from ..engine.records import METADATA, object_array
from ..engine.results import Results
from ..engine.tables import CaseTable
from ..errors import InputError, listed, suggestion
from ..inputs.csv_rows import column_key, find_table, read_text
from .safe_names import as_unicode
from .selection import select_rows
from .stats.patients import PATIENT
from .storage.json_arrays import plain_value

type MetadataTable = pd.DataFrame | str | PathLike[str]


def read_table(table: MetadataTable) -> pd.DataFrame:
    """The metadata, with the ids in the column `case`. Every cell of a file is text, so that 007 does not become 7."""
    if not isinstance(table, pd.DataFrame):
        table = _read_file(Path(table).expanduser())
    if "case" not in table.columns and "case" in table.index.names:
        table = table.reset_index()
    if "case" not in table.columns:
        raise InputError(
            f"The metadata has no column 'case'. Its columns are {listed(map(repr, table.columns))}. Give that name "
            "to the column of ids."
        )
    return table


def _read_file(path: Path) -> pd.DataFrame:
    text = read_text(path)
    found = find_table(path, text, lambda keys: "case" in keys)
    if found is None:
        first_line, _, _ = text.partition("\n")
        raise InputError(
            f"{path} has no column 'case'. It starts with {first_line[:200]!r}. Give that name to the column of ids."
        )
    headings, rows = found
    names = [key if (key := column_key(heading)) in ("case", PATIENT) else heading for heading in headings]
    table = pd.DataFrame([[cell or None for cell in row.cells] for row in rows], columns=names, dtype=object)
    return table.drop(columns="", errors="ignore")


def join(results: Results, table: MetadataTable) -> Results:
    table = read_table(table)
    cases = [as_unicode(case) for case in results.cases]
    ids = table["case"].map(str)
    own = table.assign(case=ids)[ids.isin(cases)].drop_duplicates().set_index("case")
    if own.index.has_duplicates:
        repeated = own.index[own.index.duplicated()].unique()
        raise InputError(f"The metadata has rows that differ for the cases {listed(repeated)}. Keep one for each.")
    lacking = [case for case in cases if case not in own.index]
    if lacking:
        raise InputError(
            f"The metadata has no row for the cases {listed(map(repr, lacking))}. Its ids are "
            f"{listed(map(repr, ids), 4)}. Add the rows; their other cells may be empty. If ids have lost their "
            "leading zeros, give the file's path, or read it with dtype=str."
        )
    own = own.loc[cases]
    columns = dict(results.records.columns(METADATA))
    for name in own.columns:
        columns[str(name)] = object_array([plain_value(value) for value in own[name]])
    if PATIENT in own.columns:
        results = replace(results, stored_intervals={})  # the saved intervals were over cases
    return results.with_table(METADATA, CaseTable(columns, by_class=False))


def split(results: Results, column: str) -> dict[Hashable, Results]:
    columns = results.records.columns(METADATA)
    if not isinstance(column, str):
        raise InputError(f"`by` takes one column's name, not {column!r}. For two, call `by` again on each group.")
    if column not in columns:
        remedy = suggestion(column, columns) if columns else "Add it with `with_metadata`."
        raise InputError(f"The report's metadata has no column {column!r}. {remedy}")
    rows = defaultdict(list)
    for row, value in enumerate(columns[column]):
        rows[tuple(value) if isinstance(value, list) else plain_value(value)].append(row)
    if without_group := sorted(results.failures.keys() - results.cases):
        note = f"These cases were not scored, and may belong to this group: {listed(without_group)}."
        results = results.with_notes(note)
    groups = {}
    for value in sorted(rows, key=lambda value: (value is None, natural(str(value)))):
        cases = [results.cases[row] for row in rows[value]]
        failures = {case: results.failures[case] for case in cases if case in results.failures}
        whole = replace(results, failures=failures)
        groups[value] = select_rows(whole, rows[value], f"The group {column} = {value}")
    return groups
