"""The correction for regression. An expert's answer is

    mean label + the sum over opinions of (trust * (opinion - mean label)) + weights . standardised features,

and it minimises a Huber loss. Errors and weights are measured in the node's *usual error*, so the label's
unit and offset do not matter, and a wild label teaches no more than a large one.
"""

import math
from typing import NamedTuple

import numpy as np

from streamtree._jit.addresses import Pinned, unpinned
from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree._jit.lanes import LANES, spread, store, sum_of, where
from streamtree.data.rows import Schema
from streamtree.models.base import SharedModel
from streamtree.models.correction.base import Correction
from streamtree.models.correction.experts import (
    ALONE,
    CLIP,
    N_OPINIONS,
    SHARED,
    SQUARES_KEPT,
    Expert,
    Scratch,
    State,
    Turns,
    add_losses,
    descend_on_inputs,
    expert_weights,
    fill_inputs,
    move_trust,
    of_experts,
    plan_step,
    sum_of_inputs,
    update_scales,
)
from streamtree.models.correction.notes import NO_NOTE, close_note, is_full, place_of, write_note
from streamtree.stream.leaves.numbers.regression import prediction_bounds

_EXPERTS = (
    Expert(1.0, 0.0, step=0.0, prior=1.0),
    Expert(1.0, 0.0, step=0.02, prior=0.5),
    Expert(1.0, 0.0, step=0.07, prior=0.15),
    Expert(0.0, 1.0, step=0.02, prior=0.05),
    Expert(0.5, 0.5, step=0.03, prior=0.15),
    Expert(0.5, 0.5, step=0.3, prior=0.015),
)
# An expert's weight falls by a factor of e for this many more usual errors than the best expert's.
_LOSS_SCALE = 2.0
# In usual errors: the cap on one row's loss, and the size below which the loss is quadratic.
_MOST_LOSS = 8.0
_SMOOTH_LOSS = 0.5
# The usual error and the mean label are running means over about this many rows.
_MEMORY_ROWS = 200.0
# For the mean label, a label is clipped to this many usual errors from the prediction.
_REACH = 30.0
# Both means start from medians of this many labels, since a wild label cannot be recognised yet.
_FIRST_ROWS = 5
# Larger than any label, and finite, so that a stored state holds only finite numbers.
_NO_EXTREME = 1e300


class _Labels(NamedTuple):
    """Running statistics of a node's own labels and errors. The first four are arrays of one number."""

    rows: np.ndarray
    label_mean: np.ndarray
    usual_error: np.ndarray  # of the blend; 0 until it is known
    deviation: np.ndarray  # the mean absolute distance from `label_mean`
    extremes: np.ndarray  # the least and the greatest label
    first_labels: np.ndarray  # in rising order


class NumberCorrection(Correction):
    """A correction whose opinions and answers are numbers. A model that has no opinion gives NaN."""

    experts = _EXPERTS

    def __init__(self, schema: Schema, shared: SharedModel, alone: SharedModel | None) -> None:
        super().__init__(schema, shared, alone)
        self._labels = _Labels(
            rows=np.zeros(1),
            label_mean=np.zeros(1),
            usual_error=np.zeros(1),
            deviation=np.zeros(1),
            extremes=np.array([_NO_EXTREME, -_NO_EXTREME]),
            first_labels=np.zeros(_FIRST_ROWS),
        )

    def _take_turns(self, pinned: Pinned, turns: Turns, start: int, stop: int) -> int:
        return _take_turns(pinned, turns, start, stop)


@fixed_types
@lean_kernel
def _take_turns(pinned: Pinned, turns: Turns, start: int, stop: int) -> int:
    """Predict each row's number, and then learn its label if it has one."""
    state, scratch, notes, labels = unpinned(pinned)
    are_late = len(notes.rows) > 0
    for turn in range(start, stop):
        if is_full(notes) and not turns.only_asks:
            return turn
        row = turns.X[turn]
        truth = turns.y[turn]
        blend = _predict(state, labels, scratch, row, turns.shared[turn], turns.alone[turn])
        if state.has_learned[0]:
            turns.predicted[turn] = blend
        if math.isnan(truth):
            if are_late and not turns.only_asks:
                write_note(notes, row, scratch.answers)
            continue

        number = close_note(notes, row) if are_late else NO_NOTE
        unit = labels.usual_error[0]
        if unit > 0.0:
            answers = scratch.answers if number == NO_NOTE else notes.answers[place_of(notes, number)]
            errors = (of_experts(answers[0]) - truth) / unit
            losses = where(errors < 0.0, 0.0 - errors, errors)
            # Written so that NaN, which is no answer, also gets the greatest loss.
            losses = where(losses < _MOST_LOSS, losses, _MOST_LOSS)
            # No expert gains by a late label whose row it never answered.
            add_losses(state, losses * (0.0 if are_late and number == NO_NOTE else 1.0))
            _descend(state, labels, scratch, truth)
        if labels.rows[0] < _FIRST_ROWS:
            _note_first_label(labels, truth)
        else:
            _note_label(labels, truth, blend)
        labels.extremes[0] = min(labels.extremes[0], truth)
        labels.extremes[1] = max(labels.extremes[1], truth)
        update_scales(state, row)
        state.has_learned[0] = True
    return stop


