"""Concept drift: when, and how quickly, a built-in stream changes the rule behind its labels."""

from typing import get_args

import msgspec
import numpy as np

from streamtree._errors import InputError
from streamtree.data.options import DriftKind

_DEFAULT_CHANGES = {"abrupt": 1, "gradual": 1, "mixed": 2, "recurring": 3}


class Drift(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """When and how a built-in stream changes its concept.

    Args:
        kind: "abrupt" and "gradual" bring a new concept at each change, "mixed" makes the changes abrupt and
            gradual in turn, and "recurring" goes back and forth between two concepts.
        at: The middle row of each change, rising. By default the changes divide the stream evenly: there
            is one, or two if mixed, or three if recurring.
        width: How many rows a change takes. By default a gradual one takes a tenth of the stream.

    Examples:
        >>> Drift("recurring").positions(1000)
        (250, 500, 750)
    """

    kind: DriftKind = "abrupt"
    at: tuple[int, ...] = ()
    width: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(DriftKind):
            raise InputError(f"drift must be one of {', '.join(get_args(DriftKind))}, not {self.kind!r}")
        if np.ndim(self.at) != 1 or np.any(np.diff([0, *self.at]) <= 0):
            raise InputError(f"a drift's rows must be a rising sequence of positive numbers, not {self.at}")
        if self.width is not None and self.width < 0:
            raise InputError(f"a drift's width cannot be negative, as {self.width} is")

    def positions(self, n_rows: int) -> tuple[int, ...]:
        """Return the middle row of each change in a stream of `n_rows`."""
        parts = _DEFAULT_CHANGES[self.kind] + 1
        return tuple(self.at) or tuple(n_rows * part // parts for part in range(1, parts))

    def _concepts(self, row: np.ndarray, chance: np.ndarray, n_rows: int) -> np.ndarray:
        """Return each row's concept. During a change, the chance of the new one rises linearly."""
        concept = np.zeros(len(row), np.int64)
        for change, position in enumerate(self.positions(n_rows)):
            concept += row >= position + (chance - 0.5) * self._width(change, n_rows)
        return concept % 2 if self.kind == "recurring" else concept

    def _width(self, change: int, n_rows: int) -> int:
        """Return how many rows the change with this number takes."""
        if self.kind == "mixed" and change % 2 == 0:
            return 0
        if self.width is not None:
            return self.width
        return n_rows // 10 if self.kind in ("gradual", "mixed") else 0
