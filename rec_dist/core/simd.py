"""Short float32 vectors as values in numba kernels, which would otherwise leave loops this short scalar.

A vector's width is known when compiling. Positions count the elements of a C-contiguous array of any shape, and
are not checked.
"""

import math
import operator
from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

compile_kernel = numba.njit(parallel=True, nogil=True, cache=True, error_model="numpy")


def use_torch_threads() -> int:
    """Give kernels as many threads as torch has, and return the number."""
    allowed = torch.get_num_threads()
    threads = min(allowed, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    if torch.get_num_threads() != allowed:  # numba's first use gives OpenMP, which torch shares, all the cores
        torch.set_num_threads(allowed)
    return threads


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"float32x{width}")
        self.width = width

    @property
    def llvm(self) -> Any:
        return ir.VectorType(ir.FloatType(), max(1, self.width))  # LLVM has no empty vector


register_model(_Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, position: Any, to: Any) -> Any:
    start = builder.gep(context.make_array(array_type)(context, builder, array).data, [position])
    return builder.bitcast(start, to.as_pointer())


@intrinsic(prefer_literal=True)
def zeros(typing_context: Any, width: Any) -> Any:
    vector = _Vector(width.literal_value)
    return vector(width), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(typing_context: Any, array: Any, position: Any, like: Any) -> Any:
    """The vector that starts at `position`, as wide as `like`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _pointer(context, builder, array, arguments[0], arguments[1], like.llvm)
        return builder.load(address, align=4) if like.width else arguments[2]

    return like(array, types.intp, like), generate


@intrinsic
def store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if vector.width:
            address = _pointer(context, builder, array, arguments[0], arguments[1], vector.llvm)
            builder.store(arguments[2], address, align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading the cache line at `position`, which may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _pointer(context, builder, array, arguments[0], arguments[1], cgutils.int8_t)
        for_reading, keep_close, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, keep_close, as_data])

    return types.void(array, types.intp), generate


def _elementwise(function: Any, instruction: Any) -> Any:
    """Let `function` take a vector on its left, and a vector or a number on its right."""

    def typed(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, second = arguments
            if right != left:
                lanes = left.llvm.count
                lone = builder.insert_element(left.llvm(None), second, cgutils.int32_t(0))
                second = builder.shuffle_vector(lone, lone, ir.VectorType(cgutils.int32_t, lanes)(None))
            return instruction(builder, first, second)

        return left(left, left if right == left else types.float32), generate

    typed.__name__ = f"vector_{function.__name__}"
    compiled = intrinsic(typed)
    overload(function)(lambda a, b: (lambda a, b: compiled(a, b)) if isinstance(a, _Vector) else None)
    return compiled


_FUSABLE = ["contract"]  # a product and a sum may become one instruction
_elementwise(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE))
_elementwise(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE))
_elementwise(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
_elementwise(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
maximum = _elementwise(max, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))

_ROUNDER = 1.5 * 2**23  # added to a small number, it leaves the nearest integer in the sum's low bits
_TAYLOR = tuple(math.log(2) ** n / math.factorial(n) for n in range(7, -1, -1))


@intrinsic
def _shifted_into_exponent(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(cgutils.int32_t, vector.width)
        bits = builder.shl(builder.bitcast(arguments[0], integers), integers([23] * vector.width))
        return builder.bitcast(bits, vector.llvm)

    return vector(vector), generate


@numba.njit(inline="always")
def exp(vector: Any) -> Any:
    """For elements of at most 0. Results stop at 2^-60, which keeps their products clear of slow subnormals."""
    power = maximum(vector * math.log2(math.e), -60.0)
    rounded = power + (_ROUNDER + 127)
    fraction = power - (rounded - (_ROUNDER + 127))
    result = fraction * _TAYLOR[0] + _TAYLOR[1]
    for coefficient in _TAYLOR[2:]:
        result = result * fraction + coefficient
    return result * _shifted_into_exponent(rounded)
