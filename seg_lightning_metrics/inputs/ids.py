"""Id maps, in which each value but 0 is one object: the option instances="ids"."""

from __future__ import annotations

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

import numpy as np

from ..errors import CaseError, InputError
from ..kernels.types import Array, BadValueError
from .arrays import equal_to, exact_bits, is_float
from .values import bad_value

if TYPE_CHECKING:
    from ..kernels.objects import ValuedRuns

_EXACT_BITS_BY_SIZE = {4: 24, 8: 53}  # of floats with so many bytes


def ignored_in(reference: Array, ignored_labels: tuple[int, ...]) -> Array | None:
    if not ignored_labels:
        return None
    hidden = reduce(or_, [equal_to(reference, label) for label in ignored_labels])
    return hidden if hidden.any() else None


def read_ids(role: str, id_maps: Array, ignored_labels: tuple[int, ...]) -> list[ValuedRuns]:
    """The checked runs of each case, without those of the ignored labels."""
    from ..kernels.objects import runs_of_ids

    if id_maps.shape[1] > 1:
        raise InputError(
            f"instances='ids' needs one map of ids for each case, but the {role} has {id_maps.shape[1]} channels. If "
            "axis 1 is depth, set spatial_dims=3."
        )
    by_case = []
    for case, id_map in enumerate(id_maps):
        id_runs = runs_of_ids(id_map[0])
        if ignored_labels:
            id_runs = id_runs.where(~np.isin(id_runs.values, ignored_labels))
        _check(role, id_runs.values, id_maps, case)
        by_case.append(id_runs)
    return by_case


def mask_of_ids(id_maps: Array, ignored_labels: tuple[int, ...]) -> Array:
    hidden = ignored_in(id_maps, ignored_labels)
    return id_maps != 0 if hidden is None else (id_maps != 0) & ~hidden


def _check(role: str, ids: np.ndarray, id_maps: Array, case: int) -> None:
    if ids.min(initial=0) < 0:
        raise CaseError(
            f"The {role} holds the id {ids.min():g}, but ids are positive. If it marks voxels to leave out, set "
            "`ignore_index`.",
            case,
        )
    if not is_float(id_maps):
        return
    not_whole = ids[ids != np.floor(ids)]
    if len(not_whole):
        raise bad_value(role, BadValueError(case, float(not_whole[0])))
    if ids.max(initial=0) >= 2.0 ** _EXACT_BITS_BY_SIZE.get(id_maps.itemsize, exact_bits(id_maps)):
        raise CaseError(
            f"The {role} holds ids up to {ids.max():.0f} in {id_maps.dtype}, which rounds them, so two objects may "
            "have become one. Keep ids in an integer type.",
            case,
        )
