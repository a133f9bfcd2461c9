"""Growing any part of a forest on binned rows, and scoring it out of bag."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from streamtree._threads import on_threads, spans
from streamtree.forest.engine.arrays import read_only, read_only_fields
from streamtree.forest.engine.bins import N_BINS, BinnedRows
from streamtree.forest.engine.growth.bagging import Bagging, draw_bag
from streamtree.forest.engine.growth.depth_first import SHARE, USED, TreeBuffers, grow_trees
from streamtree.forest.engine.growth.workspace import GrowthRules, new_workspace
from streamtree.forest.engine.pruning import prune
from streamtree.forest.engine.routing import SKIP, as_rows, find_leaves
from streamtree.forest.engine.trees import Trees, as_exact_shares, empty_nodes, threshold_type
from streamtree.tree.criteria import ENTROPY, GAIN_RATIO, GINI
from streamtree.tree.nodes import Nodes

CRITERIA = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY, "gain_ratio": GAIN_RATIO}

# Rows times trees in one call of a kernel: enough to outweigh Python's overhead, and few enough to share out.
_BATCH_ROWS = 1 << 18
_NO_LIMIT = 2**62


@dataclass(frozen=True)
class TreeSettings:
    """How a forest's trees grow. The names and their meanings are scikit-learn's."""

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
    max_leaf_nodes: int | None = None


class OutOfBag(NamedTuple):
    """The trees' predictions for the training rows that their bootstrap samples left out."""

    votes: np.ndarray  # rows x classes
    accuracy: np.ndarray  # one a tree; NaN if it saw every row

    def shares(self, prior: np.ndarray) -> np.ndarray:
        """Return the votes scaled to sum to 1. A row that no tree left out gets the prior."""
        totals = self.votes.sum(axis=1, keepdims=True)
        fallback = np.tile(prior / prior.sum(), (len(totals), 1))
        return np.divide(self.votes, totals, out=fallback, where=totals > 0)


