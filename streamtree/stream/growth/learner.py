"""One learner on one stream: it runs the compiled pass, and edits the tree whenever that pauses."""

from typing import NamedTuple

import numpy as np

from streamtree._kernel import fixed_types, lean_kernel
from streamtree.stream.drift.detection import DROP, SPROUT
from streamtree.stream.growth.passes import (
    ADAPT,
    CHECK_FOR_SPLIT,
    COUNT,
    MONITOR,
    PAUSE,
    LearningArrays,
    PredictionArrays,
    learn_pass,
)
from streamtree.stream.growth.split_rule import check_leaf, evidence_needed
from streamtree.stream.growth.split_search import Search, count_present, scaled_gap, search_leaf
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.predictor import total_of


class _Schedule(NamedTuple):
    grace_period: float
    tau: float
    least_evidence: float
    mode: int


def full_mode(tree: GrowingTree) -> int:
    return COUNT | ADAPT | PAUSE | MONITOR * tree.settings.adaptive


def predict_then_learn(
    tree: GrowingTree,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    tie_ranks: np.ndarray,
    mode: int | None = None,
) -> np.ndarray:
    """Learn the rows in order, and return the class code that was predicted for each just before."""
    predicted, done = np.empty(len(y), np.int32), 0
    mode, settings = full_mode(tree) if mode is None else mode, tree.settings
    schedule = _Schedule(
        float(settings.grace_period), float(settings.tau), evidence_needed(2, settings), mode
    )
    while done < len(y):
        rest = X[done:], y[done:], weights[done:], predicted[done:]
        advanced, waiting = _learn_until_due(
            tree.prediction_arrays, tree.learning_arrays, tree.search, schedule, *rest
        )
        done += advanced
        handle_pending(tree, waiting, tie_ranks)
    return predicted


@fixed_types
@lean_kernel
def _learn_until_due(
    reader: PredictionArrays,
    writer: LearningArrays,
    search: Search,
    schedule: _Schedule,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> tuple[int, int]:
    """`learn_rows`, but it passes over the checks that cannot meet the bound, which are nearly all."""
    done = 0
    while True:
        advanced, waiting = learn_pass(
            reader, writer, X[done:], y[done:], weights[done:], out[done:], schedule.mode
        )
        done += advanced
        if waiting != 1 or writer.pending[0, 1] != CHECK_FOR_SPLIT:
            return done, waiting
        leaf = writer.pending[0, 0]
        statistics = writer.statistics[reader.nodes.child[leaf]]
        class_weights = statistics[: reader.layout.n_classes]
        # The margin leaves a close call to `check_leaf`.
        weight = 1.001 * total_of(class_weights)
        if weight * schedule.tau**2 > schedule.least_evidence:
            return done, waiting
        best, runner_up = search_leaf(search, statistics)
        gap = scaled_gap(best - runner_up, search.criterion, count_present(class_weights))
        if weight * gap**2 > schedule.least_evidence:
            return done, waiting
        writer.weight_until_check[leaf] = schedule.grace_period


def handle_pending(tree: GrowingTree, waiting: int, tie_ranks: np.ndarray) -> None:
    entries = tree.learning_arrays.pending[:waiting].tolist()
    for node, reason in entries:
        if reason == CHECK_FOR_SPLIT:
            try_split(tree, node, tie_ranks)
    # Deepest first, since a swap frees the nodes below it.
    for node, reason in reversed(entries):
        if reason == SPROUT and tree.can_sprout(node):
            tree.sprout(node, np.zeros(tree.predictors.shape[1]), np.zeros(len(tie_ranks)))
        elif reason in (SPROUT, DROP):
            tree.drop(node)
        elif reason != CHECK_FOR_SPLIT:
            tree.swap(node)


def try_split(tree: GrowingTree, leaf: int, tie_ranks: np.ndarray) -> None:
    tree.weight_until_check[leaf] = tree.settings.grace_period
    if tree.has_room(leaf):
        check = check_leaf(tree.search, tree.statistics[tree.child.item(leaf)], tree.settings, tie_ranks)
        if check.offspring is not None:
            tree.split(leaf, check.offspring)
