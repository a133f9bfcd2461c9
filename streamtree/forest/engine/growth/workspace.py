"""The scratch arrays in which one thread grows trees. The kernels allocate nothing themselves.

A tree's *bag* is the weight that it gives each training row, which is 0 for a row that it leaves out. A
*sample* is the record of one row in the bag: its position, class and weight. A *slot* is one bin of one
feature in the histograms (see `histograms`).
"""

from typing import NamedTuple

import numpy as np

from streamtree._jit.intrinsics import WORD_BITS
from streamtree.forest.engine.bins import N_BINS, BinnedRows
from streamtree.forest.engine.growth.histograms import SAMPLE, Histograms, empty_histograms

# The lighter child grows first, so the weight halves at each level of the stack, which stays this shallow.
_STACK_SIZE = 64

# A node that waits on the stack.
NODE = np.dtype(
    [
        ("index", np.int64),  # in the trees being written
        ("start", np.int64),  # its rows are samples[start:end]
        ("end", np.int64),
        ("depth", np.int64),
        ("pool_start", np.int64),  # features outside pool[pool_start:pool_end] are constant here
        ("pool_end", np.int64),
        ("owner", np.int64),  # sparse data: the number that identifies its rows in `owners`
        ("by_row", np.int64),  # dense data: 1 if its samples point into the copy in row order
        ("n_classes", np.int64),
        ("weight", np.float64),
    ],
    align=True,
)

# The best split found so far for the node at hand.
SPLIT = np.dtype(
    [
        ("feature", np.int64),  # -1 until one is found
        ("gain", np.float64),
        ("left_weight", np.float64),
        ("n_bins", np.int64),  # occupied ones
        ("n_left", np.int64),
        ("bins", np.uint8, N_BINS),  # the first n_left of them go left
        ("n_scored", np.int64),  # entries of `scores` in use
    ],
    align=True,
)

# The best cut of one feature, kept when gain ratio is to choose among the features.
SCORE = np.dtype([("feature", np.int64), ("gain", np.float64), ("ratio", np.float64)], align=True)


class GrowthRules(NamedTuple):
    """How to split, and when to stop."""

    criterion: int  # GINI, ENTROPY or GAIN_RATIO
    random_splits: bool
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float
    min_weighted_gain: float  # the least that a split's gain times its node's weight may be
    balance_bags: bool  # whether to reweight each bag so that its classes have equal total weights


class Stack(NamedTuple):
    """The nodes that wait to be split, each with the classes present in it and their weights."""

    nodes: np.ndarray  # NODE
    class_starts: np.ndarray  # uint32, nodes x classes: each class present, as its offset in the histograms
    totals: np.ndarray  # float64, nodes x classes: the weight of each of those classes


class CutScratch(NamedTuple):
    """Scratch arrays for finding the best cut of one feature's histogram."""

    histograms: Histograms
    slots: np.ndarray  # uint32, the slots that hold rows, ordered so that a cut sends the first ones left
    keys: np.ndarray  # float64, by which categories are ordered
    gains: np.ndarray  # float64, for each number of slots on the left
    left_weights: np.ndarray  # float64, likewise
    random: np.ndarray  # uint64, the state of the tree's random numbers


class SparseScratch(NamedTuple):
    """Arrays by which a node finds its own rows and features in sparse data. Dense data needs none."""

    owners: np.ndarray  # uint32, for each row, the `owner` number of the node that holds it
    listed_at: np.ndarray  # int32, for each feature, the last node that added it to its feature pool


class Workspace(NamedTuple):
    """All scratch arrays for growing trees. One thread reuses them for one tree after another."""

    labels: np.ndarray  # uint32
    bag: np.ndarray  # float64, each row's weight in this tree
    samples: np.ndarray  # SAMPLE; two halves, and a split moves a node's rows to the other
    # Where features are mostly zero, the next three *pick* the samples that are not, to skip the rest.
    entries: np.ndarray  # uint32, where in a sparse column the picked samples are
    flags: np.ndarray  # uint8, set for the samples to pick; read a whole word at a time
    picked: np.ndarray  # SAMPLE, a node's rows that are not zero in the features at hand
    pool: np.ndarray  # uint32, features to draw from
    scores: np.ndarray  # SCORE, one for each feature tried
    best: np.ndarray  # one SPLIT
    goes_left: np.ndarray  # uint8, for each bin; with sparse data, then for each row
    tally: np.ndarray  # float64, a running total of weight for each class; zero between uses
    stack: Stack
    scratch: CutScratch
    sparse: SparseScratch


def new_workspace(
    data: BinnedRows, labels: np.ndarray, n_classes: int, most_rows: int, rules: GrowthRules
) -> Workspace:
    """Allocate a workspace for trees whose bags hold at most `most_rows` distinct rows."""
    sparse_rows = data.n_rows if data.is_sparse else 0
    sparse_features = data.n_features if data.is_sparse else 0
    return Workspace(
        labels=labels,
        bag=np.empty(data.n_rows),
        samples=np.empty(2 * (most_rows + 1), SAMPLE),
        entries=np.empty(most_rows + 1, np.uint32),
        flags=np.zeros(most_rows + WORD_BITS, np.uint8),
        picked=np.empty(most_rows, SAMPLE),
        pool=np.empty(data.n_features + 3 * sparse_features, np.uint32),
        scores=np.empty(data.n_features, SCORE),
        best=np.zeros(1, SPLIT),
        goes_left=np.zeros(N_BINS + sparse_rows, np.uint8),
        tally=np.zeros(n_classes),
        stack=Stack(
            nodes=np.zeros(_STACK_SIZE, NODE),
            class_starts=np.empty((_STACK_SIZE, n_classes), np.uint32),
            totals=np.empty((_STACK_SIZE, n_classes)),
        ),
        scratch=CutScratch(
            histograms=empty_histograms(n_classes, count_rows=rules.min_samples_leaf > 1),
            slots=np.empty(N_BINS + 1, np.uint32),
            keys=np.empty(N_BINS),
            gains=np.empty(N_BINS),
            left_weights=np.empty(N_BINS),
            random=np.zeros(1, np.uint64),
        ),
        sparse=SparseScratch(
            owners=np.empty(sparse_rows, np.uint32),
            listed_at=np.full(sparse_features, -1, np.int32),
        ),
    )
