"""Sparse matrices, read as CSR rows."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from streamelm.errors import StreamelmError
from streamelm.io.locations import version_of
from streamelm.io.raw import Spool
from streamelm.io.source import Inventory, Layout, Source, check_size, working_dtype

STRIP_VALUES = 1 << 22  # of a CSC matrix, turned into rows at once


class CsrSource(Source):
    """`data`, `indices` and `indptr` are anything that gives an array for a slice."""

    def __init__(self, data: Any, indices: Any, indptr: Any, shape: Any, name: str) -> None:
        rows, width = (int(size) for size in shape)
        check_size(name, rows, width, (rows, width))
        self.name, self.layout = name, Layout((width,), (rows,))
        self.dtype = np.result_type(working_dtype(data.dtype, name), np.float32)
        self.data, self.indices, self.indptr = data, indices, indptr
        self.first_index = 0
        if indptr.shape != (rows + 1,) or indices.shape != data.shape:
            raise StreamelmError(
                f"{name} is damaged: its parts do not fit its shape {rows, width}."
            )
        self.values_per_row = data.shape[0] / rows
        self.is_in_memory = isinstance(data, np.ndarray)
        self.chunk_bytes = 8 * getattr(getattr(data, "source", None), "chunk_rows", 0)

    def read(self, start: int, stop: int) -> Any:
        return self._read(start, stop, self.data, self.indices, self.indptr)

    def stream(self, rows: range, slab_rows: int | None = None) -> Iterator[Any]:
        parts = [
            _InOrder(part) if isinstance(part, Vector) else part
            for part in (self.data, self.indices, self.indptr)
        ]
        for slab in self.slabs(rows, slab_rows or self.slab_rows(1 << 23)):
            yield self._read(slab.start, slab.stop, *parts)

    def _read(self, start: int, stop: int, all_data: Any, all_indices: Any, all_indptr: Any) -> Any:
        indptr = np.asarray(all_indptr[start : stop + 1]).astype(np.int64)
        stored = slice(int(indptr[0]), int(indptr[-1]))
        indices, data = np.asarray(all_indices[stored]), np.asarray(all_data[stored])
        if self.first_index:
            indices = indices - self.first_index
        # The kernels do not check their indices.
        is_sound = len(indices) == indptr[-1] - indptr[0] and (np.diff(indptr) >= 0).all()
        if not is_sound or (len(indices) and not 0 <= indices.min() <= indices.max() < self.width):
            raise StreamelmError(
                f"{self.name} is damaged: rows {start} to {stop} have bad indices."
            )
        parts = data.astype(self.dtype, copy=False), indices.astype(np.int32, copy=False)
        pointers = (indptr - indptr[0]).astype(np.int32 if len(data) < 2**31 else np.int64)
        rows = scipy.sparse.csr_array((*parts, pointers), (stop - start, self.width))
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return rows

    def inventory(self) -> Inventory:
        parts = [
            part.source
            for part in (self.data, self.indices, self.indptr)
            if hasattr(part, "source")
        ]
        if not parts:
            return super().inventory()
        versions, chunks, absent = zip(*(part.inventory() for part in parts), strict=True)
        return Inventory(version_of(dict(enumerate(versions))), sum(chunks), sum(absent))


class Vector:
    """A one-dimensional source, sliced like an array."""

    def __init__(self, source: Source) -> None:
        self.source, self.dtype, self.shape = source, source.dtype, (source.rows,)

    def __getitem__(self, part: slice) -> np.ndarray:
        start, stop, _ = part.indices(self.source.rows)
        return self.source.read(start, stop)[:, 0] if stop > start else np.empty(0, self.dtype)


class _InOrder:
    """Chunks do not end where rows do, so the last one that was decoded is kept for the next slice."""

    def __init__(self, vector: Vector) -> None:
        self._vector, self._start, self._held = vector, 0, np.empty(0, vector.dtype)

    def __getitem__(self, part: slice) -> np.ndarray:
        start, stop, _ = part.indices(self._vector.shape[0])
        first, end = self._start, self._start + len(self._held)
        kept = self._held[start - first : stop - first] if first <= start <= end else self._held[:0]
        if start + len(kept) >= stop:
            return kept
        chunk, self._start = self._vector.source.chunk_rows, start + len(kept)
        self._held = self._vector[self._start : -(-stop // chunk) * chunk]
        return np.concatenate([kept, self._held[: stop - self._start]])


def _counted_along(source: Source, axes: tuple[int, ...]) -> Source:
    if len(axes) > 1:
        raise StreamelmError(
            f"{source.name} is sparse, so only one of its axes can count the rows."
        )
    source.layout = dataclasses.replace(source.layout, sample_axes=axes)
    return source


def from_scipy(matrix: Any, name: str, axes: tuple[int, ...] = (0,)) -> Source:
    rows = (matrix.T if axes == (1,) else matrix).tocsr()
    return _counted_along(CsrSource(rows.data, rows.indices, rows.indptr, rows.shape, name), axes)


def compressed(
    data: Any, indices: Any, indptr: Any, shape: Any, name: str, is_csr: bool, axes: tuple[int, ...]
) -> Source:
    """A stored CSR or CSC matrix. The transpose of one is the other."""
    is_turned = axes == (1,)
    kind = CsrSource if is_csr != is_turned else CscSource
    return _counted_along(
        kind(data, indices, indptr, shape[::-1] if is_turned else shape, name), axes
    )


def spooled(batches: Iterable[Any], dtype: Any, name: str, width: int = 0) -> CsrSource:
    """CSR batches, kept on disk as one matrix that is as wide as the widest."""
    data, indices, indptr = Spool(dtype), Spool(np.int32), Spool(np.int64)
    indptr.append(np.zeros(1))
    for batch in batches:
        indptr.append(batch.indptr[1:].astype(np.int64) + data.rows)
        data.append(batch.data)
        indices.append(batch.indices)
        width = max(width, batch.shape[1])
    return CsrSource(data.array(), indices.array(), indptr.array(), (indptr.rows - 1, width), name)


class CscSource(Source):
    """Strips of columns are turned into rows on disk, each within bounded memory."""

    def __init__(self, data: Any, indices: Any, indptr: Any, shape: Any, name: str) -> None:
        columns = CsrSource(data, indices, indptr, shape[::-1], name)
        self.name, self.dtype = name, columns.dtype
        self.layout = Layout((columns.rows,), (columns.width,))
        self.values_per_row = data.shape[0] / self.rows
        step = max(1, max(STRIP_VALUES, 4 * self.rows) // columns.row_cells)
        self._strips = [
            spooled([strip.T.tocsr()], self.dtype, name)
            for strip in columns.stream(range(columns.rows), step)
        ]

    def read(self, start: int, stop: int) -> Any:
        return scipy.sparse.hstack(
            [strip.read(start, stop) for strip in self._strips], format="csr"
        )
