"""A broken sensor is named and kept out of the shared model, and a node that is only different is not."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtree._errors import InputError
from streamtree.models import SharedModel
from streamtree.protocol.sensors import profiles
from streamtree.protocol.sensors.screen import Sums
from streamtree.sim import Result, simulate

SMALL = {"rows": 3000, "nodes": 10, "period": 250, "settle_periods": 0, "protocols": ["exact"]}


def broken(source="sea", effect="scale", fault=(), **changes):
    faults = [{"kind": "sensor", "nodes": [3], "effect": effect} | dict(fault)]
    return simulate(source, **SMALL | changes, faults=faults)


def named(result):
    return {(one["node"], one["column"]) for one in result.suspects}


def score(result, name="global_accuracy"):
    return result.summary[name][0].as_py()


def stations(change, n_rows=4000):
    """Ten alike stations, at which it rains when the air is humid. `change` alters station 3's weather."""
    random = np.random.default_rng(0)
    node = np.arange(n_rows) % 10
    table = {"heat": random.normal(15, 4, n_rows), "humidity": random.normal(60, 10, n_rows), "node": node}
    change(table, node == 3)
    table["rain"] = table["humidity"] + random.normal(0, 5, n_rows) > 65
    return simulate(table, label="rain", node="node", period=250, protocols=["exact"], settle_periods=0)


@pytest.mark.parametrize("protocol", ["exact", "central", "consensus", "sampled", "gossip"])
def test_the_wrong_unit_from_the_first_row_never_enters_the_model(protocol):
    result = broken(protocols=[protocol])
    assert named(result) == {("3", "0"), ("3", "1"), ("3", "2")}
    assert result.nodes["rows_held_back"].to_pylist() == [0, 0, 0, result.nodes["rows"][3].as_py(), *[0] * 6]
    assert score(result) > score(simulate("sea", **SMALL | {"protocols": [protocol]})) - 0.02


def test_without_the_guard_it_ruins_the_model():
    assert score(broken(protocol={"guard": False})) < score(broken()) - 0.1


@pytest.mark.parametrize("effect", ["scale", "offset", "stuck", "noise", "drift"])
def test_a_fault_is_named_with_its_column(effect):
    result = broken(effect=effect, fault={"columns": [1], "at": 2})
    assert named(result) == {("3", "1")}
    assert 2 <= result.suspects[0]["since"] < 12


@pytest.mark.parametrize("source, effect", [("sea", "wrong-labels"), ("friedman", "scale")])
def test_a_broken_label_is_named(source, effect):
    result = broken(source, effect, {"columns": ["label"]})
    assert [node for node, _ in named(result)] == ["3"]
    assert result.suspects[0]["column"] == (result.label or "label")


def test_a_mended_node_comes_back_and_the_result_says_so(tmp_path):
    result = broken(fault={"columns": [0], "at": 3, "until": 6})
    [suspect] = result.to_dict()["suspects"]
    assert (suspect["since"], suspect["until"]) == (3, 6)
    history = [row for row in result.history.to_pylist() if row["node"] == "3" and 3 <= row["period"] < 6]
    assert score(result, "rows_held_back") == sum(row["rows"] for row in history)
    assert not any(row["unpredicted"] for row in history)
    assert result.warnings[0].startswith("At node 3, column '0' looks wrong since period 3: it reads about")
    others = [row for row in result.nodes.to_pylist() if row["node"] != "3"]
    correct, rows = (sum(row[name] for row in others) for name in ("correct", "rows"))
    assert score(result, "healthy_accuracy") == pytest.approx(correct / rows)
    result.save(tmp_path / "run")
    assert Result.load(tmp_path / "run").suspects == result.suspects


@pytest.mark.parametrize("protocol", ["exact", "gossip"])
@pytest.mark.parametrize("effect", ["scale", "offset", "stuck"])
def test_a_node_without_labels_is_named_too(effect, protocol):
    fault = {"columns": [1], "at": 2}
    result = broken(effect=effect, fault=fault, labelled_nodes=["0", "1", "5"], protocols=[protocol])
    assert named(result) == {("3", "1")}
    assert score(result, "rows_held_back") == 0


