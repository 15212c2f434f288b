"""Counting the voxels that masks share."""

from __future__ import annotations

import math

import numpy as np
import torch
import triton
import triton.language as tl

from .. import cpu
from ..types import IGNORED
from .class_masks import DeviceIgnored, DeviceMasks, find_layer, load_codes, to_host
from .launching import as_numbers, blocks_of, launch, own_block
from .packing import DeviceLabels

_BLOCK = 512
_CELLS_AT_ONCE = 1 << 21  # of confusion matrices, at 8 bytes each


@triton.jit
def _count_keys(tallies: tl.tensor, keys: tl.tensor, ROUNDS: tl.constexpr) -> None:
    """Add 1 to `tallies[key]` for each key that is not negative. The largest ROUNDS keys cost one addition each."""
    largest = tl.max(keys, 0)
    rounds = 0
    while (largest >= 0) & (rounds < ROUNDS):
        same = keys == largest
        tl.atomic_add(tallies + largest, tl.sum(same.to(tl.int32), 0).to(tallies.dtype.element_ty), sem="relaxed")
        keys = tl.where(same, -1, keys)
        largest = tl.max(keys, 0)
        rounds += 1
    if largest >= 0:
        tl.atomic_add(tallies + keys, tl.full(keys.shape, 1, tallies.dtype.element_ty), mask=keys >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["blocks", "layers", "rows"])
def _count(
    pred: tl.tensor,
    reference: tl.tensor,
    tallies: tl.tensor,
    voxels: tl.tensor,
    blocks: tl.tensor,
    layers: tl.tensor,
    rows: tl.tensor,
    EXCLUSIVE: tl.constexpr,
    PAIRS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Add one block to its case's `rows` rows of `tallies`.

    With PAIRS, a row is a code of the reference, and a column is a predicted code. Otherwise a row is a class, with
    the voxels in both, only in the prediction, and only in the reference.
    """
    index, first = own_block(blocks, BLOCK)
    offsets = first + tl.arange(0, BLOCK)
    start, shift, bits = find_layer(pred, index, layers, voxels, EXCLUSIVE)
    predicted = load_codes(start, shift, bits, offsets, offsets < voxels)
    start, shift, bits = find_layer(reference, index, layers, voxels, EXCLUSIVE)
    referenced = load_codes(start, shift, bits, offsets, offsets < voxels)
    if tl.max(predicted | referenced, 0) > 0:
        if PAIRS:
            counts = tallies + index * rows * rows
            _count_keys(counts, tl.where((predicted | referenced) > 0, referenced * rows + predicted, -1), ROUNDS=16)
        else:  # code 0 gives a negative key, and so is not counted
            counts = tallies + 3 * (index * rows if EXCLUSIVE else index)
            _count_keys(counts, tl.where(predicted == referenced, 3 * predicted - 3, -1), ROUNDS=8)
            _count_keys(counts + 1, tl.where(predicted != referenced, 3 * predicted - 3, -1), ROUNDS=8)
            _count_keys(counts + 2, tl.where(predicted != referenced, 3 * referenced - 3, -1), ROUNDS=8)


def _tally(pred: DeviceMasks, reference: DeviceMasks, pairs: bool) -> np.ndarray:
    """The tallies that `_count` describes, as `(cases, rows, columns)`."""
    cases, _, *shape = pred.codes.shape
    voxels = math.prod(shape)
    blocks = blocks_of(voxels, _BLOCK)
    rows = pred.classes + 1 if pairs else pred.classes
    tallies = pred.codes.new_zeros((cases, rows, rows if pairs else 3), dtype=torch.int64)
    launch(
        _count,
        programs=cases * pred.layers * blocks,
        pred=pred.codes,
        reference=reference.codes,
        tallies=tallies,
        voxels=voxels,
        blocks=blocks,
        layers=pred.layers,
        rows=rows,
        EXCLUSIVE=pred.exclusive,
        PAIRS=pairs,
        BLOCK=_BLOCK,
    )
    return tallies.cpu().numpy()


def overlap(pred: DeviceMasks, reference: DeviceMasks) -> np.ndarray:
    """The voxels in both masks, in the prediction and in the reference, as `(3, cases, classes)`."""
    counts = _tally(pred, reference, pairs=False).transpose(2, 0, 1).copy()
    counts[1:] += counts[0]
    return counts


def confusion(pred: DeviceMasks, reference: DeviceMasks) -> np.ndarray:
    """Rows of (case, reference class, predicted class, voxels), for classes that exclude each other."""
    cases_at_once = _CELLS_AT_ONCE // (pred.classes + 1) ** 2
    if not (cases_at_once and pred.exclusive and reference.exclusive):
        return cpu.confusion(to_host(pred), to_host(reference))  # which needs no dense matrix
    parts = []
    for first in range(0, pred.cases, cases_at_once):
        group = slice(first, first + cases_at_once)
        tallies = _tally(
            pred._replace(codes=pred.codes[group]), reference._replace(codes=reference.codes[group]), pairs=True
        )
        case, row, column = np.unravel_index(np.flatnonzero(tallies != 0), tallies.shape)
        parts.append(np.column_stack([first + case, row - 1, column - 1, tallies[case, row, column]]))
    return np.concatenate(parts)


def ignored_voxels(packed: DeviceLabels) -> DeviceIgnored | None:
    """The voxels that have the ignore label, or None if there are none."""
    if packed.ignore is None or IGNORED not in packed.found:
        return None
    masks = DeviceMasks(as_numbers(packed.labels == packed.ignore), classes=1, exclusive=True)
    return DeviceIgnored(masks.codes, counts=overlap(masks, masks)[0, :, 0])
