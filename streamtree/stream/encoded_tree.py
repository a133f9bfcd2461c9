"""One growing tree behind its encoders, with a quick way for single dicts."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.stream.encoded import EncodedModel
from streamtree.stream.growth.learner import full_mode, handle_pending, predict_then_learn
from streamtree.stream.growth.passes import ADAPT, COUNT, REFIT
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.inputs import MOST_TARGET, MOST_WEIGHT, checked_target, checked_weight
from streamtree.stream.one_row import UNREAD, OneRow


class EncodedTree(EncodedModel):
    """An `EncodedModel` of one tree. If it is `forked`, its leaves learn but never split."""

    _stored = (*EncodedModel._stored, "tree", "forked")
    _one_row: OneRow | None

    def __init__(
        self,
        tree: GrowingTree,
        features: FeatureEncoder,
        labels: LabelEncoder,
        seed: int | None,
        forked: bool = False,
    ) -> None:
        self.tree = tree
        self.forked = forked
        super().__init__([tree], features, labels, [seed])

    def predict(self, X: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES) -> np.ndarray:
        return self.tree.predict(X, probabilities)

    def learn(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES
    ) -> np.ndarray:
        return predict_then_learn(self.tree, X, y, weights, self.tie_ranks[0], self._mode, probabilities)

    @property
    def error_ratios(self) -> np.ndarray:
        return self.tree.error_ratios

    # The next two take under a microsecond for a plain row, so they call as little Python as they can.

    def predict_one(self, x: Mapping[Hashable, Any], probabilities: np.ndarray = NO_PROBABILITIES) -> Any:
        calls = self._one_row
        if calls is None or calls.arrays is not self.tree.prediction_arrays:
            calls = self._renew_one_row()
        answer = calls.predict(calls.pinned, x, probabilities)
        return answer if answer != UNREAD else super().predict_one(x, probabilities)

    def learn_one(self, x: Mapping[Hashable, Any], y: Any, weight: Any) -> None:
        if not (type(weight) is float and 0.0 <= weight <= MOST_WEIGHT):
            weight = checked_weight(weight)
        tree = self.tree
        if tree.layout.regression:
            target = y if type(y) is float and -MOST_TARGET <= y <= MOST_TARGET else checked_target(y)
        else:
            try:
                target = self.labels.codes[y]
            except (KeyError, TypeError):
                super().learn_one(x, y, weight)
                return
        calls = self._one_row
        if calls is None or calls.arrays is not tree.prediction_arrays:
            calls = self._renew_one_row()
        n_pending = calls.learn(calls.pinned, x, target, weight)
        if n_pending == UNREAD:
            super().learn_one(x, y, weight)
            return
        tree.n_rows += 1
        if n_pending:
            handle_pending(tree, n_pending, self.tie_ranks[0])

    @property
    def _mode(self) -> int:
        return COUNT | ADAPT | REFIT if self.forked else full_mode(self.tree)

    def _renew_one_row(self) -> OneRow:
        self._one_row = OneRow(self.tree, self.features, self.tie_ranks[0], self._mode)
        return self._one_row

    def _make_room(self, changed: Iterable[int]) -> None:
        self._one_row = None
        super()._make_room(changed)
