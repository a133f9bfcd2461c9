"""The regression tree as a shared model."""

import numpy as np
import pytest
from msgspec.structs import replace

from streamtree import HoeffdingTreeRegressor
from streamtree._errors import InputError
from streamtree.data.rows import Rows, Schema
from streamtree.models.decider import Pace
from streamtree.models.messages import MalformedMessage, Update
from streamtree.models.tree.changes import ROOT_KEY, Refresh
from streamtree.models.tree.model import SharedHoeffdingTree
from streamtree.sim import simulate
from streamtree.stream.leaves.layout import predictor_size, statistics_of
from streamtree.stream.leaves.predicting.summaries import predictor_from

pytestmark = pytest.mark.kernels

SCHEMA = Schema(("a", "b", "wind", "c", "d"), (None, None, ("N", "S", "W"), None, None), regression=True)
EAGER = Pace(False, 8)


def readings(n_rows, seed=0, bend=0.0):
    """Two sensors that nearly agree, and whose difference matters. One has gaps. The noise is 1."""
    rng = np.random.default_rng(seed)
    X = 1000 + 10 * rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, 5))
    X[:, 2] = rng.integers(3, size=n_rows)
    X[rng.random(n_rows) < 0.3, 3] = np.nan
    X[:, 4] = rng.uniform(-1, 1, n_rows)
    return X, 3 * X[:, 0] - 2 * X[:, 1] + X[:, 2] + bend * np.abs(X[:, 4]) + rng.normal(size=n_rows)


def relayed(models, keys):
    """The totals, as they come up a chain of nodes."""
    heard = None
    for model in models:
        summary = model.summarise(keys)
        if heard is not None:
            model.codec.merge(summary, heard)
        heard = model.codec.decode(model.codec.encode(summary), summary.keys, len(summary.tallies))
    return heard


def averaged(models, keys, rounding=0.05):
    """The totals, from what each node tells in two rounds."""
    mean = models[0].summarise(keys).zeros()
    for model in models:
        level = model.summarise(keys)
        told = level.zeros()
        for _ in range(2):
            change = level.zeros()
            model.codec.merge(change, level)
            model.codec.merge(change, told, -1.0)
            payload = model.codec.encode_change(change, level, rounding)
            model.codec.merge(
                told, model.codec.decode_change(payload, level.keys, len(level.tallies), rounding)
            )
        model.codec.merge(mean, told, 1 / len(models))
    models[0].codec.scale_to_totals(mean, len(models))
    return mean


def grown(collect, settings=None, scale=1.0, offset=0.0):
    make = SharedHoeffdingTree.factory(SCHEMA, settings or {})
    models = [make() for _ in range(4)]
    for period in range(8):
        for node, model in enumerate(models):
            X, y = readings(150, seed=10 * period + node, bend=10)
            model.observe(X, offset + scale * y)
        update = models[0].decider.decide(collect(models, tuple(models[0].keys)), period, EAGER).update
        for model in models:
            model.decider.check(update)
            model.apply(update)
    return make, models


@pytest.mark.parametrize("collect", [relayed, averaged])
@pytest.mark.parametrize(("scale", "offset"), [(1.0, 0.0), (1e-6, -40.0), (1e12, 0.0)])
def test_nodes_grow_one_good_tree_whatever_the_unit(collect, scale, offset):
    _, models = grown(collect, scale=scale, offset=offset)
    X, y = readings(2000, seed=99, bend=10)
    assert len({model.structure() for model in models}) == 1
    assert models[0].tree.structure()[0].feature == 4
    # Noise alone gives 0.8, and one linear model 2.7.
    assert np.abs((models[1].predict(X) - offset) / scale - y).mean() < 1.1


@pytest.mark.parametrize("rows_a_node", [1, 3, 400])
def test_a_chain_keeps_weights_exactly_and_the_model_nearly(rows_a_node):
    make = SharedHoeffdingTree.factory(SCHEMA, {})
    models = [make() for _ in range(6)]
    exact = models[0].summarise([ROOT_KEY])
    for node, model in enumerate(models):
        model.observe(*readings(rows_a_node, seed=node), adapt=False)
        model.codec.merge(exact, model.summarise([ROOT_KEY]))
    heard = relayed(models, [ROOT_KEY])
    layout = models[0].tree.layout
    for summary in exact, heard:
        assert models[0].codec.rows_in(summary).tolist() == [6 * rows_a_node]
    if rows_a_node < 400:
        return
    weights = [statistics_of(layout, summary.statistics[0]).counts[::2] for summary in (exact, heard)]
    np.testing.assert_array_equal(*weights)

    X, y = readings(1000, seed=99)
    errors = []
    for summary in exact, heard:
        model = make()
        model.tree.predictors[model.tree.child[0]] = predictor_from(
            layout, summary.statistics[0], np.zeros(predictor_size(layout))
        )
        errors.append(np.abs(model.predict(X) - y).mean())
    assert errors[1] < 1.03 * errors[0]


@pytest.mark.parametrize("settings", [{}, {"leaf_prediction": "mean"}, {"adaptive": True}])
def test_a_snapshot_a_restart_and_the_estimator_predict_alike(settings):
    make, [model, *_] = grown(relayed, settings)
    X, y = readings(1000, seed=99, bend=10)
    restarted = make()
    restarted.load_state(model.state())
    np.testing.assert_array_equal(restarted.predict(X), model.predict(X))
    assert restarted.own_rows() == model.own_rows()
    assert isinstance(model.estimator(), HoeffdingTreeRegressor)
    np.testing.assert_array_equal(model.estimator().predict_many(Rows(SCHEMA, X, y)), model.predict(X))
    late = make()
    late.restore(model.snapshot())
    assert late.structure() == model.structure()
    assert np.abs(late.predict(X) - y).mean() == pytest.approx(np.abs(model.predict(X) - y).mean(), rel=0.1)


def test_damaged_messages_are_refused():
    model = SharedHoeffdingTree.factory(SCHEMA, {})()
    model.observe(*readings(300), adapt=False)
    summary = model.summarise(model.keys)
    with pytest.raises(MalformedMessage):
        model.codec.decode(model.codec.encode(summary)[:-9], summary.keys, len(summary.tallies))
    packed = model._blueprint.predictors.encode(model.whole_tree().predictors[0])
    cut_short = Refresh(ROOT_KEY, replace(packed, model=packed.model[:-3]))
    with pytest.raises(MalformedMessage):
        model.decider.check(Update.of(model.version, 0, 1, [cut_short]))


def test_a_classifiers_setting_is_refused_by_name():
    with pytest.raises(InputError, match="no key `class_weight`"):
        SharedHoeffdingTree.factory(SCHEMA, {"class_weight": "balanced"})


def test_a_nodes_intervals_follow_the_shared_tree():
    _, [model, *_] = grown(relayed)
    model.observe(*readings(3000, seed=50, bend=10))
    X, y = readings(2000, seed=99, bend=10)
    lower, upper = model.estimator().predict_interval_many(Rows(SCHEMA, X, y)).T
    assert ((lower <= y) & (y <= upper)).mean() == pytest.approx(0.9, abs=0.03)


def test_every_protocol_that_shares_a_tree_beats_learning_alone():
    protocols = ["local", "central", "sampled", "exact", "consensus"]
    result = simulate("friedman", rows=12_000, nodes=12, protocols=protocols, personal=False)
    errors = {name: row["global_mae"] for name, row in result.to_dict()["protocols"].items()}
    assert errors.pop("local") > max(errors.values())
