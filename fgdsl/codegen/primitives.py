"""What generated kernels are built from.

Raw pointers spare numba the reference counts and negative-index checks that stop a loop from
vectorising. The C library's `exp` and `log` are scalar calls, so polynomials stand in for them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fgdsl.jit import subroutine


@intrinsic
def at(_: Any, memory: Any, offset: Any) -> Any:
    """A pointer to entry `offset` of a contiguous array, or of what another pointer points at."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base = args[0]
        if isinstance(memory, types.Array):
            base = context.make_array(memory)(context, builder, base).data
        return builder.gep(base, [args[1]], inbounds=True)

    return types.CPointer(memory.dtype)(memory, types.int64), emit


@intrinsic(prefer_literal=True)
def local(_: Any, number_type: Any, size: Any) -> Any:
    """Room for `size` numbers on the stack, which LLVM knows that nothing else can alias."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(number_type.dtype)
        room = cgutils.alloca_once(builder, element, size=size.literal_value)
        room.align = 64
        return room

    return types.CPointer(number_type.dtype)(number_type, size), emit


@intrinsic
def opaque(_: Any, pointer: Any) -> Any:
    """The same pointer, with its history hidden from the optimiser.

    LLVM hoists a loop's alias checks out of the enclosing loop, and gives up on vectorising if
    that one steps backwards.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        identity = ir.FunctionType(args[0].type, [args[0].type])
        return builder.asm(identity, "", "=r,0", args, side_effect=False)

    return pointer(pointer), emit


@intrinsic
def rough_inverse(_: Any, value: Any) -> Any:
    """1 / value to within 6%, for a positive value, by one subtraction on its bits."""
    bits = ir.IntType(value.bitwidth)
    magic = bits({32: 0x7EF311C7, 64: 0x7FDE623822FC16E6}[value.bitwidth])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.sub(magic, builder.bitcast(args[0], bits)), args[0].type)

    return value(value), emit


@intrinsic
def larger(_: Any, value: Any, bound: Any) -> Any:
    """One instruction: `value` if it is above `bound`, else (NaN included) `bound`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return bound(bound, bound), emit


@intrinsic
def smaller(_: Any, value: Any, bound: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), *args)

    return bound(bound, bound), emit


@intrinsic
def choose(_: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """A conditional with no branch."""
    return then(types.boolean, then, then), lambda context, builder, _, args: builder.select(*args)


@subroutine
def add_up(values: Any, count: int) -> float:
    """Four running sums, so that the additions overlap."""
    a = b = c = d = 0.0
    for k in range(0, count - 3, 4):
        a, b, c, d = a + values[k], b + values[k + 1], c + values[k + 2], d + values[k + 3]
    for k in range(count - count % 4, count):
        a += values[k]
    return a + b + c + d


_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in reversed(range(13)))
_ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))


@subroutine
def exp(x: float) -> float:
    """For x below 709. Results under 1e-307 are 0."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    doublings = shifted - _ROUNDER
    rest, series = x - doublings * _LN2_HIGH - doublings * _LN2_LOW, 0.0
    for k in range(len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[k]
    power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return choose(x < -707, 0.0, series * power)


@subroutine
def log(x: float) -> float:
    """For finite x. Zero, and anything under 1e-307, gives minus infinity."""
    bits = np.float64(x).view(np.int64)
    doublings = (bits - _SQRT_HALF_BITS) >> 52
    near_one = np.int64(bits - (doublings << 52)).view(np.float64)
    ratio, series = (near_one - 1) / (near_one + 1), 0.0
    for k in range(len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[k]
    return choose(x > 1e-307, np.int32(doublings) * math.log(2) + series * ratio, -math.inf)


@subroutine
def log_add(a: float, b: float) -> float:
    high = larger(a, b)
    return high + log(1 + exp(larger(smaller(a, b) - high, -1000.0)))
