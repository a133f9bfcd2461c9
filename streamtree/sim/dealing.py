"""Handing the nodes their rows and labels: to each by itself, or to a whole crowd in one call."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np

from streamtree.models.base import runs_of
from streamtree.protocol.crowd import Crowd, can_form_crowd
from streamtree.protocol.node import Node, has_protocol, predict_uncorrected
from streamtree.protocol.sharing import SharingNode
from streamtree.sim.host import Host
from streamtree.sim.network import Network
from streamtree.sim.world import World


class _Life(NamedTuple):
    """A node from when its memory was last blank."""

    node: Node
    first_period: int


class Dealer:
    """Drives each node through its public events alone, as a host on a real machine does."""

    def __init__(self, world: World, network: Network) -> None:
        self.world = world
        self.network = network
        self.predicted = world.rows.schema.no_labels(len(world.rows))  # in the stream's order
        self.observed = np.zeros(len(world.rows), bool)  # whether the row's node was alive
        self.labelled_rows = 0  # that `observe` was given
        self._labels_are_prompt = world.releases.are_prompt(world.rows.labelled)
        self._labels_are_late = not world.releases.are_prompt(world.releases.comes)
        self._has_unlabelled_rows = not world.rows.labelled.all()
        self._first_undealt = [0] * len(network.hosts)  # the true period of each node's next rows
        self._lives = [_Life(node, first_period=0) for node in network.nodes]
        for host, own_clock in zip(network.hosts, world.clocks, strict=True):
            host.clock_rate = own_clock.rate

    def predict_uncorrected(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        """What each row's owner would say of it if it were any node's. An owner's rows lie together."""
        hosts = self.network.hosts
        runs = runs_of(owners)
        return np.concatenate(
            [predict_uncorrected(hosts[owner].node, X[rows].copy()) for owner, rows in runs]
        )

    def active_nodes(self) -> list[int]:
        """Those whose models may have changed in this period."""
        return list(range(len(self.network.hosts)))

    def before_fault(self) -> None:
        """Nodes are about to be switched off or on, or replaced."""

    def finish(self) -> None:
        """The last period is over."""

    def begin_period(self, period: int) -> None:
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


class CrowdDealer(Dealer):
    """Gives the very same run in less time, where `suits` says that it can.

    A period's rows go to all nodes in one call. And a node that has nothing to do as periods begin is left to
    *sleep* until it has, or until some event reaches it.
    """

    def __init__(self, world: World, network: Network) -> None:
        super().__init__(world, network)
        self._crowd: Crowd | None = None
        self._period = -1  # the latest to have begun
        self._awake = set(range(len(network.hosts)))
        self._begun: list[int] = []
        self._alarms: defaultdict[int, list[int]] = defaultdict(list)  # the sleepers to wake in each period
        self._alarm_of = [0] * len(network.hosts)
        self._may_sleep = world.deployment.budget is None
        self._no_rows = world.rows.X[:0], world.rows.y[:0]

    @staticmethod
    def suits(world: World, kind: type[Node]) -> bool:
        """All periods must begin at one instant, with their labels, and no battery may empty meanwhile."""
        return (
            can_form_crowd(kind)
            and world.has_one_clock
            and world.releases.are_prompt(world.rows.labelled)
            and bool(np.isinf(world.supply.battery_j).all())
        )

    @property
    def crowd(self) -> Crowd:
        if self._crowd is None:
            self._crowd = Crowd(cast(list[SharingNode], self.network.nodes))
        return self._crowd

    def predict_uncorrected(self, owners: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.crowd.replicas.predict(owners, X)

    def active_nodes(self) -> list[int]:
        return sorted(self._awake.union(self._begun))

    def before_fault(self) -> None:
        self._wake_all()
        self._crowd = None

    def finish(self) -> None:
        self._wake_all()

    def begin_period(self, period: int) -> None:
        hosts = self.network.hosts
        owners, X, y = self._deal_to_all(period)
        self._period = period
        self._awake.update(index for index in self._alarms.pop(period, ()) if self._alarm_of[index] == period)
        self._begun = sorted(self._awake)
        starts = np.searchsorted(owners, self._begun).tolist()
        ends = np.searchsorted(owners, self._begun, side="right").tolist()
        for index, start, end in zip(self._begun, starts, ends, strict=True):
            host = hosts[index]
            host.before_next_event = None
            if host.is_on:
                n_quiet = host.begin_period(period, X[start:end], y[start:end])
                if n_quiet and self._may_sleep:
                    self._let_sleep(index, until=period + n_quiet + 1)

    def _deal_to_all(self, period: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the labelled rows of the live nodes, and their owners."""
        world = self.world
        rows = world.dealt.of_all(period)
        if not all(self.network.alive):
            rows = rows[np.array(self.network.alive)[world.arrivals.node[rows]]]
        self.observed[rows] = True
        if self._has_unlabelled_rows:
            is_labelled = world.rows.schema.is_label(world.rows.y[rows])
            unlabelled = rows[~is_labelled]
            for owner, own in runs_of(world.arrivals.node[unlabelled]):
                self._predict(self.network.hosts[owner], unlabelled[own])
            rows = rows[is_labelled]
        batch = world.arrivals.node.take(rows), world.rows.X.take(rows, axis=0), world.rows.y.take(rows)
        if len(rows):
            self.predicted[rows] = self.crowd.observe(*batch)
            self.labelled_rows += len(rows)
        return batch

    def _let_sleep(self, index: int, until: int) -> None:
        self._awake.remove(index)
        self._alarms[until].append(index)
        self._alarm_of[index] = until
        self.network.hosts[index].before_next_event = self._wake

    def _wake(self, index: int) -> None:
        host = self.network.hosts[index]
        host.before_next_event = None
        self._awake.add(index)
        node = cast(SharingNode, host.node)
        if node.hosts_period != self._period:
            node.begin_period(self._period, *self._no_rows)

    def _wake_all(self) -> None:
        for index, host in enumerate(self.network.hosts):
            if host.before_next_event is not None:
                self._wake(index)
