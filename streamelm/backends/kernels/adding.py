"""Rows times ternary weights, by adding up the columns that have weights. It is for AVX2 alone.

A *strip* of rows is transposed, so that each of its columns fills a few registers. A node's products
are then the sum of some columns less the sum of others, and its zeros cost nothing. A word holds one
row's value, or for bytes those of two rows, in its halves. The columns go in *windows* that stay in
the L1 cache while all nodes go by.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamelm.backends.kernels.emitting import I8, I32, Emitter
from streamelm.backends.kernels.jit import Kernel
from streamelm.backends.kernels.packing import inlined

LANES = 32  # words in a column
WINDOW = 192  # columns. Fewer than 256 centred bytes cannot overflow half a word.
COLUMN_BYTES = 4 * LANES
STEP = 4  # columns in one round of the loop
CENTRE = 128  # of bytes
SQUARE = 8  # words on a side of what is transposed in registers


@Kernel
def count_columns(weights: np.ndarray, counts: np.ndarray) -> None:
    """Add up the weights of 1 and of −1, as [window, (0: of 1, 1: of −1), node]."""
    for column in range(len(weights)):
        row = weights[column]
        added, taken = counts[column // WINDOW, 0], counts[column // WINDOW, 1]
        for node in range(len(row)):
            added[node] += row[node] == 1
            taken[node] += row[node] == -1


@Kernel
def list_columns(weights: np.ndarray, turns: np.ndarray, offsets: np.ndarray) -> None:
    """Fill `offsets`, which has one to spare, as `Schedule` says."""
    for window in range(len(turns)):
        part = weights[window * WINDOW : (window + 1) * WINDOW]
        for turn in turns[window]:
            for side in (1, 2):
                count, sign = STEP * turn[side], 1 if side == 1 else -1
                for column in range(len(part)):
                    offsets[count] = COLUMN_BYTES * column  # kept only by the count: no branch
                    count += part[column, turn[0]] == sign
                offsets[count : STEP * turn[side + 1]] = COLUMN_BYTES * WINDOW


class Schedule(NamedTuple):
    """Which columns to add, by their offsets in a window's table, in steps of STEP.

    Steps are filled up with a column of zeros. `turns[w, i]` is (node, a, b, c): in window w, that
    node adds the steps from a to b, and subtracts those from b to c.
    """

    turns: np.ndarray
    offsets: np.ndarray
    sums: np.ndarray  # of each node's weights


def schedule(weights: np.ndarray) -> Schedule:
    """Nodes with as many steps take their turns together, so that the processor foresees the loops."""
    counts = np.zeros((-(-len(weights) // WINDOW), 2, weights.shape[1]), np.int32)
    count_columns(weights, counts)
    steps = -(-counts // STEP)
    nodes = np.argsort(steps[:, 0] * WINDOW + steps[:, 1], kind="stable")
    added, taken = (np.take_along_axis(steps[:, side], nodes, 1) for side in (0, 1))
    ends = np.cumsum(added + taken).reshape(nodes.shape)
    turns = np.stack([nodes, ends - taken - added, ends - taken, ends], -1)
    offsets = np.empty(STEP * ends[-1, -1] + 1, np.uint16)
    list_columns(weights, turns, offsets)
    return Schedule(turns, offsets, (counts[:, 0] - counts[:, 1]).sum(0))


@intrinsic
def _transpose_square(_: Any, places: Any) -> Any:
    """`places` holds the source's address and stride, and the target's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit = Emitter(builder, SQUARE)
        source, source_stride, target, target_stride = cgutils.unpack_tuple(builder, args[0])
        source, target = (builder.inttoptr(each, I8.as_pointer()) for each in (source, target))
        rows = [emit.load(emit.at(source, (i, source_stride)), I32) for i in range(SQUARE)]
        for bit in (1, 2, 4):  # each round swaps one bit of the row's number and of the column's
            low = [SQUARE + k - bit if k & bit else k for k in range(SQUARE)]
            orders = low, [k + bit for k in low]
            rows = [
                builder.shuffle_vector(
                    rows[i & ~bit], rows[i | bit], rows[i].type(orders[bool(i & bit)])
                )
                for i in range(SQUARE)
            ]
        for i, row in enumerate(rows):
            builder.store(row, emit.pointer(emit.at(target, (i, target_stride)), I32), align=4)
        return context.get_dummy_value()

    return types.void(places), generate


@inlined
def _transpose(source: np.ndarray, target: np.ndarray) -> None:
    """Of 32-bit values, in whole squares."""
    source_at, target_at = np.int64(source.ctypes.data), np.int64(target.ctypes.data)
    source_stride, target_stride = source.strides[0], target.strides[0]
    for i in range(0, source.shape[0], SQUARE):
        for k in range(0, source.shape[1], SQUARE):
            first = source_at + i * source_stride + 4 * k
            second = target_at + k * target_stride + 4 * i
            _transpose_square((first, source_stride, second, target_stride))


