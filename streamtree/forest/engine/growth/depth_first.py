"""Growing trees depth first, into flat nodes."""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel, lean_kernel
from streamtree.forest.engine.bins import MISSING_BIN, N_BINS, RARE_BIN, BinnedRows
from streamtree.forest.engine.growth.bagging import Bagging, draw_bag, random_below
from streamtree.forest.engine.growth.histograms import CLASS_STRIDE, fetch_ahead, is_scattered
from streamtree.forest.engine.growth.sparse import mark_sides
from streamtree.forest.engine.growth.split_search import find_split
from streamtree.forest.engine.growth.workspace import GrowthRules, Workspace
from streamtree.tree.nodes import CATEGORICAL, LEAF, MISSING_LEFT, Nodes

_FAR_APART = 10  # a node with under one row in so many reads the data in row order

# How much of each buffer is filled: nodes, words of category sets, mixed leaves, and their shares.
USED = np.dtype(
    [("nodes", np.int64), ("words", np.int64), ("mixed", np.int64), ("shares", np.int64)], align=True
)
# One class's share of one mixed leaf.
SHARE = np.dtype([("leaf", np.int32), ("label", np.int32), ("share", np.float64)], align=True)


class TreeBuffers(NamedTuple):
    """The output buffers. They are laid out as in `Trees`, but list the mixed leaves' shares one by one."""

    nodes: Nodes
    roots: np.ndarray  # int32
    shares: np.ndarray  # SHARE
    used: np.ndarray  # one USED


@lean_kernel
def grow_trees(
    work: Workspace,
    data: BinnedRows,
    bagging: Bagging,
    numbers: np.ndarray,
    rules: GrowthRules,
    out: TreeBuffers,
) -> None:
    """Grow the trees that have these numbers in their forest, and append them to `out`.

    A tree starts as a root on the stack, holding its whole bag. The top node becomes a leaf if it is pure,
    too deep or too small, or has no split. Otherwise its two children take its place.
    """
    used = out.used[0]
    for tree in range(len(numbers)):
        draw_bag(bagging, numbers[tree], work.scratch.random, work.bag)
        if rules.balance_bags:
            _balance(work)
        out.roots[tree] = used.nodes
        _push_root(work, data, used.nodes)
        used.nodes += 1
        n_waiting = 1
        while n_waiting:
            top = n_waiting - 1
            node = work.stack.nodes[top]
            if data.has_row_copy and not node.by_row and (node.end - node.start) * _FAR_APART < data.n_rows:
                _point_into_row_copy(work.samples, node, data.n_features)
            may_split = node.depth < rules.max_depth and node.end - node.start >= rules.min_samples_split
            if node.n_classes > 1 and may_split and find_split(work, data, top, rules):
                _write_split(work, data, node, rules.random_splits, out)
                _divide(work, data, top, used.nodes)
                used.nodes += 2
                n_waiting += 1
            else:
                _write_leaf(work, top, out)
                n_waiting -= 1


@hot_kernel
def _balance(work: Workspace) -> None:
    """Reweight the bag so that each class has the same weight, and the total stays about the same."""
    bag = work.bag
    labels = work.labels
    tally = work.tally
    total = n_classes = 0.0
    for row in range(len(bag)):
        n_classes += bag[row] > 0 and tally[labels[row]] == 0
        tally[labels[row]] += bag[row]
        total += bag[row]
    for row in range(len(bag)):
        if bag[row]:
            # Multiples of a power of two add up without rounding.
            bag[row] *= np.ceil(total / n_classes / tally[labels[row]] * 2.0**16) / 2.0**16
    for label in range(len(tally)):
        tally[label] = 0.0


