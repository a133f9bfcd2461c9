"""Checks on stored trees. Kernels do not check bounds, so whatever they will index with is checked here."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamtree._errors import InputError
from streamtree.tree.nodes import CATEGORICAL, LEAF, MISSING_LEFT, Nodes


def require(holds: Any, fault: str) -> None:
    """Raise an InputError that calls the stored model damaged, and names `fault`, unless `holds` is true."""
    if not holds:
        raise InputError(f"the stored model is damaged ({fault})")


def require_array(value: Any, name: str, dtype: DTypeLike, *shape: int | None) -> np.ndarray:
    """Return `value` after checking that it is an array of this type and shape. None allows any length."""
    require(
        isinstance(value, np.ndarray) and value.dtype == dtype, f"{name} is not an array of {np.dtype(dtype)}"
    )
    fits = value.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, value.shape, strict=True))
    require(fits, f"{name} has the wrong shape")
    return value


def check_nodes(nodes: Nodes, roots: np.ndarray, n_features: int) -> None:
    """Make sure that the nodes form trees, which lie one after another with parents before children."""
    n_nodes = len(require_array(nodes.feature, "feature", np.int32, None))
    wide = getattr(nodes.threshold, "dtype", None) == np.float64
    require_array(nodes.threshold, "threshold", np.float64 if wide else np.float32, n_nodes)
    require_array(nodes.rule, "rule", np.uint8, n_nodes)
    require_array(nodes.child, "child", np.int32, n_nodes)
    require_array(nodes.category_sets, "category_sets", np.uint32, None)
    ends = np.append(require_array(roots, "roots", np.int32, None), n_nodes).astype(np.int64)
    require(len(roots) and roots[0] == 0 and (np.diff(ends) > 0).all(), "the roots are out of order")
    require(
        nodes.feature.min() >= LEAF and nodes.feature.max() < n_features, "a node tests an unknown feature"
    )
    require(nodes.rule.max() <= MISSING_LEFT | CATEGORICAL, "a node has an unknown rule")
    for root, end in pairwise(ends.tolist()):
        _check_tree(nodes, root, end)
    _check_category_sets(nodes)


def _check_tree(nodes: Nodes, root: int, end: int) -> None:
    """Check that the nodes after the root are pairs of siblings, each with one parent that lies before it."""
    parents = root + np.flatnonzero(nodes.feature[root:end] != LEAF)
    left_children = nodes.child[parents]
    in_pairs = (end - root - 1) % 2 == 0
    one_parent_each = np.array_equal(np.sort(left_children), np.arange(root + 1, end, 2))
    require(in_pairs and one_parent_each and (left_children > parents).all(), "the nodes form no tree")


def _check_category_sets(nodes: Nodes) -> None:
    """Check that each categorical node's set lies wholly inside `category_sets`."""
    sets = nodes.category_sets
    starts = nodes.threshold[(nodes.rule & CATEGORICAL) != 0].astype(np.float64)
    require(((starts >= 0) & (starts < len(sets))).all(), "a set of categories is out of range")
    firsts = starts.astype(np.int64)
    require((firsts + sets[firsts] < len(sets)).all(), "a set of categories is cut short")
