"""Deciding from the network's sums: which leaves split, and which to ask for next, and when.

A leaf's statistics are dear to collect and a tally of its rows is cheap. So a lazy grower works out
how many rows a leaf needs before the Hoeffding bound could be met, and asks for it only then.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamtree.protocol.deployment import Deployment
from streamtree.protocol.messages import Change, Grow, Refresh, Test, Update, Verdict
from streamtree.protocol.replica import ROOT_KEY, Replica, child_keys
from streamtree.protocol.sums import Sums
from streamtree.stream.drift.detection import BATCH_COLUMNS, DROP, ROWS, SPROUT, WAIT, judge
from streamtree.stream.growth.passes import NO_ALTERNATIVE
from streamtree.stream.growth.split_rule import Check, check_leaf, hoeffding_sample_size
from streamtree.stream.leaves.summaries import predictor_from

# A checked leaf's predictor is sent anew once it would stand on this many times the rows.
_REFRESH_GROWTH = 1.5
# A new leaf is first checked when a gap in gain of this size would show.
_LARGE_GAP = 0.14
# Between its checks a leaf grows by a factor in this range. Wider steps save bytes, but lose accuracy.
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 2.5
# Collections are at least this share of the network's age apart, so that they serve many leaves at once.
_BATCHING_SHARE = 0.08
# Errors are pooled this often, and at once after a verdict. Every period would cost up to a third more.
_WATCH_PERIODS = 2


class Plan(NamedTuple):
    period: int
    keys: tuple[int, ...]


class Decision(NamedTuple):
    update: Update
    due: dict[int, int]  # the entries of `Grower.due` that it set
    plan: Plan


FIRST_PLAN = Plan(0, (ROOT_KEY,))


class Grower:
    def __init__(self, deployment: Deployment, lazy: bool) -> None:
        self._deployment, self._settings, self._lazy = deployment, deployment.settings, lazy
        self.due: dict[int, int] = {}  # the rows that a leaf needs for its next check

    def ripe(self, keys: Sequence[int], rows: np.ndarray) -> list[int]:
        """The places in `keys` of the leaves that have enough rows for a check."""
        return np.flatnonzero(rows >= self._dues(keys)).tolist()

    def verdicts(self, replica: Replica, tallies: np.ndarray) -> list[Verdict]:
        """Take in the pooled errors. Deeper nodes come first, since a swap frees the nodes below it."""
        if not (len(tallies) and self._settings.adaptive):
            return []
        tree, key_of, found = replica.tree, replica.keys_by_node(), []
        for node, batch in replica.batches_in(tallies):
            if batch[ROWS] > 0:
                drift_stats = tree.drift_stats[node]
                unsent, drift_stats[:BATCH_COLUMNS] = (
                    drift_stats[:BATCH_COLUMNS].copy(),
                    np.minimum(batch, batch[ROWS]),
                )
                verdict = judge(drift_stats, tree.alternative.item(node) != NO_ALTERNATIVE)
                drift_stats[:BATCH_COLUMNS] = unsent
                if verdict == SPROUT and not tree.can_sprout(node):
                    verdict = DROP
                if verdict != WAIT:
                    found.append(Verdict(key_of[node], verdict))
        return found

    def decide(self, replica: Replica, period: int, keys: Sequence[int], sums: Sums) -> Decision:
        """Check the leaves whose statistics are in `sums`."""
        changes: list[Change] = []
        due: dict[int, int] = {}
        evidence = growths = 0
        for key, statistics in zip(keys, sums.statistics, strict=True):
            rows = float(statistics[: replica.tree.layout.n_classes].sum())
            replica.forget_private_hits(key, statistics)
            check = Check(math.inf, None)
            if rows >= self._settings.grace_period and replica.tree.has_room(
                replica.node_of[key], growths + 1
            ):
                check = check_leaf(
                    replica.tree.search, statistics, self._settings, self._deployment.tie_ranks
                )
            change = self._change(replica, key, statistics, rows, check)
            if isinstance(change, Grow):
                growths += 1
                due |= dict.fromkeys(child_keys(key, change.test), self._first_due(check.weight_needed))
            else:
                due[key] = self._next_due(rows, check.weight_needed)
            if change is not None:
                changes.append(change)
                evidence += round(rows)
        changes += self.verdicts(replica, sums.tallies)
        update = Update(replica.version.digest, period, evidence, tuple(changes))
        plan = (
            self._plan(replica, update, sums.tallies, self.due | due) if self._lazy else Plan(period + 1, ())
        )
        return Decision(update, due, plan)

    def accept(self, replica: Replica, due: Mapping[int, int]) -> None:
        """Keep a decision's schedule, once its update has been applied."""
        self.due = {key: rows for key, rows in (self.due | dict(due)).items() if key in replica.leaves}

    def _change(
        self, replica: Replica, key: int, statistics: np.ndarray, rows: float, check: Check
    ) -> Change | None:
        codec, leaf = self._deployment.predictors, replica.leaves[key]
        if check.offspring is not None:
            split, importance, (left, right), widths = check.offspring
            test = Test(
                split.feature, split.threshold, split.missing_left, math.ceil(importance), split.categories
            )
            return Grow(key, test, codec.encode_widths(widths), codec.encode(left), codec.encode(right))
        inherited = sum(leaf.inherited.quarter_weights) / 4
        if rows > 0 and inherited + rows >= _REFRESH_GROWTH * leaf.shared_weight:
            predictor = predictor_from(replica.tree.layout, statistics, codec.decode(leaf.inherited))
            return Refresh(key, codec.encode(predictor))
        return None

    def _dues(self, keys: Sequence[int], due: Mapping[int, int] | None = None) -> np.ndarray:
        known, grace = due or self.due, self._settings.grace_period
        return np.array([known.get(key, grace) for key in keys])

    def _first_due(self, parent_needed: float) -> int:
        rows = min(parent_needed, self._rows_to_tell(_LARGE_GAP)) if self._lazy else 0
        return math.ceil(max(rows, self._settings.grace_period))

    def _next_due(self, rows: float, needed: float) -> int:
        grace, tie = self._settings.grace_period, self._rows_to_tell(0.0)
        if not self._lazy or rows < grace:
            return math.ceil(rows + grace if rows >= grace else grace)
        due = min(max(needed, _LEAST_GROWTH * rows), _MOST_GROWTH * rows)
        # At the tie's size a split is certain, so stop there, and make no stop just short of it.
        return math.floor(tie if rows <= tie < 1.3 * due else due) + 1

    def _rows_to_tell(self, gap: float) -> float:
        return hoeffding_sample_size(gap, self._deployment.layout.n_classes, self._settings)

    def _plan(self, replica: Replica, update: Update, tallies: np.ndarray, due: Mapping[int, int]) -> Plan:
        """The first period in which some leaf should be due, by the rate at which each has filled so far."""
        period, longest = update.period, self._deployment.options.heartbeat_periods
        if tallies[-1] == 0:
            return Plan(period + longest, ())
        keys, rows = list(replica.leaf_keys), tallies[: len(replica.leaves)].tolist()
        rates = [n / max(period - replica.leaves[key].born, 1) for key, n in zip(keys, rows, strict=True)]
        for change in update.changes:
            if isinstance(change, Grow):
                at = keys.index(change.key)
                keys[at], right = child_keys(change.key, change.test)
                rows[at], rates[at] = 0.0, rates[at] / 2
                keys, rows, rates = [*keys, right], [*rows, 0.0], [*rates, rates[at]]

        lacking = np.maximum(self._dues(keys, due) - rows, 0.0)
        # Arriving a little late is cheaper than collecting a leaf twice.
        padded = 1.05 * lacking + 2 * np.sqrt(lacking)
        waits = np.ceil(padded / np.maximum(rates, 1e-9))
        wait = int(max(min(waits.min(), longest), 1 + _BATCHING_SHARE * period))
        if self._settings.adaptive:
            wait = (
                1
                if any(isinstance(change, Verdict) for change in update.changes)
                else min(wait, _WATCH_PERIODS)
            )
        return Plan(period + wait, tuple(sorted(keys[at] for at in np.flatnonzero(waits <= wait))))
