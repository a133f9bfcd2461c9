"""`central`: rows go to the graph's centre on shortest paths, and the tree comes back.

It is the fair baseline, with the same spanning tree, radio and updates as `exact`. If the sink dies
the others elect one, which starts with empty leaves.
"""

import numpy as np

from streamtree.protocol.messages import Batch, Message
from streamtree.protocol.node import Setup
from streamtree.protocol.row_codec import PackedRows, PlainRows, RowCodec
from streamtree.protocol.spanning import SpanningNode, shuffled_rank
from streamtree.stream.growth.passes import ADAPT, COUNT, MONITOR

# Deeper nodes send earlier in a period, so that a relay fills its frames with its whole subtree's rows.
_LAST_SEND_AT, _SLOT_PERIODS, _DECIDE_AT = 0.6, 0.015, 0.8


class CentralNode(SpanningNode):
    name = "central"
    _mode = ADAPT

    def __init__(self, setup: Setup) -> None:
        is_sink = setup.index == setup._deployment.sink
        super().__init__(setup, lazy=False, rank=0 if is_sink else shuffled_rank(setup.index))
        self._codec = self._make_codec()
        self._held: list[tuple[np.ndarray, np.ndarray]] = []
        self._sent_in_period = -1
        self._serial = 0
        self._heard: set[tuple[int, int, int]] = set()

    def _make_codec(self) -> RowCodec:
        return PlainRows(self._deployment.schema)

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        super()._begin_period(X, y)
        if len(y):
            self._held.append((X, y))
        self._serial = 0
        self.wake_after(max(_LAST_SEND_AT - _SLOT_PERIODS * self.hops, 0.0), ("_forward",))
        if self.is_root:
            self.wake_after(_DECIDE_AT, ("_check",))

    def _handle(self, sender: int, message: Message, payload: bytes) -> None:
        if type(message) is not Batch:
            super()._handle(sender, message, payload)
        elif (name := (sender, message.period, message.serial)) not in self._heard:
            self._heard.add(name)
            self._held.append(self._codec.decode(message.rows, message.n_rows))
            # Latecomers go straight on, but not for ever: a loop can exist until the next term.
            if self._sent_in_period == self.period and self._serial < 100:
                self._forward()

    def _forward(self) -> None:
        self._sent_in_period = self.period
        if self._held and self.parent is not None:
            X, y = self._take_held()
            self._tell(Batch(self.period, self._serial, len(y), self._codec.encode(X, y)), [self.parent])
            self._serial += 1

    def _check(self) -> None:
        if not (self.is_root and self.settled and self._held):
            return
        self.replica.run(*self._take_held(), COUNT | MONITOR)
        ripe = self._ripe_here()
        self._publish(self._decide(ripe, self.replica.take_sums(ripe), self.period))

    def _take_held(self) -> tuple[np.ndarray, np.ndarray]:
        (X, y), self._held = map(np.concatenate, zip(*self._held, strict=True)), []
        return X, y


class PackedCentralNode(CentralNode):
    name = "central-packed"

    def _make_codec(self) -> RowCodec:
        deployment = self._deployment
        assert deployment.ranges is not None
        return PackedRows(deployment.schema, deployment.ranges, deployment.options.bits_per_number)
