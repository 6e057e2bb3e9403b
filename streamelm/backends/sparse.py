"""Block products for CSR rows, which stay sparse: standardising corrects the results instead."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from streamelm.backends.base import (
    Block,
    BlockMoments,
    Products,
    Projection,
    SubsetProducts,
    chosen_by_first_block,
)
from streamelm.backends.buffers import Buffers, aligned_zeros
from streamelm.backends.compiled import CompiledBackend
from streamelm.backends.kernels import sparse as sparse_kernels
from streamelm.backends.standardizer import Affine, Standardizer
from streamelm.backends.threads import in_threads
from streamelm.matrices import Matrix, add_outer, row_times

SPARSE_WEIGHTS = 0.04  # below this density, skipping the zeros beats vector instructions
GRAM_DENSITY = 0.15  # below it, the pairs of a row's values are cheaper than a dense XᵀX
FAR_FROM_ZERO = 30  # units; beyond it, centring afterwards would cancel float32's digits


def _strips(width: int) -> tuple[int, int]:
    """The lanes that are held in registers at once, and `width` padded to a multiple of them."""
    count = -(-width // sparse_kernels.MOST_LANES)
    lanes = -(-width // count // 16) * 16
    return lanes, lanes * count


def _parts(matrix: Any, dtype: Any) -> list[np.ndarray]:
    """Read-only always, because numba would compile a second kernel for writeable arrays."""
    parts = [
        matrix.indptr.view(),
        matrix.indices.view(),
        matrix.data.astype(dtype, copy=False).view(),
    ]
    for part in parts:
        part.flags.writeable = False
    return parts


def times_row_gram(vectors: np.ndarray, by_column: Any, threads: int) -> np.ndarray:
    """vectors @ X Xᵀ in float64, where `by_column` is Xᵀ as CSR."""
    images, parts = np.empty(vectors.shape), _parts(by_column, float)

    def fill(share: tuple[int, int]) -> None:
        """A few vectors at a time, so that what is read out of order stays in the cache."""
        lanes = sparse_kernels.VECTOR
        for start in range(0, len(vectors), lanes)[share[0] :: share[1]]:
            strip = vectors[start : start + lanes]
            dense, out = aligned_zeros((2, vectors.shape[1], lanes), float)
            dense[:, : len(strip)] = strip.T
            sparse_kernels.add_row_gram_product(*parts, dense, out)
            images[start : start + lanes] = out.T[: len(strip)]

    in_threads(fill, threads)
    return images


def _dtype_for(block: Block) -> np.dtype:
    standardizer = block.standardizer
    is_narrow = standardizer.narrowest(np.float32)[0].dtype == np.float32
    is_near = is_narrow and (np.abs(standardizer.shift) <= FAR_FROM_ZERO * standardizer.unit).all()
    return block.backend.dtype if is_near else np.dtype(np.float64)


class Columns(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


class SparseBlock(Block):
    @cached_property
    def by_column(self) -> Columns:
        raw = self.raw
        columns = Columns(
            np.empty(raw.shape[1] + 1, np.int32),
            np.empty(raw.nnz, np.int32),
            np.empty(raw.nnz, raw.dtype),
        )
        sparse_kernels.transpose(*_parts(raw, raw.dtype), *columns)
        return columns

    @cached_property
    def moments(self) -> BlockMoments:
        moments, row_squares = (
            aligned_zeros((self.raw.shape[1], 8), float),
            np.zeros(self.raw.shape[0]),
        )
        parts = _parts(self.raw, self.raw.dtype)
        sparse_kernels.measure_columns(*parts, *self.standardizer.double, moments, row_squares)
        total, squares, low, high = moments[:, :4].T.copy()
        return BlockMoments(total, squares, low, high, row_squares)


class SparseProjection:
    """Every block given to one projection has the same standardizer."""

    def __init__(self, affine: Affine, block: Block) -> None:
        standardizer = block.standardizer
        weights = affine.weights
        self._dtype, self._result_dtype = _dtype_for(block), block.backend.dtype
        self._buffers = Buffers()
        self._bias = affine.bias - affine.gain * row_times(
            standardizer.shift / standardizer.unit, weights
        )
        is_uniform = (standardizer.unit == standardizer.unit[0]).all()
        self._gain = affine.gain / standardizer.unit[0] if is_uniform else affine.gain
        self._factor = None if is_uniform else (1 / standardizer.unit).astype(self._dtype)
        self._lanes, self._padded = _strips(weights.shape[1])
        if (
            scipy.sparse.issparse(weights)
            or np.count_nonzero(weights) < SPARSE_WEIGHTS * weights.size
        ):
            self._weights: Any = _parts(scipy.sparse.csr_array(weights), self._dtype)
        else:
            dtype = np.int8 if weights.dtype == np.int8 else self._dtype
            self._weights = aligned_zeros((len(weights), self._padded), dtype)
            self._weights[:, : weights.shape[1]] = weights

    def __call__(self, block: Block) -> np.ndarray:
        indptr, indices, data = _parts(block.raw, self._dtype)
        if self._factor is not None:
            data = data * self._factor[indices]
        z = self._buffers.get("z", (block.raw.shape[0], self._padded), self._dtype)
        z[:] = 0
        if isinstance(self._weights, list):
            sparse_kernels.sparse_times_sparse(indptr, indices, data, *self._weights, z)
        else:
            sparse_kernels.sparse_times_dense(self._lanes)(indptr, indices, data, self._weights, z)
        z = z[:, : len(self._bias)]
        z *= self._dtype.type(self._gain)
        z += self._bias.astype(self._dtype)
        return z.astype(self._result_dtype, copy=False)


class _RawGram:
    """XᵀX from the pairs of each row's values, which is standardised at the end."""

    def __init__(self, standardizer: Standardizer) -> None:
        self._standardizer, width = standardizer, len(standardizer.shift)
        self._gram, self._total = np.zeros((width, width)), np.zeros(width)
        self._n_rows = 0

    @staticmethod
    def suits(block: SparseBlock) -> bool:
        shift, unit = block.standardizer.shift, block.standardizer.unit
        is_in_range = block.standardizer.narrowest(np.float32)[0].dtype == np.float32
        is_near = is_in_range and bool((np.abs(shift) <= FAR_FROM_ZERO * unit).all())
        return is_near and block.raw.nnz < GRAM_DENSITY * np.prod(block.raw.shape)

    def add(self, block: SparseBlock) -> None:
        columns, parts = block.by_column, _parts(block.raw, block.raw.dtype)
        sparse_kernels.add_gram(*parts, columns.indptr, columns.indices, self._gram)
        self._total += block.moments.total
        self._n_rows += block.raw.shape[0]

    def add_to(self, products: Products) -> None:
        """Only the upper triangle has meaning."""
        unit = self._standardizer.unit
        shift = self._standardizer.shift / unit
        self._gram /= unit
        self._gram /= unit[:, None]
        add_outer(self._gram, -shift, self._total + self._n_rows * shift)
        add_outer(self._gram, -self._total, shift)
        products.gram += self._gram
        products.left_sum += self._total


