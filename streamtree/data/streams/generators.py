"""Seeded synthetic streams, in which a row depends only on the seed and its number."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from streamtree._errors import InputError
from streamtree.data.streams.drift import Drift
from streamtree.data.task import Task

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

    task: ClassVar[Task] = Task.CLASSIFICATION

    def __post_init__(self) -> None:
        if self.rows < 1:
            raise InputError(f"a stream needs at least one row, not {self.rows}")
        if self.seed < 0:
            raise InputError(f"the seed cannot be negative, as {self.seed} is")
        if self.task is Task.CLASSIFICATION and not 0 <= self.noise <= 1:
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
        """Return a range of the stream's rows as arrays.

        Args:
            start: The first row, counting from 0.
            stop: The row before which to stop. By default, the stream's end.
            lag: For each of those rows, how many rows late its observer meets every drift.

        Returns:
            The features as a float64 matrix, and the labels.

        Examples:
            >>> X, y = SEA().arrays(10, 15)
            >>> X.shape, y.shape
            ((5, 3), (5,))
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
        return np.ascontiguousarray(X, np.float64), y.astype(
            np.int64 if self.task is Task.CLASSIFICATION else np.float64
        )

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[tuple[dict[int, float], float]]:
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

    The concepts' thresholds are 8, 9, 7 and 9.5.

    Iterate over it for pairs of (dict, label), as from a river data set, or call `arrays`.

    Args:
        rows: The stream's length.
        seed: Picks the rows.
        drift: When the concept changes: a `Drift`, the name of its kind, or None for never.
        noise: The share of labels that are flipped.

    Examples:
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

    Iterate over it for pairs of (dict, label), as from a river data set, or call `arrays`.

    Args:
        rows: The stream's length.
        seed: Picks the rows.
        drift: When the concept changes: a `Drift`, the name of its kind, or None for never.
        noise: The share of labels that are flipped.
        n_features: The number of features.
        concept_seed: Picks each concept's plane, so that streams with different seeds teach the same thing.

    Examples:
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
        # The second entry of the seed keeps these numbers apart from the rows' when the two seeds are equal.
        planes = np.random.default_rng([self.concept_seed, 1])
        weights = planes.random((concept.max(initial=0) + 1, self.n_features))
        return X, (((X - 0.5) * weights[concept]).sum(axis=1) > 0) ^ flipped


# The lit segments of each digit, clockwise from the top (a), with g in the middle.
_DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]
_SEGMENTS = np.array([[segment in lit for segment in "abcdefg"] for lit in _DIGITS])
_N_SEGMENTS = 7


@dataclass(frozen=True, kw_only=True)
class LED(SyntheticStream):
    """A digit to be recognised from the seven segments of its display, among 17 random bits.

    Each new concept shifts the segments by seven columns.

    Iterate over it for pairs of (dict, label), as from a river data set, or call `arrays`.

    Args:
        rows: The stream's length.
        seed: Picks the rows.
        drift: When the concept changes: a `Drift`, the name of its kind, or None for never.
        noise: The chance that a segment is flipped.

    Examples:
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


class _Applicants(NamedTuple):
    """Agrawal's features, in the order of their columns. Money is in thousands."""

    salary: np.ndarray
    commission: np.ndarray
    age: np.ndarray
    education: np.ndarray
    car: np.ndarray
    zip_code: np.ndarray
    house_value: np.ndarray
    house_years: np.ndarray
    loan: np.ndarray


_N_AGRAWAL_FUNCTIONS = 5


