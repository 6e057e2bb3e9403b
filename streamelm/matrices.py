"""Dense and CSR matrices behind a few functions. SciPy is imported only for sparse ones."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Matrix = np.ndarray | csr_array


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def stored_values(matrix: Matrix) -> np.ndarray:
    """Every cell of a dense matrix, or the non-zeros of a sparse one."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def stack_rows(pieces: Sequence[Matrix]) -> Matrix:
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    import scipy.sparse

    return scipy.sparse.vstack(pieces, format="csr")


def slice_rows(matrix: Matrix, start: int, stop: int) -> Matrix:
    """A view. SciPy's own slice would copy, slowly."""
    if stop - start == matrix.shape[0]:
        return matrix
    if isinstance(matrix, np.ndarray):
        return matrix[start:stop]
    stored = slice(matrix.indptr[start], matrix.indptr[stop])
    indptr = matrix.indptr[start : stop + 1] - stored.start
    parts = matrix.data[stored], matrix.indices[stored], indptr
    return type(matrix)(parts, (stop - start, matrix.shape[1]))


def take_columns(matrix: Matrix, columns: np.ndarray) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix.take(columns, 1, mode="wrap")  # all are in range, and this is the fastest
    taken = matrix[:, columns]
    taken.sort_indices()
    return taken


def positions(matrix: Matrix, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns at which `mask`, shaped like the stored values, is true."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(mask)
        return rows, columns
    stored = np.flatnonzero(mask)
    return np.searchsorted(matrix.indptr, stored, side="right") - 1, matrix.indices[stored]


def is_finite(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return True
    if values.itemsize == 2:  # NumPy has no fast loops for float16; these are its exponent's bits
        return bool((values.view(np.uint16) & 0x7C00).max(initial=0) < 0x7C00)
    if values.flags.c_contiguous and np.isfinite(np.vdot(values, values)):
        return True  # twice as fast, but huge values overflow it
    return bool(np.isfinite(values).all())


def with_unit_rows(rows: np.ndarray) -> np.ndarray:
    """A row of zeros stays so."""
    squares = np.vecdot(rows, rows)
    if not (np.isfinite(squares) & (squares > 1e-30)).all():  # the squares are out of range
        peaks = np.abs(rows).max(1, keepdims=True)
        rows = rows / np.where(peaks > 0, peaks, 1)
        squares = np.vecdot(rows, rows)
    return rows / np.sqrt(np.where(squares > 0, squares, 1))[:, None]


def row_times(row: np.ndarray, weights: Matrix) -> np.ndarray:
    """row @ weights in float64, without the float64 copy of the weights that `@` would make."""
    if not isinstance(weights, np.ndarray):
        return row @ weights
    return np.einsum("i,ij->j", row, weights, dtype=np.float64)


def add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """matrix += outer(left, right), with no temporary of the matrix's size."""
    if matrix.flags.c_contiguous and matrix.size > 1 << 16:
        from scipy.linalg import blas

        blas.dger(1.0, right, left, a=matrix.T, overwrite_a=True)
        return
    step = max(1, (1 << 16) // max(1, len(right)))
    for start in range(0, len(left), step):
        matrix[start : start + step] += np.outer(left[start : start + step], right)


def symmetric(upper: np.ndarray) -> np.ndarray:
    """A new matrix with this upper triangle."""
    whole = np.array(upper, order="C")
    for start in range(0, len(whole), 64):  # in strips, which transpose within the cache
        own = slice(start, start + 64)
        whole[own, own] = np.triu(whole[own, own]) + np.triu(whole[own, own], 1).T
        whole[own.stop :, own] = whole[own, own.stop :].T
    return whole
