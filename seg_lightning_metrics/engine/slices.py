"""Puts patients together from the slices that a 2D network saw, in any order and on any process."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import InputError, listed
from ..inputs.array_batch import ArrayBatch, batch_array
from ..inputs.case_batch import CaseBatch, Cases, WholePrediction
from ..inputs.class_mapping import ClassMapping
from ..inputs.format.evidence import Evidence
from ..inputs.postprocessing import whole_prediction
from ..inputs.space.coordinates import unknown_frame
from ..inputs.space.geometry import Geometry
from ..inputs.space.spacing import Spacing, Unit
from ..kernels import host
from ..kernels.backend import cpu_backend
from ..kernels.objects import stack_spans
from ..metrics.voxels.counts import counts
from .collector import Collector, Gathered, ScoredBatch
from .evaluator import Evaluator
from .fingerprints import fingerprints_of
from .ordering import natural
from .processes import ALONE, Processes
from .records import COUNTS, METADATA, Records, object_array
from .results import Note, Results
from .stream import BatchStream, Checks
from .tables import CaseTable, Groups, PooledTable, Table

_SLICES = "slice grids"
_MASKS = "slice masks"
_WHOLE = "whole slice predictions"
_IGNORED = "ignored slice voxels"
_HISTOGRAMS = "patient histograms"
_IDS = "slice ids"
_PEAKS = "slice peaks"
_BETWEEN = "distance between slices"


class SliceKey(NamedTuple):
    patient: str
    number: int

    def __repr__(self) -> str:
        return f"{self.patient}, slice {self.number}"


class _Slice(NamedTuple):
    key: SliceKey
    geometry: Geometry  # with the distance between slices as the first spacing
    exclusive: bool
    has_histograms: bool


class SliceStacker(BatchStream):
    """Keeps each slice's packed masks, which are a few kilobytes, and gives whole patients to an evaluator at the end.

    Args:
        complete: False for a trial run, which sees only some of the slices.
    """

    def __init__(self, evaluator: Evaluator, complete: bool = True) -> None:
        self.evaluator = evaluator
        self.complete = complete
        known = evaluator.state.evidence.join(Evidence(spatial_dims=2))
        super().__init__(evaluator.reader, 0, known, evaluator.in_training)

    def update(self, arrays: ArrayBatch) -> None:
        """The cases must have been through `as_slices`."""
        for part in arrays.of_one_shape():
            with part.cases.naming_errors():
                shape = tuple(batch_array(part.reference, "reference").shape[-2:])
                within, between = _split_spacing(self.reader.spacing_for(part.spacing, shape))
            metadata = {**part.cases.metadata, _BETWEEN: np.resize(between, len(part.cases.ids)).tolist()}
            super().update(part._replace(spacing=within, cases=part.cases._replace(metadata=metadata)))

    def results(self, processes: Processes = ALONE, checks: Checks = "all") -> Results:
        """Share the slices, score this process's part of the patients, and join the records. Call this once."""
        notes = self.settle(processes, checks)
        gathered = self.collector.gather(processes)
        processes.gather_results(lambda: self._score_patients(gathered, processes))
        results = self.evaluator.results(processes, checks)
        return replace(results, notes=(*map(Note, notes), *results.notes))

    @property
    def _needs_whole_prediction(self) -> bool:
        settings = self.evaluator.settings
        return bool(settings.ignored_labels and (settings.postprocess or self.evaluator.write_drafts))

    def _score_for(self, collector: Collector, batch: CaseBatch) -> ScoredBatch:
        if batch.geometry.shape[0] > 1:
            raise InputError("`slice_key` is set, but these are volumes. Give 2D slices, or leave it out.")
        metadata = dict(batch.cases.metadata)
        batch.geometry.spacing[:, 0] = metadata.pop(_BETWEEN)
        batch.cases = batch.cases._replace(metadata=metadata)
        return _slice_records(batch, self._needs_whole_prediction)

    def _score_patients(self, gathered: Gathered, processes: Processes) -> None:
        records = gathered.records
        if records is None:
            return
        rows_by_patient: dict[str, dict[int, int]] = defaultdict(dict)
        for row, one in enumerate(records.columns(_SLICES)["slice"]):
            rows_by_patient[one.key.patient][one.key.number] = row
        failures = records.failures
        patients = list(enumerate(sorted(rows_by_patient, key=natural)))
        for order, patient in patients[processes.rank :: processes.size]:
            rows = [row for _, row in sorted(rows_by_patient[patient].items())]
            metadata = {name: values[rows[:1]] for name, values in records.columns(METADATA).items()}
            cases = Cases([patient], [order], min(records.sources), metadata=metadata)  # type: ignore[arg-type]
            cases = cases._replace(failure=next((failures[row] for row in rows if row in failures), ""))
            with cases.naming_errors():
                if self.complete:
                    _require_all_slices(set(rows_by_patient[patient]))
                batch = _stacked(records, rows, cases)
                batch.format = gathered.format
                if gathered.format.has_scores:  # the first slices may have held only 0 and 1, and looked like ids
                    batch.pred_ids = batch.whole_pred_ids = None
                self.evaluator.add([self.evaluator.score(batch)])


def as_slices(arrays: ArrayBatch, numbers: Sequence[str]) -> ArrayBatch:
    """The cases' ids are the patients."""
    if not all(number.isdecimal() for number in numbers):
        raise InputError(f"The slice indices {listed(numbers)} are not all whole numbers from 0. Correct `slice_key`.")
    keys = [SliceKey(str(patient), int(number)) for patient, number in zip(arrays.cases.ids, numbers, strict=True)]
    return arrays._replace(cases=arrays.cases._replace(ids=list(map(repr, keys)), keys=keys))


