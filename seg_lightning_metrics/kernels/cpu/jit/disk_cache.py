"""Keeping the machine code of kernels on disk. This is the only module that uses Numba's private parts.

Numba's own cache notices a change only in a kernel's own file, although the machine code also holds helpers and
constants from other files. That cache also raises an error on a full disk, and trusts a damaged file.

Here each file starts with a checksum of the sources, the file's name and the code. Numba never reads these files
itself, so a change in Numba can turn the cache off, but cannot skip the check.
"""

from __future__ import annotations

import hashlib
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.codegen import Codegen
    from numba.core.compiler import CompileResult

logger = logging.getLogger("seg_lightning_metrics")


def _source_digest() -> bytes:
    """A digest of Numba's version and of every file whose code or constants can be in a kernel."""
    folder = Path(__file__).parents[1]
    if not (folder / "__init__.py").is_file():
        raise RuntimeError("The sources of the kernels are not plain files.")
    digest = hashlib.sha256(numba.__version__.encode())
    for path in [*sorted(folder.parent.glob("*.py")), *sorted(folder.rglob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.digest()


_SOURCES = _source_digest()  # taken at import, because an upgrade may replace the files while this process runs


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(_SOURCES + path.name.encode() + code).hexdigest().encode()


class DiskCache(NullCache):
    """The cache of one kernel. After any failure, the kernel is compiled in memory.

    The base class stores nothing. The two methods that Numba calls accept any arguments, in case Numba adds one.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._format = CompileResultCacheImpl(function)

    def load_overload(self, *arguments: object, **keywords: object) -> CompileResult | None:
        try:
            return self._load(*arguments, **keywords)
        except Exception as error:
            logger.debug("Could not read a compiled kernel: %r", error)
            return None

    def save_overload(self, *arguments: object, **keywords: object) -> None:
        try:
            self._save(*arguments, **keywords)
        except Exception as error:
            logger.debug("Could not write a compiled kernel: %r", error)

    def _load(self, signature: object, context: BaseContext) -> CompileResult | None:
        context.refresh()  # Numba's runtime must be ready before the code is linked
        path = self._path(signature, context.codegen())
        checksum, code = path.read_bytes().split(b"\n", 1)
        return self._format.rebuild(context, pickle.loads(code)) if checksum == _checksum(path, code) else None

    def _save(self, signature: object, compiled: CompileResult) -> None:
        if self._format.check_cachable(compiled):
            path = self._path(signature, compiled.codegen)
            code = dumps(self._format.reduce(compiled))
            path.write_bytes(_checksum(path, code) + b"\n" + code)

    def _path(self, signature: object, codegen: Codegen) -> Path:
        """A file for each kernel, Python version, CPU and tuple of argument types."""
        variant = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return Path(self._format.locator.get_cache_path(), f"{self._format.filename_base}.{variant}.nbc")
