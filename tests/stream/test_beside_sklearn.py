"""What a user of scikit-learn expects of a tree, or is told."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import accuracy_score, roc_auc_score

from streamtree import HoeffdingForestClassifier, HoeffdingTreeClassifier
from streamtree._errors import InputError

X = np.arange(200.0)[:, None] % 2


@pytest.mark.parametrize("make", [HoeffdingTreeClassifier, HoeffdingForestClassifier])
def test_the_columns_of_probabilities_are_the_sorted_classes(make):
    rows, y = X[1:], X[1:, 0].astype(int)  # the first label is 1
    model = make()
    model.learn_many(rows, y)
    assert model.classes == [0, 1]
    assert roc_auc_score(y, model.predict_proba_many(rows)[:, 1]) == 1
    assert model._freeze().schema.classes == (0, 1)


def test_a_frame_gets_a_frame_whose_columns_are_named():
    rows, y = {"x": X[:, 0]}, np.where(X[:, 0], "dry", "wet")
    tree = HoeffdingTreeClassifier()
    tree.learn_many(rows, y)
    for frame in pd.DataFrame, pl.DataFrame:
        shares = tree.predict_proba_many(frame(rows))
        assert isinstance(shares, frame) and list(shares.columns) == ["dry", "wet"]
        assert (shares["dry"].to_numpy() > 0.5).tolist() == (y == "dry").tolist()


def test_labels_that_have_no_order_stay_as_they_came():
    tree = HoeffdingTreeClassifier()
    tree.learn_many([{"x": 0.0}, {"x": 1.0}], ["1", 1])
    assert tree.classes == ["1", 1]
    assert tree.predict_proba_many(pl.DataFrame({"x": [0.0]})).columns == ["'1'", "1"]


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
