"""The readers of the callback's keys: checkpoints, early stopping, plateau schedulers and the progress bar."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ...errors import InputError, suggestion
from ...metrics import Metric

if TYPE_CHECKING:
    from pytorch_lightning import Trainer

STAGES = ("train", "val", "test")
COUNTS_OF_CASES = ("cases", "failures")  # the keys that belong to no metric


def warn_of_wrong_directions(trainer: Trainer, prefixes: Collection[str], metrics: Sequence[Metric]) -> None:
    """Lightning's default mode is 'min', which keeps the checkpoint with the worst Dice."""
    right_modes = {metric.name: "max" if metric.better > 0 else "min" for metric in metrics if metric.better}
    for owner, key, mode in _monitors(trainer):
        if not any(key.startswith(f"{prefix}/") for prefix in prefixes):
            continue
        metric = key.split("/")[-2]
        right_mode = right_modes.get(metric, mode)
        if mode != right_mode:
            warnings.warn(
                f"{type(owner).__name__} monitors {key!r} with mode={mode!r}, but "
                f"{'higher' if right_mode == 'max' else 'lower'} is better for {metric}. Set mode={right_mode!r}.",
                stacklevel=1,
            )


def _monitors(trainer: Trainer) -> Iterator[tuple[object, str, str]]:
    pairs = [(callback, getattr(callback, "monitor", None)) for callback in vars(trainer)["callbacks"]]
    pairs += [(config.scheduler, config.monitor) for config in trainer.lr_scheduler_configs]
    for owner, key in pairs:
        mode = getattr(owner, "mode", None)
        if isinstance(key, str) and mode in ("min", "max"):
            yield owner, key, mode


class ProgressBarKeys:
    """A key may be whole, as `val/dice/mean`, or without its prefix, as `dice/mean`."""

    def __init__(self, given: Sequence[str] | str | bool | None, metrics: Sequence[str]) -> None:
        if given is None or given is True:
            given = [f"{metrics[0]}/mean"]
        self.keys = [given] if isinstance(given, str) else [str(key) for key in given or ()]
        for key in self.keys:
            parts = key.split("/")
            if parts[-1] not in COUNTS_OF_CASES and (len(parts) < 2 or parts[-2] not in metrics):
                choices = [f"{metric}/mean" for metric in metrics]
                raise InputError(
                    f"`prog_bar` has {key!r}, which is not a key of this callback. {suggestion(key, choices)}"
                )

    def show(self, trainer: Trainer, scalars: Mapping[str, float]) -> None:
        """`scalars` are those of one run, under their whole keys."""
        stages = {key.partition("/")[0] for key in scalars}
        for wanted in self.keys:
            shown = {key: value for key, value in scalars.items() if f"/{key}".endswith(f"/{wanted}")}
            trainer.progress_bar_metrics.update(shown)
            is_for_another_stage = wanted.partition("/")[0] in set(STAGES) - stages
            if not shown and not is_for_another_stage and "train" not in stages:
                warnings.warn(
                    f"`prog_bar` has {wanted!r}, which was not logged. {suggestion(wanted, scalars)}", stacklevel=1
                )
