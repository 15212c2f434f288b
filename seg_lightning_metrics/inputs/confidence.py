"""How sure the network was of what it predicted. An object's confidence is the highest probability within it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..kernels.types import LOGIT_LIMIT, Array
from .case_batch import CaseBatch

if TYPE_CHECKING:
    from ..kernels.objects import ValuedSpans

_SCORES_AT_ONCE = 1 << 20


def peak_log_odds(batch: CaseBatch, scores: Array) -> list[ValuedSpans]:
    """By case and class, the highest log-odds along each predicted span. Log-odds do not saturate."""
    from ..kernels.host import split_masks
    from ..kernels.objects import peaks_along_spans

    masks = iter(split_masks(batch.host_masks[0]))
    channels = scores.shape[1]
    peaks = []
    for of_case in scores:
        by_channel = of_case.reshape(channels, -1)
        for members in batch.mapping.pred_members:
            log_odds_at = partial(_log_odds, batch, by_channel, list(members))
            peaks.append(peaks_along_spans(next(masks), log_odds_at, max(1, _SCORES_AT_ONCE // channels)))
    return peaks


def _log_odds(batch: CaseBatch, by_channel: Array, members: list[int], voxels: np.ndarray) -> np.ndarray:
    from ..kernels.host import on_host

    def scores_of(channels: list[int]) -> np.ndarray:
        return np.clip(on_host(by_channel[np.array(channels)[:, None], voxels]), -LOGIT_LIMIT, LOGIT_LIMIT)

    channels = len(by_channel)
    own = scores_of(members if channels > 1 else [0])
    if batch.format.pred_type != "logits":  # scores of only 0 and 1 count as probabilities too
        probabilities = np.clip(own.sum(axis=0, dtype=float) / (batch.format.passes or 1), 0, 1)
        with np.errstate(divide="ignore"):
            log_odds = np.log(probabilities) - np.log1p(-probabilities)
    elif batch.format.activation == "softmax" and len(members) < channels:
        others = scores_of([channel for channel in range(channels) if channel not in members])
        log_odds = _log_sum_exp(own) - _log_sum_exp(others)
    elif batch.format.activation == "softmax":  # the class has all channels
        log_odds = np.full(len(voxels), np.inf)
    else:
        log_odds = own[0]
    is_background = channels == 1 and members == [0]
    return -log_odds if is_background else log_odds


def _log_sum_exp(logits: np.ndarray) -> np.ndarray:
    highest = logits.max(axis=0)
    return highest + np.log(np.exp(logits - highest).sum(axis=0), dtype=float)
