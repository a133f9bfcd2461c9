"""Finding each feature's best binary split in a classification leaf's histograms.

A feature's bins are put in order, and every cut between two of them is tried, with the missing values on
either side. Numeric bins are in order already. Categories are sorted by their share of one class.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, load, store, where
from streamtree.stream.growth.draws import draw_uniform
from streamtree.stream.leaves.layout import (
    LeafLayout,
    count_categories,
    count_features,
    statistics_of,
    total_of,
    unsigned,
)
from streamtree.tree.criteria import impurity_of, purity_term, split_gain

# Categories are ordered by their share of each of the commonest classes; with two classes that is optimal.
_ORDERING_CLASSES = 3
# Gains are rounded, so that the order of a floating sum cannot decide between equal splits.
GAIN_STEPS = 1e12


class Search(NamedTuple):
    """A search's settings, its findings for the latest leaf, and its scratch space. For one thread only."""

    layout: LeafLayout
    criterion: int
    least_share: float  # of the leaf's weight, on each side of a split
    feature_share: float  # the chance that a search tries a feature; below 1 only in a forest
    feature_keys: np.ndarray  # for each feature, the key of the random draw that decides whether it is tried
    # Findings:
    gains: np.ndarray  # of each feature's best split
    missing_left: np.ndarray  # for each feature, whether that split sends missing values left
    bin_left: np.ndarray  # for each bin, whether its feature's best split sends it left
    # Scratch:
    order: np.ndarray  # a feature's bins, in the order in which they are scanned
    shares: np.ndarray  # the keys that categories are sorted by, or the positions of numeric bins
    missing: np.ndarray
    left: np.ndarray


class _Scan(NamedTuple):
    """What a scan along one feature's bins works with. The arrays have a weight for each class."""

    criterion: int
    parent_impurity: float
    least_side: float  # the least weight on each side of a split
    totals: np.ndarray  # in the leaf
    missing: np.ndarray  # of the rows that lack this feature
    left: np.ndarray  # in the bins scanned so far


def make_search(layout: LeafLayout, criterion: int, least_share: float, feature_share: float) -> Search:
    """Return a search that can be run on any leaf of this layout."""
    n_features = count_features(layout)
    n_bins = layout.first_bin[-1]
    return Search(
        layout,
        criterion,
        least_share=max(float(least_share), 1e-9),  # no side may be empty
        feature_share=float(feature_share),
        feature_keys=np.zeros(n_features, np.int64),
        gains=np.zeros(n_features),
        missing_left=np.zeros(n_features, bool),
        bin_left=np.zeros(n_bins, bool),
        order=np.zeros(n_bins, np.int64),
        shares=np.zeros(n_bins),
        missing=np.zeros(layout.n_classes),
        left=np.zeros(layout.n_classes),
    )


def drawing_by(search: Search, ranks: np.ndarray) -> Search:
    """Make these tie ranks the search's keys, so that a forest's tree draws features by its seed."""
    search.feature_keys[: len(ranks)] = ranks
    return search


@linked_kernel
def search_leaf(search: Search, vector: np.ndarray) -> tuple[float, float]:
    """Fill in the search's findings, and return the two best features' gains, each at least 0."""
    layout = search.layout
    statistics = statistics_of(layout, vector)
    totals = statistics.class_weights
    weight = total_of(totals)
    parent_impurity = impurity_of(totals, search.criterion)
    least_side = search.least_share * weight
    scan = _Scan(search.criterion, parent_impurity, least_side, totals, search.missing, search.left)
    n_orderings = _ORDERING_CLASSES if count_present(totals) > 2 else 1
    best = runner_up = 0.0
    for feature in range(count_features(layout)):
        search.gains[feature] = 0.0
        if not is_tried(search, feature, weight):
            continue
        start = layout.first_bin[feature]
        used = int(statistics.used[feature])
        counts = statistics.counts[start * layout.n_classes : (start + used) * layout.n_classes]
        _count_missing(counts, scan)
        categorical = count_categories(layout, feature) > 0
        for rank in range(n_orderings if categorical else 1):
            if categorical:
                n_ordered = _order_categories(search, counts, _commonest(totals, rank))
            else:
                n_ordered = used
                for place in range(used):
                    search.order[place] = place
            gain, n_left, missing_left = _best_cut(counts, search.order[:n_ordered], scan)
            if categorical:
                # Sorting categories by their own labels finds about this much gain in pure noise.
                gain -= max(n_ordered - 2, 0) * parent_impurity / weight
            gain = np.rint(gain * GAIN_STEPS) / GAIN_STEPS
            if gain > search.gains[feature]:
                search.gains[feature] = gain
                search.missing_left[feature] = missing_left
                mark_left(search.bin_left[start : start + used], search.order[:n_left])
        runner_up = max(runner_up, min(best, search.gains[feature]))
        best = max(best, search.gains[feature])
    return best, runner_up


