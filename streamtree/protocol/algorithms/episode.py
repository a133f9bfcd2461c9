"""How the rounds of one episode of `consensus` travel.

A node broadcasts each round's change, and goes on when it has its neighbours' changes for that round. If some
are missing after a while, it asks just those neighbours to `Resend`, which they do with acknowledgements. A
neighbour that is lost, or stays silent, is not waited for. So every episode ends in a bounded time.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from streamtree.models.messages import Key, MalformedMessage, Natural, Record, Version, encode
from streamtree.models.summary import Summary
from streamtree.protocol.algorithms.averaging import Averaging
from streamtree.protocol.algorithms.rounds import Step
from streamtree.protocol.node import replica_of
from streamtree.protocol.options import MAX_ROUNDS
from streamtree.protocol.sharing import SharingNode

# A node waits this long for a round, or this many times the airtime of its whole neighbourhood.
_LEAST_PATIENCE_PERIODS = 0.02
_PATIENCE_IN_AIRTIMES = 9
# Where frames are lost but never collide, it waits for the airtime of a few rounds and of this many bytes.
_ROUNDS_OF_PATIENCE = 3
_BYTES_OF_PATIENCE = 2000
_SHORTEST_PATIENCE_PERIODS = 0.001
# Broadcasts are spread at random over this share of that wait.
_SPREAD_SHARE = 0.7
# The chance with which a round should reach each neighbour. A resend costs several times a broadcast.
_LEAST_DELIVERY = 0.9
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# Each request to resend waits twice as long as the last. After this many, and a wait this long, the node goes
# on without the round.
_MOST_ASKS = 4
_LEAST_LAST_WAIT_PERIODS = 0.3
# The mean bytes that a round puts on the air, as a share of the first round's payload.
_COST_OF_A_ROUND = 0.8
_MOST_TALLIES = 1 << 22
# Later rounds correct the rounding of earlier ones, so the step grows by one for every so many rounds that
# are still to come, up to a limit.
_ROUNDS_A_STEP = 6
_MOST_COARSENING = 4.0

Rounds = Annotated[int, Meta(ge=1, le=MAX_ROUNDS)]


class EpisodeName(NamedTuple):
    """Names an episode without any clock. The greater is the later."""

    after: Natural  # the number of the episode whose decision was last adopted, or 0
    number: Natural


class Opening(Record, frozen=True):
    """Describes the summary that a node is averaging. It is sent with the first round."""

    version: Version
    keys: tuple[Key, ...]
    n_tallies: Annotated[int, Meta(ge=0, le=_MOST_TALLIES)]
    rounds: Rounds
    n_nodes: Annotated[int, Meta(ge=1)]  # as the sender counts them, which sets its rounding


class Mix(Record, frozen=True, tag=12):
    """One round of one node's averaging.

    The lowest ticket, the budgets' wait and the wanted rounds travel with it. Each is a minimum or a maximum
    over the network, so it spreads from neighbour to neighbour, and needs no message of its own.
    """

    episode: EpisodeName
    round: Natural
    opening: Opening | None
    change: bytes
    ticket: Natural | None  # the lowest heard of, if that has changed
    wait_periods: Natural  # the longest that a node's budget needs before another episode
    rounds_wanted: Natural  # the most that a node wants the next episode to have


class Resend(Record, frozen=True, tag=14):
    """Asks a neighbour to send these rounds again, as far as it has come."""

    episode: EpisodeName
    first: Rounds
    last: Rounds = MAX_ROUNDS


class RoundTimer(NamedTuple):
    """The tag of an episode's waits."""

    episode: EpisodeName
    round: int  # the last that had been sent
    to_send: bool  # True to send the next round, and False to check whether this one is stuck


