"""A report on disk. `report.json` holds all of it; the other files are views."""

from __future__ import annotations

import base64
import json
import math
import os
import uuid
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import __version__
from ..engine.results import Results
from ..engine.worst_cases import Picture
from ..errors import InputError
from ..metrics import find_metric
from ..metrics.counts import Counts
from .render.page import page_of

if TYPE_CHECKING:
    from .report import Report

FORMAT_VERSION = 1
_COUNTS = Counts._fields[:-1]


def write_whole(path: Path, text: str) -> None:
    """Replace the file in one step, so that no reader or crash finds half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(text.encode(errors="backslashreplace"))
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """With an apostrophe before each name that a spreadsheet would run as a formula."""
    names = [column for column in ("case", "class") if column in table]
    return table.assign(
        **{name: table[name].mask(table[name].str.match(r"\s*[=+@-]|[\t\r]"), "'" + table[name]) for name in names}
    )


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_whole(path, spreadsheet_safe(table).to_csv(index=False, lineterminator="\n"))


def _listed(values: np.ndarray) -> list[Any]:
    """Strict JSON has no NaN or infinity, so they are null and text. NumPy reads both back."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return values.tolist()
    plain = values.astype(object)
    plain[np.isnan(values)], plain[values == np.inf], plain[values == -np.inf] = None, "inf", "-inf"
    return plain.tolist()


def _packed(pixels: np.ndarray) -> dict[str, Any]:
    data = np.packbits(pixels) if pixels.dtype == bool else pixels
    return {"shape": pixels.shape, "zlib": base64.b64encode(zlib.compress(data.tobytes())).decode()}


def _unpacked(stored: dict[str, Any], bits: bool) -> np.ndarray:
    data = np.frombuffer(zlib.decompress(base64.b64decode(stored["zlib"])), np.uint8)
    return (np.unpackbits(data, count=math.prod(stored["shape"])).view(bool) if bits else data).reshape(stored["shape"])


def encode(report: Report) -> dict[str, Any]:
    results, protocol = report.results, dict(report.protocol)
    if protocol["missing_distance"] == math.inf:
        protocol["missing_distance"] = "inf"
    return {
        "format_version": FORMAT_VERSION,
        "written_by": f"seg_lightning_metrics {__version__}",
        "protocol": protocol,
        "reading": results.reading,
        "notes": results.notes,
        "failures": results.failures,
        "classes": results.classes,
        "cases": results.cases,
        "values": {name: _listed(values) for name, values in results.values.items()},
        "counts": {name: getattr(results.counts, name).tolist() for name in _COUNTS},
        "confusion": None if results.confusion is None else results.confusion.tolist(),
        "curves": {
            kind: {name: _listed(table[name].to_numpy()) for name in table} for kind, table in report.curves.items()
        },
        "pictures": [
            vars(picture)
            | {"masks": _packed(picture.masks), "scan": None if picture.scan is None else _packed(picture.scan)}
            for picture in results.pictures
        ],
    }


def save_json(report: Report, folder: Path) -> None:
    write_whole(folder / "report.json", json.dumps(encode(report), allow_nan=False))


def save(report: Report, folder: Path) -> Path:
    save_json(report, folder)
    write_csv(folder / "cases.csv", report.cases)
    write_csv(folder / "summary.csv", report.summary)
    write_whole(folder / "report.html", page_of(report))
    return folder


def decode(stored: dict[str, Any]) -> tuple[Results, dict[str, pd.DataFrame]]:
    protocol, classes = stored["protocol"], len(stored["classes"])
    if protocol["missing_distance"] == "inf":
        protocol["missing_distance"] = math.inf
    values = {}
    for name, rows in stored["values"].items():
        metric = find_metric(name)
        values[name] = np.array(rows, np.int64 if metric.unit == "count" else float).reshape(
            -1, 1 if metric.overall else classes
        )
    counts: list[Any] = [
        np.array(stored["counts"][name], float if name == "voxel_volume" else np.int64).reshape(
            -1, classes if place < 3 else 1
        )
        for place, name in enumerate(_COUNTS)
    ]
    pictures = [
        Picture(
            **one
            | {"masks": _unpacked(one["masks"], True), "scan": one["scan"] and _unpacked(one["scan"], False)}
            | {"pixel": tuple(one["pixel"]), "mark": one["mark"] and tuple(one["mark"])}
        )
        for one in stored["pictures"]
    ]
    results = Results(
        stored["cases"],
        stored["classes"],
        values,
        Counts(*counts)._replace(smooth=protocol["smooth"]),
        protocol,
        stored["reading"],
        confusion=None if stored["confusion"] is None else np.array(stored["confusion"]),
        pictures=pictures,
        notes=stored["notes"],
        failures=stored["failures"],
    )
    return results, {kind: pd.DataFrame(columns) for kind, columns in stored["curves"].items()}


def load(path: Path) -> tuple[Results, dict[str, pd.DataFrame]]:
    path = path / "report.json" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no {path}. Give a folder that `Report.save` or the evaluate command wrote.")
    try:
        stored = json.loads(path.read_bytes())
        if (version := stored["format_version"]) <= FORMAT_VERSION:
            return decode(stored)
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or is no report of this package ({error!r}). Score the cases again."
        ) from None
    raise InputError(f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade it.")
