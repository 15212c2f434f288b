"""Facts about the run that a Trainer is in."""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING

from ...engine.processes import ALONE, Processes
from ...errors import InputError
from ...report.safe_names import key_names
from ..sampling import Sampling
from . import compat

if TYPE_CHECKING:
    from pytorch_lightning import Trainer


def is_fitting(trainer: Trainer) -> bool:
    return trainer.state.fn == "fit"


def is_training(trainer: Trainer) -> bool:
    """Whether the Trainer is in `fit`, and past the sanity check."""
    return is_fitting(trainer) and not trainer.sanity_checking


def is_trial(trainer: Trainer) -> bool:
    """Whether the run sees only a few batches, to check that the program works."""
    return trainer.sanity_checking or bool(vars(trainer)["fast_dev_run"])


def batch_limit(trainer: Trainer) -> str:
    """The name of the Trainer's option, if it limits the batches of this run."""
    name = "limit_test_batches" if trainer.testing else "limit_val_batches"
    limit = getattr(trainer, name)
    return name if isinstance(limit, int) or limit != 1 else ""


def may_be_the_last(trainer: Trainer) -> bool:
    """Whether no other validation run may follow this one."""
    if not is_fitting(trainer):
        return True
    epochs_at_next_run = trainer.current_epoch + (trainer.check_val_every_n_epoch or 1)
    steps_between_runs = trainer.num_training_batches * (trainer.check_val_every_n_epoch or 1)
    if trainer.check_val_every_n_epoch is None:
        steps_between_runs = trainer.val_check_batch or 0
    reaches_epochs = 0 < (trainer.max_epochs or -1) <= epochs_at_next_run
    reaches_steps = 0 < trainer.max_steps <= trainer.global_step + steps_between_runs
    may_stop_early = any(stopper.wait_count + 1 >= stopper.patience for stopper in trainer.early_stopping_callbacks)
    return reaches_epochs or reaches_steps or may_stop_early or trainer.should_stop


def weights_in_words(trainer: Trainer, checkpoint_step: int | None) -> str:
    """Which weights made the predictions, as far as it is known. Folders are left out, because reports are shared."""
    if trainer.ckpt_path and not is_fitting(trainer):
        checkpoint = f", from {PurePath(trainer.ckpt_path).name}"
        return checkpoint if checkpoint_step is None else f"{checkpoint} at step {checkpoint_step}"
    if is_fitting(trainer):
        return f", at step {trainer.global_step}"
    return f", with the Trainer at step {trainer.global_step}" if trainer.global_step else ""


def samplings(trainer: Trainer, processes: int) -> dict[str, Sampling]:
    """The sampling of each loader that gets its own report, by the loader's name. A single loader has no name."""
    current = compat.current_loaders(trainer)
    if len(current.loaders) == 1:
        return {"": Sampling(current.loaders[0], processes)}
    if not current.sequential:
        return {"": Sampling(None, processes, current.cycling)}
    names = key_names(tuple(current.names))
    return {name: Sampling(loader, processes) for name, loader in zip(names, current.loaders, strict=True)}


def processes_of(trainer: Trainer) -> Processes:
    """The Trainer decides: torch.distributed stays in use after a DDP run, and XLA never uses it."""
    if trainer.world_size == 1:
        return ALONE
    processes = Processes.current()
    if processes.size != trainer.world_size:
        raise InputError(
            f"{type(trainer.strategy).__name__} runs {trainer.world_size} processes that torch.distributed does not "
            "connect, so each would score only its own part of the cases. Validate with Trainer(devices=1)."
        )
    return processes
