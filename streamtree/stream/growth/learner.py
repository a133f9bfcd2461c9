"""One learner on one stream: it runs the compiled pass, and edits the tree whenever that pauses."""

import math

import numpy as np

from streamtree._kernel import lean_kernel
from streamtree.stream.drift.detection import DROP, SPROUT, SWAP
from streamtree.stream.growth.by_target import by_target
from streamtree.stream.growth.passes import (
    ADAPT,
    CHECK_FOR_SPLIT,
    COUNT,
    MONITOR,
    NODE,
    PAUSE,
    REASON,
    REFIT,
    REFIT_LEAF,
    REVIEW,
    ROUTED,
    LearningArrays,
    PredictionArrays,
    for_each_kind,
    learn_pass,
)
from streamtree.stream.growth.split_rule import Bound, check_leaf, may_split
from streamtree.stream.growth.split_search import Search, drawing_by
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.leaves.refitting import FitScratch, refit, refit_classes, refit_numbers
from streamtree.stream.leaves.summaries import hand_down, refitted


def full_mode(tree: GrowingTree) -> int:
    """The mode of a pass in which a tree learns and grows by itself."""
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
    `probabilities`, if given, gets those of each prediction. `leaves` are the rows', if those are known.
    """
    if mode is None:
        mode = full_mode(tree)
    settings = tree.settings
    # The quick check knows no class weights. With them, an infinite tau makes it pass every leaf on.
    tau = float(settings.tau) if settings.class_weight is None else math.inf
    bound = Bound(settings.criterion, float(settings.delta), tau)
    grace_period = float(settings.grace_period)
    learn = _learn_numbers if tree.layout.regression else _learn_classes
    predicted = np.empty(len(y), y.dtype)
    if leaves is not None:
        mode |= ROUTED
        predicted[:] = leaves
    adaptive = settings.adaptive or None
    done = 0
    while done < len(y):
        n_rows, n_pending = learn[adaptive](
            tree.prediction_arrays,
            tree.learning_arrays,
            X[done:],
            y[done:],
            weights[done:],
            predicted[done:],
            probabilities[done:],
            mode,
            adaptive,
            drawing_by(tree.search, tie_ranks),
            bound,
            grace_period,
            tree.inherited,
            tree.fit_scratch,
        )
        done += n_rows
        tree.n_rows += n_rows
        if n_pending:
            handle_pending(tree, n_pending, tie_ranks)
    return predicted


@lean_kernel
def _learn_until_due(
    arrays: PredictionArrays,
    learning: LearningArrays,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    probabilities: np.ndarray,
    mode: int,
    adaptive: bool | None,
    search: Search,
    bound: Bound,
    grace_period: float,
    inherited: np.ndarray,
    scratch: FitScratch,
) -> tuple[int, int]:
    """`learn_pass`, but it returns to Python only where the tree's shape may change, or for a review."""
    done = 0
    while True:
        n_rows, n_pending = learn_pass(
            arrays,
            learning,
            X[done:],
            y[done:],
            weights[done:],
            out[done:],
            probabilities[done:],
            mode,
            adaptive,
        )
        done += n_rows
        n_left = 0
        for entry in range(n_pending):
            node = learning.pending[entry, NODE]
            reason = learning.pending[entry, REASON]
            slot = arrays.nodes.child[node]
            if reason == REFIT_LEAF:
                leaf = (learning.statistics[slot], arrays.predictors[slot], inherited[slot])
                _refit_leaf(y, arrays.layout, leaf, scratch)
            elif reason == CHECK_FOR_SPLIT and not may_split(y, search, learning.statistics[slot], bound):
                learning.weight_until_check[node] = grace_period
            else:
                learning.pending[n_left, NODE] = node
                learning.pending[n_left, REASON] = reason
                n_left += 1
        if n_left or done == len(y):
            return done, n_left


_refit_leaf = by_target(
    lambda y, layout, leaf, scratch: refit_classes(layout, leaf[0], leaf[1], leaf[2], scratch),
    lambda y, layout, leaf, scratch: refit_numbers(layout, leaf[0], leaf[1], leaf[2], scratch),
)
# It is compiled once for class codes and once for numbers.
_learn_classes = for_each_kind(_learn_until_due)
_learn_numbers = for_each_kind(_learn_until_due)


def handle_pending(tree: GrowingTree, n_pending: int, tie_ranks: np.ndarray) -> None:
    """Do what a pass paused for: refit leaves and attempt splits, act on verdicts on drift, and review."""
    pending = tree.learning_arrays.pending[:n_pending].tolist()
    for node, reason in pending:
        if reason == REFIT_LEAF:
            slot = tree.child.item(node)
            refit(tree.layout, tree.statistics[slot], tree.predictors[slot], tree.inherited[slot])
        elif reason == CHECK_FOR_SPLIT:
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
                tree.retired[:] = 0.0  # those rows are of a concept that has gone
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
    offspring = check_leaf(tree.search, statistics, tree.settings, tie_ranks, tree.class_factors).offspring
    if offspring is None:
        return
    parent = refitted(tree.layout, statistics, tree.predictors[slot], tree.inherited[slot])
    for child in offspring.predictors:
        hand_down(tree.layout, parent, child)
    tree.retire(tree.linear_sums_at(leaf))
    tree.split(leaf, offspring)
    if leaf == 0:
        tree.review()
