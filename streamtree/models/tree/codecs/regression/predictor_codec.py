"""Encodes a regression leaf's predictor, in about six bytes for each feature and two for each category."""

import math

import numpy as np
from msgspec.structs import replace

from streamtree.models.messages import Record, decoder_for, encode
from streamtree.models.tree.changes import PackedPredictor
from streamtree.models.tree.codecs.predictor_codec import PredictorCodec, scales_of_sums
from streamtree.stream.leaves.counting.blocks import is_wide
from streamtree.stream.leaves.counting.ranges import USUAL_DEVIATIONS
from streamtree.stream.leaves.layout import (
    N_COLUMNS,
    count_linear,
    fitted_of,
    model_of,
    model_size,
    predictor_size,
    starts_of,
    summary_of,
)
from streamtree.stream.leaves.numbers.regression import CATEGORY_ROWS, N_LEVELS, assume_target_range

# An *effect* is what a missing value, a category, or half a feature's usual range adds to a prediction. The
# largest effect is this many steps. Half a range is rounded to a power of the square root of 2, and the
# range's centre to a multiple of that half over `_CENTRE_STEPS`.
_EFFECT_STEPS = 2000
_CENTRE_STEPS = 16
_MOST_STEPS = 2.0**62
_LOSS = np.dtype("<f4")


class _Model(Record, frozen=True):
    """A linear model and its numeric features' usual ranges, as they are sent. Effects are in steps.

    For a wide row, the `gaps` go on with the offsets (see `least_squares`), which are coded alike.
    Earlier releases stored models of only the first features.
    """

    half_ranges: tuple[int | None, ...]  # exponents; None where there is no range
    centres: tuple[int, ...]
    weight: int
    intercept: float  # with every feature at its centre
    step: float
    effects: tuple[int | float, ...]  # without a range, the slope itself
    gaps: tuple[int, ...]


class _Leaf(Record, frozen=True):
    """A regression leaf's predictor, as it is sent."""

    mean: float
    losses: bytes
    model: _Model | None = None
    category_roots: tuple[int, ...] = ()  # the square roots of their weights
    category_effects: tuple[int, ...] = ()
    target_range: bytes = b""  # the least and the greatest target, as 32-bit floats that are rounded outward
    fences: bytes = b""


_decode_model = decoder_for(_Model)
_decode_leaf = decoder_for(_Leaf)


