"""One node's part in averaging sums over the network, in rounds.

The plain round is `x_i <- sum_j W_ij x_j`. Here a node instead sends `s_i`, the running sum of its
values, and works out `x_i = start_i + sum_j W_ij (s_j - s_i)`, which is the same when nothing is lost.
Each link's term is taken at the last round heard over it, and is the negative of the term at the
other end. So a lost message is made good by the next, and the weight of a neighbour that has gone
stays with the node itself, which keeps the weights doubly stochastic.
"""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streamtree.protocol.sums import Sums, add_sums
from streamtree.stream.leaves.layout import LeafLayout
from streamtree.stream.leaves.statistics import add_scaled

# Chebyshev's polynomial damps the eigenvalues in its interval alike. Aiming for a gap of at least
# this over rounds squared keeps that factor near 20, even where the slowest ones are out of reach.
_GAP_TIMES_ROUNDS_SQUARED = 6.8
_FEWEST_ROUNDS_TO_ACCELERATE = 4


class Keyed(NamedTuple):
    keys: tuple[int, ...]
    sums: Sums


def steps(rounds: int, spectrum: tuple[float, float] | None) -> Iterator[tuple[float, float]]:
    """Each round's momentum and step length: Chebyshev's for the spectrum, or the plain ones without it."""
    if spectrum is None or rounds < _FEWEST_ROUNDS_TO_ACCELERATE:
        yield from [(1.0, 1.0)] * rounds
        return
    low = spectrum[1]
    high = max(min(spectrum[0], 1 - _GAP_TIMES_ROUNDS_SQUARED / rounds**2), low)
    radius, momentum = (high - low) / (2 - high - low), 2.0
    for done in range(rounds):
        momentum = 1 / (1 - radius**2 * momentum / 4) if done else momentum
        yield momentum if done else 1.0, 2 / (2 - high - low)


class Averaging:
    def __init__(self, layout: LeafLayout, weights: Mapping[int, float], start: Keyed) -> None:
        self._layout, self._weights, self.start = layout, weights, start
        self.round = 0
        self._sent: dict[int, Sums] = {}
        self._heard: dict[int, dict[int, Keyed]] = {}
        self._latest = dict.fromkeys(weights, -1)

    def advance(self, momentum: float, step: float) -> Sums:
        """The running sum to send in the next round. The caller may round it."""
        running = self.start.sums.zeros()
        # The last sum goes first: it has nearly all the cells, so that later terms seldom insert one.
        for back, factor in (0, momentum), (1, 1 - momentum):
            if factor and self.round > back:
                self._add(running, Keyed(self.start.keys, self._sent[self.round - back]), factor)
        self._add_estimate(running, momentum * step)
        self.round += 1
        self._sent[self.round] = running
        self._forget()
        return running

    def hear(self, neighbour: int, round_: int, running: Keyed) -> None:
        self._heard.setdefault(neighbour, {})[round_] = running
        self._latest[neighbour] = max(self._latest[neighbour], round_)

    def has_heard_all_but(self, excused: Container[int]) -> bool:
        """Whether the other neighbours have reached this node's round."""
        return not [n for n, round_ in self._latest.items() if round_ < self.round and n not in excused]

    def estimate(self) -> Sums:
        value = self.start.sums.zeros()
        self._add_estimate(value, 1.0)
        return value

    def _add_estimate(self, target: Sums, factor: float) -> None:
        self._add(target, self.start, factor)
        own_weights: dict[tuple[int, tuple[int, ...]], float] = {}
        for neighbour, round_ in self.matched_rounds():
            theirs, weight = self._heard[neighbour][round_], factor * self._weights[neighbour]
            self._add(target, theirs, weight)
            own_weights[round_, theirs.keys] = own_weights.get((round_, theirs.keys), 0.0) + weight
        for (round_, shared), weight in own_weights.items():
            self._add(target, Keyed(self.start.keys, self._sent[round_]), -weight, shared)

    def matched_rounds(self) -> Iterator[tuple[int, int]]:
        """Each neighbour that has been heard, and the round at which its link's term is taken."""
        for neighbour in self._weights:
            heard = self._heard.get(neighbour, {})
            if self.round in heard:
                yield neighbour, self.round
            elif rounds := heard.keys() & self._sent.keys():
                yield neighbour, max(rounds)

    def _forget(self) -> None:
        """Keep only the rounds that a link's term, or the momentum, may still need."""
        matched = dict(self.matched_rounds())
        for neighbour, round_ in matched.items():
            self._heard[neighbour] = {r: keyed for r, keyed in self._heard[neighbour].items() if r >= round_}
        needed = set(matched.values())
        self._sent = {r: sums for r, sums in self._sent.items() if r in needed or r > self.round - 3}

    def _add(self, target: Sums, other: Keyed, factor: float, only: tuple[int, ...] | None = None) -> None:
        """Leaves mix only between nodes that both have them."""
        keys, added = self.start.keys, other.sums.statistics
        if other.keys == keys and only in (None, keys):
            add_sums(self._layout, *target, *other.sums, factor)
            return
        np.add(target.tallies, factor * other.sums.tallies, out=target.tallies)
        place = {key: at for at, key in enumerate(other.keys) if only is None or key in only}
        for at, key in enumerate(keys):
            if key in place:
                add_scaled(self._layout, target.statistics[at], added[place[key]], factor)
