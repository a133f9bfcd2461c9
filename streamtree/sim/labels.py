"""When each row's label reaches the node that observed the row, if it ever does.

A label can be held back for several reasons, such as a delay and a forecast's horizon. Each reason
makes a `Releases`, and `Releases.no_sooner_than` joins them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamtree._errors import InputError
from streamtree.data.lengths import CLOCK_TOLERANCE_S, parse_length
from streamtree.data.rows import Rows
from streamtree.sim.arrivals import Arrivals
from streamtree.sim.periods import Period

NEVER = np.iinfo(np.int64).max
_SEED_TAG = 0x1ABE  # keeps these draws apart from others that have the same seed


@dataclass(frozen=True, eq=False)
class Releases:
    """Row r's label may be used from row `from_row[r]` of the stream on, and comes in `period[r]`.

    It is never used before its own row has been predicted. Both are `NEVER` for a label that does not come
    by the end of the last period with rows.
    """

    from_row: np.ndarray
    period: np.ndarray

    @classmethod
    def before_rows(cls, from_row: np.ndarray, arrivals: Arrivals) -> Self:
        """Each label comes just before the given row of the stream. Past the stream's length is never."""
        n_rows = len(arrivals.node)
        from_row = np.maximum(from_row, np.arange(1, n_rows + 1))
        period = np.searchsorted(arrivals.period_starts, from_row, side="left") - 1
        comes = from_row <= n_rows
        return cls(np.where(comes, from_row, NEVER), np.where(comes, period, NEVER))

    @classmethod
    def after_own_rows(cls, count: int, arrivals: Arrivals) -> Self:
        """Each label comes in time for its node's row `count` later."""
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
        """Each label comes at a time on the rows' clock, `time_s`, and so is known to rows of that time."""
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
        """Each label comes with the given later row, and so in that row's period, as a forecast's does."""
        period = np.searchsorted(arrivals.period_starts, from_row, side="right") - 1
        return cls(from_row, period).only(from_row < len(arrivals.node))

    def no_sooner_than(self, other: Self) -> Self:
        return type(self)(np.maximum(self.from_row, other.from_row), np.maximum(self.period, other.period))

    def only(self, kept: np.ndarray) -> Self:
        """The labels of the rows that are not `kept` never come."""
        return type(self)(np.where(kept, self.from_row, NEVER), np.where(kept, self.period, NEVER))

    @property
    def comes(self) -> np.ndarray:
        """For each row, whether its label ever does."""
        return self.from_row != NEVER

    def are_prompt(self, which: np.ndarray) -> bool:
        """Whether each row that `which` marks has its label come straight after it."""
        return bool((self.from_row == np.arange(1, len(which) + 1))[which].all())

    def in_order(self, groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose labels come, by their group and then as they come; and where each group starts."""
        rows = np.flatnonzero(self.comes)
        rows = rows[np.lexsort((self.from_row[rows], groups[rows]))]
        return rows, np.searchsorted(groups[rows], np.arange(n_groups + 1))


def plan_releases(rows: Rows, arrivals: Arrivals, *, delay: Period, labelled: float, seed: int) -> Releases:
    """A random share `labelled` of the labels come, `delay` after their rows, or at their horizon."""
    length = parse_length(0 if delay is None else delay, "label delay")
    if length < 0:
        raise InputError(f"The label delay cannot be negative, as '{delay}' is.")
    if isinstance(length, int) or length == 0:
        releases = Releases.after_own_rows(int(length), arrivals)
    elif rows.time_s is None:
        raise InputError(f"The label delay '{delay}' is a duration, so it needs a time column (--time).")
    else:
        releases = Releases.at_times(rows.time_s + length, rows.time_s, arrivals)
    if rows.label_known_from is not None:
        releases = releases.no_sooner_than(Releases.with_rows(rows.label_known_from, arrivals))
    drawn = np.random.default_rng([seed, _SEED_TAG]).random(len(rows)) < labelled
    return releases.only(drawn & rows.labelled)
