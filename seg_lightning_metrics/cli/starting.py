"""A quick start. On one pair of files, the command spends most of its time importing libraries."""

from __future__ import annotations

import atexit
import gc
import sys
from importlib import import_module

# A library, and a large one that it tries to import for features that scoring never uses.
_NOT_NEEDED_BY = {"nibabel": "pydicom", "numba.np.arraymath": "scipy.linalg.cython_blas"}


def import_for_scoring() -> None:
    """Import what scoring needs, quickly. Call this only in a process that ends with the command.

    Modules live as long as the process does, so the garbage collector need not search them, now or at the exit.
    """
    gc.disable()
    for library, unused in _NOT_NEEDED_BY.items():
        _import_without(library, unused)
    import_module("..files.file_evaluation", __package__)
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)


def _import_without(library: str, unused: str) -> None:
    """Import `library` as if `unused` were not installed. Other code can still import `unused` later."""
    if unused in sys.modules:
        return
    sys.modules[unused] = None  # type: ignore[assignment]
    try:
        import_module(library)
    finally:
        del sys.modules[unused]