def _split_spacing(spacing: Spacing) -> tuple[Spacing, np.ndarray]:
    """The spacing within the slices, and that between them."""
    sizes = spacing.sizes
    if spacing.unit == Unit.VOXELS or sizes.shape[1] == 1:
        return spacing, sizes[:, 0]
    if sizes.shape[1] != 3:
        raise InputError("To stack slices, the spacing needs three values: between slices, then height and width.")
    if spacing.from_affine:  # there, the slice's own axes come first
        return spacing._replace(sizes=sizes[:, :2]), sizes[:, 2]
    return spacing._replace(sizes=sizes[:, 1:]), sizes[:, 0]


def _slice_records(batch: CaseBatch, with_whole_prediction: bool) -> ScoredBatch:
    keys = [key for key in batch.cases.keys or () if isinstance(key, SliceKey)]
    names = batch.classes.names
    slices = []
    for row, key in enumerate(keys):
        geometry = batch.geometry._replace(spacing=batch.geometry.spacing[row : row + 1], frame_of=unknown_frame)
        slices.append(_Slice(key, geometry, batch.mapping.exclusive, batch.histograms is not None))
    masks = {}
    for side, packed in zip(("pred", "reference"), batch.host_masks, strict=True):
        masks[side] = _copies(host.split_masks(packed)).reshape(len(keys), len(names))
    tables: dict[str, Table] = {
        COUNTS: CaseTable(counts(batch, ())),
        _SLICES: CaseTable({"slice": object_array(slices)}, by_class=False),
        _MASKS: CaseTable(masks),
    }
    if with_whole_prediction:
        whole = whole_prediction(batch)
        copies = _copies([mask for of_case in whole.masks for mask in of_case])
        tables[_WHOLE] = CaseTable({"pred": copies.reshape(len(keys), len(names))})
        tables[_IGNORED] = CaseTable({"mask": _copies(whole.ignored or [None] * len(keys))}, by_class=False)
    ids = {"pred": batch.pred_ids, "whole pred": batch.whole_pred_ids, "reference": batch.reference_ids}
    if any(ids.values()):
        tables[_IDS] = CaseTable({side: object_array(runs) for side, runs in ids.items() if runs}, by_class=False)
    if batch.peaks:
        tables[_PEAKS] = CaseTable({"pred": object_array(batch.peaks).reshape(len(keys), len(names))})
    if batch.histograms:
        histograms = iter(batch.histograms)
        by_slice: list[Groups] = [{(key.patient, name): next(histograms) for name in names} for key in keys]
        tables[_HISTOGRAMS] = PooledTable(dict(enumerate(by_slice)), of_scores=True)
    return ScoredBatch(Records.of(batch, tables), batch.format, keys, fingerprints_of(batch))


def _copies(masks: Sequence[host.Mask | None]) -> np.ndarray:
    return object_array([None if mask is None or mask.is_empty else host.copy_mask(mask) for mask in masks])


def _require_all_slices(numbers: set[int]) -> None:
    checked = range(min(max(numbers), len(numbers) + 100))  # enough to find a gap, even before an index of 10**9
    missing = [number for number in checked if number not in numbers]
    if missing:
        raise InputError(f"The slices {listed(missing)} are missing. Validate every slice, and count them from 0.")


def _stacked(records: Records, rows: list[int], cases: Cases) -> CaseBatch:
    slices: list[_Slice] = records.columns(_SLICES)["slice"][rows].tolist()
    flat = slices[0].geometry
    for one in slices:
        same_axes = one.geometry.shape == flat.shape and one.geometry.axes == flat.axes
        if not same_axes or not np.allclose(one.geometry.spacing, flat.spacing):
            raise InputError("The slices differ in size, memory order or spacing. Give them all the same grid.")
    histograms = None
    if any(one.has_histograms for one in slices) and not cases.failure:
        if not all(one.has_histograms for one in slices):
            raise InputError("Some slices hold only 0 and 1, and were read as masks. Set `pred_type`.")
        total = records.pooled[_HISTOGRAMS].total
        histograms = [total[slices[0].key.patient, name] for name in records.classes.names]

    shape = (len(slices), *flat.shape[1:])

    def planes_of(table: str, side: str) -> np.ndarray:
        """If one slice has failed, the whole prediction of its patient is empty."""
        planes = records.columns(table)[side][rows]
        return np.full(planes.shape, None) if cases.failure and side != "reference" else planes

    def volumes(table: str, side: str) -> list[host.Mask]:
        return [host.stack_masks(planes, shape) for planes in planes_of(table, side).T.tolist()]

    ids = {side: [stack_spans(planes_of(_IDS, side), shape)] for side in records.columns(_IDS)}
    peaks = None
    if _PEAKS in records.tables:
        peaks = [stack_spans(planes, shape) for planes in planes_of(_PEAKS, "pred").T]
    whole = None
    if _WHOLE in records.tables:
        ignored = host.stack_masks(records.columns(_IGNORED)["mask"][rows].tolist(), shape)
        whole = WholePrediction([volumes(_WHOLE, "pred")], [ignored])
    return CaseBatch(
        cases=cases,
        geometry=flat._replace(shape=shape, dims=3, array_dims=3),
        mapping=ClassMapping.of_masks(records.classes, slices[0].exclusive, records.discovered),
        backend=cpu_backend(),
        pred=host.join_masks(volumes(_MASKS, "pred"), shape),
        reference=host.join_masks(volumes(_MASKS, "reference"), shape),
        voxels=records.columns(COUNTS)["voxels"][rows].sum(keepdims=True),
        histograms=histograms,
        whole=whole,
        pred_ids=ids.get("pred"),
        whole_pred_ids=ids.get("whole pred"),
        reference_ids=ids.get("reference"),
        peaks=peaks,
    )
