"""Formats 2 and 3, which are read as format 4. Release 0.2.0 wrote format 3.

Both lack the kinds of the notes, `counts_absent_classes`, and each metric's range, long name and values for empty
masks. A picture of format 2 is one slice with all classes of a case.
"""

from __future__ import annotations

import re

from ...engine.records import Records
from ...engine.results import Note, Results
from ...errors import listed
from . import format_4
from .json_arrays import Json, decompress
from .slice_pictures import with_slice_pictures


def decode(stored: Json) -> Results:
    format_4.verify_checksum(stored)
    plain = decompress(stored["records"]) | {"ids": stored["cases"]}
    if stored["format_version"] == 2:
        records = Records.from_plain(plain | {"pictures": []})
        records = with_slice_pictures(records, dict(plain["pictures"]), stored["protocol"]["unit"])
    else:
        records = Records.from_plain(plain)
    notes = [_note(text)._asdict() for text in stored["notes"]]
    results = format_4.with_records(stored | {"notes": notes, "counts_absent_classes": True}, records)
    if not stored["intervals"]:
        return results
    kept = listed(stored["intervals"])
    return results.with_notes(f"These keep the bootstrap intervals of an earlier release: {kept}.")


def _note(text: str) -> Note:
    """The kind was not saved, so it is told from the words that those releases wrote."""
    if text.startswith("Curves and figures:"):
        return Note(text, "figures")
    if re.search(r": \d+ of \d+ cases\.$", text):
        return Note(text, "selection")
    return Note(text)
