"""What reading a case has shown, for the checks and the notes that need all cases."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Role = Literal["prediction", "reference"]
ArrayKind = Literal[
    "empty",
    "mask of 1",
    "mask of 255",
    "other labels",
    "soft",  # greys or fractions that were compared with the threshold
    "erased",  # labels that all lie below the threshold
]


@dataclass
class Observations:
    notes: set[str] = field(default_factory=set)  # in the report, the names of its cases follow each note
    kinds: set[tuple[Role, ArrayKind]] = field(default_factory=set)
    lacking: set[tuple[Role, str]] = field(default_factory=set)  # structures that only the other side has
    in_bitmaps: bool = False
    by_name: bool = False  # the classes are structures, or are named by a header
    used_threshold: bool = False
    matched_1_with_255: bool = False
    matched_by_name: bool = False  # both headers name their labels
    has_structures: bool = False
    has_unusable_scan: bool = False
    was_extended: bool = False  # the grid of its structures has grown past the reference file's
