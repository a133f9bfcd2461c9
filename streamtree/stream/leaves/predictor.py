"""How a leaf answers: naive Bayes, trusted as far as it has proved right in that leaf.

Naive Bayes counts correlated features twice, which makes it overconfident. So a leaf scores several
powers of the likelihood (`TRUST`), from 0 (the majority class) to 1, and predicts with the best so far.
A *level of trust* is an index into those powers.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel
from streamtree.stream.leaves.layout import N_TRUSTS, TRUST, Starts, total_of, unsigned

# The codes of `leaf_prediction`: "mc", "nb" and "nba".
MAJORITY, NAIVE_BAYES, ADAPTIVE = range(3)

# The rows of `evidence`, which has a column for each class.
EVIDENCE_ROWS = 2
LIKELIHOODS, SCORES = range(EVIDENCE_ROWS)

_TRUSTS = np.array(TRUST)


@hot_kernel
def trust_level(at: Starts, predictor: np.ndarray, leaf_prediction: int, nb_threshold: float) -> int:
    """The level that a leaf predicts at. An adaptive leaf takes the highest of those with the most hits."""
    if leaf_prediction == MAJORITY:
        return 0
    if nb_threshold > 0 and total_of(predictor[: at.n_classes]) < nb_threshold:
        return 0
    best = N_TRUSTS - 1
    if leaf_prediction == ADAPTIVE:
        most_hits = predictor[unsigned(at.hits + best)]
        for level in range(N_TRUSTS - 2, -1, -1):
            hits = predictor[unsigned(at.hits + level)]
            best = level if hits > most_hits else best
            most_hits = max(hits, most_hits)
    return best


@hot_kernel
def score_classes(at: Starts, predictor: np.ndarray, evidence: np.ndarray, level: int) -> int:
    """Fill in the SCORES of `evidence` from its LIKELIHOODS, and return the best class, or -1 if none.

    A score is a class's weight at level 0, and otherwise its log probability up to a constant.
    """
    trust = _TRUSTS[unsigned(level)]
    best = -1
    best_score = -np.inf
    for label in range(at.n_classes):
        weight = predictor[label]
        log_prior = predictor[unsigned(at.log_priors + label)]
        score = log_prior + trust * evidence[LIKELIHOODS, label] if level else weight
        score = score if weight > 0.0 else -np.inf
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
def wrong_levels(at: Starts, predictor: np.ndarray, evidence: np.ndarray, label: int) -> int:
    """A bit for each level of trust at which some class is likelier than `label`."""
    own_weight = predictor[unsigned(label)]
    own_likelihood = evidence[LIKELIHOODS, unsigned(label)]
    own_prior = predictor[unsigned(at.log_priors + label)]
    wrong = 0 if own_weight > 0.0 else -1  # no level predicts a class that the leaf has never met
    for other in range(at.n_classes):
        weight = predictor[other]
        prior_lead = predictor[unsigned(at.log_priors + other)] - own_prior if weight > 0.0 else -np.inf
        likelihood_lead = evidence[LIKELIHOODS, other] - own_likelihood
        wrong |= weight > own_weight
        for level in range(1, N_TRUSTS):
            wrong |= (prior_lead + _TRUSTS[level] * likelihood_lead > 0.0) << level
    return wrong
