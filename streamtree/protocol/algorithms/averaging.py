"""One node's part in averaging summaries over the network, in rounds.

The plain round is `x_i <- sum_j W_ij x_j`. Here each node also has a value that it has *told* its neighbours,
and the round is

    x_i <- x_i + sum_j W_ij (told_j - told_i).

The two are the same when nodes tell their values exactly. But whatever was told, each link's term is the
negative of the term at its other end. So a node can send only the rounded *change* in its value, and the
network's total is still kept. A link whose changes stop coming has no term from then on. Its weight stays
with the node itself, which keeps the weights doubly stochastic. The sum over links is called the *pull*.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from streamtree.models.summary import Codec, Summary, merge_common
from streamtree.protocol.algorithms.rounds import Step


class Averaging:
    """One node's state in one episode. Rounds count from 1.

    The nodes' estimates add up to their starting summaries as long as both ends of each link have mixed the
    same rounds. A change that comes late is mixed as if it had come in time, by replaying the rounds. A part
    of the model is mixed only between nodes that both have it.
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
        """Return the number of rounds that have come from a neighbour."""
        return len(self._heard[neighbour])

    def change_to_tell(self) -> Summary:
        """Return the estimate less what was last told. The caller rounds this, and passes it to `tell`."""
        change = self.estimate().copy()
        self._codec.merge(change, self._told, -1.0)
        return change

    def tell(self, change: Summary) -> None:
        """Record the change that this node has sent, and move on to the next round."""
        self._codec.merge(self._told, change)
        self._own_changes.append(change)
        self.round += 1

    def hear(self, neighbour: int, change: Summary) -> None:
        """Record a neighbour's change for its next round."""
        heard = self._heard[neighbour]
        heard.append(change)
        if len(heard) <= self._rounds_mixed and neighbour not in self._last_round:
            self._start_again()

    def cut(self, neighbour: int, last_round: int) -> None:
        """Stop mixing over a link after `last_round`, since the neighbour has missed our later rounds."""
        if neighbour not in self._last_round:
            self._last_round[neighbour] = last_round
            self._start_again()

    def estimate(self) -> Summary:
        """Return the estimate of the nodes' mean summary after the rounds so far. Do not modify it."""
        while self._rounds_mixed < self.round:
            self._mix_round(self._rounds_mixed)
            self._rounds_mixed += 1
        return self._value

    def _usable_rounds(self, neighbour: int) -> int:
        heard = len(self._heard[neighbour])
        return min(heard, self._last_round[neighbour]) if neighbour in self._last_round else heard

    def _start_again(self) -> None:
        """Discard the mixing so far, so that `estimate` replays all rounds."""
        self._rounds_mixed = 0
        self._value = self.start
        self._value_before = self.start
        self._pull = self.start.zeros()  # the sum over the links of W_ij (told_j - told_i)

    def _mix_round(self, done: int) -> None:
        """Mix the round that follows `done` rounds."""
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
        """Add to the pull what was told in the round that follows `done` rounds."""
        merge = partial(merge_common, self._codec)
        # This node's own change is subtracted once for all the neighbours that have the same parts.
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
        """Take a link's first `rounds` changes back out of the pull."""
        weight = self._weights[neighbour]
        for ours, theirs in zip(self._own_changes[:rounds], self._heard[neighbour], strict=False):
            merge_common(self._codec, self._pull, theirs, -weight)
            merge_common(self._codec, self._pull, ours, weight, theirs.keys)
