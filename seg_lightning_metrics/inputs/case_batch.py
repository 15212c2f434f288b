"""`CaseBatch`, the one form in which every source of cases reaches the evaluator."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..classes import Classes
from ..errors import AxesError, CaseError, InputError, PredictionError, listed
from ..kernels.backend import Backend, IgnoredVoxels, Masks, PackedLabels
from ..kernels.types import Array, Histograms
from .class_mapping import ClassMapping
from .format.prediction_format import PredictionFormat
from .space.geometry import Geometry

if TYPE_CHECKING:
    from ..kernels.host import HostMasks, Mask
    from ..kernels.objects import ValuedSpans


class Sources(NamedTuple):
    """Where each part of a batch came from, in words."""

    prediction: str
    reference: str
    spacing: str = ""  # filled in from the spacing that is used
    case_id: str = "none, so cases are numbered"


class Cases(NamedTuple):
    """Which cases a batch holds."""

    ids: Sequence[str | None]
    order: Sequence[int]  # a report's cases are sorted by it or, if it is negative, by id
    sources: Sources
    keys: Sequence[Hashable] | None = None  # cases with one key are repeats, and count once. None if there are none
    metadata: Mapping[str, Sequence[object]] = {}  # such as the site, with a value for each case
    may_be_padding: bool = False  # the cases have no keys, and a sampler may repeat them on another process
    failure: str = ""  # why the predictions could not be scored. Empty predictions stand in

    def take(self, rows: slice) -> Cases:
        keys = None if self.keys is None else self.keys[rows]
        metadata = {name: values[rows] for name, values in self.metadata.items()}
        return self._replace(ids=self.ids[rows], order=self.order[rows], keys=keys, metadata=metadata)

    def named_in(self, error: InputError) -> InputError:
        """The error with the names of these cases, or of the one that it is about, in front."""
        names = [place if name is None else name for name, place in zip(self.ids, self.order, strict=True)]
        if isinstance(error, CaseError) and error.case is not None:
            names = [names[error.case]]
        message = f"{'Case' if len(names) == 1 else 'Cases'} {listed(names, 4)}: {error}"
        if isinstance(error, PredictionError):
            named = PredictionError(message)
            named.cause = str(error)
            return named
        return AxesError(message) if isinstance(error, AxesError) else InputError(message)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.named_in(error) from None


class RawContent(NamedTuple):
    """What a batch held before it was split into classes. Repeated cases are found by this content."""

    pred: PackedLabels
    reference: PackedLabels
    scores: Array | None
    ignored: IgnoredVoxels | None


class WholePrediction(NamedTuple):
    """The prediction before the ignored voxels are taken out of it."""

    masks: list[list[Mask]]  # by case and class
    ignored: list[Mask] | None  # by case


@dataclass
class CaseBatch:
    """Cases of one shape, with a predicted and a reference mask for each class."""

    cases: Cases
    geometry: Geometry
    mapping: ClassMapping
    backend: Backend  # the kernels that can read the masks
    pred: Masks
    reference: Masks
    voxels: np.ndarray  # by case, the number of voxels that are not ignored
    format: PredictionFormat = PredictionFormat()
    histograms: Histograms | None = None  # of the scores, by case and class, if a metric needs them
    image: Array | None = None  # the scans, with their axes in the kernels' order
    raw: RawContent | None = None
    whole: WholePrediction | None = None  # set if voxels are ignored and the batch has no `raw`
    annotated: np.ndarray | None = None  # by case and class. A class that is not annotated has no values
    pred_ids: list[ValuedSpans] | None = None  # by case, if the prediction is a map of ids
    whole_pred_ids: list[ValuedSpans] | None = None  # `pred_ids` before the ignored voxels are taken out
    reference_ids: list[ValuedSpans] | None = None
    peaks: list[ValuedSpans] | None = None  # by case and class: the highest log-odds along each predicted span
    shared_work: dict[Hashable, object] = field(default_factory=dict, init=False)  # what several statistics need

    @property
    def classes(self) -> Classes:
        return self.mapping.classes

    @cached_property
    def overlap(self) -> np.ndarray:
        """The voxels in both masks, in the prediction and in the reference, as `(3, cases, classes)`."""
        return self.backend.overlap(self.pred, self.reference)

    @cached_property
    def confused_voxels(self) -> np.ndarray:
        """Rows of (case, reference class, predicted class, voxels), where class -1 is none of the classes."""
        return self.backend.confusion(self.pred, self.reference)

    @cached_property
    def host_masks(self) -> tuple[HostMasks, HostMasks]:
        """The predicted and the reference masks, in the CPU's memory."""
        return self.backend.to_host(self.pred), self.backend.to_host(self.reference)
