"""The integer matrix product: one tile kernel, and the loops that keep its inputs in cache.

Operands are arrays of 32-bit words, indexed [panel, depth, lane]. A word holds two int16, or four
bytes (unsigned on the left, signed on the right), that are neighbours along the summed axis. A right
panel has PANEL lanes; a left panel has as many as a tile is high, and any strides.
Without VNNI, bytes are added up in int16 first, so those on the right must be −1, 0 or 1.
"""

from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamelm.backends.kernels.emitting import I8, I32, I64, Emitter
from streamelm.backends.kernels.jit import Kernel, cpu_features

PANEL = 48  # lanes in a right panel: a multiple of every tile's height and width
UNROLL = 8  # depths are padded to a multiple of this
DEPTH = 512  # words that one tile adds up in int32
SHORT_DEPTH = 64  # words that int16 can add up: each puts at most 2 × 255 into a half
BAND = 5 * PANEL  # left lanes that stay in the L2 cache while the right panels go by
LINE = 64  # bytes in a cache line


class Tile(NamedTuple):
    """The part of the result that an instruction set can hold in registers, and what it can do."""

    height: int
    vectors: int
    lanes: int
    fused: str | None = None  # if one instruction multiplies and adds: the prefix that encodes it
    gathers_with: str | None = None  # the further instruction set that `gathering` needs

    @property
    def multiplies_bytes(self) -> bool:
        """Any two of them. If not, those on the right must be −1, 0 or 1."""
        return self.fused is not None

    @property
    def gathers(self) -> bool:
        return self.gathers_with in cpu_features()


TILES = {
    "avx512vnni": Tile(8, 3, 16, fused="", gathers_with="avx512vbmi"),
    "avxvnni": Tile(6, 2, 8, fused="{vex} "),
    "avx2": Tile(6, 2, 8),
}


@cache
def host_tiles() -> list[str]:
    """The tiles that this processor can run, the fastest first."""
    return [name for name in TILES if name in cpu_features()]


def _add_dot(emit: Emitter, tile: Tile, as_bytes: bool, total: Any, left: Any, right: Any) -> Any:
    """total + the dot product within each word."""
    if tile.fused is not None:
        dot = "vpdpbusd" if as_bytes else "vpdpwssd"
        return emit.instruction(tile.fused + dot, left, right, total)
    multiply, add = ("vpmaddubsw", "vpaddw") if as_bytes else ("vpmaddwd", "vpaddd")
    return emit.instruction(add, emit.instruction(multiply, left, right), total)


