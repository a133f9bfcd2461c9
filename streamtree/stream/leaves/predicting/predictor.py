"""How a classification leaf chooses among its ways of predicting, which are its *levels*.

Each level gives a class a score: a *base* plus a power of a likelihood.

- The first levels are naive Bayes, with the log prior as their base. Naive Bayes counts correlated features
  twice, which makes it overconfident. So they use the powers in `TRUST`, from 0 (the majority class) to 1.
- The others have a linear model's score as their base. Their likelihood is that of the features which the
  linear model leaves out, with the powers in `LINEAR_TRUST`.

Before a leaf learns a row, each level that predicts it correctly gains a *hit*. The leaf answers at the level
with the most hits, among those that `leaf_prediction` allows.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree._jit.lanes import Lanes, first_lanes, greatest, lane_numbers, load, where
from streamtree.stream.leaves.layout import (
    LINEAR_TRUST,
    N_LEVELS,
    N_TRUSTS,
    TRUNK_LEVEL,
    TRUST,
    Starts,
    total_of,
    unsigned,
)

# The codes of `leaf_prediction`: "mc", "nb", "nba", "linear" and "auto".
MAJORITY, NAIVE_BAYES, ADAPTIVE, LINEAR, AUTO = range(5)

# The rows of `class_factors`.
FACTORS, LOG_FACTORS = range(2)

# A leaf's levels are worked on side by side, each in a lane.
_POWERS = np.array(TRUST + LINEAR_TRUST)


@hot_kernel
def trust_level(at: Starts, predictor: np.ndarray, leaf_prediction: int, nb_threshold: float) -> int:
    """Return the level that a leaf predicts at: the last allowed one of those with the most hits."""
    if leaf_prediction == MAJORITY:
        return 0
    if nb_threshold > 0 and total_of(predictor[: at.n_classes]) < nb_threshold:
        return 0
    n_levels = at.counts - at.hits
    if leaf_prediction == NAIVE_BAYES:
        return n_levels - 1
    allowed = first_lanes(n_levels) & (lane_numbers() >= (N_TRUSTS if leaf_prediction == LINEAR else 0))
    hits = where(allowed, load(predictor, at.hits, n_levels), -np.inf)
    return int(greatest(where(hits == greatest(hits), lane_numbers(), 0.0)))


@hot_kernel
def score_levels(
    at: Starts,
    predictor: np.ndarray,
    trunk: np.ndarray,
    class_factors: np.ndarray,
    label: int,
    likelihoods: tuple[float, float],
    linear_scores: tuple[float, float],
) -> Lanes:
    """Return a class's score at each level: its weight at level 0, and otherwise a log probability.

    If the leaf's own linear model is blank, the prior replaces it. If the trunk is blank, the leaf's own
    model replaces that.
    """
    of_all, of_rest = likelihoods
    own, of_trunk = linear_scores
    bonus = class_factors[LOG_FACTORS, unsigned(label)]
    prior = predictor[unsigned(at.log_priors + label)] + bonus
    own = own + bonus if predictor[unsigned(at.model)] > 0.0 else prior
    of_trunk = of_trunk + bonus if trunk[0] > 0.0 else own
    levels = lane_numbers()
    bases = where(levels < N_TRUSTS, prior, where(levels == TRUNK_LEVEL, of_trunk, own))
    scores = bases + load(_POWERS, 0, N_LEVELS) * where(levels < N_TRUSTS, of_all, of_rest)
    return where(levels == 0, predictor[unsigned(label)] * class_factors[FACTORS, unsigned(label)], scores)


@hot_kernel
def fill_probabilities(scores: np.ndarray, best: int, level: int, shares: np.ndarray) -> None:
    """Turn the classes' `scores` (classes x levels) at one level into `shares` that add up to 1."""
    column = unsigned(level)
    top = scores[unsigned(best), column]
    shares[unsigned(best)] = 1.0 if level else max(top, 0.0)
    for other in range(len(shares) - 1):
        row = unsigned(other + (other >= best))  # this skips the best class without a branch
        shares[row] = math.exp(scores[row, column] - top) if level else max(scores[row, column], 0.0)
    total = total_of(shares)
    for label in range(len(shares)):
        shares[label] /= total
