"""`sampled` and `gossip`, and the ranges that they stand on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamtree.data import SEA
from streamtree.models.linear import linear_model_for
from streamtree.models.messages import encode
from streamtree.models.sensor_ranges import range_of
from streamtree.protocol import Deployment, Schema, Send, Setup, find_protocol
from streamtree.protocol.algorithms.central import Batch
from streamtree.protocol.algorithms.gossip import Rumour
from streamtree.protocol.node import fingerprint, replica_of
from streamtree.protocol.wire.envelope import Envelope
from streamtree.protocol.wire.rows import PackedRows, WeightedRows
from streamtree.sim import simulate
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world
from streamtree.store import load, save

SCHEMA = Schema(("level", "wind", "heat"), (None, ("N", "E", "S"), None), ("a", "b", "c"))
both = pytest.mark.parametrize("name", ["sampled", "gossip"])


def mixed_rows(n_rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=n_rows)
    wind = np.where(random.random(n_rows) < 0.6, y, 0)
    X = np.column_stack([1000 + y + random.normal(size=n_rows), wind, random.normal(y == 1)])
    X[random.random(X.shape) < 0.05] = np.nan
    return X, y.astype(np.int32)


RANGES = tuple(map(range_of, mixed_rows(1000)[0].T))
DEPLOYMENT = Deployment(SCHEMA, n_nodes=2, ranges=RANGES)


def pair(name):
    return [find_protocol(name)(Setup(index, (1 - index,), (0.5,), DEPLOYMENT)) for index in range(2)]


def scores(name, source="sea", **settings):
    return simulate(source, protocols=[name], nodes=8, **settings).to_dict()["protocols"][name]


@pytest.mark.parametrize("stray", [-9999, 9999])
@pytest.mark.parametrize("n_strays", [1, 300])
@pytest.mark.parametrize("values", [np.linspace(0, 10, 1000), np.arange(1000) % 16, np.arange(1000) > 990])
def test_a_stray_reading_costs_the_others_little_precision(values, n_strays, stray):
    X = np.append(values, [stray] * n_strays).astype(float)[:, None]
    codec = PackedRows(Schema(("x",), (None,), (0, 1)), [range_of(X[:, 0])], bits_per_number=6)
    read, _ = codec.decode(codec.encode(X, np.zeros(len(X))), len(X))
    assert_allclose(read[:1000], X[:1000], atol=0.09)
    assert np.isnan(read[1000:]).all()


def test_a_range_without_strays_is_that_of_the_readings():
    assert range_of(np.array([3, np.nan, 1, 2, 8])) == (1, 8, True, True)
    assert range_of(np.array([np.nan])) == (0, 0, True, True)


def test_weights_stay_with_their_rows():
    X, y = mixed_rows(50)
    codec = WeightedRows(PackedRows(SCHEMA, RANGES, bits_per_number=8))
    _, labels, weights = codec.decode(codec.encode(X, y, 2.0 ** (6 - 3 * y)), 50)
    assert_array_equal(weights, 2.0 ** (6 - 3 * labels))
    assert_array_equal(np.bincount(labels), np.bincount(y))


@pytest.mark.parametrize("budget", [None, 100])
def test_the_sinks_counts_are_unbiased_though_errors_are_favoured(budget):
    settings = {"rows": 40_000, "nodes": 5, "topology": "line", "period": 1000, "budget": budget}
    tree = {"max_depth": 0, "leaf_prediction": "mc"}  # it misses every row of the rarer class
    world = build_world(make_scenario(settings | {"tree": tree, "protocols": ["sampled"]}))
    run = Run(world, find_protocol("sampled")).play()
    sink = replica_of(run.network.nodes[world.deployment.sink])
    counts = sink.summarise(sink.keys).statistics[0, :2]
    assert_allclose(counts / counts.sum(), np.bincount(world.rows.y) / 40_000, atol=0.04)
    assert budget or counts.sum() == pytest.approx(40_000, rel=0.1)
    assert run.sent_bytes[-1].sum() < 40_000 * 19 / 8  # every row, packed, over one hop


def test_sampled_keeps_more_of_the_rows_that_the_model_misses():
    _, node = pair("sampled")
    node.observe(0, *mixed_rows(500))
    node.spanning_tree.stamp = node.spanning_tree.stamp._replace(root_rank=0)
    X, y = mixed_rows(40_000, seed=1)
    missed = np.mean(replica_of(node).predict(X) != y)
    X, y, weights = node._select(X, y)
    wrong = replica_of(node).predict(X) != y
    assert wrong.mean() > 1.5 * missed
    assert np.average(wrong, weights=weights) == pytest.approx(missed, abs=0.03)


@both
def test_nodes_that_see_few_classes_learn_the_others(name):
    settings = {"source": "led", "rows": 12_000, "period": 200, "sharing": "label-skew", "loss": 0.1}
    assert scores(name, **settings)["global_accuracy"] > scores("local", **settings)["global_accuracy"] + 0.1


@both
def test_a_budget_holds_at_every_node(name):
    result = simulate("hyperplane", rows=20_000, period=100, nodes=8, protocols=[name], budget=25)
    assert max(result.nodes["bytes"].to_pylist()) <= 1.05 * 25 * len(result.periods)
    assert result.summary["accuracy"][0].as_py() > 0.8


@both
def test_strays_cost_little_accuracy(name):
    X, y = SEA(rows=6000).arrays()
    spoiled = np.where(np.random.default_rng(0).random(X.shape) < 0.002, -9999, X)
    assert scores(name, (spoiled, y))["global_accuracy"] > scores(name, (X, y))["global_accuracy"] - 0.02


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gossip", Rumour(5, b"short")),
        ("gossip", Rumour(5, b"\xff" * len(linear_model_for(SCHEMA, RANGES, {}).encode()))),
        ("sampled", Batch(0, 0, 1, b"\xc1")),
        ("sampled", Batch(0, 0, 1, encode(({0: 2}, b"ab")))),
        ("sampled", Batch(0, 0, 1, encode(({99: 1}, b"ab")))),
    ],
)
def test_bad_payloads_are_counted_and_dropped(name, message):
    node, _ = pair(name)
    sealed = Envelope(fingerprint(type(node), DEPLOYMENT), Rumour).seal(message)
    for payload in (b"", b"hello", sealed[:-1], sealed):
        node.receive(1, payload)
    assert node.payloads_dropped == 4 and not node.take_requests()


def exchange(nodes):
    """Each of two nodes speaks if its turn has come, and then mixes what it has heard, twice over."""
    for _ in range(3):
        for node, requests in [(node, node.take_requests()) for node in nodes]:
            for request in requests:
                if isinstance(request, Send):
                    nodes[1 - node.setup.index].receive(node.setup.index, request.payload)
                    nodes[1 - node.setup.index].receive(node.setup.index, request.payload)
                else:
                    node.wake(request.tag)


@pytest.mark.parametrize(("n_rows", "shares"), [(400, (0.5, 0.5)), (3, (1, 0))])
def test_gossip_takes_the_mean_unless_one_node_is_new(n_rows, shares):
    nodes = pair("gossip")
    nodes[0].observe(0, *mixed_rows(400))
    nodes[1].observe(700, *mixed_rows(n_rows, seed=1))
    expected = np.average([node._model.parameters for node in nodes], axis=0, weights=shares)
    exchange(nodes)
    for node in nodes:
        assert_allclose(node._model.parameters, expected, atol=np.abs(expected).max() / 40)


def test_the_linear_model_is_about_as_good_as_a_fitted_one():
    from sklearn.linear_model import LogisticRegression

    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 1)) + 0.3 * random.normal(size=(6000, 6))  # much alike
    y = (X[:, 0] - X[:, 1] + 0.2 * random.normal(size=6000) > 0).astype(np.int32)
    model = linear_model_for(Schema(tuple(range(6)), (None,) * 6, (0, 1)), tuple(map(range_of, X.T)), {})
    model.learn_alone(X[:3000], y[:3000])
    fitted = LogisticRegression().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:])
    assert np.mean(model.predict(X[3000:]) == y[3000:]) > fitted - 0.015


def test_the_tree_of_one_leaf_predicts_as_the_model_does(tmp_path):
    model = linear_model_for(SCHEMA, RANGES, {})
    assert model.estimator().predict_one({"level": 1.0}) is None
    model.learn_alone(*mixed_rows(500))
    save(model.estimator(), tmp_path / "tree.stm")
    tree = load(tmp_path / "tree.stm")
    X, _ = mixed_rows(200, seed=1)
    X[:2, 2] = [-9999, 8]
    winds = [None if np.isnan(code) else "NES"[int(code)] for code in X[:, 1]]
    shares = tree.predict_proba_many({"level": X[:, 0], "wind": winds, "heat": X[:, 2]})
    assert_allclose(shares, model.predict_proba(X), atol=1e-9)
    assert (tree.n_leaves, tree.leaf_prediction) == (1, "linear")
