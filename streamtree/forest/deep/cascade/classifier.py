"""The cascade as a scikit-learn classifier, and the `fit` that the deep forest shares with it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._parameters import FLAG, NONE, Allowed, instance_of, list_of, number, one_of, whole
from streamtree._threads import spans
from streamtree.data.rows import Schema
from streamtree.forest.base import COLUMNS, WEIGHT_BY_LABEL, TableClassifier
from streamtree.forest.deep.base import Stage
from streamtree.forest.deep.blocks.base import TrainingRows
from streamtree.forest.deep.blocks.disk import BlocksOnDisk
from streamtree.forest.deep.blocks.memory import OneBlock
from streamtree.forest.deep.blocks.source import survey
from streamtree.forest.deep.cascade.model import Cascade
from streamtree.forest.deep.cascade.training import CascadeSettings, grow_cascade
from streamtree.forest.deep.context import FitContext, Progress
from streamtree.forest.deep.crossfit import FOREST_KINDS, Labels, count_folds
from streamtree.forest.deep.frontend import FrontEnd
from streamtree.forest.deep.importances import input_importances
from streamtree.forest.deep.splits import SPLITS, read_splits
from streamtree.forest.engine.arrays import read_only
from streamtree.forest.inputs import TableReader, apply_class_weight, read_labels, read_weights
from streamtree.forest.origins import in_input_units
from streamtree.forest.parquet import is_dask_frame, names_parquet
from streamtree.tree.frozen import FrozenModel, FrozenTree, ModelKind
from streamtree.tree.validation import require

PAPER_FORESTS = ("random", "random", "completely_random", "completely_random")
CV = whole(2) | one_of("oob") | SPLITS
COMMON_PARAMETERS = {
    "max_leaf_nodes": whole(2) | NONE,
    "class_weight": one_of("balanced", None) | WEIGHT_BY_LABEL,
    "categorical_features": COLUMNS,
    "checkpoint": NONE | instance_of(str | os.PathLike, "a folder's path"),
}
_BLOCK_VALUES = 2**22


class BaseCascadeClassifier(TableClassifier, Stage):
    """A classifier that ends in a cascade. A subclass fits any earlier stages in `_prepare`."""

    class_weight: Any
    block_rows: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the stages, and grow the layers.

        Args:
            X: An array, a sparse matrix, a pandas or polars frame, an Arrow table or a list of rows. With
                `block_rows`, it may also be a Parquet file or folder or a Dask frame, but not a sparse
                matrix.
            y: A label for each row. With Parquet files or a Dask frame, it is the name of the label's column.
            sample_weight: A weight for each row. It cannot be used with `block_rows`.
            groups: Each row's group, such as its patient or sensor. A group is held out as a whole. It cannot
                be used with `block_rows`.

        Returns:
            The fitted classifier.
        """
        self._fit(X, y, sample_weight, groups)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities: each row's class vector at the last layer that it reaches.

        Args:
            X: Rows with the columns that the model was fitted on. Named columns are matched by name.

        Returns:
            An array of rows x `classes_`.
        """
        rows = self._read(X)
        proba = np.empty((rows.shape[0], len(self.classes_)))
        # Scanning may make a row a hundred times as wide, so rows are predicted a block at a time.
        width = self._front.n_added + len(self._cascade.layers[0].forests) * len(self.classes_)
        for block in spans(len(proba), _BLOCK_VALUES // width):
            features = self._front.transform(rows[block], self.n_jobs)
            proba[block] = self._cascade.predict_proba(features, self.n_jobs)
        return proba

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input feature's share of the impurity that the splits remove.

        A split on a class vector or a window counts for the features that its forests used. A split on a
        component counts for its features, in proportion to their information gains.
        """
        check_is_fitted(self)
        return input_importances(self._front, self._cascade)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, progress: Progress | None = None
    ) -> np.ndarray:
        """Fit as `fit` does, reporting to `progress`. Return the confusion matrix of the held-out rows."""
        self._check_parameters()
        reader = TableReader(vars(self)["categorical_features"])
        with self._training_rows(X, y, sample_weight, groups, reader, self._new_context(progress)) as rows:
            class_factors = None
            if self.class_weight is not None and self._weights_probabilities():
                # A class of weight 0 has no rows, so any factor will do for it.
                class_factors = np.where(rows.class_weights > 0, rows.class_weights, 1.0)
                rows = replace(rows, class_weights=np.ones(len(rows.classes)))
            front, rows, settings = self._prepare(rows, reader)
            cascade, confusion = grow_cascade(rows, settings, class_factors)
        self._adopt(rows.classes, front, cascade)
        self._adopt_reader(reader)
        return confusion

    @contextmanager
    def _training_rows(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, reader: TableReader, context: FitContext
    ) -> Iterator[TrainingRows]:
        """Read the input into one block in memory, or, with `block_rows`, into scratch files."""
        if self.block_rows is None:
            if names_parquet(X) or is_dask_frame(X):
                raise InputError(
                    "to fit on Parquet files or a Dask frame, set block_rows in a DeepForestClassifier, "
                    "say to 500_000"
                )
            matrix = reader.fit(X)
            classes, codes = read_labels(y, matrix.shape[0])
            class_weights = self._class_weights(classes, np.bincount(codes))
            weights = read_weights(sample_weight, len(codes))
            read_weights(weights * class_weights[codes], len(codes))  # some row must be left
            labels = Labels(codes, weights, read_splits(self._cv(), X, classes[codes], groups))
            yield OneBlock.of(matrix, labels, classes, class_weights, reader.categorical, context)
            return
        if sample_weight is not None or groups is not None:
            raise InputError("a fit with block_rows takes neither sample_weight nor groups")
        if vars(self)["cv"] is not None:
            raise InputError("with block_rows the blocks are the folds, so cv must be None")
        with context.scratch_folder() as folder:
            source = survey(X, y, reader, self.block_rows, folder, context.executor)
            class_weights = self._class_weights(source.classes, source.class_sizes)
            if not class_weights.all():
                raise InputError("with block_rows, every class weight must be above 0")
            yield BlocksOnDisk.mix(
                source, self.block_rows, folder, class_weights, reader.categorical, context
            )

    def _class_weights(self, classes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the weight of each class. "balanced" goes by its number of rows, not by `sample_weight`."""
        if self.class_weight == "balanced":
            return sizes.sum() / (len(sizes) * sizes)
        return apply_class_weight(self.class_weight, np.ones(len(classes)), np.arange(len(classes)), classes)

    def _cv(self) -> Any:
        """Return the parameter `cv`, or the preset's choice for it."""
        return vars(self)["cv"]

    def _prepare(
        self, rows: TrainingRows, reader: TableReader
    ) -> tuple[FrontEnd, TrainingRows, CascadeSettings]:
        """Fit the stages ahead of the cascade. Return them, the cascade's rows, and its settings."""
        raise NotImplementedError

    def _weights_probabilities(self) -> bool:
        """Return whether `class_weight` scales the predicted probabilities instead of the training rows."""
        return False

    def _adopt(self, classes: np.ndarray, front: FrontEnd, cascade: Cascade) -> None:
        """Set the fitted attributes from what was fitted or loaded, replacing any earlier fit."""
        layers = cascade.layers
        self._front = front
        self._cascade = cascade
        self.classes_ = classes
        self.n_layers_ = len(layers)
        self.layer_scores_ = np.array([layer.score for layer in layers])
        self.layer_rows_ = np.array([layer.n_rows for layer in layers])
        self.layer_shuffled_bytes_ = np.array([layer.shuffled_bytes for layer in layers])

    def _summary(self) -> dict[str, Any]:
        return {
            "features": self.n_features_in_,
            "layers": self.n_layers_,
            "trees": sum(len(forest) for layer in self._cascade.layers for forest in layer.forests),
            "layer_scores": self.layer_scores_.round(4).tolist(),
            "layer_rows": self.layer_rows_.tolist(),
        }

    def _freeze(self) -> FrozenModel:
        """Return the frozen form, whose trees are numbered through the forests of each layer in turn."""
        check_is_fitted(self)
        cascade = self._cascade
        classes = self.classes_.tolist()
        names, categories = self._front.describe(self._input_names())
        known = tuple(None if values is None else tuple(values) for values in categories)
        forests = [
            (depth, forest) for depth, layer in enumerate(cascade.layers, start=1) for forest in layer.forests
        ]
        origins = self._reader.origins if self._front.keeps_input else {}
        starts = np.cumulative_sum([len(forest) for _, forest in forests], include_initial=True)

        def build_tree(index: int) -> FrozenTree:
            place = int(starts.searchsorted(index, side="right")) - 1
            depth, forest = forests[place]
            added = cascade.vector_names(depth, classes)
            schema = Schema((*names, *added), known + (None,) * len(added), tuple(classes))
            return in_input_units(forest.freeze(index - int(starts[place]), schema), origins)

        return FrozenModel(
            ModelKind.DEEP_FOREST,
            self._reader.schema(classes),
            read_only(np.concatenate([forest.weights for _, forest in forests])),
            build_tree,
            layer_scores=tuple(self.layer_scores_.tolist()),
        )

    def _fitted_state(self) -> dict[str, Any]:
        return {"classes": self.classes_, "front": self._front.state(), "cascade": self._cascade.state()}

    def _restore(self, fitted: dict[str, Any], reader: TableReader) -> None:
        classes = fitted["classes"]
        front = FrontEnd.from_state(fitted["front"], reader)
        require(isinstance(classes, np.ndarray) and classes.ndim == 1, "the classes")
        self._adopt(classes, front, Cascade.from_state(fitted["cascade"], front.n_outputs, len(classes)))


class CascadeClassifier(BaseCascadeClassifier):
    """Layers of forests, each of which sees the features and the class vectors of the layer before.

    Args:
        n_estimators: The trees of each forest in each fold. The trees of all folds predict together.
        forests: The kind of each forest of a layer: "random", "extra" or "completely_random".
        cv: How rows are held out: a number of folds, "oob" for out-of-bag votes, a scikit-learn splitter, or
            a list of (train, test) rows. Use a splitter for rows in time order, and `groups` in `fit` for
            rows in groups.
        min_samples_split: The fewest rows in a node that is split.
        max_layers: The most layers to grow.
        tol: Growth ends after a layer that removes no more than this share of the errors.
        screening: Whether rows that are learned well leave the cascade early (TSWS).
        blend: Whether to predict by, and pass on, the mean class vector of all layers so far. A layer is then
            kept if it improves either the accuracy or the Brier score.
        max_leaf_nodes: The most leaves of each tree.
        class_weight: A dict from label to weight, or "balanced".
        categorical_features: Columns of numbers that stand for categories: their names or positions, or a
            mask. Columns of text always are categorical.
        checkpoint: A folder for finished jobs. A fit that is run again skips them, and gives the same model.
        verbose: Whether to report each step on standard error.
        executor: A `LocalExecutor` or a `distributed.Client` to fit on. By default, local threads.
        n_jobs: The number of local threads. None is one, and -1 is one for each core.
        random_state: A seed, a `RandomState`, or None. One seed gives one model on every executor.

    Attributes:
        classes_: The labels, sorted.
        n_layers_: The number of layers that were kept.
        layer_scores_: The held-out accuracy of the cascade up to each layer.
        layer_rows_: The number of rows that each layer learned from.
        layer_shuffled_bytes_: The bytes of votes that each layer's job shuffled.

    Examples:
        >>> rows = [[0], [1], [2], [8], [9], [10]]
        >>> cascade = CascadeClassifier(10, random_state=0).fit(rows, list("aaabbb"))
        >>> cascade.predict([[0.5], [9.5]]).tolist(), cascade.layer_scores_.tolist()
        (['a', 'b'], [1.0])
    """

    _allowed: ClassVar[dict[str, Allowed]] = {
        "n_estimators": whole(1),
        "forests": list_of(one_of(*FOREST_KINDS), f"a list of names from {FOREST_KINDS}"),
        "cv": CV,
        "min_samples_split": whole(2),
        "max_layers": whole(1),
        "tol": number(lambda value: 0 <= value < 1, "a number in [0, 1)"),
        "screening": FLAG,
        "blend": FLAG,
        **COMMON_PARAMETERS,
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        forests: tuple[str, ...] = PAPER_FORESTS,
        cv: Any = 3,
        min_samples_split: int = 2,
        max_layers: int = 20,
        tol: float = 0.0,
        screening: bool = False,
        blend: bool = False,
        max_leaf_nodes: int | None = None,
        class_weight: Any = None,
        categorical_features: Any = None,
        checkpoint: Any = None,
        verbose: bool = False,
        executor: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.forests = forests
        self.cv = cv
        self.min_samples_split = min_samples_split
        self.max_layers = max_layers
        self.tol = tol
        self.screening = screening
        self.blend = blend
        self.max_leaf_nodes = max_leaf_nodes
        self.class_weight = class_weight
        self.categorical_features = categorical_features
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.executor = executor
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _prepare(
        self, rows: TrainingRows, reader: TableReader
    ) -> tuple[FrontEnd, TrainingRows, CascadeSettings]:
        given = {name: getattr(self, name) for name in CascadeSettings._fields if name != "n_folds"}
        n_folds = count_folds(self.cv, rows.sample_labels().splits)
        return FrontEnd(reader), rows, CascadeSettings(n_folds=n_folds, **given)
