"""The anomaly detector, as a river estimator."""

import copy
import threading
from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from river import base

from streamtree._errors import InputError
from streamtree.data.columns import factorize
from streamtree.data.encoding import FeatureEncoder
from streamtree.data.rows import Schema
from streamtree.data.task import Task
from streamtree.stream.anomalies import kernels
from streamtree.stream.anomalies.profile import (
    FALSE_ALARM_RATE,
    MEMORY_ROWS,
    Profile,
    Scan,
    Settings,
    check_width,
)
from streamtree.stream.dicts import extend, read_dict
from streamtree.stream.encoded import encoders_for

# A new node borrows from only this many others, so that the time does not grow as the square of the nodes.
_MOST_TEACHERS = 32


class Findings(NamedTuple):
    """What a detector found in a batch, with an entry for each row.

    Attributes:
        scores: How unusual the row is. Above 1 is an alarm.
        alarms: Whether it is an alarm.
        blamed: For an alarm, the name of the column that is most to blame. For other rows, None.
    """

    scores: np.ndarray
    alarms: np.ndarray
    blamed: np.ndarray


class AnomalyDetector(base.AnomalyDetector):
    """Scores each row by how far it lies from the usual and the recent readings. Above 1 is an alarm.

    It needs no labels, no scaling and no clean start. Readings may be missing, and columns that hold
    categories are ignored. The order of the rows matters. Any number of threads may use one detector.

    One detector can watch many sensors: pass each row's `node`. Every node has its own usual readings, and
    a new one starts from how the others' columns vary and go together. Nodes' names are compared as text.

    Args:
        false_alarm_rate: The share of ordinary rows that raise an alarm, in the long run.
        memory: About how many of a node's latest rows define what is usual. A smaller memory accepts a
            lasting change sooner.

    Examples:
        >>> X = np.random.default_rng(0).normal([20, 1000], [1, 5], (500, 2))
        >>> detector = AnomalyDetector()
        >>> scores = detector.prequential({"temperature": X[:, 0], "pressure": X[:, 1]})
        >>> detector.alarm_one({"temperature": 20.3, "pressure": 1002})
        False
        >>> odd = {"temperature": 20.3, "pressure": 900}
        >>> detector.alarm_one(odd), list(detector.blame_one(odd))
        (True, ['pressure', 'temperature'])
    """

    def __init__(self, false_alarm_rate: float = FALSE_ALARM_RATE, memory: int = MEMORY_ROWS) -> None:
        self._settings = Settings.checked(false_alarm_rate, memory)
        self._lock = threading.RLock()
        self._features = FeatureEncoder()
        self._profiles: dict[str | None, Profile] = {}
        vars(self).update(false_alarm_rate=false_alarm_rate, memory=memory)

    def learn_one(self, x: dict[Any, Any], node: Hashable = None) -> None:
        """Learn one row.

        Args:
            x: The readings by name. None, NaN and an absent name are missing. New names may come at any time.
            node: The sensor that the row is from.
        """
        with self._lock:
            X, is_known = read_dict(self._features, x)
            if not is_known:
                check_width(len(self._features.positions.keys() | x.keys()))
                extend(self._features, x)
                self._widen()
                X, _ = read_dict(self._features, x)
            self._profile(node, keep=True).scan(self._numbers(X), self._settings)

    def score_one(self, x: dict[Any, Any], node: Hashable = None) -> float:
        """Return a row's score, without learning it. It is 0 until a column has had five readings."""
        return self._look_at(x, node).scores.item()

    def alarm_one(self, x: dict[Any, Any], node: Hashable = None) -> bool:
        """Return whether a row raises an alarm, without learning it."""
        return self.score_one(x, node) > 1

    def blame_one(self, x: dict[Any, Any], node: Hashable = None) -> dict[Hashable, float]:
        """Return each column's share of the blame for a row's score, with the largest first."""
        with self._lock:
            blame = self._look_at(x, node).blame
            order = np.argsort(-blame, kind="stable").tolist()
            return {self._features.names[at]: float(blame[at] / blame.sum()) for at in order if blame[at]}

    def prequential(self, X: Any, nodes: Any = None) -> np.ndarray:
        """Score each row of a batch and then learn it, as `score_one` and `learn_one` would.

        Args:
            X: An array, a pandas or polars frame, an Arrow table, a dict of columns or a list of dicts.
            nodes: The sensor of each row.

        Returns:
            The scores.
        """
        return self.findings(X, nodes).scores

    def findings(self, X: Any, nodes: Any = None) -> Findings:
        """Do as `prequential` does, and return the alarms and their most blamed columns too."""
        with self._lock:
            features = copy.deepcopy(self._features)  # so that a refused batch changes nothing
            matrix = features.learn(self._by_name(X))
            check_width(len(features.names))
            groups = _rows_by_node(nodes, len(matrix))
            self._features = features
            self._widen()
            matrix = self._numbers(matrix)
            scores = np.empty(len(matrix))
            culprits = np.empty(len(matrix), np.int64)
            for node, rows in groups:
                profile = self._profile(node, keep=True)
                scores[rows], culprits[rows], _ = profile.scan(matrix[rows], self._settings)
        names = np.fromiter([*features.names, None], object)
        return Findings(scores, scores > 1, names[np.where(scores > 1, culprits, -1)])

    @property
    def schema(self) -> Schema:
        """The columns that have been met."""
        with self._lock:
            return self._features.schema(task=Task.UNSUPERVISED)

    @property
    def nodes(self) -> list[str]:
        """The names of the nodes that have been met."""
        with self._lock:
            return [node for node in self._profiles if node is not None]

    def _look_at(self, x: Mapping[Hashable, Any], node: Hashable) -> Scan:
        with self._lock:
            X = self._numbers(read_dict(self._features, x)[0])
            return self._profile(node, keep=False).scan(X, self._settings, learn=False)

    def _profile(self, node: Hashable, keep: bool) -> Profile:
        """Return a node's profile. A new node's borrows from the others, and is stored only if `keep`."""
        name = None if node is None else str(node)
        if name in self._profiles:
            return self._profiles[name]
        if name is None and len(self._profiles) == 1:
            return next(iter(self._profiles.values()))
        profile = Profile(len(self._features.names))
        if self._profiles:
            profile.borrow(np.sum([known.n_rows * known.lesson() for known in self._teachers()], axis=0))
        if keep:
            self._profiles[name] = profile
        return profile

    def _teachers(self) -> list[Profile]:
        return list(islice(self._profiles.values(), _MOST_TEACHERS))

    def _widen(self) -> None:
        n_columns = len(self._features.names)
        for node, profile in self._profiles.items():
            if len(profile.columns) < n_columns:
                self._profiles[node] = profile.widened(n_columns)

    def _numbers(self, X: np.ndarray) -> np.ndarray:
        return without_categories(X, self._features.categories)

    def _by_name(self, X: Any) -> Any:
        """Take an array's columns as the features in order, even if those were first given with names."""
        names = self._features.names
        if not isinstance(X, np.ndarray) or X.ndim != 2 or not names:
            return X
        if X.shape[1] != len(names):
            raise InputError(f"X has {X.shape[1]} unnamed columns, but the detector has {len(names)}")
        return X if set(names) == set(range(len(names))) else dict(zip(names, X.T, strict=True))

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"false_alarm_rate", "memory"}

    def __setattr__(self, name: str, value: Any) -> None:
        # River's `mutate` only sets attributes, so this is where a new argument takes effect.
        if name in self._mutable_attributes:
            self._settings = Settings.checked(**self._get_params() | {name: value})
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return copy.deepcopy({name: value for name, value in vars(self).items() if name != "_lock"})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """Return a detector with the same arguments, which has learned the same if `include_attributes`."""
        twin = copy.deepcopy(self) if include_attributes else super().clone()
        twin.mutate(new_params or {})
        return twin

    @classmethod
    def _around(cls, schema: Schema, profile: Profile, arguments: Mapping[str, Any]) -> Self:
        """Return a detector that goes on from a copy of one profile."""
        detector = cls(**arguments)
        detector._features, _ = encoders_for(schema)
        detector._profiles[None] = copy.deepcopy(profile)
        return detector

    @classmethod
    def _joined(cls, detectors: Mapping[Hashable, Self]) -> Self:
        """Return one detector of many nodes, given the detector of each."""
        joined = copy.deepcopy(next(iter(detectors.values())))
        joined._profiles = {str(node): one._profile(None, keep=False) for node, one in detectors.items()}
        return joined

    def _for_export(self, node: str | None) -> tuple[dict[str, np.ndarray], dict[str, float], bool]:
        """Return one node's arrays, the constants of a C header, and whether floats are too coarse."""
        constants = {name: value for name, value in vars(kernels).items() if name.isupper()}
        with self._lock:
            arrays = self._profile(node, keep=False).state()
            needs_double = any(profile.needs_double for profile in self._profiles.values())
        settings = {name.upper(): value for name, value in self._settings._asdict().items()}
        return arrays, constants | settings, needs_double

    def _state(self) -> dict[str, Any]:
        with self._lock:
            profiles = {node: profile.state() for node, profile in self._profiles.items()}
            return {"arguments": self._get_params(), "features": self._features._state(), "nodes": profiles}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        detector = cls(**state["arguments"])
        detector._features = FeatureEncoder._from_state(state["features"])
        check_width(n_columns := len(detector._features.names))
        detector._profiles = {
            node: Profile.from_state(own, n_columns) for node, own in state["nodes"].items()
        }
        return detector


def without_categories(X: np.ndarray, categories: Iterable[Any]) -> np.ndarray:
    """Return encoded rows in which every category is missing, since its code is no reading."""
    is_category = [known is not None for known in categories]
    return np.where(is_category, np.nan, X) if any(is_category) else X


def _rows_by_node(nodes: Any, n_rows: int) -> list[tuple[Hashable, slice | np.ndarray]]:
    """Return each node with the places of its rows, in the order in which the nodes first appear."""
    if nodes is None:
        return [(None, slice(None))]
    coded = factorize(nodes)
    if len(coded.codes) != n_rows or (coded.codes < 0).any():
        raise InputError(f"nodes must name the node of each of the {n_rows:,} rows")
    order = np.argsort(coded.codes, kind="stable")
    return list(zip(coded.values, np.split(order, np.bincount(coded.codes).cumsum()[:-1]), strict=False))
