"""Nodes that keep one tree between them.

Whoever learns that a neighbour's version is greater fetches that tree. This one rule serves late
joiners, restarts, missed updates and partitions that heal.
"""

from collections.abc import Hashable, Iterable

import numpy as np

from streamtree.protocol.grower import Decision, Grower
from streamtree.protocol.messages import Beacon, Fetch, Message, Snapshot, Version, decode, encode
from streamtree.protocol.node import Node, Setup
from streamtree.protocol.replica import Replica
from streamtree.protocol.sums import Sums
from streamtree.stream.growth.passes import ADAPT, COUNT, MONITOR

# A whole tree is large, so it is not asked for, or sent, again sooner than this.
_RETRY_PERIODS = 3


class SharingNode(Node):
    _mode = COUNT | ADAPT | MONITOR

    def __init__(self, setup: Setup, lazy: bool) -> None:
        super().__init__(setup)
        self.replica = Replica(self._deployment, self._tree)
        # Laziness saves only messages, so a node without neighbours checks as a central learner does.
        self.lazy = lazy and bool(setup.neighbours)
        self.grower = Grower(self._deployment, self.lazy)
        self.period = -1
        self._fetching, self._fetched_at = Version(), -_RETRY_PERIODS
        self._snapshots_sent: dict[int, tuple[Version, int]] = {}

    @property
    def is_behind(self) -> bool:
        """Whether a greater version is on its way, which makes any decision on this one a waste."""
        return self._fetching > self.replica.version and self.period < self._fetched_at + _RETRY_PERIODS

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        self.period = period
        predicted = self.replica.run(X, y, self._mode)
        self._begin_period(X, y)
        return predicted

    def receive(self, sender: int, payload: bytes) -> None:
        message = decode(payload)
        if type(message) is Beacon:
            self._compare(sender, message.version)
        elif type(message) is Fetch:
            version, sent_at = self._snapshots_sent.get(sender, (None, 0))
            on_its_way = version == self.replica.version and self.period < sent_at + _RETRY_PERIODS
            if message.version < self.replica.version and not on_its_way:
                self._snapshots_sent[sender] = self.replica.version, self.period
                self._tell(self.replica.snapshot(), [sender])
        elif type(message) is Snapshot:
            if message.version > self.replica.version:
                self.replica = self.replica.restored(message)
                self._tree = self.replica.tree
                self._tell(Beacon(message.version), (n for n in self.setup.neighbours if n != sender))
                self._tree_replaced()
        else:
            self._handle(sender, message, payload)

    def wake(self, tag: Hashable) -> None:
        """A tag is the name of the method to call, and its arguments."""
        assert isinstance(tag, tuple)
        getattr(self, tag[0])(*tag[1:])

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        raise NotImplementedError

    def _handle(self, sender: int, message: Message, payload: bytes) -> None:
        raise NotImplementedError

    def _tree_replaced(self) -> None:
        """Drop whatever spoke of the old tree's leaves."""

    def _compare(self, neighbour: int, version: Version) -> None:
        if version > (self._fetching if self.is_behind else self.replica.version):
            self._fetching, self._fetched_at = version, self.period
            self._tell(Fetch(self.replica.version), [neighbour])
        elif version < self.replica.version:
            self._tell(Beacon(self.replica.version), [neighbour])

    def _tell(self, message: Message, to: Iterable[int]) -> None:
        self.send(encode(message), to)

    def _ripe_here(self) -> list[int]:
        """The leaves that this node's own counts make ripe."""
        keys = self.replica.leaf_keys
        return [keys[at] for at in self.grower.ripe(keys, self.replica.leaf_rows())]

    def _decide(self, keys: list[int], sums: Sums, period: int) -> Decision:
        return self.grower.decide(self.replica, period, keys, sums)
