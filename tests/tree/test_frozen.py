"""The frozen form says all that a model does: a plain reading of it predicts as the model predicts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import streamtree
from streamtree import HoeffdingAdaptiveTreeClassifier, HoeffdingTreeClassifier
from streamtree._errors import InputError
from streamtree.forest import RandomForestClassifier
from streamtree.forest.engine.trees import Trees
from streamtree.tree.conditions import NumericSplit
from streamtree.tree.frozen import ROOT, ModelKind, freeze
from streamtree.tree.leaves import ClassSharesLeaf, LinearLeaf, NaiveBayesLeaf
from streamtree.tree.rules import to_rules

KEPT = Path(__file__).parents[1] / "store" / "models"


def weather(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    heat, damp = rng.normal(size=(2, n_rows))
    wind = rng.choice(list("NESWX"), n_rows)
    score = heat + damp * np.isin(wind, ["N", "S"]) + 0.3 * rng.normal(size=n_rows)
    X = pd.DataFrame({"heat": heat, "wind": wind, "damp": damp})
    return X.mask(rng.random(X.shape) < 0.05), np.digitize(score, [-0.5, 0.5])


def strange_weather():
    X, _ = weather(200, seed=1)
    X.loc[:10, "wind"] = "never met"
    X.loc[5:15, "heat"] = 1e6
    return X


def encode(row, schema):
    for name, known in zip(schema.features, schema.categories, strict=True):
        if pd.isna(row[name]):
            yield np.nan
        elif known is None:
            yield row[name]
        else:
            yield known.index(row[name]) if row[name] in known else -1


def descend(tree, node, row):
    yield node
    while not tree.is_leaf(node):
        split = tree.split(node)
        value = float(tree.dtype(row[split.feature]))
        if np.isnan(value):
            goes_left = split.missing_left
        else:
            goes_left = value <= split.threshold if isinstance(split, NumericSplit) else value in split.codes
        left, right = tree.children(node)
        yield (node := left if goes_left else right)


def leaf_of(tree, row):
    path = list(descend(tree, ROOT, row))
    if (overruled := tree.overruled_at(path)) is not None:
        path = list(descend(tree, tree.alternatives[overruled].root, row))
    return tree.leaf(path[-1])


def shares_at(leaf, row):
    if isinstance(leaf, ClassSharesLeaf):
        return leaf.class_weights / leaf.class_weights.sum()
    scores = linear_scores(leaf, row) if isinstance(leaf, LinearLeaf) else bayes_scores(leaf, row)
    return softmax(np.where(leaf.class_weights > 0, scores, -np.inf))


def linear_scores(leaf, row):
    scores = leaf.intercepts + bayes_scores(leaf.rest, row)
    for feature, value in enumerate(row):
        if leaf.wild_lows[feature] <= value <= leaf.wild_highs[feature]:
            scores += leaf.slopes[:, feature] * np.clip(value, leaf.lows[feature], leaf.highs[feature])
        else:
            scores += leaf.gap_terms[:, feature]
    return scores


def bayes_scores(leaf, row):
    log_likelihood = np.zeros(len(leaf.class_weights))
    for feature, (value, logs) in enumerate(zip(row, leaf.category_logs, strict=True)):
        if logs is None and not np.isnan(value):
            penalty = leaf.half_precisions[:, feature] * (value - leaf.centres[:, feature]) ** 2
            log_likelihood -= leaf.log_scales[:, feature] + np.minimum(penalty, leaf.max_penalty)
        elif logs is not None and 0 <= value < len(logs):
            log_likelihood += logs[int(value)]
    return leaf.log_priors + leaf.power * log_likelihood


def predict(frozen, X):
    trees = [frozen.tree(index) for index in range(frozen.n_trees)]
    rows = [list(encode(row, frozen.schema)) for row in X.to_dict("records")]
    votes = [[shares_at(leaf_of(tree, row), row) for row in rows] for tree in trees]
    return np.average(votes, axis=0, weights=frozen.vote_weights)


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({"leaf_prediction": "mc"}, {ClassSharesLeaf}),
        ({"leaf_prediction": "nb"}, {NaiveBayesLeaf}),
        ({"leaf_prediction": "nb", "nb_threshold": 80}, {ClassSharesLeaf, NaiveBayesLeaf}),
        ({"leaf_prediction": "nba"}, {NaiveBayesLeaf}),
        ({"leaf_prediction": "linear"}, {LinearLeaf}),
        ({"class_weight": {0: 3}}, {LinearLeaf, NaiveBayesLeaf}),
    ],
)
def test_a_frozen_hoeffding_tree_predicts_as_the_tree_did_when_it_was_frozen(settings, kinds):
    model = HoeffdingTreeClassifier(grace_period=50, tau=0.3, **settings)
    model.learn_many(*weather(4000))
    X = strange_weather()
    expected = model.predict_proba_many(X).to_numpy()
    rules = model.to_rules()
    frozen = freeze(model)
    model.learn_many(*weather(4000, seed=2))

    tree = frozen.tree()
    assert kinds <= {type(tree.leaf(node)) for node, _, _ in tree.walk() if tree.is_leaf(node)}
    assert "wind" in rules and to_rules(tree) == rules != model.to_rules()
    np.testing.assert_allclose(predict(frozen, X), expected, atol=1e-9)


def test_a_frozen_adaptive_tree_lets_a_leading_alternative_answer():
    model = HoeffdingAdaptiveTreeClassifier(grace_period=50, tau=0.3)
    model.learn_many(*weather(4000))
    drifted, y = weather(1000, seed=2)
    X = strange_weather()[:40]
    n_overruled = 0
    for start in range(0, 1000, 20):
        model.learn_many(drifted[start : start + 20], 2 - y[start : start + 20])
        frozen = freeze(model)
        n_overruled += bool(frozen.tree().alternatives)
        np.testing.assert_allclose(predict(frozen, X), model.predict_proba_many(X), atol=1e-9)
    assert n_overruled


def test_a_frozen_forest_predicts_as_the_forest_does():
    forest = RandomForestClassifier(20, min_samples_leaf=5, voting="oob", random_state=0).fit(*weather(300))
    frozen = freeze(forest)
    assert len(set(frozen.vote_weights)) > 1
    X = strange_weather()
    np.testing.assert_allclose(predict(frozen, X), forest.predict_proba(X), atol=1e-6)


def test_one_tree_of_a_forest_is_frozen_without_the_others(monkeypatch):
    forest = RandomForestClassifier(12, random_state=0).fit(*weather(100))
    take = Trees.take
    taken = []
    monkeypatch.setattr(Trees, "take", lambda self, at, weights: taken.extend(at) or take(self, at, weights))
    freeze(forest).tree(7)
    assert taken == [7]


def test_kept_models_of_every_kind_have_a_frozen_form():
    models = [streamtree.load(path) for path in sorted(KEPT.glob("*.model"))]
    forms = [freeze(model) for model in models if type(model).__name__.endswith("Classifier")]
    assert {frozen.kind for frozen in forms} == set(ModelKind)
    for frozen in forms:
        assert to_rules(frozen.tree(frozen.n_trees - 1))
        with pytest.raises(InputError, match="there is no tree"):
            frozen.tree(frozen.n_trees)
