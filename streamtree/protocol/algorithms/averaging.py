"""One node's part in averaging summaries over the network, in rounds.

The plain round is `x_i <- sum_j W_ij x_j`. Here a node instead sends `s_i`, the running sum of its
values, and works out `x_i = start_i + sum_j W_ij (s_j - s_i)`, which is the same when nothing is lost.
Each link's term is taken at the last round heard over it, and is the negative of the term at the
other end. So a lost message is made good by the next, and the weight of a neighbour that has gone
stays with the node itself, which keeps the weights doubly stochastic.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from streamtree.protocol.model import SharedModel, Summary

# Chebyshev's polynomial damps the eigenvalues in its interval alike. Aiming for a gap of at least
# this over rounds squared keeps that factor near 20, even where the slowest ones are out of reach.
_GAP_TIMES_ROUNDS_SQUARED = 6.8
_FEWEST_ROUNDS_TO_ACCELERATE = 4
# The momentum needs the last two running sums, and a slow neighbour may yet match the one before.
_ROUNDS_KEPT = 3


class Step(NamedTuple):
    """How far one round goes. Without acceleration both are 1."""

    momentum: float
    length: float


def steps(rounds: int, spectrum: tuple[float, float] | None) -> Iterator[Step]:
    """Each round's step: Chebyshev's for the weights' spectrum, or the plain one without it."""
    if spectrum is None or rounds < _FEWEST_ROUNDS_TO_ACCELERATE:
        yield from [Step(1.0, 1.0)] * rounds
        return
    second_largest, low = spectrum
    high = max(min(second_largest, 1 - _GAP_TIMES_ROUNDS_SQUARED / rounds**2), low)
    radius = (high - low) / (2 - high - low)
    length = 2 / (2 - high - low)
    yield Step(1.0, length)
    momentum = 2.0
    for _ in range(rounds - 1):
        momentum = 1 / (1 - radius**2 * momentum / 4)
        yield Step(momentum, length)


class Averaging:
    """One node's state in one episode of averaging.

    The nodes' estimates add up to their starting summaries whenever the two ends of each link have last
    heard each other in the same round. A part mixes only between nodes that both have it.
    """

    def __init__(self, model: SharedModel, weights: Mapping[int, float], start: Summary) -> None:
        self.start = start
        self.round = 0
        self._merge = model.merge_common
        self._weights = weights
        self._sent: dict[int, Summary] = {}  # running sums, by round
        self._heard: dict[int, dict[int, Summary]] = {}  # the same, by neighbour and then round
        self._latest_round = dict.fromkeys(weights, -1)

    def advance(self, step: Step) -> Summary:
        """The running sum to send in the next round. The caller may round it."""
        running = self.start.zeros()
        # The last sum goes first: it has nearly all the bins, so that later terms seldom insert one.
        if self.round > 0:
            self._merge(running, self._sent[self.round], step.momentum)
        if self.round > 1 and step.momentum != 1:
            self._merge(running, self._sent[self.round - 1], 1 - step.momentum)
        self._add_estimate(running, step.momentum * step.length)
        self.round += 1
        self._sent[self.round] = running
        self._forget_old_rounds()
        return running

    def hear(self, neighbour: int, round_: int, running: Summary) -> None:
        self._heard.setdefault(neighbour, {})[round_] = running
        self._latest_round[neighbour] = max(self._latest_round[neighbour], round_)

    def has_heard_all_but(self, excused: Container[int]) -> bool:
        """Whether the other neighbours have reached this node's round."""
        for neighbour, round_ in self._latest_round.items():
            if round_ < self.round and neighbour not in excused:
                return False
        return True

    def estimate(self) -> Summary:
        """Of the mean of the nodes' starting summaries."""
        value = self.start.zeros()
        self._add_estimate(value, 1.0)
        return value

    def matched_rounds(self) -> Iterator[tuple[int, int]]:
        """Each neighbour that has been heard, and the round at which its link's term is taken."""
        for neighbour in self._weights:
            heard = self._heard.get(neighbour, {})
            if self.round in heard:
                yield neighbour, self.round
            elif rounds := heard.keys() & self._sent.keys():
                yield neighbour, max(rounds)

    def _add_estimate(self, target: Summary, factor: float) -> None:
        self._merge(target, self.start, factor)
        # Links of one round, and with the same parts in common, subtract this node's own sum together.
        own_weights: defaultdict[tuple[int, tuple[int, ...]], float] = defaultdict(float)
        for neighbour, round_ in self.matched_rounds():
            theirs = self._heard[neighbour][round_]
            weight = factor * self._weights[neighbour]
            self._merge(target, theirs, weight)
            own_weights[round_, theirs.keys] += weight
        for (round_, their_keys), weight in own_weights.items():
            self._merge(target, self._sent[round_], -weight, their_keys)

    def _forget_old_rounds(self) -> None:
        """Keep only the rounds that a link's term, or the momentum, may still need."""
        matched = dict(self.matched_rounds())
        for neighbour, oldest in matched.items():
            self._heard[neighbour] = {r: sums for r, sums in self._heard[neighbour].items() if r >= oldest}
        needed = set(matched.values())
        recent = self.round - _ROUNDS_KEPT
        self._sent = {r: sums for r, sums in self._sent.items() if r in needed or r > recent}
