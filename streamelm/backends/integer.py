"""Block products on the integer kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streamelm.backends.base import Block, Products, Projection, chosen_by_first_block
from streamelm.backends.buffers import Buffers, aligned_zeros
from streamelm.backends.compiled import CompiledBackend
from streamelm.backends.kernels import packing
from streamelm.backends.kernels.tiles import DEPTH, PANEL, TILES, UNROLL, multiplier
from streamelm.backends.standardizer import Affine, Standardizer
from streamelm.backends.threads import in_threads
from streamelm.matrices import row_times

# Two columns no longer than this have a dot product below 2³¹ (Cauchy–Schwarz), even after rounding
# has lengthened each by up to ½√1024.
LONGEST_COLUMN = 46_300
LARGEST_VALUE = 32_760


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _padded(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    result = np.zeros(_round_up(len(values), PANEL), dtype)
    result[: len(values)] = values
    return result


class IntegerBackend(CompiledBackend):
    def __init__(self, tile_name: str, threads: int = 1, block_rows: int = 1) -> None:
        super().__init__(np.float32, threads)
        self.block_rows = block_rows
        self.tile_name, self.tile = tile_name, TILES[tile_name]

    def multiply(self, *operands: Any, as_bytes: bool = False, upper: bool = False) -> None:
        kernel = multiplier(self.tile_name, as_bytes)
        in_threads(lambda share: kernel(*operands, upper, share), self.threads)

    def projection(self, affine: Affine, *, may_round: bool = False) -> Projection:
        def choose(block: Block) -> Projection:
            unit, weights = block.standardizer.unit, affine.weights
            is_ternary = weights.dtype == np.int8
            is_bytes = block.raw.dtype.itemsize == 1 and bool((unit == unit[0]).all())
            if not isinstance(weights, np.ndarray) or len(affine.bias) <= 8:
                wins = False
            elif is_ternary:
                wins = is_bytes or may_round
            else:  # pieces of float weights must fill the tiles, and stay in the cache
                wins = is_bytes and self.tile.has_vnni and 1 << 14 < weights.size < 1 << 25
            if wins:
                return IntegerProjection(affine, block, self, is_bytes)
            return CompiledBackend.projection(self, affine)

        return chosen_by_first_block(choose)

    def products(
        self, left_width: int, right_width: int = 0, *, may_round: bool = True
    ) -> Products:
        if may_round and self.block_rows <= 2 * DEPTH:  # longer blocks are narrow, where BLAS wins
            return IntegerProducts(left_width, right_width, self)
        return super().products(left_width, right_width)


def _byte_pieces(weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Three int8 matrices and their columns' steps, which add up to `weights` as well as float32."""
    step = np.maximum(np.abs(weights).max(0), np.finfo(float).tiny * 1e6) / 127.0
    rest = weights / step
    for _ in range(3):
        piece = np.rint(rest)
        yield piece.astype(np.int8), step
        rest -= piece
        rest *= 254
        step = step / 254


