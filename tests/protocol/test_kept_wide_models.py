"""Replicas of 150 features, as a release stored them whose linear models took only the first 64."""

from pathlib import Path

import numpy as np
import pytest

from streamtree.data.rows import Schema
from streamtree.live.node.state_file import read_state
from streamtree.models.decider import Pace
from streamtree.models.linear import linear_model_for
from streamtree.models.sensor_ranges import SensorRange
from streamtree.models.tree.model import SharedHoeffdingTree

NAMES = tuple(f"x{place}" for place in range(150))
RANGE = SensorRange(-9, 9, False, True)


@pytest.mark.parametrize("task", ["classes", "number"])
def test_they_predict_as_they_did_and_go_on_learning(task):
    stored = read_state(Path(__file__).parents[1] / "live" / "kept" / "wide-models")
    X, kept = stored["rows"].copy(), stored[task]
    is_number = task == "number"
    schema = Schema(NAMES, (None,) * 150, () if is_number else ("no", "yes"), regression=is_number)

    def answers(model):
        return model.predict(X) if is_number else model.predict_proba(X)

    gossip = linear_model_for(schema, [RANGE] * 150, {}, RANGE if is_number else None)
    gossip.load_state(kept["gossip"])
    np.testing.assert_allclose(answers(gossip), kept["by_gossip"], atol=1e-9)

    make = SharedHoeffdingTree.factory(schema, {"max_depth": 1, "leaf_prediction": "linear"})
    tree, newcomer = make(), make()
    tree.load_state(kept["tree"])
    newcomer.restore(tree.snapshot())
    for model in tree, newcomer:
        np.testing.assert_allclose(answers(model), kept["by_tree"], atol=1e-9)

    rows = np.zeros((8000, 150))
    rows[:, [2, 100]] = np.random.default_rng(0).normal(size=(8000, 2))
    y = rows[:, 100].copy() if is_number else (rows[:, 100] > 0).astype(np.int32)
    for period, batch in enumerate(np.split(np.arange(8000), 8), start=4):
        tree.observe(rows[batch], y[batch], adapt=False)
        sent = tree.summarise(tree.keys)
        heard = tree.codec.decode(tree.codec.encode(sent), sent.keys, len(sent.tallies))
        tree.apply(tree.decider.decide(heard, period, Pace(False, 8)).update)
    assert np.abs(tree.predict(rows) - y).mean() < 0.3