class Episode:
    """One node's rounds in one episode. The node passes it events, and concludes once `is_over`."""

    def __init__(
        self,
        node: SharingNode,
        name: EpisodeName,
        start: Summary,
        *,
        weights: Mapping[int, float],
        schedule: Sequence[Step],
        ticket: int,
        rounding: float,
        rounds_wanted: int,
    ) -> None:
        self.name = name
        self.averaging = Averaging(replica_of(node).codec, weights, start, schedule)
        self.own_ticket = ticket
        self.lowest_ticket = ticket
        self.wait_periods = 0
        self.rounds_wanted = rounds_wanted
        self.is_over = False

        self._node = node
        self._replica = replica_of(node)
        self._n_rounds = len(schedule)
        self._rounding = rounding
        self._sent: list[Mix] = []
        self._told_ticket: int | None = None
        self._openings: dict[int, Opening] = {}
        self._early: dict[tuple[int, int], Mix] = {}  # by sender and round: those that came before their turn
        self._lacks_from: dict[int, int] = {}  # the round that each neighbour last asked for
        self._excused = set(node.courier.links.lost)
        self._awaited: set[int] = set()  # those whose change for the present round is still to come
        self._airtime_periods = 0.0
        self._asks = 0
        self._is_about_to_send = False

    @property
    def is_half_done(self) -> bool:
        """Whether more than half of the rounds have been sent."""
        return 2 * self.averaging.round > self._n_rounds

    def begin(self) -> None:
        self._send_soon()
        self._go_on_if_ready()

    def hear(self, sender: int, mix: Mix) -> None:
        """Take a neighbour's round. One that comes out of order is kept, and the gap is asked for."""
        averaging = self.averaging
        expected = averaging.rounds_heard(sender) + 1
        if mix.round > MAX_ROUNDS or (mix.round == 1) != (mix.opening is not None):
            raise MalformedMessage("an episode has no such round")
        if mix.round > self._n_rounds:
            return  # its sender has missed a decision, and holds a longer episode
        if mix.round > expected:
            held = [round_ for theirs, round_ in self._early if theirs == sender]
            self._early[sender, mix.round] = mix
            first = max(held, default=expected - 1) + 1
            if first < mix.round:
                self._node.courier.send(Resend(self.name, first, mix.round - 1), [sender])
        elif mix.round == expected:
            self._take(sender, mix)
            while self._early and (later := self._early.pop((sender, expected + 1), None)):
                self._take(sender, later)
                expected += 1
            if expected >= averaging.round:
                self._excused.discard(sender)
                self._awaited.discard(sender)
            if not self._awaited:
                self._go_on_if_ready()

    def resend(self, asker: int, request: Resend) -> None:
        """Send the rounds that a neighbour lacks. This works after the episode is over here, too."""
        self._lacks_from[asker] = request.first
        for mix in self._sent[request.first - 1 : request.last]:
            self._node.courier.send(mix, [asker])

    def excuse(self, neighbour: int) -> None:
        """Do not wait for a neighbour that cannot take part just now."""
        self._excused.add(neighbour)
        self._awaited.discard(neighbour)
        self._go_on_if_ready()

    def lose(self, neighbour: int) -> None:
        """Stop waiting for a lost neighbour, and stop mixing the rounds that it is known to lack."""
        if neighbour in self._lacks_from and not self.is_over:
            self.averaging.cut(neighbour, self._lacks_from[neighbour] - 1)
        self.excuse(neighbour)

    def wake(self, timer: RoundTimer) -> None:
        """Send a delayed round, or ask again for missing ones, or at last go on without them."""
        if self.is_over or timer.round != self.averaging.round:
            return
        if timer.to_send:
            self._is_about_to_send = False
            self._send_round()
            self._go_on_if_ready()
        elif self._is_about_to_send:
            return
        elif self._asks < _MOST_ASKS or self._patience_periods() * 2**self._asks < _LEAST_LAST_WAIT_PERIODS:
            self._asks += 1
            for neighbour in sorted(self._awaited):
                self._node.courier.send(
                    Resend(self.name, self.averaging.rounds_heard(neighbour) + 1), [neighbour]
                )
            self._check_later()
        else:
            self._excused |= self._awaited
            self._awaited.clear()
            self._go_on_if_ready()

    def _take(self, sender: int, mix: Mix) -> None:
        """Decode a neighbour's next round, and merge the ticket, wait and rounds that came with it."""
        opening = mix.opening or self._openings[sender]
        if opening.n_tallies != len(self.averaging.start.tallies):
            raise MalformedMessage("the tallies are not those of this model")
        rounding = rounding_for(self._rounding, opening.n_nodes, opening.rounds - mix.round)
        change = self._replica.codec.decode_change(mix.change, opening.keys, opening.n_tallies, rounding)
        self._openings[sender] = opening
        self._lacks_from.pop(sender, None)
        self.averaging.hear(sender, change)
        if mix.ticket is not None and mix.ticket < self.lowest_ticket:
            self.lowest_ticket = mix.ticket
        if mix.wait_periods > self.wait_periods:
            self.wait_periods = mix.wait_periods
        if mix.rounds_wanted > self.rounds_wanted:
            self.rounds_wanted = mix.rounds_wanted

    def _is_awaited(self, neighbour: int) -> bool:
        heard = self.averaging.rounds_heard(neighbour)
        has_finished = heard and heard >= self._openings[neighbour].rounds
        return heard < self.averaging.round and not has_finished and neighbour not in self._excused

    def _go_on_if_ready(self) -> None:
        while not (self.is_over or self._is_about_to_send or self._awaited):
            if self.averaging.round == self._n_rounds:
                self.is_over = True
            else:
                self._send_soon()

    def _send_soon(self) -> None:
        """Send the next round, after a random delay if neighbours' broadcasts could collide."""
        if not (self._node.courier.links.has_seen_loss and self._node.setup.deployment.frames_collide):
            self._send_round()
            return
        self._is_about_to_send = True
        draw = (
            zlib.crc32(encode((self._node.setup.index, self.name, self.averaging.round))) * _GOLDEN_RATIO % 1
        )
        self._node.wake_after(
            draw * _SPREAD_SHARE * self._patience_periods(), RoundTimer(self.name, self.averaging.round, True)
        )

    def _send_round(self) -> None:
        node = self._node
        change = self.averaging.change_to_tell()
        n_nodes = node.setup.n_nodes
        rounding = rounding_for(self._rounding, n_nodes, self._n_rounds - self.averaging.round - 1)
        packed = self._replica.codec.encode_change(change, self.averaging.estimate(), rounding)
        self.averaging.tell(change)
        self._awaited = set(filter(self._is_awaited, node.setup.neighbours))
        opening = None
        if not self._sent:
            opening = Opening(
                self._replica.version, change.keys, len(change.tallies), self._n_rounds, n_nodes
            )
            self.wait_periods = node.budget.periods_until_next(
                expected_cost_bytes(len(packed), self._n_rounds)
            )
        mix = Mix(
            self.name,
            self.averaging.round,
            opening,
            packed,
            self.lowest_ticket if self.lowest_ticket != self._told_ticket else None,
            self.wait_periods,
            self.rounds_wanted,
        )
        self._told_ticket = self.lowest_ticket
        self._sent.append(mix)
        size = node.courier.spread(mix, _LEAST_DELIVERY)
        self._airtime_periods = max(self._airtime_periods, size / node.setup.deployment.bytes_per_period)
        self._asks = 0
        self._check_later()

    def _patience_periods(self) -> float:
        """Return how long to wait for the neighbours' rounds before asking for them."""
        deployment = self._node.setup.deployment
        if not deployment.frames_collide and self._node.courier.links.has_seen_loss:
            slack_periods = max(_BYTES_OF_PATIENCE / deployment.bytes_per_period, _SHORTEST_PATIENCE_PERIODS)
            return _ROUNDS_OF_PATIENCE * self._airtime_periods + slack_periods
        neighbourhood = len(self._node.setup.neighbours) + 1
        return max(_LEAST_PATIENCE_PERIODS, _PATIENCE_IN_AIRTIMES * neighbourhood * self._airtime_periods)

    def _check_later(self) -> None:
        self._node.wake_after(
            self._patience_periods() * 2**self._asks, RoundTimer(self.name, self.averaging.round, False)
        )


def rounding_for(rounding: float, n_nodes: int, rounds_to_come: int = 0) -> float:
    """Return a node's rounding for a round that has this many after it, given the option `rounding`."""
    # The totals have N times the mean's rounding error, but only the root of N times its sampling noise.
    finest = rounding / math.sqrt(n_nodes)
    return finest * min(1 + max(rounds_to_come, 0) / _ROUNDS_A_STEP, _MOST_COARSENING)


def expected_cost_bytes(first_round_bytes: int, n_rounds: int) -> float:
    """Estimate the bytes that one node will send in an episode."""
    return _COST_OF_A_ROUND * n_rounds * first_round_bytes
