"""Random forests and extra trees, as scikit-learn estimators.

A fit encodes the table as float32 (`inputs`), bins each feature into at most 255 values, and grows every tree
from histograms of those bins (`engine`). A tree depends only on the seed and on its own number, so threads
and warm starts do not change the forest.
"""

import sys
import warnings
from dataclasses import fields, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._parameters import FLAG, NONE, Allowed, number, one_of, whole
from streamtree._words import listed
from streamtree.data.encoding import LabelEncoder
from streamtree.forest.base import COLUMNS, WEIGHT_BY_LABEL, TableClassifier, draw_seed
from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.training import CRITERIA, Training, TreeSettings
from streamtree.forest.engine.trees import Trees
from streamtree.forest.inputs import TableReader, apply_class_weight, read_labels, read_weights
from streamtree.forest.origins import in_input_units
from streamtree.forest.out_of_bag import OUT_OF_BAG_ATTRIBUTES, Bags, score_out_of_bag
from streamtree.tree.frozen import FrozenModel, ModelKind
from streamtree.tree.validation import require

_FRACTION = number(lambda value: not isinstance(value, Integral) and 0 < value <= 1, "a fraction in (0, 1]")
_ALLOWED = {
    "n_estimators": whole(1),
    "criterion": one_of(*CRITERIA),
    "max_depth": whole(1) | NONE,
    "min_samples_split": whole(2) | _FRACTION,
    "min_samples_leaf": whole(1) | _FRACTION,
    "min_weight_fraction_leaf": number(lambda value: 0 <= value <= 0.5, "a number from 0 to 0.5"),
    "max_features": whole(1) | _FRACTION | one_of("sqrt", "log2", None),
    "max_leaf_nodes": whole(2) | NONE,
    "min_impurity_decrease": number(lambda value: value >= 0, "a number from 0"),
    "bootstrap": FLAG,
    "oob_score": FLAG | Allowed(callable, "a function of the true and the predicted labels"),
    "class_weight": one_of("balanced", "balanced_subsample", None) | WEIGHT_BY_LABEL,
    "max_samples": number(lambda value: 0 < value < np.inf, "a positive number") | NONE,
    "voting": one_of("uniform", "oob"),
    "categorical_features": COLUMNS,
    "verbose": whole(0) | FLAG,
    "warm_start": FLAG,
}


