"""A fitted cascade, and how it predicts."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamtree.forest.deep.cascade.screening import exiting_rows
from streamtree.forest.deep.matrices import side_by_side, take_rows
from streamtree.forest.engine.trees import Trees
from streamtree.tree.validation import require, require_array


class Layer(NamedTuple):
    """One layer's forests, and the statistics of its fit. The fields' names are part of the model file."""

    forests: list[Trees]
    exit_threshold: float  # a row whose likeliest class is above this leaves the cascade here
    score: float  # held-out accuracy of the cascade up to here
    n_rows: int  # the training rows that were still active
    shuffled_bytes: int


class ActiveRows(NamedTuple):
    """The rows that are still in the cascade, with the last layer's output for them."""

    rows: np.ndarray
    proba: np.ndarray
    vectors: np.ndarray  # the columns that the next layer sees beside the features

    @classmethod
    def start(cls, n_rows: int, n_classes: int) -> Self:
        """Return all rows as they are before the first layer."""
        return cls(np.arange(n_rows), np.zeros((n_rows, n_classes)), np.empty((n_rows, 0), np.float32))

    def after(self, by_forest: np.ndarray, depth: int, blend: bool) -> "ActiveRows":
        """Return the rows after the layer at `depth`, whose class vectors are rows x forests x classes."""
        proba = by_forest.mean(axis=1, dtype=np.float64)
        if blend:
            proba = (proba + (depth - 1) * self.proba) / depth
        vectors = proba[:, None] if blend else by_forest
        passed = vectors[:, :, _classes_passed(proba.shape[1])]
        return ActiveRows(self.rows, proba, np.asarray(passed.reshape(len(proba), -1), np.float32))

    def without(self, leaving: np.ndarray) -> "ActiveRows":
        """Return the rows that are not in the mask `leaving`."""
        return ActiveRows(*(array[~leaving] for array in self)) if leaving.any() else self


@dataclass(frozen=True)
class Cascade:
    """Fitted layers. With `blend`, a row's class vector is the mean over the layers that it has passed."""

    layers: list[Layer]
    blend: bool
    class_weights: np.ndarray | None = None  # by which the final probabilities are scaled

    @property
    def n_classes(self) -> int:
        return self.layers[0].forests[0].n_classes

    def predict_proba(self, X: Any, n_jobs: int | None) -> np.ndarray:
        """Return rows x classes: each row's class vector at the layer where it exits, or at the last."""
        active = ActiveRows.start(X.shape[0], self.n_classes)
        final = active.proba.copy()
        for depth, layer in enumerate(self.layers, start=1):
            if not len(active.rows):
                break
            seen = side_by_side([take_rows(X, active.rows), active.vectors])
            by_forest = np.stack([forest.predict_proba(seen, n_jobs) for forest in layer.forests], axis=1)
            active = active.after(by_forest, depth, self.blend)
            final[active.rows] = active.proba
            active = active.without(exiting_rows(active.proba, layer.exit_threshold))
        return reweighted(final, self.class_weights)

    def vector_names(self, depth: int, classes: list[Any]) -> list[str]:
        """Return a name for each class vector column that the layer at `depth` sees. Depths start at 1."""
        if depth == 1:
            return []
        layer_before = self.layers[depth - 2]
        n_forests = len(layer_before.forests)
        sources = [""] if self.blend else [f" by forest {number}" for number in range(n_forests)]
        passed = classes[_classes_passed(len(classes))]
        return [f"p({label}) at layer {depth - 1}{source}" for source in sources for label in passed]

    def state(self) -> dict[str, Any]:
        """Return the cascade as a model file holds it."""
        return {
            "layers": [layer._asdict() for layer in self.layers],
            "blend": self.blend,
            "class_weights": self.class_weights,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], n_features: int, n_classes: int) -> Self:
        """Rebuild the cascade of a model file, and check that each layer fits the one before."""
        cascade = cls(
            [Layer(**layer) for layer in state["layers"]], bool(state["blend"]), state.get("class_weights")
        )
        if cascade.class_weights is not None:
            weights = require_array(cascade.class_weights, "class weights", np.float64, n_classes)
            require(weights.min() > 0 and weights.max() < np.inf, "the class weights")
        require(cascade.layers, "there are no layers")
        for depth, (forests, *figures) in enumerate(cascade.layers, start=1):
            width = n_features + len(cascade.vector_names(depth, [None] * n_classes))
            require(list(map(type, figures)) == [float, float, int, int], "a layer's figures")
            require(forests and all(isinstance(forest, Trees) for forest in forests), "a layer's forests")
            sizes = {(forest.n_features, forest.n_classes) for forest in forests}
            require(sizes == {(width, n_classes)}, "a layer does not fit the one before")
        return cascade


def reweighted(proba: np.ndarray, class_weights: np.ndarray | None) -> np.ndarray:
    """Return what `proba` would be if each class were commoner by its weight (Elkan, IJCAI 2001)."""
    if class_weights is None:
        return proba
    scaled = proba * class_weights
    return scaled / scaled.sum(axis=1, keepdims=True)


def _classes_passed(n_classes: int) -> slice:
    """Return the classes whose shares go to the next layer. With two classes, one share says it all."""
    return slice(1 if n_classes == 2 else 0, None)
