"""The boundary between a node and its host: rows, messages and wake-ups go in, and requests come out."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamtree.models import find_model, model_name
from streamtree.models.base import SharedModel
from streamtree.models.correction import ClassCorrection, Correction, Learn, correction_for
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.wire.envelope import fingerprint_of


class Send(NamedTuple):
    """A request to send a message. The host calls `receive` at each neighbour that gets all of it.

    If a neighbour in `to` does not acknowledge it, the host calls `undelivered` at the sender.

    Attributes:
        payload: The message.
        to: The neighbours that should acknowledge it. None is a broadcast, which nobody acknowledges.
    """

    payload: bytes
    to: tuple[int, ...] | None


class Wake(NamedTuple):
    """A request that the host call `wake(tag)` after some time, unless the node is switched off first."""

    after_periods: float
    tag: Hashable


class LinkReport(NamedTuple):
    """The radio's report on one message to one neighbour, once it has finished with that message."""

    neighbour: int
    payload: bytes
    transmissions: int  # the frames sent to this neighbour, retransmissions included
    acknowledged: int  # frames
    delivered: bool  # whether every frame was acknowledged


class Suspect(NamedTuple):
    """A column of a node's own rows that looks broken, beside what other nodes read."""

    column: str  # a feature's name, or "label"
    since: int  # the period, as the host numbers them
    reason: str

    def sentence(self, node: Hashable, when: str) -> str:
        """Say what is wrong, given the node's name and the time that `since` stands for."""
        return f"At node {node}, column {self.column!r} looks wrong since {when}: {self.reason}."


@dataclass(frozen=True)
class Setup:
    """Everything that a node is told before it starts.

    Attributes:
        index: The node's own number. A simulation counts from 0, and a live fleet takes a hash of the name.
        neighbours: The numbers of the nodes that it has links to.
        weights: The weight of the link to each neighbour, for averaging.
        deployment: What all nodes are told alike.
        sink: The number of the deployment's sink, if nodes are not numbered from 0.
    """

    index: int
    neighbours: tuple[int, ...]
    weights: tuple[float, ...]
    deployment: Deployment
    sink: int | None = None

    @property
    def is_sink(self) -> bool:
        """Whether this is the node to which `central` sends the rows."""
        return self.index == (self.deployment.sink if self.sink is None else self.sink)

    @property
    def n_nodes(self) -> int:
        """The number of nodes in the whole network."""
        return self.deployment.n_nodes

    @property
    def n_features(self) -> int:
        """The number of columns of `X`."""
        return len(self.deployment.schema.features)

    @property
    def n_classes(self) -> int:
        """The number of classes. It is 0 if labels are numbers."""
        return len(self.deployment.schema.classes)


