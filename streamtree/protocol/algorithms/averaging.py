"""One node's part in averaging summaries over the network, in rounds.

The plain round is `x_i <- sum_j W_ij x_j`. Here each node has a value that it has *told* its neighbours,
and the round is

    x_i <- x_i + sum_j W_ij (told_j - told_i).

That is the same when nodes tell their values exactly. But each link's term is the negative of the term
at its other end, whatever was told. So a node need only send the rounded *change* in what it tells, and
the total is kept all the same. A link whose changes stop coming has no term from then on: its weight
stays with the node itself, which keeps the weights doubly stochastic.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from streamtree.models.summary import Codec, Summary, merge_common
from streamtree.protocol.algorithms.rounds import Step


class Averaging:
    """One node's state in one episode. Rounds count from 1.

    The nodes' estimates add up to their starting summaries whenever the two ends of each link have mixed
    the same rounds over it. Changes that come late are mixed as if they had come in time. A part of the
    model mixes only between nodes that both have it.
    """

    def __init__(
        self, codec: Codec, weights: Mapping[int, float], start: Summary, schedule: Sequence[Step]
    ) -> None:
        self.start = start
        self._codec = codec
        self._weights = weights
        self._schedule = schedule
        self.round = 0  # the last that this node has told
        self._told = start.zeros()
        self._own_changes: list[Summary] = []
        self._heard: dict[int, list[Summary]] = {neighbour: [] for neighbour in weights}
        self._last_round: dict[int, int] = {}  # of the links that have been cut
        self._start_again()

    def rounds_heard(self, neighbour: int) -> int:
        return len(self._heard[neighbour])

    def mixed_rounds(self) -> dict[int, int]:
        """For each link that has a term, the rounds that are in it."""
        rounds = {neighbour: min(self._usable_rounds(neighbour), self.round) for neighbour in self._weights}
        return {neighbour: count for neighbour, count in rounds.items() if count}

    def change_to_tell(self) -> Summary:
        """From what was last told to the present estimate. The caller rounds it, and passes it to `tell`."""
        change = self.estimate().copy()
        self._codec.merge(change, self._told, -1.0)
        return change

    def tell(self, change: Summary) -> None:
        self._codec.merge(self._told, change)
        self._own_changes.append(change)
        self.round += 1

    def hear(self, neighbour: int, change: Summary) -> None:
        """A neighbour's change for the round after the last that was heard from it."""
        heard = self._heard[neighbour]
        heard.append(change)
        if len(heard) <= self._rounds_mixed and neighbour not in self._last_round:
            self._start_again()

    def cut(self, neighbour: int, last_round: int) -> None:
        """Mix no later round over a link, since the neighbour cannot have had one from this node."""
        if neighbour not in self._last_round:
            self._last_round[neighbour] = last_round
            self._start_again()

    def estimate(self) -> Summary:
        """Of the mean of the nodes' starting summaries, after the rounds told so far. Do not change it."""
        while self._rounds_mixed < self.round:
            self._mix_round(self._rounds_mixed)
            self._rounds_mixed += 1
        return self._value

    def _usable_rounds(self, neighbour: int) -> int:
        heard = len(self._heard[neighbour])
        return min(heard, self._last_round[neighbour]) if neighbour in self._last_round else heard

    def _start_again(self) -> None:
        self._rounds_mixed = 0
        self._value = self.start
        self._value_before = self.start
        self._pull = self.start.zeros()  # the sum over the links of W_ij (told_j - told_i)

    def _mix_round(self, done: int) -> None:
        """The round after `done`."""
        merge = self._codec.merge
        step = self._schedule[done]
        value = self.start.zeros()
        # The pull goes first: it has all the bins, so that later terms seldom insert one.
        if step.lead:
            merge(value, self._pull, -step.lead)
        self._update_pull(done)
        merge(value, self._pull, step.length + step.lead)
        merge(value, self._value, 1 + step.momentum)
        if step.momentum:
            merge(value, self._value_before, -step.momentum)
        self._value_before = self._value
        self._value = value

    def _update_pull(self, done: int) -> None:
        """Add what was told in the round after `done`."""
        merge = partial(merge_common, self._codec)
        # Links to neighbours with the same parts subtract this node's own change together.
        own_weights: defaultdict[tuple[int, ...], float] = defaultdict(float)
        for neighbour, weight in self._weights.items():
            usable = self._usable_rounds(neighbour)
            if usable > done:
                theirs = self._heard[neighbour][done]
                merge(self._pull, theirs, weight)
                own_weights[theirs.keys] += weight
            elif usable == done:
                self._remove_link(neighbour, done)
        for their_keys, weight in own_weights.items():
            merge(self._pull, self._own_changes[done], -weight, their_keys)

    def _remove_link(self, neighbour: int, rounds: int) -> None:
        weight = self._weights[neighbour]
        for ours, theirs in zip(self._own_changes[:rounds], self._heard[neighbour], strict=False):
            merge_common(self._codec, self._pull, theirs, -weight)
            merge_common(self._codec, self._pull, ours, weight, theirs.keys)
