"""Scores by class, baselines, and the scores that are left blank."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, recall_score

from streamtree._errors import InputError
from streamtree.protocol import Node
from streamtree.sim import simulate

COLUMNS = {"node": "station", "time": "day", "label": "sky", "period": "5d", "topology": "line"}


def weather(n_days=200, n_stations=4):
    random = np.random.default_rng(0)
    n = n_days * n_stations
    damp = random.normal(size=(n_days, n_stations)).cumsum(axis=0).ravel() % 3
    return pd.DataFrame(
        {
            "day": np.repeat(pd.date_range("2021-01-01", periods=n_days), n_stations),
            "station": np.arange(n) % n_stations,
            "damp": damp + random.normal(size=n) / 2,
            "sky": np.array(["clear", "cloud", "rain"])[damp.astype(int)],
        }
    )


def test_the_scores_are_those_of_the_predictions():
    log = weather()
    result = simulate(log, protocols=["exact"], predictions=True, **COLUMNS)
    rows = result.predictions.to_pandas().fillna("none")
    assert rows["label"].tolist() == log["sky"].tolist()
    assert rows["node"].tolist() == log["station"].astype(str).tolist()
    printed = result.to_dict()["protocols"]["exact"]
    labels = [row["label"] for row in printed["classes"]]
    pair = rows["label"], rows["predicted"]
    assert printed["accuracy"] == (rows["label"] == rows["predicted"]).mean()
    assert printed["macro_f1"] == pytest.approx(f1_score(*pair, labels=labels, average="macro"))
    recalls = recall_score(*pair, labels=labels, average=None)
    assert [row["recall"] for row in printed["classes"]] == pytest.approx(recalls)
    counted = {
        (row["label"], row["predicted"] or "none"): row["rows"] for row in result.confusion.to_pylist()
    }
    assert counted == Counter(zip(*pair, strict=True))
    assert not len(simulate(log, protocols=["local"], **COLUMNS).predictions)


@pytest.mark.parametrize("delay, days", [(None, 1), (3, 3), ("36h", 2)])
def test_each_node_has_its_own_baselines_with_the_same_late_labels(delay, days):
    log = weather()
    order = log["sky"].unique().tolist()
    right = Counter()
    for _, station in log.groupby("station"):
        sky = station["sky"].tolist()
        for today in range(days, len(sky)):
            known = sky[: today - days + 1]
            right["repeat"] += sky[today] == known[-1]
            right["majority"] += sky[today] == max(order, key=known.count)
    baselines = simulate(log, protocols=["local"], label_delay=delay, **COLUMNS).to_dict()["baselines"]
    assert baselines == {name: count / len(log) for name, count in right.items()}


def test_global_accuracy_does_not_depend_on_the_order_within_a_day(monkeypatch):
    monkeypatch.setattr("streamtree.sim.world._SAMPLE_PREDICTIONS", 0)
    monkeypatch.setattr("streamtree.sim.world._LEAST_SAMPLE_ROWS", 100)

    class Rule(Node):
        def predict(self, X):
            return np.full(len(X), self.setup.deployment.schema.classes.index("rain"))

    log = weather()
    scores = [
        simulate(rows, protocols=[Rule], **COLUMNS).summary.select(["sample_rows", "global_accuracy"])
        for rows in (log, log.sample(frac=1, random_state=0))
    ]
    assert scores[0] == scores[1]
    assert scores[0]["sample_rows"].to_pylist() == [400]


def test_one_period_gives_a_blank_global_accuracy_and_a_hint(caplog):
    result = simulate("sea", rows=400, nodes=4, protocols=["local", "exact"], aim="global")
    assert result.summary["global_accuracy"].to_pylist() == [None, None]
    assert "--period" in caplog.text
    assert result.to_dict()["recommended"] in ("local", "exact")


@pytest.mark.parametrize("labels", [{}, {"labelled": 0.5}])
def test_a_model_of_ones_own_is_scored_through_predict(caplog, labels):
    class Hidden(Node):
        def observe(self, period, X, y):
            return np.zeros(len(y), int)

    class Open(Hidden):
        def predict(self, X):
            return np.where(X[:, 0] + X[:, 1] > 8, *map(self.setup.deployment.schema.classes.index, (1, 0)))

    hidden, told = simulate("sea", rows=2000, nodes=3, protocols=[Hidden, Open], **labels).summary.to_pylist()
    assert (hidden["global_accuracy"], hidden["global_macro_f1"]) == (None, None)
    assert "Hidden has no global accuracy" in caplog.text
    assert "Open has" not in caplog.text
    assert abs(told["global_accuracy"] - 0.5) > 0.3
    if labels:
        assert hidden["accuracy"] == 0


def test_too_many_classes_are_refused():
    X = np.random.default_rng(0).random((4800, 2))
    with pytest.raises(InputError, match=r"1,000 classes"):
        simulate((X, [f"class {row % 1200}" for row in range(4800)]))
