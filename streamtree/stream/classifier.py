"""The Hoeffding tree as a river classifier."""

import copy
import math
import sys
from collections.abc import Hashable, Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from river import base

from streamtree._errors import InputError
from streamtree.data.columns import is_missing
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Rows, Schema
from streamtree.stream.dicts import DictReader, extend
from streamtree.stream.growing import NO_PROBABILITIES, GrowingTree
from streamtree.stream.layout import make_layout
from streamtree.stream.learner import attend, duties_of, predict_then_learn, try_split
from streamtree.stream.merging import adopt_features, merge_leaves, named_structure
from streamtree.stream.passes import learn_rows, predict_rows
from streamtree.stream.relayout import Relayout
from streamtree.stream.settings import Settings
from streamtree.stream.splitting import tie_ranks
from streamtree.tree.view import TreeView


class HoeffdingTreeClassifier(base.MiniBatchClassifier):
    """A decision tree that learns from a stream, and splits when the Hoeffding bound allows.

    Parameters
    ----------
    grace_period
        The weight that a leaf gathers between attempts to split.
    max_depth
        The most splits on the way to a leaf, or None.
    split_criterion
        "gini" or "info_gain".
    delta
        The bound's chance of choosing the wrong feature.
    tau
        Two features whose gains are closer than this are tied, and the better one is taken.
    leaf_prediction
        "mc" (majority class), "nb" (naive Bayes) or "nba" (naive Bayes, as far as it has proved right).
    nb_threshold
        The weight that a leaf needs before it uses naive Bayes.
    nominal_attributes
        Features whose numbers are categories. Text is categorical without being named here.
    min_branch_fraction
        The least share of a leaf's weight on each side of a split.
    max_share_to_split
        A leaf whose commonest class has this share is not split.
    max_size
        The MiB that leaves may take. At the limit the tree stops growing, and its leaves go on learning.
    seed
        Chooses among equally good features. The tree is deterministic with None too.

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

    def __init__(
        self,
        grace_period: int = 200,
        max_depth: int | None = None,
        split_criterion: str = "gini",
        delta: float = 1e-7,
        tau: float = 0.05,
        leaf_prediction: str = "nba",
        nb_threshold: int = 0,
        nominal_attributes: Sequence[Hashable] | None = None,
        *,
        min_branch_fraction: float = 0.01,
        max_share_to_split: float = 0.99,
        max_size: float = 100.0,
        seed: int | None = None,
    ) -> None:
        self.grace_period = grace_period
        self.max_depth = max_depth
        self.split_criterion = split_criterion
        self.delta = delta
        self.tau = tau
        self.leaf_prediction = leaf_prediction
        self.nb_threshold = nb_threshold
        self.nominal_attributes = nominal_attributes
        self.min_branch_fraction = min_branch_fraction
        self.max_share_to_split = max_share_to_split
        self.max_size = max_size
        self.seed = seed
        self._features, self._labels = FeatureEncoder(nominal_attributes), LabelEncoder()
        self._tree = GrowingTree(make_layout(0, []), self._settings())
        self._fit_layout()

    def learn_one(self, x: dict[Any, Any], y: Hashable, *, w: float = 1.0) -> None:
        if not 0 <= w < math.inf:
            raise InputError(f"a sample weight must be finite and not negative, not {w!r}")
        label = self._labels.codes.get(y)
        if not self._dicts.read(x) or label is None:
            if is_missing(y):
                raise InputError("the row has no label")
            label = self._labels.add(y)
            extend(self._features, x)
            self._fit_layout()
            self._dicts.read(x)
        tree = self._tree
        self._label[0], self._weight[0] = label, w
        row = self._dicts.matrix
        _, waiting = learn_rows(
            tree.reader, tree.writer, row, self._label, self._weight, self._code, self._duties
        )
        if waiting:
            attend(tree, waiting, self._tie_ranks)

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> Any:
        self._dicts.read(x)
        predict_rows(self._tree.reader, self._dicts.matrix, self._code, NO_PROBABILITIES)
        code = self._code.item()
        return self._labels.classes[code] if code >= 0 else None

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        self._dicts.read(x)
        probabilities = self._probabilities(self._dicts.matrix)
        return dict(zip(self._labels.classes, probabilities[0].tolist(), strict=False))

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn an array, a data frame or an Arrow table, just as `learn_one` would row by row."""
        self._run(X, y, w)

    def prequential(self, X: Any, y: Any, w: Any = None) -> np.ndarray:
        """Predict each row and then learn it. The first row of all has no prediction, and gets None."""
        return self._named(self._run(X, y, w))

    def predict_many(self, X: Any) -> Any:
        """An array of labels, or a series for a pandas frame."""
        labels = self._named(self._tree.predict(self._features.transform(X, allow_absent=True)))
        pandas = _pandas_of(X)
        return labels if pandas is None else pandas.Series(labels, X.index).infer_objects()

    def predict_proba_many(self, X: Any) -> Any:
        """An array with a column for each of `classes`, or a frame for a pandas frame."""
        shares = self._probabilities(self._features.transform(X, allow_absent=True))[:, : len(self.classes)]
        pandas = _pandas_of(X)
        if pandas is None:
            return shares
        return pandas.DataFrame(shares, X.index, pandas.Index(self.classes, tupleize_cols=False))

    def fork(self) -> Self:
        """A twin that predicts alike, has counted no rows and never splits, to learn apart and `merge`."""
        twin = copy.deepcopy(self)
        twin._tree.forget_counts()
        return twin

    def merge(self, other: "HoeffdingTreeClassifier") -> Self:
        """Add the rows that a tree of the same structure has counted in its leaves, and return this tree.

        Counts and bins come out the same in any order, and means and variances to about 1e-9 of their
        size. No leaf splits until it next learns a row, or until `grow`.
        """
        if not isinstance(other, HoeffdingTreeClassifier):
            raise InputError(f"only another Hoeffding tree can be merged, not a {type(other).__name__}")
        if named_structure(self._tree, self._features) != named_structure(other._tree, other._features):
            raise InputError(
                "the trees have different splits; use fork() to get trees that keep one structure"
            )
        if self.leaf_prediction != other.leaf_prediction:
            raise InputError("the trees have different kinds of leaves (leaf_prediction)")
        features, categories = adopt_features(self._features, other._features)
        classes = np.array([self._labels.add(label) for label in other.classes] or [0])
        self._fit_layout()
        move = Relayout(other._tree.layout, self._tree.layout, classes, features, categories)
        merge_leaves(self._tree, other._tree, move)
        return self

    def grow(self) -> None:
        """Try now to split every leaf that has gathered `grace_period` since its last attempt."""
        for leaf in self._tree.leaves():
            if self._tree.weight_until_check[leaf] <= 0:
                try_split(self._tree, leaf, self._tie_ranks)

    @property
    def classes(self) -> list[Hashable]:
        """The labels, in the order in which they first came."""
        return list(self._labels.classes)

    @property
    def n_leaves(self) -> int:
        return len(self._tree.leaves())

    @property
    def n_nodes(self) -> int:
        return 2 * self.n_leaves - 1

    @property
    def height(self) -> int:
        """The number of levels, which is 1 for a single leaf."""
        return int(self._tree.depth[self._tree.leaves()].max()) + 1

    @property
    def feature_importances(self) -> dict[Hashable, float]:
        """Each feature's share of the splits' gains, weighted by the rows that each split was decided on."""
        tree, names = self._tree, self._features.names
        branches = np.array([node for node in tree.walk() if not tree.is_leaf(node)], int)
        gains = np.bincount(tree.feature[branches], tree.importance[branches], len(names))
        return dict(zip(names, (gains / (gains.sum() or 1.0)).tolist(), strict=True))

    def to_rules(self, max_depth: int | None = None) -> str:
        """The tree as indented rules, with each leaf's commonest class."""
        return self._view().rules(max_depth)

    def to_graphviz(self, max_depth: int | None = None) -> str:
        """The tree in Graphviz's DOT language."""
        return self._view().graphviz(max_depth)

    def debug_one(self, x: dict[Any, Any]) -> str:
        """Explain a prediction: the conditions that the row meets, and then the probabilities."""
        ranked = sorted(self.predict_proba_one(x).items(), key=lambda pair: -pair[1])
        verdict = ", ".join(f"{label}: {share:.1%}" for label, share in ranked) or "no rows yet"
        return "\n".join([*self._view().path(self._dicts.matrix[0]), verdict])

    @property
    def _multiclass(self) -> bool:
        return True

    def _view(self) -> TreeView:
        tree, leaves = self._tree, self._tree.leaves()
        weights = np.zeros((len(tree.feature), tree.layout.n_classes))
        weights[leaves] = tree.predictors[tree.child[leaves], : tree.layout.n_classes]
        return TreeView(tree.nodes, weights, self._features.names, self._features.categories, self.classes)

    def _settings(self) -> Settings:
        names = [field.name for field in fields(Settings) if field.name != "adaptive"]
        return Settings(**{name: getattr(self, name) for name in names}, adaptive=self._adaptive)

    def _fit_layout(self) -> None:
        """Make room in the leaves for all that the encoders know."""
        old, new = self._tree.layout, make_layout(len(self._labels.classes), self._features.categories)
        if old.n_classes != new.n_classes or not np.array_equal(old.first_category, new.first_category):
            self._tree.relayout(Relayout.appending(old, new))
        self._tie_ranks = tie_ranks(self._features.names, self.seed)
        self._dicts, self._duties = DictReader(self._features), duties_of(self._tree)
        self._label, self._weight, self._code = np.zeros(1, np.int32), np.zeros(1), np.zeros(1, np.int32)

    def _run(self, X: Any, y: Any, w: Any) -> np.ndarray:
        labels = LabelEncoder(self._labels.classes)
        codes = labels.learn(y)
        weights = np.ones(len(codes)) if w is None else np.array(w, np.float64)
        if weights.shape != codes.shape or not ((weights >= 0) & (weights < np.inf)).all():
            raise InputError("sample weights must be one finite, non-negative number for each row")
        if len(X) != len(codes):
            raise InputError(f"there are {len(X):,} rows but {len(codes):,} labels")
        return self._run_encoded(self._features.learn(X), labels, codes, weights)

    def _run_encoded(
        self, X: np.ndarray, labels: LabelEncoder, y: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        self._labels = labels
        self._fit_layout()
        return predict_then_learn(self._tree, X, y, weights, self._tie_ranks)

    def _prequential_rows(self, rows: Rows) -> np.ndarray:
        """Test-then-train. The predictions are codes into `rows.schema.classes`, or -1."""
        X = self._features.learn(rows)
        codes = np.array([self._labels.add(label) for label in rows.schema.classes], np.int32)[rows.y]
        return self._recoded(self._run_encoded(X, self._labels, codes, np.ones(len(rows))), rows.schema)

    def _learn_rows(self, rows: Rows) -> None:
        self._prequential_rows(rows)

    def _predict_rows(self, rows: Rows) -> np.ndarray:
        return self._recoded(
            self._tree.predict(self._features.transform(rows, allow_absent=True)), rows.schema
        )

    def _recoded(self, codes: np.ndarray, schema: Schema) -> np.ndarray:
        theirs = LabelEncoder(schema.classes).codes
        return np.array([*(theirs.get(label, -1) for label in self.classes), -1], np.int32)[codes]

    def _named(self, codes: np.ndarray) -> np.ndarray:
        return np.fromiter([*self._labels.classes, None], object)[codes]

    def _probabilities(self, X: np.ndarray) -> np.ndarray:
        n_classes = self._tree.layout.n_classes
        probabilities = np.full((len(X), n_classes), 1 / n_classes)
        self._tree.predict(X, probabilities)
        return probabilities

    @classmethod
    def _around(cls, tree: GrowingTree, schema: Schema, seed: int | None) -> Self:
        """A classifier for a tree that was grown elsewhere, such as on a simulated node."""
        settings = {name: value for name, value in vars(tree.settings).items() if name != "adaptive"}
        model = cls(**settings, seed=seed)
        for name, values in zip(schema.features, schema.categories, strict=True):
            position = model._features.add_feature(name, values is not None)
            for value in values or ():
                model._features.add_category(position, value)
        model._labels, model._tree = LabelEncoder(schema.classes), tree
        model._fit_layout()
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_dicts"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._dicts = DictReader(self._features)


def _pandas_of(X: Any) -> Any:
    pandas = sys.modules.get("pandas")
    return pandas if pandas is not None and isinstance(X, pandas.DataFrame) else None
