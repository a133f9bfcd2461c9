"""The best binary split of each feature in a leaf's statistics."""

from typing import NamedTuple

import numpy as np

from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.stream.leaves.layout import (
    LeafLayout,
    count_categories,
    count_features,
    statistics_of,
    unsigned,
)
from streamtree.stream.leaves.predictor import total_of
from streamtree.tree.criteria import GINI, impurity_of, purity_term, split_gain

# Categories are ordered by their share of each of the commonest classes; with two classes that is optimal.
_ORDERING_CLASSES = 3
# Gains are rounded, so that the order of a floating sum cannot decide between equal splits.
_GAIN_STEPS = 1e12


class Search(NamedTuple):
    """A search's settings, its findings, and its scratch space."""

    layout: LeafLayout
    criterion: int
    least_share: float
    gains: np.ndarray  # of each feature's best split
    missing_left: np.ndarray
    cell_left: np.ndarray  # for each cell, whether its feature's best split sends it left
    order: np.ndarray
    shares: np.ndarray
    missing: np.ndarray
    left: np.ndarray


class _Scan(NamedTuple):
    criterion: int
    parent_impurity: float
    least_side: float
    totals: np.ndarray
    missing: np.ndarray
    left: np.ndarray


def make_search(layout: LeafLayout, criterion: int, least_share: float) -> Search:
    n_features, n_cells = len(layout.first_bin) - 1, layout.first_bin[-1]
    findings = np.zeros(n_features), np.zeros(n_features, bool), np.zeros(n_cells, bool)
    scratch = np.zeros(n_cells, np.int64), np.zeros(n_cells), *np.zeros((2, layout.n_classes))
    return Search(layout, criterion, max(float(least_share), 1e-9), *findings, *scratch)


@lean_kernel
def search_leaf(search: Search, vector: np.ndarray) -> tuple[float, float]:
    """Fill in the findings, and return the two best features' gains. Not splitting has a gain of 0."""
    layout, order, n_classes = search.layout, search.order, search.layout.n_classes
    statistics = statistics_of(layout, vector)
    totals, weight = statistics.class_weights, total_of(statistics.class_weights)
    parent_impurity = impurity_of(totals, search.criterion)
    scan = _Scan(
        search.criterion, parent_impurity, search.least_share * weight, totals, search.missing, search.left
    )
    best = runner_up = 0.0
    classes_present = count_present(totals)
    for feature in range(count_features(layout)):
        start, used = layout.first_bin[feature], int(statistics.used[feature])
        counts = statistics.counts[start * n_classes : (start + used) * n_classes]
        _count_missing(counts, scan)
        categorical = count_categories(layout, feature) > 0
        search.gains[feature] = 0.0
        for rank in range(_ORDERING_CLASSES if categorical and classes_present > 2 else 1):
            occupied = used
            if categorical:
                occupied = _order_cells(counts, n_classes, _commonest(totals, rank), order, search.shares)
            else:
                for cell in range(used):
                    order[cell] = cell
            gain, n_left, missing_left = _best_cut(counts, order[:occupied], scan)
            if categorical:
                # Sorting categories by their own labels finds about this much gain in pure noise.
                gain -= max(occupied - 2, 0) * parent_impurity / weight
            gain = np.rint(gain * _GAIN_STEPS) / _GAIN_STEPS
            if gain > search.gains[feature]:
                search.gains[feature], search.missing_left[feature] = gain, missing_left
                for cell in range(start, start + used):
                    search.cell_left[cell] = False
                for place in range(n_left):
                    search.cell_left[start + order[place]] = True
        runner_up = max(runner_up, min(best, search.gains[feature]))
        best = max(best, search.gains[feature])
    return best, runner_up


search_splits = fixed_types(search_leaf)


@hot_kernel
def scaled_gap(gap: float, criterion: int, n_classes: int) -> float:
    """Gini gains are at most 1 - 1/K for K classes. Stretched to end at 1, they meet the bound sooner."""
    return gap * n_classes / (n_classes - 1) if criterion == GINI and n_classes > 1 else gap


@hot_kernel
def count_present(class_weights: np.ndarray) -> int:
    """Classes with no weight are not counted, so that labels which are yet to come change nothing."""
    present = 0
    for label in range(len(class_weights)):
        present += class_weights[label] > 0.0
    return present


@hot_kernel
def _count_missing(counts: np.ndarray, scan: _Scan) -> None:
    n_classes = len(scan.totals)
    for label in range(n_classes):
        missing = scan.totals[label]
        for at in range(label, len(counts), n_classes):
            missing -= counts[unsigned(at)]
        scan.missing[label] = missing if missing > 1e-9 * scan.totals[label] else 0.0


@hot_kernel
def _commonest(totals: np.ndarray, rank: int) -> int:
    for label in range(len(totals)):
        ahead = 0
        for other in range(len(totals)):
            ahead += totals[other] > totals[label] or (totals[other] == totals[label] and other < label)
        if ahead == rank:
            return label
    return 0


@hot_kernel
def _order_cells(
    counts: np.ndarray, n_classes: int, label: int, order: np.ndarray, shares: np.ndarray
) -> int:
    """List the occupied cells, by their share of `label`, and return their number."""
    occupied = 0
    for cell in range(len(counts) // n_classes):
        weight = total_of(counts[cell * n_classes : (cell + 1) * n_classes])
        if weight > 0.0:
            share = counts[cell * n_classes + label] / weight
            place = occupied
            while place > 0 and shares[place - 1] > share:
                order[place], shares[place] = order[place - 1], shares[place - 1]
                place -= 1
            order[place], shares[place] = cell, share
            occupied += 1
    return occupied


@hot_kernel
def _best_cut(counts: np.ndarray, order: np.ndarray, scan: _Scan) -> tuple[float, int, bool]:
    """The best gain, how many of the ordered cells go left, and whether missing values do."""
    n_classes, total = len(scan.totals), total_of(scan.totals)
    sides_for_missing = 2 if total_of(scan.missing) > 0.0 else 1
    best, best_cut, best_missing_left = 0.0, 0, False
    for label in range(n_classes):
        scan.left[label] = 0.0
    for place in range(len(order)):
        first = order[place] * n_classes
        for with_missing in range(sides_for_missing):
            weight = left_purity = right_purity = 0.0
            for label in range(n_classes):
                left = scan.left[label] + (
                    scan.missing[label] if with_missing else counts[unsigned(first + label)]
                )
                scan.left[label] = scan.left[label] if with_missing else left
                weight += left
                left_purity += purity_term(left, scan.criterion)
                right_purity += purity_term(scan.totals[label] - left, scan.criterion)
            if min(weight, total - weight) < scan.least_side:
                continue
            gain = split_gain(
                scan.parent_impurity, weight, left_purity, total - weight, right_purity, scan.criterion
            )
            if gain > best + 1 / _GAIN_STEPS:
                best, best_cut = gain, place + 1
                # Where no value was missing, a later one follows the greater part of the rows.
                best_missing_left = with_missing == 1 if sides_for_missing == 2 else 2 * weight > total
    return best, best_cut, best_missing_left
