"""`report.json`, which holds all of a report. Every release reads the formats of all earlier ones."""

from __future__ import annotations

import json
import zlib
from pathlib import Path

from ...engine.results import Results
from ...errors import InputError
from ..data import ReportData
from . import format_1, format_2

FORMAT_VERSION = 2
_READERS = {1: format_1.decode, 2: format_2.decode}


class _NewerFormatError(Exception):
    pass


def to_json(report: ReportData) -> str:
    return json.dumps({"format_version": FORMAT_VERSION} | format_2.encode(report), allow_nan=False)


def from_json(text: str | bytes) -> Results:
    stored = json.loads(text)
    version = stored["format_version"]
    if version > FORMAT_VERSION:
        raise _NewerFormatError(version)
    return _READERS[version](stored)


def load(path: Path) -> Results:
    if path.is_dir():
        path = path / "report.json"
    if not path.is_file():
        raise InputError(f"There is no {path}. Give a folder that `Report.save` or the evaluate command wrote.")
    try:
        return from_json(path.read_bytes())
    except _NewerFormatError as error:
        raise InputError(
            f"{path} has format version {error}, and this release reads up to {FORMAT_VERSION}. Upgrade it."
        ) from None
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or is not a report of this package ({error!r}). Score the cases again."
        ) from None
