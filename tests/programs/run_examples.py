"""Runs every example in one set of processes, as starting them takes longer than the examples do."""

import os
import pickle
import runpy
import sys
from pathlib import Path

import torch

from seg_lightning_metrics.engine.processes import close_group

examples = Path(sys.argv[1])
out = Path(sys.argv[2])
sys.path.insert(0, str(examples))
reports = {}
for script in sorted(examples.glob("*.py"), key=lambda path: path.stem in ("monai_bundle", "plain_pytorch")):
    if script.stem != "toy":
        names = runpy.run_path(str(script), run_name="__main__")
        reports[script.stem] = names["callback"].report if "callback" in names else names["report"]
(out / f"rank{os.environ.get('RANK', 0)}.pickle").write_bytes(pickle.dumps(reports))
if torch.distributed.is_initialized():
    close_group()
