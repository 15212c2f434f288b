"""Which rows of a batch are real cases, which are the sampler's padding, and which may be repeats."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import NamedTuple

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, SequentialSampler

from ..engine.repeats import DatasetIndex
from ..errors import InputError
from .adapter import AdaptedBatch

_ROWS_PER_ITEM = 1 << 16


class RealRows(NamedTuple):
    """The first rows of a batch. Any others are padding."""

    order: Sequence[int]  # negative where the ids are to give the order
    keys: Sequence[Hashable] | None  # None if no row can be a repeat, on any process


class Shard(NamedTuple):
    """The items that a sampler gives this process, for samplers whose position tells them."""

    indices: Sequence[int]
    real: int  # how many come before the padding
    batch_size: int
    shuffled: bool
    padded: bool  # on any process
    shared: bool  # another process may get the same items
    left_out: str  # a note on the items that no process gets

    @classmethod
    def of(cls, loader: object, processes: int) -> Shard | None:
        if not isinstance(loader, DataLoader) or not getattr(loader, "in_order", True):
            return None
        batches = loader.batch_sampler
        if batches is not None and type(batches) is not BatchSampler:
            return None
        sampler = loader.sampler if batches is None else batches.sampler
        batch_size = 1 if batches is None else batches.batch_size
        if isinstance(sampler, DistributedSampler) and type(sampler).__iter__ is DistributedSampler.__iter__:
            size = len(sampler.dataset)  # type: ignore[arg-type]
            shards = sampler.num_replicas
            indices: Sequence[int] = list(sampler)
            real = len(range(sampler.rank, size, shards))
            shuffled = sampler.shuffle
        elif type(sampler) is SequentialSampler or (type(sampler) is RandomSampler and processes == 1):
            size = real = len(sampler)
            shards = 1
            indices = range(size)
            shuffled = type(sampler) is RandomSampler
        else:
            return None

        dropped = len(indices) % batch_size if getattr(batches, "drop_last", False) else 0
        lost = size - (len(indices) - dropped) * shards
        left_out = f"drop_last=True has left out {lost} cases. Set it to False to score all." if lost > 0 else ""
        if shards > processes:
            left_out = f"The sampler splits the data set into {shards} parts, and only {processes} of them were scored."
        return cls(indices, real, batch_size, shuffled, len(indices) * shards > size, shards < processes, left_out)


class Sampling:
    """Follows one loader through one epoch in this process.

    Args:
        cycles: Whether the loader starts again while a longer one goes on.
    """

    def __init__(self, loader: object, processes: int, cycles: bool = False) -> None:
        self.loader = loader
        self.may_repeat = processes > 1 or cycles
        self.shard = None if cycles else Shard.of(loader, processes)
        self.left_out = self.shard.left_out if self.shard else ""
        self._items = 0
        self._rows = 0

    def real_rows(self, batch: AdaptedBatch, count_references: Callable[[object], int]) -> RealRows:
        """Call this once for each batch. `count_references` gives the number of cases in a collated batch."""
        rows = len(batch.arrays.cases.ids)
        numbers = range(self._rows, self._rows + rows)
        self._rows += rows
        by_id = [-1 - number for number in numbers]
        if self.shard and self._items >= len(self.shard.indices):
            if self.may_repeat:
                raise InputError(
                    "The loader gives more batches than its sampler, so its padding is unknown. Use a plain one."
                )
            self.shard = None
        shard = self.shard
        if shard is None or (shard.shared and batch.ids):
            if batch.ids is None and self.may_repeat:
                raise _needs_ids("With this loader, the sampler's position does not tell which cases are repeats")
            ids_tell_repeats = self.may_repeat or batch.ids_are_given
            return RealRows(by_id if batch.ids else numbers, batch.ids if ids_tell_repeats else None)

        indices = shard.indices[self._items : self._items + shard.batch_size]
        real_items = max(0, min(len(indices), shard.real - self._items))
        self._items += len(indices)
        if rows == len(indices):
            places = [DatasetIndex(index) for index in indices[:real_items]]
            order = [-1 - place.item if shard.shuffled and batch.ids else place.item for place in places]
            return RealRows(order, places if shard.shared else None)

        if shard.padded and shard.batch_size > 1 and batch.ids is None:
            raise _needs_ids("The batches hold several rows for one item, so the sampler's padding cannot be found")
        if real_items < len(indices):
            rows -= self._rows_of_last_item(batch, indices, count_references) if real_items else rows
        if batch.ids:
            return RealRows(by_id[:rows], None)
        places = [DatasetIndex(indices[row * real_items // rows], row) for row in range(rows)]
        return RealRows([place.item * _ROWS_PER_ITEM + place.row for place in places], places if shard.shared else None)

    def _rows_of_last_item(
        self, batch: AdaptedBatch, indices: Sequence[int], count_references: Callable[[object], int]
    ) -> int:
        files = [case.file for case in batch.metadata or () if case.file]
        for names in (files, batch.ids or []):
            lengths = [len(list(run)) for _, run in groupby(names)]
            if len(lengths) == len(indices):
                return lengths[-1]
        assert isinstance(self.loader, DataLoader)
        return count_references(self.loader.collate_fn([self.loader.dataset[indices[-1]]]))


def _needs_ids(cause: str) -> InputError:
    return InputError(
        f"{cause}, and a repeat would bias the means. Add a unique 'case_id' to each item, "
        "or name one with `case_id_key`."
    )
