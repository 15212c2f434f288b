"""Compiles recorded launches for two GPU generations. It needs no GPU, but Triton's interpreter must be off.

The launches take Triton's normal path, so an argument of 1 or a multiple of 16 is compiled as it is on a card.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget


class AbsentCard:
    """The part of a Triton driver that compiling needs."""

    def __init__(self, generation):
        self.generation = generation

    def get_current_device(self):
        return self.generation  # Triton keeps the compiled kernels of each device apart

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.generation, 32)


for generation in (80, 90):
    triton.runtime.driver.set_active(AbsentCard(generation))
    for launch in json.loads(Path(sys.argv[1]).read_text()):
        kernel = getattr(import_module(launch["module"]), launch["kernel"])
        tensors = {name: torch.empty(1, dtype=getattr(torch, dtype)) for name, dtype in launch["dtypes"].items()}
        compiled = kernel.run(
            grid=(1,), warmup=True, num_warps=launch["warps"], enable_fp_fusion=True, **tensors, **launch["scalars"]
        )
        assert compiled.asm["cubin"]
