"""One protocol in one world, period by period, with what is measured on the way."""

import hashlib
from collections.abc import Callable, Generator
from typing import Any, cast

import msgspec
import numpy as np
import simpy

from streamtree._errors import InputError
from streamtree.protocol.node import Node
from streamtree.sim.faults.injection import Mishaps
from streamtree.sim.network import Network
from streamtree.sim.world import World
from streamtree.stream.growth.tree import GrowingTree

UNOBSERVED = -2  # in place of a prediction, for a row whose node was dead
NO_TREE = -1


class Run:
    """The arrays of periods by nodes describe each period's end."""

    def __init__(self, world: World, kind: type[Node]) -> None:
        self.world, scenario = world, world.scenario
        nodes = [kind(setup) for setup in world.setups]
        self.network = Network(nodes, world.topology, scenario.radio, world.period_s, scenario.seed)
        self.mishaps = Mishaps(self.network, world.topology, lambda i: kind(world.setups[i]), scenario.seed)
        self.predicted = np.full(len(world.rows), UNOBSERVED, np.int32)  # in the order of `world.dealt`
        shape = world.n_periods, len(nodes)
        self.sample_rows, self.sample_correct = np.zeros((2, *shape), np.int32)
        self.tree_ids, self.leaves = np.zeros((2, *shape), np.int32)
        self.sent_bytes, self.received_bytes = np.zeros((2, *shape), np.int64)  # running totals
        self.backlog_s = np.zeros(shape)
        self._shapes = _Shapes(len(nodes))

    def play(self, on_period: Callable[[int], None] = lambda period: None) -> "Run":
        clock = self.network.clock
        clock.run(clock.process(self._periods(on_period)))
        return self

    def _periods(self, on_period: Callable[[int], None]) -> Generator[simpy.Event, None, None]:
        actions = self.mishaps.schedule(self.world.scenario.faults)[::-1]
        for period in range(self.world.n_periods):
            while actions and actions[-1][0] <= period:
                actions.pop()[1]()
            self._try_on_sample(period)
            self._deal_rows(period)
            while actions and actions[-1][0] < period + 1:
                yield self._until(actions[-1][0])
                actions.pop()[1]()
            yield self._until(period + 1)
            self._record(period)
            on_period(period)

    def _until(self, period: float) -> simpy.Event:
        clock = self.network.clock
        return clock.timeout(max(period * self.world.period_s - clock.now, 0.0))

    def _try_on_sample(self, period: int) -> None:
        sample, starts = self.world.sample
        X, y = (part[starts[period] : starts[period + 1]] for part in (sample.X, sample.y))
        live = np.flatnonzero(self.network.alive)
        if len(y) and len(live):
            predicted = [self.network.nodes[index]._tree.predict(X) for index in live.tolist()]
            self.sample_rows[period, live] = len(y)
            self.sample_correct[period, live] = (np.array(predicted) == y).sum(axis=1)

    def _deal_rows(self, period: int) -> None:
        network, (rows, all_starts) = self.network, self.world.dealt
        n_nodes = len(network.nodes)
        starts = all_starts[period * n_nodes : (period + 1) * n_nodes + 1].tolist()
        # A node gets copies, so that none can reach past its own rows or spoil them for the next protocol.
        for index, node in enumerate(network.nodes):
            if network.alive[index]:
                start, stop = starts[index], starts[index + 1]
                predicted = node.observe(period, rows.X[start:stop].copy(), rows.y[start:stop].copy())
                if predicted is None or len(predicted) != stop - start:
                    raise InputError(f"{type(node).__name__}.observe must return one prediction for each row")
                self.predicted[start:stop] = predicted
                if node._outbox:
                    network.flush(index)

    def _record(self, period: int) -> None:
        network = self.network
        self.tree_ids[period], self.leaves[period] = zip(
            *(
                self._shapes.of(index, node._tree) if alive else (NO_TREE, 0)
                for index, (node, alive) in enumerate(zip(network.nodes, network.alive, strict=True))
            ),
            strict=True,
        )
        self.sent_bytes[period], self.received_bytes[period] = network.sent_bytes, network.received_bytes
        self.backlog_s[period] = network.backlog_s()


class _Shapes:
    """Numbers the tree structures that occur. It walks a tree only when its arrays are new to it."""

    def __init__(self, n_nodes: int) -> None:
        self._ids: dict[bytes, int] = {}
        self._newest = (b"", (NO_TREE, 0))
        self._last = [self._newest] * n_nodes

    def of(self, index: int, tree: GrowingTree) -> tuple[int, int]:
        """A tree's number, and its count of leaves."""
        arrays = b"".join(cast(Any, tree.nodes))
        if arrays != self._last[index][0]:
            if arrays != self._newest[0]:
                structure = tree.structure()
                digest = hashlib.blake2b(msgspec.msgpack.encode(structure)).digest()
                self._newest = arrays, (self._ids.setdefault(digest, len(self._ids)), structure.count(None))
            self._last[index] = self._newest
        return self._last[index][1]
