"""The correction for classification. An expert is a softmax regression, in which a class's score is

the sum over opinions of (trust * the class's log probability) + weights . standardised features.
"""

import math
from typing import NamedTuple

import numpy as np

from streamtree._jit.addresses import Pinned, unpinned
from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree.data.rows import Schema
from streamtree.models.base import SharedModel
from streamtree.models.correction.base import Correction
from streamtree.models.correction.experts import (
    ALONE,
    LOSS_KEPT,
    N_OPINIONS,
    SHARED,
    Expert,
    Scratch,
    State,
    Turns,
    expert_weight,
    fill_inputs,
    take_step,
    update_scales,
)
from streamtree.models.correction.notes import N_DISSENTS, NO_NOTE, close_note, place_of, write_note
from streamtree.models.correction.restraint import may_overrule, open_dissent, settle

# These and the constants below were chosen as docs/benchmarks/network.md says.
_EXPERTS = (
    Expert(1.0, 0.0, step=0.0, prior=1.0),
    Expert(1.0, 0.0, step=0.02, prior=0.5),
    Expert(1.0, 0.0, step=0.07, prior=0.15),
    Expert(0.0, 1.0, step=0.05, prior=0.015),
    Expert(0.5, 0.5, step=0.2, prior=0.015),
    Expert(0.0, 0.0, step=0.7, prior=0.005),
)
# An expert's weight falls by a factor of e for this much more loss than the best expert's.
_LOSS_SCALE = 0.5
# Added to an opinion's probabilities. It bounds the harm of a model that is sure and wrong.
_LEAST_PROBABILITY = 1e-3
# A class with a smaller error is skipped in a gradient step. With many classes that saves most of the work.
_LEAST_ERROR = 1e-4
_NO_FACTORS = np.empty(0)


class _Labels(NamedTuple):
    """What a node knows of its own labels."""

    class_rows: np.ndarray  # counted only under `class_weight`
    lead: np.ndarray  # one number (see `restraint`)


class ClassCorrection(Correction):
    """A correction whose opinions and answers are class probabilities."""

    experts = _EXPERTS

    def __init__(self, schema: Schema, shared: SharedModel, alone: SharedModel | None) -> None:
        super().__init__(schema, shared, alone)
        self._labels = _Labels(np.zeros(len(schema.classes)), np.zeros(1))

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the blend's class probabilities for each row. Nothing is changed."""
        return self._ask(X, wants_probabilities=True).probabilities

    def _take_turns(self, pinned: Pinned, turns: Turns, start: int, stop: int) -> None:
        factors = self._shared.class_factors
        _take_turns(pinned, turns, start, stop, _NO_FACTORS if factors is None else np.array(factors, float))


@fixed_types
@lean_kernel
def _take_turns(pinned: Pinned, turns: Turns, start: int, stop: int, factors: np.ndarray) -> None:
    """Predict each row's class, and then learn its label if it has one."""
    state, scratch, notes, labels = unpinned(pinned)
    are_late = len(notes.rows) > 0
    n_asked_dissents = 0
    for turn in range(start, stop):
        row = turns.X[turn]
        truth = turns.y[turn]
        blend = _predict(state, scratch, row, turns.shared[turn], turns.alone[turn])
        shared = turns.predicted[turn]
        stands = state.has_learned[0]
        if truth < 0 and are_late:
            dissents = stands and shared >= 0 and blend != shared
            if turns.only_asks:
                n_asked_dissents += dissents
            else:
                number = write_note(notes, row, scratch.answers)
                if dissents:
                    open_dissent(notes, number, blend, shared)
            if dissents:
                stands = may_overrule(labels.lead, notes.counts[N_DISSENTS] + n_asked_dissents)
        if stands:
            turns.predicted[turn] = blend
            if len(turns.probabilities):
                _fill_normalised(turns.probabilities[turn], scratch.blend)
        if truth < 0:
            continue

        weight = _row_weight(labels.class_rows, factors, truth)
        number = close_note(notes, row) if are_late else NO_NOTE
        if are_late:
            settle(labels.lead, notes, number, truth, weight)
        answers = scratch.answers if number == NO_NOTE else notes.answers[place_of(notes, number)]
        # No expert gains by a late label whose row it never answered.
        judged_weight = 0.0 if are_late and number == NO_NOTE else weight
        for expert in range(len(state.step)):
            loss = judged_weight * _loss(answers[expert], truth)
            state.recent_loss[expert] = LOSS_KEPT * state.recent_loss[expert] + loss
            if state.step[expert] > 0.0:
                _descend(state, scratch, expert, truth, weight)
        update_scales(state, row)
        state.has_learned[0] = True


