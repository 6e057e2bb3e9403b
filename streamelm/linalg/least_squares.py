"""Least squares from the normal equations, and the pseudo-inverse."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from streamelm.linalg.cholesky import Gram, try_cholesky
from streamelm.linalg.eigen import eigenpairs_above

STRIP_CELLS = 1 << 22


class LeastSquares(NamedTuple):
    beta: np.ndarray
    explained: float  # ‖T‖² − ‖Hβ − T‖²
    fitted_gram: np.ndarray  # its eigenvalues are those of (Hβ)ᵀHβ; upper triangle


def least_squares(
    gram: np.ndarray, cross: np.ndarray, *, ridge: float | None, cutoff: float
) -> LeastSquares:
    """Minimise ‖Hβ − T‖ from HᵀH and HᵀT. `cross` is overwritten with β.

    Without a ridge, each eigenvalue w of HᵀH is inverted as w³ / (w⁴ + cutoff⁴).
    """
    rounding = 4 * np.finfo(float).eps * np.trace(gram) + np.finfo(float).tiny
    cutoff = max(cutoff, rounding)
    if ridge is not None:
        factor = try_cholesky(Gram(gram), ridge) if ridge > rounding else None
    elif try_cholesky(Gram(gram), -10 * cutoff):
        # Cholesky is 20 times cheaper, and within 1e-4 when no eigenvalue is near the cut-off.
        factor = try_cholesky(Gram(gram), 0)
    else:
        factor = None
    if factor is None:
        return _by_eigenvalues(gram, cross, ridge or 0, cutoff if ridge is None else rounding)
    fitted_gram = blas.dsyrk(1.0, factor.forward(cross).T, trans=True)
    beta = factor.backward(cross)
    penalty = ridge * np.einsum("ij,ij->", beta, beta) if ridge else 0
    return LeastSquares(beta, np.trace(fitted_gram) + penalty, fitted_gram)


def _by_eigenvalues(
    gram: np.ndarray, cross: np.ndarray, ridge: float, cutoff: float
) -> LeastSquares:
    values, vectors = eigenpairs_above(gram, cutoff / 5)  # the cut-off leaves 0.2% of the others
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


def pseudo_inverse(components: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, transposed. Directions that float32 codes cannot carry are dropped.

    Each code has its own seven digits, so a component's length has no say in which those are.
    """
    is_wide = components.shape[0] <= components.shape[1]
    peaks = np.abs(components).max(1, keepdims=True)
    peaks[peaks == 0] = peaks.max() or 1
    if not is_wide or peaks.max() < 100 * peaks.min():
        peaks[:] = peaks.max()
    scaled = components / peaks
    short = scaled if is_wide else scaled.T
    values, vectors = scipy.linalg.eigh(short @ short.T, driver="evd", check_finite=False)
    is_kept = values > 1e-12 * values[-1]
    values, vectors = values[is_kept], vectors[:, is_kept]
    inverse = (vectors / values) @ (vectors.T @ short)
    return (inverse if is_wide else inverse.T) / peaks
