"""Noticing where in a tree the error has risen, and judging the alternative that grows there.

The alarm is a CUSUM on the error rate, and the verdict is McNemar's paired test. Both take counts in
batches of any size, so one learner and a network that pools its counts share them.

A swap loses what the old subtree knew, and on real streams an alternative often leads only for a while.
So swaps wait for strong evidence, and meanwhile the alternative answers whenever it is on a winning streak.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel, lean_kernel

# Columns of a node's `drift_stats` row. The first four are the batch that is being gathered.
DRIFT_NAMES = (
    *("rows", "errors", "wins", "losses"),
    *("past_rows", "past_errors", "alarm", "trial_rows", "trial_wins", "trial_losses", "streak"),
)
BATCH_COLUMNS, DRIFT_COLUMNS = 4, len(DRIFT_NAMES)
ROWS, ERRORS, WINS, LOSSES = range(BATCH_COLUMNS)
PAST_ROWS, PAST_ERRORS, ALARM, TRIAL_ROWS, TRIAL_WINS, TRIAL_LOSSES, STREAK = range(4, DRIFT_COLUMNS)

WAIT, SPROUT, SWAP, DROP = range(4)

BATCH_ROWS = 32.0
_LEAST_PAST_ROWS = 100.0
_MOST_PAST_ROWS = 5000.0
# The alarm looks for the odds of an error growing by this factor.
_ODDS_RATIO = 2.0
_ALARM_LOG_ODDS = 4.5
# Errors come in runs, so this is far more than independent rows would need.
_SWAP_DEVIATIONS = 6.0
# An alternative that is behind gives way to a new alarm after this many batches, and ends after so many rows.
_LEAST_TRIAL_BATCHES = 4
_MOST_TRIAL_ROWS = 10_000.0

# What is left of a streak after a row that just one of the two got right, and after any other row.
_STREAK_AFTER_DUEL, _STREAK_AFTER_DRAW = 0.6, 0.98
LEAST_STREAK = 0.5


@hot_kernel
def streak_after(streak: float, outcome: int) -> float:
    """`outcome` is 1 if only the alternative was right, -1 if only the tree was, and otherwise 0."""
    return streak * (_STREAK_AFTER_DUEL if outcome else _STREAK_AFTER_DRAW) + outcome


@lean_kernel
def judge(drift_stats: np.ndarray, on_trial: bool) -> int:
    """Take in a node's batch, and say what should happen at the node."""
    alarmed = _raise_alarm(drift_stats)
    verdict = _weigh_trial(drift_stats, alarmed) if on_trial else SPROUT if alarmed else WAIT
    for column in range(BATCH_COLUMNS):
        drift_stats[column] = 0.0
    return verdict


@hot_kernel
def _raise_alarm(drift_stats: np.ndarray) -> bool:
    rows, errors = drift_stats[ROWS], drift_stats[ERRORS]
    if drift_stats[PAST_ROWS] >= _LEAST_PAST_ROWS:
        usual = (drift_stats[PAST_ERRORS] + 1.0) / (drift_stats[PAST_ROWS] + 2.0)
        evidence = errors * math.log(_ODDS_RATIO) - rows * math.log1p(usual * (_ODDS_RATIO - 1.0))
        drift_stats[ALARM] = max(drift_stats[ALARM] + evidence, 0.0)
    kept = min(1.0, _MOST_PAST_ROWS / (drift_stats[PAST_ROWS] + rows))
    drift_stats[PAST_ROWS] = kept * (drift_stats[PAST_ROWS] + rows)
    drift_stats[PAST_ERRORS] = kept * (drift_stats[PAST_ERRORS] + errors)
    return drift_stats[ALARM] > _ALARM_LOG_ODDS


@hot_kernel
def _weigh_trial(drift_stats: np.ndarray, alarmed: bool) -> int:
    drift_stats[TRIAL_ROWS] += drift_stats[ROWS]
    drift_stats[TRIAL_WINS] += drift_stats[WINS]
    drift_stats[TRIAL_LOSSES] += drift_stats[LOSSES]
    lead = drift_stats[TRIAL_WINS] - drift_stats[TRIAL_LOSSES]
    clear = abs(lead) > _SWAP_DEVIATIONS * math.sqrt(drift_stats[TRIAL_WINS] + drift_stats[TRIAL_LOSSES])
    if lead > 0:
        return SWAP if clear else WAIT
    if clear:
        # A young alternative is expected to lose, so its early losses are not held against it.
        drift_stats[TRIAL_WINS] = drift_stats[TRIAL_LOSSES] = 0.0
    if alarmed and drift_stats[TRIAL_ROWS] >= _LEAST_TRIAL_BATCHES * max(drift_stats[ROWS], BATCH_ROWS):
        return SPROUT
    return DROP if drift_stats[TRIAL_ROWS] > _MOST_TRIAL_ROWS else WAIT
