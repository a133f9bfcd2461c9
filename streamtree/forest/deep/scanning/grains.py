"""Forests that learn from windows, and turn each row into its windows' class vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamtree._threads import on_threads, spans
from streamtree.forest.deep.blocks.base import LABELS, TrainingRows, features_of
from streamtree.forest.deep.crossfit import Block, CrossFitPlan, ForestPart, Labels, as_shares, tree_settings
from streamtree.forest.deep.scanning.windows import Windows
from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.training import Training
from streamtree.forest.engine.trees import Trees

FORESTS = ("random", "completely_random")

# All windows together would take the size of the data times the size of a window. So each task learns from a
# sample of its own, and windows are cut out and voted on a batch at a time.
_SAMPLE_VALUES = 2**21
_MOST_SAMPLED = 40_000
_BLOCK_VALUES = 2**19
_BLOCK_WINDOWS = 8192
_BLOCK_ROWS = 512
# One window seldom settles a row's label, so a leaf needs several windows to estimate probabilities.
_MIN_SAMPLES_SPLIT = 10


class Grain(NamedTuple):
    """Windows of one size, and their forests."""

    windows: Windows
    forests: list[Trees]

    @property
    def n_outputs(self) -> int:
        return len(self.forests) * self.windows.n_regions * self.forests[0].n_classes


def fit_grain(
    rows: TrainingRows, windows: Windows, number: int, n_trees: int, n_folds: int
) -> tuple[Grain, str]:
    """Cross-fit the forests for the window size that has this `number`.

    Return them, and the name under which each block now holds its rows' held-out features.
    """
    what = f"windows of {' x '.join(map(str, windows.size))}"
    settings = [tree_settings(kind, n_folds, min_samples_split=_MIN_SAMPLES_SPLIT) for kind in FORESTS]
    plan = CrossFitPlan(settings, n_trees, n_folds, rows.context.seed_for(0, 0, number), in_parts=False)
    learner = _WindowLearner(windows, rows.columns, np.trim_zeros(rows.class_sizes, "b"), f"scanned{number}")
    grain = Grain(windows, rows.cross_fit(what, plan, learner, learner.store_features).forests)
    rows.context.log(f"{what}: {windows.count:,} a row, {grain.n_outputs:,} features")
    return grain, learner.output


def scan(grains: Sequence[Grain], X: Any, n_jobs: int | None) -> np.ndarray:
    """Return the scanned features of new rows, ordered by window size, forest, region and class."""
    features = np.empty((X.shape[0], sum(grain.n_outputs for grain in grains)), np.float32)
    filled = 0
    for grain in grains:
        votes = pooled_votes(grain, X, n_jobs)
        votes /= votes.sum(axis=-1, keepdims=True)
        features[:, filled : filled + grain.n_outputs] = votes.reshape(-1, grain.n_outputs)
        filled += grain.n_outputs
    return features


@dataclass(frozen=True)
class _WindowLearner:
    """The `Learner` for one window size. Whole rows are held out, as a row's windows are much alike."""

    windows: Windows
    columns: tuple[str, ...]
    class_sizes: np.ndarray
    output: str  # the name under which each block stores its new features

    def read(self, block: Block) -> tuple[Any, Labels]:
        return features_of(block, self.columns), block[LABELS]

    def prepare(self, blocks: Sequence[Block]) -> tuple[Any, ...]:
        (block,) = blocks  # one block has more windows than a task can use
        X, labels = self.read(block)
        return X, labels.y, len(self.class_sizes), self.windows.state()

    def training(self, part: ForestPart, prepared: Any, weights: np.ndarray | float) -> Training:
        """Draw a sample of the windows of the rows that are not held out. Each has its row's label."""
        X, y, n_classes, _ = prepared
        rows = np.flatnonzero(np.broadcast_to(weights, len(y)))
        available = len(rows) * self.windows.count
        wanted = min(max(_SAMPLE_VALUES // _stored_values(self.windows, X), 1), _MOST_SAMPLED, available)
        drawn = np.sort(np.random.default_rng(part.seed).choice(available, wanted, replace=False))
        owners = rows[drawn % len(rows)]
        binned = bin_rows(self.windows.cut(X, owners, drawn // len(rows)))
        return Training(binned, y[owners], n_classes, part.settings, part.seed)

    def votes(self, forests: list[Trees], X: Any) -> np.ndarray:
        return pooled_votes(Grain(self.windows, forests), X, n_jobs=1)

    def job_inputs(self, block: Block, plan: CrossFitPlan) -> list[Any]:
        X, labels = self.read(block)
        return [X, labels.y, plan, self.windows.state(), *(labels.splits or ())]

    def store_features(self, block: Block, votes: np.ndarray) -> None:
        """Turn a block's summed votes into class vectors, and store those as its new features."""
        vectors = as_shares(votes.reshape(len(votes), -1, len(self.class_sizes)), self.class_sizes)
        block[self.output] = vectors.reshape(len(votes), -1)


def pooled_votes(grain: Grain, X: Any, n_jobs: int | None) -> np.ndarray:
    """Return the summed votes for each region's windows, as rows x forests x regions x classes."""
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
    """Return the mean number of values that one window takes in memory."""
    density = X.nnz / max(1, X.shape[0] * X.shape[1]) if sparse.issparse(X) else 1
    return max(1, round(windows.width * density))
