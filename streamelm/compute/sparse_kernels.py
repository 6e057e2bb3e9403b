"""Kernels whose cost follows the non-zeros. They take the three arrays of a CSR or CSC matrix."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamelm.compute.jit import Kernel
from streamelm.compute.packing import use_widest_vectors

I32 = ir.IntType(32)


def _converted(builder: Any, vector: Any, wanted: Any) -> Any:
    if vector.type == wanted:
        return vector
    if isinstance(vector.type.element, ir.IntType):
        return builder.sitofp(vector, wanted)
    return (builder.fpext if isinstance(wanted.element, ir.DoubleType) else builder.fptrunc)(
        vector, wanted
    )


@intrinsic(prefer_literal=True)
def _add_weighted_rows(
    _: Any, lanes: Any, span: Any, indices: Any, data: Any, dense: Any, out: Any
) -> Any:
    """out[:lanes] += Σ data[i] × dense[indices[i], first : first + lanes], held in registers.

    `span` is (the first i, the last i + 1, first). The sum is in the dtype of `data`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = lanes.literal_value
        index_array, data_array, dense_array, out_array = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in range(2, 6)
        )
        start, stop, first = cgutils.unpack_tuple(builder, args[1])
        row_length = builder.extract_value(dense_array.shape, 1)

        def vector_at(array: Any, kind: Any, offset: Any) -> Any:
            vector = ir.VectorType(context.get_data_type(kind.dtype), count)
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        real = ir.VectorType(context.get_data_type(data.dtype), count)
        total = cgutils.alloca_once_value(builder, ir.Constant(real, None))
        builder.store(ir.Constant(real, None), total)
        with cgutils.for_range(builder, stop, start=start) as loop:
            row = builder.sext(
                builder.load(builder.gep(index_array.data, [loop.index])), first.type
            )
            at = vector_at(dense_array, dense, builder.add(builder.mul(row, row_length), first))
            weight = builder.load(builder.gep(data_array.data, [loop.index]))
            weights = builder.insert_element(ir.Constant(real, None), weight, I32(0))
            weights = builder.shuffle_vector(
                weights, weights, ir.Constant(ir.VectorType(I32, count), None)
            )
            term = builder.fmul(weights, _converted(builder, builder.load(at, align=1), real))
            builder.store(builder.fadd(builder.load(total), term), total)
        target = vector_at(out_array, out, first)
        before = builder.load(target, align=4)
        builder.store(
            builder.fadd(before, _converted(builder, builder.load(total), before.type)),
            target,
            align=4,
        )
        return context.get_dummy_value()

    return types.void(lanes, span, indices, data, dense, out), generate


@cache
def sparse_times_dense(lanes: int) -> Callable[..., None]:
    def add_product(
        indptr: np.ndarray,
        indices: np.ndarray,
        data: np.ndarray,
        dense: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """out += sparse @ dense, where the width of `dense` is a multiple of `lanes`."""
        for row in range(len(indptr) - 1):
            start, stop = np.int64(indptr[row]), np.int64(indptr[row + 1])
            if stop > start:
                for first in range(0, dense.shape[1], lanes):
                    _add_weighted_rows(lanes, (start, stop, first), indices, data, dense, out[row])

    return Kernel(add_product)


@Kernel
def add_subset_pairs(
    indptr: np.ndarray, slots: np.ndarray, data: np.ndarray, size: int, out: np.ndarray
) -> None:
    """Add each row's products within each subset to its packed upper triangle.

    A row's `slots` are sorted, and each is subset × size + the place in the subset.
    """
    for row in range(len(indptr) - 1):
        for i in range(indptr[row], indptr[row + 1]):
            subset, place = divmod(slots[i], size)
            first = place * (2 * size - place - 1) // 2 - subset * size
            for j in range(i, indptr[row + 1]):
                if slots[j] >= (subset + 1) * size:
                    break
                out[subset, first + slots[j]] += data[i] * data[j]


@Kernel
def descend_coordinates(
    couplings: np.ndarray, targets: np.ndarray, codes: np.ndarray, sweeps: int, tolerance: float
) -> None:
    """Gauss–Seidel under codes ≥ 0: codes[j] = max(0, targets[j] + couplings[j] @ codes).

    Arrays are [tile, coordinate, lane], so that each step serves the 128 problems of a tile.
    """
    use_widest_vectors()
    count = len(couplings)
    everyone, trial = np.arange(count).astype(np.int32), np.empty(128, codes.dtype)
    moved, largest = np.empty(128, codes.dtype), np.empty(128, codes.dtype)
    for tile in range(len(codes)):
        held = codes[tile]
        for _ in range(sweeps):
            moved[:] = largest[:] = 0
            for j in range(count):
                own, wanted = held[j], targets[tile, j]
                for lane in range(len(trial)):
                    trial[lane] = wanted[lane]
                _add_weighted_rows(128, (0, count, 0), everyone, couplings[j], held, trial)
                for lane in range(len(trial)):
                    value = max(trial[lane], trial[lane] - trial[lane])
                    moved[lane] = max(moved[lane], abs(value - own[lane]))
                    largest[lane] = max(largest[lane], value)
                    own[lane] = value
            if (moved <= tolerance * largest).all():
                break


@Kernel
def sparse_times_sparse(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weight_indptr: np.ndarray,
    weight_indices: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """out += CSR @ CSR."""
    for row in range(len(indptr) - 1):
        target = out[row]
        for i in range(indptr[row], indptr[row + 1]):
            column = np.uint32(indices[i])  # unsigned, so numba adds no test for a negative index
            for j in range(weight_indptr[column], weight_indptr[column + 1]):
                target[np.uint32(weight_indices[j])] += data[i] * weights[j]


@Kernel
def measure_columns(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    shift: np.ndarray,
    factor: np.ndarray,
    moments: np.ndarray,
    row_squares: np.ndarray,
) -> None:
    """From CSC: each column's sum, squares, lowest and highest value, its zeros counted in."""
    rows, empty_row = len(row_squares), 0.0
    for column in range(len(shift)):
        zero = -shift[column] * factor[column]
        start, stop = indptr[column], indptr[column + 1]
        zeros = rows - (stop - start)
        total, squares = zeros * zero, zeros * zero * zero
        low = high = 0.0 if zeros else np.float64(data[start])
        for i in range(np.uint64(start), np.uint64(stop)):
            value = (data[i] - shift[column]) * factor[column]
            total += value
            squares += value * value
            low, high = min(low, data[i]), max(high, data[i])
            row_squares[np.uint32(indices[i])] += value * value - zero * zero
        moments[0, column], moments[1, column] = total, squares
        moments[2, column], moments[3, column] = low, high
        empty_row += zero * zero
    for row in range(rows):
        row_squares[row] += empty_row
