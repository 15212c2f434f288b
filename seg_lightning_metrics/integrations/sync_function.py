"""Joins processes through a function that the user gives as torchmetrics' `dist_sync_fn`."""

from __future__ import annotations

import pickle
import uuid
from collections.abc import Callable

import torch
from torch.distributed import ProcessGroup

from ..engine.processes import Processes

SyncFunction = Callable[..., list[torch.Tensor]]  # from (tensor, group=...) to the tensor of every process


class SyncFunctionProcesses(Processes):
    function: SyncFunction
    device: torch.device

    @classmethod
    def of(cls, function: SyncFunction, group: ProcessGroup | None, device: torch.device) -> Processes:
        """Every process must call this. Each finds its rank as the place of its own token among all."""
        token = uuid.uuid4()
        tokens = _gather(token, function, group, device)
        processes = cls(tokens.index(token), len(tokens), group)
        processes.function = function
        processes.device = device
        return processes

    def gather[Value](self, value: Value) -> list[Value]:
        return _gather(value, self.function, self.group, self.device)


def _gather[Value](
    value: Value, function: SyncFunction, group: ProcessGroup | None, device: torch.device
) -> list[Value]:
    """The function may need one length from all processes. `pickle` ignores the padding."""
    content = bytearray(pickle.dumps(value))
    with torch.inference_mode(False):  # gloo's threads cannot write to inference tensors
        lengths = function(torch.tensor([len(content)], device=device), group=group)
        padded = content.ljust(max(map(int, lengths)))
        received = function(torch.frombuffer(padded, dtype=torch.uint8).to(device), group=group)
    return [pickle.loads(tensor.cpu().numpy().tobytes()) for tensor in received]
