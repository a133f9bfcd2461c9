import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.tree import DecisionTreeClassifier

from streamtree import load, save
from streamtree._errors import InputError
from streamtree.forest import CascadeClassifier, ExtraTreesClassifier, RandomForestClassifier
from streamtree.forest.engine.bins import bin_rows

random = np.random.default_rng(0)
X = random.integers(40, size=(900, 4)).astype(float)
y = (X @ [1, 2, 0.5, 0] + random.normal(0, 10, 900)) // 50 % 3


@pytest.mark.parametrize("leaves", [2, 5, 12])
def test_limited_leaves_are_those_of_best_first_growth(leaves):
    weights = np.random.default_rng(1).uniform(1, 2, len(y))  # so that no two splits tie
    ours = RandomForestClassifier(1, bootstrap=False, max_features=None, max_leaf_nodes=leaves)
    theirs = DecisionTreeClassifier(max_leaf_nodes=leaves).fit(X, y, weights)
    np.testing.assert_allclose(ours.fit(X, y, weights).predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_pruned_categorical_trees_are_whole(tmp_path):
    forest = ExtraTreesClassifier(5, categorical_features=[0, 1], random_state=0)
    full = forest.fit(X, y).predict_proba(X)
    assert np.array_equal(forest.set_params(max_leaf_nodes=10_000).fit(X, y).predict_proba(X), full)
    save(forest.set_params(max_leaf_nodes=7).fit(X, y), tmp_path / "model")
    assert [len(set(leaves)) for leaves in load(tmp_path / "model").apply(X).T] == [7] * 5


def test_the_cascade_limits_its_leaves():
    cascade = CascadeClassifier(2, max_layers=1, max_leaf_nodes=4, random_state=0).fit(X, y)
    assert {size for forest in cascade._cascade.layers[0].forests for size in forest._sizes()} == {7}


def test_a_warm_start_gives_the_forest_of_one_fit_even_through_a_file(tmp_path, capsys):
    whole = RandomForestClassifier(50, voting="oob", random_state=0).fit(X, y)
    save(RandomForestClassifier(30, voting="oob", random_state=0).fit(X, y), tmp_path / "model")
    assert not capsys.readouterr().err
    grown = load(tmp_path / "model").set_params(n_estimators=50, warm_start=True, verbose=1).fit(X, y)
    assert np.array_equal(grown.predict_proba(X), whole.predict_proba(X))
    assert grown.oob_score_ == whole.oob_score_
    assert "grew 50 of 50 trees" in capsys.readouterr().err


def test_a_warm_start_on_other_rows_keeps_the_earlier_trees():
    forest = RandomForestClassifier(3, warm_start=True).fit(X, y)
    before = forest.apply(X)
    forest.set_params(n_estimators=5).fit(X[y > 0], y[y > 0])
    assert np.array_equal(forest.apply(X)[:, :3], before)
    assert forest._trees.class_weights(4)[0, 0] == 0
    with pytest.warns(UserWarning, match="no new trees"):
        forest.fit(X, y)
    with pytest.raises(InputError, match="cannot add classes"):
        forest.fit(X, y + 1)
    with pytest.raises(InputError, match="same rows and weights"):
        forest.set_params(n_estimators=9, oob_score=True).fit(X, y)
    with pytest.raises(InputError, match="cannot fall from 5 to 2"):
        forest.set_params(n_estimators=2).fit(X, y)


@pytest.mark.kernels
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("low", "high"), [(0.5003, 0.5023), (0.31, 0.311), (0.702, 0.7075)])
def test_a_band_narrower_than_a_bin_is_found(low, high, form):
    rows = np.random.default_rng(0).random((100_000, 1))
    inside = (low < rows[:, 0]) & (rows[:, 0] < high)
    forest = RandomForestClassifier(5, random_state=0).fit(form(rows[::2]), inside[::2])
    assert f1_score(inside[1::2], forest.predict(rows[1::2])) > 0.95


@pytest.mark.kernels
@pytest.mark.parametrize("n_classes", [2, 20])
def test_labels_that_are_noise_move_no_edge(n_classes):
    random = np.random.default_rng(0)
    rows = random.normal(size=(10_000, 40))
    rows[::7, 0] = np.nan
    labels = random.integers(n_classes, size=len(rows))
    assert np.array_equal(bin_rows(rows, y=labels).edges, bin_rows(rows).edges)


def test_columns_matched_by_position_are_warned_of():
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.warns(UserWarning, match="X does not have valid feature names, but RandomForestClassifier"):
        RandomForestClassifier(2).fit(frame, y).predict(X)
    with pytest.warns(UserWarning, match="X has feature names, but CascadeClassifier was fitted without"):
        CascadeClassifier(1, max_layers=1).fit(X, y).predict(frame)


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        (["10001", "10002"], [10001, 10002]),
        (["01001", "10002"], [1001.0, 10002.0]),
        (["true", "false"], [True, False]),
        ([10001, 10002], ["10001", "10002"]),
    ],
)
def test_a_code_is_one_category_as_text_and_as_a_number(fitted, asked):
    forest = RandomForestClassifier(5, categorical_features=["zip"], random_state=0)
    forest.fit(pd.DataFrame({"zip": fitted * 10}), ["a", "b"] * 10)
    assert forest.predict(pd.DataFrame({"zip": asked})).tolist() == ["a", "b"]
