"""Clocks, memory and tables."""

import ctypes
import math
import re
import time
from pathlib import Path

import numpy as np


def best_of(work, seconds=0.7, wait=lambda: None):
    """The least time in ms after a warm-up, and the result. A warm-up of over 3 s is the only run."""
    times = []
    start = time.perf_counter()
    while len(times) < 4 or (time.perf_counter() - start < seconds + times[0] and len(times) < 300):
        wait()
        before = time.perf_counter()
        result = work()
        wait()
        times.append(time.perf_counter() - before)
        if (len(times) > 1 and times[-1] > 1) or (getattr(work, "needs_no_warm_up", False) and times[0] > 3):
            break
    return 1000 * min(times), result


def _one_turn(work):
    """The least time in ms of the calls that fit into a moment. There is at least one."""
    time.sleep(0.01)  # torch's threads spin for a while after their work
    start = time.perf_counter()
    least = math.inf
    while least == math.inf or time.perf_counter() - start < 0.04:
        before = time.perf_counter()
        work()
        least = min(least, time.perf_counter() - before)
    return 1000 * least


def best_of_each(works, seconds=3.0):
    """Each work's least time in ms after a warm-up, and its result. They take turns, so that drift hits all alike."""
    results = [work() for work in works]
    least = [math.inf] * len(works)
    start = time.perf_counter()
    turns = 0
    while turns < 2 or time.perf_counter() - start < seconds:
        turns += 1
        for index, work in enumerate(works):
            least[index] = min(least[index], _one_turn(work))
    return least, results


def peak_bytes(work):
    """How far the resident memory rises. Linux only."""

    def status(field):
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (OSError, AttributeError):
        return math.nan
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


def one_read(*arrays):
    """The time for one thread to look at every byte."""
    words = [array.ravel("K").view(np.uint8) for array in arrays]
    return best_of(lambda: [values.max() for values in words], 0.2)[0]


def short(value):
    if isinstance(value, str):
        return value
    return "–" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def heading(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|---{'|--:' * (len(columns) - 1)}|", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(short, cells))} |", flush=True)


def times(ratio):
    return f"{short(ratio)}×"


def against(value, at_most=None, at_least=None, unit="×"):
    """A measured ratio beside its target."""
    target = f"≥ {at_least}" if at_most is None else f"≤ {at_most}"
    is_met = value >= at_least if at_most is None else value <= at_most
    return f"{short(value)}{unit} ({target}{'' if is_met else ', missed'})"


def agree(ours, theirs, error=1e-5):
    """Where the peer gives a finite value, it is ours."""
    ours = np.ravel(ours)
    theirs = np.ravel(np.asarray(theirs.cpu() if hasattr(theirs, "cpu") else theirs))
    finite = np.isfinite(theirs)
    assert finite.any(), "the peer gave no value"
    np.testing.assert_allclose(ours[finite], theirs[finite], rtol=error, atol=error)
