"""What every estimator of this package does alike: checking parameters, reading tables, drawing a seed."""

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


class TableEstimator(BaseEstimator):
    """A scikit-learn estimator that takes arrays, sparse matrices, data frames and Arrow tables.

    It is fitted once it has adopted a reader, which then reads new rows as it read the training rows.
    """

    _allowed: ClassVar[dict[str, Allowed]]  # for each parameter to check, other than `n_jobs`
    feature_names_in_: np.ndarray
    n_jobs: int | None

    def _check_parameters(self) -> None:
        check_parameters(vars(self), {**self._allowed, "n_jobs": N_JOBS})

    def _draw_seed(self) -> int:
        """The one number that a fit takes from `random_state`."""
        return int(check_random_state(vars(self)["random_state"]).randint(2**31 - 1))

    def _adopt_reader(self, reader: TableReader) -> None:
        """The last step of a fit."""
        self._reader = reader
        self.n_features_in_ = reader.n_features
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in reader.names):
            self.feature_names_in_ = np.array(reader.names, object)

    def _read(self, X: Any) -> Any:
        """New rows as a float32 matrix, dense or CSR."""
        # scikit-learn's check would be much of the time that one row takes, so it only words the error.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        rows = self._reader.read(X, type(self).__name__)
        self._warn_if_matched_by_position(X)
        return rows

    def _warn_if_matched_by_position(self, X: Any) -> None:
        """Warn if only one of X and the training rows has names, in scikit-learn's words."""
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
        """The features' names: `given`, checked as `get_feature_names_out` must, or else their own."""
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
        """Each row's likeliest class. A tie goes to the first in `classes_`."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
