"""Many small non-negative least-squares problems that share one Gram matrix."""

import numpy as np

from streamelm.compute.buffers import aligned_zeros
from streamelm.compute.sparse_kernels import descend_coordinates

LANES = 128  # as the kernel has it


def couplings_of(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For Gauss–Seidel: −gram / diagonal with 0 on the diagonal, and 1 / diagonal (0 for none)."""
    diagonal = np.diag(gram)
    inverse = np.divide(
        1, diagonal, out=np.zeros(len(gram)), where=diagonal > 1e-20 * diagonal.max()
    )
    couplings = -gram * inverse[:, None]
    np.fill_diagonal(couplings, 0)
    return couplings, inverse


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
        padded = np.zeros((-(-rows // LANES) * LANES, count), dtype)
        padded[:rows] = values
        tiles = aligned_zeros((len(padded) // LANES, count, LANES), dtype)
        tiles[:] = padded.reshape(-1, LANES, count).transpose(0, 2, 1)
        return tiles

    targets = tiled(cross * inverse.astype(dtype))
    codes = aligned_zeros(targets.shape, dtype) if start is None else tiled(start)
    descend_coordinates(
        couplings.astype(dtype, order="C"), targets, codes, sweeps, float(tolerance)
    )
    return codes.transpose(0, 2, 1).reshape(-1, count)[:rows]
