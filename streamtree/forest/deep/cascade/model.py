"""Growing layer upon layer while held-out accuracy rises, and sending new rows through the layers."""

import itertools
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from streamtree.forest.deep.cascade.screening import NO_EXIT, exiting_rows, retiring_rows
from streamtree.forest.deep.cascade.training import (
    Examples,
    LayerGrower,
    class_vectors,
    side_by_side,
    take_rows,
)
from streamtree.forest.deep.crossfit import Plan, Run, tree_settings
from streamtree.forest.engine.trees import Trees
from streamtree.tree.validation import require


class CascadeSettings(NamedTuple):
    """See `CascadeClassifier`."""

    forests: tuple[str, ...]
    n_estimators: int
    n_folds: int
    min_samples_split: int
    max_layers: int
    tol: float
    screening: bool
    blend: bool


class Layer(NamedTuple):
    forests: list[Trees]
    exit_threshold: float
    score: float
    n_rows: int
    shuffled_bytes: int


class _Flow(NamedTuple):
    """The rows still in the cascade, and what the last layer made of them."""

    rows: np.ndarray
    proba: np.ndarray
    vectors: np.ndarray  # which the next layer sees beside the features

    @classmethod
    def start(cls, n_rows: int, n_classes: int) -> Self:
        return cls(np.arange(n_rows), np.zeros((n_rows, n_classes)), np.empty((n_rows, 0), np.float32))

    def after(self, by_forest: np.ndarray, depth: int, blend: bool) -> "_Flow":
        proba = by_forest.mean(axis=1, dtype=np.float64)
        if blend:
            proba = (proba + (depth - 1) * self.proba) / depth
        # Two shares that sum to 1 are one feature.
        passed = (proba[:, None] if blend else by_forest)[:, :, int(proba.shape[1] == 2) :]
        return _Flow(self.rows, proba, np.asarray(passed.reshape(len(proba), -1), np.float32))

    def without(self, leaving: np.ndarray) -> "_Flow":
        return _Flow(*(array[~leaving] for array in self)) if leaving.any() else self


@dataclass(frozen=True)
class Cascade:
    layers: list[Layer]
    blend: bool

    @property
    def n_classes(self) -> int:
        return self.layers[0].forests[0].n_classes

    def predict_proba(self, X: Any, n_jobs: int | None) -> np.ndarray:
        flow = _Flow.start(X.shape[0], self.n_classes)
        verdicts = flow.proba.copy()
        for depth, layer in enumerate(self.layers, start=1):
            if not len(flow.rows):
                break
            seen = side_by_side([take_rows(X, flow.rows), flow.vectors])
            flow = flow.after(class_vectors(layer.forests, seen, n_jobs), depth, self.blend)
            verdicts[flow.rows] = flow.proba
            flow = flow.without(exiting_rows(flow.proba, layer.exit_threshold))
        return verdicts

    def vector_names(self, depth: int, classes: list[Any]) -> list[str]:
        """Names for the class vectors that the layer at `depth`, counting from 1, sees."""
        if depth == 1:
            return []
        n_forests = len(self.layers[depth - 2].forests)
        sources = [""] if self.blend else [f" by forest {number}" for number in range(n_forests)]
        passed = classes[int(len(classes) == 2) :]
        return [f"p({label}) at layer {depth - 1}{source}" for source in sources for label in passed]

    def state(self) -> dict[str, Any]:
        return {"layers": [layer._asdict() for layer in self.layers], "blend": self.blend}

    @classmethod
    def from_state(cls, state: dict[str, Any], n_features: int, n_classes: int) -> Self:
        cascade = cls([Layer(**layer) for layer in state["layers"]], bool(state["blend"]))
        require(cascade.layers, "there are no layers")
        for depth, (forests, *figures) in enumerate(cascade.layers, start=1):
            width = n_features + len(cascade.vector_names(depth, [None] * n_classes))
            require(list(map(type, figures)) == [float, float, int, int], "a layer's figures")
            require(forests and all(isinstance(forest, Trees) for forest in forests), "a layer's forests")
            sizes = {(forest.n_features, forest.n_classes) for forest in forests}
            require(sizes == {(width, n_classes)}, "a layer does not fit the one before")
        return cascade


def grow_cascade(examples: Examples, settings: CascadeSettings, run: Run) -> tuple[Cascade, np.ndarray]:
    """The cascade, and its held-out class vector for every row.

    A layer is scored over all rows as prediction would treat them: one that has met an exit keeps the verdict
    that it left with, whether or not TSWS lets it go on training.
    """
    y, grower = examples.y, LayerGrower(examples, run)
    flow = _Flow.start(len(y), examples.n_classes)
    verdicts, exited = flow.proba, np.zeros(len(y), bool)
    layers: list[Layer] = []
    for depth in itertools.count(1):
        started, before = time.perf_counter(), flow
        grown = grower.grow(f"layer {depth}", _plan(settings, run.seed_for(depth)), flow.rows, flow.vectors)
        flow = flow.after(grown.votes, depth, settings.blend)
        proposed, undecided = verdicts.copy(), ~exited[flow.rows]
        proposed[flow.rows[undecided]] = flow.proba[undecided]

        score = float(np.average(proposed.argmax(axis=1) == y, weights=examples.weights))
        last_score = layers[-1].score if layers else -np.inf
        # A blend is an average, so a layer that leaves accuracy level may still steady it.
        kept = score > last_score or (
            settings.blend and _brier(proposed, examples) < _brier(verdicts, examples)
        )
        run.say(
            f"layer {depth}: held-out accuracy {score:.2%}, {len(flow.rows):,} rows, "
            f"{time.perf_counter() - started:.1f} s{'' if kept else '; no better, so dropped'}"
        )
        if not kept:
            break
        verdicts = proposed
        layers.append(Layer(grown.forests, NO_EXIT, score, len(flow.rows), grown.shuffled_bytes))
        slowed = depth > 1 and score - last_score <= settings.tol * (1 - last_score)
        if slowed or score == 1 or depth == settings.max_layers:
            break
        if settings.screening and depth > 1:
            retiring = _retiring(y[flow.rows], flow, before, score, last_score)
            if retiring.any():
                layers[-1] = layers[-1]._replace(exit_threshold=score)
                exited[flow.rows] |= exiting_rows(flow.proba, score)
                flow = flow.without(retiring)
    return Cascade(layers, settings.blend), verdicts


def _plan(settings: CascadeSettings, seed: int) -> Plan:
    limits = {"min_samples_split": settings.min_samples_split}
    forests = [tree_settings(kind, settings.n_folds, **limits) for kind in settings.forests]
    return Plan(forests, settings.n_estimators, settings.n_folds, seed)


def _retiring(y: np.ndarray, flow: _Flow, before: _Flow, score: float, last_score: float) -> np.ndarray:
    own_label = np.arange(len(y)), y
    return retiring_rows(y, flow.proba[own_label], before.proba[own_label], score, last_score)


def _brier(proba: np.ndarray, examples: Examples) -> float:
    truth = proba[np.arange(len(proba)), examples.y]
    return float(np.average(np.einsum("ij,ij->i", proba, proba) - 2 * truth + 1, weights=examples.weights))
