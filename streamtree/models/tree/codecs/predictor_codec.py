"""Encodes a leaf's predictor, in one byte for each mean, standard deviation, slope and category share."""

import math
from functools import lru_cache

import numpy as np

from streamtree.models.tree.changes import PackedPredictor
from streamtree.models.tree.codecs.linear_codec import LinearCodec, Scales
from streamtree.stream.leaves.counting.blocks import each_block
from streamtree.stream.leaves.counting.linear_sums import scatter_of
from streamtree.stream.leaves.counting.ranges import USUAL_DEVIATIONS, are_fences_tight, widest_fences
from streamtree.stream.leaves.layout import (
    N_TRUSTS,
    LeafLayout,
    PredictorSums,
    count_linear,
    fitted_of,
    predictor_size,
    starts_of,
    summary_of,
)
from streamtree.stream.leaves.predicting.summaries import combined

# A spread's byte counts eighths of an octave, from this many octaves below the feature's step. A byte of 0
# means that the class has no readings of the feature.
_OCTAVES_BELOW_STEP = 16
_NO_WIDTH = -128
# A shared leaf keeps its level (see `stream.leaves.predicting.predictor`) until it is sent again, so a chance
# lead in hits would cost for long. Linear models also score badly at first, and then improve most. So they
# get a head start, in roots of the leaf's errors. The trunk's is the largest, as it is fitted to most rows.
_HEAD_STARTS = np.array([0.0] * N_TRUSTS + [0.5, 1.0, 1.5])
# One feature's fences (see `stream.leaves.ranges`). They are sent only where they are not the widest.
_FENCES = np.dtype([("feature", "<u4"), ("low", "<f8"), ("length", "<f4")])
# A leaf's predictor is needed again when the leaf is next checked, so as many are cached as take 2 MB.
_CACHED_NUMBERS = 2**18


