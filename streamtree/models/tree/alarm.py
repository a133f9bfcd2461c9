"""How one node notices news in its own rows, so that the network can stay quiet until there is some.

A node has news if, since it was last polled:

- it has had many rows, for a model that is based on so few. A blank model makes even one row news;
- the model has predicted far more of them wrongly than it usually does. That is how a node shows that is
  unlike the others;
- it has had rows of a rare class: one that the model hardly knows, or that has a great `class_weight`;
- in an adaptive tree, its errors have risen above its own earlier ones.

An alarm only brings a poll for the tallies forward. What to collect is then decided on all nodes' counts.
"""

import math

import numpy as np

from streamtree.models.tree.storage.own_leaves import OwnLeaves

# As in a tree on one stream, errors are watched by a CUSUM test for a doubling of their odds.
_ODDS_RATIO = 2.0
# The usual error rate is taken over the latest rows, whose number is in this range.
_LEAST_PAST_ROWS = 50.0
_MOST_PAST_ROWS = 1000.0
# The evidence that an alarm needs on one stream. Each of N nodes needs log N more, to keep false ones rare.
_ALARM_LOG_ODDS = 3.0
# One node's new rows are news once they reach this share of the rows that the model is based on.
_NEW_ROWS_SHARE = 0.2
# Errors are news if their odds are this many times the usual ones, and the excess is this share of the rows
# that the model is based on. So a network talks only when its overall accuracy is at stake.
_SURPRISING_ODDS = 1.5
EXCESS_SHARE = 0.01
# Other nodes may have the same news, so one node's alarm needs only this part of the errors or rare rows.
_OWN_PART = 0.3


def are_surprising(errors: float, expected: float, rows: float, n_tests: int) -> bool:
    """Return whether the `errors` on some rows are far more than `expected`, and not by chance.

    This is a likelihood-ratio test. It needs more evidence if it is one of `n_tests` of its kind.
    """
    if not 0 < expected < errors <= rows:
        return False
    right = rows - errors
    if errors * (rows - expected) < _SURPRISING_ODDS * expected * right:
        return False
    evidence = errors * math.log(errors / expected)
    if right:
        evidence += right * math.log(right / (rows - expected))
    return evidence > _ALARM_LOG_ODDS + math.log(n_tests)


class TreeAlarm:
    """Compares a replica's tallies with those that it last reported."""

    def __init__(self, own: OwnLeaves) -> None:
        self._own = own
        self._reported = np.zeros(0)  # the tallies; none until the first report
        self._calm_until = 0  # the replica's rows
        self._log_odds = 0.0
        self._past_rows = 0.0
        self._past_errors = 0.0

    def add_errors(self, rows: float, errors: float) -> None:
        """Update the evidence for drift with the errors made on some new rows."""
        if self._past_rows >= _LEAST_PAST_ROWS:
            usual = (self._past_errors + 1.0) / (self._past_rows + 2.0)
            evidence = errors * math.log(_ODDS_RATIO) - rows * math.log1p(usual * (_ODDS_RATIO - 1.0))
            self._log_odds = max(self._log_odds + evidence, 0.0)
        kept = min(1.0, _MOST_PAST_ROWS / max(self._past_rows + rows, 1.0))
        self._past_rows = kept * (self._past_rows + rows)
        self._past_errors = kept * (self._past_errors + errors)

    @property
    def calm_rows(self) -> int:
        """The number of further rows that the replica must observe before it can have news."""
        return max(self._calm_until - self._own.n_rows, 0)

    def mark_reported(self, tallies: np.ndarray) -> None:
        """Note that the rows in these tallies, which are the replica's own, are no longer news."""
        self._reported = tallies.copy()
        self._calm_until = self._own.n_rows + math.ceil(self._rows_lacking(0.0, 0.0))

    def take(self, n_nodes: int) -> bool:
        """Return whether there is news, and clear it."""
        if self._log_odds > _ALARM_LOG_ODDS + math.log(n_nodes):
            self._log_odds = 0.0
            return True
        if self.calm_rows:
            return False
        tallies = self._own.tallies()
        rows_to_news = self._rows_to_news(
            tallies - self._reported if len(self._reported) else tallies, n_nodes
        )
        if rows_to_news <= 0:
            self.mark_reported(tallies)
            return True
        self._calm_until = self._own.n_rows + math.ceil(rows_to_news)
        return False

    def _rows_to_news(self, new: np.ndarray, n_nodes: int) -> float:
        """Return the fewest further rows that could make news of these `new` tallies, or 0 if they are."""
        keyed = self._own.keyed
        has_rare_classes = len(keyed.wire_order.rare_classes) > 0
        if has_rare_classes and (keyed.rare_rows(new).sum(axis=0) > _OWN_PART * keyed.rare_news_rows).any():
            return 0
        leaf_rows = new[: len(keyed.leaves)]
        rows = float(leaf_rows.sum())
        if keyed.shape.layout.regression:
            return self._rows_lacking(rows, 0.0)
        errors = min(float(keyed.errors(new).sum()), rows)  # with `class_weight`, one may count as many
        expected = float(leaf_rows @ keyed.usual_error_rates)
        is_at_stake = errors - expected >= _OWN_PART * EXCESS_SHARE * keyed.known_rows
        if is_at_stake and are_surprising(errors, expected, rows, n_nodes):
            return 0
        return self._rows_lacking(rows, errors - expected)

    def _rows_lacking(self, rows: float, excess_errors: float) -> float:
        """Return the fewest further rows that could make news of so many new rows and errors."""
        keyed = self._own.keyed
        lacking = max(_NEW_ROWS_SHARE * keyed.known_rows, 1) - rows
        if not keyed.shape.layout.regression:
            lacking = min(lacking, max(_OWN_PART * EXCESS_SHARE * keyed.known_rows - excess_errors, 1))
        # An adaptive tree counts a row in its alternatives too, and any row may tip its test for drift.
        may_tip = len(keyed.wire_order.rare_classes) > 0 or keyed.shape.settings.adaptive
        return min(lacking, 1) if may_tip else lacking
