"""From two arrays, whatever they hold, to a checked `Pair`."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from ..classes import Plan, plan_binary, plan_channels, plan_found, plan_labels
from ..errors import InputError, listed
from ..kernels.types import BINS, IGNORED, Array, BadValueError, Histograms, Rule
from ..options import Options
from .arrays import kernels_for, plain, precision_of
from .batch import Pair
from .geometry import Geometry, Spacing
from .prediction_format import Reading, Side, VoxelError, bad_value, settle, with_channel_axes

_ONE_HOT = Rule(softmax=True, logits=False)


class Batch(NamedTuple):
    """Arrays of a settled meaning, in the kernels' axis order."""

    pred: Side
    target: Side
    hidden: Array | None  # for a reference in channels, the voxels to ignore
    geometry: Geometry
    reading: Reading


def read_batch(pred: Any, target: Any, spacing: Spacing, reading: Reading, options: Options) -> Batch:
    kernels, pred, target = kernels_for(options.backend, plain(pred, "prediction"), plain(target, "reference"))
    rank = pred.ndim
    pred, target, reading = with_channel_axes(pred, target, spacing, reading, options, kernels)
    had_channel_axis = pred.ndim == rank
    geometry = Geometry.of(pred if pred.shape[1] > target.shape[1] else target, spacing)
    pred, target, hidden = geometry.arrange(pred), geometry.arrange(target), None
    if (ignore := options.ignore_index) is not None and target.shape[1] > 1:
        if 0 <= ignore < target.shape[1]:
            hidden = target[:, ignore : ignore + 1] != 0
        elif (marked := target == ignore).any():
            hidden, target = marked[:, :1], target * ~marked
            if (marked != hidden).any():
                raise InputError(
                    f"Some voxels hold {ignore} in only some channels. Mark ignored voxels in every channel."
                )
            target[:, :1] += hidden  # as background, which suits a softmax and a sigmoid alike
    sides = Side("prediction", pred, kernels), Side("reference", target, kernels)
    return Batch(*sides, hidden, geometry, settle(*sides, had_channel_axis, reading, options))


def scan_side(side: Side, labels: Array, ignore: int | None, background: bool) -> Any:
    try:
        scan = side.kernels.scan(labels, ignore, background and labels.shape[1] == 1)
    except BadValueError as error:
        raise bad_value(side.role, error) from None
    if (bits := precision_of(labels)) < 64 and (big := [label for label in scan.found if 2**bits <= label < IGNORED]):
        raise InputError(
            f"The {side.role} holds labels such as {big[0]} in {labels.dtype}, which rounds them. Keep labels in "
            "an integer type."
        )
    return scan


def _check_labels(side: Side, labels: Array, scan: Any, plan: Plan, binary: bool) -> None:
    if scan.channels > 1 or not (unknown := [one for one in scan.found if one not in plan.known and one != IGNORED]):
        return
    case = next(case for case in range(len(labels)) if (labels[case] == unknown[0]).any())
    remedy = (
        "The prediction is one channel of fractions, read as the scores of one class. If these are labels made "
        "fractional by interpolation, resample them with nearest neighbours. Otherwise name the labels in `classes`."
        if binary
        else "Add them to `classes` (under the background, if they are not to be scored), or set `ignore_index`."
    )
    raise VoxelError(
        f"The {side.role} holds unknown labels: {listed(unknown)}. "
        f"The classes have {listed(sorted(plan.known))}. {remedy}",
        case,
    )


def _with_background(histograms: Histograms, plan: Plan) -> Histograms:
    """A single channel says as much of the background as of its class. So far both are ranked as the class."""
    own = itertools.cycle(plan.pred)
    return [levels[::-1] * [-1, 1, 1] + [BINS, 0, 0] if next(own) == (0,) else levels for levels in histograms]


def make_pair(batch: Batch, options: Options) -> Pair:
    pred, target, reading, kernels = batch.pred, batch.target, batch.reading, batch.pred.kernels
    ignore, classes = options.ignore_index, options.classes
    channels = max(pred.channels, target.channels)
    binary, softmax = reading.has_scores and channels == 1, reading.activation == "softmax"
    plan = None
    if binary:
        plan = plan_binary(classes, options.include_background, ignore)
    elif channels > 1 and not softmax:
        plan = plan_channels(classes, pred.channels, target.channels)
    elif classes or channels > 1:
        plan = plan_labels(classes, channels, options.include_background, ignore)
    background = options.include_background if plan is None else any(0 in labels for labels in plan.classes.labels)

    truth = kernels.decide(target.array, _ONE_HOT)[0] if softmax and target.channels > 1 else target.array
    reference = scan_side(target, truth, ignore if truth.shape[1] == 1 else None, background)
    if plan:
        _check_labels(target, truth, reference, plan, binary)
    ignored = kernels.outside(reference if batch.hidden is None else kernels.scan(batch.hidden, 1))

    labels, histograms, masks = pred.array, None, None
    if plan and (reading.has_scores or (softmax and pred.channels > 1)):
        if reading.has_scores and (options.needs_scores or not options.metrics):
            masks = kernels.select(reference, plan.reference, ignored, plan.exclusive)
        members = ((0,),) * len(plan.pred) if binary else plan.pred
        try:
            labels, histograms = kernels.decide(
                labels, reading.rule(pred.channels, options.threshold), members, masks, ignored
            )
        except BadValueError as error:
            raise bad_value(pred.role, error) from None
        if binary and histograms and background:
            histograms = _with_background(histograms, plan)
    predicted = scan_side(pred, labels, ignore if labels is pred.array and pred.channels == 1 else None, background)
    if plan is None:
        plan = plan_found(frozenset(predicted.found + reference.found), background, ignore)
    elif labels is pred.array:
        _check_labels(pred, labels, predicted, plan, False)
    return Pair(kernels, predicted, reference, ignored, plan, batch.geometry, options, histograms, masks)
