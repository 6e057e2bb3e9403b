"""A source only reads: it has a shape, a dtype, chunks, and a fingerprint."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from streamelm.data.files import Stored
from streamelm.data.runs import NO_ROWS, Runs, cut
from streamelm.data.schema import Layout
from streamelm.errors import StreamelmError
from streamelm.matrices import Matrix, slice_rows

if TYPE_CHECKING:
    import dask.array

SLABS_AHEAD = 2  # read ahead from a remote store


class RowFormat(NamedTuple):
    """What a block of rows is like."""

    n_features: int
    dtype: np.dtype
    values_per_row: float | None = None  # on average, where rows come as CSR arrays

    @property
    def is_sparse(self) -> bool:
        return self.values_per_row is not None

    @property
    def cells(self) -> int:
        """The values that a row holds, on average."""
        return (
            self.n_features if self.values_per_row is None else math.ceil(self.values_per_row) + 1
        )

    @property
    def bytes(self) -> int:
        return self.cells * (self.dtype.itemsize + (4 if self.is_sparse else 0))

    def narrowed(self, n_features: int) -> RowFormat:
        values = self.values_per_row and self.values_per_row * n_features / self.n_features
        return RowFormat(n_features, self.dtype, values)

    def as_float(self) -> RowFormat:
        return self._replace(dtype=np.result_type(self.dtype, np.float32))


@dataclass(frozen=True)
class Storage:
    """What reading costs, and who can do it."""

    chunk_rows: int = 1  # reading fewer rows costs as much as reading this many
    chunk_bytes: int = 0  # the least that a read decodes
    held_bytes: int = 0  # loaded whole by the reader
    is_shared: bool = False  # whether a worker can read it for itself
    is_remote: bool = False
    is_in_memory: bool = False


@dataclass(frozen=True)
class Absence:
    """The chunks that were never written."""

    n_chunks: int = 0
    n_absent: int = 0
    rows: Runs = NO_ROWS  # that lie wholly in absent chunks

    def __add__(self, other: Absence) -> Absence:
        counts = self.n_chunks + other.n_chunks, self.n_absent + other.n_absent
        return Absence(*counts, self.rows | other.rows)

    def at(self, rows: Runs) -> Absence:
        return replace(self, rows=rows)


class Source(Stored, ABC):
    """A table of real numbers. Safe to read from several threads."""

    name: str  # for messages, so it holds no credentials
    layout: Layout
    format: RowFormat
    storage: Storage

    @property
    def n_rows(self) -> int:
        return self.layout.n_rows

    @property
    def row_bytes(self) -> int:
        """What a row takes while it is read."""
        return self.format.bytes

    @abstractmethod
    def read(self, start: int, stop: int) -> Matrix:
        """These rows, which the caller must not change."""

    def lazy(self) -> dask.array.Array | None:
        """All rows as a dask array, if they come from one."""
        return None

    def absence(self) -> Absence:
        return Absence()

    def slab_rows(self, size: int) -> int:
        """The rows of as many whole chunks as fit in `size` bytes, and of one at least."""
        chunk_rows = self.storage.chunk_rows
        return max(1, size // self.row_bytes // chunk_rows) * chunk_rows

    def slabs(self, rows: range, slab_rows: int) -> Iterator[range]:
        """Cut `rows` into reads of at most `slab_rows`, at the borders of chunks where possible."""
        chunk_rows = self.storage.chunk_rows
        for whole in cut(rows, max(1, slab_rows // chunk_rows) * chunk_rows):
            for start in range(whole.start, whole.stop, slab_rows):
                yield range(start, min(start + slab_rows, whole.stop))

    def stream(self, rows: range, slab_rows: int) -> Iterator[Matrix]:
        """These rows, a slab at a time."""
        slabs = self.slabs(rows, slab_rows)
        if not self.storage.is_remote:
            yield from (self.read(slab.start, slab.stop) for slab in slabs)
            return
        with ThreadPoolExecutor(SLABS_AHEAD) as pool:  # the waits overlap the arithmetic
            ahead: deque[Future[Matrix]] = deque()
            for slab in slabs:
                ahead.append(pool.submit(self.read, slab.start, slab.stop))
                if len(ahead) > SLABS_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def stream_all(self) -> Iterator[Matrix]:
        return self.stream(range(self.n_rows), self.slab_rows(1 << 23))


class ShippedRows(Source):
    """Stands in for a source where only some of its rows are at hand, as on a worker."""

    def __init__(self, like: Source, values: Matrix | None = None, start: int = 0) -> None:
        self.name, self.layout, self.format = like.name, like.layout, like.format
        self.storage = Storage(is_in_memory=True)
        self._values, self._start = values, start

    def read(self, start: int, stop: int) -> Matrix:
        assert self._values is not None
        return slice_rows(self._values, start - self._start, stop - self._start)


def working_dtype(stored: DTypeLike, name: str) -> np.dtype:
    """The native dtype in which values stored as `stored` are read."""
    dtype = np.dtype(stored)
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind not in "iuf":
        kinds = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}
        held = "text" if dtype.kind in "SUT" else kinds.get(dtype.kind, "text or objects")
        raise StreamelmError(f"{name} holds {held} ({dtype}), and only real numbers can be used.")
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")
