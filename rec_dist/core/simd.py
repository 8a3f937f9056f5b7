"""Short float32 vectors as values in numba kernels, which would otherwise leave loops this short scalar.

A vector's width is known when compiling. Positions count the elements of a C-contiguous array of any shape, and
are not checked. NumPy has no bfloat16, so an array of int16 is taken to hold that.
"""

import math
import operator
from functools import partial
from itertools import accumulate
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from rec_dist.core.kernels import use_threads
from rec_dist.core.machine import MMAP_THRESHOLD

LANES = 16


def use_torch_threads() -> int:
    """Give kernels as many threads as torch has, and return the number."""
    allowed = torch.get_num_threads()
    threads = use_threads(allowed)
    if torch.get_num_threads() != allowed:  # numba's first use gives OpenMP, which torch shares, all the cores
        torch.set_num_threads(allowed)
    return threads


def empty(*shape: int) -> torch.Tensor:
    """A kernel's output. Large blocks are mapped afresh each time, so they come from NumPy, which uses huge pages."""
    large = 4 * math.prod(shape) >= MMAP_THRESHOLD
    return torch.from_numpy(np.empty(shape, np.float32)) if large else torch.empty(shape)


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


class _Vector(types.Type):
    """Held in pieces whose widths are powers of two: LLVM takes any other vector apart when a loop carries it."""

    def __init__(self, width: int) -> None:
        super().__init__(f"float32x{width}")
        self.width = width

    @property
    def llvm(self) -> Any:
        widths = [LANES] * (self.width // LANES) + [lanes for lanes in (8, 4, 2, 1) if self.width & lanes]
        return ir.LiteralStructType([ir.VectorType(ir.FloatType(), lanes) for lanes in widths])

    def pieces(self, builder: Any, value: Any) -> list[Any]:
        return cgutils.unpack_tuple(builder, value, len(self.llvm.elements))

    def addresses(self, builder: Any, first: Any) -> list[Any]:
        starts = accumulate((piece.count for piece in self.llvm.elements), initial=0)
        pairs = zip(self.llvm.elements, starts, strict=False)
        return [
            builder.bitcast(builder.gep(first, [cgutils.intp_t(at)]), _of(first.type.pointee, piece).as_pointer())
            for piece, at in pairs
        ]


register_model(_Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def _of(element: Any, piece: Any) -> Any:
    return ir.VectorType(element, piece.count)


def _from_bfloat16(builder: Any, halves: Any) -> Any:
    integers = _of(cgutils.int32_t, halves.type)
    return builder.bitcast(builder.shl(builder.zext(halves, integers), integers(16)), _of(ir.FloatType(), integers))


def _to_bfloat16(builder: Any, piece: Any) -> Any:
    """The nearest, and the even one of two."""
    integers = _of(cgutils.int32_t, piece.type)
    bits = builder.bitcast(piece, integers)
    odd = builder.and_(builder.lshr(bits, integers(16)), integers(1))
    rounded = builder.add(bits, builder.add(odd, integers(0x7FFF)))
    return builder.trunc(builder.lshr(rounded, integers(16)), _of(ir.IntType(16), integers))


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [position])


@intrinsic(prefer_literal=True)
def zeros(typing_context: Any, width: Any) -> Any:
    vector = _Vector(width.literal_value)
    return vector(width), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(typing_context: Any, array: Any, position: Any, like: Any) -> Any:
    """The vector that starts at `position`, as wide as `like`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = like.addresses(builder, _pointer(context, builder, array, *arguments[:2]))
        pieces = [builder.load(address, align=2) for address in addresses]
        halved = array.dtype == types.int16
        return cgutils.pack_struct(builder, [_from_bfloat16(builder, piece) if halved else piece for piece in pieces])

    return like(array, types.intp, like), generate


@intrinsic
def store(typing_context: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = vector.addresses(builder, _pointer(context, builder, array, *arguments[:2]))
        for piece, address in zip(vector.pieces(builder, arguments[2]), addresses, strict=True):
            builder.store(_to_bfloat16(builder, piece) if array.dtype == types.int16 else piece, address, align=2)

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading the cache line at `position`, which may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_pointer(context, builder, array, *arguments), cgutils.voidptr_t)
        for_reading, keep_close, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, keep_close, as_data])

    return types.void(array, types.intp), generate


def _repeat(builder: Any, number: Any, like: Any) -> Any:
    lone = builder.insert_element(like.type(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(lone, lone, _of(cgutils.int32_t, like.type)(None))


def _elementwise(function: Any, instruction: Any) -> Any:
    """Let `function` take a vector on its left, and a vector or a number on its right."""

    def typed(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            firsts, number = left.pieces(builder, arguments[0]), arguments[1]
            seconds = left.pieces(builder, number) if right == left else [_repeat(builder, number, p) for p in firsts]
            return cgutils.pack_struct(builder, list(map(partial(instruction, builder), firsts, seconds)))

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
        def shift(piece: Any) -> Any:
            integers = _of(cgutils.int32_t, piece.type)
            return builder.bitcast(builder.shl(builder.bitcast(piece, integers), integers(23)), piece.type)

        return cgutils.pack_struct(builder, [shift(piece) for piece in vector.pieces(builder, arguments[0])])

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
