"""Encodes a leaf's linear model for classes, in one byte for each slope."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamtree.stream.leaves.counting.blocks import FORMER_WIDTH
from streamtree.stream.leaves.layout import LeafLayout, count_linear, model_of, model_size

_WEIGHT = np.dtype("<f4")
# A model of more than `FORMER_WIDTH` features starts with this. Without it, it covers only that many, as
# those do that earlier releases stored in their nodes' states.
_ALL_FEATURES = np.array(-np.inf, "<f4").tobytes()


class Scales(NamedTuple):
    """Each feature's centre and spread, which both ends know. Slopes are rounded in these units."""

    centres: np.ndarray
    spreads: np.ndarray


class LinearCodec:
    """Encodes a model's weight, and then how each class's coefficients differ from the first class's.

    A *gap term* is what a missing reading adds. They are left out if missing readings act as the centres.
    """

    def __init__(self, layout: LeafLayout) -> None:
        self._layout = layout
        self._numeric = np.flatnonzero(np.diff(layout.first_category)[: count_linear(layout)] == 0)
        self.mark = _ALL_FEATURES if count_linear(layout) > FORMER_WIDTH else b""

    def unmarked(self, packed: bytes) -> tuple[int, bytes]:
        """Return how many features some bytes cover, and those bytes without their `mark`."""
        if packed.startswith(self.mark):
            return count_linear(self._layout), packed.removeprefix(self.mark)
        return FORMER_WIDTH, packed

    def encode(self, model: np.ndarray, scales: Scales) -> bytes:
        parts = model_of(model, self._layout.n_classes)
        if not parts.weight[0] or self._layout.n_classes < 2:
            return b""
        values, gaps = self._by_kind(parts.slopes)[..., self._numeric]
        at_centres = values * scales.centres[self._numeric]
        intercepts = parts.intercepts + at_centres.sum(axis=1)
        effects = np.concatenate([values * scales.spreads[self._numeric], gaps - at_centres], axis=1)
        effects = effects[1:] - effects[0]
        _, exponents = np.frexp(np.abs(effects).max(axis=1, initial=1e-3) / 127)
        exponents = exponents.clip(-127, 127)
        codes = np.rint(np.ldexp(effects, -exponents[:, None])).clip(-127, 127)
        if np.abs(codes[:, len(self._numeric) :]).max(initial=0) <= 1:
            codes = codes[:, : len(self._numeric)]
        records = np.empty(len(codes), _record(codes.shape[1]))
        records["intercept"] = intercepts[1:] - intercepts[0]
        records["exponent"] = exponents
        records["codes"] = codes
        return self.mark + parts.weight.clip(max=1e38).astype(_WEIGHT).tobytes() + records.tobytes()

    def decode(self, packed: bytes, scales: Scales) -> np.ndarray:
        model = np.zeros(model_size(self._layout))
        if not packed:
            return model
        n_features, packed = self.unmarked(packed)
        numeric = self._numeric[self._numeric < n_features]
        n_records = self._layout.n_classes - 1
        n_codes = (len(packed) - _WEIGHT.itemsize) // n_records - _record(0).itemsize
        records = np.frombuffer(packed, _record(n_codes), offset=_WEIGHT.itemsize)
        effects = np.zeros((n_records, 2 * len(numeric)))
        effects[:, :n_codes] = np.ldexp(records["codes"].astype(float), records["exponent"][:, None])
        value_effects, gap_effects = effects[:, : len(numeric)], effects[:, len(numeric) :]
        spreads = scales.spreads[numeric]
        slopes = value_effects / np.where(spreads > 0, spreads, np.inf)
        at_centres = slopes * scales.centres[numeric]

        parts = model_of(model, self._layout.n_classes)
        parts.weight[:] = np.frombuffer(packed, _WEIGHT, 1)
        parts.intercepts[1:] = records["intercept"] - at_centres.sum(axis=1)
        values, gaps = self._by_kind(parts.slopes)
        values[1:, numeric] = slopes
        gaps[1:, numeric] = gap_effects + at_centres
        return model

    def _by_kind(self, slopes: np.ndarray) -> np.ndarray:
        """Return a view of the slopes of the values and of the gap terms, each as classes x features."""
        return slopes.reshape(self._layout.n_classes, 2, count_linear(self._layout)).swapaxes(0, 1)


@lru_cache(maxsize=16)
def _record(n_codes: int) -> np.dtype:
    """Return the layout of one class: its intercept, the exponent of its step, and a byte for each slope."""
    return np.dtype([("intercept", "<f4"), ("exponent", "i1"), ("codes", "i1", (n_codes,))])
