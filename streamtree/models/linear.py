"""The linear models of `gossip`. Nodes can average them, because a parameter means the same at every node.

A row becomes *inputs*: each number scaled by its declared range, and a one-hot flag for each category. The
model learns by stochastic gradient descent, with a step that shrinks as one over the rows. Each step is
preconditioned by the inverse covariance of the node's own inputs, so that correlated sensors and mostly empty
ranges do not slow learning. That covariance is never sent. The inputs' means are sent and averaged, because a
node that sees only one class could learn no slope around its own means.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np

from streamtree.data.rows import Schema
from streamtree.models.base import SharedModel, Structure
from streamtree.models.messages import MalformedMessage
from streamtree.models.sensor_ranges import WILD_SPANS, SensorRange
from streamtree.stream import HoeffdingTreeClassifier, HoeffdingTreeRegressor
from streamtree.stream.class_weights import BALANCED, ClassWeight, balancing_factors, named_factors
from streamtree.stream.growth.tree import GrowingTree
from streamtree.stream.leaves.counting.blocks import FORMER_WIDTH
from streamtree.stream.leaves.layout import (
    N_TRUSTS,
    LeafLayout,
    count_linear,
    fitted_of,
    make_layout,
    model_of,
    summary_of,
    terms_of,
)
from streamtree.stream.leaves.numbers import regression
from streamtree.stream.settings import RegressionSettings, Settings

# A row's step is `_STEP` divided by the rows so far. That count starts at a head start, and stops at the
# memory.
_STEP = 14.0
_HEAD_START_ROWS = 5.0
_MEMORY_ROWS = 4000.0
_ADAPTIVE_MEMORY_ROWS = 400.0
# Ridge terms, added to each input's variance. The early one is divided by the node's own rows.
_RIDGE = 0.002
_EARLY_RIDGE = 0.5
_BATCH_ROWS = 32
# The value of a one-hot flag that is set.
_FLAG = 0.5
# With more inputs than this, only the diagonal of the covariance is kept, to save memory.
_MOST_CORRELATED_INPUTS = 128
# Only this many of a feature's categories get a flag.
_MOST_CATEGORIES = 64
# The covariance is inverted again each time that the rows have grown by this factor.
_REFRESH_GROWTH = 1.3
# A scaled number that is further than this from 0 is wild.
_WILD_DISTANCE = 1 + 2 * WILD_SPANS
_ONE_LEAF = Structure(b"", n_leaves=1)


class _Inputs:
    """Turns rows into inputs: first the numbers, scaled from -1 to 1, and then the categories' flags."""

    def __init__(self, schema: Schema, ranges: Sequence[SensorRange]) -> None:
        self.numeric = np.flatnonzero([known is None for known in schema.categories])
        low = np.array([ranges[feature].low for feature in self.numeric.tolist()])
        high = np.array([ranges[feature].high for feature in self.numeric.tolist()])
        self.middle = (low + high) / 2
        self.half_span = np.where(high > low, (high - low) / 2, 1.0)
        flags = [
            (feature, code)
            for feature, known in enumerate(schema.categories)
            for code in range(min(len(known or ()), _MOST_CATEGORIES))
        ]
        self.flag_features, self.flag_codes = np.array(flags, np.intp).reshape(-1, 2).T
        self.size = len(self.numeric) + len(flags)

    def of(self, X: np.ndarray) -> np.ndarray:
        """Return the inputs of some rows. A missing or wild number becomes NaN."""
        scaled = (X[:, self.numeric] - self.middle) / self.half_span
        numbers = np.where(np.abs(scaled) > _WILD_DISTANCE, np.nan, scaled.clip(-1, 1))
        if not len(self.flag_codes):
            return numbers
        return np.hstack([numbers, _FLAG * (X[:, self.flag_features] == self.flag_codes)])