@hot_kernel
def _push_root(work: Workspace, data: BinnedRows, index: int) -> None:
    """Put a root that holds the whole bag on the stack."""
    count = 0
    for row in range(data.n_rows):
        sample = work.samples[np.uint64(count)]
        sample.row = row
        sample.class_start = work.labels[row] * CLASS_STRIDE
        sample.weight = work.bag[row]
        work.tally[work.labels[row]] += work.bag[row]
        count += work.bag[row] > 0
    for row in range(len(work.sparse.owners)):
        work.sparse.owners[row] = work.bag[row] > 0
    for feature in range(data.n_features):
        work.pool[feature] = feature

    root = work.stack.nodes[0]
    root.index = index
    root.start = 0
    root.end = count
    root.depth = 0
    root.owner = 1
    root.by_row = 0
    root.pool_start = 0
    root.pool_end = data.n_features
    root.n_classes = 0
    root.weight = 0.0
    for label in range(len(work.tally)):
        _add_class(work, 0, label * CLASS_STRIDE, work.tally[label])
        work.tally[label] = 0.0


@hot_kernel
def _point_into_row_copy(samples: np.ndarray, node: np.record, n_features: int) -> None:
    """Make the node and its descendants read their bins from the copy that is in row order."""
    for at in range(node.start, node.end):
        samples[at].row *= n_features
    node.by_row = 1


@hot_kernel
def _add_class(work: Workspace, at: int, class_start: int, weight: float) -> None:
    """Add a class to the list of the node at stack position `at`, unless its weight there is 0."""
    node = work.stack.nodes[at]
    work.stack.class_starts[at, node.n_classes] = class_start
    work.stack.totals[at, node.n_classes] = weight
    node.n_classes += weight > 0
    node.weight += weight


@hot_kernel
def _write_leaf(work: Workspace, top: int, out: TreeBuffers) -> None:
    """Write the stack's top node as a leaf, in the form that `Trees` describes."""
    node = work.stack.nodes[top]
    used = out.used[0]
    nodes = out.nodes
    nodes.feature[node.index] = LEAF
    nodes.threshold[node.index] = node.weight
    nodes.rule[node.index] = 0
    if node.n_classes == 1:
        nodes.child[node.index] = work.stack.class_starts[top, 0] // CLASS_STRIDE
        return
    n_classes = len(work.tally)
    nodes.child[node.index] = n_classes + used.mixed
    for k in range(node.n_classes):
        entry = out.shares[used.shares + k]
        entry.leaf = used.mixed
        entry.label = work.stack.class_starts[top, k] // CLASS_STRIDE
        entry.share = work.stack.totals[top, k] / node.weight
    used.mixed += 1
    used.shares += node.n_classes


@hot_kernel
def _write_split(
    work: Workspace, data: BinnedRows, node: np.record, at_random: bool, out: TreeBuffers
) -> None:
    """Write the best split to the node, and each bin's side to `work.goes_left`.

    Missing values and categories that the node never saw go to the heavier side.
    """
    best = work.best[0]
    sides = work.goes_left
    nodes = out.nodes
    categorical = data.categorical[best.feature]
    left_is_heavier = 2 * best.left_weight > node.weight
    # A category outside the node's set goes right, so that must be the side of the rare ones, or the heavier.
    flip = categorical and left_is_heavier
    for position in range(best.n_bins if categorical else 0):
        if best.bins[position] == RARE_BIN:
            flip = position < best.n_left
    if flip:
        best.left_weight = node.weight - best.left_weight
    sides[MISSING_BIN] = left_is_heavier != flip
    for position in range(best.n_bins):
        sides[best.bins[position]] = (position < best.n_left) != flip

    if categorical:
        threshold = _write_categories(best, sides, out)
    elif best.bins[best.n_left] == MISSING_BIN:
        threshold = np.inf  # separates the missing values from all others
    else:
        # Any edge between the two sides' nearest bins would do. Take the middle one, or a random one.
        low = best.bins[best.n_left - 1]
        gap = best.bins[best.n_left] - best.bins[best.n_left - 1]
        offset = random_below(work.scratch.random, gap) if at_random else (gap - 1) // 2
        threshold = data.edges[data.edge_starts[best.feature] + low + np.int64(offset)]
    nodes.feature[node.index] = best.feature
    nodes.threshold[node.index] = threshold
    nodes.rule[node.index] = CATEGORICAL * categorical + MISSING_LEFT * sides[MISSING_BIN]
    nodes.child[node.index] = out.used[0].nodes


