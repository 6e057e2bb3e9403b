"""Arrays that lie in a file as they do in memory, and temporary files of that kind."""

import math
import mmap
import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from streamelm.data.grid import GridSource
from streamelm.data.temporary import Temporary
from streamelm.errors import StreamelmError

MAPPED_BYTES = 16 << 20


def _gathered(part: np.ndarray, pages: mmap.mmap) -> np.ndarray:
    """A copy of values that lie all over the file, as the rows of a column-major array do.

    The system maps the pages around each one too, so they are given back a stretch at a time.
    """
    result, axis = (
        np.empty_like(part),
        int(np.argmax(np.abs(part.strides) * (np.array(part.shape) > 1))),
    )
    step = max(1, MAPPED_BYTES // abs(part.strides[axis]))
    for start in range(0, part.shape[axis], step):
        stretch = (slice(None),) * axis + (slice(start, start + step),)
        result[stretch] = part[stretch]
        pages.madvise(mmap.MADV_DONTNEED)
    return result


@dataclass(frozen=True)
class RawArray:
    """The file is mapped for one read at a time, so its pages never pile up in the process."""

    path: str | Temporary
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    order: Literal["C", "F"] = "C"
    strides: tuple[int, ...] | None = None

    def checked(self, name: str) -> RawArray:
        wanted = self.offset + math.prod(self.shape) * self.dtype.itemsize
        if (size := os.path.getsize(self.path)) < wanted:
            raise StreamelmError(f"{name} is cut short: it has {size:,} of {wanted:,} bytes.")
        return self

    def __getitem__(self, selection: Any) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)[selection]
        with open(self.path, "rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        whole = np.ndarray(self.shape, self.dtype, pages, self.offset, self.strides, self.order)
        part = whole[selection]
        low, high = np.lib.array_utils.byte_bounds(np.asarray(part))
        if high - low > 4 * part.nbytes + MAPPED_BYTES and hasattr(mmap, "MADV_DONTNEED"):
            return _gathered(part, pages)
        return np.require(part, requirements="A")

    def source(self, name: str, sample_axes: tuple[int, ...] = (0,)) -> GridSource:
        return GridSource(self, name, sample_axes, is_shared=isinstance(self.path, str))


class Spool:
    """Collects rows on disk, for input that can only be read from start to end."""

    def __init__(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self.dtype, self.row_shape = np.dtype(dtype), row_shape
        self.n_rows = 0
        self._file = Temporary()

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data)
        self.n_rows += len(rows)

    def array(self, n_rows: int | None = None) -> RawArray:
        """All rows, or the first so many."""
        return RawArray(
            self._file, self.dtype, (self.n_rows if n_rows is None else n_rows, *self.row_shape)
        )
