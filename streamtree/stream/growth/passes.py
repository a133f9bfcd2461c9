"""What the compiled passes over rows share: their arrays, their modes, and what they leave pending.

A pass never changes the tree's shape. Where a leaf may split, or an alternative needs a decision, it pauses
for `learner`. Rows are encoded, and must fit the layout: no pass checks anything.

The targets are class codes (int32) or numbers (float64). The steps that differ are chosen `by_target`.
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.stream.leaves.layout import LeafLayout, unsigned
from streamtree.tree.nodes import LEAF, Nodes, child_for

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
# In a regression tree, this row of `evidence` holds the guesses of `regression`.
GUESSES = 0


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

    caution: float  # of the alarms for drift
    statistics: np.ndarray
    inherited: np.ndarray
    weight_until_review: np.ndarray  # one number
    weight_until_check: np.ndarray  # for each node, what is left of its grace period
    error_ratios: np.ndarray  # a regression tree's histogram for `intervals`
    pending: np.ndarray  # a NODE and a REASON for each thing that the pass paused for
    bins: np.ndarray  # scratch: a row's bin for each feature
    leaves: np.ndarray  # scratch: the leaves of `ROWS_AHEAD` rows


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
def add_pending(learning: LearningArrays, n_pending: int, node: int, reason: int) -> int:
    learning.pending[n_pending, NODE] = node
    learning.pending[n_pending, REASON] = reason
    return n_pending + 1
