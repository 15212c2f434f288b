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

from ...report.safe_names import key_names
from ..file_systems import exists, files_in, locate, move_file, read_files, remove_file, write_files

if TYPE_CHECKING:
    from pytorch_lightning import Trainer
    from pytorch_lightning.loggers import Logger

    from ...report.report import Report

_LONGEST_RUN_NAME = 60  # characters, of up to 4 bytes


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
def writing_to(folder: str) -> Iterator[str]:
    """Gives a local folder. Afterwards its files are copied to `folder`."""
    with tempfile.TemporaryDirectory() as draft:
        yield draft
        write_files(folder, read_files(draft))


def save_report(folder: str, name: str, report: Report) -> str:
    """Save it in `reports/<name>`, and return that path. A report that was there is kept in `reports/earlier`."""
    with tempfile.TemporaryDirectory() as parent:
        draft = report.save(Path(parent, _run_name(folder, name)))  # the page shows its folder's name
        new = read_files(str(draft))
    target = f"{folder}/reports/{name}"
    old = read_files(target)  # a subfolder holds the report of another loader or callback, and stays
    if old:
        places = (f"{folder}/reports/earlier/{number}/{name}" for number in itertools.count(1))
        write_files(next(place for place in places if not files_in(place)), old)
    write_files(target, new)
    for file in old.keys() - new.keys():
        remove_file(f"{target}/{file}")
    return target


def save_text(folder: str, name: str, text: str) -> None:
    """If the file exists with another text, that is kept with a number, as in `config-1.yaml`."""
    system, root = locate(folder)
    content = text.encode()
    if exists(f"{folder}/{name}") and system.cat_file(f"{root}/{name}") != content:
        stem, ending = posixpath.splitext(name)
        places = (f"{folder}/{stem}-{number}{ending}" for number in itertools.count(1))
        move_file(f"{folder}/{name}", next(place for place in places if not exists(place)))
    write_files(folder, {name: content})


def shortened(name: str, most: int) -> str:
    """At most `most` characters. A checksum keeps shortened names apart."""
    if len(name) <= most:
        return name
    checksum = f"_{zlib.crc32(name.encode()):08x}"
    return name[: most - len(checksum)] + checksum


def _run_name(folder: str, name: str) -> str:
    """Such as "lightning_logs, version_0, test"."""
    _, path = locate(folder)
    parts = [*path.strip("/").split("/")[-2:], *name.split("/")]
    return shortened(", ".join(parts), _LONGEST_RUN_NAME)


def _default_folder(trainer: Trainer) -> str:
    return f"{trainer.default_root_dir}/seg_metrics"
