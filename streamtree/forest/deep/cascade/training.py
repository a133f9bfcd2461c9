"""Growing a cascade: layer upon layer, while held-out accuracy rises."""

import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from streamtree.forest.deep.cascade.model import ActiveRows, Cascade, Layer
from streamtree.forest.deep.cascade.screening import NO_EXIT, exiting_rows, retiring_rows
from streamtree.forest.deep.checkpoint import CrossFitResult
from streamtree.forest.deep.context import FitContext
from streamtree.forest.deep.crossfit import CrossFitPlan, ForestPart, as_shares, cross_fit, tree_settings
from streamtree.forest.deep.examples import Examples, side_by_side, take_rows
from streamtree.forest.engine.bins import BinnedRows, bin_rows
from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees
from streamtree.shuffle.run import share


class CascadeSettings(NamedTuple):
    """The parameters of `CascadeClassifier` that shape the model, with `cv` as a number of folds."""

    forests: tuple[str, ...]
    n_estimators: int
    n_folds: int
    min_samples_split: int
    max_layers: int
    tol: float
    screening: bool
    blend: bool
    max_leaf_nodes: int | None = None


def grow_cascade(
    examples: Examples, settings: CascadeSettings, context: FitContext
) -> tuple[Cascade, np.ndarray]:
    """The cascade, and its held-out class vector for every row. For each layer:

    1. Grow its forests on the active rows, which gives each a class vector from trees that never saw it.
    2. Score the cascade over the judged rows as prediction would treat them: one that has met an exit keeps
       the class vector that it left with, whether or not TSWS lets it go on training.
    3. Drop the layer and stop if it is no better. Keep it and stop if it is little better, or the last.
    4. With screening (TSWS), retire the rows that are mastered, and give the layer an exit.
    """
    y = examples.y
    scored = examples._replace(weights=examples.weights * examples.judged)
    trainer = LayerTrainer(examples, context)
    active = ActiveRows.start(len(y), examples.n_classes)
    accepted = active.proba
    exited = np.zeros(len(y), bool)
    layers: list[Layer] = []
    for depth in itertools.count(1):
        started = time.perf_counter()
        before = active
        result = trainer.grow(
            f"layer {depth}", _plan(settings, context.seed_for(depth)), active.rows, active.vectors
        )
        active = active.after(result.votes, depth, settings.blend)

        proposed = accepted.copy()
        undecided = ~exited[active.rows]
        proposed[active.rows[undecided]] = active.proba[undecided]
        score = float(np.average(proposed.argmax(axis=1) == y, weights=scored.weights))
        last_score = layers[-1].score if layers else -np.inf
        # A blend is an average, so a layer that leaves accuracy level may still steady it.
        kept = score > last_score or (
            settings.blend and _brier_score(proposed, scored) < _brier_score(accepted, scored)
        )
        context.log(
            f"layer {depth}: held-out accuracy {score:.2%}, {len(active.rows):,} rows, "
            f"{time.perf_counter() - started:.1f} s{'' if kept else '; no better, so dropped'}"
        )
        if not kept:
            break

        accepted = proposed
        layers.append(Layer(result.forests, NO_EXIT, score, len(active.rows), result.shuffled_bytes))
        slowed = depth > 1 and score - last_score <= settings.tol * (1 - last_score)
        if slowed or score == 1 or depth == settings.max_layers:
            break

        if settings.screening and depth > 1:
            retiring = _retiring(y[active.rows], active, before, score, last_score)
            if examples.splits is not None:
                retiring &= (examples.judged & ~examples.splits.essential)[active.rows]
            if retiring.any():
                layers[-1] = layers[-1]._replace(exit_threshold=score)
                exited[active.rows] |= exiting_rows(active.proba, score)
                active = active.without(retiring)
    return Cascade(layers, settings.blend), accepted


def _plan(settings: CascadeSettings, seed: int) -> CrossFitPlan:
    forests = [
        tree_settings(
            kind,
            settings.n_folds,
            min_samples_split=settings.min_samples_split,
            max_leaf_nodes=settings.max_leaf_nodes,
        )
        for kind in settings.forests
    ]
    return CrossFitPlan(forests, settings.n_estimators, settings.n_folds, seed)


def _retiring(
    y: np.ndarray, active: ActiveRows, before: ActiveRows, score: float, last_score: float
) -> np.ndarray:
    """The mask of the active rows that stop training, by how their own label's probability has moved."""
    own_label = np.arange(len(y)), y
    return retiring_rows(y, active.proba[own_label], before.proba[own_label], score, last_score)


def _brier_score(proba: np.ndarray, examples: Examples) -> float:
    """The weighted mean squared distance from each class vector to its row's label."""
    truth = proba[np.arange(len(proba)), examples.y]
    return float(np.average(np.einsum("ij,ij->i", proba, proba) - 2 * truth + 1, weights=examples.weights))


class _LayerRows(NamedTuple):
    """All that a task needs but the features' raw values, which go to a cluster once for all layers."""

    rows: np.ndarray
    vectors: np.ndarray
    binned: BinnedRows
    y: np.ndarray
    weights: np.ndarray
    n_classes: int


class LayerTrainer:
    """Grows layers on any of the examples, whose features it sends to a cluster only once.

    Trials want only the votes, and say so with `keeps_trees`.
    """

    def __init__(self, examples: Examples, context: FitContext, keeps_trees: bool = True) -> None:
        self._keeps_trees = keeps_trees
        self._examples = examples
        self._context = context
        self._shared_X = share(examples.X, context.executor)

    def grow(self, what: str, plan: CrossFitPlan, rows: np.ndarray, vectors: np.ndarray) -> CrossFitResult:
        """Grow a layer on `rows`, each with its incoming `vectors`. The votes come back as class vectors."""
        X, y, weights, categorical, n_classes, all_splits = self._examples
        splits = all_splits and all_splits.take(rows)
        if splits is not None and not self._keeps_trees:
            splits = splits._replace(refit=False)

        def grow() -> CrossFitResult:
            kinds = np.append(categorical, np.zeros(vectors.shape[1], bool))
            binned = bin_rows(
                side_by_side([take_rows(X, rows), vectors]), kinds, self._context.n_jobs, y[rows]
            )
            layer = _LayerRows(rows, vectors, binned, y[rows], weights[rows], n_classes)
            return cross_fit(what, plan, layer.y, _grow_part, [self._shared_X, layer], self._context, splits)

        inputs = [X, y, weights, categorical, n_classes, plan, rows, vectors, *(splits or ())]
        result = self._context.remember(what, inputs, grow)
        as_shares(result.votes, self._examples.prior)
        return result


def _grow_part(
    part: ForestPart, learned: np.ndarray, held_out: np.ndarray, X: Any, layer: _LayerRows
) -> tuple[Trees, np.ndarray]:
    """A map task's trees, and their votes for the held-out rows."""
    weights = layer.weights * learned
    training = Training(layer.binned, layer.y, layer.n_classes, part.settings, part.seed, weights)
    trees = training.grow(part.numbers)
    if not held_out.any():
        return trees, np.empty((0, layer.n_classes))
    features = side_by_side([take_rows(X, layer.rows[held_out]), layer.vectors[held_out]])
    votes = training.out_of_bag(trees, features).votes if held_out.all() else trees.votes(features)
    return trees, votes
