"""Dask arrays."""

import bisect
import itertools
import math
from collections.abc import Iterator
from typing import Any

from streamelm.errors import StreamelmError
from streamelm.io.grid import GridSource
from streamelm.io.source import Inventory


class DaskSource(GridSource):
    def __init__(self, array: Any, name: str, sample_axes: tuple[int, ...] = (0,)) -> None:
        if any(math.isnan(size) for size in array.shape):
            raise StreamelmError(f"{name} has chunks of unknown size; call compute_chunk_sizes().")
        super().__init__(array, name, sample_axes, array.chunksize)
        others = [axis for axis in range(array.ndim) if axis not in sample_axes]
        whole_rows = array.transpose(*sample_axes, *others).rechunk(
            dict.fromkeys(range(1, array.ndim), -1)
        )
        self._table = whole_rows.reshape(self.rows, self.width).astype(self.dtype)
        self._edges = [0, *itertools.accumulate(self._table.chunks[0])]

    def inventory(self) -> Inventory:
        """Its name covers what is computed, and the files what it is computed from."""
        return Inventory(self.array.name + super().inventory().version)

    def lazy_rows(self, start: int, stop: int) -> Any:
        return self._table[start:stop]

    def read(self, start: int, stop: int) -> Any:
        import dask.base

        # The caller's scheduler, which may hold the chunks; or else this thread, one of many.
        return self._table[start:stop].compute(scheduler=dask.base.get_scheduler() or "sync")

    def slabs(self, rows: range, slab_rows: int) -> Iterator[range]:
        start = rows.start
        while start < rows.stop:
            edge = self._edges[bisect.bisect_right(self._edges, start + slab_rows) - 1]
            stop = min(edge if edge > start else start + slab_rows, rows.stop)
            yield range(start, stop)
            start = stop
