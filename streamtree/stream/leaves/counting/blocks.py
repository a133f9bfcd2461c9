"""How the linear sums of a wide row are cut into blocks, so that their cost grows in step with the width.

The products of all pairs of features grow with the square of the width. So a *wide* row, one of more than
`MOST_IN_ONE_BLOCK` features, is cut into *blocks* of neighbouring features, and each block has `LinearSums`
of its own. Products of features in different blocks are never kept. The blocks are of about equal width,
because a feature that had few others in its block could not be freed of a disturbance that they all share.

A leaf's blocks lie end to end in one flat vector. The first block always has the weights of the classes, or
in regression the weight and the total of the targets. For a wide row it has nothing else, and no features.
"""

from collections.abc import Iterator

import numpy as np

from streamtree._jit.kernels import hot_kernel, linked_kernel
from streamtree._jit.lanes import LANES, bits_of, load, store
from streamtree.stream.leaves.counting.linear_sums import LinearSums, add_sums, sums_of, sums_size

# Wider blocks predict better, and cost more for each feature. On MNIST and on made-up rows, blocks of 64 lost
# up to three points against the full covariance. On Wi-Fi fingerprints, blocks of 144 lost a quarter as much.
MOST_IN_ONE_BLOCK = 144
# Past this many features, which are mostly sparse words, blocks narrow in proportion, down to a least width.
_MOST_IN_FULL_BLOCKS = 1024
_LEAST_WIDTH = 16
# The linear models of earlier releases took only this many of a row's first features.
FORMER_WIDTH = 64


@hot_kernel
def rounded_up(count: int) -> int:
    """Round a count up to four significant bits, which adds at most an eighth."""
    step = 1
    while count >= 16 * step:
        step *= 2
    return (count + step - 1) // step * step


@hot_kernel
def is_wide(n_features: int) -> bool:
    """Return whether a row of this many features is cut into blocks."""
    return n_features > MOST_IN_ONE_BLOCK


@hot_kernel
def block_width(n_features: int) -> int:
    """Return the features in a block; the last may have fewer. A layout's spare features do not change it."""
    if not is_wide(n_features):
        return n_features
    room = rounded_up(n_features)
    most = min(max(MOST_IN_ONE_BLOCK * _MOST_IN_FULL_BLOCKS // room, _LEAST_WIDTH), MOST_IN_ONE_BLOCK)
    n_blocks = (room + most - 1) // most
    return (room + n_blocks - 1) // n_blocks


@hot_kernel
def count_blocks(n_features: int) -> int:
    """Return the number of blocks, including a wide row's first one."""
    return 2 + (n_features - 1) // block_width(n_features) if is_wide(n_features) else 1


@hot_kernel
def place_of(n_classes: int, n_features: int, block: int) -> tuple[int, int, int]:
    """Return a block's first feature, its number of features, and where its sums start."""
    if block == 0:
        return 0, 0 if is_wide(n_features) else n_features, 0
    width = block_width(n_features)
    first = (block - 1) * width
    start = sums_size(n_classes, 0) + (block - 1) * sums_size(n_classes, width)
    return first, min(width, n_features - first), start


def blocks_size(n_classes: int, n_features: int) -> int:
    """Return the length of the flat vector of all blocks."""
    _, width, start = place_of(n_classes, n_features, count_blocks(n_features) - 1)
    return start + sums_size(n_classes, width)


@hot_kernel
def block_of(vector: np.ndarray, n_classes: int, n_features: int, block: int) -> tuple[int, LinearSums]:
    """Return a block's first feature, and views of its sums in the flat vector of all blocks."""
    first, width, start = place_of(n_classes, n_features, block)
    return first, sums_of(vector[start : start + sums_size(n_classes, width)], n_classes, width)


def each_block(vector: np.ndarray, n_classes: int, n_features: int) -> Iterator[tuple[int, LinearSums]]:
    """Yield `block_of` for each block. `vector` may be a matrix with a column for each leaf."""
    return (block_of(vector, n_classes, n_features, block) for block in range(count_blocks(n_features)))


@linked_kernel
def add_blocks(vector: np.ndarray, other: np.ndarray, factor: float, n_classes: int, n_features: int) -> None:
    """Add `factor * other` to `vector`, both flat vectors of all blocks, as `add_sums` does."""
    for block in range(count_blocks(n_features)):
        _, width, start = place_of(n_classes, n_features, block)
        stop = start + sums_size(n_classes, width)
        add_sums(vector[start:stop], other[start:stop], factor, n_classes, width)


def make_terms(n_features: int) -> np.ndarray:
    """Return scratch space for a row's terms, then for one block's if it is wide, and then spare lanes."""
    return np.zeros(2 * (n_features + is_wide(n_features) * block_width(n_features)) + LANES)


@hot_kernel
def terms_of_block(terms: np.ndarray, n_features: int, first: int, width: int) -> tuple[np.ndarray, bool]:
    """Copy one block's terms to the room at the end of `terms`. Return them, and whether any gap is set."""
    own_terms = terms[2 * n_features :]
    gaps = 0
    for feature in range(0, width, LANES):
        count = width - feature
        is_gap = load(terms, n_features + first + feature, count)
        store(own_terms, feature, count, load(terms, first + feature, count))
        store(own_terms, width + feature, count, is_gap)
        gaps |= bits_of(is_gap != 0.0)
    return own_terms, gaps != 0
