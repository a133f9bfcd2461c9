"""Compiled passes over rows: test-then-train (`learn_pass`), and prediction alone.

A pass never changes the tree's shape. Where a leaf may split or is due to be refitted, or an alternative
needs a decision, it pauses for `learner`. Rows are encoded, and must fit the layout: nothing is checked here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamtree._kernel import brief_kernel, fixed_types, hot_kernel, inline_kernel, lean_kernel
from streamtree.stream.drift.detection import (
    BATCH_ROWS,
    ERRORS,
    LEAST_STREAK,
    LOSSES,
    ROWS,
    STREAK,
    WAIT,
    WINS,
    judge,
    streak_after,
)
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

# Columns of `pending`. A reason is a verdict on drift, or one of the next three.
NODE, REASON = range(2)
CHECK_FOR_SPLIT = -1
REFIT_LEAF = -2
REVIEW = -3  # the tree has grown enough to refit what stands on all its rows

NO_ALTERNATIVE = -1
# So many rows are routed to their leaves at once.
ROWS_AHEAD = 16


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
    alternative: np.ndarray  # for each node, the root of the subtree that is on trial there
    drift_stats: np.ndarray  # nodes x DRIFT_COLUMNS


class LearningArrays(NamedTuple):
    """What a kernel needs besides, to learn."""

    statistics: np.ndarray
    weight_until_review: np.ndarray  # one number
    weight_until_check: np.ndarray  # for each node, what is left of its grace period
    pending: np.ndarray  # a NODE and a REASON for each thing that the pass paused for
    bins: np.ndarray  # scratch: a row's bin for each feature
    leaves: np.ndarray  # scratch: the leaves of `ROWS_AHEAD` rows


class _Prediction(NamedTuple):
    label: int  # -1 if the leaf knows no class
    level: int
    any_gap: bool  # whether the row has a gap term that is not 0


class _Example(NamedTuple):
    row: np.ndarray
    label: int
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
        if index % ROWS_AHEAD == 0:
            _find_leaves(arrays.nodes, X[index : index + ROWS_AHEAD], learning.leaves)
        leaf = learning.leaves[index % ROWS_AHEAD]
        shares = probabilities[index] if len(probabilities) else no_shares
        example = _Example(X[index], y[index], weights[index])

        predicted = _predict_then_learn(arrays, learning, at, leaf, example, mode, shares)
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
learn_pass = inline_kernel(_learn_pass)
learn_rows = for_each_kind(lean_kernel(_learn_pass))


@hot_kernel
def _find_leaves(nodes: Nodes, X: np.ndarray, out: np.ndarray) -> None:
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


@hot_kernel
def _predict_then_learn(
    arrays: PredictionArrays,
    learning: LearningArrays,
    at: Starts,
    leaf: int,
    example: _Example,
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
    _, label, weight = example
    if mode & REFIT and weight > 0.0 and arrays.leaf_prediction != MAJORITY:
        predictor = arrays.predictors[unsigned(arrays.nodes.child[unsigned(leaf)])]
        predictor[unsigned(at.growth_until_refit)] -= weight / predictor[unsigned(label)]
        if predictor[unsigned(at.growth_until_refit)] <= 0.0:
            n_pending = _add_pending(learning, n_pending, leaf, REFIT_LEAF)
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
    row, label, weight = example
    answer = predicted
    best_streak = LEAST_STREAK
    node = 0
    while True:
        stats = arrays.drift_stats[unsigned(node)]
        alternative = arrays.alternative[unsigned(node)]
        if alternative != NO_ALTERNATIVE:
            leaf = find_leaf(arrays.nodes, alternative, row)
            overrules = stats[STREAK] > best_streak
            rival = _predict_then_learn(
                arrays, learning, at, leaf, example, mode, shares if overrules else shares[:0]
            )
            n_pending = _count_down(arrays, learning, at, leaf, example, mode, n_pending)
            if overrules:
                answer = rival
                best_streak = stats[STREAK]
            _score_trial(stats, int(rival == label) - int(predicted == label), weight, mode)
        if mode & MONITOR:
            stats[ROWS] += weight
            stats[ERRORS] += weight * (predicted != label)
            if mode & PAUSE and stats[ROWS] >= BATCH_ROWS:
                verdict = judge(stats, alternative != NO_ALTERNATIVE)
                if verdict != WAIT:
                    n_pending = _add_pending(learning, n_pending, node, verdict)
        if arrays.nodes.feature[unsigned(node)] == LEAF:
            return answer, n_pending
        node = child_for(arrays.nodes, node, row)


@hot_kernel
def _score_trial(stats: np.ndarray, outcome: int, weight: float, mode: int) -> None:
    """`outcome` is 1 if only the alternative was right, -1 if only the tree was, and otherwise 0."""
    if mode & MONITOR and outcome:
        stats[WINS if outcome > 0 else LOSSES] += weight
    if mode & ADAPT and weight > 0.0:
        stats[STREAK] = streak_after(stats[STREAK], outcome)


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
    raw = row.view(np.uint8)
    for index in range(len(raw)):
        raw[index] = packed[index]
    return _answer(arrays, starts_of(arrays.layout), row, shares)


@hot_kernel
def _answer(arrays: PredictionArrays, at: Starts, row: np.ndarray, shares: np.ndarray) -> int:
    """A row's class code, or -1. If it has one, `shares` gets the probabilities unless it is empty."""
    node = overruled_at(arrays, row) if arrays.adaptive else -1
    root = 0 if node < 0 else arrays.alternative[node]
    best, level, _ = _predict(arrays, at, find_leaf(arrays.nodes, root, row), row)
    if len(shares) and best >= 0:
        fill_probabilities(arrays.evidence[SCORES], best, level, shares)
    return best
