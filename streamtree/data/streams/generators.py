"""Seeded synthetic streams, in which a row depends only on the seed and its number."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamtree._errors import InputError
from streamtree.data.streams.drift import Drift

DEFAULT_ROWS = 50_000
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, kw_only=True)
class SyntheticStream(ABC):
    """A river stream of (dict, label) that can be read again and again, or in bulk by `arrays`.

    Attributes:
        rows: The stream's length.
        seed: Picks the rows. One seed gives one stream, however it is read.
        noise: How often a label, or an LED's segment, is flipped, from 0 to 1.
        drift: When the concept changes: a `Drift`, the name of its kind, or None for never.
    """

    rows: int = DEFAULT_ROWS
    seed: int = 0
    noise: float = 0.1
    drift: Drift | str | None = None

    def __post_init__(self) -> None:
        if self.rows < 1:
            raise InputError(f"a stream needs at least one row, not {self.rows}")
        if self.seed < 0:
            raise InputError(f"the seed cannot be negative, as {self.seed} is")
        if not 0 <= self.noise <= 1:
            raise InputError(f"noise is a share from 0 to 1, not {self.noise}")
        if self.drift_positions and self.drift_positions[-1] >= self.rows:
            raise InputError(f"the drift at row {self.drift_positions[-1]:,} is past the stream's end")

    @property
    def drift_positions(self) -> tuple[int, ...]:
        """The middle row of each change of concept."""
        return () if self._drift is None else self._drift.positions(self.rows)

    def arrays(
        self, start: int = 0, stop: int | None = None, *, lag: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Features and labels of the rows from `start` to `stop`.

        `lag` holds, for each of those rows, how many rows late its observer meets every drift.
        """
        if start < 0:
            raise InputError(f"rows count from 0, so there is no row {start}")
        row = np.arange(start, self.rows if stop is None else min(stop, self.rows))
        if lag is not None and np.shape(lag) != row.shape:
            raise InputError(f"lag needs one number for each of {len(row):,} rows, not {np.shape(lag)}")
        # Each uniform number takes one step of the generator, so any row can be jumped to.
        bits = np.random.PCG64(self.seed)
        bits.advance(int(start) * (self._n_draws + 1))
        draws = np.random.Generator(bits).random((len(row), self._n_draws + 1))
        drift_draw = draws[:, 0]
        concept = np.zeros(len(row), np.int64)
        if self._drift is not None:
            concept = self._drift._concepts(row if lag is None else row - lag, drift_draw, self.rows)
        X, y = self._observe(draws[:, 1:], concept)
        return np.ascontiguousarray(X, np.float64), y.astype(np.int64)

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[tuple[dict[int, float], int]]:
        for start in range(0, self.rows, _ROWS_AT_ONCE):
            X, y = self.arrays(start, start + _ROWS_AT_ONCE)
            for values, label in zip(X.tolist(), y.tolist(), strict=True):
                yield dict(enumerate(values)), label

    @property
    def _drift(self) -> Drift | None:
        return Drift(self.drift) if isinstance(self.drift, str) else self.drift  # type: ignore[arg-type]

    @property
    @abstractmethod
    def _n_draws(self) -> int:
        """How many uniform numbers make one row."""

    @abstractmethod
    def _observe(self, draws: np.ndarray, concept: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


@dataclass(frozen=True, kw_only=True)
class SEA(SyntheticStream):
    """Three features from 0 to 10. The label says whether the first two sum to more than a threshold.

    The concepts' thresholds are 8, 9, 7 and 9.5, and `noise` is the share of labels that are flipped.

    Iterate over it for `rows` pairs of (dict, label), as from a river data set, or call `arrays`. `seed`
    picks the rows, and `drift`, a `Drift` or the name of its kind, says when the concept changes.

    >>> X, y = SEA(rows=1000, drift="abrupt").arrays()
    >>> X.shape
    (1000, 3)
    """

    _n_draws = 4

    def _observe(self, draws: np.ndarray, concept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flipped = draws[:, 0] < self.noise
        X = 10 * draws[:, 1:]
        threshold = np.array([8, 9, 7, 9.5])[concept % 4]
        return X, (X[:, 0] + X[:, 1] > threshold) ^ flipped


@dataclass(frozen=True, kw_only=True)
class Hyperplane(SyntheticStream):
    """Points in the unit cube, labelled by their side of a plane through its centre.

    `concept_seed` picks each concept's plane and `seed` only the rows, so that streams with different seeds
    teach the same thing. `noise` is the share of labels that are flipped.

    Iterate over it for `rows` pairs of (dict, label), as from a river data set, or call `arrays`. `seed`
    picks the rows, and `drift`, a `Drift` or the name of its kind, says when the concept changes.

    >>> x, label = next(iter(Hyperplane(n_features=4)))
    >>> list(x)
    [0, 1, 2, 3]
    """

    noise: float = 0.05
    n_features: int = 10
    concept_seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_features < 1:
            raise InputError(f"a hyperplane needs at least one feature, not {self.n_features}")

    @property
    def _n_draws(self) -> int:
        return self.n_features + 1

    def _observe(self, draws: np.ndarray, concept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flipped = draws[:, 0] < self.noise
        X = draws[:, 1:]
        # The second word keeps these numbers apart from the rows' when the two seeds are equal.
        planes = np.random.default_rng([self.concept_seed, 1])
        weights = planes.random((concept.max(initial=0) + 1, self.n_features))
        return X, (((X - 0.5) * weights[concept]).sum(axis=1) > 0) ^ flipped


# The lit segments of each digit, clockwise from the top (a), with g in the middle.
_DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]
_SEGMENTS = np.array([[segment in lit for segment in "abcdefg"] for lit in _DIGITS])
_N_SEGMENTS = 7


@dataclass(frozen=True, kw_only=True)
class LED(SyntheticStream):
    """A digit to be told from its seven segments, among 17 random bits.

    `noise` is the chance that a segment is flipped. Each new concept moves the segments seven columns on.

    Iterate over it for `rows` pairs of (dict, label), as from a river data set, or call `arrays`. `seed`
    picks the rows, and `drift`, a `Drift` or the name of its kind, says when the concept changes.

    >>> LED(rows=9000, drift="mixed").drift_positions
    (3000, 6000)
    """

    _n_draws = 25

    def _observe(self, draws: np.ndarray, concept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        digit = (10 * draws[:, 0]).astype(np.int64)
        segment_draws, other_draws = np.hsplit(draws[:, 1:], [_N_SEGMENTS])
        X = np.hstack([_SEGMENTS[digit] ^ (segment_draws < self.noise), other_draws < 0.5])
        for moved in np.unique(concept[concept > 0]):
            X[concept == moved] = np.roll(X[concept == moved], _N_SEGMENTS * moved, axis=1)
        return X, digit


SYNTHETIC: dict[str, type[SyntheticStream]] = {"sea": SEA, "hyperplane": Hyperplane, "led": LED}
