"""LOBPCG (Knyazev 2001): the leading eigenpairs of a matrix known only by its products."""

from collections.abc import Callable

import numpy as np

from streamelm.linalg.eigen import Eigenpairs, leading_eigenpairs

PATIENCE = 8  # rounds without a gain, after which rounding has the upper hand


def _orthonormal_rows(rows: np.ndarray, against: np.ndarray) -> np.ndarray:
    """A basis of what `rows` add to the span of `against`, from small Gram matrices alone."""
    precision = np.finfo(rows.dtype).eps
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(rows.dtype).tiny)
    for _ in range(2):  # the second round removes the rounding of the first
        rows -= (rows @ against.T) @ against
        values, vectors = np.linalg.eigh((rows @ rows.T).astype(float))
        is_kept = values > 100 * precision
        rows = (vectors[:, is_kept] / np.sqrt(values[is_kept])).T.astype(rows.dtype) @ rows
    return rows


def lobpcg(
    multiply: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    wanted: int,
    *,
    tolerance: float,
    max_rounds: int,
) -> Eigenpairs | None:
    """The `wanted` leading eigenpairs, from products rows @ matrix; None if they do not converge.

    Each round searches the span of the current vectors, those of the round before, and the
    residuals. `start` has more rows than are wanted, and the spare ones show the gap that turns a
    residual into a bound on an eigenvalue's error.
    """
    basis = _orthonormal_rows(start, start[:0])
    images = multiply(basis)
    count = len(basis)
    if count < wanted:
        return None
    floor = 1e3 * np.finfo(float).eps  # of the largest eigenvalue: all below is 0
    least_open = np.inf
    rounds_without_gain = 0
    for _ in range(max_rounds):
        projected = (basis @ images.T).astype(float)
        values, rotation = leading_eigenpairs((projected + projected.T) / 2, count)
        before = _orthonormal_rows(np.eye(count, len(basis)), rotation)
        rotation = np.vstack([rotation, before]).astype(start.dtype)
        basis = rotation @ basis
        images = rotation @ images
        residuals = images[:count] - values[:, None].astype(start.dtype) * basis[:count]
        residuals -= (residuals @ basis[:count].T) @ basis[:count]  # the rounding of large values
        lengths = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        gaps = values - values[-1] - lengths[-1]  # the next eigenvalue may lie above its estimate
        errors = lengths**2 / np.maximum(gaps, lengths + np.finfo(float).tiny)
        excess = errors / (tolerance * values + floor * values[0] + np.finfo(float).tiny)
        is_open = excess > 1
        is_open[wanted:] = True
        if not is_open[:wanted].any():
            return Eigenpairs(values[:wanted], basis[:wanted].astype(float))
        fresh = _orthonormal_rows(residuals[is_open], basis)
        del residuals
        worst = excess[:wanted].max()
        rounds_without_gain = 0 if worst < least_open else rounds_without_gain + 1
        least_open = min(worst, least_open)
        if not len(fresh) or rounds_without_gain == PATIENCE:
            return None
        basis = np.vstack([basis, fresh])
        images = np.vstack([images, multiply(fresh)])
    return None
