"""From arrays as users pass them to `CaseBatch`es."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..kernels.backend import choose_backend
from ..kernels.types import Array
from ..options import Settings
from .affines import AffineSpacing
from .arrays import Images, copy_of, is_array, is_case_list, plain_array
from .axes import AxisEvidence, with_channel_axes
from .batch import CaseBatch, Cases, Sources
from .collate_padding import CollatePadding
from .confidence import peak_log_odds
from .format_detection import detect_format
from .geometry import Geometry
from .ids import pack_id_maps
from .ignoring import without_ignored_values
from .metadata import read_metadata
from .packing import CheckedArrays, pack
from .prediction_format import PredictionFormat
from .spacing import NO_SPACING, Spacing, SpacingError, SpacingSource, parse_spacing
from .values import Values

SPACING_OPTION = "the option `spacing`"
_CERTAIN_LOGIT = 1e4


class Needs(NamedTuple):
    """What the metrics in use need from the input."""

    histograms: bool  # of the scores, if there are any
    scores_for: str | None  # a metric that was asked for by name, and cannot do without scores
    spacing: bool
    peaks: bool  # of the scores, if there are any, for the confidence of objects


class ArrayBatch(NamedTuple):
    """A batch before it is checked."""

    pred: Images
    reference: Images
    cases: Cases
    spacing: SpacingSource = NO_SPACING
    image: Images | None = None
    spatial_dims: int | None = None  # if something besides the two arrays shows them
    outside: Array | None = None  # for one case: the voxels that its prediction does not reach, which are background

    @classmethod
    def of_arguments(
        cls,
        pred: Images,
        target: Images,
        spacing: object,
        case_id: object,
        settings: Settings,
        *,
        image: Images | None = None,
        first_case: int = 0,
    ) -> ArrayBatch:
        """From the arguments of `evaluate` or of a metric's `update`."""
        count = count_cases(target)
        sources = Sources("the argument `pred`", "the argument `target`")
        order = range(first_case, first_case + count)
        if case_id is None:
            cases = Cases([None] * count, order, sources)
        else:
            ids = parse_ids(case_id, count)
            cases = Cases(ids, order, sources._replace(case_id="the argument `case_id`"), keys=ids)

        metadata = read_metadata(target, count)
        padding = CollatePadding.find(metadata)
        if padding:
            pred = padding.remove_from(pred, "prediction")
            target = padding.remove_from(target, "reference")
            image = None if image is None else padding.remove_from(image, "image")
            metadata = padding.metadata

        source: SpacingSource
        if spacing is not None:
            source = parse_spacing(spacing, count, "the argument `spacing`")
        elif settings.options["spacing"] is not None:
            source = parse_spacing(settings.options["spacing"], count, SPACING_OPTION)
        else:
            source = AffineSpacing(metadata) if metadata else NO_SPACING
        return cls(pred, target, cases, source, image)

    def take(self, rows: slice) -> ArrayBatch:
        return self._replace(
            pred=_rows_of(self.pred, rows),
            reference=_rows_of(self.reference, rows),
            cases=self.cases.take(rows),
            spacing=self.spacing.of_cases(rows),
            image=None if self.image is None else _rows_of(self.image, rows),
        )

    def of_one_shape(self) -> list[ArrayBatch]:
        """The whole batch or, if it is a list of cases, a batch for each case."""
        predictions = count_cases(self.pred)
        references = count_cases(self.reference)
        if predictions != references:
            raise InputError(
                f"There are {predictions} predictions for {references} references. Keep the batch axis first."
            )
        if is_case_list(self.pred) or is_case_list(self.reference):
            return [self.take(slice(case, case + 1)) for case in range(references)]
        return [self] if references else []


def count_cases(images: object) -> int:
    if is_array(images) and images.ndim:
        return len(images)
    if isinstance(images, list | tuple):
        return len(images)
    raise InputError(f"Expected a batch of arrays or tensors, not a {type(images).__name__}. Pass the arrays.")


def parse_ids(given: object, cases: int) -> list[str]:
    if hasattr(given, "tolist"):
        given = given.tolist()
    ids = list(given) if isinstance(given, list | tuple | range) else [given]
    if len(ids) != cases:
        raise InputError(f"There are {len(ids)} case ids for {cases} cases. Give one id for each case.")
    return [str(name.item() if hasattr(name, "item") else name) for name in ids]


def batch_array(images: Images, role: str) -> Array:
    """A batch of one shape as a single array."""
    if not is_case_list(images):
        return plain_array(images, role)
    if len(images) == 1:
        return plain_array(images[0], role)[None]
    from ..kernels.host import on_host

    return np.stack([on_host(plain_array(image, role)) for image in images])


