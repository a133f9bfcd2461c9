"""Several threads on one model."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from streamtree import (
    HoeffdingAdaptiveTreeClassifier,
    HoeffdingForestClassifier,
    HoeffdingForestRegressor,
    HoeffdingTreeClassifier,
    HoeffdingTreeRegressor,
)

KINDS = {
    "tree": HoeffdingTreeClassifier,
    "adaptive tree": HoeffdingAdaptiveTreeClassifier,
    "regressor": HoeffdingTreeRegressor,
    "forest": partial(HoeffdingForestClassifier, 2),
    "forest regressor": partial(HoeffdingForestRegressor, 2),
}
X = np.random.default_rng(0).random((4, 120, 3))
Y = np.floor(3 * X[..., 0])


def on_four_threads(work):
    """Run `work(0)` to `work(3)` at once, switching between them as often as Python can."""
    barrier = threading.Barrier(4)

    def start(index):
        barrier.wait(timeout=60)
        return work(index)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    pool = ThreadPoolExecutor(4)
    try:
        return list(pool.map(start, range(4), timeout=600))  # the first round may have to compile
    finally:
        sys.setswitchinterval(interval)
        pool.shutdown(wait=False)


def learn_and_predict(model, index):
    """Each thread brings a feature of its own too, so that the leaves move while the others use them."""
    for start in 0, 60:
        rows, y = X[index, start : start + 60], Y[index, start : start + 60]
        model.learn_many(dict(enumerate(rows[5:].T)), y[5:])
        for row, label in zip(rows[:5], y[:5], strict=True):
            x = dict(enumerate(row)) | {f"own {index}": 1.0}
            model.learn_one(x, label)
            assert 0 <= model.predict_one(x) < 3.5
        if hasattr(model, "classes"):
            shares = model.predict_proba_many(dict(enumerate(rows.T)))
            assert shares.min() >= 0 and np.allclose(shares.sum(axis=1), 1)
            assert sum(model.predict_proba_one(x).values()) == pytest.approx(1)


@pytest.mark.parametrize("kind", KINDS)
def test_four_threads_learn_and_predict_on_one_model(kind):
    for _ in range(50):
        model = KINDS[kind](grace_period=30, tau=0.5, delta=0.01)
        on_four_threads(partial(learn_and_predict, model))
        assert [tree.n_rows for tree in model._model.trees] == [Y.size] * len(model._model.trees)
        assert model.n_nodes > model.n_leaves
        assert np.abs(model.predict_many(dict(enumerate(X[0].T))) - Y[0]).mean() < 0.4


@pytest.mark.parametrize("kind", KINDS)
def test_threads_that_predict_get_what_one_would(kind):
    model = KINDS[kind](grace_period=30, tau=0.5)
    model.learn_many(X.reshape(-1, 3), Y.ravel())

    def answers(index):
        one_by_one = [model.predict_one(dict(enumerate(row))) for row in X[index]]
        return one_by_one, model.predict_many(X[index]).tolist()

    assert on_four_threads(answers) == list(map(answers, range(4)))


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_that_is_made_while_others_learn_is_whole(twin_of):
    tree = HoeffdingTreeClassifier(max_depth=0)

    def work(index):
        for _ in range(20):
            tree.learn_many(X[index], Y[index])
            twin = twin_of(tree)._tree
            assert twin.statistics[0, : twin.layout.n_classes].sum() == twin.n_rows

    on_four_threads(work)


def test_trees_that_merge_each_other_do_not_deadlock():
    trees = [HoeffdingTreeClassifier(max_depth=0) for _ in range(2)]
    for tree in trees:
        tree.learn_many(X[0], Y[0])
    merged = on_four_threads(lambda at: [trees[at % 2].merge(trees[1 - at % 2]) for _ in range(10)][-1])
    assert merged == trees * 2
