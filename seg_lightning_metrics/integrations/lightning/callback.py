"""The Lightning callback."""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ...engine.evaluator import Scorer
from ...engine.processes import Ranks
from ...errors import InputError, listed
from ...options import takes_options
from ...report.names import key_names
from ...report.report import Report
from ..adapter import Keys
from ..epoch import Epoch, check_keys
from ..sampling import Sampling
from ..torchmetrics import as_tensor, streaming_options
from ..trackers import Trackers, at_worst_a_warning
from .handover import Handover
from .precision import Originals

STATE_VERSION = 1
# With both packages' Callback as bases, the class works in both Trainers and passes both CLIs' checks.
_LIGHTNINGS = [
    import_module(name) for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.split(".")[0])
]
_BASES = tuple(dict.fromkeys(lightning.Callback for lightning in _LIGHTNINGS))


class SegmentationCallback(*_BASES):  # type: ignore[misc]
    """Scores what `validation_step` and `test_step` return, and logs it under keys such as `val/dice/mean`.

    It takes the options of `evaluate`, and these:

    Args:
        pred_key: A dotted path to the prediction, in the step's output or the batch.
        target_key: The same for the reference.
        spacing_key: The same for the spacing.
        case_id_key: The same for the case id.
        image_key: The same for the scan. Only if it is set are scans drawn under the worst cases' contours.
        slice_key: The same for a 2D slice's index. If it is set, slices are stacked and scored as volumes.
        space: 'original' scores against the reference's file, on that file's grid.
        name: Goes into the keys, as `val/<name>/dice/mean`, to tell two callbacks apart.
        figures_every: Validation runs between figures during `fit`. They are also drawn at the end. 0 draws none.
    """

    @takes_options
    def __init__(
        self,
        *,
        pred_key: str | None = None,
        target_key: str | None = None,
        spacing_key: str | None = None,
        case_id_key: str | None = None,
        image_key: str | None = None,
        slice_key: str | None = None,
        space: str = "current",
        name: str | None = None,
        figures_every: int = 25,
        **options: Any,
    ) -> None:
        self.options = streaming_options(options)
        self.keys = Keys(pred_key, target_key, spacing_key, case_id_key, image_key, slice_key)
        check_keys(self.keys, space)
        if not isinstance(figures_every, int) or figures_every < 0:
            raise InputError(f"figures_every={figures_every!r} is not valid. Give a whole number, or 0 for no figures.")
        self.space, self.name, self.figures_every = space, name, figures_every
        given = options | self.keys._asdict() | {"space": space, "name": name}
        self._settings = zlib.crc32(repr(sorted(entry for entry in given.items() if entry[1] is not None)).encode())
        self.history: dict[str, dict[str, Any]] = {}  # by key prefix: the epochs, and each scalar's values
        self._reports: dict[str, Report] = {}
        self._epochs: dict[str, Epoch] = {}
        self._logged: dict[str, float] = {}
        self._undrawn_step: int | None = None
        self._announced = ""
        self._handover = Handover()

    @property
    def reports(self) -> dict[str, Report]:
        """The last run's reports, by the prefix of their keys, such as `val` or `val/<loader>`."""
        self._reports = self._handover.take() or self._reports
        return self._reports

    @property
    def report(self) -> Report | None:
        """The last report."""
        return next(reversed(self.reports.values()), None)

    @property
    def state_key(self) -> str:
        """From the arguments that were given, so that a later release's new options do not change it."""
        return self._generate_state_key(settings=self._settings)

    def state_dict(self) -> dict[str, Any]:
        return {"format_version": STATE_VERSION, "history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit" and not trainer.global_step:  # a new run; a checkpoint's history is loaded after this
            self.history = {}
        self._originals = Originals(trainer)
        if any(
            getattr(one, "allow_zero_length_dataloader_with_multiple_devices", False)
            for one in (pl_module, trainer.datamodule)
        ):
            for loop in (trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop):
                _run_without_batches(loop)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._originals.remove()
        del self._originals
        if trainer.is_global_zero and hasattr(trainer.strategy.launcher, "_start_method") and self._reports:
            self._handover.leave(self._reports)

    def _peers(self, trainer: Any) -> list[SegmentationCallback]:
        return [callback for callback in trainer.callbacks if isinstance(callback, SegmentationCallback)]

    def _announce(self, line: str) -> None:
        if line != self._announced:
            self._announced = line
            _LIGHTNINGS[0].utilities.rank_zero_info(f"SegmentationCallback: {line}")

    def _is_due(self, ahead: int = 0) -> bool:
        runs = ahead + max((len(history["epochs"]) for history in self.history.values()), default=0)
        return self.figures_every > 0 and runs % self.figures_every == 0

    def _wants_pictures(self, trainer: Any) -> bool:
        """Whether this run's report may be drawn or saved."""
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return True
        epochs, steps = trainer.max_epochs or -1, trainer.max_steps
        last = (
            0 < epochs <= trainer.current_epoch + (trainer.check_val_every_n_epoch or 1)
            or 0 < steps <= trainer.global_step + trainer.num_training_batches
        )
        impatient = any(stopper.wait_count + 1 >= stopper.patience for stopper in trainer.early_stopping_callbacks)
        return self.figures_every > 0 and (self._is_due(ahead=1) or last or impatient or trainer.should_stop)

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        stage, combined = "test" if trainer.testing else "val", trainer._active_loop._combined_loader
        loaders, sequential = combined.flattened, combined._mode == "sequential"
        named = isinstance(combined.iterables, Mapping) and len(combined.iterables) == len(loaders)
        names = key_names(tuple(map(str, combined.iterables if named else range(len(loaders)))))
        prefix = "/".join([stage, *(key_names((self.name,)) if self.name else ())])
        worst_cases = self.options.pictures_for_people if self._wants_pictures(trainer) else 0
        limit = trainer.limit_test_batches if trainer.testing else trainer.limit_val_batches
        trial = trainer.sanity_checking or bool(trainer.fast_dev_run)
        if self.keys.slice_key is not None and not trial and (limit != 1 or isinstance(limit, int)):
            raise InputError(
                f"limit_{stage}_batches leaves slices out of the patients. Limit the patients in the data set instead."
            )
        ranks, several = Ranks.current(), len(loaders) > 1
        self._epochs, self._logged = {}, {}
        for name, loader in zip(names, loaders if sequential or not several else [None], strict=False):
            scorer = Scorer(self.options, worst_cases, confusion=True, announce=self._announce)
            sampling = Sampling(loader, ranks.size, cycles=several and combined._mode == "max_size_cycle")
            key = f"{prefix}/{name}" if several and sequential else prefix
            self._epochs[key] = Epoch(scorer, sampling, self.keys, self.space, ranks, whole=not trial)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        step = "test_step" if trainer.testing else "validation_step"
        list(self._epochs.values())[dataloader_idx].update(outputs, batch, step, self._originals.restore)
        self._originals.tensors.clear()

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        epochs, self._epochs = self._epochs, {}
        reports = {prefix: epoch.report() for prefix, epoch in epochs.items()}
        self._logged = {
            f"{prefix}/{key}": value for prefix, report in reports.items() for key, value in report.scalars.items()
        }
        for peer in self._peers(trainer)[: self._peers(trainer).index(self)]:
            if shared := [key for key in self._logged if key in peer._logged and not key.endswith("/cases")]:
                raise InputError(f"Two SegmentationCallbacks log {listed(shared, 3)}. Give one of them a `name`.")
        if trainer.sanity_checking:
            return
        self._reports = reports
        for note in (note for report in reports.values() for note in report.notes if trainer.is_global_zero):
            warnings.warn(note, stacklevel=1)
        self._log(trainer, pl_module)
        if trainer.state.fn == "fit":
            for prefix, report in reports.items():
                self._remember(prefix, report, trainer)

    def _log(self, trainer: Any, pl_module: Any) -> None:
        """`self.log` costs a collective for each key, so it serves only `validate` and `test`, which return them."""
        trackers, fitting = Trackers(trainer), trainer.state.fn == "fit"
        spellings = {key: other for entry in self._reports.items() for key, other in trackers.spellings(*entry).items()}
        tensors = dict(zip(self._logged, as_tensor(list(self._logged.values()), pl_module.device), strict=True))
        direct = {key: value for key, value in self._logged.items() if fitting or key in spellings}
        trackers.log(direct, spellings, _step_of_scalars(trainer))
        for key, value in tensors.items():
            if key in direct:
                trainer.callback_metrics[key] = trainer.logged_metrics[key] = value
            else:  # the ranks' values are equal, so their maximum is exact where their mean would round
                pl_module.log(key, value, sync_dist=True, reduce_fx="max", batch_size=1, add_dataloader_idx=False)

    def _remember(self, prefix: str, report: Report, trainer: Any) -> None:
        history = self.history.setdefault(prefix, {"epochs": [], "scalars": {}})
        done = trainer.fit_loop.epoch_loop.batch_progress.current.ready / trainer.num_training_batches
        for key in report.scalars.keys() | history["scalars"].keys():
            history["scalars"].setdefault(key, [math.nan] * len(history["epochs"])).append(
                report.scalars.get(key, math.nan)
            )
        history["epochs"].append(trainer.current_epoch + done)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking or not trainer.is_global_zero:
            return
        trackers, fitting = Trackers(trainer), trainer.state.fn == "fit"
        trackers.lay_out([one.name for peer in self._peers(trainer) for one in peer.options.metrics_for(True)])
        self._undrawn_step = _step_of_scalars(trainer)
        if not fitting or self._is_due():
            self._draw(trainer, self.history if fitting else {})
        if not fitting:
            for prefix, report in self._reports.items():
                folder = trackers.save(prefix, report)
                with at_worst_a_warning("print its table"):
                    trainer.print(f"\n{prefix}\n{report}" + (f"\nThe report is in {folder}" if folder else ""))

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._draw(trainer, self.history)

    def _draw(self, trainer: Any, history: dict[str, dict[str, Any]]) -> None:
        step, self._undrawn_step = self._undrawn_step, None
        if step is not None and self.figures_every:
            peers = [peer for peer in self._peers(trainer) if peer.name == self.name]
            for prefix, report in self._reports.items():
                own = prefix if self is peers[0] else f"{prefix}/{peers.index(self) + 1}"
                Trackers(trainer).show(own, report, history.get(prefix), step)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end


def _step_of_scalars(trainer: Any) -> int:
    """During `fit` it is one before `global_step`."""
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def _run_without_batches(loop: Any) -> None:
    """Lightning skips every hook on a rank with no batch, and the others would wait for it for ever."""
    if "never_skips" not in dir(loop):
        members = {"never_skips": True, "skip": property(lambda self: self._combined_loader is None)}
        loop.__class__ = type(type(loop).__name__, (type(loop),), members)
