"""Moving leaves to another layout, when labels, features or categories appear or are renumbered.

The move is worked out once, on a vector of positions, and then made for all leaves with one gather.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtree.stream.leaves.counting.blocks import blocks_size, each_block, is_wide
from streamtree.stream.leaves.counting.linear_sums import LinearSums, triangle
from streamtree.stream.leaves.layout import (
    MAX_BINS,
    MAX_CATEGORIES,
    LeafLayout,
    count_features,
    count_linear,
    count_weights,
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
        """Return linear sums, a row for each leaf, moved. A new feature counts as missing in their rows.

        Features that come together in a block, and were not in one before, count as independent in those
        rows, given the class.
        """
        n_features = count_linear(self.new)
        moved = np.zeros((len(parts), blocks_size(self.new.n_classes, n_features)))
        if not parts.any():
            return moved
        old_blocks = list(each_block(parts.T, self.old.n_classes, count_linear(self.old)))
        old_widths = [len(sums.origins) for _, sums in old_blocks]
        old_block_of = np.repeat(np.arange(len(old_blocks)), old_widths)
        old_features, new_features = self._linear_features
        order = np.argsort(new_features)
        old_features, new_features = old_features[order], new_features[order]
        numeric = np.diff(self.new.first_category) == 0
        for block, (first, new) in enumerate(each_block(moved.T, self.new.n_classes, n_features)):
            width = len(new.origins)
            _, old = old_blocks[min(block, len(old_blocks) - 1, 1)]
            new.weights[self._groups[1]] = old.weights[self._groups[0]]
            totals = new.totals.reshape(len(new.weights), 2 * width, len(parts))
            totals[:, width:] = new.weights[:, None] * numeric[first : first + width, None]
            inside = slice(*new_features.searchsorted([first, first + width]))
            before, after = old_features[inside], new_features[inside]
            sources = []
            for source in np.unique(old_block_of[before]):
                old_first, old = old_blocks[source]
                taken = old_block_of[before] == source
                sources.append((old, before[taken] - old_first, after[taken] - first))
            self._move_block(new, totals, sources)
        return moved

    def _move_block(
        self, new: LinearSums, totals: np.ndarray, sources: list[tuple[LinearSums, np.ndarray, np.ndarray]]
    ) -> None:
        """Fill a new block from old ones. Each comes with its features' places in it and in the new block."""
        old_groups, new_groups = self._groups
        products = []
        for old, before, after in sources:
            old_terms = np.append(before, before + len(old.origins))
            new_terms = np.append(after, after + len(new.origins))
            new.origins[after] = old.origins[before]
            old_totals = old.totals.reshape(len(old.weights), -1, totals.shape[-1])
            totals[np.ix_(new_groups, new_terms)] = old_totals[np.ix_(old_groups, old_terms)]
            products.append((_pairs_of(new_terms), old.products[_pairs_of(old_terms)]))
        if sum(known.shape[0] ** 2 for _, known in products) < totals.shape[1] ** 2:
            rows, columns = np.tril_indices(totals.shape[1])
            for weights, of_class in zip(new.weights[: count_weights(self.new)], totals, strict=False):
                if weights.any():
                    means = of_class / np.where(weights > 0, weights, np.inf)
                    new.products[:] += means[rows] * of_class[columns]
        for places, known in products:
            new.products[places] = known

    def models(self, models: np.ndarray) -> np.ndarray:
        """Return linear models, a row for each, moved to the new layout."""
        source = np.full(model_size(self.new), _NO_SOURCE)
        new = model_of(source, self.new.n_classes)
        old = model_of(np.arange(models.shape[1]), self.old.n_classes)
        old_terms, new_terms = self._terms
        new.weight[:] = old.weight
        new.intercepts[self.classes] = old.intercepts[: len(self.classes)]
        slopes = old.slopes.reshape(self.old.n_classes, -1)[: len(self.classes), old_terms]
        new_slopes = new.slopes.reshape(self.new.n_classes, -1)
        new_slopes[np.ix_(self.classes, new_terms)] = slopes
        n_features = count_linear(self.new)
        if self.new.regression and is_wide(n_features) and not is_wide(count_linear(self.old)):
            # A wide model's offsets start from its gap terms, which are what the features' means add.
            new_slopes[1, :n_features] = new_slopes[0, n_features:]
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
    def _groups(self) -> np.ndarray:
        """Two rows: the old and new places of the classes in linear sums, and then those of all rows."""
        old = [*range(len(self.classes)), self.old.n_classes]
        return np.array([old, [*self.classes, self.new.n_classes]])

    @cached_property
    def _linear_features(self) -> np.ndarray:
        """Two rows: the old and new places of the features that a linear model takes."""
        old = np.arange(min(len(self.features), count_linear(self.old)))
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
