"""A host of a few lines drives the protocols, and they carry a model that is no tree."""

import heapq
import itertools
import json
import tomllib

import numpy as np
import pytest
import tomli_w

from streamtree.data.task import Task
from streamtree.models import MODELS, SharedModel
from streamtree.protocol import Deployment, Schema, Send, Setup, find_protocol

SCHEMA = Schema(features=("level",), categories=(None,), classes=("low", "high"))
UNLABELLED = Schema(features=("level",), categories=(None,), task=Task.UNSUPERVISED)
LINE = [(1,), (0, 2), (1,)]


def drive(protocol, deployment, rows_of, periods, joins_at=(0, 0, 0)):
    """Three nodes in a line, through public names alone. Time is in periods."""
    kind = find_protocol(protocol)
    nodes = [kind(Setup(i, near, (1 / 3,) * len(near), deployment)) for i, near in enumerate(LINE)]
    order = itertools.count()
    events = [(p, next(order), i, "observe", (p, *rows_of(i, p))) for p in range(periods) for i in range(3)]
    while events and events[0][0] < periods:
        now, _, index, event, arguments = heapq.heappop(events)
        if now < joins_at[index]:
            if event == "receive":
                heapq.heappush(events, (now, next(order), arguments[0], "undelivered", (index,)))
            continue
        getattr(nodes[index], event)(*arguments)
        for request in nodes[index].take_requests():
            if isinstance(request, Send):
                for to in request.to or LINE[index]:
                    heapq.heappush(
                        events, (now + 0.001, next(order), to, "receive", (index, request.payload))
                    )
            else:
                wake = now + request.after_periods, next(order), index, "wake", (request.tag,)
                heapq.heappush(events, wake)
    return nodes


def thirds(index, period):
    """Each node sees a third of the range, so those at the ends never see the other class."""
    X = np.random.default_rng([index, period]).uniform(index, index + 1, (50, 1))
    return X, X[:, 0] > 1.5


def test_three_exact_nodes_learn_what_none_could_alone():
    deployment = Deployment(SCHEMA, n_nodes=3, settings={"leaf_prediction": "mc"})
    levels = [[0.2], [1.3], [1.7], [2.9]]
    assert [node.predict(levels).tolist() for node in drive("exact", deployment, thirds, 20)] == [
        [0, 0, 1, 1]
    ] * 3
    assert drive("local", deployment, thirds, 20)[0].predict(levels).tolist() == [0, 0, 0, 0]


class RunningMean(SharedModel):
    """A model without labels: the mean of the first feature, which it predicts for every row."""

    def statistics(self, X, y, weights):
        return np.array([weights.sum(), weights @ X[:, 0]])

    def predict(self, X):
        rows, total = self.totals
        return np.full(len(X), total / rows if rows else np.nan)


@pytest.mark.parametrize("protocol", ["central", "exact", "consensus"])
@pytest.mark.parametrize("last_joins_at", [0, 6])
def test_a_running_mean_goes_through_a_protocol_unchanged(protocol, last_joins_at):
    def rows_of(index, period):
        X, _ = thirds(index, period)
        y = UNLABELLED.task.no_labels(len(X))
        has_rows = period < 20 and (index < 2 or period >= last_joins_at)
        return (X, y) if has_rows else (X[:0], y[:0])

    deployment = Deployment(UNLABELLED, n_nodes=3, model=RunningMean, rounds=16, spectrum=(2 / 3, 0.0))
    nodes = drive(protocol, deployment, rows_of, 30, joins_at=(0, 0, last_joins_at))
    truth = np.concatenate([rows_of(i, p)[0] for i in range(3) for p in range(30)]).mean()
    (shared,) = {node.predict([[0.0]]).item() for node in nodes}
    # `central` sends no update for its last few rows.
    assert shared == pytest.approx(truth, rel=0.02 if protocol == "central" else 1e-5)


def test_a_deployment_without_labels_is_stored_by_its_models_registered_name(monkeypatch):
    monkeypatch.setitem(MODELS, "mean", RunningMean)
    stored = Deployment(UNLABELLED, n_nodes=3, model=RunningMean).to_dict()
    assert stored["model"] == "mean"
    assert Deployment.from_dict(stored).schema == UNLABELLED


def test_options_that_an_earlier_release_wrote_out_are_migrated():
    stored = Deployment(SCHEMA, n_nodes=3).to_dict()
    earlier = stored | {"options": stored["options"] | {"network_size": "estimated", "contenders_only": True}}
    assert Deployment.from_dict(earlier).to_dict() == stored


@pytest.mark.parametrize("write, read", [(json.dumps, json.loads), (tomli_w.dumps, tomllib.loads)])
def test_a_deployment_is_stored_without_data(write, read):
    declared = Deployment(
        Schema(("level", 7), (None, ("N", "S")), (False, True)),
        n_nodes=5,
        settings={"tau": 0.1, "max_depth": None},
        options={"bits_per_number": 4},
        sink=3,
        ranges=((0.0, 9.5, False, True), (0.0, 1.0, True, False)),
    )
    again = Deployment.from_dict(read(write(declared.to_dict())))
    assert (again.schema, again.options, again.ranges) == (declared.schema, declared.options, declared.ranges)
    assert (again.n_nodes, again.sink, again.settings, again.rounds) == (5, 3, {"tau": 0.1}, None)


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"sink": 3}, "not one of the 3 nodes"),
        ({"model": "shrub"}, "no model 'shrub'"),
        ({"settings": {"tau": -1}}, "tau must be"),
        ({"options": {"lazy": "yes"}}, "options.lazy"),
        ({"version": 2}, "version 2"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_a_bad_deployment_is_refused_by_name(change, cause):
    with pytest.raises(ValueError, match=cause):
        Deployment.from_dict(Deployment(SCHEMA, n_nodes=3).to_dict() | change)


@pytest.mark.parametrize("protocol", ["local", "exact"])
@pytest.mark.parametrize("X, y", [([[1.0, 2.0]], [0]), ([[1.0]], [2]), ([[1.0]], [-1]), ([[1.0]], [0, 0])])
def test_rows_that_do_not_fit_the_schema_never_reach_a_kernel(protocol, X, y):
    node = find_protocol(protocol)(Setup(0, (), (), Deployment(SCHEMA, n_nodes=1)))
    with pytest.raises(ValueError, match=r"do not fit the schema|code must be"):
        node.observe(0, X, y)
