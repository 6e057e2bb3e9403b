"""Block products in 8 bits: exact for bytes, and for other rows with a record of their rounding."""

from functools import cached_property
from typing import Any

import numpy as np

from streamelm.backends.base import Backend, Block
from streamelm.backends.compiled import CompiledBlock, contiguous
from streamelm.backends.kernels import bytes as kernels
from streamelm.backends.kernels.bytes import ERROR_SQUARES, N_TERMS, OFFSET, STEP, TOTAL
from streamelm.backends.standardizer import Standardizer
from streamelm.backends.tiled import Multiplier, TiledProducts, panels_shape

STRIP_ROWS = 256  # of the sums, which bounds the temporaries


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


class ByteProducts(TiledProducts):
    """Each column of a block gets 256 levels between its own extremes, and keeps its exact mean.

    The tiles multiply the bytes alone. What the offsets add is two outer products for each block,
    and those of many blocks are made as one matrix product.
    """

    def __init__(self, left_width: int, right_width: int, multiply: Multiplier) -> None:
        super().__init__(left_width, right_width, multiply)
        self._errors = np.zeros((3, left_width)), np.zeros((3, right_width))
        waiting = min(max(8, left_width // 32), 64)  # blocks, whose terms are small beside the sums
        self._left_terms, self._right_terms = (
            np.zeros((waiting, N_TERMS, width)) for width in self._padded_cross.shape
        )
        self._waiting_rows: list[int] = []

    def _packed(self, name: str, block: Any, terms: np.ndarray) -> np.ndarray:
        """The block's panels. `terms` gets what they stand for."""
        z, scaling = getattr(block, "pending", None), block.standardizer.double
        rows, width = (block.raw if z is None else z).shape
        panels = self._buffers.get(name, panels_shape(rows, width, 4), np.int32)
        if z is not None:
            low, high = self._buffers.get("extremes", (2, width), np.float32)
            kernels.byte_rounder(True)(contiguous(z), low, high, *scaling, panels, terms)
            self.dithered_rows += rows
        elif block.raw.dtype.itemsize == 1:
            raw, flip = block.contiguous.view(np.uint8), 0 if block.raw.dtype == np.int8 else 128
            kernels.pack_bytes(raw, *scaling, block.moments.total, flip, panels, terms)
        else:
            real = block.standardizer.narrowest(block.raw.dtype)[0].dtype
            low, high = block.moments.low.astype(real), block.moments.high.astype(real)
            kernels.byte_rounder(False)(block.contiguous, low, high, *scaling, panels, terms)
        if name == "left":
            self._waiting_rows.append(rows)
        return panels

    def add(self, left: Block, right: Block | None = None) -> None:
        own, other = (
            terms[len(self._waiting_rows)] for terms in (self._left_terms, self._right_terms)
        )
        panels = self._packed("left", left, own)
        # The left operand must be unsigned. Its rows of padding meet zeros on the right.
        narrow = self._as_left(panels, kernels.SIGN_BITS), own[STEP]
        out = self._padded_gram, self.gram.shape
        self._multiply(*narrow, panels, own[STEP], *out, as_bytes=True, upper=True)
        if right is not None:
            panels, out = (
                self._packed("right", right, other),
                (self._padded_cross, self.cross.shape),
            )
            self._multiply(*narrow, panels, other[STEP], *out, as_bytes=True)
        if len(self._waiting_rows) == len(self._left_terms):
            self._add_offsets()

    def _add_offsets(self) -> None:
        rows, (left_width, right_width) = np.array(self._waiting_rows), self.cross.shape
        own = self._left_terms[: len(rows), :, :left_width].swapaxes(0, 1)
        other = self._right_terms[: len(rows), :, :right_width].swapaxes(0, 1)
        offsets = own[OFFSET] - 128 * own[STEP]  # of the unsigned bytes
        left = np.vstack([own[TOTAL] - rows[:, None] * offsets, offsets]).T
        for_gram, for_cross = (np.vstack([side[OFFSET], side[TOTAL]]) for side in (own, other))
        for start in range(0, left_width, STRIP_ROWS):
            strip = slice(start, start + STRIP_ROWS)
            self.gram[strip, start:] += left[strip] @ for_gram[:, start:]
            self.cross[strip] += left[strip] @ for_cross
        self.left_sum += own[TOTAL].sum(0)
        for errors, side in zip(self._errors, (own, other), strict=True):
            errors += side[ERROR_SQUARES:].sum(1)
        self._waiting_rows.clear()

    def finish(self) -> None:
        """The rounding has added its own squares to the diagonal, which would not average out."""
        if self.rounding is None:
            self._add_offsets()
            self.gram[np.diag_indices(len(self.gram))] -= self._errors[0][0]
            self.rounding = self._errors