def test_a_drift_from_the_start_is_kept_out_whole():
    result = broken("hyperplane", "drift")
    assert result.nodes["rows_held_back"][3] == result.nodes["rows"][3]


def test_the_wrong_unit_is_kept_out_of_nodes_that_have_a_row_or_two_a_period():
    result = broken(rows=800, period=20)
    assert {node for node, _ in named(result)} == {"3"}
    assert result.nodes["rows_held_back"][3] == result.nodes["rows"][3]


def test_a_node_whose_only_neighbour_is_broken_is_not_blamed():
    assert {node for node, _ in named(broken(topology="line", fault={"nodes": [1]}))} == {"1"}


def test_a_desert_station_keeps_its_voice():
    def desert(table, there):
        table["heat"][there] += 20
        table["humidity"][there] -= 30

    assert score(stations(desert), "rows_held_back") == 0


def test_the_nodes_that_see_one_class_keep_their_voice():
    assert score(simulate("sea", **SMALL, sharing="label-skew"), "rows_held_back") == 0


def test_a_change_that_all_nodes_share_is_no_fault():
    def new_unit(table, _):
        table["heat"][2000:] *= 1000

    assert score(stations(new_unit), "rows_held_back") == 0


def test_a_busy_node_has_a_bounded_share_of_any_model():
    class MeanLabel(SharedModel):
        def statistics(self, X, y, weights):
            return np.array([weights.sum(), weights @ y])

        def predict(self, X):
            return np.full(len(X), self.totals[1] / max(self.totals[0], 1))

    random = np.random.default_rng(0)
    node = np.tile(np.repeat(np.arange(10), [20] * 9 + [2000]), 6)
    table = {"x": random.random(len(node)), "node": node, "y": random.normal(0.5 * (node == 9))}
    options = {"label": "y", "node": "node", "regression": True, "period": 2180, "protocols": ["exact"]}
    rows, _ = simulate(table, **options, model=MeanLabel).trees["exact"][0].totals
    assert 6 * 200 < rows <= 6 * (180 + 8 * 20)


@pytest.mark.parametrize(
    "fault, message",
    [
        ({"columns": ["wind"]}, "no column 'wind'"),
        ({"columns": ["label"]}, "a category or a class"),
        ({"effect": "wrong-labels", "by": 2}, "from 0 to 1"),
        ({"nodes": [99]}, "99"),
    ],
)
def test_a_bad_fault_is_refused(fault, message):
    with pytest.raises(InputError, match=message):
        broken(fault=fault)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e6, 1e6, width=32) | st.just(np.nan), min_size=1, max_size=64))
def test_a_first_profile_has_the_mean_and_the_spread_of_the_readings(readings):
    X = np.array(readings)[:, None]
    sums, profile = Sums.blank(2), np.zeros(2, profiles.ENTRY)
    sums.add(np.zeros(len(X), np.int64), X, np.arange(len(X)) % 2, np.array([0]))
    profiles.describe(sums.columns[0], profile)
    centre, upper_bits = struct.unpack("<fH", profile.tobytes()[:6])
    [spread] = struct.unpack("<f", struct.pack("<I", upper_bits << 16))
    known = X[~np.isnan(X)]
    assert centre == pytest.approx(known.mean() if len(known) else np.nan, abs=0.1, nan_ok=True)
    assert spread == pytest.approx(known.std(ddof=1) if len(known) > 1 else 0, rel=0.01, abs=1e-6)


def test_columns_that_move_together_do_not_make_sound_labels_look_wrong():
    rng = np.random.default_rng(1)
    y = rng.integers(2, size=2400)
    X = 1000 + 3 * rng.normal(size=(len(y), 1)) + rng.normal(size=(len(y), 150))
    X[rng.random(len(y)) < 0.1, 100] = np.nan
    X[:, -1] += 5 * y
    settings = {"nodes": 6, "period": 300, "regression": True, "personal": False}
    assert simulate((X, y), protocols=["exact"], **settings).to_dict()["suspects"] == []
