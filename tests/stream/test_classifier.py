import enum
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamtree import HoeffdingTreeClassifier
from streamtree._errors import InputError
from streamtree.data import LED, SEA

QUICK = {"grace_period": 50, "tau": 0.2}


@pytest.mark.kernels
@pytest.mark.parametrize("criterion", ["gini", "info_gain"])
@pytest.mark.parametrize("leaves", ["mc", "nb", "nba"])
def test_batches_give_the_row_by_row_result(kind, weather, row_by_row, leaves, criterion):
    (rows, labels), weights = weather, np.random.default_rng(1).choice([0, 0.5, 1, 3], 3000)
    slow, whole, parts = (kind(leaf_prediction=leaves, split_criterion=criterion, **QUICK) for _ in range(3))
    expected = row_by_row(slow, rows, labels, weights)
    assert whole.prequential(rows, labels, weights).tolist() == expected
    for start in range(0, 3000, 170):
        parts.learn_many(*(column[start : start + 170] for column in (rows, labels, weights)))
    assert slow.n_leaves > 2
    shares = [list(slow.predict_proba_one(x).values()) for x in rows[::30]]
    for tree in whole, parts:
        assert tree.to_rules() == slow.to_rules()
        np.testing.assert_allclose(tree.predict_proba_many(rows[::30]), shares, atol=1e-9)
        assert tree.predict_many(rows[::30]).tolist() == [slow.predict_one(x) for x in rows[::30]]


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_tables_give_the_result_of_dicts(weather, table):
    rows, labels = weather
    expected = HoeffdingTreeClassifier(**QUICK).prequential(rows, labels)
    assert HoeffdingTreeClassifier(**QUICK).prequential(table(rows), labels).tolist() == expected.tolist()


def test_a_pandas_frame_keeps_its_index(weather):
    frame, tree = pd.DataFrame(weather[0], index=range(3000, 0, -1)), HoeffdingTreeClassifier()
    tree.learn_many(frame, pd.Series(weather[1]))
    shares = tree.predict_proba_many(frame)
    assert shares.index.equals(frame.index)
    assert shares.idxmax(axis=1).tolist() == tree.predict_many(frame).tolist()


@pytest.mark.parametrize("form", [np.asfortranarray, np.float32, np.int8, np.bool_, np.ndarray.tolist])
def test_any_array_of_the_same_numbers_gives_one_result(form):
    X, y = LED(rows=1500).arrays()
    found, expected = (HoeffdingTreeClassifier(**QUICK).prequential(rows, y) for rows in (form(X), X))
    assert found.tolist() == expected.tolist()


def test_a_weight_counts_as_repeats():
    X, y = SEA(rows=2000).arrays()
    weighted, repeated = (HoeffdingTreeClassifier(leaf_prediction="mc", **QUICK) for _ in range(2))
    weighted.learn_many(X, y, 2)
    repeated.learn_many(X.repeat(2, axis=0), y.repeat(2))
    assert weighted.n_leaves > 3
    assert weighted.to_rules() == repeated.to_rules()


def test_rows_of_no_weight_teach_nothing(kind):
    (X, y), weights = SEA(rows=4000, drift="abrupt").arrays(), np.arange(4000) % 2 == 0
    found = kind(**QUICK).prequential(X, np.where(weights, y, 1 - y), weights)[weights]
    assert found.tolist() == kind(**QUICK).prequential(X[weights], y[weights]).tolist()


Colour = enum.Enum("Colour", "RED BLUE")


@pytest.mark.parametrize(
    "pair",
    [(False, True), (-1, 10**30), (0.5, "0.5"), ((1, 2), (3, 4)), (b"a", frozenset("b")), tuple(Colour)],
)
def test_labels_come_back_as_they_were_given(pair, row_by_row):
    rows, labels = [{"x": at % 2} for at in range(300)], [pair[at % 2] for at in range(300)]
    for predicted in (
        row_by_row(HoeffdingTreeClassifier(), rows, labels),
        HoeffdingTreeClassifier().prequential(rows, labels).tolist(),
    ):
        assert predicted[0] is None
        assert [(label, type(label)) for label in predicted[-2:]] == [(label, type(label)) for label in pair]


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_depth_is_limited(kind, depth):
    tree = kind(max_depth=depth, **QUICK)
    tree.learn_many(*SEA(rows=5000).arrays())
    assert tree.height == depth + 1


