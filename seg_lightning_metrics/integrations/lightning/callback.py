"""The Lightning callback."""

import warnings
import zlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Unpack, cast

from ...engine.evaluator import Evaluator
from ...engine.plan import plan_for
from ...engine.processes import ALONE, Processes
from ...errors import InputError, listed
from ...options import Options, takes_options
from ...report.names import key_names
from ...report.report import Report
from ..adapter import Keys, Step
from ..epoch import Epoch, Space, StepOptions, key_list
from ..sampling import Sampling
from ..torchmetrics import as_tensor
from ..trackers import Trackers, at_worst_a_warning
from . import compat, history
from .half_precision import TensorsBeforeCast
from .handover import Handover

if TYPE_CHECKING:
    from pytorch_lightning import LightningModule, Trainer


@takes_options()
class SegmentationCallback(compat.Callback):
    """Scores what `validation_step` and `test_step` return, and logs it under keys such as `val/dice/mean`.

    The step returns its prediction: label maps `(B, *S)`, or masks, logits or probabilities `(B, C, *S)`. The
    reference, the spacing and the case id are found in the batch. Each is taken only if it has one candidate, or if all
    candidates agree. Otherwise the error shows which `*_key` to set. The scores do not depend on the number of
    processes. It works in the Trainers of both `lightning.pytorch` and `pytorch_lightning`.

    Args:
        pred_key: A dotted path to the prediction, such as 'heads.0'. It is looked up in the step's output and then in
            the batch, unless it starts with 'output.' or 'batch.'.
        target_key: The same for the reference.
        spacing_key: The same for the spacing, or for an affine. False means that there is none.
        case_id_key: The same for the case id. False means that there is none.
        image_key: The same for the scan. Scans are drawn under the worst cases' contours only if it is set.
        slice_key: The same for the index of a 2D slice. If it is set, slices are stacked and scored as volumes.
        metadata_keys: Entries of the batch that are kept with each case in `Report.metadata`, such as its site.
        space: With 'original', predictions are scored against the reference's file, on that file's grid.
        name: Goes into the keys, as in `val/<name>/dice/mean`, to tell two callbacks apart.
        figures_every: The number of validation runs between figures during `fit`. They are also drawn at its end.
            With 0, none are drawn.
        **options: See `Options`.

    Attributes:
        history: By the prefix of the keys, the `epochs` and the `scalars` of every validation run of `fit`.

    Example:
        >>> from pytorch_lightning.callbacks import ModelCheckpoint
        >>> metrics = SegmentationCallback(classes=["background", "liver", "tumour"])
        >>> callbacks = [metrics, ModelCheckpoint(monitor="val/dice/mean", mode="max")]  # for Trainer(callbacks=...)
    """

    def __init__(
        self,
        *,
        pred_key: str | None = None,
        target_key: str | None = None,
        spacing_key: str | Literal[False] | None = None,
        case_id_key: str | Literal[False] | None = None,
        image_key: str | None = None,
        slice_key: str | None = None,
        metadata_keys: Sequence[str] | None = None,
        space: Space = "current",
        name: str | None = None,
        figures_every: int = 25,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(figures_every, int) or figures_every < 0:
            raise InputError(f"figures_every={figures_every!r} is not valid. Give a whole number, or 0 for no figures.")
        keys = Keys(pred_key, target_key, spacing_key, case_id_key, image_key, slice_key, key_list(metadata_keys))
        self.step_options = StepOptions.checked(options, keys, space)
        self.settings = self.step_options.settings
        self.name = name
        self.figures_every = figures_every
        self.history: history.History = {}

        arguments = {**options, **keys._asdict(), "metadata_keys": None, "space": space, "name": name}
        given = sorted((option, value) for option, value in arguments.items() if value is not None)
        self._checksum_of_arguments = zlib.crc32(repr(given).encode())
        self._reports: dict[str, Report] = {}
        self._epochs: dict[str, Epoch] = {}
        self._scalars: dict[str, float] = {}  # of the current run, under their full keys
        self._for_loggers: dict[str, float] = {}  # those that Lightning does not send to the loggers
        self._undrawn_step: int | None = None
        self._announced = ""
        self._before_cast = TensorsBeforeCast()
        self._handover = Handover()

    @property
    def reports(self) -> dict[str, Report]:
        """The reports of the last run, by the prefix of their keys, such as `val` or `val/<loader>`."""
        self._reports = self._handover.take() or self._reports
        return self._reports

    @property
    def report(self) -> Report | None:
        """The last report, or None before the first run."""
        return next(reversed(self.reports.values()), None)

    @property
    def state_key(self) -> str:
        # It follows from the arguments that were given, so that the options of a later release do not change it.
        return f"{type(self).__qualname__}{ {'settings': self._checksum_of_arguments}!r}"

    def state_dict(self) -> dict[str, object]:
        return {"format_version": history.STATE_VERSION, "history": self.history}

    def load_state_dict(self, state_dict: Mapping[str, object]) -> None:
        self.history = cast(history.History, state_dict["history"])

    def on_load_checkpoint(
        self, trainer: "Trainer", pl_module: "LightningModule", checkpoint: Mapping[str, object]
    ) -> None:
        states = cast(dict[str, dict[str, history.History]], checkpoint.get("callbacks", {}))
        if self.state_key in states:
            return
        # An option has changed, and the key with it. A history that another callback has taken is not a candidate.
        claimed = {callback.state_key for callback in _callbacks_of(trainer)}
        histories = [
            state["history"]
            for key, state in states.items()
            if str(key).startswith(f"{type(self).__qualname__}{{") and key not in claimed
        ]
        taken = [callback.history for callback in _callbacks_of(trainer)]
        unclaimed = [one for one in histories if not any(one is other for other in taken)]
        self.history = history.likeliest(unclaimed, self._prefix("val"), self._metric_names) or self.history

    def setup(self, trainer: "Trainer", pl_module: "LightningModule", stage: str) -> None:
        if stage == "fit" and not trainer.global_step:  # a new run; a checkpoint's history is loaded after this
            self.history = {}
        self._before_cast.start(trainer)
        hosts = (pl_module, getattr(trainer, "datamodule", None))
        if any(getattr(host, "allow_zero_length_dataloader_with_multiple_devices", False) for host in hosts):
            compat.never_skip_evaluation(trainer)

    def teardown(self, trainer: "Trainer", pl_module: "LightningModule", stage: str) -> None:
        self._before_cast.stop(trainer)
        if trainer.is_global_zero and compat.was_spawned(trainer) and self._reports:
            self._handover.leave(self._reports)

    def on_validation_epoch_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        compat.run_all_batches(trainer)
        trial = trainer.sanity_checking or bool(vars(trainer)["fast_dev_run"])
        if self.step_options.keys.slice_key is not None and not trial and (limit := _batch_limit(trainer)):
            raise InputError(f"{limit} leaves slices out of the patients. Limit the patients in the data set instead.")
        processes = _processes_of(trainer)
        worst_cases = self.settings.worst_cases_to_show if self._may_be_shown(trainer) else 0
        prefix = self._prefix("test" if trainer.testing else "val")
        current = compat.current_loaders(trainer)
        if len(current.loaders) == 1:
            samplings = {prefix: Sampling(current.loaders[0], processes.size)}
        elif current.sequential:
            named = zip(key_names(tuple(current.names)), current.loaders, strict=True)
            samplings = {f"{prefix}/{name}": Sampling(loader, processes.size) for name, loader in named}
        else:
            samplings = {prefix: Sampling(None, processes.size, current.cycling)}

        self._scalars = {}
        self._epochs = {}
        for own_prefix, sampling in samplings.items():
            evaluator = Evaluator(self.settings, worst_cases, with_confusion=True, announce=self._announce)
            self._epochs[own_prefix] = Epoch(self.step_options, evaluator, sampling, processes, trial)

    def on_validation_batch_end(
        self,
        trainer: "Trainer",
        pl_module: "LightningModule",
        outputs: object,
        batch: object,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        step = Step.of(outputs, batch, "test_step" if trainer.testing else "validation_step")
        list(self._epochs.values())[dataloader_idx].update(step, self._before_cast.restore)
        self._before_cast.forget()

    def on_validation_epoch_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        reports = {prefix: epoch.report() for prefix, epoch in self._epochs.items()}
        self._epochs = {}
        for prefix, report in reports.items():
            self._scalars |= {f"{prefix}/{key}": value for key, value in report.scalars.items()}
        self._refuse_shared_keys(trainer)
        if trainer.sanity_checking:
            return
        self._reports = reports
        for prefix, report in reports.items():
            for note in report.notes if trainer.is_global_zero else ():
                warnings.warn(note, stacklevel=1)
            if limit := _batch_limit(trainer):  # the user knows, but a reader of the report may not
                report.notes.append(f"{limit} was set, so these may be only some of the cases.")
            if _is_fitting(trainer):
                history.append(self.history, prefix, report.scalars, compat.epochs_done(trainer), trainer.global_step)
        self._log(trainer, pl_module)

    def on_validation_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        if trainer.sanity_checking or not trainer.is_global_zero:
            return
        trackers = Trackers(trainer)
        self._undrawn_step = compat.step_of_scalars(trainer)
        trackers.log(self._for_loggers, self._spellings(trackers), self._undrawn_step)
        trackers.lay_out([name for callback in _callbacks_of(trainer) for name in callback._metric_names])
        if _is_fitting(trainer):
            if self._figures_are_due():
                self._draw(trainer, self.history)
            return
        self._draw(trainer, {})
        for prefix, report in self._reports.items():
            folder = trackers.save(prefix, report)
            with at_worst_a_warning("print its table"):
                trainer.print(f"\n{prefix}\n{report}" + (f"\nThe report is in {folder}" if folder else ""))

    def on_train_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        self._draw(trainer, self.history)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    @property
    def _metric_names(self) -> list[str]:
        return [metric.name for metric in plan_for(self.settings).metrics]

    def _prefix(self, stage: str) -> str:
        return f"{stage}/{key_names((self.name,))[0]}" if self.name else stage

    def _announce(self, line: str) -> None:
        if line != self._announced:
            self._announced = line
            compat.rank_zero_info(f"SegmentationCallback: {line}")

    def _refuse_shared_keys(self, trainer: "Trainer") -> None:
        callbacks = _callbacks_of(trainer)
        for earlier in callbacks[: callbacks.index(self)]:
            shared = [key for key in self._scalars if key in earlier._scalars and not key.endswith("/cases")]
            if shared:
                raise InputError(f"Two SegmentationCallbacks log {listed(shared, 3)}. Give one of them a `name`.")

    def _spellings(self, trackers: Trackers) -> dict[str, str]:
        """Other spellings of the keys that a tracker would refuse."""
        by_report = [trackers.spellings(prefix, report) for prefix, report in self._reports.items()]
        return {key: spelling for spellings in by_report for key, spelling in spellings.items()}

    def _log(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """`self.log` costs a collective for each key, so it serves only `validate` and `test`, which return them."""
        respelt = self._spellings(Trackers(trainer))
        self._for_loggers = {
            key: value for key, value in self._scalars.items() if _is_fitting(trainer) or key in respelt
        }
        tensors = as_tensor(list(self._scalars.values()), pl_module.device)
        for key, tensor in zip(self._scalars, tensors, strict=True):
            if key in self._for_loggers:
                trainer.callback_metrics[key] = tensor
                trainer.logged_metrics[key] = tensor
            else:  # all processes have the same value, so their maximum is exact where their mean would round
                pl_module.log(key, tensor, sync_dist=True, reduce_fx="max", batch_size=1, add_dataloader_idx=False)

    def _figures_are_due(self, runs_ahead: int = 0) -> bool:
        return self.figures_every > 0 and (history.count_runs(self.history) + runs_ahead) % self.figures_every == 0

    def _may_be_shown(self, trainer: "Trainer") -> bool:
        """Whether this run's report may be drawn or saved, and so needs pictures."""
        if not _is_fitting(trainer) or trainer.sanity_checking:
            return True
        return self.figures_every > 0 and (self._figures_are_due(runs_ahead=1) or _may_be_the_last_run(trainer))

    def _draw(self, trainer: "Trainer", shown_history: history.History) -> None:
        step = self._undrawn_step
        self._undrawn_step = None
        if step is None or not self.figures_every:
            return
        namesakes = [callback for callback in _callbacks_of(trainer) if callback.name == self.name]
        for prefix, report in self._reports.items():
            own_prefix = prefix if self is namesakes[0] else f"{prefix}/{namesakes.index(self) + 1}"
            Trackers(trainer).show(own_prefix, report, shown_history.get(prefix), step)


def _callbacks_of(trainer: "Trainer") -> list[SegmentationCallback]:
    return [callback for callback in vars(trainer)["callbacks"] if isinstance(callback, SegmentationCallback)]


def _is_fitting(trainer: "Trainer") -> bool:
    return trainer.state.fn == "fit"


def _batch_limit(trainer: "Trainer") -> str:
    """The name of the Trainer's option, if it limits the batches of this run."""
    name = "limit_test_batches" if trainer.testing else "limit_val_batches"
    limit = getattr(trainer, name)
    return name if isinstance(limit, int) or limit != 1 else ""


def _may_be_the_last_run(trainer: "Trainer") -> bool:
    epochs_at_next_run = trainer.current_epoch + (trainer.check_val_every_n_epoch or 1)
    steps_at_next_run = trainer.global_step + trainer.num_training_batches
    reaches_limit = 0 < (trainer.max_epochs or -1) <= epochs_at_next_run or 0 < trainer.max_steps <= steps_at_next_run
    may_stop_early = any(stopper.wait_count + 1 >= stopper.patience for stopper in trainer.early_stopping_callbacks)
    return reaches_limit or may_stop_early or trainer.should_stop


def _processes_of(trainer: "Trainer") -> Processes:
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
