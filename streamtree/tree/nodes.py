"""Flat binary trees, and the one rule that routes a row through them.

A row is a vector of floats: NaN is a missing value, and a category is its code, counted from 0.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamtree._jit.kernels import hot_kernel, inline_kernel

LEAF = -1

# Bits of a node's `rule`.
MISSING_LEFT = 1
CATEGORICAL = 2


class Nodes(NamedTuple):
    """Trees as parallel arrays. A node is an index into `feature`, `threshold`, `rule` and `child`."""

    feature: np.ndarray  # int32; LEAF at a leaf
    threshold: np.ndarray  # float; at a categorical node, where its set starts in `category_sets`
    rule: np.ndarray  # uint8; the bits MISSING_LEFT and CATEGORICAL
    child: np.ndarray  # int32; the left child, which the right one follows; free for a leaf's own use
    category_sets: np.ndarray  # uint32; each set is its number of words, then that many words of bits


@inline_kernel
def goes_left(value: float, threshold: float, rule: int, category_sets: np.ndarray) -> bool:
    """Tell whether a value goes left: a number up to the threshold, or a category in the node's set."""
    missing = math.isnan(value)
    if rule & CATEGORICAL and not missing:
        start = int(threshold)
        code = int(value)
        word = code >> 5  # 32 codes to a word
        if code < 0 or word >= category_sets[start]:
            return False
        return (category_sets[start + 1 + word] >> (code & 31)) & 1 != 0
    # Branch-free, because a processor cannot predict which way a row goes.
    return (value <= threshold) | (missing & ((rule & MISSING_LEFT) != 0))


@hot_kernel
def child_for(nodes: Nodes, node: int, row: np.ndarray) -> int:
    """Return the child to which a split sends a row."""
    at = np.uint64(node)  # Numba skips its check for a negative index if the index is unsigned
    value = row[np.uint32(nodes.feature[at])]
    left = goes_left(value, nodes.threshold[at], nodes.rule[at], nodes.category_sets)
    return nodes.child[at] + 1 - left


@hot_kernel
def find_leaf(nodes: Nodes, root: int, row: np.ndarray) -> int:
    """Return the leaf that a row reaches from `root`."""
    node = root
    while nodes.feature[np.uint64(node)] != LEAF:
        node = child_for(nodes, node, row)
    return node


def pack_categories(codes: Iterable[int]) -> np.ndarray:
    """Pack category codes into a bit set, in the form that `category_sets` holds."""
    bits = sum(1 << int(code) for code in set(codes))
    words = (bits.bit_length() + 31) // 32
    return np.array([words, *((bits >> 32 * word) & 0xFFFFFFFF for word in range(words))], np.uint32)


def unpack_categories(category_sets: np.ndarray, start: int) -> list[int]:
    """Return the codes, in ascending order, of the bit set that begins at `start`."""
    words = category_sets[start + 1 : start + 1 + int(category_sets[start])].astype("<u4")
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist()
