"""Arrays that lie in a file as they do in memory, and temporary files of that kind."""

import math
import mmap
import os
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from streamelm.errors import StreamelmError
from streamelm.io.locations import reason


class Temporary(os.PathLike):
    """A file in TMPDIR that goes when nothing refers to it."""

    def __init__(self) -> None:
        handle, self._path = tempfile.mkstemp(prefix="streamelm-")
        os.close(handle)
        weakref.finalize(self, os.remove, self._path)

    def __fspath__(self) -> str:
        return self._path

    def append(self, data: Any) -> None:
        try:
            with open(self, "ab") as file:
                file.write(data)
        except OSError as error:
            raise StreamelmError(
                f"A temporary copy in {tempfile.gettempdir()} cannot be written ({reason(error)}); "
                "set TMPDIR to a larger disk."
            ) from None

    write = append

    @classmethod
    def copy_of(cls, stream: IO[bytes] | Any) -> "Temporary":
        copy = cls()
        shutil.copyfileobj(stream, copy, 1 << 22)
        return copy


@dataclass(frozen=True)
class RawArray:
    """The file is mapped for one read at a time, so its pages never pile up in the process."""

    path: Any
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    order: Any = "C"
    strides: tuple[int, ...] | None = None

    def checked(self, name: str) -> "RawArray":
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
        return np.require(whole[selection], requirements="A")


class Spool:
    """Collects rows on disk, for input that can only be read from start to end."""

    def __init__(self, dtype: Any, row_shape: tuple[int, ...] = ()) -> None:
        self.dtype, self.row_shape, self.rows, self._file = (
            np.dtype(dtype),
            row_shape,
            0,
            Temporary(),
        )

    def append(self, rows: np.ndarray) -> None:
        self._file.append(np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data)
        self.rows += len(rows)

    def array(self) -> RawArray:
        return RawArray(self._file, self.dtype, (self.rows, *self.row_shape))
