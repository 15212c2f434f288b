"""Scores arrays batch by batch, so that the result depends on neither their order nor their size."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple, Self

from ..errors import AxesError, InputError, PredictionError
from ..inputs.array_batch import ArrayBatch
from ..inputs.case_batch import CaseBatch
from ..inputs.format.evidence import Evidence, Reading
from ..inputs.format.prediction_format import PredictionFormat
from ..inputs.reader import ArrayReader
from ..kernels.fallback import falling_back_to_cpu
from .collector import Collector, ScoredBatch
from .processes import Processes

HELD_BYTES = 1 << 26  # of the first batches, which are scored again if a later one shows that they were misread

# What the end of a pass refuses in the set-up. A trial has seen only some cases, so it refuses only what no other
# case could mend. A training that has passed once is not checked again, because its network may change.
Checks = Literal["all", "trial", "none"]


class StreamState(NamedTuple):
    evidence: Evidence
    reading: Reading = Reading()
    held: tuple[ArrayBatch, ...] | None = ()  # copies of all batches so far. None once some were let go
    held_bytes: int = 0
    axes_error: str = ""  # if the held batches are not scored yet, because their axes have two readings
    misread: str = ""  # a note, if batches that were let go turned out to be misread

    def holding(self, parts: Sequence[ArrayBatch]) -> StreamState:
        if self.held is None:
            return self
        size = self.held_bytes + sum(part.nbytes for part in parts)
        # Masks as floats are common, and a network hardly ever gives exactly 1, so fewer of them are worth a copy.
        are_likely_masks = self.reading.format.pred_type == "masks" and self.evidence.values.high == 1
        if size > (HELD_BYTES // 16 if are_likely_masks else HELD_BYTES):
            return self._replace(held=None)
        return self._replace(held=(*self.held, *(part.copy() for part in parts)), held_bytes=size)


class Advance(NamedTuple):
    """What a batch changes in a stream, once it is kept."""

    state: StreamState
    collector: Collector  # a new one, if the held batches were scored again
    held: list[ScoredBatch]
    new: list[ScoredBatch]
    cases: int


class BatchStream(ABC):
    """Each batch is scored at once, in the format that is the likeliest so far.

    Args:
        known: What earlier runs have shown about the model.
        in_training: Whether a prediction that cannot be scored counts as a miss.
    """

    def __init__(self, reader: ArrayReader, worst_cases: int, known: Evidence, in_training: bool) -> None:
        self.reader = reader
        self.in_training = in_training
        self.collector = Collector(worst_cases)
        self.state = StreamState(known)
        self.cases_seen = 0

    def update(self, arrays: ArrayBatch) -> None:
        """Score a batch and keep its records."""
        try:
            self.keep(self.advance(arrays.of_one_shape()))
        except PredictionError:
            if not self.in_training:
                raise
            for case in arrays.one_by_one():
                self.keep(self._advance_or_miss(case))

    def advance(self, parts: list[ArrayBatch], other: Evidence | None = None) -> Advance:
        """Score batches of one shape each, and change nothing yet. `other` is from cases that are scored elsewhere."""
        evidence = self.state.evidence.join(other) if other else self.state.evidence
        return falling_back_to_cpu(lambda: self._advance(parts, evidence))

    def keep(self, advance: Advance) -> None:
        """If this fails, nothing is kept."""
        overruling = advance.state.reading.format if advance.state.misread else None
        advance.collector.add(advance.held + advance.new, overruling)
        self.collector = advance.collector
        self.state = advance.state
        self.cases_seen += advance.cases

    def fork(self) -> Self:
        """A stream with the same cases, which goes on by itself."""
        forked = copy.copy(self)
        forked.collector = copy.deepcopy(self.collector)
        return forked

    def settle(self, processes: Processes, checks: Checks) -> list[str]:
        """Read all cases as the evidence of all processes says, each of which must call this.

        Returns a note on what is still in doubt. More batches may be added afterwards.
        """
        own = self.state._replace(held=None)
        states = processes.gather(own) if processes.size > 1 else [own]
        joined = reduce(Evidence.join, (state.evidence for state in states))
        if not any(any(state.reading.format) or state.axes_error for state in states):  # there are no cases
            return []
        reading = self.reader.reading_of(joined)
        if all(state.reading.format == reading.format for state in states):
            self.state = self.state._replace(evidence=joined, reading=reading)
        else:
            states = processes.gather_results(lambda: self.take_evidence(joined)._replace(held=None))
            reading = states[0].reading
        if reading.question and (checks == "all" or (checks == "trial" and reading.is_certain)):
            raise InputError(reading.question)
        notes = [reading.note, max(state.misread for state in states)]
        return [note for note in notes if note]

    def take_evidence(self, other: Evidence) -> StreamState:
        self.keep(self.advance([], other))
        if self.state.axes_error:
            raise InputError(self.state.axes_error)
        return self.state

    @abstractmethod
    def _score_for(self, collector: Collector, batch: CaseBatch) -> ScoredBatch: ...

    def _advance_or_miss(self, case: ArrayBatch) -> Advance:
        try:
            return self.advance([case])
        except PredictionError as error:
            return self.advance([case.as_failure(error.cause)])

    def _advance(self, parts: list[ArrayBatch], evidence: Evidence) -> Advance:
        state = self.state
        collector = self.collector
        cases = sum(len(part.cases.ids) for part in parts)
        waiting = list(state.held or ()) if state.axes_error else []
        try:
            arranged, evidence = self.reader.arrange_all(waiting + parts, evidence)
        except AxesError as error:
            state = state.holding(parts)._replace(axes_error=str(error))
            if state.held is None or any(state.reading.format):
                raise
            return Advance(state, collector, [], [], cases)

        reading = state.reading
        if evidence != state.evidence or not any(reading.format):
            reading = self.reader.reading_of(evidence, parts)
        if reading.format != state.reading.format and any(collector.format):
            if state.held is None:
                state = state._replace(misread=self._note_on_change(reading.format) or state.misread)
            else:
                collector = Collector(collector.worst.per_class)
                arranged = self.reader.arrange_all(state.held, evidence)[0] + arranged

        scored = []
        for arrays in arranged:
            with arrays.cases.naming_errors():
                scored.append(self._score_for(collector, self.reader.pack(arrays, reading.format)))
        state = state._replace(evidence=evidence, reading=reading, axes_error="")
        state = state._replace(held=None) if reading.is_certain and parts else state.holding(parts)
        first_new = len(scored) - len(parts)
        return Advance(state, collector, scored[:first_new], scored[first_new:], cases)

    def _note_on_change(self, found: PredictionFormat) -> str:
        """A contradiction is the caller's mistake, unless a young network has left the type of its values open."""
        earlier = self.collector.format
        try:
            earlier.merge(found)
        except InputError as error:
            type_was_open = earlier.pred_type != found.pred_type and not self.state.reading.is_certain
            if not (self.in_training or type_was_open):
                raise
            return f"The first cases were scored as {earlier}, and could not be scored again. {error}"
        return ""
