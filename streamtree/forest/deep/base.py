"""The base class of the deep forest and of its stages."""

import copy
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from streamtree.forest.base import TableEstimator, draw_seed
from streamtree.forest.deep.checkpoint import Checkpoint
from streamtree.forest.deep.context import FitContext, Progress
from streamtree.forest.deep.splits import names_splits
from streamtree.forest.inputs import TableReader
from streamtree.shuffle.local import LocalExecutor
from streamtree.shuffle.run import choose_executor
from streamtree.tree.validation import require

# These belong to the machine that a model was fitted on, so a model file leaves them out.
_NOT_STORED = ("executor", "checkpoint")


class Stage(TableEstimator):
    """An estimator that runs its jobs on an executor, and can be a stage of the deep forest.

    A stage's public `fit` reads a table. Its `_fit` takes rows that were read already, so that the deep
    forest reads its input only once.
    """

    _stage_parameters: ClassVar[dict[str, type]] = {}  # the parameters that may hold a stage, and its class
    executor: Any

    def _executor(self) -> Any:
        return choose_executor(self.executor, self.n_jobs)

    def _new_context(self, progress: Progress | None = None) -> FitContext:
        """Return the context of one fit. Only some stages have `checkpoint` and `verbose` parameters."""
        given = vars(self)
        seed = draw_seed(given["random_state"])
        checkpoint = None if given.get("checkpoint") is None else Checkpoint(given["checkpoint"])
        if checkpoint is not None and given["random_state"] is None:
            seed = checkpoint.first_seed(seed)
        return FitContext(
            seed, self._executor(), self.n_jobs, checkpoint, bool(given.get("verbose")), progress
        )

    def __sklearn_clone__(self) -> Self:
        """Clone the estimator but share its executor, as a Dask client is a live connection."""
        detached = copy.copy(self)
        detached.executor = None
        return BaseEstimator.__sklearn_clone__(detached).set_params(executor=self.executor)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out a Dask client, which cannot be pickled. The copy then runs on local threads."""
        state = super().__getstate__()
        return state if isinstance(self.executor, LocalExecutor) else state | {"executor": None}

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        return {
            "parameters": self._plain_parameters(),
            "reader": self._reader,
            "fitted": self._fitted_state(),
        }

    def _plain_parameters(self) -> dict[str, Any]:
        """Return the parameters that a model file holds. A stage among them becomes a dict of its own.

        Splits belong to the training rows, and a splitter is code, so such a `cv` is left out.
        """
        return {
            name: value._plain_parameters() if isinstance(value, Stage) else value
            for name, value in self.get_params(deep=False).items()
            if name not in _NOT_STORED and not (name == "cv" and names_splits(value))
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        parameters = dict(state["parameters"])
        for name, kind in cls._stage_parameters.items():
            if isinstance(parameters.get(name), dict):
                parameters[name] = kind(**parameters[name])
        stage = cls(**parameters)
        stage._check_parameters()
        require(isinstance(state["reader"], TableReader), "the features")
        stage._restore(state["fitted"], state["reader"])
        stage._adopt_reader(state["reader"])
        return stage

    def _fitted_state(self) -> dict[str, Any]:
        """Return what the fit has learned, for a model file."""
        raise NotImplementedError

    def _restore(self, fitted: dict[str, Any], reader: TableReader) -> None:
        """Restore a `_fitted_state` from a file, and check everything that a kernel will use as an index."""
        raise NotImplementedError
