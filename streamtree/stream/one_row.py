"""Predicting or learning one of river's dicts in one compiled call, which reads the dict itself.

It reads only what is plain: known features that hold None, ordinary numbers or known categories. It leaves
any other row `UNREAD` and changes nothing. `DictReader` then checks that row, and gives it packed.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import float64

from streamtree._addresses import (
    FLOAT_OFFSET,
    OBJECT,
    Pinned,
    address_of,
    bytes_data,
    dict_item,
    dict_next,
    float_at,
    float_value,
    int_value,
    plain_item,
    type_of,
    unpinned,
)
from streamtree._kernel import brief_kernel, fixed_types, hot_kernel
from streamtree.data.encoding import FeatureEncoder
from streamtree.stream.growth.answers import answer_classes, answer_numbers
from streamtree.stream.growth.by_target import by_target
from streamtree.stream.growth.learner import learn_until_due
from streamtree.stream.growth.passes import LearningArrays, PredictionArrays
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree

# A regression tree may also predict this number, which then costs a second look.
UNREAD = -2
# Larger numbers are left to `DictReader`, which knows the limits.
_LARGEST = 1e38
# The cells that Python's functions write to, as a dict is read.
_PLACE, _KEY, _VALUE, _OVERFLOW = range(4)


class _Reader(NamedTuple):
    """The addresses of the objects that it takes to read a dict."""

    positions: int  # a dict, from each plain name of a feature whose kind is known
    names: np.ndarray  # those names by position, with 0 for the others and at the end
    codes: np.ndarray  # for each feature the dict of its categories, or None if it is numeric
    none: int
    mapping: int  # the types
    text: int
    whole: int
    real: int
    others: np.ndarray  # the other types whose every value converts to a float
    cells: np.ndarray
    first_cell: int


class _Held(NamedTuple):
    """All the arguments of a pass over one row."""

    reader: _Reader
    arrays: PredictionArrays
    learning: LearningArrays
    upkeep: Pinned
    tie_ranks: np.ndarray
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    out: np.ndarray
    no_probabilities: np.ndarray
    mode: int
    adaptive: bool | None


class OneRow:
    """The calls for one tree. They hold while it has these `arrays`, and the encoder gains no feature.

    Both take `pinned`, a row, and whether that is the bytes of its floats rather than what the user gave:

    - `predict(pinned, row, is_packed, probabilities)` gives a class code or a number, as `GrowingTree` does.
    - `learn(pinned, row, is_packed, target, weight)` gives the number of things that are left pending.
    """

    def __init__(self, tree: GrowingTree, encoder: FeatureEncoder, tie_ranks: np.ndarray, mode: int) -> None:
        self.arrays = tree.prediction_arrays
        self._positions = {
            name: at
            for name, at in encoder.positions.items()
            if type(name) in (str, int) and at not in encoder.undecided
        }
        self._codes = list(encoder.codes)
        names = np.zeros(len(encoder.names) + 1, np.int64)
        names[list(self._positions.values())] = list(map(id, self._positions))
        cells = np.zeros(_OVERFLOW + 1, np.int64)
        reader = _Reader(
            id(self._positions),
            names,
            _addresses_of(self._codes),
            none=id(None),
            mapping=id(dict),
            text=id(str),
            whole=id(int),
            real=id(float),
            others=_addresses_of([np.float64, bool, np.float32, np.int64]),
            cells=cells,
            first_cell=cells.ctypes.data,
        )
        target = np.float64 if tree.layout.regression else np.int32
        held = _Held(
            reader,
            tree.prediction_arrays,
            tree.learning_arrays,
            tree.upkeep,
            tie_ranks,
            X=np.zeros((1, len(encoder.names))),
            y=np.zeros(1, target),
            weights=np.zeros(1),
            out=np.zeros(1, target),
            no_probabilities=NO_PROBABILITIES,
            mode=mode,
            adaptive=tree.settings.adaptive or None,
        )
        self.pinned = Pinned(held)
        self.predict, self.learn = _entries(target, held.adaptive)


def _addresses_of(objects: list[Any]) -> np.ndarray:
    return np.array(list(map(id, objects)), np.int64)


@cache
def _entries(target: type, adaptive: bool | None) -> tuple[Callable[..., Any], Callable[..., int]]:
    """Each kind of tree passes other types."""
    return fixed_types(_predict, {1: OBJECT}), fixed_types(_learn, {1: OBJECT, 3: float64, 4: float64})


_answer = by_target(
    lambda out, arrays, X, probabilities: answer_classes(arrays, X, out, probabilities),
    lambda out, arrays, X, scales: answer_numbers(arrays, X, out, scales),
)


@brief_kernel
def _predict(pinned: Pinned, row: Any, is_packed: bool, probabilities: np.ndarray) -> Any:
    held = unpinned(pinned)
    if not _read(held.reader, address_of(row), is_packed, held.X[0]):
        return UNREAD
    _answer(held.out, held.arrays, held.X, probabilities)
    return held.out[0]


@brief_kernel
def _learn(pinned: Pinned, row: Any, is_packed: bool, target: float, weight: float) -> int:
    reader, arrays, learning, upkeep, ranks, X, y, weights, out, no_shares, mode, adaptive = unpinned(pinned)
    if not _read(reader, address_of(row), is_packed, X[0]):
        return UNREAD
    y[0] = target
    weights[0] = weight
    return learn_until_due(arrays, learning, upkeep, ranks, X, y, weights, out, no_shares, mode, adaptive)[1]


@hot_kernel
def _read(reader: _Reader, row: int, is_packed: bool, out: np.ndarray) -> bool:
    """Fill in a row's floats, and say whether all of it was plain."""
    for position in range(len(out)):
        out[position] = float_at(bytes_data(row) + 8 * position) if is_packed else math.nan
    if is_packed or type_of(row) != reader.mapping:
        return is_packed
    cells = reader.cells
    first = reader.first_cell
    cells[_PLACE] = 0
    position = -1
    while dict_next(row, first + 8 * _PLACE, first + 8 * _KEY, first + 8 * _VALUE):
        position = _position_of(reader, cells[_KEY], position + 1)
        if position < 0:
            return False
        number = _encoded(reader, cells[_VALUE], reader.codes[position])
        if abs(number) >= _LARGEST:
            return False
        out[position] = number
    return True


