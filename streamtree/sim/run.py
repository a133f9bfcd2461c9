"""One protocol in one world, period by period, with what is measured on the way."""

from collections import deque
from collections.abc import Callable, Generator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import simpy

from streamtree.data.metrics import Margins
from streamtree.protocol.node import Node, has_protocol, predict_uncorrected, replica_of
from streamtree.sim.clock import Clock
from streamtree.sim.faults.injection import FaultInjector
from streamtree.sim.host import Host
from streamtree.sim.network import Network
from streamtree.sim.radio.presets import make_link_layer
from streamtree.sim.world import World

NO_TREE = -1  # in place of a structure's number, for a dead node


class _Life(NamedTuple):
    """A node from when its memory was last blank."""

    node: Node
    first_period: int


class Run:
    """Plays one protocol, and keeps its measurements. The nodes learn nothing from being measured.

    In each period the live nodes are scored on a sample of everyone's rows, and then each observes its
    own. Their messages travel until the period ends. The arrays of periods by nodes describe that end.
    """

    def __init__(self, world: World, kind: type[Node], traces: bool = False) -> None:
        scenario = world.scenario
        self.world = world
        link_layer = make_link_layer(
            Clock(), world.topology, scenario.radio, scenario.seed, world.supply, traces
        )
        nodes = [kind(setup) for setup in world.setups]
        self.network = Network(nodes, link_layer, world.supply, world.period_s)
        self.faults = FaultInjector(
            self.network, world.topology, lambda index: kind(world.setups[index]), scenario.seed
        )

        self.predicted = world.rows.schema.no_labels(len(world.rows))  # in the stream's order
        self.observed = np.zeros(len(world.rows), bool)  # whether the row's node was alive
        self.labelled_rows = 0  # that `observe` was given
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
        self._id_of_digest: dict[bytes, int] = {}
        self._labels_are_prompt = world.releases.are_prompt(world.rows.labelled)
        self._labels_are_late = not world.releases.are_prompt(world.releases.comes)
        self._has_unlabelled_rows = not world.rows.labelled.all()
        self._first_undealt = [0] * len(nodes)  # the true period of each node's next rows
        for host, own_clock in zip(self.network.hosts, world.clocks, strict=True):
            host.clock_rate = own_clock.rate
        self._lives = [_Life(node, first_period=0) for node in nodes]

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
            self._begin_periods(period)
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
            nodes = [self.network.hosts[index].node for index in live]
            predicted = np.array([predict_uncorrected(node, X.copy()) for node in nodes])
            self.sample_rows[period, live] = len(X)
            y = sample.y[span]
            if sample.schema.regression:
                self.sample_absolute_error[period, live] = self.world.errors(predicted, y).sum(axis=1)
                self.answered_sample |= bool(np.isfinite(predicted).any())
            else:
                self.sample_correct[period, live] = (predicted == y).sum(axis=1)
                self._add_to_margins(y, predicted)
                self.answered_sample = bool(self.sample_margins.predicted.any())

    def _add_to_margins(self, y: np.ndarray, predicted: np.ndarray) -> None:
        """`predicted` has a row for each live node."""
        hits, actual, answered = self.sample_margins
        n_classes = len(hits)
        hits += np.bincount(y, (predicted == y).sum(axis=0), n_classes)
        actual += np.bincount(y, minlength=n_classes) * len(predicted)
        answers = predicted[(predicted >= 0) & (predicted < n_classes)].astype(np.int64)
        answered += np.bincount(answers, minlength=n_classes)

    def _begin_periods(self, period: int) -> None:
        """Each node's own periods begin when its clock says. On true time, that is now."""
        for index, own_clock in enumerate(self.world.clocks):
            if not self.network.hosts[index].is_on:
                self._first_undealt[index] = period + 1
            for number in own_clock.periods_beginning_in(period):
                if wait_s := own_clock.wait_for(number, now=period) * self.world.period_s:
                    self.network.clock.call_after(wait_s, self._deal_rows, index, number, period)
                else:
                    self._deal_rows(index, number, period)

    def _deal_rows(self, index: int, number: int, period: int) -> None:
        """A node begins its period `number`, with its new rows up to those of the true `period`."""
        due = range(self._first_undealt[index], period + 1)
        self._first_undealt[index] = period + 1
        host = self.network.hosts[index]
        if host.is_on:
            own = self.world.dealt.of(due, index)
            if self._labels_are_prompt:
                self._deal_with_labels(number, host, own)
            else:
                self._deal_before_labels(number, host, own, self._released(due, index))

    def _deal_with_labels(self, period: int, host: Host, own: np.ndarray) -> None:
        if self._has_unlabelled_rows:
            labelled = self.world.rows.schema.is_label(self.world.rows.y[own])
            self._predict(host, own[~labelled])
            own = own[labelled]
        self.predicted[own] = self._observe(period, host, own)
        self.observed[own] = True

    def _deal_before_labels(self, period: int, host: Host, own: np.ndarray, released: np.ndarray) -> None:
        """Rows and labels take turns, in the order of time. Then `observe` gets the period's labels."""
        rows = self.world.rows
        # A node without a protocol has no use for periods, and can learn all it will from a label at once.
        is_alone = not has_protocol(type(host.node))
        rows_before = np.searchsorted(own, self.world.releases.from_row[released]).tolist()
        n_predicted = 0
        n_released = 0
        for n_rows, together in groupby(rows_before):
            self._predict(host, own[n_predicted:n_rows])
            n_predicted = n_rows
            batch = released[n_released : n_released + len(list(together))]
            n_released += len(batch)
            if is_alone:
                self._observe(period, host, batch)
            else:
                host.adapt(rows.X[batch], rows.y[batch])
        self._predict(host, own[n_predicted:])
        if not is_alone:
            self._observe(period, host, released)

    def _released(self, periods: range, index: int) -> np.ndarray:
        """The rows whose labels a node gets now, less those that it missed, or lost in a crash."""
        node = self.network.hosts[index].node
        if self._lives[index].node is not node:
            self._lives[index] = _Life(node, first_period=periods.start)
        rows = self.world.released.of(periods, index)
        arrived = self.world.row_periods[rows]
        remembered = (arrived >= self._lives[index].first_period) & self.observed[rows]
        return rows[remembered | (arrived >= periods.start)]

    # A node gets copies, so that none can reach past its own rows or spoil them for the next protocol.

    def _predict(self, host: Host, rows: np.ndarray) -> None:
        if len(rows):
            self.predicted[rows] = host.predict(self.world.rows.X.take(rows, axis=0))
            self.observed[rows] = True
            if self._labels_are_late:
                host.await_labels(self.world.rows.X.take(rows, axis=0))

    def _observe(self, period: int, host: Host, rows: np.ndarray) -> np.ndarray:
        self.labelled_rows += len(rows)
        return host.observe(period, self.world.rows.X.take(rows, axis=0), self.world.rows.y.take(rows))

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
        # A node is behind only with what it cannot send before its own next period.
        spare = np.array([own_clock.wait_for_next(now=period + 1) for own_clock in self.world.clocks])
        self.backlog_s[period] = np.maximum(network.link_layer.backlog_s() - spare * self.world.period_s, 0)
