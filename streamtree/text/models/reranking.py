"""The model of the preset `auto`: a forest that reranks the best classes of a blend of linear models.

1. Linear models score every class (`class_scores`).
2. A softmax over a weighted sum of those scores, the *blend*, names each text's three best *candidates*.
3. Extra trees predict whether a candidate is right, from its lead under each model and its prior.
4. A candidate's probability is a mix of the forest's and the blend's. Other classes keep the blend's.

A row of the forest is one text with one candidate, so all classes share what is learned about the scores. A
forest with a column for each class's score would have to learn that separately for each class, and on
validation texts it was less accurate than the blend alone.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from streamtree.data.rows import Schema
from streamtree.forest.engine.training import TreeSettings
from streamtree.forest.engine.trees import Trees
from streamtree.text.models.class_scores import ClassScores
from streamtree.text.models.context import FitContext
from streamtree.text.models.linear import MODELS

CANDIDATES = 3

_TREES = TreeSettings(random_splits=True, bootstrap=False, max_features=0.4, min_samples_leaf=20)
# With this many training texts, the blend and the forest count equally. With fewer, the blend counts more.
_BLEND_TEXTS = 200
# An L2 penalty pulls the blend's weights toward these: for the SVM and the two Bayes models, and the prior.
_USUAL_WEIGHTS = (0.6, 0.3, 0.3)
_USUAL_PRIOR_WEIGHT = 0.3
# With an encoder, it starts with this weight, and the other models with this share of theirs. That matters
# only with a few texts a class. Both were chosen on training texts of the book titles and of 20 Newsgroups.
_USUAL_ENCODER_WEIGHT = 2.0
_SHARE_BESIDE_ENCODER = 0.3
_L2_PENALTY = 10.0
_MOST_BLEND_SCORES = 2**20
# The standard deviation of a model's scores is taken as at least this share of that on a few training texts.
_LEAST_SPREAD_SHARE = 0.2
_SPREAD_TEXTS = 20
_RIGHT = 1  # the forest's label for the right class; a wrong one has 0


@dataclass(frozen=True)
class Blend:
    """A softmax over a weighted sum of the models' scores."""

    weights: np.ndarray  # for each model
    offsets: np.ndarray  # for each class, in proportion to the logarithm of its prior

    @classmethod
    def learn(cls, scores: np.ndarray, spreads: np.ndarray, context: FitContext) -> "Blend":
        """Fit the weights by penalised maximum likelihood, on scores divided by their models' `spreads`."""
        log_prior = np.log(context.prior) - np.log(context.prior).mean()
        shuffled = np.random.default_rng(context.seed).permutation(len(scores))
        sample = shuffled[: _MOST_BLEND_SCORES // context.n_classes]
        # The prior is weighted as one more model, the last.
        priors = np.broadcast_to(log_prior, (len(sample), 1, context.n_classes))
        inputs = np.concatenate([scores[sample] / spreads[:, None], priors], axis=1)
        truth = np.arange(len(sample)), context.y[sample]
        text_weights = context.weights[sample]
        usual = np.tile(_USUAL_WEIGHTS, scores.shape[1] // len(MODELS))
        if context.corpus.embeddings is not None:
            usual = np.append(_SHARE_BESIDE_ENCODER * usual, _USUAL_ENCODER_WEIGHT)
        usual = np.append(usual, _USUAL_PRIOR_WEIGHT)

        def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            log_shares = log_softmax(np.einsum("m,tmc->tc", weights, inputs), axis=1)
            errors = np.exp(log_shares)
            errors[truth] -= 1
            errors *= text_weights[:, None]
            loss = _L2_PENALTY * np.sum((weights - usual) ** 2) - (text_weights * log_shares[truth]).sum()
            return loss, 2 * _L2_PENALTY * (weights - usual) + np.einsum("tc,tmc->m", errors, inputs)

        weights = minimize(loss_and_gradient, usual, jac=True, bounds=[(0, None)] * len(usual)).x
        model_weights = weights[:-1]
        prior_weight = weights[-1]
        return cls(model_weights / spreads, prior_weight * log_prior)

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """Return the softmax's inputs as texts x classes, from scores of texts x models x classes."""
        return np.einsum("m,tmc->tc", self.weights, scores) + self.offsets


@dataclass(frozen=True)
class RerankingForest:
    """Linear scores, their blend, and the trees that correct the blend's likeliest classes."""

    features: ClassScores
    blend: Blend
    trees: Trees
    prior: np.ndarray
    forest_share: float  # of a candidate's probability; the rest is the blend's

    @classmethod
    def learn(cls, context: FitContext) -> "RerankingForest":
        """Fit the linear models, then the blend and the trees on their out-of-fold scores."""
        features, rows = ClassScores.learn(context)
        scores = rows.reshape(len(rows), -1, context.n_classes)
        # Held-out texts that share no term with the others score 0, which says nothing of a model's scale.
        seen = features.rows(context.corpus.head(_SPREAD_TEXTS)).reshape(-1, *scores.shape[1:])
        spreads = np.maximum(_spreads(scores), _LEAST_SPREAD_SHARE * _spreads(seen)).astype(np.float64)
        blend = Blend.learn(scores, np.where(spreads > 0, spreads, 1), context)
        shortlist = _shortlist(scores, blend, context.prior)
        is_right = (shortlist.candidates == context.y[:, None]).ravel()
        trees, _ = context.grow(shortlist.evidence, is_right, n_classes=2, settings=_TREES)
        forest_share = len(rows) / (len(rows) + _BLEND_TEXTS)
        return cls(features, blend, trees, context.prior, forest_share)

    def probabilities(self, rows: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """Return texts x classes: the blend's probabilities, mixed with the trees' for the candidates."""
        blended, candidates, evidence = _shortlist(self.scores(rows), self.blend, self.prior)
        by_trees = self.trees.predict_proba(evidence, n_jobs)[:, _RIGHT].reshape(candidates.shape)
        shares = blended * (1 - self.forest_share)
        mixed = np.take_along_axis(shares, candidates, axis=1) + self.forest_share * by_trees
        np.put_along_axis(blended, candidates, mixed, axis=1)
        return blended / blended.sum(axis=1, keepdims=True)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Reshape flat feature rows to texts x models x classes."""
        return rows.reshape(len(rows), len(self.blend.weights), len(self.prior))

    def evidence_names(self) -> list[str]:
        """Return a name for each feature that the trees split on."""
        leads = [f"lead by {model}" for model in [*self.features.model_names(), "blend"]]
        return [*leads, "blend's probability", "blend's score", "class prior"]

    def tree_schema(self, classes: tuple[Hashable, ...]) -> Schema:
        """Return the names of the trees' features and their two classes, which do not depend on `classes`."""
        names = tuple(self.evidence_names())
        return Schema(names, (None,) * len(names), ("wrong class", "right class"))


class _Shortlist(NamedTuple):
    """Each text's candidate classes, and the features from which the trees rate them."""

    blended: np.ndarray  # texts x classes: the blend's probabilities
    candidates: np.ndarray  # texts x CANDIDATES: class codes, the likeliest first
    evidence: np.ndarray  # a row of the forest for each text and candidate


def _spreads(scores: np.ndarray) -> np.ndarray:
    """Return each model's standard deviation, from scores of texts x models x classes."""
    return scores.std(axis=(0, 2))


def _shortlist(scores: np.ndarray, blend: Blend, prior: np.ndarray) -> _Shortlist:
    """Choose each text's candidates, and compute the trees' features for each."""
    logits = blend.logits(scores)
    blended = softmax(logits, axis=1)
    candidates = np.argsort(-logits, axis=1, kind="stable")[:, :CANDIDATES]
    columns = [_lead(values, candidates) for values in (*scores.transpose(1, 0, 2), logits)]
    columns += [np.take_along_axis(values, candidates, axis=1) for values in (blended, logits)]
    evidence = np.stack([*columns, prior[candidates]], axis=-1, dtype=np.float32)
    return _Shortlist(blended, candidates, evidence.reshape(-1, evidence.shape[-1]))


def _lead(scores: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return how far each candidate's score lies above the best score of any other class."""
    two_best = np.sort(scores, axis=1)[:, -2:]
    second = two_best[:, :1]
    best = two_best[:, -1:]
    own = np.take_along_axis(scores, candidates, axis=1)
    return own - np.where(own == best, second, best)
