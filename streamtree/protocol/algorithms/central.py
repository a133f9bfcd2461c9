"""`central`: rows travel to the graph's centre on shortest paths, and the model comes back.

It is the fair baseline, with the same spanning tree, radio and updates as `exact`. In each period:

1. Every node sends its parent one `Batch`, of its own rows and its children's. Deeper nodes send first, so
   that a relay can fill its frames.
2. The sink, which is the root, counts all the rows and checks the parts that are due.
3. Any update goes down the spanning tree.

If the sink dies the others elect a new one, which starts with empty counts.
"""

import zlib
from collections.abc import Hashable
from enum import Enum, auto
from typing import Any

import numpy as np

from streamtree.models.decider import Decision
from streamtree.models.messages import MalformedMessage, Natural, Record
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import Setup
from streamtree.protocol.routing.spanning import SpanningTree, shuffled_rank
from streamtree.protocol.sharing import SharingNode
from streamtree.protocol.wire.rows import Held, PackedRows, PlainRows, RowCodec

# Times within a period. Each hop from the sink sends a slot earlier, so that a relay fills its frames.
_LAST_SEND_AT = 0.6
_SLOT_PERIODS = 0.015
_DECIDE_AT = 0.8
# A node's first rows go sooner, so that a sink whose periods begin earlier has them for its first model.
_FIRST_HEAD_START_PERIODS = 0.35
# Late rows are forwarded at once, but only this often, in case there is an unnoticed routing loop.
_MOST_BATCHES_A_PERIOD = 100
_SINK_RANK = 0
# A duplicate batch is recognised for at least this long.
_MEMORY_PERIODS = 64


class Batch(Record, frozen=True, tag=9):
    """Rows on their way to the sink. The sender, its period and the serial number identify a duplicate."""

    period: Natural
    serial: Natural
    n_rows: Natural
    rows: bytes


class _Timer(Enum):
    FORWARD = auto()
    DECIDE = auto()


class CentralNode(SharingNode):
    """Forwards rows toward the sink, as 32-bit floats. No row is counted twice."""

    name = "central"
    messages = Batch
    counts_own_rows = False
    spanning_tree: SpanningTree

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, lazy=False)
        rank = _SINK_RANK if setup.is_sink else shuffled_rank(setup.index)
        self.spanning_tree = self._join_spanning_tree(rank)
        self._codec = self._make_codec()
        self._held: list[Held] = []
        self._forwarded_in_period = -1
        self._serial = 0
        self._heard_lately: set[tuple[int, int, int, int]] = set()
        self._heard_before = self._heard_lately

    @classmethod
    def _agreed_terms(cls, deployment: Deployment) -> dict[str, Any]:
        return super()._agreed_terms(deployment) | {
            "float64_columns": sorted(deployment.float64_columns or ())
        }

    def _make_codec(self) -> RowCodec:
        return PlainRows(self._deployment.schema, self._deployment.float64_columns or ())

    def _begin_period(self, X: np.ndarray, y: np.ndarray) -> None:
        if self.period % _MEMORY_PERIODS == 0:
            self._heard_before = self._heard_lately
            self._heard_lately = set()
        if len(y):
            self._hold(self._select(X, y))
        self._serial = 0
        send_at = _LAST_SEND_AT - _SLOT_PERIODS * self.spanning_tree.hops
        self.wake_after(max(send_at, 0.0), _Timer.FORWARD)
        if self.period == 0:
            self.wake_after(max(send_at - _FIRST_HEAD_START_PERIODS, 0.0), _Timer.FORWARD)
        if self.spanning_tree.is_root:
            self.wake_after(_DECIDE_AT, _Timer.DECIDE)

    def _learn_released(self, X: np.ndarray, y: np.ndarray) -> None:
        super()._learn_released(X, y)
        if len(y):
            self._hold(self._select(X, y))

    def _select(self, X: np.ndarray, y: np.ndarray) -> Held:
        """Return those of the node's own rows that should be sent. Here, that is all of them."""
        return X, y

    def _hold(self, rows: Held) -> None:
        """Queue rows to be forwarded or, at the sink, to be counted."""
        if len(rows[0]):
            self._held.append(rows)

    def _on_timer(self, tag: Hashable) -> None:
        if tag is _Timer.FORWARD:
            self._forward()
        else:
            self._count_and_decide()

    def _hear(self, sender: int, batch: Batch) -> None:
        # A sender that has restarted counts its periods anew, so the rows are part of the identity.
        identity = (sender, batch.period, batch.serial, zlib.crc32(batch.rows))
        if identity in self._heard_lately or identity in self._heard_before:
            return
        try:
            X, y, *weights = self._codec.decode(batch.rows, batch.n_rows)
            self._hold((*self._deployment._checked_rows(X, y), *weights))
        except ValueError as error:
            raise MalformedMessage(str(error)) from None
        self._heard_lately.add(identity)
        # Every batch tests the route, as in CTP. Where clocks differ, rows can circle and never be late.
        is_from_below = self.spanning_tree.hear_from_below(sender)
        is_late = self._forwarded_in_period == self.period
        if is_from_below and is_late and self._serial < _MOST_BATCHES_A_PERIOD:
            self._forward()

    def _forward(self) -> None:
        """Send all queued rows to the parent, in one batch."""
        self._forwarded_in_period = self.period
        parent = self.spanning_tree.parent
        if self._held and parent is not None:
            X, *others = self._take_held()
            batch = Batch(self.period, self._serial, len(X), self._codec.encode(X, *others))
            self.courier.send(batch, [parent])
            self._serial += 1

    def _count_and_decide(self) -> None:
        """At the sink, count the queued rows, and publish a decision on the parts that are due."""
        if self.spanning_tree.is_root and self.spanning_tree.settled and self._held:
            self._replica.observe(*self._take_held(), adapt=False)
            totals = self._replica.summarise(self._replica.decider.due_keys())
            self._publish(self._decide(totals, self.catch_up.age))

    def _publish(self, decision: Decision) -> int:
        """Apply a decision and send its update down the tree. Return the update's size in bytes."""
        return self.spanning_tree.publish(decision)

    def _take_held(self) -> Held:
        parts = zip(*self._held, strict=True)
        self._held = []
        return tuple(map(np.concatenate, parts))


class PackedCentralNode(CentralNode):
    """`central`, with each number quantised to a few bits over its sensor's declared range."""

    name = "central-packed"
    needs_ranges = True

    @classmethod
    def _agreed_terms(cls, deployment: Deployment) -> dict[str, Any]:
        packing = deployment._declared_ranges() | {"bits_per_number": deployment.options.bits_per_number}
        return super()._agreed_terms(deployment) | packing

    def _make_codec(self) -> RowCodec:
        return self._packed_rows()

    def _packed_rows(self) -> PackedRows:
        deployment = self._deployment
        ranges = deployment._ranges_for(self.name)
        bits = deployment.options.bits_per_number
        return PackedRows(deployment.schema, ranges, bits, deployment.label_range)
