"""Compiled passes over rows: test-then-train (`learn_pass`), and prediction alone.

A pass never changes the tree's shape. Where a leaf may split or is due to be refitted, or an alternative
needs a decision, it pauses for `learner`. Rows are encoded, and must fit the layout: nothing is checked here.

The targets are class codes (int32) or numbers (float64). The steps that differ are chosen `by_target`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamtree._intrinsics import prefetch
from streamtree._kernel import brief_kernel, fixed_types, hot_kernel, lean_kernel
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
from streamtree.stream.growth.by_target import by_target
from streamtree.stream.leaves import regression
from streamtree.stream.leaves.intervals import count_error
from streamtree.stream.leaves.layout import LeafLayout, Starts, starts_of, unsigned
from streamtree.stream.leaves.linear import fill_terms, linear_scores
from streamtree.stream.leaves.linear_sums import add_row, sums_of
from streamtree.stream.leaves.naive_bayes import build_terms, learn_features, log_likelihoods
from streamtree.stream.leaves.predictor import (
    ADAPTIVE,
    FACTORS,
    LIKELIHOODS,
    MAJORITY,
    OWN_MODEL,
    REST,
    SCORES,
    TRUNK,
    fill_bases,
    fill_probabilities,
    score_classes,
    trust_level,
    wrong_levels,
)
from streamtree.stream.leaves.statistics import count_row
from streamtree.tree.nodes import LEAF, Nodes, child_for, find_leaf

# A pass's *mode* says what it does with each row once it has predicted it. These combine as bits.
COUNT = 1  # add it to the leaf's statistics
ADAPT = 2  # add it to the leaf's predictor, and to the streaks of the alternatives on its path
MONITOR = 4  # add the outcome to the drift statistics of each node on its path
PAUSE = 8  # stop after a row that leaves a node pending
REFIT = 16  # with ADAPT: stop when a leaf's ranges and linear model are due to be refitted
ROUTED = 32  # never with PAUSE: `out` comes holding each row's leaf, in a tree whose leaves are its slots

# Columns of `pending`. A reason is a verdict on drift, or one of the next three.
NODE, REASON = range(2)
CHECK_FOR_SPLIT = -1
REFIT_LEAF = -2
REVIEW = -3  # the tree has grown enough to refit what stands on all its rows

NO_ALTERNATIVE = -1
# So many rows are routed to their leaves at once.
ROWS_AHEAD = 16
# Routed rows are many replicas', whose leaves no cache holds. So the leaf of a row this far ahead is
# fetched early: up to so many numbers of its predictor, and of its grids.
_PREFETCHED_ROWS = 3
_PREFETCHED_NUMBERS = 128
_NUMBERS_A_CACHE_LINE = 8
# In a regression tree, this row of `evidence` holds the guesses of `regression`.
_GUESSES = 0


class PredictionArrays(NamedTuple):
    """What a kernel needs of a `GrowingTree` to predict. The arrays are the tree's own, not copies."""

    nodes: Nodes  # a leaf's `child` is its slot: its row in `predictors` and `statistics`
    layout: LeafLayout
    leaf_prediction: int
    nb_threshold: float
    predictors: np.ndarray
    trunk: np.ndarray  # the linear model of all rows; blank until the root splits
    class_factors: np.ndarray  # each class's factor from `class_weight`, and below that its logarithm
    evidence: np.ndarray  # scratch: what is known of the latest row, for each class
    terms: np.ndarray  # scratch: that row's terms
    adaptive: bool
    trial_depth: float  # the deepest at which alternatives grow
    alternative: np.ndarray  # for each node, the root of the subtree that is on trial there
    drift_stats: np.ndarray  # nodes x DRIFT_COLUMNS


class LearningArrays(NamedTuple):
    """What a kernel needs besides, to learn."""

    statistics: np.ndarray
    weight_until_review: np.ndarray  # one number
    weight_until_check: np.ndarray  # for each node, what is left of its grace period
    error_ratios: np.ndarray  # a regression tree's histogram for `intervals`
    pending: np.ndarray  # a NODE and a REASON for each thing that the pass paused for
    bins: np.ndarray  # scratch: a row's bin for each feature
    leaves: np.ndarray  # scratch: the leaves of `ROWS_AHEAD` rows


