"""Masks that are saved as black and white pictures."""

from __future__ import annotations

from collections.abc import Iterable

import torch


def are_black_and_white(labels: Iterable[torch.Tensor]) -> bool:
    """Whether a data set's labels hold only 0 and 255. It stops at the first that holds another value.

    One label cannot tell: where other cases have the label 1, 255 marks voxels to ignore.
    """
    for label in labels:
        values = label.as_subclass(torch.Tensor)
        is_grey = bool((values == values[:1]).all())  # a picture may have three equal channels
        if not is_grey or not ((values == 0) | (values == 255)).all():
            return False
    return True


def white_to_one(label: torch.Tensor) -> torch.Tensor:
    return label[:1].clamp(max=1)
