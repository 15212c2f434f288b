"""Turn checked arrays into a mask for each case and class, in one pass over each array."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..errors import CaseError, InputError, PredictionError, listed
from ..kernels.backend import Backend, IgnoredVoxels, Masks, PackedLabels
from ..kernels.types import BINS, IGNORED, Array, BadValueError, DecisionRule, Histograms
from ..options import DEFAULT_THRESHOLD, Settings
from .arrays import Images, exact_bits, in_full_precision
from .case_batch import CaseBatch, Cases, RawContent
from .class_mapping import (
    ClassChoice,
    ClassMapping,
    map_found_labels,
    map_labels,
    map_one_channel,
    map_sigmoid_channels,
)
from .format.input_array import InputArray, bad_value
from .format.prediction_format import PredictionFormat
from .ignoring import with_one_ignore_label
from .space.geometry import Geometry

_LARGEST_CHANNEL = DecisionRule(softmax=True, logits=False)


class ArrangedArrays(NamedTuple):
    """Cases of one shape, with their axes in the kernels' order."""

    cases: Cases
    pred: InputArray
    reference: InputArray
    hidden: Array | None  # for a reference of masks: the voxels to ignore
    geometry: Geometry
    image: Images | None
    outside: Array | None  # see `ArrayBatch`
    format: PredictionFormat = PredictionFormat()  # set once all batches at hand have been looked at

    @property
    def channels(self) -> int:
        return max(self.pred.channels, self.reference.channels)

    @property
    def is_one_channel_of_scores(self) -> bool:
        return self.format.has_scores and self.channels == 1


def pack(arrays: ArrangedArrays, settings: Settings, with_histograms: bool) -> CaseBatch:
    backend = arrays.pred.backend
    softmax = arrays.format.activation == "softmax"
    _check_threshold(arrays.format, settings.threshold)
    choice = ClassChoice.given_by(settings)
    mapping = _known_mapping(arrays, choice)
    if mapping is None:
        with_zero = bool(settings.include_background)
    else:
        with_zero = mapping.classes.background is not None or 0 in mapping.classes.all_labels

    reference_labels = arrays.reference.array
    if softmax and arrays.reference.channels > 1:
        reference_labels, _ = backend.apply_rule(reference_labels, _LARGEST_CHANNEL)
    reference = pack_labels(backend, "reference", reference_labels, settings.ignored_labels, with_zero)
    if mapping:
        _check_labels("reference", reference_labels, reference, mapping, arrays)
    ignored = backend.ignored_voxels(reference if arrays.hidden is None else backend.pack_labels(arrays.hidden, 1))

    reference_masks = histograms = None
    if mapping and (arrays.format.has_scores or (softmax and arrays.pred.channels > 1)):
        if with_histograms and arrays.format.has_scores:
            reference_masks = backend.select_masks(reference, mapping.reference_members, ignored, mapping.exclusive)
        decided, histograms = _decide(arrays, mapping, settings.threshold, reference_masks, ignored)
        pred = pack_labels(backend, "prediction", decided, (), with_zero)
    else:
        pred = pack_labels(backend, "prediction", arrays.pred.array, settings.ignored_labels, with_zero)
        if mapping:
            _check_labels("prediction", arrays.pred.array, pred, mapping, arrays)
    if mapping is None:
        mapping = map_found_labels(choice, pred.found + reference.found)
    if name := mapping.doubtful_background:  # only now, because an unknown label is the likelier mistake
        raise InputError(
            f"The class {name!r} has label 0, which is usually the background and is then not scored. Set "
            f"include_background=True to score {name!r}, or include_background=False to leave it out."
        )

    if reference_masks is None:
        reference_masks = backend.select_masks(reference, mapping.reference_members, ignored, mapping.exclusive)
    pred_masks = backend.select_masks(pred, mapping.pred_members, ignored, mapping.exclusive)
    voxels = np.array([math.prod(arrays.geometry.shape)] * len(arrays.cases.ids))
    batch = CaseBatch(
        cases=arrays.cases,
        geometry=arrays.geometry,
        mapping=mapping,
        backend=backend,
        pred=pred_masks,
        reference=reference_masks,
        voxels=voxels if ignored is None else voxels - ignored.counts,
        format=arrays.format,
        histograms=histograms,
        raw=RawContent(pred, reference, arrays.pred.array if arrays.format.has_scores else None, ignored),
    )
    if settings.threshold == 0:
        _check_detection_maps(batch)
    return batch


def pack_labels(
    backend: Backend, role: str, labels: Array, ignored_labels: tuple[int, ...] = (), with_zero: bool = False
) -> PackedLabels:
    """Check and pack label maps or masks. Label 0 can be part of a class only `with_zero`."""
    is_label_map = labels.shape[1] == 1
    labels, ignore = with_one_ignore_label(labels, ignored_labels if is_label_map else ())
    try:
        packed = backend.pack_labels(labels, ignore, with_zero and is_label_map)
    except BadValueError as error:
        raise bad_value(role, error) from None
    bits = exact_bits(labels)
    if bits < 64 and (rounded := [label for label in packed.found if 2**bits <= label < IGNORED]):
        raise InputError(
            f"The {role} holds labels such as {rounded[0]} in {labels.dtype}, which rounds them. Keep labels in "
            "an integer type."
        )
    return packed