class _Prediction(NamedTuple):
    label: int  # -1 if the leaf knows no class
    level: int
    any_gap: bool  # whether the row has a gap term that is not 0


class _Example(NamedTuple):
    row: np.ndarray
    label: Any  # a class code or a number
    weight: float


def for_each_kind(
    compiled: Callable[..., tuple[int, int]],
) -> dict[bool | None, Callable[..., tuple[int, int]]]:
    """A kernel's entry for each value of its argument `adaptive`, whose two types compile apart."""
    return {adaptive: fixed_types(compiled) for adaptive in (None, True)}


def _learn_pass(
    arrays: PredictionArrays,
    learning: LearningArrays,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    probabilities: np.ndarray,
    mode: int,
    adaptive: bool | None,
) -> tuple[int, int]:
    """Test-then-train, until the rows end or the pass pauses. For each row:

    1. Predict it at its leaf, into `out`, and into `probabilities` unless that is empty.
    2. Learn it there, and count down the leaf's grace period.
    3. In an adaptive tree, monitor drift along its path. An alternative there may overrule the prediction.

    `adaptive` is True or None. With None, step 3 is not even compiled, which shortens a first run's wait.
    Returns the number of rows done, and of entries in `learning.pending`.
    """
    at = starts_of(arrays.layout)
    no_shares = arrays.evidence[SCORES, :0]  # a lean kernel cannot make an empty array
    for index in range(len(y)):
        if index % ROWS_AHEAD == 0 and not mode & ROUTED:
            find_leaves(arrays.nodes, X[index : index + ROWS_AHEAD], learning.leaves)
        if mode & ROUTED and index + _PREFETCHED_ROWS < len(y):
            _prefetch_leaf(arrays, learning, at, int(out[index + _PREFETCHED_ROWS]))
        leaf = int(out[index]) if mode & ROUTED else learning.leaves[index % ROWS_AHEAD]
        shares = probabilities[index] if len(probabilities) else no_shares
        example = _Example(X[index], y[index], weights[index])

        predicted = _predict_then_learn(example, arrays, learning, at, leaf, mode, shares)
        n_pending = _count_down(arrays, learning, at, leaf, example, mode, 0)
        predicted, n_pending = _monitor_drift(
            adaptive, arrays, learning, at, example, predicted, mode, n_pending, shares
        )
        learning.weight_until_review[0] -= example.weight
        if mode & PAUSE and learning.weight_until_review[0] <= 0.0:
            n_pending = _add_pending(learning, n_pending, 0, REVIEW)

        out[index] = predicted
        if n_pending:
            return index + 1, n_pending
    return len(y), 0


# The pass for another kernel, and for Python. Neither calls the other, so only the one in use is compiled.
learn_pass = hot_kernel(_learn_pass)
_learn_rows = lean_kernel(_learn_pass)
learn_rows = for_each_kind(_learn_rows)
learn_number_rows = for_each_kind(_learn_rows)


@hot_kernel
def find_leaves(nodes: Nodes, X: np.ndarray, out: np.ndarray) -> None:
    """Rows go down side by side, since each step of one row must wait for its last."""
    for index in range(len(X)):
        out[index] = 0
    moving = nodes.feature[0] != LEAF
    while moving:
        moving = False
        for index in range(len(X)):
            node = out[index]
            # A row that has arrived takes an idle step from the root, which costs less than a branch.
            inner = nodes.feature[unsigned(node)] != LEAF
            node += inner * (child_for(nodes, node * inner, X[index]) - node)
            out[index] = node
            moving |= nodes.feature[unsigned(node)] != LEAF


@hot_kernel
def _prefetch_leaf(arrays: PredictionArrays, learning: LearningArrays, at: Starts, slot: int) -> None:
    predictor = arrays.predictors[unsigned(slot)]
    statistics = learning.statistics[unsigned(slot)]
    prefetch(statistics, 0)
    for place in range(0, min(at.model + 1, _PREFETCHED_NUMBERS), _NUMBERS_A_CACHE_LINE):
        prefetch(predictor, place)
    for place in range(0, min(at.linear_sums - at.edges, _PREFETCHED_NUMBERS), _NUMBERS_A_CACHE_LINE):
        prefetch(statistics, at.linear_sums - place)


