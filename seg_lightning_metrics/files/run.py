"""One pass over this process's share of the cases, on several threads."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple, cast

import numpy as np
from tqdm import tqdm

from ..engine.collector import ScoredBatch
from ..engine.evaluator import Evaluator
from ..engine.processes import ALONE, Processes
from ..errors import InputError, listed
from ..kernels.host import alone, threads
from ..options import Settings
from ..report.report import Report
from .case import CaseLoader, Findings, relabelled
from .formats.pillow import large_pictures
from .labels import SWAP_1_AND_255, FoundLabels
from .match import Case

_SECONDS_BETWEEN_SAVES = 60


class ScoredCase(NamedTuple):
    as_stored: ScoredBatch
    swapped: ScoredBatch | None  # with the prediction's labels 1 and 255 exchanged, while that may be right
    labels: FoundLabels
    findings: Findings


class CaseOutcome(NamedTuple):
    order: int
    case: Case
    findings: Findings | None
    failure: str | None


class Run:
    """Only all cases together show whether one side saves its masks as 1 and the other as 255.

    So while every case allows that, each is scored in both ways, and no file is read twice.
    """

    def __init__(
        self, cases: list[tuple[int, Case]], settings: Settings, geometry: str, pred_labels: Mapping[int, int]
    ) -> None:
        self.cases = cases
        self.as_stored = Evaluator(settings, settings.worst_cases_to_show, with_confusion=True)
        self.swapped = Evaluator(settings, settings.worst_cases_to_show, with_confusion=True, announce=str)
        self.loader = CaseLoader(self.as_stored.reader, geometry, pred_labels)
        self.may_swap = not settings.classes and not pred_labels
        self.labels = FoundLabels()
        self.findings: dict[str, Findings] = {}
        self.failures: dict[str, str] = {}
        self.in_pictures = False  # in any process, once there is a report

    def work(self, progress: bool, keep: Callable[[Report], None] | None) -> None:
        """`keep` gets the report so far, now and then and on an interruption."""
        last_saved = time.monotonic()
        try:
            with large_pictures(), closing(self._outcomes()) as outcomes:
                for case, outcome in tqdm(
                    outcomes, total=len(self.cases), unit="case", disable=not progress, leave=False
                ):
                    self._add(case, outcome)
                    if keep and time.monotonic() - last_saved > _SECONDS_BETWEEN_SAVES:
                        keep(self.report(ALONE))
                        last_saved = time.monotonic()
        except KeyboardInterrupt:
            if keep and self.findings:
                keep(self.report(ALONE))
            raise

    def report(self, processes: Processes) -> Report:
        own = [
            CaseOutcome(order, case, self.findings.get(case.name), self.failures.get(case.name))
            for order, case in self.cases
        ]
        parts = processes.gather_results(lambda: (own, self.labels, self.may_swap))
        outcomes = sorted(outcome for outcomes, _, _ in parts for outcome in outcomes)
        labels = FoundLabels().union(*(labels for _, labels, _ in parts))
        swap = all(may_swap for _, _, may_swap in parts) and labels.differ_by_swap
        mapped = {min(labels.pred): min(labels.reference)} if swap else self.loader.pred_labels

        report = Report((self.swapped if swap else self.as_stored).results(processes, check_labels=False))
        scored = {outcome.case.name: outcome.findings for outcome in outcomes if outcome.findings}
        for outcome in outcomes:
            if not outcome.findings:
                report.failures[outcome.case.name] = outcome.failure or "The run stopped first."
        notes = {
            "Resampled to the reference's grid by nearest neighbours": [
                name for name, findings in scored.items() if findings.resampled
            ],
            "These cases have no prediction file and were scored as empty": [
                outcome.case.name for outcome in outcomes if outcome.case.pred is None
            ],
            "Taken as empty where their file is lacking": sorted(
                {name for findings in scored.values() for name in findings.one_sided}
            ),
            "The prediction's labels were mapped": [f"{old} to {new}" for old, new in mapped.items()],
        }
        report.notes.extend(f"{note}: {listed(names, 50)}." for note, names in notes.items() if names)
        self.in_pictures = any(findings.pictures for findings in scored.values())
        return report

    def _score(self, order: int, case: Case) -> ScoredCase | InputError | OSError:
        try:
            batch, findings, arrays = self.loader.load(case, order)
            labels = FoundLabels.of(batch)
            swapped = None
            if self.may_swap and arrays and batch.mapping.discovered and labels.allow_swap:
                pred = relabelled(cast(np.ndarray, arrays.pred)[0], SWAP_1_AND_255)[None]
                swapped = self.swapped.score(
                    self.swapped.reader.read_one_shape(arrays._replace(pred=pred), batch.format)
                )
            return ScoredCase(self.as_stored.score(batch), swapped, labels, findings)
        except (InputError, OSError) as error:
            return error

    def _score_on_one_thread(self, order: int, case: Case) -> ScoredCase | InputError | OSError:
        with alone():
            return self._score(order, case)

    def _outcomes(self) -> Generator[tuple[Case, ScoredCase | InputError | OSError], None, None]:
        """Each case's result or error, in order. Only a few cases are in memory at a time."""
        if len(self.cases) == 1:
            order, case = self.cases[0]
            yield case, self._score(order, case)
            return
        pool = ThreadPoolExecutor(threads())
        waiting: deque[tuple[Case, Future[ScoredCase | InputError | OSError]]] = deque()
        try:
            for submitted, (order, case) in enumerate(self.cases, start=1):
                waiting.append((case, pool.submit(self._score_on_one_thread, order, case)))
                most_waiting = 4 * threads() if submitted < len(self.cases) else 0
                while len(waiting) > most_waiting:
                    oldest, future = waiting.popleft()
                    yield oldest, future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _add(self, case: Case, outcome: ScoredCase | InputError | OSError) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            self.as_stored.add([outcome.as_stored])
        except (InputError, OSError) as error:
            self.failures[case.name] = getattr(error, "strerror", None) or str(error)
            return
        self.findings[case.name] = outcome.findings
        self.labels = self.labels.union(outcome.labels)
        if outcome.swapped and self.may_swap:
            self.swapped.add([outcome.swapped])
        else:
            self.may_swap = False
