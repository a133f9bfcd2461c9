"""The Hoeffding tree as a river classifier."""

import warnings
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
from river import base

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Rows, Schema
from streamtree.stream.class_weights import ClassWeight
from streamtree.stream.encoded_tree import EncodedTree
from streamtree.stream.estimator import HoeffdingTree, check_arguments, pandas_of
from streamtree.stream.freezing import freeze_tree
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import make_layout
from streamtree.stream.settings import SETTING_NAMES, Settings
from streamtree.tree.frozen import FrozenModel


class StreamClassifier(base.MiniBatchClassifier):
    """How a tree and a forest alike take rows, and give labels."""

    _model: EncodedTree

    def learn_one(self, x: dict[Any, Any], y: Hashable, *, w: float = 1.0) -> None:
        """Learn one row, a dict of features, with the label `y` and the weight `w`."""
        self._model.learn_one(x, y, w)

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """The probability of each label that has been met."""
        return self._model.probabilities_of(x)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn an array, a data frame or an Arrow table, just as `learn_one` would row by row."""
        self._model.learn_batch(X, y, w)

    def prequential(self, X: Any, y: Any, w: Any = None) -> np.ndarray:
        """Predict each row and then learn it. The first row of all has no prediction, and gets None.

        That None makes it an array of objects. For scikit-learn's scores, pass `predicted[1:].tolist()`.
        """
        return self._named(self._model.learn_batch(X, y, w))

    def predict_many(self, X: Any) -> Any:
        """An array of labels, or a series for a pandas frame."""
        labels = self._named(self._model.predict(self._model.encode(X)))
        pandas = pandas_of(X)
        return labels if pandas is None else pandas.Series(labels, X.index)

    def predict_proba_many(self, X: Any) -> Any:
        """A column for each of `classes`, which are in the order in which they first came, and not sorted.

        A pandas frame gets a frame, with the labels as its columns. Other input gets an array, and a warning
        if its columns are not in the sorted order that scikit-learn's scores assume.
        """
        shares = self._model.probabilities(self._model.encode(X))
        pandas = pandas_of(X)
        if pandas is None:
            _warn_unless_sorted(self.classes)
            return shares
        return pandas.DataFrame(shares, X.index, pandas.Index(self.classes, tupleize_cols=False))

    @property
    def classes(self) -> list[Hashable]:
        """The labels, in the order in which they first came."""
        return list(self._model.labels.classes)

    @property
    def _multiclass(self) -> bool:
        return True

    def _named(self, codes: np.ndarray) -> np.ndarray:
        """Labels in an array of their own type if they share a plain one, and otherwise as objects."""
        classes = self._model.labels.classes
        kinds = set(map(type, classes))
        plain = len(kinds) == 1 and kinds <= {bool, int, float}
        if plain and codes.min(initial=0) >= 0:
            return np.array(classes).take(codes)
        # The code -1 takes the None at the end.
        return np.fromiter([*classes, None], object).take(codes)

    def _prequential_rows(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Test-then-train. It returns codes into `classes` or -1, and the probabilities of `classes`."""
        labels = LabelEncoder(self.classes)
        codes = np.array([labels.add(label) for label in rows.schema.classes], np.int32)[rows.y]
        return self._model.learn_with_probabilities(rows, labels, codes)


class HoeffdingTreeClassifier(HoeffdingTree, StreamClassifier):
    """A decision tree that learns from a stream, and splits when the Hoeffding bound allows.

    Each time a leaf has gathered `grace_period` more weight, it finds every feature's best split. It splits
    if the best feature leads the next by more than sqrt(R^2 ln(1/delta) / 2n), or if that bound is below
    `tau`. Here n is the leaf's weight, and R the range of a gain.

    Features may be numbers, categories or missing, and new features and labels may come at any time.

    Parameters
    ----------
    grace_period
        The weight that a leaf gathers between attempts to split.
    max_depth
        The most splits on the way to a leaf, or None.
    split_criterion
        "gini" or "info_gain".
    delta
        How much evidence a split needs: the smaller, the more. It is a setting, and not the chance of a
        wrong split. The Gini gain is scaled, so a value does not mean what it does in river.
    tau
        Once the bound is below this, the best features count as tied, and the leading one is taken.
    leaf_prediction
        "mc" (majority class), "nb" (naive Bayes), "nba" (naive Bayes, as far as it has proved right),
        "linear" (a linear discriminant), or "auto": whichever of these has proved best in that leaf.
    nb_threshold
        The weight that a leaf needs before it uses more than its majority class.
    nominal_attributes
        Features whose numbers are categories. Text is categorical without being named here.
    binary_split
        Every split is binary, so river's argument is accepted only as True.
    min_branch_fraction
        The least share of a leaf's weight on each side of a split.
    max_share_to_split
        A leaf whose commonest class has this share is not split.
    max_size
        The MiB that leaves may take. At the limit the tree stops growing, and its leaves go on learning.
    seed
        Chooses among equally good features. The tree is deterministic with None too.
    class_weight
        How much each class matters to predictions and splits: a dict of labels and weights, in which others
        get 1, or "balanced", which makes all classes weigh the same in total. Use it for a rare class.

    Examples
    --------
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

    _adaptive = False
    _setting_names = SETTING_NAMES

    def __init__(
        self,
        grace_period: int = 200,
        max_depth: int | None = None,
        split_criterion: str = "gini",
        delta: float = 1e-7,
        tau: float = 0.05,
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
        if not binary_split:
            raise InputError("binary_split cannot be False: a categorical split parts the categories in two")
        check_arguments(nominal_attributes, seed)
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
        settings = self._settings()
        tree = GrowingTree(make_layout(0, [], settings.linear), settings)
        self._model = EncodedTree(tree, FeatureEncoder(nominal_attributes), LabelEncoder(), seed)

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        """The likeliest label for a row, or None if nothing has been learned yet."""
        model = self._model
        code = model.predict_one(x)
        return model.labels.classes[code] if code >= 0 else None

    def debug_one(self, x: dict[Any, Any]) -> str:
        """Explain a prediction: the conditions that the row meets, and then the probabilities."""
        ranked = sorted(self._model.probabilities_of(x).items(), key=lambda pair: -pair[1])
        verdict = ", ".join(f"{label}: {share:.1%}" for label, share in ranked) or "no rows yet"
        return "\n".join([*self._trace(x), verdict])

    def _freeze(self) -> FrozenModel:
        return freeze_tree(self._tree, Schema.of(self._features, self.classes))

    def _settings(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in SETTING_NAMES}, adaptive=self._adaptive)


def _warn_unless_sorted(classes: list[Any]) -> None:
    try:
        is_sorted = classes == sorted(classes)
    except TypeError:
        return  # these labels have no order that a caller could assume
    if not is_sorted:
        warnings.warn(
            f"the columns of predict_proba_many follow `classes` ({listed(classes)}), which are not sorted; "
            "to sort them, take [:, np.argsort(tree.classes)]",
            stacklevel=3,
        )
