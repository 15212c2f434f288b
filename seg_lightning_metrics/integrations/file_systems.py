"""Files in a local or a remote folder. Their names are taken as they are.

fsspec's `put`, `copy`, `mv` and `rm` read a name such as `channels=[16,32]` as a pattern, so none is used here.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from ..report.writing import write_together


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    """The file system, and the path in it. fsspec would cut a local path at `::`."""
    if "://" in url:
        return url_to_fs(url)
    return LocalFileSystem(), LocalFileSystem._strip_protocol(url)


def exists(file: str) -> bool:
    system, path = locate(file)
    return system.exists(path)


def files_in(folder: str) -> list[str]:
    """The names of the folder's files, without its subfolders."""
    system, path = locate(folder)
    return [posixpath.basename(file) for file in system.find(path, maxdepth=1)]


def read_files(folder: str) -> dict[str, bytes]:
    system, path = locate(folder)
    return {name: system.cat_file(f"{path}/{name}") for name in files_in(folder)}


def write_files(folder: str, contents: Mapping[str, bytes]) -> None:
    """Each file is replaced in one step. An object store, such as S3, does that by itself."""
    system, path = locate(folder)
    if isinstance(system, LocalFileSystem):
        write_together({Path(path, name): content for name, content in contents.items()})
        return
    system.makedirs(path, exist_ok=True)
    for name, content in contents.items():
        system.pipe_file(f"{path}/{name}", content)


def remove_file(file: str) -> None:
    system, path = locate(file)
    system.rm_file(path)


def move_file(file: str, target: str) -> None:
    """Move a file within one file system."""
    system, path = locate(file)
    _, target_path = locate(target)
    system.makedirs(posixpath.dirname(target_path), exist_ok=True)
    if isinstance(system, LocalFileSystem):
        os.replace(path, target_path)
        return
    system.pipe_file(target_path, system.cat_file(path))
    system.rm_file(path)
