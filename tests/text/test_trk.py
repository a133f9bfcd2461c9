import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from streamtree._errors import InputError
from streamtree.text import TrKVectorizer
from streamtree.text.features import clusters
from streamtree.text.features.vectors import adopt_vectors, train_vectors
from streamtree.text.models.selection import vote_weights
from streamtree.text.tokens.corpus import read_corpus


def test_clusters_grow_from_keywords(make_texts, vectors):
    texts, labels = make_texts(60)
    trk = TrKVectorizer(12, vectors=vectors)
    rows = trk.fit_transform(texts)
    assert rows.shape == (60, 12) and len(trk.keywords_) == len(trk.get_feature_names_out()) == 12
    assert rows.toarray() == pytest.approx(trk.transform(texts).toarray())
    assert len(TrKVectorizer(1000, vectors=vectors).fit(texts).keywords_) <= len(vectors)
    assert make_pipeline(trk, LogisticRegression(C=100)).fit(texts, labels).score(*make_texts(30, 1)) > 0.9


def test_a_text_keeps_its_strongest_clusters_and_its_words_parts_follow(make_texts, vectors, monkeypatch):
    texts = make_texts(30)[0]
    trk = TrKVectorizer(30, vectors=vectors)
    full = trk.fit_transform(texts).toarray()
    monkeypatch.setattr(clusters, "_CLUSTERS_OF_A_TEXT", 3)
    monkeypatch.setattr(clusters, "_BATCH_TEXTS", 7)
    expected = np.where(full >= np.sort(full)[:, [-3]], full, 0)
    assert np.count_nonzero(expected) < np.count_nonzero(full)
    assert trk.fit_transform(texts).toarray() == pytest.approx(expected)
    assert trk.transform(texts).toarray() == pytest.approx(expected)
    parts = trk._features.rows_by_word(read_corpus(texts[:1]))
    assert parts.sum(axis=0) == pytest.approx(expected[0], abs=1e-5)
    assert trk.transform([]).shape == (0, full.shape[1])


def test_word2vec_is_repeatable_and_groups_a_subjects_words(make_texts):
    corpus = read_corpus(make_texts(300)[0])
    first, again, other = (train_vectors(corpus, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.matrix, again.matrix) and not np.array_equal(first.matrix, other.matrix)
    whale, wave, oven = first.of(["whale", "wave", "oven"])
    assert whale @ wave > whale @ oven


def test_given_vectors_are_found_in_any_case_and_the_exact_spelling_wins():
    given = KeyedVectors(2)
    given.add_vectors(["Paris", "Rome", "rome", "Oslo"], [[2, 0], [1, 0], [0, 3], [0, -1]])
    adopted = adopt_vectors(read_corpus(["Paris and Rome"]), given)
    assert adopted.of(["paris", "rome", "oslo", "bonn"]).tolist() == [[1, 0], [0, 1], [0, -1], [0, 0]]


@pytest.mark.parametrize(
    "given", [{"b": [1], "c": [1, 2]}, {"b": [np.nan]}, {"b": 1}, {"b": "x"}, "file.vec"]
)
def test_bad_vectors(given):
    with pytest.raises(InputError, match="vectors must"):
        adopt_vectors(read_corpus(["b c"]), given)


def test_of_two_similar_trees_the_better_stays():
    cosines = np.array([[1, 0.95, 0.1, 0.1], [0.95, 1, 0.1, 0.1], [0.1, 0.1, 1, 0.1], [0.1, 0.1, 0.1, 1]])
    assert vote_weights(cosines, np.array([0.6, 0.8, 0.7, 0.3]), 0.9, 0.5).tolist() == [0, 0.8, 0.7, 0]


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1))
def test_kept_trees_are_unlike_and_accurate_and_never_none(seed, d, e):
    rng = np.random.default_rng(seed)
    cosines, accuracy = np.triu(rng.random((8, 8)), 1), rng.random(8)
    kept = np.flatnonzero(vote_weights(cosines + cosines.T, accuracy, d, e))
    assert accuracy.argmax() in kept
    assert cosines[np.ix_(kept, kept)].max() <= d
    assert len(kept) == 1 or accuracy[kept].min() >= e
