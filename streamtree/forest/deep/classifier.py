"""The whole deep forest: DRIT, scanning and the cascade, combined by a preset."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from streamtree._parameters import FLAG, NONE, Allowed, instance_of, one_of, whole
from streamtree.forest.deep.blocks.base import TrainingRows
from streamtree.forest.deep.cascade.classifier import (
    COMMON_PARAMETERS,
    CV,
    PAPER_FORESTS,
    BaseCascadeClassifier,
)
from streamtree.forest.deep.cascade.training import CascadeSettings
from streamtree.forest.deep.crossfit import OUT_OF_BAG, count_folds
from streamtree.forest.deep.drit.reducer import DRITReducer
from streamtree.forest.deep.frontend import FrontEnd
from streamtree.forest.deep.preparation import Preparation
from streamtree.forest.deep.scanning.transformer import WindowScanner
from streamtree.forest.deep.scanning.windows import SHAPE
from streamtree.forest.deep.splits import Splits
from streamtree.forest.inputs import TableReader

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
    # Five folds of few trees cost no more than out-of-bag votes, and each tree can see 80% of the rows.
    "auto": _PAPER._replace(n_estimators=12, n_folds=5, tol=0.03, blend=True),
    "ipdfit": _PAPER._replace(screening=True),
    "gcforest": _PAPER,
}


class DeepForestClassifier(BaseCascadeClassifier):
    """A deep forest: optional DRIT and scanning, followed by a cascade of forests.

    A parameter that is left at None takes the preset's choice.

    Args:
        preset: "auto" chooses its stages and forests by small trials. "ipdfit" is the method of Mao, Geng and
            Chen, and "gcforest" is that paper's baseline.
        n_estimators: The trees of each forest in each fold; the trees of all folds predict together. With
            `block_rows`, it is a forest's trees over all blocks, with at least one for each block.
        block_rows: Train by blocks of at most this many rows, so that no process holds all rows. The blocks
            are kept on disk: in `checkpoint`, the executor's `spill_dir`, or the temporary folder.
        cv: How rows are held out: a number of folds, "oob" for out-of-bag votes, a scikit-learn splitter, or
            a list of (train, test) rows. Use a splitter for rows in time order, and `groups` in `fit` for
            rows in groups.
        max_layers: The most layers to grow.
        shape: (length,), (height, width) or (height, width, channels), if a row's numeric columns are a
            sequence or an image in C order.
        reduction: Whether to use DRIT, or a `DRITReducer` to use. It cannot be combined with `shape`.
        scanning: Whether to use scanning, or a `WindowScanner` to use.
        screening: Whether rows that are learned well leave the cascade early (TSWS).
        max_leaf_nodes: The most leaves of each tree in the layers.
        class_weight: A dict from label to weight, or "balanced". "auto" multiplies its probabilities by the
            weights, and leaves `layer_scores_` unweighted. The other presets weight the rows of the cascade,
            but not those of DRIT or scanning.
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

    def _prepare(
        self, rows: TrainingRows, reader: TableReader
    ) -> tuple[FrontEnd, TrainingRows, CascadeSettings]:
        stages = Preparation(self.preset, self.shape, self.reduction, self.scanning)
        return stages.fit(rows, reader, self._cascade_settings(rows.sample_labels().splits))

    def _weights_probabilities(self) -> bool:
        # With weighted rows, the large leaves of `auto` would give all rows near a rare class one high score.
        return self.preset == "auto"

    def _cv(self) -> Any:
        return _CASCADES[self.preset].n_folds if self.cv is None else self.cv

    def _cascade_settings(self, splits: Splits | None) -> CascadeSettings:
        """Return the preset's settings, overridden by the parameters that are given."""
        settings = _CASCADES[self.preset]
        n_folds = count_folds(self._cv(), splits)
        n_trees = settings.n_estimators
        if self.block_rows is not None or (n_folds == OUT_OF_BAG and self.preset == "auto"):
            # The count is now for the whole forest, which should have as many trees as all folds would.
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
