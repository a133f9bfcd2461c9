"""Model selection for the `auto` preset, by small trial forests on training rows alone.

A forest of a few trees is noisy, and its loss favours whatever smooths. So each trial grows two, and takes
the product of their held-out errors. Their noise is independent and cancels, which leaves an unbiased
estimate of the Brier score of a forest of endless trees.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtree.forest.deep.cascade.training import LayerTrainer
from streamtree.forest.deep.context import FitContext
from streamtree.forest.deep.crossfit import CrossFitPlan, draw_folds, tree_settings
from streamtree.forest.deep.examples import Examples, take_rows

CLEARLY = 2.0  # standard errors


class _Candidate(NamedTuple):
    kind: str
    min_samples_split: int


class _Trial(NamedTuple):
    candidate: _Candidate
    losses: np.ndarray  # one a row


# Clean labels favour extra trees grown in full, and noisy ones the best cut with larger leaves.
_CANDIDATES = [
    _Candidate("extra", 2),
    _Candidate("extra", 16),
    _Candidate("random", 2),
    _Candidate("random", 16),
    _Candidate("random", 64),
]
_MOST_ROWS = 10_000  # in the sample on which the trials run
_N_FOLDS = 3
_ROWS_TIMES_TREES = 6_000  # few rows get more trees, within the limits below
_FEWEST_TREES = 2
_MOST_TREES = 20


class ModelSelector:
    """Chooses `forests` and `min_samples_split` for the layers, and then judges extra features."""

    def __init__(self, examples: Examples, context: FitContext) -> None:
        self._context = context
        self._seed = context.seed_for(0, 1)
        # One fold of many is a sample with the classes in proportion.
        n_samples = math.ceil(len(examples.y) / _MOST_ROWS)
        sampled = draw_folds(examples.y, n_samples, self._seed) == 0
        if examples.splits is not None:
            sampled |= examples.splits.essential
        self._rows = np.flatnonzero(sampled)
        self._examples = examples.take(self._rows)
        losses = self._losses("trying kinds of forest", self._examples, _CANDIDATES)
        ranked = sorted(map(_Trial, _CANDIDATES, losses), key=lambda trial: trial.losses.sum())
        self._best, self._best_losses = ranked[0]
        # Extra trees add variety to any layer, so they keep a place unless they are clearly worse.
        extra_losses = next(trial.losses for trial in ranked if trial.candidate.kind == "extra")
        third = "random" if _is_lower(self._best_losses, extra_losses, CLEARLY) else "extra"
        self.forests = (self._best.kind, self._best.kind, third)
        self.min_samples_split = self._best.min_samples_split
        context.log(
            f"auto: forests are {', '.join(self.forests)}; min_samples_split is {self.min_samples_split}"
        )

    def helps(self, what: str, features: np.ndarray, margin: float) -> bool:
        """Whether more features cut the loss by over `margin` standard errors."""
        widened = self._examples.widened(take_rows(features, self._rows))
        (losses,) = self._losses(f"trying {what}", widened, [self._best])
        helpful = _is_lower(losses, self._best_losses, margin)
        self._context.log(f"auto: {what} is {'kept' if helpful else 'left out'}")
        return helpful

    def _losses(self, what: str, examples: Examples, candidates: Sequence[_Candidate]) -> np.ndarray:
        """Candidates x rows: each row's estimated Brier loss, times its weight."""
        n_rows = len(examples.y)
        forests = [tree_settings(kind, _N_FOLDS, min_samples_split=size) for kind, size in candidates]
        n_trees = min(max(_ROWS_TIMES_TREES // n_rows, _FEWEST_TREES), _MOST_TREES)
        plan = CrossFitPlan(forests * 2, n_trees, _N_FOLDS, self._seed)
        no_vectors = np.empty((n_rows, 0), np.float32)
        trainer = LayerTrainer(examples, self._context, keeps_trees=False)
        errors = trainer.grow(what, plan, np.arange(n_rows), no_vectors).votes
        errors[np.arange(n_rows), :, examples.y] -= 1
        first, second = np.split(errors, 2, axis=1)
        return np.einsum("rfc,rfc->fr", first, second, dtype=np.float64) * examples.weights


def _is_lower(losses: np.ndarray, others: np.ndarray, margin: float) -> bool:
    """Whether the mean of the paired differences favours `losses` by over `margin` standard errors."""
    gains = others - losses
    return bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
