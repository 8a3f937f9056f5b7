"""Operations on one table row as SIMD instructions, for numba, which leaves loops this short scalar.

A row is an array, a position in it, and a width known when compiling. Positions count the elements of a
C-contiguous float32 array of any shape, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _row(context: Any, builder: Any, array_type: Any, array: Any, position: Any, width: int) -> Any:
    start = builder.gep(context.make_array(array_type)(context, builder, array).data, [position])
    return builder.bitcast(start, ir.VectorType(ir.FloatType(), width).as_pointer())


def _row_operation(name: str, combine: Any) -> Any:
    """Make `operation(target, at, source, start, width)`, which stores `combine(target row, source row)`."""

    def typed(typing_context: Any, target: Any, at: Any, source: Any, start: Any, width: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            if lanes := width.literal_value:
                into = _row(context, builder, target, arguments[0], arguments[1], lanes)
                out_of = _row(context, builder, source, arguments[2], arguments[3], lanes)
                builder.store(
                    combine(builder, builder.load(into, align=4), builder.load(out_of, align=4)), into, align=4
                )

        return types.void(target, types.intp, source, types.intp, width), generate

    typed.__name__ = name
    return intrinsic(prefer_literal=True)(typed)


copy_row = _row_operation("copy_row", lambda builder, target, source: source)
add_row = _row_operation("add_row", lambda builder, target, source: builder.fadd(target, source))


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading the cache line at `position`, which may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_row(context, builder, array, arguments[0], arguments[1], 1), cgutils.voidptr_t)
        for_reading, keep_close, as_data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, keep_close, as_data])

    return types.void(array, types.intp), generate
