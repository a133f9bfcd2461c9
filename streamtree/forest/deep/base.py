"""What the deep forest's estimators have in common."""

import copy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from streamtree._errors import InputError
from streamtree._parameters import Allowed, check_parameters, number, one_of, whole
from streamtree.forest.deep.checkpoint import Checkpoint
from streamtree.forest.deep.crossfit import Progress, Run
from streamtree.forest.inputs import TableReader
from streamtree.shuffle.local import LocalExecutor
from streamtree.shuffle.run import choose_executor
from streamtree.tree.validation import require

NONE, FLAG = one_of(None), one_of(True, False)
SHARE = number(lambda value: 0 < value <= 1, "a number in (0, 1]")
N_JOBS = number(lambda value: isinstance(value, Integral) and value != 0, "a whole number but 0") | NONE


def whole_numbers(value: Any, most: int) -> bool:
    """Whether `value` is a list or tuple of 1 to `most` positive whole numbers."""
    listed = isinstance(value, list | tuple) and 1 <= len(value) <= most
    return listed and all(whole(1).test(entry) for entry in value)


SHAPE = NONE | Allowed(
    lambda value: whole_numbers(value, 3), "(length,), (height, width) or (height, width, channels)"
)

# These belong to the machine that a model was fitted on, so a model file leaves them out.
_NOT_STORED = ("executor", "checkpoint")


class Stage(BaseEstimator):
    """An estimator that reads tables and runs its jobs on an executor.

    `_fit` and its like take the float32 matrix of a reader, so that stages chain without reading twice.
    """

    _allowed: ClassVar[dict[str, Allowed]]
    _stage_parameters: ClassVar[dict[str, type]] = {}  # which may hold an unfitted stage, and of what class
    feature_names_in_: np.ndarray
    executor: Any
    n_jobs: int | None

    def _check_parameters(self) -> None:
        check_parameters(vars(self), {**self._allowed, "n_jobs": N_JOBS})

    def _executor(self) -> Any:
        return choose_executor(self.executor, self.n_jobs)

    def _run(self, progress: Progress | None = None) -> Run:
        given = vars(self)
        seed = int(check_random_state(given["random_state"]).randint(2**31 - 1))
        checkpoint = None if given.get("checkpoint") is None else Checkpoint(given["checkpoint"])
        if checkpoint is not None and given["random_state"] is None:
            seed = checkpoint.first_seed(seed)
        return Run(seed, self._executor(), self.n_jobs, checkpoint, bool(given.get("verbose")), progress)

    def _input_names(self, given: Any = None) -> list[str]:
        """The features' names, as scikit-learn's `get_feature_names_out` wants them checked."""
        own = [name if isinstance(name, str) else f"x{name}" for name in self._reader.names]
        if given is not None and len(given) != len(own):
            raise InputError(f"input_features should have length equal to number of features ({len(own)})")
        if given is not None and hasattr(self, "feature_names_in_") and list(given) != own:
            raise InputError("input_features is not equal to feature_names_in_")
        return own if given is None else list(given)

    def _adopt_reader(self, reader: TableReader) -> None:
        """The last step of a fit."""
        self._reader = reader
        self.n_features_in_ = reader.n_features
        if hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if all(isinstance(name, str) for name in reader.names):
            self.feature_names_in_ = np.array(reader.names, object)

    def _read(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._reader.read(X, type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_reader")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """A client is a live connection, so clones share it."""
        detached = copy.copy(self)
        detached.executor = None
        return BaseEstimator.__sklearn_clone__(detached).set_params(executor=self.executor)

    def __getstate__(self) -> dict[str, Any]:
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
        return {
            name: value._plain_parameters() if isinstance(value, Stage) else value
            for name, value in self.get_params(deep=False).items()
            if name not in _NOT_STORED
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
        raise NotImplementedError

    def _restore(self, fitted: dict[str, Any], reader: TableReader) -> None:
        raise NotImplementedError