class LinearModel(SharedModel):
    """A linear model with a row of coefficients for each input and the intercept, and a column per output.

    A protocol may replace `parameters` and `rows` by averages over nodes. A subclass says what the outputs
    mean. A missing number is replaced by its mean.
    """

    # An upper bound on the second derivative of the loss in a score.
    _curvature: ClassVar[float]
    # The number of bits in which a mean or a slope is sent.
    _code_bits: ClassVar[int]

    def __init__(self, schema: Schema, ranges: Sequence[SensorRange], n_outputs: int, adaptive: bool) -> None:
        self._memory_rows = _ADAPTIVE_MEMORY_ROWS if adaptive else _MEMORY_ROWS
        super().__init__(schema)
        self._largest_code = 2 ** (self._code_bits - 1) - 1
        self._inputs = _Inputs(schema, ranges)
        size = self._inputs.size
        self._coefficients = np.zeros((size + 1, n_outputs))
        self.rows = 0.0  # the mean over nodes of the rows learned; the step shrinks as it grows
        self._own_rows = 0
        self._seen = np.zeros(size)
        self._mean = np.zeros(size)
        self._products = np.zeros((size, size) if size <= _MOST_CORRELATED_INPUTS else size)
        self._precision: np.ndarray = self._products
        self._refresh_at_rows = 0.0

    @property
    def parameters(self) -> np.ndarray:
        """A copy of everything that can be averaged: the inputs' means, and then the coefficients."""
        return np.concatenate([self._mean, self._coefficients.ravel()])

    @parameters.setter
    def parameters(self, values: np.ndarray) -> None:
        self._mean, coefficients = np.split(values, [self._inputs.size])
        self._coefficients = coefficients.reshape(self._coefficients.shape)

    @abstractmethod
    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into predictions. While `rows` is 0, there is no prediction."""

    @abstractmethod
    def _residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the negative gradient of the loss in each score."""

    @abstractmethod
    def estimator(self) -> Any:
        """Return a tree of one linear leaf that predicts as this model does."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._predictions(self._scores(self._filled(self._inputs.of(X))))

    def learn_alone(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Learn the rows in small batches, and return what was predicted for each before its batch."""
        if not len(y):
            return self.predict(X)
        batches = [slice(start, start + _BATCH_ROWS) for start in range(0, len(y), _BATCH_ROWS)]
        return np.concatenate([self._learn_batch(self._inputs.of(X[rows]), y[rows]) for rows in batches])

    def encode(self) -> bytes:
        """Encode the slopes' step and the intercepts as 32-bit floats, and the rest in a few bits each."""
        slopes = self._coefficients[:-1]
        step = np.abs(slopes).max(initial=1e-9) / self._largest_code
        levels = np.append(self._mean.clip(-1, 1) * self._largest_code, slopes / step)
        codes = np.rint(levels + self._largest_code).astype(np.uint8).reshape(-1, 1)
        bits = np.unpackbits(codes, axis=1)[:, -self._code_bits :]
        return np.array([step, *self._coefficients[-1]], "<f4").tobytes() + np.packbits(bits).tobytes()

    def decode(self, packed: bytes) -> np.ndarray:
        """Return the `parameters` that another node encoded, or raise `MalformedMessage`."""
        n_outputs = self._coefficients.shape[1]
        n_floats = 1 + n_outputs
        n_bits = self._code_bits * self._inputs.size * (1 + n_outputs)
        if len(packed) != 4 * n_floats + math.ceil(n_bits / 8):
            raise MalformedMessage(f"{len(packed)} bytes are not a model of this size")
        floats = np.frombuffer(packed, "<f4", n_floats)
        if not np.isfinite(floats).all():
            raise MalformedMessage("a coefficient is not finite")
        step, *constants = floats.tolist()
        bits = np.unpackbits(np.frombuffer(packed[floats.nbytes :], np.uint8), count=n_bits)
        codes = bits.reshape(-1, self._code_bits) @ 2 ** np.arange(self._code_bits)[::-1]
        means, slopes = np.split(codes - self._largest_code, [self._inputs.size])
        return np.concatenate([means / self._largest_code, step * slopes, constants])

    def structure(self) -> Structure:
        return _ONE_LEAF

    def state(self) -> dict[str, Any]:
        """Return everything that the model needs after a restart, as plain values and arrays."""
        spread = {"own_rows": self._own_rows, "seen": self._seen, "products": self._products}
        return {"parameters": self.parameters, "rows": self.rows, **spread}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Read a `state`. Numbers that an earlier release left out of the inputs start with slopes of 0."""
        known = np.arange(self._inputs.size)
        if len(state["seen"]) < len(known):
            known = np.delete(known, np.flatnonzero(self._inputs.numeric >= FORMER_WIDTH))
        self._mean[known], coefficients = np.split(state["parameters"], [len(known)])
        self._coefficients[[*known, -1]] = coefficients.reshape(len(known) + 1, self._coefficients.shape[1])
        self.rows = state["rows"]
        self._own_rows = state["own_rows"]
        self._seen[known] = state["seen"]
        products = state["products"]
        if self._products.ndim == 2:
            self._products[np.ix_(known, known)] = products
        else:
            self._products[known] = products.diagonal() if products.ndim == 2 else products

    def _write_slopes(self, layout: LeafLayout, predictor: np.ndarray, coefficients: np.ndarray) -> None:
        """Copy coefficients into a leaf's linear model, converted back to the units of the readings."""
        inputs = self._inputs
        n_numbers = len(inputs.numeric)
        slopes = coefficients[:n_numbers].T / inputs.half_span
        usual = inputs.middle + inputs.half_span * self._mean[:n_numbers]

        fitted = fitted_of(layout, predictor)
        fitted.lows[inputs.numeric] = inputs.middle - inputs.half_span
        fitted.highs[inputs.numeric] = inputs.middle + inputs.half_span
        fitted.wild_lows[inputs.numeric] = inputs.middle - _WILD_DISTANCE * inputs.half_span
        fitted.wild_highs[inputs.numeric] = inputs.middle + _WILD_DISTANCE * inputs.half_span
        model = model_of(fitted.model, layout.n_classes)
        model.weight[:] = self.rows
        model.intercepts[:] = coefficients[-1] - slopes @ inputs.middle
        terms = model.slopes.reshape(layout.n_classes, 2 * count_linear(layout))
        terms[:, inputs.numeric] = slopes
        terms[:, count_linear(layout) + inputs.numeric] = slopes * usual

    def _write_categories(self, layout: LeafLayout, terms: np.ndarray, coefficients: np.ndarray) -> None:
        """Fill `terms`, which has a row for each category, with what that category adds to the scores."""
        inputs = self._inputs
        places = layout.first_category[inputs.flag_features] + inputs.flag_codes
        terms[places] = _FLAG * coefficients[len(inputs.numeric) : -1]

    def _filled(self, inputs: np.ndarray) -> np.ndarray:
        """Replace each missing input by its mean."""
        return np.where(np.isnan(inputs), self._mean, inputs)

    def _scores(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self._coefficients[:-1] + self._coefficients[-1]

    def _learn_batch(self, inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Take one gradient step on a batch, and return what was predicted for it before."""
        predicted = self._predictions(self._scores(self._filled(inputs)))
        centred = self._note_spread(inputs)
        residuals = self._residuals(self._scores(centred + self._mean), y)
        self.rows += len(y)
        shaped = centred @ self._precision if self._precision.ndim == 2 else centred * self._precision
        step = _STEP / min(_HEAD_START_ROWS + self.rows, self._memory_rows)
        # The step is damped for an unusual row and for a large batch, which would overshoot.
        weights = self._row_weights(y)
        reach = weights * (shaped * centred).sum(axis=1) + weights.sum()
        residuals *= (weights * step / (1 + step * self._curvature * reach))[:, None]
        slopes = shaped.T @ residuals
        constants = residuals.sum(axis=0) - self._mean @ slopes
        self._coefficients = self._coefficients + np.vstack([slopes, constants])
        return predicted

    def _row_weights(self, y: np.ndarray) -> np.ndarray:
        """Return each row's weight in the loss. It is called once for each batch that is learned."""
        return np.ones(len(y))

    def _note_spread(self, inputs: np.ndarray) -> np.ndarray:
        """Update the inputs' mean and covariance. Return the centred inputs, with 0 for missing ones."""
        present = ~np.isnan(inputs)
        self._seen += present.sum(axis=0)
        before = np.where(present, inputs - self._mean, 0.0)
        self._mean = self._mean + before.sum(axis=0) / np.maximum(self._seen, 1)
        centred = np.where(present, inputs - self._mean, 0.0)
        is_full = self._products.ndim == 2
        self._products += centred.T @ centred if is_full else (centred**2).sum(axis=0)
        self._own_rows += len(inputs)
        if self._own_rows >= self._refresh_at_rows:
            self._refresh_at_rows = _REFRESH_GROWTH * self._own_rows
            covariance = self._products / self._own_rows
            ridge = _RIDGE + _EARLY_RIDGE / self._own_rows
            if is_full:
                self._precision = np.linalg.inv(covariance + ridge * np.eye(len(covariance)))
            else:
                self._precision = 1 / (covariance + ridge)
        return centred


class SoftmaxRegression(LinearModel):
    """Multinomial logistic regression. The classes' scores add up to 0, so K classes need K - 1 outputs."""

    _curvature = 0.25
    _code_bits = 6

    def __init__(
        self, schema: Schema, ranges: Sequence[SensorRange], adaptive: bool, class_weight: ClassWeight
    ) -> None:
        self._axes = _contrasts(len(schema.classes))
        self._class_weight = class_weight
        self._class_rows = np.zeros(len(schema.classes))  # of this node's own rows
        super().__init__(schema, ranges, len(self._axes), adaptive)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return class probabilities, which are all 0 until the model has learned or heard something."""
        return self._shares(self._scores(self._filled(self._inputs.of(X)))) * (self.rows > 0)

    @property
    def class_factors(self) -> np.ndarray | None:
        if isinstance(self._class_weight, Mapping):
            return named_factors(self._class_weight, self.schema.classes)
        return balancing_factors(self._class_rows) if self._class_weight == BALANCED else None

    def state(self) -> dict[str, Any]:
        return super().state() | {"class_rows": self._class_rows}

    def load_state(self, state: Mapping[str, Any]) -> None:
        super().load_state(state)
        self._class_rows[:] = state.get("class_rows", 0.0)

    def _row_weights(self, y: np.ndarray) -> np.ndarray:
        self._class_rows += np.bincount(y, minlength=len(self._class_rows))
        factors = self.class_factors
        if factors is None:
            return np.ones(len(y))
        return factors[y] * self._class_rows.sum() / (factors @ self._class_rows)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        if not self.rows:
            return np.full(len(scores), -1, np.int32)
        return (scores @ self._axes).argmax(axis=1).astype(np.int32)

    def _residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        residuals = -self._shares(scores)
        residuals[np.arange(len(y)), y] += 1
        return residuals @ self._axes.T

    def _shares(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into class probabilities."""
        logs = scores @ self._axes
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)

    def estimator(self) -> HoeffdingTreeClassifier:
        schema = self.schema
        layout = make_layout(len(schema.classes), schema.categories, linear=True)
        tree = GrowingTree(layout, Settings(leaf_prediction="linear", max_depth=0))
        if self.rows:
            self._write_leaf(layout, tree.predictors[0])
            tree.inherited[0] = tree.predictors[0]
        return HoeffdingTreeClassifier._around(tree, schema, None)

    def _write_leaf(self, layout: LeafLayout, predictor: np.ndarray) -> None:
        """Fill a blank predictor with this model."""
        by_class = self._coefficients @ self._axes
        self._write_slopes(layout, predictor, by_class)
        category_logs = terms_of(layout, predictor).category_logs.reshape(-1, layout.n_classes)
        self._write_categories(layout, category_logs, by_class)
        summary = summary_of(layout, predictor)
        shares = self._shares(self._scores(self._mean[None]))[0]
        summary.class_weights[:] = np.maximum(self.rows * shares, 1e-3)  # a weight of 0 rules a class out
        summary.hits[N_TRUSTS] = self.rows  # selects the level that adds the categories' full terms


class LinearRegression(LinearModel):
    """Least-squares regression. Its one output is the label, scaled from -1 to 1 by its declared range."""

    # The loss is scaled to have a classifier's curvature, so that the same step sizes suit both.
    _curvature = 0.25
    # A class depends only on which score is largest, but a number shows every rounding error.
    _code_bits = 8

    def __init__(
        self, schema: Schema, ranges: Sequence[SensorRange], label_range: SensorRange, adaptive: bool
    ) -> None:
        super().__init__(schema, ranges, 1, adaptive)
        self._label_range = label_range
        self._middle = (label_range.low + label_range.high) / 2
        self._half_span = (label_range.high - label_range.low) / 2 or 1.0

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        if not self.rows:
            return self.schema.task.no_labels(len(scores))
        return (self._middle + self._half_span * scores[:, 0]).clip(*self._bounds())

    def _learn_batch(self, inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.rows:
            return super()._learn_batch(inputs, y)
        # Start at the first labels. Damped steps would be slow to get there from the middle of the range.
        self._coefficients[-1] = np.median(self._scaled(y))
        super()._learn_batch(inputs, y)
        return self.schema.task.no_labels(len(y))

    def _residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._curvature * (self._scaled(y)[:, None] - scores)

    def _mean_label(self) -> float:
        """Return the prediction for the mean inputs."""
        return self._middle + self._half_span * min(max(self._scores(self._mean).item(), -1.0), 1.0)

    def _deviation(self) -> float:
        """Return the least deviation of the labels with which a leaf could predict all of their range."""
        return 2 * self._half_span / regression.MOST_DEVIATIONS

    def _bounds(self) -> tuple[float, float]:
        """Return the bounds that keep a prediction near the label's range, as a tree's leaf has them."""
        low, high, *_ = self._label_range
        return regression.prediction_bounds(low, high, self._mean_label(), self._deviation())

    def _scaled(self, y: np.ndarray) -> np.ndarray:
        """Scale labels from -1 to 1. A label outside the range counts as the nearer end."""
        return ((y - self._middle) / self._half_span).clip(-1, 1)

    def estimator(self) -> HoeffdingTreeRegressor:
        layout = make_layout(0, self.schema.categories, linear=True, task=self.schema.task)
        tree = GrowingTree(layout, RegressionSettings(leaf_prediction="linear", max_depth=0))
        if self.rows:
            self._write_leaf(layout, tree.predictors[0])
            tree.inherited[0] = tree.predictors[0]
        return HoeffdingTreeRegressor._around(tree, self.schema, None)

    def _write_leaf(self, layout: LeafLayout, predictor: np.ndarray) -> None:
        """Fill a blank predictor with this model, in the label's unit."""
        coefficients = self._half_span * self._coefficients
        coefficients[-1] += self._middle
        self._write_slopes(layout, predictor, coefficients)

        summary = summary_of(layout, predictor)
        mean = self._mean_label()
        summary.class_weights[regression.WEIGHT] = self.rows
        summary.class_weights[regression.TOTAL] = self.rows * mean
        # The leaf derives `_bounds` from these two.
        fitted_of(layout, predictor).target_range[:] = self._label_range[:2]
        summary.hits[: regression.N_LEVELS] = self._deviation()
        # A leaf's effect for a category is its total divided by its rows plus `CATEGORY_ROWS`.
        totals = summary.category_counts.reshape(-1, layout.n_classes)[:, regression.TOTAL :]
        self._write_categories(layout, totals, regression.CATEGORY_ROWS * coefficients)


def linear_model_for(
    schema: Schema,
    ranges: Sequence[SensorRange],
    settings: Mapping[str, Any],
    label_range: SensorRange | None = None,
) -> LinearModel:
    """Return a blank model for the schema's task. Of the settings it reads `adaptive` and `class_weight`."""
    adaptive = settings.get("adaptive", False)
    if label_range is None:
        return SoftmaxRegression(schema, ranges, adaptive, settings.get("class_weight"))
    return LinearRegression(schema, ranges, label_range, adaptive)


@cache
def _contrasts(n_classes: int) -> np.ndarray:
    """Return K - 1 orthonormal rows that each add up to 0. A cosine basis treats all classes about alike."""
    from scipy.fft import dct

    return dct(np.eye(n_classes), norm="ortho", axis=0)[1:]
