"""What the engine knows of any input: its size, how it is best cut, and how to read rows."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamelm.errors import StreamelmError


@dataclass(frozen=True)
class Layout:
    """How rows were cut from an array, so that results can be put back in its shape."""

    row_shape: tuple[int, ...]
    sample_shape: tuple[int, ...] = field(compare=False)
    sample_axes: tuple[int, ...] = (0,)

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        sizes = list(self.row_shape)
        for axis, size in zip(self.sample_axes, self.sample_shape, strict=True):
            sizes.insert(axis, size)
        return tuple(sizes)


class Inventory(NamedTuple):
    """What is stored: `version` changes when the data does."""

    version: str
    chunks: int = 0
    absent_chunks: int = 0


class Source(ABC):
    """A table of `rows` × `width` real numbers. Safe to read from several threads."""

    name: str  # for messages, so it holds no credentials
    layout: Layout
    dtype: np.dtype
    chunk_rows: int = 1  # reading fewer rows costs as much as reading this many
    chunk_bytes: int = 0  # the least that a read decodes
    locations: tuple[str, ...] = ()  # paths or URLs that workers can read it from, if any
    is_remote: bool = False
    is_in_memory: bool = False

    @property
    def rows(self) -> int:
        return math.prod(self.layout.sample_shape)

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @abstractmethod
    def read(self, start: int, stop: int) -> Any:
        """These rows as a two-dimensional array, which the caller must not change."""

    @abstractmethod
    def inventory(self) -> Inventory: ...

    def lazy_rows(self, start: int, stop: int) -> Any:
        """What to send a worker that cannot read these rows itself: them, or a dask array."""
        return self.read(start, stop)

    def slabs(self, rows: range, slab_rows: int) -> Iterator[range]:
        """Cut `rows` into reads of at most `slab_rows`, at the borders of chunks where possible."""
        chunks_at_once = max(1, slab_rows // self.chunk_rows)
        for whole in cut(rows, chunks_at_once * self.chunk_rows):
            for start in range(whole.start, whole.stop, slab_rows):
                yield range(start, min(start + slab_rows, whole.stop))

    def place(self, row: int, column: int) -> str:
        """Where a value is, in words."""
        words = f"row {row}, column {column}"
        if len(self.layout.shape) <= 2:
            return words
        index = [int(i) for i in np.unravel_index(column, self.layout.row_shape)]
        samples = np.unravel_index(row, self.layout.sample_shape)
        for axis, position in zip(self.layout.sample_axes, samples, strict=True):
            index.insert(axis, int(position))
        return f"{words} (index {index})"


class Elsewhere(Source):
    """Stands in for a source on a worker, to which its rows come as arrays."""

    def __init__(self, like: Source) -> None:
        self.name, self.layout, self.dtype = like.name, like.layout, like.dtype

    def holding(self, values: Any, start: int) -> "Elsewhere":
        held = copy.copy(self)
        held._values, held._start = values, start
        return held

    _values: Any
    _start: int

    def read(self, start: int, stop: int) -> Any:
        return self._values[start - self._start : stop - self._start]

    def inventory(self) -> Inventory:
        raise TypeError("only the source itself knows what is stored")


def cut(rows: range, step: int) -> Iterator[range]:
    """`rows`, cut at every multiple of `step`."""
    for start in range(rows.start - rows.start % step, rows.stop, step):
        yield range(max(start, rows.start), min(start + step, rows.stop))


def joined(pieces: list[Any]) -> Any:
    """The rows of all pieces, in order."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def working_dtype(dtype: Any, name: str) -> np.dtype:
    """The native dtype in which values stored as `dtype` are read."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind not in "iuf":
        kinds = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}
        held = "text" if dtype.kind in "SUT" else kinds.get(dtype.kind, "objects")
        raise StreamelmError(f"{name} holds {held} ({dtype}), and only real numbers can be used.")
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")
