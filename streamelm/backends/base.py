"""The interface that methods compute through, and its implementation on NumPy and BLAS."""

from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from streamelm.backends.standardizer import Affine, Standardizer
from streamelm.matrices import Matrix, dense, row_times

STRIP_CELLS = 1 << 22  # a product is added to its sums in strips, to bound the temporary


# An array where the backend computes: NumPy's, or on a GPU CuPy's, which has no type stubs.
type DeviceArray = Any
type Projection = Callable[[Block], DeviceArray]


class BlockMoments(NamedTuple):
    """A standardised block's column moments; `low` and `high` are in the data's own units."""

    total: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray
    row_squares: np.ndarray


class Block:
    """Rows as they are stored, and how to standardise them."""

    def __init__(self, raw: DeviceArray, standardizer: Standardizer, backend: Backend) -> None:
        self.raw, self.standardizer, self.backend = raw, standardizer, backend

    @cached_property
    def values(self) -> DeviceArray:
        """The standardised rows."""
        dtype = self.backend.dtype
        shift, factor = self.standardizer.narrowest(np.result_type(self.raw.dtype, dtype))
        values = np.subtract(dense(self.raw), shift, dtype=shift.dtype, order="C")
        values *= factor
        return values.astype(dtype, copy=False)

    @cached_property
    def moments(self) -> BlockMoments:
        raw, values = dense(self.raw), self.values.astype(np.float64, copy=False)
        return BlockMoments(
            values.sum(0),
            np.einsum("ij,ij->j", values, values),
            raw.min(0).astype(np.float64),
            raw.max(0).astype(np.float64),
            np.einsum("ij,ij->i", values, values),
        )


def chosen_by_first_block(
    choose: Callable[[Block], Projection],
) -> Projection:
    """All blocks that one projection gets have the same standardizer, and the same kind of rows."""
    chosen: list[Projection] = []

    def project(block: Block) -> DeviceArray:
        if not chosen:
            chosen.append(choose(block))
        return chosen[0](block)

    return project


