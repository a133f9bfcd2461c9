"""Horizons and lags: the rows that pandas makes, no glimpse of the future, and models that remember."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streamtree import HoeffdingTreeClassifier, evaluate, load, save
from streamtree._errors import InputError
from streamtree.cli.models import predict_files
from streamtree.data import ReadOptions
from streamtree.data.columns import Coded, named_columns
from streamtree.data.series.forecast import NO_ROW, Forecast
from streamtree.data.sources import load_rows
from streamtree.protocol.registry import find_protocol
from streamtree.sim import simulate
from streamtree.sim.run import Run
from streamtree.sim.scenario import make_scenario
from streamtree.sim.world import build_world

ROLES = {"label": "sky", "node": "site", "time": "day"}
READINGS = ["level", "wind", "sky"]


def make_log(n_days=40, seed=0, missing=0.1):
    """Three sites' days, in no order, with days and cells missing."""
    random = np.random.default_rng(seed)
    days = pd.date_range("2021-02-13", periods=n_days)
    log = pd.MultiIndex.from_product([["a", "b", "c"], days], names=["site", "day"]).to_frame(index=False)
    log["level"] = random.integers(0, 40, len(log)) / 4
    log["wind"] = random.choice(["N", "S", "W"], len(log))
    log["sky"] = np.where(log["level"].shift(2) > 5, "wet", "dry")
    for name in READINGS:
        log[name] = log[name].mask(random.random(len(log)) < missing)
    return log.sample(frac=1 - missing, random_state=seed).reset_index(drop=True)


def by_pandas(log, horizon, lags):
    def moved(days, names):
        other = log.assign(day=log["day"] + pd.Timedelta(days=days))
        return other[["site", "day", *names]].rename(columns=names)

    made = log.sort_values("day", kind="stable")
    for lag in range(1, lags + 1):
        made = made.merge(moved(lag, {name: f"{name}_lag{lag}" for name in READINGS}), how="left")
    if isinstance(horizon, int):
        return made.assign(label=made.groupby("site")["sky"].shift(-horizon))
    return made.merge(moved(-pd.Timedelta(horizon).days, {"sky": "label"}), how="left")


def cells(values):
    return [None if pd.isna(value) else value for value in values]


def assert_same_rows(rows, expected):
    columns, _ = named_columns(rows)
    assert list(columns) == [name for name in expected if name not in ("site", "day", "label")]
    for name, column in columns.items():
        values = column.recode(column.values, None) if isinstance(column, Coded) else column
        assert cells(values) == cells(expected[name]), name
    assert [[*rows.schema.classes, None][code] for code in rows.y] == cells(expected["label"])
    assert [rows.node_names[code] for code in rows.node] == expected["site"].tolist()


@pytest.mark.parametrize(("horizon", "lags"), [("1D", 0), ("1D", 2), ("3D", 1), (2, 2)])
def test_the_rows_are_those_of_pandas(tmp_path, horizon, lags):
    log = make_log()
    log.to_csv(tmp_path / "log.csv", index=False)
    expected = by_pandas(log, horizon, lags)
    asked = ROLES | {"horizon": horizon, "lags": lags}
    assert_same_rows(load_rows(tmp_path / "log.csv", keep_unlabelled=True, **asked), expected)
    assert_same_rows(load_rows(log, **asked), expected.dropna(subset="label"))


def test_a_file_for_each_node_gives_them_too(tmp_path):
    log = make_log().sort_values("site", kind="stable")
    for site, own in log.groupby("site"):
        own.drop(columns="site").to_csv(tmp_path / f"{site}.csv", index=False)
    rows = load_rows(tmp_path, time="day", node_from_file=True, horizon="1d", lags=2)
    assert_same_rows(rows, by_pandas(log, "1D", 2).dropna(subset="label"))


def test_a_clock_that_wobbles_changes_nothing():
    log = make_log()
    log["day"] += pd.to_timedelta(log["site"].map({"a": 0, "b": 60, "c": 120}), unit="min")
    wobbly = log.assign(day=log["day"] + pd.to_timedelta(np.arange(len(log)) % 17, unit="min"))
    steady, rows = (load_rows(frame, horizon="1d", lags=3, **ROLES) for frame in (log, wobbly))
    assert_array_equal(rows.X, steady.X)
    assert_array_equal(rows.y, steady.y)


def test_lags_alone_leave_the_label_out_and_count_rows_without_a_time():
    rows = load_rows({"n": list("abab"), "x": [1, 2, 3, 4], "y": [None, 0, 1, 0]}, node="n", lags=1)
    assert rows.schema.features == ("x", "x_lag1")
    assert_array_equal(rows.X, [[2, np.nan], [3, 1], [4, 2]])