class SparseProducts(Products):
    def __init__(self, left_width: int, right_width: int) -> None:
        super().__init__(left_width, right_width)  # the pages of an unused cross cost nothing
        self._lanes, self._padded = _strips(left_width)
        self._exact_sum = np.zeros(left_width)
        self._by_column: np.ndarray | None = None
        self._buffers = Buffers()
        self._raw_gram: _RawGram | None = None

    def add(self, left: Block, right: Block | None = None) -> None:
        if right is None and isinstance(left, SparseBlock) and _RawGram.suits(left):
            self._raw_gram = self._raw_gram or _RawGram(left.standardizer)
            return self._raw_gram.add(left)
        if not isinstance(right, SparseBlock):
            return super().add(left, right)
        super().add(left)
        if self._by_column is None:
            self._by_column = aligned_zeros((self.cross.shape[1], self._padded), np.float64)
            self._frame, self._dtype = right.standardizer, _dtype_for(right)
        rows, width = left.values.shape
        self._exact_sum += left.values.sum(0, dtype=np.float64)  # a large shift multiplies it
        padded = self._buffers.get("left", (rows, self._padded), left.values.dtype)
        padded[:, :width] = left.values
        add_product = sparse_kernels.sparse_times_dense(self._lanes)
        return add_product(*_parts(right.by_column, self._dtype), padded, self._by_column)

    def finish(self) -> None:
        if self._raw_gram:
            self._raw_gram.add_to(self)
            self._raw_gram = None
        if self._by_column is not None:
            self.left_sum = self._exact_sum
            width = len(self.left_sum)
            add_outer(
                self._by_column,
                -self._frame.shift,
                np.pad(self.left_sum, (0, self._padded - width)),
            )
            self._by_column /= self._frame.unit[:, None]
            self.cross = self._by_column[:, :width].T
            self._by_column = None


class SparseSubsetProducts(SubsetProducts):
    def __init__(self, subsets: np.ndarray, width: int, backend: CompiledBackend) -> None:
        super().__init__(subsets, width, backend)
        places = subsets.ravel(), np.arange(subsets.size)
        self._slots = scipy.sparse.csr_array((np.ones(subsets.size), places), (width, subsets.size))

    def add(self, block: Block) -> None:
        if not isinstance(block, SparseBlock) or block.standardizer.shift.any():
            return super().add(block)
        rows = block.raw.astype(float)
        rows.data /= block.standardizer.unit[rows.indices]
        spread = rows @ self._slots
        spread.sort_indices()
        size = self.subsets.shape[1]
        return sparse_kernels.add_subset_pairs(*_parts(spread, float), size, self.packed)


class SparseBackend(CompiledBackend):
    def block(self, raw: Matrix, standardizer: Standardizer) -> Block:
        return (
            SparseBlock(raw, standardizer, self)
            if scipy.sparse.issparse(raw)
            else super().block(raw, standardizer)
        )

    def projection(self, affine: Affine, *, may_round: bool = False) -> Projection:
        def choose(block: Block) -> Projection:
            if isinstance(block, SparseBlock):
                return SparseProjection(affine, block)
            return CompiledBackend.projection(self, affine)

        return chosen_by_first_block(choose)

    def products(
        self, left_width: int, right_width: int = 0, *, may_round: bool = True
    ) -> Products:
        return SparseProducts(left_width, right_width)

    def subset_products(self, subsets: np.ndarray, width: int) -> SubsetProducts:
        return SparseSubsetProducts(subsets, width, self)
