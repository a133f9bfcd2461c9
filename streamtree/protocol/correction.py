"""A node's own correction: what it has learned alone, blended with the shared model. It is never sent.

A few *experts* each make class probabilities from a row and from two *opinions* on it: the shared model's
and that of a model which has learned only this node's rows. An expert is a softmax regression,

    score of a class = its log probability in each opinion, times a trust + weights . scaled features,

whose trusts and weights are learned by AdaGrad. Experts differ in their step, and in the opinion that they
start from. The node predicts with their mean, weighted by how small each one's recent loss is. So no step
needs choosing, and until the labels show that another does better, the shared model itself has most say.

An expert is judged by what it said when a row arrived. With late labels that matters: a large step looks
good just after the previous label, and may be poor by the time that rows really come.

Only `_fill_opinions`, `_softmax` and `_loss` know that the target is a class.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamtree._kernel import fixed_types, hot_kernel, lean_kernel
from streamtree.data.rows import Schema
from streamtree.protocol.model import SharedModel

SHARED, ALONE = range(2)  # the opinions
_N_OPINIONS = 2


class _Expert(NamedTuple):
    trust_in_shared: float  # at the start
    trust_in_alone: float
    step: float
    prior: float  # its say before any label has come


# These and the constants below were chosen as docs/benchmarks/learning.md says.
_EXPERTS = (
    _Expert(1.0, 0.0, step=0.0, prior=1.0),
    _Expert(1.0, 0.0, step=0.02, prior=0.5),
    _Expert(1.0, 0.0, step=0.07, prior=0.15),
    _Expert(0.0, 1.0, step=0.05, prior=0.015),
    _Expert(0.5, 0.5, step=0.2, prior=0.015),
    _Expert(0.0, 0.0, step=0.7, prior=0.005),
)
# An expert's say falls by a factor of e for so much more loss than another's.
_LOSS_SCALE = 0.5
# What a row leaves of the experts' losses, and of AdaGrad's sums. Both fade, so that a node follows drift.
_LOSS_KEPT = 0.995
_SQUARES_KEPT = 0.998
# Added to AdaGrad's sums, so that a first small gradient does not take a whole step.
_LEAST_SQUARES = 1.0
# Added to an opinion's probabilities. It bounds the harm of a model that is sure and wrong.
_LEAST_PROBABILITY = 1e-3
# The constant input. Above 1, it lets a node's own class shares be learned sooner than the slopes.
_CONSTANT = 2.0
# Opinions are asked for so many rows at once, before their models learn any of them.
_CHUNK_ROWS = 32
# A feature's categories beyond so many share weights.
_MOST_CATEGORIES = 64
# Numbers are scaled by about so many latest rows, and clipped at so many standard deviations.
_SCALE_ROWS = 1000.0
_CLIP = 4.0
_LEAST_ROWS_TO_CLIP = 10
# A class whose error is smaller teaches nothing, and skipping it saves most of the work with many classes.
_LEAST_ERROR = 1e-4
# Of the rows that await their labels, the experts' answers are kept for so many of the latest.
_MOST_AWAITED = 4096
_NUMERIC = 0  # in place of a number of categories

_NO_ANSWERS = np.empty((0, 0, 0))

Learn = Callable[[np.ndarray, np.ndarray], np.ndarray]


class _State(NamedTuple):
    """What the kernels keep. *Inputs* are a constant, the scaled numbers, and a flag for each category."""

    first_input: np.ndarray  # for each feature
    n_categories: np.ndarray
    seen: np.ndarray  # for each feature, the readings behind its scale
    mean: np.ndarray
    variance: np.ndarray
    step: np.ndarray  # for each expert
    log_prior: np.ndarray
    recent_loss: np.ndarray
    trust: np.ndarray  # experts x opinions
    trust_squares: np.ndarray  # AdaGrad's sums of squared gradients
    weights: np.ndarray  # experts x classes x inputs
    weight_squares: np.ndarray


class _Scratch(NamedTuple):
    """What is worked out for one row."""

    inputs: np.ndarray  # the one that each feature sets, and then the constant
    values: np.ndarray
    opinions: np.ndarray  # opinions x classes, as log probabilities
    shares: np.ndarray  # experts x classes
    blend: np.ndarray  # for each class


class _Lesson(NamedTuple):
    """What comes with some rows' labels."""

    labels: np.ndarray
    weights: np.ndarray
    answers: np.ndarray  # rows x experts x classes, as the rows arrived; empty if they have just done so


