import networkx as nx
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from river import datasets

from streamtree import load, save
from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.sim import simulate

SMALL = {"rows": 6000, "tree": {"tau": 0.15}, "rounds": 3}


@pytest.fixture(scope="module")
def default():
    return simulate("sea")


def test_by_default_the_sharing_protocols_end_near_central_with_one_tree(default):
    local, central, _, consensus, exact, *_ = default.to_dict()["protocols"].values()
    assert local["bytes"] == 0 < exact["bytes"] < central["bytes"] / 5
    for protocol in consensus, exact:
        assert protocol["distinct_trees"] == 1
        assert protocol["accuracy"] > central["accuracy"] - 0.01
        assert protocol["leaves"] == pytest.approx(central["leaves"], rel=0.3)


def test_the_tables_add_up(default):
    assert len(default.history) == 7 * 20 * (100 + 20)
    for table in default.history, default.nodes, default.periods:
        totals = table.group_by("protocol", use_threads=False).aggregate(
            [("bytes", "sum"), ("correct", "sum")]
        )
        assert totals["bytes_sum"] == default.summary["bytes"]
        assert totals["correct_sum"] == default.summary["correct"]
    assert default.summary["rows"].to_pylist() == [50_000] * 7


def test_a_nodes_tree_is_a_classifier_that_learns_on_and_saves(default, tmp_path):
    tree = default.trees["exact"][7]
    save(tree, tmp_path / "tree.model")
    again = load(tmp_path / "tree.model")
    assert again.to_rules() == tree.to_rules()
    again.learn_one({0: 1.0, 1: 1.0, 2: 1.0}, 0)
    assert [again.predict_one({0: x, 1: x, 2: 5.0}) for x in (1.0, 9.0)] == [0, 1]


def test_under_label_skew_sharing_beats_learning_alone():
    result = simulate("led", rows=10_000, sharing="label-skew", protocols=["local", "consensus", "exact"])
    local, *sharing = result.summary["global_accuracy"].to_pylist()
    assert min(sharing) > local + 0.15


def test_a_row_is_predicted_before_any_node_learns_it():
    random = np.random.default_rng(0)
    noise = random.random((3000, 20)), random.integers(0, 2, 3000)
    summary = simulate(noise, nodes=5, period=3000).summary
    assert max(summary["accuracy"].to_pylist()) < 0.54
    assert summary["global_accuracy"].to_pylist() == [None] * 7


def test_the_order_of_edges_changes_nothing():
    first, second = (
        simulate(topology=nx.Graph(edges), loss=0.2, **SMALL)
        for edges in ([(2, 0), (0, 1), (1, 3)], [(3, 1), (1, 0), (0, 2)])
    )
    assert first.history == second.history


def test_another_seed_gives_another_run():
    assert simulate(nodes=4, **SMALL).history != simulate(nodes=4, seed=1, **SMALL).history


def test_a_node_without_rows_relays_and_holds_the_common_tree():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"site": ["north", "south"] * 3000, "x": random.random(6000)})
    frame["high"] = frame.x > 0.5
    graph = nx.path_graph(["north", "mast", "south"])
    result = simulate(
        frame, node="site", label="high", topology=graph, protocols=["central", "consensus", "exact"]
    )
    masts = result.nodes.filter(pc.field("node") == "mast")
    assert masts["rows"].to_pylist() == [0, 0, 0]
    assert masts["accuracy"].null_count == 3
    assert min(masts["leaves"].to_pylist()) > 1
    assert result.summary["distinct_trees"].to_pylist() == [1, 1, 1]
    assert [result.trees[name]["mast"].predict_one({"x": 0.9}) for name in result.trees] == [True] * 3


@pytest.mark.parametrize(
    "source",
    [
        datasets.Phishing(),
        (np.zeros((1, 1)), ["only"]),
        (np.full((900, 2), np.nan), [0, 1, 2] * 300),
        ({"kind": list("abc") * 900}, list("xyz") * 900),
    ],
    ids=["river", "one row", "all missing", "categories alone"],
)
@pytest.mark.parametrize("adaptive", [False, True])
def test_odd_sources_run_in_every_protocol(source, adaptive):
    protocols = ["central", "central-packed", "consensus", "consensus-printed", "exact"]
    result = simulate(source, nodes=3, protocols=protocols, adaptive=adaptive)
    assert result.summary["distinct_trees"].to_pylist() == [1] * 5


@pytest.mark.parametrize("protocol", ["central", "consensus", "exact"])
def test_an_adaptive_network_recovers_from_drift_and_agrees(protocol):
    def late_accuracy(adaptive):
        result = simulate("led", rows=20_000, nodes=8, drift="abrupt", adaptive=adaptive, protocols=protocol)
        assert result.summary["distinct_trees"][0].as_py() == 1
        return pc.mean(result.periods["accuracy"][24:30]).as_py()

    assert late_accuracy(True) > max(late_accuracy(False) + 0.03, 0.7)


class Forgetful(Node):
    def observe(self, period, X, y):
        self.learn(X, y)


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"protocols": ["rumour"]}, "no protocol 'rumour'"),
        ({"protocols": []}, "at least one protocol"),
        ({"protocols": [Forgetful]}, "one prediction for each row"),
        ({"loss": 30}, r"radio\.loss"),
        ({"radio": {"frame_bytes": 10}}, "more than header_bytes"),
        ({"radio": {"speed": 1}}, "speed"),
        ({"nodez": 3}, "nodez"),
        ({"tree": {"depth": 3}}, "no key `depth`"),
        ({"protocol": {"agree": False}}, "lazy = false"),
        ({"drift_share": 0.5}, "need a built-in stream with a `drift`"),
        ({"nodes": 5000, "period": 1}, "node-periods"),
        ({"max_memory_gib": 1e-4}, "max_memory_gib"),
        ({"source": (np.array([[1e38]]), [0])}, "reads at most"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(settings, cause):
    with pytest.raises(InputError, match=cause):
        simulate(**settings)
