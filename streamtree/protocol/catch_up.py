"""Catching up with a neighbour whose model is ahead.

Whoever learns that a neighbour's version is greater fetches that model. This one rule serves late
joiners, restarts, missed updates and partitions that heal.

    behind                          ahead
        <------ Beacon(version) ------        or any message that shows a version
        ------- Fetch(version) ------>
        <------ Snapshot -------------
        ------- Beacon(version) ----->        to its other neighbours, who may be behind too

A mote has no room for a whole snapshot. So one that it asks for, or sends, travels in *pages*, and the node
that is behind fetches each in turn.

A node that is switched on without a model does not wait to overhear of one. It sends its neighbours a beacon
at once, and its host holds its first rows back for up to `MODEL_WAIT_PERIODS`.
"""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from streamtree.models.messages import (
    MalformedMessage,
    Natural,
    Opaque,
    Record,
    Snapshot,
    Update,
    Version,
    decoder_for,
    encode,
)
from streamtree.protocol.node import Node, replica_of
from streamtree.protocol.routing.courier import Courier

# A snapshot is large, so the same one is not asked for, or sent, twice within this many periods.
_RETRY_PERIODS = 3
# The longest that a new node's first rows wait for a model. The period's own poll comes later.
MODEL_WAIT_PERIODS = 0.2
# The most that a page's payload takes besides its items.
_PAGE_HEADER_BYTES = 40

_decode_items = decoder_for(tuple[Opaque, ...])


class Beacon(Record, frozen=True, tag=4):
    """Tells a neighbour the sender's version."""

    version: Version


class Fetch(Record, frozen=True, tag=5):
    """Asks a neighbour for a snapshot if its model is ahead of this version, or else for a later page."""

    version: Version
    page_bytes: Natural | None = None  # the longest payload that the sender can take; None for any
    first: Natural = 0  # the items of this version's snapshot that the sender has already


CatchUpMessage = Beacon | Fetch | Snapshot


class _Transfer(NamedTuple):
    """A snapshot that was asked for, or sent, from some item on."""

    version: Version
    period: int
    first: int = 0


class CatchUp:
    """Keeps one node's replica at the greatest version that it hears of. A version never falls.

    `on_change` is called when a neighbour's snapshot or update has changed the replica, so that the
    protocol can drop anything that refers to the old parts.
    """

    def __init__(self, node: Node, courier: Courier, on_change: Callable[[], None]) -> None:
        self._neighbours = node.setup.neighbours
        self._courier = courier
        self._replica = replica_of(node)
        self.on_change = on_change
        self._period = -1
        self._periods_missed = 0  # before this node started
        self._asked = _Transfer(Version(), -_RETRY_PERIODS)
        self._items: tuple[Opaque, ...] = ()  # from the pages that have come of the version asked for
        self._sent_to: dict[int, _Transfer] = {}

    @property
    def is_behind(self) -> bool:
        """Whether a greater version is on its way, so that deciding on the current one would be wasted."""
        return self._asked.version > self._replica.version and self._is_recent(self._asked)

    @property
    def age(self) -> int:
        """The number of periods for which the network has run. In each, a node gets one batch of rows.

        A model uses it to estimate how fast rows reach each of its parts, such as a tree's leaves. Nodes
        share no clock. Each counts its own periods, and takes a greater age when it hears of one.
        """
        return self._period + self._periods_missed

    def hear_age(self, age: int) -> None:
        """Take a neighbour's figure for the network's age, if it is greater than this node's."""
        self._periods_missed = max(self._periods_missed, age - self._period)

    def begin_period(self, period: int) -> None:
        self._period = period

    def receive(self, sender: int, message: CatchUpMessage) -> None:
        if isinstance(message, Beacon):
            self.compare(sender, message.version)
        elif isinstance(message, Fetch):
            self._serve(sender, message)
        elif message.version > self._replica.version:
            self._take(sender, message)

    def compare(self, neighbour: int, version: Version) -> None:
        """Compare a neighbour's version with ours. Fetch if we are behind, and send a beacon if it is."""
        best_known = self._asked.version if self.is_behind else self._replica.version
        if version > best_known:
            self._asked = _Transfer(version, self._period)
            self._courier.send(Fetch(self._replica.version), [neighbour])
        elif version < self._replica.version:
            self.send_beacon([neighbour])

    def try_update(self, sender: int, update: Update) -> bool:
        """Apply an update if it builds on our version, and return whether it did. If not, send a beacon.

        An update that is malformed raises `MalformedMessage`. It is left to the caller to call `on_change`.
        """
        if update.base != self._replica.version.digest:
            self.send_beacon([sender])
            return False
        self._replica.decider.check(update)
        self._replica.apply(update)
        self.hear_age(update.period)
        return True

    def adopt(self, snapshot: Snapshot, sender: int | None = None) -> None:
        """Restore a whole snapshot of a greater version, and tell the neighbours but for its sender."""
        self._replica.restore(snapshot)
        self.hear_age(snapshot.age)
        self.send_beacon(n for n in self._neighbours if n != sender)
        self.on_change()

    def send_beacon(self, to: Iterable[int]) -> None:
        self._courier.send(Beacon(self._replica.version), to)

    def _take(self, sender: int, snapshot: Snapshot) -> None:
        """Restore a whole snapshot. Keep a page if it is the next one, and fetch the one after."""
        version = snapshot.version
        if snapshot.first or snapshot.later:
            if snapshot.first != (self._asked.first if version == self._asked.version else 0):
                return
            items = self._items[: snapshot.first] + _decode_items(bytes(snapshot.state))
            if snapshot.later:
                self._items = items
                self._asked = _Transfer(version, self._period, len(items))
                self._courier.send(Fetch(version, first=len(items)), [sender])
                return
            snapshot = Snapshot(version, Opaque(encode(items)), snapshot.age)
        self.adopt(snapshot, sender)

    def _serve(self, asker: int, fetch: Fetch) -> None:
        """Send a snapshot, or a page, to a neighbour that is behind, unless it is already on its way."""
        version = self._replica.version
        first = fetch.first if fetch.version == version else 0
        sent = self._sent_to.get(asker)
        on_its_way = sent and (sent.version, sent.first) == (version, first) and self._is_recent(sent)
        if (fetch.version < version or first) and not on_its_way:
            snapshot = replace(self._replica.snapshot(), age=self.age)
            if fetch.page_bytes is not None or first:
                snapshot = _page(snapshot, first, fetch.page_bytes or math.inf)
            self._sent_to[asker] = _Transfer(version, self._period, first)
            self._courier.send(snapshot, [asker])

    def _is_recent(self, transfer: _Transfer) -> bool:
        return self._period < transfer.period + _RETRY_PERIODS


def _page(snapshot: Snapshot, first: int, page_bytes: float) -> Snapshot:
    """Return the page of a snapshot that starts at some item, with as many as fit its payload."""
    items = _decode_items(bytes(snapshot.state))[first:]
    count = sum(_PAGE_HEADER_BYTES + size <= page_bytes for size in accumulate(map(len, items)))
    if not count:
        raise MalformedMessage("the snapshot has no such page")
    return replace(snapshot, state=Opaque(encode(items[:count])), first=first, later=len(items) - count)
