"""Hand the nodes their rows and labels, period by period.

All nodes whose period begins at the same instant are served together, in three steps:

1. They take their turns: each predicts its rows, and adapts to the labels that arrive between those. A
   row whose label is prompt has no part in this step, since `observe` predicts it.
2. Their models learn the period's labelled rows.
3. Each node's protocol begins its period, and its host carries out what that asks for.

A `Crowd` does the first two steps for many nodes in a few calls. The third takes a call for each node, which
would dominate a large network's run. So a node that will have nothing to do for some periods is left
*asleep*: it gets its rows, but is not told of new periods until those have passed, it has so many new
labels that they could raise its alarm, or an event reaches it.

None of this shows in a run. tests/sim/test_crowd.py compares it with nodes that get one event at a time.
"""

from collections import defaultdict

import numpy as np

from streamtree.data.series.present import rows_to_trust
from streamtree.models.replicas import Batch
from streamtree.protocol.catch_up import MODEL_WAIT_PERIODS
from streamtree.protocol.crowd import Crowd
from streamtree.protocol.node import replica_of
from streamtree.sim.faults.sensors import readings_of
from streamtree.sim.network import Network
from streamtree.sim.node_clocks import NodeClock
from streamtree.sim.timetable import Turns
from streamtree.sim.world import World

_AWAKE = -1
_NOWHERE = -1  # the place for a prediction that is not wanted


