"""The base classes of this package's estimators, which check parameters, read tables and draw a seed."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._parameters import N_JOBS, NONE, Allowed, check_parameters, instance_of
from streamtree.forest.inputs import TableReader, has_column_names

COLUMNS = Allowed(lambda value: np.ndim(value) == 1, "a list of columns") | NONE
WEIGHT_BY_LABEL = instance_of(Mapping, "a dict from label to weight")


def draw_seed(random_state: Any) -> int:
    """Draw from `random_state` the one integer that seeds everything in a fit."""
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError as error:
        raise InputError(f"random_state is not usable: {error}") from None


class TableEstimator(BaseEstimator):
    """A scikit-learn estimator that takes arrays, sparse matrices, data frames and Arrow tables.

    It counts as fitted once it has a `TableReader`, which encodes new rows as it did the training rows.
    """

    _allowed: ClassVar[dict[str, Allowed]]  # the valid values of each parameter, other than `n_jobs`
    feature_names_in_: np.ndarray
    n_jobs: int | None

    def _check_parameters(self) -> None:
        check_parameters(vars(self), {**self._allowed, "n_jobs": N_JOBS})

    def _adopt_reader(self, reader: TableReader) -> None:
        """Keep the reader, and set the attributes that describe the input. This is the last step of a fit."""
        self._reader = reader
        self.n_features_in_ = reader.n_features
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in reader.names):
            self.feature_names_in_ = np.array(reader.names, object)

    def _read(self, X: Any) -> Any:
        """Encode new rows as a float32 matrix, dense or CSR."""
        # scikit-learn's check is slow beside predicting one row, so it is called only to raise its error.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        rows = self._reader.read(X, type(self).__name__)
        self._warn_if_matched_by_position(X)
        return rows

    def _warn_if_matched_by_position(self, X: Any) -> None:
        """Give scikit-learn's warning if either X or the training rows had column names, but not both."""
        model = type(self).__name__
        was_named = hasattr(self, "feature_names_in_")
        if has_column_names(X) == was_named:
            return
        if was_named:
            message = f"X does not have valid feature names, but {model} was fitted with feature names"
        else:
            message = f"X has feature names, but {model} was fitted without feature names"
        warnings.warn(message, UserWarning, stacklevel=4)

    def _input_names(self, given: Any = None) -> list[str]:
        """Return the features' names. Names that are `given` are checked against those seen in `fit`."""
        own = [name if isinstance(name, str) else f"x{name}" for name in self._reader.names]
        if given is None:
            return own
        if len(given) != len(own):
            raise InputError(f"input_features should have length equal to number of features ({len(own)})")
        if hasattr(self, "feature_names_in_") and list(given) != own:
            raise InputError("input_features is not equal to feature_names_in_")
        return list(given)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_reader")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags


class TableClassifier(ClassifierMixin, TableEstimator):
    """A table estimator that has `classes_` and `predict_proba`."""

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each row. A tie goes to the first in `classes_`.

        Args:
            X: Rows with the columns that the model was fitted on. Named columns are matched by name.

        Returns:
            An array with a label for each row.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
