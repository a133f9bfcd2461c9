"""The arguments that the compiled passes over rows share: arrays, modes, and the list of pending work.

A *pass* predicts and learns rows in order, but never changes the tree's shape. When a leaf may split, or an
alternative needs a decision, it adds an entry to `pending` and returns, and `learner` makes the edit in
Python. Rows must be encoded and fit the layout, since no pass checks anything.

Targets are class codes (int32) or numbers (float64).
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.addresses import Pinned
from streamtree._jit.intrinsics import trailing_zeros
from streamtree._jit.kernels import hot_kernel
from streamtree.stream.leaves.layout import LeafLayout, unsigned
from streamtree.tree.nodes import LEAF, Nodes, child_for

# A pass's *mode* says what it does with each row once it has predicted it. These combine as bits.
COUNT = 1  # add it to the leaf's statistics
ADAPT = 2  # add it to the leaf's predictor, and to the streaks of the alternatives on its path
MONITOR = 4  # add the outcome to the drift statistics of each node on its path
PAUSE = 8  # return after a row that adds to `pending`
REFIT = 16  # with ADAPT: refit a leaf's ranges and linear model when they are due
ROUTED = 32  # `out` already holds each row's leaf, and a leaf's number is its slot; never with PAUSE
FULL = 64  # the tree has no room for another leaf, so none is checked for a split

# Columns of `pending`. A reason is a verdict on drift, or one of the next three.
NODE, REASON = range(2)
CHECK_FOR_SPLIT = -1
REFIT_LEAF = -2
REVIEW = -3  # the tree has enough new rows to refit its trunk and its balancing class weights

NO_ALTERNATIVE = -1
# This many rows are routed to their leaves at once. Each needs a bit of one integer.
ROWS_AHEAD = 32
# In a regression tree, this row of `evidence` holds the guesses of `regression`.
GUESSES = 0


class PredictionArrays(NamedTuple):
    """The parts of a `GrowingTree` that a kernel needs to predict. The arrays are not copies."""

    nodes: Nodes  # a leaf's `child` is its slot: its row in `predictors` and `statistics`
    layout: LeafLayout
    leaf_prediction: int
    nb_threshold: float
    predictors: np.ndarray
    trunk: np.ndarray  # the linear model of all rows; blank until the root splits
    class_factors: np.ndarray  # each class's factor from `class_weight`, and below that its logarithm
    evidence: np.ndarray  # the latest row's scores, as classes x levels (see `predictor`)
    terms: np.ndarray  # scratch: that row's terms for the linear models
    scratch: np.ndarray  # a number for each class, or for each level
    adaptive: bool
    trial_depth: float  # the greatest depth at which alternatives grow
    alternative: np.ndarray  # for each node, the root of the subtree that is on trial there
    drift_stats: np.ndarray  # nodes x DRIFT_COLUMNS


class LearningArrays(NamedTuple):
    """The further parts of a `GrowingTree` that a kernel needs to learn."""

    caution: float  # a factor on the evidence that the drift alarm needs
    grace_period: float
    statistics: np.ndarray
    inherited: np.ndarray  # the predictor with which each leaf began
    weight_until_review: np.ndarray  # one number: the weight still to come before the next REVIEW
    weight_until_check: np.ndarray  # for each node, what is left of its grace period
    error_ratios: np.ndarray  # a regression tree's histogram for `intervals`
    pending: np.ndarray  # a NODE and a REASON for each thing that the pass paused for
    backlog: Pinned  # a classifier's rows that its linear sums still lack; empty between passes
    edges: np.ndarray  # scratch: for each reading of a row, the edge of its bin
    bins: np.ndarray  # scratch: where those bins start
    leaves: np.ndarray  # scratch: the leaves of `ROWS_AHEAD` rows


@hot_kernel
def find_leaves(nodes: Nodes, X: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the leaf of each of at most `ROWS_AHEAD` rows.

    All rows descend one level at a time. Each step of a row must wait for its last, so this lets the
    processor overlap the steps of different rows.
    """
    for index in range(len(X)):
        out[index] = 0
    moving = (1 << len(X)) - 1 if nodes.feature[0] != LEAF else 0  # a bit for each row
    while moving:
        waiting = moving
        while waiting:
            index = trailing_zeros(unsigned(waiting))
            waiting &= waiting - 1
            node = child_for(nodes, out[unsigned(index)], X[unsigned(index)])
            out[unsigned(index)] = node
            moving ^= (nodes.feature[unsigned(node)] == LEAF) << index


@hot_kernel
def add_pending(learning: LearningArrays, n_pending: int, node: int, reason: int) -> int:
    """Append an entry to `learning.pending`, and return the new number of entries."""
    learning.pending[n_pending, NODE] = node
    learning.pending[n_pending, REASON] = reason
    return n_pending + 1
