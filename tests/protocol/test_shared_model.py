"""A model that only says what to count and how to predict gets everything else from `SharedModel`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree.data.task import Task
from streamtree.models import MalformedMessage, Pace, SharedModel, Update
from streamtree.protocol import Deployment, Schema
from streamtree.sim import Result, simulate

SCHEMA = Schema(("a", "b"), (None, None), regression=True)


class Ridge(SharedModel):
    def __init__(self, schema, penalty=1e-6):
        super().__init__(schema)
        self.penalty = penalty

    def statistics(self, X, y, weights):
        terms = np.column_stack([X, np.ones(len(y)), y])
        return (weights * terms.T) @ terms

    def predict(self, X):
        scatter, products = self.totals[:-1, :-1], self.totals[:-1, -1]
        slopes = np.linalg.solve(scatter + self.penalty * np.eye(len(scatter)), products)
        return X @ slopes[:-1] + slopes[-1]


def plane(n_rows):
    X = np.random.default_rng(0).uniform(0, 1, (n_rows, 2))
    return X, X @ [3.0, -2.0] + 5


def decided(model):
    return model.decider.decide(model.summarise(model.keys), 0, Pace(True, 8)).update


def test_every_sharing_protocol_carries_it_over_lossy_links(tmp_path):
    protocols = ["local", "central", "central-packed", "sampled", "exact", "consensus", "consensus-printed"]
    result = simulate(plane(4000), regression=True, nodes=5, loss=0.2, model=Ridge, protocols=protocols)
    scores = result.to_dict()["protocols"]
    assert max(row["global_mae"] for row in scores.values()) < 0.05
    assert result.trees["exact"][0].totals[2, 2] > 3000  # rows of all five nodes
    result.save(tmp_path / "run")
    assert Result.load(tmp_path / "run").to_dict() == result.to_dict()


def test_a_restarted_replica_keeps_the_totals_and_its_own_counts():
    model, restarted = Ridge(SCHEMA), Ridge(SCHEMA)
    model.observe(*plane(20))
    model.apply(decided(model))
    model.observe(*plane(5))
    restarted.load_state(model.state())
    assert restarted.version == model.version and restarted.version.rows == 20
    assert decided(restarted) == decided(model)
    assert restarted.predict(np.ones((1, 2))) == pytest.approx([6], abs=1e-3)


def test_totals_never_give_way_to_those_of_fewer_rows():
    old_sink, new_sink = Ridge(SCHEMA), Ridge(SCHEMA)
    old_sink.observe(*plane(20))
    new_sink.apply(decided(old_sink))
    new_sink.observe(*plane(10))
    assert decided(new_sink).is_empty


@given(st.binary(max_size=40))
def test_bytes_that_are_no_totals_are_refused(payload):
    model = Ridge(SCHEMA)
    with pytest.raises(MalformedMessage):
        model.decider.check(Update.of(model.version, 0, 1, [payload]))
    with pytest.raises(MalformedMessage):
        model.codec.decode(payload, (0,), 2)


def test_settings_are_the_constructors_keywords():
    assert Deployment(SCHEMA, 2, model=Ridge, settings={"penalty": 2})._factory().penalty == 2
    with pytest.raises(ValueError, match="Ridge has no setting `tau`; it has penalty"):
        Deployment(SCHEMA, 2, model=Ridge, settings={"tau": 0.1})
    with pytest.raises(ValueError, match="no setting `adaptive`"):
        Deployment(SCHEMA, 2, model=Ridge, settings={"adaptive": True})


def test_statistics_that_a_missing_reading_has_spoiled_are_refused():
    with pytest.raises(ValueError, match="a missing reading is NaN"):
        Ridge(SCHEMA).observe(np.array([[np.nan, 1.0]]), np.ones(1))


def test_a_tree_refuses_rows_without_a_label():
    with pytest.raises(ValueError, match="needs a label"):
        Deployment(Schema(("a",), (None,), task=Task.UNSUPERVISED), 2)
