"""Sharing the work of kernels among threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

_MOST_THREADS = 8  # with more, the speed of memory is the limit
_MOST_RANKS_ON_A_NODE = 8  # assumed where the launcher gives only the total


class _ThreadState(threading.local):
    in_task = False  # whether this thread is already one of several that share the cores


_this_thread = _ThreadState()


@cache
def _usable_cores() -> int:
    """The cores that this process's affinity and its container's quota allow."""
    from joblib import cpu_count

    return cpu_count()


def threads() -> int:
    """The threads that this call may use: one inside a task, otherwise this process's share of the cores."""
    if _this_thread.in_task:
        return 1
    if wanted := os.environ.get("SEG_METRICS_THREADS"):
        return max(1, int(wanted))
    cores = _usable_cores()
    cores_of_task = os.environ.get("SLURM_CPUS_PER_TASK")
    if cores_of_task:
        cores = min(cores, int(cores_of_task))
    if local_ranks := os.environ.get("LOCAL_WORLD_SIZE"):
        ranks = int(local_ranks)
    elif cores_of_task and int(os.environ.get("SLURM_NTASKS") or 1) > 1:  # each rank is a task, with its own cores
        ranks = 1
    else:
        ranks = min(int(os.environ.get("WORLD_SIZE") or 1), _MOST_RANKS_ON_A_NODE)
    return max(1, min(cores // ranks, _MOST_THREADS))


@contextmanager
def alone() -> Iterator[None]:
    """Keep kernels on the calling thread, because other threads already use the other cores."""
    before = _this_thread.in_task
    _this_thread.in_task = True
    try:
        yield
    finally:
        _this_thread.in_task = before


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(64, thread_name_prefix="seg-metrics")  # threads start only when needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)  # a forked child has none of the threads


def map_threads[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], parallel: bool = True
) -> list[Result]:
    """`work(task)` for each task, in this thread and in others. Numba's own threads are unsafe with forked workers."""
    count = min(threads(), len(tasks)) if parallel and len(tasks) > 1 else 1
    if count < 2:
        return [work(task) for task in tasks]
    results: dict[int, Result] = {}
    waiting = iter(range(len(tasks)))

    def take_tasks() -> None:
        with alone():
            for index in waiting:
                results[index] = work(tasks[index])

    others = [_executor().submit(take_tasks) for _ in range(count - 1)]
    take_tasks()
    for other in others:
        if not other.cancel():
            other.result()
    return [results[index] for index in range(len(tasks))]


def even_ranges(total: int, count: int) -> list[tuple[int, int]]:
    """The (start, end) of at most `count` ranges of about equal length that cover `range(total)`."""
    count = max(1, min(count, total))
    return [(total * index // count, total * (index + 1) // count) for index in range(count)]
