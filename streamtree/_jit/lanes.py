"""SIMD arithmetic on eight floats (*lanes*) at once, for loops too short for LLVM to vectorise well.

A row has only a few features, so an automatically vectorised loop over them would spend most of its time on
set-up and remainders. A loop that uses this module takes `LANES` features in each step, and masks the spare
lanes of its last step. Lanes can be added, subtracted, multiplied, divided and compared, with each other or
with a number. A comparison gives one boolean for each lane (*flags*), and flags take `&`, `|` and `~`.

The body of each public function is its NumPy twin, which runs when Python calls it. In a kernel, the call
becomes one or two vector instructions. Sums are taken in a fixed order, so all processors give the same bits.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 8
Lanes = Any
Flags = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])

_INDEX = ir.IntType(32)
_WORD = ir.IntType(64)
_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_INDICES = ir.VectorType(_INDEX, LANES)
_WORDS = ir.VectorType(_WORD, LANES)
_BITS = ir.VectorType(ir.IntType(1), LANES)


class _LanesType(types.Type):
    pass


class _FlagsType(types.Type):
    pass


_LANES = _LanesType("lanes")
_FLAGS = _FlagsType("flags")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(_FlagsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _BITS))


class _Code:
    """The emitter of LLVM instructions for one call. Its methods name the call's arguments by position."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context = context
        self.builder = builder
        self.kinds = signature.args
        self.arguments = arguments

    def lanes(self, place: int) -> Any:
        """Return an argument as lanes. A number is repeated in all of them."""
        if self.kinds[place] == _LANES:
            return self.arguments[place]
        return self._repeated(self._as(place, types.float64))

    def load(self, array: int, start: int, count: int) -> Any:
        address = self._slice_address(array, start, count)
        kind = ir.VectorType(self.context.get_value_type(self.kinds[array].dtype), LANES)
        arguments = [
            self.builder.bitcast(address, kind.as_pointer()),
            _INDEX(8),
            self.first(count),
            kind(None),
        ]
        loaded = self.intrinsic(f"llvm.masked.load.v{LANES}{kind.element.intrinsic_name}.p0", kind, arguments)
        return loaded if kind == _FLOATS else self._as_floats(loaded)

    def store(self, array: int, start: int, count: int, lanes: int) -> Any:
        address = self._slice_address(array, start, count)
        values = self.lanes(lanes)
        if self.kinds[array].dtype == types.int64:
            values = self.builder.sext(self.builder.fptosi(values, _INDICES), _WORDS)
        count = self._as(count, types.int64)
        with self.builder.if_else(self.builder.icmp_signed(">=", count, _WORD(LANES))) as (whole, part):
            with whole:
                self._write(values, address)
            with part:
                self._store_pieces(values, address, count)
        return self.context.get_dummy_value()

    def _store_pieces(self, values: Any, address: Any, count: Any) -> None:
        """Store `count` lanes in pieces of four, two and one, since a masked store can take 20 cycles."""
        builder = self.builder
        for size in (4, 2, 1):
            low, high = self._halves(values)
            after = builder.gep(address, [_WORD(size)])
            before = builder.block
            with builder.if_then(builder.icmp_unsigned("!=", builder.and_(count, _WORD(size)), _WORD(0))):
                self._write(low, address)
                written = builder.block
            values = self._joined({before: low, written: high})
            address = self._joined({before: address, written: after})

    def _write(self, values: Any, address: Any) -> None:
        self.builder.store(values, self.builder.bitcast(address, values.type.as_pointer()), align=8)

    def _joined(self, by_block: dict[Any, Any]) -> Any:
        """Return the value of whichever block control came from (a phi node)."""
        joined = self.builder.phi(next(iter(by_block.values())).type)
        for block, value in by_block.items():
            joined.add_incoming(value, block)
        return joined

    def _halves(self, lanes: Any) -> list[Any]:
        half = lanes.type.count // 2
        return [
            self.builder.shuffle_vector(lanes, lanes, ir.VectorType(_INDEX, half)(list(places)))
            for places in (range(half), range(half, 2 * half))
        ]

    def _as_floats(self, words: Any) -> Any:
        # Go through 32 bits, since few processors can convert a vector of 64-bit integers.
        return self.builder.sitofp(self.builder.trunc(words, _INDICES), _FLOATS)

    def gather(self, array: int, places: int, flags: int) -> Any:
        builder = self.builder
        data = self._array(array).data
        indices = builder.fptosi(self.arguments[places], _INDICES)
        indices = builder.select(self.arguments[flags], indices, indices.type(None))
        gathered = _FLOATS(None)
        # On most processors, eight single loads are faster than the gather instruction.
        for lane in map(_INDEX, range(LANES)):
            index = builder.zext(builder.extract_element(indices, lane), _WORD)
            self._check(array, index)
            gathered = builder.insert_element(gathered, builder.load(builder.gep(data, [index])), lane)
        return gathered

    def pick(self, lanes: int, table: int, start: int) -> Any:
        builder = self.builder
        first = builder.gep(self._array(table).data, [self._as(start, types.int64)])
        self._check(table, builder.add(self._as(start, types.int64), _WORD(LANES - 1)))
        places = builder.load(builder.bitcast(first, ir.VectorType(_WORD, LANES).as_pointer()), align=8)
        picked = _FLOATS(None)
        for lane in map(_INDEX, range(LANES)):
            number = builder.extract_element(self.arguments[lanes], builder.extract_element(places, lane))
            picked = builder.insert_element(picked, number, lane)
        return picked

    def first(self, count: int) -> Any:
        counts = self._repeated(self._as(count, types.int64))
        return self.builder.icmp_signed(">", counts, _WORDS(list(range(LANES))))

    def bits(self, flags: int) -> Any:
        return self.builder.zext(self.builder.bitcast(self.arguments[flags], ir.IntType(LANES)), _WORD)

    def fold(self, join: Callable[[Any, Any], Any]) -> Any:
        """Reduce the first argument to one number, by joining its two halves again and again."""
        lanes = self.arguments[0]
        while lanes.type.count > 1:
            lanes = join(*self._halves(lanes))
        return self.builder.extract_element(lanes, _INDEX(0))

    def greater(self, one: Any, other: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", one, other), one, other)

    def intrinsic(self, name: str, result: Any, arguments: list[Any]) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(self.builder.module.declare_intrinsic(name, fnty=kind), arguments)

    def _slice_address(self, array: int, start: int, count: int) -> Any:
        """Return the address of `array[start]`. Under bounds checks, check the lanes that are in use."""
        builder = self.builder
        first = self._as(start, types.int64)
        if self.context.enable_boundscheck:
            count = self._as(count, types.int64)
            most = builder.select(builder.icmp_signed("<", count, _WORD(LANES)), count, _WORD(LANES))
            with builder.if_then(builder.icmp_signed("!=", count, _WORD(0))):
                last = builder.sub(most, _WORD(1))
                for index in (first, last, builder.add(first, last)):
                    self._check(array, index)
        return builder.gep(self._array(array).data, [first])

    def _array(self, place: int) -> Any:
        kind = self.kinds[place]
        if kind.ndim != 1 or kind.layout != "C" or kind.dtype not in (types.float64, types.int64):
            raise TypeError(f"lanes need a contiguous vector of 64-bit numbers, not {kind}")
        return self.context.make_array(kind)(self.context, self.builder, self.arguments[place])

    def _check(self, array: int, index: Any) -> None:
        if self.context.enable_boundscheck:
            is_outside = self.builder.icmp_unsigned(">=", index, self._array(array).nitems)
            with self.builder.if_then(is_outside, likely=False):
                self.context.call_conv.return_user_exc(self.builder, IndexError, ("lane out of bounds",))

    def _as(self, place: int, kind: Any) -> Any:
        return self.context.cast(self.builder, self.arguments[place], self.kinds[place], kind)

    def _repeated(self, number: Any) -> Any:
        one = self.builder.insert_element(ir.VectorType(number.type, LANES)(None), number, _INDEX(0))
        return self.builder.shuffle_vector(one, one, _INDICES(None))


def _compiled_as(result: Any, emit: Callable[[_Code], Any]) -> Callable[[_Function], _Function]:
    """Let kernels call a function, as the instructions that `emit` writes, with the Numba type `result`."""

    def register(function: _Function) -> _Function:
        _declare(function, result)
        lower_builtin(function, types.VarArg(types.Any))(lambda *call: emit(_Code(*call)))
        return function

    return register


def _declare(function: Any, typer: Callable[..., Any]) -> None:
    """Tell Numba a function's signatures. `typer` returns one for the arguments' types, or None."""

    # Numba's typers must name their parameters, and no function here takes more than four.
    def typer_of_named(first: Any = None, second: Any = None, third: Any = None, fourth: Any = None) -> Any:
        return typer(*(kind for kind in (first, second, third, fourth) if kind is not None))

    type_callable(function)(lambda context: typer_of_named)


@_compiled_as(_LANES, lambda code: code.load(0, 1, 2))
def load(array: np.ndarray, start: int, count: int) -> Lanes:
    """Load `count` numbers from `start` on, but at most `LANES`. Neither may be negative. The rest are 0."""
    numbers = array[start : start + min(count, LANES)]
    return np.concatenate([numbers, np.zeros(LANES - len(numbers))])


@_compiled_as(types.none, lambda code: code.store(0, 1, 2, 3))
def store(array: np.ndarray, start: int, count: int, lanes: Lanes) -> None:
    """Store the first `count` lanes in an array, from `start` on."""
    array[start : start + min(count, LANES)] = np.broadcast_to(lanes, LANES)[:count]


@_compiled_as(_LANES, lambda code: code.gather(0, 1, 2))
def gather(array: np.ndarray, places: Lanes, flags: Flags) -> Lanes:
    """Load `array[places]`. A lane whose flag is not set gets `array[0]`."""
    return array[np.where(flags, places, 0).astype(int)]


@_compiled_as(_LANES, lambda code: code.pick(0, 1, 2))
def pick(lanes: Lanes, table: np.ndarray, start: int) -> Lanes:
    """Permute lanes, by the eight lane numbers in `table` from `start` on."""
    return lanes[table[start : start + LANES]]


@_compiled_as(_LANES, lambda code: code.lanes(0))
def spread(number: float) -> Lanes:
    """Repeat a number in every lane."""
    return np.full(LANES, float(number))


@_compiled_as(_LANES, lambda code: _FLOATS([float(lane) for lane in range(LANES)]))
def lane_numbers() -> Lanes:
    """Return lanes that hold 0, 1, 2 and so on."""
    return np.arange(LANES, dtype=float)


@_compiled_as(_FLAGS, lambda code: code.first(0))
def first_lanes(count: int) -> Flags:
    """Flag the first `count` lanes, which are those that `load` fills."""
    return np.arange(LANES) < count


@_compiled_as(_LANES, lambda code: code.builder.select(code.arguments[0], code.lanes(1), code.lanes(2)))
def where(flags: Flags, if_set: Lanes, otherwise: Lanes) -> Lanes:
    """Choose between two values in each lane, as `np.where` does. Either may be a number."""
    return np.asarray(np.where(flags, if_set, otherwise), float)


@_compiled_as(types.int64, lambda code: code.bits(0))
def bits_of(flags: Flags) -> int:
    """Return an integer whose bit i is lane i's flag."""
    return sum(1 << lane for lane in range(LANES) if flags[lane])


@_compiled_as(_LANES, lambda code: code.intrinsic(f"llvm.ceil.v{LANES}f64", _FLOATS, [code.lanes(0)]))
def rounded_up(lanes: Lanes) -> Lanes:
    """Round each lane up to a whole number."""
    return np.ceil(lanes)


@_compiled_as(types.float64, lambda code: code.fold(code.builder.fadd))
def sum_of(lanes: Lanes) -> float:
    """Add up the lanes, pairwise."""
    four = lanes[:4] + lanes[4:]
    two = four[:2] + four[2:]
    return float(two[0] + two[1])


@_compiled_as(types.float64, lambda code: code.fold(code.greater))
def greatest(lanes: Lanes) -> float:
    """Return the largest lane. None may be NaN."""
    return float(lanes.max())


def _add_operator(functions: list[Any], kind: Any, result: Any, emit: Callable[..., Any]) -> None:
    """Define an operator on lanes, or on flags. For lanes, one of its two operands may be a number."""

    def typer(*kinds: Any) -> Any:
        others = [other for other in kinds if other != kind]
        fits = len(others) < len(kinds) and all(isinstance(other, types.Number) for other in others)
        return result(*kinds) if fits else None

    def lower(*call: Any) -> Any:
        code = _Code(*call)
        return emit(code.builder, *(map(code.lanes, range(2)) if kind == _LANES else code.arguments))

    for function in functions:
        _declare(function, typer)
        for kinds in [(kind,), (kind, kind), (kind, types.Number), (types.Number, kind)]:
            lower_builtin(function, *kinds)(lower)


def _compare(sign: str) -> Callable[..., Any]:
    """Return the emitter of a comparison. As with single floats, NaN is unequal to everything."""
    method = ir.IRBuilder.fcmp_unordered if sign == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda builder, one, other: method(builder, sign, one, other)


_add_operator([operator.add, operator.iadd], _LANES, _LANES, ir.IRBuilder.fadd)
_add_operator([operator.sub, operator.isub], _LANES, _LANES, ir.IRBuilder.fsub)
_add_operator([operator.mul, operator.imul], _LANES, _LANES, ir.IRBuilder.fmul)
_add_operator([operator.truediv], _LANES, _LANES, ir.IRBuilder.fdiv)
_add_operator([operator.lt], _LANES, _FLAGS, _compare("<"))
_add_operator([operator.le], _LANES, _FLAGS, _compare("<="))
_add_operator([operator.gt], _LANES, _FLAGS, _compare(">"))
_add_operator([operator.ge], _LANES, _FLAGS, _compare(">="))
_add_operator([operator.eq], _LANES, _FLAGS, _compare("=="))
_add_operator([operator.ne], _LANES, _FLAGS, _compare("!="))
_add_operator([operator.and_, operator.iand], _FLAGS, _FLAGS, ir.IRBuilder.and_)
_add_operator([operator.or_, operator.ior], _FLAGS, _FLAGS, ir.IRBuilder.or_)
_add_operator(
    [operator.invert], _FLAGS, _FLAGS, lambda builder, flags: builder.xor(flags, _BITS([1] * LANES))
)
