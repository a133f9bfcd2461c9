import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree._errors import InputError
from streamtree.shuffle.partition import _key_bits, split_by_key


def homes(values, kind=None):
    batch = pa.record_batch({"key": pa.array(values, kind), "row": range(len(values))})
    pieces = split_by_key(batch, ["key"], 64)
    found = {row: home for home, piece in pieces.items() for row in piece["row"].to_pylist()}
    return [found[row] for row in range(len(values))]


@pytest.mark.kernels
@given(st.lists(st.text() | st.none()), st.integers(0, 3))
def test_strings_hash_like_the_slow_twin(texts, skipped):
    def slow(text):
        bits = 0
        for byte in (text or "").encode():
            bits = (bits ^ byte) * 0x100000001B3 % 2**64
        return bits

    column = pa.array(texts, pa.large_string())[skipped:]
    assert _key_bits(column).tolist() == [slow(text) for text in texts[skipped:]]


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        ([3, -7, None], [pa.int8(), pa.int64()]),
        ([0.5, float("nan"), None], [pa.float32(), pa.float64()]),
        (["a", "森林", None], [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]),
        ([None], [pa.null(), pa.string(), pa.bool_(), pa.float64()]),
        ([datetime.date(2020, 1, day) for day in (1, 2)], [pa.date32(), None]),
    ],
)
def test_a_key_has_one_home_whatever_its_type(values, kinds):
    assert len({tuple(homes(values, kind)) for kind in kinds}) == 1


def test_both_zeros_are_one_key():
    assert len(set(homes([0.0, -0.0]))) == 1


def test_keys_with_equal_low_bits_are_spread():
    sizes = np.bincount(homes(np.arange(6400) * 1024), minlength=64)
    assert sizes.min() > 60 and sizes.max() < 140


def test_bad_keys_are_named():
    with pytest.raises(InputError, match="cannot be of type list"):
        homes([[1], [2]])
    with pytest.raises(InputError, match="no key column 'id'"):
        split_by_key(pa.record_batch({"word": ["a"]}), ["id"], 2)
