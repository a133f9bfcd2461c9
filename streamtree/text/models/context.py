"""What one call of `fit` hands to each of its stages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtree._threads import spans
from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.training import Training, TreeSettings
from streamtree.forest.engine.trees import Trees
from streamtree.text.features.vectors import WordVectors, find_vectors
from streamtree.text.tokens.corpus import Corpus

Progress = Callable[[str, int, int | None], None]  # the stage, the steps done, and their number if known

_TREES_A_STEP = 32


def no_progress(what: str, done: int, total: int | None) -> None:
    """Ignore a report of progress."""


@dataclass(frozen=True)
class FitContext:
    """The training texts, their labels and the settings, with the steps that several presets share."""

    corpus: Corpus
    y: np.ndarray  # class codes, none of them unused
    weights: np.ndarray  # of the texts: above 0, with a mean of 1
    n_trees: int
    n_clusters: int
    seed: int
    vectors: Any = None  # as the user gave them
    n_jobs: int | None = None
    progress: Progress = no_progress

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def prior(self) -> np.ndarray:
        """Each class's share of the texts' weight."""
        return np.bincount(self.y, self.weights) / len(self.y)

    def word_vectors(self) -> WordVectors:
        """Return the user's word vectors, or else train word2vec. Each call trains it again."""
        self.progress("Finding word vectors", 0, None)
        return find_vectors(self.corpus, self.vectors, self.seed)

    def grow(self, X: Any, y: np.ndarray, n_classes: int, settings: TreeSettings) -> tuple[Trees, Training]:
        """Grow the forest on X. Return its trees, and the `Training`, which knows their out-of-bag rows.

        X may have several consecutive rows for each text, if all texts have equally many. Each row gets its
        text's weight.
        """
        weights = np.repeat(self.weights, len(y) // len(self.y))
        training = Training(bin_rows(X, n_jobs=self.n_jobs), y, n_classes, settings, self.seed, weights)
        parts = []
        for span in spans(self.n_trees, _TREES_A_STEP):
            self.progress("Growing trees", span.start, self.n_trees)
            parts.append(training.grow(range(span.start, span.stop), self.n_jobs))
        return Trees.join(parts), training
