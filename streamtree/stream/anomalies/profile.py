"""What is usual at one node, and the part of it that other nodes can borrow.

Levels differ from place to place, so they are never shared. A node's *lesson* is how much each column varies
and how the columns go together. Lessons add up over rows, and a young node starts from their mean.
"""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from streamtree._errors import InputError
from streamtree._parameters import check_parameters, number, whole
from streamtree.stream.anomalies import kernels
from streamtree.stream.anomalies.kernels import (
    COUNT,
    NETWORK,
    NETWORK_VARIANCE,
    PRECISION,
    PRODUCTS,
    VARIANCE,
)

FALSE_ALARM_RATE = 0.01
MEMORY_ROWS = 5000
# Time and memory grow as the square of the columns.
MOST_COLUMNS = 500
# A lesson is in whole multiples of one over this, which take few bytes.
_LEVELS = 32
# No combination of columns is taken to vary less than this on the word of other nodes.
_LEAST_EIGENVALUE = 0.05
_ALLOWED = {
    "false_alarm_rate": number(lambda rate: 1e-9 <= rate <= 0.5, "a share of the rows, from 1e-9 to 0.5"),
    "memory": whole(2 * kernels.FIRST_READINGS),
}


class Settings(NamedTuple):
    """A detector's arguments, as the kernel takes them."""

    memory: float
    false_alarm_rate: float
    quantile: float  # of the normal distribution, with that rate above it

    @classmethod
    def checked(cls, false_alarm_rate: float, memory: int) -> Self:
        check_parameters({"false_alarm_rate": false_alarm_rate, "memory": memory}, _ALLOWED)
        return cls(float(memory), float(false_alarm_rate), -NormalDist().inv_cdf(false_alarm_rate))


class Scan(NamedTuple):
    """What a profile found in some rows."""

    scores: np.ndarray
    culprits: np.ndarray  # each row's most blamed column, or -1
    blame: np.ndarray  # each column's part in the last row's distance


def check_width(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(f"an anomaly detector takes at most {MOST_COLUMNS} columns, not {n_columns:,}")


class Profile:
    """One node's usual readings, in the three arrays that `kernels` describes."""

    def __init__(self, n_columns: int) -> None:
        self.columns = np.zeros((n_columns, kernels.N_FIELDS))
        self.matrices = np.zeros((3, 2, n_columns, n_columns))
        self.matrices[PRECISION] = np.eye(n_columns)
        self.counters = np.zeros(kernels.N_COUNTERS)

    @property
    def n_rows(self) -> int:
        """The number of readings that the fullest column has had."""
        return int(self.columns[:, COUNT].max(initial=0))

    @property
    def needs_double(self) -> bool:
        """Whether some column varies so little for its size that 32-bit floats would blur it."""
        deviations = np.sqrt(self.columns[:, VARIANCE])
        return bool(((deviations > 0) & (deviations < 1e-5 * np.abs(self.columns[:, kernels.MEAN]))).any())

    def scan(self, X: np.ndarray, settings: Settings, learn: bool = True) -> Scan:
        """Score each row, and then learn it if `learn`. `X` must be a float matrix with a column for each."""
        d = len(self.columns)
        found = Scan(np.empty(len(X)), np.empty(len(X), np.int64), np.zeros(d))
        scratch = np.empty((d + 5, d)), np.empty(d, np.int64)
        kernels.scan(X, self.columns, self.matrices, self.counters, settings[:], learn, *found, *scratch)
        return found

    def widened(self, n_columns: int) -> "Profile":
        """Return a copy, with blank columns added up to this number."""
        old = len(self.columns)
        wide = Profile(n_columns)
        wide.columns[:old] = self.columns
        wide.matrices[..., :old, :old] = self.matrices
        wide.counters[:] = self.counters
        return wide

    def lesson(self) -> np.ndarray:
        """Return what one row of this node teaches the others. It is all zeros while the node is too young.

        Each view has a matrix, with the correlations above its diagonal and the variances' logs on it.
        A last row has 1 for each column that has a variance.
        """
        d = len(self.columns)
        variances = self.columns[:, VARIANCE:NETWORK_VARIANCE].T
        is_known = (self.columns[:, COUNT] > kernels.FIRST_READINGS) & (variances > 0).all(axis=0)
        products = self.matrices[PRODUCTS]
        roots = np.sqrt(products.diagonal(axis1=1, axis2=2)) + 1e-9
        lesson = np.ones((2, d + 1, d))
        lesson[:, :d] = np.triu(products / roots[:, None] / roots[:, :, None]) * is_known[:, None]
        lesson[:, range(d), range(d)] = np.log(np.where(is_known, variances, 1.0))
        return np.rint(_LEVELS * lesson * is_known) + 0.0  # the sum turns -0 into 0, which packs better

    def borrow(self, lessons: np.ndarray) -> None:
        """Take the sum of many rows' lessons as what the network finds usual."""
        d = len(self.columns)
        weights = lessons[0, d]
        is_known = weights >= _LEVELS / 2
        weights = np.where(is_known, weights, np.inf)
        means = lessons[:, :d] / np.maximum(weights, weights[:, None])
        logs = means.diagonal(axis1=1, axis2=2).clip(-500, 500)
        self.columns[:, NETWORK_VARIANCE : kernels.FIRST] = (np.exp(logs) * is_known).T
        # Rounding and averaging may leave a matrix that is not positive definite.
        upper = np.triu(means, 1).clip(-1, 1)
        values, vectors = np.linalg.eigh(upper + upper.swapaxes(1, 2) + np.eye(d))
        mended = vectors * values.clip(_LEAST_EIGENVALUE)[:, None] @ vectors.swapaxes(1, 2)
        roots = np.sqrt(mended.diagonal(axis1=1, axis2=2))
        self.matrices[NETWORK] = mended / roots[:, None] / roots[:, :, None]

    def state(self) -> dict[str, np.ndarray]:
        return {name: array.copy() for name, array in vars(self).items()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], n_columns: int) -> Self:
        """Return the profile whose `state` this is, after checking all that the kernel relies on."""
        profile = cls(n_columns)
        for name, array in vars(profile).items():
            if np.shape(state[name]) != array.shape or not np.isfinite(state[name]).all():
                raise InputError(f"the detector's stored {name} are damaged")
            array[...] = state[name]
        if (profile.columns[:, COUNT] < 0).any():
            raise InputError("the detector's stored counts are damaged")
        return profile
