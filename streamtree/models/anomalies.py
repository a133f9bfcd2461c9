"""The anomaly detector as a model that nodes share.

Each node scores its rows by its own profile. What travels is the sum of the nodes' lessons: how much each
column varies at a node, and how the columns go together. A node leans on that while it is young, and less and
less as its own rows come. `stream.anomalies` has the method.

Under `central` the sink cannot tell whose a row is. It learns its lesson from all rows mixed, so the
differences between nodes count as variation.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from streamtree._errors import InputError
from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.models.base import SharedModel
from streamtree.stream.anomalies.detector import AnomalyDetector, without_categories
from streamtree.stream.anomalies.profile import FALSE_ALARM_RATE, MEMORY_ROWS, Profile, Settings, check_width


class SharedAnomalyDetector(SharedModel):
    """One node's anomaly detector. Its prediction for a row is the score, and above 1 is an alarm."""

    def __init__(
        self, schema: Schema, false_alarm_rate: float = FALSE_ALARM_RATE, memory: int = MEMORY_ROWS
    ) -> None:
        super().__init__(schema)
        if schema.task is not Task.UNSUPERVISED:
            raise InputError("the detector predicts no label; ask for it with --anomalies")
        check_width(len(schema.features))
        self._arguments = {"false_alarm_rate": false_alarm_rate, "memory": memory}
        self._settings = Settings.checked(false_alarm_rate, memory)
        self._own = Profile(len(schema.features))
        self._teacher = self._own  # the profile that has learned the latest rows
        self._borrowed = self.version

    def statistics(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights.sum() * self._teacher.lesson()

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._profile().scan(self._numbers(X), self._settings, learn=False).scores

    def observe(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        count: bool = True,
        adapt: bool = True,
    ) -> np.ndarray:
        self._teacher = self._profile() if adapt else self._mixed
        scores = self._teacher.scan(self._numbers(X), self._settings).scores
        if count and len(X):  # every row teaches the same lesson, so the first can stand for them all
            super().observe(X[:1], y[:1], np.array([len(X) if weights is None else weights.sum()], float))
        return scores

    def learn_alone(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.observe(X, y, count=False)

    def state(self) -> dict[str, Any]:
        return super().state() | {"profile": self._own.state()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        self._own = self._teacher = Profile.from_state(state["profile"], len(self.schema.features))

    def estimator(self) -> AnomalyDetector:
        return AnomalyDetector._around(self.schema, self._profile(), self._arguments)

    @cached_property
    def _mixed(self) -> Profile:
        """The profile of the rows that other nodes have sent."""
        return Profile(len(self.schema.features))

    def _profile(self) -> Profile:
        """Return this node's own profile, once it has borrowed from the latest totals."""
        if self._borrowed != self.version:
            self._own.borrow(self.totals)
            self._borrowed = self.version
        return self._own

    def _numbers(self, X: np.ndarray) -> np.ndarray:
        if X.shape[1:] != (len(self.schema.features),):
            raise InputError(f"rows of shape {X.shape} do not fit the schema")
        return without_categories(np.require(X, np.float64, ["C", "W", "A"]), self.schema.categories)
