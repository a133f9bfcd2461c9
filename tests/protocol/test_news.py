"""The network talks when there is something new to learn, and otherwise stays quiet."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binom

from streamtree.models.decider import Pace
from streamtree.models.tree.alarm import are_surprising
from streamtree.models.tree.model import SharedHoeffdingTree
from streamtree.protocol import Schema
from streamtree.sim import simulate

N_NODES = 8
SETTINGS = {"node": "node", "time": "time", "period": "1s", "personal": False, "protocols": ["exact"]}


def log(times, seed=0):
    """Every node has five rows at each of these times, of a simple rule with a little noise."""
    random = np.random.default_rng(seed)
    time = np.repeat(times, 5 * N_NODES)
    a, b = random.normal(size=(2, len(time)))
    y = np.where(a + random.normal(0, 0.2, len(a)) > 0, "high", "low")
    return {"time": time, "node": np.arange(len(time)) % N_NODES, "a": a, "b": b, "y": y}


def scores(columns, **settings):
    return simulate(pa.table(columns), **SETTINGS | settings).summary.to_pylist()[0]


def test_the_first_late_labels_are_learned_in_their_own_period():
    assert scores(log(np.arange(20)), label_delay="12s", score_from="14s")["accuracy"] > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_a_new_class_at_one_node_reaches_the_others_before_they_meet_it(seed):
    columns = log(np.arange(130), seed)
    is_new = (columns["time"] >= 122) & (columns["node"] == seed) | (columns["time"] == 129)
    columns["b"][is_new] += 8
    columns["y"][is_new] = "odd"
    assert scores(columns, score_from="129s")["accuracy"] > 0.8


def test_a_burst_after_a_long_silence_is_learned_at_once():
    columns = log(np.r_[0, 400:404])
    columns["a"][columns["time"] == 0] = 0  # so that the first rows teach nothing
    assert scores(columns, score_from="403s")["accuracy"] > 0.8


def test_a_leaf_that_makes_no_errors_is_not_collected_again():
    columns = log(np.arange(100))
    noisy = scores(columns)["bytes"]
    columns["y"][1:] = "low"
    columns["y"][0] = "high"
    assert scores(columns)["bytes"] < 0.8 * noisy


def test_classes_that_come_one_after_another_are_no_reason_to_split():
    columns = log(np.arange(60))
    columns["y"] = columns["time"] // 10
    columns["a"] += 8 * columns["y"]
    found = scores(columns)
    assert found["leaves"] == 1
    assert found["accuracy"] > 0.8


@pytest.mark.parametrize("rows, rate", [(10, 0.01), (50, 0.1), (200, 0.4), (2000, 0.02)])
def test_the_usual_errors_are_seldom_surprising(rows, rate):
    errors = [count for count in range(rows + 1) if are_surprising(count, rate * rows, rows, n_tests=20)]
    assert errors == list(range(errors[0], rows + 1))
    assert binom.sf(errors[0] - 1, rows, rate) < 0.05 / 20


def test_the_rows_after_the_first_split_are_no_more_news_than_those_before():
    random = np.random.default_rng(0)
    replica = SharedHoeffdingTree.factory(Schema(("a", "b"), (None, None), (0, 1)), {})()
    X = random.normal(size=(5200, 2))
    y = (X[:, 0] > 0.7).astype(np.int32)
    replica.observe(X[:5000], y[:5000])
    replica.apply(replica.decider.decide(replica.summarise(replica.keys), 1, Pace(True, 1)).update)
    replica.observe(X[5000:], y[5000:])
    assert len(replica.keys) == 2 and not replica.alarm.take(N_NODES)


@pytest.mark.parametrize("protocol", ["exact", "consensus", "central"])
@pytest.mark.parametrize(
    "fault", [{"kind": "join", "at": 9}, {"kind": "crash", "at": 8.5, "until": 9, "keep_memory": False}]
)
def test_a_blank_node_has_the_model_for_its_first_rows(protocol, fault):
    columns = log(np.arange(10))
    settings = SETTINGS | {"protocols": [protocol], "labelled_nodes": [0, 1, 2], "score_from": "9s"}
    result = simulate(pa.table(columns), faults=[fault | {"nodes": [5]}], **settings)
    assert result.nodes["accuracy"][5].as_py() >= 0.8


@pytest.mark.parametrize("class_weight", [None, {0: 0.25, 1: 0.25}, {1: 5}, "balanced"], ids=str)
def test_errors_are_news_when_they_rise_whatever_the_classes_weigh(class_weight):
    random = np.random.default_rng(0)
    settings = {"class_weight": class_weight, "max_depth": 0}
    replica = SharedHoeffdingTree.factory(Schema(("a", "b"), (None, None), (0, 1)), settings)()

    def observe(n_rows, noise):
        X = random.normal(size=(n_rows, 2))
        replica.observe(X, ((X[:, 0] > 0.5) ^ (random.random(n_rows) < noise)).astype(np.int32))

    for period in range(5):
        observe(200 * 2**period, noise=0.02)
        replica.apply(replica.decider.decide(replica.summarise(replica.keys), period, Pace(True, 1)).update)
    observe(300, noise=0.02)
    assert not replica.alarm.take(N_NODES)
    observe(300, noise=0.25)
    assert replica.alarm.take(N_NODES)
