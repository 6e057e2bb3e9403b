"""A block times weights, on the integer kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamelm.backends.base import Block
from streamelm.backends.buffers import aligned_zeros
from streamelm.backends.kernels import gathering, packing
from streamelm.backends.standardizer import Affine
from streamelm.backends.threads import in_threads
from streamelm.backends.tiled import Multiplier, padded, panels_shape, round_up
from streamelm.matrices import row_times

GATHERED_DENSITY = 0.5  # of ternary weights; above it, the dense tile is faster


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


class _DenseWeights:
    """For the tile kernel. `size` is the bytes of a row's value."""

    def __init__(self, weights: np.ndarray, gains: np.ndarray, size: int, multiply: Multiplier):
        self.height, self._multiply, self._as_bytes = multiply.tile.height, multiply, size == 1
        self._gains, self._width = gains, weights.shape[1]
        per_word = 4 // size
        shape = panels_shape(len(weights), self._width, per_word)
        panels = aligned_zeros((*shape, per_word), f"i{size}")
        packing.interleave(np.ascontiguousarray(weights), panels)
        self._panels = panels.view(np.int32)[..., 0]

    def apply(
        self, words: np.ndarray, steps: np.ndarray, before: np.ndarray, z: np.ndarray
    ) -> None:
        """z = before + the products."""
        if before is not z:
            z[:] = before
        left = words.reshape(-1, self.height, words.shape[1]).transpose(0, 2, 1)
        operands = left, steps, self._panels, self._gains, z, (len(z), self._width)
        self._multiply(*operands, as_bytes=self._as_bytes)


class _GatheredWeights:
    """Ternary ones, for the kernel that skips their zeros."""

    height = gathering.HEIGHT

    def __init__(self, weights: np.ndarray, gains: np.ndarray, size: int, multiply: Multiplier):
        self._gains, self._threads, self._kernel = (
            gains,
            multiply.threads,
            gathering.gatherer(size == 1),
        )
        row_bytes, groups = size * len(weights), -(-weights.shape[1] // gathering.GROUP)
        strips = -(-row_bytes // gathering.STRIP_BYTES)
        most = groups * (row_bytes // (4 * gathering.STEPS) + strips)  # unused pages cost nothing
        self._firsts, self._offsets = (
            np.zeros((strips, groups + 1), np.int64),
            np.zeros(most, np.int64),
        )
        self._tables = aligned_zeros((most, gathering.STEPS, 2, gathering.WINDOW), np.int8)
        schedule = self._firsts, self._offsets, self._tables
        gathering.schedule(np.ascontiguousarray(weights), size, *schedule)

    def apply(
        self, words: np.ndarray, steps: np.ndarray, before: np.ndarray, z: np.ndarray
    ) -> None:
        """z = before + the products."""

        def add(share: tuple[int, int]) -> None:
            for strip, firsts in enumerate(self._firsts):
                schedule = firsts, self._offsets, self._tables
                self._kernel(words, steps, *schedule, self._gains, z if strip else before, z, share)

        in_threads(add, self._threads)


class IntegerProjection:
    """Bytes go in as they are, against any weights. Other rows are rounded, against ternary ones."""

    def __init__(
        self, affine: Affine, block: Block, multiply: Multiplier, *, as_bytes: bool
    ) -> None:
        self._as_bytes, self._result = as_bytes, np.empty((0, 0))
        weights, gain, bias = np.asarray(affine.weights), affine.gain, affine.bias
        self._flip = 128 if block.raw.dtype == np.int8 else 0
        if as_bytes:  # the standardizer folds into the gain and the bias
            gain = gain / block.standardizer.unit[0]
            bias = bias - gain * row_times(block.standardizer.shift + self._flip, weights)
        size = 1 if as_bytes else 2
        self._pieces: list[_DenseWeights | _GatheredWeights]
        if weights.dtype == np.int8:
            self._bias = padded(bias, np.float32)
            is_sparse = np.count_nonzero(weights) < GATHERED_DENSITY * weights.size
            kind = _GatheredWeights if is_sparse and multiply.tile.gathers else _DenseWeights
            self._pieces = [
                kind(weights, np.full(len(self._bias), gain, np.float32), size, multiply)
            ]
        else:
            self._bias = padded(bias)  # in float64, since the pieces' sums cancel against it
            self._pieces = [
                _DenseWeights(piece, padded(gain * step), size, multiply)
                for piece, step in _byte_pieces(weights.astype(float, order="C"))
            ]
        self._width = len(bias)
        # Whole cache lines, and one more, which a window may reach into.
        self._row_words = round_up(size * len(weights), 64) // 4 + 16

    def _make_buffers(self, rows: int) -> None:
        """They serve until a block has another count of rows."""
        padded_rows, real = round_up(rows, self._pieces[0].height), self._bias.dtype
        self._words = aligned_zeros((padded_rows, self._row_words), np.int32)
        self._steps = np.ones(padded_rows, real)
        self._z = aligned_zeros((padded_rows, len(self._bias)), real)
        self._biases = np.broadcast_to(self._bias, self._z.shape)
        self._result = self._z[:rows, : self._width]

    def __call__(self, block: Any) -> np.ndarray:
        if len(block.raw) != len(self._result):
            self._make_buffers(len(block.raw))
        if self._as_bytes:
            raw = block.contiguous.view(np.uint8)
            packing.copy_bytes(raw, block.raw.shape[1], self._flip, self._words.view(np.uint8))
        else:
            terms = block.standardizer.narrowest(block.raw.dtype)
            packing.round_rows(block.contiguous, *terms, self._words.view(np.int16), self._steps)
        for i, piece in enumerate(self._pieces):
            piece.apply(self._words, self._steps, self._z if i else self._biases, self._z)
        return self._result.astype(np.float32, copy=False)
