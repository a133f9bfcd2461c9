"""Where windows lie on a sequence or an image, and how their class vectors are pooled."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from streamtree._errors import InputError


@dataclass(frozen=True)
class Windows:
    """Windows of one size. `shape` is (length,), (height, width) or (height, width, channels).

    A window holds every channel. With `wrap` it runs over the edge and comes in at the other side.
    Neighbouring windows, `pool` along each axis, are averaged into one cell.
    """

    shape: tuple[int, ...]
    size: tuple[int, ...]
    stride: int
    pool: int
    wrap: bool

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """For each scanned axis, where its windows begin."""
        return [
            np.arange(0, length if self.wrap else length - size + 1, self.stride)
            for length, size in zip(self.shape, self.size, strict=False)
        ]

    @property
    def count(self) -> int:
        return math.prod(map(len, self.starts))

    @property
    def width(self) -> int:
        """The number of features in one window."""
        return math.prod(self.size) * math.prod(self.shape[len(self.size) :])

    @property
    def n_cells(self) -> int:
        return math.prod(math.ceil(len(starts) / self.pool) for starts in self.starts)

    def cell_of_each(self) -> np.ndarray:
        along = [np.arange(len(starts)) // self.pool for starts in self.starts]
        return np.ravel_multi_index(np.ix_(*along), [cells[-1] + 1 for cells in along]).ravel()

    def features(self, window: int) -> np.ndarray:
        """The columns that one window covers."""
        corner = np.unravel_index(window, [len(starts) for starts in self.starts])
        along = [
            (starts[at] + np.arange(size)) % length
            for starts, at, size, length in zip(self.starts, corner, self.size, self.shape, strict=False)
        ]
        channels = [np.arange(length) for length in self.shape[len(self.size) :]]
        return np.ravel_multi_index(np.ix_(*along, *channels), self.shape).ravel()

    def cut(self, X: Any, rows: np.ndarray, windows: np.ndarray) -> Any:
        """Window `windows[i]` of row `rows[i]`, for each i. `windows` is sorted. Sparse stays sparse."""
        distinct, firsts = np.unique(windows, return_index=True)
        pieces = [
            X[chosen][:, self.features(window)]
            if sparse.issparse(X)
            else X[np.ix_(chosen, self.features(window))]
            for window, chosen in zip(distinct, np.split(rows, firsts[1:]), strict=True)
        ]
        return sparse.vstack(pieces, format="csr") if sparse.issparse(X) else np.concatenate(pieces)

    def state(self) -> dict[str, Any]:
        return asdict(self)


def check_shape(shape: tuple[int, ...], n_features: int) -> None:
    if math.prod(shape) != n_features:
        raise InputError(f"shape {shape} has {math.prod(shape)} values, but a row has {n_features} numbers")


def lay_out(
    shape: tuple[int, ...], sizes: Any, stride: int | None, pool: int | None, wrap: bool
) -> list[Windows]:
    """The windows of each size. None leaves a choice to the rules below."""
    axes = shape[:2]
    most_windows, most_cells, fractions = (256, 16, (16, 8, 4)) if len(axes) == 1 else (16, 5, (7, 4, 2))
    if sizes is None:
        stride = stride or math.ceil(max(axes) / most_windows)
        # Multiples of the stride, so that windows overlap evenly.
        sizes = {
            tuple(min(stride * math.ceil(max(length / fraction, 2) / stride), length) for length in axes)
            for fraction in fractions
        }
        sizes = sorted(sizes)
    layouts = []
    for given in sizes:
        size = (int(given),) * len(axes) if isinstance(given, Integral) else tuple(map(int, given))
        if len(size) != len(axes) or any(side > length for side, length in zip(size, axes, strict=True)):
            raise InputError(f"a window of {given} does not fit rows of shape {shape}")
        step = stride or min(math.ceil(max(axes) / most_windows), *size)
        unpooled = Windows(shape, size, int(step), 1, bool(wrap))
        group = pool or math.ceil(max(map(len, unpooled.starts)) / most_cells)
        layouts.append(replace(unpooled, pool=int(group)))
    return layouts
