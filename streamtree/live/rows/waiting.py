"""Rows that wait for a label which names them by their id."""

from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

MOST_WAITING_ROWS = 50_000
_MOST_WAITING_CELLS = 1_000_000


class WaitingRows:
    """A bounded store of rows by id. When it is full, the oldest row is forgotten."""

    def __init__(self, n_features: int, counts: Counter[str]) -> None:
        self._n_features = n_features
        self._most_rows = max(min(MOST_WAITING_ROWS, _MOST_WAITING_CELLS // n_features), 1)
        self._rows: OrderedDict[str, bytes] = OrderedDict()
        self._counts = counts

    def __len__(self) -> int:
        return len(self._rows)

    def put(self, row_id: str, features: np.ndarray) -> None:
        """Store a row, in place of any earlier one with the same id."""
        self._rows[row_id] = features.tobytes()
        self._rows.move_to_end(row_id)
        if len(self._rows) > self._most_rows:
            self._rows.popitem(last=False)
            self._counts["rows_never_labelled"] += 1

    def take(self, row_id: str) -> np.ndarray | None:
        """Remove and return the row with this id, so that a second label for it finds none."""
        features = self._rows.pop(row_id, None)
        return None if features is None else np.frombuffer(features)

    def state(self) -> dict[str, Any]:
        X = np.frombuffer(b"".join(self._rows.values())).reshape(-1, self._n_features)
        return {"ids": list(self._rows), "X": X}

    def restore(self, state: Mapping[str, Any]) -> None:
        for row_id, features in zip(state["ids"], state["X"], strict=True):
            self.put(row_id, features)
