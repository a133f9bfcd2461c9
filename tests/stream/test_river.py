import numpy as np
import pytest
from river import checks, compose, datasets, ensemble, evaluate, metrics, multiclass, preprocessing

from streamtree import (
    HoeffdingForestClassifier,
    HoeffdingForestRegressor,
    HoeffdingTreeClassifier,
    HoeffdingTreeRegressor,
)
from streamtree._errors import InputError
from streamtree.data import SEA


def test_passes_rivers_checks(kind):
    checks.check_estimator(kind())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tree: tree,
        lambda tree: compose.Discard("https") | preprocessing.StandardScaler() | tree,
        lambda tree: ensemble.BaggingClassifier(tree, n_models=3, seed=0),
        lambda tree: ensemble.ADWINBaggingClassifier(tree, n_models=3, seed=0),
        lambda tree: ensemble.AdaBoostClassifier(tree, n_models=3, seed=0),
        lambda tree: ensemble.SRPClassifier(tree, n_models=3, seed=0),
        multiclass.OneVsRestClassifier,
    ],
    ids=["alone", "pipeline", "bagging", "adwin", "boosting", "patches", "one-vs-rest"],
)
def test_learns_inside_rivers_wrappers(kind, wrap):
    score = evaluate.progressive_val_score(datasets.Phishing().take(600), wrap(kind()), metrics.Accuracy())
    assert score.get() > 0.8


def test_progressive_val_score_agrees_with_prequential(kind):
    stream = SEA(rows=4000, drift="abrupt")
    X, y = stream.arrays()
    score = evaluate.progressive_val_score(stream, kind(tau=0.2), metrics.Accuracy())
    assert score.get() == pytest.approx((kind(tau=0.2).prequential(X, y)[1:] == y[1:]).mean())


def test_a_clone_has_the_arguments_and_no_rows(kind):
    tree = kind(max_depth=3, nominal_attributes=["a"])
    tree.learn_one({"a": 1}, "x")
    twin = tree.clone()
    assert (twin.max_depth, twin.nominal_attributes, twin.classes) == (3, ["a"], [])
    assert twin.predict_one({"a": 1}) is None
    assert twin.predict_proba_one({"a": 1}) == {}


@pytest.mark.parametrize(
    "make",
    [HoeffdingTreeClassifier, HoeffdingTreeRegressor, HoeffdingForestClassifier, HoeffdingForestRegressor],
)
def test_a_clone_with_attributes_keeps_the_rows_and_follows_its_new_arguments(make):
    X = np.random.default_rng(0).random((3000, 2))
    y = ((X[:, 0] > 0.3) & (X[:, 1] > 0.4)) * 1.0
    model = make(tau=0.3)
    model.learn_many(X[:40], y[:40])
    twin = model.clone({"max_depth": 1}, include_attributes=True)
    np.testing.assert_array_equal(twin.predict_many(X), model.predict_many(X))
    for each in model, twin:
        each.learn_many(X, y)
    n_trees = getattr(model, "n_models", 1)
    assert (twin.max_depth, model.max_depth) == (1, None)
    assert n_trees < twin.n_leaves <= 2 * n_trees < model.n_leaves
    with pytest.raises(InputError, match="leaf_prediction cannot change"):
        model.clone({"leaf_prediction": "linear"}, include_attributes=True)


def test_class_weights_can_change_in_a_tree_that_has_learned():
    X = np.zeros((100, 1))
    tree = HoeffdingTreeClassifier()
    tree.learn_many(X, np.arange(100) % 10 == 0)
    for class_weight, share in ("balanced", 0.5), ({True: 81}, 0.9), (None, 0.1):
        tree.mutate({"class_weight": class_weight})
        assert tree.predict_proba_one({0: 0.0})[True] == pytest.approx(share, abs=0.05)


def test_mutate_reaches_the_tree(kind):
    tree, (X, y) = kind(max_depth=0, tau=0.2), SEA(rows=2000).arrays()
    tree.learn_many(X, y)
    assert tree.n_leaves == 1
    tree.mutate({"max_depth": 1})
    tree.learn_many(X, y)
    assert tree.n_leaves == 2
    with pytest.raises(InputError, match="leaf_prediction cannot change"):
        tree.leaf_prediction = "mc"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("split_criterion", "hellinger"), ("leaf_prediction", "NB"), ("grace_period", 0), ("delta", 1)),
        *(("tau", "0.1"), ("max_depth", -1), ("max_size", 0), ("nominal_attributes", "a"), ("seed", 0.5)),
        ("binary_split", False),
    ],
)
def test_a_bad_argument_is_named(kind, name, value):
    with pytest.raises(InputError, match=name):
        kind(**{name: value})
