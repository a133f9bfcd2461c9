import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamtree.tree.nodes import CATEGORICAL, MISSING_LEFT, goes_left, pack_categories, unpack_categories

pytestmark = pytest.mark.kernels
codes = st.sets(st.integers(0, 200))


@given(st.floats(allow_infinity=False), st.floats(allow_nan=False), st.booleans())
def test_numbers_up_to_the_threshold_go_left(value, threshold, missing_left):
    expected = missing_left if np.isnan(value) else value <= threshold
    assert goes_left(value, threshold, MISSING_LEFT * missing_left, np.empty(0, np.uint32)) == expected


@given(codes, codes, st.booleans())
def test_categories_in_the_set_go_left_and_unseen_ones_right(earlier, chosen, missing_left):
    start, sets = len(pack_categories(earlier)), np.append(pack_categories(earlier), pack_categories(chosen))
    test = float(start), CATEGORICAL + MISSING_LEFT * missing_left, sets
    assert unpack_categories(sets, start) == sorted(chosen)
    assert [code for code in range(-40, 300) if goes_left(float(code), *test)] == sorted(chosen)
    assert goes_left(np.nan, *test) == missing_left
