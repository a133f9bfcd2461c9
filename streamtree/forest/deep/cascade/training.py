"""Growing a cascade: layer upon layer, while held-out accuracy rises."""

import itertools
import time
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamtree.forest.deep.cascade.model import Cascade, Layer
from streamtree.forest.deep.cascade.screening import NO_EXIT
from streamtree.forest.deep.cascade.standing import Scores, Standing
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


class GrownLayer(NamedTuple):
    """A layer's forests, and the held-out scores that the cascade would have with it."""

    forests: list[Trees]
    scores: Scores
    shuffled_bytes: int


class CascadeRows(Protocol):
    """The training rows with their `Standing`, in memory or in blocks."""

    def grow(self, plan: CrossFitPlan, depth: int, blend: bool) -> GrownLayer:
        """Grow a layer on the active rows, which gives each a class vector from trees that never saw it."""

    def accept(self) -> None:
        """Move the rows on, past the layer just grown."""

    def retire(self, score: float, last_score: float) -> bool:
        """Apply TSWS, and say whether any row retired. If so, the layer has an exit at `score`."""


def grow_cascade(rows: CascadeRows, settings: CascadeSettings, context: FitContext) -> Cascade:
    """For each layer:

    1. Grow its forests, and score the cascade on held-out rows as prediction would treat them.
    2. Drop the layer and stop if it is no better. Keep it and stop if it is little better, or the last.
    3. With screening (TSWS), retire the rows that are mastered, and give the layer an exit.
    """
    layers: list[Layer] = []
    last_brier_score = np.inf
    for depth in itertools.count(1):
        started = time.perf_counter()
        plan = _plan(settings, context.seed_for(depth))
        forests, scores, shuffled_bytes = rows.grow(plan, depth, settings.blend)
        score = scores.accuracy
        last_score = layers[-1].score if layers else -np.inf
        # A blend is an average, so a layer that leaves accuracy level may still steady it.
        kept = score > last_score or (settings.blend and scores.brier_score < last_brier_score)
        context.log(
            f"layer {depth}: held-out accuracy {score:.2%}, {scores.n_active:,} rows, "
            f"{time.perf_counter() - started:.1f} s{'' if kept else '; no better, so dropped'}"
        )
        if not kept:
            break

        rows.accept()
        last_brier_score = scores.brier_score
        layers.append(Layer(forests, NO_EXIT, score, scores.n_active, shuffled_bytes))
        slowed = depth > 1 and score - last_score <= settings.tol * (1 - last_score)
        if slowed or score == 1 or depth == settings.max_layers:
            break

        if settings.screening and depth > 1 and rows.retire(score, last_score):
            layers[-1] = layers[-1]._replace(exit_threshold=score)
    return Cascade(layers, settings.blend)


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


class RowsInMemory:
    """`CascadeRows` for examples that the driver and every worker hold whole."""

    def __init__(self, examples: Examples, context: FitContext) -> None:
        self.standing = Standing.start(len(examples.y), examples.n_classes)
        self._proposal = self.standing
        self._examples = examples
        self._trainer = LayerTrainer(examples, context)

    def grow(self, plan: CrossFitPlan, depth: int, blend: bool) -> GrownLayer:
        examples = self._examples
        active = self.standing.active
        result = self._trainer.grow(f"layer {depth}", plan, active.rows, active.vectors)
        self._proposal = self.standing.after(result.votes, examples.y, depth, blend)
        scores = self._proposal.scores(examples.y, examples.weights * examples.judged)
        return GrownLayer(result.forests, scores, result.shuffled_bytes)

    def accept(self) -> None:
        self.standing = self._proposal

    def retire(self, score: float, last_score: float) -> bool:
        examples = self._examples
        retiring = self.standing.retiring(examples.y, score, last_score)
        if examples.splits is not None:
            retiring &= (examples.judged & ~examples.splits.essential)[self.standing.active.rows]
        if retiring.any():
            self.standing = self.standing.screened(retiring, score)
        return bool(retiring.any())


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
