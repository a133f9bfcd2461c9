"""What the deep forest's estimators have in common."""

import copy
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from streamtree.forest.base import TableEstimator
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

    `_fit` and its like take the float32 matrix of a reader, so that stages chain without reading twice.
    """

    _stage_parameters: ClassVar[dict[str, type]] = {}  # which may hold an unfitted stage, and of what class
    executor: Any

    def _executor(self) -> Any:
        return choose_executor(self.executor, self.n_jobs)

    def _new_context(self, progress: Progress | None = None) -> FitContext:
        """The context of one fit. A stage that has no `checkpoint` or `verbose` goes without."""
        given = vars(self)
        seed = self._draw_seed()
        checkpoint = None if given.get("checkpoint") is None else Checkpoint(given["checkpoint"])
        if checkpoint is not None and given["random_state"] is None:
            seed = checkpoint.first_seed(seed)
        return FitContext(
            seed, self._executor(), self.n_jobs, checkpoint, bool(given.get("verbose")), progress
        )

    def __sklearn_clone__(self) -> Self:
        """A client is a live connection, so clones share it."""
        detached = copy.copy(self)
        detached.executor = None
        return BaseEstimator.__sklearn_clone__(detached).set_params(executor=self.executor)

    def __getstate__(self) -> dict[str, Any]:
        """A client cannot be pickled, so the copy runs on local threads."""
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
        """The parameters that a model file holds, with any stage among them as a dict of its own.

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
        """What the fit has learned, for a model file."""
        raise NotImplementedError

    def _restore(self, fitted: dict[str, Any], reader: TableReader) -> None:
        """Take on a `_fitted_state` from a file, and check all that a kernel will index with."""
        raise NotImplementedError
