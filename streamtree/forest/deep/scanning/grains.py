"""Forests that learn from windows, and turn each row into its windows' class vectors."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamtree._threads import on_threads, spans
from streamtree.forest.deep.context import FitContext
from streamtree.forest.deep.crossfit import CrossFitPlan, ForestPart, as_shares, cross_fit, tree_settings
from streamtree.forest.deep.scanning.windows import Windows
from streamtree.forest.deep.splits import Splits
from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees
from streamtree.shuffle.run import share

FORESTS = ("random", "completely_random")

# All windows together are the data times the window's size. So each task learns from a sample of its own,
# and windows are cut and judged a block at a time.
_SAMPLE_VALUES = 2**21
_MOST_SAMPLED = 40_000
_BLOCK_VALUES = 2**19
_BLOCK_WINDOWS = 8192
_BLOCK_ROWS = 512
# One window seldom settles a row's label, and a leaf needs several to say how likely it is.
_MIN_SAMPLES_SPLIT = 10


class Grain(NamedTuple):
    """Windows of one size, and their forests."""

    windows: Windows
    forests: list[Trees]

    @property
    def n_outputs(self) -> int:
        return len(self.forests) * self.windows.n_regions * self.forests[0].n_classes


def fit_grains(
    X: Any,
    y: np.ndarray,
    window_sets: Sequence[Windows],
    n_trees: int,
    n_folds: int,
    context: FitContext,
    splits: Splits | None = None,
) -> tuple[list[Grain], np.ndarray]:
    """The grains, and the rows' held-out features. Folds are of rows, so no window gives its row away."""
    prior = np.bincount(y)
    shared = [share(X, context.executor), share(y, context.executor)]
    grains = []
    features = np.empty(
        (len(y), len(FORESTS) * sum(w.n_regions for w in window_sets), len(prior)), np.float32
    )
    filled = 0
    for number, windows in enumerate(window_sets):
        what, plan = plan_grain(windows, number, n_trees, n_folds, context)
        job = partial(cross_fit, what, plan, y, partial(_grow_part, windows), shared, context, splits)
        forests, votes, _ = context.remember(what, [X, y, plan, windows.state(), *(splits or ())], job)
        vectors = as_shares(votes.reshape(len(y), -1, len(prior)), prior)
        features[:, filled : filled + vectors.shape[1]] = vectors
        filled += vectors.shape[1]
        grains.append(Grain(windows, forests))
        context.log(f"{what}: {windows.count:,} a row, {grains[-1].n_outputs:,} features")
    return grains, features.reshape(len(y), -1)


def plan_grain(
    windows: Windows, number: int, n_trees: int, n_folds: int, context: FitContext
) -> tuple[str, CrossFitPlan]:
    """The name and the plan of the job for the size of window that has this `number`."""
    settings = [tree_settings(kind, n_folds, min_samples_split=_MIN_SAMPLES_SPLIT) for kind in FORESTS]
    plan = CrossFitPlan(settings, n_trees, n_folds, context.seed_for(0, 0, number), in_parts=False)
    return f"windows of {' x '.join(map(str, windows.size))}", plan


def scan(grains: Sequence[Grain], X: Any, n_jobs: int | None) -> np.ndarray:
    """Features in the order of window size, forest, position and class."""
    features = np.empty((X.shape[0], sum(grain.n_outputs for grain in grains)), np.float32)
    filled = 0
    for grain in grains:
        votes = pooled_votes(grain, X, n_jobs)
        votes /= votes.sum(axis=-1, keepdims=True)
        features[:, filled : filled + grain.n_outputs] = votes.reshape(-1, grain.n_outputs)
        filled += grain.n_outputs
    return features


def _grow_part(
    windows: Windows, part: ForestPart, learned: np.ndarray, held_out: np.ndarray, X: Any, y: np.ndarray
) -> tuple[Trees, np.ndarray]:
    """A map task's trees, and their pooled votes for the held-out rows."""
    trees = grow_on_windows(windows, part, np.flatnonzero(learned), X, y, y.max() + 1)
    if not held_out.any():
        return trees, np.empty((0, 0))
    votes = pooled_votes(Grain(windows, [trees]), X[np.flatnonzero(held_out)], n_jobs=1)
    return trees, votes.reshape(len(votes), -1)


def grow_on_windows(
    windows: Windows, part: ForestPart, rows: np.ndarray, X: Any, y: np.ndarray, n_classes: int
) -> Trees:
    """A part's trees, grown on a sample of the windows of `rows`."""
    available = len(rows) * windows.count
    wanted = min(max(_SAMPLE_VALUES // _stored_values(windows, X), 1), _MOST_SAMPLED, available)
    drawn = np.sort(np.random.default_rng(part.seed).choice(available, wanted, replace=False))
    positions = drawn // len(rows)
    owners = rows[drawn % len(rows)]
    binned = bin_rows(windows.cut(X, owners, positions))
    return Training(binned, y[owners], n_classes, part.settings, part.seed).grow(part.numbers)


def pooled_votes(grain: Grain, X: Any, n_jobs: int | None) -> np.ndarray:
    """Rows x forests x regions x classes: the votes for each region's windows, added up."""
    windows, forests = grain
    regions = windows.region_of_each()
    at_once = max(1, min(_BLOCK_VALUES // _stored_values(windows, X), _BLOCK_WINDOWS))
    votes = np.zeros((X.shape[0], len(forests), windows.n_regions, forests[0].n_classes), np.float32)

    def vote(block: slice) -> None:
        rows = np.arange(block.start, block.stop)
        for span in spans(windows.count, at_once // len(rows)):
            positions = np.arange(span.start, span.stop)
            cut = windows.cut(X, np.tile(rows, len(positions)), np.repeat(positions, len(rows)))
            for number, forest in enumerate(forests):
                by_position = forest.votes(cut).reshape(len(positions), len(rows), -1)
                for region, found in zip(regions[span], by_position, strict=True):
                    votes[block, number, region] += found

    list(on_threads(vote, spans(X.shape[0], min(at_once, _BLOCK_ROWS)), n_jobs))
    return votes


def _stored_values(windows: Windows, X: Any) -> int:
    """How many values a window holds in memory, on average."""
    density = X.nnz / max(1, X.shape[0] * X.shape[1]) if sparse.issparse(X) else 1
    return max(1, round(windows.width * density))
