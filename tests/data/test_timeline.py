"""Time in logs: order, repeats, zones, clocks that go back, and each node's own steps."""

import logging
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streamtree._errors import InputError
from streamtree.data import ReadOptions
from streamtree.data.io.blocks import Block
from streamtree.data.io.values.times import time_seconds
from streamtree.data.series.forecast import NO_ROW
from streamtree.data.sources import load_rows
from streamtree.data.steps import load_log

ZONE = "America/Chicago"
IN_ZONE = ReadOptions(time_zone=ZONE)
SUMMER_ENDS = datetime(2022, 11, 6, 7, tzinfo=UTC)


def numbered(times, **columns):
    """A log whose readings are the numbers of its rows, so that a lag or a label shows where it came from."""
    numbers = np.arange(len(times), dtype=float)
    return pd.DataFrame({"at": times, **columns, "x": numbers, "y": numbers})


def local_log(minutes, n_before=12, n_after=20, phase_s=0):
    moments = [
        SUMMER_ENDS + timedelta(minutes=minutes * n, seconds=phase_s) for n in range(-n_before, n_after)
    ]
    return numbered([f"{moment.astimezone(ZoneInfo(ZONE)):%F %T}" for moment in moments])


def forecast(log, **asked):
    asked = {"time": "at", "horizon": 1, "lags": 1} | asked
    return load_rows(log, label="y", regression=True, keep_unlabelled=True, **asked)


def column(rows, name):
    return rows.X[:, rows.schema.features.index(name)]


def assert_consecutive(rows, n_rows, lag=1):
    numbers = np.arange(n_rows, dtype=float)
    assert_array_equal(column(rows, "x"), numbers)
    assert_array_equal(rows.y, [*numbers[1:], np.nan])
    assert_array_equal(column(rows, f"x_lag{lag}"), [*[np.nan] * lag, *numbers[:-lag]])


def predicted_features(log, rows, tmp_path):
    log.to_csv(tmp_path / "raw.csv", index=False)
    features, _ = load_log(tmp_path / "raw.csv", rows.steps, rows.schema, rows.steps.read)
    return pa.table(features).to_pandas()


HOURS = pd.date_range("2020-12-30", periods=60, freq="h")


@pytest.mark.parametrize(
    "times",
    [HOURS, HOURS.strftime("%d/%m/%y %H:%M"), HOURS.strftime("%Y%m%d%H"), HOURS.strftime("%H:%M"), range(60)],
)
@pytest.mark.parametrize("drop", [(), ["time"]])
def test_newest_first_without_a_time_is_refused(times, drop):
    log = numbered(times).rename(columns={"at": "time"})
    options = ReadOptions(date_order=None if drop else "dmy")
    assert_consecutive(forecast(log, time=None, drop=drop, options=options), 60)
    with pytest.raises(InputError, match="pass --time time"):
        forecast(log[::-1], time=None, drop=drop, options=options)
    assert_consecutive(forecast(log[::-1], time="time", options=ReadOptions(date_order="dmy")), 60)


def test_a_countdown_or_a_second_date_is_not_the_time():
    assert_consecutive(forecast(numbered(range(60), time_left=range(60, 0, -1)), time=None), 60)
    assert_consecutive(forecast(numbered(HOURS, due=HOURS[::-1]), time=None), 60)


@pytest.mark.parametrize("minutes", [1, 7, 30, 45])
@pytest.mark.parametrize("step", [1, -1])
def test_the_end_of_summer_time_is_refused_or_settled_by_the_zone(minutes, step):
    log = local_log(minutes, 200, 200, phase_s=2400)[::step]
    with pytest.raises(InputError, match=r"goes back by .* --time-zone"):
        forecast(log)
    assert_consecutive(forecast(log, horizon=f"{minutes}min", options=IN_ZONE), 400)


def test_an_hourly_log_has_one_time_twice(caplog):
    assert_consecutive(forecast(local_log(60), horizon="1h", options=IN_ZONE), 32)
    forecast(local_log(60))
    assert "pass --time-zone" in caplog.text


def test_an_hour_that_was_sorted_together_is_left_out(caplog):
    rows = forecast(local_log(7, 40, 40).sort_values("at"), horizon="7min", options=IN_ZONE)
    assert "for 17 rows of that hour" in caplog.text
    assert set(rows.y[rows.labelled] - column(rows, "x")[rows.labelled]) == {1}


def test_a_clock_that_is_set_back_is_refused_but_late_rows_are_not():
    seconds = np.arange(100) * 10
    with pytest.raises(InputError, match=r"row 50: the time 293 goes back by 3\.283min"):
        forecast(numbered(np.where(seconds < 500, seconds, seconds - 207)))
    late = [*range(30), *range(45, 70), *range(30, 45), *range(60, 100)]
    assert_consecutive(forecast(numbered(seconds).iloc[late]), 100)


