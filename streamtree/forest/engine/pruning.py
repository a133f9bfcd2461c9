"""Cutting grown trees back to a number of leaves."""

import heapq
from dataclasses import replace

import numpy as np

from streamtree.forest.engine.importances import impurity_decreases
from streamtree.forest.engine.trees import Trees, as_exact_shares
from streamtree.tree.nodes import CATEGORICAL, LEAF, Nodes


def prune(trees: Trees, most_leaves: int) -> Trees:
    """Cut each tree back to `most_leaves` leaves, keeping the splits that best-first growth would make."""
    return Trees.join(_pruned_tree(trees.take([tree]), most_leaves) for tree in range(len(trees)))


def _pruned_tree(tree: Trees, most_leaves: int) -> Trees:
    """Prune a forest of one tree, and renumber the nodes that are left."""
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
    """Return up to `most` splits, chosen best first by the impurity that they remove.

    A split becomes a candidate once its parent has been chosen.
    """
    inner, decreases = impurity_decreases(tree.nodes, 0, class_weights, tree.impurity_criterion)
    decrease_at = np.zeros(len(class_weights))
    decrease_at[inner] = decreases
    candidates = [(-decrease_at[0], 0)] if len(inner) else []
    taken: list[int] = []
    while candidates and len(taken) < most:
        _, node = heapq.heappop(candidates)
        taken.append(node)
        left = int(tree.nodes.child[node])
        for child in (left, left + 1):
            if tree.nodes.feature[child] != LEAF:
                heapq.heappush(candidates, (-decrease_at[child], child))
    return np.array(taken, np.int64)


def _without_unused_sets(nodes: Nodes) -> Nodes:
    """Drop the category sets that no node uses. The nodes' thresholds are updated in place."""
    words: list[int] = []
    for node in np.flatnonzero(nodes.rule & CATEGORICAL):
        start = int(nodes.threshold[node])
        nodes.threshold[node] = len(words)
        words += nodes.category_sets[start : start + 1 + int(nodes.category_sets[start])].tolist()
    return nodes._replace(category_sets=np.array(words, np.uint32))
