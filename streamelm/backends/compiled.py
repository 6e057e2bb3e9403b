"""BLAS products, with the element-wise work on blocks done by numba kernels."""

from functools import cached_property

import numpy as np

from streamelm.backends.base import Backend, Block, BlockMoments
from streamelm.backends.kernels import packing
from streamelm.backends.standardizer import Standardizer


def contiguous(raw: np.ndarray) -> np.ndarray:
    """The rows as the kernels take them: contiguous, perhaps with padding on the right."""
    if raw.dtype == np.float16:  # NumPy's own conversion is several times slower
        bits = raw.view(np.uint16).ravel()
        raw = np.empty(raw.shape, np.float32)
        packing.widen_halves(bits, raw.ravel())
    # Always read-only, because numba would compile a second kernel for writeable rows.
    if raw.flags.c_contiguous:
        raw = raw.view()
        raw.flags.writeable = False
        return raw
    rows, width = raw.shape
    row_stride, stride = raw.strides
    if stride != raw.itemsize or row_stride < stride * width or row_stride % stride:
        raw = np.ascontiguousarray(raw)
        row_stride, stride = raw.itemsize * width, raw.itemsize
    shape, strides = (rows, row_stride // stride), (row_stride, stride)
    return np.lib.stride_tricks.as_strided(raw, shape, strides, writeable=False)


class CompiledBlock(Block):
    @cached_property
    def contiguous(self) -> np.ndarray:
        return contiguous(self.raw)

    @cached_property
    def values(self) -> np.ndarray:
        values = np.empty(self.raw.shape, self.backend.dtype)
        terms = self.standardizer.narrowest(np.result_type(self.raw.dtype, values.dtype))
        packing.standardize(self.contiguous, *terms, values)
        return values

    @cached_property
    def moments(self) -> BlockMoments:
        raw = self.contiguous
        rows, width = self.raw.shape
        total, squares, row_squares = np.zeros(width), np.zeros(width), np.empty(rows)
        low, high = raw[0, :width].copy(), raw[0, :width].copy()
        packing.measure(raw, *self.standardizer.double, total, squares, low, high, row_squares)
        return BlockMoments(total, squares, low.astype(float), high.astype(float), row_squares)


class CompiledBackend(Backend):
    def block(self, raw: np.ndarray, standardizer: Standardizer) -> Block:
        return CompiledBlock(raw, standardizer, self)
