"""Many small non-negative least-squares problems that share one Gram matrix."""

import numpy as np

from streamelm.backends.buffers import aligned_zeros
from streamelm.backends.kernels.sparse import MOST_LANES, descend_coordinates


def _tiled(values: np.ndarray) -> np.ndarray:
    """Rows as [tile, coordinate, lane], padded with zeros."""
    rows, count = values.shape
    padded = np.zeros((-(-rows // MOST_LANES) * MOST_LANES, count), values.dtype)
    padded[:rows] = values
    tiles = aligned_zeros((len(padded) // MOST_LANES, count, MOST_LANES), values.dtype)
    tiles[:] = padded.reshape(-1, MOST_LANES, count).transpose(0, 2, 1)
    return tiles


class NonnegativeSolver:
    """For each row c, the a ≥ 0 that minimises a·gram·a − 2 a·c, by coordinate descent."""

    def __init__(self, gram: np.ndarray, sweeps: int, tolerance: float) -> None:
        self._gram, self._sweeps, self._tolerance = gram, sweeps, float(tolerance)
        diagonal = np.diag(gram)
        is_used = diagonal > 1e-20 * diagonal.max()
        self._reciprocals = np.divide(1, diagonal, out=np.zeros(len(gram)), where=is_used)
        self._couplings = -gram * self._reciprocals[:, None]
        np.fill_diagonal(self._couplings, 0)
        self._inverse = np.linalg.inv(gram + 1e-3 * (diagonal.mean() or 1) * np.eye(len(gram)))

    def _first_guess(self, cross: np.ndarray) -> np.ndarray:
        """The free solution without its negative part, at the length that then fits best."""
        guess = np.maximum(cross @ self._inverse.astype(cross.dtype), 0)
        squares = np.vecdot(guess @ self._gram.astype(cross.dtype), guess)
        squares = np.maximum(squares, np.finfo(cross.dtype).tiny)
        return guess * (np.maximum(np.vecdot(guess, cross), 0) / squares)[:, None]

    def __call__(self, cross: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        targets = _tiled(cross * self._reciprocals.astype(cross.dtype))
        codes = _tiled(self._first_guess(cross) if start is None else start)
        couplings = self._couplings.astype(cross.dtype, order="C")
        descend_coordinates(couplings, targets, codes, self._sweeps, self._tolerance)
        return codes.transpose(0, 2, 1).reshape(-1, cross.shape[1])[: len(cross)]
