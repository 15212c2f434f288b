"""Under torchrun: `val/loss` of our module, for several numbers of cases and batch sizes."""

import json
import sys
from pathlib import Path

import scenes
import torch
from pytorch_lightning import Trainer
from torch.utils.data import DataLoader

from seg_lightning_metrics.experiment import SegmentationModule

losses = {}
for cases, batch_size in json.loads(sys.argv[2]):
    network = torch.nn.PReLU(init=1.0)  # it gives back the images, which are logits
    module = SegmentationModule(network, torch.nn.MSELoss(), learning_rate=0)
    items = [{"image": item["image"][:1], "label": item["label"].float()} for item in scenes.cases(cases)]
    loader = DataLoader(items, batch_size=batch_size)
    trainer = Trainer(devices=2, strategy="ddp", max_epochs=2, **scenes.BARE)
    trainer.fit(module, loader, loader)
    in_fit = trainer.callback_metrics["val/loss"].item()
    losses[f"{cases} by {batch_size}"] = [in_fit, trainer.validate(module, loader, verbose=False)[0]["val/loss"]]
Path(sys.argv[1], f"{trainer.global_rank}.json").write_text(json.dumps(losses))
torch.distributed.destroy_process_group()
