"""Kernels whose cost follows the non-zeros. They take the three arrays of a CSR or CSC matrix."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamelm.backends.kernels.emitting import I32, Emitter
from streamelm.backends.kernels.jit import Kernel, cpu_features
from streamelm.backends.kernels.packing import use_widest_vectors

VECTOR = 16  # lanes
AHEAD = 12  # non-zeros
MOST_LANES = 128 if "avx512f" in cpu_features() else 112  # that the registers can add up
STRIP_VALUES = 1 << 14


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
        index_array, data_array, dense_array, out_array = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in range(2, 6)
        )
        start, stop, first = cgutils.unpack_tuple(builder, args[1])
        emit, row_length = Emitter(builder, VECTOR), builder.extract_value(dense_array.shape, 1)

        def vectors_at(array: Any, kind: Any, offset: Any) -> list[Any]:
            vector = ir.VectorType(context.get_data_type(kind.dtype), VECTOR)
            pointer = builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())
            return [builder.gep(pointer, [I32(i)]) for i in range(lanes.literal_value // VECTOR)]

        def prefetch_row(position: Any) -> None:
            position = builder.select(builder.icmp_signed("<", position, stop), position, start)
            row = builder.sext(builder.load(builder.gep(index_array.data, [position])), first.type)
            address = builder.gep(
                dense_array.data, [builder.add(builder.mul(row, row_length), first)]
            )
            for offset in {0, lanes.literal_value // 2, lanes.literal_value - 1}:
                emit.prefetch(builder.gep(address, [I32(offset)]), level=1)

        real = ir.VectorType(context.get_data_type(data.dtype), VECTOR)
        targets = vectors_at(out_array, out, first)
        totals = [emit.zeros(real.element) for _ in targets]
        with cgutils.for_range(builder, stop, start=start) as loop:
            row = builder.sext(
                builder.load(builder.gep(index_array.data, [loop.index])), first.type
            )
            weight = builder.load(builder.gep(data_array.data, [loop.index]))
            if dense.dtype == types.int8:  # a row of weights may lie anywhere in memory
                prefetch_row(builder.add(loop.index, loop.index.type(AHEAD)))
            weights = emit.splat(weight)
            sources = vectors_at(
                dense_array, dense, builder.add(builder.mul(row, row_length), first)
            )
            for total, source in zip(totals, sources, strict=True):
                term = builder.fmul(
                    weights, _converted(builder, builder.load(source, align=1), real)
                )
                builder.store(builder.fadd(builder.load(total), term), total)
        for total, target in zip(totals, targets, strict=True):
            before = builder.load(target, align=4)
            added = builder.fadd(before, _converted(builder, builder.load(total), before.type))
            builder.store(added, target, align=4)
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
def add_row_gram_product(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, dense: np.ndarray, out: np.ndarray
) -> None:
    """out += X Xᵀ dense, for X as CSC and VECTOR columns of `dense`.

    Each column of X is gathered and at once scattered again, so Xᵀ dense is never held.
    """
    use_widest_vectors()
    product, only = np.empty((1, VECTOR), out.dtype), np.zeros(1, np.int32)
    for column in range(len(indptr) - 1):
        start, stop = np.int64(indptr[column]), np.int64(indptr[column + 1])
        product[:] = 0
        _add_weighted_rows(VECTOR, (start, stop, 0), indices, data, dense, product[0])
        for i in range(start, stop):  # as a sum of one row, since LLVM leaves a plain loop scalar
            _add_weighted_rows(VECTOR, (0, 1, 0), only, data[i:], product, out[indices[i]])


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

    Arrays are [tile, coordinate, lane], so that each step serves all the problems of a tile.
    """
    use_widest_vectors()
    count = len(couplings)
    everyone, trial = np.arange(count).astype(np.int32), np.empty(MOST_LANES, codes.dtype)
    moved, largest = np.empty_like(trial), np.empty_like(trial)
    for tile in range(len(codes)):
        held = codes[tile]
        for _ in range(sweeps):
            moved[:] = largest[:] = 0
            for j in range(count):
                own, wanted = held[j], targets[tile, j]
                for lane in range(len(trial)):
                    trial[lane] = wanted[lane]
                _add_weighted_rows(MOST_LANES, (0, count, 0), everyone, couplings[j], held, trial)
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
def transpose(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
) -> None:
    """Sorted CSR into CSC, a strip of columns at a time, so that the writes stay in the cache."""
    width = len(starts) - 1
    starts[:] = 0
    for i in range(len(indices)):
        starts[np.uint32(indices[i] + 1)] += 1
    for column in range(width):
        starts[column + 1] += starts[column]
    free, cursors = starts[:-1].astype(np.uint32), indptr[:-1].astype(np.uint32)
    strip = max(256, STRIP_VALUES * width // max(1, len(indices)))
    for end in range(strip, width + strip, strip):
        for row in range(len(cursors)):
            cursor, stop = np.uint64(cursors[row]), np.uint64(indptr[row + 1])
            while cursor < stop and indices[cursor] < end:
                own = np.uint32(indices[cursor])
                at = free[own]
                rows[at], values[at], free[own] = row, data[cursor], at + 1
                cursor += np.uint64(1)
            cursors[row] = cursor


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
    """From CSR: each column's sum, squares, lowest and highest value, its zeros counted in.

    `moments` has a line for each column: those four, its count of values, its shift and its factor.
    So a value touches one line of the cache.
    """
    empty_row = 0.0
    largest = 1.7976931348623157e308  # the kernels may assume that there is no infinity
    for column in range(len(shift)):
        own = moments[column]
        own[:] = 0
        own[2], own[3] = largest, -largest
        own[5], own[6] = shift[column], factor[column]
        own[7] = (shift[column] * factor[column]) ** 2  # the square of a zero
        empty_row += own[7]
    for row in range(len(row_squares)):
        squares = np.float64(empty_row)
        for i in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            at, raw = np.uint32(indices[i]), np.float64(data[i])
            value = (raw - moments[at, 5]) * moments[at, 6]
            moments[at, 0] += value
            moments[at, 1] += value * value
            moments[at, 2] = min(moments[at, 2], raw)
            moments[at, 3] = max(moments[at, 3], raw)
            moments[at, 4] += 1
            squares += value * value - moments[at, 7]
        row_squares[row] = squares
    for column in range(len(shift)):
        own = moments[column]
        zeros = len(row_squares) - own[4]
        if zeros > 0:
            own[0] -= zeros * shift[column] * factor[column]
            own[1] += zeros * own[7]
            own[2], own[3] = min(own[2], 0.0), max(own[3], 0.0)


@Kernel
def add_gram(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    column_starts: np.ndarray,
    rows: np.ndarray,
    gram: np.ndarray,
) -> None:
    """The upper triangle of XᵀX, a column at a time, so that one row of it stays in the cache."""
    cursors = indptr[:-1].copy()  # each row's first value whose column is still to come
    for column in range(len(column_starts) - 1):
        own = gram[column]
        for row in rows[column_starts[column] : column_starts[column + 1]]:
            start, stop = cursors[row], indptr[row + 1]
            cursors[row] += 1
            others, values = indices[start:stop], data[start:stop]
            factor = np.float64(values[0])
            for i in range(len(values)):
                own[np.uint32(others[i])] += factor * values[i]
