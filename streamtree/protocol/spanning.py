"""A spanning tree that elects its root and repairs itself, by messages alone.

In each *term* every node takes the best claim that it has heard: the lowest root rank, then the
fewest hops. It announces each improvement, naming its parent, which is how parents know their
children. Any sign of trouble starts the next term, so there is one mechanism for all faults, and
no route from an old term can linger in a loop.

The root's updates go down the tree. When it has none, it sends heartbeats to show that it lives.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from streamtree.protocol.catch_up import CatchUp, CatchUpMessage
from streamtree.protocol.model import Decision
from streamtree.protocol.node import Node, replica_of
from streamtree.protocol.wire.messages import Record, Update, Version, encode

# How much later than its time a heartbeat may come, and the longest that an election is waited for.
_GRACE_PERIODS = 3
# A node that comes back spends one period learning the current term, so that the next is really new.
_REJOIN_PERIODS = 2


class Announce(Record, frozen=True, tag=7):
    """My place in the spanning tree, and my model's version."""

    version: Version
    term: int
    root_rank: int
    hops: int
    parent: int | None = None


class Heartbeat(Record, frozen=True, tag=8):
    """The root was alive in this period."""

    period: int


SpanningMessage = Announce | Heartbeat | Update | CatchUpMessage


class Claim(NamedTuple):
    """A claim to be the root. The lesser wins: that of the later term, and then that of the lower rank."""

    negated_term: int
    root_rank: int


