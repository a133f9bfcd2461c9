import numpy as np

from streamtree.forest.engine.arrays import read_only


def test_the_callers_array_stays_writable():
    values = np.arange(6.0).reshape(2, 3)
    for given in (values, values.T):
        flags = read_only(given).flags
        assert flags.c_contiguous and not flags.writeable and given.flags.writeable
