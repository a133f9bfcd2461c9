import pickle

import numpy as np
import pandas as pd
import pytest
from river import checks

from streamtree import HoeffdingTreeClassifier, HoeffdingTreeRegressor, load, save
from streamtree._errors import InputError
from streamtree.data import Friedman
from streamtree.stream.growth.splits.variance_search import search_variance_splits
from streamtree.stream.leaves.layout import starts_of, statistics_of
from streamtree.stream.leaves.numbers.regression import SQUARES
from streamtree.tree.leaves import MeanLeaf

pytestmark = pytest.mark.kernels


def plane(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, X @ [3.0, -2.0, 0.0] + 20 + rng.normal(0, 0.5, n_rows)


def mixed(n_rows, seed=0):
    """Friedman's rows with a category that matters, gaps, and a change of concept."""
    X, y = Friedman(rows=n_rows, seed=seed, drift="abrupt").arrays()
    rng = np.random.default_rng(seed)
    site = rng.integers(4, size=n_rows)
    X[rng.random(X.shape) < 0.02] = np.nan
    frame = pd.DataFrame(X, columns=list("abcdefghij")).assign(site=np.array(list("NESW"))[site])
    return frame, y + 3.0 * site


def late_error(tree, X, y, truth=None):
    return np.abs(tree.prequential(X, y) - (y if truth is None else truth))[len(y) // 2 :].mean()


@pytest.mark.parametrize("adaptive", [False, True])
def test_passes_rivers_checks(adaptive):
    checks.check_estimator(HoeffdingTreeRegressor(adaptive=adaptive))


def test_one_leaf_is_least_squares_and_a_mean_leaf_the_mean():
    X, y = plane(4000)
    linear = HoeffdingTreeRegressor(max_depth=0)
    mean = HoeffdingTreeRegressor(max_depth=0, leaf_prediction="mean")
    for tree in linear, mean:
        tree.learn_many(X, y)
    linear.merge(linear.fork())  # which refits it to all the rows
    with_ones = np.column_stack([X, np.ones(len(X))])
    fitted = with_ones @ np.linalg.lstsq(with_ones, y)[0]
    np.testing.assert_allclose(linear.predict_many(X), fitted.clip(y.min(), y.max()), atol=0.01)
    assert mean.predict_one({}) == pytest.approx(y.mean())


@pytest.mark.parametrize("leaves", ["mean", "linear"])
def test_the_search_agrees_with_fitting_each_cut(leaves):
    rng = np.random.default_rng(1)
    X = rng.integers(8, size=(600, 3)).astype(float)
    model = HoeffdingTreeRegressor(max_depth=0, leaf_prediction=leaves)
    y = np.abs(X[:, 0] - 3) + X[:, 1] + rng.normal(size=600)
    # The first five rows only settle the leaf.
    residuals = (y - model.prequential(X, y)) * (np.arange(600) >= 5)

    def squares(x, r):
        degree = int(leaves == "linear" and np.ptp(x) > 0)
        return ((r - np.polyval(np.polyfit(x, r, degree), x)) ** 2).sum()

    tree = model._tree
    search_variance_splits(tree.search, tree.statistics[0])
    assert tree.statistics[0, starts_of(tree.layout).hits + SQUARES] == pytest.approx(residuals @ residuals)
    for x, gain in zip(X.T, tree.search.gains, strict=True):
        least = min(
            squares(x[x <= cut], residuals[x <= cut]) + squares(x[x > cut], residuals[x > cut])
            for cut in range(7)
        )
        assert gain == pytest.approx((squares(x, residuals) - least) / (600 * residuals.var()))


def test_it_cuts_at_a_bend_and_not_along_a_trend():
    X = np.random.default_rng(0).random((3000, 2))
    tree = HoeffdingTreeRegressor(max_depth=1)
    tree.learn_many(X, 30 * X[:, 0] + 20 * np.abs(X[:, 1] - 0.5))
    split, *_ = tree._tree.structure()
    assert split.feature == 1
    assert split.threshold == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("adaptive", [False, True])
def test_rows_batches_and_files_give_one_tree(adaptive, tmp_path):
    X, y = mixed(4000)
    in_bulk = HoeffdingTreeRegressor(adaptive=adaptive)
    expected = in_bulk.prequential(X, y)
    tree = HoeffdingTreeRegressor(adaptive=adaptive)
    found = list(tree.prequential(X[:1500], y[:1500]))
    save(tree, tmp_path / "tree.model")
    tree = pickle.loads(pickle.dumps(load(tmp_path / "tree.model")))
    for x, target in zip(X[1500:].to_dict("records"), y[1500:], strict=True):
        found.append(tree.predict_one(x))
        tree.learn_one(x, target)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert tree.n_leaves == in_bulk.n_leaves > 2
    pd.testing.assert_frame_equal(tree.predict_interval_many(X), in_bulk.predict_interval_many(X))


def test_units_and_offsets_do_not_matter():
    X, y = Friedman(rows=6000).arrays()
    plain = late_error(HoeffdingTreeRegressor(), X, y)
    moved = late_error(HoeffdingTreeRegressor(), (X + 1e3) * np.logspace(-9, 9, 10), 1e-3 * y + 1e6)
    assert plain < 1.4
    assert 1e3 * moved == pytest.approx(plain, rel=0.15)


@pytest.mark.parametrize("first", [0, 3, 12, 500])
@pytest.mark.parametrize("wild", [-9999.0, 1e30])
@pytest.mark.parametrize("column", ["feature", "target"])
def test_wild_readings_do_little_harm(first, wild, column):
    X, truth = plane(3000)
    y = truth.copy()
    (X[:, 0] if column == "feature" else y)[first::100] = wild
    assert late_error(HoeffdingTreeRegressor(), X, y, truth) < 0.55


def test_a_rare_large_target_that_can_be_told_is_learned():
    X, y = plane(12_000)
    tree = HoeffdingTreeRegressor()
    tree.learn_many(X, y + 1000 * (X[:, 2] > 2))
    assert tree.predict_many([[0, 0, 2.6], [0, 0, 0]]) == pytest.approx([1020, 20], rel=0.1)


def test_a_constant_target_needs_no_split():
    X, _ = plane(8000)
    tree = HoeffdingTreeRegressor()
    assert tree.prequential(X, np.full(8000, 0.1))[1:] == pytest.approx(0.1)
    assert tree.n_leaves == 1


def test_the_adaptive_tree_follows_a_drift_and_tells_of_it():
    X, y = Friedman(rows=12_000, drift="abrupt").arrays()
    tree = HoeffdingTreeRegressor(adaptive=True)
    assert late_error(tree, X, y) < 0.7 * late_error(HoeffdingTreeRegressor(), X, y)
    assert any(6000 < row < 7000 for row in tree.drifts)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_their_share_under_heavy_tails(coverage):
    rng = np.random.default_rng(0)
    X = rng.random((12_000, 2))
    y = 10 * (X[:, 0] > 0.5) + rng.standard_t(3, len(X)) * np.where(X[:, 0] > 0.5, 3, 0.3)
    tree = HoeffdingTreeRegressor()
    assert tree.predict_interval_one({0: 1.0}) == (-np.inf, np.inf)
    tree.learn_many(X[:6000], y[:6000])
    lower, upper = tree.predict_interval_many(X[6000:], coverage).T
    assert ((lower <= y[6000:]) & (y[6000:] <= upper)).mean() == pytest.approx(coverage, abs=0.035)
    noisy = X[6000:, 0] > 0.5
    assert (upper - lower)[noisy].mean() > 3 * (upper - lower)[~noisy].mean()


def test_forks_merge_alike_in_any_order():
    X, y = mixed(4000)
    origin = HoeffdingTreeRegressor()
    origin.learn_many(X[:1500], y[:1500])
    forks = [origin.fork(), origin.fork()]
    forks[0].learn_many(X[2000:3000], y[2000:3000])
    forks[1].learn_many(X[3000:], y[3000:])
    one, other = (pickle.loads(pickle.dumps(origin)).merge(a).merge(b) for a, b in (forks, forks[::-1]))
    np.testing.assert_allclose(one.predict_many(X), other.predict_many(X), rtol=1e-7)
    assert (one.predict_many(X) - y)[2000:].abs().mean() < (origin.predict_many(X) - y)[2000:].abs().mean()

    def rows(model):
        return statistics_of(model._tree.layout, model._tree.statistics.T).class_weights[0].sum()

    assert rows(one) == rows(origin) + 2000
    with pytest.raises(InputError, match="a classifier and a regressor"):
        origin.merge(HoeffdingTreeClassifier())


def test_the_memory_limit_holds_when_features_come_later():
    X, y = Friedman(rows=8000).arrays()
    tree = HoeffdingTreeRegressor(max_size=0.15)
    tree.learn_many(X, y)
    before = tree.n_leaves
    tree.learn_one({f"new {at}": 1.0 for at in range(5)}, 14.0)
    assert 1 < tree.n_leaves < before
    assert tree._tree.statistics.nbytes + 2 * tree._tree.predictors.nbytes < 0.15 * 2**20
    assert np.abs(tree.predict_many(pd.DataFrame(X)) - y).mean() < 2.2


@pytest.mark.parametrize("leaves", ["mean", "auto"])
def test_the_frozen_form_predicts_as_the_tree_does(leaves):
    X, y = mixed(6000)
    X.loc[::50, "d"] = -9999.0
    model = HoeffdingTreeRegressor(leaf_prediction=leaves)
    model.learn_many(X, y)
    tree = model._freeze().tree()

    def predict(row):
        leaf = tree.leaf(tree.path(row)[-1])
        if isinstance(leaf, MeanLeaf):
            return leaf.mean
        is_tame = (leaf.wild_lows <= row) & (row <= leaf.wild_highs)
        total = np.where(is_tame, leaf.slopes * row.clip(leaf.lows, leaf.highs), leaf.gap_terms).sum()
        return np.clip(
            leaf.intercept + total + leaf.category_effects[-1][int(row[-1])], leaf.least, leaf.most
        )

    np.testing.assert_allclose(list(map(predict, model._model.encode(X[:300]))), model.predict_many(X[:300]))
    assert "(error " in model.to_rules()
    assert model.debug_one({"a": 0.5}).endswith(f"{model.predict_one({'a': 0.5}):.6g}")


@pytest.mark.parametrize("target", [None, np.nan, np.inf, "warm", 1e200])
def test_a_bad_target_is_refused_and_nothing_is_learned(target):
    tree = HoeffdingTreeRegressor()
    with pytest.raises(InputError):
        tree.learn_one({"a": 1.0}, target)
    with pytest.raises(InputError):
        tree.learn_many([[1.0], [2.0]], [3.0, target])
    assert tree.to_rules() == "no rows yet"
