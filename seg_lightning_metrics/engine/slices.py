"""Patients put together from the slices that a 2D network saw, on whichever ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..classes import Plan, plan_found
from ..errors import InputError, listed
from ..inputs.batch import Pair
from ..inputs.geometry import UNKNOWN, Geometry, Spacing
from ..inputs.packing import make_pair, read_batch
from ..kernels import cpu
from ..kernels.cpu.layout import layout_of
from ..kernels.cpu.masks import Masks
from .evaluator import Scorer, count_cases, naming, parse_ids, uniform_batches
from .pool import Pool, Pooled, Share
from .processes import ALONE, Ranks, Sighting, require_same
from .results import Results, natural

_HOLD_BACK = 1 << 20  # bytes for each patient


@dataclass
class Slice:
    """Two packed masks for each class: a few kilobytes."""

    geometry: Geometry  # with the distance between slices as the first spacing
    plan: Plan
    words: dict[str, tuple[np.ndarray, np.ndarray]]  # by class: the prediction's and the reference's
    voxels: int
    ranked: bool


def _split(spacing: Spacing) -> tuple[Spacing, np.ndarray]:
    """The spacing within the slices, and between them."""
    sizes = spacing.sizes
    if spacing.trust == UNKNOWN or sizes.shape[1] == 1:
        return spacing, sizes[:, 0]
    if sizes.shape[1] != 3:
        raise InputError("To stack slices, the spacing needs three values: between slices, then height and width.")
    if spacing.from_affine:  # the slice's own axes come first there
        return spacing._replace(sizes=sizes[:, :2]), sizes[:, 2]
    return spacing._replace(sizes=sizes[:, 1:]), sizes[:, 0]


class Stacker:
    """Stands before a `Scorer`, and gives it whole patients at the end of the epoch."""

    def __init__(self, scorer: Scorer, whole: bool = True) -> None:
        self.scorer, self.options = scorer, scorer.options
        self.whole = whole  # false for a trial run, which sees only some slices
        self.slices: dict[tuple[str, int], Slice] = {}
        self.seen: dict[tuple[str, int], Sighting] = {}
        self.pools: dict[str, Pool] = {}

    def update(self, pred: Any, target: Any, spacing: Any, case_id: Any, slice_index: Any) -> None:
        count = count_cases(target)
        patients, numbers = parse_ids(case_id, count), parse_ids(slice_index, count)
        if not all(str(number).isdecimal() for number in numbers):
            raise InputError(
                f"The slice indices {listed(numbers)} are not all whole numbers from 0. Correct `slice_key`."
            )
        keys = [(str(patient), int(str(number))) for patient, number in zip(patients, numbers, strict=True)]
        for rows, some_pred, some_target, some_spacing in uniform_batches(pred, target, spacing):
            with naming([f"{patient}, slice {number}" for patient, number in keys[rows]], range(count)[rows]):
                within, between = _split(some_spacing.for_slice(tuple(some_target.shape[-2:])))
                reading = self.scorer.reading._replace(spatial_dims=2)
                batch = read_batch(some_pred, some_target, within, reading, self.options)
                if batch.geometry.shape[0] > 1:
                    raise InputError("`slice_key` is set, but these are volumes. Give 2D slices, or leave it out.")
                batch.geometry.spacing[:, 0] = between
                self._keep(make_pair(batch, self.options), keys[rows])
                self.scorer.settle(batch.reading)

    def _keep(self, pair: Pair, keys: list[tuple[str, int]]) -> None:
        names, shares = pair.plan.classes.names, Share.of(pair, keys, self.scorer.confusion)
        sides = [np.split(masks.words, masks.starts[1:-1]) for masks in pair.host_masks]
        for row, key in enumerate(keys):
            voxels = int(pair.voxels[row, 0])
            fingerprint = voxels, int(pair.overlap[2, row].sum())
            if key in self.seen:
                require_same(key, self.seen[key].fingerprint, fingerprint)
                continue
            own = zip(names, *(side[row * len(names) :] for side in sides), strict=False)
            words = {name: (pred.copy(), truth.copy()) for name, pred, truth in own if len(pred) + len(truth)}
            geometry = pair.geometry._replace(spacing=pair.geometry.spacing[row : row + 1])
            self.slices[key] = Slice(geometry, pair.plan, words, voxels, pair.histograms is not None)
            self.seen[key] = Sighting(False, 0, fingerprint)
            self.pools.setdefault(key[0], Pool(_HOLD_BACK)).add(shares[row])

    def _stack(self, slices: dict[int, Slice], pooled: Pooled) -> Pair:
        if self.whole and (missing := sorted(set(range(min(max(slices), len(slices) + 100))) - slices.keys())):
            raise InputError(f"The slices {listed(missing)} are missing. Validate every slice, and count them from 0.")
        stack = [slices[number] for number in sorted(slices)]
        flat, plan = stack[0].geometry, stack[0].plan
        if any(one.geometry[:2] != flat[:2] or not np.allclose(one.geometry.spacing, flat.spacing) for one in stack):
            raise InputError("The slices differ in size, memory order or spacing. Give them all the same grid.")
        if pooled.histograms and not all(one.ranked for one in stack):
            raise InputError("Some slices hold only 0 and 1, and were read as masks. Set `pred_type`.")
        if plan.discovered:
            found = frozenset(int(name) for one in stack for name in one.words)
            plan = plan_found(found, self.options.include_background, self.options.ignore_index)
        geometry = flat._replace(shape=(len(stack), *flat.shape[1:]), dims=3)
        layout, origin = layout_of(*geometry.shape), layout_of(*flat.shape).origin

        def masks(side: int) -> Masks:
            parts, sizes = [np.empty((0, 2), np.int64)], [0]
            for name in plan.classes.names:
                own = [
                    one.words[name][side] + [layout.origin - origin + z * layout.plane, 0]
                    for z, one in enumerate(stack)
                    if name in one.words
                ]
                parts += own
                sizes.append(sum(map(len, own)))
            return Masks(np.cumsum(sizes), np.concatenate(parts), 1, layout)

        pair = Pair(cpu, None, None, None, plan, geometry, self.options, pooled.histograms)
        pair.masks, pair.voxels = (masks(0), masks(1)), np.array([[sum(one.voxels for one in stack)]])
        if (matrix := pooled.matrix(plan.classes.foreground.names)) is not None:
            pair.confusion = matrix[None]
        return pair

    def _part(self, repeats: set[Any]) -> tuple[dict[tuple[str, int], Slice], dict[str, Pooled]]:
        slices = {key: one for key, one in self.slices.items() if key not in repeats}
        return slices, {patient: pool.without(repeats) for patient, pool in self.pools.items()}

    def _score(self, parts: Sequence[Any], ranks: Ranks) -> None:
        patients: dict[str, dict[int, Slice]] = defaultdict(dict)
        for slices, _ in parts:
            for (patient, number), one in slices.items():
                patients[patient][number] = one
        for order, patient in list(enumerate(sorted(patients, key=natural)))[ranks.rank :: ranks.size]:
            with naming([patient], [order]):
                pooled = Pooled.add_up([pools[patient] for _, pools in parts if patient in pools])
                pair = self._stack(patients[patient], pooled)
                self.scorer.add([self.scorer.record(pair, self.scorer.reading, [patient], [order])])

    def results(self, ranks: Ranks = ALONE) -> Results:
        """Share the slices, score this rank's part of the patients, and join the records. Call it once."""
        added = set().union(*(pool.added for pool in self.pools.values()))
        self.scorer.reading, repeats = ranks.agree(self.scorer.reading, self.seen, added)
        parts = ranks.share(lambda: self._part(repeats))
        ranks.share(lambda: self._score(parts, ranks))
        return self.scorer.results(ranks)
