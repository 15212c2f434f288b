"""The engine behind every entry point: batches in, results out, on any number of processes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import cast

from ..errors import InputError
from ..inputs.batch import CaseBatch
from ..inputs.prediction_format import PredictionFormat
from ..inputs.reader import ArrayBatch, ArrayReader
from ..kernels.fallback import falling_back_to_cpu
from ..kernels.types import Array
from ..metrics.declarations import Protocol
from ..metrics.measuring import measure
from ..options import Settings
from .collector import Collector, ScoredBatch
from .fingerprints import fingerprints_of
from .finishing import check_void_label, describe_sources, finish
from .formulas import by_case_table, values_of, values_of_pooled_rows
from .pictures import Picture
from .plan import Measurement, plan_for
from .processes import ALONE, Processes
from .records import Records
from .results import Results
from .tables import CaseTable, Groups, ObjectTable, PooledTable, Table
from .taking_pictures import take_pictures
from .worst_cases import Candidates, ranking_distance

logger = logging.getLogger("seg_lightning_metrics")


class Evaluator:
    """Scores the cases of one epoch in one process.

    Args:
        worst_cases: How many of each class's worst cases get a picture, if the option of that name is not to decide.
        with_confusion: Whether to make the confusion matrix even if no metric needs it.
        announce: Gets the line that says what is scored. By default it goes to the package's logger.
    """

    before_measuring: Callable[[CaseBatch], CaseBatch] | None = None  # it gets each batch as it will be scored

    def __init__(
        self,
        settings: Settings,
        worst_cases: int | None = None,
        with_confusion: bool = False,
        announce: Callable[[str], object] | None = None,
    ) -> None:
        self.settings = settings
        self.plan = plan_for(settings, with_confusion)
        self.reader = ArrayReader(settings, self.plan.needs)
        self.worst_cases = settings.worst_cases if worst_cases is None else worst_cases
        self.collector = Collector(PredictionFormat.given_by(settings), self.worst_cases)
        self.cases_seen = 0
        self._announce = announce
        self._announced = ""

    def update(self, arrays: ArrayBatch) -> None:
        """Score a batch of arrays and keep its records. If that fails, nothing of it is kept."""
        self.add(self.score_arrays(arrays))

    def score_arrays(self, arrays: ArrayBatch, may_be_padding: bool = False) -> list[ScoredBatch]:
        """`may_be_padding` is for cases without keys that a sampler may have repeated on another process."""
        return falling_back_to_cpu(lambda: self._score_arrays(arrays, may_be_padding))

    def _score_arrays(self, arrays: ArrayBatch, may_be_padding: bool) -> list[ScoredBatch]:
        scored = []
        for batch in self.reader.read(arrays, self.collector.format):
            try:
                scored.append(self.score(batch, may_be_padding))
            except InputError as error:
                raise batch.cases.named_in(error) from None
        return scored

    def score(
        self, batch: CaseBatch, may_be_padding: bool = False, read_scans: Callable[[], Array | None] | None = None
    ) -> ScoredBatch:
        """Measure every statistic on a batch. Nothing is kept yet, so several threads may call this at once.

        `read_scans` stands in for the batch's `image`, and is called only if a picture is taken.
        """
        keys = batch.cases.keys
        fingerprints = fingerprints_of(batch) if keys is not None or may_be_padding else ()
        if self.settings.postprocess:
            from ..inputs.postprocessing import postprocessed

            batch = postprocessed(batch, self.settings.postprocess, self.settings.connectivity)
        if self.before_measuring:
            batch = self.before_measuring(batch)
        tables: dict[str, Table] = {}
        for measurement in self.plan.measurements:
            tables |= _tables_of(measurement, batch, self.plan.protocol)
        records = Records.of(batch, tables)
        if self.worst_cases:
            records.pictures = self._pictures(batch, records, read_scans)
        return ScoredBatch(records, batch.format, keys, fingerprints)

    def add(self, batches: Sequence[ScoredBatch]) -> None:
        """Keep scored batches, without the cases that were seen before."""
        self.collector.add(batches)
        for batch in batches:
            self.cases_seen += len(batch.records.ids)
        if batches and (self._announce or logger.isEnabledFor(logging.INFO)):
            self._say_what_is_scored(batches[-1].records)

    def merge(self, other: Evaluator) -> None:
        """Add what another evaluator has kept, as cases that come after these."""
        self.collector.merge(other.collector, self.cases_seen)
        self.cases_seen += other.cases_seen

    def results(self, processes: Processes = ALONE, check_labels: bool = True, only_values: bool = False) -> Results:
        """The results of all processes, each of which must call this. More batches may be added afterwards.

        With `only_values`, they may lack the curves and the confusion matrix, which take long to add up.
        """
        unread = self.plan.only_for_figures if only_values else ()
        results = finish(self.collector.gather(processes, unread), self.plan, self.settings, self.worst_cases)
        if check_labels:
            check_void_label(results)
        return results

    def _pictures(
        self, batch: CaseBatch, records: Records, read_scans: Callable[[], Array | None] | None
    ) -> dict[tuple[int, str], Picture]:
        """Pictures of the cases that are among the worst of a class so far."""
        metric = ranking_distance(self.plan.metrics)
        distances = None if metric is None else values_of(metric, records, self.plan.protocol)
        candidates = Candidates.of_table(records.counts, distances, batch.classes.names)
        repeats = self.collector.count_repeats(batch.cases.keys or ())
        is_chosen = self.collector.worst.would_keep(candidates, records.case_keys, repeats)
        if not is_chosen.any():
            return {}
        scans = read_scans() if read_scans else batch.image
        return take_pictures(batch, candidates.take(is_chosen), metric.name if metric else "", scans)

    def _say_what_is_scored(self, records: Records) -> None:
        sources = describe_sources(records.sources, self.collector.format)
        line = "; ".join(f"{'ids' if part == 'case_id' else part}: {source}" for part, source in sources.items())
        if line != self._announced:
            self._announced = line
            (self._announce or logger.info)(line)


def _tables_of(measurement: Measurement, batch: CaseBatch, protocol: Protocol) -> dict[str, Table]:
    statistic, metrics, options = measurement
    measured = measure(statistic, batch, metrics, options)
    if measured is None:
        return {}
    if isinstance(measured, dict):
        return {statistic.name: ObjectTable(measured) if statistic.rows == "object" else CaseTable(measured)}
    # Pooled rows are not kept for each case, so their metrics by case are computed now.
    separate = cast(dict[int, Groups], dict(enumerate(measured)))
    tables: dict[str, Table] = {statistic.name: PooledTable(separate, of_scores=statistic.needs_scores)}
    values = {
        metric.name: values_of_pooled_rows(metric, measured, batch.classes.names, protocol)
        for metric in metrics
        if not metric.pooled
    }
    if values:
        tables[by_case_table(statistic)] = CaseTable(values)
    return tables
