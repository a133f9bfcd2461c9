"""Growing a cascade, layer by layer, for as long as its held-out accuracy rises."""

import itertools
import math
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamtree.forest.deep.blocks.base import LABELS, TrainingRows
from streamtree.forest.deep.cascade.layer import LayerLearner
from streamtree.forest.deep.cascade.model import Cascade, Layer, reweighted
from streamtree.forest.deep.cascade.screening import NO_EXIT
from streamtree.forest.deep.cascade.standing import Scores
from streamtree.forest.deep.crossfit import Block, CrossFitPlan, CrossFitted, tree_settings

# Limits on the blocks that one tree learns from. Its task holds them as bins, which take a byte a value.
_MOST_REACHED = 5
_MOST_REACHED_ROWS = 2**20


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
    rows: TrainingRows, settings: CascadeSettings, class_factors: np.ndarray | None
) -> tuple[Cascade, np.ndarray]:
    """Grow a cascade whose probabilities are scaled by `class_factors`. For each layer:

    1. Grow its forests, and score the cascade on held-out rows, as prediction would treat them.
    2. If the layer is no better, drop it and stop. If it is only a little better, keep it and stop.
    3. With screening (TSWS), retire the rows that are learned well, and give the layer an exit.

    Return the cascade, and the confusion matrix of its held-out predictions.
    """
    learner = LayerLearner.start(rows)
    layers: list[Layer] = []
    last_brier_score = np.inf
    for depth in itertools.count(1):
        started = time.perf_counter()
        forests, block_scores, shuffled_bytes = _grow_layer(rows, learner, settings, depth)
        scores = Scores.total(block_scores)
        score = scores.accuracy
        last_score = layers[-1].score if layers else -np.inf
        # A blend is an average, so a layer that leaves its accuracy level may still reduce its variance.
        kept = score > last_score or (settings.blend and scores.brier_score < last_brier_score)
        rows.context.log(
            f"layer {depth}: held-out accuracy {score:.2%}, {scores.n_active:,} rows, "
            f"{time.perf_counter() - started:.1f} s{'' if kept else '; no better, so dropped'}"
        )
        if not kept:
            break

        learner = learner.moved_to(f"layer{depth}", rows)
        last_brier_score = scores.brier_score
        layers.append(Layer(forests, NO_EXIT, score, scores.n_active, shuffled_bytes))
        slowed = depth > 1 and score - last_score <= settings.tol * (1 - last_score)
        if slowed or score == 1 or depth == settings.max_layers:
            break

        retire = partial(learner.retire, f"screened{depth}", score, last_score)
        if settings.screening and depth > 1 and any(rows.each(retire)):
            learner = learner.moved_to(f"screened{depth}", rows)
            layers[-1] = layers[-1]._replace(exit_threshold=score)
    confusion = np.sum(rows.each(partial(_confusion, learner.standing, class_factors)), axis=0)
    return Cascade(layers, settings.blend, class_factors), confusion


def choose_reach(n_trees: int, n_blocks: int, block_rows: int) -> int:
    """Return how many blocks each tree learns from, in a forest that is asked to have `n_trees`.

    Averaging cannot make up for trees that had too few rows to grow deep, so a tree gets up to half of the
    blocks. But every block grows at least one tree. If that makes more trees than were asked for, each gets
    fewer blocks, which keeps down the time and the model's size.
    """
    affordable = _MOST_REACHED * min(n_trees, n_blocks) // n_blocks
    return max(min(math.ceil(n_blocks / 2), affordable, _MOST_REACHED_ROWS // block_rows), 1)


def _grow_layer(
    rows: TrainingRows, learner: LayerLearner, settings: CascadeSettings, depth: int
) -> CrossFitted:
    """Cross-fit the forests of one layer. Each block stores its new standing, and reports its `Scores`."""
    limits = {"min_samples_split": settings.min_samples_split, "max_leaf_nodes": settings.max_leaf_nodes}
    forests = [tree_settings(kind, settings.n_folds, **limits) for kind in settings.forests]
    reach = choose_reach(settings.n_estimators, len(rows.blocks), rows.block_rows)
    if reach > 1:
        # A tree's blocks are a random sample already, and a bootstrap would waste a third of their rows.
        forests = [replace(forest, bootstrap=False) for forest in forests]
    plan = CrossFitPlan(forests, settings.n_estimators, settings.n_folds, rows.context.seed_for(depth))
    learner = replace(learner, edges=rows.shared_edges(learner, learner.categorical_inputs))
    finish = partial(learner.advance, f"layer{depth}", depth, settings.blend)
    return rows.cross_fit(f"layer {depth}", plan, learner, finish, reach)


def _confusion(standing: str, class_factors: np.ndarray | None, block: Block) -> np.ndarray:
    """Count a block's held-out rows by true and predicted class."""
    labels = block[LABELS]
    proba = reweighted(block[standing].final_proba, class_factors)
    n_classes = proba.shape[1]
    pairs = labels.y.astype(np.int64) * n_classes + proba.argmax(axis=1)
    return np.bincount(pairs[labels.scored], minlength=n_classes**2).reshape(n_classes, n_classes)
