"""The features of the preset `auto`: a score for each class from each of several linear models.

A *view* is one TF-IDF matrix of the texts. There is a view of words and word pairs, a view of word pieces,
and, if the user gives word vectors, a view of Tr-K's clusters. Three linear models are fitted to each view.
With a sentence encoder, a discriminant on the texts' embeddings is one more model, the last.

The later stages learn how far to trust these scores, so a training text is scored by models that were fitted
without its fold. New texts are scored by models that were fitted to all training texts.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from streamtree._threads import on_threads
from streamtree.data.folds import deal_folds
from streamtree.text.features.clusters import KeywordClusters
from streamtree.text.features.matrices import unit_rows, with_values
from streamtree.text.features.terms import TermCounts, Terms
from streamtree.text.models.context import FitContext
from streamtree.text.models.discriminant import Discriminant
from streamtree.text.models.linear import MODELS, LinearModels
from streamtree.text.tokens.corpus import Corpus

FOLDS = 5

_VIEWS = ("words", "pieces", "clusters")
_PAIR_WEIGHT = np.float32(0.5)
_MOST_TERMS = 200_000
_MOST_WEIGHTS = 2**25


@dataclass(frozen=True)
class ClassScores:
    """The vocabulary and the linear models. A text's row holds each model's class scores in turn."""

    terms: Terms
    idf: list[np.ndarray]  # for each kind of term
    clusters: KeywordClusters | None
    models: list[LinearModels]  # for each view
    discriminant: Discriminant | None

    @classmethod
    def learn(cls, context: FitContext) -> tuple["ClassScores", np.ndarray]:
        """Fit the linear models. Return them, and the out-of-fold rows of the training texts."""
        context.progress("Counting terms", 0, None)
        terms, counts = Terms.learn(context.corpus, min(_MOST_TERMS, _MOST_WEIGHTS // context.n_classes))
        idf = [_smooth_idf(matrix) for matrix in counts]
        views = _weigh(counts, idf)
        del counts
        clusters = None
        if context.vectors is not None:
            clusters, rows = KeywordClusters.learn(
                context.corpus, context.word_vectors(), context.n_clusters, context.n_jobs
            )
            views.append(unit_rows(rows))
        models, scores = _fit_by_folds(views, context)
        discriminant = None
        if context.corpus.embeddings is not None:
            discriminant, encoder_scores = _fit_discriminant(context.corpus.embeddings, context)
            scores.append(encoder_scores)
        return cls(terms, idf, clusters, models, discriminant), _side_by_side(scores)

    def rows(self, corpus: Corpus) -> np.ndarray:
        """Return texts x scores, from the models that learned from all training texts."""
        views = self._views(self.terms.count(corpus), corpus)
        scores = [models.scores(X) for models, X in zip(self.models, views, strict=True)]
        return _side_by_side(scores + self._encoder_scores(corpus))

    def rows_by_word(self, text: Corpus) -> np.ndarray:
        """Return a row for each word of a single text. The rows sum to the text's row.

        An embedding cannot be divided among the words, so the encoder's scores get one more row, the last.
        """
        counts = self.terms.count_by_word(text)
        parts = [sparse.hstack([counts.words, counts.pairs], format="csr"), counts.pieces]
        if self.clusters is not None:
            parts.append(self.clusters.rows_by_word(text))
        wholes = self._views(self.terms.count(text), text)
        by_word = _side_by_side(
            [
                models.scores(_share_out(whole, part), whole)
                for models, whole, part in zip(self.models, wholes, parts, strict=True)
            ]
        )
        return block_diag(by_word, *(scores[0] for scores in self._encoder_scores(text)))

    def model_names(self) -> list[str]:
        """Return a name for each model of each view, in the order of a row."""
        names = [f"{model} on {view}" for view in _VIEWS[: len(self.models)] for model in MODELS]
        return names if self.discriminant is None else [*names, "encoder"]

    def _encoder_scores(self, corpus: Corpus) -> list[np.ndarray]:
        """Return the discriminant's scores as the only item of a list, which is empty without an encoder."""
        if self.discriminant is None:
            return []
        assert corpus.embeddings is not None
        return [self.discriminant.scores(corpus.embeddings)]

    def _views(self, counts: TermCounts, corpus: Corpus) -> list[sparse.csr_array]:
        views = _weigh(counts, self.idf)
        return views if self.clusters is None else [*views, unit_rows(self.clusters.rows(corpus))]


