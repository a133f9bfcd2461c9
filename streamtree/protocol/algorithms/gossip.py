"""`gossip`: every node learns a linear model, and neighbours average theirs. There is no tree and no root.

A node learns its own rows as they come, and:

1. broadcasts its model early in a period, if its turn has come. Turns grow rarer as the model settles;
2. half a period after it hears a neighbour, moves its model toward all the models that it has heard
   meanwhile, by the weights of their links.

Nothing is acknowledged or retransmitted. If a message is lost, that link's weight stays with the receiver.
"""

from collections.abc import Hashable
from enum import Enum, auto
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from streamtree._errors import InputError
from streamtree.data.task import Task
from streamtree.models.base import SharedModel
from streamtree.models.linear import LinearModel, linear_model_for
from streamtree.models.messages import Record
from streamtree.protocol.budget import Budget
from streamtree.protocol.deployment import Deployment
from streamtree.protocol.node import Setup, fingerprint
from streamtree.protocol.sensors.guard import FIRST_VERDICT_PERIODS, GuardTimer, Profiles
from streamtree.protocol.sensors.guarded import GuardedNode
from streamtree.protocol.wire.envelope import Envelope, MalformedMessage

_LONGEST_SILENCE_PERIODS = 32
# Neighbours speak at different moments of this first part of a period, and so before any of them mixes.
_SPEAKING_PERIODS = 0.4
_LISTENING_PERIODS = 0.5
_GOLDEN_RATIO = (5**0.5 - 1) / 2
# A node with this many times fewer rows than a neighbour is new. It takes that neighbour's model, and its own
# is ignored.
_NEWCOMER_FACTOR = 8
# For the budget: the bytes on the air for each byte of payload.
_OVERHEAD = 1.3


class Rumour(Record, frozen=True, tag=9):
    """The sender's model."""

    rows: Annotated[int, Meta(ge=1, lt=2**62)]  # the mean over nodes of the rows learned
    parameters: bytes


class _Timer(Enum):
    SPEAK = auto()
    MIX = auto()


class _Heard(NamedTuple):
    rows: int
    parameters: np.ndarray


class GossipNode(GuardedNode):
    """Averages its linear model with its neighbours'. It needs no agreement, so no fault can stall it."""

    name = "gossip"
    needs_ranges = True
    _model: LinearModel

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.budget = Budget(setup.deployment.budget)
        self._envelope = Envelope(fingerprint(type(self), setup.deployment), Rumour | Profiles)
        self._link_weights = dict(zip(setup.neighbours, setup.weights, strict=True))
        self._heard: dict[int, _Heard] = {}
        self._age_periods = 0
        self._speak_from_age = 0

    def _make_replica(self) -> SharedModel:
        deployment = self._deployment
        if deployment.schema.task is Task.UNSUPERVISED:
            raise InputError("gossip needs rows that have a label, as it averages models that predict one")
        ranges = deployment._ranges_for(self.name)
        self._model = linear_model_for(deployment.schema, ranges, deployment.settings, deployment.label_range)
        return self._model

    @classmethod
    def _agreed_terms(cls, deployment: Deployment) -> dict[str, Any]:
        return deployment._declared_ranges()

    def observe(self, period: int, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        X, y = self._deployment._checked_rows(X, y)
        self.guard.admit(period, X, y)
        was_new = self.guard.is_new and self.guard.admitted is not None
        predicted = self.learn_admitted(X, y)
        self.guard.begin_period()
        self._age_periods += 1
        if self._age_periods >= self._speak_from_age and self.setup.neighbours:
            moment = _SPEAKING_PERIODS * (self.setup.index * _GOLDEN_RATIO % 1)
            self.wake_after(max(moment, FIRST_VERDICT_PERIODS * was_new), _Timer.SPEAK)
        return predicted

    def wake(self, tag: Hashable) -> None:
        if isinstance(tag, GuardTimer):
            self.guard.wake(tag)
        elif tag is _Timer.SPEAK:
            self._speak()
        else:
            self._mix()

    def receive(self, sender: int, payload: bytes) -> None:
        try:
            if sender not in self._link_weights:
                raise MalformedMessage(f"{sender} is no neighbour")
            rumour = self._envelope.open(payload)
            if isinstance(rumour, Profiles):
                self.guard.receive(rumour)
                return
            heard = _Heard(rumour.rows, self._model.decode(rumour.parameters))
        except MalformedMessage:
            self.payloads_dropped += 1
            return
        if not self._heard:
            self.wake_after(_LISTENING_PERIODS, _Timer.MIX)
        self._heard[sender] = heard

    def resume(self) -> None:
        self.guard.resume()
        self._heard = {}

    def bytes_report(self, sent_bytes: int) -> None:
        self.budget.settle(sent_bytes)

    def _teach(self, X: np.ndarray, y: np.ndarray, has_adapted: bool = False) -> np.ndarray:
        return self._model.learn_alone(X, y)

    def _only_predict(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._model.predict(X)  # whatever this model learns, it shares

    def _broadcast_profiles(self, message: Profiles) -> None:
        self.broadcast(self._envelope.seal(message))

    def _speak(self) -> None:
        """Broadcast the model, if the budget allows, and set the next turn."""
        payload = self._envelope.seal(Rumour(max(round(self._model.rows), 1), self._model.encode()))
        if not self._model.rows or self.budget.periods_until(_OVERHEAD * len(payload)):
            return
        self.broadcast(payload)
        gap = int(self._deployment.options.gossip_gap * self._age_periods)
        self._speak_from_age = self._age_periods + min(1 + gap, _LONGEST_SILENCE_PERIODS)

    def _mix(self) -> None:
        """Take a step of x_i <- sum_j W_ij x_j. A neighbour that was not heard counts as this node."""
        heard = sorted(self._heard.items())
        self._heard = {}
        if not heard:
            return
        model = self._model
        eldest = max((theirs for _, theirs in heard), key=lambda theirs: theirs.rows)
        if eldest.rows > _NEWCOMER_FACTOR * model.rows:
            model.rows = eldest.rows
            model.parameters = eldest.parameters
        rows = model.rows
        parameters = model.parameters
        for sender, theirs in heard:
            if theirs.rows * _NEWCOMER_FACTOR >= rows:
                weight = self._link_weights[sender]
                model.rows += weight * (theirs.rows - rows)
                model.parameters = model.parameters + weight * (theirs.parameters - parameters)
