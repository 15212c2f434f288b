"""Running kernels on this process's share of the cores."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from ..types import Array

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_THREADS = 8  # past this, memory is the limit
_LARGEST_KEPT_SCRATCH = 1 << 23  # words
_thread = threading.local()


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba would compile a kernel twice if only some of its input could be written."""
    view = array.view()
    view.flags.writeable = False
    return view


def on_host(array: Array) -> np.ndarray:
    """The values in C order, in a dtype that Numba reads."""
    if not isinstance(array, np.ndarray):
        is_half = array.is_floating_point() and array.element_size() < 4
        tensor = array.cpu().float() if is_half else array
        array = tensor.contiguous().cpu().numpy()
    if array.dtype == np.float16:
        return array.astype(np.float32, order="C")
    array = np.ascontiguousarray(array)
    return array.view(np.uint8) if array.dtype == np.bool_ else array


class scratch:
    """Zeroed memory, which the caller must leave zeroed. It is kept, because fresh pages are slow."""

    def __init__(self, words: int) -> None:
        self.words = words

    def __enter__(self) -> np.ndarray:
        kept = _thread.__dict__.pop("scratch", ())
        self.memory = kept if len(kept) >= self.words else np.zeros(self.words, np.int64)
        return self.memory[: self.words]

    def __exit__(self, fault: Any, *details: Any) -> None:
        if not fault and len(self.memory) <= _LARGEST_KEPT_SCRATCH:
            _thread.scratch = self.memory


def threads() -> int:
    """The threads that this call may use: one inside a task, else this rank's share of the cores."""
    if getattr(_thread, "busy", False):
        return 1
    if wanted := os.environ.get("SEG_METRICS_THREADS"):
        return max(1, int(wanted))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or min(int(os.environ.get("WORLD_SIZE") or 1), 8))
    return max(1, min(cores // ranks, _MOST_THREADS))


@contextmanager
def alone() -> Iterator[None]:
    """Keep kernels on the calling thread, which is already one of several."""
    before, _thread.busy = getattr(_thread, "busy", False), True
    try:
        yield
    finally:
        _thread.busy = before


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(64, thread_name_prefix="seg-metrics")  # threads start only when needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked child has none of the threads


def run(work: Callable[[Task], Result], tasks: Sequence[Task], parallel: bool = True) -> list[Result]:
    """Do the tasks in this thread and the pool's. Numba's own threads are unsafe beside forked workers."""
    if not parallel or len(tasks) < 2 or (count := min(threads(), len(tasks))) < 2:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = iter(range(len(tasks)))

    def drain() -> None:
        with alone():
            for index in waiting:
                results[index] = work(tasks[index])

    others = [_pool().submit(drain) for _ in range(count - 1)]
    drain()
    for other in others:
        if not other.cancel():
            other.result()
    return results


def pieces(total: int, count: int) -> list[tuple[int, int]]:
    """Cut `range(total)` into at most `count` even ranges."""
    count = max(1, min(count, total))
    return [(total * piece // count, total * (piece + 1) // count) for piece in range(count)]
