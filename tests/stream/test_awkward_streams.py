"""Inputs of the kinds that have broken other Hoeffding trees."""

import math
import pickle

import numpy as np
import pytest

from streamtree import HoeffdingTreeClassifier, load, save
from streamtree._errors import InputError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_many_small_batches_give_the_tree_of_one(kind, rng):
    X = rng.random((7000, 1))
    y, whole, parts = X[:, 0] > 0.5, kind(), kind()
    whole.learn_many(X, y)
    for start in range(0, 7000, 7):
        parts.learn_many(X[start : start + 7], y[start : start + 7])
    assert parts.to_rules() == whole.to_rules()
    assert whole.to_rules().startswith("0 <= 0.5")


@pytest.mark.parametrize("leaves", ["mc", "nb", "nba"])
def test_a_pure_leaf_names_every_label(kind, rng, leaves):
    X, tree = rng.random((2000, 1)), kind(leaf_prediction=leaves)
    tree.learn_many(X, 2 * (X[:, 0] > 0.5))
    assert tree.predict_proba_one({0: 0.1}) == {0: 1.0, 2: 0.0}


@pytest.mark.kernels
def test_a_new_category_is_predicted_explained_and_learned(kind):
    tree = kind(nominal_attributes=["code"])
    for at in range(500):
        tree.learn_one({"code": (-3, 15)[at % 2]}, at % 2)
    assert tree.n_leaves == 2
    assert tree.predict_one({"code": 50}) in (0, 1)
    assert tree.debug_one({"code": 50}).startswith("code != ")
    for _ in range(500):
        tree.learn_one({"code": 50}, "new")
    assert [tree.predict_one({"code": code}) for code in (-3, 15, 50)] == [0, 1, "new"]


@pytest.mark.kernels
def test_an_absent_feature_is_a_missing_one(kind, rng, row_by_row):
    values, rows = rng.random((1500, 2)), []
    for at, (early, late) in enumerate(values.tolist()):
        rows.append(
            {"early": early} if at < 500 else {"early": early, "late": late} if at < 1000 else {"late": late}
        )
    labels = (values[np.arange(1500), (np.arange(1500) >= 750).astype(int)] > 0.5).tolist()
    expected = row_by_row(kind(), rows, labels)
    assert expected[-100:] != [expected[-1]] * 100
    for gap in None, math.nan:
        assert row_by_row(kind(), [{"early": gap, "late": gap} | x for x in rows], labels) == expected


def test_being_missing_can_decide(rng):
    X, tree = rng.random((1000, 1)), HoeffdingTreeClassifier()
    X[::2] = np.nan
    tree.learn_many(X, np.arange(1000) % 2)
    assert [tree.predict_one(x) for x in ({}, {0: 0.5})] == [0, 1]


def test_a_long_constant_column_is_split_on_once_it_decides(kind, rng):
    X, y = rng.random((40_000, 2)), rng.random(40_000) > 0.5
    X[:20_000, 1], y[20_000:] = 0.25, X[20_000:, 1] > 0.6
    tree = kind()
    assert (tree.prequential(X, y)[-2000:] == y[-2000:]).mean() > 0.97
    assert tree.feature_importances[1] > 0.9


@pytest.mark.kernels
@pytest.mark.parametrize("wild", [1e9, -1.7e308, 5e-324])
def test_a_wild_reading_costs_no_resolution(rng, wild):
    X, tree = rng.normal(20, 1, (3000, 1)), HoeffdingTreeClassifier(max_depth=1)
    X[5] = wild
    tree.learn_many(X, X[:, 0] > 20.5)
    assert tree._tree.split_at(0).threshold == pytest.approx(20.5, abs=0.13)
    assert sum(tree.predict_proba_one({0: wild}).values()) == pytest.approx(1)


def test_infinity_is_refused_by_row_and_column(kind):
    with pytest.raises(InputError, match=r"row 2 .*column 'temp' holds infinity"):
        kind().learn_many({"temp": [20.0, 21.0, math.inf]}, [0, 1, 0])
    with pytest.raises(InputError, match="'temp' holds infinity"):
        kind().learn_one({"temp": -math.inf}, 0)


def test_an_endless_column_of_ids_takes_bounded_memory():
    tree = HoeffdingTreeClassifier()
    for at in range(3000):
        tree.learn_one({"id": f"row {at}", "x": at % 2}, at % 2)
    assert len(tree._model.features.categories[0]) == 1024
    assert tree.feature_importances == {"id": 0.0, "x": 1.0}


def test_a_tree_1500_levels_deep_saves_pickles_and_prints(tmp_path):
    # Each pair of rows lies beyond the last, so it parts the newest leaf.
    X = np.arange(3000.0)[:, None]
    tree = HoeffdingTreeClassifier(grace_period=2, tau=10)
    tree.learn_many(X, np.arange(3000) % 2)
    assert tree.height == 1501
    save(tree, tmp_path / "deep.model")
    for twin in load(tmp_path / "deep.model"), pickle.loads(pickle.dumps(tree)):
        assert twin.to_rules() == tree.to_rules()
    assert tree.to_graphviz().count("->") == 3000
    assert len(tree.debug_one({0: 5000.0}).splitlines()) == 1501
