"""How many rounds an episode of `consensus` has, and how large each round's step is.

With momentum, the rounds that a graph needs grow only as one over the square root of its spectral gap. But
the fastest schedule, Chebyshev's, leaves the fast modes oscillating, and they then amplify every rounding
error. So each step also looks ahead a little, as Nesterov's method does, which damps them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# This many rounds, divided by the square root of the gap, leave about a twentieth of the nodes' differences.
_ROUNDS_TIMES_ROOT_GAP = 2.0
_MOST_DEFAULT_ROUNDS = 40
_DEFAULT_EAGER_ROUNDS = 3
# From this class skew on, nodes need all those rounds. With less skew they take fewer, down to a floor.
_FULL_SKEW = 0.6
_FEWEST_ROUNDS_FOR_SKEW = 12

_FEWEST_ROUNDS_TO_ACCELERATE = 4
# How far a step looks ahead: 0 is the heavy ball, and 1 is Nesterov's method.
_LOOK_AHEAD = 0.3
# A step's length, as a share of the length at which the fastest mode would diverge.
_STABLE_SHARE = 0.8
# The slowest mode is damped a little less than critically, which is quicker over few rounds.
_DAMPING_RATIO = 0.8


class Step(NamedTuple):
    """The coefficients of one round, by which it moves an estimate."""

    momentum: float = 0.0
    length: float = 1.0
    lead: float = 0.0


def steps(rounds: int, spectrum: tuple[float, float] | None) -> Iterator[Step]:
    """Yield each round's step: accelerated for the weights' spectrum, or plain if there is no spectrum."""
    if spectrum is None or rounds < _FEWEST_ROUNDS_TO_ACCELERATE:
        yield from [Step()] * rounds
        return
    slowest, quickest = (max(1 - eigenvalue, 1e-9) for eigenvalue in spectrum)
    longest = _STABLE_SHARE * 4 / (1 + 2 * _LOOK_AHEAD) / quickest
    most_momentum = max(1 - _DAMPING_RATIO * math.sqrt(longest * slowest), 0.0) ** 2
    for done in range(rounds):
        # Momentum builds up, so that each round suits the modes that the earlier ones have left.
        momentum = min(done / (done + 2), most_momentum)
        ahead = _LOOK_AHEAD * momentum
        length = 2 * (1 + momentum) / max((1 + 2 * ahead) * quickest / _STABLE_SHARE, slowest + quickest)
        yield Step(momentum, length, ahead * length)


def default_rounds(second_eigenvalue: float, lazy: bool, skew: float = 1.0) -> int:
    """Return enough rounds for the graph, or fewer if the nodes' rows are much alike to begin with."""
    if not lazy:
        return _DEFAULT_EAGER_ROUNDS
    gap = max(1 - second_eigenvalue, 1e-9)
    full = min(math.ceil(_ROUNDS_TIMES_ROOT_GAP / math.sqrt(gap)), _MOST_DEFAULT_ROUNDS)
    return min(max(math.ceil(full * skew / _FULL_SKEW), _FEWEST_ROUNDS_FOR_SKEW), full)


class SkewGauge:
    """Measures how much a node's class shares differ from the network's, over all its episodes."""

    def __init__(self) -> None:
        self._own: np.ndarray | float = 0.0
        self._mean: np.ndarray | float = 0.0
        # The rows that would have to change class, as a share of a node's. It is 1 until more is known.
        self.skew = 1.0

    def add(self, own_rows: np.ndarray, mean_rows: np.ndarray) -> None:
        """Add the rows of each class with which the node began an episode, and its estimate of their mean."""
        own = self._own = self._own + own_rows
        mean = self._mean = self._mean + mean_rows
        if mean.sum() > 0:
            excess = own - own.sum() * mean / mean.sum()
            self.skew = min(float(np.abs(excess).sum() / 2 / max(mean.sum(), own.sum())), 1.0)
