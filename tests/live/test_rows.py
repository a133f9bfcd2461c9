"""From lines to rows, labels and predictions."""

import asyncio
import socket
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree.data.series.forecast import NO_ROW, Forecast, with_lags
from streamtree.data.sources import load_rows
from streamtree.live.rows import waiting
from streamtree.live.rows.history import History, Labelled
from streamtree.live.rows.intake import Batch, Intake
from streamtree.live.rows.outputs import DescriptorOutput, Prediction
from streamtree.live.rows.sources.lines import MOST_LINE_BYTES, LineCutter

NAN = np.nan


@pytest.fixture
def take(make_fleet):
    def take(text, n_nodes=1, **keys):
        counts = Counter()
        cutter = LineCutter()
        cutter.feed(text if isinstance(text, bytes) else text.encode())
        intake = Intake(make_fleet(n_nodes, **keys), 0, counts)
        batches = [batch for lines in iter(cutter.take, []) for batch in intake.take(lines)]
        n_features = intake.waiting.state()["X"].shape[1]
        X = np.concatenate([np.empty((0, n_features)), *(batch.X for batch in batches)])
        labelled = Labelled.joined([batch.labelled for batch in batches], n_features)
        return Batch([name for batch in batches for name in batch.ids], X, labelled, None, None), counts

    return take


