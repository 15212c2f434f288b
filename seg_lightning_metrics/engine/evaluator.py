"""The engine behind every entry point: batches in, results out, on any number of ranks."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..errors import InputError, listed
from ..inputs.arrays import is_array, plain
from ..inputs.batch import Pair
from ..inputs.geometry import Geometry, Spacing, parse_spacing, spacing_in
from ..inputs.packing import make_pair, read_batch
from ..inputs.prediction_format import Reading
from ..kernels.cpu.runtime import on_host
from ..kernels.types import Array
from ..metrics.registry import ratio
from ..options import Options
from .pool import Pool, Pooled, Share
from .processes import ALONE, Ranks, Sighting, require_same
from .records import Records
from .results import Results, finish
from .worst_cases import Picture, picture_of

logger = logging.getLogger("seg_lightning_metrics")


@dataclass
class Measured:
    """All that is kept of one batch. It holds no input."""

    records: Records
    shares: list[Share]
    reading: Reading
    pictures: dict[int, Picture] = field(default_factory=dict)  # by row


def parse_ids(case_id: Any, cases: int) -> list[str | None]:
    if case_id is None:
        return [None] * cases
    ids = case_id.tolist() if hasattr(case_id, "tolist") else case_id
    ids = list(ids) if isinstance(ids, list | tuple | range) else [ids]
    if len(ids) != cases:
        raise InputError(f"There are {len(ids)} case ids for {cases} cases. Give one id for each case.")
    return [str(one.item() if hasattr(one, "item") else one) for one in ids]


@contextmanager
def naming(ids: Sequence[str | None], order: Sequence[int]) -> Iterator[None]:
    """Put the case's name in front of an error."""
    try:
        yield
    except InputError as error:
        names = [place if name is None else name for name, place in zip(ids, order, strict=True)]
        names = names if (case := getattr(error, "case", None)) is None else [names[case]]
        raise InputError(f"{'Case' if len(names) == 1 else 'Cases'} {listed(names, 4)}: {error}") from None


def is_case_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and is_array(value[0])


def uniform_batches(pred: Any, target: Any, spacing: Any) -> Iterator[tuple[slice, Any, Any, Spacing]]:
    """The batch whole or, if it is a list of cases, one case at a time."""
    if len(pred) != len(target):
        raise InputError(f"There are {len(pred)} predictions for {len(target)} references. Keep the batch axis first.")
    given = None if spacing is None else parse_spacing(spacing, len(target))
    if not (is_case_list(pred) or is_case_list(target)):
        yield slice(None), pred, target, given or spacing_in(target)
        return
    for case in range(len(target)):
        rows, own = slice(case, case + 1), target[case]
        sides = plain(pred[case], "prediction")[None], plain(own, "reference")[None]
        yield rows, *sides, given.of_cases(rows) if given else spacing_in(own)


def count_cases(target: Any) -> int:
    if not isinstance(target, list | tuple) and not (is_array(target) and target.ndim):
        raise InputError(f"Expected a batch of arrays or tensors, not a {type(target).__name__}. Pass the arrays.")
    return len(target)


def _arranged_image(image: Any, geometry: Geometry) -> Array:
    if is_case_list(image):
        scans = [plain(one, "image") for one in image]
        image = scans[0][None] if len(scans) == 1 else np.stack([on_host(one) for one in scans])
    image = plain(image, "image")
    size = math.prod(geometry.shape)
    if math.prod(image.shape[1:]) == size and image.shape[1] != 1:
        image = image[:, None]
    if image.ndim not in (4, 5) or tuple(geometry.arrange(image).shape[2:]) != geometry.shape:
        raise InputError(
            f"The image is {tuple(image.shape)}, which is not the reference's size. Give the scan on its grid."
        )
    return geometry.arrange(image)