def leaf_bytes(tree):
    return sum(getattr(tree._tree, name).nbytes for name in ("statistics", "predictors", "inherited"))


def test_memory_is_limited_and_full_leaves_learn_on(kind):
    X, y = SEA(rows=20_000).arrays()
    free, limited = kind(**QUICK), kind(max_size=0.05, **QUICK)
    for tree in free, limited:
        tree.learn_many(X, y)
    assert leaf_bytes(limited) <= 0.05 * 2**20 < leaf_bytes(free) / 2
    limited.learn_many(np.tile(X, (3, 1)), np.full(60_000, 7))
    assert (limited.predict_many(X) == 7).mean() > 0.9


def test_a_full_tree_learns_a_batch_as_it_does_row_by_row(kind, weather, row_by_row):
    (rows, labels), weights = weather, np.ones(3000)
    free, slow, whole = (kind(max_size=size, **QUICK) for size in (100, 0.03, 0.03))
    assert whole.prequential(rows, labels).tolist() == row_by_row(slow, rows, labels, weights)
    free.learn_many(rows, labels)
    assert 1 < whole.n_leaves < free.n_leaves
    for tree in slow, whole:
        tree.max_size = 100
    assert whole.prequential(rows, labels).tolist() == row_by_row(slow, rows, labels, weights)


@pytest.mark.kernels
def test_wider_rows_prune_a_full_tree(kind):
    X, y = SEA(rows=10_000).arrays()
    tree = kind(max_size=0.1, **QUICK)
    tree.learn_many(X, y)
    before = tree.n_leaves
    tree.learn_one(dict.fromkeys(range(12), 1.0), 0)
    assert 1 < tree.n_leaves < before
    assert tree.n_leaves == tree.to_rules().count(":")
    assert leaf_bytes(tree) <= 0.1 * 2**20
    assert (tree.predict_many(dict(enumerate(X.T))) == y).mean() > 0.8


@pytest.mark.parametrize(
    ("X", "y", "w", "message"),
    [
        ([{"a": 1.0}], [0, 1], None, "1 rows but 2 labels"),
        ([{"a": 1.0}, {"a": "warm", "b": 1}], [0, 5], None, "warm"),
        ([{"a": 1.0}, {"a": 2.0}], [5, None], None, "label"),
        ([{"b": 1.0}, {"b": 2.0}], [0, 5], [1, -1], "row 1"),
        ([{"b": 1.0}, {"b": 2.0}], [0, 5], [1, math.nan], "row 1"),
        (np.zeros((2, 3)), [0, 5], None, "3 unnamed columns"),
        (np.zeros((1001, 1)), np.arange(1001) / 7, None, "cut it into classes"),
    ],
)
def test_a_refused_batch_changes_nothing(X, y, w, message):
    tree = HoeffdingTreeClassifier()
    tree.learn_many([{"a": 0.0}, {"a": 1.0}], [0, 1])
    before = tree.predict_proba_one({"a": 0.3})
    with pytest.raises(InputError, match=message):
        tree.learn_many(X, y, w)
    assert tree.predict_proba_one({"a": 0.3}) == before
    assert list(tree.feature_importances) == ["a"]


@pytest.mark.parametrize(
    ("x", "y", "w", "message"),
    [
        ({"a": "warm"}, 5, 1, "has held numbers"),
        ({"b": [1]}, 5, 1, "holds a list"),
        ([1.0], 5, 1, "must be a dict"),
        ({"b": 1}, None, 1, "no label"),
        ({"b": 1}, [5], 1, "hashable"),
        ({"b": 1}, 5, -1, "weight"),
    ],
)
def test_a_refused_row_changes_nothing(x, y, w, message):
    tree = HoeffdingTreeClassifier()
    tree.learn_one({"a": 0.0}, 0)
    with pytest.raises(InputError, match=message):
        tree.learn_one(x, y, w=w)
    assert (tree.classes, list(tree.feature_importances)) == ([0], ["a"])
