"""Refitting leaves and ruling out splits inside a compiled pass, so that it seldom returns to Python."""

import math
from typing import NamedTuple

import numpy as np

from streamtree._jit.addresses import Pinned, unpinned
from streamtree._jit.kernels import hot_kernel
from streamtree.stream.growth.passes import (
    CHECK_FOR_SPLIT,
    NODE,
    REASON,
    REFIT_LEAF,
    LearningArrays,
    PredictionArrays,
    add_pending,
)
from streamtree.stream.growth.splits.split_rule import Bound, is_pure, may_split
from streamtree.stream.growth.splits.split_search import Search
from streamtree.stream.leaves.predicting.refitting import make_fit_scratch, refit_leaf
from streamtree.stream.settings import Settings
from streamtree.tree.nodes import LEAF


class _Upkeep(NamedTuple):
    search: Search
    bound: Bound
    purest: float  # a leaf whose commonest class has this share is not split
    scratch: np.ndarray


def make_upkeep(search: Search, settings: Settings) -> Pinned:
    """Bundle what `do_upkeep` needs. It is pinned, since it is passed on every call and seldom used."""
    # The quick check ignores class weights. With them, an infinite tie leaves every decision to `check_leaf`.
    tie = settings.tie if settings.class_weight is None else math.inf
    bound = Bound(settings.criterion, float(settings.delta), tie, settings.asks_trunk)
    purest = float(settings.max_share_to_split if settings.class_weight is None else math.inf)
    return Pinned(_Upkeep(search, bound, purest, make_fit_scratch(search.layout)))


@hot_kernel
def do_upkeep(
    arrays: PredictionArrays,
    learning: LearningArrays,
    upkeep: Pinned,
    tie_ranks: np.ndarray,
    y: np.ndarray,
    n_pending: int,
) -> int:
    """Refit the pending leaves, and drop the pending checks that cannot lead to a split.

    Return the number of entries that are left in `learning.pending`.
    """
    search, bound, purest, scratch = unpinned(upkeep)
    for feature in range(len(tie_ranks)):
        search.feature_keys[feature] = tie_ranks[feature]  # as in `drawing_by`
    has_split = arrays.nodes.feature[0] != LEAF
    n_left = 0
    for entry in range(n_pending):
        node = learning.pending[entry, NODE]
        reason = learning.pending[entry, REASON]
        slot = arrays.nodes.child[node]
        if reason == REFIT_LEAF:
            predictor = arrays.predictors[slot]
            refit_leaf(
                y, arrays.layout, learning.statistics[slot], predictor, learning.inherited[slot], scratch
            )
        elif reason == CHECK_FOR_SPLIT and (
            is_pure(search.layout, learning.statistics[slot], purest)
            or not may_split(y, search, learning.statistics[slot], bound, has_split)
        ):
            learning.weight_until_check[node] = learning.grace_period
        else:
            n_left = add_pending(learning, n_left, node, reason)
    return n_left
