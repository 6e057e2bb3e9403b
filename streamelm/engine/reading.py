"""Turn a source's slabs into blocks whose borders do not depend on its chunks."""

from collections.abc import Iterable, Iterator

import numpy as np

from streamelm.data.dataset import Dataset
from streamelm.data.source import RowFormat, Source
from streamelm.data.steps import Batch
from streamelm.matrices import Matrix, slice_rows, stack_rows

SPARSE_BLOCK_VALUES = 1 << 18  # that any block may hold


def most_values(rows: RowFormat, block_rows: int) -> int:
    """A sparse block is cut short here, so that a stretch of long rows keeps to the budget."""
    return max(SPARSE_BLOCK_VALUES, 2 * block_rows * rows.cells)


class _Cursor:
    """Reads on through `rows`, and holds one slab at a time."""

    def __init__(self, source: Source, rows: range, slab_rows: int) -> None:
        self._slabs = source.stream(rows, slab_rows)
        self._slab: Matrix | None = None
        self._held = range(rows.start, rows.start)

    def take(self, wanted: range, room: int) -> Matrix:
        """These rows; of sparse ones, only the first that reach `room` values."""
        pieces = []
        at = wanted.start
        while at < wanted.stop and room > 0:
            while at >= self._held.stop:
                self._slab = None  # let it go before the next one is decoded
                self._slab = next(self._slabs)
                self._held = range(self._held.stop, self._held.stop + self._slab.shape[0])
            slab = self._slab
            assert slab is not None
            start, stop = (
                at - self._held.start,
                min(wanted.stop, self._held.stop) - self._held.start,
            )
            if not isinstance(slab, np.ndarray):
                stop = min(stop, int(np.searchsorted(slab.indptr, int(slab.indptr[start]) + room)))
                room -= int(slab.indptr[stop] - slab.indptr[start])
            pieces.append(slice_rows(slab, start, stop))
            at += stop - start
        return stack_rows(pieces)


def read_blocks(
    data: Dataset, rows: range, blocks: Iterable[range], block_rows: int, slab_rows: int
) -> Iterator[Batch]:
    """The batches of `blocks`, which lie within `rows` in order, before the dataset's steps."""
    values = _Cursor(data.source, rows, slab_rows)
    labels = data.labels and _Cursor(
        data.labels.source, rows, data.labels.source.slab_rows(1 << 20)
    )
    room = most_values(data.source.format, block_rows)
    for block in blocks:
        while block:
            taken = values.take(block, room)
            own, block = block[: taken.shape[0]], block[taken.shape[0] :]
            yield Batch(own, taken, np.asarray(labels.take(own, room)) if labels else None)
