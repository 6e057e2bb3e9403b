"""Rows of an array with any number of axes: NumPy, zarr, and whatever slices like them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.source import Layout, Source, check_size, joined, working_dtype


def _boxes(start: int, stop: int, shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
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


def selections(layout: Layout, start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """The selections of the whole array that hold these rows, in order."""
    for box in _boxes(start, stop, layout.sample_shape):
        selection = [slice(0, size) for size in layout.shape]
        for axis, part in zip(layout.sample_axes, box, strict=True):
            selection[axis] = part
        yield tuple(selection)


def write_rows(array: Any, layout: Layout, start: int, values: np.ndarray) -> None:
    """Put rows into their places in `array`."""
    leading = range(len(layout.sample_axes))
    for selection in selections(layout, start, start + len(values)):
        box = [selection[axis].stop - selection[axis].start for axis in layout.sample_axes]
        part, values = values[: math.prod(box)], values[math.prod(box) :]
        part = part.reshape(*box, *layout.row_shape)
        array[selection] = np.moveaxis(part, leading, layout.sample_axes)


class GridSource(Source):
    """`sample_axes` count the rows, and the other axes are flattened into columns."""

    def __init__(
        self,
        array: Any,
        name: str,
        sample_axes: tuple[int, ...] = (0,),
        chunks: tuple[int, ...] | None = None,
    ) -> None:
        self.array, self.name = array, name
        self.is_in_memory = isinstance(array, np.ndarray)
        self.dtype = working_dtype(array.dtype, name)
        self._is_masked = type(array).__name__ == "MaskedArray"  # numpy.ma is slow to import
        if self._is_masked:
            self.dtype = np.result_type(self.dtype, np.float32)
        shape = tuple(int(size) for size in array.shape)
        if not shape:
            raise StreamelmError(f"{name} is a single value, not an array of rows.")
        row_shape = tuple(size for axis, size in enumerate(shape) if axis not in sample_axes)
        self.layout = Layout(row_shape, tuple(shape[axis] for axis in sample_axes), sample_axes)
        check_size(name, self.rows, self.width, shape)
        if chunks:
            self.chunk_bytes = math.prod(chunks) * self.dtype.itemsize
            for position, axis in enumerate(sample_axes):
                if chunks[axis] > 1:  # the first sample axis along which chunks hold several rows
                    inner = math.prod(self.layout.sample_shape[position + 1 :])
                    self.chunk_rows = min(chunks[axis], shape[axis]) * inner
                    break

    def select(self, selection: tuple[slice, ...]) -> np.ndarray:
        values = self.array[selection]
        if self._is_masked:
            return np.ma.filled(values.astype(self.dtype), np.nan)
        return np.asarray(values)

    def read(self, start: int, stop: int) -> np.ndarray:
        axes = self.layout.sample_axes
        parts = [
            np.moveaxis(self.select(selection), axes, range(len(axes))).reshape(-1, self.width)
            for selection in selections(self.layout, start, stop)
        ]
        return joined(parts).astype(self.dtype, copy=False)
