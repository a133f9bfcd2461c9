"""Finding the best split of one feature from its histogram.

Every kind of split is a *cut* in a list of the occupied bins. For a numeric feature the bins are listed in
order, with the missing values tried at each end. Categories are listed by the share of one class, or at
random for extra trees. A *sweep* moves the bins from the left side to the right one by one, and scores each
cut.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.forest.engine.bins import MISSING_BIN, N_BINS
from streamtree.forest.engine.growth.bagging import random_below
from streamtree.forest.engine.growth.histograms import LANES, N_SLOTS
from streamtree.forest.engine.growth.workspace import CutScratch, GrowthRules
from streamtree.tree.criteria import ENTROPY, GINI, purity_term, split_gain

# Offsets into the spare room after each class's slots: its weight on each side, and its purity term there.
_LEFT = np.uint64(N_SLOTS)
_RIGHT = np.uint64(N_SLOTS + 1)
_LEFT_TERM = np.uint64(N_SLOTS + 2)
_RIGHT_TERM = np.uint64(N_SLOTS + 3)


class Parent(NamedTuple):
    """The node being split."""

    class_starts: np.ndarray  # of the classes present
    totals: np.ndarray  # their weights
    weight: float
    n_rows: int
    purity: float
    impurity: float


class _Sides(NamedTuple):
    """The running sums of a sweep. The left side's weight is the rest of the parent's."""

    left_purity: float
    right_purity: float
    right_weight: float


class Lane(NamedTuple):
    """The histogram of one feature, which is one of the LANES that are counted together."""

    slots: np.ndarray  # the occupied ones, at least two
    categorical: bool
    chained: bool
    samples: np.ndarray  # the rows that the chains refer to


class Cut(NamedTuple):
    """A position in a lane's list of slots, and the gain of splitting there."""

    gain: float
    n_left: int  # slots; 0 if no cut would do
    left_weight: float


@hot_kernel
def cut_feature(scratch: CutScratch, lane: Lane, parent: Parent, rules: GrowthRules, to_beat: float) -> Cut:
    """Reorder the lane's slots, and return their best cut if it gains more than `to_beat`.

    1. Put categories in order. Numbers are in order already, with the missing values last.
    2. Allow every cut, or with random splits a single one: from `fewest` to `most` slots go left.
    3. Sweep over those cuts. If values are missing, sweep again with them first, and keep the better.
    """
    slots = lane.slots
    last = len(lane.slots) - 1
    try_both_ends = not lane.categorical and slots[last] % N_BINS == MISSING_BIN and last > 1
    fewest = 1
    most = last
    if lane.categorical:
        _order_categories(scratch, slots, parent, rules.random_splits)
    if rules.random_splits:
        fewest = most = _random_cut(scratch.random, slots, lane.categorical)
        if try_both_ends and most < last and random_below(scratch.random, 2):
            _move(slots, last, 0)
            fewest = most = most + 1
        try_both_ends = False

    best = Cut(to_beat, 0, 0.0)
    for missing_first in range(1 + try_both_ends):
        if missing_first:
            _move(slots, last, 0)
        if is_plain_pair(parent, rules):
            gain = _sweep_pair(scratch, slots, fewest + missing_first, most, parent)
        elif rules.criterion == GINI:
            # A constant criterion compiles to a sweep without logarithms, which needs fewer registers.
            gain = _sweep(scratch, lane, fewest + missing_first, most, parent, rules, GINI)
        else:
            gain = _sweep(scratch, lane, fewest + missing_first, most, parent, rules, ENTROPY)
        if gain > best.gain:
            n_left = fewest + missing_first
            while scratch.gains[n_left] != gain:
                n_left += 1
            best = Cut(gain, n_left, scratch.left_weights[n_left])
        elif missing_first:
            _move(slots, 0, last)
    return best


@hot_kernel
def is_plain_pair(parent: Parent, rules: GrowthRules) -> bool:
    """Return whether the fast sweep applies: two classes, Gini impurity and no minimum leaf size."""
    unlimited = rules.min_samples_leaf == 1 and rules.min_weight_leaf == 0
    return len(parent.class_starts) == 2 and rules.criterion == GINI and unlimited


@hot_kernel
def _sweep_pair(scratch: CutScratch, slots: np.ndarray, fewest: int, most: int, parent: Parent) -> float:
    """Do as `_sweep` does where `is_plain_pair` holds, with all running sums in registers."""
    weights = scratch.histograms.weights
    one_start = np.uint64(parent.class_starts[0])
    other_start = np.uint64(parent.class_starts[1])
    one_total = parent.totals[0]
    other_total = parent.totals[1]
    one = 0.0
    other = 0.0
    best_gain = -np.inf
    for count in range(len(slots) - fewest):
        n_left = np.uint64(len(slots) - 1 - count)
        one += weights[one_start + slots[n_left]]
        other += weights[other_start + slots[n_left]]
        if np.int64(n_left) <= most:
            left_weight = parent.weight - (one + other)
            left_purity = purity_term(one_total - one, GINI) + purity_term(other_total - other, GINI)
            right_purity = purity_term(one, GINI) + purity_term(other, GINI)
            gain = split_gain(parent.impurity, left_weight, left_purity, one + other, right_purity, GINI)
            scratch.gains[n_left] = gain
            scratch.left_weights[n_left] = left_weight
            best_gain = max(best_gain, gain)
    return best_gain