class Products:
    """Adds up leftᵀleft, leftᵀright and the column sums of left, in float64.

    Only the upper triangle of the Gram matrix has meaning.
    """

    # For the left and the right columns, the sums of `stats.products.Rounding`, if there is any.
    rounding: tuple[np.ndarray, np.ndarray] | None = None
    dithered_rows = 0

    def __init__(self, left_width: int, right_width: int, xp: ModuleType = np) -> None:
        self.gram = xp.zeros((left_width, left_width))
        self.cross = xp.zeros((left_width, right_width))
        self.left_sum = xp.zeros(left_width)

    def add(self, left: Block, right: Block | None = None) -> None:
        values = left.values
        strip = max(256, STRIP_CELLS // values.shape[1])
        self.left_sum += np.ones_like(values[:, 0]) @ values
        for start in range(0, values.shape[1], strip):
            columns = slice(start, start + strip)
            part = values[:, columns]
            self.gram[:start, columns] += values[:, :start].T @ part
            self.gram[columns, columns] += part.T @ part  # NumPy sees the symmetry
        if right is not None:
            for start in range(0, self.cross.shape[1], strip):
                columns = slice(start, start + strip)
                self.cross[:, columns] += values.T @ right.values[:, columns]

    def finish(self) -> None:
        """Make `gram`, `cross` and `left_sum` whole, after the last block."""


class SubsetProducts:
    """Adds up XᵀX within each row of `subsets`, as packed upper triangles."""

    def __init__(self, subsets: np.ndarray, width: int, backend: Backend) -> None:
        xp = backend.xp
        count, size = subsets.shape
        self.subsets = xp.asarray(subsets)
        self._upper = tuple(xp.asarray(index) for index in np.triu_indices(size))
        self.packed = xp.zeros((count, size * (size + 1) // 2))
        # One product of all columns is faster than gathering them, while it is small.
        self._is_narrow = width <= 2048 and width**2 <= 16 * count * size**2
        self._whole: Products | None = None

    def add(self, block: Block) -> None:
        if self._is_narrow:
            self._whole = self._whole or block.backend.gram(block.raw.shape[1], block.raw.dtype)
            self._whole.add(block)
            return
        by_column = block.values.T.copy()
        step = max(1, (1 << 18) // (self.subsets.shape[1] * by_column.shape[1]))
        for start in range(0, len(self.subsets), step):
            gathered = by_column[self.subsets[start : start + step]]
            products = gathered @ gathered.transpose(0, 2, 1)
            self.packed[start : start + step] += products[:, self._upper[0], self._upper[1]]

    def finish(self) -> DeviceArray:
        if self._whole:  # subsets are sorted, so their upper triangles lie in the whole's
            rows, columns = (self.subsets[:, index] for index in self._upper)
            self._whole.finish()
            self.packed += self._whole.gram[rows, columns]
            self._whole = None
        return self.packed


class Backend:
    """Block products for one task. What its objects return is valid until their next call."""

    xp: ModuleType = np  # the array library

    def __init__(self, dtype: DTypeLike, threads: int = 1) -> None:
        self.dtype, self.threads = np.dtype(dtype), threads

    def __enter__(self) -> None:
        """Entered by the thread that uses it."""

    def __exit__(self, *error: object) -> None:
        pass

    def put(self, array: Matrix) -> DeviceArray:
        """`array` in the working dtype, where the blocks live."""
        return array.astype(self.dtype, copy=False)

    def get(self, array: DeviceArray) -> np.ndarray:
        """The way back from `put`."""
        return array

    def block(self, raw: DeviceArray, standardizer: Standardizer) -> Block:
        return Block(raw, standardizer, self)

    def tanh_block(self, z: DeviceArray, standardizer: Standardizer) -> Block:
        """The block of tanh(z), which may overwrite z."""
        return self.block(np.tanh(z, out=z), standardizer)

    def projection(self, affine: Affine, *, may_round: bool = False) -> Projection:
        """Applies `affine`. With `may_round`, rows may first be rounded to 16 bits."""
        is_huge = np.prod(affine.weights.shape) > 4 * STRIP_CELLS  # or else BLAS beats SciPy
        weights = self.put(affine.weights if is_huge else dense(affine.weights))
        bias = self.put(affine.bias)
        folded: dict[Standardizer, tuple[float, DeviceArray]] = {}

        def project(block: Block) -> DeviceArray:
            raw, standardizer = block.raw, block.standardizer
            if raw.dtype == self.dtype and standardizer.is_near_zero and not hasattr(raw, "indptr"):
                if standardizer not in folded:  # standardising them needs no pass over the rows
                    shift = affine.gain * row_times(
                        standardizer.shift / standardizer.unit, affine.weights
                    )
                    folded[standardizer] = (
                        affine.gain / standardizer.unit[0],
                        self.put(affine.bias - shift),
                    )
                values, (gain, offset) = raw, folded[standardizer]
            else:
                values, gain, offset = block.values, affine.gain, bias
            z = values @ weights
            if gain != 1:
                z *= float(gain)
            z += offset
            return z

        return project

    def products(
        self, left_width: int, right_width: int = 0, *, may_round: bool = True
    ) -> Products:
        return Products(left_width, right_width, self.xp)

    def gram(self, width: int, dtype: np.dtype) -> Products:
        """For XᵀX alone, of rows that are stored in this dtype."""
        return self.products(width)

    def subset_products(self, subsets: np.ndarray, width: int) -> SubsetProducts:
        return SubsetProducts(subsets, width, self)

    def nonnegative_solver(
        self, gram: np.ndarray, sweeps: int, tolerance: float
    ) -> Callable[[DeviceArray], DeviceArray]:
        """Gives, for each row c of its argument, the a ≥ 0 that minimises a·gram·a − 2 a·c."""
        from streamelm.backends.kernels.nonnegative import NonnegativeSolver

        return NonnegativeSolver(gram, sweeps, tolerance)
