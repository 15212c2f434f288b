"""The keys that the callback logs: none keeps an old value, and none is shared with someone else."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING

from ...errors import InputError, listed
from . import compat, trainer_state
from .history import History
from .monitors import COUNTS_OF_CASES
from .outputs import Reports, Scalars

if TYPE_CHECKING:
    from pytorch_lightning import Trainer


class KeysOfFit:
    """A key that one run of a `fit` had is NaN in the runs that lack it, so that no monitor reads an old value."""

    def __init__(self, metrics: Collection[str]) -> None:
        self.metrics = metrics
        self._earlier: Scalars = {}

    def scalars_of(self, reports: Reports, history: History) -> Scalars:
        """The history has the keys from before the training was resumed, perhaps with other metrics."""
        scalars = {}
        for prefix, report in reports.items():
            stored = history[prefix]["scalars"] if prefix in history else {}
            earlier = [*self._earlier.get(prefix, ()), *(key for key in stored if key.split("/")[0] in self.metrics)]
            lacking = {key: math.nan for key in earlier if key not in report.scalars}
            scalars[prefix] = report.scalars | lacking
        self._earlier |= scalars
        return scalars


def refuse_keys_of_another_callback(own: Collection[str], theirs: Collection[str]) -> None:
    shared = [key for key in own if key in theirs and key.rpartition("/")[2] not in COUNTS_OF_CASES]
    if shared:
        raise InputError(f"Two SegmentationCallbacks log {listed(shared, 3)}. Give one of them a `name`.")


def refuse_keys_of_the_module(trainer: Trainer, own: Collection[str]) -> None:
    """Once training has begun, this is only a warning."""
    theirs = compat.keys_of_others(trainer)
    shared = [key for key in own if key in theirs]
    if not shared:
        return
    message = (
        f"Both the module and SegmentationCallback log {listed(shared, 3)}, so one value hides the other. Set "
        "name='seg' in the callback, for keys such as val/seg/dice/mean, or let the module use other keys."
    )
    if not trainer_state.is_training(trainer):
        raise InputError(message)
    warnings.warn(message, stacklevel=1)