@hot_kernel
def _sweep(
    scratch: CutScratch,
    lane: Lane,
    fewest: int,
    most: int,
    parent: Parent,
    rules: GrowthRules,
    criterion: int,
) -> float:
    """Score the cuts with from `fewest` to `most` slots on the left, and return the best gain.

    All rows start on the left, and move right slot by slot from the end.
    """
    histograms = scratch.histograms
    weights = histograms.weights
    for k in range(len(parent.class_starts)):
        class_start = np.uint64(parent.class_starts[k])
        weights[class_start + _LEFT] = parent.totals[k]
        weights[class_start + _RIGHT] = 0.0
        if criterion != GINI:
            weights[class_start + _LEFT_TERM] = purity_term(parent.totals[k], criterion)
            weights[class_start + _RIGHT_TERM] = 0.0

    sides = _Sides(parent.purity, 0.0, 0.0)
    right_rows = 0
    best_gain = -np.inf
    restricted = most < len(lane.slots) - 1 or rules.min_samples_leaf > 1 or rules.min_weight_leaf > 0
    for count in range(len(lane.slots) - fewest):
        n_left = np.uint64(len(lane.slots) - 1 - count)
        slot = lane.slots[n_left]
        if lane.chained:
            link = np.uint64(histograms.heads[slot])
            while link:
                sample = lane.samples[link - np.uint64(1)]
                sides = _move_right(weights, sample.class_start, sample.weight, sides, criterion)
                link = histograms.links[link * np.uint64(LANES) + slot // np.uint32(N_BINS)]
                right_rows += 1
        else:
            sides = _move_slot_right(weights, slot, parent, sides, criterion)
            right_rows += histograms.sizes[slot] if len(histograms.sizes) else 1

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
        scratch.gains[n_left] = gain
        scratch.left_weights[n_left] = left_weight
        best_gain = max(best_gain, gain)
    return best_gain


@hot_kernel
def _move_slot_right(weights: np.ndarray, slot: int, parent: Parent, sides: _Sides, criterion: int) -> _Sides:
    """Move all of a slot's weight to the right side, and return the new sums."""
    if criterion != GINI:
        for class_start in parent.class_starts:
            moved = weights[np.uint64(class_start) + slot]
            if moved > 0:
                sides = _move_right(weights, class_start, moved, sides, criterion)
        return sides
    # Squares are cheaper to sum afresh than to keep up to date.
    left_purity = right_purity = right_weight = 0.0
    for k in range(len(parent.class_starts)):
        class_start = np.uint64(parent.class_starts[k])
        right = weights[class_start + _RIGHT] + weights[class_start + slot]
        weights[class_start + _RIGHT] = right
        left_purity += purity_term(parent.totals[k] - right, GINI)
        right_purity += purity_term(right, GINI)
        right_weight += right
    return _Sides(left_purity, right_purity, right_weight)


@hot_kernel
def _move_right(weights: np.ndarray, class_start: int, moved: float, sides: _Sides, criterion: int) -> _Sides:
    """Move some weight of one class to the right side, and return the new sums."""
    at = np.uint64(class_start)
    left = weights[at + _LEFT]
    right = weights[at + _RIGHT]
    weights[at + _LEFT] = left - moved
    weights[at + _RIGHT] = right + moved
    left_term = purity_term(left - moved, criterion)
    right_term = purity_term(right + moved, criterion)
    if criterion == GINI:
        old_left = purity_term(left, GINI)
        old_right = purity_term(right, GINI)
    else:
        old_left = weights[at + _LEFT_TERM]
        old_right = weights[at + _RIGHT_TERM]
        weights[at + _LEFT_TERM] = left_term
        weights[at + _RIGHT_TERM] = right_term
    return _Sides(
        sides.left_purity + (left_term - old_left),
        sides.right_purity + (right_term - old_right),
        sides.right_weight + moved,
    )


@hot_kernel
def _random_cut(random: np.ndarray, slots: np.ndarray, categorical: bool) -> int:
    """Return a random number of slots to send left.

    For a numeric feature, the threshold is drawn uniformly from the bin edges within the node's range.
    """
    n_values = len(slots)
    if categorical:
        return 1 + random_below(random, n_values - 1)
    if slots[n_values - 1] % N_BINS == MISSING_BIN:
        n_values -= 1
        # Sometimes separate the missing values from all others.
        if random_below(random, n_values) == 0:
            return n_values
    edge = slots[0] + random_below(random, slots[n_values - 1] - slots[0])
    n_left = 0
    for slot in slots:
        n_left += slot <= edge
    return n_left


@hot_kernel
def _order_categories(scratch: CutScratch, slots: np.ndarray, parent: Parent, at_random: bool) -> None:
    """Sort the slots of a categorical feature by their share of one randomly drawn class, or at random.

    With two classes, the best subset of categories is always a cut in this order (Breiman and others, 1984).
    """
    weights = scratch.histograms.weights
    keys = scratch.keys
    chosen = parent.class_starts[random_below(scratch.random, len(parent.class_starts))]
    for position in range(len(slots)):
        slot = slots[position]
        if at_random:
            key = float(random_below(scratch.random, 1 << 30))
        else:
            total = 0.0
            for class_start in parent.class_starts:
                total += weights[class_start + slot]
            key = weights[chosen + slot] / total
        # An insertion sort, which needs no room.
        at = position
        while at > 0 and keys[at - 1] > key:
            keys[at] = keys[at - 1]
            slots[at] = slots[at - 1]
            at -= 1
        keys[at] = key
        slots[at] = slot


@hot_kernel
def _move(slots: np.ndarray, source: int, target: int) -> None:
    """Move one slot to another place in the list, and shift those between."""
    moved = slots[source]
    step = 1 if target > source else -1
    for at in range(source, target, step):
        slots[at] = slots[at + step]
    slots[target] = moved
