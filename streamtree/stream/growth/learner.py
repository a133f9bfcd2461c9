"""The loop in which a tree learns from rows.

`learn_until_due` is compiled, and predicts and learns rows until the tree may need to change shape.
`handle_pending` then makes those edits in Python. `predict_then_learn` alternates the two until the rows are
done.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from streamtree._jit.addresses import Pinned
from streamtree._jit.intrinsics import prefetch
from streamtree._jit.kernels import fixed_types, hot_kernel, linked_kernel
from streamtree.data.task import Task
from streamtree.stream.drift.detection import DROP, SPROUT, SWAP
from streamtree.stream.growth.leaf_learning import Example, count_down, finish_counting, learn_at_leaf
from streamtree.stream.growth.passes import (
    ADAPT,
    CHECK_FOR_SPLIT,
    COUNT,
    FULL,
    MONITOR,
    PAUSE,
    REFIT,
    REVIEW,
    ROUTED,
    ROWS_AHEAD,
    LearningArrays,
    PredictionArrays,
    add_pending,
    find_leaves,
)
from streamtree.stream.growth.splits.guessing import with_guess
from streamtree.stream.growth.splits.split_rule import check_leaf
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.growth.trials import monitor_drift
from streamtree.stream.growth.upkeep import do_upkeep
from streamtree.stream.leaves.layout import Starts, starts_of, unsigned
from streamtree.stream.leaves.predicting.refitting import refit
from streamtree.stream.leaves.predicting.summaries import hand_down

# In a ROUTED pass the rows belong to many simulated nodes, whose leaves do not fit in the processor's cache.
# So the leaf of the row this far ahead is prefetched: up to this many numbers of its predictor and its bins.
_PREFETCHED_ROWS = 3
_PREFETCHED_NUMBERS = 1024
_NUMBERS_A_CACHE_LINE = 8


def full_mode(tree: GrowingTree) -> int:
    """Return the mode of a pass in which a tree learns and grows by itself."""
    return COUNT | ADAPT | REFIT | PAUSE | (MONITOR if tree.settings.adaptive else 0)


def predict_then_learn(
    tree: GrowingTree,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    tie_ranks: np.ndarray,
    mode: int | None = None,
    probabilities: np.ndarray = NO_PROBABILITIES,
    leaves: np.ndarray | None = None,
) -> np.ndarray:
    """Learn the rows in order, and return the class code or number that was predicted for each just before.

    The tree comes out the same however the rows are cut into calls. `mode` is `full_mode` by default.
    `probabilities`, if given, gets those of each prediction. `leaves` has each row's leaf, if known.
    """
    if mode is None:
        mode = full_mode(tree)
    predicted = np.empty(len(y), y.dtype)
    if leaves is not None:
        mode |= ROUTED
        predicted[:] = leaves
    adaptive = tree.settings.adaptive or None
    learn = _entry(tree.settings.task, adaptive)
    done = 0
    while done < len(y):
        n_rows, n_pending = learn(
            tree.prediction_arrays,
            tree.learning_arrays,
            tree.upkeep,
            tie_ranks,
            X[done:],
            y[done:],
            weights[done:],
            predicted[done:],
            probabilities[done:],
            mode if tree.has_room(0) else mode | FULL,
            adaptive,
        )
        done += n_rows
        tree.n_rows += n_rows
        if n_pending:
            handle_pending(tree, n_pending, tie_ranks)
    return predicted


@cache
def _entry(task: Task, adaptive: bool | None) -> Callable[..., tuple[int, int]]:
    """Return the compiled pass. Each kind of tree passes different types, and so needs its own."""
    return fixed_types(learn_until_due)


@linked_kernel
def learn_until_due(
    arrays: PredictionArrays,
    learning: LearningArrays,
    upkeep: Pinned,
    tie_ranks: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    probabilities: np.ndarray,
    mode: int,
    adaptive: bool | None,
) -> tuple[int, int]:
    """Predict and learn rows until they end, or until Python has work to do. For each row:

    1. Predict it at its leaf, into `out`, and into `probabilities` unless that is empty.
    2. Learn it there, and count down the leaf's grace period.
    3. In an adaptive tree, monitor drift along its path. An alternative there may overrule the prediction.

    `adaptive` is True or None. With None, step 3 is not even compiled, which shortens a first run's wait.
    Returns the number of rows done, and of entries in `learning.pending`.
    """
    at = starts_of(arrays.layout)
    no_shares = arrays.scratch[:0]  # a lean kernel cannot make an empty array
    for index in range(len(y)):
        if index % ROWS_AHEAD == 0 and not mode & ROUTED:
            find_leaves(arrays.nodes, X[index : index + ROWS_AHEAD], learning.leaves)
        if mode & ROUTED and index + _PREFETCHED_ROWS < len(y):
            _prefetch_leaf(arrays, learning, at, int(out[index + _PREFETCHED_ROWS]))
        for place in range(0, X.shape[1], _NUMBERS_A_CACHE_LINE):
            prefetch(X[min(index + 2 * ROWS_AHEAD, len(y) - 1)], place)
        leaf = int(out[index]) if mode & ROUTED else learning.leaves[index % ROWS_AHEAD]
        shares = probabilities[index] if len(probabilities) else no_shares
        example = Example(X[index], y[index], weights[index])

        predicted = learn_at_leaf(example, arrays, learning, at, leaf, mode, shares)
        n_pending = count_down(arrays, learning, at, leaf, example, mode, 0)
        predicted, n_pending = monitor_drift(
            adaptive, arrays, learning, at, example, predicted, mode, n_pending, shares
        )
        learning.weight_until_review[0] -= example.weight
        if mode & PAUSE and learning.weight_until_review[0] <= 0.0:
            n_pending = add_pending(learning, n_pending, 0, REVIEW)

        out[index] = predicted
        if n_pending:
            finish_counting(y, arrays, learning)
            n_pending = do_upkeep(arrays, learning, upkeep, tie_ranks, y, n_pending)
            if n_pending:
                return index + 1, n_pending
    finish_counting(y, arrays, learning)
    return len(y), 0


@hot_kernel
def _prefetch_leaf(arrays: PredictionArrays, learning: LearningArrays, at: Starts, slot: int) -> None:
    predictor = arrays.predictors[unsigned(slot)]
    statistics = learning.statistics[unsigned(slot)]
    prefetch(statistics, 0)
    for place in range(0, min(at.model + 1, _PREFETCHED_NUMBERS), _NUMBERS_A_CACHE_LINE):
        prefetch(predictor, place)
    for place in range(0, min(at.linear_sums, _PREFETCHED_NUMBERS), _NUMBERS_A_CACHE_LINE):
        prefetch(statistics, at.linear_sums - place)


def handle_pending(tree: GrowingTree, n_pending: int, tie_ranks: np.ndarray) -> None:
    """Do the work that a pass left pending: attempt splits, act on drift verdicts, and refit the trunk."""
    pending = tree.learning_arrays.pending[:n_pending].tolist()
    for node, reason in pending:
        if reason == CHECK_FOR_SPLIT:
            try_split(tree, node, tie_ranks)
    # Deepest first, since a swap frees the nodes below it.
    for node, reason in reversed(pending):
        if reason == SPROUT and tree.can_sprout(node):
            tree.sprout(node, predictor=np.zeros(tree.predictors.shape[1]), widths=np.zeros(len(tie_ranks)))
        elif reason in (SPROUT, DROP):
            tree.drop(node)
        elif reason == SWAP:
            tree.swap(node)
            if node == 0:
                tree.retired[:] = 0.0  # those rows followed the old concept
                tree.review()
    if any(reason == REVIEW for _, reason in pending):
        tree.review()


def try_split(tree: GrowingTree, leaf: int, tie_ranks: np.ndarray) -> None:
    """Split a leaf if the tree has room and the split rule agrees. Otherwise its grace period starts anew."""
    tree.weight_until_check[leaf] = tree.settings.grace_period
    if not tree.has_room(leaf):
        return
    slot = tree.child.item(leaf)
    statistics = tree.statistics[slot]
    check = check_leaf(
        tree.search, statistics, tree.settings, tie_ranks, tree.class_factors, has_split=not tree.is_leaf(0)
    )
    offspring = with_guess(check, tree, leaf, tree.search, statistics).offspring
    if offspring is None:
        return
    parent = tree.predictors[slot]
    refit(tree.layout, statistics, parent, tree.inherited[slot])
    for child in offspring.predictors:
        hand_down(tree.layout, parent, child)
    tree.retire(tree.linear_sums_at(leaf))
    tree.split(leaf, offspring)
    if leaf == 0:
        tree.review()
