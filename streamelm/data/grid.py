"""Rows of an array with any number of axes: NumPy, zarr, HDF5, and whatever slices like them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from streamelm.data.runs import Runs
from streamelm.data.schema import Layout
from streamelm.data.source import Absence, RowFormat, Source, Storage, working_dtype
from streamelm.matrices import stack_rows

type Box = tuple[slice, ...]


class Sliceable(Protocol):
    """An array that need not be in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, selection: Any, /) -> Any: ...


def _boxes(start: int, stop: int, shape: tuple[int, ...]) -> Iterator[Box]:
    """The few boxes that cover the flat positions start to stop of a C-ordered grid, in order."""
    inner = math.prod(shape[1:])
    while start < stop:
        outer, within = divmod(start, inner)
        if within == 0 and stop - start >= inner:
            yield (slice(outer, stop // inner), *(slice(0, size) for size in shape[1:]))
            start = stop // inner * inner
        else:
            end = min(inner, stop - outer * inner)
            for box in _boxes(within, end, shape[1:]):
                yield (slice(outer, outer + 1), *box)
            start = outer * inner + end


def selections(layout: Layout, start: int, stop: int) -> Iterator[Box]:
    """The selections of the whole array that hold these rows, in order."""
    whole_row = [slice(0, size) for size in layout.row_shape]
    for box in _boxes(start, stop, layout.sample_shape):
        yield layout.interleaved(box, whole_row)


def write_rows(array: Any, layout: Layout, start: int, values: np.ndarray) -> None:
    """Put rows into their places in anything that takes a slice."""
    leading = range(len(layout.sample_axes))
    for selection in selections(layout, start, start + len(values)):
        box = [selection[axis].stop - selection[axis].start for axis in layout.sample_axes]
        part, values = values[: math.prod(box)], values[math.prod(box) :]
        part = part.reshape(*box, *layout.row_shape)
        array[selection] = np.moveaxis(part, leading, layout.sample_axes)


def overlaps(selection: Box, shape: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Box, Box]]:
    """For each chunk that `selection` meets: its index, and their overlap within each of them."""
    axes = []
    for part, size in zip(selection, shape, strict=True):
        cells = []
        for i in range(part.start // size, -(-part.stop // size)):
            low, high = max(part.start, i * size), min(part.stop, (i + 1) * size)
            in_chunk = slice(low - i * size, high - i * size)
            cells.append((i, in_chunk, slice(low - part.start, high - part.start)))
        axes.append(cells)
    for cell in itertools.product(*axes):
        yield tuple(zip(*cell, strict=True))


def chunk_grid(shape: Sequence[int], chunks: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // extent) for size, extent in zip(shape, chunks, strict=True))


def absence_in(layout: Layout, chunks: Sequence[int], stored: np.ndarray) -> Absence:
    """What is absent, given the flat numbers of the stored chunks. Memory grows with those alone."""
    grid = chunk_grid(layout.shape, chunks)
    n_chunks = math.prod(grid)
    if len(stored) == n_chunks:
        return Absence(n_chunks)
    index = np.unravel_index(stored, grid)
    cells = np.unique(np.column_stack([index[axis] for axis in layout.sample_axes]), axis=0)
    extents = [chunks[axis] for axis in layout.sample_axes]
    # A stored chunk holds one run of rows for each position along all sample axes but the last.
    lines, owners = np.zeros(len(cells), np.int64), np.arange(len(cells))
    for axis, size in enumerate(layout.sample_shape[:-1]):
        along = cells[owners, axis, None] * extents[axis] + np.arange(extents[axis])
        is_inside = along < size
        lines = (lines[:, None] * size + along)[is_inside]
        owners = np.broadcast_to(owners[:, None], along.shape)[is_inside]
    length = layout.sample_shape[-1]
    first = cells[owners, -1] * extents[-1]
    last = np.minimum(first + extents[-1], length)
    present = Runs.between(lines * length + first, lines * length + last)
    return Absence(n_chunks, n_chunks - len(stored), Runs.of(range(layout.n_rows)) - present)


def is_masked(array: object) -> bool:
    return hasattr(array, "filled")  # numpy.ma is slow to import


class GridSource(Source):
    """`sample_axes` count the rows, and the other axes are flattened into columns."""

    def __init__(
        self,
        array: Sliceable,
        name: str,
        sample_axes: tuple[int, ...] = (0,),
        *,
        chunks: Sequence[int] | None = None,
        is_shared: bool = False,
        is_remote: bool = False,
        is_loaded: bool = False,
    ) -> None:
        self.array, self.name = array, name
        dtype = working_dtype(array.dtype, name)
        self.layout = Layout.of(array.shape, sample_axes, name)
        self.format = RowFormat(self.layout.n_features, dtype)
        if is_masked(array):
            self.format = self.format.as_float()
        self.storage = Storage(
            chunk_rows=self._chunk_rows(chunks) if chunks else 1,
            chunk_bytes=math.prod(chunks) * dtype.itemsize if chunks else 0,
            held_bytes=self.n_rows * self.format.bytes if is_loaded else 0,
            is_shared=is_shared,
            is_remote=is_remote,
            is_in_memory=isinstance(array, np.ndarray),
        )

    def _chunk_rows(self, chunks: Sequence[int]) -> int:
        """The rows that one chunk spans, by the first sample axis along which it holds several."""
        sizes = self.layout.sample_shape
        for position, axis in enumerate(self.layout.sample_axes):
            if chunks[axis] > 1:
                return min(chunks[axis], sizes[position]) * math.prod(sizes[position + 1 :])
        return 1

    def select(self, selection: Box) -> np.ndarray:
        values = self.array[selection]
        if is_masked(values):
            return values.astype(self.format.dtype).filled(np.nan)
        return np.asarray(values)

    def read(self, start: int, stop: int) -> np.ndarray:
        axes = self.layout.sample_axes
        pieces = []
        for box in selections(self.layout, start, stop):
            samples_first = np.moveaxis(self.select(box), axes, range(len(axes)))
            pieces.append(samples_first.reshape(-1, self.format.n_features))
        return stack_rows(pieces).astype(self.format.dtype, copy=False)
