"""The decorators that compile kernels and their helpers with Numba.

Python calls a kernel, and a kernel calls helpers. A lean function makes and returns no array. Numba then counts no
references, so the function compiles and runs faster.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import NoReturn

import numba
from numba.extending import register_jitable

from ....errors import InputError

logger = logging.getLogger("seg_lightning_metrics")

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}
_LEAN_OPTIONS = _OPTIONS | {"_nrt": False}  # as the documentation of `register_jitable` spells it


def helper[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    return register_jitable(**_OPTIONS)(function)


def lean_helper[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    return register_jitable(**_LEAN_OPTIONS)(function)


def inlined[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A lean helper that is copied into its callers, so that lanes stay in registers."""
    return register_jitable(forceinline=True, **_LEAN_OPTIONS)(function)


def step[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A part of one kernel that calls large helpers. Numba pastes it into the kernel before compiling.

    That saves time, because each function optimises all the helpers below it once more.
    """
    return numba.njit(inline="always")(function)


def kernel[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    return _compiled(function, _OPTIONS)


def lean_kernel[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A lean kernel can call only lean helpers."""
    return _compiled(function, _LEAN_OPTIONS)


def _compiled[**Arguments, Result](
    function: Callable[Arguments, Result], options: Mapping[str, object]
) -> Callable[Arguments, Result]:
    if numba.config.DISABLE_JIT:
        return _refuse_to_run
    compiled = numba.njit(nogil=True, **options)(function)
    try:
        from .disk_cache import DiskCache

        compiled._cache = DiskCache(function)
    except Exception as error:  # no folder can be written, or Numba's private classes have changed
        logger.debug("The kernel %s is not kept on disk: %r", function.__name__, error)
    return compiled


def _refuse_to_run(*arguments: object, **keywords: object) -> NoReturn:
    """The kernels use machine operations that Python does not have."""
    raise InputError("NUMBA_DISABLE_JIT is set, but scoring needs Numba's compiler. Unset that environment variable.")
