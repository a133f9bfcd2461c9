"""The whole deep forest: DRIT, scanning and the cascade, put together by a preset."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._parameters import FLAG, NONE, Allowed, instance_of, one_of, whole
from streamtree.forest.deep.by_blocks.layers import RowsInBlocks
from streamtree.forest.deep.by_blocks.source import survey
from streamtree.forest.deep.by_blocks.stages import StagesByBlocks
from streamtree.forest.deep.by_blocks.store import mix, scratch_folder
from streamtree.forest.deep.cascade.classifier import (
    COMMON_PARAMETERS,
    CV,
    PAPER_FORESTS,
    BaseCascadeClassifier,
    folds_of,
)
from streamtree.forest.deep.cascade.training import CascadeSettings, grow_cascade
from streamtree.forest.deep.context import FitContext, Progress
from streamtree.forest.deep.crossfit import OUT_OF_BAG
from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.examples import Examples
from streamtree.forest.deep.frontend import FrontEnd
from streamtree.forest.deep.preparation import Preparation
from streamtree.forest.deep.scanning.transformer import WindowScanner
from streamtree.forest.deep.scanning.windows import SHAPE
from streamtree.forest.deep.splits import Splits
from streamtree.forest.inputs import TableReader, apply_class_weight
from streamtree.forest.parquet import is_dask_frame, names_parquet

_PAPER = CascadeSettings(
    PAPER_FORESTS,
    n_estimators=100,
    n_folds=3,
    min_samples_split=2,
    max_layers=20,
    tol=0.0,
    screening=False,
    blend=False,
)
_CASCADES = {
    # Folds cost no more than a bootstrap when each has few trees, and they let a tree see 80% of the rows.
    "auto": _PAPER._replace(n_estimators=12, n_folds=5, tol=0.03, blend=True),
    "ipdfit": _PAPER._replace(screening=True),
    "gcforest": _PAPER,
}


class DeepForestClassifier(BaseCascadeClassifier):
    """A deep forest: optional DRIT and scanning, and then a cascade of forests.

    A parameter left at None takes the preset's choice.

    Parameters
    ----------
    preset
        "ipdfit" (the paper), "gcforest" (its baseline), or "auto", which chooses by trial forests.
    n_estimators
        Trees of each forest, in each fold. With `block_rows`, over all blocks, and at least one for each.
    block_rows
        Train by blocks of at most this many rows, so that no process holds them all. Each tree learns from
        the bins of up to five. The blocks wait on disk, in `checkpoint` or the system's temporary folder.
    cv
        How rows are held out: a number of folds, "oob" for the bootstrap, a scikit-learn splitter, or a list
        of (train, test) rows. Rows in time order need a splitter, and rows in groups need `fit`'s `groups`.
    max_leaf_nodes
        The most leaves of each tree in the layers.
    max_layers
        The most layers to grow.
    shape
        (length,), (height, width) or (height, width, channels), if rows are sequences or images to scan.
    reduction, scanning
        Whether to use DRIT and scanning; or a `DRITReducer` and a `WindowScanner` to use.
    screening
        Whether rows that are mastered leave the cascade early (TSWS).
    class_weight
        A dict from label to weight, or "balanced". "auto" scales its probabilities by it; the others
        weight the rows of their layers.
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
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = DeepForestClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.96
    True
    """

    _allowed: ClassVar[dict[str, Allowed]] = {
        "preset": one_of(*_CASCADES),
        "n_estimators": whole(1) | NONE,
        "block_rows": whole(2) | NONE,
        "cv": CV | NONE,
        "max_layers": whole(1),
        "shape": SHAPE,
        "reduction": FLAG | NONE | instance_of(DRITReducer, "a DRITReducer"),
        "scanning": FLAG | NONE | instance_of(WindowScanner, "a WindowScanner"),
        "screening": FLAG | NONE,
        **COMMON_PARAMETERS,
    }
    _stage_parameters: ClassVar[dict[str, type]] = {"reduction": DRITReducer, "scanning": WindowScanner}
    block_rows: int | None = None  # for pickles that were made before there was one

    def __init__(
        self,
        preset: str = "auto",
        *,
        n_estimators: int | None = None,
        block_rows: int | None = None,
        cv: Any = None,
        max_layers: int = 20,
        shape: tuple[int, ...] | None = None,
        reduction: bool | DRITReducer | None = None,
        scanning: bool | WindowScanner | None = None,
        screening: bool | None = None,
        max_leaf_nodes: int | None = None,
        class_weight: Any = None,
        categorical_features: Any = None,
        checkpoint: Any = None,
        verbose: bool = False,
        executor: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.preset = preset
        self.n_estimators = n_estimators
        self.block_rows = block_rows
        self.cv = cv
        self.max_layers = max_layers
        self.shape = shape
        self.reduction = reduction
        self.scanning = scanning
        self.screening = screening
        self.max_leaf_nodes = max_leaf_nodes
        self.class_weight = class_weight
        self.categorical_features = categorical_features
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.executor = executor
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on an array, a sparse matrix, a data frame or an Arrow table.

        `groups` names each row's group, such as its patient or sensor. A group is held out as a whole.

        With `block_rows`, X may be a Parquet file or folder, or a Dask frame, and `y` names its label.
        """
        if self.block_rows is None:
            if names_parquet(X) or is_dask_frame(X):
                raise InputError("to fit on Parquet files or a Dask frame, set block_rows, say to 500_000")
            return super().fit(X, y, sample_weight, groups)
        if sample_weight is not None or groups is not None:
            raise InputError("a fit with block_rows takes neither sample_weight nor groups")
        self._fit_by_blocks(X, y)
        return self

    @property
    def reducer_(self) -> DRITReducer | None:
        """The fitted DRIT stage, or None if there is none."""
        check_is_fitted(self)
        return self._front.reducer

    @property
    def scanner_(self) -> WindowScanner | None:
        """The fitted scanning stage, or None if there is none."""
        check_is_fitted(self)
        return self._front.scanner

    @property
    def kept_features_(self) -> np.ndarray:
        """The positions of the input features that reach the cascade, as they are or in components."""
        if self.reducer_ is None or self._front.keeps_input:
            return np.arange(self.n_features_in_)
        return self.reducer_.kept_features_

    def _fit_by_blocks(self, X: Any, y: Any, progress: Progress | None = None) -> np.ndarray:
        """`fit` with `block_rows`. Returns the confusion matrix of the held-out predictions."""
        self._check_parameters()
        if self.cv is not None:
            raise InputError("with block_rows the blocks hold each other out, so cv must be None")
        block_rows = int(vars(self)["block_rows"])
        context = self._new_context(progress)
        reader = TableReader(self.categorical_features)
        with scratch_folder(context) as folder:
            source = survey(X, y, reader, block_rows, folder, context.executor)
            row_weights, class_weights = self._weigh_classes(source.classes, source.class_sizes)
            store = mix(source, block_rows, folder, context)
            stages = StagesByBlocks(store, reader, row_weights)
            front, examples, settings = self._prepare(stages.examples, reader, context, stages)
            rows = RowsInBlocks(store, stages.columns(front), examples.categorical, row_weights)
            cascade = replace(grow_cascade(rows, settings, context), class_weights=class_weights)
            confusion = rows.confusion(cascade)
        self._adopt(source.classes, front, cascade)
        self._adopt_reader(reader)
        return confusion

    def _weigh_classes(self, classes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """As `_weigh`, from the classes' sizes alone: the weight of a row of each class comes first."""
        totals = apply_class_weight(self.class_weight, sizes.astype(float), np.arange(len(classes)), classes)
        if not totals.all():
            raise InputError("with block_rows, every class weight must be above 0")
        if self.class_weight is not None and self._weights_probabilities():
            return np.ones(len(classes)), totals / sizes
        return totals / sizes, None

    def _prepare(
        self,
        examples: Examples,
        reader: TableReader,
        context: FitContext,
        by_blocks: StagesByBlocks | None = None,
    ) -> tuple[FrontEnd, Examples, CascadeSettings]:
        stages = Preparation(self.preset, self.shape, self.reduction, self.scanning, context, by_blocks)
        return stages.fit(examples, reader, self._cascade_settings(examples.splits))

    def _weights_probabilities(self) -> bool:
        # The large leaves that `auto` may choose would give all rows near a rare class the same high score.
        return self.preset == "auto"

    def _cv(self) -> Any:
        return _CASCADES[self.preset].n_folds if self.cv is None else self.cv

    def _cascade_settings(self, splits: Splits | None) -> CascadeSettings:
        """The preset's settings, overridden by the parameters that are given."""
        settings = _CASCADES[self.preset]
        n_folds = folds_of(self._cv(), splits)
        n_trees = settings.n_estimators
        if self.block_rows is not None or (n_folds == OUT_OF_BAG and self.preset == "auto"):
            # With no folds to multiply them, the trees are needed in one go.
            n_trees *= settings.n_folds
        return settings._replace(
            n_estimators=self.n_estimators or n_trees,
            n_folds=n_folds,
            max_layers=self.max_layers,
            max_leaf_nodes=self.max_leaf_nodes,
            screening=settings.screening if self.screening is None else self.screening,
        )

    def _summary(self) -> dict[str, Any]:
        stages = {"DRIT": self.reducer_, "scanning": self.scanner_, "cascade": self}
        used = [name for name, stage in stages.items() if stage is not None]
        return {
            "preset": self.preset,
            "stages": used,
            "kept_features": len(self.kept_features_),
        } | super()._summary()