class _Forest(TableClassifier):
    """The code of both forests, which differ only in their defaults and in `_random_splits`."""

    _allowed = _ALLOWED
    _random_splits: ClassVar[bool]
    _trees: Trees
    _bags: Bags | None = None  # None if the trees come from different rows, or from a file of version 1
    classes_: np.ndarray

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments unchanged, as scikit-learn requires."""
        self.__dict__.update((name, arguments[name]) for name in (*_ALLOWED, "n_jobs", "random_state"))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest.

        Args:
            X: An array, a sparse matrix, a pandas or polars frame, an Arrow table or a list of rows. Columns
                of text are categorical, and NaN or None is a missing value.
            y: A label for each row, of any type that can be sorted.
            sample_weight: A weight for each row. A bootstrap draws rows in proportion to their weights;
                without one, rows count by their weights.

        Returns:
            The fitted forest.
        """
        settings = self._settings()
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        if is_warm:
            reader = self._reader
            classes = self.classes_
            X, labels = self._read_more(X, y)
        else:
            reader = TableReader(self.categorical_features)
            X = reader.fit(X)
            classes, labels = read_labels(y, X.shape[0])
        weights = read_weights(sample_weight, len(labels))
        if not settings.balance_bags:
            weights = apply_class_weight(self.class_weight, weights, labels, classes)
        if not (self.bootstrap or weights.all()):
            # Rows without weight would still move the bins' edges.
            X, labels, weights = (part[weights > 0] for part in (X, labels, weights))
        seed = self._bags.seed if is_warm and self._bags else draw_seed(vars(self)["random_state"])
        binned = bin_rows(X, reader.categorical, self.n_jobs, labels)
        training = Training(binned, labels, len(classes), settings, seed, weights)

        bags = Bags.of(training)
        bags_are_known = not is_warm or bags == self._bags
        needs_bags = self.oob_score or self.voting == "oob"
        if needs_bags and not bags_are_known:
            raise InputError(
                "with warm_start, scoring out of bag needs every tree to be from the same rows and weights"
            )
        trees = self._grow(training, self._trees if is_warm else None)
        scores: dict[str, Any] = {}
        if needs_bags:
            trees, scores = score_out_of_bag(
                training,
                trees,
                X,
                classes,
                metric=self.oob_score if callable(self.oob_score) else None,
                weigh_votes=self.voting == "oob",
                n_jobs=self.n_jobs,
            )
        self._bags = bags if bags_are_known else None
        self._adopt(reader, classes, trees, scores)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities: the weighted mean of the class shares in each row's leaves.

        Args:
            X: Rows with the columns that the model was fitted on. Named columns are matched by name.

        Returns:
            An array of rows x `classes_`.
        """
        rows = self._read(X)
        return self._trees.predict_proba(rows, self.n_jobs)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the logarithms of the class probabilities.

        Args:
            X: Rows with the columns that the model was fitted on. Named columns are matched by name.

        Returns:
            An array of rows x `classes_`, with -inf where a probability is 0.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def apply(self, X: Any) -> np.ndarray:
        """Find the leaf that each row reaches in each tree.

        Args:
            X: Rows with the columns that the model was fitted on. Named columns are matched by name.

        Returns:
            An array of rows x trees, which holds each leaf's node number within its tree.
        """
        rows = self._read(X)
        return self._trees.leaves(rows).T - self._trees.roots

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the impurity that the splits remove."""
        check_is_fitted(self)
        return self._trees.importances()

    def to_sklearn(self) -> Any:
        """Convert the forest to scikit-learn's own class, for tools such as SHAP and skl2onnx.

        A node's `n_node_samples` is its weight rounded up, and not a count of rows.

        Returns:
            A fitted scikit-learn forest with the same trees. If a column needs more digits than float32 has,
            as a Unix time may, it is a `Pipeline` of a scaler that shifts that column, and the forest.

        Raises:
            ValueError: If the forest has categorical features or weighted votes, which scikit-learn cannot
                express.

        Examples:
            >>> forest = RandomForestClassifier(random_state=0).fit([[0], [1], [8], [9]], list("aabb"))
            >>> forest.to_sklearn().predict([[7]]).tolist()
            ['b']
        """
        from streamtree.forest.conversion import sklearn_forest

        check_is_fitted(self)
        return sklearn_forest(
            self._trees, self._reader, self.classes_, self.get_params(), self._random_splits
        )

    def _settings(self) -> TreeSettings:
        """Check the parameters, and return them in the form that the engine takes."""
        self._check_parameters()
        needs = {
            "oob_score": self.oob_score,
            "voting='oob'": self.voting == "oob",
            "max_samples": self.max_samples,
        }
        for option, is_set in needs.items():
            if is_set and not self.bootstrap:
                raise InputError(f"{option} needs bootstrap=True")
        same_named = {
            field.name: vars(self)[field.name] for field in fields(TreeSettings) if field.name in _ALLOWED
        }
        return TreeSettings(
            random_splits=self._random_splits,
            balance_bags=self.bootstrap and self.class_weight == "balanced_subsample",
            **same_named,
        )

    def _read_more(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """Encode the rows and labels of a warm start as those of the first fit were."""
        if self.n_estimators < len(self._trees):
            raise InputError(
                f"with warm_start, n_estimators cannot fall from {len(self._trees)} to {self.n_estimators}"
            )
        rows = self._read(X)
        classes, labels = read_labels(y, rows.shape[0])
        codes = LabelEncoder(self.classes_.tolist()).transform(classes)
        if (codes < 0).any():
            raise InputError(
                f"warm_start cannot add classes, and y has {listed(classes[codes < 0].tolist())}"
            )
        return rows, codes[labels]

    def _grow(self, training: Training, earlier: Trees | None) -> Trees:
        """Return the earlier trees and enough new ones to make `n_estimators`, all with equal votes."""
        parts = [] if earlier is None else [replace(earlier, weights=np.ones(len(earlier)))]
        numbers = range(sum(map(len, parts)), self.n_estimators)

        def report(done: int) -> None:
            print(f"grew {numbers.start + done:,} of {numbers.stop:,} trees", file=sys.stderr, flush=True)

        if numbers:
            parts.append(training.grow(numbers, self.n_jobs, report if self.verbose else None))
        else:
            warnings.warn("warm_start grows no new trees unless n_estimators is raised", stacklevel=3)
        return Trees.join(parts)

    def _adopt(self, reader: TableReader, classes: np.ndarray, trees: Trees, scores: dict[str, Any]) -> None:
        """Set the fitted attributes from what was fitted or loaded, replacing any earlier fit."""
        for stale in OUT_OF_BAG_ATTRIBUTES:
            self.__dict__.pop(stale, None)
        self.__dict__.update((name, scores[name]) for name in OUT_OF_BAG_ATTRIBUTES if name in scores)
        self._trees = trees
        self.classes_ = classes
        self.n_classes_ = len(classes)
        self._adopt_reader(reader)

    def _summary(self) -> dict[str, Any]:
        importances = self.feature_importances_
        names = self._input_names()
        top = np.argsort(-importances, kind="stable")[: min(5, np.count_nonzero(importances))]
        return {
            "features": self.n_features_in_,
            "trees": len(self._trees),
            "nodes": len(self._trees.nodes.child),
            "criterion": self.criterion,
            "top_features": [names[at] for at in top],
            **({"oob_score": self.oob_score_} if np.isfinite(getattr(self, "oob_score_", np.nan)) else {}),
        }

    def _freeze(self) -> FrozenModel:
        check_is_fitted(self)
        schema = self._reader.schema(self.classes_.tolist())
        named = replace(schema, features=tuple(self._input_names()))
        trees = self._trees
        origins = self._reader.origins
        return FrozenModel(
            ModelKind.FOREST,
            schema,
            trees.weights,
            lambda index: in_input_units(trees.freeze(index, named), origins),
        )

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {
            "parameters": self.get_params(deep=False),
            "reader": self._reader,
            "classes": self.classes_,
            "trees": self._trees,
            "scores": {name: getattr(self, name) for name in OUT_OF_BAG_ATTRIBUTES if hasattr(self, name)},
            "bags": self._bags,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        forest = cls(**state["parameters"])
        reader = state["reader"]
        classes = state["classes"]
        trees = state["trees"]
        forest._check_parameters()
        require(isinstance(reader, TableReader) and isinstance(trees, Trees), "a part is of the wrong kind")
        require(isinstance(classes, np.ndarray) and classes.shape == (trees.n_classes,), "the classes")
        require(reader.n_features == trees.n_features, "the number of features")
        if state.get("bags") is not None:
            forest._bags = Bags(*map(int, state["bags"]))
        forest._adopt(reader, classes, trees, state["scores"])
        return forest


class RandomForestClassifier(_Forest):
    """Breiman's random forest, grown on histograms of at most 255 bins for each feature.

    Args:
        n_estimators: The number of trees.
        criterion: "gini", "entropy" (also "log_loss"), or C4.5's "gain_ratio".
        max_depth: The most splits on a path from the root. By default trees grow in full.
        min_samples_split: The fewest distinct rows in a node that is split: a count or a fraction.
        min_samples_leaf: The fewest distinct rows in a leaf: a count or a fraction.
        min_weight_fraction_leaf: The smallest share of the total weight in a leaf.
        max_features: The features to draw at each node: a count, a fraction, "sqrt", "log2", or None for all.
        max_leaf_nodes: The most leaves of a tree. A tree is grown and then pruned to the splits that
            best-first growth would make, which saves memory but little time.
        min_impurity_decrease: The smallest gain of a split, times its node's share of the total weight.
        bootstrap: Whether each tree draws its rows with replacement.
        oob_score: Whether to score the forest out of bag: True for accuracy, or a `metric(true, predicted)`.
        n_jobs: The number of threads for fitting and predicting. None is one, and -1 is one for each core.
        random_state: A seed, a `RandomState`, or None. One seed gives one forest, whatever `n_jobs` is.
        class_weight: A dict from label to weight, "balanced", or "balanced_subsample" to balance each tree's
            bootstrap sample.
        max_samples: The rows that each tree draws: a count, or a fraction of the total weight. By default
            there are as many draws as rows.
        voting: "uniform", or "oob" to weight each tree's vote by its out-of-bag accuracy.
        categorical_features: Columns of numbers that stand for categories: their names or positions, or a
            mask. Columns of text always are categorical.
        verbose: Whether to count the trees on standard error as they are grown.
        warm_start: Whether `fit` keeps the existing trees, and adds more up to `n_estimators`. On the same
            rows this gives the forest that one fit would. On other rows it keeps the first fit's columns,
            categories and classes, and cannot score out of bag.

    Attributes:
        classes_: The labels, sorted.
        n_classes_: The number of classes.
        n_features_in_: The number of features.
        feature_names_in_: The features' names, if all are strings.
        oob_score_: The out-of-bag score. This and the next two need `oob_score` or `voting="oob"`.
        oob_decision_function_: Each training row's class probabilities, from the trees that never saw it. A
            row that every tree saw gets the class prior, and is left out of the score.
        oob_tree_scores_: Each tree's out-of-bag accuracy.

    Examples:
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
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        class_weight: Any = None,
        max_samples: float | None = None,
        voting: str = "uniform",
        categorical_features: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self._set_parameters(locals())


class ExtraTreesClassifier(_Forest):
    """Extremely randomised trees: each drawn feature is split at random, and the best split is kept.

    It has the arguments, methods and attributes of `RandomForestClassifier`. Two of the arguments differ.

    Args:
        bootstrap: Whether each tree draws its rows with replacement. It is off by default.
        max_features: The features to draw at each node. With 1, the trees are completely random.

    Examples:
        >>> forest = ExtraTreesClassifier(max_features=1, random_state=0)
        >>> forest.fit([[0], [1], [8], [9]], [0, 0, 1, 1]).predict([[0.5], [8.5]]).tolist()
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
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        class_weight: Any = None,
        max_samples: float | None = None,
        voting: str = "uniform",
        categorical_features: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self._set_parameters(locals())
