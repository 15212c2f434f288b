"""Work in a new process, beside release 0.1.0: the first call and the command."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from .interfaces import write_folders
from .release import FOLDER, both_packages, same_scalars
from .timing import against, best_of_each, heading, row, times
from .workloads import brain_mets

_FIRST_CALL = """
import json, numpy as np
from {package} import evaluate
logits = np.random.default_rng(0).normal(size=(1, 3, 20, 40, 50)).astype(np.float32)
target = np.zeros((1, 20, 40, 50), int)
target[0, 2:9, 4:15, 5:20] = 1
target[0, 10:18, 22:35, 30:45] = 2
print(json.dumps(evaluate(logits, target).scalars))
"""


def _python(*arguments, **variables):
    """What a new Python process prints. It can import both packages."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(FOLDER)]))
    environment = os.environ | {"PYTHONPATH": path} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True).stdout


def first_call():
    heading("Import and first call, with the default metrics from logits, s", "Kernels", "Ours", "0.1.0", "Share")
    with tempfile.TemporaryDirectory() as cache:
        for is_cached in (False, True):
            seconds = []
            found = []
            for package in both_packages():
                start = time.perf_counter()
                printed = _python("-c", _FIRST_CALL.format(package=package.__name__), NUMBA_CACHE_DIR=cache)
                seconds.append(time.perf_counter() - start)
                found.append(json.loads(printed))
            same_scalars(*found)
            share = seconds[0] / seconds[1]
            if is_cached:
                row("from the cache", *seconds, times(share))
            else:
                row("compiled, as on a new machine", *seconds, against(share, at_most=0.75))


def command():
    heading(
        "The command on one 155×240×240 pair, with its page, ms", "Options", "Ours", "0.1.0", "Share", "Preset adds"
    )
    with tempfile.TemporaryDirectory() as scratch:
        root = write_folders(Path(scratch), brain_mets("00217", (155, 240, 240)), 1)

        def evaluate(package, flags):
            out = root / "_".join([package.__name__, *flags])
            _python("-m", package.__name__, "evaluate", root / "prediction", root / "reference", "--out", out, *flags)
            return out

        plain = None
        for flags in [(), ("--preset", "brats2023-met"), ("--preset", "kits23")]:
            (own, old), folders = best_of_each([partial(evaluate, package, flags) for package in both_packages()])
            reports = (package.Report.load(out) for package, out in zip(both_packages(), folders, strict=True))
            same_scalars(*(report.scalars for report in reports))
            added = against(100 * (own / plain - 1), at_most=20, unit="%") if plain else "–"
            row(" ".join(flags) or "none", own, old, against(own / old, at_most=0.5), added)
            plain = plain or own
        helps = [partial(_python, "-m", package.__name__, "--help") for package in both_packages()]
        (own, old), _ = best_of_each(helps)
        row("--help alone", own, old, times(own / old), "–")
