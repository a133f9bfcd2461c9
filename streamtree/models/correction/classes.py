"""The correction for classification. An expert is a softmax regression, in which a class's score is

the sum over opinions of (trust * the class's log probability) + weights . standardised features.
"""

import math

import numpy as np

from streamtree._jit.kernels import fixed_types, hot_kernel, lean_kernel
from streamtree.data.rows import Schema
from streamtree.models.base import SharedModel
from streamtree.models.correction.base import Correction, Opinions
from streamtree.models.correction.experts import (
    ALONE,
    LOSS_KEPT,
    N_OPINIONS,
    NO_NOTES,
    SHARED,
    Expert,
    Lesson,
    Notes,
    Scratch,
    State,
    expert_weight,
    fill_inputs,
    note_answers,
    take_step,
    update_scales,
)
from streamtree.models.correction.restraint import Restraint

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


class ClassCorrection(Correction):
    """A correction whose opinions and answers are class probabilities."""

    experts = _EXPERTS
    asks_probabilities = True

    def __init__(self, schema: Schema, shared: SharedModel, alone: SharedModel | None) -> None:
        super().__init__(schema, shared, alone)
        self._class_rows = np.zeros(len(schema.classes))
        self._restraint = Restraint()

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the blend's class probabilities for each row. Nothing is changed."""
        shared = self._opinion(self._shared, X)
        if not self._has_learned:
            return shared
        # The kernel notes every expert's answer for a row that has no label.
        notes = Notes(np.zeros((len(X), *self._scratch.answers.shape)), np.arange(len(X)))
        no_labels = self._task.no_labels(len(X))
        lesson = Lesson(no_labels, np.ones(len(X)), notes)
        blend = no_labels.copy()
        _take_turns(self._state, self._scratch, X, *self._opinions(X, shared), lesson, blend)
        losses = self._state.recent_loss
        weights = np.exp(self._state.log_prior - (losses - losses.min()) / _LOSS_SCALE)
        probabilities = weights @ notes.answers / weights.sum()
        if self._awaited is None:
            return probabilities
        return np.where(self._restraint.held_back(blend, _likeliest(shared))[:, None], shared, probabilities)

    def _blend(self, X: np.ndarray, opinions: Opinions, lesson: Lesson, out: np.ndarray) -> None:
        _take_turns(self._state, self._scratch, X, *opinions, lesson, out)
        if self._awaited is None:  # labels are prompt
            return
        shared = _likeliest(opinions[SHARED])
        if lesson.notes is NO_NOTES:
            np.copyto(out, shared, where=self._restraint.held_back(out, shared))
        else:
            self._restraint.take_turns(X, lesson.labels, lesson.weights, out, shared)

    def _label_arrays(self) -> dict[str, np.ndarray]:
        return {"class_rows": self._class_rows, "lead": self._restraint.lead}

    def _weights(self, y: np.ndarray) -> np.ndarray:
        """Return row weights, with a mean of 1, that keep the correction from undoing `class_weight`."""
        factors = self._shared.class_factors
        if factors is None:
            return np.ones(len(y))
        class_rows = self._class_rows
        class_rows += np.bincount(y, minlength=len(class_rows))
        return factors[y] * class_rows.sum() / (factors @ class_rows)


def _likeliest(probabilities: np.ndarray) -> np.ndarray:
    """Return each row's likeliest class, or -1 where the model has no opinion."""
    return np.where(probabilities.any(axis=1), probabilities.argmax(axis=1), -1)


@fixed_types
@lean_kernel
def _take_turns(
    state: State,
    scratch: Scratch,
    X: np.ndarray,
    shared: np.ndarray,
    alone: np.ndarray,
    lesson: Lesson,
    out: np.ndarray,
) -> None:
    """Predict each row's class into `out`, and then learn its label if it has one."""
    notes = lesson.notes
    for index in range(len(X)):
        out[index] = _predict(state, scratch, X[index], shared[index], alone[index])
        truth = lesson.labels[index]
        if truth < 0:
            note_answers(scratch, notes, index)
            continue
        weight = lesson.weights[index]
        answers = notes.answers[notes.of_turn[index]] if len(notes.answers) else scratch.answers
        for expert in range(len(state.step)):
            loss = weight * _loss(answers[expert], truth)
            state.recent_loss[expert] = LOSS_KEPT * state.recent_loss[expert] + loss
            if state.step[expert] > 0.0:
                _descend(state, scratch, expert, truth, weight)
        update_scales(state, X[index])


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
