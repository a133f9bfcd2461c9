"""Compiled passes over rows: test-then-train, and prediction alone."""

import math
from typing import NamedTuple

import numpy as np

from streamtree._kernel import brief_kernel, fixed_types, hot_kernel, lean_kernel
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
from streamtree.stream.leaves.layout import N_TRUSTS, LeafLayout, Starts, starts_of, unsigned
from streamtree.stream.leaves.predictor import (
    ADAPTIVE,
    MAJORITY,
    learn_features,
    log_likelihoods,
    score_classes,
    trust_level,
    wrong_levels,
)
from streamtree.stream.leaves.statistics import count_row
from streamtree.tree.nodes import LEAF, Nodes, child_for, find_leaf

# What a pass does with each row once it has predicted it; they combine as bits.
COUNT = 1  # add it to the leaf's statistics
ADAPT = 2  # add it to the leaf's predictor, and to the streaks of the alternatives on its path
MONITOR = 4  # count the outcome at each node on its path
PAUSE = 8  # stop when a node needs pending

NO_ALTERNATIVE = -1
# An entry of `pending` is a node and a verdict on drift, or this.
CHECK_FOR_SPLIT = -1
ROWS_AHEAD = 16


class PredictionArrays(NamedTuple):
    """What prediction needs."""

    nodes: Nodes  # a leaf's `child` is its row in `predictors` and `statistics`
    layout: LeafLayout
    leaf_prediction: int
    nb_threshold: float
    predictors: np.ndarray
    evidence: np.ndarray  # scratch: a row's log likelihood for each class, and then its score
    adaptive: bool
    alternative: np.ndarray  # for each node, the root of the subtree that is on trial there
    drift_stats: np.ndarray


class LearningArrays(NamedTuple):
    """What learning needs besides."""

    statistics: np.ndarray
    weight_until_check: np.ndarray  # for each node
    pending: np.ndarray  # nodes x 2, filled by a pause
    cells: np.ndarray  # scratch: a row's cell for each feature
    leaves: np.ndarray  # scratch: the leaves of `ROWS_AHEAD` rows


@lean_kernel
def learn_pass(
    reader: PredictionArrays,
    writer: LearningArrays,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    mode: int,
) -> tuple[int, int]:
    """Predict each row into `out`, then learn it. Returns the rows done and the entries in `pending`."""
    nodes, drift_stats, at = reader.nodes, reader.drift_stats, starts_of(reader.layout)
    for index in range(len(y)):
        if index % ROWS_AHEAD == 0:
            _find_leaves(nodes, X[index : index + ROWS_AHEAD], writer.leaves)
        row, label, weight = X[index], y[index], weights[index]
        waiting = guess = 0
        # The first turn is for the tree itself, and each later one for a node on the row's path in it.
        root, node, best_streak = 0, -1, LEAST_STREAK
        while True:
            if root != NO_ALTERNATIVE:
                leaf = unsigned(
                    writer.leaves[index % ROWS_AHEAD] if node < 0 else find_leaf(nodes, root, row)
                )
                slot = unsigned(nodes.child[leaf])
                predictor = reader.predictors[slot]
                answer, _ = _predict(reader, at, predictor, row)
                if weight > 0.0:
                    _learn(
                        reader,
                        at,
                        predictor,
                        writer.statistics[slot],
                        row,
                        label,
                        weight,
                        mode,
                        writer.cells,
                    )
                writer.weight_until_check[leaf] -= weight
                if mode & PAUSE and writer.weight_until_check[leaf] <= 0.0:
                    writer.pending[waiting, 0], writer.pending[waiting, 1] = leaf, CHECK_FOR_SPLIT
                    waiting += 1
                if node < 0:
                    guess = out[index] = answer
                else:
                    if drift_stats[node, STREAK] > best_streak:
                        out[index], best_streak = answer, drift_stats[node, STREAK]
                    _score_trial(drift_stats[node], int(answer == label) - int(guess == label), weight, mode)
            if node >= 0 and mode & MONITOR:
                drift_stats[node, ROWS] += weight
                drift_stats[node, ERRORS] += weight * (guess != label)
                if mode & PAUSE and drift_stats[node, ROWS] >= BATCH_ROWS:
                    verdict = judge(drift_stats[node], root != NO_ALTERNATIVE)
                    if verdict != WAIT:
                        writer.pending[waiting, 0], writer.pending[waiting, 1] = node, verdict
                        waiting += 1
            if not reader.adaptive or (node >= 0 and nodes.feature[node] == LEAF):
                break
            node = 0 if node < 0 else child_for(nodes, node, row)
            root = reader.alternative[node]
        if waiting:
            return index + 1, waiting
    return len(y), 0


