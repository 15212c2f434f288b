"""Two files or two folders in, Report out."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..engine.evaluator import Scorer
from ..engine.processes import ALONE, Ranks
from ..errors import InputError, listed, suggestion
from ..kernels.cpu.runtime import alone, threads
from ..options import Options, takes_options
from ..report.report import Report
from .align import GEOMETRIES
from .case import CaseScorer, Findings
from .formats.pillow import large_pictures
from .labels import parse_labels, renumbering
from .match import Case, match
from .settings import read_classes

_SECONDS_BETWEEN_SAVES = 60


class IncompleteError(InputError):
    """Some cases could not be scored. `report` holds the others, and names these in its `failures`."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def _outcomes(score: CaseScorer, cases: list[tuple[int, Case]]) -> Iterator[tuple[Case, Any]]:
    """Each case's result or error, in order. Only a few cases are in memory at a time."""

    def attempt(order: int, case: Case) -> Any:
        try:
            return score(case, order)
        except (InputError, OSError) as error:
            return error

    def attempt_alone(order: int, case: Case) -> Any:
        with alone():
            return attempt(order, case)

    if len(cases) == 1:
        yield cases[0][1], attempt(*cases[0])
        return
    pool, waiting = ThreadPoolExecutor(threads()), deque[tuple[Case, Future[Any]]]()
    try:
        for place, (order, case) in enumerate(cases, start=1):
            waiting.append((case, pool.submit(attempt_alone, order, case)))
            while len(waiting) > (4 * threads() if place < len(cases) else 0):
                yield waiting[0][0], waiting.popleft()[1].result()
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass
class Run:
    """This rank's share of the cases."""

    cases: list[tuple[int, Case]]
    score: CaseScorer
    findings: dict[str, Findings] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    in_pictures: bool = False  # on any rank, once there is a report

    def work(self, progress: bool, keep: Callable[[Report], None] | None) -> None:
        """`keep` gets the report so far, now and then and on an interruption."""
        saved = time.monotonic()
        try:
            with large_pictures(), closing(_outcomes(self.score, self.cases)) as outcomes:  # type: ignore[type-var]
                for case, outcome in tqdm(
                    outcomes, total=len(self.cases), unit="case", disable=not progress, leave=False
                ):
                    self._take(case, outcome)
                    if keep and time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                        keep(self.report(ALONE))
                        saved = time.monotonic()
        except KeyboardInterrupt:
            if keep and self.findings:
                keep(self.report(ALONE))
            raise

    def _take(self, case: Case, outcome: Any) -> None:
        try:
            if isinstance(outcome, Exception):
                raise outcome
            self.score.scorer.add([outcome[0]])
            self.findings[case.name] = outcome[1]
        except (InputError, OSError) as error:
            self.failures[case.name] = getattr(error, "strerror", None) or str(error)

    def report(self, ranks: Ranks) -> Report:
        report = Report(self.score.scorer.results(ranks))
        outcomes = [
            (order, case, self.findings.get(case.name), self.failures.get(case.name)) for order, case in self.cases
        ]
        outcomes = sorted(one for part in ranks.share(lambda: outcomes) for one in part)
        scored = {case.name: findings for _, case, findings, _ in outcomes if findings}
        report.failures.update(
            {case.name: cause or "The run stopped first." for _, case, found, cause in outcomes if not found}
        )
        notes = {
            "Resampled to the reference's grid by nearest neighbours": [
                name for name, one in scored.items() if one.resampled
            ],
            "Scored as misses, for want of a prediction": [
                case.name for _, case, _, _ in outcomes if case.pred is None
            ],
            "Taken as empty where their file is lacking": sorted(
                {name for one in scored.values() for name in one.one_sided}
            ),
            "The prediction's labels were mapped": [f"{old} to {new}" for old, new in self.score.pred_labels.items()],
        }
        report.notes.extend(f"{note}: {listed(names, 50)}." for note, names in notes.items() if names)
        self.in_pictures = any(one.pictures for one in scored.values())
        return report


@takes_options
def evaluate_files(
    pred: str | PathLike[str],
    reference: str | PathLike[str],
    *,
    missing: str = "error",
    geometry: str = "check",
    pred_labels: Mapping[int, int] | None = None,
    progress: bool = False,
    distributed: bool = False,
    keep: Callable[[Report], None] | None = None,
    **options: Any,
) -> Report:
    """Score two label files, or two folders of them. `classes` may also be the path of a YAML or JSON file.

    Args:
        missing: 'empty' scores a reference without a prediction as a miss.
        geometry: For arrays of one size whose headers disagree: 'index' compares them voxel by voxel, and
            'physical' resamples the prediction.
        pred_labels: From the prediction's label values to the reference's.
        progress: Whether to show a progress bar.
        distributed: Whether to share the cases among the ranks of torch.distributed, each of which must call this.
        keep: Is called with the report so far, once a minute and on an interruption.

    Raises:
        IncompleteError: If some cases could not be scored. It carries the report of the others.
    """
    for name, value, choices in (("missing", missing, ("error", "empty")), ("geometry", geometry, GEOMETRIES)):
        if value not in choices:
            raise InputError(f"{name}={value!r} is not valid. {suggestion(str(value), choices)}")
    if isinstance(options.get("classes"), str | PathLike):
        options["classes"] = read_classes(Path(options["classes"]))
    settings, labels = Options.of(options), parse_labels(pred_labels or {})
    ranks = Ranks.current() if distributed else ALONE
    cases, spare = ranks.share(lambda: match(Path(pred), Path(reference), missing))[0]

    def scored(labels: dict[int, int]) -> tuple[Report, bool]:
        scorer = Scorer(settings, settings.pictures_for_people, confusion=True)
        run = Run(list(enumerate(cases))[ranks.rank :: ranks.size], CaseScorer(scorer, geometry, labels))
        ranks.share(lambda: run.work(progress and ranks.rank == 0, keep))
        return run.report(ranks), run.in_pictures

    report, in_pictures = scored(labels)
    if not settings.classes and not labels and (labels := renumbering(report, in_pictures)):
        report, _ = scored(labels)
    if spare:
        report.notes.append(f"Left out, for want of a reference: {listed(spare, 50)}.")
    if report.failures:
        causes = [f"\n{case}: {cause}" for case, cause in report.failures.items()]
        raise IncompleteError(f"{len(causes)} of {len(cases)} cases could not be scored.{''.join(causes[:10])}", report)
    return report
