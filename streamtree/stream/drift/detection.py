"""Noticing where in a tree the error has risen, and judging the alternative that grows there.

The alarm is a CUSUM on the error rate, and the verdict is McNemar's paired test. Both take counts in
batches of any size, so one learner and a network that pools its counts share them.

A swap loses what the old subtree knew, and on real streams an alternative often leads only for a while.
So swaps wait for strong evidence, and meanwhile the alternative answers whenever it is on a winning streak.
"""

import math

import numpy as np

from streamtree._kernel import hot_kernel, lean_kernel

# Columns of a node's `watch` row. The first four are the batch that is being gathered.
WATCH_NAMES = (
    *("rows", "errors", "wins", "losses"),
    *("past_rows", "past_errors", "alarm", "trial_rows", "trial_wins", "trial_losses", "streak"),
)
BATCH_COLUMNS, WATCH_COLUMNS = 4, len(WATCH_NAMES)
ROWS, ERRORS, WINS, LOSSES = range(BATCH_COLUMNS)
PAST_ROWS, PAST_ERRORS, ALARM, TRIAL_ROWS, TRIAL_WINS, TRIAL_LOSSES, STREAK = range(4, WATCH_COLUMNS)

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
def judge(watch: np.ndarray, on_trial: bool) -> int:
    """Take in a node's batch, and say what should happen at the node."""
    alarmed = _raise_alarm(watch)
    verdict = _weigh_trial(watch, alarmed) if on_trial else SPROUT if alarmed else WAIT
    for column in range(BATCH_COLUMNS):
        watch[column] = 0.0
    return verdict


@hot_kernel
def _raise_alarm(watch: np.ndarray) -> bool:
    rows, errors = watch[ROWS], watch[ERRORS]
    if watch[PAST_ROWS] >= _LEAST_PAST_ROWS:
        usual = (watch[PAST_ERRORS] + 1.0) / (watch[PAST_ROWS] + 2.0)
        evidence = errors * math.log(_ODDS_RATIO) - rows * math.log1p(usual * (_ODDS_RATIO - 1.0))
        watch[ALARM] = max(watch[ALARM] + evidence, 0.0)
    kept = min(1.0, _MOST_PAST_ROWS / (watch[PAST_ROWS] + rows))
    watch[PAST_ROWS] = kept * (watch[PAST_ROWS] + rows)
    watch[PAST_ERRORS] = kept * (watch[PAST_ERRORS] + errors)
    return watch[ALARM] > _ALARM_LOG_ODDS


@hot_kernel
def _weigh_trial(watch: np.ndarray, alarmed: bool) -> int:
    watch[TRIAL_ROWS] += watch[ROWS]
    watch[TRIAL_WINS] += watch[WINS]
    watch[TRIAL_LOSSES] += watch[LOSSES]
    lead = watch[TRIAL_WINS] - watch[TRIAL_LOSSES]
    clear = abs(lead) > _SWAP_DEVIATIONS * math.sqrt(watch[TRIAL_WINS] + watch[TRIAL_LOSSES])
    if lead > 0:
        return SWAP if clear else WAIT
    if clear:
        # A young alternative is expected to lose, so its early losses are not held against it.
        watch[TRIAL_WINS] = watch[TRIAL_LOSSES] = 0.0
    if alarmed and watch[TRIAL_ROWS] >= _LEAST_TRIAL_BATCHES * max(watch[ROWS], BATCH_ROWS):
        return SPROUT
    return DROP if watch[TRIAL_ROWS] > _MOST_TRIAL_ROWS else WAIT