@pytest.mark.parametrize(
    "text",
    [
        "level,wind,label\n1.5,N,dry\n,S,wet\n",
        "1.5,N,dry\nNA,S,wet\n",
        "1.5;N;dry\n?;S;wet\n",
        "\ufeffLabel;Wind;LEVEL\r\nDRY;n;1,5\r\n\r\n;;\r\nwet; S ;-\r\n",
        'wind\tnote\tlevel\tlabel\n"N"\t"a, b"\t15e-1\tdry\nS\t\tnan\twet\n',
        "level,wind,label\n1.5,N,dry\nwind,label,level\nS,wet,\n",
        '{"level": 1.5, "wind": "N", "label": "dry"}\n{"Wind": "S", "label": "wet", "note": [1]}\n',
        '{"level": "1.5", "wind": "N", "label": "dry"}\n,S,wet\n',
        '1.5,N,dry\n{"note": "a \\" NaN", "level": NaN, "wind": "S", "label": "wet"}\n',
        '1.5,N,dry\n{"level":nan,"wind":"S","label":"wet"}\n',
        '{\n  "level": 1.5,\n  "x": {\n    "y": "}"\n  },\n  "wind": "N",\n  "label": "dry"\n}\n,S,wet\n',
        '[\n {"level": 1.5, "wind": "N", "label": "dry"},\n {"wind": "S", "label": "wet"}\n]\n',
        "level,wind,label\n1.5,N,dry\nlevel,wind\n,S,wet\n",
        "wind,label,level\nN,dry,1.5\nwind,labelwind,label,level\nS,wet,\n",
    ],
)
def test_spellings_of_the_same_rows(take, text):
    batch, counts = take(text)
    np.testing.assert_array_equal(batch.X, [[1.5, 0], [NAN, 1]])
    assert (batch.ids, batch.labelled.y.tolist(), counts["bad_lines"]) == ([1, 2], [0, 1], 0)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"Station north, 2024", "2 cells"),
        (b"1,N,dry,7", "4 cells"),
        (b"high,N,dry", "not a finite number"),
        (b"inf,N,dry", "`missing` in [input.read]"),
        (b"1e38,N,dry", "too large"),
        (b'"1,234",N,dry', "decimal comma"),
        (b"level,wind,lab", "cut short"),
        (b"m,deg,class", "not a finite number"),
        (b"1,\xff,dry", "utf-8"),
        (b"\0\0\0\0001,N,dry", "NUL"),
        (b'{"level": 1', "not JSON"),
        (b'{"level": [1]}', "none of the columns"),
        (b'{"level": 1' + b"0" * 400 + b"}", "skipped"),
        (b'{"height": 1}', "none of the columns"),
        (b'{"level": 1, "id": "' + b"x" * 300 + b'"}', "its id"),
        (b'{"level": 1, "wind": "\\ud800"}', "surrogate"),
        (b'{"level":' + b"[" * 100_000, "not JSON"),
        (b"1" * (MOST_LINE_BYTES + 1), "longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_reported_and_costs_no_other(take, caplog, line, cause):
    batch, counts = take(b"1,N,dry\n" + line + b"\n2,S,wet\n")
    assert (batch.X.tolist(), counts["bad_lines"]) == ([[1, 0], [2, 1]], 1)
    assert "line 2" in caplog.text and cause in caplog.text


def test_a_label_that_the_columns_lack_is_warned_of(take, caplog):
    take("", input={"label": "lable", "columns": ["level", "wind", "label"]})
    assert "lacks 'lable'" in caplog.text


def test_no_line_raises(make_fleet):
    counts = Counter()
    intake = Intake(make_fleet(), 0, counts)
    words = st.sampled_from(
        ["1", "N", "dry", "level", "id", '"', ",", ";", "\t", " ", "{", "}", ":", "\0", "1/2/3"]
    )

    @given(st.lists(st.binary(max_size=20) | st.lists(words).map("".join).map(str.encode), max_size=20))
    def check(lines):
        assert all(batch.X.shape == (len(batch.ids), 2) for batch in intake.take(lines))

    check()


def test_an_undeclared_category_and_a_declared_sentinel_are_missing(take, caplog):
    columns = {"columns": ["level", "wind", "label"], "read": {"missing": ["-999"]}}
    batch, counts = take("-999.0,E,dry\n", input=columns)
    assert np.isnan(batch.labelled.X).all() and counts["undeclared_categories"] == 1
    assert "'E'" in caplog.text


def test_a_row_with_an_unusable_label_is_predicted_and_not_learned(take, caplog):
    batch, counts = take("1,N,damp\n2,S,wet\n")
    assert (batch.ids, batch.labelled.X.tolist(), counts["labels_unusable"]) == ([1, 2], [[2, 1]], 1)
    assert "'damp' is none of the classes" in caplog.text
    batch, counts = take("1,N,ERR\n2,S,7\n", schema={"features": [{"name": "level"}], "regression": True})
    assert (batch.ids, batch.labelled.y.tolist(), counts["labels_unusable"]) == ([1, 2], [7], 1)


def test_a_header_without_the_label_holds_for_rows_without_one(take):
    batch, counts = take("level,wind\n1,N\n2,S,wet\n3,N\nwind,level\nS,4\nS,5,dry\n")
    assert (batch.X[:, 0].tolist(), batch.labelled.y.tolist(), counts["bad_lines"]) == ([1, 2, 3, 4], [1], 1)


def test_a_cut_row_does_not_undo_a_new_header(take):
    batch, _ = take("level,wind,label,note\n1,N,dry\n2,S,wet,ok\n3,N,dry,ok\n")
    assert batch.labelled.X[:, 0].tolist() == [1, 2, 3]


def test_a_line_is_read_as_the_file_reader_reads_it(take, tmp_path):
    text = "".join(
        f'{{"id": {row_id}, "air": {{"Temp": {temp}, "gusts": [{gust}]}}, "door": {door}, "label": "dry"}}\n'
        for row_id, temp, gust, door in [
            (7, 20.5, 1, "true"),
            ('"8"', "nan", '"2"', "false"),
            (9, "null", 3, "true"),
        ]
    )
    (tmp_path / "log.jsonl").write_text(text)
    rows = load_rows(tmp_path / "log.jsonl", label="label", drop=["id"])
    features = [
        {"name": name} | ({} if known is None else {"categories": list(known)})
        for name, known in zip(rows.schema.features, rows.schema.categories, strict=True)
    ]
    batch, _ = take(text, schema={"features": features, "classes": ["dry", "wet"]}, input={})
    assert rows.schema.features[:2] == ("air.Temp", "air.gusts.0") and batch.ids == [7, "8", 9]
    np.testing.assert_array_equal(batch.X, rows.X)


def test_units_and_totals_are_no_rows(take):
    batch, _ = take("id,level,wind,label\n,m,,\n1,2.5,N,dry\nTotal,2.5,,\n")
    assert batch.ids == ["1"]


def test_json_keeps_its_decimal_point_among_lines_with_commas(take):
    columns = {"columns": ["level", "wind", "label"], "read": {"decimal": ","}}
    batch, _ = take('1.250;N;dry\n{"level": 1.250}\n', input=columns)
    assert batch.X[:, 0].tolist() == [1250, 1.25]


def test_a_label_finds_its_row_by_id_once(take):
    text = 'id,level,wind,label\n7,1,N,\nb,2,S,\n{"id": "b", "label": "wet"}\n7,,,dry\n7,,,dry\n8,,,dry\n'
    batch, counts = take(text)
    assert batch.ids == ["7", "b"]
    assert (batch.labelled.X.tolist(), batch.labelled.y.tolist()) == ([[2, 1], [1, 0]], [1, 0])
    assert counts["labels_without_a_row"] == 2


def test_rows_that_wait_for_labels_are_bounded(take, monkeypatch):
    monkeypatch.setattr(waiting, "MOST_WAITING_ROWS", 2)
    batch, counts = take("id,level,wind,label\n1,1,N,\n2,2,N,\n3,3,N,\n1,,,dry\n2,,,dry\n")
    assert (batch.labelled.X.tolist(), counts["rows_never_labelled"]) == ([[2, 0]], 1)


def test_rows_of_other_nodes_are_passed_over(take):
    batch, _ = take("site,level,wind\na,1,N\nb,2,N\nz,3,N\n,4,N\n", n_nodes=2, input={"node": "site"})
    assert batch.X[:, 0].tolist() == [1, 4]


@pytest.fixture
def forecast_minutes(take):
    """Takes rows at these minutes, whose level is the minute, with one lag and a horizon of five minutes."""
    features = [{"name": name} for name in ("level", "label", "level_lag1", "label_lag1")]
    columns = {"time": ["at"], "forecast": {"lags": 1, "horizon_s": 300.0, "interval_s": 60.0}}

    def forecast(minutes):
        text = "".join(f"{np.datetime64('2024-03-05T10:00') + at},{at},{at}\n" for at in minutes)
        return take(text, schema={"features": features, "regression": True}, input=columns)

    return forecast


def test_the_declared_lags_and_horizon_are_applied(forecast_minutes):
    batch, _ = forecast_minutes([0, 1, 5, 6, 12])
    np.testing.assert_array_equal(batch.X[:, 2], [NAN, 0, NAN, 5, NAN])
    assert (batch.labelled.X[:, 0].tolist(), batch.labelled.y.tolist()) == ([0, 1], [5, 6])


@pytest.mark.parametrize(
    ("minutes", "n_late"),
    [
        ([at - old for at in range(100) for old in ([0, 120] if at % 4 == 3 else [0])], 25),
        ([*range(50), *range(-120, -100), *range(50, 100)], 20),
        ([*range(80), *range(70), *range(80, 100)], 70),
    ],
    ids=["scattered", "together", "sent again"],
)
def test_late_rows_are_predicted_and_spoil_no_forecast(forecast_minutes, minutes, n_late):
    batch, counts = forecast_minutes(minutes)
    assert (len(batch.ids), counts["rows_late"]) == (len(minutes), n_late)
    assert batch.labelled.X[:, 0].tolist() == list(range(95)) == (batch.labelled.y - 5).tolist()


@pytest.mark.parametrize("before", [[*range(100_000, 100_003)], [10**6]], ids=["set back", "one wrong time"])
def test_a_clock_that_stays_behind_is_followed_and_loses_no_row(forecast_minutes, before):
    batch, counts = forecast_minutes([*before, *range(60)])
    assert (batch.labelled.X[:, 0].tolist(), counts["clock_resets"]) == (list(range(55)), 1)


@given(
    st.sampled_from(
        [
            Forecast(lags=2, horizon_rows=3),
            Forecast(lags=3, horizon_s=50.0, interval_s=10.0),
            Forecast(horizon_s=10.0, interval_s=10.0),
        ]
    ),
    st.lists(st.sampled_from([0, 3, 9, 10, 10, 10, 11, 40]), min_size=1, max_size=60),
    st.integers(1, 7),
)
def test_a_short_history_gives_what_the_whole_log_would(forecast, gaps, batch_rows):
    time_s = np.cumsum(gaps, dtype=float)
    numbers = np.arange(len(gaps), dtype=float)
    history = History(forecast, 1)
    lagged = []
    labels = {}
    for start in range(0, len(gaps), batch_rows):
        span = slice(start, start + batch_rows)
        lagged.append(history.extend(numbers[span, None], numbers[span], time_s[span]))
        released = history.release()
        assert labels.keys().isdisjoint(released.X[:, 0])
        labels |= dict(zip(released.X[:, 0], released.y, strict=True))

    times = None if forecast.interval_s is None else time_s
    whole = with_lags(numbers[:, None], forecast.lag_rows(len(gaps), None, times))
    np.testing.assert_array_equal(np.concatenate(lagged), whole)
    source, known_from = forecast.label_rows(len(gaps), None, times)
    assert labels == {
        row: source[row] for row in np.flatnonzero((source != NO_ROW) & (known_from < len(gaps)))
    }


def test_predictions_as_csv_stay_text_and_have_one_header(tmp_path):
    for _ in range(2):
        with (tmp_path / "out.csv").open("ab") as file:
            asyncio.run(DescriptorOutput(file.fileno(), as_csv=True).write([Prediction("=1+1", "a,b")]))
    assert (tmp_path / "out.csv").read_text() == (
        "id,prediction,time,forecast_time,model,model_version,probability,low,high,missing,alarm,blamed,shared\n"
        + '\'=1+1,"a,b",,,,,,,,,,,\n' * 2
    )


def test_each_write_of_predictions_ends_a_line():
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)  # it keeps the writes apart
    with ours, theirs:
        output = DescriptorOutput(ours.fileno(), as_csv=False)
        asyncio.run(output.write([Prediction(number, "dry") for number in range(200)]))
        writes = [theirs.recv(10_000) for _ in range(2)]
    assert all(written.endswith(b"\n") for written in writes)
    assert b"".join(writes).count(b"\n") == 200
