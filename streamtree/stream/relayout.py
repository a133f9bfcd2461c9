"""Moving leaves to another layout, when labels, features or categories appear or are renumbered."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtree.stream.layout import (
    MAX_CELLS,
    Layout,
    predictor_size,
    statistics_size,
    statistics_view,
    summary_view,
    tables_view,
)


@dataclass(frozen=True)
class Relayout:
    """Where each old class, feature and category is in the new layout."""

    old: Layout
    new: Layout
    classes: np.ndarray
    features: np.ndarray
    categories: Sequence[np.ndarray | None]  # for each old feature; None keeps the codes

    @classmethod
    def appending(cls, old: Layout, new: Layout) -> "Relayout":
        n_features = len(old.first_cell) - 1
        return cls(old, new, np.arange(old.n_classes), np.arange(n_features), [None] * n_features)

    def statistics(self, leaves: np.ndarray) -> np.ndarray:
        source = np.full(statistics_size(self.new), -1)
        new = statistics_view(self.new, source)
        old = statistics_view(self.old, np.arange(leaves.shape[1]))
        new.class_weights[self.classes], new.hits[:] = old.class_weights, old.hits
        new.widths[self.features], new.used[self.features] = old.widths, old.used
        old_cells, new_cells = self._cells
        new.edges[new_cells] = old.edges[old_cells]
        self._move_cells(new.counts, new_cells, old.counts, old_cells)
        return _gather(leaves, source)

    def predictors(self, leaves: np.ndarray) -> np.ndarray:
        source = np.full(predictor_size(self.new), -1)
        places = np.arange(leaves.shape[1])
        new, old = summary_view(self.new, source), summary_view(self.old, places)
        new_tables, old_tables = tables_view(self.new, source), tables_view(self.old, places)
        new.class_weights[self.classes], new.hits[:] = old.class_weights, old.hits
        new_tables.weight_until_stale[:] = old_tables.weight_until_stale
        new_tables.log_priors[self.classes] = old_tables.log_priors
        blocks = (self.classes[:, None] * (len(self.new.first_cell) - 1) + self.features).ravel()
        for target, origin in zip((*new[2:5], *new_tables[2:5]), (*old[2:5], *old_tables[2:5]), strict=True):
            target[blocks] = origin
        old_rows, new_rows = self._category_rows
        self._move_cells(new.category_counts, new_rows, old.category_counts, old_rows)
        self._move_cells(new_tables.category_logs, new_rows, old_tables.category_logs, old_rows)
        return _gather(leaves, source)

    def _move_cells(self, new: np.ndarray, new_at: np.ndarray, old: np.ndarray, old_at: np.ndarray) -> None:
        moved = old.reshape(-1, self.old.n_classes)[old_at]
        new.reshape(-1, self.new.n_classes)[np.ix_(new_at, self.classes)] = moved

    @cached_property
    def _cells(self) -> np.ndarray:
        return self._pairs(self.old.first_cell, self.new.first_cell, numeric_cells=MAX_CELLS)

    @cached_property
    def _category_rows(self) -> np.ndarray:
        return self._pairs(self.old.first_category, self.new.first_category, numeric_cells=0)

    def _pairs(self, old_starts: np.ndarray, new_starts: np.ndarray, numeric_cells: int) -> np.ndarray:
        """Two rows: old places, and the new places that they move to."""
        old_room, new_room = np.diff(self.old.first_category), np.diff(self.new.first_category)
        pairs = [np.empty((2, 0), int)]
        for old, (new, recode) in enumerate(zip(self.features, self.categories, strict=True)):
            # A feature changes its kind only while it has no values, so then nothing moves.
            if old_room[old] == new_room[new] == 0:
                before = after = np.arange(numeric_cells)
            else:
                after = np.arange(old_room[old]) if recode is None else recode[: old_room[old]]
                before = np.flatnonzero(after < new_room[new])
                after = after[before]
            pairs.append(np.array([old_starts[old] + before, new_starts[new] + after]))
        return np.hstack(pairs)


def _gather(leaves: np.ndarray, source: np.ndarray) -> np.ndarray:
    moved = leaves.take(source, axis=1)
    moved[:, source < 0] = 0.0
    return moved
