"""Block products in 8 bits: exact for bytes, and for other rows with a record of their rounding."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamelm.backends.base import Backend, Block
from streamelm.backends.compiled import CompiledBlock, contiguous
from streamelm.backends.kernels import packing
from streamelm.backends.standardizer import Standardizer
from streamelm.backends.tiled import Multiplier, TiledProducts, padded, panels_shape

SIGN_BITS = -0x7F7F7F80  # 0x80 in every byte of a word
WAITING_BLOCKS = 128  # whose offsets are added to the sums at once
STRIP_ROWS = 128  # of the sums, which bounds the temporaries


class TanhBlock(CompiledBlock):
    """tanh(z). Unless its values are asked for, the kernel that rounds them computes them."""

    def __init__(self, z: np.ndarray, standardizer: Standardizer, backend: Backend) -> None:
        self.standardizer, self.backend = standardizer, backend
        self.pending: np.ndarray | None = z

    @cached_property
    def raw(self) -> np.ndarray:
        z, self.pending = self.pending, None
        assert z is not None
        return np.tanh(z, out=z)


class _Bytes(NamedTuple):
    """A standardised block, as `step` × the signed bytes in `panels` + `offset`."""

    panels: np.ndarray
    step: np.ndarray
    offset: np.ndarray
    total: np.ndarray  # of each column
    errors: np.ndarray | float  # each column's sum of squared errors


class ByteProducts(TiledProducts):
    """Each column of a block gets 256 levels between its own extremes, and keeps its exact mean.

    The tiles multiply the bytes alone. What the offsets add is two outer products for each block,
    and those of many blocks are made as one matrix product.
    """

    def __init__(self, left_width: int, right_width: int, multiply: Multiplier) -> None:
        super().__init__(left_width, right_width, multiply)
        self._errors = np.zeros(left_width), np.zeros(right_width)
        self._outer_left: list[np.ndarray] = []
        self._outer_gram: list[np.ndarray] = []
        self._outer_cross: list[np.ndarray] = []

    def _exact(self, name: str, block: Any) -> _Bytes:
        (rows, width), (shift, factor) = block.raw.shape, block.standardizer.double
        flip = 0 if block.raw.dtype == np.int8 else 128
        panels = self._buffers.get(name, panels_shape(rows, width, 4), np.int32)
        packing.pack_bytes(block.contiguous.view(np.uint8), width, flip, panels)
        return _Bytes(panels, factor, (flip - shift) * factor, block.moments.total, 0.0)

    def _rounded(self, name: str, block: Any) -> _Bytes:
        z, (shift, unit) = getattr(block, "pending", None), block.standardizer.double
        width = len(shift)
        if z is not None:
            raw, low, high = contiguous(z), z[0].copy(), z[0].copy()
            packing.extremes(raw, low, high)
            low, high = np.tanh(low), np.tanh(high)
        elif block.raw.dtype.itemsize == 1:
            return self._exact(name, block)
        else:
            raw, real = block.contiguous, block.standardizer.narrowest(block.raw.dtype)[0].dtype
            low, high = block.moments.low.astype(real), block.moments.high.astype(real)
        factor = 255 / np.maximum(high - low, 256 * np.finfo(low.dtype).tiny)
        factor[high == low] = 0  # the rounded tanh of a constant need not be NumPy's
        panels = self._buffers.get(name, panels_shape(len(raw), width, 4), np.int32)
        totals, errors = np.zeros(width, np.int32), np.zeros((2, width), np.float32)
        packing.byte_rounder(z is not None)(raw, low, factor, panels, totals, errors)
        step = np.divide(unit, factor, out=np.zeros(width), where=factor > 0)
        lost = errors[0] / len(raw)
        offset = (low - shift) * unit + step * (128 + lost.astype(float))
        squares = (errors[1] - errors[0] * lost) * step**2
        return _Bytes(panels, step, offset, step * totals + len(raw) * offset, squares)

    def add(self, left: Block, right: Block | None = None) -> None:
        own = self._rounded("left", left)
        pending = getattr(left, "pending", None)
        rows = len(left.raw if pending is None else pending)
        self.left_sum += own.total
        self._errors[0][:] += own.errors
        # The left operand must be unsigned. Its rows of padding meet zeros on the right.
        narrow = self._as_left(own.panels, SIGN_BITS), padded(own.step)
        offset = own.offset - 128 * own.step
        self._outer_left += [own.total - rows * offset, offset]
        self._outer_gram += [own.offset, own.total]
        out = self._padded_gram, self.gram.shape
        self._multiply(*narrow, own.panels, narrow[1], *out, as_bytes=True, upper=True)
        if right is not None:
            other = self._rounded("right", right)
            self._errors[1][:] += other.errors
            self._outer_cross += [other.offset, other.total]
            out = self._padded_cross, self.cross.shape
            self._multiply(*narrow, other.panels, padded(other.step), *out, as_bytes=True)
        if len(self._outer_left) >= 2 * WAITING_BLOCKS:
            self._add_offsets()

    def _add_offsets(self) -> None:
        waiting = self._outer_left, self._outer_gram, self._outer_cross
        left, for_gram, for_cross = map(np.array, waiting)
        for start in range(0, len(self.gram) if len(left) else 0, STRIP_ROWS):
            own = slice(start, start + STRIP_ROWS)
            self.gram[own, start:] += left[:, own].T @ for_gram[:, start:]
            if len(for_cross):
                self.cross[own] += left[:, own].T @ for_cross
        for terms in waiting:
            terms.clear()

    def finish(self) -> None:
        """The rounding has added its own squares to the diagonal, which would not average out."""
        self._add_offsets()
        if self.rounding is None:
            self.gram[np.diag_indices(len(self.gram))] -= self._errors[0]
            self.rounding = self._errors
