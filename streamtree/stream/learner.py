"""One learner on one stream: it runs the compiled pass, and edits the tree whenever that pauses."""

import numpy as np

from streamtree.stream.drift import DROP, SPROUT
from streamtree.stream.growing import GrowingTree
from streamtree.stream.passes import ADAPT, CHECK_FOR_SPLIT, COUNT, PAUSE, WATCH, learn_rows
from streamtree.stream.splitting import check_leaf


def duties_of(tree: GrowingTree) -> int:
    return COUNT | ADAPT | PAUSE | WATCH * tree.settings.adaptive


def predict_then_learn(
    tree: GrowingTree, X: np.ndarray, y: np.ndarray, weights: np.ndarray, tie_ranks: np.ndarray
) -> np.ndarray:
    """Learn the rows in order, and return the class code that was predicted for each just before."""
    predicted, done, duties = np.empty(len(y), np.int32), 0, duties_of(tree)
    while done < len(y):
        rest = X[done:], y[done:], weights[done:], predicted[done:]
        advanced, waiting = learn_rows(tree.reader, tree.writer, *rest, duties)
        done += advanced
        attend(tree, waiting, tie_ranks)
    return predicted


def attend(tree: GrowingTree, waiting: int, tie_ranks: np.ndarray) -> None:
    entries = tree.writer.attention[:waiting].tolist()
    for node, reason in entries:
        if reason == CHECK_FOR_SPLIT:
            try_split(tree, node, tie_ranks)
    # Deepest first, since a swap frees the nodes below it.
    for node, reason in reversed(entries):
        if reason == SPROUT and tree.has_room(node):
            tree.sprout(node, np.zeros(tree.predictors.shape[1]), np.zeros(len(tie_ranks)))
        elif reason in (SPROUT, DROP):
            tree.drop(node)
        elif reason != CHECK_FOR_SPLIT:
            tree.swap(node)


def try_split(tree: GrowingTree, leaf: int, tie_ranks: np.ndarray) -> None:
    tree.weight_until_check[leaf] = tree.settings.grace_period
    if tree.has_room(leaf):
        check = check_leaf(tree.search, tree.statistics[tree.child[leaf]], tree.settings, tie_ranks)
        if check.offspring is not None:
            tree.split(leaf, check.offspring)
