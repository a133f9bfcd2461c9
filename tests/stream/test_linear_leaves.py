"""Linear leaves: their sums and fit against NumPy, and what they promise on awkward rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from streamtree import HoeffdingTreeClassifier, HoeffdingTreeRegressor
from streamtree.data import Hyperplane
from streamtree.stream.leaves.counting.blocks import block_width, blocks_size, each_block, rounded_up
from streamtree.stream.leaves.counting.linear_sums import forget_feature, move_origin
from streamtree.stream.leaves.layout import count_linear, linear_sums_of

pytestmark = pytest.mark.kernels


def stump(X, y, w=None, leaves="linear"):
    tree = HoeffdingTreeClassifier(max_depth=0, leaf_prediction=leaves)
    tree.learn_many(X, y, w)
    return tree


def accuracy(X, y, **arguments):
    return (HoeffdingTreeClassifier(**arguments).prequential(X, y) == y).mean()


def sums_in(tree):
    return linear_sums_of(tree._tree.layout, tree._tree.statistics[0], 0)[1]


def assert_sums_are_of(sums, X, y, w):
    terms = np.hstack([np.nan_to_num(X - sums.origins), np.isnan(X)])
    groups = np.column_stack([np.eye(y.max() + 1)[y], np.ones(len(y))]) * w[:, None]
    np.testing.assert_allclose(sums.weights, groups.sum(axis=0))
    np.testing.assert_allclose(sums.totals, (groups.T @ terms).ravel(), atol=1e-7)
    np.testing.assert_allclose(sums.products, (terms.T * w @ terms)[np.tril_indices(len(terms.T))], atol=1e-7)


def twin_sensors(n_rows, n_features=2, seed=0):
    """Sensors that share a large disturbance. Only the difference of the first two tells the class."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    X = 10 * rng.normal(size=(n_rows, 1)) + 0.2 * rng.normal(size=(n_rows, n_features))
    X[:, 0] += 2 * y
    return X, y


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(3, 87))
def test_merged_sums_are_those_of_all_the_rows(seed, cut):
    rng = np.random.default_rng(seed)
    X = rng.random((90, 3)) + np.array([0, 1e9, -5])
    X[rng.random(X.shape) < 0.2] = np.nan
    X[:cut, 2] = np.nan
    y = np.arange(90) % 3
    w = rng.uniform(0.5, 2, 90)
    # The other tree meets the features in another order, and ours never meets the last.
    ours = stump({"a": X[:cut, 0], "b": X[:cut, 1]}, y[:cut], w[:cut])
    theirs = stump({"c": X[cut:, 2], "b": X[cut:, 1], "a": X[cut:, 0]}, y[cut:], w[cut:])
    sums = sums_in(ours.merge(theirs))
    assert_sums_are_of(sums, X, y, w)

    move_origin(sums, 0, 7.0)
    forget_feature(sums, 1)
    X[:, 1] = np.nan
    assert_sums_are_of(sums, X, y, w)


@pytest.mark.parametrize("n_features", [1, 5, 8, 21, 150])
def test_leaves_hold_the_same_bits_however_rows_are_batched(n_features):
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(600, n_features))
    y = (X[:, 0] > 0) + (X[:, -1] > 0.5).astype(int)
    X[1:][rng.random(X[1:].shape) < 0.02] = np.nan
    w = rng.integers(3, size=len(y)) * rng.random(len(y))
    y[:3], w[:3] = range(3), 1
    whole, single = (HoeffdingTreeClassifier(grace_period=50, tau=0.4) for _ in range(2))
    whole.learn_many(X, y, w)
    single.learn_many(X[:3], y[:3])
    for row in range(3, len(y)):
        single.learn_one(dict(enumerate(X[row].tolist())), y[row], w=w[row])
    assert whole.n_leaves > 2
    np.testing.assert_array_equal(whole._tree.statistics, single._tree.statistics)


def test_the_fit_is_a_shrunk_linear_discriminant():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 3
    X = rng.normal(y[:, None], 1, (120, 4)) @ rng.normal(size=(4, 4))
    tree = stump(X[:60], y[:60]).merge(stump(X[60:], y[60:]))

    centred = X - X.mean(axis=0)
    means = np.array([centred[y == label].mean(axis=0) for label in range(3)])
    scatter = (centred - means[y]).T @ (centred - means[y])
    covariance = (scatter + np.diag(np.diag(scatter) * 2 / 120 + X.var(axis=0))) / 123
    means *= 40 / 41
    slopes = np.linalg.solve(covariance, means.T)
    expected = softmax(centred @ slopes - (means.T * slopes).sum(axis=0) / 2, axis=1)
    np.testing.assert_allclose(tree.predict_proba_many(X), expected, atol=1e-9)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1.7e12, 1), (0, 1e-30), (0, 1e30)])
def test_correlated_sensors_are_read_at_any_offset_and_scale(offset, scale):
    X, y = twin_sensors(2000)
    X = offset + scale * X
    assert accuracy(X, y) > 0.95 > 0.7 > accuracy(X, y, leaf_prediction="nba")


def test_gaps_and_categories_tell_a_linear_leaf_the_class():
    X, y = twin_sensors(2000)
    for rows in {"noise": np.where(y, np.nan, X[:, 1])}, {"noise": X[:, 1], "wind": np.where(y, "N", "S")}:
        assert accuracy(rows, y, leaf_prediction="linear", max_depth=0) > 0.98


