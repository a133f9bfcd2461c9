"""Reporting concept drifts, from the times at which trees replaced their subtrees."""

import math
from collections.abc import Sequence

# One drift makes a tree swap at several nodes, and several trees swap, within about this many rows.
_SETTLING_ROWS = 2000


def drifts_among(swaps_by_tree: Sequence[Sequence[int]]) -> list[int]:
    """Return the rows at which half of the trees had recently swapped, given each tree's swaps.

    After a drift is reported, swaps are ignored until the trees have had time to settle.
    """
    swaps = sorted((row, tree) for tree, rows in enumerate(swaps_by_tree) for row in rows)
    latest = [-math.inf] * len(swaps_by_tree)
    drifts: list[int] = []
    for row, tree in swaps:
        if drifts and row - drifts[-1] <= _SETTLING_ROWS:
            continue
        latest[tree] = row
        if 2 * sum(row - swapped <= _SETTLING_ROWS for swapped in latest) >= len(latest):
            drifts.append(row)
    return drifts
