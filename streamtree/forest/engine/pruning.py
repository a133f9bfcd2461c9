"""Cutting grown trees back to a number of leaves."""

import heapq
from dataclasses import replace

import numpy as np

from streamtree.forest.engine.importances import impurity_decreases
from streamtree.forest.engine.trees import Trees, as_exact_shares
from streamtree.tree.nodes import CATEGORICAL, LEAF, Nodes


def prune(trees: Trees, most_leaves: int) -> Trees:
    """The trees that best-first growth would have given: each keeps its most useful splits, from the root."""
    return Trees.join(_pruned_tree(trees.take([tree]), most_leaves) for tree in range(len(trees)))


def _pruned_tree(tree: Trees, most_leaves: int) -> Trees:
    old = tree.nodes
    class_weights = tree.class_weights(0)
    splits = _best_splits(tree, class_weights, most_leaves - 1)
    kept = np.sort(np.concatenate([[0], old.child[splits], old.child[splits] + 1]))
    is_split = np.isin(kept, splits)

    weights = class_weights[kept]
    is_mixed = ~is_split & (np.count_nonzero(weights, axis=1) > 1)
    child = weights.argmax(axis=1).astype(np.int32)
    child[is_mixed] = tree.n_classes + np.arange(is_mixed.sum())
    child[is_split] = np.searchsorted(kept, old.child[kept[is_split]])
    totals = weights.sum(axis=1)
    nodes = Nodes(
        feature=np.where(is_split, old.feature[kept], LEAF),
        threshold=np.where(is_split, old.threshold[kept], totals).astype(old.threshold.dtype),
        rule=old.rule[kept] * is_split,
        child=child,
        category_sets=old.category_sets,
    )
    mixed = as_exact_shares(weights[is_mixed] / totals[is_mixed, None])
    return replace(tree, nodes=_without_unused_sets(nodes), mixed=mixed)


def _best_splits(tree: Trees, class_weights: np.ndarray, most: int) -> np.ndarray:
    """Again and again, of the splits within reach, take the one that removes the most impurity."""
    inner, decreases = impurity_decreases(tree.nodes, 0, class_weights, tree.impurity_criterion)
    decrease_at = np.zeros(len(class_weights))
    decrease_at[inner] = decreases
    within_reach = [(-decrease_at[0], 0)] if len(inner) else []
    taken: list[int] = []
    while within_reach and len(taken) < most:
        _, node = heapq.heappop(within_reach)
        taken.append(node)
        left = int(tree.nodes.child[node])
        for child in (left, left + 1):
            if tree.nodes.feature[child] != LEAF:
                heapq.heappush(within_reach, (-decrease_at[child], child))
    return np.array(taken, np.int64)


def _without_unused_sets(nodes: Nodes) -> Nodes:
    """The nodes with only their own sets of categories. Their thresholds are rewritten in place."""
    words: list[int] = []
    for node in np.flatnonzero(nodes.rule & CATEGORICAL):
        start = int(nodes.threshold[node])
        nodes.threshold[node] = len(words)
        words += nodes.category_sets[start : start + 1 + int(nodes.category_sets[start])].tolist()
    return nodes._replace(category_sets=np.array(words, np.uint32))
