"""The folder of a run's logs, which may be remote. Nothing that is already in it gets lost."""

from __future__ import annotations

import itertools
import posixpath
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fsspec.core import url_to_fs

from ...report.names import key_names

if TYPE_CHECKING:
    from pytorch_lightning import Trainer
    from pytorch_lightning.loggers import Logger

    from ...report.report import Report

_LONGEST_RUN_NAME = 80


def folder_of_logger(trainer: Trainer, logger: Logger) -> str:
    """A logger that has no folder, such as MLflow's, gets one that is named after its run."""
    if logger.log_dir:
        return str(logger.log_dir)
    if logger.version is None:
        return _default_folder(trainer)
    (run,) = key_names((str(logger.version),), plain=True)
    return f"{_default_folder(trainer)}/{run}"


def log_folder(trainer: Trainer) -> str:
    """The folder of the first logger that has one. Only rank 0 knows it for certain."""
    if not trainer.loggers:
        return _default_folder(trainer)
    with_folder = [logger for logger in trainer.loggers if logger.log_dir]
    return folder_of_logger(trainer, (with_folder or trainer.loggers)[0])


@contextmanager
def writing_to(folder: str, name: str = "draft") -> Iterator[str]:
    """Gives a local folder with that `name`. Afterwards its files are copied to `folder`."""
    with tempfile.TemporaryDirectory() as parent:
        draft = Path(parent, name)
        draft.mkdir()
        yield str(draft)
        system, path = url_to_fs(folder)
        system.makedirs(path, exist_ok=True)
        system.put(f"{draft}/", path, recursive=True)


def save_report(folder: str, name: str, report: Report) -> str:
    """Save it in `reports/<name>`, and return that path. A report that was there moves to `reports/earlier`."""
    with writing_to(f"{folder}/reports/{name}", _run_name(folder, name)) as draft:  # the page shows its folder's name
        report.save(draft)
        system, reports = url_to_fs(f"{folder}/reports")
        # Only the files move, because a subfolder holds the report of another loader or callback.
        files = system.find(f"{reports}/{name}", maxdepth=1)
        if files:
            places = (f"{reports}/earlier/{number}/{name}" for number in itertools.count(1))
            free = next(place for place in places if not system.find(place, maxdepth=1))
            system.makedirs(free, exist_ok=True)
            for file in files:
                system.mv(file, f"{free}/{posixpath.basename(file)}")
    return f"{folder}/reports/{name}"


def save_text(folder: str, name: str, text: str) -> None:
    """If the file exists with another text, that is kept with a number, as in `config-1.yaml`."""
    system, root = url_to_fs(folder)
    path = f"{root}/{name}"
    if system.exists(path) and system.cat_file(path) != text.encode():
        stem, ending = posixpath.splitext(path)
        places = (f"{stem}-{number}{ending}" for number in itertools.count(1))
        system.mv(path, next(place for place in places if not system.exists(place)))
    system.makedirs(root, exist_ok=True)
    system.pipe_file(path, text.encode())


def shortened(name: str, most: int) -> str:
    """At most `most` characters. A checksum keeps shortened names apart."""
    if len(name) <= most:
        return name
    checksum = f"_{zlib.crc32(name.encode()):08x}"
    return name[: most - len(checksum)] + checksum


def _run_name(folder: str, name: str) -> str:
    """Such as "lightning_logs, version_0, test"."""
    _, path = url_to_fs(folder)
    parts = [*path.strip("/").split("/")[-2:], *name.split("/")]
    return shortened(", ".join(parts), _LONGEST_RUN_NAME)


def _default_folder(trainer: Trainer) -> str:
    return f"{trainer.default_root_dir}/seg_metrics"
