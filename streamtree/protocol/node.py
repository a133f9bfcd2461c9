"""The boundary between a node and its host: rows, messages and wake-ups go in, and requests come out."""

import json
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamtree.models import find_model, model_name
from streamtree.models.base import SharedModel
from streamtree.models.correction import Correction, Learn, correction_for
from streamtree.protocol.deployment import Deployment


class Send(NamedTuple):
    """A request to send a message. The host calls `receive` at each neighbour that gets all of it.

    If a neighbour in `to` does not acknowledge it, the host calls `undelivered` at the sender.
    """

    payload: bytes
    to: tuple[int, ...] | None  # None is a broadcast, which nobody acknowledges


class Wake(NamedTuple):
    """A request that the host call `wake(tag)` after some time, unless the node is switched off first."""

    after_periods: float
    tag: Hashable


class LinkReport(NamedTuple):
    """What the radio can tell of one message to one named neighbour, once it is done with it."""

    neighbour: int
    payload: bytes
    transmissions: int  # of frames that this neighbour was to acknowledge, repeats included
    acknowledged: int  # frames
    delivered: bool  # whether all were


@dataclass(frozen=True)
class Setup:
    """All that a node is told before it starts. Nodes are named by their index, from 0."""

    index: int
    neighbours: tuple[int, ...]
    weights: tuple[float, ...]  # of the link to each neighbour, for averaging
    deployment: Deployment  # what all nodes are told alike

    @property
    def n_nodes(self) -> int:
        """In the whole network."""
        return self.deployment.n_nodes

    @property
    def n_features(self) -> int:
        """The columns of X."""
        return len(self.deployment.schema.features)

    @property
    def n_classes(self) -> int:
        """Labels are codes from 0 to one less than this. In regression it is 0, and they are numbers."""
        return len(self.deployment.schema.classes)


