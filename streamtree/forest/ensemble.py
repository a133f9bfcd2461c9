"""Random forests and extra trees, as scikit-learn estimators."""

import warnings
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._parameters import Allowed, check_parameters, number, one_of, whole
from streamtree._words import listed
from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.training import CRITERIA, Training, TreeSettings
from streamtree.forest.engine.trees import Trees
from streamtree.forest.inputs import TableReader, read_labels, read_weights
from streamtree.tree.frozen import FrozenModel, ModelKind
from streamtree.tree.validation import require

_NONE, _FLAG = one_of(None), one_of(True, False)
_FRACTION = number(lambda value: not isinstance(value, Integral) and 0 < value <= 1, "a fraction in (0, 1]")
_ALLOWED = {
    "n_estimators": whole(1),
    "criterion": one_of(*CRITERIA),
    "max_depth": whole(1) | _NONE,
    "min_samples_split": whole(2) | _FRACTION,
    "min_samples_leaf": whole(1) | _FRACTION,
    "min_weight_fraction_leaf": number(lambda value: 0 <= value <= 0.5, "a number from 0 to 0.5"),
    "max_features": whole(1) | _FRACTION | one_of("sqrt", "log2", None),
    "min_impurity_decrease": number(lambda value: value >= 0, "a number from 0"),
    "bootstrap": _FLAG,
    "oob_score": _FLAG | Allowed(callable, "a function of the true and the predicted labels"),
    "n_jobs": number(lambda value: isinstance(value, Integral) and value != 0, "a whole number but 0")
    | _NONE,
    "class_weight": one_of("balanced", "balanced_subsample", None)
    | Allowed(lambda value: isinstance(value, Mapping), "a dict from label to weight"),
    "max_samples": number(lambda value: 0 < value < np.inf, "a positive number") | _NONE,
    "voting": one_of("uniform", "oob"),
    "categorical_features": Allowed(lambda value: np.ndim(value) == 1, "a list of columns") | _NONE,
}
_OUT_OF_BAG = ("oob_score_", "oob_decision_function_", "oob_tree_scores_")


