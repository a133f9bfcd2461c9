import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.datasets import load_digits
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamtree._errors import InputError
from streamtree.forest import ExtraTreesClassifier, RandomForestClassifier

both = pytest.mark.parametrize("Forest", [RandomForestClassifier, ExtraTreesClassifier])


@pytest.fixture
def weather():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "heat": np.where(random.random(400) < 0.1, np.nan, random.normal(20, 5, 400)),
            "wind": random.choice(["N", "E", "S", "W"], 400),
            "noise": random.integers(9, size=400),
        }
    )
    return X, np.where(X.wind.isin(["N", "S"]) & ~(X.heat > 22), "wet", "dry")


@both
def test_as_accurate_as_scikit_learn_on_digits(Forest):
    X, y = load_digits(return_X_y=True)
    ours, theirs = (
        kind(60, random_state=0).fit(X[::2], y[::2]) for kind in (Forest, getattr(ensemble, Forest.__name__))
    )
    assert ours.score(X[1::2], y[1::2]) > theirs.score(X[1::2], y[1::2]) - 0.015
    assert np.corrcoef(ours.feature_importances_, theirs.feature_importances_)[0, 1] > 0.95


@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"min_samples_split": 0.2},
        {"min_samples_leaf": 0.08},
        {"min_weight_fraction_leaf": 0.1},
        {"min_impurity_decrease": 0.012},
        {"criterion": "entropy", "min_impurity_decrease": 0.03, "class_weight": "balanced"},
        {"max_depth": 3, "class_weight": {0: 3}},
    ],
    ids=str,
)
def test_a_tree_without_randomness_is_scikit_learns(limit):
    random = np.random.default_rng(0)
    X, weights = random.integers(50, size=(300, 4)), random.random(300)
    y = (X[:, 0] + X[:, 1] + random.normal(0, 15, 300)) // 30 % 3
    ours, theirs = (
        kind(1, bootstrap=False, max_features=None, **limit).fit(X, y, weights)
        for kind in (RandomForestClassifier, ensemble.RandomForestClassifier)
    )
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-6)
    assert ours.feature_importances_ == pytest.approx(theirs.feature_importances_, abs=1e-5)


@both
def test_tables_of_any_library_give_one_model_in_any_column_order(Forest, weather):
    X, y = weather
    forest = Forest(20, random_state=0).fit(X, y)
    expected = forest.predict_proba(X)
    assert forest.feature_names_in_.tolist() == ["heat", "wind", "noise"]
    for table in (pa.table(X), pl.from_pandas(X), X.astype({"wind": "category"}), X.to_numpy()):
        assert np.array_equal(Forest(20, random_state=0).fit(table, y).predict_proba(table), expected)
    assert np.array_equal(forest.predict_proba(X[["noise", "heat", "wind"]].assign(extra=1)), expected)
    with pytest.raises(InputError, match="'wind'"):
        forest.predict(X.drop(columns="wind"))


def test_gaps_and_categories_are_learned_from(weather):
    forest = RandomForestClassifier(random_state=0).fit(*weather)
    rows = pd.DataFrame({"heat": [None, 30, None, 10], "wind": ["S", "S", "E", "NNW"], "noise": 0})
    assert forest.predict(rows)[:3].tolist() == ["wet", "dry", "dry"]
    assert forest.feature_importances_.argmin() == 2


@pytest.mark.parametrize("named", [[1], ["zip"], [False, True]])
def test_numbers_may_be_named_as_categories(named):
    X = pd.DataFrame({"flat": 0, "zip": np.arange(200) % 20})
    stump = RandomForestClassifier(1, max_depth=1, bootstrap=False, categorical_features=named)
    assert stump.fit(X, X.zip % 2).score(X, X.zip % 2) == 1


def test_of_very_many_categories_the_commonest_are_told_apart():
    names = [f"once {row}" for row in range(1000)] + ["good", "bad"] * 50
    y = [0] * 1000 + [1, 2] * 50
    forest = RandomForestClassifier(10, random_state=0).fit(pd.DataFrame({"name": names}), y)
    assert forest.predict(pd.DataFrame({"name": ["good", "bad", "once 999", "new"]})).tolist() == [1, 2, 0, 0]


@both
def test_input_types_and_threads_do_not_change_the_model(Forest):
    random = np.random.default_rng(0)
    X = random.random((9000, 6)) < 0.5
    y = (X[:, 0] ^ X[:, 1]) | (random.random(9000) < 0.1)
    expected = Forest(12, random_state=0).fit(X.astype(float), y).predict_proba(X.astype(float))
    for same in (X, X.astype(np.int64), np.asfortranarray(X, np.float32)):
        assert np.array_equal(Forest(12, random_state=0, n_jobs=2).fit(same, y).predict_proba(same), expected)
    assert not np.array_equal(Forest(12, random_state=1, max_depth=2).fit(X, y).predict_proba(X), expected)


