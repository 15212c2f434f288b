"""Reports from rank 0 back to the process that spawned it. Lightning returns only weights and scalars."""

from __future__ import annotations

import json
import os
import tempfile
import uuid
import weakref
from pathlib import Path

from ...report.report import Report


class Handover:
    """A private file, which exists only between a spawned run's end and the first look at its reports."""

    def __init__(self) -> None:
        self.path = Path(tempfile.gettempdir()) / f"seg-metrics-{uuid.uuid4().hex}.json"
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    def leave(self, reports: dict[str, Report]) -> None:
        from ...report.storage import encode

        with open(self.path, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            json.dump({prefix: encode(report) for prefix, report in reports.items()}, file)

    def take(self) -> dict[str, Report]:
        if not self.path.exists():
            return {}
        from ...report.storage import decode

        stored = json.loads(self.path.read_bytes())
        self.path.unlink()
        return {prefix: Report(*decode(one)) for prefix, one in stored.items()}