class PredictorCodec:
    """Rounds a predictor for sending. Every node decodes the same bytes to the same predictor."""

    def __init__(self, layout: LeafLayout, majority_only: bool) -> None:
        self._layout = layout
        self._majority_only = majority_only
        self._numeric = np.diff(layout.first_category) == 0
        self._numeric_features = np.flatnonzero(self._numeric)
        self._linear = LinearCodec(layout)
        # The cached results are shared between nodes, and must not be changed.
        n_cached = max(_CACHED_NUMBERS // predictor_size(layout), 256)
        self.decode = lru_cache(maxsize=n_cached)(self._decode)
        self.decode_widths = lru_cache(maxsize=256)(self._decode_widths)

    def encode(
        self, predictor: np.ndarray, keep_level: bool = False, factors: np.ndarray | float = 1.0
    ) -> PackedPredictor:
        """Round a predictor. Unless it must `keep_level`, its linear levels get their head starts.

        `factors` are the class weights with which its hits were counted.
        """
        summary = summary_of(self._layout, predictor)
        quarters = np.ceil(4 * summary.class_weights - 1e-6).astype(int)
        rows = summary.class_weights.sum()
        weighted = summary.class_weights * (1.0 if self._majority_only else factors)
        row_weight = weighted.sum() / rows if rows else 1.0
        # Balanced weights tie all classes at level 0, where every row then counts as a hit.
        hits = np.append(min(summary.hits[0], weighted.max()), summary.hits[1:])
        # A leaf's first rows have no hits, but the commonest class would have been right for its own.
        errors = max(round(rows - max(*hits, *weighted) / row_weight), 0)
        weights = tuple(quarters.tolist())
        if self._majority_only:
            return PackedPredictor(weights, gaussians=self._encode_fences(predictor), errors=errors)
        if self._layout.linear and not keep_level:
            hits = hits + _HEAD_STARTS * row_weight * math.sqrt(errors + 1)
        hits = np.rint(hits - hits.min()).astype(int)
        present = quarters > 0
        counts = summary.category_counts.reshape(-1, len(present))[:, present]
        # Square roots give more precision to small shares, which affect a prediction most.
        shares = np.rint(255 * np.sqrt((4 * counts / quarters[present]).clip(0, 1))).astype(np.uint8)
        gaussians = self._encode_gaussians(summary, present) + self._encode_fences(predictor)
        model = b""
        if self._layout.linear and present.any():
            # Slopes are rounded in the scales that the readers will get.
            heard = np.zeros(len(predictor))
            heard[: len(quarters)] = quarters / 4
            scales = self._decode_moments(gaussians, heard)
            model = self._linear.encode(fitted_of(self._layout, predictor).model, scales)
        return PackedPredictor(weights, tuple(hits.tolist()), gaussians, shares.tobytes(), model, errors)

    def encode_trunk(self, model: np.ndarray, sums: np.ndarray) -> bytes:
        """Encode the trunk's scales and linear model. A leaf's scales come from its Gaussians instead."""
        centres, spreads = scales_of_sums(self._layout, sums)
        packed = _pack_floats(np.append(centres, spreads), np.tile(spreads, 2))
        scales, _ = _unpack_floats(packed, 2 * len(centres))
        return self._linear.mark + packed + self._linear.encode(model, Scales(*np.split(scales, 2)))

    def decode_trunk(self, packed: bytes) -> np.ndarray:
        n_features, packed = self._linear.unmarked(packed)
        scales, model = _unpack_floats(packed, 2 * n_features)
        return self._linear.decode(model, Scales(*np.split(scales, 2)))

    def encode_widths(self, widths: np.ndarray) -> bytes:
        """Encode the numeric features' bin widths, which are powers of two, by their exponents."""
        exponents = np.where(widths > 0, np.frexp(widths)[1] - 1, _NO_WIDTH)[self._numeric]
        return exponents.clip(_NO_WIDTH).astype(np.int8).tobytes()

    def _decode_widths(self, packed: bytes) -> np.ndarray:
        widths = np.zeros(len(self._numeric))
        exponents = np.frombuffer(packed, np.int8)
        if packed:
            widths[self._numeric] = np.where(
                exponents == _NO_WIDTH, 0.0, np.ldexp(1.0, exponents.astype(int))
            )
        return widths

    def _decode(self, message: PackedPredictor) -> np.ndarray:
        predictor = np.zeros(predictor_size(self._layout))
        summary = summary_of(self._layout, predictor)
        if any(message.quarter_weights):
            summary.class_weights[:] = np.divide(message.quarter_weights, 4)
            if self._majority_only:
                self._decode_fences(message.gaussians, predictor)
            else:
                present = summary.class_weights > 0
                summary.hits[:] = message.hits
                shares = (np.frombuffer(message.categories, np.uint8).reshape(-1, present.sum()) / 255) ** 2
                counts = summary.category_counts.reshape(-1, len(present))
                counts[:, present] = shares * summary.class_weights[present]
                scales = self._decode_moments(message.gaussians, predictor)
                fitted = fitted_of(self._layout, predictor)
                fitted.lows[:] = scales.centres - USUAL_DEVIATIONS * scales.spreads
                fitted.highs[:] = scales.centres + USUAL_DEVIATIONS * scales.spreads
                self._widen_blank_fences(predictor)
                fitted.model[:] = self._linear.decode(message.model, scales)
        return combined(self._layout, (predictor, 1.0))

    def _decode_moments(self, packed: bytes, predictor: np.ndarray) -> Scales:
        """Fill in the Gaussians and fences of a predictor that has its weights, and return its scales."""
        summary = summary_of(self._layout, predictor)
        fences = self._decode_gaussians(packed, summary, summary.class_weights > 0)
        scales = self._scales_of(summary)
        if not fences:
            return scales
        self._decode_fences(fences, predictor)
        # A class whose readings are usually wild keeps them, and then only the fences tell of the others.
        fitted = fitted_of(self._layout, predictor)
        lengths = fitted.wild_highs - fitted.wild_lows
        spoiled = (lengths > 0) & (scales.spreads > lengths / 2)
        return Scales(
            np.where(spoiled, fitted.wild_lows + lengths / 2, scales.centres),
            np.where(spoiled, lengths / USUAL_DEVIATIONS, scales.spreads),
        )

    def _encode_fences(self, predictor: np.ndarray) -> bytes:
        """Pack the fences of the features that have had wild readings."""
        fitted = fitted_of(self._layout, predictor)
        features = np.flatnonzero(
            are_fences_tight(starts_of(self._layout), predictor, np.arange(len(fitted.lows)))
        )
        if not len(features):
            return b""
        lengths = fitted.wild_highs - fitted.wild_lows
        records = np.empty(len(features), _FENCES)
        records["feature"] = features
        records["low"] = fitted.wild_lows[features]
        records["length"] = lengths[features].clip(max=1e38)
        return records.tobytes()

    def _decode_fences(self, packed: bytes, predictor: np.ndarray) -> None:
        records = np.frombuffer(packed, _FENCES)
        fitted = fitted_of(self._layout, predictor)
        fitted.wild_lows[records["feature"]] = records["low"]
        fitted.wild_highs[records["feature"]] = records["low"] + records["length"]

    def _widen_blank_fences(self, predictor: np.ndarray) -> None:
        """Give the widest fences to the features for which none were sent."""
        fitted = fitted_of(self._layout, predictor)
        blank = fitted.wild_lows == fitted.wild_highs
        fitted.wild_lows[blank], fitted.wild_highs[blank] = widest_fences(
            fitted.lows[blank], fitted.highs[blank]
        )

    def _scales_of(self, summary: PredictorSums) -> Scales:
        """Return each feature's mean and standard deviation over all classes."""
        seen = summary.seen.reshape(self._layout.n_classes, -1)
        means = summary.means.reshape(seen.shape)
        total = np.maximum(seen.sum(axis=0), 1e-300)
        centres = (seen * means).sum(axis=0) / total
        squares = summary.squares.reshape(seen.shape) + seen * (means - centres) ** 2
        return Scales(centres, np.sqrt(squares.sum(axis=0) / total))

    def _encode_gaussians(self, summary: PredictorSums, present: np.ndarray) -> bytes:
        """Encode each feature's origin (a float) and step (a power of two), and the means and spreads."""
        places = self._places(present)
        seen = summary.seen[places] > 0
        means = summary.means[places]
        spreads = np.sqrt(summary.squares[places] / np.where(seen, summary.seen[places], 1.0))
        lowest = np.where(seen.any(axis=0), means.min(axis=0, where=seen, initial=np.inf), 0)
        reach = np.maximum(np.where(seen, means - lowest, 0.0), spreads).max(axis=0, initial=0)
        packed_origins = _pack_floats(lowest, reach)
        origins, _ = _unpack_floats(packed_origins, len(lowest))
        offsets = np.where(seen, means - origins, 0.0)
        _, exponents = np.frexp(np.maximum(offsets, spreads).max(axis=0, initial=0) / 255)
        exponents = exponents.clip(-127, 127)
        steps = np.ldexp(1.0, exponents)
        octaves = np.log2(np.maximum(spreads / steps, 1e-30)) + _OCTAVES_BELOW_STEP
        mean_codes = np.rint(offsets / steps).clip(0, 255)
        spread_codes = np.rint(8 * octaves).clip(1, 255) * seen
        codes = np.array([mean_codes, spread_codes], np.uint8)
        return packed_origins + exponents.astype(np.int8).tobytes() + codes.tobytes()

    def _decode_gaussians(self, packed: bytes, summary: PredictorSums, present: np.ndarray) -> bytes:
        """Fill in a summary's moments, and return the bytes that follow them."""
        places = self._places(present)
        _, n_numeric = places.shape
        origins, packed = _unpack_floats(packed, n_numeric)
        exponents = np.frombuffer(packed, np.int8, n_numeric)
        codes = np.frombuffer(packed[exponents.nbytes :], np.uint8, 2 * places.size)
        mean_codes, spread_codes = codes.reshape(2, *places.shape)
        steps = np.ldexp(1.0, exponents.astype(int))
        spreads = np.where(spread_codes > 1, steps * 2.0 ** (spread_codes / 8 - _OCTAVES_BELOW_STEP), 0.0)
        summary.seen[places] = summary.class_weights[present, None] * (spread_codes > 0)
        summary.means[places] = origins + steps * mean_codes
        summary.squares[places] = summary.seen[places] * spreads**2
        return packed[exponents.nbytes + codes.nbytes :]

    def _places(self, present: np.ndarray) -> np.ndarray:
        """Return the positions of the moments of the present classes and the numeric features."""
        return present.nonzero()[0][:, None] * len(self._numeric) + self._numeric_features


def _pack_floats(values: np.ndarray, spreads: np.ndarray) -> bytes:
    """Pack values as 32-bit floats, unless that rounding is large beside a value's spread.

    Such a value is replaced by NaN, and follows the others as a 64-bit float.
    """
    singles = values.clip(-1e38, 1e38).astype("<f4")
    is_double = np.abs(singles - values) > spreads / 256
    singles[is_double] = np.nan
    return singles.tobytes() + values[is_double].astype("<f8").tobytes()


def _unpack_floats(packed: bytes, count: int) -> tuple[np.ndarray, bytes]:
    """Return the values that `_pack_floats` wrote, and the bytes that follow them."""
    values = np.frombuffer(packed, "<f4", count).astype(float)
    is_double = np.isnan(values)
    end = 4 * count + 8 * int(is_double.sum())
    values[is_double] = np.frombuffer(packed[4 * count : end], "<f8")
    return values, packed[end:]


def scales_of_sums(layout: LeafLayout, vector: np.ndarray) -> Scales:
    """Return each feature's mean and standard deviation, from flat sums whose origins are the means."""
    blocks = [sums for _, sums in each_block(vector, layout.n_classes, count_linear(layout))]
    scatters = np.array([scatter_of(sums, term) for sums in blocks for term in range(len(sums.origins))])
    centres = np.concatenate([sums.origins for sums in blocks])
    return Scales(centres, np.sqrt(scatters.clip(0) / blocks[0].weights[-1]))
