"""The extra work of an adaptive tree for each row: it watches for drift, and tests its alternatives."""

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.stream.by_target import by_target
from streamtree.stream.drift.detection import (
    BATCH_ROWS,
    ERROR_SCALES,
    ERRORS,
    LEAST_STREAK,
    LOSSES,
    ROWS,
    STREAK,
    WAIT,
    WINNING_MARGIN,
    WINS,
    judge,
    streak_after,
    streak_after_margin,
)
from streamtree.stream.growth.leaf_learning import Example, count_down, learn_at_leaf
from streamtree.stream.growth.passes import (
    ADAPT,
    GUESSES,
    MONITOR,
    NO_ALTERNATIVE,
    PAUSE,
    LearningArrays,
    PredictionArrays,
    add_pending,
)
from streamtree.stream.leaves.layout import Starts, unsigned
from streamtree.stream.leaves.numbers import regression
from streamtree.tree.nodes import LEAF, child_for, find_leaf


@hot_kernel
def monitor_drift(
    adaptive: bool | None,
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    example: Example,
    predicted: int,
    mode: int,
    n_pending: int,
    shares: np.ndarray,
) -> tuple[int, int]:
    """Follow a row's path from the root, given what the tree itself `predicted`. At each node:

    1. If an alternative is on trial, it predicts and learns the row, and is scored against the tree.
    2. The tree's outcome joins the node's batch, and a full batch is judged.

    Return the prediction, which an alternative on a winning streak overrules, and the new `n_pending`.
    """
    if adaptive is None:
        return predicted, n_pending
    row, _, weight = example
    is_error = _is_error(example, arrays, predicted)
    answer = predicted
    depth = 0
    best_streak = LEAST_STREAK
    node = 0
    while True:
        stats = arrays.drift_stats[unsigned(node)]
        alternative = arrays.alternative[unsigned(node)]
        if alternative != NO_ALTERNATIVE:
            leaf = find_leaf(arrays.nodes, alternative, row)
            overrules = stats[STREAK] > best_streak
            rival = learn_at_leaf(
                example, arrays, learning, at, leaf, mode, shares if overrules else shares[:0]
            )
            n_pending = count_down(arrays, learning, at, leaf, example, mode, n_pending)
            if overrules:
                answer = rival
                best_streak = stats[STREAK]
            _score_trial(example, stats, predicted, rival, mode)
        if mode & MONITOR:
            stats[ROWS] += weight
            stats[ERRORS] += weight * is_error
            if mode & PAUSE and stats[ROWS] >= BATCH_ROWS:
                verdict = judge(stats, alternative != NO_ALTERNATIVE, learning.caution)
                if verdict != WAIT:
                    n_pending = add_pending(learning, n_pending, node, verdict)
        # A network pools errors from the leaves, so only a tree on one stream may stop at `trial_depth`.
        if arrays.nodes.feature[unsigned(node)] == LEAF or (mode & PAUSE and depth >= arrays.trial_depth):
            return answer, n_pending
        depth += 1
        node = child_for(arrays.nodes, node, row)


def _is_wrong_class(example: Example, arrays: PredictionArrays, predicted: int) -> bool:
    return predicted != example.label


def _is_far_off(example: Example, arrays: PredictionArrays, predicted: float) -> bool:
    """Return whether a predicted number is wrong enough to count as an error."""
    return abs(predicted - example.label) > ERROR_SCALES * arrays.evidence[GUESSES, regression.SCALE]


def _score_classes(example: Example, stats: np.ndarray, predicted: int, rival: int, mode: int) -> None:
    """Record whether the alternative, which predicted `rival`, won or lost a row."""
    outcome = int(rival == example.label) - int(predicted == example.label)
    if mode & MONITOR and outcome:
        stats[WINS if outcome > 0 else LOSSES] += example.weight
    if mode & ADAPT and example.weight > 0.0:
        stats[STREAK] = streak_after(stats[STREAK], outcome)


def _score_numbers(example: Example, stats: np.ndarray, predicted: float, rival: float, mode: int) -> None:
    """Record by what margin the alternative, which predicted `rival`, won or lost a row."""
    error = abs(predicted - example.label)
    rival_error = abs(rival - example.label)
    margin = (error - rival_error) / (error + rival_error) if error + rival_error > 0.0 else 0.0
    if mode & MONITOR and abs(margin) > WINNING_MARGIN:
        stats[WINS if margin > 0.0 else LOSSES] += example.weight
    if mode & ADAPT and example.weight > 0.0:
        stats[STREAK] = streak_after_margin(stats[STREAK], margin)


# Whether the prediction that a leaf has just made counts toward the alarm.
_is_error = by_target(_is_wrong_class, _is_far_off)


# Add a row to the trial of an alternative, which predicted `rival`.
_score_trial = by_target(_score_classes, _score_numbers)
