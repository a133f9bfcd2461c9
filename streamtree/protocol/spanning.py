"""A spanning tree that elects its root and repairs itself, by messages alone.

In each *term* every node takes the best claim that it has heard: the lowest root rank, then the
fewest hops. It announces each improvement, naming its parent, which is how parents know their
children. Any sign of trouble starts the next term, so there is one mechanism for all faults, and
no route from an old term can linger in a loop.
"""

import numpy as np

from streamtree.protocol.grower import Decision
from streamtree.protocol.messages import Announce, Beacon, Heartbeat, Message, Update, encode
from streamtree.protocol.node import Setup
from streamtree.protocol.sharing import SharingNode

# How much later than its time a heartbeat may come, and the longest that an election is waited for.
_GRACE_PERIODS = 3


class SpanningNode(SharingNode):
    def __init__(self, setup: Setup, lazy: bool, rank: int) -> None:
        super().__init__(setup, lazy)
        self._rank = rank
        self.term, self.root_rank, self.hops = -1, rank, 0
        self.parent: int | None = None
        self.children: list[int] = []
        self._strangers: set[int] = set()  # neighbours that have not joined this root in this term
        self._fewest_hops: dict[int, int] = {}  # that each of the others has claimed
        self._unreachable: set[int] = set()
        self._broken = True
        self._rejoin_in_periods = 0
        self._elected_at = self._heard_at = self._heartbeat = -1

    @property
    def is_root(self) -> bool:
        return self.parent is None

    @property
    def settled(self) -> bool:
        """Whether the election is over, as far as this node can see."""
        return self._strangers <= self._unreachable or self.period - self._elected_at >= _GRACE_PERIODS

    def undelivered(self, neighbour: int) -> None:
        self._unreachable.add(neighbour)
        self._broken |= neighbour == self.parent or neighbour in self.children

    def resume(self) -> None:
        # The first period is for learning the current term, so that the next one is really new.
        self._broken, self._rejoin_in_periods = True, 2

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        heartbeat_periods, silence = self._deployment.options.heartbeat_periods, self.period - self._heard_at
        if self._rejoin_in_periods:
            self._rejoin_in_periods -= 1
            self._broken = True
        if self._broken or (not self.is_root and silence > heartbeat_periods + _GRACE_PERIODS):
            self._follow(self.term + 1, self._rank, 0, None)
        elif self.is_root and silence > heartbeat_periods:
            self._pass_down(encode(Heartbeat(self.period)))
        elif (self.period + self.setup.index) % heartbeat_periods == 0:
            self.broadcast(encode(self._announcement()))
        # Parts of a network that was cut find each other again by these.
        if self._strangers and (self.period - self._elected_at) % _GRACE_PERIODS == _GRACE_PERIODS - 1:
            self._tell(self._announcement(), sorted(self._strangers))

    def _handle(self, sender: int, message: Message, payload: bytes) -> None:
        if type(message) is Announce:
            self._hear_claim(sender, message)
            self._compare(sender, message.version)
        elif type(message) is Heartbeat:
            if sender != self.parent:
                self._tell(self._announcement(), [sender])
            elif message.period > self._heartbeat:
                self._heartbeat = message.period
                self._pass_down(payload)
        elif type(message) is Update:
            if message.base == self.replica.version.digest:
                self.replica.apply(message)
                self._pass_down(payload)
                self._tree_replaced()
            else:
                self._tell(Beacon(self.replica.version), [sender])

    def _publish(self, decision: Decision) -> None:
        self.replica.apply(decision.update)
        self.grower.accept(self.replica, decision.due)
        if decision.update.changes:
            self._pass_down(encode(decision.update))

    def _pass_down(self, payload: bytes) -> None:
        self._heard_at = self.period
        self.send(payload, self.children)

    def _routes_changed(self) -> None:
        """Drop whatever was under way in the old spanning tree."""

    def _hear_claim(self, sender: int, claim: Announce) -> None:
        theirs, ours = (-claim.term, claim.root_rank), (-self.term, self.root_rank)
        if theirs > ours:
            # An election's own announcements are on their way to it; a late one needs telling.
            if self.period > self._elected_at:
                self._tell(self._announcement(), [sender])
            return
        if claim.term > self.term and self._rank <= claim.root_rank:
            self._follow(claim.term, self._rank, 0, None)
        elif theirs < ours or claim.hops + 1 < self.hops:
            self._follow(claim.term, claim.root_rank, claim.hops + 1, sender)
        # A neighbour's hops only fall, so a claim of more was overtaken on the way.
        if claim.root_rank == self.root_rank and claim.hops <= self._fewest_hops.get(sender, claim.hops):
            self._fewest_hops[sender] = claim.hops
            self._strangers.discard(sender)
            is_child = claim.parent == self.setup.index
            if is_child != (sender in self.children):
                self.children = sorted({*self.children} ^ {sender})

    def _follow(self, term: int, root_rank: int, hops: int, parent: int | None) -> None:
        if (term, root_rank) != (self.term, self.root_rank):
            self._broken &= term == self.term
            self.children, self._strangers, self._unreachable = [], set(self.setup.neighbours), set()
            self._fewest_hops = {}
            self._elected_at = self._heard_at = self.period
            self._routes_changed()
        self.term, self.root_rank, self.hops, self.parent = term, root_rank, hops, parent
        self._tell(self._announcement(), self.setup.neighbours)

    def _announcement(self) -> Announce:
        return Announce(self.replica.version, self.term, self.root_rank, self.hops, self.parent)


def shuffled_rank(index: int) -> int:
    """A distinct rank above 0 for each node. Ranks that rose along a line would make elections quadratic."""
    return pow(3, 31 * index + 1000, 65_537)
