"""Eigenvectors and singular vectors of matrices that are held in memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from streamelm.matrices import Matrix

LANCZOS_FROM = 3000  # columns; below it a dense solver is faster
GRADED = 1e-10  # columns whose variances lie this far apart need more than `eigh`


class Eigenpairs(NamedTuple):
    values: np.ndarray  # in descending order
    vectors: np.ndarray  # as rows


def leading_eigenpairs(matrix: np.ndarray, count: int) -> Eigenpairs:
    """The `count` largest of a positive semi-definite matrix."""
    size = len(matrix)
    if size > LANCZOS_FROM and count < size / 10 and matrix.any():
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).standard_normal(size)
        values, vectors = eigsh(matrix, count, which="LA", v0=start, tol=1e-10)
    elif count < size / 4:
        wanted = (size - count, size - 1)
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=wanted, check_finite=False)
    else:
        values, vectors = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    return Eigenpairs(np.maximum(values[::-1][:count], 0), vectors.T[::-1][:count])


def graded_eigenpairs(matrix: np.ndarray, count: int) -> Eigenpairs:
    """Like `leading_eigenpairs`, and also right where the columns' units lie very far apart.

    `eigh` loses what is under 1e-16 of the largest eigenvalue. The singular values of a pivoted
    Cholesky factor are their roots, and so reach twice as many decades.
    """
    found = leading_eigenpairs(matrix, count)
    diagonal = np.diag(matrix)
    floor = GRADED * found.values[0]
    if found.values[-1] >= floor or not ((diagonal > 0) & (diagonal < floor)).any():
        return found
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(matrix, tol=np.finfo(float).tiny)
    root = np.triu(factor)[:, np.argsort(pivots)]
    root[rank:] = 0
    _, values, vectors = scipy.linalg.svd(root, check_finite=False)
    return Eigenpairs(values[:count] ** 2, vectors[:count])


def right_singular_pairs(matrix: np.ndarray, count: int) -> Eigenpairs:
    """The leading eigenpairs of matrixᵀ matrix, by way of the smaller of its two Gram matrices."""
    if len(matrix) >= matrix.shape[1]:
        return leading_eigenpairs(matrix.T @ matrix, count)
    if len(matrix) < count:  # the null directions are made up below
        matrix = np.pad(matrix, ((0, count - len(matrix)), (0, 0)))
    values, left = leading_eigenpairs(matrix @ matrix.T, count)
    return Eigenpairs(values, orthonormal_columns((left @ matrix).T).T)


def generalized_eigenpairs(
    matrix: np.ndarray, metric: np.ndarray, ridge: float, count: int
) -> Eigenpairs:
    """The `count` largest solutions of matrix v = μ (metric + ridge I) v, of length 1 in that metric.

    Raises `numpy.linalg.LinAlgError` if the right side is not positive definite.
    """
    lifted = metric + ridge * np.eye(len(metric))
    wanted = (len(matrix) - count, len(matrix) - 1)
    values, vectors = scipy.linalg.eigh(
        matrix, lifted, subset_by_index=wanted, overwrite_b=True, check_finite=False
    )
    return Eigenpairs(values[::-1], vectors.T[::-1])


def with_sign_rule(vectors: np.ndarray) -> np.ndarray:
    """Each row's largest entry is made positive; of entries that nearly tie, the first."""
    sizes = np.abs(vectors)
    first = (sizes >= (1 - 1e-6) * sizes.max(1, keepdims=True)).argmax(1)
    return vectors * np.where(vectors[np.arange(len(vectors)), first] < 0, -1, 1)[:, None]


def orthonormal_columns(matrix: np.ndarray) -> np.ndarray:
    """Gram–Schmidt on the columns, by QR with the signs that make it unique."""
    basis, triangle = scipy.linalg.qr(matrix, mode="economic", check_finite=False)
    basis *= np.where(np.diag(triangle) < 0, -1, 1)
    return basis


def subspace_iteration(
    multiply: Callable[[np.ndarray], np.ndarray], start: np.ndarray
) -> np.ndarray:
    """Orthonormal columns near the leading eigenvectors (Halko, Martinsson and Tropp 2011)."""
    basis = start
    for _ in range(3):
        basis = orthonormal_columns(multiply(basis))
    return basis


def eigenpairs_above(gram: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """All eigenvalues above `floor` and some below it, ascending, with their vectors as columns.

    With many nodes those above are usually few, and a small subspace holds them.
    """
    rng = np.random.default_rng(0)
    count = 512
    while count <= len(gram) / 4:
        basis = subspace_iteration(gram.__matmul__, rng.standard_normal((len(gram), count)))
        values, rotation = scipy.linalg.eigh(basis.T @ gram @ basis, check_finite=False)
        if values[count // 16] < floor:
            return values, basis @ rotation
        count *= 2
    return scipy.linalg.eigh(gram, driver="evd", check_finite=False)


def randomized_svd(
    rows: Matrix, mean: np.ndarray, scale: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rough singular vectors of (rows − mean) / scale, which stays sparse if `rows` is.

    Returns the rows' scores and the directions, as columns; fewer than `count` if the rows are few.
    """
    if isinstance(rows, np.ndarray):
        rows = rows - mean
        rows /= scale
        mean, scale = np.zeros_like(mean), np.ones_like(scale)

    def to_columns(scores: np.ndarray) -> np.ndarray:
        return (rows.T @ scores - np.outer(mean, scores.sum(0))) / scale[:, None]

    def there_and_back(scores: np.ndarray) -> np.ndarray:
        directions = to_columns(scores) / scale[:, None]
        return rows @ directions - mean @ directions

    start = rng.standard_normal((rows.shape[0], min(count + 10, *rows.shape)))
    scores = subspace_iteration(there_and_back, start)
    directions, values, rotation = scipy.linalg.svd(
        to_columns(scores), full_matrices=False, check_finite=False
    )
    return (scores @ rotation.T * values)[:, :count], directions[:, :count]
