"""`consensus`: nodes average their counts with their neighbours, and none is special.

An *episode* is some rounds of averaging, each of which begins when the neighbours' messages for the
one before are in. Then the node that drew the lowest ticket checks the leaves, and its proposal floods.

Lazy nodes hold an episode when a leaf is due, on that leaf alone, and start it from their own counts.
Eager nodes, as in the paper, hold one on all leaves in every period, and carry the result forward.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from streamtree.protocol.algorithms.averaging import Averaging, Keyed, steps
from streamtree.protocol.grower import FIRST_PLAN, Plan
from streamtree.protocol.messages import Beacon, Message, Mix, Proposal, Version, encode
from streamtree.protocol.node import Setup
from streamtree.protocol.options import ProtocolOptions
from streamtree.protocol.replica import version_after
from streamtree.protocol.sharing import SharingNode
from streamtree.protocol.sums import Sums
from streamtree.stream.leaves.layout import statistics_of
from streamtree.stream.leaves.statistics import add_scaled

# A proposal is adopted when no better one has come for this long.
_AGREEMENT_PERIODS = 0.2
# A neighbour that misses this many messages running is left out until it is heard again.
_MISSES_UNTIL_GONE = 2
_MOST_DEFAULT_ROUNDS, _DEFAULT_EAGER_ROUNDS = 16, 3


@dataclass
class _Episode:
    number: int  # the period in which it began
    averaging: Averaging
    steps: Iterator[tuple[float, float]]
    ticket: int  # the lowest that has been heard
    deadline: float = 0.0
    misses: Counter[int] = field(default_factory=Counter)


def default_rounds(second_eigenvalue: float, lazy: bool) -> int:
    if not lazy:
        return _DEFAULT_EAGER_ROUNDS
    return min(math.ceil(2.6 / math.sqrt(max(1 - second_eigenvalue, 1e-9))), _MOST_DEFAULT_ROUNDS)


class ConsensusNode(SharingNode):
    name = "consensus"

    def __init__(self, setup: Setup) -> None:
        self._options = self._choose_options(setup._deployment.options)
        super().__init__(setup, self._options.lazy)
        self._rounds = self._deployment.rounds or default_rounds(self._deployment.spectrum[0], self.lazy)
        self._weights = dict(zip(setup.neighbours, setup.weights, strict=True))
        self._plan, self._last_episode = FIRST_PLAN, -1
        self._episode: _Episode | None = None
        self._proposal: Proposal | None = None
        self._last_adopted, self._patience = -1, 2
        self._contributors = 1 << setup.index
        self._gained: dict[int, np.ndarray] = {}  # what eager averaging has added to each leaf

    def _choose_options(self, options: ProtocolOptions) -> ProtocolOptions:
        return options

    def undelivered(self, neighbour: int) -> None:
        if self._episode is not None:
            self._episode.misses[neighbour] += 1
            self._advance_if_ready(self._episode)

    def resume(self) -> None:
        self._episode = self._proposal = None
        self._plan = Plan(self.period, ())

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        if self._episode is not None:
            if self.period >= self._episode.deadline:
                # The neighbours may only be slow, and then sending more would choke the radio.
                self._patience = min(2 * self._patience, self._options.heartbeat_periods)
                self._advance(self._episode)
                if self._episode is not None:
                    self._advance_if_ready(self._episode)
        elif self.period >= self._plan.period and self._proposal is None and self.period > self._last_episode:
            self._advance_if_ready(self._join(self.period, self._plan.keys))
        elif (self.period - self._last_episode) % self._options.heartbeat_periods == 0:
            self._tell(Beacon(self.replica.version), self.setup.neighbours)

    def _handle(self, sender: int, message: Message, payload: bytes) -> None:
        if type(message) is Mix:
            self._hear_mix(sender, message)
        elif type(message) is Proposal:
            self._consider(message, sender)

    def _hear_mix(self, sender: int, mix: Mix) -> None:
        if self._options.agree and mix.version != self.replica.version:
            if self._proposal and version_after(self.replica.version, self._proposal.update) == mix.version:
                self._adopt(self._proposal.episode, self._proposal.ticket)
            else:
                # Whichever of the two is behind, the sender must not wait for this node.
                self._tell(
                    Beacon(self.replica.version), [sender] if mix.version > self.replica.version else []
                )
                self._compare(sender, mix.version)
                return
        if mix.episode > self._last_episode:
            self._close_episode()
            self._join(mix.episode, mix.keys)
        episode = self._episode
        if episode is not None and episode.number == mix.episode:
            sums = self._deployment.counts.decode_averages(mix.sums, mix.n_tallies, len(mix.keys))
            episode.averaging.hear(sender, mix.round, Keyed(mix.keys, sums))
            episode.ticket = min(episode.ticket, mix.ticket)
            episode.misses.pop(sender, None)
            self._contributors |= int.from_bytes(mix.contributors)
            self._advance_if_ready(episode)

    def _join(self, number: int, wanted: tuple[int, ...]) -> _Episode:
        if self.lazy:
            self._contributors = 1 << self.setup.index
        keys = tuple(
            key for key in (wanted if self.lazy else self.replica.leaf_keys) if key in self.replica.leaves
        )
        sums = self.replica.take_sums(keys)
        for key, statistics in zip(keys, sums.statistics, strict=True):
            if key in self._gained:
                add_scaled(self._deployment.layout, statistics, self._gained[key], 1.0)
        if not self._options.agree:
            # Tallies are listed by place, which means nothing to a neighbour with another tree.
            sums = Sums(np.zeros(0), sums.statistics)
        averaging = Averaging(self._deployment.layout, self._weights, Keyed(keys, sums))
        schedule = steps(self._rounds, self._deployment.spectrum if self._options.accelerate else None)
        self._episode = _Episode(number, averaging, schedule, self._ticket(number))
        self._last_episode = number
        self._advance(self._episode)
        return self._episode

    def _advance_if_ready(self, episode: _Episode) -> None:
        while self._episode is episode and episode.averaging.has_heard_all_but(episode.misses):
            self._advance(episode)

    def _advance(self, episode: _Episode) -> None:
        averaging, step = episode.averaging, next(episode.steps, None)
        if step is None:
            self._conclude(episode)
            return
        running = averaging.advance(*step)
        contributors = self._contributors.to_bytes((self.setup.n_nodes + 7) // 8)
        mix = Mix(
            self.replica.version,
            episode.number,
            averaging.round,
            episode.ticket if self._options.agree else 0,
            contributors if self._options.network_size == "estimated" else b"",
            averaging.start.keys,
            len(running.tallies),
            self._deployment.counts.encode_averages(running),
        )
        payload = encode(mix)
        self.send(payload, (n for n in self.setup.neighbours if episode.misses[n] < _MISSES_UNTIL_GONE))
        episode.deadline = self.period + self._patience * (
            1 + 4 * len(payload) / self._deployment.bytes_per_period
        )

    def _close_episode(self) -> Sums | None:
        """Stop averaging, and return this node's estimate of the mean."""
        if self._episode is None:
            return None
        (keys, start), mean = self._episode.averaging.start, self._episode.averaging.estimate()
        layout = self._deployment.layout
        if not self.lazy:
            gained, self._gained = self._gained, {}
            for at, key in enumerate(keys):
                total = self._gained[key] = gained.get(key, np.zeros_like(start.statistics[at]))
                add_scaled(layout, total, mean.statistics[at], 1.0)
                add_scaled(layout, total, start.statistics[at], -1.0)
        self._episode = None
        return mean

    def _conclude(self, episode: _Episode) -> None:
        mean = self._close_episode()
        assert mean is not None
        keys, totals = list(episode.averaging.start.keys), self._totals(mean)
        if self.is_behind or (self._options.agree and episode.ticket != self._ticket(episode.number)):
            # Every node follows the errors, since any may hold the lowest ticket next.
            self.grower.verdicts(self.replica, totals.tallies)
            self._plan = Plan(self.period + 1 + self.lazy, self._plan.keys)
            return
        if not self.lazy:
            rows = totals.statistics[:, : self._deployment.layout.n_classes].sum(axis=1)
            # Without new rows, only the error of the average could make a leaf seem ripe.
            ripe = [] if self._options.agree and not totals.tallies[-1] else self.grower.ripe(keys, rows)
            keys, totals = [keys[at] for at in ripe], Sums(totals.tallies, totals.statistics[ripe])
        update, due, plan = self._decide(keys, totals, episode.number)
        if not self._options.agree:
            self.replica.apply(update)
            self.grower.accept(self.replica, due)
        elif self.lazy or due or update.changes:
            self._consider(Proposal(episode.number, episode.ticket, update, tuple(due.items()), *plan), None)

    def _totals(self, mean: Sums) -> Sums:
        """The network's counts: the mean times the number of nodes, which the paper leaves out."""
        sizes = {"estimated": self._contributors.bit_count(), "given": self.setup.n_nodes, "ignored": 1}
        size, layout = sizes[self._options.network_size], self._deployment.layout
        n_counts = sum(map(len, statistics_of(layout, self._tree.statistics[0])[:3]))
        for counts in (mean.tallies, *mean.statistics[:, :n_counts]):
            # Acceleration overshoots, so a count can be negative until the average has settled.
            np.maximum(counts * size, 0.0, out=counts)
            if size > 1 and np.abs(counts - counts.round()).max(initial=0) < 0.25:
                counts.round(out=counts)
        return mean

    def _consider(self, proposal: Proposal, sender: int | None) -> None:
        held = self._proposal
        beaten = held is not None and (-held.episode, held.ticket) <= (-proposal.episode, proposal.ticket)
        stale = proposal.episode <= self._last_adopted or proposal.update.base != self.replica.version.digest
        if not (beaten or stale):
            self._proposal = proposal
            self._tell(proposal, (n for n in self.setup.neighbours if n != sender))
            self.wake_after(_AGREEMENT_PERIODS, ("_adopt", proposal.episode, proposal.ticket))

    def _adopt(self, episode: int, ticket: int) -> None:
        proposal = self._proposal
        if proposal is None or (proposal.episode, proposal.ticket) != (episode, ticket):
            return
        if proposal.update.changes:
            self._close_episode()
        self.replica.apply(proposal.update)
        self.grower.accept(self.replica, dict(proposal.due))
        self._proposal, self._last_adopted = None, episode
        self._plan = Plan(proposal.next_period, proposal.next_keys)

    def _compare(self, neighbour: int, version: Version) -> None:
        super()._compare(neighbour, version)
        if version != self.replica.version and self._episode is not None:
            self._episode.misses[neighbour] = _MISSES_UNTIL_GONE
            self._advance_if_ready(self._episode)

    def _tree_replaced(self) -> None:
        self._close_episode()
        self._proposal = None

    def _ticket(self, episode: int) -> int:
        """A lottery that no node wins often. The low bits make every ticket distinct."""
        draw = hashlib.blake2b(encode((episode, self.setup.index)), digest_size=2).digest()
        return int.from_bytes(draw) << 16 | self.setup.index


class PrintedConsensusNode(ConsensusNode):
    name = "consensus-printed"

    def _choose_options(self, options: ProtocolOptions) -> ProtocolOptions:
        return replace(options, agree=False, network_size="ignored", lazy=False, accelerate=False)