# The same search, for Python to call.
search_splits = fixed_types(search_leaf)


@hot_kernel
def is_tried(search: Search, feature: int, weight: float) -> bool:
    """Return whether this attempt tries a feature. The leaf's weight makes each attempt draw anew."""
    return draw_uniform(search.feature_keys[feature], int(min(weight, 2.0**62))) < search.feature_share


@hot_kernel
def mark_left(bin_left: np.ndarray, left_bins: np.ndarray) -> None:
    """Set the flags of the bins in `left_bins`, and clear the others."""
    for place in range(len(bin_left)):
        bin_left[place] = False
    for place in range(len(left_bins)):
        bin_left[left_bins[place]] = True


@hot_kernel
def count_present(class_weights: np.ndarray) -> int:
    """Return the number of classes that have any weight."""
    present = 0
    for label in range(len(class_weights)):
        present += class_weights[label] > 0.0
    return present


@hot_kernel
def _count_missing(counts: np.ndarray, scan: _Scan) -> None:
    """Fill `scan.missing` with each class's weight that is in none of a feature's bins."""
    n_classes = len(scan.totals)
    for label in range(0, n_classes, LANES):
        count = n_classes - label
        totals = missing = load(scan.totals, label, count)
        for index in range(label, len(counts), n_classes):
            missing -= load(counts, index, count)
        store(scan.missing, label, count, where(missing > 1e-9 * totals, missing, 0.0))


@hot_kernel
def _commonest(totals: np.ndarray, rank: int) -> int:
    """Return the class with this rank by weight, counting from 0. The earlier class wins a tie."""
    for label in range(len(totals)):
        ahead = 0
        for other in range(len(totals)):
            ahead += totals[other] > totals[label] or (totals[other] == totals[label] and other < label)
        if ahead == rank:
            return label
    return 0


@hot_kernel
def _order_categories(search: Search, counts: np.ndarray, label: int) -> int:
    """Sort the occupied bins into `search.order` by their share of `label`, and return their number."""
    n_classes = search.layout.n_classes
    occupied = 0
    for category in range(len(counts) // n_classes):
        weight = total_of(counts[category * n_classes : (category + 1) * n_classes])
        if weight > 0.0:
            insert_in_order(search, occupied, category, counts[category * n_classes + label] / weight)
            occupied += 1
    return occupied


@hot_kernel
def insert_in_order(search: Search, n_ordered: int, category: int, share: float) -> None:
    """Insert a category among the first `n_ordered` of `search.order`, which are sorted by share."""
    place = n_ordered
    while place > 0 and search.shares[place - 1] > share:
        search.order[place] = search.order[place - 1]
        search.shares[place] = search.shares[place - 1]
        place -= 1
    search.order[place] = category
    search.shares[place] = share


@hot_kernel
def _best_cut(counts: np.ndarray, order: np.ndarray, scan: _Scan) -> tuple[float, int, bool]:
    """Return the best gain, how many of the ordered bins go left, and whether missing values do.

    Each cut is tried with the missing values on the right and then, if there are any, on the left.
    """
    n_classes = len(scan.totals)
    total = total_of(scan.totals)
    any_missing = total_of(scan.missing) > 0.0
    best_gain = 0.0
    best_n_left = 0
    best_missing_left = False
    for label in range(n_classes):
        scan.left[label] = 0.0
    for place in range(len(order)):
        first = order[place] * n_classes
        for with_missing in range(2 if any_missing else 1):
            weight = left_purity = right_purity = 0.0
            for label in range(n_classes):
                if with_missing:
                    left = scan.left[label] + scan.missing[label]
                else:
                    left = scan.left[label] + counts[unsigned(first + label)]
                    scan.left[label] = left
                weight += left
                left_purity += purity_term(left, scan.criterion)
                right_purity += purity_term(scan.totals[label] - left, scan.criterion)
            if min(weight, total - weight) < scan.least_side:
                continue
            gain = split_gain(
                scan.parent_impurity, weight, left_purity, total - weight, right_purity, scan.criterion
            )
            if gain > best_gain + 1 / GAIN_STEPS:
                best_gain = gain
                best_n_left = place + 1
                # If no value has been missing yet, missing values will go to the heavier side.
                best_missing_left = with_missing == 1 if any_missing else 2 * weight > total
    return best_gain, best_n_left, best_missing_left
