"""The best way to cut one feature in two, read from its histogram.

Every kind of split is a cut in a list of the occupied bins. Numbers are listed in order, with the
missing values at either end; categories by the share of one class, or at random.
"""

from typing import NamedTuple

import numpy as np

from streamtree.forest.bagging import random_below
from streamtree.forest.workspace import Rules, Scan
from streamtree.tree.bins import MISSING_BIN, N_BINS
from streamtree.tree.criteria import ENTROPY, GINI, purity_term, split_gain
from streamtree.tree.steps import step


class Parent(NamedTuple):
    """The node being split."""

    cells: np.ndarray  # of the classes present
    totals: np.ndarray
    weight: float
    n_rows: int
    impurity: float


class Cut(NamedTuple):
    gain: float  # -inf if no cut is allowed
    n_left: int  # bins
    left_weight: float


@step
def cut_feature(scan: Scan, n_slots: int, categorical: bool, parent: Parent, rules: Rules) -> Cut:
    """Reorder `scan.slots`, of which there are at least two, and say where to cut them."""
    slots = scan.slots[:n_slots]
    has_missing = not categorical and slots[n_slots - 1] % N_BINS == MISSING_BIN and n_slots > 2
    first, last, both_ends = 1, n_slots - 1, has_missing
    if categorical:
        _order_categories(scan, slots, parent, rules.random_splits)
    if rules.random_splits:
        first = last = _random_cut(scan.random, slots, categorical)
        if has_missing and first < n_slots - 1 and random_below(scan.random, 2):
            _move(slots, n_slots - 1, 0)
            first = last = first + 1
        both_ends = False

    best = Cut(-np.inf, 0, 0.0)
    for missing_first in range(1 + both_ends):
        if missing_first:
            _move(slots, n_slots - 1, 0)
        cut = _best_cut(scan, slots, first + missing_first, last, parent, rules)
        if cut.gain > best.gain:
            best = cut
        elif missing_first:
            _move(slots, 0, n_slots - 1)
    return best


@step
def _best_cut(scan: Scan, slots: np.ndarray, first: int, last: int, parent: Parent, rules: Rules) -> Cut:
    """The best of the cuts that leave from `first` to `last` of the slots on the left."""
    weights, sizes = scan.histograms
    left, cells, totals = scan.left, parent.cells, parent.totals
    gini = rules.criterion == GINI
    for k in range(len(cells)):
        left[0, k] = 0.0
        if not gini:
            left[1, k], left[2, k] = 0.0, purity_term(totals[k], ENTROPY)

    best = Cut(-np.inf, 0, 0.0)
    left_rows = 0
    for position in range(last):
        slot = slots[position]
        left_rows += sizes[slot]
        left_weight = left_purity = right_purity = 0.0
        for k in range(len(cells)):
            added = weights[np.uint64(cells[k]) + slot]
            left[0, k] = count = left[0, k] + added
            left_weight += count
            if gini:
                left_purity += purity_term(count, GINI)
                right_purity += purity_term(totals[k] - count, GINI)
                continue
            if added:
                left[1, k], left[2, k] = purity_term(count, ENTROPY), purity_term(totals[k] - count, ENTROPY)
            left_purity += left[1, k]
            right_purity += left[2, k]
        right_weight = parent.weight - left_weight
        if (
            position + 1 >= first
            and min(left_rows, parent.n_rows - left_rows) >= rules.min_samples_leaf
            and min(left_weight, right_weight) >= rules.min_weight_leaf
        ):
            criterion = GINI if gini else ENTROPY
            gain = split_gain(
                parent.impurity, left_weight, left_purity, right_weight, right_purity, criterion
            )
            if gain > best.gain:
                best = Cut(gain, position + 1, left_weight)
    return best


@step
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


@step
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


@step
def _move(slots: np.ndarray, source: int, target: int) -> None:
    moved, step = slots[source], 1 if target > source else -1
    for at in range(source, target, step):
        slots[at] = slots[at + step]
    slots[target] = moved