@hot_kernel
def _predict(arrays: PredictionArrays, at: Starts, leaf: int, row: np.ndarray) -> _Prediction:
    """Fill `arrays.evidence` and `arrays.terms`, and pick the best class."""
    predictor = arrays.predictors[unsigned(arrays.nodes.child[unsigned(leaf)])]
    evidence = arrays.evidence
    any_gap = False
    if arrays.leaf_prediction != MAJORITY:
        log_likelihoods(arrays.layout, at, predictor, row, evidence[LIKELIHOODS], evidence[REST])
    if arrays.layout.linear:
        any_gap = fill_terms(arrays.layout, at, predictor, row, arrays.terms)
        model = predictor[unsigned(at.model) :]
        linear_scores(model, arrays.trunk, arrays.terms, any_gap, evidence[OWN_MODEL], evidence[TRUNK])
    fill_bases(at, predictor, arrays.trunk, arrays.class_factors, evidence)
    level = trust_level(at, predictor, arrays.leaf_prediction, arrays.nb_threshold)
    return _Prediction(score_classes(evidence, level), level, any_gap)


def _predict_then_learn_class(
    example: _Example,
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    leaf: int,
    mode: int,
    shares: np.ndarray,
) -> int:
    """Add a row to a leaf, and return the class that the leaf predicted for it just before.

    `shares` gets that prediction's probabilities unless it is empty, all 0 if the leaf knows no class.
    """
    row, label, weight = example
    prediction = _predict(arrays, at, leaf, row)
    if len(shares) and prediction.label >= 0:
        fill_probabilities(arrays.evidence[SCORES], prediction.label, prediction.level, shares)
    else:
        for other in range(len(shares)):
            shares[other] = 0.0
    if weight <= 0.0:
        return prediction.label
    slot = unsigned(arrays.nodes.child[unsigned(leaf)])
    predictor = arrays.predictors[slot]
    statistics = learning.statistics[slot]
    if arrays.leaf_prediction >= ADAPTIVE:
        wrong = wrong_levels(arrays.evidence, label)
        worth = weight * arrays.class_factors[FACTORS, unsigned(label)]
        counted = worth if mode & COUNT else 0.0
        adapted = worth if mode & ADAPT else 0.0
        for level in range(at.counts - at.hits):
            right = (~wrong >> level) & 1
            statistics[unsigned(at.hits + level)] += right * counted
            predictor[unsigned(at.hits + level)] += right * adapted
    if mode & COUNT:
        count_row(arrays.layout, at, statistics, row, label, weight, learning.bins)
        sums = sums_of(statistics[unsigned(at.linear_sums) :], at.n_classes, at.n_linear)
        add_row(sums, arrays.terms, label, weight, prediction.any_gap)
    if mode & ADAPT:
        predictor[unsigned(label)] += weight
        if arrays.leaf_prediction != MAJORITY and learn_features(
            arrays.layout, at, predictor, row, label, weight
        ):
            build_terms(arrays.layout, predictor)
    return prediction.label


@hot_kernel
def _predict_number(arrays: PredictionArrays, at: Starts, leaf: int, row: np.ndarray) -> tuple[float, bool]:
    """Fill in the guesses and `arrays.terms`. Returns the best guess, and whether the row has a gap."""
    predictor = arrays.predictors[unsigned(arrays.nodes.child[unsigned(leaf)])]
    guesses = arrays.evidence[_GUESSES]
    any_gap = regression.guess_levels(arrays.layout, at, predictor, arrays.trunk, row, arrays.terms, guesses)
    level = regression.best_level(at, predictor, arrays.leaf_prediction)
    is_settled = regression.is_settled(at, predictor)
    guesses[regression.SCALE] = predictor[unsigned(at.hits + level)] if is_settled else np.nan
    return guesses[unsigned(level)], any_gap


