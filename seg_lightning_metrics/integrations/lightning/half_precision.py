"""Undo the cast of a batch to half precision, in which spacing 0.7 becomes 0.6992, and label 1001 becomes 1000."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import torch
from lightning_utilities.core.apply_func import apply_to_collection

from . import compat

if TYPE_CHECKING:
    from pytorch_lightning import Trainer


class TensorsBeforeCast:
    """Keeps the tensors of the current validation batch as the loader gave them."""

    def __init__(self) -> None:
        self._tensors: list[torch.Tensor] = []

    def start(self, trainer: Trainer) -> None:
        """Every plugin is watched, because its precision does not tell: DeepSpeed's also casts under `bf16-mixed`."""
        compat.watch_batch_conversion(trainer, partial(self._note_conversion, trainer))

    def stop(self, trainer: Trainer) -> None:
        self.forget()
        compat.stop_watching_batch_conversion(trainer)

    def forget(self) -> None:
        self._tensors.clear()

    def restore(self, value: object) -> object:
        """The value with each half-precision tensor as it was before the cast, if it is one of the batch's."""
        return apply_to_collection(value, torch.Tensor, self._original) if self._tensors else value

    def _note_conversion(self, trainer: Trainer, batch: object, converted: object) -> None:
        self.forget()
        if converted is not batch and (trainer.evaluating or trainer.sanity_checking):
            apply_to_collection(batch, torch.Tensor, self._keep, allow_frozen=True)

    def _keep(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_floating_point():
            self._tensors.append(tensor)
        return tensor

    def _original(self, cast: torch.Tensor) -> torch.Tensor:
        """The tensor before the cast. That tensor is not moved to the device, because Apple's MPS has no float64."""
        if not cast.is_floating_point() or cast.element_size() != 2:
            return cast
        for tensor in self._tensors:
            if tensor.numel() != cast.numel():
                continue
            values = tensor.as_subclass(torch.Tensor).reshape(cast.shape)
            if torch.equal(values.to(cast.dtype).to(cast.device), cast):
                return tensor if tensor.shape == cast.shape else values  # metadata fits only the same shape
        return cast
