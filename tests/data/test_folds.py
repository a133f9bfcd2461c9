import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtree.data.folds import deal_folds, order_by_class

LABELS = st.lists(st.integers(0, 4), min_size=1, max_size=60).map(np.array)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(LABELS, st.integers(1, 7))
def test_folds_are_even_in_all_and_in_each_class(y, n_folds):
    folds = deal_folds(y, n_folds, np.random.default_rng(0).permutation(len(y)))
    for chosen in [folds, *(folds[y == label] for label in set(y))]:
        assert np.ptp(np.bincount(chosen, minlength=n_folds)) <= 1


def test_a_class_keeps_its_shuffled_order():
    assert order_by_class(np.array([1, 0, 1, 0]), np.array([2, 1, 0, 3])).tolist() == [1, 3, 2, 0]
