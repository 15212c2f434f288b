"""One loader's pass through the engine, for the Lightning callback and the Ignite handler alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ..engine.evaluator import Evaluator
from ..engine.plan import plan_for
from ..engine.processes import Processes
from ..engine.slices import SliceStacker, as_slices
from ..errors import InputError
from ..files.volume import Grid
from ..options import Options, Settings
from ..report.report import Report
from .adapter import AdaptedBatch, BatchAdapter, Keys, Step
from .adapter.reference import Doubt
from .sampling import Sampling

if TYPE_CHECKING:
    from .saving import PredictionSaver

Space = Literal["current", "original"]


def streaming_settings(options: Options | dict[str, object]) -> Settings:
    """Settings for an interface that sees one batch at a time. Unknown metrics are refused at once."""
    settings = Settings.of(options)
    plan_for(settings)
    if np.ndim(settings.options["spacing"] or 1) == 2:
        raise InputError("Here the option `spacing` is one for all cases. Pass each case's own with its batch.")
    return settings


class StepOptions(NamedTuple):
    """How batches are to be read and scored."""

    settings: Settings
    keys: Keys
    space: Space
    upsample: bool

    @classmethod
    def checked(cls, options: Options, keys: Keys, space: Space, upsample: bool = False) -> StepOptions:
        settings = streaming_settings(options)
        if space not in ("current", "original"):
            raise InputError(f"space={space!r} is not valid. Choose 'current' or 'original'.")
        if keys.slice_key is not None and (space == "original" or keys.image_key is not None):
            raise InputError("`slice_key` does not go with space='original' or `image_key`. Leave one of them out.")
        if keys.spacing_key is not None and settings.options["spacing"] is not None:
            raise InputError("Both `spacing` and `spacing_key` are given, and only one can apply. Leave one out.")
        if keys.spacing_key is not None and keys.spacing_key is not False and space == "original":
            raise InputError("With space='original', the spacing is that of the file. Leave out `spacing_key`.")
        return cls(settings, keys, space, upsample)


def key_list(keys: Sequence[str] | str | None) -> tuple[str, ...]:
    return (keys,) if isinstance(keys, str) else tuple(keys or ())


class Epoch:
    """With several processes, an error in one is kept until the end, where all can be told of it.

    Args:
        trial: Whether this is a sanity check or another run that sees only a few batches.
        saver: It gets the predictions as they are scored.
    """

    def __init__(
        self,
        step_options: StepOptions,
        evaluator: Evaluator,
        sampling: Sampling,
        processes: Processes,
        trial: bool = False,
        saver: PredictionSaver | None = None,
    ) -> None:
        self.step_options = step_options
        self.evaluator = evaluator
        self.sampling = sampling
        self.processes = processes
        self.trial = trial
        self.saver = saver
        if saver:
            evaluator.before_measuring = saver.write_drafts
        self.adapter = BatchAdapter(step_options.keys, step_options.settings, sampling.loader, step_options.upsample)
        self.stacker = None if step_options.keys.slice_key is None else SliceStacker(evaluator, complete=not trial)
        self._error: Exception | None = None

    def update(self, step: Step, restore: Callable[[object], object] = lambda value: value) -> None:
        """`restore` undoes a cast of the batch to half precision."""
        if self._error:
            return
        with self.keeping_errors():
            self._score(self.adapter.read(step, restore))

    @contextmanager
    def keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.processes.size == 1:
                raise
            self._error = self._error or error

    def report(self) -> Report:
        """Every process must call this."""
        doubts = self.processes.gather_results(self._raise_error_or_give_doubt)
        if not self.trial:
            Doubt.raise_if_unresolved(doubts)
        report = Report((self.stacker or self.evaluator).results(self.processes))
        if self.sampling.left_out:
            report.notes.append(self.sampling.left_out)
        return report

    def _score(self, batch: AdaptedBatch) -> None:
        order, keys = self.sampling.real_rows(batch, self.adapter.count_references)
        if not order:
            return
        real = slice(len(order))
        arrays = batch.arrays.take(real) if len(order) < len(batch.arrays.cases.ids) else batch.arrays
        arrays = arrays._replace(cases=arrays.cases._replace(order=order, keys=keys))
        if not self.evaluator.worst_cases and not self.trial:  # a trial shows early if the scans do not fit
            arrays = arrays._replace(image=None)
        if self.stacker:
            if batch.ids is None:
                raise InputError("`slice_key` needs each slice's patient. Add a 'case_id', or set `case_id_key`.")
            self.stacker.update(as_slices(arrays, batch.slice_numbers[real]))
        elif self.step_options.space == "original":
            from .original_space import on_original_grids

            in_voxels = self.step_options.keys.spacing_key is False
            restored = on_original_grids(arrays, batch.metadata, self.step_options.settings, in_voxels)
            for row, (case, grid) in enumerate(restored):
                self._note_origin(batch, row, order[row], grid)
                self.evaluator.update(case)
        else:
            for row, place in enumerate(order):
                self._note_origin(batch, row, place)
            self.evaluator.update(arrays)

    def _note_origin(self, batch: AdaptedBatch, row: int, order: int, file_grid: Grid | None = None) -> None:
        if self.saver and batch.metadata:
            self.saver.note_origin(order, batch.metadata[row], file_grid)

    def _raise_error_or_give_doubt(self) -> Doubt:
        if self._error:
            raise self._error
        if self.stacker and not self.trial and self.sampling.left_out:
            raise InputError(f"The patients lack slices. {self.sampling.left_out}")
        return self.adapter.chooser.doubt
