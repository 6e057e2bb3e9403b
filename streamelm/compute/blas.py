"""The interface that methods compute through, and its implementation on NumPy and BLAS."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamelm.compute.frame import Affine, Frame, row_times

STRIP_CELLS = 1 << 22  # a product is added to its sums in strips, to bound the temporary


def dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


class BlockMoments(NamedTuple):
    """A block's column moments in its frame; `low` and `high` are in the data's own units."""

    total: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray
    row_squares: np.ndarray


class Block:
    """Rows as they are stored, with the frame to use them in."""

    def __init__(self, raw: Any, frame: Frame, arithmetic: "Arithmetic") -> None:
        self.raw, self.frame, self.arithmetic = raw, frame, arithmetic

    @cached_property
    def values(self) -> Any:
        """The rows in the frame."""
        dtype = self.arithmetic.dtype
        shift, factor = self.frame.narrowest(np.result_type(self.raw.dtype, dtype))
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
    choose: Callable[[Block], Callable[[Block], Any]],
) -> Callable[[Block], Any]:
    """All blocks that one projection gets have the same frame, and the same kind of rows."""
    chosen: list[Callable[[Block], Any]] = []

    def project(block: Block) -> Any:
        if not chosen:
            chosen.append(choose(block))
        return chosen[0](block)

    return project


class Products:
    """Adds up leftᵀleft, leftᵀright and the column sums of left, in float64.

    Only the upper triangle of the Gram matrix has meaning.
    """

    def __init__(self, left_width: int, right_width: int, xp: Any = np) -> None:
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

    def sums(self) -> dict[str, np.ndarray]:
        return {"gram": self.gram, "cross": self.cross, "left_sum": self.left_sum}


class SubsetProducts:
    """Adds up XᵀX within each row of `subsets`, as packed upper triangles."""

    def __init__(self, subsets: np.ndarray, width: int, arithmetic: "Arithmetic") -> None:
        xp, (count, size) = arithmetic.xp, subsets.shape
        self.subsets = xp.asarray(subsets)
        self._upper = tuple(xp.asarray(index) for index in np.triu_indices(size))
        self.packed = xp.zeros((count, size * (size + 1) // 2))
        # One product of all columns is faster than gathering them, while it is small.
        is_narrow = width <= 2048 and width**2 <= 16 * count * size**2
        self._whole = arithmetic.products(width) if is_narrow else None

    def add(self, block: Block) -> None:
        if self._whole:
            return self._whole.add(block)
        by_column = block.values.T.copy()
        step = max(1, (1 << 18) // (self.subsets.shape[1] * by_column.shape[1]))
        for start in range(0, len(self.subsets), step):
            gathered = by_column[self.subsets[start : start + step]]
            products = gathered @ gathered.transpose(0, 2, 1)
            self.packed[start : start + step] += products[:, self._upper[0], self._upper[1]]
        return None

    def sums(self) -> Any:
        if self._whole:  # subsets are sorted, so their upper triangles lie in the whole's
            rows, columns = (self.subsets[:, index] for index in self._upper)
            self.packed += self._whole.sums()["gram"][rows, columns]
            self._whole = None
        return self.packed


class Arithmetic:
    """Block products for one task. What its objects return is valid until their next call."""

    xp: Any = np  # the array library

    def __init__(self, dtype: Any, threads: int = 1) -> None:
        self.dtype, self.threads = np.dtype(dtype), threads

    def __enter__(self) -> None:
        """Entered by the thread that uses it."""

    def __exit__(self, *error: Any) -> None:
        pass

    def put(self, array: np.ndarray) -> Any:
        """`array` in the working dtype, where the blocks live."""
        return array.astype(self.dtype, copy=False)

    def get(self, array: Any) -> np.ndarray:
        """The way back from `put`."""
        return array

    def block(self, raw: Any, frame: Frame) -> Block:
        return Block(raw, frame, self)

    def projection(self, affine: Affine, *, may_round: bool = False) -> Callable[[Block], Any]:
        """Applies `affine`. With `may_round`, rows may first be rounded to 16 bits."""
        is_huge = np.prod(affine.weights.shape) > 4 * STRIP_CELLS  # or else BLAS beats SciPy
        weights = self.put(affine.weights if is_huge else dense(affine.weights))
        bias = self.put(affine.bias)
        folded: dict[Frame, Any] = {}

        def project(block: Block) -> Any:
            raw, frame = block.raw, block.frame
            if raw.dtype == self.dtype and frame.is_near_zero and not hasattr(raw, "indptr"):
                if frame not in folded:  # no pass over the rows is needed to put them in the frame
                    shift = affine.gain * row_times(frame.shift / frame.unit, affine.weights)
                    folded[frame] = affine.gain / frame.unit[0], self.put(affine.bias - shift)
                values, (gain, offset) = raw, folded[frame]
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

    def subset_products(self, subsets: np.ndarray, width: int) -> "SubsetProducts":
        return SubsetProducts(subsets, width, self)

    def nonnegative_codes(self, gram: np.ndarray, cross: Any, sweeps: int, tolerance: float) -> Any:
        """For each row c of `cross`, the a ≥ 0 that minimises a·gram·a − 2 a·c."""
        from streamelm.compute.nonnegative import nonnegative_least_squares

        return nonnegative_least_squares(gram, cross, sweeps, tolerance)
