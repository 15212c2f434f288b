"""Format 2. It differs from format 3 only in its pictures, which were one slice of all classes of a case."""

from __future__ import annotations

from ...engine.records import Records
from ...engine.results import Results
from . import format_4
from .json_arrays import Json
from .slice_pictures import with_slice_pictures


def decode(stored: Json) -> Results:
    def read_records(plain: Json) -> Records:
        records = Records.from_plain(plain | {"pictures": []})
        return with_slice_pictures(records, dict(plain["pictures"]), stored["protocol"]["unit"])

    return format_4.decode(stored, read_records)
