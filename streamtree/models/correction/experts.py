"""The inputs, gradient steps and weights of a correction's *experts*, the small models that it blends.

The experts work side by side, each in a lane (see `_jit/lanes.py`). So there are at most `LANES` of them, and
they are the last axis of every array. A spare lane has a prior of 0.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel
from streamtree._jit.lanes import LANES, Flags, Lanes, greatest, load, store, where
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
SQUARES_KEPT = 0.998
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
# `exp_of` squares a short series this many times, and takes any lower exponent to be the least.
_SQUARINGS = 10
_LEAST_EXPONENT = -100.0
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
    trust: np.ndarray  # opinions x experts
    trust_squares: np.ndarray  # AdaGrad's sums of squared gradients
    weights: np.ndarray  # outputs x inputs x experts
    weight_squares: np.ndarray


# The arrays of `State` whose last axis is the experts.
BY_EXPERT = State._fields[State._fields.index("step") :]


class Scratch(NamedTuple):
    """The working arrays for one row."""

    inputs: np.ndarray  # the index of the input that each feature sets, and then of the constant
    values: np.ndarray
    opinions: np.ndarray  # opinions x outputs
    answers: np.ndarray  # outputs x experts
    blend: np.ndarray  # for each output
    moves: np.ndarray  # for each step that is planned, and each expert: the step times the gradient
    squares: np.ndarray  # and the square of what that is to be divided by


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
    shape = (max(len(schema.classes), 1), first_input[-1], LANES)
    settings = np.zeros((len(Expert._fields), LANES))
    settings[:, : len(experts)] = np.reshape(experts, (-1, len(settings))).T
    *trust, step, prior = settings
    return State(
        has_learned=np.zeros(1, bool),
        first_input=first_input,
        n_categories=n_categories,
        seen=np.zeros(n_features),
        mean=np.zeros(n_features),
        variance=np.zeros(n_features),
        step=step,
        log_prior=np.log(prior, out=np.full(LANES, -np.inf), where=prior > 0),
        recent_loss=np.zeros(LANES),
        trust=np.array(trust),
        trust_squares=np.zeros((N_OPINIONS, LANES)),
        weights=np.zeros(shape),
        weight_squares=np.zeros(shape),
    )


def blank_scratch(schema: Schema) -> Scratch:
    n_steps = max(len(schema.features) + 1, N_OPINIONS)
    n_outputs = max(len(schema.classes), 1)
    return Scratch(
        inputs=np.zeros(len(schema.features) + 1, np.uint64),
        values=np.full(len(schema.features) + 1, _CONSTANT),
        opinions=np.zeros((N_OPINIONS, n_outputs)),
        answers=np.zeros((n_outputs, LANES)),
        blend=np.zeros(n_outputs),
        moves=np.zeros(n_steps * LANES),
        squares=np.zeros(n_steps * LANES),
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
def of_experts(array: np.ndarray) -> Lanes:
    return load(array, 0, LANES)


@hot_kernel
def exp_of(exponents: Lanes) -> Lanes:
    """Return e to each power, none of which is above 0. The error is below 1e-11."""
    small = where(exponents > _LEAST_EXPONENT, exponents, _LEAST_EXPONENT) * 0.5**_SQUARINGS
    powers = 1.0 + small * (1.0 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24))))
    for _ in range(_SQUARINGS):
        powers = powers * powers
    return powers


@hot_kernel
def expert_weights(state: State, loss_scale: float) -> Lanes:
    """Return the experts' weights in the blend. Each falls by a factor of e per `loss_scale` of loss."""
    log_prior = of_experts(state.log_prior)
    merits = log_prior - of_experts(state.recent_loss) * (1.0 / loss_scale)
    return where(log_prior > -np.inf, exp_of(merits - greatest(merits)), 0.0)


@hot_kernel
def add_losses(state: State, losses: Lanes) -> None:
    store(state.recent_loss, 0, LANES, LOSS_KEPT * of_experts(state.recent_loss) + losses)


@hot_kernel
def sum_of_inputs(state: State, scratch: Scratch, output: int) -> Lanes:
    """Return each expert's weighted sum of the inputs in `scratch`."""
    weights = state.weights[output]
    total = of_experts(weights[scratch.inputs[0]]) * scratch.values[0]
    for place in range(1, len(scratch.inputs)):
        total += of_experts(weights[scratch.inputs[place]]) * scratch.values[place]
    return total


@hot_kernel
def descend_on_inputs(state: State, scratch: Scratch, output: int, slopes: Lanes, moving: Flags) -> None:
    """Take an AdaGrad step on one output's weights, for the experts that are `moving`."""
    slopes = where(moving, slopes, 0.0)
    kept = where(moving, SQUARES_KEPT, 1.0)
    for place in range(len(scratch.inputs)):
        squares = state.weight_squares[output, scratch.inputs[place]]
        plan_step(scratch, place, squares, kept, slopes * scratch.values[place], of_experts(state.step))
    _scale_moves(scratch, len(scratch.inputs))
    for place in range(len(scratch.inputs)):
        _move(state.weights[output, scratch.inputs[place]], scratch, place)


@hot_kernel
def plan_step(
    scratch: Scratch, place: int, squares: np.ndarray, kept: Lanes, gradients: Lanes, steps: Lanes
) -> None:
    """Add some gradients to AdaGrad's `squares`, and note their step at a place in `scratch`."""
    sums = kept * of_experts(squares) + gradients * gradients
    store(squares, 0, LANES, sums)
    store(scratch.squares, place * LANES, LANES, sums + _LEAST_SQUARES)
    store(scratch.moves, place * LANES, LANES, steps * gradients)


@hot_kernel
def move_trust(state: State, scratch: Scratch) -> None:
    """Take the steps that have been planned for the opinions."""
    _scale_moves(scratch, len(state.trust))
    for opinion in range(N_OPINIONS):
        _move(state.trust[opinion], scratch, opinion)


@hot_kernel
def _scale_moves(scratch: Scratch, n_steps: int) -> None:
    # Lanes have no square root, but the compiler vectorises this loop.
    for index in range(n_steps * LANES):
        scratch.moves[index] /= math.sqrt(scratch.squares[index])


@hot_kernel
def _move(weights: np.ndarray, scratch: Scratch, place: int) -> None:
    store(weights, 0, LANES, of_experts(weights) - load(scratch.moves, place * LANES, LANES))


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
