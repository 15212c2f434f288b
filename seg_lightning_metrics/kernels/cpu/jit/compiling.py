"""Compiling kernels with Numba, and keeping their machine code on disk.

Numba's own cache notices a change only in a kernel's own file, although the machine code also holds helpers and
constants from other files. It also raises an error on a full disk, and trusts a damaged file. The cache here avoids
all three.

The first call on a machine waits for the compiler, so kernels and helpers are also compiled with less work than usual.
"""

from __future__ import annotations

import gc
import hashlib
import logging
import pickle
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import numba
import numpy as np
from llvmlite.binding import Linkage
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.serialize import dumps

Whole = int | np.int64  # the same type in a kernel

logger = logging.getLogger("seg_lightning_metrics")


@cache
def _source_digest() -> bytes:
    """A digest of Numba's version and of every file whose code or constants can be in a kernel."""
    folder = Path(__file__).parents[1]
    if not (folder / "__init__.py").is_file():
        raise RuntimeError("The sources of the kernels are not plain files.")
    digest = hashlib.sha256(numba.__version__.encode())
    for path in [*sorted(folder.parent.glob("*.py")), *sorted(folder.rglob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.digest()


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(_source_digest() + key.encode() + code).digest()


class _CheckedFiles(IndexDataCacheFile):
    """One kernel's files, in which each piece of machine code proves what it was compiled from.

    The index is not enough. Numba writes it before the code and without a lock, so after a failed write, or a race
    between two processes, it points to old code or to code for other argument types.
    """

    def load(self, key: object) -> object:
        entry = super().load(repr(key))
        if entry is None:
            return None
        checksum, code = entry
        return pickle.loads(code) if checksum == _checksum(repr(key), code) else None

    def save(self, key: object, data: object) -> None:
        code = dumps(data)
        entry = _checksum(repr(key), code), code
        try:
            super().save(repr(key), entry)
        except OSError:
            raise
        except Exception:  # the index is damaged, so start a new one
            self.flush()
            super().save(repr(key), entry)


class _KernelCache(FunctionCache):
    """A cache that can only save time: after any failure, the kernel is compiled in memory."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        if not isinstance(vars(self).get("_cache_file"), IndexDataCacheFile):
            raise RuntimeError("This version of Numba keeps its cache in another way.")
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, _source_digest())

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception as error:
            logger.debug("Could not read a compiled kernel from %s: %r", self.cache_path, error)
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:
            logger.debug("Could not write a compiled kernel to %s: %r", self.cache_path, error)


class _HelperLibrary(JITCodeLibrary):
    """The code of a helper, which is only linked into its callers.

    Numba would optimise it and make machine code of it, and do both again in each caller up to the kernel.
    """

    def _optimize_final_module(self) -> None:
        if "_shared_module" not in vars(self):  # this version of Numba links in another way
            super()._optimize_final_module()
            return
        self._shared_module = self._final_module.clone()
        for shared, own in zip(self._shared_module.functions, self._final_module.functions, strict=True):
            if not own.is_declaration:
                own.linkage = Linkage.available_externally  # for which LLVM makes no machine code
                if shared.linkage == Linkage.external:
                    shared.linkage = Linkage.linkonce_odr


class _HelperCompiler(Compiler):
    def define_pipelines(self) -> object:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), "helper")
        return super().define_pipelines()


class _KernelCompiler(Compiler):
    def compile_extra(self, function: Callable[..., object]) -> object:
        """Compiling makes millions of objects. Each search for garbage among them would also go through all others."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


_FLAGS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_HELPER_FLAGS = _FLAGS | {"pipeline_class": _HelperCompiler, "no_cpython_wrapper": True}
_KERNEL_FLAGS = _FLAGS | {"pipeline_class": _KernelCompiler}
_LEAN_FLAGS = {"_nrt": False, "no_rewrites": True}


def helper[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function that only kernels call. Calling it from Python would crash."""
    return numba.njit(**_HELPER_FLAGS)(function)


def lean_helper[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A helper that makes and returns no array. It counts no references, so it compiles and runs faster."""
    return numba.njit(**_HELPER_FLAGS, **_LEAN_FLAGS)(function)


def inlined[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A lean helper that is copied into its callers, so that lanes stay in registers."""
    return numba.njit(forceinline=True, **_HELPER_FLAGS, **_LEAN_FLAGS)(function)


def kernel[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function that Python calls, and keep the machine code on disk if that is possible."""
    return _kept_on_disk(function, _KERNEL_FLAGS)


def lean_kernel[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A kernel that makes and returns no array, and calls only lean helpers."""
    return _kept_on_disk(function, _KERNEL_FLAGS | _LEAN_FLAGS)


def _kept_on_disk[**Arguments, Result](
    function: Callable[Arguments, Result], flags: Mapping[str, object]
) -> Callable[Arguments, Result]:
    compiled = numba.njit(**flags)(function)
    try:
        compiled._cache = _KernelCache(function)
    except Exception as error:  # usually because neither the install nor the home folder can be written
        logger.debug("The kernel %s is not kept on disk: %r", function.__name__, error)
    return compiled
