"""Print the CPU tables, or those named."""

import argparse
import sys
import time
import warnings

import torch

from seg_lightning_metrics.kernels.cpu.jit.threads import threads

from . import callback, engine, features, interfaces, logits, objects, shapes, starting
from .workloads import DATA

TABLES = {
    "logits": logits.logits,
    "few_classes": logits.few_classes,
    "collection": logits.collection,
    "auc": engine.auc,
    "headline": engine.headline,
    "further": engine.further,
    "counts": engine.counts,
    "deepmind": engine.deepmind,
    "lesions": engine.lesions,
    "objects": objects.table,
    "shapes": shapes.table,
    "cldice": engine.cldice,
    "forms": engine.forms,
    "growth": engine.growth,
    "features": features.table,
    "files": interfaces.files,
    "callback": callback.callback,
    "saving": interfaces.saving,
    "reports": interfaces.reports,
    "first_call": starting.first_call,
    "command": starting.command,
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
chosen = parser.parse_args().tables or list(TABLES)
if unknown := set(chosen) - set(TABLES):
    parser.error(f"there is no table {unknown.pop()}")
torch.set_num_threads(threads())
warnings.simplefilter("ignore", DeprecationWarning)
print(f"{threads()} threads, on {'real' if DATA else 'generated'} cases.")
for name in chosen:
    start = time.perf_counter()
    TABLES[name]()
    print(f"The table {name} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
