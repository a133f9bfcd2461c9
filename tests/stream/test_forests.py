import pickle

import numpy as np
import pytest
from river import checks
from scipy import stats

from streamtree import (
    HoeffdingAdaptiveTreeClassifier,
    HoeffdingForestClassifier,
    HoeffdingForestRegressor,
    HoeffdingTreeClassifier,
    load,
    save,
)
from streamtree._errors import InputError
from streamtree.cli.models import predict_files, summary
from streamtree.data.options import ReadOptions
from streamtree.data.task import Task
from streamtree.stream.drift.record import drifts_among
from streamtree.stream.ensemble.bagging import Bagging
from streamtree.stream.ensemble.votes import MEMORIES, blank_skill, vote
from streamtree.tree.frozen import ModelKind, freeze

both = pytest.mark.parametrize("forest", [HoeffdingForestClassifier, HoeffdingForestRegressor])


def stream(forest, n_rows, seed=0):
    """Rows with gaps, whose rule turns round halfway."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 4))
    sign = np.where(np.arange(n_rows) < n_rows // 2, 1, -1)
    y = sign * (8 * np.abs(X[:, 0] - 0.5) + 2 * X[:, 1] - 3) + rng.normal(0, 0.3, n_rows)
    X[1:, 2][rng.random(n_rows - 1) < 0.1] = np.nan
    return X, y if forest is HoeffdingForestRegressor else np.digitize(y, [-1, 0.5])


@both
def test_passes_rivers_checks(forest):
    checks.check_estimator(forest(n_models=2))


@both
def test_one_seed_gives_one_result_whatever_the_threads_and_batches(forest):
    X, y = stream(forest, 3000)
    whole = forest(4, seed=3).prequential(X, y).tolist()

    pieces = forest(4, seed=3, n_jobs=3)
    cuts = [1, 8, 700, 701, 2000]
    batches = zip(np.split(X, cuts), np.split(y, cuts), strict=True)
    assert [answer for batch in batches for answer in pieces.prequential(*batch).tolist()] == whole

    by_row = forest(4, seed=3)
    for row, target, expected in zip(X[:600].tolist(), y.tolist(), whole, strict=False):
        assert by_row.predict_one(dict(enumerate(row))) == expected
        by_row.learn_one(dict(enumerate(row)), target)
    assert forest(4, seed=4).prequential(X, y).tolist() != whole


@both
def test_a_saved_or_pickled_forest_goes_on_as_if_it_had_never_stopped(forest, tmp_path):
    X, y = stream(forest, 3000)
    unbroken = forest(3, seed=1)
    unbroken.learn_many(X[:1600], y[:1600])
    save(unbroken, tmp_path / "forest.model")
    twins = load(tmp_path / "forest.model"), pickle.loads(pickle.dumps(unbroken))
    expected = unbroken.prequential(X[1600:], y[1600:])
    for twin in twins:
        np.testing.assert_allclose(twin.prequential(X[1600:], y[1600:]), expected, atol=1e-6)
        assert twin.drifts == unbroken.drifts


@pytest.mark.parametrize(
    "model", [HoeffdingForestClassifier, HoeffdingForestRegressor, HoeffdingAdaptiveTreeClassifier]
)
def test_a_drift_is_told_once_and_only_after_it_has_come(model):
    X, y = stream(model, 8000)
    learner = model()
    learner.learn_many(X[:4000], y[:4000])
    assert learner.drifts == []
    learner.learn_many(X[4000:5500], y[4000:5500])
    [row] = learner.drifts
    assert 4000 < row < 5000


def test_a_drift_needs_half_of_the_trees_in_close_succession():
    assert drifts_among([[100, 9000], [5000, 9100, 9200], [9300], []]) == [9100]


def test_a_forest_beats_one_tree_where_the_classes_are_tangled():
    X = np.random.default_rng(0).random((6000, 5))
    y = np.sin(7 * X[:, 0]) + np.sin(7 * X[:, 1]) + np.sin(7 * X[:, 2]) > 0
    tree, forest = (
        np.mean(kind().prequential(X, y) == y)
        for kind in (HoeffdingTreeClassifier, HoeffdingForestClassifier)
    )
    assert forest > tree + 0.02


def test_the_trees_split_on_different_features():
    X = np.random.default_rng(0).random((3000, 6))
    forest = HoeffdingForestClassifier(adaptive=False, max_depth=1)
    forest.learn_many(X, X[:, 0] + 0.8 * X[:, 1] > 0.9)
    frozen = freeze(forest)
    assert frozen.kind is ModelKind.FOREST
    assert frozen.vote_weights.tolist() == forest.vote_weights
    assert {frozen.tree(index).split(0).feature for index in range(10)} == {0, 1}


def test_intervals_cover_what_they_say():
    X, y = (part[:5000] for part in stream(HoeffdingForestRegressor, 10_000))
    forest = HoeffdingForestRegressor(4)
    forest.learn_many(X[:4000], y[:4000])
    lower, upper = forest.predict_interval_many(X[4000:], 0.9).T
    assert 0.86 < np.mean((lower <= y[4000:]) & (y[4000:] <= upper)) < 0.95


def test_all_trees_together_keep_to_the_memory_limit():
    X, y = stream(HoeffdingForestClassifier, 4000)
    free, held = (
        HoeffdingForestClassifier(3, tau=0.3, adaptive=False, max_size=size) for size in (100, 0.15)
    )
    for forest in free, held:
        forest.learn_many(X, y)
    leaf_bytes = [
        sum(tree.statistics.nbytes + 2 * tree.predictors.nbytes for tree in forest._model.trees)
        for forest in (held, free)
    ]
    assert leaf_bytes[0] <= 0.15 * 2**20 < leaf_bytes[1]


def test_new_labels_features_and_categories_reach_every_tree():
    forest = HoeffdingForestClassifier(3)
    for _ in range(40):
        forest.learn_one({"level": 1.0}, "dry")
    for step in range(60):
        forest.learn_one({"level": 9.0, "wind": "NESW"[step % 4], f"extra {step % 3}": 1}, "wet")
    with pytest.raises(InputError, match="infinity"):
        forest.learn_one({"level": np.inf}, "storm")
    assert forest.classes == ["dry", "wet"]
    assert forest.predict_one({"level": 9.0, "wind": "S"}) == "wet"
    assert sum(forest.predict_proba_one({"level": 1.0}).values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_models": 0},
        {"n_models": 2.5},
        {"feature_share": 3},
        {"lambda_value": 0},
        {"n_jobs": 0},
        {"tau": -1},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        HoeffdingForestClassifier(**arguments)


@pytest.mark.kernels
@pytest.mark.parametrize("rate", [0.1, 3, 100])
def test_bagging_draws_poisson_weights_apart_for_each_tree(rate):
    bagged = Bagging(0, n_trees=2, rate=rate).draw(np.ones(20_000))
    shares = np.bincount(bagged[0].astype(int)) / 20_000
    np.testing.assert_allclose(shares, stats.poisson(rate).pmf(range(len(shares))), atol=0.01)
    assert abs(np.corrcoef(bagged)[0, 1]) < 0.03


@pytest.mark.kernels
def test_the_vote_matches_its_slow_twin():
    rng = np.random.default_rng(0)
    opinions = rng.dirichlet(np.ones(3), (4, 300))
    y = opinions[np.arange(300) // 40 % 4, np.arange(300)].argmax(axis=1)
    found = vote(blank_skill(4, Task.CLASSIFICATION, MEMORIES), opinions, y, np.ones(300))

    spans, powers = np.array(MEMORIES).T[..., None]
    tree_losses = np.zeros((len(MEMORIES), 4))
    vote_losses = np.zeros(len(MEMORIES))
    for row, truth in enumerate(np.eye(3)[y]):
        weights = (tree_losses + 1e-3) ** -powers
        votes = weights / weights.sum(axis=1, keepdims=True) @ opinions[:, row]
        if row > 1:  # until then the memories tie
            np.testing.assert_allclose(found[row], votes[vote_losses.argmin()])
        vote_losses += (((votes - truth) ** 2).sum(axis=1) - vote_losses) / 1000
        tree_losses += (((opinions[:, row] - truth) ** 2).sum(axis=1) - tree_losses) / spans


@both
def test_show_and_predict_take_a_saved_forest(forest, tmp_path):
    X, y = stream(forest, 1000)
    model = forest(2)
    model.learn_many({"a": X[:, 0], "b": X[:, 1]}, y)
    frozen = freeze(model)
    (tmp_path / "rows.csv").write_text("b,a\n0.1,0.2\n0.9,0.5\n")
    found, _ = predict_files(model, frozen, [str(tmp_path / "rows.csv")], None, (), ReadOptions())
    predict = model.predict_many if frozen.schema.regression else model.predict_proba_many
    np.testing.assert_allclose(found, predict({"a": [0.2, 0.5], "b": [0.1, 0.9]}))
    assert frozen.schema.regression == (forest is HoeffdingForestRegressor)
    assert summary(model, frozen)["trees"] == 2


def test_on_a_steady_stream_only_the_eager_trees_keep_taking_alarm():
    random = np.random.default_rng(0)
    X = random.random((10_000, 2))
    y = (X[:, 0] > 0.5) ^ (random.random(len(X)) < 0.1)
    forest = HoeffdingForestClassifier()
    on_trial = np.zeros(10)
    for start in range(0, len(X), 100):
        forest.learn_many(X[start : start + 100], y[start : start + 100])
        on_trial += [tree.n_slots > tree.n_leaves for tree in forest._model.trees]
    assert on_trial[::5].min() > 2 * np.delete(on_trial, [0, 5]).mean()
