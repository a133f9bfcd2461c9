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
from streamtree.text.models.context import FitContext
from streamtree.text.models.selection import Thresholds, select_trees

C45 = TreeSettings(criterion="gain_ratio")


@dataclass(frozen=True)
class WordForest:
    """A forest that splits on features of a text's words, with the classes' prior for an empty text."""

    features: WordFeatures
    trees: Trees
    prior: np.ndarray
    thresholds: Thresholds | None = None  # if trees were selected

    def probabilities(self, rows: Any, n_jobs: int | None = None) -> np.ndarray:
        """Return texts x classes, from the texts' feature rows."""
        return self.trees.predict_proba(rows, n_jobs)

    def tree_schema(self, classes: tuple[Hashable, ...]) -> Schema:
        """Return the names of the trees' features and classes, for printing them."""
        names = tuple(self.features.names())
        return Schema(names, (None,) * len(names), classes)


def fit_trk_sw_rf(context: FitContext, thresholds: Thresholds) -> WordForest:
    """Fit the paper's method: grow trees on Tr-K's clusters, and then select and weight them by SW."""
    vectors = context.word_vectors()
    context.progress("Clustering keywords", 0, None)
    features, rows = KeywordClusters.learn(context.corpus, vectors, context.n_clusters, context.n_jobs)
    trees, training = context.grow(rows, context.y, context.n_classes, C45)
    leaves = training.out_of_bag_leaves(trees, rows)
    chosen = select_trees(trees, leaves, context.y, features.centres, thresholds, context.weights)
    return WordForest(features, chosen.trees, context.prior, chosen.thresholds)


def fit_tf_rf(context: FitContext) -> WordForest:
    """Fit the paper's baseline forest on TF-IDF."""
    return _plain_forest(TfIdf.learn(context.corpus, context.n_jobs), context)


def fit_rf(context: FitContext) -> WordForest:
    """Fit the paper's baseline forest on mean word vectors."""
    return _plain_forest(MeanVectors(context.word_vectors()), context)


def _plain_forest(features: WordFeatures, context: FitContext) -> WordForest:
    trees, _ = context.grow(features.rows(context.corpus), context.y, context.n_classes, C45)
    return WordForest(features, trees, context.prior)
