"""The best way to cut one feature in two, read from its histogram.

Every kind of split is a cut in a list of the occupied bins. Numbers are listed in order, with the
missing values at either end; categories by the share of one class, or at random.
"""

from typing import NamedTuple

import numpy as np

from streamtree._kernel import hot_kernel
from streamtree.forest.engine.bagging import random_below
from streamtree.forest.engine.bins import MISSING_BIN, N_BINS
from streamtree.forest.engine.histograms import LANES, N_SLOTS
from streamtree.forest.engine.workspace import Rules, Scan
from streamtree.tree.criteria import ENTROPY, GINI, purity_term, split_gain

# In each class's spare room of the histograms: its weight on each side, and its terms of their purities.
_LEFT, _RIGHT, _LEFT_TERM, _RIGHT_TERM = np.arange(N_SLOTS, N_SLOTS + 4, dtype=np.uint64)


class Parent(NamedTuple):
    """The node being split."""

    cells: np.ndarray  # of the classes present
    totals: np.ndarray
    weight: float
    n_rows: int
    purity: float
    impurity: float


class _Sides(NamedTuple):
    left_purity: float
    right_purity: float
    right_weight: float


class Lane(NamedTuple):
    """One feature's part of the histograms."""

    slots: np.ndarray  # the occupied ones, at least two
    categorical: bool
    chained: bool
    samples: np.ndarray  # that the chains refer to


class Cut(NamedTuple):
    gain: float
    n_left: int  # slots; 0 if no cut would do
    left_weight: float


@hot_kernel
def cut_feature(scan: Scan, lane: Lane, parent: Parent, rules: Rules, to_beat: float) -> Cut:
    """Reorder the lane's slots, and say where a cut gains more than `to_beat`."""
    slots, last = lane.slots, len(lane.slots) - 1
    try_both_ends = not lane.categorical and slots[last] % N_BINS == MISSING_BIN and last > 1
    fewest, most = 1, last
    if lane.categorical:
        _order_categories(scan, slots, parent, rules.random_splits)
    if rules.random_splits:
        fewest = most = _random_cut(scan.random, slots, lane.categorical)
        if try_both_ends and most < last and random_below(scan.random, 2):
            _move(slots, last, 0)
            fewest = most = most + 1
        try_both_ends = False

    best = Cut(to_beat, 0, 0.0)
    for missing_first in range(1 + try_both_ends):
        if missing_first:
            _move(slots, last, 0)
        if is_plain_pair(parent, rules):
            gain = _sweep_pair(scan, slots, fewest + missing_first, most, parent)
        elif rules.criterion == GINI:
            # A copy of its own, in which no logarithm makes the compiler save registers.
            gain = _sweep(scan, lane, fewest + missing_first, most, parent, rules, GINI)
        else:
            gain = _sweep(scan, lane, fewest + missing_first, most, parent, rules, ENTROPY)
        if gain > best.gain:
            n_left = fewest + missing_first
            while scan.gains[n_left] != gain:
                n_left += 1
            best = Cut(gain, n_left, scan.left_weights[n_left])
        elif missing_first:
            _move(slots, 0, last)
    return best


@hot_kernel
def is_plain_pair(parent: Parent, rules: Rules) -> bool:
    """Two classes, Gini and no least size of leaf: most nodes of most forests."""
    unlimited = rules.min_samples_leaf == 1 and rules.min_weight_leaf == 0
    return len(parent.cells) == 2 and rules.criterion == GINI and unlimited


@hot_kernel
def _sweep_pair(scan: Scan, slots: np.ndarray, fewest: int, most: int, parent: Parent) -> float:
    """`_sweep` for a plain pair, whose sums all fit in registers."""
    weights = scan.histograms.weights
    one_cell, other_cell = np.uint64(parent.cells[0]), np.uint64(parent.cells[1])
    one_total, other_total = parent.totals[0], parent.totals[1]
    one, other, best_gain = 0.0, 0.0, -np.inf
    for count in range(len(slots) - fewest):
        n_left = np.uint64(len(slots) - 1 - count)
        one, other = one + weights[one_cell + slots[n_left]], other + weights[other_cell + slots[n_left]]
        if np.int64(n_left) <= most:
            left_weight = parent.weight - (one + other)
            left_purity = purity_term(one_total - one, GINI) + purity_term(other_total - other, GINI)
            right_purity = purity_term(one, GINI) + purity_term(other, GINI)
            gain = split_gain(parent.impurity, left_weight, left_purity, one + other, right_purity, GINI)
            scan.gains[n_left], scan.left_weights[n_left] = gain, left_weight
            best_gain = max(best_gain, gain)
    return best_gain


