"""Undoing what `bf16-true` and `16-true` do to a batch: spacing 0.7 becomes 0.6992, and label 1001 becomes 1000."""

from __future__ import annotations

from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection


class Originals:
    """Stands in for the precision plugin's `convert_input`, which runs before any hook sees the batch."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.tensors: list[torch.Tensor] = []
        self.convert = trainer.precision_plugin.convert_input
        if str(trainer.precision).endswith("16-true"):
            trainer.precision_plugin.convert_input = self

    def __call__(self, batch: Any) -> Any:
        self.tensors.clear()
        if self.trainer.evaluating or self.trainer.sanity_checking:
            apply_to_collection(batch, torch.Tensor, self._note, allow_frozen=True)
        return self.convert(batch)

    def _note(self, tensor: torch.Tensor) -> torch.Tensor:
        self.tensors.append(tensor)
        return tensor

    def restore(self, value: Any) -> Any:
        """Each half-precision tensor as it was before the cast, if it is one of the batch's."""

        def original(cast: torch.Tensor) -> torch.Tensor:
            for tensor in self.tensors if cast.is_floating_point() and cast.element_size() == 2 else ():
                if tensor.numel() == cast.numel() and tensor.is_floating_point():
                    tensor = tensor.as_subclass(torch.Tensor).to(cast.device).reshape(cast.shape)
                    if torch.equal(tensor.to(cast.dtype), cast):
                        return tensor
            return cast

        return apply_to_collection(value, torch.Tensor, original) if self.tensors else value

    def remove(self) -> None:
        vars(self.trainer.precision_plugin).pop("convert_input", None)
