"""Detecting where in a tree the error rate has risen, and judging the subtree that is grown to replace it.

Every node keeps drift statistics, and judges them after each batch of rows:

1. The *alarm* is a CUSUM test of whether the odds of an error have doubled.
2. When it goes off, an *alternative* subtree starts at that node, and learns the same rows on *trial*.
3. The alternative *wins* a row that only it predicts correctly, and *loses* one that only the tree does.
4. It replaces the old subtree when McNemar's paired test shows a clear lead, or is dropped if it lags.

A swap loses what the old subtree knew, and on real streams an alternative often leads only for a while. So a
swap waits for strong evidence. Meanwhile the alternative answers whenever it is on a winning *streak*, which
is a count of its wins less its losses that fades fast.

In regression, a prediction is an error if it is off by more than twice its leaf's usual error. It wins a row
if its error is less than half of the other's.

Both tests take counts in batches of any size, so a network can run them on its nodes' pooled counts.
"""

import math

import numpy as np

from streamtree._jit.kernels import hot_kernel, lean_kernel

# The columns of a node's drift statistics. These names are keys in model files.
DRIFT_NAMES = (
    # The batch that is being gathered:
    "rows",
    "errors",
    "wins",
    "losses",
    # The error rate so far, and the CUSUM:
    "past_rows",
    "past_errors",
    "alarm",
    # The alternative's trial:
    "trial_rows",
    "trial_wins",
    "trial_losses",
    "streak",
)
DRIFT_COLUMNS = len(DRIFT_NAMES)
BATCH_COLUMNS = DRIFT_NAMES.index("past_rows")
ROWS, ERRORS, WINS, LOSSES = range(BATCH_COLUMNS)
PAST_ROWS, PAST_ERRORS, ALARM, TRIAL_ROWS, TRIAL_WINS, TRIAL_LOSSES, STREAK = range(
    BATCH_COLUMNS, DRIFT_COLUMNS
)

# Verdicts on a node.
WAIT = 0
SPROUT = 1  # start an alternative, in place of any that it has
SWAP = 2  # put the alternative in its place
DROP = 3  # discard the alternative

# A tree on one stream judges a node after this much weight.
BATCH_ROWS = 32.0
# The usual error rate is used once it is based on the first number of rows, and fades beyond the second.
_LEAST_PAST_ROWS = 100.0
_MOST_PAST_ROWS = 5000.0
# The alarm looks for the odds of an error growing by this factor.
_ODDS_RATIO = 2.0
# The alarm goes off when the log likelihood ratio of such a rise passes this.
_ALARM_LOG_ODDS = 4.5
# The lead that a swap needs, in standard deviations. It is high because errors come in runs.
_SWAP_DEVIATIONS = 6.0
# An alternative that is behind may be replaced after this many batches, and is dropped after this many rows.
_LEAST_TRIAL_BATCHES = 4
_MOST_TRIAL_ROWS = 10_000.0

# The factors by which a streak fades after a row that was won or lost, and after any other row.
_FADE_AFTER_WIN_OR_LOSS = 0.6
_FADE_AFTER_DRAW = 0.98
# An alternative answers in place of the tree while its streak is above this.
LEAST_STREAK = 0.5

# A predicted number is an error if it is off by this many times its leaf's usual error.
ERROR_SCALES = 2.0
# A *margin* is the difference of two absolute errors over their sum. A larger one than this wins a row.
WINNING_MARGIN = 1 / 3
# Even the worse of two regressors is nearer on many rows, so their streak must average over more rows.
_FADE_IN_REGRESSION = 0.97
_STREAK_PER_MARGIN = 0.2


@hot_kernel
def streak_after(streak: float, outcome: int) -> float:
    """Return the new streak. `outcome` is 1 if the alternative won the row, -1 if it lost, and else 0."""
    return streak * (_FADE_AFTER_WIN_OR_LOSS if outcome else _FADE_AFTER_DRAW) + outcome


@hot_kernel
def streak_after_margin(streak: float, margin: float) -> float:
    """Return a regressor's new streak. `margin` is from -1 to 1, above 0 if the alternative was nearer."""
    return streak * _FADE_IN_REGRESSION + _STREAK_PER_MARGIN * margin


@lean_kernel
def judge(stats: np.ndarray, on_trial: bool, caution: float) -> int:
    """Consume the batch in a node's drift statistics, and return the verdict on that node.

    The alarm needs `caution` times the usual evidence.
    """
    alarmed = _update_cusum(stats) > caution * _ALARM_LOG_ODDS
    verdict = SPROUT if alarmed else WAIT
    if on_trial:
        verdict = _judge_trial(stats, alarmed)
    for column in range(BATCH_COLUMNS):
        stats[column] = 0.0
    return verdict


@hot_kernel
def _update_cusum(stats: np.ndarray) -> float:
    """Add the batch to the CUSUM and to the usual error rate, and return the CUSUM."""
    rows = stats[ROWS]
    errors = stats[ERRORS]
    if stats[PAST_ROWS] >= _LEAST_PAST_ROWS:
        usual = (stats[PAST_ERRORS] + 1.0) / (stats[PAST_ROWS] + 2.0)
        evidence = errors * math.log(_ODDS_RATIO) - rows * math.log1p(usual * (_ODDS_RATIO - 1.0))
        stats[ALARM] = max(stats[ALARM] + evidence, 0.0)
    kept = min(1.0, _MOST_PAST_ROWS / (stats[PAST_ROWS] + rows))
    stats[PAST_ROWS] = kept * (stats[PAST_ROWS] + rows)
    stats[PAST_ERRORS] = kept * (stats[PAST_ERRORS] + errors)
    return stats[ALARM]


@hot_kernel
def _judge_trial(stats: np.ndarray, alarmed: bool) -> int:
    """Add the batch to the alternative's trial, and return the verdict by McNemar's test."""
    stats[TRIAL_ROWS] += stats[ROWS]
    stats[TRIAL_WINS] += stats[WINS]
    stats[TRIAL_LOSSES] += stats[LOSSES]
    lead = stats[TRIAL_WINS] - stats[TRIAL_LOSSES]
    clear = abs(lead) > _SWAP_DEVIATIONS * math.sqrt(stats[TRIAL_WINS] + stats[TRIAL_LOSSES])
    if lead > 0:
        return SWAP if clear else WAIT
    if clear:
        # A young alternative is expected to lose, so its early losses are not held against it.
        stats[TRIAL_WINS] = stats[TRIAL_LOSSES] = 0.0
    if alarmed and stats[TRIAL_ROWS] >= _LEAST_TRIAL_BATCHES * max(stats[ROWS], BATCH_ROWS):
        return SPROUT
    return DROP if stats[TRIAL_ROWS] > _MOST_TRIAL_ROWS else WAIT
