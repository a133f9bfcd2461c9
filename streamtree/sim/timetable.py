"""What each node is given in each period, in order: its new rows, and the labels that arrive between them.

Each of these is a *turn*. Where every label follows its row at once, a labelled row is a single turn. Where
labels are late or scarce, a row is one turn and its label, if it arrives, a later one.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from streamtree.sim.labels import Releases


class Turns(NamedTuple):
    """Some nodes' turns. Each node's lie together, in the order of time."""

    nodes: np.ndarray
    rows: np.ndarray  # places in the stream
    has_label: np.ndarray

    def at(self, which: np.ndarray) -> "Turns":
        """Return the turns at these places."""
        return Turns(self.nodes.take(which), self.rows.take(which), self.has_label.take(which))

    def only(self, kept: np.ndarray) -> "Turns":
        """Return the turns that `kept` marks."""
        return self if kept.all() else self.at(kept.nonzero()[0])


class Timetable:
    """All turns of a run, sorted by period and node. `labels_are_prompt` says that each row is one turn."""

    def __init__(
        self,
        row_nodes: np.ndarray,
        row_periods: np.ndarray,
        labelled: np.ndarray,
        releases: Releases,
        shape: tuple[int, int],
    ) -> None:
        n_periods, self._n_nodes = shape
        self.labels_are_prompt = releases.are_prompt(labelled)
        self.labels_are_late = not releases.are_prompt(releases.comes)
        rows = np.arange(len(labelled))
        periods = row_periods
        has_label = labelled
        if not self.labels_are_prompt:
            released = np.flatnonzero(releases.comes)
            # The sort is stable, so a label comes before the first row that may use it.
            in_time = np.argsort(np.append(releases.from_row[released], rows), kind="stable")
            rows = np.append(released, rows)[in_time]
            periods = np.append(releases.period[released], row_periods)[in_time]
            has_label = in_time < len(released)

        # A sparse matrix sorts its entries by counting, in linear time.
        slots = periods * self._n_nodes + row_nodes[rows]
        one_a_column = (np.ones(len(rows), bool), slots, np.arange(len(rows) + 1))
        by_slot = sparse.csc_array(one_a_column, (n_periods * self._n_nodes, len(rows))).tocsr()
        self._starts = by_slot.indptr
        rows = rows[by_slot.indices]
        self._turns = Turns(row_nodes[rows], rows, has_label[by_slot.indices])

    def turns(self, periods: np.ndarray | int, nodes: np.ndarray | int) -> Turns:
        """Return the turns of each pair of a period and a node, one pair after another."""
        slots = np.atleast_1d(periods * self._n_nodes + nodes)
        starts = self._starts[slots]
        counts = self._starts[slots + 1] - starts
        places = (starts + counts - counts.cumsum()).repeat(counts)
        return self._turns.at(places + np.arange(len(places)))