class Dealer:
    """Gives each node its rows and labels as its periods begin, and keeps what it predicted."""

    def __init__(self, world: World, network: Network) -> None:
        self._world = world
        self._X, self._y = readings_of(world)
        self._network = network
        self._nodes = network.nodes
        self._predicted = world.task.no_labels(len(world.rows) + 1)
        self._uncorrected = self._predicted.copy() if world.scenario.personal else self._predicted
        self.crowd = self._new_crowd()
        self.predicted = self._predicted[:_NOWHERE]  # in the stream's order; complete only after `finish`
        # The same, by the node's model without its correction, as that stood when the row's period began.
        self.uncorrected = self._uncorrected[:_NOWHERE]
        # In a forecast, for both of those: the rows that the model had learned when it predicted each row.
        self._learned_before = np.zeros((2, 0 if world.present is None else len(world.rows)), np.int64)
        self.observed = np.zeros(len(world.rows), bool)  # whether the row's node was alive
        self.labelled_rows = 0  # how many the nodes have been given to learn
        self._remembered = np.zeros(len(world.rows), bool)  # observed, and not since lost in a crash

        n_nodes = len(self._nodes)
        self._own_labels = np.zeros(n_nodes, np.int64)  # how many each has been given; kept in forecasts only
        self._first_undealt = np.zeros(n_nodes, np.int64)  # the true period of each node's next rows
        self._was_on = np.ones(n_nodes, bool)  # as the last true period began
        # These two are in a node's own numbering of its periods.
        self._latest_period = np.zeros(n_nodes, np.int64)
        self._asleep_until = np.full(n_nodes, _AWAKE)
        self._rows_until_awake = np.zeros(n_nodes, np.int64)
        self._roused: list[int] = []  # by events, since rows were last dealt
        # Whether a node has been awake in this true period. If not, its model has kept its structure.
        self.has_been_awake = np.ones(n_nodes, bool)

        self._nodes_by_clock: defaultdict[NodeClock, list[int]] = defaultdict(list)
        for index, (host, own_clock) in enumerate(zip(network.hosts, world.clocks, strict=True)):
            host.clock_rate = own_clock.rate
            self._nodes_by_clock[own_clock].append(index)

    def begin_period(self, period: int) -> None:
        """Deal a true period's rows to each node when its own clock begins a period, now or later."""
        self.has_been_awake = self._asleep_until == _AWAKE
        is_on = np.array(self._network.alive)
        self._first_undealt[~is_on] = period + 1
        # The first rows of a node that has just been switched on without a model wait for one to come.
        newcomers = set(filter(self._asks_for_model, np.flatnonzero(is_on & ~self._was_on).tolist()))
        self._was_on = is_on
        for own_clock, nodes in self._nodes_by_clock.items():
            on_time = [index for index in nodes if index not in newcomers] if newcomers else nodes
            for number in own_clock.periods_beginning_in(period):
                wait_s = own_clock.wait_for(number, now=period) * self._world.period_s
                if wait_s:
                    self._network.clock.call_after(wait_s, self._deal, on_time, number, period)
                else:
                    self._deal(on_time, number, period)
                if len(on_time) < len(nodes):
                    wait_s = max(wait_s, MODEL_WAIT_PERIODS * self._world.period_s)
                    late = [index for index in nodes if index in newcomers]
                    self._network.clock.call_after(wait_s, self._deal, late, number, period)

    def note_restarts(self) -> None:
        """Take in the blank nodes that a fault has put in place of others. They await no earlier label."""
        nodes = self._network.nodes
        if blank := [index for index, node in enumerate(nodes) if node is not self._nodes[index]]:
            self._remembered[np.isin(self._world.arrivals.node, blank)] = False
            self._was_on[blank] = False
            self._own_labels[blank] = 0
            self._nodes = nodes
            self._roused = []
            self.crowd.finish()
            self.crowd = self._new_crowd()

    def finish(self) -> None:
        """Bring every sleeping node up to date, and complete the predictions."""
        for index in np.flatnonzero(self._asleep_until != _AWAKE).tolist():
            self._wake(index)
        self.crowd.finish()
        if self._world.present is not None:
            rows = np.flatnonzero(self.observed)
            own, shared = self._learned_before[:, rows]
            if self._world.scenario.personal:
                self.uncorrected[rows] = self._world.as_labels(self.uncorrected[rows], rows, shared)
            self.predicted[rows] = self._world.as_labels(self.predicted[rows], rows, own)

    def learned_rows(self, nodes: np.ndarray) -> np.ndarray:
        """Return how many rows each node knows its model to have learned: its own, or the network's."""
        if self._world.present is None:
            return self._own_labels[nodes]
        distinct, places = np.unique(nodes, return_inverse=True)
        shared = np.array([replica_of(self._nodes[index]).version.rows for index in distinct.tolist()], int)
        return np.maximum(self._own_labels[nodes], shared[places])

    def _new_crowd(self) -> Crowd:
        return Crowd(self._nodes, self._predicted, self._uncorrected, self._world.timetable.labels_are_late)

    def _asks_for_model(self, index: int) -> bool:
        host = self._network.hosts[index]
        asks = hasattr(host.node, "ask_for_model") and host.node.ask_for_model()
        host.carry_out_requests()
        return asks

    def _deal(self, group: list[int], number: int, period: int) -> None:
        """Begin the group's period `number`, with all that is new up to the end of the true `period`."""
        is_on = self._network.link_layer.is_on
        nodes = np.array([index for index in group if is_on[index]], np.int64)
        timetable = self._world.timetable
        turns = self._due_turns(nodes, period)
        new = turns if timetable.labels_are_prompt else turns.only(~turns.has_label)
        learned_rows = self.learned_rows(new.nodes)
        if timetable.labels_are_prompt:
            self.observed[turns.rows] = True
            self._take_turns(number, turns.only(~turns.has_label))
        else:
            self.observed[new.rows] = self._remembered[new.rows] = True
            turns = turns.only(self._remembered[turns.rows])
            self._take_turns(number, turns)

        labelled = turns.only(turns.has_label)
        self.labelled_rows += len(labelled.rows)
        if timetable.labels_are_prompt or self.crowd.has_protocol:
            self._observe(nodes, number, labelled)
        else:  # these nodes have learned each label in its turn
            for index in nodes.tolist():
                self._network.hosts[index].carry_out_requests()
        if self._world.present is not None:
            self._note_learned_rows(turns, learned_rows)

    def _note_learned_rows(self, turns: Turns, learned_rows: np.ndarray) -> None:
        """Note what `finish` needs to turn the changes that are predicted in these turns into forecasts.

        `learned_rows` is for each new row as the period began. A node's labels count from when they come.
        """
        earlier = np.cumsum(turns.has_label) - turns.has_label
        own_labels = (
            self._own_labels[turns.nodes] + earlier - earlier[np.searchsorted(turns.nodes, turns.nodes)]
        )
        np.add.at(self._own_labels, turns.nodes, turns.has_label)
        is_new = ~turns.has_label | self._world.timetable.labels_are_prompt
        with_own = rows_to_trust(learned_rows, own_labels[is_new], self._world.scenario.personal)
        self._learned_before[:, turns.rows[is_new]] = with_own, learned_rows

    def _due_turns(self, nodes: np.ndarray, period: int) -> Turns:
        """Return the turns not yet dealt. A slow clock may have left two periods', and a fast one none."""
        first = self._first_undealt[nodes]
        self._first_undealt[nodes] = period + 1
        if (first == period).all():
            return self._world.timetable.turns(period, nodes)
        periods = np.arange(first.min(), period + 1)
        places, offsets = np.nonzero(periods >= first[:, None])
        return self._world.timetable.turns(periods[offsets], nodes[places])

    def _take_turns(self, number: int, turns: Turns) -> None:
        if not len(turns.rows):
            return
        y = np.where(turns.has_label, self._y[turns.rows], self._world.task.no_labels(1))
        places = np.where(turns.has_label, _NOWHERE, turns.rows)
        self.crowd.take_turns(number, Batch(turns.nodes, places, self._X.take(turns.rows, axis=0), y))

    def _observe(self, nodes: np.ndarray, number: int, labelled: Turns) -> None:
        """Give the nodes their labelled rows, and begin their period."""
        rows = labelled.rows
        are_new = self._world.timetable.labels_are_prompt
        places = rows if are_new else np.full(len(rows), _NOWHERE)
        batch = Batch(labelled.nodes, places, self._X.take(rows, axis=0), self._y.take(rows))
        while self._roused:
            self._let_sleep(self._roused.pop())
        self.crowd.observe(number, batch, are_new)
        self._asleep_until[self.crowd.stirred] = _AWAKE

        self._latest_period[nodes] = number
        np.subtract.at(self._rows_until_awake, labelled.nodes, 1)
        awake = nodes[(self._asleep_until[nodes] <= number) | (self._rows_until_awake[nodes] <= 0)]
        self._asleep_until[awake] = _AWAKE
        self.has_been_awake[awake] = True
        starts = np.searchsorted(labelled.nodes, awake).tolist()
        ends = np.searchsorted(labelled.nodes, awake, side="right").tolist()
        for index, own in zip(awake.tolist(), map(slice, starts, ends), strict=True):
            host = self._network.hosts[index]
            host.before_next_event = None
            host.report_bytes()
            self.crowd.begin_period(index, number, batch, own)
            if not host.is_on:
                continue  # a neighbour's message has just emptied its battery
            host.carry_out_requests()
            self._let_sleep(index)

    def _let_sleep(self, index: int) -> None:
        host = self._network.hosts[index]
        if host.is_on and (n_quiet := self.crowd.quiet_periods(index)):
            self._asleep_until[index] = self._latest_period.item(index) + n_quiet + 1
            self._rows_until_awake[index] = self.crowd.quiet_rows(index)
            host.before_next_event = self._wake

    def _wake(self, index: int) -> None:
        self._roused.append(index)
        self._network.hosts[index].before_next_event = None
        self._asleep_until[index] = _AWAKE
        self.has_been_awake[index] = True
        self.crowd.catch_up(index, self._latest_period.item(index))
