"""Brings reports from rank 0 back to the process that spawned it. Lightning returns only weights and scalars."""

from __future__ import annotations

import json
import os
import tempfile
import uuid
import weakref
from pathlib import Path

from ...report.report import Report, report_from_json


class Handover:
    """A private file, which exists only between the end of a spawned run and the first look at its reports."""

    def __init__(self) -> None:
        self.path = Path(tempfile.gettempdir()) / f"seg-metrics-{uuid.uuid4().hex}.json"
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    def leave(self, reports: dict[str, Report]) -> None:
        from ...report.storage import to_json

        with open(self.path, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump({prefix: to_json(report) for prefix, report in reports.items()}, file)

    def take(self) -> dict[str, Report]:
        if not self.path.exists():
            return {}
        stored = json.loads(self.path.read_bytes())
        self.path.unlink()
        return {prefix: report_from_json(text) for prefix, text in stored.items()}
