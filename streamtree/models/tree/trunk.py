"""The *trunk*: the class counts of all nodes' rows, and the linear model that is fitted to those rows.

The trunk needs no collection of its own. The deciding node keeps the latest linear sums that it has seen of
each leaf, and adds those up. A node that takes over starts with none, so the old trunk stays until the new
decider's sums cover more rows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamtree.models.summary import Summary
from streamtree.models.tree.blueprint import Blueprint
from streamtree.models.tree.changes import Trunk
from streamtree.models.tree.keyed import KeyedTree
from streamtree.stream.class_weights import BALANCED
from streamtree.stream.growth.trunk import fit_trunk, pooled_sums
from streamtree.stream.leaves.counting.blocks import block_of
from streamtree.stream.leaves.layout import count_linear, starts_of, statistics_size

# The trunk is sent again once the rows behind it have grown by this factor.
_GROWTH = 1.3
# Or once one class has grown by this factor. Balanced class weights cannot wait so long.
_CLASS_GROWTH = 2.0


class CollectedSums:
    """The network's linear sums of each leaf and former leaf, as this node last saw them."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._first = starts_of(blueprint.layout).linear_sums
        self._is_balanced = blueprint.settings.class_weight == BALANCED
        self._sums: dict[int, np.ndarray] = {}
        self._rows: dict[int, float] = {}
        self._has_new_sums = False

    def note(self, totals: Summary) -> None:
        """Keep the linear sums of the leaves that have just been collected."""
        self._has_new_sums = bool(totals.keys)
        if self._blueprint.layout.linear or self._is_balanced:
            for key, statistics in zip(totals.keys, totals.statistics, strict=True):
                self._sums[key] = statistics[self._first :].copy()
                self._rows[key] = statistics[: self._blueprint.n_weights].sum()

    def state(self) -> dict[str, Any]:
        sums = np.array(list(self._sums.values()))
        return {"keys": list(self._sums), "sums": sums, "rows": [self._rows[key] for key in self._sums]}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Read a `state`. Sums in another release's layout are dropped, and collected again in time."""
        if state["sums"].shape[1:] == (statistics_size(self._blueprint.layout) - self._first,):
            self._sums = dict(zip(state["keys"], state["sums"], strict=True))
            self._rows = dict(zip(state["keys"], state["rows"], strict=True))

    def class_factors(self, keyed: KeyedTree, totals: Summary) -> np.ndarray:
        """Return the class weights with which to check `totals`. Balanced ones take those rows in already."""
        if self._is_balanced:
            self.note(totals)
            if trunk := self.new_trunk(keyed):
                return self._blueprint.blank_tree(trunk).class_factors
        return keyed.template.class_factors

    def new_trunk(self, keyed: KeyedTree, is_splitting: bool = False) -> Trunk | None:
        """Return a new trunk, if it differs enough from the current one to be worth its bytes.

        The first model goes with the first split. Without it, the tree would seem to be based on only the
        few rows that the children inherit, and every node would take its next rows for news.
        """
        layout = self._blueprint.layout
        has_model = layout.linear and (is_splitting or not keyed.shape.is_leaf(0))
        for key in self._sums.keys() - keyed.node_of.keys():
            del self._sums[key], self._rows[key]
        keys = [key for key in self._sums if not keyed.is_on_trial(key)]
        if not (keys and (has_model or self._is_balanced)):
            return None
        if keyed.trunk and not self._has_new_sums:
            return None
        pooled = pooled_sums(layout, map(self._sums.__getitem__, keys))
        _, sums = block_of(pooled, layout.n_classes, count_linear(layout), 0)
        class_rows = tuple(np.rint(sums.weights[: self._blueprint.n_weights]).astype(int).tolist())
        before = np.array(keyed.trunk.class_rows if keyed.trunk else 0)
        has_grown = sum(map(self._rows.__getitem__, keys)) >= _GROWTH * max(before.sum(), 1)
        # What is known of a rare class goes stale long before the total does.
        class_growth = _GROWTH if self._is_balanced else _CLASS_GROWTH
        if not (has_grown or (keyed.trunk and (class_rows > class_growth * before).any())):
            return None
        if not has_model:
            return Trunk(class_rows)
        return Trunk(class_rows, self._blueprint.predictors.encode_trunk(fit_trunk(layout, pooled), pooled))
