"""A report as one HTML file that needs no network."""

from __future__ import annotations

import base64
import io
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from PIL.Image import Image

from ...options.settings import ALL_CASES
from ..figures.drawing import picture_caption, picture_image
from ..report_data import ReportData
from ..text import remarks, tabulation
from ..text.highlights import highlights
from ..text.methods import methods
from ..text.mix_ups import mix_ups
from ..text.status import Status, outliers, statuses
from ..text.words import counted
from . import page_tables
from .case_rows import columns_of, pictures_in_turn, shown_rows

MOST_ROWS = 5000  # of a table that is written out in a page; more would make a browser slow
_MOST_BYTES = 19_000_000
_MOST_BYTES_WITH_ALL_PICTURES = 200_000_000
_MOST_MIX_UPS = 20
_SOURCES = {"prediction": "Prediction", "reference": "Reference", "spacing": "Spacing", "case_id": "Ids"}
_SECTIONS = {  # by the start of a figure's name
    "sensitivity_by_size": "Lesions",
    "froc": "Lesions",
    "lesion_pr": "Lesions",
    "case_roc": "Lesions",
    "spread": "Spread over cases",
    "roc": "Curves of the voxels",
    "pr": "Curves of the voxels",
    "reliability": "Curves of the voxels",
    "dice_threshold": "Curves of the voxels",
    "confusion": "Confusion",
    "agreement": "Agreement of volumes",
}


def needs_figures(report: ReportData) -> bool:
    """For one case without curves, the page's tables hold every number that a figure would."""
    return len(report.results.cases) > 1 or bool(report.curves)


def page_of(report: ReportData, figures: Mapping[str, Image], folder: Path | None = None) -> str:
    """The page takes its title from the `folder` in which it is saved."""
    results = report.results
    by_metric = outliers(results)
    status = statuses(results, by_metric)
    rows = shown_rows(report, status)
    columns = columns_of(report, status, rows)
    sections = _by_section(figures)
    confused = mix_ups(results)
    paragraph = " ".join(methods(report))
    data = {
        "columns": columns,
        "faults": [kind.word for kind in Status if kind < Status.FOUND],
        "emptyStatuses": [kind.word for kind in Status if kind > Status.FOUND],
        "copies": _copies(report) | {"methods": paragraph},
    }
    most_bytes = _MOST_BYTES_WITH_ALL_PICTURES if results.worst_cases == ALL_CASES else _MOST_BYTES
    taken = len(htmlsafe_json_dumps(data)) + sum(len(url) for group in sections.values() for _, url in group)
    data["pictures"] = _pictures(report, rows, most_bytes - taken)
    return template("page.html").render(
        name=folder.resolve().name if folder else "",
        scored=remarks.what_was_scored(report),
        sources={title: report.sources[part] for part, title in _SOURCES.items() if report.sources.get(part)},
        on_failures=remarks.on_failures(report),
        causes=remarks.causes(report),
        highlights=highlights(report, status, by_metric),
        notes=report.notes,
        has_pictures=bool(results.pictures),
        summary=page_tables.summary(report),
        has_intervals=len(results.cases) > 1,
        pooled=[name for name, metric in results.metrics.items() if metric.pooled],
        on_intervals=remarks.on_intervals(report),
        columns=columns,
        some_rows=f"{len(rows):,} of the {status.size:,}" if len(rows) < status.size else "",
        figures=sections,
        lesions_by_size=[] if "sensitivity_by_size" in figures else page_tables.lesions_by_size(report),
        mix_ups=page_tables.confusion(confused[:_MOST_MIX_UPS]) if confused else [],
        more_mix_ups=counted(len(confused) - _MOST_MIX_UPS, "pair") if len(confused) > _MOST_MIX_UPS else "",
        agreement=page_tables.agreement(report) if "agreement" in figures else [],
        methods=paragraph,
        data=htmlsafe_json_dumps(data, separators=(",", ":")),
    )


def template(name: str) -> jinja2.Template:
    return jinja2.Environment(loader=jinja2.PackageLoader(__name__, ""), autoescape=True).get_template(name)


def png_of(image: Image) -> bytes:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=2)
    return png.getvalue()


def data_url(image: Image) -> str:
    return "data:image/png;base64," + base64.b64encode(png_of(image)).decode()


def _by_section(figures: Mapping[str, Image]) -> dict[str, list[tuple[str, str]]]:
    """The alt text and the address of each figure."""
    sections = defaultdict(list)
    for start, section in _SECTIONS.items():
        for name, image in figures.items():
            if name.startswith(start):
                sections[section].append((image.info["description"], data_url(image)))
    return dict(sections)


def _pictures(report: ReportData, rows: np.ndarray, room: int) -> dict[int, dict[str, str]]:
    """The `url` and `caption` of each picture, by its place in `rows`. After `room` bytes, entries are empty."""
    unit = str(report.protocol["unit"])
    entries: dict[int, dict[str, str]] = {}
    for place, picture in pictures_in_turn(report, rows).items():
        entries[place] = {}
        if room > 0:
            entries[place]["url"] = data_url(picture_image(picture, unit))
            entries[place]["caption"] = picture_caption(picture, unit)
            room -= sum(map(len, entries[place].values()))
    return entries


def _copies(report: ReportData) -> dict[str, str]:
    table = tabulation.report_table(report, intervals=True)
    notes = remarks.footnotes(report, intervals=True)
    return {"latex": tabulation.latex(table, notes), "markdown": tabulation.markdown(table, notes=notes)}