@hot_kernel
def _row_weight(class_rows: np.ndarray, factors: np.ndarray, truth: int) -> float:
    """Return a weight, with a mean of 1 over the rows, that keeps the blend from undoing `class_weight`."""
    if not len(factors):
        return 1.0
    class_rows[truth] += 1.0
    rows = weighted_rows = 0.0
    for label in range(len(factors)):
        rows += class_rows[label]
        weighted_rows += class_rows[label] * factors[label]
    return factors[truth] * rows / weighted_rows if weighted_rows else 0.0


@hot_kernel
def _fill_normalised(probabilities: np.ndarray, blend: np.ndarray) -> None:
    total = 0.0
    for label in range(len(blend)):
        total += blend[label]
    for label in range(len(blend)):
        probabilities[label] = blend[label] / total


@hot_kernel
def _predict(state: State, scratch: Scratch, row: np.ndarray, shared: np.ndarray, alone: np.ndarray) -> int:
    """Fill all of `scratch`, and return the likeliest class in the blend."""
    fill_inputs(state, scratch, row)
    _fill_opinions(scratch.opinions[SHARED], shared)
    _fill_opinions(scratch.opinions[ALONE], alone)
    blend = scratch.blend
    for label in range(len(blend)):
        blend[label] = 0.0
    for expert in range(len(state.step)):
        _fill_shares(state, scratch, expert)
        weight = expert_weight(state, expert, _LOSS_SCALE)
        for label in range(len(blend)):
            blend[label] += weight * scratch.answers[expert, label]
    best = 0
    for label in range(len(blend)):
        best = label if blend[label] > blend[best] else best
    return best


@hot_kernel
def _fill_opinions(opinion: np.ndarray, probabilities: np.ndarray) -> None:
    """Take the logs of a model's probabilities. A model with no opinion gives all 0, and favours no class."""
    for label in range(len(opinion)):
        opinion[label] = math.log(probabilities[label] + _LEAST_PROBABILITY)


@hot_kernel
def _fill_shares(state: State, scratch: Scratch, expert: int) -> None:
    """Compute one expert's class probabilities, into its row of `scratch.answers`."""
    shares = scratch.answers[expert]
    for label in range(len(shares)):
        score = 0.0
        for opinion in range(N_OPINIONS):
            score += state.trust[expert, opinion] * scratch.opinions[opinion, label]
        if state.step[expert] > 0.0:
            weights = state.weights[expert, label]
            for place in range(len(scratch.inputs)):
                score += weights[scratch.inputs[place]] * scratch.values[place]
        shares[label] = score
    _softmax(shares)


@hot_kernel
def _softmax(scores: np.ndarray) -> None:
    highest = -np.inf
    for score in scores:
        highest = max(highest, score)
    total = 0.0
    for label in range(len(scores)):
        scores[label] = math.exp(scores[label] - highest)
        total += scores[label]
    for label in range(len(scores)):
        scores[label] /= total


@hot_kernel
def _loss(shares: np.ndarray, truth: int) -> float:
    """Return the Brier score. Being bounded, it follows accuracy more closely than the log loss does."""
    loss = 0.0
    for label in range(len(shares)):
        loss += (shares[label] - (label == truth)) ** 2
    return loss


@hot_kernel
def _descend(state: State, scratch: Scratch, expert: int, truth: int, weight: float) -> None:
    """Take an AdaGrad step on an expert's log loss."""
    step = state.step[expert]
    shares = scratch.answers[expert]
    for opinion in range(N_OPINIONS):
        gradient = -scratch.opinions[opinion, truth]
        for label in range(len(shares)):
            gradient += shares[label] * scratch.opinions[opinion, label]
        take_step(state.trust[expert], state.trust_squares[expert], opinion, weight * gradient, step)
    for label in range(len(shares)):
        error = weight * (shares[label] - (label == truth))
        if abs(error) < _LEAST_ERROR:
            continue
        weights = state.weights[expert, label]
        squares = state.weight_squares[expert, label]
        for place in range(len(scratch.inputs)):
            take_step(weights, squares, scratch.inputs[place], error * scratch.values[place], step)
