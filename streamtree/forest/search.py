"""Choosing a node's split among randomly drawn features."""

import numpy as np

from streamtree.forest.bagging import random_below
from streamtree.forest.cuts import Cut, Parent, cut_feature
from streamtree.forest.sparse import fill_sparse, narrow_pool
from streamtree.forest.workspace import Rules, Workspace
from streamtree.tree.bins import N_BINS, BinnedRows
from streamtree.tree.criteria import ENTROPY, GAIN_RATIO, impurity, impurity_of, purity_term
from streamtree.tree.histograms import LANES, fill_dense, list_occupied, wipe
from streamtree.tree.steps import step


@step
def find_split(work: Workspace, data: BinnedRows, top: int, rules: Rules) -> bool:
    """Leave the split of the stack's top node in `work.best`, and say whether there is one.

    As in scikit-learn, a constant feature uses up a draw, and drawing goes on until some split is found.
    """
    node, best, pool = work.stack.nodes[top], work.best[0], work.pool
    cells, totals = work.stack.cells[top][: node.n_classes], work.stack.totals[top][: node.n_classes]
    parent = Parent(cells, totals, node.weight, node.end - node.start, impurity_of(totals, rules.criterion))
    is_sparse = data.row_stride == 0
    if is_sparse:
        narrow_pool(work, data, node, rules.max_features)

    best.feature, best.gain, best.n_scored = -1, -np.inf, 0
    wanted = _draws_from_pool(work.scan.random, node.pool_end - node.pool_start, data.n_features, rules)
    drawn, settled = node.pool_start, False
    while not settled:
        first, lanes = drawn, 1 if is_sparse else min(max(wanted, 1), LANES)
        if drawn < node.pool_end and (wanted > 0 or best.feature < 0):
            for at in range(first, first + lanes):
                _swap(pool, at, at + random_below(work.scan.random, node.pool_end - at))
            drawn, wanted = drawn + lanes, wanted - lanes
        else:
            chosen = _best_by_ratio(work.scores[: best.n_scored]) if best.n_scored else best.feature
            if chosen == best.feature:
                break
            # Only the split of most gain was kept, so gain ratio's choice is scored once more.
            first, settled = node.pool_start, True
            while pool[first] != chosen:
                first += 1
            best.feature, best.gain, best.n_scored = -1, -np.inf, 0
        _try_features(work, data, node, first, first + lanes, parent, rules)
    return best.feature >= 0 and best.gain * node.weight >= rules.min_weighted_gain


@step
def _draws_from_pool(random: np.ndarray, pool_size: int, n_features: int, rules: Rules) -> int:
    """How many of `max_features` draws from all features miss those known to be constant."""
    if pool_size == n_features:
        return rules.max_features
    hits = 0
    for draw in range(rules.max_features):
        hits += random_below(random, n_features - draw) < pool_size - hits
    return hits


@step
def _try_features(
    work: Workspace, data: BinnedRows, node: np.record, first: int, end: int, parent: Parent, rules: Rules
) -> None:
    """Score a stretch of the pool. Features found constant leave it, for the node's descendants too."""
    scan, best, samples = work.scan, work.best[0], work.samples[node.start : node.end]
    if data.row_stride:
        fill_dense(scan.histograms, data, samples, work.pool[first:end])
    elif not fill_sparse(work, data, work.pool[first], node, parent):
        _drop(work.pool, first, node)
        return

    for at in range(first, end):
        feature = work.pool[at]
        categorical = data.categorical[feature]
        n_bins = N_BINS if categorical else data.edge_starts[feature + 1] - data.edge_starts[feature] + 1
        n_slots = list_occupied(scan.histograms.sizes, at - first, n_bins, scan.slots)
        if n_slots == 1:
            _drop(work.pool, at, node)
        else:
            cut = cut_feature(scan, n_slots, categorical, parent, rules)
            if cut.gain > best.gain:
                _keep(best, feature, cut, scan.slots[:n_slots])
            if rules.criterion == GAIN_RATIO and cut.n_left:
                _note_ratio(work.scores[best.n_scored], feature, cut, parent.weight)
                best.n_scored += 1
        wipe(scan.histograms, scan.slots[:n_slots], parent.cells)


@step
def _keep(best: np.record, feature: int, cut: Cut, slots: np.ndarray) -> None:
    best.feature, best.gain, best.left_weight = feature, cut.gain, cut.left_weight
    best.n_bins, best.n_left = len(slots), cut.n_left
    for position in range(len(slots)):
        best.bins[position] = slots[position] % N_BINS


@step
def _note_ratio(score: np.ndarray, feature: int, cut: Cut, weight: float) -> None:
    sizes = purity_term(cut.left_weight, ENTROPY) + purity_term(weight - cut.left_weight, ENTROPY)
    score[0], score[1], score[2] = feature, cut.gain, cut.gain / impurity(weight, sizes, ENTROPY)


@step
def _best_by_ratio(scores: np.ndarray) -> int:
    """C4.5's choice: features are cut by gain, and the best ratio wins among those of at least mean gain."""
    mean_gain = 0.0
    for at in range(len(scores)):
        mean_gain += scores[at, 1] / len(scores)
    chosen, best_ratio = scores[0, 0], -np.inf
    for at in range(len(scores)):
        if scores[at, 1] >= mean_gain - 1e-12 and scores[at, 2] > best_ratio:
            chosen, best_ratio = scores[at, 0], scores[at, 2]
    return int(chosen)


@step
def _drop(pool: np.ndarray, at: int, node: np.record) -> None:
    _swap(pool, at, node.pool_start)
    node.pool_start += 1


@step
def _swap(pool: np.ndarray, one: int, other: int) -> None:
    pool[one], pool[other] = pool[other], pool[one]
