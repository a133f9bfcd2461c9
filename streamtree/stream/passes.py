"""Compiled passes over rows: test-then-train, and prediction alone."""

import math
from typing import NamedTuple

import numpy as np

from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.stream.drift import BATCH_ROWS, ERRORS, LOSSES, ROWS, WAIT, WINS, judge
from streamtree.stream.layout import N_TRUSTS, Layout
from streamtree.stream.predictor import (
    ADAPTIVE,
    MAJORITY,
    best_class,
    class_score,
    learn_features,
    log_likelihoods,
    total_of,
    trust_level,
)
from streamtree.stream.statistics import count_row
from streamtree.tree.nodes import LEAF, Nodes, child_for, find_leaf

# What a pass does with each row once it has predicted it; they combine as bits.
COUNT = 1  # add it to the leaf's statistics
ADAPT = 2  # add it to the leaf's predictor
WATCH = 4  # count the outcome at each node on its path, and pass it to the alternatives there
PAUSE = 8  # stop when a node needs attention

NO_ALTERNATIVE = -1
# An entry of `attention` is a node and a verdict on drift, or this.
CHECK_FOR_SPLIT = -1


class Reader(NamedTuple):
    """What prediction needs."""

    nodes: Nodes  # a leaf's `child` is its row in `predictors` and `statistics`
    layout: Layout
    leaf_prediction: int
    nb_threshold: float
    predictors: np.ndarray
    likelihoods: np.ndarray  # scratch


class Writer(NamedTuple):
    """What learning needs besides."""

    statistics: np.ndarray
    weight_until_check: np.ndarray  # for each node
    alternative: np.ndarray  # for each node, the root of the subtree that is on trial there
    watch: np.ndarray
    attention: np.ndarray  # nodes x 2, filled by a pause


@fixed_types
@lean_kernel
def learn_rows(
    reader: Reader,
    writer: Writer,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    duties: int,
) -> tuple[int, int]:
    """Predict each row into `out`, then learn it. Returns the rows done and the entries in `attention`."""
    nodes = reader.nodes
    for index in range(len(y)):
        row, label, weight = X[index], y[index], weights[index]
        waiting = guess = 0
        # The first turn is for the tree itself, and each later one for a node on the row's path in it.
        root, node = 0, -1
        while True:
            if root != NO_ALTERNATIVE:
                leaf = find_leaf(nodes, root, row)
                answer = _visit(reader, writer, nodes.child[leaf], row, label, weight, duties)
                writer.weight_until_check[leaf] -= weight
                if duties & PAUSE and writer.weight_until_check[leaf] <= 0.0:
                    waiting = _flag(writer, waiting, leaf, CHECK_FOR_SPLIT)
                if node < 0:
                    guess = out[index] = answer
                elif (answer == label) != (guess == label):
                    writer.watch[node, WINS if answer == label else LOSSES] += weight
            if node >= 0:
                writer.watch[node, ROWS] += weight
                writer.watch[node, ERRORS] += weight * (guess != label)
                if duties & PAUSE and writer.watch[node, ROWS] >= BATCH_ROWS:
                    verdict = judge(writer.watch[node], root != NO_ALTERNATIVE)
                    if verdict != WAIT:
                        waiting = _flag(writer, waiting, node, verdict)
            if not duties & WATCH or (node >= 0 and nodes.feature[node] == LEAF):
                break
            node = 0 if node < 0 else child_for(nodes, node, row)
            root = writer.alternative[node]
        if waiting:
            return index + 1, waiting
    return len(y), 0


@hot_kernel
def _flag(writer: Writer, waiting: int, node: int, reason: int) -> int:
    writer.attention[waiting, 0], writer.attention[waiting, 1] = node, reason
    return waiting + 1


@hot_kernel
def _visit(
    reader: Reader, writer: Writer, slot: int, row: np.ndarray, label: int, weight: float, duties: int
) -> int:
    layout, predictor, statistics = reader.layout, reader.predictors[slot], writer.statistics[slot]
    trusted = _weigh_evidence(reader, predictor, row)
    guess = best_class(layout, predictor, reader.likelihoods, trusted)
    if weight == 0.0:
        return guess
    if reader.leaf_prediction == ADAPTIVE:
        for level in range(N_TRUSTS):
            hit = weight * (best_class(layout, predictor, reader.likelihoods, level) == label)
            statistics[layout.n_classes + level] += hit if duties & COUNT else 0.0
            predictor[layout.n_classes + level] += hit if duties & ADAPT else 0.0
    if duties & COUNT:
        count_row(layout, statistics, row, label, weight)
    if duties & ADAPT:
        predictor[label] += weight
        if reader.leaf_prediction != MAJORITY:
            learn_features(layout, predictor, row, label, weight)
    return guess


@hot_kernel
def _weigh_evidence(reader: Reader, predictor: np.ndarray, row: np.ndarray) -> int:
    """Fill `reader.likelihoods` if the leaves use them, and return this leaf's level of trust."""
    if reader.leaf_prediction != MAJORITY:
        log_likelihoods(reader.layout, predictor, row, reader.likelihoods)
    return trust_level(reader.layout, predictor, reader.leaf_prediction, reader.nb_threshold)


@fixed_types
@lean_kernel
def predict_rows(reader: Reader, X: np.ndarray, out: np.ndarray, probabilities: np.ndarray) -> None:
    """Fill `out` with class codes, -1 where there is none, and `probabilities` unless it is empty."""
    layout = reader.layout
    for index in range(len(X)):
        predictor = reader.predictors[reader.nodes.child[find_leaf(reader.nodes, 0, X[index])]]
        level = _weigh_evidence(reader, predictor, X[index])
        best = out[index] = best_class(layout, predictor, reader.likelihoods, level)
        if len(probabilities) and best >= 0:
            shares, top = (
                probabilities[index],
                class_score(layout, predictor, reader.likelihoods, level, best),
            )
            for label in range(layout.n_classes):
                score = class_score(layout, predictor, reader.likelihoods, level, label)
                shares[label] = (
                    math.exp(score - top) if level and predictor[label] > 0.0 else predictor[label]
                )
            total = total_of(shares)
            for label in range(layout.n_classes):
                shares[label] /= total
