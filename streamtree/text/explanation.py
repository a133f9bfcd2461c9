"""Explaining a prediction by the Shapley value of each word.

A text's feature row is the sum of one part for each word. The parts are added one by one, in random orders,
and a word is credited with the mean change that its part makes to the model's probability. The result is an
estimate, and differs from deleting the word and computing the text's features again. A sentence encoder
reads the text as a whole, so its scores are one more part, which is credited in the same way.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

# Only the words with the largest parts get a value of their own, which bounds the cost for a long text.
_MOST_WORDS = 150
_ORDERS = 64
_LEAST_PRINTED = 5e-4  # a smaller shift would print as 0.0


@dataclass(frozen=True)
class Explanation:
    """Why a text got a class. `prior`, the words' shifts and `rest` add up to `probability`.

    Attributes:
        label: The class that is explained.
        probability: Its probability, as `predict_proba` gives it.
        prior: Its share of the training texts.
        words: (word, shift) pairs, the largest shift first. A negative shift speaks against the class.
        rest: The total shift of all that is not listed: the other words, and the encoder.
        encoder: The part of `rest` that is the sentence encoder's, or None if the model has no encoder.

    Examples:
        >>> print(Explanation("sea", 0.9, 0.5, [("whale", 0.45), ("oven", -0.07)], 0.02))
        sea: 90.0% (prior 50.0%)
          +45.0  whale
           -7.0  oven
           +2.0  (other words)
    """

    label: Hashable
    probability: float
    prior: float
    words: list[tuple[str, float]]
    rest: float
    encoder: float | None = None

    def __str__(self) -> str:
        shifts = list(self.words)
        other_words = self.rest - (self.encoder or 0)
        if abs(other_words) >= _LEAST_PRINTED:
            shifts.append(("(other words)", other_words))
        if self.encoder is not None:
            shifts.append(("(the encoder)", self.encoder))
        lines = [f"{100 * shift:+7.1f}  {word}" for word, shift in shifts]
        return "\n".join([f"{self.label}: {self.probability:.1%} (prior {self.prior:.1%})", *lines])


def shapley_values(parts: Any, probability: Callable[[Any], np.ndarray], prior: float) -> np.ndarray:
    """Estimate the Shapley value of each row of `parts`. All but the largest parts get 0.

    `probability` maps sums of parts to the model's probability, and `prior` is its value for the empty sum.
    """
    sizes = np.asarray((parts * parts).sum(axis=1))
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    values = np.zeros(len(sizes))
    if not len(ranked):
        return values
    # Each of the largest parts is a player of Shapley's game, and all the others together are one more.
    players = np.minimum(np.arange(len(ranked)), _MOST_WORDS)
    n_players = players[-1] + 1
    ones = np.ones(len(ranked), np.float32)
    parts_of_player = sparse.csr_array((ones, (players, ranked)), (n_players, len(sizes)))
    pooled = parts_of_player @ parts
    running_sum = sparse.csr_array(np.tri(n_players, dtype=np.float32))

    credit = np.zeros(n_players)
    rng = np.random.default_rng(0)
    for _ in range(_ORDERS // 2):
        # An order and its reverse have opposite errors, so using both reduces the variance.
        forward = rng.permutation(n_players)
        for order in (forward, forward[::-1]):
            after_each = probability(running_sum @ pooled[order])
            credit[order] += np.diff(after_each, prepend=prior) / _ORDERS
    values[ranked[:_MOST_WORDS]] = credit[:_MOST_WORDS]
    return values
