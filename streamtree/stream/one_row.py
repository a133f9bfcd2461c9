"""Predicting or learning one dict in a single compiled call, which reads the dict through CPython's C API.

This is the quick way, for *plain* rows: a `dict` whose keys are known features, and whose values are None,
ordinary numbers or known categories. For any other row a call returns `UNREAD` and changes nothing. That row
then goes through `dicts.read_dict`, which defines what a row means, and is learned as a batch of one.

The calls use scratch space that belongs to the tree, so their caller must hold the estimator's lock.
"""

import math
import sysconfig
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import float64

from streamtree._jit.addresses import (
    OBJECT,
    Pinned,
    address_of,
    dict_copy,
    dict_item,
    dict_next,
    float_value,
    int_value,
    object_type,
    plain_item,
    release,
    unpinned,
)
from streamtree._jit.kernels import brief_kernel, fixed_types, hot_kernel
from streamtree.data.encoding import FeatureEncoder
from streamtree.stream.by_target import by_target
from streamtree.stream.growth.learner import learn_until_due
from streamtree.stream.growth.passes import LearningArrays, PredictionArrays
from streamtree.stream.growth.prediction import answer_classes, answer_numbers
from streamtree.stream.growth.tree import NO_PROBABILITIES, GrowingTree

# A regression tree may also predict this number. That row then just takes the slow way too.
UNREAD = -2
# Larger numbers are left to `read_dict`, which knows the limits.
_LARGEST = 1e38
# Without the GIL, another thread could change a dict while it is read, so a private copy is read instead.
_IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
# The cells that receive the output arguments of the C API.
_PLACE, _KEY, _VALUE, _OVERFLOW = range(4)


class _Reader(NamedTuple):
    """The addresses of the Python objects that a kernel needs to read a dict."""

    positions: int  # a dict from a feature's name, if that is a str or an int, to its position
    names: np.ndarray  # those names by position, with 0 for the others and at the end
    codes: np.ndarray  # for each feature the dict of its categories, or None if it is numeric
    none: int
    dict_type: int
    str_type: int
    int_type: int
    float_type: int
    other_types: np.ndarray  # the other types whose every value converts to a float
    cells: np.ndarray
    first_cell: int
    copies_rows: bool


class _Arguments(NamedTuple):
    """All the arguments of a pass over one row, other than the row itself."""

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
    """The compiled calls for one tree. They are valid while it has these `arrays` and gains no feature.

    - `predict(pinned, row, probabilities)` returns a class code or a number, as `GrowingTree.predict` does.
    - `learn(pinned, row, target, weight)` returns the number of entries that are left for `handle_pending`.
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
            dict_type=id(dict),
            str_type=id(str),
            int_type=id(int),
            float_type=id(float),
            other_types=_addresses_of([np.float64, bool, np.float32, np.int64]),
            cells=cells,
            first_cell=cells.ctypes.data,
            copies_rows=_IS_FREE_THREADED,
        )
        target = tree.settings.task.label_dtype
        arguments = _Arguments(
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
        self.pinned = Pinned(arguments)
        self.predict, self.learn = _entries(target, arguments.adaptive)


def _addresses_of(objects: list[Any]) -> np.ndarray:
    return np.array(list(map(id, objects)), np.int64)


@cache
def _entries(target: type, adaptive: bool | None) -> tuple[Callable[..., Any], Callable[..., int]]:
    """Return the compiled calls. Each kind of tree passes different types, and so needs its own."""
    return fixed_types(_predict, {1: OBJECT}), fixed_types(_learn, {1: OBJECT, 2: float64, 3: float64})


_answer = by_target(
    lambda out, arrays, X, probabilities: answer_classes(arrays, X, out, probabilities),
    lambda out, arrays, X, scales: answer_numbers(arrays, X, out, scales),
)


@brief_kernel
def _predict(pinned: Pinned, row: Any, probabilities: np.ndarray) -> Any:
    given = unpinned(pinned)
    if not _read(given.reader, address_of(row), given.X[0]):
        return UNREAD
    _answer(given.out, given.arrays, given.X, probabilities)
    return given.out[0]


@brief_kernel
def _learn(pinned: Pinned, row: Any, target: float, weight: float) -> int:
    reader, arrays, learning, upkeep, ranks, X, y, weights, out, no_shares, mode, adaptive = unpinned(pinned)
    if not _read(reader, address_of(row), X[0]):
        return UNREAD
    y[0] = target
    weights[0] = weight
    return learn_until_due(arrays, learning, upkeep, ranks, X, y, weights, out, no_shares, mode, adaptive)[1]


@hot_kernel
def _read(reader: _Reader, row: int, out: np.ndarray) -> bool:
    """Encode the object at the address `row` into `out`, and return whether it was a plain row."""
    if _type_of(row) != reader.dict_type:
        return False
    private = dict_copy(row) if reader.copies_rows else row
    is_plain = private != 0 and _read_items(reader, private, out)
    if reader.copies_rows:
        release(private)
    return is_plain


@hot_kernel
def _read_items(reader: _Reader, row: int, out: np.ndarray) -> bool:
    for position in range(len(out)):
        out[position] = math.nan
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
    """Return a key's feature, or -1. Most rows have the same key objects as the first, in the same order."""
    if key == reader.names[expected]:
        return expected
    # Looking up a key of another type might run Python code, which could change the dict.
    kind = _type_of(key)
    found = plain_item(reader.positions, key) if kind == reader.str_type or kind == reader.int_type else 0
    return _whole_number(reader, found) if found else -1


@hot_kernel
def _encoded(reader: _Reader, value: int, codes: int) -> float:
    """Return a value's number or its category's code, or infinity if the value is not plain."""
    kind = _type_of(value)
    if kind == reader.float_type and codes == reader.none:
        return float_value(value)
    if value == reader.none:
        return math.nan
    is_float = kind == reader.float_type
    for other in reader.other_types:
        is_float |= kind == other
    if codes != reader.none:
        is_plain = is_float or kind == reader.str_type or kind == reader.int_type
        found = dict_item(codes, value) if is_plain else 0
        return float(_whole_number(reader, found)) if found else math.inf
    if kind == reader.int_type:
        number = _whole_number(reader, value)
        return math.inf if reader.cells[_OVERFLOW] else float(number)
    return float_value(value) if is_float else math.inf


@hot_kernel
def _type_of(address: int) -> int:
    """Return the address of an object's type, which the object keeps alive."""
    kind = object_type(address)
    release(kind)
    return kind


@hot_kernel
def _whole_number(reader: _Reader, address: int) -> int:
    return int_value(address, reader.first_cell + 8 * _OVERFLOW)