def mixed_sensors(n_rows, n_features, seed=0):
    """Readings that mix eight shared disturbances with noise of their own."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, 8)) @ rng.normal(size=(8, n_features)) + rng.normal(
        size=(n_rows, n_features)
    )


@pytest.mark.parametrize("n_features", [65, 145, 300])
@pytest.mark.parametrize("column", [0, -1])
def test_any_column_of_a_wide_row_tells_the_class_or_the_number(n_features, column):
    X = mixed_sensors(3000, n_features)
    targets = X[:, column] - X[:, n_features // 3]
    errors = np.abs(HoeffdingTreeRegressor().prequential(X + 1e6, targets) - targets)
    # Blocks that share the disturbances are slow to agree on which of them should account for those.
    assert errors[-500:].mean() < (0.2 if n_features > 144 else 0.02) * targets.std()
    y = np.arange(len(X)) % 2
    X[:, column] += 5 * y
    assert (HoeffdingTreeClassifier().prequential(X, y) == y)[-500:].mean() > 0.95


@settings(max_examples=5)
@given(st.integers(0, 10**6), st.integers(145, 400))
def test_each_block_has_the_sums_of_its_own_features(seed, n_features):
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((18, n_features)) < 0.1, np.nan, rng.random((18, n_features)) + 1e6)
    y = np.arange(18) % 3
    tree = stump(X[:9], y[:9]).merge(stump(X[9:], y[9:]))._tree
    X = np.pad(X, ((0, 0), (0, count_linear(tree.layout) - n_features)), constant_values=np.nan)
    head, *blocks = each_block(tree.linear_sums_at(0), 3, X.shape[1])
    assert head[1].weights.tolist() == [6, 6, 6, 18]
    assert sum(len(sums.origins) for _, sums in blocks) == X.shape[1]
    for first, sums in blocks:
        assert_sums_are_of(sums, X[:, first : first + len(sums.origins)], y, np.ones(18))


def test_sums_grow_in_step_with_the_width_and_spare_features_move_no_block():
    for n_features in range(145, 20_000, 7):
        assert blocks_size(2, n_features) < 300 * n_features
        assert block_width(n_features) == block_width(rounded_up(n_features))


@pytest.mark.parametrize("kind", [HoeffdingTreeClassifier, HoeffdingTreeRegressor])
def test_a_row_that_grows_wide_keeps_what_was_learned(kind):
    X = np.random.default_rng(0).normal(size=(2400, 200))
    y = X[:, 3] + X[:, 130] > 0 if kind is HoeffdingTreeClassifier else X[:, 3] + X[:, 130]
    columns = {f"x{place}": column for place, column in enumerate(X.T)}
    tree = kind(max_depth=0, leaf_prediction="linear")
    tree.learn_many({name: column[:1600] for name, column in list(columns.items())[:140]}, y[:1600])
    predicted = tree.prequential({name: column[1600:] for name, column in columns.items()}, y[1600:])
    assert np.abs(predicted * 1.0 - y[1600:]).mean() < 0.2


def test_new_classes_in_a_child_overrule_the_model_that_it_inherited():
    rng = np.random.default_rng(0)
    y = np.append(np.arange(3000) % 2, 2 + np.arange(200) % 2)
    X = rng.normal(size=(len(y), 50))
    X[:, 0] += 6 * (y > 0)
    X[:, 1] += 3 * (y == 2) - 3 * (y == 3)
    tree = HoeffdingTreeClassifier(leaf_prediction="linear", grace_period=3000, tau=1, max_depth=1)
    assert (tree.prequential(X, y) == y)[-100:].mean() > 0.85
    assert tree.n_leaves == 2


def test_splits_cost_nothing_where_one_plane_parts_the_classes():
    X, y = Hyperplane(rows=30_000, seed=7).arrays()
    tree = HoeffdingTreeClassifier(tau=0.1)
    assert (tree.prequential(X, y) == y).mean() > accuracy(X, y, max_depth=0) - 0.003
    assert tree.n_leaves > 10


def test_children_start_from_their_parents_model():
    X, y = twin_sensors(1000)
    tree = HoeffdingTreeClassifier(leaf_prediction="linear", grace_period=1000, tau=1)
    tree.learn_many(X, y)
    tree._tree.trunk[:] = 0.0
    assert tree.n_leaves == 2
    assert (tree.predict_many(X) == y).mean() > 0.99


@pytest.mark.parametrize("leaves", ["nb", "nba", "linear", "auto"])
@pytest.mark.parametrize("first_wild_row", [0, 300])
def test_wild_readings_cost_little(leaves, first_wild_row):
    rng = np.random.default_rng(0)
    y = rng.integers(12, size=4000)
    X = rng.normal(rng.normal(0, 1.5, (12, 6))[y])
    spoiled = np.where(rng.random(X.shape) < 0.002, -9999, X)
    spoiled[first_wild_row] = -9999
    assert accuracy(spoiled, y, leaf_prediction=leaves) > accuracy(X, y, leaf_prediction=leaves) - 0.02


@pytest.mark.parametrize("leaves", ["nba", "linear"])
def test_a_class_whose_readings_are_all_wild_is_found(leaves):
    y = np.arange(12_000) % 200 == 199
    X = np.random.default_rng(0).normal(1000 * y[:, None], 1, (len(y), 3))
    predicted = HoeffdingTreeClassifier(leaf_prediction=leaves).prequential(X, y)
    assert predicted[y][-20:].all()
    assert not predicted[~y].any()


@pytest.mark.parametrize("n_features", [100, 200])
def test_columns_of_noise_cost_a_regressor_little(n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, n_features))
    y = X[:, :3].sum(axis=1) + rng.normal(size=1500)
    few, many = (np.abs(HoeffdingTreeRegressor().prequential(Z, y) - y)[300:].mean() for Z in (X[:, :3], X))
    assert many < 1.06 * few
