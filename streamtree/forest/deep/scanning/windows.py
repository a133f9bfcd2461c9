"""Where windows lie on a sequence or an image, and how their class vectors are pooled."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamtree._errors import InputError
from streamtree._parameters import NONE, list_of, whole

SHAPE = NONE | list_of(whole(1), "(length,), (height, width) or (height, width, channels)", most=3)
SIDES = list_of(whole(1), "(length,) or (height, width)", most=2)


class _Defaults(NamedTuple):
    """The limits, along one axis, from which the default sizes, stride and pool follow."""

    most_windows: int
    most_regions: int
    divisors: tuple[int, ...]  # the window sizes are the axis's length divided by each of these


_FOR_SEQUENCES = _Defaults(most_windows=256, most_regions=16, divisors=(16, 8, 4))
_FOR_IMAGES = _Defaults(most_windows=16, most_regions=5, divisors=(7, 4, 2))


@dataclass(frozen=True)
class Windows:
    """Windows of one size. `shape` is (length,), (height, width) or (height, width, channels).

    A window holds every channel. With `wrap` it runs over the edge and comes in at the other side.
    Neighbouring windows, `pool` along each axis, are averaged into one region.
    """

    shape: tuple[int, ...]
    size: tuple[int, ...]
    stride: int
    pool: int
    wrap: bool

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """The positions at which windows begin, along each scanned axis."""
        return [
            np.arange(0, length if self.wrap else length - size + 1, self.stride)
            for length, size in zip(self.shape, self.size, strict=False)
        ]

    @property
    def count(self) -> int:
        """The number of windows in one row."""
        return math.prod(map(len, self.starts))

    @property
    def width(self) -> int:
        """The number of features in one window."""
        return math.prod(self.size) * math.prod(self.shape[len(self.size) :])

    @property
    def n_regions(self) -> int:
        """The number of regions in one row."""
        return math.prod(math.ceil(len(starts) / self.pool) for starts in self.starts)

    def region_of_each(self) -> np.ndarray:
        """Return, for each window, the region into which it is pooled."""
        along = [np.arange(len(starts)) // self.pool for starts in self.starts]
        return np.ravel_multi_index(np.ix_(*along), [regions[-1] + 1 for regions in along]).ravel()

    def features(self, window: int) -> np.ndarray:
        """Return the columns that one window covers."""
        corner = np.unravel_index(window, [len(starts) for starts in self.starts])
        along = [
            (starts[at] + np.arange(size)) % length
            for starts, at, size, length in zip(self.starts, corner, self.size, self.shape, strict=False)
        ]
        channels = [np.arange(length) for length in self.shape[len(self.size) :]]
        return np.ravel_multi_index(np.ix_(*along, *channels), self.shape).ravel()

    def cut(self, X: Any, rows: np.ndarray, windows: np.ndarray) -> Any:
        """Return a matrix whose row i is window `windows[i]` of row `rows[i]`. `windows` must be sorted.

        The result is sparse if X is.
        """
        distinct, firsts = np.unique(windows, return_index=True)
        pieces = [
            X[chosen][:, self.features(window)]
            if sparse.issparse(X)
            else X[np.ix_(chosen, self.features(window))]
            for window, chosen in zip(distinct, np.split(rows, firsts[1:]), strict=True)
        ]
        return sparse.vstack(pieces, format="csr") if sparse.issparse(X) else np.concatenate(pieces)

    def state(self) -> dict[str, Any]:
        """Return the fields as a model file holds them."""
        return asdict(self)


def check_shape(shape: tuple[int, ...], n_features: int) -> None:
    """Raise an InputError unless rows of `n_features` numbers can have this shape."""
    if math.prod(shape) != n_features:
        raise InputError(f"shape {shape} has {math.prod(shape)} values, but a row has {n_features} numbers")


def choose_windows(
    shape: tuple[int, ...], sizes: Any, stride: int | None, pool: int | None, wrap: bool
) -> list[Windows]:
    """Return the `Windows` of each size. An argument that is None gets its default for this shape."""
    axes = shape[:2]  # channels are not scanned
    most_windows, most_regions, divisors = _FOR_SEQUENCES if len(axes) == 1 else _FOR_IMAGES
    if sizes is None:
        stride = stride or math.ceil(max(axes) / most_windows)
        # Multiples of the stride, so that windows overlap evenly.
        sizes = {
            tuple(min(stride * math.ceil(max(length / divisor, 2) / stride), length) for length in axes)
            for divisor in divisors
        }
        sizes = sorted(sizes)
    window_sets = []
    for given in sizes:
        size = (int(given),) * len(axes) if isinstance(given, Integral) else tuple(map(int, given))
        if len(size) != len(axes) or any(side > length for side, length in zip(size, axes, strict=True)):
            raise InputError(f"a window of {given} does not fit rows of shape {shape}")
        step = stride or min(math.ceil(max(axes) / most_windows), *size)
        unpooled = Windows(shape, size, int(step), 1, bool(wrap))
        group = pool or math.ceil(max(map(len, unpooled.starts)) / most_regions)
        window_sets.append(replace(unpooled, pool=int(group)))
    return window_sets
