"""Compiles the recorded launches for two GPU generations. It needs no GPU, but Triton's interpreter must be off."""

import json
import sys
from importlib import import_module
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

for module, name, types, constants, warps in json.loads(Path(sys.argv[1]).read_text()):
    kernel = getattr(import_module(module), name)
    signature = {argument: types.get(argument, "constexpr") for argument in kernel.arg_names}
    for generation in (80, 90):
        source, target = ASTSource(kernel, signature, constants), GPUTarget("cuda", generation, 32)
        assert triton.compile(source, target, {"num_warps": warps, "enable_fp_fusion": True}).asm["cubin"]
