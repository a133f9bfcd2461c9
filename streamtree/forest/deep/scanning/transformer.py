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
from streamtree.forest.deep.blocks.base import TrainingRows
from streamtree.forest.deep.blocks.memory import OneBlock
from streamtree.forest.deep.crossfit import Labels, count_folds
from streamtree.forest.deep.scanning.grains import FORESTS, Grain, fit_grain, scan
from streamtree.forest.deep.scanning.windows import SHAPE, SIDES, Windows, check_shape, choose_windows
from streamtree.forest.deep.splits import SPLITS, read_splits
from streamtree.forest.engine.trees import Trees
from streamtree.forest.inputs import TableReader, read_labels
from streamtree.tree.validation import require

_MOST_OUTPUT_BYTES = 2**36


class WindowScanner(TransformerMixin, Stage):
    """Slides windows over sequences or images, and turns them into features: forests' class vectors.

    As with scikit-learn's `TargetEncoder`, `fit_transform` differs from `fit` followed by `transform`. It
    describes each row by forests that never saw it, so it is the one to train a model on. An output of over
    64 GiB is refused.

    Args:
        shape: (length,), (height, width) or (height, width, channels). By default a row is one sequence.
        windows: The window sizes, such as [4, 8] or [(3, 5)]. By default they are 1/16, 1/8 and 1/4 of a
            sequence, or 1/7, 1/4 and 1/2 of an image's sides.
        stride: The step between windows. By default it is the smallest that gives at most 256 windows of each
            size, or 16 along each side of an image.
        pool: The number of neighbouring windows to average along each axis. By default it leaves at most 16
            regions, or 5 along each side of an image.
        wrap: Whether windows run over an edge and come in at the other side (IMGSS), or stop there
            (gcForest).
        n_estimators: The trees of each forest in each fold.
        cv: The number of folds, a scikit-learn splitter, or a list of (train, test) rows.
        executor: A `LocalExecutor` or a `distributed.Client` to fit on. By default, local threads.
        n_jobs: The number of local threads. None is one, and -1 is one for each core.
        random_state: A seed, a `RandomState`, or None. One seed gives one model on every executor.

    Examples:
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
        """Grow the forests for each window size. To train a model on these rows, use `fit_transform`.

        Args:
            X: Rows of numbers: an array, a sparse matrix, a data frame or an Arrow table.
            y: A label for each row.
            groups: Each row's group. A group is held out as a whole.

        Returns:
            The fitted scanner.
        """
        self.fit_transform(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """Fit, and describe each row by the forests that did not learn from it.

        Args:
            X: Rows of numbers: an array, a sparse matrix, a data frame or an Arrow table.
            y: A label for each row.
            groups: Each row's group. A group is held out as a whole.

        Returns:
            A float32 array of held-out features, with the columns of `transform`.
        """
        reader = TableReader()
        matrix = reader.fit(X)
        if reader.categorical.any():
            names = itertools.compress(reader.names, reader.categorical)
            raise InputError(f"only numbers can be scanned, and these columns hold text: {listed(names)}")
        self._check_parameters()
        classes, codes = read_labels(y, matrix.shape[0])
        labels = Labels(codes, np.ones(len(codes)), read_splits(self.cv, X, classes[codes], groups))
        rows = OneBlock.of(
            matrix, labels, classes, np.ones(len(classes)), reader.categorical, self._new_context()
        )
        return rows.sample(self._fit(rows, reader))

    def transform(self, X: Any) -> np.ndarray:
        """Compute the class vectors of new rows' windows.

        Args:
            X: Rows with the columns that the model was fitted on. Named columns are matched by name.

        Returns:
            A float32 array whose columns are ordered by window size, forest, region and class.
        """
        rows = self._read(X)
        return scan(self._grains, rows, self.n_jobs)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of the output.

        Args:
            input_features: The input's names, which are only checked.

        Returns:
            An array of names such as "window4_random_at0_class1".
        """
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

    def _fit(self, rows: TrainingRows, reader: TableReader) -> list[str]:
        """Fit on rows of numbers. Return the names under which each block holds its held-out features."""
        shape = tuple(map(int, self.shape or [reader.n_features]))
        check_shape(shape, reader.n_features)
        window_sets = choose_windows(shape, self.windows, self.stride, self.pool, self.wrap)
        n_outputs = len(FORESTS) * len(rows.classes) * sum(windows.n_regions for windows in window_sets)
        if np.float32().nbytes * n_outputs * rows.block_rows > _MOST_OUTPUT_BYTES:
            raise InputError(
                f"scanning would give {n_outputs:,} features for each of {rows.block_rows:,} rows, which is "
                f"over {_MOST_OUTPUT_BYTES >> 30} GiB; use a larger stride or pool"
            )
        n_folds = count_folds(self.cv, rows.sample_labels().splits)
        fitted = [
            fit_grain(rows, windows, number, self.n_estimators, n_folds)
            for number, windows in enumerate(window_sets)
        ]
        self._grains = [grain for grain, _ in fitted]
        self._adopt_reader(reader)
        return [name for _, name in fitted]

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
