"""Print the CPU tables, or those named."""

import argparse
import warnings

import torch

from seg_lightning_metrics.kernels.cpu.runtime import threads

from . import engine, interfaces
from .workloads import DATA

TABLES = [engine.headline, engine.further, engine.counts, engine.auc, engine.deepmind, engine.lesions, engine.forms]
TABLES += [engine.growth, interfaces.files, interfaces.callback, interfaces.reports, interfaces.start_up]

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(names := [table.__name__ for table in TABLES]))
chosen = parser.parse_args().tables or names
if unknown := set(chosen) - set(names):
    parser.error(f"there is no table {unknown.pop()}")
torch.set_num_threads(threads())
warnings.simplefilter("ignore", DeprecationWarning)
print(f"{threads()} threads, on {'real' if DATA else 'generated'} cases.")
for table in TABLES:
    if table.__name__ in chosen:
        table()
