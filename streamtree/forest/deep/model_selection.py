"""Model selection for the preset `auto`, by small trial forests on a sample of the training rows.

Five kinds of forest are cross-fitted. The best gives each layer two of its three forests, and their smallest
node to split. Principal components and scanned features are then tried with that kind.

A forest of a few trees is noisy, so its own loss would favour whichever kind smooths most. Each trial
therefore grows two forests, and takes the product of their held-out errors. Their noise is independent and
cancels, which leaves an unbiased estimate of the Brier score of an infinitely large forest.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamtree.forest.deep.blocks.base import TrainingRows
from streamtree.forest.deep.blocks.memory import OneBlock
from streamtree.forest.deep.cascade.layer import LayerLearner
from streamtree.forest.deep.crossfit import CrossFitPlan, as_shares, draw_folds, tree_settings
from streamtree.forest.deep.matrices import side_by_side, take_rows

CLEARLY = 2.0  # the standard errors by which a clear winner leads


class _Candidate(NamedTuple):
    kind: str
    min_samples_split: int


class _Trial(NamedTuple):
    candidate: _Candidate
    losses: np.ndarray  # one a row


# Clean labels favour extra trees grown in full, and noisy ones favour random forests with larger leaves.
_CANDIDATES = [
    _Candidate("extra", 2),
    _Candidate("extra", 16),
    _Candidate("random", 2),
    _Candidate("random", 16),
    _Candidate("random", 64),
]
_MOST_ROWS = 10_000  # in the sample on which the trials run
_N_FOLDS = 3
_ROWS_TIMES_TREES = 6_000  # fewer rows get more trees, within the limits below
_FEWEST_TREES = 2
_MOST_TREES = 20


class ModelSelector:
    """Chooses `forests` and `min_samples_split` for the layers, and can then try further features."""

    def __init__(self, rows: TrainingRows) -> None:
        self._rows = rows
        self._seed = rows.context.seed_for(0, 1)
        labels = rows.sample_labels()
        # One stratified fold of many is a sample with the classes in proportion.
        chosen = draw_folds(labels.y, math.ceil(len(labels.y) / _MOST_ROWS), self._seed) == 0
        if labels.splits is not None:
            chosen |= labels.splits.essential
        self._chosen = np.flatnonzero(chosen)
        self._X = take_rows(rows.sample(rows.columns), self._chosen)
        labels = labels.take(self._chosen)
        # Trials keep no trees, so they need no refit.
        self._labels = labels._replace(splits=labels.splits and labels.splits._replace(refit=False))
        losses = self._losses("trying kinds of forest", self._X, _CANDIDATES)
        ranked = sorted(map(_Trial, _CANDIDATES, losses), key=lambda trial: trial.losses.sum())
        self._best, self._best_losses = ranked[0]
        # Extra trees add variety to any layer, so they keep a place unless they are clearly worse.
        extra_losses = next(trial.losses for trial in ranked if trial.candidate.kind == "extra")
        third = "random" if _is_lower(self._best_losses, extra_losses, CLEARLY) else "extra"
        self.forests = (self._best.kind, self._best.kind, third)
        self.min_samples_split = self._best.min_samples_split
        rows.context.log(
            f"auto: forests are {', '.join(self.forests)}; min_samples_split is {self.min_samples_split}"
        )

    def helps(self, what: str, features: np.ndarray, margin: float) -> bool:
        """Return whether adding `features` of the sample lowers the loss by over `margin` standard errors."""
        widened = side_by_side([self._X, take_rows(features, self._chosen)])
        (losses,) = self._losses(f"trying {what}", widened, [self._best])
        helpful = _is_lower(losses, self._best_losses, margin)
        self._rows.context.log(f"auto: {what} is {'kept' if helpful else 'left out'}")
        return helpful

    def _losses(self, what: str, X: Any, candidates: Sequence[_Candidate]) -> np.ndarray:
        """Return candidates x rows: each row's estimated Brier loss, times its weight."""
        y, weights, _ = self._labels
        rows = self._rows
        categorical = np.append(rows.categorical, np.zeros(X.shape[1] - len(rows.categorical), bool))
        trial = OneBlock.of(X, self._labels, rows.classes, rows.class_weights, categorical, rows.context)
        forests = [tree_settings(kind, _N_FOLDS, min_samples_split=size) for kind, size in candidates]
        n_trees = min(max(_ROWS_TIMES_TREES // len(y), _FEWEST_TREES), _MOST_TREES)
        plan = CrossFitPlan(forests * 2, n_trees, _N_FOLDS, self._seed)
        (votes,) = trial.cross_fit(what, plan, LayerLearner.start(trial), lambda _, votes: votes).reports
        errors = as_shares(votes, trial.prior)
        errors[np.arange(len(y)), :, y] -= 1
        first, second = np.split(errors, 2, axis=1)
        return np.einsum("rfc,rfc->fr", first, second, dtype=np.float64) * (weights * rows.class_weights[y])


def _is_lower(losses: np.ndarray, others: np.ndarray, margin: float) -> bool:
    """Return whether `losses` are lower than `others` by over `margin` standard errors, in a paired test."""
    gains = others - losses
    return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
