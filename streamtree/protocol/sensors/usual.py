"""Find each column's usual readings from a node's *witnesses*, the nodes whose profiles it has heard.

All of it comes from medians and quartiles, so that a few broken witnesses do not move it. "Most" witnesses
are all but the highest quarter.
"""

import math
from typing import Any

import numpy as np

from streamtree._jit.kernels import hot_kernel, lean_kernel, linked_kernel
from streamtree.protocol.sensors.profiles import SMOOTH, STEADY, STILL, record_of

# Coarse tests need the first number of witnesses, and fine ones the second.
LEAST_WITNESSES = 2
ENOUGH_WITNESSES = 3
# Witnesses are alike if, in the mean over the features, their centres disagree by under this many spreads.
_ALIKE_SPREADS = 0.6
# A column that changes slowly has shown about half its range after this many rows.
_YOUNG_ROWS = 32

USUAL = record_of(
    witnesses=int,  # those that have seen a full block
    kind=int,  # the median, as are the next three
    centre=float,
    spread=float,
    correlation=float,
    strength=float,  # the correlation's square, less what chance adds to that
    disagreement=float,  # how far from the centre most witnesses' centres are
    range=float,  # how far from the centre their readings reach
    magnitude=float,  # how far from zero they reach; 0 if they stand still, and then nothing is tested
    least_magnitude=float,  # the lower quartile
    # The outcome of the latest tests of the node's own column.
    score=float,
    symptom=int,
)

# The rows in which the witnesses' entries for one column are laid out. The last is for sorting.
_CENTRES, _SPREADS, _KINDS, _CORRELATIONS, _SORTED = range(5)


def find_usual(
    profiles: np.ndarray, n_full: int, rows_seen: int, usual: np.ndarray, columns: np.ndarray
) -> bool:
    """Fill in what is usual, and the weights of the node's columns. Return whether the witnesses are *alike*.

    The first `n_full` profiles are of nodes that have seen a full block. `rows_seen` is their median.
    """
    return _find_usual(profiles, n_full, rows_seen, usual, columns, np.empty((_SORTED + 1, len(profiles))))


@linked_kernel
def _find_usual(
    profiles: np.ndarray,
    n_full: int,
    rows_seen: int,
    usual: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
) -> bool:
    disagreement = n_lively = n_smooth = 0.0
    for place in range(len(usual)):
        found = usual[place]
        count = found.witnesses = 0
        for witness in range(len(profiles)):
            entry = profiles[witness, place]
            entries[_CENTRES, count] = entry.centre
            entries[_SPREADS, count] = abs(np.uint32(int(entry.spread) << 16).view(np.float32))
            entries[_KINDS, count] = min(entry.kind, STEADY)
            entries[_CORRELATIONS, count] = entry.correlation / 127
            if math.isfinite(entries[_CENTRES, count] + entries[_SPREADS, count]):
                count += 1
                found.witnesses += witness < n_full
        found.kind = STILL
        found.magnitude = columns[place].weight = 0.0
        if count >= LEAST_WITNESSES:
            _fill_in(found, entries, count)
        if STILL < found.kind <= SMOOTH:
            found.range *= 1 + _YOUNG_ROWS / rows_seen
        if found.kind >= SMOOTH and found.witnesses >= ENOUGH_WITNESSES and place < len(usual) - 1:
            columns[place].weight = found.correlation / found.spread if found.kind == STEADY else 0.0
            disagreement += found.disagreement / found.spread
            n_lively += 1
            n_smooth += found.kind == SMOOTH
    return disagreement < _ALIKE_SPREADS * n_lively and n_smooth <= n_lively / 2


@hot_kernel
def _fill_in(usual: Any, entries: np.ndarray, count: int) -> None:
    """Find what is usual in one column. Witnesses that have seen few rows speak only for its magnitude."""
    values = entries[_SORTED]
    for at in range(count):
        magnitude = abs(entries[_CENTRES, at]) + entries[_SPREADS, at]
        values[at] = magnitude if entries[_KINDS, at] > STILL else 0.0
    usual.magnitude = _upper_quartile(values, count)
    usual.least_magnitude = values[(count - 1) // 4]

    are_known = usual.witnesses >= LEAST_WITNESSES
    count = usual.witnesses if are_known else count
    usual.centre = _median(entries, _CENTRES, count)
    usual.spread = _median(entries, _SPREADS, count)
    usual.correlation = _median(entries, _CORRELATIONS, count)
    usual.kind = int(_median(entries, _KINDS, count)) if are_known and usual.spread else STILL
    usual.disagreement = _distance(entries, _CENTRES, count, usual.centre)
    chance = _distance(entries, _CORRELATIONS, count, usual.correlation)
    usual.strength = usual.correlation**2 - chance**2 / count
    for at in range(count):
        values[at] = math.hypot(entries[_CENTRES, at] - usual.centre, entries[_SPREADS, at])
    usual.range = _upper_quartile(values, count)


@lean_kernel
def _upper_quartile(values: np.ndarray, count: int) -> float:
    """Sort the first `count` values, by insertion as they are so few, and return their upper quartile."""
    for end in range(1, count):
        value = values[end]
        place = end
        while place and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value
    return values[max(3 * (count - 1) // 4, 1)]  # of two, the higher: either could be the broken one


@hot_kernel
def _median(entries: np.ndarray, row: int, count: int) -> float:
    for at in range(count):
        entries[_SORTED, at] = entries[row, at]
    _upper_quartile(entries[_SORTED], count)
    return (entries[_SORTED, (count - 1) // 2] + entries[_SORTED, count // 2]) / 2


@hot_kernel
def _distance(entries: np.ndarray, row: int, count: int, centre: float) -> float:
    """Return how far from a centre most of a row's entries are."""
    for at in range(count):
        entries[_SORTED, at] = abs(entries[row, at] - centre)
    # A median lies nearer to the few values that it comes from than to a new one.
    return _upper_quartile(entries[_SORTED], count) * count / (count - 1.5)
