"""Growing any part of a forest on binned rows, and scoring it out of bag."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from streamtree._threads import on_threads, spans
from streamtree.forest.engine.arrays import frozen, frozen_fields
from streamtree.forest.engine.bagging import Bagging, draw_bag
from streamtree.forest.engine.bins import N_BINS, BinnedRows
from streamtree.forest.engine.depth_first import SHARE, USED, Grown, grow
from streamtree.forest.engine.routing import SKIP, as_rows, find_leaves
from streamtree.forest.engine.trees import Trees, threshold_type
from streamtree.forest.engine.workspace import Rules, new_workspace
from streamtree.tree.criteria import ENTROPY, GAIN_RATIO, GINI
from streamtree.tree.nodes import Nodes

CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY, "gain_ratio": GAIN_RATIO}

# Rows times trees in one call of a kernel: enough to hide Python, and few enough to share out evenly.
_BATCH_ROWS = 1 << 18
_NO_LIMIT = 2**62


@dataclass(frozen=True)
class TreeSettings:
    """The names, and the meanings of whole and fractional numbers, are scikit-learn's."""

    criterion: str = "gini"
    random_splits: bool = False
    max_features: str | float | None = "sqrt"
    bootstrap: bool = True
    max_samples: float | None = None
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    balance_bags: bool = False


class OutOfBag(NamedTuple):
    votes: np.ndarray  # rows x classes
    accuracy: np.ndarray  # one a tree; NaN if it saw every row

    def shares(self, prior: np.ndarray) -> np.ndarray:
        """Class vectors that sum to 1. A row that every tree saw gets the prior."""
        totals = self.votes.sum(axis=1, keepdims=True)
        fallback = np.tile(prior / prior.sum(), (len(totals), 1))
        return np.divide(self.votes, totals, out=fallback, where=totals > 0)