def test_no_label_crosses_a_clock_that_was_reset():
    rows = forecast(numbered([*HOURS[:50], *pd.date_range("2000-01-01", periods=5, freq="h")]))
    assert set(rows.y[rows.labelled] - column(rows, "x")[rows.labelled]) == {1}


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["2022-03-13 01:30", "2022-03-13 02:30"], {"time_zone": ZONE}, "does not exist in America/Chicago"),
        (["2022-01-01 01:00-03:00", "2022-01-01 02:00"], {}, "row 1: .* has no time zone"),
        ([SUMMER_ENDS, datetime(2022, 1, 1)], {}, "has no time zone"),
        (["2022-01-01"] * 2, {"time_zone": "../Mars"}, "is not a time zone"),
        ([45_000.25, 45_000.5], {}, "--time-unit d"),
        ([5e11, 6e11], {}, "--time-unit ms"),
    ],
)
def test_unclear_times_are_refused(times, options, message):
    with pytest.raises(InputError, match=message):
        forecast(numbered(times), options=ReadOptions(**options))


def test_a_named_zone_settles_the_times_that_have_none():
    log = numbered(["2022-01-01 01:00-03:00", "2022-01-01 02:00"])
    assert np.diff(forecast(log, options=ReadOptions(time_zone="-03:00")).time_s) == 3600


@pytest.mark.parametrize("header", ["Time, GMT{}", "Time (UTC{})"])
def test_each_header_gives_its_own_zone(tmp_path, header):
    for name, offset in [("east", "+05:30"), ("west", "-04:00")]:
        numbered(HOURS).rename(columns={"at": header.format(offset)}).to_csv(tmp_path / name, index=False)
    for time in ("time", header.format("-04:00")):
        rows = forecast([tmp_path / "east", tmp_path / "west"], time=time, node_from_file=True)
        starts_s = [rows.time_s[rows.node == code][0] - HOURS[0].timestamp() for code in (0, 1)]
        assert starts_s == [-5.5 * 3600, 4 * 3600]


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (HOURS.strftime("%Y%m%d%H").astype(int), None),
        (HOURS.strftime("%Y%m%d%H"), "h"),
        (HOURS.strftime("%H:%M"), None),
        (1.6e12 + 3.6e6 * np.arange(60), None),
    ],
)
def test_hours_in_digits_clocks_and_milliseconds(times, unit, tmp_path):
    rows = forecast(numbered(times), horizon="1h", options=ReadOptions(time_unit=unit))
    assert_consecutive(rows, 60)
    assert predicted_features(numbered(times)[23:25], rows, tmp_path)["x_lag1"][1] == 23


@pytest.mark.parametrize(
    ("frequency", "spelling"), [("MS", "%F"), ("ME", "%F"), ("QS", "%Y%m"), ("28D", "%F"), ("SMS", "%F")]
)
def test_lags_follow_the_calendar(frequency, spelling):
    times = pd.date_range("1990-01-01", periods=150, freq=frequency).strftime(spelling)
    assert_consecutive(forecast(numbered(times), lags=120), 150, lag=120)


@pytest.mark.parametrize("week", ["Mon Tue Wed Thu Fri", "Sun Mon Tue Wed Thu"])
@pytest.mark.parametrize("zone", [None, "Europe/London", "Asia/Tokyo"])
def test_lags_skip_the_weekend(week, zone):
    log = numbered(pd.bdate_range("2021-03-01", periods=50, freq="C", weekmask=week))
    options = ReadOptions(time_zone=zone)
    assert_consecutive(forecast(log, horizon="1d", lags=7, options=options), 50, lag=7)
    assert_array_equal(forecast(log, horizon="7d", options=options).y[:45], np.arange(5, 50))


def bursts():
    log = numbered(np.arange(40) * 30.0).loc[np.repeat(np.arange(40), [3, 1, 4, 2] * 10)]
    return log.assign(at=log["at"] + 0.4 * log.groupby(level=0).cumcount(), rssi=np.arange(len(log)) % 7)


@pytest.mark.parametrize("horizon", [1, "30s"])
def test_repeats_count_once(horizon, tmp_path):
    rows = forecast(bursts(), horizon=horizon)
    assert_consecutive(rows, 40)
    features = predicted_features(bursts(), rows, tmp_path)[3:]
    assert_array_equal(features["x_lag1"], features["x"] - 1)


def test_a_burst_of_different_readings_is_no_repeat():
    assert len(forecast(numbered([minute * 60 + at / 50 for minute in range(9) for at in range(5)]))) == 45


