"""Scoring a plain forest, and weighting its votes, on the rows that each tree's bootstrap left out."""

import warnings
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees

OUT_OF_BAG_ATTRIBUTES = ("oob_score_", "oob_decision_function_", "oob_tree_scores_")


class Bags(NamedTuple):
    """A fingerprint of a fit's bootstrap samples.

    Out-of-bag scoring draws each tree's sample again, so after a warm start it needs an equal fingerprint.
    """

    seed: int
    n_draws: int
    checksum: int  # of the labels and weights

    @classmethod
    def of(cls, training: Training) -> Self:
        """Return the fingerprint of the samples that `training` draws."""
        bagging = training.bagging
        checksum = zlib.crc32(bagging.weights.data, zlib.crc32(training.labels.data))
        return cls(int(bagging.seed), bagging.n_draws, checksum)


def score_out_of_bag(
    training: Training,
    trees: Trees,
    X: Any,
    classes: np.ndarray,
    *,
    metric: Callable[[np.ndarray, np.ndarray], float] | None,
    weigh_votes: bool,
    n_jobs: int | None,
) -> tuple[Trees, dict[str, Any]]:
    """Return the trees, with new vote weights if `weigh_votes`, and the values of OUT_OF_BAG_ATTRIBUTES.

    The default metric is accuracy.
    """
    out_of_bag = training.out_of_bag(trees, X, n_jobs)
    labels = training.labels
    if weigh_votes and (out_of_bag.accuracy > 0).any():
        trees = replace(
            trees, weights=np.nan_to_num(out_of_bag.accuracy, nan=np.nanmean(out_of_bag.accuracy))
        )
        out_of_bag = training.out_of_bag(trees, X, n_jobs)
    shares = out_of_bag.shares(np.bincount(labels, training.bagging.weights))
    voted_on = out_of_bag.votes.any(axis=1)
    if not voted_on.all():
        warnings.warn(
            f"{np.count_nonzero(~voted_on)} rows were never out of bag, and are left out of oob_score_. "
            "Their probabilities are the class prior; use more trees to avoid this.",
            stacklevel=3,
        )
    true = classes[labels[voted_on]]
    predicted = classes[shares[voted_on].argmax(axis=1)]
    return trees, {
        "oob_score_": float((metric or _accuracy)(true, predicted)) if voted_on.any() else np.nan,
        "oob_decision_function_": shares,
        "oob_tree_scores_": out_of_bag.accuracy,
    }


def _accuracy(true: np.ndarray, predicted: np.ndarray) -> float:
    return (true == predicted).mean()
