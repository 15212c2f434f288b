"""If the callback must end a training, it first saves the steps that were done."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from ...errors import InputError
from ..file_systems import exists
from . import compat, trainer_state

if TYPE_CHECKING:
    from pytorch_lightning import Trainer


@contextmanager
def stopping_safely(trainer: Trainer) -> Iterator[None]:
    """Save the training if the work fails. The work must fail in all processes or in none."""
    try:
        yield
    except Exception as error:
        stop(trainer, error)


def stop(trainer: Trainer, error: Exception) -> NoReturn:
    """Every process must call this."""
    has_steps_to_lose = (
        trainer_state.is_training(trainer) and trainer.global_step > 0 and not trainer_state.is_trial(trainer)
    )
    if not has_steps_to_lose or not trainer.checkpoint_callbacks:
        raise error
    try:
        if trainer.validating:
            compat.mark_validation_as_unfinished(trainer)
        path = _free_path(trainer)
        trainer.save_checkpoint(path, weights_only=False)
        remark = f"The training is saved at step {trainer.global_step}. Go on with fit(..., ckpt_path={path!r})."
    except Exception as failure:
        remark = f"The training could not be saved: {failure!r}"
    if isinstance(error, InputError):
        raise InputError(f"{error}\n{remark}") from error.__cause__
    raise RuntimeError(f"SegmentationCallback failed: {error!r}\n{remark}") from error


def _free_path(trainer: Trainer) -> str:
    folder = getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir
    endings = itertools.chain([""], (f"-v{number}" for number in itertools.count(1)))
    paths = (f"{folder}/stopped-step={trainer.global_step}{ending}.ckpt" for ending in endings)
    return trainer.strategy.broadcast(next(path for path in paths if not exists(path)))
