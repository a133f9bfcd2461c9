"""Checking an estimator's rows, labels and weights, and converting them for the engine."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import type_of_target

from streamtree._errors import InputError
from streamtree._words import listed
from streamtree.data.columns import named_columns
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Schema
from streamtree.data.spelling import UNSEEN
from streamtree.forest.engine.bins import RARE_BIN
from streamtree.forest.origins import Origins, as_float32, find_origins
from streamtree.tree.validation import require

_LARGEST = float(np.finfo(np.float32).max)


class TableReader:
    """Encodes arrays, frames, Arrow tables and sparse matrices as float32, in the same way at every call.

    `nominal` gives columns of numbers that stand for categories: their names or positions, or a mask.
    """

    def __init__(self, nominal: Any = None) -> None:
        self.nominal = nominal
        self.n_features = 0
        self.encoder: FeatureEncoder | None = None  # None for sparse input, whose columns may be millions
        self.origins: Origins = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle. Readers that were pickled by version 0.1 have no origins."""
        vars(self).update({"origins": {}} | state)

    @property
    def names(self) -> Sequence[Hashable]:
        """Each feature's name, or its position if it has none."""
        return range(self.n_features) if self.encoder is None else self.encoder.names

    @property
    def categories(self) -> Sequence[Sequence[Hashable] | None]:
        """For each feature, its categories in the order of their codes, or None if it is numeric."""
        return [None] * self.n_features if self.encoder is None else self.encoder.categories

    def schema(self, classes: Sequence[Hashable]) -> Schema:
        """Return the schema of the fitted columns and these classes."""
        categories = tuple(None if known is None else tuple(known) for known in self.categories)
        return Schema(tuple(self.names), categories, tuple(classes))

    @property
    def categorical(self) -> np.ndarray:
        """A mask of the categorical features."""
        return np.array([known is not None for known in self.categories], bool)

    def fit(self, X: Any) -> Any:
        """Learn the columns and their categories, and return X as a float32 matrix, dense or CSR."""
        if sparse.issparse(X):
            if self.nominal is not None:
                raise InputError("a sparse matrix cannot have categorical features")
            self.encoder = None
            matrix = _checked_sparse(X)
        else:
            encoder = FeatureEncoder(_nominal_names(self.nominal, X))
            matrix = _learn(encoder, X)
            self.encoder = _keep_commonest(encoder, matrix)
        for size, what in zip(matrix.shape, ("sample", "feature"), strict=True):
            if size == 0:
                raise InputError(
                    f"X has 0 {what}(s) (shape={matrix.shape}) while a minimum of 1 is required."
                )
        self.n_features = matrix.shape[1]
        self.origins = find_origins(matrix)
        return as_float32(matrix, self.origins)

    def read(self, X: Any, model: str = "the model") -> Any:
        """Encode new rows as the training rows were encoded. `model` names the caller in error messages."""
        is_matrix = (isinstance(X, np.ndarray) or sparse.issparse(X)) and X.ndim == 2
        if is_matrix and X.shape[1] != self.n_features:
            raise InputError(
                f"X has {X.shape[1]} features, but {model} is expecting {self.n_features} features as input"
            )
        if sparse.issparse(X):
            if self.encoder is not None and any(self.encoder.categories):
                raise InputError(f"{model} has categorical features, which a sparse matrix cannot hold")
            return as_float32(_checked_sparse(X), self.origins)
        encoder = self.encoder or _numeric_encoder(self.n_features)
        if not self.origins:
            return encoder.transform(X, np.float32)
        return as_float32(_checked_range(encoder.transform(X), encoder), self.origins)

    def _state(self) -> dict[str, Any]:
        return {
            "n_features": self.n_features,
            "encoder": self.encoder and self.encoder._state(),
            "origins": [list(pair) for pair in self.origins.items()],
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        reader = cls()
        reader.n_features = state["n_features"]
        require(isinstance(reader.n_features, int) and reader.n_features > 0, "the number of features")
        if state["encoder"] is not None:
            reader.encoder = FeatureEncoder._from_state(state["encoder"])
            require(len(reader.encoder.names) == reader.n_features, "the features' names")
        reader.origins = dict(state.get("origins", ()))
        for column, origin in reader.origins.items():
            require(type(column) is int and 0 <= column < reader.n_features, "the column of an origin")
            require(type(origin) is float and np.isfinite(origin), "a column's origin")
        return reader


class _CellTypeError(InputError, TypeError):
    """An `InputError` that is also the TypeError which scikit-learn expects for a cell such as a dict."""


def _learn(encoder: FeatureEncoder, X: Any) -> np.ndarray:
    """Fit the encoder, and return X in a float type that holds all its digits."""
    is_narrow = isinstance(X, np.ndarray) and np.can_cast(X.dtype, np.float32)
    try:
        return encoder.learn(X, np.float32) if is_narrow else _checked_range(encoder.learn(X), encoder)
    except InputError as error:
        if isinstance(error.__context__, TypeError):
            raise _CellTypeError(f"the X argument must be made of strings and numbers: {error}") from None
        raise


def _checked_range(matrix: np.ndarray, encoder: FeatureEncoder) -> np.ndarray:
    """Return the matrix, unless one of its numbers is too large for float32."""
    too_large = (matrix > _LARGEST) | (matrix < -_LARGEST)
    if too_large.any():
        row, column = np.argwhere(too_large)[0]
        raise InputError(
            f"row {row} (counting from 0), column {encoder.names[column]!r} holds {matrix[row, column]}, "
            "too large for float32"
        )
    return matrix


def _checked_sparse(X: Any) -> sparse.csr_array:
    """Return X as a CSR matrix whose values all fit float32, without a copy if it is one already."""
    if X.ndim != 2 or X.dtype.kind == "c":
        raise InputError(f"expected rows and columns of real numbers, not {X.dtype} of shape {X.shape}")
    X = X.tocsr()
    if (np.abs(X.data) > _LARGEST).any():
        raise InputError("X holds infinity, or a value too large for float32")
    return X


def _numeric_encoder(n_features: int) -> FeatureEncoder:
    """Return an encoder for unnamed numeric columns, for dense rows after a fit on sparse ones."""
    encoder = FeatureEncoder()
    for position in range(n_features):
        encoder.add_feature(position, categorical=False)
    return encoder


def _nominal_names(nominal: Any, X: Any) -> list[Hashable]:
    """Return the names of the columns of X that `nominal` selects."""
    if nominal is None:
        return []
    names = list(named_columns(X)[0])
    given = list(nominal)
    if given and all(isinstance(entry, bool | np.bool_) for entry in given):
        if len(given) != len(names):
            raise InputError(
                f"the mask of categorical features has {len(given)} entries for {len(names)} columns"
            )
        return [name for name, chosen in zip(names, given, strict=True) if chosen]
    known = dict(enumerate(names)) | {name: name for name in names}
    if unknown := [entry for entry in given if entry not in known]:
        raise InputError(f"these categorical features are not columns of X: {listed(unknown)}")
    return [known[entry] for entry in given]


def _keep_commonest(encoder: FeatureEncoder, matrix: np.ndarray) -> FeatureEncoder:
    """Return an encoder that knows only each column's 254 commonest categories, which get their own bins.

    The other categories become unseen, and `matrix` is recoded in place.
    """
    crowded = [at for at, known in enumerate(encoder.categories) if known and len(known) > RARE_BIN]
    if not crowded:
        return encoder
    state = encoder._state()
    for at in crowded:
        present = ~np.isnan(matrix[:, at])
        codes = matrix[present, at].astype(np.int64)
        known = state["categories"][at]
        commonest = np.argsort(-np.bincount(codes), kind="stable")[:RARE_BIN]
        recoded = np.full(len(known), UNSEEN)
        recoded[commonest] = np.arange(RARE_BIN)
        matrix[present, at] = recoded[codes]
        state["categories"][at] = [known[code] for code in commonest]
    return FeatureEncoder._from_state(state)


def has_column_names(X: Any) -> bool:
    """Return whether every column of X is named by a string."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return False
    first_rows = X[:1] if isinstance(X, list | tuple) else X
    return all(isinstance(name, str) for name in named_columns(first_rows)[0])


def read_labels(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's class code, which is its position among them."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None")
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, object)  # NumPy would turn the others into text
    labels = np.asarray(y)
    if labels.ndim != 1 and labels.shape[1:] != (1,):
        raise InputError(f"y should be a 1d array, one label a row, not an array of shape {labels.shape}")
    labels = column_or_1d(labels, warn=True) if labels.ndim == 2 else labels
    if len(labels) != n_rows:
        raise InputError(f"X has {n_rows} rows, but y has {len(labels)} labels")
    codes = LabelEncoder().learn(labels)
    # Codes count up in order of first appearance.
    first_rows = np.searchsorted(np.maximum.accumulate(codes), np.arange(codes.max() + 1))
    try:
        classes, positions = np.unique(labels[first_rows], return_inverse=True)
    except TypeError:
        raise InputError(f"the labels cannot be put in order: {listed(labels[first_rows])}") from None
    if classes.dtype == object and all(isinstance(label, Real | np.bool_) for label in classes):
        classes = np.array(classes.tolist())
    if classes.dtype.kind == "f" and not (
        np.isfinite(classes).all() and type_of_target(classes) != "continuous"
    ):
        raise InputError(
            f"Unknown label type: continuous. Labels must be classes, not {listed(classes.tolist())}"
        )
    return classes, positions[codes]


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return a weight for each row, checked to be finite, not negative and not all 0. None is all 1."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise InputError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample weights must be finite, and not negative")
    if not weights.any():
        raise InputError("sample weights must contain at least one non-zero number")
    return np.broadcast_to(weights, n_rows)


def apply_class_weight(
    class_weight: Any, weights: np.ndarray, labels: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return each row's weight times the weight of its class.

    `class_weight` is None, a dict by label, or "balanced", which gives each class the same total weight.
    """
    if class_weight is None:
        return weights
    if isinstance(class_weight, str):
        totals = np.bincount(labels, weights)
        mean_total = totals.sum() / np.count_nonzero(totals)
        by_class = np.divide(mean_total, totals, out=totals, where=totals > 0)
        return weights * by_class[labels]
    names = classes.tolist()
    # A fold may lack a class, so an unknown key is a mistake only if some class also has no weight.
    stray = [key for key in class_weight if key not in names]
    if stray and any(name not in class_weight for name in names):
        raise InputError(f"class_weight names {listed(stray)}, but the classes are {listed(names)}")
    weights = weights * np.array([class_weight.get(name, 1.0) for name in names], np.float64)[labels]
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise InputError("class weights must be finite, not negative, and not zero for every row")
    return weights
