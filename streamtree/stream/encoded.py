"""The boundary between users' rows, which have names, and the kernels, which take only codes.

Kernels check nothing. So this is where every row is checked and encoded, and where the leaves are given room
for a new feature, category or label before a kernel meets it.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.columns import as_matrix, is_missing, named_columns
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Rows, Schema
from streamtree.data.task import Task
from streamtree.stream.class_weights import named_factors
from streamtree.stream.dicts import extend, plain, read_dict
from streamtree.stream.growth.pruning import prune_to_fit
from streamtree.stream.growth.splits.split_rule import tie_ranks
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.inputs import (
    check_limits,
    checked_target,
    checked_targets,
    checked_weight,
    checked_weights,
    count_rows,
    sorted_codes,
)
from streamtree.stream.leaves.layout import category_room, count_categories, count_features, roomy_layout
from streamtree.stream.leaves.relayout import Relayout


class EncodedModel(ABC):
    """One tree or several, with the encoders that give codes to their features, categories and labels.

    After every call, all the trees have one layout, with room for all that the encoders know. Input that is
    refused is not learned, even in part. A prediction is a class code, or -1 if there is none; in
    regression it is a number, or NaN. A subclass says how the trees predict and learn encoded rows.
    """

    # The attributes that are pickled. `reset` derives the others.
    _stored: tuple[str, ...] = ("trees", "features", "labels", "seeds")

    def __init__(
        self,
        trees: Sequence[GrowingTree],
        features: FeatureEncoder,
        labels: LabelEncoder,
        seeds: Sequence[int | None],
    ) -> None:
        self.trees = list(trees)
        self.features = features
        self.labels = labels
        self.seeds = list(seeds)
        self.reset()

    @abstractmethod
    def predict(self, X: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES) -> np.ndarray:
        """Predict encoded rows, as `GrowingTree.predict` does."""

    @abstractmethod
    def learn(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES
    ) -> np.ndarray:
        """Learn encoded rows in order, and return what was predicted for each just before."""

    @property
    @abstractmethod
    def error_ratios(self) -> np.ndarray:
        """The histogram of recent errors on which a regressor's intervals are calibrated."""

    @property
    def schema(self) -> Schema:
        """The features, categories and labels that have been met, in the order of their codes."""
        return self.features.schema(self.labels.classes, self.task)

    def predict_one(self, x: Mapping[Hashable, Any], probabilities: np.ndarray = NO_PROBABILITIES) -> Any:
        """Return the prediction for a dict."""
        return self.predict(self.encode_one(x), probabilities).item()

    def learn_one(self, x: Mapping[Hashable, Any], y: Any, weight: Any) -> None:
        """Learn a dict, which may bring new features, new categories or a new label."""
        weights = np.array([checked_weight(weight)])
        if self.task is Task.REGRESSION:
            labels, target = self.labels, checked_target(y)
        else:
            labels = self._labels_with(y)
            target = labels.codes[y]
        X, is_known = read_dict(self.features, x)
        if not is_known or labels is not self.labels:
            n_features = len(self.features.names)
            self.adopt(labels, n_features, extend(self.features, x))
            X = self.encode_one(x)
        self.learn(X, np.array([target], self.task.label_dtype), weights)

    def learn_batch(self, X: Any, y: Any, w: Any) -> np.ndarray:
        """Predict each row of a batch and then learn it, and return the predictions."""
        labels = LabelEncoder(self.labels.classes)
        has_numbers = self.task is Task.REGRESSION
        targets = checked_targets(y) if has_numbers else labels.learn(y)
        n_rows = count_rows(X)
        if n_rows != len(targets):
            noun = "targets" if has_numbers else "labels"
            raise InputError(f"there are {n_rows:,} rows but {len(targets):,} {noun}")
        weights = checked_weights(w, n_rows)
        return self.learn(self.admit_batch(X, labels), targets, weights) if n_rows else targets

    def admit_batch(self, X: Any, labels: LabelEncoder) -> np.ndarray:
        """Make room for what is new in a batch, and return it encoded. `labels` extends our own encoder."""
        n_features = len(self.features.names)
        check_limits(len(labels.classes), n_features)
        matrix = self.features.learn(self._by_name(X))
        self.adopt(labels, n_features)
        return matrix

    def encode(self, X: Any) -> np.ndarray:
        """Encode a batch to predict. Some columns may be absent; if all are, that is taken for a mistake."""
        known = self.features.positions
        if isinstance(X, Rows) or not known:
            return self.features.transform(X, allow_absent=True)
        if (matrix := as_matrix(X)) is not None:
            return self.features.transform(matrix)
        lenient = isinstance(X, list | tuple) or not known.keys().isdisjoint(named_columns(X)[0])
        return self.features.transform(X, allow_absent=lenient)

    def encode_one(self, x: Mapping[Hashable, Any]) -> np.ndarray:
        """Encode a dict to predict, as a matrix of one row."""
        return read_dict(self.features, x)[0]

    def adopt(
        self, labels: LabelEncoder, n_features_before: int, changed: Iterable[int] | None = None
    ) -> None:
        """Make room for new labels, and for what the feature encoder has just learned.

        If that is past the limits, the encoder goes back to its first `n_features_before` features.
        Only the features in `changed` may have new categories; by default all may.
        """
        try:
            check_limits(len(labels.classes), len(self.features.names))
        except InputError:
            self.features = _first_features(self.features, n_features_before)
            self.reset()
            raise
        self.labels = labels
        self._make_room(range(len(self.features.names)) if changed is None else changed)

    def reset(self) -> None:
        """Derive anew all that follows from the encoders, the seeds and the trees' settings."""
        self.task = self.trees[0].layout.task
        self.tie_ranks = np.zeros((len(self.trees), 0), np.int64)  # trees x features
        self._n_ranked = 0
        self._make_room(range(len(self.features.names)))

    def _make_room(self, changed: Iterable[int]) -> None:
        """Fit the trees to the encoders. Only the features in `changed` can have new categories."""
        old = self.trees[0].layout
        categories = self.features.categories
        if (
            len(self.labels.classes) > old.n_classes
            or len(categories) > count_features(old)
            or any(category_room(categories[at]) != count_categories(old, at) for at in changed)
        ):
            layout = roomy_layout(len(self.labels.classes), categories, old.linear, old.task)
            move = Relayout.appending(old, layout)
            for tree in self.trees:
                prune_to_fit(tree, layout)
                tree.relayout(move)
        # A tree finds the factors for "balanced" by itself.
        if not isinstance(class_weight := self.trees[0].settings.class_weight, str):
            for tree in self.trees:
                tree.set_class_factors(named_factors(class_weight or {}, self.labels.classes))
        self._rank_new_features()
        classes = self.labels.classes
        self.sorted_labels = {classes[code]: code for code in sorted_codes(classes)}  # with their codes

    def _rank_new_features(self) -> None:
        names = self.features.names
        done = self._n_ranked
        ranks = np.zeros((len(self.trees), count_features(self.trees[0].layout)), np.int64)
        ranks[:, :done] = self.tie_ranks[:, :done]
        ranks[:, done : len(names)] = [tie_ranks(names[done:], seed) for seed in self.seeds]
        self.tie_ranks = ranks
        self._n_ranked = len(names)

    def _labels_with(self, y: Any) -> LabelEncoder:
        """Return our label encoder if it knows `y`, and otherwise a copy that does."""
        try:
            if y in self.labels.codes:
                return self.labels
        except TypeError:
            raise InputError(f"a label must be hashable, and {y!r} is not") from None
        if is_missing(y):
            raise InputError("the row has no label")
        return LabelEncoder([*self.labels.classes, plain(y)])

    def _by_name(self, X: Any) -> Any:
        """Take an array's columns as the features in order, even if those were first given with names."""
        names = self.features.names
        if not isinstance(X, np.ndarray) or X.ndim != 2 or names == list(range(len(names))):
            return X
        if X.shape[1] != len(names):
            raise InputError(f"X has {X.shape[1]} unnamed columns, but the tree has {len(names)} features")
        if self.features.positions.keys() == set(range(len(names))):
            return X
        return dict(zip(names, X.T, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.reset()


def encoders_for(schema: Schema) -> tuple[FeatureEncoder, LabelEncoder]:
    """Return encoders that give features, categories and labels the codes that they have in a schema."""
    features = FeatureEncoder()
    for name, values in zip(schema.features, schema.categories, strict=True):
        position = features.add_feature(name, values is not None)
        for value in values or ():
            features.add_category(position, value)
    return features, LabelEncoder(schema.classes)


def _first_features(encoder: FeatureEncoder, count: int) -> FeatureEncoder:
    """Return a copy of an encoder that has forgotten all but its first features."""
    state = encoder._state()
    del state["names"][count:], state["categories"][count:]
    return FeatureEncoder._from_state(state | {"undecided": [at for at in state["undecided"] if at < count]})
