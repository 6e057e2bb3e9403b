"""Least squares from sums, in float64."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from streamelm.compute.blas import STRIP_CELLS


class LeastSquares(NamedTuple):
    beta: np.ndarray
    explained: float  # ‖T‖² − ‖Hβ − T‖²
    fitted_gram: np.ndarray  # its eigenvalues are those of (Hβ)ᵀHβ; upper triangle


def symmetric(upper: np.ndarray) -> np.ndarray:
    """A new matrix with this upper triangle."""
    whole = np.array(upper, order="C")
    for start in range(0, len(whole), 64):  # in strips, which transpose within the cache
        own = slice(start, start + 64)
        whole[own, own] = np.triu(whole[own, own]) + np.triu(whole[own, own], 1).T
        whole[own.stop :, own] = whole[own, own.stop :].T
    return whole


def add_outer(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """matrix += outer(left, right), for a C-contiguous matrix, with no temporary."""
    blas.dger(1.0, right, left, a=matrix.T, overwrite_a=True)


def cholesky(gram: np.ndarray, ridge: float) -> np.ndarray | None:
    """The lower factor of gram + ridge × I, or None if that is not positive definite."""
    shifted = gram.copy()
    shifted.flat[:: len(gram) + 1] += ridge
    factor, failed = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True)
    return None if failed else factor


def divide(factor: np.ndarray, rows: np.ndarray, *, transposed: bool = False) -> None:
    """rows ← factor⁻¹ rows (or factor⁻ᵀ rows), for C-contiguous rows."""
    blas.dtrsm(1.0, factor, rows.T, side=1, lower=1, trans_a=not transposed, overwrite_b=True)


def least_squares(
    gram: np.ndarray, cross: np.ndarray, *, ridge: float | None, cutoff: float
) -> LeastSquares:
    """Minimise ‖Hβ − T‖ from HᵀH and HᵀT. `cross` is overwritten with β.

    Without a ridge, each eigenvalue w of HᵀH is inverted as w³ / (w⁴ + cutoff⁴).
    """
    rounding = 4 * np.finfo(float).eps * np.trace(gram) + np.finfo(float).tiny
    cutoff = max(cutoff, rounding)
    if ridge is not None:
        factor = cholesky(gram, ridge) if ridge > rounding else None
    else:  # Cholesky is 20 times cheaper, and within 1e-4 when no eigenvalue is near the cut-off
        factor = None if cholesky(gram, -10 * cutoff) is None else cholesky(gram, 0)
    if factor is None:
        return _by_eigenvalues(gram, cross, ridge or 0, cutoff if ridge is None else rounding)
    divide(factor, cross)
    fitted_gram = blas.dsyrk(1.0, cross.T, trans=True)
    divide(factor, cross, transposed=True)
    penalty = ridge * np.einsum("ij,ij->", cross, cross) if ridge else 0
    return LeastSquares(cross, np.trace(fitted_gram) + penalty, fitted_gram)


def _eigenpairs_above(gram: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """And perhaps more. With many nodes they are usually few, and a subspace holds them."""
    rng, count = np.random.default_rng(0), 512
    while count <= len(gram) / 4:
        basis = rng.standard_normal((len(gram), count))
        for _ in range(3):
            basis = orthonormal_columns(gram @ basis)
        values, rotation = scipy.linalg.eigh(basis.T @ gram @ basis, check_finite=False)
        if values[count // 16] < floor:
            return values, basis @ rotation
        count *= 2
    return scipy.linalg.eigh(gram, driver="evd", check_finite=False)


def _by_eigenvalues(
    gram: np.ndarray, cross: np.ndarray, ridge: float, cutoff: float
) -> LeastSquares:
    values, vectors = _eigenpairs_above(gram, cutoff / 5)  # the cut-off leaves 0.2% of the others
    is_kept = values > 1e-3 * cutoff
    values, vectors = values[is_kept], vectors[:, is_kept]
    inverse = 1 / ((values + ridge) * (1 + (cutoff / values) ** 4))
    cross_gram = np.zeros((len(values), len(values)))
    strip = max(256, STRIP_CELLS // len(gram))
    for start in range(0, cross.shape[1], strip):
        part = cross[:, start : start + strip]
        rotated = vectors.T @ part
        cross_gram += rotated @ rotated.T
        part[:] = (vectors * inverse) @ rotated
    explained = np.diag(cross_gram) @ (inverse * (2 - inverse * values))
    weight = inverse * np.sqrt(values)
    return LeastSquares(cross, explained, cross_gram * weight * weight[:, None])


def rank_of(gram: np.ndarray, tolerance: float) -> int:
    """How many directions of a positive semi-definite matrix (upper triangle) exceed `tolerance`."""
    if gram.size == 0 or np.diag(gram).max() <= tolerance:
        return 0
    return int(lapack.dpstrf(gram, tol=tolerance)[2])


def orthonormal_columns(matrix: np.ndarray) -> np.ndarray:
    """Gram–Schmidt on the columns, by QR with the signs that make it unique."""
    basis, triangle = scipy.linalg.qr(matrix, mode="economic", check_finite=False)
    basis *= np.where(np.diag(triangle) < 0, -1, 1)
    return basis


def pseudo_inverse(matrix: np.ndarray) -> np.ndarray:
    """Directions weaker than 1e-6 of the strongest are dropped: float32 codes cannot carry them."""
    if matrix.shape[0] > matrix.shape[1]:
        return pseudo_inverse(matrix.T).T
    peak = np.abs(matrix).max() or 1.0
    scaled = matrix / peak
    values, vectors = scipy.linalg.eigh(scaled @ scaled.T, driver="evd", check_finite=False)
    is_kept = values > 1e-12 * values[-1]
    values, vectors = values[is_kept], vectors[:, is_kept]
    return ((vectors / (values * peak)) @ (vectors.T @ scaled)).T