class Correction:
    """Predicts for one node, from the shared model and that node's own labelled rows.

    `alone` is a blank model for it to teach those rows, or None if the shared model learns no others.
    The same rows in the same batches always give the same predictions.
    """

    def __init__(self, schema: Schema, shared: SharedModel, alone: SharedModel | None) -> None:
        self._shared = shared
        self._alone = alone
        self._state = _blank_state(schema)
        self._scratch = _blank_scratch(schema)
        self._has_learned = False
        self._class_rows = np.zeros(len(schema.classes))
        self._awaited: OrderedDict[bytes, np.ndarray] | None = None  # the experts' answers, by row

    def predict(self, X: np.ndarray) -> np.ndarray:
        """A class code for each row, or -1 where there is none yet. It changes nothing."""
        if not self._has_learned:
            return self._shared.predict(X)
        predicted = np.empty(len(X), np.int32)
        _predict_rows(self._state, self._scratch, X, *self._opinions(X), predicted, _NO_ANSWERS)
        return predicted

    def await_labels(self, X: np.ndarray) -> None:
        """Note what each expert says of these rows. From now on, experts are judged only by such notes."""
        if self._awaited is None:
            self._awaited = OrderedDict()
        answers = np.empty((len(X), *self._scratch.shares.shape))
        _predict_rows(self._state, self._scratch, X, *self._opinions(X), np.empty(len(X), np.int32), answers)
        self._awaited.update(zip(map(np.ndarray.tobytes, X), answers, strict=True))
        while len(self._awaited) > _MOST_AWAITED:
            self._awaited.popitem(last=False)

    def learn(self, X: np.ndarray, y: np.ndarray, teach_shared: Learn | None = None) -> np.ndarray:
        """Predict each row and then learn it. The shared model must not have learned these rows yet.

        It is taught them by `teach_shared`, which is called on one stretch of the rows after another.
        """
        predicted = np.empty(len(y), np.int32)
        for start in range(0, len(y), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            rows = X[chunk]
            labels = y[chunk]
            lesson = _Lesson(labels, self._weights(labels), self._take_answers(rows))
            _learn_rows(self._state, self._scratch, rows, *self._opinions(rows), lesson, predicted[chunk])
            if not self._has_learned:
                predicted[0] = self._shared.predict(rows[:1])[0]
                self._has_learned = True
            if self._alone is not None:
                self._alone.learn_alone(rows, labels)
            if teach_shared is not None:
                teach_shared(rows, labels)
        return predicted

    def _weights(self, y: np.ndarray) -> np.ndarray:
        """The model's weights on classes, which the correction would otherwise undo. They average 1."""
        factors = self._shared.class_factors()
        if factors is None:
            return np.ones(len(y))
        class_rows = self._class_rows
        class_rows += np.bincount(y, minlength=len(class_rows))
        return factors[y] * class_rows.sum() / (factors @ class_rows)

    def _take_answers(self, X: np.ndarray) -> np.ndarray:
        """For a row that was not noted, all experts get the same answer, so that none gains by it."""
        if self._awaited is None:
            return _NO_ANSWERS
        blank = np.zeros(self._scratch.shares.shape)
        return np.array([self._awaited.pop(row.tobytes(), blank) for row in X])

    def state(self) -> dict[str, Any]:
        """What it has learned, in plain values and arrays."""
        return {
            "arrays": self._learned_arrays() if self._has_learned else {},
            "alone": None if self._alone is None else self._alone.state(),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Weights of another shape, as another release may have, are let go: they are soon learned again."""
        if self._alone is not None:
            self._alone.load_state(state["alone"])
        arrays = self._learned_arrays()
        if all(np.shape(state["arrays"].get(name)) == array.shape for name, array in arrays.items()):
            self._has_learned = True
            for name, array in arrays.items():
                array[...] = state["arrays"][name]

    def _learned_arrays(self) -> dict[str, np.ndarray]:
        """Arrays of integers are left out: they hold places, which follow from the schema."""
        arrays = self._state._asdict() | {"class_rows": self._class_rows}
        return {name: array for name, array in arrays.items() if array.dtype.kind == "f"}

    def _opinions(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared = self._shared.predict_proba(X)
        return shared, shared if self._alone is None else self._alone.predict_proba(X)


def correction_bytes(schema: Schema) -> int:
    """About the memory that one node's correction takes, without the model that it teaches."""
    return 2 * 8 * len(_EXPERTS) * len(schema.classes) * int(_first_inputs(_categories_of(schema))[-1])


def _categories_of(schema: Schema) -> np.ndarray:
    sizes = [_NUMERIC if known is None else max(len(known), 1) for known in schema.categories]
    return np.minimum(np.array(sizes, np.int64), _MOST_CATEGORIES)


def _first_inputs(n_categories: np.ndarray) -> np.ndarray:
    """Where each feature's inputs start, after the constant; and then their number."""
    return np.cumsum(np.append(1, np.maximum(n_categories, 1)))


def _blank_state(schema: Schema) -> _State:
    n_features = len(schema.features)
    n_categories = _categories_of(schema)
    first_input = _first_inputs(n_categories)
    shape = (len(_EXPERTS), len(schema.classes), first_input[-1])
    return _State(
        first_input=first_input,
        n_categories=n_categories,
        seen=np.zeros(n_features),
        mean=np.zeros(n_features),
        variance=np.zeros(n_features),
        step=np.array([expert.step for expert in _EXPERTS]),
        log_prior=np.log([expert.prior for expert in _EXPERTS]),
        recent_loss=np.zeros(len(_EXPERTS)),
        trust=np.array([(expert.trust_in_shared, expert.trust_in_alone) for expert in _EXPERTS]),
        trust_squares=np.zeros((len(_EXPERTS), _N_OPINIONS)),
        weights=np.zeros(shape),
        weight_squares=np.zeros(shape),
    )


def _blank_scratch(schema: Schema) -> _Scratch:
    n_classes = len(schema.classes)
    return _Scratch(
        inputs=np.zeros(len(schema.features) + 1, np.uint64),
        values=np.full(len(schema.features) + 1, _CONSTANT),
        opinions=np.zeros((_N_OPINIONS, n_classes)),
        shares=np.zeros((len(_EXPERTS), n_classes)),
        blend=np.zeros(n_classes),
    )


@fixed_types
@lean_kernel
def _predict_rows(
    state: _State,
    scratch: _Scratch,
    X: np.ndarray,
    shared: np.ndarray,
    alone: np.ndarray,
    out: np.ndarray,
    answers: np.ndarray,
) -> None:
    """Fill `out` with class codes, and `answers` with each expert's probabilities unless it is empty."""
    for index in range(len(X)):
        out[index] = _predict(state, scratch, X[index], shared[index], alone[index])
        if len(answers):
            for expert in range(answers.shape[1]):
                for label in range(answers.shape[2]):
                    answers[index, expert, label] = scratch.shares[expert, label]


@fixed_types
@lean_kernel
def _learn_rows(
    state: _State,
    scratch: _Scratch,
    X: np.ndarray,
    shared: np.ndarray,
    alone: np.ndarray,
    lesson: _Lesson,
    out: np.ndarray,
) -> None:
    for index in range(len(X)):
        out[index] = _predict(state, scratch, X[index], shared[index], alone[index])
        truth = lesson.labels[index]
        weight = lesson.weights[index]
        answers = lesson.answers[index] if len(lesson.answers) else scratch.shares
        for expert in range(len(state.step)):
            loss = weight * _loss(answers[expert], truth)
            state.recent_loss[expert] = _LOSS_KEPT * state.recent_loss[expert] + loss
            if state.step[expert] > 0.0:
                _descend(state, scratch, expert, truth, weight)
        _update_scales(state, X[index])


@hot_kernel
def _predict(state: _State, scratch: _Scratch, row: np.ndarray, shared: np.ndarray, alone: np.ndarray) -> int:
    """Fill all of `scratch`, and return the likeliest class in the blend."""
    _fill_inputs(state, scratch, row)
    _fill_opinions(scratch.opinions[SHARED], shared)
    _fill_opinions(scratch.opinions[ALONE], alone)
    least_loss = np.inf
    for loss in state.recent_loss:
        least_loss = min(least_loss, loss)
    blend = scratch.blend
    for label in range(len(blend)):
        blend[label] = 0.0
    for expert in range(len(state.step)):
        _fill_shares(state, scratch, expert)
        say = math.exp(state.log_prior[expert] - (state.recent_loss[expert] - least_loss) / _LOSS_SCALE)
        for label in range(len(blend)):
            blend[label] += say * scratch.shares[expert, label]
    best = 0
    for label in range(len(blend)):
        best = label if blend[label] > blend[best] else best
    return best


@hot_kernel
def _fill_inputs(state: _State, scratch: _Scratch, row: np.ndarray) -> None:
    """A missing value, and a number that has never varied, get the value 0."""
    for feature in range(len(row)):
        reading = row[feature]
        place = state.first_input[feature]
        value = 0.0
        if state.n_categories[feature] != _NUMERIC:
            if 0.0 <= reading < 2.0**31:
                place += int(reading) % state.n_categories[feature]
                value = 1.0
        elif state.variance[feature] > 0.0 and math.isfinite(reading):
            deviations = (reading - state.mean[feature]) / math.sqrt(state.variance[feature])
            value = min(max(deviations, -_CLIP), _CLIP)
        scratch.inputs[feature] = place
        scratch.values[feature] = value


@hot_kernel
def _fill_opinions(opinion: np.ndarray, probabilities: np.ndarray) -> None:
    """A model that has no opinion gives all classes 0, and so favours none."""
    for label in range(len(opinion)):
        opinion[label] = math.log(probabilities[label] + _LEAST_PROBABILITY)


@hot_kernel
def _fill_shares(state: _State, scratch: _Scratch, expert: int) -> None:
    shares = scratch.shares[expert]
    for label in range(len(shares)):
        score = 0.0
        for opinion in range(_N_OPINIONS):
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
    """Brier's score. Being bounded, it follows accuracy more closely than the log loss does."""
    loss = 0.0
    for label in range(len(shares)):
        loss += (shares[label] - (label == truth)) ** 2
    return loss


@hot_kernel
def _descend(state: _State, scratch: _Scratch, expert: int, truth: int, weight: float) -> None:
    """A step of AdaGrad on an expert's log loss."""
    step = state.step[expert]
    shares = scratch.shares[expert]
    for opinion in range(_N_OPINIONS):
        gradient = -scratch.opinions[opinion, truth]
        for label in range(len(shares)):
            gradient += shares[label] * scratch.opinions[opinion, label]
        _step(state.trust[expert], state.trust_squares[expert], opinion, weight * gradient, step)
    for label in range(len(shares)):
        error = weight * (shares[label] - (label == truth))
        if abs(error) < _LEAST_ERROR:
            continue
        weights = state.weights[expert, label]
        squares = state.weight_squares[expert, label]
        for place in range(len(scratch.inputs)):
            _step(weights, squares, scratch.inputs[place], error * scratch.values[place], step)


@hot_kernel
def _step(weights: np.ndarray, squares: np.ndarray, place: int, gradient: float, step: float) -> None:
    squares[place] = _SQUARES_KEPT * squares[place] + gradient**2
    weights[place] -= step * gradient / math.sqrt(squares[place] + _LEAST_SQUARES)


@hot_kernel
def _update_scales(state: _State, row: np.ndarray) -> None:
    """Running means and variances. A wild reading is clipped first, so that it cannot flatten the rest."""
    for feature in range(len(row)):
        if state.n_categories[feature] != _NUMERIC or not math.isfinite(row[feature]):
            continue
        gap = row[feature] - state.mean[feature]
        if state.seen[feature] >= _LEAST_ROWS_TO_CLIP and state.variance[feature] > 0.0:
            most = 2 * _CLIP * math.sqrt(state.variance[feature])
            gap = min(max(gap, -most), most)
        state.seen[feature] = min(state.seen[feature] + 1.0, _SCALE_ROWS)
        share = 1.0 / state.seen[feature]
        state.mean[feature] += share * gap
        state.variance[feature] = (1.0 - share) * (state.variance[feature] + share * gap**2)