def _predict_then_learn_number(
    example: _Example,
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    leaf: int,
    mode: int,
    scale: np.ndarray,
) -> float:
    """The same for a number, which is NaN if the leaf has no rows. `scale` gets the leaf's usual error."""
    row, raw_target, weight = example
    predicted, any_gap = _predict_number(arrays, at, leaf, row)
    guesses = arrays.evidence[_GUESSES]
    if len(scale):
        scale[0] = guesses[regression.SCALE]
    if weight <= 0.0:
        return predicted
    layout = arrays.layout
    slot = unsigned(arrays.nodes.child[unsigned(leaf)])
    predictor = arrays.predictors[slot]
    statistics = learning.statistics[slot]
    target = regression.believed(at, predictor, guesses, raw_target)
    if mode & COUNT:
        regression.count_target(
            layout, at, statistics, predictor, guesses, row, target, weight, learning.bins
        )
        regression.add_to_sums(at, statistics, arrays.terms, any_gap, target, weight)
    if mode & ADAPT:
        if regression.is_settled(at, predictor):
            count_error(learning.error_ratios, abs(raw_target - predicted), guesses[regression.SCALE])
            regression.adapt_to_target(
                layout, at, predictor, guesses, row, target, target != raw_target, weight
            )
        elif regression.take_first_target(at, predictor, target, weight):
            regression.forget_targets(at, statistics, predictor)
    return predicted


def _class_column(example: _Example) -> int:
    return example.label


def _weight_column(example: _Example) -> int:
    return regression.WEIGHT


_predict_then_learn = by_target(_predict_then_learn_class, _predict_then_learn_number)
# The column of a leaf that an example's weight is added to.
_column_of = by_target(_class_column, _weight_column)


@hot_kernel
def _count_down(
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    leaf: int,
    example: _Example,
    mode: int,
    n_pending: int,
) -> int:
    """Count a row toward a leaf's next refit and check, which may leave it pending. Returns `n_pending`."""
    weight = example.weight
    if mode & REFIT and weight > 0.0 and arrays.leaf_prediction != MAJORITY:
        predictor = arrays.predictors[unsigned(arrays.nodes.child[unsigned(leaf)])]
        predictor[unsigned(at.growth_until_refit)] -= weight / predictor[unsigned(_column_of(example))]
        if predictor[unsigned(at.growth_until_refit)] <= 0.0:
            n_pending = _add_pending(learning, n_pending, leaf, REFIT_LEAF)
    if mode & ROUTED:
        return n_pending
    learning.weight_until_check[unsigned(leaf)] -= weight
    if mode & PAUSE and learning.weight_until_check[unsigned(leaf)] <= 0.0:
        return _add_pending(learning, n_pending, leaf, CHECK_FOR_SPLIT)
    return n_pending


@hot_kernel
def _add_pending(learning: LearningArrays, n_pending: int, node: int, reason: int) -> int:
    learning.pending[n_pending, NODE] = node
    learning.pending[n_pending, REASON] = reason
    return n_pending + 1


