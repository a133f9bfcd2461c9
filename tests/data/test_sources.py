import logging
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from streamtree._errors import InputError
from streamtree.data import LED, ReadOptions, checks
from streamtree.data.sources import iter_rows, load_rows

COLUMNS = {
    "when": [datetime(2024, 1, day) for day in (3, 1, 2, 1, 1)],
    "at": [7, 9, 7, 7, 9],
    "temp": [0.0, 1.0, None, 3.0, 4.0],
    "wind": ["E", "N", "S", "N", "W"],
    "rain": ["hail", "no", "yes", "no", None],
}
RECORDS = pa.table(COLUMNS).to_pylist()
FEATURES = {name: cells for name, cells in COLUMNS.items() if name != "rain"}


@pytest.mark.parametrize(
    "source",
    [
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS),
        (pd.DataFrame(FEATURES), COLUMNS["rain"]),
        [({name: row[name] for name in FEATURES}, row["rain"]) for row in RECORDS],
    ],
)
def test_time_sorts_stably_and_rows_takes_the_earliest(source, caplog):
    caplog.set_level(logging.INFO)
    rows = load_rows(source, node="at", time="when", rows=3)
    assert_array_equal(rows.X, [[1, 0], [3, 0], [np.nan, 1]])
    assert (
        rows.X.flags.c_contiguous and rows.X.flags.writeable and rows.y.dtype == rows.node.dtype == np.int32
    )
    assert (rows.schema.features, rows.schema.categories) == (("temp", "wind"), (None, ("N", "S")))
    assert (rows.schema.classes, rows.node_names, rows.node.tolist()) == (("no", "yes"), (9, 7), [0, 1, 1])
    assert np.diff(rows.time_s).tolist() == [0, 86_400]
    assert (
        "3 rows, 1 numeric and 1 categorical columns, 1 missing cell, 1 row left out for lack of a label"
        in caplog.text
    )


def test_batches_add_up_to_the_whole():
    X, y = LED(rows=20_000, seed=2, drift="abrupt").arrays()
    batches = list(iter_rows("led", rows=20_000, seed=2, drift="abrupt"))
    assert len(batches) > 1
    assert_array_equal(np.vstack([batch.X for batch in batches]), X)
    whole = load_rows((X, y))
    assert_array_equal(np.array(whole.schema.classes)[whole.y], y)
    assert_array_equal(np.concatenate([batch.y for batch in batches]), whole.y)


def test_a_stream_is_read_no_further_than_needed_and_may_gain_features():
    stream = (({"a": n} | ({"b": "x"} if n > 17_000 else {}), (n % 2, "t")) for n in range(10**9))
    rows = load_rows(stream, rows=18_000)
    assert rows.schema.classes == ((0, "t"), (1, "t"))
    assert_array_equal(rows.X[[0, -1]], [[0, np.nan], [17_999, 0]])


def test_rivers_bundled_sets():
    assert load_rows("Phishing").X.shape == (1250, 9)


def test_nominal_numbers_and_node_names_as_written():
    source = {"at": ["007", "7"], "zip": [8001, 3000], "y": ["NA", "1"]}
    rows = load_rows(pa.table(source), node="at", options=ReadOptions(nominal=("zip",)))
    assert (rows.node_names, rows.schema.classes) == (("007", "7"), ("NA", "1"))
    assert rows.schema.categories == (("8001", "3000"),)


def test_suspect_columns_are_warned_of(caplog):
    rng = np.random.default_rng(0)
    amount = rng.random(200)
    columns = {"row": np.arange(200), "name": [f"n{n}" for n in range(200)], "amount": amount}
    columns |= {"noise": rng.random(200), "y": amount > 0.5}
    load_rows(columns)
    assert [" ".join(message.split()[1:5]) for message in caplog.messages] == [
        "'row' looks like an",
        "'name' looks like an",
        "'amount' alone gives the",
    ]


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("see", {}, "neither a file nor a built-in stream"),
        ("no/such.csv", {}, "no file no/such.csv"),
        ("shuttle", {"drift": "abrupt"}, "drift can be added only"),
        ("sea", {"rows": 0}, "at least 1"),
        ("sea", {"label": "x"}, "no label column"),
        (3, {}, "type int"),
        ((np.ones((3, 2)), [1, 2]), {}, "one number of rows"),
        (COLUMNS, {"label": "rain", "drop": ["RAIN"]}, "only one of"),
        (COLUMNS, {"time": "wind"}, "'E' is not a date"),
        ({"y": [1]}, {}, "no column left"),
        (pa.table({"x": [[1]], "y": [1]}), {}, "--drop"),
        (pd.DataFrame({"x": ["1.5", "2", "#REF!"], "y": 0}), {}, "row 2, column 'x': '#REF!'"),
        ({"x": np.zeros(99), "y": np.linspace(0, 1, 99)}, {}, "column 'y', is continuous"),
        ({"x": np.zeros(6000), "y": [f"c{n}" for n in range(6000)]}, {}, "more than 5,000 classes"),
    ],
)
def test_mistakes_are_named(source, arguments, message):
    with pytest.raises(InputError, match=message):
        load_rows(source, **arguments)


def test_too_many_categories():
    n_rows = checks.MAX_CATEGORIES + 1
    with pytest.raises(InputError, match="'x' is past the limit"):
        load_rows(pa.table({"x": [f"v{n}" for n in range(n_rows)], "y": np.zeros(n_rows)}))
