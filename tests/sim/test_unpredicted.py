"""The one rule for a row with no prediction, in `evaluate` and `simulate`."""

import json

import numpy as np
import pytest

from streamtree import HoeffdingTreeRegressor, evaluate
from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.sim import simulate

SMALL = {"regression": True, "period": 100, "settle_periods": 0, "personal": False}


def altitudes(n_rows=1000):
    random = np.random.default_rng(0)
    X = random.random((n_rows, 2))
    return X, 50_000 + 300 * X[:, 0] + random.normal(size=n_rows) * np.where(X[:, 1] > 0.5, 200, 1)


@pytest.mark.parametrize("delay", [1, 40])
def test_labels_far_from_zero_get_one_sane_score_in_both(delay):
    X, y = altitudes()
    y = (50_000 + 300 * X[:, 0]).round()
    alone = evaluate(HoeffdingTreeRegressor(), (X, y), delay=delay)[-1:].to_pylist()[0]
    [node] = simulate((X, y), nodes=1, protocols=["local"], label_delay=delay, **SMALL).summary.to_pylist()
    assert alone["r2"] > 0.8
    assert alone["unpredicted"] == delay
    for name in ("unpredicted", "mae", "r2", "mean_mae", "repeat_rmse"):
        assert node[name] == pytest.approx(alone[name], rel=1e-3)


class Always(Node):
    def observe(self, period, X, y):
        return self.predict(X)

    def predict(self, X):
        return 50_000 + 300 * X[:, 0]


class OnlyEasyRows(Always):
    def predict(self, X):
        return np.where(X[:, 1] > 0.5, np.nan, super().predict(X))


class Never(Always):
    def predict(self, X):
        return np.full(len(X), np.nan)


def test_predicting_less_never_scores_better():
    result = simulate(altitudes(), nodes=3, protocols=[Always, OnlyEasyRows, Never], **SMALL)
    always, easy, never = result.summary.to_pylist()
    assert always["unpredicted"] < easy["unpredicted"] < never["unpredicted"] == 1000
    assert always["mae"] < easy["mae"] < never["mae"] > never["mean_mae"]
    assert always["global_mae"] < easy["global_mae"]


def test_later_labels_change_no_earlier_score():
    X, y = altitudes()
    errors = [
        simulate((X, labels), nodes=3, protocols=[Never], **SMALL).periods["mae"].to_pylist()[:5]
        for labels in (y, np.append(y[:500], y[500:] + 1000))
    ]
    assert errors[0] == errors[1]


def test_numbers_that_never_reach_a_node_are_refused():
    with pytest.raises(InputError, match="--label-delay"):
        simulate(altitudes(), nodes=2, label_delay=5000, **SMALL)


def test_evaluate_stores_its_warnings():
    X, y = altitudes(300)
    table = evaluate(HoeffdingTreeRegressor(), {"wind": X[:, 0], "feet": y / 0.3048, "metres": y})
    [warning] = json.loads(table.schema.metadata[b"warnings"])
    assert "'feet'" in warning
