"""Multi-grained scanning as a scikit-learn transformer."""

import itertools
import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._parameters import FLAG, NONE, Allowed, list_of, whole
from streamtree._words import listed
from streamtree.forest.deep.base import Stage
from streamtree.forest.deep.context import FitContext
from streamtree.forest.deep.scanning.grains import FORESTS, Grain, fit_grains, scan
from streamtree.forest.deep.scanning.windows import SHAPE, SIDES, Windows, check_shape, choose_windows
from streamtree.forest.deep.splits import SPLITS, Splits, read_splits
from streamtree.forest.engine.trees import Trees
from streamtree.forest.inputs import TableReader, read_labels
from streamtree.tree.validation import require

_MOST_OUTPUT_BYTES = 2**36


class WindowScanner(TransformerMixin, Stage):
    """Slides windows over sequences or images, and gives forests' class vectors for them as features.

    As with scikit-learn's `TargetEncoder`, `fit_transform` differs from `fit` and then `transform`: it
    describes each row by forests that never saw it, and is the one to train on.

    Parameters
    ----------
    shape
        (length,), (height, width) or (height, width, channels). By default a row is a sequence.
    windows
        The sizes of window, such as [4, 8] or [(3, 5)]. By default up to three, chosen from the shape.
    stride, pool
        The step between windows, and how many neighbours along each axis are averaged. By default both
        are chosen from the shape.
    wrap
        Whether windows run over the edge and come in at the other side (IMGSS), or stop (gcForest).
    n_estimators, cv
        Trees of each forest in each fold, and the folds: their number, a splitter or a list of splits.
    executor, n_jobs
        A `LocalExecutor` or a `distributed.Client` to fit on. By default, `n_jobs` local threads.
    random_state
        A seed, a `RandomState`, or None. One seed gives one model on every executor.

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(30, 12))
    >>> scanner = WindowScanner(windows=[4], pool=1, random_state=0)
    >>> scanner.fit_transform(rows, [0, 1, 2] * 10).shape  # 2 forests x 12 windows x 3 classes
    (30, 72)
    """

    _allowed: ClassVar[dict[str, Allowed]] = {
        "shape": SHAPE,
        "windows": NONE | list_of(whole(1) | SIDES, "a list of sizes, such as [4, 8] or [(3, 5)]"),
        "stride": whole(1) | NONE,
        "pool": whole(1) | NONE,
        "wrap": FLAG,
        "n_estimators": whole(1),
        "cv": whole(2) | SPLITS,
    }

    def __init__(
        self,
        shape: tuple[int, ...] | None = None,
        *,
        windows: Any = None,
        stride: int | None = None,
        pool: int | None = None,
        wrap: bool = True,
        n_estimators: int = 10,
        cv: Any = 3,
        executor: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.shape = shape
        self.windows = windows
        self.stride = stride
        self.pool = pool
        self.wrap = wrap
        self.n_estimators = n_estimators
        self.cv = cv
        self.executor = executor
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Grow the forests of each size of window. To train a model on these rows, use `fit_transform`."""
        self.fit_transform(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """Fit, and return each row's held-out features. The rows of one of `groups` are held out together."""
        reader = TableReader()
        rows = reader.fit(X)
        if reader.categorical.any():
            names = itertools.compress(reader.names, reader.categorical)
            raise InputError(f"only numbers can be scanned, and these columns hold text: {listed(names)}")
        self._check_parameters()
        classes, labels = read_labels(y, rows.shape[0])
        splits = read_splits(self.cv, X, classes[labels], groups)
        return self._fit_transform(rows, labels, reader, self._new_context(), splits)

    def transform(self, X: Any) -> np.ndarray:
        """New rows' class vectors, in the order of window size, forest, position and class."""
        rows = self._read(X)
        return scan(self._grains, rows, self.n_jobs)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of each column of the output."""
        check_is_fitted(self)
        self._input_names(input_features)
        names = [
            f"window{'x'.join(map(str, windows.size))}_{kind}_at{region}_class{label}"
            for windows, forests in self._grains
            for kind in FORESTS
            for region in range(windows.n_regions)
            for label in range(forests[0].n_classes)
        ]
        return np.array(names, object)

    @property
    def _n_outputs(self) -> int:
        return sum(grain.n_outputs for grain in self._grains)

    def _fit_transform(
        self, X: Any, y: np.ndarray, reader: TableReader, context: FitContext, splits: Splits | None
    ) -> np.ndarray:
        window_sets = self._choose_windows(X.shape[1])
        n_outputs = len(FORESTS) * (int(y.max()) + 1) * sum(windows.n_regions for windows in window_sets)
        if np.float32().nbytes * n_outputs * len(y) > _MOST_OUTPUT_BYTES:
            raise InputError(
                f"scanning would give {n_outputs:,} features for each of {len(y):,} rows, which is over "
                f"{_MOST_OUTPUT_BYTES >> 30} GiB; use a larger stride or pool"
            )
        n_folds = self.cv if splits is None else len(splits.train)
        self._grains, features = fit_grains(X, y, window_sets, self.n_estimators, n_folds, context, splits)
        self._adopt_reader(reader)
        return features

    def _choose_windows(self, n_features: int) -> list[Windows]:
        shape = tuple(map(int, self.shape or [n_features]))
        check_shape(shape, n_features)
        return choose_windows(shape, self.windows, self.stride, self.pool, self.wrap)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _fitted_state(self) -> dict[str, Any]:
        return {
            "grains": [{"windows": grain.windows.state(), "forests": grain.forests} for grain in self._grains]
        }

    def _restore(self, fitted: dict[str, Any], reader: TableReader) -> None:
        self._grains = [Grain(Windows(**grain["windows"]), grain["forests"]) for grain in fitted["grains"]]
        require(self._grains, "there are no windows")
        for windows, forests in self._grains:
            require(windows.shape is not None and SHAPE.test(windows.shape), "the windows")
            require(SIDES.test(windows.size), "the windows")
            require(whole(1).test(windows.stride) and whole(1).test(windows.pool), "the windows")
            require(math.prod(windows.shape) == reader.n_features, "the rows' shape")
            require(
                choose_windows(windows.shape, [windows.size], windows.stride, windows.pool, windows.wrap)
                == [windows],
                "the windows",
            )
            require(
                len(forests) == len(FORESTS) and all(isinstance(f, Trees) for f in forests), "the forests"
            )
            sizes = {(forest.n_features, forest.n_classes) for forest in forests}
            require(sizes == {(windows.width, self._grains[0].forests[0].n_classes)}, "the windows' forests")
