import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree import HoeffdingTreeClassifier
from streamtree._errors import InputError
from streamtree.data import SEA


def leaves_by_name(tree):
    return tree._state()["leaves"]


def assert_same_leaves(found, expected):
    found, expected = leaves_by_name(found), leaves_by_name(expected)
    for part in ("class_weights", "counts", "edges", "widths", "used"):
        np.testing.assert_array_equal(found[f"statistics.{part}"], expected[f"statistics.{part}"])
    for part in ("class_weights", "seen", "means", "squares", "category_counts"):
        np.testing.assert_allclose(found[f"summary.{part}"], expected[f"summary.{part}"], 1e-9, 1e-9)


@pytest.fixture(scope="module")
def origin(weather):
    tree = HoeffdingTreeClassifier(grace_period=50, tau=0.2)
    tree.learn_many(weather[0][:1000], weather[1][:1000])
    assert tree.n_leaves > 2
    return tree


@pytest.mark.kernels
@given(
    cuts=st.lists(st.integers(1000, 1400), min_size=3, max_size=3),
    order=st.permutations(range(4)),
    paired=st.booleans(),
)
def test_forks_merge_in_any_order_to_one_learners_leaves(origin, weather, cuts, order, paired):
    (rows, labels), bounds = weather, [1000, *sorted(cuts), 1400]
    alone, forks = origin.fork(), [origin.fork() for _ in order]
    alone.learn_many(rows[1000:1400], labels[1000:1400])
    for fork, at in zip(forks, order, strict=True):
        fork.learn_many(rows[bounds[at] : bounds[at + 1]], labels[bounds[at] : bounds[at + 1]])
    a, b, c, d = forks
    assert_same_leaves(a.merge(b).merge(c.merge(d)) if paired else a.merge(b).merge(c).merge(d), alone)


@pytest.mark.kernels
@given(st.lists(st.floats(allow_infinity=False), min_size=2, max_size=120), st.randoms(use_true_random=False))
def test_grids_of_any_floats_merge_exactly(values, random):
    def counted(part):
        tree = HoeffdingTreeClassifier(max_depth=0, leaf_prediction="mc")
        tree.learn_many(np.array(part)[:, None], [0] * len(part))
        return tree

    values += [value / 3 for value in values] + [value * 0.9 for value in values]
    whole, cut = counted(values), random.randrange(1, len(values))
    random.shuffle(values)
    assert_same_leaves(counted(values[:cut]).merge(counted(values[cut:])), whole)


def test_an_origin_that_merges_its_fork_counts_each_row_once(origin, weather):
    rows, labels = (column[1000:1400] for column in weather)
    merged, alone, fork = copy.deepcopy(origin), copy.deepcopy(origin), origin.fork()
    alone.max_depth = 0
    for tree in alone, fork:
        tree.learn_many(rows, labels)
    assert_same_leaves(merged.merge(fork), alone)


@pytest.mark.kernels
def test_labels_features_and_categories_are_matched_by_name(kind):
    first = [({"wind": "N", "temp": 1.0}, "dry"), ({"wind": "S", "temp": 2.0}, "rain")] * 10
    second = [({"damp": 0.5, "temp": 9.0, "wind": "W"}, "storm"), ({"damp": 0.1, "wind": "S"}, "rain")] * 10
    ours, theirs, alone = kind(), kind(), kind()
    for tree, examples in (ours, first), (theirs, second), (alone, first + second):
        tree.learn_many(*zip(*examples, strict=True))
    assert_same_leaves(ours.merge(theirs), alone)


def test_merged_rows_let_a_tree_grow(kind):
    tree, (X, y) = kind(), SEA(rows=40_000).arrays()
    for shards in np.arange(40_000).reshape(10, 4, -1):
        forks = [tree.fork() for _ in shards]
        for fork, shard in zip(forks, shards, strict=True):
            fork.learn_many(X[shard], y[shard])
            tree.merge(fork)
        tree.grow()
    assert tree.n_leaves > 3
    assert (tree.predict_many(X) == y).mean() > 0.85


def test_trees_that_do_not_match_are_refused(origin):
    numbers, texts = HoeffdingTreeClassifier(), HoeffdingTreeClassifier()
    numbers.learn_one({"a": 1}, 0)
    texts.learn_one({"a": "one"}, 1)
    for other, message in (
        (origin, "different splits"),
        (HoeffdingTreeClassifier(leaf_prediction="mc"), "leaf_prediction"),
        (texts, "'a' holds numbers in one tree"),
        ("tree", "not a str"),
    ):
        with pytest.raises(InputError, match=message):
            numbers.merge(other)
    assert numbers.classes == [0]