learn_rows = fixed_types(learn_pass)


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
def _score_trial(drift_stats: np.ndarray, outcome: int, weight: float, mode: int) -> None:
    if mode & MONITOR and outcome:
        drift_stats[WINS if outcome > 0 else LOSSES] += weight
    if mode & ADAPT and weight > 0.0:
        drift_stats[STREAK] = streak_after(drift_stats[STREAK], outcome)


@hot_kernel
def overruled_at(reader: PredictionArrays, row: np.ndarray) -> int:
    """The node on a row's path whose alternative answers for it, or -1 if the tree itself does."""
    node, found, best_streak = 0, -1, LEAST_STREAK
    while True:
        if reader.drift_stats[node, STREAK] > best_streak and reader.alternative[node] != NO_ALTERNATIVE:
            found, best_streak = node, reader.drift_stats[node, STREAK]
        if reader.nodes.feature[node] == LEAF:
            return found
        node = child_for(reader.nodes, node, row)


@hot_kernel
def _predict(reader: PredictionArrays, at: Starts, predictor: np.ndarray, row: np.ndarray) -> tuple[int, int]:
    """Fill `reader.evidence`, and return the best class and the leaf's level of trust."""
    if reader.leaf_prediction != MAJORITY:
        log_likelihoods(reader.layout, at, predictor, row, reader.evidence[0])
    level = trust_level(at, predictor, reader.leaf_prediction, reader.nb_threshold)
    return score_classes(at, predictor, reader.evidence, level), level


@hot_kernel
def _learn(
    reader: PredictionArrays,
    at: Starts,
    predictor: np.ndarray,
    statistics: np.ndarray,
    row: np.ndarray,
    label: int,
    weight: float,
    mode: int,
    cells: np.ndarray,
) -> None:
    if reader.leaf_prediction == ADAPTIVE:
        wrong = wrong_levels(at, predictor, reader.evidence, label)
        counted, adapted = weight if mode & COUNT else 0.0, weight if mode & ADAPT else 0.0
        for level in range(N_TRUSTS):
            right = ~wrong >> level & 1
            statistics[unsigned(at.hits + level)] += right * counted
            predictor[unsigned(at.hits + level)] += right * adapted
    if mode & COUNT:
        count_row(reader.layout, at, statistics, row, label, weight, cells)
    if mode & ADAPT:
        predictor[unsigned(label)] += weight
        if reader.leaf_prediction != MAJORITY:
            learn_features(reader.layout, at, predictor, row, label, weight)


@fixed_types
@lean_kernel
def predict_rows(reader: PredictionArrays, X: np.ndarray, out: np.ndarray, probabilities: np.ndarray) -> None:
    """Fill `out` with class codes, -1 where there is none, and `probabilities` unless it is empty."""
    at = starts_of(reader.layout)
    for index in range(len(X)):
        shares = probabilities[index] if len(probabilities) else reader.evidence[1, :0]
        out[index] = _answer(reader, at, X[index], shares)


@fixed_types
@brief_kernel
def predict_packed(reader: PredictionArrays, packed: bytes, scratch: np.ndarray, shares: np.ndarray) -> int:
    """The same for one row, given as the bytes of its floats, which `scratch` (1 x features) must fit."""
    row = scratch[0]
    raw = row.view(np.uint8)
    for place in range(len(raw)):
        raw[place] = packed[place]
    return _answer(reader, starts_of(reader.layout), row, shares)


@hot_kernel
def _answer(reader: PredictionArrays, at: Starts, row: np.ndarray, shares: np.ndarray) -> int:
    node = overruled_at(reader, row) if reader.adaptive else -1
    root = 0 if node < 0 else reader.alternative[node]
    slot = reader.nodes.child[unsigned(find_leaf(reader.nodes, root, row))]
    best, level = _predict(reader, at, reader.predictors[unsigned(slot)], row)
    if len(shares) and best >= 0:
        _normalise(reader.evidence[1], best, level, shares)
    return best


@hot_kernel
def _normalise(scores: np.ndarray, best: int, level: int, shares: np.ndarray) -> None:
    total = 0.0
    for label in range(len(scores)):
        shares[label] = math.exp(scores[label] - scores[best]) if level else max(scores[label], 0.0)
        total += shares[label]
    for label in range(len(scores)):
        shares[label] /= total