def _known_mapping(arrays: ArrangedArrays, choice: ClassChoice) -> ClassMapping | None:
    """The mapping of the classes, or None if the classes are the labels that will be found."""
    if arrays.is_one_channel_of_scores:
        return map_one_channel(choice)
    if arrays.channels > 1 and arrays.format.activation != "softmax":
        return map_sigmoid_channels(choice.declared, arrays.pred.channels, arrays.reference.channels)
    if choice.declared or arrays.channels > 1:
        return map_labels(choice, arrays.channels)
    return None


def _check_threshold(found: PredictionFormat, threshold: float) -> None:
    if threshold == DEFAULT_THRESHOLD:
        return
    if found.pred_type == "labels":
        raise InputError(
            f"threshold={threshold} cannot apply, because the prediction is labels. Pass the scores, or leave "
            "`threshold` out."
        )
    if threshold == 0 and (found.pred_type == "logits" or found.activation == "softmax"):
        raise InputError(
            f"threshold=0 is for a detection map, which is 0 outside its candidates, but the prediction is {found}. "
            "Give `threshold` as a probability, such as 0.5."
        )
    if found.activation == "softmax" and (found.channels or 0) > 2:
        raise InputError(
            f"threshold={threshold} cannot apply to a softmax of {found.channels} channels, where the largest wins. "
            "Leave `threshold` out, or set activation='sigmoid' if each channel is a class of its own."
        )


def _check_detection_maps(batch: CaseBatch) -> None:
    """A network's plain probabilities are nowhere quite 0, and would all become one candidate."""
    _, predicted, reference = batch.overlap
    is_foreground = np.array([name != batch.classes.background for name in batch.classes.names])
    half = batch.voxels[:, None] / 2
    is_flooded = ((predicted > half) & (reference <= half) & is_foreground).any(axis=1)
    if batch.format.has_scores and is_flooded.any():
        raise PredictionError(
            "threshold=0 is for a detection map, which is 0 outside its candidates, but most of this prediction is "
            "above 0. Give `threshold` as a probability, such as 0.5.",
            int(is_flooded.argmax()),
        )


def _check_labels(
    role: str, labels: Array, packed: PackedLabels, mapping: ClassMapping, arrays: ArrangedArrays
) -> None:
    if packed.channels > 1:
        return
    unknown = [label for label in packed.found if label not in mapping.known_labels and label != IGNORED]
    if not unknown:
        return
    case = next(case for case in range(len(labels)) if (labels[case] == unknown[0]).any())
    remedy = _remedy_for_unknown_labels(unknown, arrays)
    known = listed(sorted(mapping.known_labels))
    raise CaseError(f"The {role} holds unknown labels: {listed(unknown)}. The classes have {known}. {remedy}", case)


def _remedy_for_unknown_labels(unknown: list[int], arrays: ArrangedArrays) -> str:
    labels = unknown[0] if len(unknown) == 1 else unknown[:12]
    ignoring = f"If they mark voxels to leave out, set ignore_index={labels}."
    adding = "Otherwise add them to `classes`, under the background if they are not to be scored."
    regions = (
        "give the labels of each region, in the order of the channels, as in classes={'whole': [1, 2, 3], "
        "'core': [1, 3], 'enhancing': [3]}."
    )
    if arrays.is_one_channel_of_scores:
        return (
            f"{ignoring} The prediction is one channel of fractions, read as the scores of one class. If these are "
            "labels made fractional by interpolation, resample them with nearest neighbours. If that class is a "
            "region, give all its labels, as in classes={'lesion': [1, 2]}."
        )
    if arrays.channels == 1:
        return f"{ignoring} {adding}"
    if arrays.format.activation == "sigmoid":
        return f"For sigmoid channels, {regions} Only a label for voxels that nobody has labelled is an `ignore_index`."
    return f"If each channel is a sigmoid for a region, {regions} {ignoring} {adding}"


def _decide(
    arrays: ArrangedArrays,
    mapping: ClassMapping,
    threshold: float,
    reference: Masks | None,
    ignored: IgnoredVoxels | None,
) -> tuple[Array, Histograms | None]:
    """Labels or masks from the scores. Given the reference's masks, the same pass makes the histograms."""
    scores = arrays.pred.array
    if (arrays.format.passes or 1) > 1:
        scores = scores / arrays.format.passes  # type: ignore[operator]
    rule = arrays.format.decision_rule(arrays.pred.channels, threshold)
    channels_of_class = ((0,),) * len(mapping.pred_members) if arrays.channels == 1 else mapping.pred_members
    try:
        decided, histograms = arrays.pred.backend.apply_rule(scores, rule, channels_of_class, reference, ignored)
    except BadValueError as error:
        raise bad_value("prediction", error) from None
    if rule.softmax and arrays.format.has_scores and threshold != DEFAULT_THRESHOLD:
        decided = _second_channel_above(scores, rule)
    if histograms and arrays.channels == 1 and mapping.classes.background is not None:
        histograms = _with_background_mirrored(histograms, mapping)
    return decided, histograms


def _second_channel_above(scores: Array, rule: DecisionRule) -> Array:
    """Under a softmax of two channels, the log-odds of the second are the difference of the logits."""
    second = in_full_precision(scores[:, 1:])
    if rule.logits:
        second = second - in_full_precision(scores[:, :1])
    return second > rule.cut


def _with_background_mirrored(histograms: Histograms, mapping: ClassMapping) -> Histograms:
    """The background was ranked by the score of the one channel, whose log-odds are the negative of its own."""
    names = mapping.classes.names
    mirrored = list(histograms)
    for index in range(names.index(str(mapping.classes.background)), len(histograms), len(names)):
        mirrored[index] = histograms[index][::-1] * [-1, 1, 1] + [BINS, 0, 0]
    return mirrored
