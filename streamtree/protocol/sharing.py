"""What the protocols have in common whose nodes keep one model between them."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from streamtree.protocol.catch_up import CatchUp
from streamtree.protocol.model import Decision, Pace, Summary
from streamtree.protocol.node import Node, Setup
from streamtree.protocol.spanning import SpanningTree
from streamtree.protocol.wire.messages import Record, encode


class SharingNode(Node):
    """A node whose replica changes only by decisions on the whole network's rows.

    It holds its catching up and, if its protocol has a root, its place in a spanning tree. A protocol
    adds `_begin_period` and `receive`.
    """

    # Whether rows are counted where they are observed. If not, they travel to be counted.
    counts_own_rows: ClassVar[bool] = True
    # Whether the deployment must declare what each sensor can read.
    needs_ranges: ClassVar[bool] = False

    def __init__(self, setup: Setup, lazy: bool) -> None:
        super().__init__(setup)
        self.period = -1
        self.catch_up = CatchUp(self, self._on_model_changed)
        self.spanning_tree: SpanningTree | None = None
        # Laziness saves only messages, so a node without neighbours checks as a central learner does.
        self._pace = Pace(lazy and bool(setup.neighbours), setup.deployment.options.heartbeat_periods)

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        X, y = self._deployment._checked_rows(X, y)
        self.period = period
        self.catch_up.begin_period(period)
        predicted = self._replica.observe(X, y, count=self.counts_own_rows)
        self._begin_period(X, y)
        return predicted

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        """The replica has just observed these rows."""
        raise NotImplementedError

    def _on_model_changed(self) -> None:
        """A neighbour's update or snapshot has come. Drop whatever spoke of the old parts."""

    def _decide(self, totals: Summary, period: int) -> Decision:
        return self._replica.decide(totals, period, self._pace)

    def _tell(self, message: Record, to: Iterable[int]) -> None:
        self.send(encode(message), to)
