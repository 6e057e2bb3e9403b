"""Dask arrays of sparse chunks, such as those of AnnData's `read_lazy`."""

from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse

from streamelm.data.readers.dask_arrays import check_sizes_known, computed
from streamelm.data.schema import Layout
from streamelm.data.source import RowFormat, Source, Storage, working_dtype
from streamelm.data.sparse import CscSource, sample_axis_of, spooled
from streamelm.errors import StreamelmError

if TYPE_CHECKING:
    import dask.array


def _as_csr(array: dask.array.Array, dtype: np.dtype) -> scipy.sparse.csr_array:
    # A copy, since the values may be the caller's own.
    matrix = scipy.sparse.csr_array(computed(array).tocsr(), dtype=dtype, copy=True)
    matrix.sum_duplicates()
    parts = matrix.data, matrix.indices.astype(np.int32, copy=False), matrix.indptr
    return scipy.sparse.csr_array(parts, matrix.shape)


class _SparseChunks(Source):
    def __init__(self, rows: dask.array.Array, name: str, dtype: np.dtype, axis: int) -> None:
        self._rows, self.name = rows, name
        self.layout = Layout(rows.shape[1:], rows.shape[:1], (axis,))
        # To count the values of all chunks would take a pass.
        count = rows.numblocks[0]
        probes = (_as_csr(rows.blocks[i], dtype) for i in {0, count // 2, count - 1})
        values_per_row = max(chunk.nnz / max(1, chunk.shape[0]) for chunk in probes)
        self.format = RowFormat(self.layout.n_features, dtype, values_per_row)
        self.storage = Storage(rows.chunksize[0], rows.chunksize[0] * self.format.bytes)

    def read(self, start: int, stop: int) -> scipy.sparse.csr_array:
        return _as_csr(self._rows[start:stop], self.format.dtype)


def sparse_source(array: dask.array.Array, name: str, axes: tuple[int, ...]) -> Source:
    """Chunks that hold whole columns are copied first, as a CSC matrix is."""
    if array.ndim != 2:
        raise StreamelmError(f"{name} is sparse and has {array.ndim} axes; reshape it to two.")
    check_sizes_known(array, name)
    Layout.of(array.shape, axes, name)  # refuses an empty array
    axis = sample_axis_of(axes, name)
    rows = array.T if axis else array
    dtype = np.result_type(working_dtype(array.dtype, name), np.float32)
    if rows.numblocks[0] == 1 < rows.numblocks[1]:
        columns = (_as_csr(chunk, dtype).T.tocsr() for chunk in rows.blocks.ravel())
        return CscSource(spooled(columns, dtype, name), axis)
    return _SparseChunks(rows, name, dtype, axis)
