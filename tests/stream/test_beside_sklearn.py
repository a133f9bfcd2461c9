"""What a user of scikit-learn expects of a tree, or is told."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import accuracy_score

from streamtree import HoeffdingTreeClassifier
from streamtree._errors import InputError

X = np.arange(200.0)[:, None] % 2


def test_columns_that_are_not_sorted_bring_a_warning():
    in_order = HoeffdingTreeClassifier()
    in_order.learn_many(X, X[:, 0].astype(int))
    with warnings.catch_warnings(action="error"):
        in_order.predict_proba_many(X)

    reverse = HoeffdingTreeClassifier()
    reverse.learn_many(X[1:], X[1:, 0].astype(int))
    with pytest.warns(UserWarning, match="not sorted"):
        shares = reverse.predict_proba_many(X)
    assert shares[:, np.argsort(reverse.classes)].argmax(axis=1).tolist() == X[:, 0].tolist()


def test_the_documented_way_to_score_prequential():
    y = X[:, 0].astype(int)
    assert accuracy_score(y[1:], HoeffdingTreeClassifier().prequential(X, y)[1:].tolist()) > 0.95


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_array, sparse.dok_array])
def test_a_sparse_matrix_is_refused_by_name(form):
    tree = HoeffdingTreeClassifier()
    with pytest.raises(InputError, match="sparse"):
        tree.prequential(form(X), X[:, 0])
    tree.learn_many(X, X[:, 0])
    with pytest.raises(InputError, match="sparse"):
        tree.predict_many(form(X))


def test_integers_match_the_texts_that_spell_them():
    tree = HoeffdingTreeClassifier()
    tree.learn_many({"zip": ["10001", "94103"] * 50}, ["east", "west"] * 50)
    assert tree.predict_many({"zip": [94103, 10001]}).tolist() == ["west", "east"]
    assert [tree.predict_one({"zip": code}) for code in (94103, np.int64(10001))] == ["west", "east"]
