"""Noticing where in a tree the error has risen, and judging the alternative that grows there.

Every node keeps drift statistics. When its *alarm* goes off, an *alternative* subtree sprouts there, and
learns the same rows on *trial*. It wins a row that only it predicts rightly, and loses one that only the
tree does. Its *streak* is its wins less its losses, fading fast.

The alarm is a CUSUM on the error rate, and the verdict is McNemar's paired test. Both take counts in
batches of any size, so one learner and a network that pools its counts share them.

A predicted number counts as an error if it is off by more than twice its leaf's usual error. It wins a row
if its error is less than half the other's.

A swap loses what the old subtree knew, and on real streams an alternative often leads only for a while.
So swaps wait for strong evidence, and meanwhile the alternative answers whenever it is on a winning streak.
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

# A lone learner judges a node after this much weight.
BATCH_ROWS = 32.0
# The usual error rate counts once it rests on the first of these, and forgets beyond the second.
_LEAST_PAST_ROWS = 100.0
_MOST_PAST_ROWS = 5000.0
# The alarm looks for the odds of an error growing by this factor.
_ODDS_RATIO = 2.0
# It goes off when the log likelihood ratio for that passes this.
_ALARM_LOG_ODDS = 4.5
# Errors come in runs, so this is far more than independent rows would need.
_SWAP_DEVIATIONS = 6.0
# An alternative that is behind gives way to a new alarm after this many batches, and ends after so many rows.
_LEAST_TRIAL_BATCHES = 4
_MOST_TRIAL_ROWS = 10_000.0

# What is left of a streak after a row that just one of the two got right, and after any other row.
_STREAK_AFTER_DUEL = 0.6
_STREAK_AFTER_DRAW = 0.98
# An alternative answers in place of the tree while its streak is above this.
LEAST_STREAK = 0.5

# A number is an error if it is off by this many times the usual.
ERROR_SCALES = 2.0
# A *margin* is the difference of two absolute errors over their sum. From this one on, a row is won.
WINNING_MARGIN = 1 / 3
# The worse of two regressors is the nearer in many rows, so their streak fades slowly.
_STREAK_AFTER_NUMBER = 0.97
_STREAK_A_MARGIN = 0.2


@hot_kernel
def streak_after(streak: float, outcome: int) -> float:
    """`outcome` is 1 if only the alternative was right, -1 if only the tree was, and otherwise 0."""
    return streak * (_STREAK_AFTER_DUEL if outcome else _STREAK_AFTER_DRAW) + outcome


@hot_kernel
def streak_after_margin(streak: float, margin: float) -> float:
    """The same for numbers. `margin` is from -1 to 1, and above 0 if the alternative was the nearer."""
    return streak * _STREAK_AFTER_NUMBER + _STREAK_A_MARGIN * margin


@lean_kernel
def judge(stats: np.ndarray, on_trial: bool, caution: float) -> int:
    """Take in the batch in a node's drift statistics, empty it, and return the verdict on the node.

    The alarm needs `caution` times the usual evidence.
    """
    alarmed = _raise_alarm(stats) > caution * _ALARM_LOG_ODDS
    verdict = SPROUT if alarmed else WAIT
    if on_trial:
        verdict = _weigh_trial(stats, alarmed)
    for column in range(BATCH_COLUMNS):
        stats[column] = 0.0
    return verdict


@hot_kernel
def _raise_alarm(stats: np.ndarray) -> float:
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
def _weigh_trial(stats: np.ndarray, alarmed: bool) -> int:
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
