"""Dask arrays."""

import bisect
import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from streamelm.data.grid import GridSource, is_masked
from streamelm.data.source import Absence, Source
from streamelm.errors import StreamelmError

if TYPE_CHECKING:
    import dask.array


def computed(array: dask.array.Array) -> Any:
    """By the caller's scheduler, which may hold the chunks; or else in this thread, one of many."""
    import dask.base

    return array.compute(scheduler=dask.base.get_scheduler() or "sync")


def check_sizes_known(array: dask.array.Array, name: str) -> None:
    if any(math.isnan(size) for size in array.shape):
        raise StreamelmError(f"{name} has chunks of unknown size; call compute_chunk_sizes().")


def _unmasked(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if not is_masked(values):
        return values.astype(dtype, copy=False)
    if dtype.kind != "f" and np.ma.is_masked(values):
        raise StreamelmError(
            "A dask array of integers has masked chunks that its meta does not show; cast it to float."
        )
    return np.ma.filled(values.astype(dtype), np.nan if dtype.kind == "f" else 0)


class DaskSource(GridSource):
    """`stored` is the zarr or HDF5 array that `array` merely reads, which knows the absent chunks."""

    def __init__(
        self,
        array: dask.array.Array,
        name: str,
        sample_axes: tuple[int, ...],
        stored: Source | None = None,
    ) -> None:
        check_sizes_known(array, name)
        super().__init__(array, name, sample_axes, chunks=array.chunksize)
        if is_masked(array._meta):
            self.format = self.format.as_float()
        dtype = self.format.dtype
        plain = array.map_blocks(_unmasked, dtype, meta=np.empty((0,) * array.ndim, dtype))
        others = [axis for axis in range(array.ndim) if axis not in sample_axes]
        samples_first = plain.transpose(*sample_axes, *others)
        whole_rows = samples_first.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        self._table = whole_rows.reshape(self.n_rows, self.format.n_features)
        self._edges = [0, *itertools.accumulate(self._table.chunks[0])]
        self._stored = stored

    def absence(self) -> Absence:
        return self._stored.absence() if self._stored else Absence()

    def lazy(self) -> dask.array.Array:
        return self._table

    def read(self, start: int, stop: int) -> np.ndarray:
        return computed(self._table[start:stop])

    def slabs(self, rows: range, slab_rows: int) -> Iterator[range]:
        start = rows.start
        while start < rows.stop:
            edge = self._edges[bisect.bisect_right(self._edges, start + slab_rows) - 1]
            stop = min(edge if edge > start else start + slab_rows, rows.stop)
            yield range(start, stop)
            start = stop
