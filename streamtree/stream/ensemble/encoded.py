"""A growing forest behind its encoders."""

import numpy as np

from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.stream.encoded import EncodedModel
from streamtree.stream.ensemble.forest import GrowingForest
from streamtree.stream.growth.learner import predict_then_learn
from streamtree.stream.growth.tree import NO_PROBABILITIES


class EncodedForest(EncodedModel):
    """An `EncodedModel` whose trees vote. Each row is checked and encoded once for all of them."""

    _stored = (*EncodedModel._stored, "forest")

    def __init__(self, forest: GrowingForest, features: FeatureEncoder, labels: LabelEncoder) -> None:
        self.forest = forest
        super().__init__(forest.trees, features, labels, forest.bagging.seeds.tolist())

    def predict(self, X: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES) -> np.ndarray:
        return self.forest.predict(X, probabilities)

    def learn(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES
    ) -> np.ndarray:
        return self.forest.predict_then_learn(X, y, weights, self._teach, probabilities)

    @property
    def error_ratios(self) -> np.ndarray:
        return self.forest.skill.error_ratios

    def _teach(
        self, index: int, X: np.ndarray, y: np.ndarray, weights: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        return predict_then_learn(
            self.trees[index], X, y, weights, self.tie_ranks[index], None, probabilities
        )
