"""A growing tree together with the names of its features, categories and labels.

Kernels check nothing, so this is where every row is encoded and the leaves are given room for it.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.columns import as_matrix, is_missing, named_columns
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Rows
from streamtree.stream.class_weights import named_factors
from streamtree.stream.dicts import DictReader, extend, plain
from streamtree.stream.growth.learner import full_mode, handle_pending, predict_then_learn
from streamtree.stream.growth.passes import ADAPT, COUNT, REFIT
from streamtree.stream.growth.pruning import prune_to_fit
from streamtree.stream.growth.splits.split_rule import tie_ranks
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree
from streamtree.stream.leaves.layout import category_room, count_categories, count_features, roomy_layout
from streamtree.stream.leaves.relayout import Relayout
from streamtree.stream.one_row import UNREAD, OneRow

MOST_LABELS = 1000
MOST_FEATURES = 100_000
MOST_LABELS_BY_FEATURES = 1_000_000
# Squares of sums of weights must not overflow.
MOST_WEIGHT = 1e50
BAD_WEIGHT = f"a sample weight must be a number from 0 to {MOST_WEIGHT:g}"
_LABELS_TO_PEEK_AT = 1000


class EncodedTree:
    """A `GrowingTree` that takes users' rows and labels, by keeping the encoders that give them codes.

    After every call the tree's layout has room for all that the encoders know.
    """

    tie_ranks: np.ndarray
    _n_ranked: int
    _one_row: OneRow | None

    def __init__(
        self, tree: GrowingTree, features: FeatureEncoder, labels: LabelEncoder, seed: int | None
    ) -> None:
        self.tree = tree
        self.features = features
        self.labels = labels
        self.seed = seed
        self.forked = False
        self._start()

    def learn_one(self, x: Mapping[Hashable, Any], y: Hashable, weight: float) -> None:
        """Learn a dict, which may bring a new label, features or categories."""
        try:
            label = self.labels.codes.get(y)
            weighable = 0.0 <= weight <= MOST_WEIGHT
        except TypeError:
            raise InputError(
                f"a label must be hashable and a weight a number, not {y!r} and {weight!r}"
            ) from None
        if not weighable:
            raise InputError(f"{BAD_WEIGHT}, not {weight!r}")
        if label is not None and self._learn_row(x, False, label, weight):
            return
        packed, known = self.dicts.read(x)
        if not known or label is None:
            packed, label = self._admit(x, y)
        self._learn_row(packed, True, label, weight)

    def predict_one(self, x: Mapping[Hashable, Any], probabilities: np.ndarray = NO_PROBABILITIES) -> Any:
        """A dict's class code or number, as `predict` gives them. Several threads may ask at once."""
        calls = self._one_row
        if calls is None or calls.arrays is not self.tree.prediction_arrays:
            calls = self._renew_one_row()
        if (answer := calls.predict(calls.pinned, x, False, probabilities)) != UNREAD:
            return answer
        packed, _ = self.dicts.read(x)
        return calls.predict(calls.pinned, packed, True, probabilities)

    def probabilities_of(self, x: Mapping[Hashable, Any]) -> dict[Any, float]:
        """Each label's probability for a dict. A leaf that knows no class gives all the same."""
        classes = self.labels.classes
        shares = np.empty((1, self.tree.layout.n_classes))
        if self.predict_one(x, shares) < 0:
            return {label: 1 / len(classes) for label in classes}
        return dict(zip(classes, shares.tolist()[0], strict=False))

    def learn_batch(self, X: Any, y: Any, w: Any) -> np.ndarray:
        """Test-then-train, which returns class codes. Input that is refused is not learned in part."""
        labels = LabelEncoder(self.labels.classes)
        codes = _label_codes(labels, y)
        n_rows = count_rows(X)
        if n_rows != len(codes):
            raise InputError(f"there are {n_rows:,} rows but {len(codes):,} labels")
        return self.learn_coded(X, labels, codes, checked_weights(w, n_rows))

    def learn_coded(self, X: Any, labels: LabelEncoder, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`learn_batch` for checked labels. `labels` extends our own encoder, and `y` holds its codes."""
        if not len(y):
            return y
        return self._learn_encoded(self._admit_batch(X, labels), y, weights)

    def learn_with_probabilities(
        self, X: Any, labels: LabelEncoder, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`learn_coded`, which also returns each prediction's probabilities: all 0 where there was none."""
        matrix = self._admit_batch(X, labels)
        shares = np.zeros((len(y), self.tree.layout.n_classes))
        predicted = self._learn_encoded(matrix, y, np.ones(len(y)), shares)
        return predicted, shares[:, : len(labels.classes)]

    def _admit_batch(self, X: Any, labels: LabelEncoder) -> np.ndarray:
        """Make room for what is new in some rows, and return them encoded."""
        check_limits(len(labels.classes), len(self.features.names))
        n_features = len(self.features.names)
        matrix = self.features.learn(self._by_name(X))
        self.adopt(labels, n_features)
        return matrix

    def encode(self, X: Any) -> np.ndarray:
        """Rows to predict. Columns may be absent, but not all: that is a mistake, and not missing data."""
        known = self.features.positions
        if isinstance(X, Rows) or not known:
            return self.features.transform(X, allow_absent=True)
        if (matrix := as_matrix(X)) is not None:
            return self.features.transform(matrix)
        lenient = isinstance(X, list | tuple) or not known.keys().isdisjoint(named_columns(X)[0])
        return self.features.transform(X, allow_absent=lenient)

    def predict(self, X: np.ndarray, probabilities: np.ndarray = NO_PROBABILITIES) -> np.ndarray:
        """As `GrowingTree.predict`."""
        return self.tree.predict(X, probabilities)

    def probabilities(self, X: np.ndarray) -> np.ndarray:
        """A row of probabilities for each encoded row, with a column for each label."""
        n_classes = len(self.labels.classes)
        shares = np.full((len(X), self.tree.layout.n_classes), 1 / max(n_classes, 1))
        self.predict(X, shares)
        return shares[:, :n_classes]

    def adopt(
        self, labels: LabelEncoder, n_features_before: int, changed: Iterable[int] | None = None
    ) -> None:
        """Take on new labels, and what the feature encoder has just learned, unless that is too much."""
        try:
            check_limits(len(labels.classes), len(self.features.names))
            self.labels = labels
        except InputError:
            self.features = _first_features(self.features, n_features_before)
            self._start()
            raise
        self._make_room(range(len(self.features.names)) if changed is None else changed)

    def weigh_classes(self) -> None:
        """Give the tree the factors that `class_weight` names. Balancing ones it finds for itself."""
        class_weight = self.tree.settings.class_weight
        if not isinstance(class_weight, str):
            self.tree.set_class_factors(named_factors(class_weight or {}, self.labels.classes))

    def hold_structure(self) -> None:
        """Learn in the leaves only, as a fork does."""
        self.forked = True
        self._start()

    def _learn_row(self, row: Any, is_packed: bool, target: float, weight: float) -> bool:
        """Learn a dict or its packed floats, and say so. A dict that is not plain is left unlearned."""
        tree = self.tree
        calls = self._one_row
        if calls is None or calls.arrays is not tree.prediction_arrays:
            calls = self._renew_one_row()
        n_pending = calls.learn(calls.pinned, row, is_packed, target, weight)
        if n_pending == UNREAD:
            return False
        tree.n_rows += 1
        if n_pending:
            handle_pending(tree, n_pending, self.tie_ranks)
        return True

    def _renew_one_row(self) -> OneRow:
        self._one_row = calls = OneRow(self.tree, self.features, self.tie_ranks, self.mode)
        return calls

    def _learn_encoded(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, shares: np.ndarray = NO_PROBABILITIES
    ) -> np.ndarray:
        return predict_then_learn(self.tree, X, y, weights, self.tie_ranks, self.mode, shares)

    def _admit(self, x: Mapping[Hashable, Any], y: Hashable) -> tuple[bytes, int]:
        """Make room for what is new in a row, and return it encoded."""
        if is_missing(y):
            raise InputError("the row has no label")
        labels = self.labels if y in self.labels.codes else LabelEncoder([*self.labels.classes, plain(y)])
        n_features = len(self.features.names)
        self.adopt(labels, n_features, extend(self.features, x))
        packed, _ = self.dicts.read(x)
        return packed, labels.add(y)

    def _by_name(self, X: Any) -> Any:
        """An array's columns are the features in order, even if those were first given with names."""
        names = self.features.names
        if not isinstance(X, np.ndarray) or X.ndim != 2 or names == list(range(len(names))):
            return X
        if X.shape[1] != len(names):
            raise InputError(f"X has {X.shape[1]} unnamed columns, but the tree has {len(names)} features")
        if self.features.positions.keys() == set(range(len(names))):
            return X
        return dict(zip(names, X.T, strict=True))

    def _make_room(self, changed: Iterable[int]) -> None:
        """Fit the tree to the encoders. Only the features in `changed` can have new categories."""
        tree = self.tree
        categories = self.features.categories
        if (
            len(self.labels.classes) > tree.layout.n_classes
            or len(categories) > count_features(tree.layout)
            or any(category_room(categories[at]) != count_categories(tree.layout, at) for at in changed)
        ):
            layout = roomy_layout(
                len(self.labels.classes), categories, tree.layout.linear, tree.layout.regression
            )
            prune_to_fit(tree, layout)
            tree.relayout(Relayout.appending(tree.layout, layout))
        self.weigh_classes()
        self._rank_new_features()
        self.dicts = DictReader(self.features)
        self._one_row = None

    def _rank_new_features(self) -> None:
        names = self.features.names
        ranks = np.zeros(count_features(self.tree.layout), np.int64)
        ranks[: self._n_ranked] = self.tie_ranks[: self._n_ranked]
        ranks[self._n_ranked : len(names)] = tie_ranks(names[self._n_ranked :], self.seed)
        self.tie_ranks = ranks
        self._n_ranked = len(names)

    def _start(self) -> None:
        """Set up all that is derived, and so is not pickled."""
        self.mode = COUNT | ADAPT | REFIT if self.forked else full_mode(self.tree)
        self.tie_ranks = np.zeros(0, np.int64)
        self._n_ranked = 0
        self._make_room(range(len(self.features.names)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("tree", "features", "labels", "seed", "forked")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()


def check_limits(n_labels: int, n_features: int) -> None:
    """Refuse a schema whose leaves would be unreasonably large."""
    if n_labels > MOST_LABELS:
        raise InputError(
            f"a tree takes at most {MOST_LABELS:,} distinct labels, and there are {n_labels:,}; "
            "if the label is a quantity, cut it into classes"
        )
    if n_features > MOST_FEATURES or n_labels * n_features > MOST_LABELS_BY_FEATURES:
        raise InputError(
            f"{n_features:,} features with {n_labels:,} labels are too many: a tree takes at most "
            f"{MOST_FEATURES:,} features, and {MOST_LABELS_BY_FEATURES:,} features times labels"
        )


def count_rows(X: Any) -> int:
    """The rows in a batch of any kind."""
    # A sparse matrix has no length, and `named_columns` refuses it by name.
    has_length = hasattr(X, "__len__") and not (isinstance(X, Mapping) or hasattr(X, "toarray"))
    return len(X) if has_length else named_columns(X)[1]


def _label_codes(labels: LabelEncoder, y: Any) -> np.ndarray:
    """Teach the encoder these labels, and return their codes.

    A long array of small integers is looked up in a table, if its start shows them all.
    """
    integers = type(y) is np.ndarray and y.dtype.kind in "iu" and y.ndim == 1
    if integers and len(y) > _LABELS_TO_PEEK_AT and y.min() >= 0 and (top := int(y.max())) < MOST_LABELS:
        labels.learn(y[:_LABELS_TO_PEEK_AT])
        codes = np.array([labels.codes.get(label, -1) for label in range(top + 1)], np.int32)[y]
        if codes.min() >= 0:
            return codes
    return labels.learn(y)


def checked_weights(w: Any, n_rows: int) -> np.ndarray:
    """A weight for each row, from None, one number or a sequence."""
    if w is None:
        return np.ones(n_rows)
    try:
        weights = np.broadcast_to(np.asarray(w, np.float64), n_rows).copy()
    except (TypeError, ValueError):
        raise InputError(
            f"the sample weights must be one number, or one for each of {n_rows:,} rows"
        ) from None
    fit = (weights >= 0) & (weights <= MOST_WEIGHT)
    if not fit.all():
        raise InputError(
            f"{BAD_WEIGHT}, but row {fit.argmin()} (counting from 0) has {weights[fit.argmin()]}"
        )
    return weights


def _first_features(encoder: FeatureEncoder, count: int) -> FeatureEncoder:
    """A copy of an encoder that has forgotten all but its first features."""
    state = encoder._state()
    del state["names"][count:], state["categories"][count:]
    return FeatureEncoder._from_state(state | {"undecided": [at for at in state["undecided"] if at < count]})