@hot_kernel
def _write_categories(best: np.record, sides: np.ndarray, out: TreeBuffers) -> float:
    """Append the set of categories that go left. Return where it starts, which is the node's threshold."""
    sets = out.nodes.category_sets
    start = out.used[0].words
    n_words = 0
    for position in range(best.n_bins):
        code = best.bins[position]
        if code < RARE_BIN and sides[code]:
            sets[start + 1 + (code >> 5)] |= 1 << (code & 31)
            n_words = max(n_words, (code >> 5) + 1)
    sets[start] = n_words
    out.used[0].words += 1 + n_words
    return float(start)


@hot_kernel
def _divide(work: Workspace, data: BinnedRows, top: int, left_index: int) -> None:
    """Replace the top node with its heavier child, and put the lighter above it."""
    stack = work.stack
    samples = work.samples
    heavier = stack.nodes[top]
    start, middle, end = _partition(work, data, heavier)
    left_is_lighter = 2 * work.best[0].left_weight < heavier.weight
    n_classes = heavier.n_classes

    heavier.depth += 1
    heavier.n_classes = 0
    heavier.weight = 0.0
    lighter = stack.nodes[top + 1]
    lighter.depth = heavier.depth
    lighter.n_classes = 0
    lighter.weight = 0.0
    lighter.pool_start = heavier.pool_start
    lighter.pool_end = heavier.pool_end
    lighter.by_row = heavier.by_row

    left_at = top + left_is_lighter
    right_at = top + 1 - left_is_lighter
    left = stack.nodes[left_at]
    right = stack.nodes[right_at]
    left.index = left_index
    left.start = start
    left.end = middle
    right.index = left_index + 1
    right.start = middle
    right.end = end

    # Only the lighter child is counted. Weights add up without rounding, so the rest is the heavier's.
    lighter.owner = lighter.index + 1
    for at in range(np.uint64(lighter.start), np.uint64(lighter.end)):
        work.tally[samples[at].class_start // np.uint32(CLASS_STRIDE)] += samples[at].weight
        if data.is_sparse:
            work.sparse.owners[samples[at].row] = lighter.owner
    for k in range(n_classes):
        class_start = stack.class_starts[top, k]
        total = stack.totals[top, k]
        label = class_start // np.uint32(CLASS_STRIDE)
        _add_class(work, top + 1, class_start, work.tally[label])
        _add_class(work, top, class_start, total - work.tally[label])
        work.tally[label] = 0.0


@hot_kernel
def _partition(work: Workspace, data: BinnedRows, node: np.record) -> tuple[int, int, int]:
    """Copy the node's rows to the other half of the samples: left rows to the front, right rows to the back.

    Return where the left child's rows start, where the right child's start, and where those end.
    """
    samples = work.samples
    sides = work.goes_left
    feature = work.best[0].feature
    if data.is_sparse:
        mark_sides(work, data, feature, samples[node.start : node.end], node.owner)
    half = len(samples) // 2
    start = node.start + (half if node.start < half else -half)
    end = start + node.end - node.start
    low = start
    high = end - 1
    column = data.starts[data.n_features * node.by_row + feature]
    own = samples[node.start : node.end]
    scattered = is_scattered(data, node.by_row)
    for at in range(len(own)):
        if scattered:
            fetch_ahead(data.bins, column, own, at)
        row = own[at].row
        class_start = own[at].class_start
        weight = own[at].weight
        left = sides[N_BINS + row] if data.is_sparse else sides[data.bins[column + row]]
        target = high + ((low - high) & -np.int64(left))  # low if left, else high
        moved = samples[np.uint64(target)]
        moved.row = row
        moved.class_start = class_start
        moved.weight = weight
        low += left
        high += left - 1
    return start, low, end
