"""The correction for classification. An expert is a softmax regression, in which a class's score is

the sum over opinions of (trust * the class's log probability) + weights . standardised features.
"""

import math
from typing import NamedTuple

import numpy as np

from streamtree._jit.addresses import Pinned, unpinned
from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree._jit.lanes import LANES, Lanes, bits_of, spread, store, sum_of, where
from streamtree.data.rows import Schema
from streamtree.models.base import SharedModel
from streamtree.models.correction.base import Correction
from streamtree.models.correction.experts import (
    ALONE,
    N_OPINIONS,
    SHARED,
    SQUARES_KEPT,
    Expert,
    Scratch,
    State,
    Turns,
    add_losses,
    descend_on_inputs,
    exp_of,
    expert_weights,
    fill_inputs,
    move_trust,
    of_experts,
    plan_step,
    sum_of_inputs,
    update_scales,
)
from streamtree.models.correction.notes import N_DISSENTS, NO_NOTE, close_note, is_full, place_of, write_note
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
    """A node's rows of each class, and its correction's lead over the shared model."""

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

    def _take_turns(self, pinned: Pinned, turns: Turns, start: int, stop: int) -> int:
        factors = self._shared.class_factors
        return _take_turns(
            pinned, turns, start, stop, _NO_FACTORS if factors is None else np.array(factors, float)
        )


@fixed_types
@lean_kernel
def _take_turns(pinned: Pinned, turns: Turns, start: int, stop: int, factors: np.ndarray) -> int:
    """Predict each row's class, and then learn its label if it has one."""
    state, scratch, notes, labels = unpinned(pinned)
    are_late = len(notes.rows) > 0
    n_asked_dissents = 0
    for turn in range(start, stop):
        if is_full(notes) and not turns.only_asks:
            return turn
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
        add_losses(state, _losses(answers, truth) * (0.0 if are_late and number == NO_NOTE else weight))
        _descend(state, scratch, truth, weight)
        update_scales(state, row)
        state.has_learned[0] = True
    return stop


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
    answers = scratch.answers
    highest = spread(-np.inf)
    for label in range(len(answers)):
        # A model with no opinion gives all 0, and so favours no class.
        scratch.opinions[SHARED, label] = math.log(shared[label] + _LEAST_PROBABILITY)
        scratch.opinions[ALONE, label] = math.log(alone[label] + _LEAST_PROBABILITY)
        scores = sum_of_inputs(state, scratch, label)
        for opinion in range(N_OPINIONS):
            scores += of_experts(state.trust[opinion]) * scratch.opinions[opinion, label]
        store(answers[label], 0, LANES, scores)
        highest = where(scores > highest, scores, highest)

    totals = spread(0.0)
    for label in range(len(answers)):
        odds = exp_of(of_experts(answers[label]) - highest)
        store(answers[label], 0, LANES, odds)
        totals += odds

    weights = expert_weights(state, _LOSS_SCALE)
    scales = 1.0 / totals
    best = 0
    for label in range(len(answers)):
        shares = of_experts(answers[label]) * scales
        store(answers[label], 0, LANES, shares)
        scratch.blend[label] = sum_of(weights * shares)
        best = label if scratch.blend[label] > scratch.blend[best] else best
    return best


@hot_kernel
def _losses(answers: np.ndarray, truth: int) -> Lanes:
    """Return the Brier scores. Being bounded, they follow accuracy more closely than the log loss does."""
    losses = spread(0.0)
    for label in range(len(answers)):
        errors = of_experts(answers[label]) - (1.0 if label == truth else 0.0)
        losses += errors * errors
    return losses


@hot_kernel
def _descend(state: State, scratch: Scratch, truth: int, weight: float) -> None:
    """Take an AdaGrad step on each expert's log loss."""
    steps = of_experts(state.step)
    for opinion in range(N_OPINIONS):
        gradients = spread(-scratch.opinions[opinion, truth])
        for label in range(len(scratch.answers)):
            gradients += of_experts(scratch.answers[label]) * scratch.opinions[opinion, label]
        squares = state.trust_squares[opinion]
        plan_step(scratch, opinion, squares, spread(SQUARES_KEPT), weight * gradients, steps)
    move_trust(state, scratch)
    for label in range(len(scratch.answers)):
        errors = weight * (of_experts(scratch.answers[label]) - (1.0 if label == truth else 0.0))
        moving = (steps > 0.0) & ((errors >= _LEAST_ERROR) | (errors <= -_LEAST_ERROR))
        if bits_of(moving):
            descend_on_inputs(state, scratch, label, errors, moving)
