"""Which axis of an array holds the channels, if any does."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from ...errors import AxesError, InputError
from ...kernels.backend import Backend
from ...kernels.types import Array
from ...options import Settings
from ..arrays import equal_to_any, is_float, permuted
from ..format.input_array import InputArray

_MOST_UNNAMED_CHANNELS = 4  # a longer axis of overlapping masks could as well be a spatial one
_FEWEST_VOXELS_TO_TELL = 32  # in a smaller image, an axis may be one-hot by chance


class AxisEvidence(NamedTuple):
    """What is known about the axes, apart from the two arrays."""

    settings: Settings
    backend: Backend
    known_dims: int | None  # from earlier batches
    hinted_dims: int | None  # from the number of voxel sizes, or from the scan's shape
    expects_scores: bool


def with_channel_axes(pred: Array, reference: Array, evidence: AxisEvidence) -> tuple[Array, Array, int | None]:
    """Both arrays as `(cases, channels, *spatial)`. The number is that of the spatial axes, if it must last."""
    shapes = f"The prediction is {tuple(pred.shape)} and the reference {tuple(reference.shape)}."
    ranks = {pred.ndim, reference.ndim}
    if not ranks <= {3, 4, 5} or ranks == {3, 5} or 0 in pred.shape:
        raise InputError(f"{shapes} Give (B, *S) labels or (B, C, *S) channels in 2D or 3D, with the batch axis first.")
    given = evidence.settings.options["spatial_dims"]
    if _has_channels_last(pred, reference, evidence):
        rank = max(ranks)
        pred = _channels_first(pred) if pred.ndim == rank else pred
        reference = _channels_first(reference) if reference.ndim == rank else reference

    lasting = None
    if ranks != {4}:
        dims = 3 if 5 in ranks else 2
    elif isinstance(given, int):
        dims = given
    elif pred.shape[1] == reference.shape[1] == 1:  # a channel or a depth of 1; only a spacing can care which
        dims = 3 if evidence.hinted_dims == 3 and not _as_input(pred, evidence).are_scores else 2
    elif pred.shape != reference.shape:
        dims = 2 if 1 in (pred.shape[1], reference.shape[1]) or pred.shape[2:] == reference.shape[2:] else 3
    else:
        dims = lasting = evidence.known_dims or _dims_of_four_axes(pred, reference, evidence)
    if given not in ("auto", dims):
        raise InputError(f"{shapes} That is {dims}D, but spatial_dims={given}. Correct one of them.")

    pred = pred if pred.ndim == dims + 2 else pred[:, None]
    reference = reference if reference.ndim == dims + 2 else reference[:, None]
    if len(pred) != len(reference) or pred.shape[2:] != reference.shape[2:]:
        raise InputError(f"{shapes} They differ in cases or size. Bring the prediction to the reference's grid.")
    if pred.shape[1] != reference.shape[1] and 1 not in (pred.shape[1], reference.shape[1]):
        raise InputError(f"{shapes} They differ along axis 1. Give both the same channels or the same depth.")
    if pred.shape == reference.shape and pred.shape[1] > _MOST_UNNAMED_CHANNELS:
        _refuse_rows_as_channels(reference, evidence)
    return pred, reference, lasting


def _as_input(array: Array, evidence: AxisEvidence, role: str = "prediction") -> InputArray:
    """The array with axis 1 read as its channels."""
    return InputArray(role, array if array.ndim == 5 else array[:, :, None], evidence.backend)


def _channels_first(array: Array) -> Array:
    last = array.ndim - 1
    return permuted(array, (0, last, *range(1, last)))


def _is_one_hot(array: Array, evidence: AxisEvidence) -> bool:
    values = _as_input(array, evidence, "reference")
    row = values.summary_of_one_row()
    return row.binary and values.sums_to(1, row) and values.summary.binary and values.sums_to_one


@lru_cache(64)
def _fits_classes(channels: int, settings: Settings) -> bool:
    classes = settings.classes
    if classes is None:
        return False
    return channels in (len(classes.names), len(classes.foreground.names), classes.softmax_channels)


def _has_channels_last(pred: Array, reference: Array, evidence: AxisEvidence) -> bool:
    longer, other = (pred, reference) if pred.ndim >= reference.ndim else (reference, pred)
    if longer.ndim == 3:
        return False
    if longer.ndim > other.ndim:
        return longer.shape[:-1] == other.shape and longer.shape[2:] != other.shape[1:]
    given = evidence.settings.options["spatial_dims"]
    dims = evidence.hinted_dims if given == "auto" else given
    if pred.shape[:-1] != reference.shape[:-1] or pred.shape[1] == 1 or (pred.ndim == 4 and dims == 3):
        return False
    if pred.shape[-1] != reference.shape[-1]:
        return 1 in (pred.shape[-1], reference.shape[-1]) and _side_has_channels_last(pred, reference, evidence)
    if math.prod(pred.shape[1:-1]) < _FEWEST_VOXELS_TO_TELL:
        return False
    if pred.shape[-1] == 1:
        return _has_one_channel_last(reference, evidence)
    if pred.shape[-1] >= max(pred.shape[1:-1]) and not _fits_classes(pred.shape[-1], evidence.settings):
        return False
    only_the_last_fits = _fits_classes(pred.shape[-1], evidence.settings) and not _fits_classes(
        pred.shape[1], evidence.settings
    )
    if only_the_last_fits and pred.shape[-1] > 2 and _as_input(pred, evidence).are_scores:
        return True
    if not _is_one_hot(_channels_first(reference), evidence) or _is_one_hot(reference, evidence):
        return False
    return _as_input(pred, evidence).are_scores or _is_one_hot(_channels_first(pred), evidence)


def _has_one_channel_last(reference: Array, evidence: AxisEvidence) -> bool:
    """Both arrays end in an axis of length 1. With five axes, that is also how TorchIO stores 2D images."""
    settings = evidence.settings
    length = reference.shape[1]
    if length <= _MOST_UNNAMED_CHANNELS or _fits_classes(length, settings) or _is_one_hot(reference, evidence):
        return False
    if reference.ndim == 4 or settings.classes or _holds_several_labels(reference, evidence):
        return True
    raise InputError(
        f"In the shape {tuple(reference.shape)}, the channels could be axis 1 or the last axis. Set classes={length} "
        "if they are axis 1, or classes=1 if there is one channel, which is last."
    )


def _holds_several_labels(reference: Array, evidence: AxisEvidence) -> bool:
    """Whether the reference has a label above 1 that is not ignored. One row is often enough to find one."""
    ignored = evidence.settings.ignored_labels
    values = _as_input(reference, evidence, "reference")
    highest = values.summary_of_one_row().high
    if highest <= 1 or highest in ignored:
        highest = values.summary.high
    if highest > 1 and highest in ignored:
        return not equal_to_any(reference, (0, 1, *ignored)).all()
    return highest > 1


def _side_has_channels_last(pred: Array, reference: Array, evidence: AxisEvidence) -> bool:
    """One side ends in an axis of length 1. The other must then hold scores or one-hot masks along its last axis."""
    wide = pred if pred.shape[-1] > 1 else reference
    return (wide is pred and _as_input(pred, evidence).are_scores) or _is_one_hot(_channels_first(wide), evidence)


def _dims_of_four_axes(pred: Array, reference: Array, evidence: AxisEvidence) -> int:
    """Whether two arrays of one shape are (B, C, H, W) or (B, D, H, W)."""
    if evidence.hinted_dims:
        return evidence.hinted_dims
    settings = evidence.settings
    length = pred.shape[1]
    if settings.options["activation"] == "softmax":
        return 2
    fits_classes = _fits_classes(length, settings)
    if settings.classes and not fits_classes:
        one_class = len(settings.classes.foreground.names) == 1
        is_soft = _as_input(pred, evidence).are_scores
        return 2 if is_soft and not one_class else 3  # scores of several classes need channels: say how many
    if _holds_several_labels(reference, evidence):
        return 3
    is_soft = _as_input(pred, evidence).are_scores or (evidence.expects_scores and is_float(pred))
    if not is_soft and _as_input(pred, evidence).summary.high > 1:
        return 3
    if _is_one_hot(reference, evidence):
        return 2
    suggests_channels = is_soft or settings.options["activation"] == "sigmoid"
    if suggests_channels and (fits_classes or length <= _MOST_UNNAMED_CHANNELS):
        return 2
    raise AxesError(
        f"In the shape {tuple(pred.shape)}, axis 1 could be channels or depth. Set spatial_dims=2 for (B, C, H, W) "
        "or spatial_dims=3 for (B, D, H, W). If the channels are last, move them with movedim(-1, 1)."
    )


def _refuse_rows_as_channels(reference: Array, evidence: AxisEvidence) -> None:
    """Overlapping masks in a long axis 1, beside a short last axis, look like an array with its channels last."""
    channels = reference.shape[1]
    last = reference.shape[-1]
    if last == 1 or 2 * last > channels or evidence.settings.classes or _is_one_hot(reference, evidence):
        return
    raise InputError(
        f"In the shape {tuple(reference.shape)}, the channels could be axis 1 or the last axis. If they are last, "
        f"move them with movedim(-1, 1). If there are {channels} channels, set classes={channels}."
    )
