"""Readings that real sensors give, and that a codec or a linear model could spoil."""

import numpy as np
import pyarrow as pa
import pytest

from streamtree.sim import simulate

PROTOCOLS = ["central", "central-packed", "exact", "consensus", "sampled", "gossip"]


def scores(X, y, measure, protocols=PROTOCOLS, **settings):
    result = simulate((X, y), nodes=4, protocols=protocols, regression=measure == "mae", **settings)
    return {name: row[f"global_{measure}"] for name, row in result.to_dict()["protocols"].items()}


@pytest.mark.parametrize("measure", ["accuracy", "mae"])
def test_a_large_offset_in_a_feature_or_label_changes_no_score(measure):
    X = np.random.default_rng(0).uniform(0, 8, (2500, 2))
    offset = -4.1e9
    y, shifted_y = (X[:, 0] > 3,) * 2 if measure == "accuracy" else (X.sum(axis=1), X.sum(axis=1) + offset)
    plain = scores(X, y, measure)
    assert scores(X + np.array([offset, 0]), shifted_y, measure) == pytest.approx(plain, abs=0.02)


def test_a_weighted_rare_class_that_comes_in_bursts_is_found_about_as_central_finds_it():
    random = np.random.default_rng(7)
    hour = np.repeat(np.arange(1500), 10)
    smoke = np.sin(hour / 40) + 1.6 * np.exp(-(((hour - 1320) / 25) ** 2)) + random.normal(0, 0.3, len(hour))
    log = {"time": 3600 * hour, "node": np.tile(np.arange(10), 1500), "smoke": smoke}
    log["wind"] = random.normal(size=len(hour))
    log["fire"] = smoke + random.normal(0, 0.2, len(hour)) > 2.05
    result = simulate(
        pa.table(log),
        label="fire",
        node="node",
        time="time",
        period="12h",
        label_delay="3h",
        personal=False,
        protocols=["central", "exact", "gossip"],
        tree={"class_weight": "balanced"},
    )
    recall = {row["protocol"]: row["recall"] for row in result.classes.to_pylist() if row["rows"] < 900}
    assert min(recall.values()) > 0.75, recall


@pytest.mark.parametrize("fill", [-999, 32767])
def test_a_fill_value_costs_about_as_much_as_a_declared_gap(fill):
    random = np.random.default_rng(3)
    X = random.normal(400, 60, (4000, 3))
    y = X @ [1, -1, 1] > 400
    is_gap = random.random(X.shape) < 0.1
    declared = scores(np.where(is_gap, np.nan, X), y, "accuracy")
    assert scores(np.where(is_gap, fill, X), y, "accuracy") == pytest.approx(declared, abs=0.02)


def test_an_extreme_reading_does_not_take_a_prediction_far_from_the_labels():
    random = np.random.default_rng(4)
    wind = random.exponential(1, 4000)
    wind[-40::8] = 15
    X = np.column_stack([wind, random.normal(size=4000)])
    fog = np.maximum(60 - 25 * wind + 8 * X[:, 1] + random.normal(0, 3, 4000), 0)
    result = simulate(
        (X, fog), regression=True, nodes=4, protocols=["local", "exact", "gossip"], predictions=True
    )
    predicted = result.predictions["predicted"].drop_null().to_numpy()
    assert np.nanmin(predicted) >= 0 and np.nanmax(predicted) < 2 * fog.max()
