"""Doing work again on the CPU back end, after the CUDA back end has failed."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from ..errors import InputError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger("seg_lightning_metrics")


@dataclass
class _Attempt:
    device: torch.device | None = None  # the GPU that the work has asked for
    has_failed: bool = False


_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)
_given_up: set[torch.device] = set()


def falling_back_to_cpu[T](work: Callable[[], T]) -> T:
    """The result of `work`. If `work` fails on a GPU that backend="auto" chose, `work` is repeated on the CPU.

    So `work` must keep nothing until it has succeeded, and its result must need no more work from the GPU.
    """
    if _attempt.get():  # the outer call will repeat all of its work
        return work()
    attempt = _Attempt()
    token = _attempt.set(attempt)
    try:
        return _with_second_try(work, attempt)
    finally:
        _attempt.reset(token)


def _with_second_try[T](work: Callable[[], T], attempt: _Attempt) -> T:
    try:
        return work()
    except Exception as error:
        if attempt.device is None or isinstance(error, InputError):
            raise
        is_lasting = not is_out_of_memory(error)
        problem = in_one_line(error)

    # The traceback holds the failed attempt's GPU memory until the `except` block ends.
    attempt.has_failed = True
    result = work()  # if this fails too, the GPU was not the cause
    if is_lasting:
        give_up(attempt.device, problem)
    else:
        _warn_of_full_memory()
    return result


def ask_for(device: torch.device) -> bool:
    """Whether backend="auto" may use this GPU now. From here on, a failure of the current work counts as the GPU's."""
    if device in _given_up:
        return False
    attempt = _attempt.get() or _Attempt()
    attempt.device = device
    return not attempt.has_failed


def give_up(device: torch.device, problem: str) -> None:
    """From now on, backend="auto" scores this GPU's tensors on the CPU."""
    _given_up.add(device)
    logger.warning(
        "The CUDA kernels cannot run on this GPU (%s), so the CPU kernels are used. They are slower on large images. "
        "Set backend='cpu' to choose them without this message.",
        problem,
    )


@cache
def _warn_of_full_memory() -> None:
    logger.warning(
        "The GPU had too little free memory to score a batch, so the CPU kernels are used for each such batch. They "
        "are slower on large images. Set backend='cpu' to choose them without this message."
    )


def is_out_of_memory(error: Exception) -> bool:
    """torch's allocator has a class for this error. The driver and Triton say it only in their messages."""
    import torch

    return isinstance(error, torch.cuda.OutOfMemoryError) or "out of memory" in str(error)


def in_one_line(error: Exception) -> str:
    """A compiler's error starts with many lines of source, and the driver's ends with many lines of advice."""
    lines = str(error).strip().splitlines() or [""]
    cause = lines[0] if "CUDA error" in lines[0] else lines[-1]
    return f"{type(error).__name__}: {cause.rstrip('.')}"