@hot_kernel
def _monitor_drift(
    adaptive: bool | None,
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    example: _Example,
    predicted: int,
    mode: int,
    n_pending: int,
    shares: np.ndarray,
) -> tuple[int, int]:
    """Follow a row's path from the root, given what the tree itself `predicted`. At each node:

    1. If an alternative is on trial, it predicts and learns the row, and is scored against the tree.
    2. The tree's outcome joins the node's batch, and a full batch is judged.

    Returns the answer, which an alternative gives just where `overruled_at` says so, and `n_pending` anew.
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
            rival = _predict_then_learn(
                example, arrays, learning, at, leaf, mode, shares if overrules else shares[:0]
            )
            n_pending = _count_down(arrays, learning, at, leaf, example, mode, n_pending)
            if overrules:
                answer = rival
                best_streak = stats[STREAK]
            _score_trial(example, stats, predicted, rival, mode)
        if mode & MONITOR:
            stats[ROWS] += weight
            stats[ERRORS] += weight * is_error
            if mode & PAUSE and stats[ROWS] >= BATCH_ROWS:
                verdict = judge(stats, alternative != NO_ALTERNATIVE)
                if verdict != WAIT:
                    n_pending = _add_pending(learning, n_pending, node, verdict)
        # A network's errors are pooled from the leaves, and only a lone learner may stop short of them.
        if arrays.nodes.feature[unsigned(node)] == LEAF or (mode & PAUSE and depth >= arrays.trial_depth):
            return answer, n_pending
        depth += 1
        node = child_for(arrays.nodes, node, row)


def _is_wrong_class(example: _Example, arrays: PredictionArrays, predicted: int) -> bool:
    return predicted != example.label


def _is_far_off(example: _Example, arrays: PredictionArrays, predicted: float) -> bool:
    return abs(predicted - example.label) > ERROR_SCALES * arrays.evidence[_GUESSES, regression.SCALE]


def _score_classes(example: _Example, stats: np.ndarray, predicted: int, rival: int, mode: int) -> None:
    outcome = int(rival == example.label) - int(predicted == example.label)
    if mode & MONITOR and outcome:
        stats[WINS if outcome > 0 else LOSSES] += example.weight
    if mode & ADAPT and example.weight > 0.0:
        stats[STREAK] = streak_after(stats[STREAK], outcome)


def _score_numbers(example: _Example, stats: np.ndarray, predicted: float, rival: float, mode: int) -> None:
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


@hot_kernel
def overruled_at(arrays: PredictionArrays, row: np.ndarray) -> int:
    """The node on a row's path whose alternative answers for it, or -1 if the tree itself does.

    That is the alternative with the best streak, if it is above `LEAST_STREAK`.
    """
    found = -1
    best_streak = LEAST_STREAK
    node = 0
    while True:
        if arrays.drift_stats[node, STREAK] > best_streak and arrays.alternative[node] != NO_ALTERNATIVE:
            found = node
            best_streak = arrays.drift_stats[node, STREAK]
        if arrays.nodes.feature[node] == LEAF:
            return found
        node = child_for(arrays.nodes, node, row)


@fixed_types
@lean_kernel
def predict_rows(arrays: PredictionArrays, X: np.ndarray, out: np.ndarray, probabilities: np.ndarray) -> None:
    """Fill `out` with class codes, -1 where there is none, and `probabilities` unless it is empty."""
    at = starts_of(arrays.layout)
    no_shares = arrays.evidence[SCORES, :0]  # a lean kernel cannot make an empty array
    for index in range(len(X)):
        shares = probabilities[index] if len(probabilities) else no_shares
        out[index] = _answer(arrays, at, X[index], shares)


@fixed_types
@brief_kernel
def predict_packed(arrays: PredictionArrays, packed: bytes, scratch: np.ndarray, shares: np.ndarray) -> int:
    """The same for one row, given as the bytes of its floats, which `scratch` (1 x features) must fit."""
    row = scratch[0]
    _unpack(packed, row)
    return _answer(arrays, starts_of(arrays.layout), row, shares)


@fixed_types
@lean_kernel
def predict_numbers(arrays: PredictionArrays, X: np.ndarray, out: np.ndarray, scales: np.ndarray) -> None:
    """Fill `out` with numbers, NaN where there is none, and the one column of `scales` unless it is empty."""
    at = starts_of(arrays.layout)
    for index in range(len(X)):
        out[index], _ = _predict_number(arrays, at, _answering_leaf(arrays, X[index]), X[index])
        if len(scales):
            scales[index, 0] = arrays.evidence[_GUESSES, regression.SCALE]


@fixed_types
@brief_kernel
def predict_number_packed(arrays: PredictionArrays, packed: bytes, scratch: np.ndarray) -> float:
    """The number for one row, given as for `predict_packed`."""
    row = scratch[0]
    _unpack(packed, row)
    predicted, _ = _predict_number(arrays, starts_of(arrays.layout), _answering_leaf(arrays, row), row)
    return predicted


@hot_kernel
def _unpack(packed: bytes, row: np.ndarray) -> None:
    raw = row.view(np.uint8)
    for index in range(len(raw)):
        raw[index] = packed[index]


@hot_kernel
def _answering_leaf(arrays: PredictionArrays, row: np.ndarray) -> int:
    node = overruled_at(arrays, row) if arrays.adaptive else -1
    return find_leaf(arrays.nodes, 0 if node < 0 else arrays.alternative[node], row)


@hot_kernel
def _answer(arrays: PredictionArrays, at: Starts, row: np.ndarray, shares: np.ndarray) -> int:
    """A row's class code, or -1. If it has one, `shares` gets the probabilities unless it is empty."""
    best, level, _ = _predict(arrays, at, _answering_leaf(arrays, row), row)
    if len(shares) and best >= 0:
        fill_probabilities(arrays.evidence[SCORES], best, level, shares)
    return best