def _emit_tile(builder: Any, tile: Tile, as_bytes: bool, real: Any, args: list[Any]) -> None:
    emit = Emitter(builder, tile.lanes)
    left, right, upcoming, left_scale, right_scale, out = (
        builder.inttoptr(address, I8.as_pointer()) for address in args[:6]
    )
    depth, left_depth_stride, left_lane_stride, out_stride = args[6:]
    real_size = 8 if isinstance(real, ir.DoubleType) else 4

    def zeros() -> list[list[Any]]:
        return [[emit.zeros() for _ in range(tile.vectors)] for _ in range(tile.height)]

    def add_words(totals: list[list[Any]], first: Any, last: Any) -> None:
        """`first` and `last` count stretches of UNROLL words."""
        with cgutils.for_range(builder, last, start=first) as outer:
            # A line of the result and a line of the next panel arrive while a stretch multiplies.
            lines = I64(tile.vectors * tile.lanes * real_size // LINE)
            row = builder.urem(builder.udiv(outer.index, lines), I64(tile.height))
            emit.prefetch(emit.at(out, (row, out_stride), (builder.urem(outer.index, lines), LINE)))
            emit.prefetch(emit.at(upcoming, (outer.index, LINE)))
            with cgutils.for_range(builder, I64(UNROLL)) as inner:
                k = builder.add(builder.mul(outer.index, I64(UNROLL)), inner.index)
                rights = [
                    emit.load(emit.at(right, (k, 4 * PANEL), (v, 4 * tile.lanes)), I32)
                    for v in range(tile.vectors)
                ]
                for m, row_totals in enumerate(totals):
                    word = emit.at(left, (k, left_depth_stride), (m, left_lane_stride))
                    lefts = emit.broadcast(word, I32)
                    for total, words in zip(row_totals, rights, strict=True):
                        added = _add_dot(emit, tile, as_bytes, builder.load(total), lefts, words)
                        builder.store(added, total)

    totals, stretches = zeros(), builder.udiv(depth, I64(UNROLL))
    if tile.multiplies_bytes or not as_bytes:
        add_words(totals, I64(0), stretches)
    else:
        step = I64(SHORT_DEPTH // UNROLL)
        with cgutils.for_range_slice(builder, I64(0), stretches, step) as (first, _):
            halves, last = zeros(), builder.add(first, step)
            is_inside = builder.icmp_signed("<", last, stretches)
            add_words(halves, first, builder.select(is_inside, last, stretches))
            ones = emit.splat(I32(0x1_0001))  # a dot product with these adds the halves
            for total, pair in zip(chain(*totals), chain(*halves), strict=True):
                added = _add_dot(emit, tile, False, builder.load(total), builder.load(pair), ones)
                builder.store(added, total)
    for m, row_totals in enumerate(totals):
        row_scale = emit.broadcast(emit.at(left_scale, (m, real_size)), real)
        for v, total in enumerate(row_totals):
            across = (v, tile.lanes * real_size)
            scale = builder.fmul(row_scale, emit.load(emit.at(right_scale, across), real))
            term = builder.fmul(builder.sitofp(builder.load(total), scale.type), scale)
            target = emit.at(out, (m, out_stride), across)
            added = builder.fadd(emit.load(target, real), term)
            builder.store(added, emit.pointer(target, real), align=4)


@intrinsic(prefer_literal=True)
def _add_tile(_: Any, name: Any, vectors: Any, as_bytes: Any, out: Any, places: Any) -> Any:
    """Add one tile to `out`. `places` holds addresses and strides, as `_emit_tile` names them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real = context.get_value_type(out.dtype)
        values = cgutils.unpack_tuple(builder, args[4])
        tile = TILES[name.literal_value]._replace(vectors=vectors.literal_value)
        _emit_tile(builder, tile, as_bytes.literal_value, real, values)
        return context.get_dummy_value()

    return types.void(name, vectors, as_bytes, out, places), generate


@cache
def multiplier(name: str, as_bytes: bool) -> Callable[..., None]:
    """The product for one tile shape and one kind of word."""
    binding.initialize_native_asmparser()
    height, vectors, lanes = TILES[name][:3]
    width = vectors * lanes

    def multiply(
        left: np.ndarray,
        left_scale: np.ndarray,
        right: np.ndarray,
        right_scale: np.ndarray,
        out: np.ndarray,
        shape: tuple[int, int],
        upper: bool,
        share: tuple[int, int],
    ) -> None:
        """out[m, n] += left_scale[m] × right_scale[n] × (left lane m · right lane n).

        `shape` counts the lanes in use; all arrays are padded to whole panels. `upper` skips tiles
        below the diagonal. `share` is (this thread's number, the count of threads).
        """
        left_at, right_at = np.int64(left.ctypes.data), np.int64(right.ctypes.data)
        out_at, size = np.int64(out.ctypes.data), out.itemsize
        for k in range(0, right.shape[1], DEPTH):
            depth = min(DEPTH, right.shape[1] - k)
            for band in range(0, shape[0], BAND):
                for panel in range(share[0], right.shape[0], share[1]):
                    panel_at = right_at + panel * right.strides[0] + k * right.strides[1]
                    upcoming = panel_at + share[1] * right.strides[0]
                    for n in range(panel * PANEL, min((panel + 1) * PANEL, shape[1]), width):
                        last = min(band + BAND, shape[0], n + width if upper else shape[0])
                        for m in range(band, last, height):
                            places = (
                                left_at + m // height * left.strides[0] + k * left.strides[1],
                                panel_at + n % PANEL * 4,
                                upcoming,
                                np.int64(left_scale.ctypes.data) + m * size,
                                np.int64(right_scale.ctypes.data) + n * size,
                                out_at + m * out.strides[0] + n * size,
                                depth,
                                left.strides[1],
                                left.strides[2],
                                out.strides[0],
                            )
                            if shape[1] - n > lanes:
                                _add_tile(name, vectors, as_bytes, out, places)
                            else:
                                _add_tile(name, 1, as_bytes, out, places)
                            upcoming += depth // UNROLL * LINE

    return Kernel(multiply)
