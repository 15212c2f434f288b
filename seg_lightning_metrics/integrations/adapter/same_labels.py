"""Whether one tensor is another tensor's labels in another form: cast, one-hot, relabelled or moved."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch
from torch.nn.functional import interpolate, pad

from ...inputs.arrays import Images, is_case_list, plain_array, sample_values
from ...kernels.backend import usable_tensor

Move = Literal["none", "flipped", "reordered", "cropped or padded", "resized"]

_MOST_LABELS = 256  # a tensor with more distinct fractions is soft, and has no labels to compare
_MOST_BITS = 24  # channels that float32 can tell apart in any combination
_MOST_LABELS_IN_A_SAMPLE = 32


class Likeness(NamedTuple):
    """How the second tensor follows from the first."""

    move: Move = "none"
    labels: dict[int, int] | None = None  # the second's label for each of the first's, if it was relabelled
    merges_labels: bool = False
    is_constant: bool = False


def tensors_of(images: Images) -> list[torch.Tensor]:
    """The batch as one tensor, or as one for each case."""
    arrays = (
        [plain_array(image, "batch")[None] for image in images]
        if is_case_list(images)
        else [plain_array(images, "batch")]
    )
    return [usable_tensor(array) for array in arrays]


def shares_memory(first: Images, second: Images) -> bool:
    """Whether both are one tensor, apart from axes of length 1."""
    if first is second:
        return True
    if not (torch.is_tensor(first) and torch.is_tensor(second)):
        return False
    one = first.as_subclass(torch.Tensor).squeeze()
    other = second.as_subclass(torch.Tensor).squeeze()
    return one.data_ptr() == other.data_ptr() and one.shape == other.shape and one.stride() == other.stride()


def looks_like_labels(images: Images) -> bool:
    """Whether the images hold only a few whole numbers, unlike a scan or a map of weights."""
    first = plain_array(images[0] if is_case_list(images) else images, "batch")
    values = set(sample_values(first[None], 4096).ravel().tolist())
    return len(values) <= _MOST_LABELS_IN_A_SAMPLE and all(value.is_integer() for value in values)


def likeness(original: Images, derived: Images, may_move: bool = True) -> Likeness | None:
    """How the derived labels follow from the original ones, or None if they hold something new."""
    if shares_memory(original, derived):
        return Likeness()
    originals = tensors_of(original)
    deriveds = tensors_of(derived)
    if len(originals) != len(deriveds):  # one is a list of cases
        originals = [case[None] for tensor in originals for case in tensor]
        deriveds = [case[None] for tensor in deriveds for case in tensor]
    if len(originals) != len(deriveds):
        return None
    joined: Likeness | None = None
    for first, second in zip(originals, deriveds, strict=True):
        found = _likeness(*_on_one_device(first, second), may_move)
        joined = found if joined is None or found is None else join(joined, found)
        if joined is None:
            return None
    return joined


def join(first: Likeness, second: Likeness) -> Likeness | None:
    """The likeness of two parts together. None if they relabel in different ways."""
    labels = (first.labels or {}) | (second.labels or {})
    if any(labels[label] != other for label, other in (first.labels or {}).items()):
        return None
    merges_labels = first.merges_labels or second.merges_labels or len(set(labels.values())) < len(labels)
    move = second.move if first.move == "none" else first.move
    return Likeness(move, labels or None, merges_labels, first.is_constant and second.is_constant)


def _on_one_device(first: torch.Tensor, second: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """float64 is never moved to another device, because Apple's MPS does not have it."""
    device = first.device if first.dtype == torch.float64 else second.device
    return first.to(device), second.to(device)


def _likeness(original: torch.Tensor, derived: torch.Tensor, may_move: bool) -> Likeness | None:
    if original.squeeze().shape == derived.squeeze().shape:
        common = torch.promote_types(original.dtype, derived.dtype)
        if torch.equal(original.squeeze().to(common), derived.squeeze().to(common)):
            return Likeness()
    pairs = list(itertools.product(_label_maps(original), _label_maps(derived)))
    for first, second in pairs:
        if first.squeeze().shape == second.squeeze().shape and (found := _relabelling(first, second)):
            return found
    for first, second in pairs if may_move else ():
        for move, moved in _moves(first, second.shape):
            if found := _relabelling(moved, second):
                return found._replace(move=move)
    return None


