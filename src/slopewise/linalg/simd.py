"""Numba intrinsics that emit SIMD instructions for the innermost loops, which are too short for Numba to vectorize.

The arrays hold float64 in C order. A position in an array is a tuple of indices, and a length is a `StaticLength`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A length passed as a tuple of that many zeros. Numba knows a tuple's length at compile time, and so can unroll loops.
type StaticLength = tuple[int, ...]
# A number of rows, known at compile time or at run time.
type RowOffset = int | ir.Value


class _VectorInstructionBuilder:
    """An emitter of LLVM vector instructions for one call of an intrinsic.

    `array_argument` is the index of an array among the call's arguments. The next argument is a position in that array,
    and `row_offset` is added to the second last index of that position.
    """

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        self.context = context
        self.builder = builder
        self.argument_types = signature.args
        self.arguments = arguments

    def _emit_vector_pointer(self, array_argument: int, length: int, row_offset: RowOffset) -> ir.Value:
        context, builder = self.context, self.builder
        array_type, index_types = self.argument_types[array_argument : array_argument + 2]
        position = cgutils.unpack_tuple(builder, self.arguments[array_argument + 1])
        indices = [
            context.cast(builder, index, index_type, types.intp)
            for index, index_type in zip(position, index_types, strict=True)
        ]
        if not isinstance(row_offset, int):
            indices[-2] = builder.add(indices[-2], row_offset)
        elif row_offset:
            indices[-2] = builder.add(indices[-2], context.get_constant(types.intp, row_offset))
        array = context.make_array(array_type)(context, builder, self.arguments[array_argument])
        pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
        return builder.bitcast(pointer, ir.VectorType(ir.DoubleType(), length).as_pointer())

    def emit_load(self, array_argument: int, length: int, row_offset: RowOffset = 0) -> ir.Value:
        pointer = self._emit_vector_pointer(array_argument, length, row_offset)
        return self.builder.load(pointer, align=8, typ=ir.VectorType(ir.DoubleType(), length))

    def emit_store(self, vector: ir.Value, array_argument: int, row_offset: int = 0) -> None:
        self.builder.store(vector, self._emit_vector_pointer(array_argument, vector.type.count, row_offset), align=8)

    def emit_broadcast(self, vector: ir.Value, lane: int, length: int) -> ir.Value:
        """Emit a vector of `length` copies of `vector[lane]`."""
        lanes = ir.Constant(ir.VectorType(ir.IntType(32), length), [lane] * length)
        return self.builder.shuffle_vector(vector, vector, lanes)

    def emit_multiply_add(self, multiplicand: ir.Value, multiplier: ir.Value, addend: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(multiplicand, multiplier), addend)


def _emit_outer_products(
    emitter: _VectorInstructionBuilder, u_length: int, v_length: int, rows: list[RowOffset]
) -> None:
    """Emit one update of a block of `out` by the outer products of `u` and `v` at each offset in `rows`."""
    out_argument, u_argument, v_argument = 0, 2, 4
    u_vectors = [emitter.emit_load(u_argument, u_length, row) for row in rows]
    v_vectors = [emitter.emit_load(v_argument, v_length, row) for row in rows]
    for out_row in range(u_length):
        total = emitter.emit_load(out_argument, v_length, out_row)
        for u_vector, v_vector in zip(u_vectors, v_vectors, strict=True):
            total = emitter.emit_multiply_add(emitter.emit_broadcast(u_vector, out_row, v_length), v_vector, total)
        emitter.emit_store(total, out_argument, out_row)


def _define_outer_product_intrinsic(
    _: Any, out: Any, out_start: Any, u: Any, u_start: Any, v: Any, v_start: Any, u_length: Any, v_length: Any
) -> Any:
    """Add the outer product of a slice of `u` and a slice of `v` to the block of `out` that begins at `out_start`."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        emitter = _VectorInstructionBuilder(context, builder, signature, arguments)
        _emit_outer_products(emitter, len(u_length), len(v_length), [0])

    return types.void(out, out_start, u, u_start, v, v_start, u_length, v_length), generate_code


def _define_outer_products_intrinsic(
    _: Any,
    out: Any,
    out_start: Any,
    u: Any,
    u_start: Any,
    v: Any,
    v_start: Any,
    u_length: Any,
    v_length: Any,
    rows: Any,
) -> Any:
    """Apply `add_outer_product` with both starts offset by each of the tuple `rows`, and store the block once."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        emitter = _VectorInstructionBuilder(context, builder, signature, arguments)
        _emit_outer_products(emitter, len(u_length), len(v_length), cgutils.unpack_tuple(builder, arguments[-1]))

    return types.void(out, out_start, u, u_start, v, v_start, u_length, v_length, rows), generate_code


def _define_polynomial_intrinsic(
    _: Any, out: Any, out_start: Any, coefficients: Any, coefficients_start: Any, t: Any, width: Any
) -> Any:
    """Evaluate `width` polynomials at `t` by Horner's rule, and write them to `out` from `out_start` on.

    The polynomials are the columns of the square block of `coefficients` at `coefficients_start`, in increasing powers.
    """
    out_argument, coefficients_argument, t_argument = 0, 2, 4

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        emitter = _VectorInstructionBuilder(context, builder, signature, arguments)
        length = len(width)
        one_lane = ir.Constant(ir.VectorType(ir.DoubleType(), 1), None)
        t_lane = builder.insert_element(one_lane, arguments[t_argument], ir.IntType(32)(0))
        t_vector = emitter.emit_broadcast(t_lane, 0, length)
        total = emitter.emit_load(coefficients_argument, length, length - 1)
        for power in range(length - 2, -1, -1):
            total = emitter.emit_multiply_add(total, t_vector, emitter.emit_load(coefficients_argument, length, power))
        emitter.emit_store(total, out_argument)

    return types.void(out, out_start, coefficients, coefficients_start, t, width), generate_code


add_outer_product: Any = intrinsic(_define_outer_product_intrinsic)
add_outer_products: Any = intrinsic(_define_outer_products_intrinsic)
evaluate_polynomials: Any = intrinsic(_define_polynomial_intrinsic)
