"""Which leaves to collect next, and when.

A leaf's statistics cost many bytes to collect, and a tally of its rows costs few. So a lazy network works out
how many rows a leaf needs before the Hoeffding bound could be met. From the tallies it estimates how fast the
leaf fills, and it asks for the statistics only when the leaf should have that many rows.

A leaf with *news* does not wait for that. The tallies also count its errors, and it is collected at once if
those are far more than usual, if it has new rows of a rare class, or if its new rows or errors are many
beside all that the model is based on. A node that suspects news raises an alarm, which asks for the tallies
(see `alarm`).
"""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamtree.data.task import Task
from streamtree.models.decider import Pace, Plan
from streamtree.models.summary import Summary
from streamtree.models.tree.alarm import EXCESS_SHARE, are_surprising
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import Change, Grow, Refresh, Rest, Verdict, child_keys
from streamtree.models.tree.decisions import CheckedLeaf
from streamtree.models.tree.keyed import KeyedTree
from streamtree.stream.drift.detection import DROP
from streamtree.stream.growth.splits.split_rule import certain_sample_size, hoeffding_sample_size
from streamtree.stream.leaves.layout import starts_of

# A new leaf is first checked when it has enough rows to prove a gap in gain of this size.
_LARGE_GAP = 0.14
# A linear leaf costs more bytes to collect, and loses less accuracy by splitting late.
_LARGE_GAP_IF_LINEAR = 0.09
# After a split that gained at least this much, large gaps are common, and so the children are checked sooner.
_FRUITFUL_GAIN = 0.04
_LARGE_GAP_IF_FRUITFUL = 0.2
# A regression leaf inherits a good model, and its gains are smaller than its parent's were. It waits for this
# many times the rows that its parent needed, up to a limit.
_FIRST_ROWS_A_PARENT_NEEDED = 2.0
_MOST_FIRST_ROWS = 2500.0
# Between its checks a leaf grows by a factor in this range. Wider steps save bytes, but lose accuracy.
_LEAST_GROWTH = 1.5
_MOST_GROWTH = 2.5
# With enough rows to call a tie, a split is certain. A check due within this factor of that moves to it.
_NEAR_TIE = 1.3
# Collections are at least this share of the network's age apart, so that they serve many leaves at once.
_BATCHING_SHARE = 0.08
# While no rows come, polls are this share of the network's age apart. An alarm ends the wait.
_IDLE_SHARE = 0.5
# A leaf's new rows are news once they reach this share of the rows that the model is based on.
_NEW_ROWS_SHARE = 1.0
# So are its new errors, at this share of the errors on those rows. Where errors are rare, they hold most of
# what there is to learn, and can double long before the rows do.
_NEW_ERRORS_SHARE = 0.5
_LEAST_NEW_ERRORS = 10
# A leaf that errs no more often than this is not collected again until it makes a new error.
_SOLVED_ERROR_RATE = 0.01
# After an alarm or a verdict, errors are pooled at gaps of this share of the time since.
_MONITOR_SHARE = 0.5


class Filling(NamedTuple):
    """How near a leaf is to its next check."""

    rows: float
    rate: float  # in rows a period
    due_rows: int


