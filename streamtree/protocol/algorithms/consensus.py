"""`consensus`: nodes average their counts with their neighbours, and none is special.

How an *episode* goes:

1. In the period that the last decision planned, each node summarises its counts and draws a ticket.
2. For some rounds it sends its neighbours a `Mix`. A round begins when theirs for the one before are in.
   Each `Mix` also carries the lowest ticket heard of, and a bit for each node whose rows are in it.
3. A node that has heard of no lower ticket than its own scales its average to the network's totals,
   decides, and floods a `Proposal`.
4. Every node adopts the best proposal, once no better one has come for a while.

Lazy nodes hold an episode when a part of the model is due, on that part alone, and start it from their
own counts. Eager nodes, as in the paper, hold one on all parts in every period, and carry the result
forward. Nodes that need not `agree` skip steps 3 and 4: each decides for itself.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from streamtree.protocol.algorithms.averaging import Averaging, Step, steps
from streamtree.protocol.catch_up import Beacon, CatchUpMessage
from streamtree.protocol.model import Plan, Summary
from streamtree.protocol.node import Setup
from streamtree.protocol.options import ProtocolOptions
from streamtree.protocol.sharing import SharingNode
from streamtree.protocol.wire.messages import Record, Update, Version, encode

# A proposal is adopted when no better one has come for this long.
_AGREEMENT_PERIODS = 0.2
# A neighbour that misses this many messages running is left out until it is heard again.
_MISSES_UNTIL_GONE = 2
_FIRST_PATIENCE_PERIODS = 2
# A round may take this many times the airtime of a node's own message, since neighbours repeat theirs.
_AIRTIME_ALLOWANCE = 4
_MOST_DEFAULT_ROUNDS = 16
_DEFAULT_EAGER_ROUNDS = 3


class Mix(Record, frozen=True, tag=12):
    """One round of one node's averaging."""

    version: Version
    episode: int
    round: int
    ticket: int  # the lowest that the sender has heard of
    contributors: bytes  # a bit for each node whose rows are in the running sum
    keys: tuple[int, ...]
    n_tallies: int
    running_sum: bytes


class Proposal(Record, frozen=True, tag=13):
    """A decision that floods the network. That of the later episode wins, and then the lower ticket."""

    episode: int
    ticket: int
    update: Update
    due_rows: tuple[tuple[int, int], ...]
    next_period: int
    next_keys: tuple[int, ...]

    @property
    def rank(self) -> tuple[int, int]:
        return -self.episode, self.ticket


@dataclass
class _Episode:
    """An episode that this node is taking part in."""

    number: int  # the period in which it began
    averaging: Averaging
    steps: Iterator[Step]
    lowest_ticket: int
    deadline: float = 0.0  # the period from which the round goes on without those who are silent
    misses: Counter[int] = field(default_factory=Counter)


def default_rounds(second_eigenvalue: float, lazy: bool) -> int:
    """Accelerated averaging needs rounds in proportion to one over the root of the spectral gap."""
    if not lazy:
        return _DEFAULT_EAGER_ROUNDS
    return min(math.ceil(2.6 / math.sqrt(max(1 - second_eigenvalue, 1e-9))), _MOST_DEFAULT_ROUNDS)


