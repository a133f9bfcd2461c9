"""Moving leaves to another layout, when labels, features or categories appear or are renumbered."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtree.stream.leaves.layout import (
    MAX_BINS,
    MAX_CATEGORIES,
    LeafLayout,
    count_features,
    predictor_size,
    statistics_of,
    statistics_size,
    summary_of,
    terms_of,
)


@dataclass(frozen=True)
class Relayout:
    """Where each old class, feature and category is in the new layout. Spare ones at the end are left out."""

    old: LeafLayout
    new: LeafLayout
    classes: np.ndarray
    features: np.ndarray
    categories: Mapping[int, np.ndarray]  # for each old feature whose codes change

    @classmethod
    def appending(cls, old: LeafLayout, new: LeafLayout) -> "Relayout":
        n_features = min(count_features(old), count_features(new))
        return cls(old, new, np.arange(min(old.n_classes, new.n_classes)), np.arange(n_features), {})

    def statistics(self, leaves: np.ndarray) -> np.ndarray:
        if not leaves.any():
            return np.zeros((len(leaves), statistics_size(self.new)))
        source = np.full(statistics_size(self.new), -1)
        new = statistics_of(self.new, source)
        old = statistics_of(self.old, np.arange(leaves.shape[1]))
        new.class_weights[self.classes], new.hits[:] = old.class_weights[: len(self.classes)], old.hits
        for target, origin in (new.widths, old.widths), (new.used, old.used):
            target[self.features] = origin[: len(self.features)]
        old_cells, new_cells = self._cells
        new.edges[new_cells] = old.edges[old_cells]
        self._move_cells(new.counts, new_cells, old.counts, old_cells)
        moved = _gather(leaves, source)
        for feature in self.features[list(self.categories)]:
            self._recount_used(moved, feature)
        return moved

    def predictors(self, leaves: np.ndarray) -> np.ndarray:
        if not leaves.any():
            return np.zeros((len(leaves), predictor_size(self.new)))
        source = np.full(predictor_size(self.new), -1)
        places = np.arange(leaves.shape[1])
        new, old = summary_of(self.new, source), summary_of(self.old, places)
        new_tables, old_tables = terms_of(self.new, source), terms_of(self.old, places)
        new.class_weights[self.classes], new.hits[:] = old.class_weights[: len(self.classes)], old.hits
        new_tables.weight_until_stale[:] = old_tables.weight_until_stale
        new_tables.log_priors[self.classes] = old_tables.log_priors[: len(self.classes)]
        blocks = (self.classes[:, None] * count_features(self.new) + self.features).ravel()
        for target, origin in zip((*new[2:5], *new_tables[2:5]), (*old[2:5], *old_tables[2:5]), strict=True):
            by_class = origin.reshape(self.old.n_classes, -1)
            target[blocks] = by_class[: len(self.classes), : len(self.features)].ravel()
        old_rows, new_rows = self._category_rows
        self._move_cells(new.category_counts, new_rows, old.category_counts, old_rows)
        self._move_cells(new_tables.category_logs, new_rows, old_tables.category_logs, old_rows)
        return _gather(leaves, source)

    def _move_cells(self, new: np.ndarray, new_at: np.ndarray, old: np.ndarray, old_at: np.ndarray) -> None:
        moved = old.reshape(-1, self.old.n_classes)[old_at, : len(self.classes)]
        new.reshape(-1, self.new.n_classes)[np.ix_(new_at, self.classes)] = moved

    def _recount_used(self, leaves: np.ndarray, feature: int) -> None:
        """A categorical feature uses its cells up to the last that has weight, and codes have changed."""
        parts, n_classes = statistics_of(self.new, leaves.T), self.new.n_classes
        start, stop = self.new.first_bin[feature : feature + 2]
        occupied = (
            parts.counts[start * n_classes : stop * n_classes]
            .reshape(stop - start, n_classes, -1)
            .any(axis=1)
        )
        parts.used[feature] = (occupied * np.arange(1, stop - start + 1)[:, None]).max(axis=0)

    @cached_property
    def _cells(self) -> np.ndarray:
        return self._pairs(self.old.first_bin, self.new.first_bin, numeric_cells=MAX_BINS)

    @cached_property
    def _category_rows(self) -> np.ndarray:
        return self._pairs(self.old.first_category, self.new.first_category, numeric_cells=0)

    def _pairs(self, old_starts: np.ndarray, new_starts: np.ndarray, numeric_cells: int) -> np.ndarray:
        """Two rows: old places, and the new places that they move to."""
        old_room = np.diff(self.old.first_category)[: len(self.features)]
        new_room = np.diff(self.new.first_category)[self.features]
        # A feature changes its kind only while it has no values, so then nothing moves.
        sizes = np.where((old_room == 0) & (new_room == 0), numeric_cells, old_room)
        firsts, feature = sizes.cumsum() - sizes, np.repeat(np.arange(len(sizes)), sizes)
        before = np.arange(len(feature)) - firsts[feature]
        after = before.copy()
        for recoded, codes in self.categories.items():
            codes = codes[: sizes[recoded]]
            after[firsts[recoded] : firsts[recoded] + sizes[recoded]] = MAX_CATEGORIES
            after[firsts[recoded] : firsts[recoded] + len(codes)] = codes
        fits = after < np.where(old_room, new_room, numeric_cells)[feature]
        return np.array([old_starts[feature] + before, new_starts[self.features][feature] + after])[:, fits]


def _gather(leaves: np.ndarray, source: np.ndarray) -> np.ndarray:
    moved = leaves.take(source, axis=1)
    moved[:, source < 0] = 0.0
    return moved
