"""Sparse matrices, read as CSR rows."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from streamelm.data.grid import GridSource
from streamelm.data.raw import Spool
from streamelm.data.runs import NO_ROWS, Runs, cut
from streamelm.data.schema import Layout
from streamelm.data.source import Absence, RowFormat, Source, Storage
from streamelm.errors import StreamelmError

STRIP_VALUES = 1 << 21  # of a CSC matrix, turned into rows at once
_WINDOW_ROWS = 1 << 20  # whose offsets are read at once


def _vector(source: Source | None, start: int, stop: int) -> np.ndarray:
    """A slice of a one-dimensional source; None stands for an empty one."""
    stop = min(stop, source.n_rows if source else 0)
    return source.read(start, stop)[:, 0] if source and stop > start else np.empty(0, np.int32)


class _SliceReader:
    """Reads consecutive slices of a vector. It keeps the last chunk, which the next slice shares."""

    def __init__(self, source: Source | None) -> None:
        self._source = source
        self._start = 0
        self._held = np.empty(0, source.format.dtype if source else np.int32)

    def __call__(self, start: int, stop: int) -> np.ndarray:
        is_next = self._start <= start <= self._start + len(self._held)
        kept = self._held[start - self._start : stop - self._start] if is_next else self._held[:0]
        if start + len(kept) >= stop or self._source is None:
            return kept
        chunk = self._source.storage.chunk_rows
        self._start = start + len(kept)
        self._held = _vector(self._source, self._start, -(-stop // chunk) * chunk)
        fresh = self._held[: stop - self._start]
        return np.concatenate([kept, fresh]) if len(kept) else fresh


class SparseSource(Source):
    @abstractmethod
    def offsets(self, start: int, stop: int) -> np.ndarray:
        """The count of values before each of these rows, and after the last."""

    def slabs(self, rows: range, slab_rows: int) -> Iterator[range]:
        """Long rows come fewer at a time, so that a slab holds what the plan expects of one."""
        most_values = 2 * slab_rows * self.format.cells
        for window in cut(rows, _WINDOW_ROWS):
            offsets = self.offsets(window.start, window.stop)
            start = 0
            while start < len(window):
                fitting = int(np.searchsorted(offsets, offsets[start] + most_values, "right")) - 1
                stop = min(max(fitting, start + 1), start + slab_rows, len(window))
                yield window[start:stop]
                start = stop


class CsrSource(SparseSource):
    """`data`, `indices` and `indptr` are one-dimensional sources; the first two None if empty."""

    def __init__(
        self,
        vectors: Sequence[Source | None],
        shape: Sequence[int],
        name: str,
        sample_axis: int = 0,
    ) -> None:
        self._data, self._indices, indptr = vectors
        self.name = name
        self.layout = replace(Layout.of(shape, (0,), name), sample_axes=(sample_axis,))
        n_values, n_indices = (vector.n_rows if vector else 0 for vector in vectors[:2])
        if indptr is None or indptr.n_rows != self.n_rows + 1 or n_values != n_indices:
            raise StreamelmError(
                f"{name} is damaged: its parts do not fit its shape {tuple(shape)}."
            )
        self._indptr = indptr
        dtype = self._data.format.dtype if self._data else np.dtype(np.float32)
        self.format = RowFormat(self.layout.n_features, dtype, n_values / self.n_rows).as_float()
        self.storage = replace(
            indptr.storage,
            chunk_rows=1,
            chunk_bytes=sum(part.storage.chunk_bytes for part in self.parts),
            held_bytes=sum(part.storage.held_bytes for part in self.parts),
        )

    @property
    def parts(self) -> list[Source]:
        return [part for part in (self._data, self._indices, self._indptr) if part]

    def offsets(self, start: int, stop: int) -> np.ndarray:
        return _vector(self._indptr, start, stop + 1).astype(np.int64)

    def absence(self) -> Absence:
        """A row is absent if any of its values, or their indices or offsets, is."""
        *stored, pointers = (part.absence() for part in self.parts)
        values = sum(stored, Absence())
        rows = (pointers.rows | pointers.rows + -1) & Runs.of(range(self.n_rows))
        for window in cut(range(self.n_rows), _WINDOW_ROWS) if values.rows else ():
            offsets = self.offsets(window.start, window.stop)
            is_absent = values.rows.holds(offsets[:-1]) | values.rows.holds(offsets[1:] - 1)
            rows |= Runs.where(is_absent & (np.diff(offsets) > 0)) + window.start
        return (values + pointers).at(rows)

    def read(self, start: int, stop: int) -> scipy.sparse.csr_array:
        offsets = self.offsets(start, stop)
        stored = int(offsets[0]), int(offsets[-1])
        data, indices = _vector(self._data, *stored), _vector(self._indices, *stored)
        return self._matrix(range(start, stop), offsets, data, indices)

    def stream(self, rows: range, slab_rows: int) -> Iterator[scipy.sparse.csr_array]:
        if self.storage.is_remote:
            yield from super().stream(rows, slab_rows)
            return
        data, indices, indptr = map(_SliceReader, (self._data, self._indices, self._indptr))
        for slab in self.slabs(rows, slab_rows):
            offsets = indptr(slab.start, slab.stop + 1).astype(np.int64)
            stored = int(offsets[0]), int(offsets[-1])
            yield self._matrix(slab, offsets, data(*stored), indices(*stored))

    def _matrix(
        self, rows: range, offsets: np.ndarray, data: np.ndarray, indices: np.ndarray
    ) -> scipy.sparse.csr_array:
        n_features = self.format.n_features
        # The kernels do not check their indices.
        is_sound = len(indices) == offsets[-1] - offsets[0] and (np.diff(offsets) >= 0).all()
        if not is_sound or (len(indices) and not 0 <= indices.min() <= indices.max() < n_features):
            raise StreamelmError(
                f"{self.name} is damaged: rows {rows.start} to {rows.stop} have bad indices."
            )
        parts = data.astype(self.format.dtype, copy=False), indices.astype(np.int32, copy=False)
        indptr = (offsets - offsets[0]).astype(np.int32 if len(data) < 2**31 else np.int64)
        matrix = scipy.sparse.csr_array((*parts, indptr), (len(rows), n_features))
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix


class CscSource(SparseSource):
    """Strips of columns are turned into rows on disk, each within bounded memory."""

    def __init__(self, columns: CsrSource, sample_axis: int) -> None:
        self._columns, self.name = columns, columns.name
        self.layout = Layout((columns.n_rows,), (columns.format.n_features,), (sample_axis,))
        values_per_row = (columns.format.values_per_row or 0) * columns.n_rows / self.n_rows
        self.format = RowFormat(columns.n_rows, columns.format.dtype, values_per_row)
        self.storage = Storage()
        step = max(1, max(STRIP_VALUES, 4 * self.n_rows) // columns.format.cells)
        self._strips = [
            spooled([strip.T.tocsr()], self.format.dtype, self.name)
            for strip in columns.stream(range(columns.n_rows), step)
        ]

    @property
    def parts(self) -> list[Source]:
        return [self._columns]

    def absence(self) -> Absence:
        """Every row counts as absent if any column is."""
        absence = self._columns.absence()
        return absence.at(Runs.of(range(self.n_rows)) if absence.rows else NO_ROWS)

    def offsets(self, start: int, stop: int) -> np.ndarray:
        return np.sum([strip.offsets(start, stop) for strip in self._strips], 0)

    def read(self, start: int, stop: int) -> scipy.sparse.csr_array:
        return scipy.sparse.hstack([strip.read(start, stop) for strip in self._strips], "csr")


def sample_axis_of(axes: tuple[int, ...], name: str) -> int:
    if len(axes) > 1:
        raise StreamelmError(f"{name} is sparse, so only one of its axes can count the rows.")
    return axes[0]


def from_scipy(
    matrix: Any, name: str, axes: tuple[int, ...] = (0,), *, is_loaded: bool = False
) -> Source:
    """From a SciPy matrix or array of any sparse format."""
    axis = sample_axis_of(axes, name)
    rows = (matrix.T if axis else matrix).tocsr()
    arrays = rows.data, rows.indices, rows.indptr
    vectors = [GridSource(a, name, is_loaded=is_loaded) if len(a) else None for a in arrays]
    return CsrSource(vectors, rows.shape, name, axis)


def from_vectors(
    vectors: Sequence[Source | None],
    shape: Sequence[int],
    name: str,
    axes: tuple[int, ...],
    *,
    is_csr: bool,
) -> Source:
    """A stored CSR or CSC matrix. The transpose of one is the other."""
    axis = sample_axis_of(axes, name)
    stored_shape = shape if is_csr else shape[::-1]
    if is_csr == (axis == 0):
        return CsrSource(vectors, stored_shape, name, axis)
    return CscSource(CsrSource(vectors, stored_shape, name), axis)


def spooled(batches: Iterable[scipy.sparse.csr_array], dtype: DTypeLike, name: str) -> CsrSource:
    """CSR batches, kept on disk as one matrix that is as wide as the widest."""
    data, indices, indptr = Spool(dtype), Spool(np.int32), Spool(np.int64)
    indptr.append(np.zeros(1))
    n_features = 0
    for batch in batches:
        indptr.append(batch.indptr[1:].astype(np.int64) + data.n_rows)
        data.append(batch.data)
        indices.append(batch.indices)
        n_features = max(n_features, batch.shape[1])
    vectors = [
        spool.array().source(name) if spool.n_rows else None for spool in (data, indices, indptr)
    ]
    return CsrSource(vectors, (indptr.n_rows - 1, n_features), name)
