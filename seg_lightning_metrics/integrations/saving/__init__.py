"""Saves the predictions that were scored, as a file for each case."""

from __future__ import annotations

import itertools
import posixpath
import re
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from ...engine.results import Results
from ...errors import InputError
from ...files.case_names import is_image
from ...files.volume import Grid
from ...inputs.case_batch import CaseBatch
from ...inputs.space.image_metadata import ImageMetadata
from ..file_systems import exists, files_in, move_file, write_files
from .label_arrays import label_arrays
from .writers import Origin, write_labels

_MARKER = ".seg_metrics_predictions"  # only in a folder that has this file are other files ever moved
_LONGEST_NAME = 200  # bytes; most file systems allow 255


class PredictionSaver:
    """Writes drafts while the cases are scored, and names them at the end.

    Only at the end are the repeats known, and the name of each case in the report.

    Args:
        folder: It may be remote, and must have been through `claim_folder`.
        postprocessed: Whether the classes were changed one by one, so that regions may no longer fit a label map.
    """

    def __init__(self, folder: str, postprocessed: bool) -> None:
        self.folder = folder
        self.postprocessed = postprocessed
        self._origins: dict[int, Origin] = {}
        self._drafts = tempfile.TemporaryDirectory(prefix="seg-metrics-")
        self._failure: OSError | None = None

    def note_origin(self, order: int, metadata: ImageMetadata, file_grid: Grid | None) -> None:
        """Note where a case lies in space, for its file. Call this before the case is scored."""
        self._origins[order] = Origin(metadata, file_grid)

    def write_drafts(self, batch: CaseBatch) -> list[str | None]:
        """Returns the name of each case's draft."""
        names: list[str | None] = []
        for row, array in enumerate(label_arrays(batch, self.postprocessed)):
            origin = self._origins.get(batch.cases.order[row], Origin())  # not removed: a case may be scored again
            stem = Path(self._drafts.name, uuid.uuid4().hex)
            try:
                names.append(write_labels(array, stem, origin, batch.geometry, row).name)
            except OSError as error:  # the scores are still worth having
                self._failure = error
                names.append(None)
        return names

    def finish(self, results: Results) -> list[str]:
        """Put this process's files into the folder, and return their paths."""
        written = []
        with self._drafts:
            for name, draft in zip(file_names(results.cases), results.drafts, strict=True):
                source = Path(self._drafts.name, str(draft))
                if source.exists():
                    file_name = name + "".join(source.suffixes)
                    set_aside([f"{self.folder}/{file_name}"])
                    write_files(self.folder, {file_name: source.read_bytes()})
                    written.append(f"{self.folder}/{file_name}")
        if self._failure:
            raise self._failure
        return written


def claim_folder(folder: str) -> None:
    """A folder with images from elsewhere is refused, because they may be the references."""
    names = files_in(folder)
    if _MARKER in names:
        return
    if any(is_image(PurePath(name)) for name in names):
        raise InputError(f"{folder} already holds other images. Give `save_predictions` a new or an empty folder.")
    write_files(folder, {_MARKER: b""})


def set_aside(files: Iterable[str]) -> None:
    """Move earlier predictions to `.earlier/<number>`. Scoring a folder does not look into hidden folders."""
    for file in filter(exists, files):
        folder, name = posixpath.split(file)
        places = (f"{folder}/.earlier/{number}/{name}" for number in itertools.count(1))
        move_file(file, next(place for place in places if not exists(place)))


def file_names(ids: Sequence[str]) -> list[str]:
    """Names that stay inside a folder, and differ even where the file system ignores upper and lower case."""
    names = [_safe_name(case_id) for case_id in ids]
    taken: set[str] = set()
    unchanged_first = sorted(range(len(ids)), key=lambda row: names[row] != ids[row])
    for row in unchanged_first:
        candidates = itertools.chain([names[row]], (f"{names[row]}#{number}" for number in itertools.count(2)))
        names[row] = next(name for name in candidates if name.casefold() not in taken)
        taken.add(names[row].casefold())
    return names


def _safe_name(case_id: str) -> str:
    name = re.sub(r'[/\\:*?"<>|\x00-\x1f]|^\.', "_", case_id) or "_"
    encoded = name.encode(errors="replace")
    if len(encoded) <= _LONGEST_NAME:
        return name
    return f"{encoded[:_LONGEST_NAME].decode(errors='ignore')}_{zlib.crc32(encoded):08x}"