def _noting_own_rows(observe: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Wrap an `observe` method, so that `learn` can tell the node's own rows from rows that it received."""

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
    """One sensor, as a state machine. This class learns alone, and a protocol overrides some of its events.

    A host calls the *events*, from `observe` to `resume`, and after each it carries out `take_requests()`.
    A node has no clock, socket or randomness of its own, so the same events always cause the same requests.

    Rows are float64 matrices in which NaN is missing and a category is its code. Labels are class codes,
    and -1 is no prediction. In regression they are floats, and NaN is no prediction.

    Args:
        setup: The node's index, its neighbours and the deployment.

    Examples:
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
        self._correction = self._make_correction() if setup.deployment.personal else None
        self._own_rows: np.ndarray | None = None  # the rows of the `observe` call that is running
        # A protocol that never teaches its replica must not be credited with the correction's predictions.
        self._teaches_replica = False
        self._labels_come_by_adapt = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "observe" in vars(cls):
            cls.observe = _noting_own_rows(cls.observe)  # type: ignore[method-assign, assignment]

    def _make_replica(self) -> SharedModel:
        return self._deployment._factory()

    def _make_correction(self, lone_state: Mapping[str, Any] | None = None) -> Correction:
        alone = self._deployment._factory.lone(lone_state) if has_protocol(type(self)) else None
        return correction_for(self._deployment.schema, self._replica, alone)

    @classmethod
    def _agreed_terms(cls, deployment: Deployment) -> dict[str, Any]:
        """Return the settings that this protocol's nodes must have in common, besides the schema."""
        return {"model": model_name(find_model(deployment.model))} | deployment._factory.agreed_settings()

    # Events.

    @_noting_own_rows
    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Begin a period, with the rows whose labels it brings. Return what was predicted for each.

        It is called even if there are no rows. With late or scarce labels, the host has already called
        `predict` for each row as it arrived.
        """
        return self.learn(X, y)

    def inspect(self, X: np.ndarray) -> None:
        """Take rows that have just been predicted and have no label, to check the node's sensors by."""

    def await_labels(self, X: np.ndarray) -> None:
        """Note that these rows have just been predicted, and that their labels will come late, if at all."""
        if self._correction is not None:
            self._correction.await_labels(self._deployment._checked_features(X))

    def adapt(self, X: np.ndarray, y: np.ndarray) -> None:
        """Take late or scarce labels as soon as they come. By default they teach the node's own correction.

        `observe` gets the same rows again, with the rest of the period's.
        """
        if self._correction is not None and self._teaches_replica:
            self._labels_come_by_adapt = True
            self._correction.learn(*self._deployment._checked_rows(X, y))

    def receive(self, sender: int, payload: bytes) -> None:
        """Handle a whole message from a neighbour. It may come twice, and out of order."""

    def wake(self, tag: Hashable) -> None:
        """Handle the end of a wait that `wake_after` began."""

    def undelivered(self, neighbour: int) -> None:
        """Handle a neighbour's failure to acknowledge a message. It may have heard it all the same."""

    def link_report(self, report: LinkReport) -> None:
        """Take the radio's report on a `send`, before any `undelivered`. A lossless link gives none."""

    def bytes_report(self, sent_bytes: int) -> None:
        """Under a budget, just before `observe`, take the bytes sent since the last such report."""

    def resume(self) -> None:
        """Handle being switched on late, or again. The node's waits and unsent messages are gone."""

    # What a host may ask at any time.

    def take_requests(self) -> list[Send | Wake]:
        """Return, in order, the requests that the node has made since the last call."""
        requests = self._requests
        self._requests = []
        return requests

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the node's prediction for each row, without learning anything."""
        predictor = self._replica if self._correction is None else self._correction
        return predictor.predict(self._deployment._checked_features(X))

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        """The node's own columns that look broken now. While there are any, it shares none of its rows."""
        return ()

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
        """Teach rows to this node's model, and return what was predicted for each just before learning it.

        The rows that `observe` was given, or slices of them, also teach the node's own correction, which
        then makes the predictions. Other rows, such as a neighbour's, teach only the model.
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
            self._correction = self._make_correction(state["correction"]["alone"])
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
        "features": _names(schema.features),
        "categories": [None if known is None else _names(known) for known in schema.categories],
        "classes": _names(schema.classes),
        "task": schema.task.name,
    } | kind._agreed_terms(deployment)


def _names(names: Iterable[Hashable]) -> list[str | float]:
    """Return names as text. A float stays one, since languages print it differently."""
    return [float(name) if isinstance(name, float) else str(name) for name in names]


def fingerprint(kind: type[Node], deployment: Deployment) -> int:
    """Return a CRC-32 of the `agreed_terms`. Nodes whose fingerprints differ drop each other's messages."""
    known = deployment._fingerprints
    if kind not in known:
        known[kind] = fingerprint_of(agreed_terms(kind, deployment))
    return known[kind]


def has_protocol(kind: type[Node]) -> bool:
    """Return whether such nodes do more than learn their own rows alone."""
    return kind.observe is not Node.observe or kind.receive is not Node.receive


def predict_uncorrected(node: Node, X: np.ndarray) -> np.ndarray:
    """Return a node's predictions without its own correction, as is fair for other nodes' rows."""
    correction = node._correction
    node._correction = None
    try:
        return node.predict(X)
    finally:
        node._correction = correction


def class_probabilities(node: Node, X: np.ndarray) -> np.ndarray:
    """Return the probabilities behind a node's `predict`, with a column for each class."""
    correction = node._correction
    predictor = correction if isinstance(correction, ClassCorrection) else node._replica
    return predictor.predict_proba(node._deployment._checked_features(X))


def node_state(node: Node) -> dict[str, Any]:
    """Return what a node has learned, as plain values and arrays. Routes and messages are left out."""
    return node._state()


def restore_node(node: Node, state: Mapping[str, Any]) -> None:
    """Give a new node what `node_state` returned. Its host then calls `resume`."""
    node._load_state(state)


def replica_of(node: Node) -> SharedModel:
    """Return a node's replica of the model, for its helpers and for measuring a network from outside."""
    return node._replica
