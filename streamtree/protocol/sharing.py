"""Nodes that keep one tree between them.

Whoever learns that a neighbour's version is greater fetches that tree. This one rule serves late
joiners, restarts, missed updates and partitions that heal.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from streamtree.protocol.count_codec import Sums
from streamtree.protocol.grower import Decision, Grower
from streamtree.protocol.messages import Beacon, Fetch, Message, Snapshot, Version, decode, encode
from streamtree.protocol.node import Node, Setup
from streamtree.protocol.replica import Replica
from streamtree.stream.passes import ADAPT, COUNT, WATCH
from streamtree.stream.statistics import add_scaled


class Checked(NamedTuple):
    """A record, for checkers and tests, that a leaf was checked on this many rows."""

    period: int
    key: int
    rows: float


class SharingNode(Node):
    _duties = COUNT | ADAPT | WATCH

    def __init__(self, setup: Setup, lazy: bool) -> None:
        super().__init__(setup)
        self.replica = Replica(self._deployment, self._tree)
        self.grower = Grower(self._deployment, lazy)
        self.period = -1
        self.checked: list[Checked] = []
        self._fetching = Version()

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        self.period, self._fetching = period, self.replica.version
        predicted = self.replica.run(X, y, self._duties)
        self._begin_period(X, y)
        return predicted

    def receive(self, sender: int, payload: bytes) -> None:
        message = decode(payload)
        if type(message) is Beacon:
            self._compare(sender, message.version)
        elif type(message) is Fetch:
            if message.version < self.replica.version:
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
        if version > max(self.replica.version, self._fetching):
            self._fetching = version
            self._tell(Fetch(self.replica.version), [neighbour])
        elif version < self.replica.version:
            self._tell(Beacon(self.replica.version), [neighbour])

    def _tell(self, message: Message, to: Iterable[int]) -> None:
        self.send(encode(message), to)

    def _add(self, sums: Sums, other: Sums, factor: float = 1.0) -> None:
        np.add(sums.tallies, factor * other.tallies, out=sums.tallies)
        for at in range(len(sums.statistics)):
            add_scaled(self._deployment.layout, sums.statistics[at], other.statistics[at], factor)

    def _decide(self, keys: list[int], sums: Sums, period: int) -> Decision:
        rows = sums.statistics[:, : self._deployment.layout.n_classes].sum(axis=1).tolist()
        self.checked += [Checked(period, *pair) for pair in zip(keys, rows, strict=True)]
        return self.grower.decide(self.replica, period, keys, sums)
