"""Finding out whether the CUDA kernels work on a device, by scoring one small case whose answers are known."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
import torch

from .fallback import in_one_line, is_out_of_memory
from .types import EDGES, DecisionRule, DistanceRequest

if TYPE_CHECKING:
    from .backend import Backend

_OLDEST_GENERATION = (7, 0)  # the kernels use relaxed atomic additions


def _run_trial(backend: Backend, device: torch.device) -> None:
    """Launch every kernel once. The dtypes are the usual ones, so that later calls can reuse the compiled code."""
    labels = np.zeros((1, 1, 4, 8, 16), np.uint8)
    labels[..., 1:3, 2:6, 4:8] = 1
    logits = np.zeros((1, 2, 4, 8, 16), np.float32)
    logits[:, 1] = -2
    logits[:, 1, 1:3, 2:6, 5:9] = 2  # the reference's box of 32 voxels, moved by one voxel of 0.5 mm
    spacing = np.array([[2.0, 1.0, 0.5]])
    members = ((1,),)

    scores = torch.from_numpy(logits).to(device)
    summary = backend.summarize_values(scores)
    reference = backend.select_masks(backend.pack_labels(torch.from_numpy(labels).to(device)), members, exclusive=True)
    predicted, histograms = backend.apply_rule(scores, DecisionRule(softmax=True, logits=True), members, reference)
    pred = backend.select_masks(backend.pack_labels(predicted), members, exclusive=True)
    distances = backend.distances(pred, reference, spacing, DistanceRequest(EDGES, percentiles=(0.5, 0.95)))

    checks = {
        "range of scores": (summary.low, summary.high) == (-2, 2),
        "histogram": histograms is not None and histograms[0][:, 1:].tolist() == [[480, 8], [32, 24]],
        "overlap": backend.overlap(pred, reference).ravel().tolist() == [24, 32, 32],
        "distance": np.allclose(distances.percentiles, [0.0, 0.5]),
    }
    for name, correct in checks.items():
        if not correct:
            raise RuntimeError(f"a trial gave a wrong {name}")


def find_problem(load_backend: Callable[[], Backend], device: torch.device) -> str | None:
    """Why the CUDA kernels cannot run on the device, or None if they can."""
    if torch.version.hip:
        return "it is not an NVIDIA GPU"
    if not find_spec("triton"):
        return "Triton is not installed"
    # Ask before the trial, because compiling for an old card can end the process without an exception.
    if device.type == "cuda" and (generation := torch.cuda.get_device_capability(device)) < _OLDEST_GENERATION:
        return "its compute capability is {}.{}, and they need {}.{}".format(*generation, *_OLDEST_GENERATION)
    try:
        _run_trial(load_backend(), device)
    except Exception as error:
        if is_out_of_memory(error):
            raise  # this says nothing about the kernels, so the next call must try again
        return in_one_line(error)
    return None
