"""Choosing a node's split among randomly drawn features.

A node's *pool* is the list of features that are not yet known to be constant in it.
"""

import numpy as np

from streamtree._jit.intrinsics import prefetch
from streamtree._jit.kernels import hot_kernel
from streamtree.forest.engine.bins import N_BINS, BinnedRows
from streamtree.forest.engine.growth.bagging import random_below
from streamtree.forest.engine.growth.cuts import Cut, Lane, Parent, cut_feature, is_plain_pair
from streamtree.forest.engine.growth.histograms import (
    LANES,
    LONGEST_CHAIN,
    columns_of,
    fill,
    list_occupied,
    wipe,
)
from streamtree.forest.engine.growth.sparse import add_zeros, narrow_pool, pick_above_lowest, pick_stored
from streamtree.forest.engine.growth.workspace import GrowthRules, Workspace
from streamtree.tree.criteria import GAIN_RATIO, gain_ratio, impurity, purity_term

_ROUNDING = 1e-12  # gains that differ by less are equal
_ROWS_PER_COUNT = 0.15  # measured: with fewer rows for each bin and class, chains are faster than sums


@hot_kernel
def find_split(work: Workspace, data: BinnedRows, top: int, rules: GrowthRules) -> bool:
    """Find the best split of the stack's top node, put it in `work.best`, and return whether there is one.

    1. Draw `max_features` features. As in scikit-learn, one that is constant here uses up a draw.
    2. Score them, up to LANES at a time, and keep the cut of most gain.
    3. If none could be cut, draw one more at a time until one can, or the pool is empty.
    4. With gain ratio, let C4.5's rule choose among the features that were scored.
    """
    node = work.stack.nodes[top]
    best = work.best[0]
    pool = work.pool
    parent = _parent(work, top, rules.criterion)
    if data.is_sparse:
        narrow_pool(work, data, node, rules.max_features)

    _forget(best)
    wanted = _draws_from_pool(work.scratch.random, node.pool_end - node.pool_start, data.n_features, rules)
    # The pool has been scored up to `tried`, and drawn up to `drawn`.
    tried = drawn = node.pool_start
    settled = False
    while not settled:
        if tried == drawn < node.pool_end and (wanted > 0 or best.feature < 0):
            drawn = _draw(work, data, drawn, max(wanted, 1), node.pool_end)
            wanted = 0
        first = tried
        if tried == drawn:
            chosen = _best_by_ratio(work.scores[: best.n_scored]) if best.n_scored else best.feature
            if chosen == best.feature:
                break
            # Only the split of most gain was kept, so gain ratio's choice is scored once more.
            first = node.pool_start
            settled = True
            while pool[first] != chosen:
                first += 1
            _forget(best)
        lanes = 1 if settled else _lanes_from(data, pool[first:drawn])
        tried = first + lanes
        _try_features(work, data, node, first, tried, parent, rules)
        if best.gain >= parent.impurity - _ROUNDING and rules.criterion != GAIN_RATIO:
            break  # both sides are pure, which no other feature can beat
    return best.feature >= 0 and best.gain * node.weight >= rules.min_weighted_gain


@hot_kernel
def _parent(work: Workspace, top: int, criterion: int) -> Parent:
    """Return the totals and the impurity of the stack's top node."""
    node = work.stack.nodes[top]
    totals = work.stack.totals[top][: node.n_classes]
    purity = 0.0
    for total in totals:
        purity += purity_term(total, criterion)
    return Parent(
        class_starts=work.stack.class_starts[top][: node.n_classes],
        totals=totals,
        weight=node.weight,
        n_rows=node.end - node.start,
        purity=purity,
        impurity=impurity(node.weight, purity, criterion),
    )


@hot_kernel
def _forget(best: np.record) -> None:
    """Reset the best split to none."""
    best.feature = -1
    best.gain = -np.inf
    best.n_scored = 0


@hot_kernel
def _draw(work: Workspace, data: BinnedRows, start: int, count: int, pool_end: int) -> int:
    """Move `count` random features to `pool[start:]`, and return where they end.

    Features that are mostly in bin 0 come first, so that they can share a pass over the rows.
    """
    pool = work.pool
    others = start
    for at in range(start, start + count):
        _swap(pool, at, at + random_below(work.scratch.random, pool_end - at))
        if data.is_sparse:
            prefetch(data.rows, data.starts[pool[np.uint64(at)]])
        else:
            lowest = data.mostly_lowest[pool[np.uint64(at)]]
            _swap(pool, at, at + (others - at) * lowest)
            others += lowest
    return start + count


@hot_kernel
def _lanes_from(data: BinnedRows, features: np.ndarray) -> int:
    """Return how many of the first features can be counted in one pass over the rows."""
    lanes = 1
    most = 1 if data.is_sparse else min(len(features), LANES)
    while lanes < most and data.mostly_lowest[features[lanes]] == data.mostly_lowest[features[0]]:
        lanes += 1
    return lanes