class Training:
    """The binned rows, settings and seed that determine a forest.

    Tree k is the same whichever process grows it, and whichever other trees are grown with it. A bootstrap
    draws rows in proportion to their weights, as in scikit-learn. A row of weight 0 is left out.
    """

    def __init__(
        self, data: BinnedRows, y: Any, n_classes: int, settings: TreeSettings, seed: int, weights: Any = None
    ) -> None:
        self.data = data
        self.n_classes = int(n_classes)
        self.labels = np.asarray(y).astype(np.uint32)
        weights = np.ones(data.n_rows) if weights is None else np.asarray(weights, np.float64)
        if not self.labels.shape == weights.shape == (data.n_rows,) or self.labels.max() >= n_classes:
            raise ValueError("expected a class code and a weight for each row")
        if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise ValueError("weights must be finite, 0 or more, and not all 0")
        self.bagging = _bagging(weights, settings, seed)
        self.rules = _rules(settings, data.n_features, self.bagging)
        self.most_leaves = settings.max_leaf_nodes

    def grow(
        self, numbers: Sequence[int], n_jobs: int | None = 1, progress: Callable[[int], None] | None = None
    ) -> Trees:
        """Grow the trees that have these numbers in the forest. Each gets a vote of weight 1.

        `progress` is called after each batch with the number of trees grown so far.
        """
        batches = [numbers[span] for span in self._batches(len(numbers), n_jobs)]

        def grown() -> Iterator[Trees]:
            done = 0
            for part in on_threads(self._grow_batch, batches, n_jobs):
                done += len(part)
                if progress is not None:
                    progress(done)
                yield part

        return Trees.join(grown())

    def out_of_bag(self, trees: Trees, X: Any, n_jobs: int | None = 1) -> OutOfBag:
        """Return the trees' out-of-bag votes and accuracies. `X` is the matrix that was binned."""
        rows = as_rows(X, trees.n_features)
        verdicts = trees.verdicts()

        def score_batch(batch: slice) -> tuple[np.ndarray, np.ndarray]:
            leaves = self.out_of_bag_leaves(trees, rows, batch)
            return leaves, np.array([self._accuracy(verdicts, trees.nodes.child, found) for found in leaves])

        batches = self._batches(len(trees), n_jobs, at_least=16)
        votes = np.zeros((self.data.n_rows, self.n_classes))
        accuracy = np.empty(len(trees))
        for batch, (leaves, scores) in zip(batches, on_threads(score_batch, batches, n_jobs), strict=True):
            trees.add_votes(leaves, trees.weights[batch], votes)
            accuracy[batch] = scores
        return OutOfBag(votes, accuracy)

    def out_of_bag_leaves(self, trees: Trees, X: Any, which: slice = slice(None)) -> np.ndarray:
        """Return each training row's leaf as trees x rows, with SKIP where the tree learned from the row."""
        rows = as_rows(X, trees.n_features)
        if rows.shape[0] != self.data.n_rows:
            raise ValueError("these are not the rows that were binned")
        bagging = read_only_fields(self.bagging)
        bag = np.empty(self.data.n_rows)
        random = np.zeros(1, np.uint64)
        at = np.empty((len(trees.roots[which]), len(bag)), np.int32)
        for starts, root, number in zip(at, trees.roots[which], trees.numbers[which], strict=True):
            draw_bag(bagging, number, random, bag)
            starts[:] = (bag == 0) * (root - SKIP) + SKIP  # the root if out of bag, else SKIP
        return find_leaves(trees.routes, rows, at)

    def _accuracy(self, verdicts: np.ndarray, child: np.ndarray, leaves: np.ndarray) -> float:
        """Return one tree's weighted accuracy on its out-of-bag rows, or NaN if it has none."""
        held_out = np.flatnonzero(leaves != SKIP)
        weights = self.bagging.weights[held_out]
        right = verdicts[child[leaves[held_out]]] == self.labels[held_out]
        return (weights * right).sum() / weights.sum() if weights.any() else np.nan

    def _batches(self, n_trees: int, n_jobs: int | None, at_least: int = 1) -> list[slice]:
        """Split the trees into batches, one for each call of a kernel, and at least four for each thread."""
        size = max(_BATCH_ROWS // self.data.n_rows, at_least)
        n_threads = effective_n_jobs(n_jobs)
        return spans(n_trees, size if n_threads == 1 else min(size, n_trees // (4 * n_threads)))

    def _grow_batch(self, batch: Sequence[int]) -> Trees:
        """Grow some trees on one thread, with a workspace of their own."""
        data = read_only_fields(self.data)
        numbers = read_only(batch, np.int64)
        most_rows = min(len(self.bagging.eligible), self.bagging.n_draws or _NO_LIMIT)
        work = new_workspace(data, read_only(self.labels), self.n_classes, most_rows, self.rules)
        # A tree has no more leaves than rows.
        out = _new_buffers(len(numbers), len(numbers) * most_rows, data.categorical.any())
        grow_trees(work, data, read_only_fields(self.bagging), numbers, self.rules, out)
        trees = Trees(
            nodes=_used_nodes(out),
            roots=out.roots,
            mixed=_mixed_leaves(out, self.n_classes),
            numbers=numbers,
            weights=np.ones(len(numbers)),
            n_features=data.n_features,
            criterion=self.rules.criterion,
        )
        return trees if self.most_leaves is None else prune(trees, self.most_leaves)


def _new_buffers(n_trees: int, most_leaves: int, any_categorical: bool) -> TreeBuffers:
    """Allocate buffers for the largest trees possible. Pages that are never written take no memory."""
    most_words = most_leaves * (1 + N_BINS // 32) if any_categorical else 0
    nodes = empty_nodes(2 * most_leaves, np.float64, np.zeros(most_words, np.uint32))
    return TreeBuffers(nodes, np.empty(n_trees, np.int32), np.empty(most_leaves, SHARE), np.zeros(1, USED))


def _used_nodes(out: TreeBuffers) -> Nodes:
    """Copy out the nodes that were written, so that the buffers can be freed."""
    (used,) = out.used
    written = slice(used["nodes"])
    return Nodes(
        feature=out.nodes.feature[written].copy(),
        threshold=out.nodes.threshold[written].astype(threshold_type(used["words"])),
        rule=out.nodes.rule[written].copy(),
        child=out.nodes.child[written].copy(),
        category_sets=out.nodes.category_sets[: used["words"]].copy(),
    )


def _mixed_leaves(out: TreeBuffers, n_classes: int) -> np.ndarray:
    """Return the class shares of the mixed leaves, as leaves x classes."""
    (used,) = out.used
    shares = out.shares[: used["shares"]]
    mixed = np.zeros((used["mixed"], n_classes), np.float32)
    mixed[shares["leaf"], shares["label"]] = as_exact_shares(shares["share"])
    return mixed


def _bagging(weights: np.ndarray, settings: TreeSettings, seed: int) -> Bagging:
    """Prepare for drawing bootstrap samples from rows of these weights."""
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
    _, exponent = math.frexp(weights.max())
    scaled = np.ldexp(weights, 1 - exponent)
    quantum = 2.0 ** (math.ceil(math.log2(scaled.sum())) - 52)
    scaled = np.ceil(scaled / quantum) * quantum
    kept = scaled[eligible]
    cumulative = np.cumsum(kept) if n_draws and kept.min() < kept.max() else np.empty(0)
    return Bagging(np.uint64(int(seed) % 2**64), n_draws, scaled, eligible, cumulative)


def _rules(settings: TreeSettings, n_features: int, bagging: Bagging) -> GrowthRules:
    """Convert the settings to the counts and weights that the kernels take."""

    def rows(amount: float) -> int:
        count = int(amount) if isinstance(amount, Integral) else math.ceil(amount * len(bagging.eligible))
        return min(count, _NO_LIMIT)

    # A tree of n leaves is fewer than n splits deep, so anything deeper would only be pruned.
    deepest = min(settings.max_depth or _NO_LIMIT, (settings.max_leaf_nodes or _NO_LIMIT) - 1)
    weight = float(bagging.n_draws or bagging.weights.sum())
    min_leaf = rows(settings.min_samples_leaf)
    return GrowthRules(
        criterion=CRITERIA[settings.criterion],
        random_splits=bool(settings.random_splits),
        max_features=min(max(_features_tried(settings.max_features, n_features), 1), n_features),
        max_depth=min(int(deepest), _NO_LIMIT),
        min_samples_split=max(rows(settings.min_samples_split), min(2 * min_leaf, _NO_LIMIT)),
        min_samples_leaf=min_leaf,
        min_weight_leaf=float(settings.min_weight_fraction_leaf) * weight,
        # A split that gains nothing is still made, because the next may gain much, as with XOR.
        min_weighted_gain=float(settings.min_impurity_decrease) * weight or -np.inf,
        balance_bags=bool(settings.balance_bags),
    )


def _features_tried(max_features: str | float | None, n_features: int) -> int:
    """Convert `max_features` to a number of features."""
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return int({"sqrt": math.sqrt, "log2": math.log2}[max_features](n_features))
    return int(max_features if isinstance(max_features, Integral) else max_features * n_features)