def test_a_sparse_matrix_too_large_to_be_dense():
    rows = np.arange(20_000)
    places = np.tile(rows, 2), np.append(rows % 2, 10 + rows * 40)
    X = sparse.coo_array((np.ones(40_000), places), (20_000, 10**6))
    assert RandomForestClassifier(1, max_features=None).fit(X, rows % 2).score(X, rows % 2) == 1


@both
@pytest.mark.parametrize(
    ("X", "y"),
    [([[1, 2]] * 4, [0, 1, 1, 1]), ([[1], [2]], ["a", "a"]), ([[np.nan]] * 2, [0, 1]), ([[1]], [5])],
)
def test_degenerate_rows_give_the_prior(Forest, X, y):
    forest = Forest(3, bootstrap=False).fit(X, y)
    assert forest.predict_proba(X)[0] == pytest.approx(np.unique(y, return_counts=True)[1] / len(y))
    assert not forest.feature_importances_.any()
    assert forest.predict(np.empty((0, len(X[0])))).shape == (0,)


@both
@pytest.mark.parametrize("criterion", ["gini", "entropy", "gain_ratio"])
def test_a_class_of_one_row(Forest, criterion):
    X, y = np.arange(30)[:, None], ["a"] * 15 + ["b"] * 14 + ["lone"]
    forest = Forest(criterion=criterion, class_weight="balanced", random_state=0).fit(X, y)
    assert forest.predict(X).tolist() == y


def test_rows_never_out_of_bag_get_the_prior():
    with pytest.warns(UserWarning, match="never out of bag"):
        forest = RandomForestClassifier(2, oob_score=True, random_state=0)
        forest.fit(np.arange(20)[:, None], np.arange(20) < 5)
    assert forest.oob_decision_function_.sum(axis=1) == pytest.approx(1)
    assert [0.75, 0.25] in forest.oob_decision_function_.tolist()


def test_out_of_bag_scores_and_weighted_votes(weather):
    X, y = weather
    forest = RandomForestClassifier(30, voting="oob", oob_score=balanced_accuracy_score, random_state=0).fit(
        X, y
    )
    said = forest.classes_[forest.oob_decision_function_.argmax(axis=1)]
    assert forest.oob_score_ == balanced_accuracy_score(y, said) > 0.95
    rows = forest._read(X)
    votes = [forest._trees.take([tree], [1]).votes(rows) for tree in range(30)]
    assert forest.predict_proba(X) == pytest.approx(
        np.average(votes, axis=0, weights=forest.oob_tree_scores_)
    )
    forest.set_params(voting="uniform", oob_score=False).fit(np.eye(2), [0, 1])
    assert not hasattr(forest, "oob_score_") and not hasattr(forest, "feature_names_in_")


def test_apply_names_leaves(weather):
    X, y = weather
    leaves = RandomForestClassifier(3, bootstrap=False).fit(X, y).apply(X)
    assert leaves.shape == (400, 3)
    assert pd.Series(y).groupby(leaves[:, 2]).nunique().max() == 1


def test_pipelines_searches_and_pickles(weather):
    X, y = weather
    assert cross_val_score(RandomForestClassifier(20, random_state=0), X, y, scoring="roc_auc").min() > 0.95
    pipeline = make_pipeline(StandardScaler(), ExtraTreesClassifier(10, random_state=0))
    grid = {"extratreesclassifier__max_depth": [1, None]}
    search = GridSearchCV(pipeline, grid).fit(*load_digits(return_X_y=True))
    assert search.best_params_ == {"extratreesclassifier__max_depth": None}
    row = np.ones((1, 64))
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict_proba(row), search.predict_proba(row))


@pytest.mark.parametrize(
    ("options", "fit", "message"),
    [
        ({"criterion": "ginni"}, {}, "criterion must be 'gini'"),
        ({"max_features": 0}, {}, "max_features must be"),
        ({"n_estimators": 2.5}, {}, "n_estimators must be"),
        ({"bootstrap": False, "oob_score": True}, {}, "needs bootstrap"),
        ({"class_weight": {"1": 2}}, {}, "class_weight names '1'"),
        ({"class_weight": {0: -1}}, {}, "class weights must be"),
        ({"categorical_features": ["zip"]}, {}, "not columns of X: 'zip'"),
        ({}, {"X": [[1], [np.inf]]}, "row 1 .* column 0 holds infinity"),
        ({}, {"X": sparse.csr_array([[1], [np.inf]])}, "infinity"),
        ({}, {"y": [0, None]}, "row 1 .* has no label"),
        ({}, {"y": [0.5, 1.5]}, "continuous"),
        ({}, {"y": [0, "a"]}, "cannot be put in order"),
        ({}, {"y": [0]}, "2 rows, but y has 1"),
        ({}, {"sample_weight": [1, -1]}, "not negative"),
    ],
)
def test_mistakes_are_named(options, fit, message):
    with pytest.raises(InputError, match=message):
        RandomForestClassifier(**options).fit(**{"X": [[1], [2]], "y": [0, 1]} | fit)
