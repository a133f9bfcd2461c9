"""One protocol in one world, period by period, with what is measured on the way."""

from collections import deque
from collections.abc import Callable, Generator

import numpy as np
import simpy

from streamtree.protocol.node import Node, replica_of
from streamtree.sim.clock import Clock
from streamtree.sim.faults.injection import FaultInjector
from streamtree.sim.network import Network
from streamtree.sim.radio.ideal import IdealLinkLayer
from streamtree.sim.world import World

UNOBSERVED = -2  # in place of a prediction, for a row whose node was dead
NO_TREE = -1  # in place of a structure's number, for a dead node


class Run:
    """Plays one protocol, and keeps its measurements. The nodes learn nothing from being measured.

    In each period the live nodes are scored on a sample of everyone's rows, and then each observes its
    own. Their messages travel until the period ends. The arrays of periods by nodes describe that end.
    """

    def __init__(self, world: World, kind: type[Node]) -> None:
        scenario = world.scenario
        self.world = world
        link_layer = IdealLinkLayer(Clock(), world.topology, scenario.radio, scenario.seed)
        nodes = [kind(setup) for setup in world.setups]
        self.network = Network(nodes, link_layer, scenario.radio, world.period_s)
        self.faults = FaultInjector(
            self.network, world.topology, lambda index: kind(world.setups[index]), scenario.seed
        )

        self.predicted = np.full(len(world.rows), UNOBSERVED, np.int32)  # in the order of `world.dealt`
        shape = (world.n_periods, len(nodes))
        self.sample_rows = np.zeros(shape, np.int32)
        self.sample_correct = np.zeros(shape, np.int32)
        self.tree_ids = np.full(shape, NO_TREE, np.int32)  # equal numbers are equal structures
        self.leaves = np.zeros(shape, np.int32)
        self.backlog_s = np.zeros(shape)
        # These three are running totals.
        self.sent_bytes = np.zeros(shape, np.int64)
        self.received_bytes = np.zeros(shape, np.int64)
        self.energy_j = np.zeros(shape)
        self._id_of_digest: dict[bytes, int] = {}

    def play(self, on_period: Callable[[int], None] = lambda period: None) -> "Run":
        clock = self.network.clock
        clock.run(clock.process(self._periods(on_period)))
        return self

    def _periods(self, on_period: Callable[[int], None]) -> Generator[simpy.Event, None, None]:
        faults = deque(self.faults.schedule(self.world.scenario.faults))
        for period in range(self.world.n_periods):
            while faults and faults[0].period <= period:
                faults.popleft().inject()
            self._score_on_sample(period)
            self._deal_rows(period)
            while faults and faults[0].period < period + 1:
                yield self._until(faults[0].period)
                faults.popleft().inject()
            yield self._until(period + 1)
            self._record(period)
            on_period(period)

    def _until(self, period: float) -> simpy.Event:
        clock = self.network.clock
        return clock.timeout(max(period * self.world.period_s - clock.now, 0.0))

    def _score_on_sample(self, period: int) -> None:
        sample, starts = self.world.sample
        span = slice(starts[period], starts[period + 1])
        X = sample.X[span]
        live = np.flatnonzero(self.network.alive).tolist()
        if len(X) and live:
            predicted = [self.network.hosts[index].node.predict(X.copy()) for index in live]
            self.sample_rows[period, live] = len(X)
            self.sample_correct[period, live] = (np.array(predicted) == sample.y[span]).sum(axis=1)

    def _deal_rows(self, period: int) -> None:
        hosts = self.network.hosts
        rows, all_starts = self.world.dealt
        starts = all_starts[period * len(hosts) : (period + 1) * len(hosts) + 1].tolist()
        # A node gets copies, so that none can reach past its own rows or spoil them for the next protocol.
        for index, host in enumerate(hosts):
            if host.is_on:
                own = slice(starts[index], starts[index + 1])
                self.predicted[own] = host.observe(period, rows.X[own].copy(), rows.y[own].copy())

    def _record(self, period: int) -> None:
        network = self.network
        live = np.flatnonzero(network.alive).tolist()
        structures = [replica_of(network.hosts[index].node).structure() for index in live]
        ids = self._id_of_digest
        self.tree_ids[period, live] = [ids.setdefault(structure.digest, len(ids)) for structure in structures]
        self.leaves[period, live] = [structure.n_leaves for structure in structures]
        self.sent_bytes[period] = network.link_layer.traffic.sent_bytes
        self.received_bytes[period] = network.link_layer.traffic.received_bytes
        self.energy_j[period] = network.meter.used_j()
        self.backlog_s[period] = network.link_layer.backlog_s()
