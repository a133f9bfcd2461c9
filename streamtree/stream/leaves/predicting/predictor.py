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
from streamtree._jit.lanes import Lanes, first_lanes, greatest, lane_numbers, load, spread, where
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

# The rows of `evidence`, which has a column for each class. The first four are bases, and include the
# class's factor. REST is the likelihood of the features that a linear model leaves out.
EVIDENCE_ROWS = 7
WEIGHTS, PRIORS, OWN_MODEL, TRUNK, LIKELIHOODS, REST, SCORES = range(EVIDENCE_ROWS)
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
def fill_bases(
    at: Starts, predictor: np.ndarray, trunk: np.ndarray, class_factors: np.ndarray, evidence: np.ndarray
) -> None:
    """Fill in the bases in `evidence`, which already holds the linear models' raw scores.

    If the leaf's own linear model is blank, the priors replace it. If the trunk is blank, the leaf's own
    model replaces that. A class that the leaf has never met is ruled out.
    """
    has_model = predictor[unsigned(at.model)] > 0.0
    for label in range(at.n_classes):
        weight = predictor[label]
        bonus = class_factors[LOG_FACTORS, label] if weight > 0.0 else -np.inf
        prior = predictor[unsigned(at.log_priors + label)] + bonus
        own = evidence[OWN_MODEL, label] + bonus if has_model else prior
        evidence[WEIGHTS, label] = weight * class_factors[FACTORS, label] if weight > 0.0 else -np.inf
        evidence[PRIORS, label] = prior
        evidence[OWN_MODEL, label] = own
        evidence[TRUNK, label] = evidence[TRUNK, label] + bonus if trunk[0] > 0.0 else own


@hot_kernel
def _score(evidence: np.ndarray, level: int, label: int | np.uint64) -> float:
    """Return a class's weight at level 0, and otherwise its log probability up to a constant."""
    if level == 0:
        return evidence[WEIGHTS, label]
    if level < N_TRUSTS:
        return evidence[PRIORS, label] + _POWERS[unsigned(level)] * evidence[LIKELIHOODS, label]
    base = evidence[TRUNK, label] if level == TRUNK_LEVEL else evidence[OWN_MODEL, label]
    return base + _POWERS[unsigned(level)] * evidence[REST, label]


@hot_kernel
def score_classes(evidence: np.ndarray, level: int) -> int:
    """Fill in the SCORES of `evidence` at a level, and return the best class, or -1 if there is none."""
    best = -1
    best_score = -np.inf
    for label in range(evidence.shape[1]):
        score = _score(evidence, level, label)
        evidence[SCORES, label] = score
        best = label if score > best_score else best
        best_score = max(best_score, score)
    return best


@hot_kernel
def fill_probabilities(scores: np.ndarray, best: int, level: int, shares: np.ndarray) -> None:
    """Turn the scores of `score_classes` into `shares` that add up to 1."""
    total = 0.0
    for label in range(len(scores)):
        shares[label] = math.exp(scores[label] - scores[best]) if level else max(scores[label], 0.0)
        total += shares[label]
    for label in range(len(scores)):
        shares[label] /= total


@hot_kernel
def right_levels(evidence: np.ndarray, label: int) -> Lanes:
    """Return a lane for each level: 1 if no class scores higher than `label` there, and otherwise 0."""
    # No level predicts a class that the leaf has never met.
    right = spread(1.0 if evidence[WEIGHTS, unsigned(label)] > 0.0 else 0.0)
    scores = _level_scores(evidence, unsigned(label))
    for place in range(evidence.shape[1] - 1):
        other = unsigned(place + (place >= label))
        right = where(_level_scores(evidence, other) > scores, 0.0, right)
    return right


@hot_kernel
def _level_scores(evidence: np.ndarray, label: np.uint64) -> Lanes:
    """Return a class's `_score` at every level, one in each lane."""
    levels = lane_numbers()
    bases = where(levels == TRUNK_LEVEL, evidence[TRUNK, label], evidence[OWN_MODEL, label])
    bases = where(levels < N_TRUSTS, evidence[PRIORS, label], bases)
    likelihoods = where(levels < N_TRUSTS, evidence[LIKELIHOODS, label], evidence[REST, label])
    return where(levels == 0, evidence[WEIGHTS, label], bases + load(_POWERS, 0, N_LEVELS) * likelihoods)