def _rows_of(images: Images, rows: slice) -> Images:
    """Metadata is dropped, because MONAI would collate it again for each slice."""
    return images[rows] if isinstance(images, Sequence) else plain_array(images, "batch")[rows]


class ArrayReader(NamedTuple):
    settings: Settings
    needs: Needs

    def read(self, arrays: ArrayBatch, known: PredictionFormat) -> Iterator[CaseBatch]:
        """Check and pack a batch. `known` is the format of the earlier batches. Errors name the case."""
        for part in arrays.of_one_shape():
            try:
                batch = self.read_one_shape(part, known)
            except InputError as error:
                raise part.cases.named_in(error) from None
            known = batch.format
            yield batch

    def read_one_shape(self, arrays: ArrayBatch, known: PredictionFormat) -> CaseBatch:
        checked = self._check(arrays, known)
        if arrays.outside is not None:
            checked = self._check(arrays._replace(pred=_background_outside(arrays, checked.format)), checked.format)
        pack_arrays = pack_id_maps if self.settings.has_ids else pack
        batch = pack_arrays(checked, self.settings, self.needs.histograms)
        if self.needs.peaks and (checked.format.has_scores or self.needs.scores_for):
            batch.peaks = peak_log_odds(batch, checked.pred.array)
        if arrays.image is not None:
            batch.image = _arranged_image(batch_array(arrays.image, "image"), batch.geometry)
        return batch

    def _check(self, arrays: ArrayBatch, known: PredictionFormat) -> CheckedArrays:
        settings = self.settings
        pred = batch_array(arrays.pred, "prediction")
        reference = batch_array(arrays.reference, "reference")
        backend, pred, reference = choose_backend(str(settings.options["backend"]), pred, reference)

        rank = pred.ndim
        must_be_scores = self.needs.scores_for is not None
        hinted_dims = arrays.spatial_dims or arrays.spacing.stated_axes
        evidence = AxisEvidence(settings, backend, known.spatial_dims, hinted_dims, must_be_scores or known.has_scores)
        pred, reference, lasting_dims = with_channel_axes(pred, reference, evidence)
        if lasting_dims != known.spatial_dims and lasting_dims:
            known = known._replace(spatial_dims=lasting_dims)
        squeezed = pred.ndim > rank

        spacing = self.spacing_for(arrays.spacing, tuple(pred.shape[2:]))
        geometry = Geometry.of(pred if pred.shape[1] > reference.shape[1] else reference, spacing)
        pred = geometry.arrange(pred)
        reference = geometry.arrange(reference)
        hidden = None
        if settings.ignored_labels and reference.shape[1] > 1:
            reference, hidden = without_ignored_values(reference, settings.ignored_labels)

        pred_values = Values("prediction", pred, backend)
        reference_values = Values("reference", reference, backend)
        found = detect_format(pred_values, reference_values, known, settings, must_be_scores, squeezed)
        if must_be_scores and found.pred_type == "labels":
            raise InputError(
                f"{self.needs.scores_for} needs logits or probabilities, but the prediction is labels. Pass the scores."
            )
        ids, order, sources, keys, metadata = arrays.cases
        sources = Sources(sources.prediction, sources.reference, spacing.source, sources.case_id)
        cases = Cases(ids, order, sources, keys, metadata)
        return CheckedArrays(cases, pred_values, reference_values, hidden, geometry, found)

    def spacing_for(self, source: SpacingSource, shape: tuple[int, ...]) -> Spacing:
        """A spacing that cannot be trusted is an error only if a metric needs one."""
        try:
            return source.for_shape(shape)
        except SpacingError:
            if self.needs.spacing:
                raise
            return NO_SPACING


def _background_outside(arrays: ArrayBatch, found: PredictionFormat) -> Array:
    pred = copy_of(batch_array(arrays.pred, "prediction"))
    absent, present = (-_CERTAIN_LOGIT, _CERTAIN_LOGIT) if found.pred_type == "logits" else (0, found.passes or 1)
    pred[0][:, arrays.outside] = absent
    if found.activation == "softmax" and pred.shape[1] > 1:
        pred[0, 0][arrays.outside] = present
    return pred


def _arranged_image(image: Array, geometry: Geometry) -> Array:
    has_one_value_a_voxel = math.prod(image.shape[1:]) == math.prod(geometry.shape)
    if image.ndim == 3 or (has_one_value_a_voxel and image.shape[1] != 1):
        image = image[:, None]
    if image.ndim not in (4, 5) or tuple(geometry.arrange(image).shape[2:]) != geometry.shape:
        raise InputError(
            f"The image is {tuple(image.shape)}, which is not the reference's size. Give the scan on its grid."
        )
    return geometry.arrange(image)
