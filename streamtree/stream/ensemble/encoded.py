"""A growing forest together with the names of its features, categories and labels."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.stream.encoded_regression_tree import EncodedRegressionTree
from streamtree.stream.encoded_tree import EncodedTree
from streamtree.stream.ensemble.bagging import tree_seed
from streamtree.stream.ensemble.forest import GrowingForest
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.tree import NO_PROBABILITIES


class EncodedForest(EncodedTree):
    """Checks and encodes rows once for all trees. It stands for the first tree, and the others follow it."""

    def __init__(
        self, forest: GrowingForest, features: FeatureEncoder, labels: LabelEncoder, seed: int | None
    ) -> None:
        self.forest = forest
        self._followers = [
            EncodedTree(tree, features, labels, tree_seed(seed, index))
            for index, tree in enumerate(forest.trees[1:], start=1)
        ]
        super().__init__(forest.trees[0], features, labels, tree_seed(seed, 0))

    @property
    def members(self) -> list[EncodedTree]:
        """Each tree, with the encoders."""
        return [self, *self._followers]

    def predict(self, X: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES) -> np.ndarray:
        return self.forest.predict(X, probabilities)

    def probabilities_of(self, x: Mapping[Hashable, Any]) -> dict[Any, float]:
        [shares] = self.probabilities(self.encode_one(x)).tolist()
        return dict(zip(self.labels.classes, shares, strict=True))

    def encode_one(self, x: Mapping[Hashable, Any]) -> np.ndarray:
        """A dict as a matrix of one row."""
        packed, _ = self.dicts.read(x)
        return np.frombuffer(packed)[None].copy()

    def _learn_row(self, row: Any, is_packed: bool, target: float, weight: float) -> bool:
        if is_packed:
            y = np.array([target], np.float64 if self.tree.layout.regression else np.int32)
            self._learn_encoded(np.frombuffer(row)[None].copy(), y, np.array([float(weight)]))
        return is_packed

    def _learn_encoded(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, shares: np.ndarray = NO_PROBABILITIES
    ) -> np.ndarray:
        members = self.members

        def teach(
            index: int, X: np.ndarray, y: np.ndarray, weights: np.ndarray, out: np.ndarray
        ) -> np.ndarray:
            member = members[index]
            return predict_then_learn(member.tree, X, y, weights, member.tie_ranks, member.mode, out)

        return self.forest.predict_then_learn(X, y, weights, teach, shares)

    def _make_room(self, changed: Iterable[int]) -> None:
        changed = list(changed)
        super()._make_room(changed)
        for follower in self._followers:
            follower.features = self.features
            follower.labels = self.labels
            follower._make_room(changed)

    def _start(self) -> None:
        for follower in self._followers:
            follower.features = self.features
            follower._start()
        super()._start()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"forest": self.forest, "_followers": self._followers}


class EncodedRegressionForest(EncodedForest, EncodedRegressionTree):
    """An `EncodedForest` whose targets are numbers."""

    @property
    def error_ratios(self) -> np.ndarray:
        return self.forest.skill.error_ratios