class IntegerProjection:
    """Bytes go in as they are, against any weights. Other rows are rounded, against ternary ones."""

    def __init__(
        self, affine: Affine, block: Block, backend: IntegerBackend, as_bytes: bool
    ) -> None:
        self._backend, self._as_bytes, self._buffers = backend, as_bytes, Buffers()
        weights, gain, bias, standardizer = (
            affine.weights,
            affine.gain,
            affine.bias,
            block.standardizer,
        )
        self._offset = 128 if block.raw.dtype == np.int8 else 0
        if as_bytes:  # the standardizer folds into the gain and the bias
            gain = gain / standardizer.unit[0]
            bias = bias - gain * row_times(standardizer.shift + self._offset, weights)
        is_ternary = weights.dtype == np.int8
        real = np.float32 if is_ternary else np.float64  # the pieces' sums cancel against the bias
        pieces = (
            [(weights, np.ones(len(bias)))]
            if is_ternary
            else _byte_pieces(weights.astype(float, order="C"))
        )
        self._width, self._bias = len(bias), _padded(bias, real)
        self._pieces = [(self._panels(piece), _padded(gain * step, real)) for piece, step in pieces]

    def _panels(self, weights: np.ndarray) -> np.ndarray:
        part = np.dtype(np.int8 if self._as_bytes else np.int16)
        per_word = 4 // part.itemsize
        depth = _round_up(-(-len(weights) // per_word), UNROLL)
        panels = aligned_zeros((len(self._bias) // PANEL, depth, PANEL, per_word), part)
        packing.interleave(np.ascontiguousarray(weights), panels)
        return panels.view(np.int32)[..., 0]

    def __call__(self, block: Any) -> np.ndarray:
        rows, width = block.raw.shape
        depth = self._pieces[0][0].shape[1]
        real = self._bias.dtype
        height = self._backend.tile.height
        padded_rows = _round_up(rows, height)
        words = self._buffers.get("words", (padded_rows, depth), np.int32)
        steps = np.ones(padded_rows, real)
        if self._as_bytes:
            target = words.view(np.uint8)[:rows, :width]
            target[:] = block.raw.view(np.uint8)
            if self._offset:
                target += np.uint8(self._offset)
        else:
            terms = block.standardizer.narrowest(block.raw.dtype)
            packing.round_rows(block.contiguous, *terms, words.view(np.int16), steps)
        z = self._buffers.get("z", (padded_rows, len(self._bias)), real)
        z[:] = self._bias
        left = words.reshape(-1, height, depth).transpose(0, 2, 1)
        for panels, gains in self._pieces:
            self._backend.multiply(
                left, steps, panels, gains, z, (rows, self._width), as_bytes=self._as_bytes
            )
        return z[:rows, : self._width].astype(np.float32, copy=False)


class IntegerProducts(Products):
    """Rounds each column of a block to int16, multiplies exactly, and adds up in float64.

    All sums see the same rounded left block, so they are an exact least-squares problem.
    """

    def __init__(self, left_width: int, right_width: int, backend: IntegerBackend) -> None:
        self._backend, self._buffers = backend, Buffers()
        left, right = _round_up(left_width, PANEL), _round_up(right_width, PANEL)
        self._padded_gram = aligned_zeros((left, left), np.float64)
        self._padded_cross = aligned_zeros((left, right), np.float64)
        self.gram = self._padded_gram[:left_width, :left_width]
        self.cross = self._padded_cross[:left_width, :right_width]
        self.left_sum = np.zeros(left_width)
        self._byte_rows = 0

    def _rounded(self, name: str, block: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The block's panels, what 1 stands for in each column, and the rounded columns' sums."""
        rows, width = block.raw.shape
        moments, standardizer = block.moments, block.standardizer
        assert rows <= 2 * DEPTH, "one tile must span the block"
        peak = (
            np.maximum(moments.high - standardizer.shift, standardizer.shift - moments.low)
            / standardizer.unit
        )
        step = np.maximum(np.sqrt(moments.squares) / LONGEST_COLUMN, peak / LARGEST_VALUE)
        shift, _ = standardizer.narrowest(block.raw.dtype)
        smallest = float(np.finfo(shift.dtype).tiny)  # keeps the factor finite
        factor = (1 / np.maximum(step * standardizer.unit, smallest)).astype(shift.dtype)
        shape = (-(-width // PANEL), _round_up(-(-rows // 2), UNROLL), PANEL)
        panels, totals = self._buffers.get(name, shape, np.int32), np.zeros(width, np.int32)
        packing.round_columns(block.contiguous, shift, factor, panels, totals)
        step = 1 / factor.astype(np.float64) / standardizer.unit
        return panels, _padded(step, np.float64), totals * step

    def _as_left(self, panels: np.ndarray) -> np.ndarray:
        """The same words in panels one tile high, so that a tile reads whole cache lines."""
        height = self._backend.tile.height
        count, depth, _ = panels.shape
        narrow = self._buffers.get("narrow", (count, PANEL // height, depth, height), np.int32)
        run = f"V{4 * height}"
        narrow.view(run)[..., 0] = panels.view(run).transpose(0, 2, 1)
        return narrow.reshape(-1, depth, height)

    def _add_bytes(self, block: Any) -> None:
        """Exactly, as unsigned u times signed u − 128. `finish` standardises the result."""
        rows, width = block.raw.shape
        offset = 128 if block.raw.dtype == np.int8 else 0
        shape = (-(-width // PANEL), _round_up(-(-rows // 4), UNROLL), PANEL)
        panels, ones = self._buffers.get("left", shape, np.int32), np.ones(shape[0] * PANEL)
        packing.pack_bytes(block.contiguous.view(np.uint8), width, offset, panels.view(np.uint32))
        narrow = self._as_left(panels)
        panels ^= np.int32(-0x7F7F7F80)  # 0x80 in every byte; a row of padding is 0 on the left
        operands = narrow, ones, panels, ones, self._padded_gram, self.gram.shape
        self._backend.multiply(*operands, as_bytes=True, upper=True)
        self.left_sum += block.moments.total
        self._byte_rows += rows
        self._byte_standardizer = Standardizer(
            block.standardizer.shift + offset, block.standardizer.unit
        )

    def finish(self) -> None:
        if rows := self._byte_rows:
            shift, unit = self._byte_standardizer.shift, self._byte_standardizer.unit
            self._byte_rows = 0
            centred = self.left_sum * unit
            total = np.rint(centred + rows * shift)
            for start in range(0, len(shift), PANEL):  # in strips, to bound the temporaries
                own = slice(start, start + PANEL)
                strip = self.gram[own, start:]
                strip += np.outer(total[own], 128 - shift[start:]) - np.outer(
                    shift[own], centred[start:]
                )
                strip /= np.outer(unit[own], unit[start:])

    def add(self, left: Block, right: Block | None = None) -> None:
        multiply = self._backend.multiply
        if right is None and left.raw.dtype.itemsize == 1 and self._backend.tile.has_vnni:
            return self._add_bytes(left)
        panels, steps, totals = self._rounded("left", left)
        self.left_sum += totals
        narrow = self._as_left(panels)
        multiply(narrow, steps, panels, steps, self._padded_gram, self.gram.shape, upper=True)
        if right is not None:
            panels, right_steps, _ = self._rounded("right", right)
            multiply(narrow, steps, panels, right_steps, self._padded_cross, self.cross.shape)
        return None
