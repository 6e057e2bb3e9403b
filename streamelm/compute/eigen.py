"""The leading eigenvectors of a covariance: held whole, sampled, or known only by its products."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from streamelm.compute.solvers import orthonormal_columns

LANCZOS_FROM = 3000  # columns; below it a dense solver is faster


def leading(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues in descending order, and their vectors as rows."""
    size = len(matrix)
    if size > LANCZOS_FROM and count < size / 10 and matrix.any():
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).standard_normal(size)
        values, vectors = eigsh(matrix, count, which="LA", v0=start, tol=1e-10)
    elif count < size / 4:
        values, vectors = scipy.linalg.eigh(
            matrix, subset_by_index=(size - count, size - 1), check_finite=False
        )
    else:
        values, vectors = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    return np.maximum(values[::-1][:count], 0), vectors.T[::-1][:count]


def with_sign_rule(vectors: np.ndarray) -> np.ndarray:
    """Each row's largest entry is made positive; of entries that nearly tie, the first."""
    sizes = np.abs(vectors)
    first = (sizes >= (1 - 1e-6) * sizes.max(1, keepdims=True)).argmax(1)
    return vectors * np.where(vectors[np.arange(len(vectors)), first] < 0, -1, 1)[:, None]


def sample_directions(
    rows: Any, mean: np.ndarray, scale: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rough singular vectors of (rows − mean) / scale, which stays sparse if `rows` is.

    Returns the rows' scores and the directions, as columns; fewer than `count` if the rows are few.
    """
    rank = min(count + 10, *rows.shape)
    if isinstance(rows, np.ndarray):
        rows, mean, scale = (rows - mean) / scale, 0 * mean, np.ones_like(scale)

    def back(scores: np.ndarray) -> np.ndarray:
        return (rows.T @ scores - np.outer(mean, scores.sum(0))) / scale[:, None]

    def forth(directions: np.ndarray) -> np.ndarray:
        directions = directions / scale[:, None]
        return rows @ directions - mean @ directions

    scores = rng.standard_normal((rows.shape[0], rank))
    for _ in range(3):
        scores = orthonormal_columns(forth(back(scores)))
    directions, values, rotation = scipy.linalg.svd(
        back(scores), full_matrices=False, check_finite=False
    )
    return (scores @ rotation.T * values)[:, :count], directions[:, :count]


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


def iterate(
    multiply: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    wanted: int,
    tolerance: float,
    most_products: int,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Like `leading`, from products rows @ matrix; None if they do not converge.

    A locally optimal block method: each round searches the span of the current vectors, those of
    the round before, and the residuals. `start` has more rows than are wanted, and the spare ones
    show the gap that turns a residual into a bound on an eigenvalue's error.
    """
    basis = _orthonormal_rows(start, start[:0])
    count, images = len(basis), multiply(basis)
    if count < wanted:
        return None
    floor = 1e3 * np.finfo(float).eps  # of the largest eigenvalue: all below is 0
    least_open, rounds_without_gain = np.inf, 0
    for _ in range(most_products):
        projected = (basis @ images.T).astype(float)
        values, rotation = leading((projected + projected.T) / 2, count)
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
            return values[:wanted], basis[:wanted].astype(float)
        fresh = _orthonormal_rows(residuals[is_open], basis)
        del residuals
        worst = excess[:wanted].max()
        least_open, rounds_without_gain = (
            min(worst, least_open),
            0 if worst < least_open else rounds_without_gain + 1,
        )
        if not len(fresh) or rounds_without_gain == 8:  # rounding has the upper hand
            return None
        basis = np.vstack([basis, fresh])
        images = np.vstack([images, multiply(fresh)])
    return None
