"""A spanning tree that elects its root, follows the best links, and repairs itself, by messages alone.

`central`, `sampled` and `exact` send rows or counts up this tree, and updates of the model down it. Each node
keeps one `SpanningTree`, and tells its neighbours where it stands with an `Announce`: the root that it
follows, the cost of its route to that root, and its parent. A node's children are the neighbours that name it
as parent.

**Election.** Time is divided into numbered *terms*, as in Raft. In each, every node follows the lowest-ranked
root that it has heard of, starting with itself; a later term beats any rank. Ranks are a fixed shuffle of the
nodes' indices, and the sink has the lowest. A node broadcasts each change. Since a broadcast may be missed,
it then *confirms*: it tells its parent again with acknowledgements, and asks the neighbours it has not heard.

**Routes.** A node's parent is the neighbour through which the root is the fewest expected transmissions away
(ETX, as in CTP and RPL). The estimates are noisy, so a working parent is left only for a clear gain.

**Repair.** A node that loses its parent takes another neighbour that cannot be its own descendant, which
would make a loop. If there is none it *detaches*: it tells its children that it has no route, waits a short
*hold-down* time for that to spread, and then takes the best route that is offered.

**A lost root.** The root numbers the messages that it sends down, and sends a `Heartbeat` when it has had
nothing to say for a while. A node starts the next term only in two cases: the heartbeat is three periods late
and no neighbour has had it either; or its link to the root itself has failed, and it has found no other route
for three periods. So a part of the network that is cut off elects its own root, and the parts merge again
when they hear each other.

**Beacons** repeat a node's announcement, in case one was missed. As in Trickle, the gap between them is the
time since the route last changed, so a stable network is nearly silent. While a neighbour is missing, the gap
is an eighth of that, and the neighbour is probed at gaps that double.
"""

import math
from collections.abc import Callable, Iterable
from enum import IntEnum, auto

from streamtree.models.decider import Decision
from streamtree.models.messages import Natural, Record, Update
from streamtree.protocol.catch_up import CatchUp
from streamtree.protocol.node import Node, replica_of
from streamtree.protocol.routing.courier import Courier
from streamtree.protocol.routing.link_quality import PERFECT_COST
from streamtree.protocol.routing.neighbours import (
    Announce,
    Claim,
    NeighbourTable,
    Route,
    Stamp,
    is_worth_changing,
)

# How late a heartbeat may be, and also the longest that a node waits for an election to end.
_GRACE_PERIODS = 3
# A node collects changes for about this long before it broadcasts them, and longer before it confirms them.
_GATHER_PERIODS = 0.002
_CONFIRM_PERIODS = 0.04
_MOST_CONFIRMATIONS = 3
# A detached node takes no route for this long, while its descendants learn that their routes are gone.
_HOLD_DOWN_PERIODS = 0.04
# A route whose hops rise by more than this within a period must contain a loop.
_MOST_NEW_HOPS = 8
# A change in a route's cost is announced if it exceeds both this share and 1.5 perfect links.
_NOTABLE_COST_SHARE = 0.25
# The gap between beacons is the time since the last change, or this share of it while a neighbour is missing.
_MISSING_BEACON_SHARE = 1 / 8
# The term of a node that has lost every neighbour. It is the lowest, so the node's return causes no election.
_ALONE = -1
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Heartbeat(Record, frozen=True, tag=8):
    """Says that the root is alive, and gives the digest of its model."""

    stamp: Stamp
    digest: Natural


class Solicit(Record, frozen=True, tag=-2):
    """Asks the receiver to reply with an `Announce`."""


SpanningMessage = Announce | Heartbeat | Solicit | Update


class SpanningTimer(IntEnum):
    """The tags of the timers that the spanning tree sets with `wake_after`."""

    BROADCAST = auto()
    BEACON = auto()
    CONFIRM = auto()
    HOLD_DOWN = auto()


