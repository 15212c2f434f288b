"""A MONAI bundle's SupervisedEvaluator, with the handler named in monai_bundle.yaml. It needs pytorch-ignite."""

import atexit
import os
from pathlib import Path

import torch.distributed as dist
import toy
from monai.bundle import ConfigParser
from monai.data import DataLoader, Dataset, DistributedSampler
from monai.transforms import LoadImaged
from torch import nn

if "RANK" in os.environ and not dist.is_initialized():
    dist.init_process_group("gloo")
    atexit.register(dist.destroy_process_group)


class Network(nn.Module):
    def forward(self, image):
        return toy.network(image)


cases = Dataset(toy.files(), LoadImaged(["image", "label"], ensure_channel_first=True))
sampler = DistributedSampler(cases, shuffle=False) if dist.is_initialized() else None

bundle = ConfigParser()
bundle.read_config(Path(__file__).with_suffix(".yaml"))
bundle.update({"network": Network(), "loader": DataLoader(cases, batch_size=2, sampler=sampler)})
evaluator = bundle.get_parsed_content("evaluator")
evaluator.run()

report = bundle.get_parsed_content("evaluator::key_val_metric::mean_dice").report
assert evaluator.state.best_metric == report.scalars["dice/mean"]
if os.environ.get("RANK", "0") == "0":
    print(report)
