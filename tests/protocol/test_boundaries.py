"""A host of a few lines drives the protocols, and they carry a model that is no tree."""

import heapq
import itertools
import json
import tomllib

import msgspec
import numpy as np
import pytest
import tomli_w

from streamtree.models.base import Decision, Plan, RowAccount, SharedModel, Structure, Summary
from streamtree.models.messages import Opaque, Snapshot, Update, encode
from streamtree.protocol import Deployment, Schema, Send, Setup, find_protocol

SCHEMA = Schema(features=("level",), categories=(None,), classes=("low", "high"))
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
    """The mean of the first feature, which it predicts for every row. Its part is a count and a sum."""

    keys = (0,)

    def __init__(self):
        self.mean, self.own, self.new_rows = np.nan, np.zeros(2), 0

    @classmethod
    def factory(cls, schema, settings):
        return cls

    def predict(self, X):
        return np.full(len(X), self.mean)

    def observe(self, X, y, *, count=True):
        if count:
            self.count(X, y)
        return self.predict(X)

    learn_alone = observe

    def count(self, X, y):
        self.own += len(X), X[:, 0].sum()
        self.new_rows += len(X)

    def summarise(self, keys):
        tallies, self.new_rows = np.array([self.own[0], self.new_rows]), 0
        return Summary(tuple(keys), tallies, np.tile(self.own, (len(keys), 1)))

    def merge(self, target, other, factor=1.0):
        target.tallies[:] += factor * other.tallies
        target.statistics[:] += factor * other.statistics

    def scale_to_totals(self, mean, n_nodes):
        self.merge(mean, mean, n_nodes - 1)

    def rows_in(self, summary):
        return summary.statistics[:, 0]

    def encode_counts(self, summary):
        return summary.tallies.tobytes() + summary.statistics.tobytes()

    def decode_counts(self, payload, keys, n_tallies):
        numbers = np.frombuffer(payload)
        return Summary(keys, numbers[:n_tallies], numbers[n_tallies:].reshape(-1, 2))

    def encode_change(self, change, level, rounding):
        return self.encode_counts(change)

    def decode_change(self, payload, keys, n_tallies, rounding):
        return self.decode_counts(payload, keys, n_tallies)

    def due_keys(self, totals=None):
        return [0]

    def decide(self, totals, period, pace):
        means = [total / rows for rows, total in totals.statistics.tolist() if rows]
        update = Update.of(self.version, period, round(totals.tallies[0]), means)
        return Decision(update, {}, Plan(period + 1, self.keys))

    def reschedule(self, due_rows):
        pass

    def apply(self, update):
        for self.mean in msgspec.msgpack.decode(update.changes):
            self.version = self.version.after(update)

    def snapshot(self):
        return Snapshot(self.version, Opaque(encode(self.mean)))

    def restore(self, snapshot):
        self.version, self.mean = snapshot.version, msgspec.msgpack.decode(snapshot.state)

    def structure(self):
        return Structure(b"", 1)

    def own_rows(self):
        return {0: int(self.own[0])}

    def account(self):
        return RowAccount(int(self.own[0]), 0, 0)

    def expected_bytes(self, n_rows, n_own_rows):
        return 100

    def estimator(self):
        return self.mean


@pytest.mark.parametrize("protocol", ["central", "exact", "consensus"])
@pytest.mark.parametrize("last_joins_at", [0, 6])
def test_a_running_mean_goes_through_a_protocol_unchanged(protocol, last_joins_at):
    def rows_of(index, period):
        X, y = thirds(index, period)
        has_rows = period < 20 and (index < 2 or period >= last_joins_at)
        return (X, y) if has_rows else (X[:0], y[:0])

    deployment = Deployment(
        SCHEMA, n_nodes=3, model=RunningMean, personal=False, rounds=16, spectrum=(2 / 3, 0.0)
    )
    nodes = drive(protocol, deployment, rows_of, 30, joins_at=(0, 0, last_joins_at))
    truth = np.concatenate([rows_of(i, p)[0] for i in range(3) for p in range(30)]).mean()
    (shared,) = {node.predict([[0.0]]).item() for node in nodes}
    assert shared == pytest.approx(truth, rel=1e-5)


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