class CheckSchedule:
    """Holds the rows that each leaf needs for its next check. A leaf with no entry needs `grace_period`."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._settings = blueprint.settings
        self._n_classes = blueprint.layout.n_classes
        self.due_rows = {blueprint.root_key: 1}  # any model is better than none
        # Each leaf's class weights and hits as they were last collected. A node that takes over as decider
        # starts without these, and takes all of a leaf's rows as new.
        self._last_collected: dict[int, np.ndarray] = {}
        self._n_weights = blueprint.n_weights
        self._end_of_hits = starts_of(blueprint.layout).counts
        self._planned_at = -1
        self._alarmed_at = -math.inf

    def note(self, keyed: KeyedTree, totals: Summary) -> None:
        """Remember the rows and hits of the leaves that have just been collected."""
        for key, statistics in zip(totals.keys, totals.statistics, strict=True):
            keyed.forget_private_hits(key, statistics)
            self._last_collected[key] = statistics[: self._end_of_hits].copy()

    def keys_with_news(self, keyed: KeyedTree, tallies: np.ndarray, lazy: bool) -> set[int]:
        """Return the leaves whose shared predictors are out of date, by the network's tallies.

        A network that is not `lazy` checks its leaves often anyway, so only rare classes are news to it.
        """
        if not len(tallies):
            return set()
        has_news = np.array(list(map(keyed.has_rare_news, keyed.leaf_keys, keyed.rare_rows(tallies))))
        if lazy:
            rows, errors = self._since_collected(keyed, tallies)
            has_news |= (rows >= max(_NEW_ROWS_SHARE * keyed.known_rows, 1)) & ~self._are_solved(
                keyed, errors
            )
            known_errors = sum(leaf.predictor.errors for leaf in keyed.leaves.values())
            has_news |= errors >= max(_NEW_ERRORS_SHARE * known_errors, _LEAST_NEW_ERRORS)
            expected = rows * keyed.usual_error_rates
            for place in np.flatnonzero(errors - expected >= EXCESS_SHARE * keyed.known_rows):
                has_news[place] |= are_surprising(errors[place], expected[place], rows[place], len(rows))
        return set(compress(keyed.leaf_keys, has_news)) - keyed.resting

    def due_keys(self, keys: Sequence[int], rows: np.ndarray) -> list[int]:
        """Return those of the leaves that have enough rows for a check."""
        return list(compress(keys, rows >= self._needed(keys, self.due_rows)))

    def accept(self, due_rows: Mapping[int, int], keyed: KeyedTree) -> None:
        """Take over a decision's `due_rows`, and forget the leaves that no longer exist."""
        merged = {**self.due_rows, **due_rows}
        self.due_rows = {key: rows for key, rows in merged.items() if key in keyed.leaves}
        self._last_collected = {key: had for key, had in self._last_collected.items() if key in keyed.leaves}

    def after_checks(self, checked: Sequence[CheckedLeaf], lazy: bool) -> dict[int, int]:
        """Return the rows at which each checked leaf, or each of its new children, is next due."""
        due_rows = {}
        for leaf in checked:
            if isinstance(leaf.change, Grow):
                gain = leaf.change.split.importance / leaf.rows
                for child in child_keys(leaf.key, leaf.change.split):
                    due_rows[child] = self._first_due(leaf.rows_needed, gain, lazy)
            else:
                due_rows[leaf.key] = self._next_due(leaf.rows, leaf.rows_needed, lazy)
        return due_rows

    def plan(
        self,
        keyed: KeyedTree,
        totals: Summary,
        changes: Sequence[Change],
        due_rows: Mapping[int, int],
        period: int,
        pace: Pace,
    ) -> Plan:
        """Plan the next collection for when a leaf should be due, by the rate at which each has filled."""
        if not pace.lazy:
            return Plan(period + 1, ())
        if period == 0 and totals.new_rows < self._settings.grace_period:
            # So few rows give no reliable rate, since nodes whose periods begin later have had none yet.
            return Plan(max(pace.least_wait_periods, 1), totals.keys)
        is_follow_up = period == self._planned_at
        self._planned_at = period
        if not (totals.new_rows or is_follow_up):
            idle_periods = max(pace.longest_wait_periods, int(_IDLE_SHARE * period))
            return Plan(period + max(idle_periods, pace.least_wait_periods), ())

        fillings = self.fillings(keyed, totals, changes, due_rows, period)
        resting = resting_after(keyed, changes)
        keys = [key for key in fillings if key not in resting]
        rows, rates, needed = np.reshape([fillings[key] for key in keys], (-1, 3)).T
        lacking = np.maximum(needed - rows, 0.0)
        _, errors = self._since_collected(keyed, totals.tallies)
        solved = set(compress(keyed.leaf_keys, self._are_solved(keyed, errors, changes)))
        lacking[[key in solved for key in keys]] = math.inf
        # Arriving a little late is cheaper than collecting a leaf twice.
        padded = 1.05 * lacking + 2 * np.sqrt(lacking)
        waits = np.ceil(padded / np.maximum(rates, 1e-9))
        wait = int(max(waits.min(initial=pace.longest_wait_periods), 1 + _BATCHING_SHARE * period))
        if self._settings.adaptive:
            if pace.alarmed or any(isinstance(c, Verdict) and c.verdict != DROP for c in changes):
                self._alarmed_at = period
            on_trial = [leaf.born for key, leaf in keyed.leaves.items() if keyed.is_on_trial(key)]
            calm_since = max(self._alarmed_at, min(on_trial, default=-math.inf))
            wait = int(min(wait, 1 + _MONITOR_SHARE * max(period - calm_since, 0)))
        if urgent := self.keys_with_news(keyed, totals.tallies, pace.lazy) - set(totals.keys) - resting:
            return Plan(period + pace.least_wait_periods, tuple(sorted(urgent)))
        wait = max(wait, pace.least_wait_periods)
        return Plan(period + wait, tuple(sorted(compress(keys, waits <= wait))))

    def fillings(
        self,
        keyed: KeyedTree,
        totals: Summary,
        changes: Sequence[Change],
        due_rows: Mapping[int, int],
        period: int,
    ) -> dict[int, Filling]:
        """Return how full each leaf is, once a decision's changes are made and its `due_rows` hold."""
        rows = dict(zip(keyed.leaf_keys, totals.tallies.tolist(), strict=False))
        rates = {key: held / max(period - keyed.leaves[key].born, 1) for key, held in rows.items()}
        for change in changes:
            if isinstance(change, Grow):
                del rows[change.key]
                for child in child_keys(change.key, change.split):
                    rows[child] = 0.0
                    rates[child] = rates[change.key] / 2
            elif isinstance(change, Rest) and not change.is_resting:
                rows[change.key] = 0.0
        needed = self._needed(list(rows), {**self.due_rows, **due_rows}).tolist()
        return {key: Filling(rows[key], rates[key], due) for key, due in zip(rows, needed, strict=True)}

    def forget_restarted(self, changes: Sequence[Change]) -> None:
        """Forget what was collected of the leaves that these changes make count from zero."""
        for change in changes:
            if isinstance(change, Rest) and not change.is_resting:
                self._last_collected.pop(change.key, None)

    def _since_collected(self, keyed: KeyedTree, tallies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each leaf's rows since it was last collected, and how many of them it predicted wrongly."""
        rows = tallies[: len(keyed.leaves)].copy()
        errors = keyed.errors(tallies).copy()
        for place, key in enumerate(keyed.leaf_keys):
            if (before := self._last_collected.get(key)) is not None:
                class_rows = before[: self._n_weights]
                rows[place] -= class_rows.sum()
                if self._settings.task is Task.CLASSIFICATION:
                    weights = keyed.hit_weights[place]
                    missed = weights[:-1] @ class_rows - before[keyed.wire_order.hit_columns[place]]
                    errors[place] -= max(missed, 0.0) / weights[-1]
        return rows, np.minimum(errors, rows)

    def _are_solved(
        self, keyed: KeyedTree, new_errors: np.ndarray, changes: Sequence[Change] = ()
    ) -> np.ndarray:
        """Mark the leaves that have nothing to learn: they were nearly always right, and still are."""
        fresh = {change.key: change.predictor for change in changes if isinstance(change, Refresh)}
        rates = np.array([fresh.get(key, keyed.leaves[key].predictor).error_rate for key in keyed.leaf_keys])
        is_for_classes = self._settings.task is Task.CLASSIFICATION
        return (rates <= _SOLVED_ERROR_RATE) & (new_errors < 1) & is_for_classes

    def _needed(self, keys: Sequence[int], due_rows: Mapping[int, int]) -> np.ndarray:
        return np.array([due_rows.get(key, self._settings.grace_period) for key in keys])

    def _first_due(self, parent_needed: float, parent_gain: float, lazy: bool) -> int:
        """Return the rows at which the children of a new split are first checked."""
        gap = _LARGE_GAP_IF_LINEAR if self._settings.linear else _LARGE_GAP
        if parent_gain >= _FRUITFUL_GAIN:
            gap = _LARGE_GAP_IF_FRUITFUL
        rows = min(parent_needed, self._sample_size(gap)) if lazy else 0
        if lazy and self._settings.task is Task.REGRESSION:
            rows = min(_FIRST_ROWS_A_PARENT_NEEDED * parent_needed, _MOST_FIRST_ROWS)
        return math.ceil(max(rows, self._settings.grace_period))

    def _next_due(self, rows: float, needed: float, lazy: bool) -> int:
        """Return the rows at which a leaf that did not split is checked again."""
        grace = self._settings.grace_period
        if rows < grace:
            # Too few rows to split on can still improve the predictor. A lazy network takes them as news.
            return math.ceil(max(grace, _LEAST_GROWTH * rows) if lazy else min(max(2 * rows, 1), grace))
        if not lazy:
            return math.ceil(rows + grace)
        due = min(max(needed, _LEAST_GROWTH * rows), _MOST_GROWTH * rows)
        tie = certain_sample_size(self._n_classes, self._settings)
        return math.floor(tie if rows <= tie < _NEAR_TIE * due else due) + 1

    def _sample_size(self, gap: float) -> float:
        return hoeffding_sample_size(gap, self._n_classes, self._settings)


def resting_after(keyed: KeyedTree, changes: Sequence[Change]) -> set[int]:
    """Return the leaves that rest once these changes are made."""
    told = {change.key: change.is_resting for change in changes if isinstance(change, Rest)}
    return {key for key in keyed.resting | told.keys() if told.get(key, True)}
