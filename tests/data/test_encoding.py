import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from streamtree._errors import InputError
from streamtree.data.encoding import FeatureEncoder, LabelEncoder
from streamtree.data.rows import Rows, Schema

NAN = np.nan
COLUMNS = {"temp": [20.5, None, 18.0], "wind": ["SW", "N", None], "wet": [True, False, True]}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]


@pytest.mark.parametrize(
    "X",
    [
        COLUMNS,
        RECORDS,
        [list(row.values()) for row in RECORDS],
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).astype({"wind": "category"}),
        pd.DataFrame(COLUMNS).convert_dtypes().to_numpy(),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"wind": pl.Categorical}),
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        pa.concat_tables([pa.table(COLUMNS)[:1], pa.table(COLUMNS)[1:]]),
    ],
)
def test_every_container_gives_the_same_matrix(X):
    encoder = FeatureEncoder()
    matrix = encoder.learn(X)
    assert_array_equal(matrix, [[20.5, 0, 1], [NAN, 1, 0], [18, NAN, 1]])
    assert matrix.flags.c_contiguous and matrix.flags.writeable
    assert encoder.categories == [None, ["SW", "N"], None]
    assert_array_equal(encoder.transform(X, np.float32), matrix)


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, bool, np.float16, np.float32, object])
def test_any_numeric_array_in_any_order(dtype):
    X = np.asfortranarray(np.eye(3, 2).astype(dtype))
    matrix = FeatureEncoder().learn(X)
    assert matrix.dtype == np.float64 and matrix.flags.c_contiguous
    assert_array_equal(matrix, np.eye(3, 2))


def test_a_ready_matrix_is_not_copied():
    X = np.ones((4, 2), np.float32)
    assert FeatureEncoder().learn(X, np.float32) is X


@given(st.lists(st.tuples(st.sampled_from([None, "a", "b", "c"]), st.none() | st.integers(0, 3))), st.data())
def test_batch_size_changes_nothing(rows, data):
    X = np.array(rows, dtype=object).reshape(-1, 2)
    cut = data.draw(st.integers(0, len(X)))
    whole, parts = FeatureEncoder(), FeatureEncoder()
    assert_array_equal(whole.learn(X), np.vstack([parts.learn(X[:cut]), parts.learn(X[cut:])]))
    assert whole._state() == parts._state() == FeatureEncoder._from_state(whole._state())._state()


def test_columns_come_and_go():
    encoder = FeatureEncoder(nominal=["id"])
    encoder.learn({"a": [1.0], "late": [NAN]})
    assert_array_equal(encoder.learn({"id": [15, -3], "late": ["x", "y"]}), [[NAN, 0, 0], [NAN, 1, 1]])
    assert encoder.categories == [None, ["x", "y"], [15, -3]]


def test_frozen_columns_are_matched_by_name_or_refused():
    encoder = FeatureEncoder()
    encoder.learn({"a": [1], "b": ["x"]})
    assert_array_equal(encoder.transform({"b": ["new", "x"], "a": [2, 3], "c": [0, 0]}), [[2, -1], [3, 0]])
    assert_array_equal(encoder.transform([[2, "x"]]), [[2, 0]])
    assert_array_equal(encoder.transform({"a": [2]}, allow_absent=True), [[2, NAN]])
    with pytest.raises(InputError, match="not there: 'b'"):
        encoder.transform({"a": [2]})
    with pytest.raises(InputError, match="has 3 features"):
        encoder.transform(np.ones((1, 3)))


def test_rows_are_translated_into_the_encoders_codes():
    encoder = FeatureEncoder()
    encoder.learn({"wind": ["N"]})
    schema = Schema(("temp", "wind"), (None, ("E", "SW", "N")), (0,))
    rows = Rows(schema, np.array([[5, 1], [6, 2], [7, NAN]]), np.zeros(3, np.int32))
    assert_array_equal(encoder.learn(rows), [[1, 5], [0, 6], [NAN, 7]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.array([[0, 0], [0, -np.inf]]), "row 1 .* column 1 holds infinity"),
        ({"new": ["a", "b"], 0: [1, np.inf]}, "row 1 .* column 0 holds infinity"),
        (np.array([[1e300, 0]]), "too large for float32"),
        ({0: [None, "#DIV/0!"]}, "row 1 .* '#DIV/0!'"),
        ({"new": ["12,5 kg", 3.0]}, "row 0 .* '12,5 kg'"),
        ([[1, 2], [3]], "different lengths"),
        ([1, 2], "rows and columns"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(X, message):
    encoder = FeatureEncoder()
    encoder.learn(np.ones((1, 2)))
    before = encoder._state()
    with pytest.raises(InputError, match=message):
        encoder.learn(X, np.float32)
    assert encoder._state() == before


@pytest.mark.parametrize("damage", [{"names": ["a", "a"]}, {"categories": [None]}, {"undecided": 3}])
def test_a_damaged_state_is_refused(damage):
    encoder = FeatureEncoder()
    encoder.learn({"a": [1], "b": ["x"]})
    with pytest.raises(InputError, match="damaged"):
        FeatureEncoder._from_state(encoder._state() | damage)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
@pytest.mark.parametrize("last", [0, 5, 100, -1])
def test_a_long_array_of_labels_is_coded_as_a_list_is(dtype, last):
    y = np.array([3, 0, 1] * 2000 + [last]).astype(dtype)
    of_array, of_list = LabelEncoder(), LabelEncoder()
    assert_array_equal(of_array.learn(y), of_list.learn(y.tolist()))
    assert repr(of_array.classes) == repr(of_list.classes)


def test_labels_of_any_hashable_kind():
    encoder = LabelEncoder()
    assert encoder.learn([(1, 2), "a", (1, 2)]).tolist() == [0, 1, 0]
    assert encoder.learn(np.array([7, 5, 7])).tolist() == [2, 3, 2]
    assert encoder.learn(pd.Series([5, None]), allow_missing=True).tolist() == [3, -1]
    assert encoder.transform(["a", "new"]).tolist() == [1, -1]
    assert encoder.classes == [(1, 2), "a", 7, 5]
    with pytest.raises(InputError, match=r"row 1 .* no label"):
        encoder.learn(["b", None])