class SpanningTree:
    """One node's place in the spanning tree.

    Once faults stop, the nodes that can reach each other end up with one root and no loop.
    `on_new_root` is called when the term or the root changes, so that the protocol can abandon work that was
    under way in the old tree. Each node counts its own periods, so the nodes need no common clock.
    """

    def __init__(
        self, node: Node, courier: Courier, catch_up: CatchUp, rank: int, on_new_root: Callable[[], None]
    ) -> None:
        self._node = node
        self._setup = node.setup
        self._replica = replica_of(node)
        self._courier = courier
        self._lost = courier.links.lost
        self._catch_up = catch_up
        self._rank = rank
        self._on_new_root = on_new_root
        self._heartbeat_periods = node.setup.deployment._heartbeat_periods
        self._table = NeighbourTable(node.setup.index, courier.links)
        self._waits: set[SpanningTimer] = set()
        self._draws = 0

        self.stamp = Stamp(0, rank, 0)  # of the last message from the root
        self._route: Route | None = None  # None at the root, and while detached
        self._announced: Announce | None = None
        self._lowest_cost = math.inf  # the lowest that this node has announced in this period and the last
        self._most_hops = math.inf
        self._confirmed_parent: int | None = None
        self._confirmations = 0
        self._needs_review = False

        self._period = -1
        self._elected_at = 0
        self._attached_at = 0
        self._root_heard_at = 0
        # The period in which the root stopped answering, if it was this node's parent.
        self._root_lost_at: int | None = None
        self._changed_at = 0
        self._beacon_at = 0

    @property
    def claim(self) -> Claim:
        """The claim of the root that this node follows."""
        return self.stamp.claim

    @property
    def is_root(self) -> bool:
        return self.stamp.root_rank == self._rank

    @property
    def parent(self) -> int | None:
        """The next hop toward the root. It is None at the root, and while the node has no route."""
        return None if self._route is None else self._route.parent

    @property
    def children(self) -> list[int]:
        return self._table.children

    @property
    def hops(self) -> int:
        return 0 if self._route is None else self._route.hops

    @property
    def settled(self) -> bool:
        """Whether the election is over, as far as this node can see."""
        if self._period - self._elected_at >= _GRACE_PERIODS:
            return True
        return SpanningTimer.CONFIRM not in self._waits and not self._unheard()

    # Events, which the node passes on.

    def begin_period(self, period: int) -> None:
        """Send a heartbeat or check the route, then probe missing neighbours and send a beacon if due."""
        is_first = self._period < 0
        self._period = period
        if is_first:
            if self._announced is None and not self._waits:
                self._stand_for_root(0)
            return
        if self.is_root:
            if period - self._root_heard_at >= self._heartbeat_periods:
                self.pass_down(Heartbeat(self.next_stamp(), self._replica.version.digest))
        else:
            self._maintain_route()
        missing = self._missing()
        if due := self._courier.due_for_probe(missing, period):
            self._courier.probe(Solicit(), due)
        self._beacon_if_due(any_missing=bool(missing))

    def quiet_periods(self) -> int:
        """Return how many upcoming `begin_period` calls the host may skip, if no other event comes."""
        if self._route is None or self._needs_review or self._waits or self._missing():
            return 0
        last_on_time = self._root_heard_at + self._heartbeat_periods + 1
        return max(min(last_on_time, self._next_beacon(any_missing=False) - 1) - self._period, 0)

    def receive(self, sender: int, message: SpanningMessage) -> None:
        """Handle a routing message, or apply an update from the root and pass it down."""
        if isinstance(message, Announce):
            self._hear_announcement(sender, message)
            if message.version != self._replica.version and not self._is_link_redundant(sender):
                self._catch_up.compare(sender, message.version)
        elif isinstance(message, Solicit):
            self._reply(sender)
        elif isinstance(message, Heartbeat):
            if self.hear_from_root(sender, message.stamp):
                self.pass_down(message)
            if message.digest != self._replica.version.digest:
                self._catch_up.send_beacon([sender])
        elif self._catch_up.try_update(sender, message):
            self.pass_down(message)
            self._catch_up.on_change()

    def wake(self, timer: SpanningTimer) -> None:
        """Handle one of the spanning tree's timers."""
        self._waits.discard(timer)
        if timer is SpanningTimer.CONFIRM:
            self._confirm()
        elif timer is SpanningTimer.HOLD_DOWN:
            self._review_route()
        else:
            self._courier.broadcast(self._announcement())

    def link_changed(self) -> None:
        """Note that a link's estimate has changed, so that the next period reviews the route."""
        self._needs_review = True

    def neighbour_lost(self, neighbour: int) -> None:
        """Look for another route if the lost neighbour was the parent."""
        if neighbour == self.parent:
            if self.hops == 1:
                self._root_lost_at = self._period
            self._review_route()

    def resume(self) -> None:
        """Rejoin the tree after the node was switched off.

        The root's timeout restarts, as the node could not have heard it. The node also announces itself
        again, as its parent may have dropped it.
        """
        self._waits.clear()
        if self._period >= 0:
            self._root_heard_at = self._period + 1
            self._confirmed_parent = None
            self._changed()

    # What a protocol may call.

    def next_stamp(self) -> Stamp:
        """Return the stamp for the next message that the root sends down. Only the root calls this."""
        self.stamp = self.stamp._replace(number=self.stamp.number + 1)
        self._root_heard_at = self._period
        return self.stamp

    def hear_from_root(self, sender: int, stamp: Stamp) -> bool:
        """Note a message from a root. Return whether it is new, and from the root that this node follows."""
        if sender != self.parent:
            self.announce([sender])
        if stamp.claim != self.stamp.claim or stamp.number <= self.stamp.number or self.is_root:
            return False
        self.stamp = stamp
        self._root_heard_at = self._period
        self._root_lost_at = None
        return True

    def hear_from_below(self, sender: int) -> bool:
        """Return whether the sender of an upward message is further from the root than this node.

        If not, one of the two has missed an announcement and there may be a loop, so they exchange new ones.
        """
        heard = self._table.entries.get(sender)
        if self._route is None or (heard is not None and heard.hops > self._route.hops):
            return True
        self.announce([sender])
        self._courier.send(Solicit(), [sender])
        return False

    def publish(self, decision: Decision) -> int:
        """Apply the root's decision and send its update down the tree. Return the update's size in bytes."""
        self._replica.apply(decision.update)
        self._replica.decider.reschedule(decision.due_rows)
        return 0 if decision.update.is_empty else self.pass_down(decision.update)

    def pass_down(self, message: Record) -> int:
        """Send a message to this node's children, and return its size in bytes."""
        return self._courier.send(message, self.children)

    def announce(self, to: Iterable[int]) -> None:
        """Send this node's announcement to some neighbours, with acknowledgements."""
        if recipients := tuple(to):
            self._courier.send(self._announcement(), recipients)

    # The election.

    def _hear_announcement(self, sender: int, heard: Announce) -> None:
        """Follow the sender's root if its claim is better, or tell the sender about ours."""
        if self._table.is_overtaken(sender, heard.serial, self._period):
            return
        stamp = heard.stamp
        ours = self.stamp
        if stamp.root_rank == self._rank and (stamp.term, stamp.number) > (ours.term, ours.number):
            # The sender follows this node as it was before a restart. That root's state is gone.
            self._stand_for_root(max(stamp.term, ours.term) + 1)
        elif stamp.term > ours.term and self._rank < stamp.root_rank:
            self._stand_for_root(stamp.term)
        elif stamp != ours and stamp.claim < ours.claim:
            self._follow(stamp)

        if stamp == self.stamp or stamp.claim == self.stamp.claim:
            self._hear_same_root(sender, heard)
            return
        self._table.remove(sender)
        if sender == self.parent:
            self._review_route()
        # The sender follows a worse root. During an election our broadcast will correct it; later, we must.
        if SpanningTimer.CONFIRM not in self._waits:
            self._reply(sender)

    def _hear_same_root(self, sender: int, heard: Announce) -> None:
        """Record the announcement of a neighbour that follows the same root, and review the route."""
        is_new_child = heard.parent == self._setup.index and not self._table.is_child(sender)
        self._table.put(sender, heard)
        self._needs_review = True
        if self._route is None or sender == self.parent or self._period == self._attached_at:
            self._review_route()
        if sender == self.parent and self.hear_from_root(sender, heard.stamp):
            # This node has missed a message from the root, and so have its descendants.
            self.pass_down(Heartbeat(heard.stamp, heard.version.digest))

        has_route = self.is_root or self._route is not None
        if has_route and heard.cost is None:
            self._wait_for(SpanningTimer.BROADCAST, _GATHER_PERIODS)
        elif is_new_child and not has_route:
            self.announce([sender])

    def _stand_for_root(self, term: int) -> None:
        self._follow(Stamp(term, self._rank, 0))

    def _follow(self, stamp: Stamp) -> None:
        """Switch to another root or term, and forget all routes to the old one."""
        self.stamp = stamp
        self._table.clear()
        self._waits.discard(SpanningTimer.HOLD_DOWN)
        self._route = None
        self._lowest_cost = math.inf
        self._most_hops = math.inf
        self._confirmed_parent = None
        self._elected_at = self._attached_at = self._root_heard_at = max(self._period, 0)
        self._root_lost_at = None
        self._on_new_root()
        self._changed()

    def _unheard(self) -> list[int]:
        """Return the neighbours that are not lost, but have not announced that they follow this root."""
        return [n for n in self._setup.neighbours if n not in self._table.entries and n not in self._lost]

    # The route.

    def _maintain_route(self) -> None:
        """Look for a better route, and check whether the root has gone silent. Called once a period."""
        if self._route is not None:
            self._lowest_cost = math.inf if self._announced is None else self._announced.cost or math.inf
            self._most_hops = self._route.hops + _MOST_NEW_HOPS
        if self._needs_review or self._route is None:
            self._review_route(may_improve=True)

        overdue = self._period - self._root_heard_at - self._heartbeat_periods
        lost_at = self._root_lost_at
        root_is_gone = self._route is None and lost_at is not None and self._period - lost_at > _GRACE_PERIODS
        if overdue > _GRACE_PERIODS or root_is_gone:
            self._give_up_on_route()
        elif self._route is None:
            self._wait_for(SpanningTimer.BROADCAST, _GATHER_PERIODS)
            self._courier.probe(Solicit(), sorted(self._lost & self._table.entries.keys()))
        elif overdue > 1:
            # The parent may have dropped this node, or be cut off itself.
            self.announce([self._route.parent])
            self._courier.broadcast(Solicit())

    def _give_up_on_route(self) -> None:
        """Detach if a neighbour has heard the silent root more recently, or else stand for election."""
        latest = max((heard.stamp for heard in self._table.entries.values()), default=self.stamp)
        if latest > self.stamp:
            # The root is alive, and only the route to it is broken.
            self.stamp = latest
            self._root_heard_at = self._period
            self._root_lost_at = None
            self._detach()
        elif self._lost.issuperset(self._setup.neighbours):
            self._stand_for_root(_ALONE)
        else:
            self._stand_for_root(self.stamp.term + 1)

    def _review_route(self, may_improve: bool = False) -> None:
        """Update the route's cost from the parent's, or replace a parent that no longer leads to the root.

        A working parent is replaced only as a period begins (`may_improve`), or while routes are still new.
        So the tree does not change under a poll.
        """
        if self.is_root or SpanningTimer.HOLD_DOWN in self._waits:
            return
        route = self._table.route_via(self.parent)
        if route is None or may_improve or self._period == self._attached_at:
            self._needs_review = False
            best = self._table.best_route(self._lowest_cost)
            if route is None or (best is not None and is_worth_changing(route, best)):
                route = best
        if route is not None and route.hops <= self._most_hops:
            self._take(route)
        elif self._route is not None:
            self._detach()

    def _take(self, route: Route) -> None:
        """Use a route, and announce it if it differs enough from the last one announced."""
        if self._route is None:
            self._attached_at = max(self._period, 0)
            self._most_hops = route.hops + _MOST_NEW_HOPS
        self._route = route
        told = self._announced
        if told is None or told.cost is None or (told.parent, told.hops) != (route.parent, route.hops):
            self._changed()
        elif abs(route.cost - told.cost) > max(_NOTABLE_COST_SHARE * told.cost, 1.5 * PERFECT_COST):
            self._wait_for(SpanningTimer.BROADCAST, _GATHER_PERIODS)

    def _detach(self) -> None:
        """Drop the route, tell the children, and start the hold-down."""
        self._route = None
        self._lowest_cost = math.inf
        self._most_hops = math.inf
        self._confirmed_parent = None
        self._table.forget_routes()
        self._wait_for(SpanningTimer.HOLD_DOWN, _HOLD_DOWN_PERIODS)
        self.announce(self.children)
        self._changed()

    # Telling the neighbours.

    def _changed(self) -> None:
        """Schedule the broadcast and the confirmation of a change, and restart the beacons."""
        self._changed_at = self._beacon_at = self._period
        self._confirmations = 0
        self._wait_for(SpanningTimer.BROADCAST, _GATHER_PERIODS)
        self._wait_for(SpanningTimer.CONFIRM, _CONFIRM_PERIODS)

    def _confirm(self) -> None:
        """Tell the old and the new parent of a change, and solicit the neighbours not yet heard from."""
        if self.parent != self._confirmed_parent:
            parents = {self.parent, self._confirmed_parent} - self._lost
            self.announce(sorted(parent for parent in parents if parent is not None))
            self._confirmed_parent = self.parent
        unheard = self._unheard()
        if unheard and self._confirmations < _MOST_CONFIRMATIONS:
            self._confirmations += 1
            self._courier.probe(Solicit(), unheard)
            self._wait_for(SpanningTimer.CONFIRM, _CONFIRM_PERIODS)

    def _reply(self, neighbour: int) -> None:
        """Announce this node to one neighbour. Over a poor link, try only once."""
        if self._courier.links.is_poor(neighbour):
            self._courier.probe(self._announcement(), [neighbour])
        else:
            self.announce([neighbour])

    def _is_link_redundant(self, neighbour: int) -> bool:
        """Return whether a neighbour is better reached through the tree than over its poor direct link."""
        return self._courier.links.is_poor(neighbour) and self._has_own_route(neighbour)

    def _has_own_route(self, neighbour: int) -> bool:
        """Return whether this node and a neighbour both follow the root, and neither through the other."""
        is_attached = self.is_root or self._route is not None
        heard = self._table.entries.get(neighbour)
        is_apart = heard is not None and heard.parent != self._setup.index and neighbour != self.parent
        return is_attached and is_apart

    def _missing(self) -> list[int]:
        """Return the neighbours that may be cut off from this node's part of the network."""
        entries = self._table.entries
        if not self._lost and len(entries) == len(self._setup.neighbours):
            return []
        return [
            n
            for n in self._setup.neighbours
            if n not in entries or (n in self._lost and not self._has_own_route(n))
        ]

    def _beacon_if_due(self, any_missing: bool) -> None:
        if self._period >= self._next_beacon(any_missing):
            self._beacon_at = self._period
            self._wait_for(SpanningTimer.BEACON, 0.1)

    def _next_beacon(self, any_missing: bool) -> int:
        """Return the period in which the next beacon is due."""
        quiet = self._beacon_at - self._changed_at
        gap = max(quiet * _MISSING_BEACON_SHARE, 2) if any_missing else max(quiet, self._heartbeat_periods)
        return self._beacon_at + math.ceil(gap)

    def _wait_for(self, timer: SpanningTimer, periods: float) -> None:
        """Set a timer unless it is running, for 0.5 to 1.5 times `periods`, so that nodes do not collide."""
        if timer not in self._waits:
            self._waits.add(timer)
            self._draws += 1
            # A low-discrepancy sequence spreads the nodes' waits evenly, and needs no random state.
            draw = (self._setup.index * _GOLDEN_RATIO + self._draws * math.sqrt(2)) % 1
            self._node.wake_after(periods * (0.5 + draw), timer)

    def _announcement(self) -> Announce:
        """Return a new announcement, and remember it as the last one sent."""
        cost = 0 if self.is_root else None if self._route is None else self._route.cost
        serial = 0 if self._announced is None else self._announced.serial + 1
        self._announced = Announce(serial, self._replica.version, self.stamp, cost, self.hops, self.parent)
        if cost is not None:
            self._lowest_cost = min(self._lowest_cost, cost)
        return self._announced


def shuffled_rank(index: int) -> int:
    """Return a node's rank in elections, which is above 0 and differs for each node.

    The ranks are shuffled: if they rose along a line of nodes, an election would take quadratically many
    messages.
    """
    # The powers of 3 take every value below this prime, and each later block of nodes gets higher ranks.
    prime = 65_537
    return pow(3, 31 * index + 1000, prime) + index // (prime - 1) * prime
