"""Fill values and spikes should cost about what gaps do, and predictions should stay near the labels."""

import numpy as np
import pandas as pd
import pytest

from streamtree import HoeffdingForestRegressor, HoeffdingTreeClassifier, HoeffdingTreeRegressor
from streamtree.sim import simulate
from streamtree.stream.leaves.counting.ranges import usual_range_of

# What stands in the spoiled cells of features with a mean of 20 and a standard deviation of 3.
WILD = {
    "fill": lambda rng, shape: 65535.0,
    "near fill": lambda rng, shape: -25.0,
    "spikes": lambda rng, shape: rng.choice([-1, 1], shape) * rng.uniform(200, 30_000, shape),
}


def spoiled(kind, n_rows=8000, share=0.08):
    """Rows with wild cells from the first row on, the same rows with gaps there, and the true sums."""
    rng = np.random.default_rng(1)
    X = rng.normal(20, 3, (n_rows, 3))
    cells = rng.random(X.shape) < share
    cells[0] = True
    return np.where(cells, WILD[kind](rng, X.shape), X), np.where(cells, np.nan, X), X.sum(axis=1) - 60


@pytest.mark.parametrize("kind", WILD)
@pytest.mark.parametrize("leaves", ["mc", "nb", "nba", "linear", "auto"])
def test_wild_readings_cost_a_classifier_what_gaps_do(kind, leaves):
    *both, total = spoiled(kind)
    wild, gaps = (HoeffdingTreeClassifier(leaf_prediction=leaves).prequential(X, total > 0) for X in both)
    assert (wild == (total > 0)).mean() > (gaps == (total > 0)).mean() - 0.02


@pytest.mark.parametrize(("kind", "share"), [*((kind, 0.08) for kind in WILD), ("fill", 0.4)])
@pytest.mark.parametrize("leaves", ["mean", "auto"])
def test_wild_readings_cost_a_regressor_what_gaps_do(kind, share, leaves):
    *both, total = spoiled(kind, share=share)
    total += np.random.default_rng(2).normal(size=len(total))
    wild, gaps = (HoeffdingTreeRegressor(leaf_prediction=leaves).prequential(X, total) - total for X in both)
    assert np.abs(wild).mean() < 1.12 * np.abs(gaps).mean()


@pytest.mark.parametrize("kind", WILD)
def test_wild_readings_cost_the_shared_tree_what_gaps_do(kind):
    wild, gaps, total = spoiled(kind)

    def accuracy(X):
        result = simulate(pd.DataFrame(X).assign(y=total > 0), nodes=10, protocols=["exact"])
        tree, *_ = result.trees["exact"].values()
        return (tree.predict_many(X) == (total > 0)).mean()

    assert accuracy(wild) > accuracy(gaps) - 0.02


def test_a_long_tail_is_not_wild_but_a_fill_value_beside_it_is():
    rain = np.random.default_rng(0).lognormal(size=2000)
    assert usual_range_of(rain).wild_high > rain.max()
    fences = usual_range_of(np.append(rain, [-99.0] * 3000))
    assert -99 < fences.wild_low < 0 < rain.max() < fences.wild_high


def test_a_feature_that_has_moved_for_good_is_learned_again():
    X = np.random.default_rng(0).normal(size=(6000, 2))
    y = X[:, 0] > 0
    X[500:, 0] += 10_000
    predicted = HoeffdingTreeClassifier().prequential(X, y)
    assert (predicted == y)[-1000:].mean() > 0.95


def washed_dust(n_rows=6000):
    """Showers are rare and wash dust out, to no less than 0. One cloudburst lies far beyond them."""
    rng = np.random.default_rng(3)
    rain = np.where(rng.random(n_rows) < 0.03, rng.exponential(0.4, n_rows), 0)
    wind = rng.normal(size=n_rows)
    dust = np.maximum(0, (80 + 20 * wind) * np.exp(-rain) + rng.normal(0, 8, n_rows))
    return pd.DataFrame({"wind": wind, "rain": rain}), dust, pd.DataFrame({"wind": [0, -2], "rain": [9, 3.5]})


@pytest.mark.parametrize("make", [HoeffdingTreeRegressor, HoeffdingForestRegressor])
@pytest.mark.parametrize(("offset", "sign"), [(0, 1), (0, -1), (500, 1)])
def test_a_prediction_stays_near_the_labels(make, offset, sign):
    X, dust, cloudbursts = washed_dust()
    model = make()
    predicted = [*model.prequential(X, offset + sign * dust)[50:], *model.predict_many(cloudbursts)]
    assert (sign * (np.array(predicted) - offset)).min() >= (-20 if offset else 0)


@pytest.mark.parametrize("protocol", ["exact", "consensus"])
def test_the_shared_tree_predicts_no_sign_that_no_label_had(protocol):
    X, dust, cloudbursts = washed_dust()
    result = simulate(X.assign(dust=dust), regression=True, nodes=6, protocols=[protocol])
    for tree in result.trees[protocol].values():
        assert tree.predict_many(cloudbursts).min() >= 0


def test_a_trend_is_followed_beyond_the_labels():
    days = np.arange(3000.0)[:, None]
    tree = HoeffdingTreeRegressor()
    tree.learn_many(days, 100 + 2 * days[:, 0] + np.random.default_rng(0).normal(size=3000))
    assert tree.predict_one({0: 3600}) == pytest.approx(7300, rel=0.01)


def test_a_small_class_far_from_the_others_is_still_known_as_it_grows():
    rng = np.random.default_rng(0)
    y = (rng.random(1200) < np.repeat([0.1, 0.5], [200, 1000])).astype(int)
    X = rng.normal(size=(1200, 4))
    X[:, 0] += 20 * y
    settings = {"nodes": 4, "period": 100, "tree": {"max_depth": 0, "leaf_prediction": "linear"}}
    periods = simulate((X, y), protocols=["exact"], **settings).periods
    assert min(periods["shared_accuracy"].drop_null().to_pylist()[1:]) > 0.98
