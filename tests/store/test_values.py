import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from streamtree.store.values import decode, encode

keys = (
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.sampled_from(["dict", "array"])
)
numbers = arrays.arrays(st.sampled_from(["?", "u1", "i8", "f4"]), arrays.array_shapes(min_dims=0, min_side=0))
states = st.recursive(
    keys | st.floats() | numbers | st.integers(0, 9).map(np.int16),
    lambda part: st.lists(part) | st.lists(part).map(tuple) | st.dictionaries(keys | st.tuples(keys), part),
    max_leaves=8,
)


@settings(max_examples=100)
@given(states)
def test_any_state_survives_strict_json(state):
    aside = []
    text = json.dumps(encode(state, "state", aside), allow_nan=False)
    assert repr(decode(json.loads(text), aside.__getitem__)) == repr(state)
