"""Nodes that get no labels, the warm-up, and the score of the shared model alone."""

import numpy as np
import pandas as pd
import pytest

from streamtree._errors import InputError
from streamtree.sim import simulate

PROTOCOLS = ["local", "exact"]


def readings(regression=False):
    random = np.random.default_rng(0)
    x = random.normal(size=1200).round(2)
    node = np.tile(["a", "b", "c", "d, north"], 300)
    y = 3 * x if regression else np.where(x > 0, "wet", "dry")
    return pd.DataFrame({"t": np.arange(1200) // 4, "node": node, "x": x, "y": y})


def run(frame, **settings):
    columns = {"label": "y", "node": "node", "time": "t", "period": "20s", "protocols": PROTOCOLS}
    return simulate(frame, **columns | settings)


@pytest.mark.parametrize(("regression", "score"), [(False, "accuracy"), (True, "mae")])
def test_unlabelled_nodes_are_scored_apart_and_have_only_the_shared_model(regression, score):
    result = run(readings(regression), regression=regression, labelled_nodes=["a", "d, north"])
    nodes = result.nodes.to_pandas().query("protocol == 'exact'")
    without = nodes[nodes.unlabelled]
    local, exact = result.summary.to_pylist()
    assert list(without.node) == ["b", "c"]
    assert exact[f"unlabelled_{score}"] == pytest.approx(np.average(without[score], weights=without.rows))
    assert list(without[score]) == pytest.approx(list(without[f"shared_{score}"]))
    assert (local["nodes_without_predictions"], exact["nodes_without_predictions"]) == (2, 0)


@pytest.mark.parametrize("delay", [None, "30s"])
def test_blank_labels_make_the_same_network_as_naming_the_other_nodes(delay):
    frame = readings()
    blanked = frame.assign(y=frame.y.where(frame.node.isin(["a", "b"])))
    named = run(frame, labelled_nodes="a,b", label_delay=delay, predictions=True)
    blank = run(blanked, label_delay=delay, predictions=True)
    assert named.predictions["predicted"] == blank.predictions["predicted"]
    for column in ("unlabelled_nodes", "nodes_without_predictions", "bytes"):
        assert named.summary[column] == blank.summary[column]
    assert blank.summary["unlabelled_accuracy"].null_count == 2


def test_the_shared_score_is_the_score_without_the_correction():
    corrected, plain = (
        run(readings(), label_delay="30s", personal=personal, protocols=["central"]).summary
        for personal in (True, False)
    )
    assert corrected["shared_accuracy"] == plain["accuracy"] != corrected["accuracy"]


@pytest.mark.parametrize("warm_up", ["100s", 400])
def test_a_warm_up_is_learned_but_not_scored(warm_up):
    whole = run(readings()).periods.to_pandas().query("protocol == 'exact' and period >= 5")
    scores = run(readings(), score_from=warm_up).summary.to_pylist()[1]
    assert (scores["rows"], scores["correct"], scores["unpredicted"]) == (800, whole.correct.sum(), 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"labelled_nodes": ["e"]}, "no node e"), ({"score_from": "1h"}, "leaves no row")],
)
def test_a_case_that_cannot_be_scored_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        run(readings(), **settings)


def test_rows_without_a_prediction_are_counted_whether_or_not_they_have_a_label():
    frame = readings()
    named = run(frame, labelled_nodes=["a"], score_from="40s")
    blank = run(frame.assign(y=frame.y.where(frame.node == "a")), score_from="40s")
    assert named.summary["unpredicted"].to_pylist() == blank.summary["unpredicted"].to_pylist() == [780, 0]