@hot_kernel
def _sweep(
    scan: Scan, lane: Lane, fewest: int, most: int, parent: Parent, rules: Rules, criterion: int
) -> float:
    """Score the cuts with from `fewest` to `most` slots on the left, and return the best gain.

    All rows start on the left, and move right slot by slot from the end.
    """
    _, weights, sizes, heads, links = scan.histograms
    for k in range(len(parent.cells)):
        cell = np.uint64(parent.cells[k])
        weights[cell + _LEFT], weights[cell + _RIGHT] = parent.totals[k], 0.0
        if criterion != GINI:
            weights[cell + _LEFT_TERM], weights[cell + _RIGHT_TERM] = (
                purity_term(parent.totals[k], criterion),
                0.0,
            )

    sides, right_rows, best_gain = _Sides(parent.purity, 0.0, 0.0), 0, -np.inf
    restricted = most < len(lane.slots) - 1 or rules.min_samples_leaf > 1 or rules.min_weight_leaf > 0
    for count in range(len(lane.slots) - fewest):
        n_left = np.uint64(len(lane.slots) - 1 - count)
        slot = lane.slots[n_left]
        if lane.chained:
            link = np.uint64(heads[slot])
            while link:
                sample = lane.samples[link - np.uint64(1)]
                sides = _move_right(weights, sample.cell, sample.weight, sides, criterion)
                link, right_rows = links[link * np.uint64(LANES) + slot // np.uint32(N_BINS)], right_rows + 1
        else:
            sides = _move_slot_right(weights, slot, parent, sides, criterion)
            right_rows += sizes[slot] if len(sizes) else 1

        left_purity, right_purity, right_weight = sides
        left_weight = parent.weight - right_weight
        if restricted and (
            n_left > most
            or min(right_rows, parent.n_rows - right_rows) < rules.min_samples_leaf
            or min(left_weight, right_weight) < rules.min_weight_leaf
        ):
            gain = -np.inf
        else:
            gain = split_gain(
                parent.impurity, left_weight, left_purity, right_weight, right_purity, criterion
            )
        scan.gains[n_left], scan.left_weights[n_left] = gain, left_weight
        best_gain = max(best_gain, gain)
    return best_gain


@hot_kernel
def _move_slot_right(weights: np.ndarray, slot: int, parent: Parent, sides: _Sides, criterion: int) -> _Sides:
    if criterion != GINI:
        for cell in parent.cells:
            moved = weights[np.uint64(cell) + slot]
            if moved > 0:
                sides = _move_right(weights, cell, moved, sides, criterion)
        return sides
    # Squares are cheaper to sum afresh than to keep up to date.
    left_purity = right_purity = right_weight = 0.0
    for k in range(len(parent.cells)):
        cell = np.uint64(parent.cells[k])
        weights[cell + _RIGHT] = right = weights[cell + _RIGHT] + weights[cell + slot]
        left_purity += purity_term(parent.totals[k] - right, GINI)
        right_purity += purity_term(right, GINI)
        right_weight += right
    return _Sides(left_purity, right_purity, right_weight)


@hot_kernel
def _move_right(weights: np.ndarray, cell: int, moved: float, sides: _Sides, criterion: int) -> _Sides:
    at = np.uint64(cell)
    left, right = weights[at + _LEFT], weights[at + _RIGHT]
    weights[at + _LEFT], weights[at + _RIGHT] = left - moved, right + moved
    left_term, right_term = purity_term(left - moved, criterion), purity_term(right + moved, criterion)
    if criterion == GINI:
        old_left, old_right = purity_term(left, GINI), purity_term(right, GINI)
    else:
        old_left, old_right = weights[at + _LEFT_TERM], weights[at + _RIGHT_TERM]
        weights[at + _LEFT_TERM], weights[at + _RIGHT_TERM] = left_term, right_term
    return _Sides(
        sides.left_purity + (left_term - old_left),
        sides.right_purity + (right_term - old_right),
        sides.right_weight + moved,
    )


@hot_kernel
def _random_cut(random: np.ndarray, slots: np.ndarray, categorical: bool) -> int:
    """For numbers, a cut at an edge drawn evenly from those that lie within the node's range."""
    n_values = len(slots)
    if categorical:
        return 1 + random_below(random, n_values - 1)
    if slots[n_values - 1] % N_BINS == MISSING_BIN:
        n_values -= 1
        # Now and then, part the missing from the present.
        if random_below(random, n_values) == 0:
            return n_values
    edge = slots[0] + random_below(random, slots[n_values - 1] - slots[0])
    n_left = 0
    for slot in slots:
        n_left += slot <= edge
    return n_left


@hot_kernel
def _order_categories(scan: Scan, slots: np.ndarray, parent: Parent, at_random: bool) -> None:
    """With two classes, the best subset is a cut in this order (Breiman). With more, the class is drawn."""
    weights, keys = scan.histograms.weights, scan.keys
    chosen = parent.cells[random_below(scan.random, len(parent.cells))]
    for position in range(len(slots)):
        slot = slots[position]
        if at_random:
            key = float(random_below(scan.random, 1 << 30))
        else:
            total = 0.0
            for cell in parent.cells:
                total += weights[cell + slot]
            key = weights[chosen + slot] / total
        at = position
        while at > 0 and keys[at - 1] > key:
            keys[at], slots[at] = keys[at - 1], slots[at - 1]
            at -= 1
        keys[at], slots[at] = key, slot


@hot_kernel
def _move(slots: np.ndarray, source: int, target: int) -> None:
    moved, step = slots[source], 1 if target > source else -1
    for at in range(source, target, step):
        slots[at] = slots[at + step]
    slots[target] = moved