@given(st.lists(st.integers(1, 25), min_size=1, max_size=30))
def test_a_nodes_last_rows_give_the_lags_of_the_whole_log(gaps):
    forecast = Forecast(lags=3, interval_s=10.0)
    time_s = np.cumsum(gaps).astype(float)
    whole = forecast.lag_rows(len(time_s), None, time_s)
    for row, now_s in enumerate(time_s):
        start = np.searchsorted(time_s, now_s - 35)
        newest = forecast.lag_rows(row + 1 - start, None, time_s[start : row + 1])[:, -1]
        assert_array_equal(np.where(newest == NO_ROW, NO_ROW, newest + start), whole[:, row])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": None, "horizon": "1d"}, "needs a time column"),
        ({"horizon": "soon"}, "neither a number of rows"),
        ({"horizon": 0}, "above zero"),
        ({"horizon": "1h"}, "they are usually 1d apart"),
        ({"horizon": 10**17}, "no row has a value"),
        ({"lags": 10**6}, "from 0 to 1,000"),
        ({"lags": 1.5}, "whole number"),
        ({"node": None, "lags": 1}, "name the nodes with --node"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        load_rows(make_log(), **ROLES | arguments)


def test_rows_that_are_dealt_at_random_have_no_past_of_their_own():
    with pytest.raises(InputError, match="each node's own rows"):
        simulate("sea", rows=100, lags=1)


class Witness:
    """A model whose state is all that it has been shown, in order."""

    def __init__(self):
        self.shown = []
        self.states = []

    def learn_one(self, x, y):
        self.shown.append((x, y))

    def predict_one(self, x):
        self.states.append((x, list(self.shown)))
        return "dry"


def two_futures(seed, cut, wobble):
    """Two logs in time order that differ in every reading from row `cut` on."""
    log = make_log(25, seed, missing=0).sample(frac=0.9, random_state=seed)
    log["day"] += pd.to_timedelta(np.random.default_rng(seed).integers(0, 1 + wobble, len(log)), unit="min")
    log = log.sort_values("day", kind="stable").reset_index(drop=True)
    other = log.copy()
    other.loc[cut:, "level"] = 10 - log["level"]
    other.loc[cut:, "wind"] = log["wind"].map({"N": "S", "S": "W", "W": "N"})
    other.loc[cut:, "sky"] = log["sky"].map({"wet": "dry", "dry": "wet"})
    return log, other


FUTURES = {
    "seed": st.integers(0, 99),
    "cut": st.integers(12, 60),
    "wobble": st.sampled_from([0, 200]),
    "horizon": st.sampled_from([None, 1, 3, "1d", "2d"]),
    "lags": st.integers(0, 2),
    "delay": st.integers(0, 4),
}


@given(**FUTURES)
def test_evaluate_shows_a_model_nothing_of_later_rows(seed, cut, wobble, horizon, lags, delay):
    witnesses = [Witness(), Witness()]
    for witness, log in zip(witnesses, two_futures(seed, cut, wobble), strict=True):
        evaluate(witness, log, horizon=horizon, lags=lags, delay=delay, **ROLES)
    earlier = load_rows(log, horizon=horizon, keep_unlabelled=True, **ROLES).labelled[:cut].sum()
    first, second = (witness.states for witness in witnesses)
    assert first[:earlier] == second[:earlier]
    assert witnesses[0].shown != witnesses[1].shown


@settings(max_examples=20)
@given(**FUTURES, protocol=st.sampled_from(["local", "central", "exact"]), period=st.sampled_from(["1d", 7]))
def test_later_rows_change_no_simulated_prediction(seed, cut, wobble, horizon, lags, delay, protocol, period):
    scenario = ROLES | {"horizon": horizon, "lags": lags, "label_delay": delay, "period": period}
    scenario |= {"topology": "line", "settle_periods": 0, "tree": {"grace_period": 4, "tau": 1.0}}
    predictions = []
    for log in two_futures(seed, cut, wobble):
        run = Run(build_world(make_scenario(scenario | {"source": log})), find_protocol(protocol))
        predictions.append(run.play(lambda period: None).predicted[:cut])
    assert_array_equal(*predictions)


def test_a_label_comes_with_the_row_that_shows_it():
    log = {"site": list("ababab"), "day": [0, 0, 1, 1, 2, 2], "x": range(6), "sky": list("ppqrqr")}
    witness = Witness()
    table = evaluate(witness, log, horizon="1s", **ROLES)
    assert [[y for _, y in shown] for _, shown in witness.states] == [[], [], ["q"], ["q", "r"]]
    assert table["repeat_accuracy"][-1].as_py() == 0.5
    scenario = ROLES | {"source": log, "horizon": "1s", "period": "1s", "topology": "line"}
    releases = build_world(make_scenario(scenario)).releases
    assert releases.from_row[releases.comes].tolist() == [2, 3, 4, 5]
    assert releases.period[releases.comes].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("simulated", [False, True])
def test_a_saved_model_takes_the_raw_log(tmp_path, simulated, is_long):
    log = make_log(200, missing=0.03)
    raw = log.melt(["site", "day"]) if is_long else log
    raw.to_csv(path := tmp_path / "log.csv", index=False, na_rep="-999")
    asked = ROLES | {"horizon": "1d", "lags": 2, "pivot": ("variable", "value") if is_long else None}
    options = ReadOptions(missing=("-999",))
    if simulated:
        result = simulate(path, protocols=["central"], topology="line", period="9d", read=options, **asked)
        model = result.trees["central"]["a"]
    else:
        evaluate(model := HoeffdingTreeClassifier(), path, options=options, **asked)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    shares, kept = predict_files(loaded, loaded._freeze(), [str(path)], None, ["site"], ReadOptions())

    expected = log[["site", "day"]].merge(by_pandas(log, "1D", 2))
    assert_array_equal(shares, model.predict_proba_many(expected[list(model._freeze().schema.features)]))
    assert kept == {"site": log["site"].tolist()}
    assert (np.array(model.classes)[shares.argmax(axis=1)] == expected["label"]).mean() > 0.75
