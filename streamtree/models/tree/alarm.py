"""How one node notices news in its own rows, so that the network can stay quiet until there is some.

An alarm only brings a collection forward. Whether the tree changes is then decided on all nodes' counts.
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
# New rows of a rare class raise an alarm if they exceed this share of all that the tree knows of.
_RARE_SHARE = 0.05


class TreeAlarm:
    """Reports a rise in an adaptive tree's errors, and with `class_weight`, new rows of a rare class."""

    def __init__(self, own: OwnLeaves) -> None:
        self._own = own
        self._watches_rare_classes = own.lineage.blueprint.settings.class_weight is not None
        self._reported_rare_rows: np.ndarray | float = 0.0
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

    def mark_reported(self) -> None:
        """Note that the rare rows which the node now holds are no longer news."""
        if self._watches_rare_classes:
            self._reported_rare_rows = self._own.rare_rows()

    def take(self, n_nodes: int) -> bool:
        """Return whether there is news, and clear it."""
        if self._watches_rare_classes:
            new_rows = self._own.rare_rows() - self._reported_rare_rows
            if (new_rows > _RARE_SHARE * self._own.keyed.known_rare_rows).any():
                self.mark_reported()
                return True
        if self._log_odds > _ALARM_LOG_ODDS + math.log(n_nodes):
            self._log_odds = 0.0
            return True
        return False