class SpanningTree:
    """One node's place in the spanning tree.

    Once faults stop, the nodes that can reach each other come to have one root, on shortest paths.
    `on_new_root` is called when the term or the root changes, so that the protocol can drop what was
    under way in the old tree.
    """

    def __init__(self, node: Node, catch_up: CatchUp, rank: int, on_new_root: Callable[[], None]) -> None:
        self._node = node
        self._setup = node.setup
        self._replica = replica_of(node)
        self._catch_up = catch_up
        self._rank = rank
        self._on_new_root = on_new_root
        self._heartbeat_periods = node.setup.deployment.options.heartbeat_periods

        self.term = -1
        self.root_rank = rank
        self.hops = 0
        self.parent: int | None = None
        self.children: list[int] = []

        self._not_joined: set[int] = set()  # neighbours that have not joined this root in this term
        self._fewest_hops: dict[int, int] = {}  # that each of the others has claimed
        self._unreachable: set[int] = set()
        self._needs_election = True
        self._rejoin_in_periods = 0

        self._period = -1
        self._elected_at = -1
        self._root_heard_at = -1
        self._last_heartbeat = -1

    @property
    def is_root(self) -> bool:
        return self.parent is None

    @property
    def claim(self) -> Claim:
        """That of the root which this node follows."""
        return Claim(-self.term, self.root_rank)

    @property
    def settled(self) -> bool:
        """Whether the election is over, as far as this node can see."""
        return self._not_joined <= self._unreachable or self._period - self._elected_at >= _GRACE_PERIODS

    # Events, which the node passes on.

    def begin_period(self, period: int) -> None:
        """Start an election if something is wrong, and otherwise show that all is well."""
        self._period = period
        if self._rejoin_in_periods:
            self._rejoin_in_periods -= 1
            self._needs_election = True

        silence = period - self._root_heard_at
        root_is_lost = not self.is_root and silence > self._heartbeat_periods + _GRACE_PERIODS
        if self._needs_election or root_is_lost:
            self._stand_for_root(self.term + 1)
        elif self.is_root and silence > self._heartbeat_periods:
            self.pass_down(encode(Heartbeat(period)))
        elif (period + self._setup.index) % self._heartbeat_periods == 0:
            self._node.broadcast(self._announcement())

        # Parts of a network that was cut find each other again by these.
        if self._not_joined and (period - self._elected_at) % _GRACE_PERIODS == _GRACE_PERIODS - 1:
            self.announce(sorted(self._not_joined))

    def receive(self, sender: int, message: SpanningMessage, payload: bytes) -> None:
        if isinstance(message, Announce):
            self._hear_announcement(sender, message)
            self._catch_up.compare(sender, message.version)
        elif isinstance(message, Heartbeat):
            self._hear_heartbeat(sender, message, payload)
        elif isinstance(message, Update):
            if self._catch_up.try_update(sender, message):
                self.pass_down(payload)
                self._catch_up.on_change()
        else:
            self._catch_up.receive(sender, message)

    def undelivered(self, neighbour: int) -> None:
        self._unreachable.add(neighbour)
        if neighbour == self.parent or neighbour in self.children:
            self._needs_election = True

    def resume(self) -> None:
        self._needs_election = True
        self._rejoin_in_periods = _REJOIN_PERIODS

    # What a protocol may call.

    def publish(self, decision: Decision) -> None:
        """At the root: carry out a decision, and send its update to all."""
        self._replica.apply(decision.update)
        self._replica.reschedule(decision.due_rows)
        if not decision.update.is_empty:
            self.pass_down(encode(decision.update))

    def pass_down(self, payload: bytes) -> None:
        """Send on a message from the root, which also shows that the root lives."""
        self._root_heard_at = self._period
        self._node.send(payload, self.children)

    def announce(self, to: Iterable[int]) -> None:
        """Tell neighbours this node's place, as when one takes itself for its parent and is not."""
        self._node.send(self._announcement(), to)

    # The election.

    def _hear_announcement(self, sender: int, heard: Announce) -> None:
        their_claim = Claim(-heard.term, heard.root_rank)
        if their_claim > self.claim:
            # An election's own announcements are on their way to it; a late one needs telling.
            if self._period > self._elected_at:
                self.announce([sender])
            return
        if heard.term > self.term and self._rank <= heard.root_rank:
            self._stand_for_root(heard.term)
        elif their_claim < self.claim or heard.hops + 1 < self.hops:
            self._follow(heard.term, heard.root_rank, heard.hops + 1, parent=sender)

        # A neighbour's hops only fall, so an announcement of more was overtaken on the way.
        if heard.root_rank == self.root_rank and heard.hops <= self._fewest_hops.get(sender, heard.hops):
            self._fewest_hops[sender] = heard.hops
            self._not_joined.discard(sender)
            is_child = heard.parent == self._setup.index
            if is_child and sender not in self.children:
                self.children = sorted([*self.children, sender])
            elif not is_child and sender in self.children:
                self.children.remove(sender)

    def _hear_heartbeat(self, sender: int, heartbeat: Heartbeat, payload: bytes) -> None:
        if sender != self.parent:
            self.announce([sender])
        elif heartbeat.period > self._last_heartbeat:
            self._last_heartbeat = heartbeat.period
            self.pass_down(payload)

    def _stand_for_root(self, term: int) -> None:
        self._follow(term, self._rank, hops=0, parent=None)

    def _follow(self, term: int, root_rank: int, hops: int, parent: int | None) -> None:
        if term != self.term:
            self._needs_election = False
        if (term, root_rank) != (self.term, self.root_rank):
            self._forget_neighbours()
            self._elected_at = self._period
            self._root_heard_at = self._period
            self._on_new_root()
        self.term = term
        self.root_rank = root_rank
        self.hops = hops
        self.parent = parent
        self.announce(self._setup.neighbours)

    def _forget_neighbours(self) -> None:
        self.children = []
        self._not_joined = set(self._setup.neighbours)
        self._unreachable = set()
        self._fewest_hops = {}

    def _announcement(self) -> bytes:
        return encode(Announce(self._replica.version, self.term, self.root_rank, self.hops, self.parent))


def shuffled_rank(index: int) -> int:
    """A distinct rank above 0 for each node. Ranks that rose along a line would make elections quadratic."""
    return pow(3, 31 * index + 1000, 65_537)
