"""Lanes in a kernel beside the same functions in NumPy."""

import numba
import numpy as np
import pytest

from streamtree._jit import lanes
from streamtree._jit.lanes import LANES, load, store

pytestmark = pytest.mark.kernels


def use_everything(numbers, places, count, floats, words):
    one = load(numbers, 1, count)
    other = load(places, 0, count)
    flags = (one > 0.1) & ~(other == 3.0) | (one != one)
    known = lanes.where(one == one, one, -1.0)
    mixed = 2.0 * known / (other + 1) - lanes.rounded_up(known) + lanes.lane_numbers()
    store(floats, 2, count, mixed + lanes.gather(numbers, other, flags) + lanes.pick(known, places, 1))
    store(words, 1, count, other - lanes.spread(4.0))
    flags &= lanes.first_lanes(count)
    return lanes.sum_of(mixed), lanes.greatest(mixed), lanes.bits_of(flags)


def test_a_kernel_gives_the_bits_that_numpy_does_and_writes_no_spare_lane():
    compiled = numba.njit(use_everything)
    random = np.random.default_rng(0)
    for count in [*range(LANES + 2), 1000]:
        numbers = random.normal(size=12) * 10.0 ** random.integers(-8, 8, 12)
        numbers[3] = np.nan
        places = random.integers(LANES, size=12)
        outcomes = []
        for run in compiled, use_everything:
            floats, words = np.full(12, 7.0), np.full(12, 7)
            outcomes.append((run(numbers, places, count, floats, words), floats, words))
        np.testing.assert_equal(*outcomes)


def test_bounds_checks_cover_the_lanes_in_use_and_no_others():
    move = numba.njit(boundscheck=True)(
        lambda source, target, start, count: store(target, 0, count, load(source, start, count))
    )
    move(np.ones(5), np.ones(3), 2, 3)
    move(np.ones(5), np.ones(3), 9, 0)
    for start, count in (3, 3), (0, 4), (-1, 2), (2, -1):
        with pytest.raises(IndexError):
            move(np.ones(5), np.ones(3), start, count)