class Scorer:
    """Keeps the records of one epoch on one rank."""

    def __init__(
        self,
        options: Options,
        worst_cases: int | None = None,
        confusion: bool = False,
        announce: Callable[[str], object] | None = None,
    ) -> None:
        self.options = options
        self.confusion = confusion or not options.metrics
        self.announce, self.announced = announce or logger.info, ""
        self.worst_cases = (options.worst_cases or 0) if worst_cases is None else worst_cases
        self.reading = Reading.given(options)
        self.records: list[Records] = []
        self.pool = Pool()
        self.seen: dict[str, Sighting] = {}
        self.pictures: list[tuple[int, str | None, Picture]] = []  # with the case's order and key
        self.count = 0

    def update(self, pred: Any, target: Any, spacing: Any = None, case_id: Any = None, **details: Any) -> None:
        """Score a batch. If that fails, nothing of it is kept."""
        self.add(self.measure(pred, target, spacing, case_id, **details))

    def measure(
        self,
        pred: Any,
        target: Any,
        spacing: Any = None,
        case_id: Any = None,
        *,
        order: Sequence[int] | None = None,
        distinct: bool = False,
        image: Any = None,
    ) -> list[Measured]:
        """Score a batch without keeping it. If the cases are known to be `distinct`, ids may repeat."""
        cases, _ = count_cases(target), count_cases(pred)
        ids, reading, measured = parse_ids(case_id, cases), self.reading, []
        order = range(self.count, self.count + cases) if order is None else order
        for rows, some_pred, some_target, own_spacing in (
            uniform_batches(pred, target, spacing) if cases or len(pred) else ()
        ):
            with naming(ids[rows], order[rows]):
                batch = read_batch(some_pred, some_target, own_spacing, reading, self.options)
                reading, pair, scans = batch.reading, make_pair(batch, self.options), None
                if image is not None and self.worst_cases:
                    scans = _arranged_image(image[rows], batch.geometry)
                measured.append(self.record(pair, reading, ids[rows], order[rows], distinct, scans))
        return measured

    def record(
        self,
        pair: Pair,
        reading: Reading,
        ids: Sequence[str | None],
        order: Sequence[int],
        distinct: bool = True,
        image: Array | None = None,
    ) -> Measured:
        records = Records.of(pair, ids, order)
        shares = Share.of(pair, [None] * len(ids) if distinct else list(ids), self.confusion)
        measured = Measured(records, shares, reading)
        if self.worst_cases:
            both, predicted, reference = pair.overlap
            dice = ratio(ratio(2 * both, predicted + reference, 0.0).sum(1), (predicted + reference > 0).sum(1))
            rivals = [(picture.dice, place, -1) for place, _, picture in self.pictures]
            rivals += [(float(dice[row]), order[row], row) for row in range(len(ids)) if dice[row] < 1]
            for score, _, row in sorted(rivals)[: self.worst_cases]:
                if row >= 0:
                    measured.pictures[row] = picture_of(pair, row, ids[row] or "", score, image)
        return measured

    def settle(self, reading: Reading) -> None:
        self.reading = reading
        if reading.pred_type and str(reading) != self.announced:
            self.announced = str(reading)
            self.announce(f"Reading predictions as {reading}.")

    def add(self, batches: Sequence[Measured]) -> None:
        """Keep measured batches, but for the cases whose id was seen before."""
        reading, kept = self.reading, []
        new: dict[str, Sighting] = {}
        for batch in batches:
            reading, rows = reading.merge(batch.reading), []
            keys, orders = [share.key for share in batch.shares], batch.records.cases["order"].tolist()
            prints = batch.records.fingerprints() if keys[0] is not None else []
            for row, key in enumerate(keys):
                if key is not None and (earlier := self.seen.get(key) or new.get(key)):
                    require_same(key, earlier.fingerprint, prints[row])
                    continue
                if key is not None:
                    new[key] = Sighting(False, orders[row], prints[row])
                rows.append(row)
            kept.append(rows)
        self.settle(reading)
        self.seen.update(new)
        for batch, rows in zip(batches, kept, strict=True):
            records = batch.records
            self.count += len(records.ids)
            if rows:
                self.records.append(records if len(rows) == len(records.ids) else records.take(rows))
            for row in rows:
                self.pool.add(batch.shares[row])
            for row in batch.pictures.keys() & rows:
                picture = batch.pictures[row]
                self.pictures.append((int(records.cases["order"][row]), batch.shares[row].key, picture))
        self.pictures = sorted(self.pictures, key=lambda entry: (entry[2].dice, entry[0]))[: self.worst_cases]

    def merge(self, other: Scorer) -> None:
        """Add what another scorer has kept, as cases that come after these."""
        reading, repeats = self.reading.merge(other.reading), self.seen.keys() & other.seen.keys()
        for key in repeats:
            require_same(key, self.seen[key].fingerprint, other.seen[key].fingerprint)
        records, pooled, pictures = other._part(repeats)
        if records:
            cases = records.cases.copy()
            cases["order"] += self.count
            self.records.append(replace(records, cases=cases))
        self.pictures += [(order + self.count, one.case or None, one) for order, one in pictures]
        self.pool.total = Pooled.add_up([self.pool.total, pooled])
        if pooled.histograms or pooled.confusion:
            self.pool.added |= other.seen.keys() - repeats
        self.reading, self.seen, self.count = reading, other.seen | self.seen, self.count + other.count

    def _part(self, repeats: set[str]) -> tuple[Records | None, Pooled, list[tuple[int, Picture]]]:
        records = Records.join(self.records) if self.records else None
        if records and repeats:
            records = records.take([row for row, name in enumerate(records.ids) if name not in repeats])
        pictures = [(order, picture) for order, key, picture in self.pictures if key not in repeats]
        return records, self.pool.without(repeats), pictures

    def results(self, ranks: Ranks = ALONE) -> Results:
        """The results of all ranks, each of which must call this. Nothing kept is changed."""
        reading, repeats = ranks.agree(self.reading, self.seen, self.pool.added)
        return finish(ranks.share(lambda: self._part(repeats)), reading, self.options, self.worst_cases)
