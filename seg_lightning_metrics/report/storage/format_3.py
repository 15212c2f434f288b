"""Format 3, which release 0.2.0 wrote. Unlike format 4, it has no range, perfect value or long name of a metric."""

from __future__ import annotations

from collections.abc import Callable

from ...engine.records import Records
from ...engine.results import Results
from . import format_4
from .json_arrays import Json


def decode(stored: Json, read_records: Callable[[Json], Records] = Records.from_plain) -> Results:
    return format_4.decode(stored, read_records)
