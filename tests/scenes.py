"""Cases of uneven quality, and a module that plays back their logits. Spawned processes import this too."""

import subprocess
import sys
from pathlib import Path

import brute
import lightning.pytorch as L
import torch

from seg_lightning_metrics import evaluate

ROOT = Path(__file__).parents[1]
PROGRAMS = ROOT / "tests" / "programs"
CLASSES = ["background", "liver", "tumour"]
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
BARE = QUIET | {"logger": False, "enable_checkpointing": False}


def cases(count=5, shape=(6, 10, 13)):
    made = []
    for index in range(count):
        target = brute.blobs(index, shape)
        logits = brute.noisy_logits(index, target[None], signal=1 + index % 5)[0]
        spacing = torch.tensor([2.5, 0.7 + index / 10, 0.9][-len(shape) :], dtype=torch.float64)
        made.append({"image": torch.tensor(logits), "label": torch.tensor(target).long()[None], "spacing": spacing})
    return made


def expected(items, **options):
    pred, target, spacing = (torch.stack([item[key] for item in items]) for key in ("image", "label", "spacing"))
    ids = [item["case_id"] for item in items] if "case_id" in items[0] else None
    return evaluate(pred, target, case_id=ids, **{"spacing": spacing, "classes": CLASSES} | options)


def with_ids(items):
    return [item | {"case_id": f"case{index}"} for index, item in enumerate(items)]


def image_of(batch):
    return batch["image"]


class Playback:
    def __init__(self, step=image_of):
        super().__init__()
        self.step = step
        self.weight = torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch, batch_idx):
        return self.weight.square().sum()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return self.step(batch)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Module(Playback, L.LightningModule):
    pass


def torchrun(ranks, *arguments, **settings):
    """Run a program on real processes, which talk over loopback."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command = [sys.executable, *(launcher if ranks > 1 else []), *map(str, arguments)]
    return subprocess.run(command, **{"check": True, "timeout": 600} | settings)
