"""Turns a node's estimate of the mean summary into totals that the split test can use.

An average is only nearly right: rounds are few, changes are rounded, and acceleration overshoots. So a count
may be negative, and a feature's histogram may hold slightly more or fewer rows than its class has.
"""

import math

import numpy as np

from streamtree._jit.kernels import fixed_types, lean_kernel
from streamtree.models.summary import Summary
from streamtree.stream.leaves.counting.blocks import count_blocks
from streamtree.stream.leaves.layout import (
    N_COLUMNS,
    LeafLayout,
    count_features,
    count_linear,
    count_weights,
    linear_sums_of,
    starts_of,
    statistics_of,
)
from streamtree.stream.leaves.numbers.regression import TOTAL, WEIGHT

# If all counts are this near to whole numbers, the average has converged, and they are rounded.
_WHOLE_WITHIN = 0.01
# A histogram that lacks fewer rows than this share of the root of its class's rows has no missing values.
_NOISE_SHARE = 0.5


def scale_to_totals(layout: LeafLayout, mean: Summary, n_nodes: int) -> None:
    """Multiply a mean by `n_nodes`, and repair it: no count is negative, and no histogram is overfull."""
    mean.tallies[:] *= n_nodes
    _round_if_whole([mean.tallies])
    np.maximum(mean.tallies, 0.0, out=mean.tallies)
    for statistics in mean.statistics:
        # The numbers after the counts describe the bins, and are the same for a mean as for a sum.
        added_up = statistics[: starts_of(layout).edges]
        added_up *= n_nodes
        weights = statistics_of(layout, statistics)
        # A regression leaf's totals and losses are no whole numbers.
        counts = [weights.class_weights[:1], weights.counts[::N_COLUMNS]] if layout.regression else [added_up]
        are_whole = _round_if_whole(counts)
        _reconcile(layout, statistics, 0.0 if are_whole else _NOISE_SHARE)
        for block in range(count_blocks(count_linear(layout))):
            _, sums = linear_sums_of(layout, statistics, block)
            for part in sums.weights, sums.totals, sums.products:
                part *= n_nodes
            is_empty = sums.weights <= 0
            if layout.regression:
                is_empty[TOTAL] = is_empty[WEIGHT]
            sums.totals.reshape(len(sums.weights), -1)[is_empty] = 0.0
            sums.weights[is_empty] = 0.0


def _round_if_whole(parts: list[np.ndarray]) -> bool:
    """Round these counts in place if all are nearly whole, and return whether they were."""
    are_whole = all(np.abs(counts - counts.round()).max(initial=0) < _WHOLE_WITHIN for counts in parts)
    for counts in parts if are_whole else ():
        counts.round(out=counts)
    return are_whole


@fixed_types
@lean_kernel
def _reconcile(layout: LeafLayout, vector: np.ndarray, noise_share: float) -> None:
    """Remove a leaf's negative counts, and rescale each histogram to the rows of its class."""
    statistics = statistics_of(layout, vector)
    n_classes = layout.n_classes
    for place in range(n_classes + len(statistics.hits)):
        if not (layout.regression and place == TOTAL):
            vector[place] = max(vector[place], 0.0)
    for feature in range(count_features(layout)):
        start = layout.first_bin[feature]
        stop = start + int(statistics.used[feature])
        for label in range(count_weights(layout)):
            places = range(start * n_classes + label, stop * n_classes, n_classes)
            # A negative count is taken from the next bins. Just clipping it would fatten the tails.
            owed = 0.0
            total = 0.0
            for place in places:
                count = statistics.counts[place] + owed
                owed = min(count, 0.0)
                statistics.counts[place] = count - owed
                total += count - owed
            weight = statistics.class_weights[label]
            if total > 0.0 and total != weight and weight - total < noise_share * math.sqrt(weight):
                for place in places:
                    statistics.counts[place] *= weight / total
