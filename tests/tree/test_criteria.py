import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from streamtree.tree.criteria import ENTROPY, GAIN_RATIO, GINI, impurity_of, purity_term, split_gain

pytestmark = pytest.mark.kernels
counts = st.lists(st.integers(0, 500), min_size=4, max_size=4).filter(any).map(lambda c: np.array(c, float))


def plain_impurity(side, criterion):
    return 1 - ((side / side.sum()) ** 2).sum() if criterion == GINI else entropy(side, base=2)


@given(counts, counts, st.sampled_from([GINI, ENTROPY, GAIN_RATIO]))
def test_gain_follows_its_definition(left, right, criterion):
    sizes = np.array([left.sum(), right.sum()])
    after = np.average([plain_impurity(left, criterion), plain_impurity(right, criterion)], weights=sizes)
    expected = plain_impurity(left + right, criterion) - after
    if criterion == GAIN_RATIO:
        expected /= entropy(sizes, base=2)

    left_purity, right_purity = (sum(purity_term(c, criterion) for c in side) for side in (left, right))
    parent = impurity_of(left + right, criterion)
    gain = split_gain(parent, sizes[0], left_purity, sizes[1], right_purity, criterion)
    assert gain == pytest.approx(expected, abs=1e-9)
