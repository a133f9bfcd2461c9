"""Noticing where in a tree the error has risen, and judging the alternative that grows there.

Both tests take counts in batches of any size, so one learner and a network that pools its counts
share them. The alarm is a CUSUM on the error rate, and the verdict is McNemar's paired test.
"""

import math

import numpy as np

from streamtree._kernel import lean_kernel

# Columns of a node's `watch` row. The first four are the batch that is being gathered.
ROWS, ERRORS, WINS, LOSSES, PAST_ROWS, PAST_ERRORS, ALARM, TRIAL_ROWS, TRIAL_WINS, TRIAL_LOSSES = range(10)
WATCH_NAMES = (
    *("rows", "errors", "wins", "losses"),
    *("past_rows", "past_errors", "alarm", "trial_rows", "trial_wins", "trial_losses"),
)
BATCH_COLUMNS, WATCH_COLUMNS = 4, len(WATCH_NAMES)

WAIT, SPROUT, SWAP, DROP = range(4)

BATCH_ROWS = 32.0
_LEAST_PAST_ROWS = 100.0
_MOST_PAST_ROWS = 5000.0
# The alarm looks for the odds of an error growing by this factor.
_ODDS_RATIO = 1.6
_ALARM_LOG_ODDS = 5.0
_LEAST_TRIAL_ROWS = 100.0
_SWAP_DEVIATIONS = 2.5
_MOST_TRIAL_ROWS = 20_000.0


@lean_kernel
def judge(watch: np.ndarray, on_trial: bool) -> int:
    """Take in a node's batch, and say what should happen at the node."""
    rows, errors = watch[ROWS], watch[ERRORS]
    if watch[PAST_ROWS] >= _LEAST_PAST_ROWS:
        usual = (watch[PAST_ERRORS] + 1.0) / (watch[PAST_ROWS] + 2.0)
        evidence = errors * math.log(_ODDS_RATIO) - rows * math.log1p(usual * (_ODDS_RATIO - 1.0))
        watch[ALARM] = max(watch[ALARM] + evidence, 0.0)
    kept = min(1.0, _MOST_PAST_ROWS / (watch[PAST_ROWS] + rows))
    watch[PAST_ROWS] = kept * (watch[PAST_ROWS] + rows)
    watch[PAST_ERRORS] = kept * (watch[PAST_ERRORS] + errors)

    verdict = WAIT
    if on_trial:
        watch[TRIAL_ROWS] += rows
        watch[TRIAL_WINS] += watch[WINS]
        watch[TRIAL_LOSSES] += watch[LOSSES]
        lead = watch[TRIAL_WINS] - watch[TRIAL_LOSSES]
        clear = abs(lead) > _SWAP_DEVIATIONS * math.sqrt(watch[TRIAL_WINS] + watch[TRIAL_LOSSES])
        if clear and watch[TRIAL_ROWS] >= _LEAST_TRIAL_ROWS:
            if lead > 0:
                verdict = SWAP
            else:
                # A young alternative is expected to lose, so its early losses are not held against it.
                watch[TRIAL_WINS] = watch[TRIAL_LOSSES] = 0.0
        if verdict == WAIT and watch[TRIAL_ROWS] > _MOST_TRIAL_ROWS:
            verdict = DROP
    if verdict == WAIT and watch[ALARM] > _ALARM_LOG_ODDS and not (on_trial and watch[TRIAL_ROWS] < 1000.0):
        verdict = SPROUT
    for column in range(BATCH_COLUMNS):
        watch[column] = 0.0
    return verdict
