from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.svm import LinearSVC

from streamtree.text.features.matrices import unit_rows
from streamtree.text.features.terms import Terms
from streamtree.text.models import linear, svm
from streamtree.text.models.class_scores import ClassScores
from streamtree.text.models.context import FitContext
from streamtree.text.tokens.corpus import read_corpus


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    X = sparse.random_array((90, 40), density=0.2, format="csr", dtype=np.float32, rng=rng)
    return unit_rows(X), rng.integers(0, 4, 90), np.arange(90) % 5 > 0


@pytest.mark.kernels
def test_svm_converges_to_liblinears_weights(problem, monkeypatch):
    X, y, used = problem
    monkeypatch.setattr(svm, "_MOST_PASSES", 200)
    monkeypatch.setattr(svm, "_TOLERANCE", 0)
    twin = LinearSVC(C=0.7, fit_intercept=False, tol=1e-8).fit(X[used], y[used])
    assert svm.fit_svm(X, y, used * 0.7, 4, np.random.default_rng(0)) == pytest.approx(twin.coef_.T, abs=1e-3)


def test_bayes_scores_are_scikit_learns(problem):
    X, y, used = problem
    scores = linear.LinearModels.fit(X, y, used, 4, np.random.default_rng(0)).scores(X)
    twins = MultinomialNB(alpha=linear._BAYES_SMOOTHING), ComplementNB(alpha=linear._COMPLEMENT_SMOOTHING)
    for model, twin in enumerate(twins, start=1):
        expected = X @ twin.fit(X[used], y[used]).feature_log_prob_.T
        assert scores[:, model] == pytest.approx(expected - expected.mean(axis=1, keepdims=True), abs=1e-4)


@given(st.lists(st.lists(st.sampled_from(["whale", "whales", "ox", "北京", "北方"]), max_size=8), min_size=1))
def test_terms_are_counted_alike_in_training_and_later(texts):
    corpus = read_corpus(texts)
    terms, learned = Terms.learn(corpus, limit=100)
    for first, second in zip(learned, terms.count(corpus), strict=True):
        assert first.toarray() == pytest.approx(second.toarray())

    holders = Counter(pair for text in texts for pair in set(pairwise(text)))
    pairs = [tuple(terms.words[word] for word in divmod(key, len(terms.words))) for key in terms.pairs]
    assert set(pairs) == {pair for pair, count in holders.items() if count > 1}
    assert learned.pairs.toarray().tolist() == [
        [list(pairwise(text)).count(p) for p in pairs] for text in texts
    ]


def test_the_commonest_terms_are_kept():
    terms, _ = Terms.learn(read_corpus(["rare cat dog", "cat dog", "dog"]), limit=2)
    assert terms.words == ["cat", "dog"]


def test_held_out_scores_do_not_see_the_label():
    rng = np.random.default_rng(0)
    corpus = read_corpus([[f"w{word}" for word in rng.integers(0, 3000, 20)] for _ in range(300)])
    y = rng.integers(0, 2, 300)
    features, held_out = ClassScores.learn(
        FitContext(corpus, y, np.ones(len(y)), n_trees=1, n_clusters=1, seed=0)
    )

    def best_accuracy(rows):
        return (rows.reshape(300, -1, 2).argmax(axis=2) == y[:, None]).mean(axis=0).max()

    assert best_accuracy(features.rows(corpus)) > 0.95
    assert best_accuracy(held_out) < 0.62
