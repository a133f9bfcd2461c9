import pickle

import numpy as np
import pytest
from scipy import sparse

from streamtree.forest.engine.bins import bin_rows
from streamtree.forest.engine.routing import SKIP
from streamtree.forest.engine.training import Training, TreeSettings
from streamtree.forest.engine.trees import Trees
from streamtree.tree.nodes import find_leaf

pytestmark = pytest.mark.kernels


@pytest.fixture(params=["numbers", "categories", "sparse", "no gaps", "sparse, no gaps"])
def case(request):
    random = np.random.default_rng(0)
    X = (random.integers(6, size=(300, 90)) * (random.random((300, 90)) < 0.1)).astype(np.float32)
    y = (X[:, :20].sum(axis=1) > 3) + (random.random(300) < 0.2) * 1
    if "no gaps" not in request.param:
        X[random.random(X.shape) < 0.01] = np.nan
    rows = sparse.csr_array(X) if "sparse" in request.param else X
    data = bin_rows(rows, np.arange(90) < 45 * (request.param == "categories"))
    training = Training(
        data, y, 3, TreeSettings(min_samples_leaf=2), seed=7, weights=random.integers(3, size=300)
    )
    return training, rows, X


def assert_same(one, other):
    for ours, theirs in zip(
        (*one.nodes, one.roots, one.mixed), (*other.nodes, other.roots, other.mixed), strict=True
    ):
        assert np.array_equal(ours, theirs)


def test_parts_grown_anywhere_join_into_the_whole(case):
    training, rows, _ = case
    whole, elsewhere = training.grow(range(20)), pickle.loads(pickle.dumps(training))
    parts = [training.grow(range(1)), elsewhere.grow(range(1, 7)), training.grow(range(7, 20), n_jobs=3)]
    assert_same(Trees.join(pickle.loads(pickle.dumps(parts))), whole)
    assert np.array_equal(sum(part.votes(rows) for part in reversed(parts)), whole.votes(rows))
    apart = sum(training.out_of_bag(part, rows).votes for part in parts)
    assert np.array_equal(apart, training.out_of_bag(whole, rows, n_jobs=2).votes)


def test_the_packed_walk_finds_the_leaves_of_the_shared_rule(case):
    training, rows, X = case
    trees = training.grow(range(5))
    assert trees.leaves(rows).tolist() == [
        [find_leaf(trees.nodes, root, row) for row in X] for root in trees.roots
    ]


def test_a_subset_votes_by_its_weights(case):
    training, rows, _ = case
    subset = training.grow(range(6)).take([4, 1], [0.25, 0.75])
    expected = 0.25 * training.grow([4]).votes(rows) + 0.75 * training.grow([1]).votes(rows)
    assert subset.predict_proba(rows) == pytest.approx(expected)
    assert Trees._from_state(subset._state()).votes(rows) == pytest.approx(expected)


def test_out_of_bag_scores_tree_by_tree(case):
    training, rows, _ = case
    trees, weights = training.grow(range(4)), training.bagging.weights
    found, unseen = training.out_of_bag(trees, rows), training.out_of_bag_leaves(trees, rows) != SKIP
    votes = np.array([trees.take([tree]).votes(rows) for tree in range(4)])
    assert unseen[:, weights == 0].all()
    assert found.votes == pytest.approx((votes * unseen[:, :, None]).sum(axis=0))
    right = votes.argmax(axis=2) == training.labels
    assert found.accuracy == pytest.approx(np.average(right, axis=1, weights=unseen * weights))


def test_the_rows_out_of_bag_are_those_that_the_tree_never_saw():
    X = np.arange(200.0)[:, None]
    training = Training(bin_rows(X), np.arange(200), 200, TreeSettings(), seed=0)
    trees = training.grow(range(20))
    seen = np.array([trees.class_weights(tree)[0] > 0 for tree in range(20)])
    assert np.array_equal(training.out_of_bag_leaves(trees, X) == SKIP, seen)
    assert seen.mean() == pytest.approx(1 - 1 / np.e, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "shares"), [({}, [1 / 3, 2 / 3, 0]), ({"balance_bags": True}, [0.5, 0.5, 0])]
)
def test_a_bootstrap_draws_by_weight(settings, shares):
    y = np.arange(3000) % 3
    training = Training(bin_rows(y[:, None]), y, 3, TreeSettings(**settings), 0, np.array([0.1, 0.2, 0])[y])
    assert training.grow([0]).class_weights(0)[0] / 2000 == pytest.approx(shares, abs=0.03)
