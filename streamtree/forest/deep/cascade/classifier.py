"""The cascade as a scikit-learn classifier, and all that the deep forest shares with it."""

import os
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from streamtree._parameters import FLAG, NONE, Allowed, instance_of, list_of, number, one_of, whole
from streamtree._threads import spans
from streamtree.data.rows import Schema
from streamtree.forest.base import COLUMNS, WEIGHT_BY_LABEL, TableClassifier
from streamtree.forest.deep.base import Stage
from streamtree.forest.deep.cascade.model import Cascade
from streamtree.forest.deep.cascade.training import CascadeSettings, RowsInMemory, grow_cascade
from streamtree.forest.deep.context import FitContext, Progress
from streamtree.forest.deep.crossfit import FOREST_KINDS, OUT_OF_BAG
from streamtree.forest.deep.examples import Examples
from streamtree.forest.deep.frontend import FrontEnd
from streamtree.forest.deep.importances import input_importances
from streamtree.forest.deep.splits import SPLITS, Splits, read_splits
from streamtree.forest.engine.arrays import read_only
from streamtree.forest.inputs import TableReader, read_labels, read_weights
from streamtree.forest.origins import in_input_units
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


class HeldOut(NamedTuple):
    """The training rows that were judged by trees that never saw them, and the label that each was given."""

    rows: np.ndarray
    predicted: np.ndarray


class BaseCascadeClassifier(TableClassifier, Stage):
    """A classifier that ends in a cascade. A subclass says, in `_prepare`, which stages come before it."""

    class_weight: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on an array, a sparse matrix, a data frame or an Arrow table.

        `groups` names each row's group, such as its patient or sensor. A group is held out as a whole.
        """
        self._fit(X, y, sample_weight, groups)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows x `classes_`: each row's class vector at the last layer that it reaches."""
        rows = self._read(X)
        proba = np.empty((rows.shape[0], len(self.classes_)))
        # The stages may widen a row a hundredfold, so rows pass in blocks.
        width = self._front.n_added + len(self._cascade.layers[0].forests) * len(self.classes_)
        for block in spans(len(proba), _BLOCK_VALUES // width):
            features = self._front.transform(rows[block], self.n_jobs)
            proba[block] = self._cascade.predict_proba(features, self.n_jobs)
        return proba

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input feature's share of the impurity that the splits remove.

        A split on a class vector, a component or a window counts for the features behind it.
        """
        check_is_fitted(self)
        return input_importances(self._front, self._cascade)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, progress: Progress | None = None
    ) -> HeldOut:
        """`fit`, with progress, and with the held-out predictions."""
        self._check_parameters()
        reader = TableReader(vars(self)["categorical_features"])
        rows = reader.fit(X)
        classes, labels = read_labels(y, rows.shape[0])
        weights, class_weights = self._weigh(read_weights(sample_weight, len(labels)), labels, classes)
        splits = read_splits(self._cv(), X, classes[labels], groups)
        used = np.flatnonzero(weights)
        examples = Examples(rows, labels, weights, reader.categorical, len(classes), splits).take(used)
        context = self._new_context(progress)
        front, examples, settings = self._prepare(examples, reader, context)
        training_rows = RowsInMemory(examples, context)
        cascade = replace(grow_cascade(training_rows, settings, context), class_weights=class_weights)
        self._adopt(classes, front, cascade)
        self._adopt_reader(reader)
        judged = examples.judged
        vectors = training_rows.standing.verdicts
        return HeldOut(used[judged], classes[cascade.weighted(vectors[judged]).argmax(axis=1)])

    def _cv(self) -> Any:
        """The parameter `cv`, with any preset's choice filled in."""
        return vars(self)["cv"]

    def _prepare(
        self, examples: Examples, reader: TableReader, context: FitContext
    ) -> tuple[FrontEnd, Examples, CascadeSettings]:
        """Fit the stages ahead of the cascade, and say what it is to learn from and how."""
        raise NotImplementedError

    def _weights_probabilities(self) -> bool:
        """Whether `class_weight` scales the predicted probabilities, and not the training rows."""
        return False

    def _weigh(
        self, weights: np.ndarray, labels: np.ndarray, classes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The training rows' weights, and any class weights that are left for the probabilities.

        "balanced" goes by each class's number of rows, where the plain forests' goes by its total
        `sample_weight`. The two differ for weighted rows, and to change either would change seeded models.
        """
        if self.class_weight is None:
            return weights, None
        by_row = compute_sample_weight(self.class_weight, classes[labels])
        combined = read_weights(weights * by_row, len(labels))
        if not self._weights_probabilities():
            return combined, None
        by_class = np.zeros(len(classes))
        by_class[labels] = by_row
        # A class of weight 0 is not learned, so its factor only has to be harmless.
        return weights * (by_row > 0), np.where(by_class > 0, by_class, 1.0)

    def _adopt(self, classes: np.ndarray, front: FrontEnd, cascade: Cascade) -> None:
        """Take on what was fitted or loaded, in place of any earlier fit."""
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
        """Trees are numbered through the forests of each layer in turn."""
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


def folds_of(cv: Any, splits: Splits | None) -> int:
    """The parameter `cv`, and the splits that were read from it, as a number of folds."""
    if splits is not None:
        return len(splits.train)
    return OUT_OF_BAG if cv == "oob" else int(cv)


class CascadeClassifier(BaseCascadeClassifier):
    """Layers of forests, each of which sees the features and the class vectors of the layer before.

    Parameters
    ----------
    n_estimators
        Trees of each forest, in each fold.
    forests
        The kind of each forest of a layer: "random", "extra" or "completely_random".
    cv
        How rows are held out: a number of folds, "oob" for the bootstrap, a scikit-learn splitter, or a list
        of (train, test) rows. Rows in time order need a splitter, and rows in groups need `fit`'s `groups`.
    max_leaf_nodes
        The most leaves of each tree in the layers.
    min_samples_split
        The fewest rows in a node that is split.
    max_layers, tol
        Growth ends at `max_layers`, or at a layer that removes at most the share `tol` of the errors.
    screening
        Whether rows that are mastered leave the cascade early (TSWS).
    blend
        Whether a layer passes on the mean class vector of all forests so far, and not each of its own.
    class_weight
        A dict from label to weight, or "balanced".
    categorical_features
        Columns of numbers that stand for categories: their names or positions, or a mask.
    checkpoint
        A folder for finished jobs. A fit that is run again skips them, and gives the same model.
    verbose
        Whether to report each step on standard error.
    executor, n_jobs
        A `LocalExecutor` or a `distributed.Client` to fit on. By default, `n_jobs` local threads.
    random_state
        A seed, a `RandomState`, or None. One seed gives one model on every executor.

    Attributes
    ----------
    classes_
        The labels, sorted.
    n_layers_, layer_scores_, layer_rows_, layer_shuffled_bytes_
        The layers kept; and for each, its held-out accuracy, its training rows and the bytes shuffled.

    Examples
    --------
    >>> cascade = CascadeClassifier(10, random_state=0).fit([[0], [1], [2], [8], [9], [10]], list("aaabbb"))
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
        self, examples: Examples, reader: TableReader, context: FitContext
    ) -> tuple[FrontEnd, Examples, CascadeSettings]:
        given = {name: getattr(self, name) for name in CascadeSettings._fields if name != "n_folds"}
        return (
            FrontEnd(reader),
            examples,
            CascadeSettings(n_folds=folds_of(self.cv, examples.splits), **given),
        )
