"""Write a .npy file. Only this machine does, since hosts that share a page over NFS lose writes."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from streamelm.data.grid import write_rows
from streamelm.data.writers.outputs import Output
from streamelm.data.writers.sinks import Meaning, Result, Sink


class NpySink(Sink):
    def __init__(self, result: Result, path: Path, offset: int) -> None:
        super().__init__(result)
        self._path, self._offset = path, offset

    def write(self, start: int, values: np.ndarray) -> None:
        layout = self.result.layout
        if layout.sample_axes[-1] >= len(layout.sample_axes):  # the rows are not contiguous
            array = np.memmap(self._path, self.result.dtype, "r+", self._offset, layout.shape)
            write_rows(array, layout, start, values)
            return
        with open(self._path, "r+b") as file:
            file.seek(self._offset + start * values[:1].nbytes)
            file.write(np.ascontiguousarray(values).view(np.uint8).data)


def _reserve(file: io.BufferedWriter, size: int) -> None:
    """Allocate the file, so that a full disk raises here and does not crash a mapped write."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
        return
    for start in range(0, size, 1 << 24):
        file.write(bytes(min(1 << 24, size - start)))
    file.seek(0)


@contextmanager
def write(output: Output, result: Result, meaning: Meaning) -> Iterator[Sink]:
    header = io.BytesIO()
    fields = {"descr": result.dtype.str, "fortran_order": False, "shape": result.layout.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    with output.staged() as stage, open(stage, "wb") as file:
        _reserve(file, header.tell() + math.prod(result.layout.shape) * result.dtype.itemsize)
        yield NpySink(result, stage, header.tell())
        file.write(header.getvalue())  # last, so that an unfinished file does not open
