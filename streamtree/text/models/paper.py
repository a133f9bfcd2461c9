"""The paper's forest and its two baselines: C4.5 trees on word features."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtree.data.rows import Schema
from streamtree.forest.engine.training import TreeSettings
from streamtree.forest.engine.trees import Trees
from streamtree.text.features.clusters import KeywordClusters
from streamtree.text.features.words import MeanVectors, TfIdf, WordFeatures
from streamtree.text.models.context import Fit
from streamtree.text.models.selection import select_trees

C45 = TreeSettings(criterion="gain_ratio")


@dataclass(frozen=True)
class WordForest:
    features: WordFeatures
    trees: Trees
    prior: np.ndarray
    thresholds: tuple[float, float] | None = None  # d and e, if trees were selected

    def probabilities(self, rows: Any, n_jobs: int | None = None) -> np.ndarray:
        return self.trees.predict_proba(rows, n_jobs)

    def tree_schema(self, classes: tuple[Hashable, ...]) -> Schema:
        """What the trees read and predict."""
        names = tuple(self.features.names())
        return Schema(names, (None,) * len(names), classes)


def fit_trk_sw_rf(fit: Fit, thresholds: tuple[float | None, float | None]) -> WordForest:
    vectors = fit.word_vectors()
    fit.progress("Clustering keywords", 0, None)
    features, rows = KeywordClusters.learn(fit.corpus, vectors, fit.n_clusters, fit.n_jobs)
    trees, training = fit.grow(rows, fit.y, fit.n_classes, C45)
    chosen = select_trees(trees, training.out_of_bag_leaves(trees, rows), fit.y, features.centres, thresholds)
    return WordForest(features, chosen.trees, fit.prior, (chosen.max_similarity, chosen.min_accuracy))


def fit_tf_rf(fit: Fit) -> WordForest:
    return _plain_forest(TfIdf.learn(fit.corpus, fit.n_jobs), fit)


def fit_rf(fit: Fit) -> WordForest:
    return _plain_forest(MeanVectors(fit.word_vectors()), fit)


def _plain_forest(features: WordFeatures, fit: Fit) -> WordForest:
    trees, _ = fit.grow(features.rows(fit.corpus), fit.y, fit.n_classes, C45)
    return WordForest(features, trees, fit.prior)