@dataclass(frozen=True, kw_only=True)
class Agrawal(SyntheticStream):
    """Loan applicants, labelled by rules on age, salary, education and loan that no straight line follows.

    The features are salary, commission, age, education, car, zip code, house value, years in the house and
    loan, with money in thousands. `function` picks one of the first five rules of Agrawal, Imielinski and
    Swami (1993), counted from 1 as they do. Each new concept takes the next, and the first after the fifth.

    Iterate over it for pairs of (dict, label), as from a river data set, or call `arrays`.

    Args:
        rows: The stream's length.
        seed: Picks the rows.
        drift: When the concept changes: a `Drift`, the name of its kind, or None for never.
        noise: The share of labels that are flipped.
        function: The rule to begin with, from 1 to 5.

    Examples:
        >>> X, y = Agrawal(rows=1000, function=3).arrays()
        >>> X.shape
        (1000, 9)
    """

    noise: float = 0.05
    function: int = 2

    _n_draws = 1 + len(_Applicants._fields)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.function not in range(1, _N_AGRAWAL_FUNCTIONS + 1):
            raise InputError(f"function must be from 1 to {_N_AGRAWAL_FUNCTIONS}, not {self.function!r}")

    def _observe(self, draws: np.ndarray, concept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        flipped = draws[:, 0] < self.noise
        draw = _Applicants(*draws[:, 1:].T)
        salary = 20 + 130 * draw.salary
        zip_code = np.floor(9 * draw.zip_code)
        people = _Applicants(
            salary=salary,
            commission=np.where(salary < 75, 10 + 65 * draw.commission, 0),
            age=20 + np.floor(61 * draw.age),
            education=np.floor(5 * draw.education),
            car=1 + np.floor(20 * draw.car),
            zip_code=zip_code,
            house_value=(9 - zip_code) * (50 + 100 * draw.house_value),
            house_years=1 + np.floor(30 * draw.house_years),
            loan=500 * draw.loan,
        )
        function = (int(self.function) - 1 + concept) % _N_AGRAWAL_FUNCTIONS
        return np.column_stack(people), np.choose(function, _agrawal_labels(people)) ^ flipped


def _agrawal_labels(people: _Applicants) -> list[np.ndarray]:
    """Return the label that each of the five functions gives each applicant."""
    age_band = np.digitize(people.age, [40, 60])

    def within(values: np.ndarray, *spans: tuple[int, int]) -> np.ndarray:
        """Say whether each value is in the span for its applicant's age: under 40, under 60, or older."""
        low, high = np.array(spans)[age_band].T
        return (low <= values) & (values <= high)

    by_age = age_band != 1
    by_salary = within(people.salary, (50, 100), (75, 125), (25, 75))
    by_education = within(people.education, (0, 1), (1, 3), (2, 4))
    by_education_and_salary = np.where(
        by_education,
        within(people.salary, (25, 75), (50, 100), (50, 100)),
        within(people.salary, (50, 100), (75, 125), (25, 75)),
    )
    by_salary_and_loan = np.where(
        by_salary,
        within(people.loan, (100, 300), (200, 400), (300, 500)),
        within(people.loan, (200, 400), (300, 500), (100, 300)),
    )
    return [by_age, by_salary, by_education, by_education_and_salary, by_salary_and_loan]


@dataclass(frozen=True, kw_only=True)
class RandomRBF(SyntheticStream):
    """Clouds of points around random centres in the unit cube. A point's label is the class of its cloud.

    Each of the `n_centres` clouds has its own share of the rows and its own spread, and the classes take
    the clouds in turn.

    Iterate over it for pairs of (dict, label), as from a river data set, or call `arrays`.

    Args:
        rows: The stream's length.
        seed: Picks the rows.
        drift: When the concept changes: a `Drift`, the name of its kind, or None for never.
        noise: The share of labels that are changed to the next class.
        n_features: The number of features.
        n_classes: The number of classes.
        n_centres: The number of clouds.
        concept_seed: Picks each concept's clouds, so that streams with different seeds teach the same thing.

    Examples:
        >>> X, y = RandomRBF(rows=1000, n_classes=3).arrays()
        >>> sorted(set(y.tolist()))
        [0, 1, 2]
    """

    noise: float = 0.0
    n_features: int = 10
    n_classes: int = 4
    n_centres: int = 30
    concept_seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_features < 1:
            raise InputError(f"a cloud needs at least one feature, not {self.n_features}")
        if not 2 <= self.n_classes <= self.n_centres:
            raise InputError(f"n_classes must be from 2 to n_centres, {self.n_centres}, not {self.n_classes}")

    @property
    def _n_draws(self) -> int:
        return self.n_features + 3

    def _observe(self, draws: np.ndarray, concept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise_draw, cloud_draw, distance_draw = draws[:, :3].T
        distance = _normal(distance_draw)
        direction = draws[:, 3:] - 0.5
        offset = direction * (distance / np.linalg.norm(direction, axis=1))[:, None]
        X = np.empty_like(offset)
        cloud = np.empty(len(X), np.int64)
        for number in np.unique(concept).tolist():
            random = np.random.default_rng([self.concept_seed, 2, number])
            centres = random.random((self.n_centres, self.n_features))
            spreads = random.random((self.n_centres, 1))
            shares = random.random(self.n_centres).cumsum()
            rows = concept == number
            cloud[rows] = np.searchsorted(shares, cloud_draw[rows] * shares[-1])
            X[rows] = centres[cloud[rows]] + spreads[cloud[rows]] * offset[rows]
        return X, (cloud + (noise_draw < self.noise)) % self.n_classes


@dataclass(frozen=True, kw_only=True)
class Friedman(SyntheticStream):
    """Ten features from 0 to 1, and a number to predict from five of them (Friedman, 1991).

    The label is `10 sin(pi a b) + 20 (c - 0.5)**2 + 10 d + 5 e`, plus noise. At first a to e are the
    first five features. Each new concept shifts them by three columns.

    Iterate over it for pairs of (dict, label), as from a river data set, or call `arrays`.

    Args:
        rows: The stream's length.
        seed: Picks the rows.
        drift: When the concept changes: a `Drift`, the name of its kind, or None for never.
        noise: The standard deviation of the normal noise that is added to the label.

    Examples:
        >>> X, y = Friedman(rows=1000, drift="recurring").arrays()
        >>> X.shape, y.dtype.name
        ((1000, 10), 'float64')
    """

    noise: float = 1.0

    task = Task.REGRESSION
    _n_draws = 11

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.noise < np.inf:
            raise InputError(f"noise is a standard deviation, of 0 or more, not {self.noise}")

    def _observe(self, draws: np.ndarray, concept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X = draws[:, 1:]
        relevant = (np.arange(5) + 3 * concept[:, None]) % X.shape[1]
        a, b, c, d, e = np.take_along_axis(X, relevant, axis=1).T
        signal = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
        return X, signal + self.noise * _normal(draws[:, 0])


def _normal(uniform: np.ndarray) -> np.ndarray:
    """Convert uniform numbers to standard normal ones, one for one."""
    from scipy.special import ndtri

    # Half a step of the generator keeps a draw off 0, whose normal deviate is infinite.
    return ndtri(np.maximum(uniform, 2.0**-54))


SYNTHETIC: dict[str, type[SyntheticStream]] = {
    "sea": SEA,
    "hyperplane": Hyperplane,
    "led": LED,
    "agrawal": Agrawal,
    "rbf": RandomRBF,
    "friedman": Friedman,
}
