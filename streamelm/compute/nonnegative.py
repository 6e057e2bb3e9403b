"""Many small non-negative least-squares problems that share one Gram matrix."""

import numpy as np

from streamelm.compute.buffers import aligned_zeros
from streamelm.compute.sparse_kernels import MOST_LANES, descend_coordinates


def couplings_of(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For Gauss–Seidel: −gram / diagonal with 0 on the diagonal, and 1 / diagonal (0 for none)."""
    diagonal = np.diag(gram)
    inverse = np.divide(
        1, diagonal, out=np.zeros(len(gram)), where=diagonal > 1e-20 * diagonal.max()
    )
    couplings = -gram * inverse[:, None]
    np.fill_diagonal(couplings, 0)
    return couplings, inverse


def _first_guess(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """The free solution without its negative part, at the length that then fits best."""
    tiny = np.finfo(cross.dtype).tiny
    ridge = 1e-3 * (gram.diagonal().mean() or 1) * np.eye(len(gram))
    guess = np.maximum(cross @ np.linalg.inv(gram + ridge).astype(cross.dtype), 0)
    squares = np.vecdot(guess @ gram.astype(cross.dtype), guess)
    return guess * (np.maximum(np.vecdot(guess, cross), 0) / np.maximum(squares, tiny))[:, None]


def nonnegative_least_squares(
    gram: np.ndarray,
    cross: np.ndarray,
    sweeps: int,
    tolerance: float,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """For each row c of `cross`, the a ≥ 0 that minimises a·gram·a − 2 a·c, by coordinate descent."""
    (rows, count), dtype = cross.shape, cross.dtype
    couplings, inverse = couplings_of(gram)

    def tiled(values: np.ndarray) -> np.ndarray:
        padded = np.zeros((-(-rows // MOST_LANES) * MOST_LANES, count), dtype)
        padded[:rows] = values
        tiles = aligned_zeros((len(padded) // MOST_LANES, count, MOST_LANES), dtype)
        tiles[:] = padded.reshape(-1, MOST_LANES, count).transpose(0, 2, 1)
        return tiles

    targets = tiled(cross * inverse.astype(dtype))
    codes = tiled(_first_guess(gram, cross) if start is None else start)
    descend_coordinates(
        couplings.astype(dtype, order="C"), targets, codes, sweeps, float(tolerance)
    )
    return codes.transpose(0, 2, 1).reshape(-1, count)[:rows]
