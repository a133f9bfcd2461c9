"""Play one protocol in one world, period by period, and measure it."""

import gc
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import numpy as np
import simpy

from streamtree._threads import spans
from streamtree.data.metrics import Margins
from streamtree.data.task import Task
from streamtree.models.base import Structure
from streamtree.protocol.node import Node, Setup, replica_of
from streamtree.sim.clock import Clock
from streamtree.sim.dealing import Dealer
from streamtree.sim.faults.injection import FaultInjector, Injection
from streamtree.sim.motes.node import MoteNode, Motes
from streamtree.sim.network import Network
from streamtree.sim.radio.presets import make_link_layer
from streamtree.sim.world import World

NO_TREE = -1  # a dead node's entry in `tree_ids`
_NO_STRUCTURE = Structure(b"dead", 0)
# This bounds the memory that scoring takes.
_PREDICTIONS_AT_ONCE = 2**15
_NEW_OBJECTS_A_NODE = 500


@contextmanager
def seldom_collecting(n_nodes: int) -> Iterator[None]:
    """Run the garbage collector less often. It would scan all nodes' objects many times, and free none."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _NEW_OBJECTS_A_NODE * n_nodes), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


class Run:
    """Plays one protocol, and keeps its measurements. The nodes learn nothing from being measured.

    In each period the live nodes are first scored on a sample of everyone's rows. Then each gets its own
    rows, and messages travel until the period ends. The arrays of periods by nodes describe the periods'
    ends. With `traces`, a real radio's link layer also records every frame. If the scenario has `motes`,
    all nodes of `exact` but the sink are of `mote_kind`.
    """

    def __init__(
        self, world: World, kind: type[Node], traces: bool = False, mote_kind: type[MoteNode] = MoteNode
    ) -> None:
        scenario = world.scenario
        self.world = world
        link_layer = make_link_layer(
            Clock(), world.topology, scenario.radio, scenario.seed, world.supply, traces
        )
        deployment = world.deployment._pooled()
        setups = [Setup(own.index, own.neighbours, own.weights, deployment) for own in world.setups]
        self.motes = Motes(world) if scenario.motes is not None and kind.name == MoteNode.name else None

        def new_node(index: int) -> Node:
            setup = setups[index]
            return kind(setup) if self.motes is None or setup.is_sink else mote_kind(setup, self.motes)

        nodes = [new_node(index) for index in range(len(setups))]
        self.network = Network(nodes, link_layer, world.supply, world.period_s)
        self.faults = FaultInjector(self.network, world.topology, new_node, scenario.seed)
        if self.motes is not None:
            link_layer.always_reports = True
            self.network.meter.processor_j = self.motes.processor_j

        self.dealer = Dealer(world, self.network)
        self.predicted = self.dealer.predicted
        self.observed = self.dealer.observed
        shape = (world.n_periods, len(nodes))
        self.sample_rows = np.zeros(shape, np.int32)
        # Whether any node ever predicted a row of the global sample. If not, there is no global score.
        self.answered_sample = False
        self.sample_absolute_error = np.zeros(shape)  # in regression; the next three are for classes
        self.sample_correct = np.zeros(shape, np.int32)
        self.sample_cost = np.zeros(shape)
        self.sample_margins = Margins(*np.zeros((len(Margins._fields), len(world.rows.schema.classes))))
        self.tree_ids = np.full(shape, NO_TREE, np.int32)  # equal numbers are equal structures
        self.leaves = np.zeros(shape, np.int32)
        self.backlog_s = np.zeros(shape)
        # These three are running totals.
        self.sent_bytes = np.zeros(shape, np.int64)
        self.received_bytes = np.zeros(shape, np.int64)
        self.energy_j = np.zeros(shape)
        self._id_of_digest = {_NO_STRUCTURE.digest: NO_TREE}

    def play(self, on_period: Callable[[int], None] = lambda period: None) -> "Run":
        """Run to the end. `on_period` is called with the number of each period as that ends."""
        clock = self.network.clock
        clock.run(clock.process(self._periods(on_period)))
        return self

    def _periods(self, on_period: Callable[[int], None]) -> Generator[simpy.Event, None, None]:
        """Yield the waits of the SimPy process that begins each period and injects the faults."""
        faults = deque(self.faults.schedule(self.world.scenario.faults))
        for period in range(self.world.n_periods):
            while faults and faults[0].period <= period:
                self._inject(faults.popleft())
            self._score_on_sample(period)
            self.dealer.begin_period(period)
            while faults and faults[0].period < period + 1:
                yield self._until(faults[0].period)
                self._inject(faults.popleft())
            yield self._until(period + 1)
            self._record(period)
            on_period(period)
        self.dealer.finish()

    def _inject(self, fault: Injection) -> None:
        fault.inject()
        self.dealer.note_restarts()

    def _until(self, period: float) -> simpy.Event:
        """Return an event that happens at a time given in periods."""
        clock = self.network.clock
        return clock.timeout(max(period * self.world.period_s - clock.now, 0.0))

    def _score_on_sample(self, period: int) -> None:
        """Have every live node predict this period's rows of the global sample."""
        sample, starts = self.world.sample
        n_rows = starts[period + 1] - starts[period]
        if not n_rows:
            return
        # In a large network, each node is scored on the stretch of rows that follows the previous node's.
        n_each = math.ceil(n_rows * self.world.sample_share)
        live = np.flatnonzero(self.network.alive)
        for span in spans(len(live), _PREDICTIONS_AT_ONCE // n_each):
            nodes = live[span]
            rows = sample[starts[period] + (nodes[:, None] * n_each + np.arange(n_each)) % n_rows]
            stand_ins = self.dealer.crowd.stand_ins(nodes) if n_each == n_rows else nodes
            asked, places, answerers = np.unique(stand_ins, return_index=True, return_inverse=True)
            X = self.world.rows.X.take(rows[places].ravel(), axis=0)
            answers = self.dealer.crowd.predict_uncorrected(asked.repeat(n_each), X)
            predicted = answers.reshape(-1, n_each)[answerers]
            predicted = self.world.as_labels(predicted, rows, self.dealer.learned_rows(nodes)[:, None])
            y = self.world.rows.y[rows]
            self.sample_rows[period, nodes] = n_each
            if self.world.task is Task.REGRESSION:
                self.sample_absolute_error[period, nodes] = self.world.errors(predicted, rows).sum(axis=1)
                self.answered_sample |= bool(np.isfinite(predicted).any())
            else:
                self.sample_correct[period, nodes] = (predicted == y).sum(axis=1)
                if (costs := self.world.class_costs) is not None:
                    self.sample_cost[period, nodes] = (costs[y] * (predicted != y)).sum(axis=1)
                self._add_to_margins(y.ravel(), predicted.ravel())
                self.answered_sample = bool(self.sample_margins.predicted.any())

    def _add_to_margins(self, y: np.ndarray, predicted: np.ndarray) -> None:
        """Count each class's hits, true rows and predicted rows, for the global macro F1."""
        hits, actual, answered = self.sample_margins
        n_classes = len(hits)
        hits += np.bincount(y, predicted == y, n_classes)
        actual += np.bincount(y, minlength=n_classes)
        answers = predicted[(predicted >= 0) & (predicted < n_classes)].astype(np.int64)
        answered += np.bincount(answers, minlength=n_classes)

    def _record(self, period: int) -> None:
        """Note each node's model structure, traffic, energy and backlog as a period ends."""
        network = self.network
        active = np.flatnonzero(self.dealer.has_been_awake).tolist()
        hosts = [network.hosts[index] for index in active]
        structures = [replica_of(host.node).structure() if host.is_on else _NO_STRUCTURE for host in hosts]
        ids = self._id_of_digest
        self.tree_ids[period] = self.tree_ids[period - 1]
        self.tree_ids[period, active] = [ids.setdefault(digest, len(ids) - 1) for digest, _ in structures]
        self.leaves[period] = self.leaves[period - 1]
        self.leaves[period, active] = [n_leaves for _, n_leaves in structures]
        self.sent_bytes[period] = network.link_layer.traffic.sent_bytes
        self.received_bytes[period] = network.link_layer.traffic.received_bytes
        self.energy_j[period] = network.meter.used_j()
        self.backlog_s[period] = network.link_layer.backlog_s()
        # Only what a node cannot send before its own next period begins counts as a backlog.
        for index in np.flatnonzero(self.backlog_s[period]).tolist():
            spare_s = self.world.clocks[index].wait_for_next(now=period + 1) * self.world.period_s
            self.backlog_s[period, index] = max(self.backlog_s[period, index] - spare_s, 0)
