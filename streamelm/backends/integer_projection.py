"""A block times weights, on the integer kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamelm.backends.base import Block
from streamelm.backends.buffers import aligned_zeros
from streamelm.backends.kernels import packing
from streamelm.backends.packed_weights import DenseWeights, PackedWeights, fastest_for_ternary
from streamelm.backends.standardizer import Affine
from streamelm.backends.tiled import Multiplier, padded, round_up
from streamelm.matrices import row_times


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
        self, affine: Affine, block: Block, multiply: Multiplier, *, as_bytes: bool
    ) -> None:
        self._as_bytes, self._result = as_bytes, np.empty((0, 0))
        weights, gain, bias = np.asarray(affine.weights), affine.gain, affine.bias
        self._flip = 128 if block.raw.dtype == np.int8 else 0
        if as_bytes:  # the standardizer folds into the gain and the bias
            gain = gain / block.standardizer.unit[0]
            bias = bias - gain * row_times(block.standardizer.shift + self._flip, weights)
        size = 1 if as_bytes else 2
        self._pieces: list[PackedWeights]
        if weights.dtype == np.int8:
            self._bias = padded(bias, np.float32)
            kind = fastest_for_ternary(weights, multiply.tile)
            self._pieces = [
                kind(weights, np.full(len(self._bias), gain, np.float32), size, multiply)
            ]
        else:
            self._bias = padded(bias)  # in float64, since the pieces' sums cancel against it
            self._pieces = [
                DenseWeights(piece, padded(gain * step), size, multiply)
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
