"""One pass over the cases, on several threads, and the report of what has been scored so far."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from tqdm import tqdm

from ...engine.collector import ScoredBatch
from ...engine.finishing import check_void_label
from ...engine.processes import ALONE, Processes
from ...engine.results import Note, Results
from ...errors import InputError
from ...kernels import host
from ...options import DEFAULT_THRESHOLD
from ...report.report import Report
from ..formats.pillow import large_bitmaps
from ..layout.case_files import note
from . import numbering
from .case_scorer import CaseScorer
from .observations import Observations

_UNUSABLE_SCAN = "The scan could not be read, or does not fit the masks, so the picture does not show it"
_SECONDS_BETWEEN_SAVES = 60
_CASES_AHEAD = 4  # for each thread. A case that waits its turn holds only its records
_Outcome = tuple[ScoredBatch, Observations] | str  # the result of a case, or why it has none


def _attempt(scorer: CaseScorer, order: int) -> _Outcome:
    try:
        return scorer.score(order)
    except InputError as error:
        return str(error)
    except OSError as error:
        return error.strerror or str(error)


def _attempt_on_one_thread(scorer: CaseScorer, order: int) -> _Outcome:
    with host.alone():
        return _attempt(scorer, order)


def _outcomes(scorer: CaseScorer, orders: Sequence[int]) -> Generator[_Outcome]:
    """The outcomes in the order of the cases. A single case gets all threads."""
    if len(orders) == 1:
        yield _attempt(scorer, orders[0])
        return
    pool = ThreadPoolExecutor(host.threads())
    waiting: deque[Future[_Outcome]] = deque()
    try:
        for order in orders:
            waiting.append(pool.submit(_attempt_on_one_thread, scorer, order))
            if len(waiting) > _CASES_AHEAD * host.threads():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass
class CaseLoop:
    """The cases of one process."""

    scorer: CaseScorer
    orders: Sequence[int]  # the places of these cases among all cases
    notes: Sequence[Note | str]  # known before any case was read
    outcomes: dict[int, Observations | str] = field(default_factory=dict)

    def score_all(self, progress: bool, keep: Callable[[Report], None] | None) -> None:
        """`keep` gets the report so far, once a minute and on an interruption."""
        last_saved = time.monotonic()
        try:
            with large_bitmaps(), contextlib.closing(_outcomes(self.scorer, self.orders)) as outcomes:
                shown = tqdm(outcomes, total=len(self.orders), unit="case", disable=not progress, leave=False)
                for outcome, order in zip(shown, self.orders, strict=True):
                    self._add(order, outcome)
                    if keep and time.monotonic() - last_saved > _SECONDS_BETWEEN_SAVES:
                        with contextlib.suppress(OSError):  # a disk that is full now may not be at the end
                            self._keep_unfinished(keep)
                        last_saved = time.monotonic()
        except KeyboardInterrupt:
            if keep:
                self._keep_unfinished(keep)
            raise

    def _add(self, order: int, outcome: _Outcome) -> None:
        if isinstance(outcome, str):
            self.outcomes[order] = outcome
            return
        try:
            self.scorer.evaluator.add([outcome[0]])
            self.outcomes[order] = outcome[1]
        except InputError as error:
            self.outcomes[order] = str(error)

    def _keep_unfinished(self, keep: Callable[[Report], None]) -> None:
        """Nothing is saved if the labels already fail a check, because the numbers would mislead."""
        if any(isinstance(outcome, Observations) for outcome in self.outcomes.values()):
            with contextlib.suppress(InputError):
                keep(self.report(ALONE, finished=False))

    def report(self, processes: Processes, finished: bool = True) -> Report:
        """The report of all processes, each of which must call this."""
        results = self.scorer.evaluator.results(processes, checks="none")
        outcomes = {
            order: own for part in processes.gather_results(lambda: self.outcomes) for order, own in part.items()
        }
        observations = {}
        failures = dict(results.failures)
        for order, case in enumerate(self.scorer.cases):
            outcome = outcomes.get(order, "The run stopped before this case.")
            if isinstance(outcome, str):
                failures[case.name] = outcome
            else:
                observations[case.name] = outcome
        doubts = self._check(results, list(observations.values()), finished and not failures)
        results = results.with_notes(*self.notes, *self._notes_about(observations, results), *doubts)
        return Report(replace(results, failures=failures))

    def _notes_about(self, observations: dict[str, Observations], results: Results) -> list[str]:
        shown = {picture.case for picture in results.pictures}
        cases_by_note = defaultdict(list)
        lacking = defaultdict(set)
        for name, own in observations.items():
            for text in own.notes:
                cases_by_note[text].append(name)
            if own.has_unusable_scan and name in shown:
                cases_by_note[_UNUSABLE_SCAN].append(name)
            for role, structure in own.lacking:
                lacking[role].add(structure)
        notes = []
        for text, names in sorted(cases_by_note.items()):
            notes += [f"{text}, in all cases."] if len(names) == len(observations) > 1 else note(text, names)
        notes += note("Scored as empty where the prediction does not have them", sorted(lacking["prediction"]))
        if self.scorer.rules.skip_missing:
            notes += note("Left out where the reference does not have them", sorted(lacking["reference"]))
        else:
            text = "Scored as empty where the reference does not have them (see `missing_structure`)"
            notes += note(text, sorted(lacking["reference"]))
        mapped = self.scorer.rules.pred_labels
        return notes + note("The prediction's labels were mapped", (f"{old} to {new}" for old, new in mapped.items()))

    def _check(self, results: Results, observations: list[Observations], is_complete: bool) -> list[str]:
        """Raise an error if the cases do not fit together. Weaker signs are returned as notes."""
        settings = self.scorer.evaluator.settings
        numbering.check_thresholds(observations)
        if is_complete:
            self._check_options_were_used(observations)
        if settings.classes or not observations:
            return []
        numbering.check_class_names(results, observations)
        numbering.check_1_and_255(results, observations)
        notes = []
        is_matched = self.scorer.rules.pred_labels or any(own.matched_by_name for own in observations)
        if results.records.discovered and not is_matched:
            notes = numbering.check_numbering(results, any(own.in_bitmaps for own in observations))
        check_void_label(results)
        return notes

    def _check_options_were_used(self, observations: list[Observations]) -> None:
        structures = [own for own in observations if own.has_structures]
        if self.scorer.rules.skip_missing and not structures:
            raise InputError(
                "missing_structure='skip' needs a mask for each structure, but these are label maps. Leave it out."
            )
        threshold = self.scorer.evaluator.settings.threshold
        all_are_binary = len(structures) == len(observations) and not any(own.used_threshold for own in observations)
        if threshold != DEFAULT_THRESHOLD and all_are_binary:
            raise InputError(f"threshold={threshold} cannot apply, because all masks are binary. Leave it out.")
