"""The compiled parts against slow, obvious twins."""

import math
from collections import Counter
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree import HoeffdingTreeClassifier
from streamtree.stream.growth.splits.split_rule import Bound, check_leaf, may_split
from streamtree.stream.growth.splits.split_search import search_splits
from streamtree.stream.leaves.layout import MAX_BINS, statistics_of, summary_of, terms_of
from streamtree.stream.leaves.predicting.summaries import combined

pytestmark = pytest.mark.kernels


def stump(X, y, **arguments):
    tree = HoeffdingTreeClassifier(max_depth=0, **arguments)
    tree.learn_many(X, y)
    return tree


def slow_edges(values):
    """Each value's upper edge, on the finest power-of-two grid that needs at most MAX_BINS."""
    edges, width = [Fraction(value) for value in values], Fraction(1, 2**40)
    while len(set(edges)) > MAX_BINS:
        edges, width = [math.ceil(Fraction(value) / width) * width for value in values], 2 * width
    return [float(edge) for edge in edges]


@given(st.integers(0, 10**6), st.integers(1, 200), st.sampled_from([1e-3, 1, 1e6]), st.integers(0, 3))
def test_values_are_counted_on_the_finest_grid(seed, n_rows, scale, decimals):
    rng = np.random.default_rng(seed)
    values, y = scale * rng.standard_cauchy(n_rows).round(decimals), rng.integers(3, size=n_rows)
    tree = stump(values[:, None], y)
    leaf = statistics_of(tree._tree.layout, tree._tree.statistics[0])
    counts = leaf.counts.reshape(-1, len(tree.classes))[: int(leaf.used[0])]
    found = {
        (leaf.edges[place], tree._model.labels.classes[code]): n
        for (place, code), n in np.ndenumerate(counts)
        if n
    }
    assert found == Counter(zip(slow_edges(values), y, strict=True))


def slow_gain(y, left, criterion):
    def impurity(labels):
        shares = np.unique(labels, return_counts=True)[1] / len(labels)
        return 1 - shares @ shares if criterion == "gini" else -shares @ np.log2(shares)

    return impurity(y) - sum(side.mean() * impurity(y[side]) for side in (left, ~left) if side.any())


@given(st.integers(0, 10**6), st.sampled_from(["gini", "info_gain"]), st.sampled_from([0, 0.3]))
def test_the_best_threshold_is_found(seed, criterion, missing):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(12, size=(80, 3)).astype(float), rng.integers(4, size=80)
    X[rng.random(X.shape) < missing] = np.nan
    tree = stump(X, y, split_criterion=criterion)._tree
    expected = [
        max(
            slow_gain(y, (x <= cut) | (np.isnan(x) & gaps), criterion)
            for cut in x
            for gaps in (False, True)
            if cut == cut
        )
        for x in X.T
    ]
    assert search_splits(tree.search, tree.statistics[0]) == pytest.approx(sorted(expected)[:0:-1])
    assert tree.search.gains == pytest.approx(expected)