def _label_maps(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensor as a label map, once for each place where its channels could be: nowhere, axis 1 or the last."""
    if tensor.ndim > 3 and tensor.shape[1] == 1:
        return [tensor[:, 0]]
    is_binary = tensor.ndim > 3 and bool(((tensor == 0) | (tensor == 1)).all())
    channel_axes = [axis for axis in (1, -1) if is_binary and tensor.shape[axis] <= _MOST_LABELS]
    if len(channel_axes) == 2 and tensor.shape[-1] > tensor.shape[1]:
        channel_axes.pop()
    return [tensor, *(_one_code(tensor.movedim(axis, 0)) for axis in channel_axes)]


def _one_code(channels: torch.Tensor) -> torch.Tensor:
    """A number for each combination of channels."""
    code = torch.zeros(channels.shape[1:], dtype=torch.int32, device=channels.device)
    for index, channel in enumerate(channels):
        code.add_(channel != 0, alpha=1 << index if len(channels) <= _MOST_BITS else index + 1)
    return code


def _moves(labels: torch.Tensor, shape: torch.Size) -> Iterator[tuple[Move, torch.Tensor]]:
    """The labels in the given shape, in each of the usual ways to get there."""
    if labels.shape == shape:
        for count in range(1, labels.ndim):
            for axes in itertools.combinations(range(1, labels.ndim), count):
                yield "flipped", labels.flip(axes)
    long_axes = labels.squeeze()
    wanted = [size for size in shape if size > 1]
    for order in itertools.permutations(range(long_axes.ndim)):
        if [long_axes.shape[axis] for axis in order] == wanted:
            yield "reordered", long_axes.permute(order)
    if labels.numel() == shape.numel():
        yield "reordered", labels.reshape(shape)
    if labels.shape == shape or labels.ndim != len(shape) or len(labels) != shape[0] or labels.ndim > 4:
        return
    for mode in ("nearest", "nearest-exact"):
        yield "resized", interpolate(labels[:, None].float(), tuple(shape[1:]), mode=mode)[:, 0]
    steps = [max(1, round(old / new)) for old, new in zip(labels.shape, shape, strict=True)]
    strided = labels[tuple(slice(None, None, step) for step in steps)]
    if strided.shape == shape:
        yield "resized", strided
    added = [new - old for old, new in zip(labels.shape, shape, strict=True)][::-1]
    for before in ([0] * len(added), [int(voxels / 2) for voxels in added], added):  # at the end, around, in front
        widths = [width for first, total in zip(before, added, strict=True) for width in (first, total - first)]
        yield "cropped or padded", pad(labels, widths)


def _relabelling(original: torch.Tensor, derived: torch.Tensor) -> Likeness | None:
    """Whether each original label always becomes the same derived one."""
    original = original.reshape(-1)
    derived = derived.reshape(-1)
    if derived.is_floating_point() and not torch.equal(derived, derived.round()):
        return None
    derived = derived.long()
    is_whole = not original.is_floating_point() or torch.equal(original, original.round())
    low, high = map(float, torch.aminmax(original.byte() if original.dtype == torch.bool else original))
    if is_whole and high - low < 1 << 20:
        places = original.long() - int(low)
        values = torch.arange(int(low), int(high) + 1, device=places.device)
    else:
        values, places = torch.unique(original, return_inverse=True)

    unused = torch.iinfo(torch.int64).min
    lookup = torch.full((len(values),), unused, device=places.device)
    lookup[places] = derived
    if not torch.equal(lookup[places], derived):
        return None
    used = lookup != unused
    new_labels = lookup[used].tolist()
    if len(new_labels) > _MOST_LABELS and new_labels != sorted(new_labels):  # soft labels may only be thresholded
        return None
    labels = dict(zip(values[used].tolist(), new_labels, strict=True)) if is_whole else None
    distinct = len(set(new_labels))
    return Likeness(labels=labels, merges_labels=distinct < len(new_labels), is_constant=distinct == 1)


def follows_from_prediction(pred: Images, labels: Images) -> bool:
    """Whether the labels are what the prediction decides: its largest channel, or where it is above 0 or 0.5."""
    scores = tensors_of(pred)
    decisions = [[tensor > 0 for tensor in scores], [tensor > 0.5 for tensor in scores], scores]
    if all(tensor.ndim > 3 and tensor.shape[1] > 1 and tensor.is_floating_point() for tensor in scores):
        decisions[2] = [tensor.max(1).indices for tensor in scores]
    elif any(tensor.is_floating_point() and not torch.equal(tensor, tensor.round()) for tensor in scores):
        decisions.pop()
    for tensors in reversed(decisions):
        found = likeness([case for tensor in tensors for case in tensor], labels, may_move=False)
        if found and not found.merges_labels:
            return True
    return False
