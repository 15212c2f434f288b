"""Every use of Lightning's private parts, and the base class that suits both of its packages."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast


def _has_lightning_package() -> bool:
    """A project may have a folder or a file of its own that is named `lightning`. This check imports nothing."""
    spec = find_spec("lightning")
    folders = spec.submodule_search_locations if spec else None
    return any(Path(folder, "pytorch", "trainer").is_dir() for folder in folders or ())


if TYPE_CHECKING:
    from pytorch_lightning import Callback, Trainer
    from pytorch_lightning.loops.evaluation_loop import _EvaluationLoop
    from pytorch_lightning.loops.progress import _ProcessedTracker
    from pytorch_lightning.utilities import rank_zero_info
else:
    _PACKAGES = [import_module("pytorch_lightning")]
    if _has_lightning_package():
        _PACKAGES.insert(0, import_module("lightning.pytorch"))
    rank_zero_info = _PACKAGES[0].utilities.rank_zero_info

    class Callback(*dict.fromkeys(package.Callback for package in _PACKAGES)):
        """With both packages' Callback as bases, a subclass works in both Trainers and passes both CLIs' checks."""


__all__ = ["Callback", "rank_zero_info"]

_OURS = "seg_lightning_metrics"


class Loaders(NamedTuple):
    """The loaders of the running validation or test."""

    loaders: list[object]
    names: list[str]
    sequential: bool  # the loaders run one after another, and not side by side
    cycling: bool  # a short one starts again while a longer one goes on


def current_loaders(trainer: Trainer) -> Loaders:
    combined = _evaluation_loop(trainer)._combined_loader
    assert combined is not None
    loaders = combined.flattened
    has_names = isinstance(combined.iterables, Mapping) and len(combined.iterables) == len(loaders)
    names = [str(name) for name in (combined.iterables if has_names else range(len(loaders)))]
    return Loaders(loaders, names, combined._mode == "sequential", combined._mode == "max_size_cycle")


def run_all_batches(trainer: Trainer) -> None:
    """Undo what a checkpoint from the middle of a validation run does to the first run after it.

    Lightning starts the loader from its first batch, but counts on from the checkpoint, and so stops early.
    """
    loop = _evaluation_loop(trainer)
    fetcher = loop._data_fetcher
    if fetcher is not None and loop.batch_progress.current.ready:
        fetcher.fetched -= loop.batch_progress.current.ready
        loop.batch_progress.reset_on_run()


def mark_validation_as_unfinished(trainer: Trainer) -> None:
    """A training that resumes from the next checkpoint then starts with this run, whose keys its monitors need."""
    batches = cast("_ProcessedTracker", _evaluation_loop(trainer).batch_progress.total)
    batches.ready = batches.started = batches.completed + 1


def never_skip_evaluation(trainer: Trainer) -> None:
    """Lightning skips every hook in a process that has no batch, and the others would wait for it for ever."""
    for loop in (trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop):
        if not hasattr(loop, "never_skips"):
            members = {"never_skips": True, "skip": property(lambda self: self._combined_loader is None)}
            loop.__class__ = type(type(loop).__name__, (type(loop),), members)


def step_of_scalars(trainer: Trainer) -> int:
    """The step at which Lightning logs this run's scalars. Call it in `on_validation_end`.

    During `fit` it is one before `global_step`, unless the module has logged a `step` of its own.
    """
    results = _evaluation_loop(trainer)._results.values()
    has_own_step = any(result.meta.name == "step" and result.meta.logger for result in results)
    if has_own_step and "step" in trainer.logged_metrics:
        return int(trainer.logged_metrics["step"])
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def set_apart(trainer: Trainer, keys: Collection[str]) -> None:
    """Take what we have just logged out of the module's way. Lightning's error for a key of both names no remedy."""
    for key in keys:
        results = _evaluation_loop(trainer)._results
        results[f"{_OURS}.{key}"] = results.pop(f"{trainer.lightning_module._current_fx_name}.{key}")


def keys_of_others(trainer: Trainer) -> set[str]:
    """What the module and other callbacks have logged in this run. Call it in `on_validation_end`."""
    results = _evaluation_loop(trainer)._results
    theirs = [result for key, result in results.items() if not key.startswith(_OURS) and not result.has_reset]
    return {results._forked_name(result, on_step=False)[0] for result in theirs}


def step_of_training_epoch(trainer: Trainer) -> int:
    """The step at which Lightning logs a training epoch's scalars. Call it in `on_train_epoch_end`."""
    return max(trainer.fit_loop.epoch_loop._batches_that_stepped - 1, 0)


def epochs_done(trainer: Trainer) -> float | None:
    """The epochs so far, with a share of the current epoch. None within an epoch of unknown length."""
    if math.isfinite(trainer.num_training_batches):
        batches = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        return trainer.current_epoch + batches / trainer.num_training_batches
    validates_after_epochs = trainer.val_check_batch == math.inf
    return trainer.current_epoch + 1.0 if validates_after_epochs else None


def was_spawned(trainer: Trainer) -> bool:
    """Whether this process will end with the run, as under `ddp_spawn`."""
    return hasattr(trainer.strategy.launcher, "_start_method")


def watch_batch_conversion(trainer: Trainer, watcher: Callable[[object, object], None]) -> None:
    """Show the watcher each batch before and after the precision plugin casts it, which is before any hook sees it."""
    plugin = trainer.precision_plugin
    # Not a closure, because a loader's workers may get the Trainer by pickle, along with the data module.
    vars(plugin)["convert_input"] = partial(_watched_conversion, plugin.convert_input, watcher)


def _watched_conversion(
    convert: Callable[[object], object], watcher: Callable[[object, object], None], batch: object
) -> object:
    converted = convert(batch)
    watcher(batch, converted)
    return converted


def stop_watching_batch_conversion(trainer: Trainer) -> None:
    vars(trainer.precision_plugin).pop("convert_input", None)


def watch_checkpoint_loading(trainer: Trainer, watcher: Callable[[Mapping[str, object]], None]) -> None:
    """Callbacks are not shown a checkpoint of weights alone."""
    load = trainer.strategy.load_model_state_dict

    def watched(checkpoint: Mapping[str, object], strict: bool = True) -> None:
        watcher(checkpoint)
        load(checkpoint, strict=strict)

    vars(trainer.strategy)["load_model_state_dict"] = watched


def stop_watching_checkpoint_loading(trainer: Trainer) -> None:
    vars(trainer.strategy).pop("load_model_state_dict", None)


def _evaluation_loop(trainer: Trainer) -> _EvaluationLoop:
    return trainer._evaluation_loop
