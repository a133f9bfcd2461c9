"""The base class of the nodes whose rows pass a `Guard` on their way into the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamtree.data.task import Task
from streamtree.protocol.node import Node, Setup, Suspect
from streamtree.protocol.sensors.guard import Guard, Profiles


class GuardedNode(Node):
    """A node that predicts all its rows, and teaches its replica only those that its guard admits.

    Its own correction learns them all. A subclass passes the guard its messages and its timers.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.guard = Guard(self, self._broadcast_profiles, self._learn_released)

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        return self.guard.suspects

    def inspect(self, X: np.ndarray) -> None:
        self.guard.inspect(self._deployment._checked_features(X))

    def learn_admitted(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Predict and learn the rows that the guard has just been asked to `admit`."""
        if self.guard.admitted is None:
            return self._corrected(X, y, self._teach)
        predicted = self._corrected(X, y, self._only_predict)
        X, y = self.guard.admitted_of(X, y)
        if len(y):
            self._teach(X, y, has_adapted=self._adapts_to_all)
        return predicted

    @property
    def _adapts_to_all(self) -> bool:
        """Whether the replica adapts to rows that are held back, too.

        A new node has nothing else to predict by, and a detector of anomalies must follow its own readings.
        """
        return self.guard.is_new or self._deployment.schema.task is Task.UNSUPERVISED

    def _only_predict(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the replica's predictions for some rows, and count none of them."""
        if self._adapts_to_all:
            return self._replica.observe(X, y, count=False)
        return self._replica.predict(X)

    def _learn_released(self, X: np.ndarray, y: np.ndarray) -> None:
        """Learn the rows that have waited for the guard's verdict. There may be none."""
        if len(y):
            self._teach(X, y, has_adapted=self._adapts_to_all)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"guard": self.guard.state()}

    def _load_state(self, state: Mapping[str, Any]) -> None:
        super()._load_state(state)
        if "guard" in state:
            self.guard.load_state(state["guard"])

    # What a subclass adds.

    def _teach(self, X: np.ndarray, y: np.ndarray, has_adapted: bool = False) -> np.ndarray:
        """Teach the replica some admitted rows, and return what it predicted for them."""
        raise NotImplementedError

    def _broadcast_profiles(self, message: Profiles) -> None:
        raise NotImplementedError