class _Forest(ClassifierMixin, BaseEstimator):
    _random_splits: ClassVar[bool]

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update((name, arguments[name]) for name in (*_ALLOWED, "random_state"))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest on an array, a sparse matrix, a data frame or an Arrow table."""
        settings = self._settings()
        reader = TableReader(self.categorical_features)
        X = reader.fit(X)
        classes, labels = read_labels(y, X.shape[0])
        weights = self._weigh(read_weights(sample_weight, len(labels)), labels, classes)
        if not (self.bootstrap or weights.all()):
            # Rows without weight would still move the bins' edges.
            X, labels, weights = (part[weights > 0] for part in (X, labels, weights))
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        binned = bin_rows(X, reader.categorical, self.n_jobs)
        training = Training(binned, labels, len(classes), settings, seed, weights)
        trees = training.grow(range(self.n_estimators), self.n_jobs)

        scores: dict[str, Any] = {}
        if self.oob_score or self.voting == "oob":
            trees, scores = self._judge(training, trees, X, classes)
        self._adopt(reader, classes, trees, scores)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows x `classes_`: the weighted mean of the class shares in the leaves that each row reaches."""
        rows = self._read(X)
        return self._trees.predict_proba(rows, self.n_jobs)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def apply(self, X: Any) -> np.ndarray:
        """Rows x trees: the number, within its tree, of the leaf that each row reaches."""
        rows = self._read(X)
        return self._trees.leaves(rows).T - self._trees.roots

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the impurity that the splits remove."""
        check_is_fitted(self)
        return self._trees.importances()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_trees")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._reader.read(X, type(self).__name__)

    def _settings(self) -> TreeSettings:
        check_parameters(vars(self), _ALLOWED)
        needs = {
            "oob_score": self.oob_score,
            "voting='oob'": self.voting == "oob",
            "max_samples": self.max_samples,
        }
        for option, is_set in needs.items():
            if is_set and not self.bootstrap:
                raise InputError(f"{option} needs bootstrap=True")
        return TreeSettings(
            random_splits=self._random_splits,
            balance_bags=self.bootstrap and self.class_weight == "balanced_subsample",
            **{
                field.name: vars(self)[field.name] for field in fields(TreeSettings) if field.name in _ALLOWED
            },
        )

    def _weigh(self, weights: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
        if self.class_weight is None or (self.class_weight == "balanced_subsample" and self.bootstrap):
            return weights
        if isinstance(self.class_weight, str):
            totals = np.bincount(labels, weights)
            by_class = np.divide(
                totals.sum() / np.count_nonzero(totals), totals, out=totals, where=totals > 0
            )
            return weights * by_class[labels]
        names = classes.tolist()
        # A fold may lack a class, so a stray key is a mistake only beside a class that has no weight.
        if (stray := [key for key in self.class_weight if key not in names]) and set(names) - set(
            self.class_weight
        ):
            raise InputError(f"class_weight names {listed(stray)}, but the classes are {listed(names)}")
        weights = weights * np.array([self.class_weight.get(name, 1.0) for name in names], np.float64)[labels]
        if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise InputError("class weights must be finite, not negative, and not zero for every row")
        return weights

    def _judge(
        self, training: Training, trees: Trees, X: Any, classes: np.ndarray
    ) -> tuple[Trees, dict[str, Any]]:
        """The trees with their vote weights, and the out-of-bag attributes."""
        found, labels = training.out_of_bag(trees, X, self.n_jobs), training.labels
        if self.voting == "oob" and (found.accuracy > 0).any():
            trees = replace(trees, weights=np.nan_to_num(found.accuracy, nan=np.nanmean(found.accuracy)))
            found = training.out_of_bag(trees, X, self.n_jobs)
        shares = found.shares(np.bincount(labels, training.bagging.weights))
        judged = found.votes.any(axis=1)
        if not judged.all():
            warnings.warn(
                f"{np.count_nonzero(~judged)} rows were never out of bag, and are left out of oob_score_. "
                "Their class vectors are the prior; more trees would mend that.",
                stacklevel=3,
            )
        metric = self.oob_score if callable(self.oob_score) else lambda true, said: (true == said).mean()
        score = (
            metric(classes[labels[judged]], classes[shares[judged].argmax(axis=1)])
            if judged.any()
            else np.nan
        )
        return trees, dict(zip(_OUT_OF_BAG, (float(score), shares, found.accuracy), strict=True))

    def _adopt(self, reader: TableReader, classes: np.ndarray, trees: Trees, scores: dict[str, Any]) -> None:
        for stale in (*_OUT_OF_BAG, "feature_names_in_"):
            self.__dict__.pop(stale, None)
        self._reader, self._trees = reader, trees
        self.classes_, self.n_classes_, self.n_features_in_ = classes, len(classes), reader.n_features
        if all(isinstance(name, str) for name in reader.names):
            self.feature_names_in_ = np.array(reader.names, object)
        self.__dict__.update((name, scores[name]) for name in _OUT_OF_BAG if name in scores)

    def _summary(self) -> dict[str, Any]:
        importances = self.feature_importances_
        top = np.argsort(-importances, kind="stable")[: min(5, np.count_nonzero(importances))]
        return {
            "features": self.n_features_in_,
            "trees": len(self._trees),
            "nodes": len(self._trees.nodes.child),
            "criterion": self.criterion,
            "top_features": [self._name_of(at) for at in top],
            **({"oob_score": self.oob_score_} if np.isfinite(getattr(self, "oob_score_", np.nan)) else {}),
        }

    def _freeze(self) -> FrozenModel:
        check_is_fitted(self)
        schema = self._reader.schema(self.classes_.tolist())
        named = replace(schema, features=tuple(map(self._name_of, range(self.n_features_in_))))
        return FrozenModel(
            ModelKind.FOREST, schema, self._trees.weights, partial(self._trees.freeze, schema=named)
        )

    def _name_of(self, feature: int) -> str:
        name = self._reader.names[feature]
        return name if isinstance(name, str) else f"x{name}"

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {
            "parameters": self.get_params(deep=False),
            "reader": self._reader,
            "classes": self.classes_,
            "trees": self._trees,
            "scores": {name: getattr(self, name) for name in _OUT_OF_BAG if hasattr(self, name)},
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        forest, reader, classes, trees = (
            cls(**state["parameters"]),
            state["reader"],
            state["classes"],
            state["trees"],
        )
        check_parameters(vars(forest), _ALLOWED)
        require(isinstance(reader, TableReader) and isinstance(trees, Trees), "a part is of the wrong kind")
        require(isinstance(classes, np.ndarray) and classes.shape == (trees.n_classes,), "the classes")
        require(reader.n_features == trees.n_features, "the number of features")
        forest._adopt(reader, classes, trees, state["scores"])
        return forest


class RandomForestClassifier(_Forest):
    """Breiman's random forest, grown on histograms. docs/reference/forest.md lists the parameters.

    >>> rows = [[31.0, "N"], [12.5, "SW"], [None, "SW"], [28.0, "N"]] * 5
    >>> forest = RandomForestClassifier(random_state=0).fit(rows, ["dry", "wet", "wet", "dry"] * 5)
    >>> forest.predict([[30.0, "N"], [None, "SW"]]).tolist()
    ['dry', 'wet']
    """

    _random_splits = False

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = "sqrt",
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        class_weight: Any = None,
        max_samples: float | None = None,
        voting: str = "uniform",
        categorical_features: Any = None,
    ) -> None:
        self._set_parameters(locals())


class ExtraTreesClassifier(_Forest):
    """Extremely randomised trees: each drawn feature is cut at random, and the best of those cuts is kept.

    With `max_features=1` the trees are completely random.

    >>> forest = ExtraTreesClassifier(max_features=1, random_state=0).fit([[0], [1], [8], [9]], [0, 0, 1, 1])
    >>> forest.predict([[0.5], [8.5]]).tolist()
    [0, 1]
    """

    _random_splits = True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = "sqrt",
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        class_weight: Any = None,
        max_samples: float | None = None,
        voting: str = "uniform",
        categorical_features: Any = None,
    ) -> None:
        self._set_parameters(locals())
