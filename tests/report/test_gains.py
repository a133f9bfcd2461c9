"""The advice on nodes without labels, on who gains, on newcomers, and on the user's costs."""

import re

import numpy as np
import pandas as pd
import pytest

from streamtree.report import recommend, words
from streamtree.report.pages.simulation import simulation_page
from streamtree.sim import simulate
from streamtree.sim.results.choice import OWN, choose


def run(frame, **settings):
    return simulate(
        frame, label="y", node="node", time="t", period="5s", protocols=["local", "exact"], **settings
    )


def readings(rare=0.5):
    x = np.random.default_rng(0).random(2400)
    node = np.tile(list("abcd"), 600)
    return pd.DataFrame(
        {"t": np.arange(2400) // 4, "node": node, "x": x, "y": np.where(x < rare, "wet", "dry")}
    )


def summary(protocol, n_bytes, **scores):
    usual = {"first_battery_empty_s": None, "periods_behind": 0, "periods": 10, "distinct_trees": 1}
    return {"protocol": protocol, "bytes": n_bytes, **usual, **scores}


def test_silence_is_never_advised_where_nodes_with_blank_labels_get_nothing_by_it():
    frame = readings()
    result = run(frame.assign(y=frame.y.where(frame.node == "a")))
    advice = recommend(result)
    assert result.to_dict()["recommended"] == advice.protocol == "exact"
    assert advice.passed_over == {"local": "leaves 3 nodes without predictions"}
    assert any(caveat.startswith("No score includes the 3 nodes without labels") for caveat in advice.caveats)


def test_the_page_says_what_the_unlabelled_nodes_and_the_shared_model_get():
    result = run(readings(), labelled_nodes=["a", "b"])
    exact = result.to_dict()["protocols"]["exact"]
    page = simulation_page(result)
    assert f"At the 2 nodes without labels, exact scores {exact['unlabelled_accuracy']:.1%}." in page
    assert f"<td>{exact['shared_accuracy']:.1%}</td>" in page


def test_a_newcomer_gains_and_its_first_periods_are_reported():
    frame = readings()
    result = run(frame[(frame.node != "d") | (frame.t >= 400)], label_delay="50s")
    local, exact = result.summary.to_pylist()
    assert result.nodes["joined"].to_pylist() == [None, None, None, 80] * 2
    assert local["newcomer_accuracy"] == 0 and exact["newcomer_accuracy"] > 0.9
    gains, newcomers = recommend(result).findings
    ours, alone = (result.nodes["accuracy"][row].as_py() for row in (7, 3))
    assert f"d (+{100 * (ours - alone):.1f} points)" in gains
    assert re.search(r"1 node joined late.* needs no time .* Learning alone, .* needs 1\d periods", newcomers)


def test_a_newcomer_without_labels_is_not_said_to_learn_alone():
    result = run(readings(), faults=[{"kind": "join", "nodes": ["b"], "at": 30}], labelled_nodes=["a", "c"])
    newcomers = recommend(result).findings[-1]
    assert "1 node joined late" in newcomers and "Learning alone" not in newcomers


def test_a_node_that_joins_by_a_fault_is_a_newcomer():
    result = run(readings(), faults=[{"kind": "join", "nodes": ["b"], "at": 3}])
    assert result.nodes["joined"].to_pylist()[:4] == [None, 3, None, None]


def test_an_error_costs_the_weight_of_its_true_class():
    result = run(readings(rare=0.05), tree={"class_weight": {"wet": 20}})
    errors = result.confusion.to_pandas().query("protocol == 'exact' and label != predicted")
    total = errors.rows @ np.where(errors.label == "wet", 20, 1)
    assert result.summary["cost"][1].as_py() == pytest.approx(total / 2400)
    assert any("goes by class_weight" in caveat for caveat in recommend(result).caveats)
    assert f"<td>{words.score(total / 2400, 'cost')}<br>" in simulation_page(result)


def test_a_nodes_gain_goes_by_the_users_costs():
    frame = readings(rare=0.2)
    late = frame[(frame.node != "d") | (frame.t >= 400)]
    result = run(late, label_delay="50s", tree={"class_weight": {"wet": 20}})
    ours, alone = (result.nodes["cost"][row].as_py() for row in (7, 3))
    gain = f"{1 - ours / alone:.0%} less cost"
    assert f"d ({gain})" in recommend(result).findings[0]
    assert f">{gain}</td>" in simulation_page(result)


def test_the_users_costs_overrule_accuracy_and_macro_f1():
    accurate = summary("local", 0, accuracy=0.99, macro_f1=0.9)
    careful = summary("exact", 100, accuracy=0.9, macro_f1=0.7)
    assert choose([accurate, careful], OWN)[0]["protocol"] == "local"
    assert choose([accurate | {"cost": 0.5}, careful | {"cost": 0.2}], OWN)[0]["protocol"] == "exact"
