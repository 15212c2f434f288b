"""The engine behind every entry point: batches in, results out, on any number of processes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import cast

from ..inputs.array_batch import ArrayBatch
from ..inputs.case_batch import CaseBatch
from ..inputs.format.evidence import NO_EVIDENCE, Evidence
from ..inputs.reader import ArrayReader
from ..kernels.fallback import falling_back_to_cpu
from ..kernels.types import Array
from ..metrics.declarations import ScoringProtocol
from ..metrics.measuring import measure
from ..metrics.voxels.probabilities import histograms
from ..options import Settings
from .collector import Collector, ScoredBatch
from .fingerprints import fingerprints_of
from .finishing import check_void_label, describe_sources, finish
from .formulas import by_case_table, values_of, values_of_pooled_rows
from .plan import Measurement, plan_for
from .processes import ALONE, Processes
from .records import DRAFTS, Records, object_array
from .results import Results
from .stream import Advance, BatchStream, Checks
from .tables import CaseTable, Groups, ObjectTable, PooledTable, Table
from .worst_cases.choosing import Candidates, ranking_distance
from .worst_cases.picture import Picture
from .worst_cases.taking_pictures import take_pictures

logger = logging.getLogger("seg_lightning_metrics")


class Evaluator(BatchStream):
    """Scores the cases of one epoch in one process.

    Args:
        worst_cases: How many of each class's worst cases get a picture, if the option of that name is not to decide.
        with_confusion: Whether to make the confusion matrix even if no metric needs it.
        announce: Gets the line that says what is scored. By default it goes to the package's logger.
        write_drafts: Gets each batch as it is scored, and gives the name of a file for each case. See `Results.drafts`.
        known, in_training: See `BatchStream`.
    """

    def __init__(
        self,
        settings: Settings,
        worst_cases: int | None = None,
        with_confusion: bool = False,
        announce: Callable[[str], object] | None = None,
        write_drafts: Callable[[CaseBatch], Sequence[str | None]] | None = None,
        known: Evidence = NO_EVIDENCE,
        in_training: bool = False,
    ) -> None:
        self.settings = settings
        self.plan = plan_for(settings, with_confusion)
        self.worst_cases = settings.worst_cases if worst_cases is None else worst_cases
        self.write_drafts = write_drafts
        self._announce = announce
        self._announced = ""
        super().__init__(ArrayReader(settings, self.plan.needs), self.worst_cases, known, in_training)

    def score_arrays(self, arrays: ArrayBatch) -> list[ScoredBatch]:
        """Score cases that are read by themselves, and not as a batch of a stream."""
        return falling_back_to_cpu(lambda: self._score_arrays(arrays))

    def score(self, batch: CaseBatch, read_scans: Callable[[], Array | None] | None = None) -> ScoredBatch:
        """Measure every statistic on a batch. Nothing is kept yet, so several threads may call this at once.

        `read_scans` stands in for the batch's `image`, and is called only if a picture is taken.
        """
        return self._score_for(self.collector, batch, read_scans)

    def add(self, batches: Sequence[ScoredBatch]) -> None:
        """Keep batches from `score` or `score_arrays`, without the cases that were seen before."""
        self.collector.add(batches)
        self._say_what_is_scored(batches)

    def keep(self, advance: Advance) -> None:
        super().keep(advance)
        self._say_what_is_scored(advance.new)

    def merge(self, other: Evaluator) -> None:
        """Add the batches of another stream, as cases that come after these."""
        if not other.cases_seen:
            return
        other = other.fork()
        other.take_evidence(self.state.evidence)
        self.take_evidence(other.state.evidence)
        self.collector.merge(other.collector, self.cases_seen)
        self.state = self.state._replace(held=None, misread=self.state.misread or other.state.misread)
        self.cases_seen += other.cases_seen

    def results(self, processes: Processes = ALONE, checks: Checks = "all", only_values: bool = False) -> Results:
        """The results of all processes, each of which must call this. More batches may be added afterwards.

        With `only_values`, they may lack the curves and the confusion matrix, which take long to add up.
        """
        notes = self.settle(processes, checks)
        unread = self.plan.only_for_figures if only_values else ()
        gathered = self.collector.gather(processes, unread)
        gathered = gathered._replace(notes=(*notes, *gathered.notes))
        results = finish(gathered, self.plan, self.settings, self.worst_cases)
        if checks != "none":
            check_void_label(results)
        return results

    def _score_arrays(self, arrays: ArrayBatch) -> list[ScoredBatch]:
        scored = []
        for batch in self.reader.read(arrays):
            with batch.cases.naming_errors():
                scored.append(self.score(batch))
        return scored

    def _score_for(
        self, collector: Collector, batch: CaseBatch, read_scans: Callable[[], Array | None] | None = None
    ) -> ScoredBatch:
        keys = batch.cases.keys
        fingerprints = fingerprints_of(batch) if keys is not None or batch.cases.may_be_padding else ()
        if self.settings.postprocess:
            from ..inputs.postprocessing import postprocessed

            batch = postprocessed(batch, self.settings.postprocess, self.settings.connectivity)
        tables: dict[str, Table] = {}
        if self.write_drafts:
            tables[DRAFTS] = CaseTable({"name": object_array(self.write_drafts(batch))}, by_class=False)
        for measurement in self.plan.measurements:
            tables |= _tables_of(measurement, batch, self.plan.protocol)
        records = Records.of(batch, tables)
        if self.worst_cases:
            records.pictures = self._pictures(collector, batch, records, read_scans)
        return ScoredBatch(records, batch.format, keys, fingerprints)

    def _pictures(
        self, collector: Collector, batch: CaseBatch, records: Records, read_scans: Callable[[], Array | None] | None
    ) -> dict[tuple[int, str], Picture]:
        """Pictures of the cases that are among the worst of a class so far."""
        metric = ranking_distance(self.plan.metrics)
        distances = None if metric is None else values_of(metric, records, self.plan.protocol)
        candidates = Candidates.of_table(records.counts, distances, batch.classes.names)
        repeats = collector.count_repeats(batch.cases.keys or ())
        is_chosen = collector.worst.would_keep(candidates, records.case_keys, repeats)
        if not is_chosen.any():
            return {}
        scans = read_scans() if read_scans else batch.image
        return take_pictures(batch, candidates.take(is_chosen), metric.name if metric else "", scans)

    def _say_what_is_scored(self, batches: Sequence[ScoredBatch]) -> None:
        if not batches or not (self._announce or logger.isEnabledFor(logging.INFO)):
            return
        sources = describe_sources(batches[-1].records.sources, self.collector.format)
        line = "; ".join(f"{'ids' if part == 'case_id' else part}: {source}" for part, source in sources.items())
        if line != self._announced:
            self._announced = line
            (self._announce or logger.info)(line)


def _tables_of(measurement: Measurement, batch: CaseBatch, protocol: ScoringProtocol) -> dict[str, Table]:
    statistic, metrics, options = measurement
    measured = measure(statistic, batch, metrics, options)
    if measured is None:
        return {}
    if isinstance(measured, dict):
        return {statistic.name: ObjectTable(measured) if statistic.rows == "object" else CaseTable(measured)}
    # Pooled rows are not kept for each case, so their metrics by case are computed now.
    separate = cast(dict[int, Groups], dict(enumerate(measured)))
    tables: dict[str, Table] = {statistic.name: PooledTable(separate, of_scores=statistic.function is histograms)}
    values = {
        metric.name: values_of_pooled_rows(metric, measured, batch.classes.names, protocol)
        for metric in metrics
        if not metric.pooled
    }
    if values:
        tables[by_case_table(statistic)] = CaseTable(values)
    return tables
