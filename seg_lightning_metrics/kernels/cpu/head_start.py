"""Compiling a slow kernel in a second process, while this one compiles the others.

Numba compiles only one function at a time in a process. The machine code comes back through the cache on disk, so if
the second process fails, this one finds nothing there and compiles the kernel itself.
"""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, Popen

from .compiling import is_missing_from_disk
from .runtime import share_of_cores


class HeadStart:
    """`example` is a function at the top of a module, which calls the kernel with the usual types."""

    def __init__(self, kernel: Callable[..., object], example: Callable[[], object]) -> None:
        self._kernel = kernel
        self._example = example
        self._first_call = threading.Lock()  # it is taken once, and never given back
        self._process: Popen[bytes] | None = None

    def start(self) -> None:
        if not self._first_call.acquire(blocking=False):
            return
        is_python = sys.executable and not getattr(sys, "frozen", False)  # else it would start the user's program
        if is_python and share_of_cores() > 1 and is_missing_from_disk(self._kernel):
            with suppress(OSError):
                self._process = Popen(self._command(), stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
                atexit.register(_stop, self._process)

    def wait(self) -> None:
        if self._process:
            self._process.wait()

    def _command(self) -> list[str]:
        """The process imports from the same folders as this one."""
        name = self._example.__name__
        program = f"import sys; sys.path[:] = sys.argv[1:]; from {self._example.__module__} import {name}; {name}()"
        return [sys.executable, "-c", program, *map(str, sys.path)]


def _stop(process: Popen[bytes]) -> None:
    """After an error in the input, nobody has waited for it."""
    process.kill()
    process.wait()
