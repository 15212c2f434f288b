"""From arrays as users pass them to `CaseBatch`es."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import AxesError, InputError
from ..kernels.backend import choose_backend
from ..kernels.types import Array
from ..options import Settings
from .array_batch import ArrayBatch, batch_array
from .arrays import copy_of
from .case_batch import CaseBatch
from .confidence import peak_log_odds
from .format.evidence import NO_EVIDENCE, Evidence, Reading, reading_of, with_batch
from .format.input_array import InputArray
from .format.prediction_format import PredictionFormat
from .id_maps import pack_id_maps
from .ignoring import without_ignored_values
from .masking import ArrangedArrays, pack
from .space.axes import AxisEvidence, with_channel_axes
from .space.geometry import Geometry
from .space.spacing import NO_SPACING, Spacing, SpacingError, SpacingSource

_CERTAIN_LOGIT = 1e4


class Needs(NamedTuple):
    """What the metrics in use need from the input."""

    histograms: bool  # of the scores, if there are any
    scores_for: str | None  # a metric that was asked for by name, and cannot do without scores
    spacing: bool
    peaks: bool  # of the scores, if there are any, for the confidence of objects


class ArrayReader(NamedTuple):
    settings: Settings
    needs: Needs

    def read(self, arrays: ArrayBatch) -> Iterator[CaseBatch]:
        """Check and pack cases that are read by themselves, so a doubt is an error. Errors name the case."""
        parts = arrays.of_one_shape()
        arranged, evidence = self.arrange_all(parts, NO_EVIDENCE)
        reading = self.reading_of(evidence, parts)
        for part in arranged:
            with part.cases.naming_errors():
                batch = self.pack(part, _without_doubt(reading))
            yield batch

    def read_one_shape(self, arrays: ArrayBatch) -> CaseBatch:
        """As `read`, but errors do not name the case."""
        arranged, evidence = self._arrange(arrays, NO_EVIDENCE)
        return self.pack(arranged, _without_doubt(self.reading_of(evidence)))

    def arrange_all(self, parts: Sequence[ArrayBatch], evidence: Evidence) -> tuple[list[ArrangedArrays], Evidence]:
        """The arranged parts, and the evidence with what they show. A part with doubtful axes is tried again last."""
        arranged = {}
        queue = list(range(len(parts)))
        for attempt, index in enumerate(queue):
            try:
                arranged[index], evidence = self._arrange(parts[index], evidence)
            except InputError as error:
                if not isinstance(error, AxesError) or attempt >= len(parts):
                    raise parts[index].cases.named_in(error) from None
                queue.append(index)
        return [arranged[index] for index in range(len(parts))], evidence

    def reading_of(self, evidence: Evidence, newest: Sequence[ArrayBatch] = ()) -> Reading:
        """An error names the `newest` cases, if they are one batch."""
        try:
            return reading_of(evidence, self.settings, self.needs.scores_for is not None)
        except InputError as error:
            raise (newest[0].cases.named_in(error) if len(newest) == 1 else error) from None

    def pack(self, arrays: ArrangedArrays, found: PredictionFormat) -> CaseBatch:
        self._check_format(arrays, found)
        pred = arrays.pred if arrays.outside is None else _with_background_outside(arrays, found)
        own_format = found._replace(pred_type="masks") if arrays.cases.failure else found
        pack_arrays = pack_id_maps if self.settings.has_ids else pack
        batch = pack_arrays(arrays._replace(pred=pred, format=own_format), self.settings, self.needs.histograms)
        if self.needs.peaks and (found.has_scores or self.needs.scores_for):
            batch.peaks = peak_log_odds(batch, pred.array)
        if arrays.image is not None:
            batch.image = _arranged_image(batch_array(arrays.image, "image"), batch.geometry)
        if arrays.cases.failure:  # the empty stand-in must not contradict the other cases
            batch.format = found._replace(pred_type=found.pred_type if found.has_scores else None)
        return batch

    def _arrange(self, arrays: ArrayBatch, known: Evidence) -> tuple[ArrangedArrays, Evidence]:
        settings = self.settings
        pred = batch_array(arrays.pred, "prediction")
        reference = batch_array(arrays.reference, "reference")
        backend, pred, reference = choose_backend(str(settings.options["backend"]), pred, reference)

        hinted_dims = arrays.spatial_dims or arrays.spacing.stated_axes
        states_scores = settings.options["pred_type"] in ("logits", "probabilities")
        expects_scores = states_scores or self.needs.scores_for is not None or known.values.fractional
        about_axes = AxisEvidence(settings, backend, known.spatial_dims, hinted_dims, expects_scores)
        pred, reference, lasting_dims = with_channel_axes(pred, reference, about_axes)

        spacing = self.spacing_for(arrays.spacing, tuple(pred.shape[2:]))
        geometry = Geometry.of(pred if pred.shape[1] > reference.shape[1] else reference, spacing)
        pred = geometry.arrange(pred)
        reference = geometry.arrange(reference)
        hidden = None
        if settings.ignored_labels and reference.shape[1] > 1:
            reference, hidden = without_ignored_values(reference, settings.ignored_labels)

        pred_array = InputArray("prediction", pred, backend)
        reference_array = InputArray("reference", reference, backend)
        channels = max(pred.shape[1], reference.shape[1])
        shapes = (lasting_dims or known.spatial_dims, channels if channels > 1 else known.channels)
        if shapes != (known.spatial_dims, known.channels):
            known = known.join(Evidence(*shapes))
        evidence = with_batch(known, None if arrays.cases.failure else pred_array, reference_array, settings)
        cases = arrays.cases._replace(sources=arrays.cases.sources._replace(spacing=spacing.source))
        arranged = ArrangedArrays(cases, pred_array, reference_array, hidden, geometry, arrays.image, arrays.outside)
        return arranged, evidence

    def _check_format(self, arrays: ArrangedArrays, found: PredictionFormat) -> None:
        if self.needs.scores_for and found.pred_type == "labels":
            raise InputError(
                f"{self.needs.scores_for} needs logits or probabilities, but the prediction is labels. Pass the scores."
            )
        if not found.has_scores or arrays.pred.channels > 1:
            return
        if found.channels != 1 or self.settings.options["activation"] == "softmax":
            raise InputError(
                "The prediction has one channel of scores, which is a sigmoid for one class. Give the reference "
                "as one mask or label map, and leave `activation` at 'auto'."
            )

    def spacing_for(self, source: SpacingSource, shape: tuple[int, ...]) -> Spacing:
        """A spacing that cannot be trusted is an error only if a metric needs one."""
        try:
            return source.for_shape(shape)
        except SpacingError:
            if self.needs.spacing:
                raise
            return NO_SPACING


def _without_doubt(reading: Reading) -> PredictionFormat:
    if reading.question or reading.doubt:
        raise InputError(reading.question or reading.doubt)
    return reading.format


def _with_background_outside(arrays: ArrangedArrays, found: PredictionFormat) -> InputArray:
    assert arrays.outside is not None
    outside = arrays.geometry.arrange(arrays.outside[None, None])[0, 0]
    pred = copy_of(arrays.pred.array)
    absent, present = (-_CERTAIN_LOGIT, _CERTAIN_LOGIT) if found.pred_type == "logits" else (0, found.passes or 1)
    pred[0][:, outside] = absent
    if found.activation == "softmax" and pred.shape[1] > 1:
        pred[0, 0][outside] = present
    return InputArray("prediction", pred, arrays.pred.backend)


def _arranged_image(image: Array, geometry: Geometry) -> Array:
    has_one_value_a_voxel = math.prod(image.shape[1:]) == math.prod(geometry.shape)
    if image.ndim == 3 or (has_one_value_a_voxel and image.shape[1] != 1):
        image = image[:, None]
    if image.ndim not in (4, 5) or tuple(geometry.arrange(image).shape[2:]) != geometry.shape:
        raise InputError(
            f"The image is {tuple(image.shape)}, which is not the reference's size. Give the scan on its grid."
        )
    return geometry.arrange(image)
