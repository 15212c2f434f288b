"""`report.json`, which holds all of a report. Every release reads the formats of all earlier ones."""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path

from ...engine.results import Results
from ...errors import InputError
from ..report_data import ReportData
from . import format_1, format_3, format_4

FORMAT_VERSION = 4
_SIGNS_OF_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_READERS = {1: format_1.decode, 2: format_3.decode, 3: format_3.decode, 4: format_4.decode}


def to_json(report: ReportData) -> str:
    return json.dumps(format_4.encode(report.results), allow_nan=False)


def from_json(text: str | bytes) -> Results:
    stored = json.loads(text)
    return _READERS[stored["format_version"]](stored)


def results_of(report: object) -> Results:
    """The results of a report, or of the folder of a saved report."""
    if isinstance(report, str | PathLike):
        return load(Path(report))
    if not isinstance(report, ReportData):
        raise InputError(f"A {type(report).__name__} is not a report. Give a `Report`, or the folder of a saved one.")
    return report.results


def load(path: Path) -> Results:
    if path.is_dir():
        path = path / "report.json"
    if not path.is_file():
        raise InputError(f"There is no {path}. Give a folder that `Report.save` or the evaluate command wrote.")
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format_version"]
        if version <= FORMAT_VERSION:
            return _READERS[version](stored)
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(
            f"{path} is damaged, was edited, or is not a report of this package ({error!r}). Score the cases again. "
            "To change a report, use `select` or `with_metadata`, and save the result."
        ) from None
    raise InputError(f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade it.")
