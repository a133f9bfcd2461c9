"""A node as a state machine: rows, messages and wake-ups go in, and requests come out."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from streamtree.protocol.deployment import Deployment
from streamtree.stream import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.tree import GrowingTree


class Send(NamedTuple):
    payload: bytes
    to: tuple[int, ...] | None  # None is a broadcast, which nobody acknowledges


class Wake(NamedTuple):
    after_periods: float
    tag: Hashable


@dataclass(frozen=True)
class Setup:
    """All that a node is told before it starts. Nodes are named by their index, from 0."""

    index: int
    neighbours: tuple[int, ...]
    weights: tuple[float, ...]  # of the link to each neighbour
    _deployment: Deployment

    @property
    def n_nodes(self) -> int:
        return self._deployment.n_nodes

    @property
    def n_features(self) -> int:
        return len(self._deployment.schema.features)

    @property
    def n_classes(self) -> int:
        return len(self._deployment.schema.classes)


class Node:
    """One sensor. As it stands it learns alone; a protocol overrides the events that it cares for.

    Rows are float64 matrices in which NaN is missing and a category is its code. Labels are codes too.

    >>> class Chatty(Node):
    ...     name = "chatty"
    ...
    ...     def observe(self, period, X, y):
    ...         self.broadcast(b"hello")
    ...         return self.learn(X, y)
    >>> from streamtree.sim import simulate
    >>> simulate("sea", rows=1000, nodes=4, protocols=[Chatty]).summary["bytes"][0].as_py() > 0
    True
    """

    name: ClassVar[str] = "local"

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._deployment = setup._deployment
        self._tree = GrowingTree(self._deployment.layout, self._deployment.settings)
        self._outbox: list[Send | Wake] = []

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A period begins, with the rows that this node saw. Return what it predicted for each, or -1."""
        return self.learn(X, y)

    def receive(self, sender: int, payload: bytes) -> None:
        """A whole message has come. It may come twice, and out of order."""

    def wake(self, tag: Hashable) -> None:
        """A wait that `wake_after` began is over."""

    def undelivered(self, neighbour: int) -> None:
        """A neighbour did not acknowledge a message, though it may have heard it."""

    def resume(self) -> None:
        """The node was switched on late, or again. Its waits and unsent messages are gone."""

    def send(self, payload: bytes, to: Iterable[int]) -> None:
        """Send to some neighbours at once. Each frame is repeated until they all acknowledge it."""
        if recipients := tuple(to):
            self._outbox.append(Send(payload, recipients))

    def broadcast(self, payload: bytes) -> None:
        """Send once, to whichever neighbours hear it."""
        self._outbox.append(Send(payload, None))

    def wake_after(self, periods: float, tag: Hashable = None) -> None:
        self._outbox.append(Wake(periods, tag))

    def learn(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Grow this node's tree on rows, and return what it predicted for each just before learning it."""
        X, y = self._deployment.checked_rows(X, y)
        return predict_then_learn(self._tree, X, y, np.ones(len(y)), self._deployment.tie_ranks)

    def _as_classifier(self) -> HoeffdingTreeClassifier:
        kind = HoeffdingAdaptiveTreeClassifier if self._tree.settings.adaptive else HoeffdingTreeClassifier
        return kind._around(self._tree, self._deployment.schema, None)
