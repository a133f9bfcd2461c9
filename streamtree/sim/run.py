"""One protocol in one world, period by period, with what is measured on the way."""

import gc
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager

import numpy as np
import simpy

from streamtree._threads import spans
from streamtree.data.metrics import Margins
from streamtree.models.base import Structure
from streamtree.protocol.node import Node, Setup, replica_of
from streamtree.sim.clock import Clock
from streamtree.sim.dealing import CrowdDealer, Dealer
from streamtree.sim.faults.injection import FaultInjector, Injection
from streamtree.sim.network import Network
from streamtree.sim.radio.presets import make_link_layer
from streamtree.sim.world import World

NO_TREE = -1  # in place of a structure's number, for a dead node
_NO_STRUCTURE = Structure(b"dead", 0)
# This bounds the memory that scoring takes.
_PREDICTIONS_AT_ONCE = 2**15
_NEW_OBJECTS_A_NODE = 50


@contextmanager
def _seldom_collecting(n_nodes: int) -> Iterator[None]:
    """Python's search for cycles would go over all the nodes' objects again and again, and find none."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _NEW_OBJECTS_A_NODE * n_nodes), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


class Run:
    """Plays one protocol, and keeps its measurements. The nodes learn nothing from being measured.

    In each period the live nodes are scored on a sample of everyone's rows, and then each observes its
    own. Their messages travel until the period ends. The arrays of periods by nodes describe that end.
    """

    def __init__(self, world: World, kind: type[Node], traces: bool = False, alone: bool = False) -> None:
        """With `alone`, nodes share no memory and no call, as on real machines. It is only slower."""
        scenario = world.scenario
        self.world = world
        link_layer = make_link_layer(
            Clock(), world.topology, scenario.radio, scenario.seed, world.supply, traces
        )
        deployment = world.deployment if alone else world.deployment._pooled()
        setups = [Setup(own.index, own.neighbours, own.weights, deployment) for own in world.setups]
        nodes = [kind(setup) for setup in setups]
        self.network = Network(nodes, link_layer, world.supply, world.period_s)
        self.faults = FaultInjector(
            self.network, world.topology, lambda index: kind(setups[index]), scenario.seed
        )

        is_crowd = not alone and CrowdDealer.suits(world, kind)
        self.dealer = (CrowdDealer if is_crowd else Dealer)(world, self.network)
        self.predicted = self.dealer.predicted
        self.observed = self.dealer.observed
        shape = (world.n_periods, len(nodes))
        self.sample_rows = np.zeros(shape, np.int32)
        # Whether any node ever predicted a row of the global sample. If not, there is no global score.
        self.answered_sample = False
        self.sample_absolute_error = np.zeros(shape)  # in regression; the next two are for classes
        self.sample_correct = np.zeros(shape, np.int32)
        self.sample_margins = Margins(*np.zeros((len(Margins._fields), len(world.rows.schema.classes))))
        self.tree_ids = np.full(shape, NO_TREE, np.int32)  # equal numbers are equal structures
        self.leaves = np.zeros(shape, np.int32)
        self.backlog_s = np.zeros(shape)
        # These three are running totals.
        self.sent_bytes = np.zeros(shape, np.int64)
        self.received_bytes = np.zeros(shape, np.int64)
        self.energy_j = np.zeros(shape)
        self._id_of_digest = {_NO_STRUCTURE.digest: NO_TREE}

    @property
    def labelled_rows(self) -> int:
        """That `observe` was given."""
        return self.dealer.labelled_rows

    def play(self, on_period: Callable[[int], None] = lambda period: None) -> "Run":
        clock = self.network.clock
        with _seldom_collecting(len(self.network.hosts)):
            clock.run(clock.process(self._periods(on_period)))
        return self

    def _periods(self, on_period: Callable[[int], None]) -> Generator[simpy.Event, None, None]:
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
        self.dealer.before_fault()
        fault.inject()

    def _until(self, period: float) -> simpy.Event:
        clock = self.network.clock
        return clock.timeout(max(period * self.world.period_s - clock.now, 0.0))

    def _score_on_sample(self, period: int) -> None:
        sample, starts = self.world.sample
        n_rows = starts[period + 1] - starts[period]
        if not n_rows:
            return
        # In a large network each node takes a stretch of the rows, and the next goes on from there.
        n_each = math.ceil(n_rows * self.world.sample_share)
        live = np.flatnonzero(self.network.alive)
        for span in spans(len(live), _PREDICTIONS_AT_ONCE // n_each):
            nodes = live[span]
            rows = sample[starts[period] + (nodes[:, None] * n_each + np.arange(n_each)) % n_rows]
            X = self.world.rows.X.take(rows.ravel(), axis=0)
            predicted = self.dealer.predict_uncorrected(nodes.repeat(n_each), X).reshape(rows.shape)
            y = self.world.rows.y[rows]
            self.sample_rows[period, nodes] = n_each
            if self.world.rows.schema.regression:
                self.sample_absolute_error[period, nodes] = self.world.errors(predicted, rows).sum(axis=1)
                self.answered_sample |= bool(np.isfinite(predicted).any())
            else:
                self.sample_correct[period, nodes] = (predicted == y).sum(axis=1)
                self._add_to_margins(y.ravel(), predicted.ravel())
                self.answered_sample = bool(self.sample_margins.predicted.any())

    def _add_to_margins(self, y: np.ndarray, predicted: np.ndarray) -> None:
        hits, actual, answered = self.sample_margins
        n_classes = len(hits)
        hits += np.bincount(y, predicted == y, n_classes)
        actual += np.bincount(y, minlength=n_classes)
        answers = predicted[(predicted >= 0) & (predicted < n_classes)].astype(np.int64)
        answered += np.bincount(answers, minlength=n_classes)

    def _record(self, period: int) -> None:
        network = self.network
        active = self.dealer.active_nodes()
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
        # A node is behind only with what it cannot send before its own next period.
        for index in np.flatnonzero(self.backlog_s[period]).tolist():
            spare_s = self.world.clocks[index].wait_for_next(now=period + 1) * self.world.period_s
            self.backlog_s[period, index] = max(self.backlog_s[period, index] - spare_s, 0)
