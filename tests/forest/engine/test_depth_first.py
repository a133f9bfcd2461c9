"""Every node of a grown tree, against a search through all splits of the rows that reach it."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import entropy

from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.growth.histograms import is_scattered
from streamtree.forest.engine.training import Training, TreeSettings
from streamtree.tree.nodes import LEAF, goes_left

pytestmark = pytest.mark.kernels


def make_rows(seed, n_rows, n_classes, n_features=5):
    """Columns with few and many values, mostly zero, signed and with gaps."""
    random = np.random.default_rng(seed)
    shape = n_rows, n_features
    X = random.integers(random.choice([0, 0, -5], n_features), random.choice([2, 6, 200], n_features), shape)
    X = X * (random.random(shape) < random.choice([0.15, 1], n_features))
    X = np.where(random.random(shape) < random.choice([0, 0, 0.2], n_features), np.nan, X)
    return X.astype(np.float32), random.integers(n_classes, size=n_rows), random


def visit(trees, X, rows):
    """(node, its rows, which of them go left or None at a leaf) for the first tree."""
    nodes, waiting = trees.nodes, [(0, rows)]
    while waiting:
        node, rows = waiting.pop()
        if nodes.feature[node] == LEAF:
            yield node, rows, None
            continue
        test = nodes.threshold[node], nodes.rule[node], nodes.category_sets
        left = np.array([goes_left(value, *test) for value in X[rows, nodes.feature[node]]])
        yield node, rows, left
        waiting += [(nodes.child[node], rows[left]), (nodes.child[node] + 1, rows[~left])]


def gain_of(left, y, weights, criterion):
    def cost(side):
        counts = np.bincount(y[side], weights[side])
        gini = 1 - ((counts / counts.sum()) ** 2).sum()
        return counts.sum() * (gini if criterion == "gini" else entropy(counts, base=2))

    return (cost(left | ~left) - cost(left) - cost(~left)) / weights.sum()


def all_splits(column, categorical=False, min_leaf=1):
    missing, values = np.isnan(column), np.unique(column[~np.isnan(column)])
    if categorical:
        subsets = [chosen for size in range(1, len(values) + 1) for chosen in combinations(values, size)]
        sides = [np.isin(column, chosen) for chosen in subsets]
    else:
        sides = [column <= value for value in values]
    sides += [side | missing for side in sides if missing.any()]
    return [side for side in sides if min(side.sum(), (~side).sum()) >= min_leaf]


def grow_one(X, y, weights=None, form=np.asarray, categorical=None, **settings):
    settings = TreeSettings(**{"bootstrap": False, "max_features": None} | settings)
    return Training(bin_rows(form(X), categorical), y, y.max() + 1, settings, 0, weights).grow([0])


def assert_best(trees, X, y, weights, criterion, categorical=False, min_leaf=1):
    for _, rows, left in visit(trees, X, np.flatnonzero(weights)):
        splits = [side for column in X[rows].T for side in all_splits(column, categorical, min_leaf)]
        if left is None:
            assert len(set(y[rows])) == 1 or not splits
        else:
            best = max(gain_of(side, y[rows], weights[rows], criterion) for side in splits)
            assert gain_of(left, y[rows], weights[rows], criterion) == pytest.approx(best, abs=1e-9)
            assert min(left.sum(), (~left).sum()) >= min_leaf


@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(2, 40),
    n_classes=st.integers(2, 6),
    criterion=st.sampled_from(["gini", "gini", "entropy"]),
    form=st.sampled_from([np.asarray, sparse.csr_array]),
    min_leaf=st.sampled_from([1, 1, 3]),
)
def test_each_split_is_the_best(seed, n_rows, n_classes, criterion, form, min_leaf):
    X, y, random = make_rows(seed, n_rows, n_classes)
    weights = random.random(n_rows) * np.append(1, random.random(n_rows - 1) > 0.1)
    trees = grow_one(X, y, weights, form, criterion=criterion, min_samples_leaf=min_leaf)
    assert_best(trees, X, y, weights, criterion, min_leaf=min_leaf)


@pytest.mark.parametrize("seed", range(4))
def test_with_two_classes_each_set_of_categories_is_the_best(seed):
    random = np.random.default_rng(seed)
    X, y = random.choice([0, 1, 2, 40, 253, np.nan], (60, 2)), random.integers(2, size=60)
    assert_best(grow_one(X, y, categorical=[True, True]), X, y, np.ones(60), "gini", categorical=True)


@pytest.mark.parametrize("seed", range(4))
def test_gain_ratio_chooses_as_c45_does(seed):
    X, y, random = make_rows(seed, 60, 3)
    weights = random.random(60)
    for _, rows, left in visit(grow_one(X, y, weights, criterion="gain_ratio"), X, np.arange(60)):
        if len(rows) < 20 or left is None:
            continue

        def scores(side, rows=rows):
            gain = gain_of(side, y[rows], weights[rows], "entropy")
            return gain, gain / entropy(np.bincount(side, weights[rows]), base=2)

        best = np.array([max(map(scores, sides)) for column in X[rows].T if (sides := all_splits(column))])
        assert scores(left)[1] == pytest.approx(best[best[:, 0] >= best[:, 0].mean() - 1e-12, 1].max())


@pytest.mark.parametrize("random_splits", [False, True])
@pytest.mark.parametrize("max_features", [1, "sqrt"])
@pytest.mark.parametrize("layout", ["row copy", "sparse", "categories"])
def test_leaves_hold_the_rows_that_reach_them(layout, max_features, random_splits):
    X, y, random = make_rows(1, 500, 4, n_features=1100)
    options = {}
    if layout == "sparse":
        X, options = np.where(random.random(X.shape) < 0.02, X, 0), {"form": sparse.csr_array}
    elif layout == "categories":
        X, options = np.abs(X[:, :12]) * 3, {"categorical": np.arange(12) % 2 == 0}
    trees = grow_one(X, y, max_features=max_features, random_splits=random_splits, **options)
    class_weights = trees.class_weights(0)
    for node, rows, left in visit(trees, X, np.arange(500)):
        assert class_weights[node] == pytest.approx(np.bincount(y[rows], minlength=4), abs=1e-4)
        if left is None and layout != "categories" and len(set(y[rows])) > 1:
            assert len(np.unique(np.nan_to_num(X[rows], nan=0.5), axis=0)) == 1


def test_rows_fetched_ahead_in_a_large_set_make_the_same_tree():
    X, y, _ = make_rows(2, 1200, 2, n_features=1)
    wide = np.pad(X, [(0, 0), (0, 3600)])
    assert is_scattered(bin_rows(wide), by_row=True)
    assert np.array_equal(grow_one(wide, y).votes(wide), grow_one(X, y).votes(X))


def test_a_threshold_lies_in_the_middle_of_the_nodes_gap():
    X, y = np.arange(11.0)[:, None], np.arange(11) > 5
    assert grow_one(X, y * 1, weights=np.isin(X[:, 0], [0, 9])).nodes.threshold[0] == 4.5


def test_what_a_node_never_saw_goes_with_most_of_its_rows():
    for y in np.array([[0, 0, 0, 1], [0, 1, 1, 1]]):
        numbers = grow_one(np.arange(4.0)[:, None], y)
        categories = grow_one(y[:, None] * 1.0, y, categorical=[True])
        assert numbers.votes([[np.nan]]).argmax() == y[1]
        assert categories.votes([[np.nan], [-1], [77]]).argmax(axis=1).tolist() == [y[1]] * 3


def test_features_are_drawn_evenly():
    X = np.tile(np.arange(2.0)[:, None], 6)
    training = Training(bin_rows(X), [0, 1], 2, TreeSettings(max_features=1, bootstrap=False), 0)
    assert training.grow(range(3000)).split_counts().sum(axis=0) == pytest.approx([500] * 6, rel=0.15)
