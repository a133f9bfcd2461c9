"""Small trial forests, by which the `auto` preset chooses on training rows alone.

A forest of a few trees is noisy, and its loss favours whatever smooths. So each trial grows two, and takes
the product of their held-out errors. Their noise is independent and cancels, which leaves an unbiased
estimate of the Brier score of a forest of endless trees.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamtree.forest.deep.crossfit import Plan, Run, deal_folds, tree_settings
from streamtree.forest.deep.layer import Examples, LayerGrower, take_rows

_SPLIT_SIZES = (2, 12, 64)
_MOST_ROWS = 10_000
_N_FOLDS = 3
_ROWS_TIMES_TREES = 12_000


class Audition:
    def __init__(self, examples: Examples, run: Run) -> None:
        self._run, self._seed = run, run.seed_for(0, 1)
        # One fold of many is a sample with the classes in proportion.
        n_samples = -(-len(examples.y) // _MOST_ROWS)
        self._rows = rows = np.flatnonzero(deal_folds(examples.y, n_samples, self._seed) == 0)
        self._examples = examples._replace(
            X=take_rows(examples.X, rows), y=examples.y[rows], weights=examples.weights[rows]
        )
        losses = self._losses("trying leaf sizes", self._examples, _SPLIT_SIZES)
        best = int(np.average(losses, axis=1, weights=self._examples.weights).argmin())
        self.min_samples_split, self._baseline = _SPLIT_SIZES[best], losses[best]
        run.say(f"auto: min_samples_split is {self.min_samples_split}")

    def helps(self, what: str, features: Any, margin: float) -> bool:
        """Whether more features cut the loss by over `margin` standard errors."""
        widened = self._examples.widened(take_rows(features, self._rows))
        (losses,) = self._losses(f"trying {what}", widened, [self.min_samples_split])
        gains = (self._baseline - losses) * widened.weights
        helpful = bool(gains.mean() > margin * gains.std() / np.sqrt(len(gains)))
        self._run.say(
            f"auto: {what} {'helps, and is kept' if helpful else 'is no clear help, and is left out'}"
        )
        return helpful

    def _losses(self, what: str, examples: Examples, split_sizes: Sequence[int]) -> np.ndarray:
        """Sizes x rows."""
        n_rows = len(examples.y)
        forests = [
            tree_settings("extra", _N_FOLDS, min_samples_split=size) for size in split_sizes for _ in "ab"
        ]
        plan = Plan(forests, min(max(_ROWS_TIMES_TREES // n_rows, 2), 25), _N_FOLDS, self._seed)
        no_vectors = np.empty((n_rows, 0), np.float32)
        errors = LayerGrower(examples, self._run).grow(what, plan, np.arange(n_rows), no_vectors).votes
        errors[np.arange(n_rows), :, examples.y] -= 1
        return np.einsum("rsc,rsc->sr", errors[:, 0::2], errors[:, 1::2], dtype=np.float64)
