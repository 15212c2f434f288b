"""Which rows of a batch are real cases, and which are the sampler's padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, SequentialSampler

from ..errors import InputError
from .adapter import Found

_ROWS_PER_ITEM = 1 << 16


class Rows(NamedTuple):
    order: Sequence[int]  # of the real rows, which come first. Negative where the ids give the order
    distinct: bool  # known to repeat no other row, on any rank


class Sampling:
    """Follows one loader through one epoch on this rank."""

    def __init__(self, loader: Any, ranks: int, cycles: bool) -> None:
        self.loader, self.may_repeat = loader, ranks > 1 or cycles
        self.items = self.rows = 0
        self.indices: Sequence[int] | None = None  # in the data set, where the sampler's position tells them
        self.real = self.lost = 0  # items before the padding; items that drop_last loses on all ranks together
        self.padded = self.shuffled = False
        if cycles or not isinstance(loader, DataLoader) or not getattr(loader, "in_order", True):
            return
        batches: Any = loader.batch_sampler
        if batches is not None and type(batches) is not BatchSampler:
            return
        sampler: Any = loader.sampler if batches is None else batches.sampler
        self.batch_size = 1 if batches is None else batches.batch_size
        if type(sampler).__iter__ is DistributedSampler.__iter__ and sampler.num_replicas == ranks:
            size, self.indices, self.shuffled = len(sampler.dataset), list(sampler), sampler.shuffle
            self.real, self.padded = len(range(sampler.rank, size, ranks)), sampler.total_size > size
        elif ranks == 1 and type(sampler) in (SequentialSampler, RandomSampler):
            size = self.real = len(sampler)
            self.indices, self.shuffled = range(size), type(sampler) is RandomSampler
        else:
            return
        dropped = len(self.indices) % self.batch_size if getattr(batches, "drop_last", False) else 0
        if dropped or getattr(sampler, "drop_last", False):
            self.lost = max(0, size - (len(self.indices) - dropped) * ranks)

    def next_batch(self, found: Found, count_rows: Callable[[Any], int]) -> Rows:
        """`count_rows` gives the number of cases in a collated batch."""
        rows, first_row = len(found.target), self.rows
        self.rows += rows
        by_id = [-1 - row for row in range(first_row, self.rows)]
        if self.indices is not None and self.items >= len(self.indices):
            if self.may_repeat:
                raise InputError(
                    "The loader gives more batches than its sampler, so its padding is unknown. Use a plain one."
                )
            self.indices = None
        if self.indices is None:
            if found.ids is None and self.may_repeat:
                raise _needs_ids("With this loader, the sampler's position does not tell which cases are repeats")
            return Rows(by_id if found.ids else range(first_row, self.rows), not (self.may_repeat or found.named))
        indices, first = self.indices[self.items : self.items + self.batch_size], self.items
        self.items += len(indices)
        real = max(0, min(len(indices), self.real - first))
        if rows == len(indices):
            return Rows(
                [-1 - index for index in indices[:real]] if self.shuffled and found.ids else indices[:real], True
            )
        if self.padded and self.batch_size > 1 and found.ids is None:
            raise _needs_ids("The batches hold several rows for one item, so the sampler's padding cannot be found")
        if real < len(indices):
            rows -= self._rows_of_last_item(found, indices, count_rows) if real else rows
        if found.ids:
            return Rows(by_id[:rows], True)
        return Rows([indices[row * real // rows] * _ROWS_PER_ITEM + row for row in range(rows)], True)

    def _rows_of_last_item(self, found: Found, indices: Sequence[int], count_rows: Callable[[Any], int]) -> int:
        for names in (found.files, found.ids):
            runs = [len(list(run)) for _, run in groupby(names or ())]
            if len(runs) == len(indices):
                return runs[-1]
        return count_rows(self.loader.collate_fn([self.loader.dataset[indices[-1]]]))


def _needs_ids(cause: str) -> InputError:
    return InputError(
        f"{cause}, and a repeat would bias the means. Add a unique 'case_id' to each item, "
        "or name one with `case_id_key`."
    )
