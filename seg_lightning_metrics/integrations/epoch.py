"""One loader's pass through the engine, for the Lightning callback and the Ignite handler alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict

import numpy as np

from ..engine.evaluator import Evaluator
from ..engine.plan import plan_for
from ..engine.processes import Processes
from ..engine.slices import SliceStacker, as_slices
from ..engine.stream import Checks
from ..errors import InputError
from ..files.volume import Grid
from ..inputs.format.evidence import NO_EVIDENCE
from ..options import Options, Settings
from ..report.report import Report
from .adapter import AdaptedBatch, BatchAdapter, Keys, Step
from .adapter.reference import Doubt, Verdict
from .sampling import Sampling

if TYPE_CHECKING:
    from .saving import PredictionSaver

Space = Literal["current", "original"]


def streaming_settings(options: Options | dict[str, object]) -> Settings:
    """Settings for an interface that sees one batch at a time. Unknown metrics are refused at once."""
    settings = Settings.of(options)
    plan_for(settings).warn_of_unread_options()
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


class Learnt(TypedDict):
    """What the passes over a loader have shown for certain, as plain data for a checkpoint."""

    evidence: dict[str, object]
    verdict: Verdict


NOTHING_LEARNT: Learnt = {"evidence": NO_EVIDENCE.lasting(), "verdict": ""}


class Epoch:
    """Scores one loader's batches. An error in one of several processes is kept until the end, and then shared.

    Args:
        trial: Whether this is a sanity check or another run that sees only a few batches.
        saver: The saver that the evaluator has. The epoch tells it where each case lies in space.
        verdict: What earlier passes have shown about a second tensor that the step returns.
        keeps_errors: Whether to keep an error until the end even in a single process.
    """

    def __init__(
        self,
        step_options: StepOptions,
        evaluator: Evaluator,
        sampling: Sampling,
        processes: Processes,
        trial: bool = False,
        saver: PredictionSaver | None = None,
        verdict: Verdict = "",
        keeps_errors: bool = False,
    ) -> None:
        self.step_options = step_options
        self.evaluator = evaluator
        self.sampling = sampling
        self.processes = processes
        self.trial = trial
        self.saver = saver
        keys = step_options.keys
        self.adapter = BatchAdapter(keys, step_options.settings, sampling.loader, step_options.upsample, verdict)
        self.stream = evaluator if keys.slice_key is None else SliceStacker(evaluator, complete=not trial)
        self._keeps_errors = keeps_errors or processes.size > 1
        self._error: Exception | None = None
        # While the step's tensor may be either, a second stream takes it for the reference.
        self._rival: Evaluator | SliceStacker | None = None
        self._error_unless_rival: InputError | None = None

    @property
    def learnt(self) -> Learnt:
        """What this pass and the earlier ones have shown. Read this after `report`."""
        return {"evidence": self.stream.state.evidence.lasting(), "verdict": self.adapter.chooser.doubt.verdict}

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
            if not self._keeps_errors:
                raise
            self._error = self._error or error

    def report(self, checks_set_up: bool = True) -> Report:
        """Every process must call this."""
        doubts, rivals = zip(*self.processes.gather_results(self._raise_error_or_give_doubt), strict=True)
        verdict = Doubt.verdict_of(doubts, must_decide=not self.trial)
        self.adapter.chooser.doubt = self.adapter.chooser.doubt._replace(verdict=verdict)
        if any(rivals):  # without a verdict, the network has predicted one label everywhere, and scores accordingly
            self.processes.gather_results(lambda: self._end_rivalry(verdict or ("reference" if self.trial else "")))
        checks: Checks = "trial" if self.trial else "all" if checks_set_up else "none"
        return Report(self.stream.results(self.processes, checks).with_notes(self.sampling.left_out))

    def _score(self, batch: AdaptedBatch) -> None:
        order, keys = self.sampling.real_rows(batch, self.adapter.count_references)
        if verdict := self.adapter.chooser.doubt.verdict:
            self._end_rivalry(verdict)
        if not order:
            return
        if batch.rival and not self._rival:
            self._rival = self.stream.fork()
        if not self._rival:
            self._update(self.stream, batch, order, keys)
            return
        self._update(self._rival, batch.rival or batch, order, keys)
        try:
            self._update(self.stream, batch, order, keys)
        except InputError as error:
            self._error_unless_rival = self._error_unless_rival or error

    def _end_rivalry(self, verdict: Verdict) -> None:
        if self._rival and verdict == "reference":
            self.stream = self._rival
        elif self._rival and self._error_unless_rival:
            raise self._error_unless_rival
        self._rival = None

    def _update(
        self,
        stream: Evaluator | SliceStacker,
        batch: AdaptedBatch,
        order: Sequence[int],
        keys: Sequence[Hashable] | None,
    ) -> None:
        real = slice(len(order))
        arrays = batch.arrays.take(real) if len(order) < len(batch.arrays.cases.ids) else batch.arrays
        arrays = arrays._replace(cases=arrays.cases._replace(order=order, keys=keys))
        if not self.evaluator.worst_cases and not self.trial:  # a trial shows early if the scans do not fit
            arrays = arrays._replace(image=None)
        if isinstance(stream, SliceStacker):
            if batch.ids is None:
                raise InputError("`slice_key` needs each slice's patient. Add a 'case_id', or set `case_id_key`.")
            stream.update(as_slices(arrays, batch.slice_numbers[real]))
        elif self.step_options.space == "original":
            from .original_space import on_original_grids

            in_voxels = self.step_options.keys.spacing_key is False
            restored = on_original_grids(arrays, batch.metadata, self.step_options.settings, in_voxels)
            for row, (case, grid) in enumerate(restored):
                self._note_origin(batch, row, order[row], grid)
                stream.update(case)
        else:
            for row, place in enumerate(order):
                self._note_origin(batch, row, place)
            stream.update(arrays)

    def _note_origin(self, batch: AdaptedBatch, row: int, order: int, file_grid: Grid | None = None) -> None:
        if self.saver and batch.metadata:
            self.saver.note_origin(order, batch.metadata[row], file_grid)

    def _raise_error_or_give_doubt(self) -> tuple[Doubt, bool]:
        if self._error:
            raise self._error
        if isinstance(self.stream, SliceStacker) and not self.trial and self.sampling.left_out:
            raise InputError(f"The patients lack slices. {self.sampling.left_out}")
        return self.adapter.chooser.doubt, self._rival is not None
