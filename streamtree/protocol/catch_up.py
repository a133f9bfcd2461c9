"""Catching up with a neighbour whose model is ahead.

Whoever learns that a neighbour's version is greater fetches that model. This one rule serves late
joiners, restarts, missed updates and partitions that heal.

    behind                          ahead
        <------ Beacon(version) ------        or any message that shows a version
        ------- Fetch(version) ------>
        <------ Snapshot -------------
        ------- Beacon(version) ----->        to its other neighbours, who may be behind too

A node that is switched on without a model does not wait to overhear of one. It sends its neighbours a beacon
at once, and its host holds its first rows back for up to `MODEL_WAIT_PERIODS`.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from streamtree.models.messages import Record, Snapshot, Update, Version
from streamtree.protocol.node import Node, replica_of
from streamtree.protocol.routing.courier import Courier

# A snapshot is large, so the same one is not asked for, or sent, twice within this many periods.
_RETRY_PERIODS = 3
# The longest that a new node's first rows wait for a model. The period's own poll comes later.
MODEL_WAIT_PERIODS = 0.2


class Beacon(Record, frozen=True, tag=4):
    """Tells a neighbour the sender's version."""

    version: Version


class Fetch(Record, frozen=True, tag=5):
    """Asks a neighbour for a snapshot, if its model is ahead of this version."""

    version: Version


CatchUpMessage = Beacon | Fetch | Snapshot


class _Transfer(NamedTuple):
    """A snapshot that was asked for, or sent."""

    version: Version
    period: int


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
            self._serve(sender, message.version)
        elif message.version > self._replica.version:
            self._replica.restore(message)
            self.hear_age(message.age)
            self.send_beacon(n for n in self._neighbours if n != sender)
            self.on_change()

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

    def send_beacon(self, to: Iterable[int]) -> None:
        self._courier.send(Beacon(self._replica.version), to)

    def _serve(self, asker: int, their_version: Version) -> None:
        """Send a snapshot to a neighbour that is behind, unless one is already on its way."""
        version = self._replica.version
        sent = self._sent_to.get(asker)
        on_its_way = sent is not None and sent.version == version and self._is_recent(sent)
        if their_version < version and not on_its_way:
            self._sent_to[asker] = _Transfer(version, self._period)
            self._courier.send(replace(self._replica.snapshot(), age=self.age), [asker])

    def _is_recent(self, transfer: _Transfer) -> bool:
        return self._period < transfer.period + _RETRY_PERIODS
