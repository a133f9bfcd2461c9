"""One layer of the cascade: forests that see the features, and the class vectors of the layer before."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamtree.forest.deep.checkpoint import Grown
from streamtree.forest.deep.crossfit import Part, Plan, Run, as_shares, cross_fit
from streamtree.forest.engine.bins import BinnedRows, bin_rows
from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees
from streamtree.shuffle.run import share


class Examples(NamedTuple):
    X: Any
    y: np.ndarray
    weights: np.ndarray  # all above 0
    categorical: np.ndarray
    n_classes: int

    @property
    def prior(self) -> np.ndarray:
        return np.bincount(self.y, self.weights, self.n_classes)

    def widened(self, numbers: np.ndarray) -> "Examples":
        categorical = np.append(self.categorical, np.zeros(numbers.shape[1], bool))
        return self._replace(X=side_by_side([self.X, numbers]), categorical=categorical)


class _LayerRows(NamedTuple):
    """All that a task needs but the features' raw values, which go to a cluster once for all layers."""

    rows: np.ndarray
    vectors: np.ndarray
    binned: BinnedRows
    y: np.ndarray
    weights: np.ndarray
    n_classes: int


class LayerGrower:
    def __init__(self, examples: Examples, run: Run) -> None:
        self._examples, self._run = examples, run
        self._shared_X = share(examples.X, run.executor)

    def grow(self, what: str, plan: Plan, rows: np.ndarray, vectors: np.ndarray) -> Grown:
        """Grow a layer on `rows`, each with its incoming `vectors`. The votes come back as class vectors."""
        X, y, weights, categorical, n_classes = self._examples

        def grow() -> Grown:
            kinds = np.append(categorical, np.zeros(vectors.shape[1], bool))
            binned = bin_rows(side_by_side([take_rows(X, rows), vectors]), kinds, self._run.n_jobs)
            layer = _LayerRows(rows, vectors, binned, y[rows], weights[rows], n_classes)
            return cross_fit(what, plan, layer.y, _grow_part, [self._shared_X, layer], self._run)

        grown = self._run.remember(what, [*self._examples, plan, rows, vectors], grow)
        as_shares(grown.votes, self._examples.prior)
        return grown


def class_vectors(forests: Sequence[Trees], X: Any, n_jobs: int | None) -> np.ndarray:
    """Rows x forests x classes, for new rows."""
    return np.stack([forest.predict_proba(X, n_jobs) for forest in forests], axis=1)


def side_by_side(blocks: Sequence[Any]) -> Any:
    """Join columns. The result is sparse if any block is."""
    blocks = [block for block in blocks if block.shape[1]]
    if len(blocks) == 1:
        return blocks[0]
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr", dtype=np.float32)
    return np.hstack(blocks, dtype=np.float32)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Sorted, distinct `rows` of X, without a copy if that is all of them."""
    return X if len(rows) == X.shape[0] else X[rows]


def _grow_part(part: Part, held_out: np.ndarray, X: Any, layer: _LayerRows) -> tuple[Trees, np.ndarray]:
    # Out-of-bag vectors use one fold that holds every row, and each tree's bag does the holding out.
    weights = layer.weights if held_out.all() else layer.weights * ~held_out
    training = Training(layer.binned, layer.y, layer.n_classes, part.settings, part.seed, weights)
    trees = training.grow(part.numbers)
    judged = side_by_side([take_rows(X, layer.rows[held_out]), layer.vectors[held_out]])
    return trees, training.out_of_bag(trees, judged).votes if held_out.all() else trees.votes(judged)
