"""The base of every estimator here: the three trees and the two forests.

An estimator is a shell around an `EncodedModel`, which checks rows and hands them to the kernels. The shell
holds river's arguments, keeps the model in step with them, and makes the model safe to share among threads.

A public class has two more bases. One gives its task (`StreamClassifier` or `StreamRegressor`), and the
other its structure (`HoeffdingTree` or `HoeffdingForest`).

Kernels run without the GIL, write to the trees' scratch space even to predict, and hold pointers into arrays
that a split replaces. So whatever touches `_model` must hold `_lock`. `learn_one` and `predict_one` take it
by hand, because a `with` statement would add a tenth to their time.
"""

import copy
import threading
from abc import abstractmethod
from collections.abc import Collection, Hashable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streamtree._errors import InputError
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.stream.drift.record import drifts_among
from streamtree.stream.encoded import EncodedModel
from streamtree.stream.growth.pruning import prune_to_fit
from streamtree.stream.growth.splits.importance import total_gains
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.layout import make_layout
from streamtree.stream.settings import Settings
from streamtree.tree.frozen import FrozenModel

# What the leaves have counted depends on these arguments, so they cannot change in a model that exists.
_FIXED = frozenset({"leaf_prediction", "nominal_attributes", "binary_split", "n_models"})


class StreamEstimator(base.Estimator):
    """A river estimator made of Hoeffding trees.

    Any number of threads may use one estimator. Their calls take turns, and each sees the whole of every
    call before it.
    """

    _settings_class: ClassVar[type[Settings]]
    _model: EncodedModel
    _lock: threading.RLock
    nominal_attributes: Collection[Hashable] | None
    seed: int | None

    def learn_one(self, x: dict[Any, Any], y: Any, *, w: float = 1.0) -> None:
        """Learn one row.

        Args:
            x: The features by name. A value is a number, a date or a category. None, NaN and an absent
                feature are missing values. New features and categories may come at any time.
            y: The label: any hashable value for a classifier, and a number for a regressor.
            w: The row's weight. A weight of 2 counts as two rows.

        Raises:
            ValueError: If a value cannot be learned. The model is then unchanged.
        """
        try:
            self._lock.acquire()
            self._model.learn_one(x, y, w)
        finally:
            self._lock.release()

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn a batch, with the same result as `learn_one` on each row in turn.

        Args:
            X: An array, a pandas or polars frame, an Arrow table, a dict of columns or a list of dicts.
            y: A label for each row.
            w: One weight for all rows, or one for each. By default it is 1.

        Raises:
            ValueError: If any row cannot be learned. None of the batch is learned then.
        """
        with self._lock:
            self._model.learn_batch(X, y, w)

    @property
    def drifts(self) -> list[int]:
        """For each concept drift that was detected, the number of rows that had been learned by then.

        A drift is detected when a tree replaces a subtree, or half of a forest's trees are replaced.
        Replacements within 2,000 rows count as one drift. A model that is not adaptive detects none.
        """
        with self._lock:
            return drifts_among([tree.swaps for tree in self._model.trees])

    @property
    def n_leaves(self) -> int:
        """The number of leaves. Like the other sizes, it leaves out alternative subtrees."""
        with self._lock:
            return sum(tree.n_leaves for tree in self._model.trees)

    @property
    def n_nodes(self) -> int:
        """The number of leaves and splits together."""
        return 2 * self.n_leaves - len(self._model.trees)

    @property
    def feature_importances(self) -> dict[Hashable, float]:
        """Each feature's share of the splits' gains, weighted by the rows that each split has parted."""
        with self._lock:
            names = list(self._model.features.names)
            gains = np.zeros(len(names))
            for tree in self._model.trees:
                for node, gain in total_gains(tree):
                    gains[tree.feature[node]] += gain
        return dict(zip(names, (gains / (gains.sum() or 1.0)).tolist(), strict=True))

    @property
    def _raw_memory_usage(self) -> int:
        """The bytes of the trees' arrays. river's own count would follow the kernels into all of Numba."""
        with self._lock:
            values = [value for tree in self._model.trees for value in vars(tree).values()]
        return sum(value.nbytes for value in values if isinstance(value, np.ndarray))

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """Return a new estimator with the same arguments.

        Args:
            new_params: Arguments to change.
            include_attributes: Whether to copy what has been learned. The changed arguments then apply
                from the next row on, and must be ones that `mutate` could change.

        Returns:
            An estimator that shares nothing with this one.
        """
        with self._lock:
            if not (
                include_attributes and any(tree.n_rows or tree.predictors.any() for tree in self._model.trees)
            ):
                return super().clone(new_params)
            arguments = super().clone(new_params)._get_params()
            twin = copy.deepcopy(self)
        for name in new_params or ():
            setattr(twin, name, arguments[name])
        return twin

    @abstractmethod
    def _tree_settings(self, arguments: dict[str, Any]) -> list[Settings]:
        """Check these arguments, and return the settings that they give to each tree."""

    @abstractmethod
    def _encoded(
        self, trees: list[GrowingTree], features: FeatureEncoder, labels: LabelEncoder
    ) -> EncodedModel:
        """Return a model of these trees that follows our arguments, and keeps what else ours has learned."""

    @abstractmethod
    def _freeze(self) -> FrozenModel:
        """Return a snapshot of all that the model predicts with."""

    def _plant(self) -> None:
        """Check the arguments, and start with trees that know nothing. This ends every `__init__`."""
        trees = [
            GrowingTree(make_layout(0, [], settings.linear, settings.task), settings)
            for settings in self._checked_settings(self._get_params())
        ]
        self._lock = threading.RLock()
        self._model = self._encoded(trees, FeatureEncoder(self.nominal_attributes), LabelEncoder())

    def _checked_settings(self, arguments: dict[str, Any]) -> list[Settings]:
        nominal = arguments.pop("nominal_attributes")
        if isinstance(nominal, str) or not isinstance(nominal, Collection | None):
            raise InputError(f"nominal_attributes must be a list of features, not {nominal!r}")
        if not isinstance(seed := arguments.pop("seed"), Integral | None):
            raise InputError(f"seed must be an integer or None, not {seed!r}")
        return self._tree_settings(arguments)

    def _stored_arguments(self) -> dict[str, Any]:
        nominal = None if self.nominal_attributes is None else list(self.nominal_attributes)
        return self._get_params() | {"nominal_attributes": nominal}

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(self._get_params()) - _FIXED

    def __setattr__(self, name: str, value: Any) -> None:
        # River's `mutate` only sets attributes, so this is where the trees hear of a new argument.
        if "_model" not in vars(self) or name not in self._get_params():
            super().__setattr__(name, value)
            return
        if name in _FIXED and value != getattr(self, name):
            raise InputError(
                f"{name} cannot change in a model that exists; clone({{{name!r}: ...}}) gives a blank one"
            )
        with self._lock:
            model = self._model
            all_settings = self._checked_settings(self._get_params() | {name: value})
            super().__setattr__(name, value)
            for tree, settings in zip(model.trees, all_settings, strict=True):
                tree.change_settings(settings)
                prune_to_fit(tree, tree.layout)
            self._model = self._encoded(model.trees, model.features, model.labels)

    def __getstate__(self) -> dict[str, Any]:
        # The model is copied here, since another thread may be learning by the time that it is pickled.
        with self._lock:
            state = vars(self) | {"_model": copy.deepcopy(self._model)}
        del state["_lock"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())