class RegressionPredictorCodec(PredictorCodec):
    """Puts the leaf's weight into `quarter_weights` of a `PackedPredictor`, and all else into `model`."""

    def encode(
        self, predictor: np.ndarray, keep_level: bool = False, factors: np.ndarray | float = 1.0
    ) -> PackedPredictor:
        summary = summary_of(self._layout, predictor)
        weight, total = summary.class_weights.tolist()
        if weight <= 0:
            return PackedPredictor()
        losses = summary.hits[:N_LEVELS].clip(max=1e38).astype(_LOSS).tobytes()
        target_range = _rounded_outward(*fitted_of(self._layout, predictor).target_range)
        leaf = _Leaf(total / weight, losses, target_range=target_range, fences=self._encode_fences(predictor))
        if self._layout.linear:
            fitted = fitted_of(self._layout, predictor)
            weights, totals = summary.category_counts.reshape(-1, N_COLUMNS).T
            effects = totals / (weights + CATEGORY_ROWS)
            model = self._pack(fitted.model, fitted.lows, fitted.highs, np.abs(effects).max(initial=0))
            roots = np.sqrt(weights.clip(0)) if weights.any() else np.zeros(0)
            steps = _whole(effects[: len(roots)] / model.step)
            leaf = replace(leaf, model=model, category_roots=_whole(roots), category_effects=steps)
        return PackedPredictor((math.ceil(4 * weight),), model=encode(leaf))

    def _decode(self, message: PackedPredictor) -> np.ndarray:
        predictor = np.zeros(predictor_size(self._layout))
        if not message.weight:
            return predictor
        leaf = _decode_leaf(message.model)
        summary = summary_of(self._layout, predictor)
        summary.class_weights[:] = message.weight, message.weight * leaf.mean
        summary.hits[:N_LEVELS] = np.frombuffer(leaf.losses, _LOSS).clip(0)
        fitted = fitted_of(self._layout, predictor)
        if leaf.target_range:
            fitted.target_range[:] = np.frombuffer(leaf.target_range, "<f4")
        else:
            assume_target_range(starts_of(self._layout), predictor)
        self._decode_fences(leaf.fences, predictor)
        if leaf.model is not None:
            centres, halves = _ranges_of(leaf.model.half_ranges, leaf.model.centres)
            fitted.lows[self._taken[: len(centres)]] = centres - halves
            fitted.highs[self._taken[: len(centres)]] = centres + halves
            self._widen_blank_fences(predictor)
            fitted.model[:] = self._unpack(leaf.model)
            if leaf.category_roots:
                weights, totals = summary.category_counts.reshape(-1, N_COLUMNS).T
                weights[:] = np.array(leaf.category_roots, float) ** 2
                totals[:] = np.multiply(leaf.category_effects, leaf.model.step) * (weights + CATEGORY_ROWS)
        if not np.isfinite(predictor).all():
            raise ValueError("a predictor is damaged")
        return predictor

    def encode_trunk(self, model: np.ndarray, sums: np.ndarray) -> bytes:
        """Encode the trunk's linear model. It has no usual ranges, so they are derived from its sums."""
        centres, spreads = scales_of_sums(self._layout, sums)
        reach = USUAL_DEVIATIONS * spreads
        return encode(self._pack(model, centres - reach, centres + reach, 0.0))

    def decode_trunk(self, packed: bytes) -> np.ndarray:
        return self._unpack(_decode_model(packed))

    @property
    def _taken(self) -> np.ndarray:
        """The numeric features that the linear model uses."""
        return np.flatnonzero(self._numeric[: count_linear(self._layout)])

    def _slopes_of(self, model: np.ndarray) -> np.ndarray:
        """Return a view with a row for a model's slopes, its gap terms and, if it is wide, its offsets."""
        n_linear = count_linear(self._layout)
        return model_of(model, N_COLUMNS).slopes.reshape(2 * N_COLUMNS, n_linear)[: 2 + is_wide(n_linear)]

    def _pack(self, model: np.ndarray, lows: np.ndarray, highs: np.ndarray, largest_effect: float) -> _Model:
        """Round a linear model and its ranges. The categories' `largest_effect` must fit the step too."""
        taken = self._taken
        exponents = tuple(
            round(2 * math.log2(length / 2)) if length > 0 else None
            for length in (highs - lows)[taken].tolist()
        )
        _, halves = _ranges_of(exponents, (0,) * len(taken))
        middles = (lows + highs)[taken] / 2
        centre_steps = _whole(_CENTRE_STEPS * middles / np.where(halves > 0, halves, np.inf))
        centres, _ = _ranges_of(exponents, centre_steps)

        parts = model_of(model, N_COLUMNS)
        slopes, *gap_terms = self._slopes_of(model)[:, taken]
        effects = slopes * halves
        gaps = np.array(gap_terms) - slopes * centres
        step = float(max(np.abs(effects).max(initial=0), largest_effect) or np.abs(gaps).max(initial=0) or 1)
        step /= _EFFECT_STEPS
        coded = zip(exponents, slopes.tolist(), _whole(effects / step), strict=True)
        return _Model(
            exponents,
            centre_steps,
            weight=math.ceil(parts.weight[0]),
            intercept=float(parts.intercepts[0] + slopes @ centres),
            step=step,
            effects=tuple(slope if exponent is None and slope else steps for exponent, slope, steps in coded),
            gaps=_whole(gaps / step),
        )

    def _unpack(self, packed: _Model) -> np.ndarray:
        centres, halves = _ranges_of(packed.half_ranges, packed.centres)
        slopes = np.array(packed.effects, float)
        np.divide(slopes * packed.step, halves, out=slopes, where=halves > 0)
        model = np.zeros(model_size(self._layout))
        parts = model_of(model, N_COLUMNS)
        parts.weight[0] = max(packed.weight, 0)
        parts.intercepts[0] = packed.intercept - slopes @ centres
        taken = self._taken[: len(centres)]
        rows = self._slopes_of(model)
        rows[0, taken] = slopes
        # A stored model without offsets gets its gap terms for them.
        gaps = np.resize(packed.gaps, (len(rows) - 1, len(taken)))
        rows[1:, taken] = gaps * packed.step + slopes * centres
        return model


def _ranges_of(
    exponents: tuple[int | None, ...], centre_steps: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each range's centre and half its length. Both are 0 where there is no range."""
    halves = np.array([0.0 if exponent is None else 2.0 ** (exponent / 2) for exponent in exponents])
    return halves * np.array(centre_steps, float) / _CENTRE_STEPS, halves


def _rounded_outward(least: float, most: float) -> bytes:
    ends = np.array([least, most])
    rounded = ends.clip(-1e38, 1e38).astype("<f4")
    is_inside = np.array([rounded[0] > ends[0], rounded[1] < ends[1]])
    return np.where(is_inside, np.nextafter(rounded, np.array([-np.inf, np.inf], "<f4")), rounded).tobytes()


def _whole(values: np.ndarray) -> tuple[int, ...]:
    """Round to integers that MessagePack can hold."""
    return tuple(np.rint(values).clip(-_MOST_STEPS, _MOST_STEPS).astype(np.int64).ravel().tolist())
