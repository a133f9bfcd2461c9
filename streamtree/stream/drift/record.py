"""When a model has met a drift, read from the moments at which its trees replaced subtrees."""

import math
from collections.abc import Sequence

# One drift makes a tree swap at several nodes, and several trees swap, within about so many rows.
_SETTLING_ROWS = 2000


def drifts_among(swaps_by_tree: Sequence[Sequence[int]]) -> list[int]:
    """The rows at which half of the trees had lately swapped, and no drift had lately been told."""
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
