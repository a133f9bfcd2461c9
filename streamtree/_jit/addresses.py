"""Passing arguments to a kernel by address, for calls that take less than a microsecond.

Numba takes about 30 ns to unpack each array that Python passes, and cannot take a dict at all. So:

- A `Pinned` tuple of arrays is unpacked once, and then passed as one pointer.
- An `OBJECT` is passed as it is, and the kernel reads it through CPython's documented C API. Only a
  `brief_kernel` may do so, since the others detach from the interpreter. An object's address is its `id`,
  and whoever passes one must keep the object alive.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, cast

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

from streamtree._jit.intrinsics import intrinsic_for

_WORD = ir.IntType(64)
_POINTER = ir.IntType(8).as_pointer()
_INT = ir.IntType(32)
_FLOAT = ir.DoubleType()
_VOID = ir.VoidType()
_C_TYPES: dict[Any, Any] = {
    _WORD: ctypes.c_int64,
    _POINTER: ctypes.c_int64,
    _INT: ctypes.c_int32,
    _FLOAT: ctypes.c_double,
    _VOID: None,
}


class Pinned(int):
    """A nested tuple of arrays and numbers, unpacked once. A kernel gets the tuple back with `unpinned`.

    Its value is the address of a table of the arrays' pointers, shapes and strides. It keeps the arrays
    alive. They must be contiguous, and must not be resized.
    """

    values: tuple[Any, ...]
    _words: np.ndarray

    def __new__(cls, values: tuple[Any, ...]) -> "Pinned":
        words = np.array(list(_words_of(values)), np.int64)
        pinned = super().__new__(cls, words.ctypes.data)
        pinned.values = values
        pinned._words = words
        return pinned

    def __reduce__(self) -> NoReturn:
        raise TypeError("an address cannot be copied or stored")


def _words_of(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for part in value:
            yield from _words_of(part)
    elif isinstance(value, np.ndarray):
        yield from (value.ctypes.data, *value.shape, *value.strides)
    elif isinstance(value, float):
        yield from struct.unpack("q", struct.pack("d", value))
    elif value is not None:
        yield int(value)


class _PinnedType(types.Type):
    def __init__(self, content: Any) -> None:
        self.content = content
        super().__init__(f"pinned({content})")


register_model(_PinnedType)(models.OpaqueModel)
typeof_impl.register(Pinned, lambda pinned, context: _PinnedType(typeof(pinned.values)))
unbox(_PinnedType)(lambda kind, number, call: NativeValue(call.pyapi.long_as_voidptr(number)))


@intrinsic_for(lambda pinned: pinned.values)
def unpinned(typing_context: Any, pinned: Any = None) -> Any:
    """Return the tuple that was pinned. Its arrays own no memory, so the kernel must not return them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.bitcast(arguments[0], _WORD.as_pointer())
        words = (builder.load(builder.gep(first, [_WORD(place)])) for place in range(2**31))
        return _value_from(context, builder, pinned.content, words)

    return pinned.content(pinned), generate


def _value_from(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """Emit the code that rebuilds a value from the words that `_words_of` gave."""
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(
            builder, kind, [_value_from(context, builder, part, words) for part in cast(Any, kind)]
        )
    if isinstance(kind, _PinnedType):
        return builder.inttoptr(next(words), _POINTER)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(next(words), array.data.type)
        shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
        item_size = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None
        )
        return array._getvalue()
    if kind == types.float64:
        return builder.bitcast(next(words), _FLOAT)
    if kind == types.none:
        return context.get_dummy_value()
    return context.cast(builder, next(words), types.int64, kind)


class _ObjectType(types.Type):
    pass


# Declare an argument as this to `fixed_types`, and it may be any object. The kernel takes its `address_of`.
OBJECT = _ObjectType("any object")
register_model(_ObjectType)(models.OpaqueModel)
unbox(_ObjectType)(lambda kind, pointer, call: NativeValue(pointer))


@intrinsic_for(id)
def address_of(typing_context: Any, held: Any = None) -> Any:
    return types.int64(OBJECT), lambda context, builder, signature, given: builder.ptrtoint(given[0], _WORD)


def _python_function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """Make a function of CPython's C API callable from kernels, which pass its pointers as integers."""
    returned = types.float64 if result == _FLOAT else types.int64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        module = builder.module
        function = module.globals.get(name) or ir.Function(module, ir.FunctionType(result, parameters), name)
        words = [builder.extract_value(arguments[0], place) for place in range(len(parameters))]
        passed = [
            builder.inttoptr(word, kind) if kind == _POINTER else word
            for word, kind in zip(words, parameters, strict=True)
        ]
        answer = builder.call(function, passed)
        if result == _VOID:
            return _WORD(0)
        if result == _POINTER:
            return builder.ptrtoint(answer, _WORD)
        return answer if returned == types.float64 else builder.sext(answer, _WORD)

    def define(typing_context: Any, *words: Any) -> Any:
        return returned(types.UniTuple(types.int64, len(words))), generate

    prototype = ctypes.PYFUNCTYPE(_C_TYPES[result], *map(_C_TYPES.__getitem__, parameters))
    return intrinsic_for(prototype((name, ctypes.pythonapi)))(define)


# These return a new reference, which `release` must give back.
dict_copy = _python_function("PyDict_Copy", _POINTER, _POINTER)
object_type = _python_function("PyObject_Type", _POINTER, _POINTER)
release = _python_function("Py_DecRef", _VOID, _POINTER)
# These take no reference and, for an object of the right type, raise no exception.
dict_item = _python_function("PyDict_GetItem", _POINTER, _POINTER, _POINTER)  # 0 if there is none
dict_next = _python_function("PyDict_Next", _INT, _POINTER, _POINTER, _POINTER, _POINTER)
float_value = _python_function("PyFloat_AsDouble", _FLOAT, _POINTER)
int_value = _python_function("PyLong_AsLongLongAndOverflow", _WORD, _POINTER, _POINTER)  # -1 if too large
# Quicker than `dict_item`, but only for a dict and a key that hold plain strings and integers.
plain_item = _python_function("PyDict_GetItemWithError", _POINTER, _POINTER, _POINTER)