class Training:
    """All that decides a forest. Tree k is the same wherever, and with whichever others, it is grown.

    A bootstrap draws rows in proportion to their weights, as in scikit-learn. A row of weight 0 is left out.
    """

    def __init__(
        self, data: BinnedRows, y: Any, n_classes: int, settings: TreeSettings, seed: int, weights: Any = None
    ) -> None:
        self.data, self.n_classes = data, int(n_classes)
        self.labels = np.asarray(y).astype(np.uint32)
        weights = np.ones(data.n_rows) if weights is None else np.asarray(weights, np.float64)
        if not self.labels.shape == weights.shape == (data.n_rows,) or self.labels.max() >= n_classes:
            raise ValueError("expected a class code and a weight for each row")
        if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise ValueError("weights must be finite, 0 or more, and not all 0")
        self.bagging = _bagging(weights, settings, seed)
        self.rules = _rules(settings, data.n_features, self.bagging)

    def grow(self, numbers: Sequence[int], n_jobs: int | None = 1) -> Trees:
        batches = [numbers[span] for span in self._batches(len(numbers), n_jobs)]
        return Trees.join(on_threads(self._grow_batch, batches, n_jobs))

    def out_of_bag(self, trees: Trees, X: Any, n_jobs: int | None = 1) -> OutOfBag:
        """`X` is the matrix that was binned."""
        rows, verdicts = as_rows(X, trees.n_features), trees.verdicts()

        def judge(batch: slice) -> tuple[np.ndarray, np.ndarray]:
            leaves = self.out_of_bag_leaves(trees, rows, batch)
            return leaves, np.array([self._accuracy(verdicts, trees.nodes.child, found) for found in leaves])

        batches = self._batches(len(trees), n_jobs, at_least=16)
        votes, accuracy = np.zeros((self.data.n_rows, self.n_classes)), np.empty(len(trees))
        for batch, (leaves, scores) in zip(batches, on_threads(judge, batches, n_jobs), strict=True):
            trees.add_votes(leaves, trees.weights[batch], votes)
            accuracy[batch] = scores
        return OutOfBag(votes, accuracy)

    def out_of_bag_leaves(self, trees: Trees, X: Any, which: slice = slice(None)) -> np.ndarray:
        """Trees x rows, with SKIP where the tree learned from the row."""
        rows = as_rows(X, trees.n_features)
        if rows.shape[0] != self.data.n_rows:
            raise ValueError("these are not the rows that were binned")
        bagging, bag, random = frozen_fields(self.bagging), np.empty(self.data.n_rows), np.zeros(1, np.uint64)
        at = np.empty((len(trees.roots[which]), len(bag)), np.int32)
        for starts, root, number in zip(at, trees.roots[which], trees.numbers[which], strict=True):
            draw_bag(bagging, number, random, bag)
            starts[:] = (bag == 0) * (root - SKIP) + SKIP
        return find_leaves(trees.routes, rows, at)

    def _accuracy(self, verdicts: np.ndarray, child: np.ndarray, leaves: np.ndarray) -> float:
        judged = np.flatnonzero(leaves != SKIP)
        weights, right = self.bagging.weights[judged], verdicts[child[leaves[judged]]] == self.labels[judged]
        return (weights * right).sum() / weights.sum() if weights.any() else np.nan

    def _batches(self, n_trees: int, n_jobs: int | None, at_least: int = 1) -> list[slice]:
        size = max(_BATCH_ROWS // self.data.n_rows, at_least)
        n_threads = effective_n_jobs(n_jobs)
        return spans(n_trees, size if n_threads == 1 else min(size, n_trees // (4 * n_threads)))

    def _grow_batch(self, batch: Sequence[int]) -> Trees:
        data, numbers = frozen_fields(self.data), frozen(batch, np.int64)
        most_rows = min(len(self.bagging.eligible), self.bagging.n_draws or _NO_LIMIT)
        work = new_workspace(data, frozen(self.labels), self.n_classes, most_rows, self.rules)
        # A tree has no more leaves than rows. Room that goes unused is never touched, so it costs nothing.
        leaves = len(numbers) * most_rows
        sets = np.zeros(leaves * (1 + N_BINS // 32) if data.categorical.any() else 0, np.uint32)
        feature, threshold, rule, child = (
            np.empty(2 * leaves, dtype) for dtype in (np.int32, np.float64, np.uint8, np.int32)
        )
        room = Nodes(feature, threshold, rule, child, sets)
        out = Grown(room, np.empty(len(numbers), np.int32), np.empty(leaves, SHARE), np.zeros(1, USED))
        grow(work, data, frozen_fields(self.bagging), numbers, self.rules, out)

        n_nodes, n_words, n_mixed, n_shares = out.used.item()
        mixed, shares = np.zeros((n_mixed, self.n_classes), np.float32), out.shares[:n_shares]
        mixed[shares["leaf"], shares["label"]] = np.round(shares["share"] * 2**24) / 2**24
        nodes = Nodes(
            feature[:n_nodes].copy(),
            threshold[:n_nodes].astype(threshold_type(n_words)),
            rule[:n_nodes].copy(),
            child[:n_nodes].copy(),
            sets[:n_words].copy(),
        )
        return Trees(
            nodes, out.roots, mixed, numbers, np.ones(len(numbers)), data.n_features, self.rules.criterion
        )


def _bagging(weights: np.ndarray, settings: TreeSettings, seed: int) -> Bagging:
    eligible = np.flatnonzero(weights).astype(np.uint32)
    if not settings.bootstrap:
        n_draws = 0
    elif settings.max_samples is None:
        n_draws = len(eligible)
    elif isinstance(settings.max_samples, Integral):
        n_draws = int(settings.max_samples)
    else:
        n_draws = max(int(settings.max_samples * weights.sum()), 1)
    # As multiples of 2**-52 of their total, weights add and subtract without rounding.
    scaled = np.ldexp(weights, 1 - math.frexp(weights.max())[1])
    quantum = 2.0 ** (math.ceil(math.log2(scaled.sum())) - 52)
    scaled = np.ceil(scaled / quantum) * quantum
    kept = scaled[eligible]
    cumulative = np.cumsum(kept) if n_draws and kept.min() < kept.max() else np.empty(0)
    return Bagging(np.uint64(int(seed) % 2**64), n_draws, scaled, eligible, cumulative)


def _rules(settings: TreeSettings, n_features: int, bagging: Bagging) -> Rules:
    def rows(amount: float) -> int:
        return min(
            int(amount) if isinstance(amount, Integral) else math.ceil(amount * len(bagging.eligible)),
            _NO_LIMIT,
        )

    weight = float(bagging.n_draws or bagging.weights.sum())
    min_leaf = rows(settings.min_samples_leaf)
    return Rules(
        criterion=CRITERIA[settings.criterion],
        random_splits=bool(settings.random_splits),
        max_features=min(max(_features_tried(settings.max_features, n_features), 1), n_features),
        max_depth=min(int(settings.max_depth or _NO_LIMIT), _NO_LIMIT),
        min_samples_split=max(rows(settings.min_samples_split), min(2 * min_leaf, _NO_LIMIT)),
        min_samples_leaf=min_leaf,
        min_weight_leaf=float(settings.min_weight_fraction_leaf) * weight,
        # A split that gains nothing is still made, as the next may gain much: think of exclusive or.
        min_weighted_gain=float(settings.min_impurity_decrease) * weight or -np.inf,
        balance_bags=bool(settings.balance_bags),
    )


def _features_tried(max_features: str | float | None, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_features))
    return int(max_features if isinstance(max_features, Integral) else max_features * n_features)
