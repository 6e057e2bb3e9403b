"""The blocked Cholesky factorisation behind every ridge solve."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from streamelm.matrices import add_outer

PANEL = 2048


class Gram(NamedTuple):
    """upper + Σ weight × outer(vector, vector). Only the upper triangle of `upper` has meaning.

    The updates centre a stored Gram matrix, which may be too large to copy and is never changed.
    """

    upper: np.ndarray
    updates: Sequence[tuple[float, np.ndarray]] = ()


def _divide(factor: np.ndarray, rows: np.ndarray, *, transposed: bool = False) -> None:
    """rows ← factor⁻¹ rows, or factor⁻ᵀ rows, in place for C-contiguous rows."""
    blas.dtrsm(1.0, factor, rows.T, side=1, lower=1, trans_a=not transposed, overwrite_b=True)


def _subtract_product(rows: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """rows −= left @ right, a strip at a time to bound the temporary."""
    for start in range(0, rows.shape[1], PANEL):
        rows[:, start : start + PANEL] -= left @ right[:, start : start + PANEL]


class Cholesky:
    """UᵀU = gram + ridge × I. U is kept as panels of rows, in half the memory of the matrix.

    Raises `numpy.linalg.LinAlgError` if that matrix is not positive definite.
    """

    def __init__(self, gram: Gram, ridge: float) -> None:
        # For each panel: its rows, its diagonal block transposed, and all to the right of that.
        self._panels: list[tuple[slice, np.ndarray, np.ndarray]] = []
        size = len(gram.upper)
        for start in range(0, size, PANEL):
            own = slice(start, min(start + PANEL, size))
            block = np.array(gram.upper[own, own], order="C")
            right = np.array(gram.upper[own, own.stop :], order="C")
            block.flat[:: len(block) + 1] += ridge
            for weight, vector in gram.updates:
                add_outer(block, weight * vector[own], vector[own])
                add_outer(right, weight * vector[own], vector[own.stop :])
            for earlier, _, beside in self._panels:
                above = beside[:, start - earlier.stop : own.stop - earlier.stop]
                block -= above.T @ above
                _subtract_product(right, above.T, beside[:, own.stop - earlier.stop :])
            factor, failed = lapack.dpotrf(block.T, lower=True, overwrite_a=True)
            if failed:
                raise np.linalg.LinAlgError("The matrix is not positive definite.")
            if right.size:
                _divide(factor, right)
            self._panels.append((own, factor, right))

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """U⁻ᵀ rows, in place for C-contiguous float64 rows."""
        for own, factor, right in self._panels:
            _divide(factor, rows[own])
            _subtract_product(rows[own.stop :], right.T, rows[own])
        return rows

    def backward(self, rows: np.ndarray) -> np.ndarray:
        """U⁻¹ rows, in place for C-contiguous float64 rows."""
        for own, factor, right in reversed(self._panels):
            if right.size:
                _subtract_product(rows[own], right, rows[own.stop :])
            _divide(factor, rows[own], transposed=True)
        return rows


def try_cholesky(gram: Gram, ridge: float) -> Cholesky | None:
    try:
        return Cholesky(gram, ridge)
    except np.linalg.LinAlgError:
        return None


def numerical_rank(gram: np.ndarray, tolerance: float) -> int:
    """How many pivots of a positive semi-definite matrix (upper triangle) exceed `tolerance`.

    The pivots of a pivoted Cholesky factor follow the eigenvalues, and cost far less.
    """
    if gram.size == 0 or np.diag(gram).max() <= tolerance:
        return 0
    return int(lapack.dpstrf(gram, tol=tolerance)[2])