@hot_kernel
def _predict(
    state: State, labels: _Labels, scratch: Scratch, row: np.ndarray, shared: float, alone: float
) -> float:
    """Fill `scratch`, and return the blend. A missing opinion is replaced by the other, or by the mean."""
    fill_inputs(state, scratch, row)
    mean = labels.label_mean[0]
    if not math.isfinite(shared):
        shared = alone if math.isfinite(alone) else (mean if labels.rows[0] else math.nan)
    scratch.opinions[SHARED, 0] = shared
    scratch.opinions[ALONE, 0] = alone if math.isfinite(alone) else shared
    answers = mean + labels.usual_error[0] * sum_of_inputs(state, scratch, 0)
    for opinion in range(N_OPINIONS):
        answers += of_experts(state.trust[opinion]) * (scratch.opinions[opinion, 0] - mean)
    store(scratch.answers[0], 0, LANES, answers)
    weights = expert_weights(state, _LOSS_SCALE)
    return _bounded(labels, sum_of(weights * answers) / sum_of(weights), shared)


@hot_kernel
def _bounded(labels: _Labels, blend: float, shared: float) -> float:
    """Keep a blend near the node's own labels, or between those and the shared model's prediction."""
    least, most = labels.extremes[0], labels.extremes[1]
    if least > most:
        return blend
    low, high = prediction_bounds(least, most, labels.label_mean[0], labels.deviation[0])
    return min(max(blend, min(low, shared)), max(high, shared))


@hot_kernel
def _descend(state: State, labels: _Labels, scratch: Scratch, truth: float) -> None:
    """Take an AdaGrad step on each expert's Huber loss."""
    steps = of_experts(state.step)
    unit = labels.usual_error[0]
    slopes = (of_experts(scratch.answers[0]) - truth) / (_SMOOTH_LOSS * unit)
    slopes = where(slopes > 1.0, 1.0, where(slopes < -1.0, -1.0, slopes))
    for opinion in range(N_OPINIONS):
        distance = (scratch.opinions[opinion, 0] - labels.label_mean[0]) / unit
        # Where opinions range far beyond the usual error, a small change of trust moves the answer much.
        gradients = slopes * min(max(distance, -CLIP), CLIP)
        trust_steps = steps / max(abs(distance), 1.0)
        squares = state.trust_squares[opinion]
        plan_step(scratch, opinion, squares, spread(SQUARES_KEPT), gradients, trust_steps)
    move_trust(state, scratch)
    descend_on_inputs(state, scratch, 0, slopes, steps > 0.0)


@hot_kernel
def _note_first_label(labels: _Labels, truth: float) -> None:
    """Keep one of the first labels. Their median stands in for the mean, and their spread for the error."""
    first = labels.first_labels
    n_before = int(labels.rows[0])
    place = n_before
    while place and first[place - 1] > truth:
        first[place] = first[place - 1]
        place -= 1
    first[place] = truth
    labels.rows[0] += 1.0
    labels.label_mean[0] = first[n_before // 2]
    if labels.rows[0] == _FIRST_ROWS:
        labels.usual_error[0] = (first[_FIRST_ROWS - 2] - first[1]) / 2


@hot_kernel
def _note_label(labels: _Labels, truth: float, predicted: float) -> None:
    """Update the mean label and the usual error. A wild label is clipped first."""
    labels.rows[0] = min(labels.rows[0] + 1.0, _MEMORY_ROWS)
    share = 1.0 / labels.rows[0]
    unit = labels.usual_error[0]
    error = truth - predicted
    if unit > 0.0:
        truth = predicted + min(max(error, -_REACH * unit), _REACH * unit)
        labels.usual_error[0] += share * (min(abs(error), _MOST_LOSS * unit) - unit)
    else:
        labels.usual_error[0] = abs(error)
    labels.deviation[0] += share * (abs(truth - labels.label_mean[0]) - labels.deviation[0])
    labels.label_mean[0] += share * (truth - labels.label_mean[0])
