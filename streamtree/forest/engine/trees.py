"""Grown trees, side by side in flat arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree._threads import on_threads, spans
from streamtree.data.rows import Schema
from streamtree.forest.engine.arrays import read_only, read_only_fields
from streamtree.forest.engine.importances import impurity_decreases, sum_upwards
from streamtree.forest.engine.routing import Routes, add_votes, as_rows, find_leaves, pack
from streamtree.tree.criteria import ENTROPY, GAIN_RATIO, GINI
from streamtree.tree.frozen import FrozenTree
from streamtree.tree.leaves import ClassSharesLeaf
from streamtree.tree.nodes import CATEGORICAL, LEAF, Nodes
from streamtree.tree.validation import check_nodes, require, require_array

# Limits on a block of rows that is predicted at once.
_FEWEST_BLOCK_ROWS = 128
_BLOCK_ROWS = 4096
_BLOCK_VALUES = 1 << 19
_BLOCK_LEAVES = 1 << 20


def threshold_type(n_set_words: int) -> type:
    """Return the float type for thresholds.

    A categorical node's threshold is an index into the category sets, and float32 is exact only up to 2**24.
    """
    return np.float32 if n_set_words <= 1 << 24 else np.float64


def as_exact_shares(shares: np.ndarray) -> np.ndarray:
    """Round class shares to multiples of 2**-24, so that votes add up exactly in any order."""
    return np.round(shares * 2**24) / 2**24


def empty_nodes(n_nodes: int, threshold_dtype: type, category_sets: np.ndarray) -> Nodes:
    """Allocate uninitialised nodes."""
    return Nodes(
        feature=np.empty(n_nodes, np.int32),
        threshold=np.empty(n_nodes, threshold_dtype),
        rule=np.empty(n_nodes, np.uint8),
        child=np.empty(n_nodes, np.int32),
        category_sets=category_sets,
    )


@dataclass(eq=False, repr=False)
class Trees:
    """A forest, or any part of one, that predicts float32 rows. Its arrays are read-only.

    A node takes 13 bytes, whatever the number of classes, and the first prediction adds a packed copy of 16.

    Leaves reuse the fields of a split. A leaf's `threshold` is the weight of its training rows. Its `child`
    is its class if it is pure. If it is *mixed*, `child` is the number of classes plus its row in `mixed`.
    """

    nodes: Nodes
    roots: np.ndarray  # int32
    mixed: np.ndarray  # float32, the class shares of each mixed leaf
    numbers: np.ndarray  # int64, each tree's position in the forest as it was grown
    weights: np.ndarray  # float64, of each tree's vote
    n_features: int
    criterion: int

    def __post_init__(self) -> None:
        self.nodes = read_only_fields(self.nodes)
        self.roots = read_only(self.roots, np.int32)
        self.mixed = read_only(self.mixed, np.float32)
        self.numbers = read_only(self.numbers, np.int64)
        self.weights = read_only(self.weights, np.float64)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __len__(self) -> int:
        return len(self.roots)

    @property
    def n_classes(self) -> int:
        return self.mixed.shape[1]

    @property
    def impurity_criterion(self) -> int:
        """The impurity measure, GINI or ENTROPY. Gain ratio uses entropy."""
        return GINI if self.criterion == GINI else ENTROPY

    @cached_property
    def routes(self) -> Routes:
        """The nodes, packed for prediction."""
        return pack(self.nodes)

    @property
    def nbytes(self) -> int:
        return sum(
            array.nbytes for array in (*self.nodes, self.roots, self.mixed, self.numbers, self.weights)
        )

    @classmethod
    def join(cls, parts: Iterable["Trees"]) -> "Trees":
        """Join the parts' trees, in order, into one forest.

        Parts that the caller does not hold are freed as they are copied, so memory does not double.
        """
        waiting = list(parts)
        if len(waiting) == 1:
            return waiting[0]
        n_nodes = sum(len(part.nodes.child) for part in waiting)
        if n_nodes > np.iinfo(np.int32).max:
            raise InputError(
                "a forest holds at most 2**31 nodes; use fewer trees or a larger min_samples_leaf"
            )
        first_nodes = _starts(part.nodes.child for part in waiting)
        first_words = _starts(part.nodes.category_sets for part in waiting)
        first_mixed = _starts(part.mixed for part in waiting)
        sets = np.concatenate([part.nodes.category_sets for part in waiting])
        roots = np.concatenate([part.roots + first for part, first in zip(waiting, first_nodes, strict=True)])
        mixed = np.concatenate([part.mixed for part in waiting])
        numbers = np.concatenate([part.numbers for part in waiting])
        weights = np.concatenate([part.weights for part in waiting])
        nodes = empty_nodes(n_nodes, threshold_type(len(sets)), sets)
        while waiting:
            part = waiting.pop()
            part._copy_nodes(nodes, first_nodes.pop(), first_words.pop(), first_mixed.pop())
        return cls(nodes, roots, mixed, numbers, weights, part.n_features, part.criterion)

    def _copy_nodes(self, target: Nodes, first_node: int, first_word: int, first_mixed: int) -> None:
        """Copy the nodes into a larger forest, where their nodes, sets and mixed leaves start as given."""
        own = self.nodes
        at = slice(first_node, first_node + len(own.child))
        target.feature[at] = own.feature
        target.threshold[at] = own.threshold
        target.rule[at] = own.rule
        target.child[at] = own.child + (own.feature != LEAF) * np.int32(first_node)
        if len(self.mixed):
            is_mixed = (own.feature == LEAF) & (own.child >= self.n_classes)
            target.child[at] += is_mixed * np.int32(first_mixed)
        if len(own.category_sets):
            target.threshold[at] += ((own.rule & CATEGORICAL) != 0) * first_word

    def take(self, indices: Sequence[int] | np.ndarray, weights: Any = None) -> "Trees":
        """Return the trees at `indices`, with new vote weights if those are given."""
        chosen = np.asarray(indices, np.int64)
        weights = self.weights[chosen] if weights is None else np.asarray(weights, np.float64)
        if not (len(chosen) and weights.shape == chosen.shape and _usable(weights)):
            raise ValueError("expected at least one tree, and for each a weight of 0 or more, not all 0")
        sizes = self._sizes()[chosen]
        roots = np.cumsum(sizes) - sizes
        moved_by = np.repeat(roots - self.roots[chosen], sizes)
        source = np.arange(sizes.sum()) - moved_by
        feature = self.nodes.feature[source]
        child = self.nodes.child[source]
        child += (feature != LEAF) * moved_by
        is_mixed = (feature == LEAF) & (child >= self.n_classes)
        mixed = self.mixed[child[is_mixed] - self.n_classes]
        child[is_mixed] = self.n_classes + np.arange(len(mixed))
        nodes = Nodes(
            feature, self.nodes.threshold[source], self.nodes.rule[source], child, self.nodes.category_sets
        )
        return Trees(nodes, roots, mixed, self.numbers[chosen], weights, self.n_features, self.criterion)

    def leaves(self, X: Any) -> np.ndarray:
        """Return the leaf that each row reaches in each tree, as trees x rows."""
        rows = as_rows(X, self.n_features)
        return find_leaves(self.routes, rows, np.repeat(self.roots[:, None], rows.shape[0], axis=1))

    def votes_of(self, leaves: np.ndarray, weights: Any = None) -> np.ndarray:
        """Sum the weighted class shares of `leaves` (trees x rows), and return them as rows x classes.

        Where `leaves` holds `routing.SKIP` instead of a node, that tree does not vote on that row.
        """
        votes = np.zeros((leaves.shape[1], self.n_classes))
        self.add_votes(leaves, self.weights if weights is None else weights, votes)
        return votes

    def add_votes(self, leaves: np.ndarray, weights: Any, votes: np.ndarray) -> None:
        """Add the weighted votes of `leaves` to `votes`, in place."""
        if leaves.shape != (len(weights), len(votes)):
            raise ValueError("expected a leaf for each weighted tree and each row")
        add_votes(
            self.nodes.child, self.mixed, read_only(weights, np.float64), read_only(leaves, np.int32), votes
        )

    def votes(self, X: Any, n_jobs: int | None = 1) -> np.ndarray:
        """Return rows x classes: the weighted sum of the class shares in the leaves that each row reaches."""
        rows = as_rows(X, self.n_features)
        # Each tree reads the block's rows again, so they should stay in the cache.
        cached_rows = _BLOCK_VALUES // self.n_features if isinstance(rows, np.ndarray) else _BLOCK_ROWS
        block_rows = min(max(cached_rows, _FEWEST_BLOCK_ROWS), _BLOCK_ROWS, _BLOCK_LEAVES // len(self))
        blocks = spans(rows.shape[0], block_rows)
        if len(blocks) <= 1:
            return self.votes_of(self.leaves(rows))
        votes = np.empty((rows.shape[0], self.n_classes))
        found = on_threads(lambda block: self.votes_of(self.leaves(rows[block])), blocks, n_jobs)
        for block, part in zip(blocks, found, strict=True):
            votes[block] = part
        return votes

    def predict_proba(self, X: Any, n_jobs: int | None = 1) -> np.ndarray:
        """Return `votes`, scaled to sum to 1 for each row."""
        votes = self.votes(X, n_jobs)
        votes /= votes.sum(axis=1, keepdims=True)
        return votes

    def verdicts(self) -> np.ndarray:
        """Return a table from each value of a leaf's `child` to the class that the leaf predicts."""
        return np.append(np.arange(self.n_classes), self.mixed.argmax(axis=1))

    def class_weights(self, tree: int) -> np.ndarray:
        """Return the weight of the training rows that reached each node of one tree, as nodes x classes."""
        root = int(self.roots[tree])
        weights = np.zeros((self._sizes()[tree], self.n_classes))
        leaves = np.flatnonzero(self.nodes.feature[root : root + len(weights)] == LEAF)
        verdict = self.nodes.child[root + leaves]
        weight = self.nodes.threshold[root + leaves]
        pure = verdict < self.n_classes
        weights[leaves[pure], verdict[pure]] = weight[pure]
        shares = self.mixed[verdict[~pure] - self.n_classes]
        weights[leaves[~pure]] = shares * weight[~pure, None].astype(float)
        sum_upwards(self.nodes, root, weights)
        return weights

    def split_counts(self) -> sparse.csr_array:
        """Return how many of each tree's nodes test each feature, as trees x features."""
        inner = self.nodes.feature != LEAF
        trees = np.repeat(np.arange(len(self)), self._sizes())[inner]
        features = self.nodes.feature[inner]
        ones = np.ones(len(trees), np.int64)
        return sparse.csr_array((ones, (trees, features)), (len(self), self.n_features))

    def importances(self) -> np.ndarray:
        """Return each feature's share of the impurity removed, averaged over the trees by vote weight."""
        total = np.zeros(self.n_features)
        criterion = self.impurity_criterion
        for tree, root in enumerate(self.roots.tolist()):
            inner, decrease = impurity_decreases(self.nodes, root, self.class_weights(tree), criterion)
            if decrease.any():
                np.add.at(
                    total, self.nodes.feature[root + inner], decrease * (self.weights[tree] / decrease.sum())
                )
        return total / total.sum() if total.any() else total

    def freeze(self, tree: int, schema: Schema) -> FrozenTree:
        """Return the frozen form of one tree, for printing or export."""
        alone = self.take([tree], [1.0])
        class_weights = read_only(alone.class_weights(0))
        return FrozenTree(schema, alone.nodes, lambda node: ClassSharesLeaf(class_weights[node]), np.float32)

    def _sizes(self) -> np.ndarray:
        """Return the number of nodes in each tree."""
        return np.diff(self.roots, append=len(self.nodes.child))

    def _state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "nodes": self.nodes._asdict()
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        nodes = Nodes(**state["nodes"])
        n_features = state["n_features"]
        require(isinstance(n_features, int) and 0 < n_features < 2**31, "the number of features")
        require(state["criterion"] in (GINI, ENTROPY, GAIN_RATIO), "the criterion")
        check_nodes(nodes, state["roots"], n_features)
        mixed = require_array(state["mixed"], "mixed", np.float32, None, None)
        require(
            mixed.shape[1] and (mixed >= 0).all() and np.allclose(mixed.sum(axis=1), 1, atol=0.01),
            "class shares",
        )
        is_leaf = nodes.feature == LEAF
        verdicts = nodes.child[is_leaf]
        leaf_weights = nodes.threshold[is_leaf]
        require(verdicts.min() >= 0 and verdicts.max() < sum(mixed.shape), "a leaf names an unknown class")
        require(leaf_weights.min() > 0 and leaf_weights.max() < np.inf, "a leaf's weight")
        require_array(state["numbers"], "numbers", np.int64, len(state["roots"]))
        require(
            _usable(require_array(state["weights"], "weights", np.float64, len(state["roots"]))),
            "vote weights",
        )
        return cls(nodes, **{name: value for name, value in state.items() if name != "nodes"})


def _starts(arrays: Iterable[np.ndarray]) -> list[int]:
    """Return where each array would start if they were concatenated."""
    return [0, *accumulate(map(len, arrays))][:-1]


def _usable(weights: np.ndarray) -> bool:
    """Return whether these are valid vote weights: finite, not negative, and not all 0."""
    return bool((weights >= 0).all() and 0 < weights.sum() < np.inf)