def _deal(context: FitContext) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each text's fold, and for each fold the texts' weights in a fit that holds it out.

    There is one more array of weights than there are folds. The last holds out nothing.
    """
    draws = np.random.default_rng(context.seed).random(len(context.y))
    folds = deal_folds(context.y, FOLDS, shuffled=np.argsort(draws, kind="stable"))
    # The only text of a class is never held out, or the models would know nothing of that class.
    alone = np.bincount(context.y)[context.y] == 1
    return folds, [context.weights * ((folds != fold) | alone) for fold in range(FOLDS + 1)]


def _fit_discriminant(embeddings: np.ndarray, context: FitContext) -> tuple[Discriminant, np.ndarray]:
    """Return the final discriminant, and out-of-fold scores as texts x 1 x classes."""
    folds, weights = _deal(context)
    scores = np.zeros((len(folds), 1, context.n_classes), np.float32)
    for fold in range(FOLDS + 1):
        discriminant = Discriminant.fit(embeddings, context.y, weights[fold], context.n_classes)
        scores[folds == fold] = discriminant.scores(embeddings[folds == fold])
    return discriminant, scores


def _fit_by_folds(
    views: list[sparse.csr_array], context: FitContext
) -> tuple[list[LinearModels], list[np.ndarray]]:
    """Return each view's final models, and its out-of-fold scores as texts x models x classes."""
    folds, weights = _deal(context)
    scores = [np.zeros((len(folds), len(MODELS), context.n_classes), np.float32) for _ in views]

    def fit_without(task: tuple[int, int]) -> LinearModels:
        view, fold = task
        rng = np.random.default_rng([context.seed, view, fold])
        models = LinearModels.fit(views[view], context.y, weights[fold], context.n_classes, rng)
        scores[view][folds == fold] = models.scores(views[view][folds == fold])
        return models

    # No text lies in the fold numbered FOLDS, so those models learn from all.
    tasks = [(view, fold) for view in range(len(views)) for fold in range(FOLDS + 1)]
    final = []
    for done, models in enumerate(on_threads(fit_without, tasks, context.n_jobs)):
        context.progress("Fitting linear models", done + 1, len(tasks))
        _, fold = tasks[done]
        if fold == FOLDS:
            final.append(models)
    return final, scores


def _smooth_idf(counts: sparse.csr_array) -> np.ndarray:
    texts = np.bincount(counts.indices, minlength=counts.shape[1])
    return (1 + np.log((1 + counts.shape[0]) / (1 + texts))).astype(np.float32)


def _weigh(counts: TermCounts, idf: list[np.ndarray]) -> list[sparse.csr_array]:
    """Turn counts into sublinear TF-IDF, as two views: words with pairs, and pieces."""
    words, pairs, pieces = (
        unit_rows(with_values(matrix, (1 + np.log(matrix.data)) * weights[matrix.indices]))
        for matrix, weights in zip(counts, idf, strict=True)
    )
    return [unit_rows(sparse.hstack([words, pairs * _PAIR_WEIGHT], format="csr")), pieces]


def _share_out(whole: sparse.csr_array, parts: sparse.csr_array) -> sparse.csr_array:
    """Divide each entry of a single row among several rows, in proportion to their entries in `parts`."""
    shares = parts.data / np.maximum(parts.sum(axis=0)[parts.indices], np.finfo(np.float32).tiny)
    return with_values(parts, shares * whole.toarray()[0, parts.indices])


def _side_by_side(scores: list[np.ndarray]) -> np.ndarray:
    """Join the views' arrays of texts x models x classes into one flat row for each text."""
    joined = np.concatenate(scores, axis=1)
    return joined.reshape(len(joined), joined.shape[1] * joined.shape[2])
