"""Moving leaves to another layout, when labels, features or categories appear or are renumbered.

The move is worked out once, on a vector of positions, and then made for all leaves with one gather.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtree.stream.leaves.counting.linear_sums import forget_feature, sums_of, sums_size, triangle
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    MAX_CATEGORIES,
    LeafLayout,
    count_features,
    count_linear,
    fitted_of,
    model_of,
    model_size,
    predictor_size,
    starts_of,
    statistics_of,
    statistics_size,
    summary_of,
    terms_of,
)

# In place of an old position: the new one starts at 0.
_NO_SOURCE = -1


@dataclass(frozen=True)
class Relayout:
    """A move between two layouts, which says where each old class, feature and category goes.

    Old classes and features past the ends of `classes` and `features` are spare room, and are dropped.
    """

    old: LeafLayout
    new: LeafLayout
    classes: np.ndarray
    features: np.ndarray
    categories: Mapping[int, np.ndarray]  # for each old feature whose codes change

    @classmethod
    def appending(cls, old: LeafLayout, new: LeafLayout) -> "Relayout":
        """Return the move in which everything keeps its number, and only the room at the ends changes."""
        n_features = min(count_features(old), count_features(new))
        return cls(old, new, np.arange(min(old.n_classes, new.n_classes)), np.arange(n_features), {})

    def statistics(self, leaves: np.ndarray) -> np.ndarray:
        """Return statistics, a row for each leaf, moved to the new layout."""
        if not leaves.any():
            return np.zeros((len(leaves), statistics_size(self.new)))
        source = np.full(statistics_size(self.new), _NO_SOURCE)
        new = statistics_of(self.new, source)
        old = statistics_of(self.old, np.arange(leaves.shape[1]))
        new.class_weights[self.classes] = old.class_weights[: len(self.classes)]
        new.hits[:] = old.hits
        new.target_range[:] = old.target_range
        new.widths[self.features] = old.widths[: len(self.features)]
        new.used[self.features] = old.used[: len(self.features)]
        old_bins, new_bins = self._bins
        new.edges[new_bins] = old.edges[old_bins]
        self._move_bins(new.counts, new_bins, old.counts, old_bins)
        moved = _gather(leaves, source)
        for feature in self.features[list(self.categories)]:
            self._recount_used(moved, feature)
        moved[:, starts_of(self.new).linear_sums :] = self.linear_sums(
            leaves[:, starts_of(self.old).linear_sums :]
        )
        return moved

    def linear_sums(self, parts: np.ndarray) -> np.ndarray:
        """Return linear sums, a row for each leaf, moved. A new feature counts as missing in their rows."""
        n_features = count_linear(self.new)
        source = np.full(sums_size(self.new.n_classes, n_features), _NO_SOURCE)
        new = sums_of(source, self.new.n_classes, n_features)
        old = sums_of(np.arange(parts.shape[1]), self.old.n_classes, count_linear(self.old))
        old_terms, new_terms = self._terms
        old_features, new_features = self._linear_features
        # The last group is that of all rows.
        old_groups = [*range(len(self.classes)), self.old.n_classes]
        new_groups = [*self.classes, self.new.n_classes]
        new.origins[new_features] = old.origins[old_features]
        new.weights[new_groups] = old.weights[old_groups]
        totals = old.totals.reshape(len(old.weights), -1)[np.ix_(old_groups, old_terms)]
        new.totals.reshape(len(new.weights), -1)[np.ix_(new_groups, new_terms)] = totals
        new.products[_pairs_of(new_terms)] = old.products[_pairs_of(old_terms)]
        moved = _gather(parts, source)
        numeric = np.diff(self.new.first_category)[:n_features] == 0
        for feature in sorted(set(np.flatnonzero(numeric).tolist()) - set(new_features.tolist())):
            for part in moved:
                forget_feature(sums_of(part, self.new.n_classes, n_features), feature)
        return moved

    def models(self, models: np.ndarray) -> np.ndarray:
        """Return linear models, a row for each, moved to the new layout."""
        source = np.full(model_size(self.new), _NO_SOURCE)
        new = model_of(source, self.new.n_classes)
        old = model_of(np.arange(models.shape[1]), self.old.n_classes)
        old_terms, new_terms = self._terms
        new.weight[:] = old.weight
        new.intercepts[self.classes] = old.intercepts[: len(self.classes)]
        slopes = old.slopes.reshape(self.old.n_classes, -1)[: len(self.classes), old_terms]
        new.slopes.reshape(self.new.n_classes, -1)[np.ix_(self.classes, new_terms)] = slopes
        return _gather(models, source)

    def predictors(self, leaves: np.ndarray) -> np.ndarray:
        """Return predictors, a row for each leaf, moved to the new layout."""
        if not leaves.any():
            return np.zeros((len(leaves), predictor_size(self.new)))
        source = np.full(predictor_size(self.new), _NO_SOURCE)
        places = np.arange(leaves.shape[1])
        new = summary_of(self.new, source)
        old = summary_of(self.old, places)
        new_terms = terms_of(self.new, source)
        old_terms = terms_of(self.old, places)
        new.class_weights[self.classes] = old.class_weights[: len(self.classes)]
        new.hits[:] = old.hits
        new_terms.weight_until_stale[:] = old_terms.weight_until_stale
        new_terms.log_priors[self.classes] = old_terms.log_priors[: len(self.classes)]
        self._move_gaussians(new.seen, old.seen)
        self._move_gaussians(new.means, old.means)
        self._move_gaussians(new.squares, old.squares)
        self._move_gaussians(new_terms.centres, old_terms.centres)
        self._move_gaussians(new_terms.half_precisions, old_terms.half_precisions)
        self._move_gaussians(new_terms.log_scales, old_terms.log_scales)
        old_rows, new_rows = self._category_rows
        self._move_bins(new.category_counts, new_rows, old.category_counts, old_rows)
        self._move_bins(new_terms.category_logs, new_rows, old_terms.category_logs, old_rows)
        new_fitted = fitted_of(self.new, source)
        old_fitted = fitted_of(self.old, places)
        new_fitted.growth_until_refit[:] = old_fitted.growth_until_refit
        new_fitted.lows[self.features] = old_fitted.lows[: len(self.features)]
        new_fitted.highs[self.features] = old_fitted.highs[: len(self.features)]
        new_fitted.wild_lows[self.features] = old_fitted.wild_lows[: len(self.features)]
        new_fitted.wild_highs[self.features] = old_fitted.wild_highs[: len(self.features)]
        new_fitted.target_range[:] = old_fitted.target_range
        moved = _gather(leaves, source)
        moved[:, starts_of(self.new).model :] = self.models(leaves[:, old_fitted.model])
        return moved

    def _move_gaussians(self, new: np.ndarray, old: np.ndarray) -> None:
        """Move a part that is laid out as classes x features."""
        moved = old.reshape(self.old.n_classes, -1)[: len(self.classes), : len(self.features)]
        new.reshape(self.new.n_classes, -1)[self.classes[:, None], self.features] = moved

    def _move_bins(self, new: np.ndarray, new_at: np.ndarray, old: np.ndarray, old_at: np.ndarray) -> None:
        """Move a part that is laid out as bins x classes."""
        moved = old.reshape(-1, self.old.n_classes)[old_at, : len(self.classes)]
        new.reshape(-1, self.new.n_classes)[np.ix_(new_at, self.classes)] = moved

    def _recount_used(self, leaves: np.ndarray, feature: int) -> None:
        """Recompute how many bins a categorical feature uses, after its categories were renumbered."""
        parts = statistics_of(self.new, leaves.T)
        n_classes = self.new.n_classes
        start, stop = self.new.first_bin[feature : feature + 2]
        counts = parts.counts[start * n_classes : stop * n_classes]
        occupied = counts.reshape(stop - start, n_classes, -1).any(axis=1)
        parts.used[feature] = (occupied * np.arange(1, stop - start + 1)[:, None]).max(axis=0)

    @cached_property
    def _linear_features(self) -> np.ndarray:
        """Two rows: the old and new places of the features that a linear model takes in both layouts."""
        old = np.flatnonzero(self.features[: count_linear(self.old)] < count_linear(self.new))
        return np.array([old, self.features[old]])

    @cached_property
    def _terms(self) -> np.ndarray:
        """Two rows: the old and new places of those features' value terms and gap terms."""
        first_gaps = np.array([[count_linear(self.old)], [count_linear(self.new)]])
        return np.hstack([self._linear_features, self._linear_features + first_gaps])

    @cached_property
    def _bins(self) -> np.ndarray:
        """Two rows: the old and new places of the bins."""
        return self._pairs(self.old.first_bin, self.new.first_bin, numeric_bins=MAX_BINS)

    @cached_property
    def _category_rows(self) -> np.ndarray:
        """Two rows: the old and new places of the categories."""
        return self._pairs(self.old.first_category, self.new.first_category, numeric_bins=0)

    def _pairs(self, old_starts: np.ndarray, new_starts: np.ndarray, numeric_bins: int) -> np.ndarray:
        """Return two rows: old places, and the new places that they move to."""
        old_room = np.diff(self.old.first_category)[: len(self.features)]
        new_room = np.diff(self.new.first_category)[self.features]
        # A feature changes its kind only while it has no values, so then nothing moves.
        sizes = np.where((old_room == 0) & (new_room == 0), numeric_bins, old_room)
        firsts = sizes.cumsum() - sizes
        # For each old bin: its feature, and its place within that feature before and after the move.
        feature = np.repeat(np.arange(len(sizes)), sizes)
        before = np.arange(len(feature)) - firsts[feature]
        after = before.copy()
        for recoded, codes in self.categories.items():
            codes = codes[: sizes[recoded]]
            after[firsts[recoded] : firsts[recoded] + sizes[recoded]] = MAX_CATEGORIES  # fits nowhere
            after[firsts[recoded] : firsts[recoded] + len(codes)] = codes
        fits = after < np.where(old_room, new_room, numeric_bins)[feature]
        return np.array([old_starts[feature] + before, new_starts[self.features][feature] + after])[:, fits]


def _pairs_of(terms: np.ndarray) -> np.ndarray:
    """Return where a lower triangle has the entry for each pair of these terms."""
    return triangle(np.maximum.outer(terms, terms)) + np.minimum.outer(terms, terms)


def _gather(leaves: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return the columns of `leaves` that `source` names, with 0 where it names none."""
    moved = leaves.take(source, axis=1)
    moved[:, source == _NO_SOURCE] = 0.0
    return moved
