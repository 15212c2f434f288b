"""The order and the names of the cases in a report."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np


def natural(text: str) -> tuple[list[int | str], str]:
    """A sort key under which case2 comes before case10."""
    parts = re.split(r"([0-9]{1,18})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def sorted_rows(ids: Sequence[str | None], order: np.ndarray) -> list[int]:
    """The rows sorted by `order`, or by id if `order` is negative. Ties keep the ranks' order, as a sampler does."""
    rows: list[int] = np.argsort(np.abs(order), kind="stable").tolist()
    if order.min() < 0:
        rows.sort(key=lambda row: natural(ids[row] or ""))
    return rows


def unique_names(ids: Sequence[str | None]) -> list[str | None]:
    """A case without an id gets its number. Cases that share one become `id`, `id#2` and so on."""
    names: list[str | None] = [str(row) if name is None else name for row, name in enumerate(ids)]
    taken = set(names)
    if len(taken) == len(names):
        return names
    copies: Counter[str | None] = Counter()
    for row, name in enumerate(names):
        copies[name] += 1
        if copies[name] == 1:
            continue
        while f"{name}#{copies[name]}" in taken:
            copies[name] += 1
        names[row] = f"{name}#{copies[name]}"
        taken.add(names[row])
    return names