@hot_kernel
def _draws_from_pool(random: np.ndarray, pool_size: int, n_features: int, rules: GrowthRules) -> int:
    """Simulate `max_features` draws from all features, and return how many fall in the pool."""
    if pool_size == n_features:
        return rules.max_features
    hits = 0
    for draw in range(rules.max_features):
        hits += random_below(random, n_features - draw) < pool_size - hits
    return hits


@hot_kernel
def _try_features(
    work: Workspace,
    data: BinnedRows,
    node: np.record,
    first: int,
    end: int,
    parent: Parent,
    rules: GrowthRules,
) -> None:
    """Score `pool[first:end]`. A constant feature leaves the pool, for the node's descendants too."""
    scratch = work.scratch
    best = work.best[0]
    features = work.pool[first:end]
    samples = work.samples[node.start : node.end]
    lowest = data.mostly_lowest[features[0]]
    columns = columns_of(data, features, node.by_row)
    if data.is_sparse:
        samples = work.picked[: pick_stored(work, data, features[0], node)]
    elif lowest:
        samples = work.picked[: pick_above_lowest(work, columns, samples)]
    if len(samples) == 0:
        for at in range(first, end):
            _drop(work.pool, at, node)
        return

    may_chain = (lowest or not data.is_sparse) and not is_plain_pair(parent, rules)
    chained = may_chain and _chains_pay(data, features, len(samples), len(parent.class_starts))
    fill(scratch.histograms, columns, samples, chained)
    if len(samples) < parent.n_rows:
        # A sweep never reads its first slot, so for bin 0 it is enough to know that it has rows.
        for at in range(len(features) if lowest else 0):
            scratch.histograms.occupied[at * N_BINS] = 1
        if not lowest:
            add_zeros(scratch.histograms, data.zero_bins[features[0]], samples, parent)

    for at in range(first, end):
        feature = work.pool[at]
        to_beat = -np.inf if rules.criterion == GAIN_RATIO else best.gain
        slots = scratch.slots[: list_occupied(scratch.histograms, at - first, scratch.slots)]
        if len(slots) == 1:
            _drop(work.pool, at, node)
        elif to_beat < parent.impurity - _ROUNDING:
            lane = Lane(slots, data.categorical[feature], chained, samples)
            cut = cut_feature(scratch, lane, parent, rules, to_beat)
            if cut.gain > best.gain:
                _keep(best, feature, cut, slots)
            if rules.criterion == GAIN_RATIO and cut.n_left:
                _note_ratio(work.scores[best.n_scored], feature, cut, parent.weight)
                best.n_scored += 1
        wipe(scratch.histograms, slots, parent.class_starts, chained)


@hot_kernel
def _chains_pay(data: BinnedRows, features: np.ndarray, n_samples: int, n_classes: int) -> bool:
    """Return whether there are so few samples, for the bins and classes, that chains are faster than sums."""
    n_edges = 0
    any_categorical = False
    for feature in features:
        n_edges += data.edge_starts[feature + 1] - data.edge_starts[feature]
        any_categorical |= data.categorical[feature]
    n_counts = (n_edges / len(features) + 1) * n_classes
    return n_samples <= min(n_counts * _ROWS_PER_COUNT, LONGEST_CHAIN) and not any_categorical


@hot_kernel
def _keep(best: np.record, feature: int, cut: Cut, slots: np.ndarray) -> None:
    """Make this cut the best split so far."""
    best.feature = feature
    best.gain = cut.gain
    best.left_weight = cut.left_weight
    best.n_bins = len(slots)
    best.n_left = cut.n_left
    for position in range(len(slots)):
        best.bins[position] = slots[position] % N_BINS


@hot_kernel
def _note_ratio(score: np.record, feature: int, cut: Cut, weight: float) -> None:
    """Record a feature's gain and gain ratio in `score`."""
    score.feature = feature
    score.gain = cut.gain
    score.ratio = gain_ratio(cut.gain, cut.left_weight, weight - cut.left_weight)


@hot_kernel
def _best_by_ratio(scores: np.ndarray) -> int:
    """Return C4.5's choice: the feature of the best gain ratio, among those with at least the mean gain."""
    mean_gain = 0.0
    for at in range(len(scores)):
        mean_gain += scores[at].gain / len(scores)
    chosen = scores[0].feature
    best_ratio = -np.inf
    for at in range(len(scores)):
        if scores[at].gain >= mean_gain - _ROUNDING and scores[at].ratio > best_ratio:
            chosen = scores[at].feature
            best_ratio = scores[at].ratio
    return chosen


@hot_kernel
def _drop(pool: np.ndarray, at: int, node: np.record) -> None:
    """Remove a constant feature from the node's pool."""
    _swap(pool, at, node.pool_start)
    node.pool_start += 1


@hot_kernel
def _swap(pool: np.ndarray, one: int, other: int) -> None:
    first = np.uint64(one)
    second = np.uint64(other)
    pool[first], pool[second] = pool[second], pool[first]