def test_each_node_has_its_own_interval(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    rates = {"a": 20, "b": 20, "slow": 300, "odd": 420}
    log = pd.concat([numbered(np.arange(50) * gap_s, site=name) for name, gap_s in rates.items()])
    rows = forecast(log, node="site", horizon="10min", lags=2)
    assert_array_equal(np.isnan(column(rows, "x_lag2")), column(rows, "x") < 2)
    assert "20s to 7min" in caplog.text and "node 'odd' cannot be scored" in caplog.text
    few = log[log["site"] == "slow"][:3]
    assert predicted_features(few, rows, tmp_path)["x_lag2"][2] == 0
    new = numbered(np.arange(9) * 77, site="new")
    assert_array_equal(predicted_features(new, rows, tmp_path)["x_lag2"][2:], range(7))


@pytest.mark.parametrize("minutes", [7, 30, 60])
def test_a_live_node_settles_the_repeated_hour_row_by_row(minutes):
    times_s = [-np.inf]
    for cell in local_log(minutes)["at"]:
        block = Block({"at": pa.array([cell])}, "a row", np.ones(1, int))
        times_s += time_seconds([block], IN_ZONE, last_s=times_s[-1], interval_s=60 * minutes).tolist()
    assert set(np.diff(times_s[1:])) == {60 * minutes}


@pytest.mark.parametrize("horizon", [2, "2d"])
def test_a_nodes_window_gives_the_lags_and_labels_of_its_whole_log(horizon):
    days_s = pd.bdate_range("2021-03-01", periods=30).to_numpy().astype("datetime64[s]").astype(float)
    log = numbered(days_s).loc[np.repeat(np.arange(30), 2)]
    time_s = log["at"].to_numpy() + np.arange(60) % 2
    own = forecast(log.assign(at=time_s), horizon=horizon, lags=3).steps.forecast
    lags, labels = own.lag_rows(60, None, time_s), own.label_rows(60, None, time_s).source
    for row in range(1, 60):
        start = own.oldest_needed(row, time_s[:row])
        newest = own.lag_rows(row + 1 - start, None, time_s[start : row + 1])[:, -1]
        assert_array_equal(np.where(newest == NO_ROW, NO_ROW, newest + start), lags[:, row])
        assert (np.flatnonzero(labels == row) >= start).all() and row - start < 16


@settings(max_examples=80)
@given(
    seed=st.integers(0, 999),
    minutes=st.lists(st.sampled_from([4, 10, 25, 60]), min_size=1, max_size=2),
    order=st.sampled_from(["by time", "by node", "newest first", "shuffled", "halves swapped", "late"]),
    repeats=st.sampled_from(["none", "resent", "bursts"]),
    zones=st.sampled_from(["offsets", "any offsets", "named", "some named", "unnamed"]),
    horizon=st.sampled_from([1, 3, "1h"]),
    names_time=st.sampled_from([True, True, True, False]),
)
def test_no_label_or_lag_comes_from_the_wrong_side(
    tmp_path_factory, seed, minutes, order, repeats, zones, horizon, names_time
):
    """Each reading is the true time at which it was taken, in minutes after summer time ended."""
    if zones == "unnamed" and order == "shuffled":
        return  # nothing in such a file shows that its clock went back
    random = np.random.default_rng(seed)
    parts = []
    for node, gap in enumerate(minutes):
        true = np.arange(-300, 300, gap) + random.integers(gap)
        true = true[(random.random(len(true)) < 0.95) | (np.abs(true) < 120)]
        parts.append(
            pd.DataFrame({"site": f"n{node}", "x": true * 1.0, "y": true * 1.0, "sent_s": true * 60})
        )
    log = pd.concat(parts, ignore_index=True)
    if repeats == "bursts":
        log = pd.concat([log.assign(sent_s=log["sent_s"] + late_s) for late_s in range(3)], ignore_index=True)
    log = log.sort_values(["site", "sent_s"] if order == "by node" else "sent_s", kind="stable")
    places = np.arange(len(log))
    if repeats == "resent":
        places = np.insert(places, at := random.integers(5, len(log)), places[at - 5 : at - 2])
    places = {
        "newest first": places[::-1],
        "shuffled": random.permutation(places),
        "halves swapped": np.roll(places, random.integers(len(places))),
        "late": np.concatenate([places[:3], places[6:], places[3:6]]),
    }.get(order, places)
    log = log.iloc[places]

    def written(sent_s):
        moment = SUMMER_ENDS + timedelta(seconds=sent_s)
        if zones == "any offsets":
            return moment.astimezone(timezone(timedelta(hours=int(random.integers(-9, 10))))).isoformat()
        has_offset = zones == "offsets" or (zones == "some named" and random.random() < 0.3)
        return f"{moment.astimezone(ZoneInfo(ZONE)):%F %T{'%z' * has_offset}}"

    log = log.assign(at=list(map(written, log["sent_s"]))).drop(columns="sent_s")
    asked = {"horizon": horizon, "lags": 2, "node": "site"}
    asked |= {"options": IN_ZONE if zones in ("named", "some named") else None}
    try:
        rows = forecast(log, **asked | ({} if names_time else {"time": None, "drop": "at"}))
    except InputError as error:
        is_clear = names_time and zones != "unnamed"
        assert "--time" in str(error) if not is_clear else "no row has a value" in str(error)
        return
    in_training = pd.DataFrame(rows.X, columns=rows.schema.features)
    at_predict = predicted_features(log, rows, tmp_path_factory.mktemp("log"))
    assert not (rows.y <= in_training["x"]).any()
    for features in (in_training, at_predict):
        assert not ((features["x_lag1"] >= features["x"]) | (features["x_lag2"] >= features["x"])).any()
    assert set(map(tuple, in_training.fillna(0.5).values)) <= set(map(tuple, at_predict.fillna(0.5).values))
