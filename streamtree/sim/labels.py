"""Decide when each row's label reaches the node that observed the row, if it ever does.

A label can be held back for several reasons, such as a delay and a forecast's horizon. Each reason gives a
`Releases`, and `Releases.no_sooner_than` combines them.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Rows
from streamtree.data.series.lengths import CLOCK_TOLERANCE_S, parse_length
from streamtree.sim.arrivals import Arrivals
from streamtree.sim.periods import Period
from streamtree.sim.topology.graph import Topology

NEVER = np.iinfo(np.int64).max
_SEED_TAG = 0x1ABE  # keeps these draws apart from others that have the same seed


@dataclass(frozen=True, eq=False)
class Releases:
    """When labels arrive. Row r's arrives during `period[r]`, just before row `from_row[r]` is predicted.

    No label arrives before its own row has been predicted. Both values are `NEVER` for a label that has not
    arrived by the end of the last period with rows.
    """

    from_row: np.ndarray
    period: np.ndarray

    @classmethod
    def before_rows(cls, from_row: np.ndarray, arrivals: Arrivals) -> Self:
        """Release each label just before the given row, or never if that is past the stream's end."""
        n_rows = len(arrivals.node)
        from_row = np.maximum(from_row, np.arange(1, n_rows + 1))
        period = np.searchsorted(arrivals.period_starts, from_row, side="left") - 1
        comes = from_row <= n_rows
        return cls(np.where(comes, from_row, NEVER), np.where(comes, period, NEVER))

    @classmethod
    def after_own_rows(cls, count: int, arrivals: Arrivals) -> Self:
        """Release each label in time for the row that its node observes `count` rows later."""
        if count <= 1:
            return cls.before_rows(np.zeros(len(arrivals.node), np.int64), arrivals)
        by_node = np.argsort(arrivals.node, kind="stable")
        skipped = min(count - 1, len(by_node))
        rows = by_node[: len(by_node) - skipped]
        last_blind_rows = by_node[skipped:]
        same_node = arrivals.node[rows] == arrivals.node[last_blind_rows]
        from_row = np.full(len(by_node), NEVER)
        from_row[rows[same_node]] = last_blind_rows[same_node] + 1
        return cls.before_rows(from_row, arrivals)

    @classmethod
    def at_times(cls, release_s: np.ndarray, time_s: np.ndarray, arrivals: Arrivals) -> Self:
        """Release each label at a time on the rows' clock, `time_s`. Rows of that time can use it."""
        release_s = release_s - CLOCK_TOLERANCE_S
        releases = cls.before_rows(np.searchsorted(time_s, release_s), arrivals)
        if arrivals.period_s is None:
            return releases.only(release_s <= time_s[-1])
        # A label may come in a period that has no rows.
        period = np.floor((release_s - time_s[0]) / arrivals.period_s)
        comes = period < arrivals.n_periods
        period = np.where(comes, period, 0).astype(np.int64)
        return cls(releases.from_row, np.maximum(releases.period, period)).only(comes)

    @classmethod
    def with_rows(cls, from_row: np.ndarray, arrivals: Arrivals) -> Self:
        """Release each label together with the given later row, and in its period, as in a forecast."""
        period = np.searchsorted(arrivals.period_starts, from_row, side="right") - 1
        return cls(from_row, period).only(from_row < len(arrivals.node))

    def no_sooner_than(self, other: Self) -> Self:
        """Return, for each label, the later of the two releases."""
        return type(self)(np.maximum(self.from_row, other.from_row), np.maximum(self.period, other.period))

    def only(self, kept: np.ndarray) -> Self:
        """Return these releases, except that labels of rows which are not `kept` never arrive."""
        return type(self)(np.where(kept, self.from_row, NEVER), np.where(kept, self.period, NEVER))

    @property
    def comes(self) -> np.ndarray:
        """For each row, whether its label ever arrives."""
        return self.from_row != NEVER

    def are_prompt(self, which: np.ndarray) -> bool:
        """Tell whether the label of every row that `which` marks arrives straight after that row."""
        return bool((self.from_row == np.arange(1, len(which) + 1))[which].all())


def find_unlabelled_nodes(
    labelled_nodes: Sequence[Hashable], rows: Rows, arrivals: Arrivals, topology: Topology
) -> np.ndarray:
    """Mark the nodes that have rows but get no labels.

    They are the nodes whose labels are all blank and, if any `labelled_nodes` are named, all the others.
    """
    has_rows = np.bincount(arrivals.node, minlength=len(topology)) > 0
    gets_labels = np.bincount(arrivals.node, rows.labelled, len(topology)) > 0
    if labelled_nodes:
        # A name may be a list with commas, unless it is itself some node's name.
        known = set(map(str, topology.names))
        names = [
            part.strip()
            for name in map(str, labelled_nodes)
            for part in ([name] if name in known else name.split(","))
        ]
        gets_labels &= np.isin(np.arange(len(topology)), topology.indices_of(names))
        if not gets_labels.any():
            raise InputError("None of the nodes that --labelled-nodes names has a row with a label.")
    return has_rows & ~gets_labels


def count_warm_up_rows(score_from: Period, rows: Rows) -> int:
    """Count the rows before `score_from`, which is a number of rows or a time since the first row."""
    length = _checked_length(score_from, "warm-up of --score-from", rows)
    if isinstance(length, int):
        count = length
    else:
        assert rows.time_s is not None
        count = int(np.searchsorted(rows.time_s, rows.time_s[0] + length - CLOCK_TOLERANCE_S))
    if count and not rows.labelled[count:].any():
        raise InputError(f"--score-from {score_from} leaves no row with a label to score.")
    return count


def _checked_length(given: Period, name: str, rows: Rows) -> int | float:
    """Return a count of rows as an int, or seconds as a float, which needs rows that have times."""
    length = parse_length(0 if given is None else given, name)
    if length < 0:
        raise InputError(f"The {name} cannot be negative, as '{given}' is.")
    if length and isinstance(length, float) and rows.time_s is None:
        raise InputError(f"The {name} '{given}' is a duration, so it needs a time column (--time).")
    return length or 0


def plan_releases(rows: Rows, arrivals: Arrivals, *, delay: Period, labelled: float, seed: int) -> Releases:
    """Release a random share `labelled` of the labels, each after the `delay` and any forecast horizon."""
    length = _checked_length(delay, "label delay", rows)
    if isinstance(length, int):
        releases = Releases.after_own_rows(length, arrivals)
    else:
        assert rows.time_s is not None
        releases = Releases.at_times(rows.time_s + length, rows.time_s, arrivals)
    if rows.label_known_from is not None:
        releases = releases.no_sooner_than(Releases.with_rows(rows.label_known_from, arrivals))
    drawn = np.random.default_rng([seed, _SEED_TAG]).random(len(rows)) < labelled
    return releases.only(drawn & rows.labelled)
