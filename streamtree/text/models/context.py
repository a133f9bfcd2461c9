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

Progress = Callable[[str, int, int | None], None]

_TREES_A_STEP = 32


def no_progress(what: str, done: int, total: int | None) -> None:
    pass


@dataclass(frozen=True)
class Fit:
    corpus: Corpus
    y: np.ndarray  # class codes, none of them unused
    n_trees: int
    n_clusters: int
    seed: int
    vectors: Any = None
    n_jobs: int | None = None
    progress: Progress = no_progress

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def prior(self) -> np.ndarray:
        return np.bincount(self.y) / len(self.y)

    def word_vectors(self) -> WordVectors:
        self.progress("Finding word vectors", 0, None)
        return find_vectors(self.corpus, self.vectors, self.seed)

    def grow(self, X: Any, y: np.ndarray, n_classes: int, settings: TreeSettings) -> tuple[Trees, Training]:
        training = Training(bin_rows(X, n_jobs=self.n_jobs), y, n_classes, settings, self.seed)
        parts = []
        for span in spans(self.n_trees, _TREES_A_STEP):
            self.progress("Growing trees", span.start, self.n_trees)
            parts.append(training.grow(range(span.start, span.stop), self.n_jobs))
        return Trees.join(parts), training
