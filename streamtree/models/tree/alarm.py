"""One node's own watch for drift, by which an adaptive network can stay quiet until there is some."""

import math

# As in the tree's own detectors, this is a CUSUM for the odds of an error doubling.
_ODDS_RATIO = 2.0
_LEAST_PAST_ROWS = 50.0
_MOST_PAST_ROWS = 1000.0


class ErrorAlarm:
    """It only asks for the errors to be pooled. The verdict is then on those of the whole network."""

    def __init__(self) -> None:
        self.log_odds = 0.0
        self._past_rows = 0.0
        self._past_errors = 0.0

    def add(self, rows: float, errors: float) -> None:
        if self._past_rows >= _LEAST_PAST_ROWS:
            usual = (self._past_errors + 1.0) / (self._past_rows + 2.0)
            evidence = errors * math.log(_ODDS_RATIO) - rows * math.log1p(usual * (_ODDS_RATIO - 1.0))
            self.log_odds = max(self.log_odds + evidence, 0.0)
        kept = min(1.0, _MOST_PAST_ROWS / max(self._past_rows + rows, 1.0))
        self._past_rows = kept * (self._past_rows + rows)
        self._past_errors = kept * (self._past_errors + errors)
