"""Metrics of how a mask is connected: its components, loops and cavities."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...inputs.case_batch import CaseBatch
from ..columns import Columns
from ..declarations import NOT_NEGATIVE, Metric
from ..mask_pair import MaskPair
from ..measuring import Cell, case_rows, for_each_pair, needed_columns
from ..registry import metric, statistic

if TYPE_CHECKING:
    from ...kernels.host import Mask

_ALL_COLUMNS = ("components", "cavities", "euler_number")
_WORK_WORTH_A_THREAD = 5000  # for one of the two masks, where there is only one pair to share out


@statistic(
    batched=True,
    uses_spacing=False,
    methods="For Betti numbers, the foreground is 26-connected and the background 6-connected (8 and 4 in 2D).",
)
def topology(batch: CaseBatch, metrics: Sequence[Metric]) -> dict[str, np.ndarray] | None:
    """The prediction's numbers minus the reference's. The Euler number is components - loops + cavities."""
    from ...kernels import host

    needed = needed_columns(metrics, *_ALL_COLUMNS)

    def compare(cell: Cell, pair: MaskPair) -> dict[str, int]:
        masks = (pair.packed_pred, pair.packed_reference)
        is_large = min(mask.work for mask in masks) > _WORK_WORTH_A_THREAD
        pred, reference = host.map_threads(lambda mask: _numbers_of(mask, needed), masks, parallel=is_large)
        return {name: pred[name] - reference[name] for name in pred}

    results = for_each_pair(batch, compare, in_threads=True)
    return case_rows(batch, results) if results else None


def _numbers_of(mask: Mask, needed: Collection[str]) -> dict[str, int]:
    from ...kernels import shapes

    functions = (shapes.count_components, shapes.count_cavities, shapes.euler_number)
    return {name: function(mask) for name, function in zip(_ALL_COLUMNS, functions, strict=True) if name in needed}


_error_metric = partial(metric, topology, better=-1, unit="count", value_range=NOT_NEGATIVE)


@_error_metric(needs=["components"], long_name="the error in the number of components")
def betti0_error(topology: Columns) -> np.ndarray:
    """The absolute difference between the masks' numbers of components."""
    return np.abs(topology.components)


@_error_metric(needs=_ALL_COLUMNS, long_name="the error in the number of loops")
def betti1_error(topology: Columns) -> np.ndarray:
    """The absolute difference between the masks' numbers of loops, which in 2D are holes."""
    return np.abs(topology.components + topology.cavities - topology.euler_number)


@_error_metric(needs=["cavities"], long_name="the error in the number of cavities")
def betti2_error(topology: Columns) -> np.ndarray:
    """The absolute difference between the masks' numbers of enclosed cavities. In 2D there are none."""
    return np.abs(topology.cavities)
