"""A node's routing table: what its neighbours have announced, and the best parent among them.

The root is elected in numbered *terms*, as in Raft. A later term beats an earlier one, and within a term the
node with the lowest *rank*, a fixed number, wins. A route's *cost* measures its expected transmissions, and a
link that loses nothing costs `PERFECT_COST`. `spanning` describes the whole algorithm.
"""

from typing import Annotated, NamedTuple

from msgspec import Meta
from msgspec.structs import replace

from streamtree.models.messages import Natural, Record, Version
from streamtree.protocol.routing.link_quality import PERFECT_COST, LinkQuality

# A node leaves its parent only for a route that is better by most of a hop, and by this share of what
# loss adds to its present one, since that part of a cost is a noisy estimate.
_LEAST_GAIN = 0.75 * PERFECT_COST
_NOISE_SHARE = 0.25
# An announcement with a lower sequence number than the last one has arrived out of order. But if the last one
# is this many periods old, the sender is taken to have restarted, and to be counting afresh.
_OVERTAKING_PERIODS = 2

Term = Annotated[int, Meta(ge=-1, lt=2**62)]
# A claim to be the root: the negated term, and the rank. The smaller claim wins.
Claim = tuple[int, int]


class Stamp(NamedTuple):
    """Identifies a message from a root, without any clock. A root numbers its messages from 1."""

    term: Term
    root_rank: Natural
    number: Natural

    @property
    def claim(self) -> Claim:
        return -self.term, self.root_rank


class Announce(Record, frozen=True, tag=7):
    """The sender's place in the spanning tree, and the version of its model."""

    serial: Natural  # the sender's sequence number for its announcements
    version: Version
    stamp: Stamp  # of the last message that the sender has had from its root
    cost: Natural | None  # of the sender's route to the root; None if it has none
    hops: Natural
    parent: Natural | None


class Route(NamedTuple):
    """A route to the root. Routes compare as tuples, and the smaller is better."""

    cost: int
    hops: int
    parent: int


class NeighbourTable:
    """The latest announcement of each neighbour that follows the same root as this node."""

    def __init__(self, index: int, links: LinkQuality) -> None:
        self.entries: dict[int, Announce] = {}
        self._index = index
        self._links = links
        self._serials: dict[int, tuple[int, int]] = {}  # each neighbour's last, and the period it came in
        self._children: set[int] = set()

    @property
    def children(self) -> list[int]:
        """The neighbours that name this node as their parent, and are not lost."""
        return sorted(self._children - self._links.lost)

    def is_child(self, neighbour: int) -> bool:
        return neighbour in self._children and neighbour not in self._links.lost

    def is_overtaken(self, sender: int, serial: int, period: int) -> bool:
        """Return whether an announcement came after a newer one. If not, record its sequence number."""
        last_serial, heard_at = self._serials.get(sender, (serial, period))
        if serial < last_serial and period < heard_at + _OVERTAKING_PERIODS:
            return True
        self._serials[sender] = (serial, period)
        return False

    def put(self, sender: int, heard: Announce) -> None:
        """Store a neighbour's announcement."""
        self.entries[sender] = heard
        if heard.parent == self._index:
            self._children.add(sender)
        else:
            self._children.discard(sender)

    def remove(self, neighbour: int) -> None:
        self.entries.pop(neighbour, None)
        self._children.discard(neighbour)

    def clear(self) -> None:
        self.entries = {}
        self._children = set()

    def forget_routes(self) -> None:
        """Invalidate each neighbour's route, which may lead through this node, until it is reannounced."""
        self.entries = {neighbour: replace(heard, cost=None) for neighbour, heard in self.entries.items()}

    def route_via(self, neighbour: int | None) -> Route | None:
        """Return the route through a neighbour, or None if it has none, is a child, or is lost."""
        heard = None if neighbour is None else self.entries.get(neighbour)
        if neighbour is None or heard is None or heard.cost is None:
            return None
        if heard.parent == self._index or neighbour in self._links.lost:
            return None
        return Route(heard.cost + self._links.cost(neighbour), heard.hops + 1, neighbour)

    def best_route(self, own_cost: float) -> Route | None:
        """Return the best route through a neighbour that cannot be this node's descendant.

        `own_cost` is the cost that this node lately announced. Its children are known by name, and any deeper
        descendant costs at least two links more than that.
        """
        best = None
        most_cost = own_cost + 2 * PERFECT_COST
        for neighbour, heard in self.entries.items():
            if heard.cost is None or heard.cost >= most_cost:
                continue
            route = self.route_via(neighbour)
            if route is not None and (best is None or route < best):
                best = route
                # No link is better than perfect, so a neighbour that costs more cannot match this route.
                most_cost = min(most_cost, best.cost - PERFECT_COST + 1)
        return best


def is_worth_changing(present: Route, other: Route) -> bool:
    """Return whether another route is better by more than the noise in the estimates."""
    added_by_loss = present.cost - present.hops * PERFECT_COST
    return present.cost - other.cost > _LEAST_GAIN + _NOISE_SHARE * added_by_loss
