"""The Lightning callback."""

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Unpack, cast

from ...engine.plan import plan_for
from ...errors import InputError
from ...options import Options, takes_options
from ...report.report import Report
from ...report.safe_names import key_names
from ..adapter import Keys
from ..epoch import Epoch, Learnt, Space, StepOptions, key_list
from ..trackers import warn_on_error
from . import compat, history, monitors, trainer_state
from .epochs import Epochs, has_overflowed, training_options
from .half_precision import TensorsBeforeCast
from .handover import Handover
from .keys import KeysOfFit, refuse_keys_of_another_callback, refuse_keys_of_the_module
from .outputs import Outputs, log_scalars, warn_of_notes, with_whole_keys
from .prediction_files import PredictionFiles
from .prediction_source import Predict, PredictionSource
from .stopping import stop, stopping_safely

if TYPE_CHECKING:
    from pytorch_lightning import LightningModule, Trainer


@takes_options()
class SegmentationCallback(compat.Callback):
    """Scores what `validation_step` and `test_step` return, and logs it under keys such as `val/dice/mean`.

    The prediction is label maps `(B, *S)`, or masks, logits or probabilities `(B, C, *S)`. If the step does not return
    it, set `pred_from` or `predict`. The reference, the spacing and the case id are found in the batch. Each is taken
    only if it has one candidate, or if all candidates agree. Otherwise the error shows which `*_key` to set. The scores
    do not depend on the number of processes. It works in the Trainers of `lightning.pytorch` and `pytorch_lightning`.

    During `fit`, a prediction that cannot be scored counts as a miss of every class, and `val/failures` counts such
    cases. If the callback must end a training, it first writes a checkpoint.

    Args:
        pred_from: The dotted name of a submodule, such as 'net'. Its one output during the step is the prediction.
        predict: A function `(module, batch, output)` that returns the prediction, or the import path of one.
        upsample: Whether logits or probabilities that are smaller than the reference are resized to it, linearly.
        pred_key: A dotted path to the prediction, such as 'heads.0'. It is looked up in the step's output and then in
            the batch, unless it starts with 'output.' or 'batch.'.
        target_key: The same for the reference.
        spacing_key: The same for the spacing, or for an affine. False means that there is none.
        case_id_key: The same for the case id. False means that there is none.
        image_key: The same for the scan. Scans are drawn in the pictures of the worst cases only if it is set.
        slice_key: The same for the index of a 2D slice. If it is set, slices are stacked and scored as volumes.
        metadata_keys: Entries of the batch that are kept with each case in `Report.metadata`, such as its site.
        space: With 'original', predictions are scored against the reference's file, on that file's grid.
        save_predictions: A folder that gets a label file for each case, named by its id. With True, it is
            `predictions/val` or `predictions/test` in the log folder.
        train: Whether to also log the metrics of counts on the training batches, as `train/dice/mean` and so on.
        prog_bar: The keys for the progress bar, such as 'hd95/mean'. By default the first metric's mean.
        verbose: Whether the table is printed after `validate` and `test`.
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
        pred_from: str | None = None,
        predict: Predict | str | None = None,
        upsample: bool = False,
        pred_key: str | None = None,
        target_key: str | None = None,
        spacing_key: str | Literal[False] | None = None,
        case_id_key: str | Literal[False] | None = None,
        image_key: str | None = None,
        slice_key: str | None = None,
        metadata_keys: Sequence[str] | None = None,
        space: Space = "current",
        save_predictions: bool | str | os.PathLike[str] = False,
        train: bool = False,
        prog_bar: bool | str | Sequence[str] | None = None,
        verbose: bool = True,
        name: str | None = None,
        figures_every: int = 25,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(figures_every, int) or figures_every < 0:
            raise InputError(f"figures_every={figures_every!r} is not valid. Give a whole number, or 0 for no figures.")
        if pred_from is not None and predict is not None and not train:
            raise InputError("Both `pred_from` and `predict` are given, and only one can apply. Leave one out.")
        keys = Keys(pred_key, target_key, spacing_key, case_id_key, image_key, slice_key, key_list(metadata_keys))
        self.step_options = StepOptions.checked(options, keys, space, upsample)
        self.settings = self.step_options.settings
        self.name = name
        self.history: history.History = {}

        arguments = {**options, **keys._asdict(), "metadata_keys": None, "space": space, "name": name}
        given = sorted((option, value) for option, value in arguments.items() if value is not None)
        self._checksum_of_arguments = zlib.crc32(repr(given).encode())
        self._reports: dict[str, Report] = {}
        self._running: dict[str, Epoch] = {}
        self._scalars: dict[str, float] = {}  # of the current run, under their full keys
        self._keys_of_fit = KeysOfFit(self._metric_names)
        self._error: Exception | None = None  # of the current run, which will end the training
        self._training_options = training_options(self.step_options) if train else None
        self._training_epoch: Epoch | None = None
        self._source = PredictionSource(pred_from, predict)
        self._epochs = Epochs(PredictionFiles(save_predictions, self.settings))
        self._progress_bar = monitors.ProgressBarKeys(prog_bar, self._metric_names)
        self._outputs = Outputs(figures_every, verbose)
        self._checkpoint_step: int | None = None
        self._entries_before: Mapping[str, object] | None = None  # of the batch that the step has now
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
        # Only the given arguments count, so that the new options of a later release do not change the key.
        return f"{type(self).__qualname__}{ {'settings': self._checksum_of_arguments}!r}"

    def state_dict(self) -> dict[str, object]:
        return {"format_version": history.STATE_VERSION, "history": self.history, "learnt": self._epochs.learnt}

    def load_state_dict(self, state_dict: Mapping[str, object]) -> None:
        self.history = cast(history.History, state_dict["history"])
        self._epochs.learnt = dict(cast(dict[str, Learnt], state_dict.get("learnt", {})))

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
        if stage == "fit":
            self._epochs.forget_fit()
            self._keys_of_fit = KeysOfFit(self._metric_names)
        self._checkpoint_step = None
        self._training_epoch = None
        if stage in ("validate", "test"):
            compat.watch_checkpoint_loading(trainer, self._note_checkpoint)
        self._before_cast.start(trainer)
        hosts = (pl_module, getattr(trainer, "datamodule", None))
        if any(getattr(host, "allow_zero_length_dataloader_with_multiple_devices", False) for host in hosts):
            compat.never_skip_evaluation(trainer)

    def teardown(self, trainer: "Trainer", pl_module: "LightningModule", stage: str) -> None:
        self._before_cast.stop(trainer)
        compat.stop_watching_checkpoint_loading(trainer)
        if trainer.is_global_zero and compat.was_spawned(trainer) and self._reports:
            self._handover.leave(self._reports)

    def on_exception(self, trainer: "Trainer", pl_module: "LightningModule", exception: BaseException) -> None:
        self._source.stop()
        self._outputs.save(trainer, self._reports, self._copy_number(trainer))
        self._stop_after_error(trainer)  # a monitor may have failed first, for lack of our keys

    def on_train_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        self._source.check(pl_module)
        if trainer.is_global_zero:
            prefixes = [self._prefix(stage) for stage in monitors.STAGES]
            monitors.warn_of_wrong_directions(trainer, prefixes, plan_for(self.settings).metrics)

    def on_train_batch_start(
        self, trainer: "Trainer", pl_module: "LightningModule", batch: object, batch_idx: int
    ) -> None:
        if self._training_options:
            self._source.before_step(pl_module, training=True)

    def on_before_backward(self, trainer: "Trainer", pl_module: "LightningModule", loss: object) -> None:
        self._source.before_backward()

    def on_train_batch_end(
        self, trainer: "Trainer", pl_module: "LightningModule", outputs: object, batch: object, batch_idx: int
    ) -> None:
        if self._training_options is None:
            return
        with stopping_safely(trainer):
            if self._training_epoch is None:  # a run that resumes within an epoch does not start it again
                self._training_epoch = self._epochs.for_training(trainer, self._training_options, self._prefix("train"))
            if not has_overflowed(outputs):
                self._score(self._training_epoch, pl_module, outputs, batch, "training_step")
        self._source.stop()

    def on_train_epoch_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        epoch = self._training_epoch
        self._training_epoch = None
        if epoch is None:
            return
        with stopping_safely(trainer):
            reports = self._epochs.finish(trainer, {self._prefix("train"): epoch}, checks_set_up=False)
            warn_of_notes(trainer, reports)
            scalars = self._keys_of_fit.scalars_of(reports, {})
            log_scalars(trainer, pl_module, reports, scalars).send(trainer, compat.step_of_training_epoch(trainer))
            self._progress_bar.show(trainer, with_whole_keys(scalars))

    def on_train_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        with warn_on_error("show its report"):
            self._outputs.draw(trainer, self._reports, self.history, self._copy_number(trainer))
            self._outputs.save(trainer, self._reports, self._copy_number(trainer))

    def on_validation_epoch_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        self._scalars = {}
        with stopping_safely(trainer):
            compat.run_all_batches(trainer)
            self._source.check(pl_module)
            may_be_shown = (
                trainer_state.is_trial(trainer)
                or trainer_state.may_be_the_last(trainer)
                or self._figures_are_due(ahead=1)
            )
            worst_cases = self.settings.worst_cases_to_show if may_be_shown and not trainer.sanity_checking else 0
            stage = self._prefix("test" if trainer.testing else "val")
            self._running = self._epochs.for_evaluation(trainer, self.step_options, stage, worst_cases, self._announce)

    def on_validation_batch_start(
        self, trainer: "Trainer", pl_module: "LightningModule", batch: object, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._source.before_step(pl_module, training=False)
        self._entries_before = dict(batch) if isinstance(batch, Mapping) else None

    def on_validation_batch_end(
        self,
        trainer: "Trainer",
        pl_module: "LightningModule",
        outputs: object,
        batch: object,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        epoch = list(self._running.values())[dataloader_idx]
        self._score(epoch, pl_module, outputs, batch, "test_step" if trainer.testing else "validation_step")
        self._source.stop()
        self._before_cast.forget()

    def on_validation_epoch_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        running = self._running
        self._running = {}
        try:
            reports = self._epochs.finish(trainer, running, self._checks_set_up(trainer))
            trainer_state.processes_of(trainer).gather_results(lambda: self._publish(trainer, pl_module, reports))
        except Exception as error:
            if not trainer_state.is_training(trainer):
                raise
            self._error = error  # no checkpoint yet: the module may still hold a callback's averaged weights

    def on_validation_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        self._stop_after_error(trainer)
        if trainer.is_global_zero and not trainer.sanity_checking:
            with warn_on_error("show its report"):
                self._show(trainer)
        refuse_keys_of_the_module(trainer, self._scalars)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    @property
    def _metric_names(self) -> list[str]:
        return [metric.name for metric in plan_for(self.settings).metrics]

    def _prefix(self, stage: str) -> str:
        return f"{stage}/{key_names((self.name,))[0]}" if self.name else stage

    def _note_checkpoint(self, checkpoint: Mapping[str, object]) -> None:
        self._checkpoint_step = cast(int | None, checkpoint.get("global_step"))

    def _announce(self, line: str) -> None:
        if line != self._announced:
            self._announced = line
            compat.rank_zero_info(f"SegmentationCallback: {line}")

    def _checks_set_up(self, trainer: "Trainer") -> bool:
        """In a `fit`, only until a validation run has passed."""
        return not (trainer_state.is_fitting(trainer) and self.history)

    def _publish(self, trainer: "Trainer", module: "LightningModule", reports: dict[str, Report]) -> None:
        scalars = {prefix: report.scalars for prefix, report in reports.items()}
        if trainer_state.is_training(trainer):
            scalars = self._keys_of_fit.scalars_of(reports, self.history)
            scalars = {prefix: own | {"failures": len(reports[prefix].failures)} for prefix, own in scalars.items()}
        self._scalars = with_whole_keys(scalars)
        callbacks = _callbacks_of(trainer)
        for earlier in callbacks[: callbacks.index(self)]:
            refuse_keys_of_another_callback(self._scalars, earlier._scalars)
        if trainer.sanity_checking:
            return
        self._reports = {prefix: self._with_weights_named(report, trainer) for prefix, report in reports.items()}
        if limit := trainer_state.batch_limit(trainer):  # the user knows, but a reader of the report may not
            self._add_note(f"{limit} was set, so these may be only some of the cases.")
        warn_of_notes(trainer, reports)
        if trainer_state.is_fitting(trainer):
            for prefix, report in reports.items():
                history.append(self.history, prefix, report.scalars, compat.epochs_done(trainer), trainer.global_step)
        self._outputs.log(trainer, module, reports, scalars)
        self._progress_bar.show(trainer, self._scalars)

    def _with_weights_named(self, report: Report, trainer: "Trainer") -> Report:
        sources = report.sources
        sources["prediction"] += trainer_state.weights_in_words(trainer, self._checkpoint_step)
        return Report(replace(report.results, sources=sources))

    def _add_note(self, note: str) -> None:
        """Replace the newest reports by copies that have the note."""
        self._reports = {prefix: Report(report.results.with_notes(note)) for prefix, report in self._reports.items()}

    def _show(self, trainer: "Trainer") -> None:
        metrics = [name for callback in _callbacks_of(trainer) for name in callback._metric_names]
        self._outputs.send_scalars(trainer, metrics)
        copy_number = self._copy_number(trainer)
        if not trainer_state.is_fitting(trainer):
            self._outputs.draw(trainer, self._reports, {}, copy_number)
            self._outputs.save(trainer, self._reports, copy_number)
        elif self._figures_are_due():
            self._outputs.draw(trainer, self._reports, self.history, copy_number)

    def _stop_after_error(self, trainer: "Trainer") -> None:
        error = self._error
        self._error = None
        if error:
            stop(trainer, error)

    def _score(self, epoch: Epoch, module: "LightningModule", output: object, batch: object, step_name: str) -> None:
        with epoch.keeping_errors():
            step = self._source.after_step(module, output, batch, step_name)
            epoch.update(step._replace(entries_before=self._entries_before), self._before_cast.restore)
        self._entries_before = None

    def _figures_are_due(self, ahead: int = 0) -> bool:
        every = self._outputs.figures_every
        return every > 0 and (history.count_runs(self.history) + ahead) % every == 0

    def _copy_number(self, trainer: "Trainer") -> int:
        """This callback's place, from 1, among the callbacks of one name. Each needs its own figures and reports."""
        return 1 + [callback for callback in _callbacks_of(trainer) if callback.name == self.name].index(self)


def _callbacks_of(trainer: "Trainer") -> list[SegmentationCallback]:
    return [callback for callback in vars(trainer)["callbacks"] if isinstance(callback, SegmentationCallback)]