@intrinsic(prefer_literal=True)
def _add_columns(_: Any, as_bytes: Any, places: Any) -> Any:
    """Add one node's columns of one window to its float32 totals, which has one for each row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit, values = Emitter(builder, LANES), cgutils.unpack_tuple(builder, args[1])
        table, offsets, out = (builder.inttoptr(each, I8.as_pointer()) for each in values[:3])
        first, middle, last = values[3:]
        total, real = emit.zeros(), ir.FloatType()
        for start, stop, combine in ((first, middle, builder.add), (middle, last, builder.sub)):
            with cgutils.for_range(builder, stop, start=start) as loop:
                for i in range(STEP):
                    place = emit.at(offsets, (loop.index, 2 * STEP), (i, 2))
                    offset = builder.zext(emit.scalar(place, ir.IntType(16)), stop.type)
                    column = emit.load(emit.at(table, (1, offset)), I32)
                    builder.store(combine(builder.load(total), column), total)
        parts = [builder.load(total)]
        if as_bytes.literal_value:
            half = emit.splat(I32(16))
            low = builder.ashr(builder.shl(parts[0], half), half)
            parts = [low, builder.ashr(builder.sub(parts[0], low), half)]
        for i, part in enumerate(parts):
            target = emit.at(out, (i, 4 * LANES))
            before = emit.load(target, real)
            added = builder.fadd(before, builder.sitofp(part, before.type))
            builder.store(added, emit.pointer(target, real), align=4)
        return context.get_dummy_value()

    return types.void(as_bytes, places), generate


@inlined
def _unpack_bytes(words: np.ndarray, table: np.ndarray) -> None:
    """Each word has four columns of a row. Rows that lie LANES apart come to share a word."""
    for i in range(len(words)):
        for place in range(4):
            source, column = words[i], table[4 * i + place]
            for k in range(LANES):
                low, high = source[k] >> 8 * place & 255, source[LANES + k] >> 8 * place & 255
                column[k] = (low - CENTRE) + (high - CENTRE << 16)


@inlined
def _unpack_shorts(words: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(words)):
        source, even, odd = words[i], table[2 * i], table[2 * i + 1]
        for k in range(LANES):
            even[k], odd[k] = np.int16(source[k]), source[k] >> 16


def strip_rows(as_bytes: bool) -> int:
    return 2 * LANES if as_bytes else LANES


@cache
def adder(as_bytes: bool) -> Callable[..., None]:
    """The product for rows of unsigned bytes, or of int16."""
    height, window_words = strip_rows(as_bytes), WINDOW // (4 if as_bytes else 2)

    def add(
        rows: np.ndarray,
        row_scale: np.ndarray,
        turns: np.ndarray,
        offsets: np.ndarray,
        starts: np.ndarray,
        node_scale: np.ndarray,
        before: np.ndarray,
        out: np.ndarray,
        table: np.ndarray,
        totals: np.ndarray,
        share: tuple[int, int],
    ) -> None:
        """out[m, n] = before[m, n] + row_scale[m] × node_scale[n] × (row m · node n).

        The rows are padded to whole strips, and rows and nodes to whole squares. `starts` makes up
        for the centring of bytes. `table` and `totals` are scratch space. `share` is (this thread's
        number, the count of threads).
        """
        words = np.empty((window_words, height), np.int32)
        products = np.empty((SQUARE, len(totals)), np.float32)
        table_at, offsets_at = np.int64(table.ctypes.data), np.int64(offsets.ctypes.data)
        for m in range(share[0] * height, len(rows), share[1] * height):
            for node in range(len(totals)):
                totals[node] = starts[node]
            for window in range(len(turns)):
                first = window * window_words
                _transpose(rows[m : m + height, first : first + window_words], words)
                if as_bytes:
                    _unpack_bytes(words, table)
                else:
                    _unpack_shorts(words, table)
                for i in range(turns.shape[1]):
                    totals_at = np.int64(totals.ctypes.data) + turns[window, i, 0] * 4 * height
                    edges = turns[window, i, 1], turns[window, i, 2], turns[window, i, 3]
                    _add_columns(as_bytes, (table_at, offsets_at, totals_at, *edges))
            for i in range(height):
                if i % SQUARE == 0:
                    _transpose(totals[:, i : i + SQUARE], products)
                row, earlier, target = products[i % SQUARE], before[m + i], out[m + i]
                for node in range(len(row)):
                    target[node] = earlier[node] + row_scale[m + i] * node_scale[node] * row[node]

    return Kernel(add)
