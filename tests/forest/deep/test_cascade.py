import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

from streamtree._errors import InputError
from streamtree.forest import CascadeClassifier, DeepForestClassifier, WindowScanner
from streamtree.forest.deep.blocks import memory
from streamtree.forest.deep.cascade.screening import exiting_rows, retiring_rows
from streamtree.forest.deep.crossfit import draw_folds


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X[::2], y[::2], X[1::2], y[1::2]


@given(st.lists(st.integers(0, 3), min_size=1), st.integers(2, 6))
def test_folds_share_each_class_evenly(labels, n_folds):
    y = np.array(labels)
    folds = draw_folds(y, n_folds, seed=0)
    assert all(np.ptp(np.bincount(folds[y == label], minlength=n_folds)) <= 1 for label in set(labels))


@pytest.mark.parametrize("cv", [3, "oob"])
def test_class_vectors_are_held_out(cv):
    random = np.random.default_rng(0)
    cascade = CascadeClassifier(30, cv=cv, random_state=0)
    cascade.fit(random.random((600, 5)), random.integers(2, size=600))
    assert cascade.layer_scores_.max() < 0.6


def test_tsws_retires_rows_that_are_high_and_no_longer_rising():
    truth, before = np.array([[0.95, 0.95], [0.92, 0.99], [0.99, 0.95], [0.7, 0.8], [0.0, 0.0]]).T
    y = np.zeros(5, int)
    assert retiring_rows(y, truth, before, 0.9, 0.8).tolist() == [True, True, False, False, False]
    assert not retiring_rows(y, truth, before, 0.9, 0.9).any()


def test_tsws_keeps_every_class_alive():
    y, truth = np.array([0, 0, 0, 1, 1, 1]), np.array([1, 1, 1, 1, 0.5, 0.5])
    assert retiring_rows(y, truth, truth, 0.9, 0.8).tolist() == [False, False, False, True, False, False]


def test_every_row_that_retires_also_exits():
    random = np.random.default_rng(0)
    proba, y = random.dirichlet([0.3] * 3, 500), random.integers(3, size=500)
    retiring = retiring_rows(y, proba[np.arange(500), y], random.random(500), 0.6, 0.5)
    assert retiring.any() and exiting_rows(proba, 0.6)[retiring].all()


def test_screening_shrinks_later_layers_and_sure_rows_leave_early():
    X, X_test, y, y_test = train_test_split(*make_classification(1200, 8, random_state=0), random_state=0)

    def fit(seed, max_layers=20):
        forests = ("completely_random",) * 2
        cascade = CascadeClassifier(
            15, forests=forests, max_layers=max_layers, screening=True, random_state=seed
        )
        return cascade.fit(X, y)

    seed, deep = next((seed, model) for seed in range(20) if (model := fit(seed)).layer_rows_[-1] < len(y))
    assert deep.layer_rows_[:2].tolist() == [len(y)] * 2
    assert (np.diff(deep.layer_scores_) > 0).all()
    assert deep.score(X_test, y_test) > 0.85

    shallow = fit(seed, max_layers=int(np.argmax(deep.layer_rows_ < len(y))))
    early, final = shallow.predict_proba(X_test), deep.predict_proba(X_test)
    sure = early.max(axis=1) > shallow.layer_scores_[-1]
    assert sure.any() and np.array_equal(final[sure], early[sure])
    assert not np.array_equal(final[~sure], early[~sure])


def test_a_forest_is_grown_in_more_tasks_than_there_are_forests(digits):
    totals = set()
    cascade = CascadeClassifier(100, forests=("random",), cv="oob", max_layers=1)
    cascade._fit(*digits[:2], progress=lambda what, done, total: totals.add((what, total)))
    assert totals == {("layer 1", 4)}


@pytest.mark.parametrize("random_state", [0, None])
def test_a_stopped_fit_resumes_from_its_last_finished_layer(digits, tmp_path, monkeypatch, random_state):
    X, y, X_test, _ = digits
    jobs, stop_at, cross_fit = [], ["layer 2"], memory._run_job

    def watched(what, *arguments):
        if what in stop_at:
            raise KeyboardInterrupt
        jobs.append(what)
        return cross_fit(what, *arguments)

    monkeypatch.setattr(memory, "_run_job", watched)
    model = DeepForestClassifier(n_estimators=2, checkpoint=tmp_path, random_state=random_state)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert jobs[-1] == "layer 1"
    del jobs[:], stop_at[:]
    resumed = model.fit(X, y).predict_proba(X_test)
    assert jobs[0] == "layer 2"
    if random_state is not None:
        assert np.array_equal(resumed, model.set_params(checkpoint=None).fit(X, y).predict_proba(X_test))


def test_a_checkpoint_serves_only_its_own_rows_and_names_damage(digits, tmp_path):
    X, y, X_test, _ = digits
    model = CascadeClassifier(2, max_layers=1, checkpoint=tmp_path, random_state=0).fit(X, y)
    (first,) = tmp_path.iterdir()
    fresh = CascadeClassifier(2, max_layers=1, random_state=0).fit(X, 9 - y)
    assert np.array_equal(model.fit(X, 9 - y).predict(X_test), fresh.predict(X_test))
    first.write_bytes(first.read_bytes()[:500])
    with pytest.raises(InputError, match=f"{first.name} is damaged"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("folder", "block_rows"),
    [
        ("kept_checkpoint", None),  # written by release be4822a
        ("kept_checkpoint_by_blocks", 6),  # written by release f99b6ec
        ("kept_checkpoint_v2", None),
        ("kept_checkpoint_v2", 6),
    ],
)
def test_a_stored_checkpoint_is_resumed(folder, block_rows, tmp_path, capsys):
    shutil.copytree(Path(__file__).with_name(folder), tmp_path, dirs_exist_ok=True)
    kept = set(tmp_path.iterdir())
    X = np.arange(48.0).reshape(12, 4) % 7
    y = np.arange(12) % 2
    scanner = WindowScanner(windows=[2], n_estimators=1)
    model = DeepForestClassifier("gcforest", n_estimators=1, max_layers=1, scanning=scanner, random_state=0)
    fresh = model.set_params(block_rows=block_rows).fit(X, y).predict_proba(X)
    resumed = model.set_params(checkpoint=tmp_path, verbose=True).fit(X, y).predict_proba(X)
    assert capsys.readouterr().err.count("from the checkpoint") == 2
    assert set(tmp_path.iterdir()) == kept
    assert np.array_equal(resumed, fresh)
