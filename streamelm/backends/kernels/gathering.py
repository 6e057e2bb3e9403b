"""Rows times ternary weights, without multiplying the zeros. It needs AVX-512 VBMI and VNNI.

A *window* is 64 bytes of a row, held in a register. One shuffle puts into each of 16 words the
values that one node has weights for, and one dot product adds them up. Nodes go in groups of 16, and
each window starts at the first column that some node of the group still lacks. With two thirds of
the weights 0, that takes under two fifths of the dot products of the dense tile.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamelm.backends.kernels.emitting import I8, I32, I64, Emitter
from streamelm.backends.kernels.jit import Kernel

GROUP = 16  # nodes: the words of a register
WINDOW = 64  # bytes
STEPS = 3  # shuffles of each window
HEIGHT = 12  # rows at once: a window and a total for each fill most of the 32 registers
BAND_WINDOWS = 1024  # whose tables stay in the L2 cache while the rows go by
STRIP_BYTES = 2048  # of each row at once, which stay in the L1 cache, and cannot overflow int32
TABLE_BYTES = STEPS * 2 * WINDOW


@Kernel
def schedule(
    weights: np.ndarray, size: int, firsts: np.ndarray, offsets: np.ndarray, tables: np.ndarray
) -> None:
    """Lay out the windows for values of `size` bytes. The three arrays start as zeros.

    In strip s, group g has the windows from `firsts[s, g]` to `firsts[s, g + 1]`. Each has its
    offset in a row, and a table of [step, (0: the bytes to take, 1: their weights), byte].
    """
    per_word, span, strip_width = 4 // size, WINDOW // size, STRIP_BYTES // size
    own = np.empty((GROUP, strip_width), np.int8)
    cursors, taken = np.empty(GROUP, np.int64), np.empty(STEPS * per_word + 1, np.int64)
    count = 0
    for strip in range(len(firsts)):
        part = weights[strip * strip_width : (strip + 1) * strip_width]
        width = len(part)
        for group in range(firsts.shape[1] - 1):
            lanes = min(GROUP, part.shape[1] - group * GROUP)
            for column in range(width):
                for lane in range(lanes):
                    own[lane, column] = part[column, group * GROUP + lane]
            firsts[strip, group] = count
            cursors[:] = 0
            while True:
                start = width
                for lane in range(lanes):
                    while cursors[lane] < width and own[lane, cursors[lane]] == 0:
                        cursors[lane] += 1
                    start = min(start, cursors[lane])
                if start == width:
                    break
                offsets[count] = (strip * strip_width + start) * size
                for lane in range(lanes):
                    column, stop, found = cursors[lane], min(start + span, width), 0
                    while column < stop and found < STEPS * per_word:
                        taken[found] = column  # written always and kept by the count: no branch
                        found += own[lane, column] != 0
                        column += 1
                    cursors[lane] = column
                    for i in range(found):
                        step, byte = (i * size) >> 2, 4 * lane + ((i * size) & 3)
                        weight, source = own[lane, taken[i]], (taken[i] - start) * size
                        tables[count, step, 0, byte] = source
                        tables[count, step, 1, byte] = weight
                        if size == 2:  # the upper half of an int16
                            tables[count, step, 0, byte + 1] = source + 1
                            tables[count, step, 1, byte + 1] = weight >> 7
                count += 1
        firsts[strip, -1] = count


@intrinsic(prefer_literal=True)
def _add_windows(_: Any, as_bytes: Any, places: Any) -> Any:
    """out = before + row_scale × node_scale × the products, for HEIGHT rows and one group."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit, values = Emitter(builder, GROUP), cgutils.unpack_tuple(builder, args[1])
        rows, offsets, tables, row_scale, node_scale, before, out = (
            builder.inttoptr(address, I8.as_pointer()) for address in values[:7]
        )
        count, row_stride, before_stride, out_stride = values[7:]
        dot, real = "vpdpbusd" if as_bytes.literal_value else "vpdpwssd", ir.FloatType()
        totals = [emit.zeros() for _ in range(HEIGHT)]
        with cgutils.for_range(builder, count) as loop:
            start = emit.at(rows, (1, emit.scalar(emit.at(offsets, (loop.index, 8)), I64)))
            windows = [emit.load(emit.at(start, (m, row_stride)), I32) for m in range(HEIGHT)]
            for step in range(STEPS):
                table = emit.at(tables, (loop.index, TABLE_BYTES), (step, 2 * WINDOW))
                order, weights = (emit.load(emit.at(table, (i, WINDOW)), I32) for i in range(2))
                for total, window in zip(totals, windows, strict=True):
                    words = emit.instruction("vpermb", order, window)
                    builder.store(emit.instruction(dot, words, weights, builder.load(total)), total)
        for m, total in enumerate(totals):
            factor = emit.broadcast(emit.at(row_scale, (m, 4)), real)
            factor = builder.fmul(factor, emit.load(node_scale, real))
            term = builder.fmul(builder.sitofp(builder.load(total), factor.type), factor)
            added = builder.fadd(emit.load(emit.at(before, (m, before_stride)), real), term)
            builder.store(added, emit.pointer(emit.at(out, (m, out_stride)), real), align=4)
        return context.get_dummy_value()

    return types.void(as_bytes, places), generate


@cache
def gatherer(as_bytes: bool) -> Callable[..., None]:
    """The product for rows of unsigned bytes, or of int16."""
    binding.initialize_native_asmparser()

    def gather(
        rows: np.ndarray,
        row_scale: np.ndarray,
        firsts: np.ndarray,
        offsets: np.ndarray,
        tables: np.ndarray,
        node_scale: np.ndarray,
        before: np.ndarray,
        out: np.ndarray,
        share: tuple[int, int],
    ) -> None:
        """out[m, n] = before[m, n] + row_scale[m] × node_scale[n] × (row m · node n), for one strip.

        The rows are padded to a multiple of HEIGHT, and each by a window. `share` is (this
        thread's number, the count of threads).
        """
        groups = len(firsts) - 1
        band = max(1, BAND_WINDOWS * groups // max(1, firsts[-1] - firsts[0]))
        for first_group in range(0, groups, band):
            for m in range(share[0] * HEIGHT, len(rows), share[1] * HEIGHT):
                for group in range(first_group, min(first_group + band, groups)):
                    first = firsts[group]
                    places = (
                        np.int64(rows.ctypes.data) + m * rows.strides[0],
                        np.int64(offsets.ctypes.data) + first * 8,
                        np.int64(tables.ctypes.data) + first * TABLE_BYTES,
                        np.int64(row_scale.ctypes.data) + m * 4,
                        np.int64(node_scale.ctypes.data) + group * GROUP * 4,
                        np.int64(before.ctypes.data) + m * before.strides[0] + group * GROUP * 4,
                        np.int64(out.ctypes.data) + m * out.strides[0] + group * GROUP * 4,
                        firsts[group + 1] - first,
                        rows.strides[0],
                        before.strides[0],
                        out.strides[0],
                    )
                    _add_windows(as_bytes, places)

    return Kernel(gather)
