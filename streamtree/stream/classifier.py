"""The methods of every classifier here, and the Hoeffding tree that predicts a class."""

from collections.abc import Collection, Hashable
from typing import Any, ClassVar

import numpy as np
from river import base

from streamtree._errors import InputError
from streamtree.data.encoding import LabelEncoder
from streamtree.data.rows import Rows
from streamtree.stream.class_weights import ClassWeight
from streamtree.stream.estimator import StreamEstimator
from streamtree.stream.frames import as_frame, as_series
from streamtree.stream.settings import Settings
from streamtree.stream.tree_estimator import HoeffdingTree


class StreamClassifier(StreamEstimator, base.MiniBatchClassifier):
    """A `StreamEstimator` that predicts a class."""

    _settings_class = Settings

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        """Predict one row's label.

        Args:
            x: The features by name. An unknown feature is ignored.
            **kwargs: Ignored; river's wrappers may pass some.

        Returns:
            The likeliest label, or None if nothing has been learned yet.
        """
        try:
            self._lock.acquire()
            code = self._model.predict_one(x)
            return self._model.labels.classes[code] if code >= 0 else None
        finally:
            self._lock.release()

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """Predict the probability of each label for one row.

        Args:
            x: The features by name. An unknown feature is ignored.
            **kwargs: Ignored; river's wrappers may pass some.

        Returns:
            A probability for each label that has been learned.
        """
        with self._lock:
            model = self._model
            labels = model.sorted_labels
            shares = np.empty((1, model.trees[0].layout.n_classes))
            if model.predict_one(x, shares) < 0:
                return {label: 1 / len(labels) for label in labels}
        [by_code] = shares.tolist()
        return {label: by_code[code] for label, code in labels.items()}

    def predict_many(self, X: Any) -> Any:
        """Predict each row's label.

        Args:
            X: A batch of rows, as for `learn_many`.

        Returns:
            An array of labels, or a series if `X` is a pandas frame.
        """
        with self._lock:
            return as_series(self._named(self._model.predict(self._model.encode(X))), X)

    def predict_proba_many(self, X: Any) -> Any:
        """Predict the probability of each label for each row.

        Args:
            X: A batch of rows, as for `learn_many`.

        Returns:
            An array with a column for each of `classes`, which are sorted as in scikit-learn. For a pandas
            or polars frame it is such a frame, whose columns are named by the labels.
        """
        with self._lock:
            matrix = self._model.encode(X)
            classes = self.classes
            shares = np.full((len(matrix), self._model.trees[0].layout.n_classes), 1 / max(len(classes), 1))
            self._model.predict(matrix, shares)
            return as_frame(shares.take(self._sorted_codes(), axis=1), classes, X)

    def prequential(self, X: Any, y: Any, w: Any = None) -> np.ndarray:
        """Predict each row and then learn it, in compiled code.

        Args:
            X: A batch of rows, as for `learn_many`.
            y: A label for each row.
            w: One weight for all rows, or one for each. By default it is 1.

        Returns:
            The predicted labels. The first row that a model ever meets gets None, which makes this an
            array of objects; for scikit-learn's scores, pass `predicted[1:].tolist()`.
        """
        with self._lock:
            return self._named(self._model.learn_batch(X, y, w))

    @property
    def classes(self) -> list[Hashable]:
        """The labels that have been learned, sorted. If they cannot be compared, they are as they came."""
        with self._lock:
            return list(self._model.sorted_labels)

    @property
    def _multiclass(self) -> bool:
        return True

    def _sorted_codes(self) -> list[int]:
        return list(self._model.sorted_labels.values())

    def _named(self, codes: np.ndarray) -> np.ndarray:
        """Return the labels of these codes, in an array of their own type if all have one numeric type."""
        classes = self._model.labels.classes
        kinds = set(map(type, classes))
        plain = len(kinds) == 1 and kinds <= {bool, int, float}
        if plain and codes.min(initial=0) >= 0:
            return np.array(classes).take(codes)
        # The code -1 takes the None at the end.
        return np.fromiter([*classes, None], object).take(codes)

    def _prequential_rows(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Predict each row and then learn it. Return places in `classes`, and the probabilities of those.

        A row that could not be predicted has the place -1, and probabilities of 0.
        """
        with self._lock:
            model = self._model
            labels = LabelEncoder(model.labels.classes)
            y = np.array([labels.add(label) for label in rows.schema.classes], np.int32)[rows.y]
            matrix = model.admit_batch(rows, labels)
            shares = np.zeros((len(y), model.trees[0].layout.n_classes))
            predicted = model.learn(matrix, y, np.ones(len(y)), shares)
            codes = self._sorted_codes()
        return np.append(np.argsort(codes), -1)[predicted], shares.take(codes, axis=1)


class HoeffdingTreeClassifier(HoeffdingTree, StreamClassifier):
    """A decision tree that learns from a stream, and splits a leaf once it has seen enough rows.

    Each time a leaf has gathered `grace_period` more weight, it finds every feature's best split. By the
    Hoeffding rule, it splits if the best feature leads the next by more than `sqrt(R^2 ln(1/delta) / 2n)`, or
    if that bound is below `tau`. Here `n` is the leaf's weight, and `R` is the range of a gain. By default,
    a leaf that predicts better than one linear model of all the rows splits sooner: as soon as its best gain
    is more than noise. A leaf that predicts worse splits later.

    Features may be numbers, categories or missing, and need no scaling. New features and labels may come at
    any time. A reading far from all the others, such as -999, counts as missing.

    Args:
        grace_period: The weight that a leaf gathers between attempts to split.
        max_depth: The most splits on the way to a leaf, or None for no limit.
        split_criterion: `"gini"`, or `"info_gain"`, which is river's default.
        delta: How much evidence a split needs: the smaller, the more. It is not the chance of a wrong
            split. Gini gains are scaled to a range of 1, so at one value this tree splits sooner than
            river's.
        tau: If given, the tree follows the Hoeffding rule alone. Once the bound is below this, the best
            features count as tied, and the leading one is taken. River's default is 0.05.
        leaf_prediction: `"mc"` for the majority class, `"nb"` for naive Bayes, `"nba"` for naive Bayes as
            far as it has proved right, `"linear"` for a linear discriminant, or `"auto"` for whichever of
            these has proved best in each leaf.
        nb_threshold: The weight that a leaf needs before it uses more than its majority class.
        nominal_attributes: The features whose numbers are categories. Text is categorical anyway.
        binary_split: Only True, since every split is binary. It is there for programs written for river.
        min_branch_fraction: The least share of a leaf's weight on each side of a split.
        max_share_to_split: A leaf whose commonest class has this share is not split.
        max_size: The MiB that leaves may take. At the limit the tree stops growing, and its leaves go on
            learning. If new labels or features then make leaves larger, the least useful splits are undone.
        seed: Chooses among equally good features. The tree is deterministic with None too.
        class_weight: How much each class matters to predictions and splits. It is a dict of labels and
            weights, in which other labels get 1, or `"balanced"`, which gives all classes the same total.

    Examples:
        >>> import numpy as np
        >>> X = np.random.default_rng(0).random((2000, 2))
        >>> tree = HoeffdingTreeClassifier(max_depth=1)
        >>> predicted = tree.prequential(X, np.where(X[:, 1] > 0.5, "high", "low"))
        >>> tree.predict_one({0: 0.3, 1: 0.9})
        'high'
        >>> print(tree.debug_one({0: 0.3, 1: 0.9}))
        1 > 0.5
        high: 100.0%, low: 0.0%
    """

    _adaptive: ClassVar[bool] = False

    def __init__(
        self,
        grace_period: int = 200,
        max_depth: int | None = None,
        split_criterion: str = "gini",
        delta: float = 1e-7,
        tau: float | None = None,
        leaf_prediction: str = "auto",
        nb_threshold: int = 0,
        nominal_attributes: Collection[Hashable] | None = None,
        *,
        binary_split: bool = True,
        min_branch_fraction: float = 0.01,
        max_share_to_split: float = 0.99,
        max_size: float = 100.0,
        seed: int | None = None,
        class_weight: ClassWeight = None,
    ) -> None:
        self.grace_period = grace_period
        self.max_depth = max_depth
        self.split_criterion = split_criterion
        self.delta = delta
        self.tau = tau
        self.leaf_prediction = leaf_prediction
        self.nb_threshold = nb_threshold
        self.nominal_attributes = nominal_attributes
        self.binary_split = binary_split
        self.min_branch_fraction = min_branch_fraction
        self.max_share_to_split = max_share_to_split
        self.max_size = max_size
        self.seed = seed
        self.class_weight = class_weight
        self._plant()

    def _tree_settings(self, arguments: dict[str, Any]) -> list[Settings]:
        if not arguments.pop("binary_split"):
            raise InputError("binary_split cannot be False: a categorical split parts the categories in two")
        return [Settings(**arguments, adaptive=self._adaptive)]

    def _describe_prediction(self, x: dict[Any, Any]) -> str:
        ranked = sorted(self.predict_proba_one(x).items(), key=lambda pair: -pair[1])
        return ", ".join(f"{label}: {share:.1%}" for label, share in ranked) or "no rows yet"
