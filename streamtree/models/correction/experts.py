"""What the experts for classes and for numbers have in common: their inputs, gradient steps and weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree.data.rows import Schema

SHARED, ALONE = range(2)  # the opinions
N_OPINIONS = 2


class Expert(NamedTuple):
    """The hyperparameters of one expert."""

    trust_in_shared: float  # at the start
    trust_in_alone: float
    step: float
    prior: float  # its weight in the blend before any label has come


# These constants were chosen as docs/benchmarks/network.md says.
# The decay per row of the experts' losses, and of AdaGrad's sums. Both fade, so that a node follows drift.
LOSS_KEPT = 0.995
_SQUARES_KEPT = 0.998
# Added to AdaGrad's sums, so that a first small gradient does not take a whole step.
_LEAST_SQUARES = 1.0
# The value of the constant input. Above 1, it makes the intercept learn faster than the slopes.
_CONSTANT = 2.0
# A feature's categories beyond this many share weights with earlier ones.
_MOST_CATEGORIES = 64
# Numbers are standardised over about this many recent rows, and clipped at `CLIP` standard deviations.
_SCALE_ROWS = 1000.0
CLIP = 4.0
_LEAST_ROWS_TO_CLIP = 10
_NUMERIC = 0  # in place of a number of categories


class State(NamedTuple):
    """The arrays that the kernels learn.

    The *inputs* are a constant, the standardised numbers, and a flag for each category. The *outputs* are the
    classes, or the one number.
    """

    has_learned: np.ndarray  # one flag; until it is set, the prediction is left to the shared model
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
    weights: np.ndarray  # experts x outputs x inputs
    weight_squares: np.ndarray


class Scratch(NamedTuple):
    """The working arrays for one row."""

    inputs: np.ndarray  # the index of the input that each feature sets, and then of the constant
    values: np.ndarray
    opinions: np.ndarray  # opinions x outputs
    answers: np.ndarray  # experts x outputs
    blend: np.ndarray  # for each output


class Turns(NamedTuple):
    """Some nodes' rows, in the order of time at each node, with what the models say of them.

    A turn with a label is to be learned. One without is a row that has just come, and is only predicted.
    """

    X: np.ndarray
    y: np.ndarray
    shared: np.ndarray  # the opinions: class probabilities, or numbers
    alone: np.ndarray
    predicted: np.ndarray  # by the shared model; the kernel replaces it with the blend's
    probabilities: np.ndarray  # likewise, unless it is empty
    only_asks: bool  # then no turn has a label, and nothing may change


def count_inputs(schema: Schema) -> int:
    """Return the number of inputs that an expert has."""
    return int(_first_inputs(_categories_of(schema))[-1])


def _categories_of(schema: Schema) -> np.ndarray:
    """Return the number of flags for each feature, or `_NUMERIC`."""
    sizes = [_NUMERIC if known is None else max(len(known), 1) for known in schema.categories]
    return np.minimum(np.array(sizes, np.int64), _MOST_CATEGORIES)


def _first_inputs(n_categories: np.ndarray) -> np.ndarray:
    """Return the index of each feature's first input, followed by the number of inputs."""
    return np.cumsum(np.append(1, np.maximum(n_categories, 1)))


def blank_state(schema: Schema, experts: Sequence[Expert]) -> State:
    """Return the state of experts that have learned nothing."""
    n_features = len(schema.features)
    n_categories = _categories_of(schema)
    first_input = _first_inputs(n_categories)
    shape = (len(experts), max(len(schema.classes), 1), first_input[-1])
    return State(
        has_learned=np.zeros(1, bool),
        first_input=first_input,
        n_categories=n_categories,
        seen=np.zeros(n_features),
        mean=np.zeros(n_features),
        variance=np.zeros(n_features),
        step=np.array([expert.step for expert in experts]),
        log_prior=np.log([expert.prior for expert in experts]),
        recent_loss=np.zeros(len(experts)),
        trust=np.array([(expert.trust_in_shared, expert.trust_in_alone) for expert in experts]),
        trust_squares=np.zeros((len(experts), N_OPINIONS)),
        weights=np.zeros(shape),
        weight_squares=np.zeros(shape),
    )


def blank_scratch(schema: Schema, experts: Sequence[Expert]) -> Scratch:
    n_outputs = max(len(schema.classes), 1)
    return Scratch(
        inputs=np.zeros(len(schema.features) + 1, np.uint64),
        values=np.full(len(schema.features) + 1, _CONSTANT),
        opinions=np.zeros((N_OPINIONS, n_outputs)),
        answers=np.zeros((len(experts), n_outputs)),
        blend=np.zeros(n_outputs),
    )


@hot_kernel
def fill_inputs(state: State, scratch: Scratch, row: np.ndarray) -> None:
    """Put a row's inputs into `scratch`. A missing value, or a number that has never varied, becomes 0."""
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
            value = min(max(deviations, -CLIP), CLIP)
        scratch.inputs[feature] = place
        scratch.values[feature] = value


@hot_kernel
def expert_weight(state: State, expert: int, loss_scale: float) -> float:
    """Return an expert's weight in the blend. It falls by a factor of e per `loss_scale` above the best."""
    least_loss = np.inf
    for loss in state.recent_loss:
        least_loss = min(least_loss, loss)
    return math.exp(state.log_prior[expert] - (state.recent_loss[expert] - least_loss) / loss_scale)


@hot_kernel
def take_step(weights: np.ndarray, squares: np.ndarray, place: int, gradient: float, step: float) -> None:
    """Take an AdaGrad step on the weight at `place`."""
    squares[place] = _SQUARES_KEPT * squares[place] + gradient**2
    weights[place] -= step * gradient / math.sqrt(squares[place] + _LEAST_SQUARES)


@hot_kernel
def update_scales(state: State, row: np.ndarray) -> None:
    """Update the running means and variances. A wild reading is clipped, so it cannot swamp the others."""
    for feature in range(len(row)):
        if state.n_categories[feature] != _NUMERIC or not math.isfinite(row[feature]):
            continue
        gap = row[feature] - state.mean[feature]
        if state.seen[feature] >= _LEAST_ROWS_TO_CLIP and state.variance[feature] > 0.0:
            most = 2 * CLIP * math.sqrt(state.variance[feature])
            gap = min(max(gap, -most), most)
        state.seen[feature] = min(state.seen[feature] + 1.0, _SCALE_ROWS)
        share = 1.0 / state.seen[feature]
        state.mean[feature] += share * gap
        state.variance[feature] = (1.0 - share) * (state.variance[feature] + share * gap**2)