@hot_kernel
def _position_of(reader: _Reader, key: int, expected: int) -> int:
    """A key's feature, or -1. Mostly all rows have the very same keys, in one order."""
    if key == reader.names[expected]:
        return expected
    # Looking up a key of another type might run Python code, which could change the dict.
    is_plain = type_of(key) == reader.text or type_of(key) == reader.whole
    found = plain_item(reader.positions, key) if is_plain else 0
    return _whole_number(reader, found) if found else -1


@hot_kernel
def _encoded(reader: _Reader, value: int, codes: int) -> float:
    """A value's number or its category's code. It is infinite if the value is not plain."""
    kind = type_of(value)
    if kind == reader.real and codes == reader.none:
        return float_at(value + FLOAT_OFFSET)
    if value == reader.none:
        return math.nan
    is_other = kind == reader.real
    for other in reader.others:
        is_other |= kind == other
    if codes != reader.none:
        found = dict_item(codes, value) if is_other or kind == reader.text or kind == reader.whole else 0
        return float(_whole_number(reader, found)) if found else math.inf
    if kind == reader.whole:
        number = _whole_number(reader, value)
        return math.inf if reader.cells[_OVERFLOW] else float(number)
    return float_value(value) if is_other else math.inf


@hot_kernel
def _whole_number(reader: _Reader, address: int) -> int:
    return int_value(address, reader.first_cell + 8 * _OVERFLOW)
