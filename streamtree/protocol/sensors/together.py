"""The guards of a simulated network, with the same outcome as if each were called alone."""

from collections.abc import Sequence

import numpy as np

from streamtree.protocol.sensors import screen
from streamtree.protocol.sensors.guard import NO_LABELS, Guard
from streamtree.protocol.sensors.screen import Sums


class Guards:
    """Many guards, whose sums lie side by side so that one call serves them all.

    A row's *owner* is the place of its guard. Owners come in rising order.
    """

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._guards = guards
        self._first = guards[0]
        self._sums = Sums(*map(_stacked, zip(*(guard._sums for guard in guards), strict=True)))
        for place, guard in enumerate(guards):
            guard._sums = Sums(*(array[place : place + 1] for array in self._sums))
        self._inspected: list[np.ndarray] = []

    def inspect(self, owners: np.ndarray, X: np.ndarray) -> None:
        """Do each owner's `inspect`."""
        if self._first.is_on:
            self._add(owners, X, NO_LABELS)
            self._inspected.append(owners)

    def admit(self, period: int, owners: np.ndarray, X: np.ndarray, y: np.ndarray) -> list[int]:
        """Do `admit` for the owners of these rows and of those just inspected. Return the unquiet ones."""
        if not self._first.is_on:
            return []
        self._add(owners, X, y)
        nodes = np.concatenate([owners, *self._inspected])
        self._inspected = []
        findings = np.empty_like(nodes)
        screen.screen(*self._sums, nodes, period, self._first._has_classes, findings)
        places = findings.nonzero()[0]
        nodes = nodes[places]
        bounds = np.searchsorted(owners, [nodes, nodes + 1]).tolist()
        for node, finding, start, end in zip(nodes.tolist(), findings[places].tolist(), *bounds, strict=True):
            self._guards[node]._decide(period, finding, X[start:end], y[start:end])
        return [node for node in nodes.tolist() if not self._guards[node].is_quiet]

    def _add(self, owners: np.ndarray, X: np.ndarray, y: np.ndarray) -> None:
        for node in set(owners[self._sums.blocks["has_news"][owners]].tolist()):
            self._guards[node]._take_in_news()
        self._sums.add(owners, X, y, self._first._features)


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays of one type. `np.concatenate` would compare every field of each, which is far slower."""
    first = arrays[0]
    return np.frombuffer(bytearray().join(array.tobytes() for array in arrays), first.dtype).reshape(
        -1, *first.shape[1:]
    )
