"""Keeping a tree within `max_size` when new labels or features make every leaf larger."""

import heapq

from streamtree.stream.growth.tree import GrowingTree, most_leaves
from streamtree.stream.leaves.layout import LeafLayout
from streamtree.stream.leaves.statistics import add_scaled
from streamtree.stream.leaves.summaries import combined


def prune_to_fit(tree: GrowingTree, layout: LeafLayout) -> None:
    """Give up spare room, then alternatives, and then the least useful splits, until `layout` would fit."""
    most = most_leaves(layout, tree.settings)
    if len(tree.statistics) <= most:
        return
    if tree.n_slots > most:
        for node in list(tree.walk()):
            tree.drop(node)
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
        if node and _is_twig(tree, parent := parents[node & ~1]):
            heapq.heappush(twigs, (tree.importance[parent], rank, parent))
    tree.release_spare_slots()


def _is_twig(tree: GrowingTree, node: int) -> bool:
    left = tree.child.item(node)
    return tree.is_leaf(left) and tree.is_leaf(left + 1)


def _join_children(tree: GrowingTree, node: int) -> None:
    kept, gone = tree.child[tree.child[node] : tree.child[node] + 2]
    add_scaled(tree.layout, tree.statistics[kept], tree.statistics[gone], 1.0)
    for predictors in tree.predictors, tree.inherited:
        predictors[kept] = combined(tree.layout, (predictors[kept], 1), (predictors[gone], 1))
    tree.collapse(node)
