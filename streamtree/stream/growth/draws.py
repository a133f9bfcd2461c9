"""Random draws that keep no state: each is a hash of a key and a count.

So a tree draws the same whatever the threads or the sizes of its batches, and after it has been saved.
"""

import numpy as np

from streamtree._jit.kernels import hot_kernel

_GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)


@hot_kernel
def draw_uniform(key: int, count: int) -> float:
    """Return a number from 0 to just below 1: that of a SplitMix64 generator with this seed, at this step."""
    bits = np.uint64(key) + np.uint64(count) * _GOLDEN_STEP
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)) * 2.0**-53