class ConsensusNode(SharingNode):
    """Averages with doubly-stochastic weights, so the nodes' estimates keep the network's total."""

    name = "consensus"
    messages = Mix | Proposal

    def __init__(self, setup: Setup) -> None:
        deployment = setup.deployment
        self._options = self._choose_options(deployment.options)
        super().__init__(setup, self._options.lazy)
        second_eigenvalue, _ = deployment.spectrum
        self._rounds = deployment.rounds or default_rounds(second_eigenvalue, self._pace.lazy)
        self._weights = dict(zip(setup.neighbours, setup.weights, strict=True))

        self._plan = Plan(0, tuple(self._replica.keys))
        self._episode: _Episode | None = None
        self._last_episode = -1
        self._patience_periods = _FIRST_PATIENCE_PERIODS
        self._contributors = 1 << setup.index
        self._carried: Summary | None = None  # what eager averaging has added to this node's own counts
        self._proposal: Proposal | None = None
        self._last_adopted = -1

    def _choose_options(self, options: ProtocolOptions) -> ProtocolOptions:
        return options

    # Events.

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        if self._episode is not None:
            if self.catch_up.age >= self._episode.deadline:
                self._stop_waiting(self._episode)
        elif (
            self.catch_up.age >= self._plan.period
            and self._proposal is None
            and self.catch_up.age > self._last_episode
        ):
            self._advance_if_ready(self._join(self.catch_up.age, self._plan.keys))
        elif (self.catch_up.age - self._last_episode) % self._options.heartbeat_periods == 0:
            self.catch_up.send_beacon(self.setup.neighbours)

    def _hear(self, sender: int, message: Mix | Proposal) -> None:
        self.catch_up.hear_age(message.episode)
        if isinstance(message, Mix):
            self._hear_mix(sender, message)
        else:
            self._consider(message, sender)

    def _hear_of_version(self, sender: int, message: CatchUpMessage) -> None:
        if isinstance(message, Beacon):
            self._compare_versions(sender, message.version)
        else:
            self.catch_up.receive(sender, message)

    def _on_timer(self, tag: Hashable) -> None:
        """The wait for a better proposal is over. The tag is the rank of the one that began it."""
        if self._proposal is not None and self._proposal.rank == tag:
            self._adopt(self._proposal)

    def _on_lost(self, neighbour: int) -> None:
        if self._episode is not None:
            self._episode.misses[neighbour] = _MISSES_UNTIL_GONE
            self._advance_if_ready(self._episode)

    def _on_resume(self) -> None:
        self._episode = None
        self._proposal = None
        self._plan = Plan(self.catch_up.age, ())

    def _on_model_changed(self) -> None:
        self._close_episode()
        self._proposal = None

    # Averaging.

    def _join(self, number: int, wanted: tuple[int, ...]) -> _Episode:
        """Begin an episode, and send its first round."""
        if self._pace.lazy:
            self._contributors = 1 << self.setup.index
            known = set(self._replica.keys)
            start = self._replica.summarise([key for key in wanted if key in known])
        else:
            start = self._replica.summarise(self._replica.keys)
        if self._carried is not None:
            self._replica.merge_common(start.without_tallies(), self._carried, 1.0)
        if not self._options.agree:
            start = start.without_tallies()

        averaging = Averaging(self._replica, self._weights, start)
        spectrum = self._deployment.spectrum if self._options.accelerate else None
        episode = _Episode(number, averaging, steps(self._rounds, spectrum), self._ticket(number))
        self._episode = episode
        self._last_episode = number
        self._advance(episode)
        return episode

    def _hear_mix(self, sender: int, mix: Mix) -> None:
        if self._options.agree and not self._reach_version(sender, mix.version):
            return
        if mix.episode > self._last_episode:
            self._close_episode()
            self._join(mix.episode, mix.keys)
        episode = self._episode
        if episode is not None and episode.number == mix.episode:
            running_sum = self._replica.decode_averages(mix.running_sum, mix.keys, mix.n_tallies)
            episode.averaging.hear(sender, mix.round, running_sum)
            episode.lowest_ticket = min(episode.lowest_ticket, mix.ticket)
            episode.misses.pop(sender, None)
            self._contributors |= int.from_bytes(mix.contributors)
            self._advance_if_ready(episode)

    def _reach_version(self, neighbour: int, version: Version) -> bool:
        """Whether this node has a neighbour's version, if need be by adopting the proposal that it holds."""
        ours = self._replica.version
        if version == ours:
            return True
        if self._proposal is not None and ours.after(self._proposal.update) == version:
            self._adopt(self._proposal)
            return True
        # Whichever of the two is behind, the neighbour must hear that it need not wait for this node.
        if version > ours:
            self.catch_up.send_beacon([neighbour])
        self._compare_versions(neighbour, version)
        return False

    def _compare_versions(self, neighbour: int, version: Version) -> None:
        """A neighbour with another version cannot take part in the episode."""
        self.catch_up.compare(neighbour, version)
        if version != self._replica.version and self._episode is not None:
            self._episode.misses[neighbour] = _MISSES_UNTIL_GONE
            self._advance_if_ready(self._episode)

    def _stop_waiting(self, episode: _Episode) -> None:
        # The neighbours may only be slow, and then sending more would choke the radio.
        self._patience_periods = min(2 * self._patience_periods, self._options.heartbeat_periods)
        self._advance(episode)
        self._advance_if_ready(episode)

    def _advance_if_ready(self, episode: _Episode) -> None:
        while self._episode is episode and episode.averaging.has_heard_all_but(episode.misses):
            self._advance(episode)

    def _advance(self, episode: _Episode) -> None:
        """Send the next round or, after the last, conclude."""
        step = next(episode.steps, None)
        if step is None:
            self._conclude(episode)
            return
        running_sum = episode.averaging.advance(step)
        contributors = self._contributors.to_bytes((self.setup.n_nodes + 7) // 8)
        mix = Mix(
            self._replica.version,
            episode.number,
            episode.averaging.round,
            episode.lowest_ticket if self._options.agree else 0,
            contributors if self._options.network_size == "estimated" else b"",
            running_sum.keys,
            len(running_sum.tallies),
            self._replica.encode_averages(running_sum),
        )
        size = self.courier.send(
            mix, (n for n in self.setup.neighbours if episode.misses[n] < _MISSES_UNTIL_GONE)
        )
        airtime_periods = _AIRTIME_ALLOWANCE * size / self._deployment.bytes_per_period
        episode.deadline = self.catch_up.age + self._patience_periods * (1 + airtime_periods)

    def _close_episode(self) -> Summary | None:
        """Stop averaging, and return this node's estimate of the mean."""
        if self._episode is None:
            return None
        averaging = self._episode.averaging
        self._episode = None
        mean = averaging.estimate()
        if not self._pace.lazy:
            self._carry_forward(averaging.start.without_tallies(), mean.without_tallies())
        return mean

    def _carry_forward(self, start: Summary, mean: Summary) -> None:
        carried = start.zeros()
        if self._carried is not None:
            self._replica.merge_common(carried, self._carried, 1.0)
        self._replica.merge(carried, mean, 1.0)
        self._replica.merge(carried, start, -1.0)
        self._carried = carried

    # Deciding.

    def _conclude(self, episode: _Episode) -> None:
        totals = self._close_episode()
        assert totals is not None
        self._replica.scale_to_totals(totals, self._network_size())
        another_decides = self._options.agree and episode.lowest_ticket != self._ticket(episode.number)
        if another_decides or self.catch_up.is_behind:
            self._replica.monitor(totals)
            # The proposal will bring a plan. If none comes, the episode is held again.
            wait_periods = 2 if self._pace.lazy else 1
            self._plan = Plan(self.catch_up.age + wait_periods, self._plan.keys)
            return

        if not self._pace.lazy:
            # Without new rows, only the error of the average could make a part seem due.
            is_quiet = self._options.agree and not totals.new_rows
            totals = totals.narrowed([] if is_quiet else self._replica.due_keys(totals))
        update, due_rows, plan = self._decide(totals, episode.number)
        if not self._options.agree:
            self._replica.apply(update)
            self._replica.reschedule(due_rows)
        elif self._pace.lazy or due_rows or not update.is_empty:
            schedule = tuple(due_rows.items())
            self._consider(Proposal(episode.number, episode.lowest_ticket, update, schedule, *plan), None)

    def _network_size(self) -> int:
        """What turns a mean count into the network's. The paper leaves it out."""
        if self._options.network_size == "estimated":
            return self._contributors.bit_count()
        return self.setup.n_nodes if self._options.network_size == "given" else 1

    def _consider(self, proposal: Proposal, sender: int | None) -> None:
        beaten = self._proposal is not None and self._proposal.rank <= proposal.rank
        stale = proposal.episode <= self._last_adopted or proposal.update.base != self._replica.version.digest
        if not (beaten or stale):
            self._proposal = proposal
            self.courier.send(proposal, (n for n in self.setup.neighbours if n != sender))
            self.wake_after(_AGREEMENT_PERIODS, proposal.rank)

    def _adopt(self, proposal: Proposal) -> None:
        if not proposal.update.is_empty:
            self._close_episode()
        self._replica.apply(proposal.update)
        self._replica.reschedule(dict(proposal.due_rows))
        self._proposal = None
        self._last_adopted = proposal.episode
        self._plan = Plan(proposal.next_period, proposal.next_keys)

    def _ticket(self, episode: int) -> int:
        """A lottery that no node wins often. The low bits make every ticket distinct."""
        draw = hashlib.blake2b(encode((episode, self.setup.index)), digest_size=2).digest()
        return int.from_bytes(draw) << 20 | self.setup.index


class PrintedConsensusNode(ConsensusNode):
    """`consensus` as its paper prints it: no agreement, laziness or acceleration, and N left out."""

    name = "consensus-printed"

    def _choose_options(self, options: ProtocolOptions) -> ProtocolOptions:
        return replace(options, agree=False, network_size="ignored", lazy=False, accelerate=False)
