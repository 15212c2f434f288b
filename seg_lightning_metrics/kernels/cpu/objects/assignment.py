"""Choose pairs one to one from a sparse list. Time and memory follow the list, not rows times columns.

The candidates are given as `rows[i]` and `columns[i]`, sorted by row. The result tells which candidates are chosen.
"""

from __future__ import annotations

import heapq

import numpy as np

from ..jit.compiling import kernel

_NONE = -1


@kernel
def _take_in_order(order: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int) -> np.ndarray:
    chosen = np.zeros(len(rows), np.bool_)
    row_is_taken = np.zeros(size, np.bool_)
    column_is_taken = np.zeros(size, np.bool_)
    for pair in order:
        if not (row_is_taken[rows[pair]] or column_is_taken[columns[pair]]):
            chosen[pair] = True
            row_is_taken[rows[pair]] = True
            column_is_taken[columns[pair]] = True
    return chosen


def greedy_pairs(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """From the highest gain down, each pair whose row and column are still free."""
    size = max(rows.max(initial=0), columns.max(initial=0)) + 1
    return _take_in_order(np.argsort(-gains, kind="stable"), rows, columns, size)


@kernel
def _assign(starts: np.ndarray, rows: np.ndarray, columns: np.ndarray, costs: np.ndarray, size: int) -> np.ndarray:
    """The pair of each row in the cheapest assignment, by shortest augmenting paths (Jonker and Volgenant, 1987).

    Row `r` has the pairs `starts[r]:starts[r + 1]`. Each search ends at the nearest free column, so it stays local.
    """
    pair_of_row = np.full(len(starts) - 1, _NONE)
    row_of_column = np.full(size, _NONE)
    prices = np.zeros(size)
    path_costs = np.zeros(size)
    reached_by = np.full(size, _NONE)  # the last pair on the cheapest path to each column
    settled_for = np.full(size, _NONE)  # the row whose search has settled the column
    for new_row in range(len(pair_of_row)):
        waiting = [(costs[pair] - prices[columns[pair]], pair) for pair in range(starts[new_row], starts[new_row + 1])]
        heapq.heapify(waiting)
        settled = []
        while True:
            cost, pair = heapq.heappop(waiting)
            column = columns[pair]
            if settled_for[column] == new_row:
                continue
            settled_for[column] = new_row
            path_costs[column] = cost
            reached_by[column] = pair
            row = row_of_column[column]
            if row == _NONE:
                break
            settled.append(column)
            cost_to_row = cost - (costs[pair_of_row[row]] - prices[column])
            for other in range(starts[row], starts[row + 1]):
                if settled_for[columns[other]] != new_row:
                    heapq.heappush(waiting, (cost_to_row + costs[other] - prices[columns[other]], other))

        for passed in settled:
            prices[passed] += path_costs[passed] - cost
        while pair != _NONE:  # each row on the path moves on to the next column
            row = rows[pair]
            given_up = pair_of_row[row]
            pair_of_row[row] = pair
            row_of_column[columns[pair]] = row
            pair = _NONE if given_up == _NONE else reached_by[columns[given_up]]
    return pair_of_row


def optimal_pairs(rows: np.ndarray, columns: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The pairs with the largest sum of gains, which must be positive."""
    chosen = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    contested = np.flatnonzero(~chosen)
    if not len(contested):
        return chosen
    # Each row gets one more column of its own, at no gain. A row that takes this column has no partner.
    _, own_rows = np.unique(rows[contested], return_inverse=True)
    each_row = np.arange(own_rows[-1] + 1)
    spare_columns = columns.max() + 1 + each_row
    all_rows = np.concatenate([own_rows, each_row])
    order = np.argsort(all_rows, kind="stable")
    all_rows = all_rows[order]
    all_columns = np.concatenate([columns[contested], spare_columns])[order]
    costs = np.concatenate([-gains[contested], np.zeros(len(each_row))])[order]
    starts = np.searchsorted(all_rows, np.arange(len(each_row) + 1))
    taken = order[_assign(starts, all_rows, all_columns, costs, spare_columns[-1] + 1)]
    chosen[contested[taken[taken < len(contested)]]] = True
    return chosen
