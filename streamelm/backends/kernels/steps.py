"""Kernels for the steps of `--preprocess`. NumPy and SciPy take several passes for each of these."""

import numpy as np

from streamelm.backends.kernels.jit import Kernel


@Kernel
def add_dense_moments(
    values: np.ndarray,
    groups: np.ndarray,
    shift: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
) -> None:
    for row in range(values.shape[0]):
        own, total, square = values[row], totals[groups[row]], squares[groups[row]]
        for column in range(len(shift)):
            value = own[column] - shift[column]
            total[column] += value
            square[column] += value * value


@Kernel
def add_sparse_moments(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    groups: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
) -> None:
    for row in range(len(groups)):
        total, square = totals[groups[row]], squares[groups[row]]
        columns, own = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        for i in range(len(own)):
            column, value = np.uint32(columns[i]), np.float64(own[i])
            total[column] += value
            square[column] += value * value


@Kernel
def normalize_rows(
    indptr: np.ndarray, data: np.ndarray, power: int, target: float, out: np.ndarray
) -> None:
    """Gives each row's sum (`power` 1) or length (2) the value `target`. Rows of 0 stay so."""
    for row in range(len(indptr) - 1):
        own, result = data[indptr[row] : indptr[row + 1]], out[indptr[row] : indptr[row + 1]]
        total = 0.0
        for i in range(len(own)):
            value = np.float64(own[i])
            total += value if power == 1 else value * value
        size = total if power == 1 else np.sqrt(total)
        factor = target / size if size != 0 else 1.0
        for i in range(len(own)):
            result[i] = own[i] * factor


@Kernel
def take_sparse_columns(
    indptr: np.ndarray,
    indices: np.ndarray,
    places: np.ndarray,
    new_indptr: np.ndarray,
    sources: np.ndarray,
) -> None:
    """`places` has −1 for a column that is left out. `sources` gets the kept values' positions."""
    count = 0
    new_indptr[0] = 0
    for row in range(len(indptr) - 1):
        for i in range(indptr[row], indptr[row + 1]):
            sources[np.uint32(count)] = i  # written always and kept by the count, with no branch
            count += places[np.uint32(indices[np.uint32(i)])] >= 0
        new_indptr[row + 1] = count
