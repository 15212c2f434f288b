"""Resizes scores that are smaller than the reference, as those of SegFormer are."""

from __future__ import annotations

import torch

from ...errors import InputError
from ...inputs.arrays import Images, in_full_precision, is_array, is_case_list, is_float, plain_array
from ...kernels.types import Array


def at_reference_size(pred: Images, reference: Images, upsample: bool) -> Images:
    """Without `upsample`, smaller scores are an error that names the option. Other sizes are refused later."""
    if is_array(pred) and is_array(reference):
        return _resized(pred, tuple(reference.shape), upsample)
    cases = pred if is_case_list(pred) or is_array(pred) else ()
    references = reference if is_case_list(reference) or is_array(reference) else ()
    if not upsample or len(cases) != len(references):
        return pred
    return [
        _resized(plain_array(case, "prediction")[None], (1, *own.shape), upsample)[0]
        for case, own in zip(cases, references, strict=True)
    ]


def _resized(scores: Array, reference_shape: tuple[int, ...], upsample: bool) -> Array:
    dims = 3 if 5 in (scores.ndim, len(reference_shape)) else 2
    own_size = tuple(scores.shape[-dims:])
    size = reference_shape[-dims:]
    if own_size == size or min(scores.ndim, len(reference_shape)) <= dims:
        return scores
    if any(own > wanted for own, wanted in zip(own_size, size, strict=True)):
        return scores
    if dims == 3 and own_size[0] != size[0] and _may_have_an_extra_axis(scores, reference_shape, upsample):
        raise InputError(
            f"The prediction is {tuple(scores.shape)} and the reference {reference_shape}. If the prediction has an "
            "extra axis, such as one of frames or prompts, choose one entry of it in the step. If both are volumes, "
            "bring the prediction to the reference's grid."
        )
    if not is_float(scores):
        if upsample:
            raise InputError(
                "`upsample` resizes logits or probabilities, but the prediction is labels. Pass the scores."
            )
        return scores
    if not upsample:
        raise InputError(
            f"The prediction is {tuple(scores.shape)} and the reference {reference_shape}. They differ in size. If the "
            "prediction shows the whole image at a lower resolution, set upsample=True. Otherwise bring it to the "
            "reference's grid."
        )
    tensor = torch.as_tensor(in_full_precision(plain_array(scores, "prediction")))
    with_channels = tensor.reshape(len(tensor), -1, *own_size)
    mode = "trilinear" if dims == 3 else "bilinear"
    resized = torch.nn.functional.interpolate(with_channels, size, mode=mode, align_corners=False)
    return resized.reshape(*tensor.shape[:-dims], *size)


def _may_have_an_extra_axis(scores: Array, reference_shape: tuple[int, ...], upsample: bool) -> bool:
    """Whether its first spatial axis may be no depth. Stretching that axis would give a wrong score, and no error."""
    shares_axis_1 = scores.ndim > len(reference_shape) and scores.shape[1] == reference_shape[1]
    differs_only_there = tuple(scores.shape[-2:]) == reference_shape[-2:]
    return scores.shape[-3] == 1 or shares_axis_1 or (differs_only_there and not upsample)