def _noting_own_rows(observe: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """An `observe`, such that `learn` can tell the node's own rows from those that it was sent."""

    @wraps(observe)
    def noting(node: "Node", period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        outer_rows = node._own_rows
        node._own_rows = X = np.asarray(X)
        try:
            return observe(node, period, X, y)
        finally:
            node._own_rows = outer_rows

    return noting


class Node:
    """One sensor, as a state machine. As it stands it learns alone; a protocol overrides some events.

    A host calls the *events* `observe`, `receive`, `wake`, `undelivered` and `resume`, with late labels
    `await_labels` and `adapt`, and makes what reports its radio allows. After each it carries out
    `take_requests()`. A node has no clock, socket or randomness of its own, so the same events always
    bring the same requests.

    Rows are float64 matrices in which NaN is missing and a category is its code. Labels are codes too,
    and -1 is no prediction. Where the schema says `regression` they are floats, and NaN is no prediction.

    >>> class Chatty(Node):
    ...     name = "chatty"
    ...
    ...     def observe(self, period, X, y):
    ...         self.broadcast(b"hello")
    ...         return self.learn(X, y)
    >>> from streamtree.sim import simulate
    >>> simulate("sea", rows=1000, nodes=4, protocols=[Chatty]).summary["bytes"][0].as_py() > 0
    True
    """

    name: ClassVar[str] = "local"

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._deployment = setup.deployment
        self._replica = self._make_replica()
        self.payloads_dropped = 0  # because they were malformed, or from another deployment
        self._requests: list[Send | Wake] = []
        self._correction: Correction | None = None
        if setup.deployment.personal:
            alone = setup.deployment._factory() if has_protocol(type(self)) else None
            self._correction = correction_for(setup.deployment.schema, self._replica, alone)
        self._own_rows: np.ndarray | None = None  # while `observe` runs, those that it was given
        # A protocol that never teaches its replica must not be credited with the correction's predictions.
        self._teaches_replica = False
        self._labels_come_by_adapt = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "observe" in vars(cls):
            cls.observe = _noting_own_rows(cls.observe)  # type: ignore[method-assign, assignment]

    def _make_replica(self) -> SharedModel:
        return self._deployment._factory()

    @classmethod
    def _agreed_terms(cls, deployment: Deployment) -> dict[str, Any]:
        """Return the settings that this protocol's nodes must have in common, besides the schema."""
        return {"model": model_name(find_model(deployment.model))} | deployment._factory.agreed_settings()

    # Events.

    @_noting_own_rows
    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A period begins, with the rows whose labels it brings. Return what was predicted for each.

        With late or scarce labels the host has already asked `predict` for each row as it arrived.
        """
        return self.learn(X, y)

    def await_labels(self, X: np.ndarray) -> None:
        """These rows have just been predicted, and their labels will be late, if they come."""
        if self._correction is not None:
            self._correction.await_labels(self._deployment._checked_features(X))

    def adapt(self, X: np.ndarray, y: np.ndarray) -> None:
        """Late or scarce labels have just come. `observe` gets them too, with the rest of the period's.

        As it stands it teaches them to the node's own correction.
        """
        if self._correction is not None and self._teaches_replica:
            self._labels_come_by_adapt = True
            self._correction.learn(*self._deployment._checked_rows(X, y))

    def receive(self, sender: int, payload: bytes) -> None:
        """A whole message has come. It may come twice, and out of order."""

    def wake(self, tag: Hashable) -> None:
        """A wait that `wake_after` began is over."""

    def undelivered(self, neighbour: int) -> None:
        """A neighbour did not acknowledge a message, though it may have heard it."""

    def link_report(self, report: LinkReport) -> None:
        """How a `send` went, just before any `undelivered`. Links that never lose a frame need not report."""

    def bytes_report(self, sent_bytes: int) -> None:
        """Under a budget, just before `observe`: all that the radio has sent since the last such report."""

    def resume(self) -> None:
        """The node was switched on late, or again. Its waits and unsent messages are gone."""

    # What a host may ask at any time.

    def take_requests(self) -> list[Send | Wake]:
        """What the node has asked for since this was last called, in order."""
        requests = self._requests
        self._requests = []
        return requests

    def predict(self, X: np.ndarray) -> np.ndarray:
        """What the node predicts for rows of its own. It changes nothing."""
        predictor = self._replica if self._correction is None else self._correction
        return predictor.predict(self._deployment._checked_features(X))

    # What a protocol may call.

    def send(self, payload: bytes, to: Iterable[int]) -> None:
        """Send to some neighbours at once, with acknowledgements and repeats."""
        if recipients := tuple(to):
            self._requests.append(Send(payload, recipients))

    def broadcast(self, payload: bytes) -> None:
        """Send once, to whichever neighbours hear it."""
        self._requests.append(Send(payload, None))

    def wake_after(self, periods: float, tag: Hashable = None) -> None:
        """Ask for `wake(tag)` after this many periods, which may be a fraction."""
        self._requests.append(Wake(periods, tag))

    def learn(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Grow this node's tree on rows, and return what was predicted for each just before learning it.

        The rows that `observe` was given, or slices of them, also teach the node's own correction, which
        then makes the predictions. Other rows, such as a neighbour's, reach only the tree.
        """
        are_own = self._own_rows is not None and np.may_share_memory(X, self._own_rows)
        X, y = self._deployment._checked_rows(X, y)
        if are_own:
            return self._corrected(X, y, self._replica.learn_alone)
        return self._replica.learn_alone(X, y)

    def _state(self) -> dict[str, Any]:
        correction = None if self._correction is None else self._correction.state()
        return {"replica": self._replica.state(), "correction": correction}

    def _load_state(self, state: Mapping[str, Any]) -> None:
        self._replica.load_state(state["replica"])
        if self._correction is not None and state["correction"] is not None:
            self._correction.load_state(state["correction"])

    def _corrected(self, X: np.ndarray, y: np.ndarray, teach_replica: Learn) -> np.ndarray:
        """Teach the node's own rows to its replica and to its correction, and return what it predicted."""
        self._teaches_replica = True
        if self._correction is None or self._labels_come_by_adapt:
            return teach_replica(X, y)
        return self._correction.learn(X, y, teach_replica)


def agreed_terms(kind: type[Node], deployment: Deployment) -> dict[str, Any]:
    """Return, by name, everything that two nodes must have in common to understand each other's messages."""
    schema = deployment.schema
    return {
        "protocol": kind.name,
        "name": deployment.name,
        "features": list(map(str, schema.features)),
        "categories": [None if known is None else list(map(str, known)) for known in schema.categories],
        "classes": list(map(str, schema.classes)),
        "task": schema.task.name,
    } | kind._agreed_terms(deployment)


def fingerprint(kind: type[Node], deployment: Deployment) -> int:
    """Return a CRC-32 of the `agreed_terms`. Nodes whose fingerprints differ drop each other's messages."""
    known = deployment._fingerprints
    if kind not in known:
        known[kind] = zlib.crc32(
            json.dumps(agreed_terms(kind, deployment), sort_keys=True, default=str).encode()
        )
    return known[kind]


def has_protocol(kind: type[Node]) -> bool:
    """Whether such nodes do anything with their rows but learn them alone."""
    return kind.observe is not Node.observe or kind.receive is not Node.receive


def predict_uncorrected(node: Node, X: np.ndarray) -> np.ndarray:
    """What a node's `predict` says without its own correction, as it would for any node's rows."""
    correction = node._correction
    node._correction = None
    try:
        return node.predict(X)
    finally:
        node._correction = correction


def node_state(node: Node) -> dict[str, Any]:
    """What a node has learned, in plain values and arrays. Routes and messages are no part of it."""
    return node._state()


def restore_node(node: Node, state: Mapping[str, Any]) -> None:
    """Give a new node what `node_state` returned. Its host then calls `resume`."""
    node._load_state(state)


def replica_of(node: Node) -> SharedModel:
    """A node's model, for those who measure a network from outside. Driving a node does not need it."""
    return node._replica
