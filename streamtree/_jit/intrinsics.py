"""Three processor instructions for which Numba has no function. LLVM translates them for each platform."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

WORD_BITS = 64

# The options of llvm.prefetch.
_FOR_READING = 0
_INTO_EVERY_LEVEL = 3
_DATA_CACHE = 1


def intrinsic_for(twin: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return Numba's `intrinsic` decorator, or one that gives `twin` where `NUMBA_DISABLE_JIT` is set."""
    return lambda definition: twin if vars(numba.config)["DISABLE_JIT"] else intrinsic(definition)


@intrinsic
def nonzero_bits(typing_context: Any, flags: Any = None, start: Any = None) -> Any:
    """Return a word whose bit i says whether the byte `flags[start + i]` is set. It reads 64 bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), WORD_BITS)
        address = builder.bitcast(_address(context, builder, flags, arguments), vector.as_pointer())
        is_set = builder.icmp_unsigned("!=", builder.load(address, align=1), vector(None))
        return builder.bitcast(is_set, ir.IntType(WORD_BITS))

    return types.uint64(flags, types.intp), generate


@intrinsic_for(lambda bits: (int(bits) & -int(bits)).bit_length() - 1 if bits else WORD_BITS)
def trailing_zeros(typing_context: Any, bits: Any = None) -> Any:
    """Return the position of a word's lowest set bit, or 64 if it has none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


@intrinsic_for(lambda array, index: None)
def prefetch(typing_context: Any, array: Any = None, index: Any = None) -> Any:
    """Start to load `array[index]` into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        address = builder.bitcast(_address(context, builder, array, arguments), pointer)
        instruction = builder.module.declare_intrinsic("llvm.prefetch", fnty=kind)
        builder.call(instruction, [address, flag(_FOR_READING), flag(_INTO_EVERY_LEVEL), flag(_DATA_CACHE)])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


def _address(context: Any, builder: Any, array_type: Any, arguments: Any) -> Any:
    """Emit the address of `array[index]`, from a call's two arguments."""
    array, index = arguments
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
