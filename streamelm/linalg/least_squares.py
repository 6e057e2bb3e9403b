"""Least squares from the normal equations, and the pseudo-inverse."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import blas

from streamelm.linalg.cholesky import Cholesky, Gram, try_cholesky
from streamelm.linalg.eigen import eigenpairs_above

STRIP_CELLS = 1 << 22


class LeastSquares(NamedTuple):
    beta: np.ndarray
    explained: float  # ‖T‖² − ‖Hβ − T‖²
    fitted_gram: np.ndarray  # its eigenvalues are those of (Hβ)ᵀHβ; upper triangle


class _Spectrum(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray  # as columns
    inverse: np.ndarray  # what stands for 1 / values


def _rounding(gram: np.ndarray) -> float:
    return 4 * np.finfo(float).eps * np.trace(gram) + np.finfo(float).tiny


def _cholesky(gram: np.ndarray, ridge: float | None, cutoff: float) -> Cholesky | None:
    """It is 20 times cheaper than eigenvalues, and within 1e-4 when none is near the cut-off."""
    if ridge is not None:
        return try_cholesky(Gram(gram), ridge) if ridge > _rounding(gram) else None
    is_clear = try_cholesky(Gram(gram), -10 * max(cutoff, _rounding(gram))) is not None
    return try_cholesky(Gram(gram), 0) if is_clear else None


def _spectrum(gram: np.ndarray, ridge: float | None, cutoff: float) -> _Spectrum:
    """Without a ridge, each eigenvalue w is inverted as w³ / (w⁴ + cutoff⁴)."""
    cutoff = max(cutoff if ridge is None else 0, _rounding(gram))
    values, vectors = eigenpairs_above(gram, cutoff / 5)  # the cut-off leaves 0.2% of the others
    is_kept = values > 1e-3 * cutoff
    values, vectors = values[is_kept], vectors[:, is_kept]
    return _Spectrum(values, vectors, 1 / ((values + (ridge or 0)) * (1 + (cutoff / values) ** 4)))


def _strips(cross: np.ndarray) -> Iterator[np.ndarray]:
    """Views of some columns at a time, to bound the temporaries."""
    width = max(256, STRIP_CELLS // len(cross))
    return (cross[:, start : start + width] for start in range(0, cross.shape[1], width))


def least_squares(
    gram: np.ndarray, cross: np.ndarray, *, ridge: float | None, cutoff: float
) -> LeastSquares:
    """Minimise ‖Hβ − T‖ from HᵀH and HᵀT. `cross` is overwritten with β."""
    if factor := _cholesky(gram, ridge, cutoff):
        fitted_gram = blas.dsyrk(1.0, factor.forward(cross).T, trans=True)
        beta = factor.backward(cross)
        penalty = ridge * np.einsum("ij,ij->", beta, beta) if ridge else 0
        return LeastSquares(beta, np.trace(fitted_gram) + penalty, fitted_gram)
    values, vectors, inverse = _spectrum(gram, ridge, cutoff)
    cross_gram = np.zeros((len(values), len(values)))
    for strip in _strips(cross):
        rotated = vectors.T @ strip
        cross_gram += rotated @ rotated.T
        strip[:] = (vectors * inverse) @ rotated
    explained = np.diag(cross_gram) @ (inverse * (2 - inverse * values))
    weight = inverse * np.sqrt(values)
    return LeastSquares(cross, explained, cross_gram * weight * weight[:, None])


def fitted_root(
    gram: np.ndarray, cross: np.ndarray, *, ridge: float | None, cutoff: float
) -> np.ndarray:
    """F such that FᵀF = (Hβ)ᵀHβ, for the β of `least_squares`. `cross` is overwritten."""
    if ridge is None and (factor := _cholesky(gram, None, cutoff)):
        return factor.forward(cross)
    values, vectors, inverse = _spectrum(gram, ridge, cutoff)
    rotation = (vectors * (inverse * np.sqrt(values))).T
    for strip in _strips(cross):
        strip[: len(values)] = rotation @ strip
    return cross[: len(values)]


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
