"""`sampled`: `central-packed`, on a falling share of the rows.

A model learns most from its first rows, and from those that it gets wrong. So a node keeps each row with a
probability that falls as it sees more, and that is higher if the shared model misses the row. A kept row's
weight is one over that probability, so the sink's counts are unbiased. Probabilities are powers of a half,
which lets a weight be sent as its exponent.

Under a budget, a node that holds more than it can afford to send halves the probabilities again, and the sink
scales all weights down alike.
"""

import math

import numpy as np

from streamtree.data.task import Task
from streamtree.models.decider import Decision
from streamtree.protocol.algorithms.central import PackedCentralNode
from streamtree.protocol.node import Setup
from streamtree.protocol.wire.rows import MOST_HALVINGS, Held, WeightedRows

# The least share of the rows that is kept, so that the sink still sees a drift.
_LEAST_SHARE = 1 / 32
# A row that the model misses is kept this many times as often as another.
_FAVOUR = 2.0
# Rows that do not fill a frame wait for at most about this share of the node's age.
_WAITING_SHARE = 0.1
# A node that cannot afford to send keeps enough rows for this many frames.
_MOST_HELD_FRAMES = 4
# For the budget: the share that the sink spends on updates, and the bytes on the air per byte of rows.
_UPDATE_SHARE = 0.4
_OVERHEAD = 1.5
# The sink must acknowledge every row's frame, so all nodes' rows may take about this many budgets.
_BUDGETS_OF_ROWS = 4


class SampledNode(PackedCentralNode):
    """Forwards a weighted sample of its rows. Its draws depend on its index alone."""

    name = "sampled"
    _codec: WeightedRows

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._random = np.random.default_rng(setup.index)
        self._rows_seen = 0
        self._forward_from_period = 0
        self._decide_from_period = 0
        self._turn_in_period = -1

    def _make_codec(self) -> WeightedRows:
        return WeightedRows(self._packed_rows())

    def _select(self, X: np.ndarray, y: np.ndarray) -> Held:
        self._rows_seen += len(y)
        if self.spanning_tree.is_root:  # its own rows need not travel
            return X, y, np.ones(len(y))
        chance = 2.0 ** round(math.log2(min(self._wanted_share(), self._affordable_share())))
        chances = np.where(self._misses(X, y), chance * _FAVOUR, chance)
        weights = (1 / chances).clip(1, 2**MOST_HALVINGS)
        kept = self._random.random(len(y)) * weights < 1
        return X[kept], y[kept], weights[kept]

    def _misses(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return whether the model gets each row's class wrong, or its number by more than the average."""
        if self._deployment.schema.task is Task.UNSUPERVISED:
            return np.zeros(len(y), bool)
        predicted = self._replica.predict(X)
        if self._deployment.schema.task is Task.CLASSIFICATION:
            return predicted != y
        errors = np.abs(predicted - y)
        return ~(errors * len(errors) <= errors.sum())  # written so that no prediction counts as a miss

    def _wanted_share(self) -> float:
        """Return the share of this node's rows to keep now, if there were no budget."""
        network_rows = self.setup.n_nodes * max(self._rows_seen, 1)
        return min(max(self._deployment.options.sample_rows / network_rows, _LEAST_SHARE), 1.0)

    def _affordable_share(self) -> float:
        """Return the share of this node's rows that the budget can pay for."""
        if (budget := self.budget.bytes_per_period) is None:
            return 1.0
        own_bytes = budget * min(_BUDGETS_OF_ROWS / self.setup.n_nodes, 1) * (self.period + 1)
        return own_bytes / (_OVERHEAD * self._codec.row_bytes * max(self._rows_seen, 1))

    def _forward(self) -> None:
        """Forward the queued rows if they fill a frame or have waited long enough, and the budget allows."""
        held_bytes = self._codec.row_bytes * sum(len(y) for _, y, _ in self._held)
        frame_bytes = self._deployment.frame_payload_bytes
        if self.period >= self._forward_from_period:
            self._forward_from_period = self.period + 1 + int(_WAITING_SHARE * self.period)
            self._turn_in_period = self.period
        if self._turn_in_period != self.period and held_bytes < frame_bytes:
            return
        if self.spanning_tree.parent is not None and held_bytes:
            affordable_bytes = self.budget.credit / _OVERHEAD
            if affordable_bytes < min(held_bytes, frame_bytes):
                self._thin(_MOST_HELD_FRAMES * frame_bytes)
                return
            self._thin(affordable_bytes)
        super()._forward()

    def _thin(self, most_bytes: float) -> None:
        """Drop half of the lightest rows and double their survivors' weights, until the rows fit."""
        X, y, weights = self._take_held()
        while len(y) * self._codec.row_bytes > most_bytes and weights.min() < 2**MOST_HALVINGS:
            lightest = weights == weights.min()
            kept = ~lightest | (self._random.random(len(y)) < 0.5)
            X, y, weights = X[kept], y[kept], np.where(lightest, 2 * weights, weights)[kept]
        self._hold((X, y, weights))

    def _count_and_decide(self) -> None:
        if self.period >= self._decide_from_period:
            if self.spanning_tree.is_root and self.spanning_tree.settled:
                # A sample that a budget has thinned would pass for more evidence than it is.
                discount = math.sqrt(min(self._affordable_share() / self._wanted_share(), 1.0))
                self._held = [(X, y, discount * weights) for X, y, weights in self._held]
            super()._count_and_decide()

    def _publish(self, decision: Decision) -> int:
        size = super()._publish(decision)
        if (budget := self.budget.bytes_per_period) is not None:
            self._decide_from_period = self.period + math.ceil(_OVERHEAD * size / (_UPDATE_SHARE * budget))
        return size
