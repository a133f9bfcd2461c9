"""From lines to rows, labels and predictions."""

import asyncio
import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree.data.forecast import NO_ROW, Forecast, with_lags
from streamtree.live.rows import waiting
from streamtree.live.rows.history import History
from streamtree.live.rows.intake import Intake
from streamtree.live.rows.outputs import DescriptorOutput, Prediction
from streamtree.live.rows.signatures import TopicSigner
from streamtree.live.rows.sources import MOST_LINE_BYTES, GrowingFile, Pipe, Topic

NAN = np.nan


@pytest.fixture
def take(make_fleet):
    def take(text, n_nodes=1, **keys):
        counts = Counter()
        lines = (text if isinstance(text, bytes) else text.encode()).splitlines(keepends=True)
        return Intake(make_fleet(n_nodes, **keys), 0, counts).take(lines), counts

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
        (b"1,N,damp", "none of the classes"),
        (b"1,\xff,dry", "utf-8"),
        (b"\0\0\0\0001,N,dry", "NUL"),
        (b'{"level": 1', "no JSON"),
        (b'{"level": [1]}', "not a number"),
        (b'{"level": 1' + b"0" * 400 + b"}", "skipped"),
        (b'{"height": 1}', "none of the columns"),
        (b'{"level": 1, "id": {}}', "its id"),
        (b'{"level":' + b"[" * 100_000, "no JSON"),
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
        batch = intake.take(lines)
        assert batch.X.shape == (len(batch.ids), 2)

    check()


def test_an_undeclared_category_and_a_declared_sentinel_are_missing(take, caplog):
    columns = {"columns": ["level", "wind", "label"], "read": {"missing": ["-999"]}}
    batch, counts = take("-999.0,E,dry\n", input=columns)
    assert np.isnan(batch.labelled.X).all() and counts["undeclared_categories"] == 1
    assert "'E'" in caplog.text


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


def test_the_declared_lags_and_horizon_are_applied(take):
    names = ["level", "label", "level_lag1", "label_lag1"]
    features = [
        {"name": name} | ({"categories": ["dry", "wet"]} if "label" in name else {}) for name in names
    ]
    columns = {"time": ["at"], "forecast": {"lags": 1, "horizon_s": 60.0, "interval_s": 60.0}}
    text = "at,level,label\n2024-01-01 10:00,1,dry\n2024-01-01 10:01,2,wet\n2024-01-01 10:05,3,dry\n"
    text += "1970-01-01 00:00,4,dry\n1970-01-01 00:01,5,dry\n"  # the clock has lost its battery
    batch, _ = take(text, schema={"features": features, "classes": ["dry", "wet"]}, input=columns)
    np.testing.assert_array_equal(batch.X[:, 2], [NAN, 1, NAN, NAN, 4])
    assert (batch.labelled.X[:, 0].tolist(), batch.labelled.y.tolist()) == ([1, 4], [1, 0])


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


def read(source):
    return asyncio.run(asyncio.wait_for(source.read(), 10))


def test_a_file_is_followed_as_it_appears_grows_is_rotated_and_is_emptied(tmp_path):
    path = tmp_path / "rows"
    source = GrowingFile(path)
    path.write_bytes(b"one\ntw")
    assert read(source) == [b"one\n"]
    with path.open("ab") as file:
        file.write(b"o\n")
    path.rename(tmp_path / "rows.1")
    path.write_bytes(b"three\n")
    assert read(source) + read(source) == [b"two\n", b"three\n"]
    path.write_bytes(b"four, which is longer\n")
    assert read(source) == [b"four, which is longer\n"]
    source.close()


def test_a_position_holds_only_for_the_same_content(tmp_path):
    path = tmp_path / "rows"
    path.write_bytes(b"".join(b"%d\n" % number for number in range(100)))
    first = GrowingFile(path)
    n_taken = len(read(first))
    position = first.position()
    for expected in (b"%d\n" % n_taken, b"new\n"):
        again = GrowingFile(path)
        again.seek(position)
        assert read(again)[0] == expected
        again.close()
        path.write_bytes(b"new\n" * 100)
    first.close()


def test_an_endless_line_takes_bounded_memory(tmp_path):
    (tmp_path / "rows").write_bytes(bytes(5 * MOST_LINE_BYTES) + b"\nnext\n")
    source = GrowingFile(tmp_path / "rows")
    assert list(map(len, read(source))) == [MOST_LINE_BYTES + 1, 5]
    source.close()


def test_a_pipes_last_line_needs_no_end():
    reading, writing = os.pipe()
    os.write(writing, b"one\ntwo")
    os.close(writing)
    source = Pipe(reading, "a pipe")
    assert [read(source), read(source), read(source)] == [[b"one\n"], [b"two"], []]
    os.close(reading)


def test_a_topic_takes_only_signed_messages_and_each_once_over_a_restart():
    signer = TopicSigner(bytes(32), "rows")
    counts = Counter()
    first = Topic("rows", signer, counts)
    forged = [
        b"plain",
        TopicSigner(b"1" * 32, "rows").signed(9, b"x"),
        TopicSigner(bytes(32), "b").signed(9, b"x"),
    ]
    for message in [*forged, signer.signed(5, b"one\ntwo"), signer.signed(5, b"one\ntwo")]:
        first.hear(message)
    assert (read(first), counts["row_messages_refused"]) == ([b"one\n", b"two"], 4)
    second = Topic("rows", signer, counts)
    second.seek(first.position())
    second.hear(signer.signed(5, b"one\ntwo"))
    second.hear(signer.signed(6, b"three"))
    assert read(second) == [b"three"]


def test_predictions_as_csv_stay_text_and_have_one_header(tmp_path):
    for _ in range(2):
        with (tmp_path / "out.csv").open("ab") as file:
            asyncio.run(DescriptorOutput(file.fileno(), as_csv=True).write([Prediction("=1+1", "a,b")]))
    assert (tmp_path / "out.csv").read_text() == "id,prediction\n" + '\'=1+1,"a,b"\n' * 2
