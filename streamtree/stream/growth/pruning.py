"""Keeping a tree within `max_size` when new labels or features make every leaf larger."""

import heapq

from streamtree.stream.growth.shape import most_leaves
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.counting.statistics import add_scaled
from streamtree.stream.leaves.layout import LeafLayout
from streamtree.stream.leaves.numbers import summaries as regression_summaries
from streamtree.stream.leaves.predicting.summaries import combined, refitted


def prune_to_fit(tree: GrowingTree, layout: LeafLayout) -> None:
    """Shrink a tree until its leaves would fit in `max_size` with this layout.

    Spare slots go first, then alternatives, and then the least important *twigs*: splits whose children are
    both leaves.
    """
    most = most_leaves(layout, tree.settings)
    if len(tree.statistics) <= most:
        return
    if tree.n_slots > most:
        for node in list(tree.walk()):
            tree.drop(node)
    # Keyed by the left child.
    parents = {tree.child.item(node): node for node in tree.walk() if not tree.is_leaf(node)}
    twigs = [
        (tree.importance[node], rank, node)
        for rank, node in enumerate(parents.values())
        if _is_twig(tree, node)
    ]
    heapq.heapify(twigs)
    while tree.n_slots > most:
        _, rank, node = heapq.heappop(twigs)
        _join_children(tree, node)
        # A left child has an even number, and its sibling the next.
        parent = parents.get(node - node % 2)
        if parent is not None and _is_twig(tree, parent):
            heapq.heappush(twigs, (tree.importance[parent], rank, parent))
    tree.release_spare_slots()


def _is_twig(tree: GrowingTree, node: int) -> bool:
    """Return whether both of a branch's children are leaves."""
    left = tree.child.item(node)
    return tree.is_leaf(left) and tree.is_leaf(left + 1)


def _join_children(tree: GrowingTree, node: int) -> None:
    """Turn a twig into a leaf that knows what its two children knew."""
    left = tree.child[node]
    kept = tree.child[left]
    gone = tree.child[left + 1]
    add_scaled(tree.layout, tree.statistics[kept], tree.statistics[gone], 1.0)
    for predictors in tree.predictors, tree.inherited:
        if tree.layout.regression:
            predictors[kept] = regression_summaries.combined(tree.layout, predictors[kept], predictors[gone])
        else:
            predictors[kept] = combined(tree.layout, (predictors[kept], 1), (predictors[gone], 1))
    refitted(tree.layout, tree.statistics[kept], tree.predictors[kept], tree.inherited[kept])
    tree.collapse(node)