@given(st.integers(0, 10**6))
def test_the_best_set_of_categories_is_found_for_two_classes(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(200) % 5
    y = rng.random(200) < rng.permutation([0.1, 0.3, 0.5, 0.7, 0.9])[x]
    tree = stump({"x": x}, y, nominal_attributes=["x"])._tree
    best = max(
        slow_gain(y, np.isin(x, left), "gini") for size in (1, 2) for left in combinations(range(5), size)
    )
    by_chance = 3 * 2 * y.mean() * (1 - y.mean()) / 200
    assert search_splits(tree.search, tree.statistics[0])[0] == pytest.approx(best - by_chance)


@pytest.mark.parametrize("criterion", ["gini", "info_gain"])
def test_a_perfect_feature_splits_as_soon_as_the_bound_allows(criterion):
    # The gap is the whole range, so the bound needs ln(1e7) / 2 = 8.06 rows. Checks come every second row.
    X, tree = np.arange(10)[:, None] % 2, HoeffdingTreeClassifier(2, split_criterion=criterion, tau=0.05)
    tree.learn_many(X[:-1], X[:-1, 0])
    assert tree.n_leaves == 1
    tree.learn_many(X[-1:], X[-1:, 0])
    assert tree.n_leaves == 2


@pytest.mark.parametrize(
    ("tau", "delta", "has_split"), [(0.2, 1e-7, False), (None, 1e-3, False), (None, 0.4, True)]
)
@pytest.mark.parametrize("criterion", ["gini", "info_gain"])
def test_the_pre_check_passes_the_leaves_that_split_and_no_others(criterion, tau, delta, has_split):
    rng = np.random.default_rng(0)
    X = rng.random((1500, 3))
    y = (4 * X[:, 0] + 2 * X[:, 1]).astype(int)
    outcomes = set()
    for n_rows in range(50, len(y), 50):
        tree = stump(X[:n_rows], y[:n_rows], split_criterion=criterion, tau=tau, delta=delta)._tree
        settings = tree.settings
        leaf = tree.statistics[0]
        check = check_leaf(tree.search, leaf, settings, np.arange(3), tree.class_factors, has_split)
        splits = check.offspring is not None
        bound = Bound(settings.criterion, settings.delta, settings.tie, settings.asks_trunk)
        assert may_split(np.zeros(0, np.int32), tree.search, leaf, bound, has_split) == splits
        outcomes.add(splits)
    assert outcomes == {False, True}


def test_equal_features_wait_for_the_tie():
    # ln(1e7) / (2 * 0.05**2) = 3,224 rows, and the next check is at 3,400.
    x, tree = np.arange(3400) % 2, HoeffdingTreeClassifier(tau=0.05)
    tree.learn_many(np.c_[x, x][:-1], x[:-1])
    assert tree.n_leaves == 1
    tree.learn_one({0: 1, 1: 1}, 1)
    assert tree.n_leaves == 2


@given(st.integers(0, 10**6))
def test_naive_bayes_is_the_textbooks_with_one_row_of_shrinkage(seed):
    rng = np.random.default_rng(seed)
    y, weights = np.arange(60) % 3, rng.uniform(0.5, 2, 60)
    x, colour = 1e6 + rng.normal(y, 1 + y), np.array(list("rgb"))[rng.permutation(y)]
    tree = HoeffdingTreeClassifier(max_depth=0, leaf_prediction="nb")
    tree.learn_many({"x": x, "colour": colour}, y, weights)
    layout, predictor = tree._tree.layout, tree._tree.predictors[0]
    predictor[:] = combined(layout, (predictor, 1))  # its terms may be a few rows old
    assert terms_of(layout, predictor).log_priors == pytest.approx(np.log(np.bincount(y, weights)))

    mean, variance = np.average(x, weights=weights), np.cov(x, aweights=weights, ddof=0)
    expected = []
    for label in range(3):
        own, w = x[y == label], weights[y == label]
        assert summary_of(layout, predictor).means[2 * label] == pytest.approx(own @ w / w.sum(), rel=1e-12)
        centre = (own @ w + mean) / (w.sum() + 1)
        spread = (w.sum() * np.cov(own, aweights=w, ddof=0) + variance) / (w.sum() + 1)
        density = math.exp(-((1e6 + 1 - centre) ** 2) / 2 / spread) / math.sqrt(spread)
        expected.append(w.sum() * density * (w[colour[y == label] == "g"].sum() + 1) / (w.sum() + 3))
    found = tree.predict_proba_one({"x": 1e6 + 1, "colour": "g"})
    assert list(found.values()) == pytest.approx(np.divide(expected, sum(expected)), rel=1e-6)


def test_adaptive_leaves_distrust_naive_bayes_where_features_repeat():
    rng = np.random.default_rng(0)
    y = rng.random(5000) < 0.15
    X = np.tile(rng.normal(y, 1)[:, None], 8)
    trees = {leaves: HoeffdingTreeClassifier(max_depth=0, leaf_prediction=leaves) for leaves in ("nb", "nba")}
    right = {leaves: (tree.prequential(X, y) == y).mean() for leaves, tree in trees.items()}
    assert right["nba"] > max(right["nb"] + 0.05, 1 - y.mean())


def test_nb_threshold_keeps_a_young_leaf_to_its_majority():
    X, y = np.arange(30.0)[:, None], np.arange(30) >= 20
    answers = [stump(X, y, leaf_prediction="nb", nb_threshold=n).predict_one({0: 28}) for n in (30, 31)]
    assert answers == [True, False]
